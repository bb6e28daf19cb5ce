/* Keys of common arguments, built on the stack. Each token is the one that Python would make. */
#include "speedups.h"

enum { MAX_DEPTH = 16 };

/* ---- Building ---- */

/* This is `hash(number)`, without making the int. */
static inline Py_hash_t hash_number(Py_ssize_t number) {
    size_t size = (number < 0 ? 0 - (size_t)number : (size_t)number) % _PyHASH_MODULUS;
    Py_hash_t hash = number < 0 ? -(Py_hash_t)size : (Py_hash_t)size;
    return hash == -1 ? -2 : hash;
}

static inline int push(Key *key, PyObject *tag, PyObject *payload, Py_ssize_t number,
                       PyObject *object) {
    if (key->count == MAX_TOKENS) return NO;
    Py_hash_t hash = payload ? Py_TYPE(payload)->tp_hash(payload) : hash_number(number);
    key->hash = hash_token(key->hash, tag, hash);
    key->tokens[key->count++] =
        (Token){Py_NewRef(tag), Py_XNewRef(payload), number, Py_XNewRef(object)};
    key->object_count += object != NULL;
    return YES;
}

static int add(Key *key, PyObject *object, int depth);

/* `items` is a tuple, or a list that nothing else can reach. */
static int add_items(Key *key, PyObject *tag, PyObject *items, int depth) {
    Py_ssize_t count = PySequence_Fast_GET_SIZE(items);
    if (count >= MAX_TOKENS) return NO;
    int status = depth < MAX_DEPTH ? push(key, tag, NULL, count, NULL) : NO;
    for (Py_ssize_t i = 0; status == YES && i < count; i++) {
        status = add(key, PySequence_Fast_GET_ITEM(items, i), depth + 1);
    }
    return status;
}

static int add_state(Key *key, PyObject *tag, PyObject *object, int depth) {
    key->can_change = true;
    PyObject *state = PyObject_GenericGetDict(object, NULL), *name, *value;
    if (!state) return give_up();
    Py_ssize_t position = 0, left = PyDict_GET_SIZE(state);
    int status = depth < MAX_DEPTH ? push(key, tag, NULL, 2 * left, NULL) : NO;
    for (; status == YES && PyDict_Next(state, &position, &name, &value); left--) {
        Py_INCREF(name);
        Py_INCREF(value);
        status = add(key, name, depth + 1);
        if (status == YES) status = add(key, value, depth + 1);
        Py_DECREF(name);
        Py_DECREF(value);
    }
    Py_DECREF(state);
    return status == YES && left ? NO : status;
}

static int add_slots(Key *key, Plan *plan, PyObject *object, int depth) {
    Py_ssize_t count = PyTuple_GET_SIZE(plan->slot_names);
    int status = depth < MAX_DEPTH ? push(key, plan->tag, NULL, 2 * count, NULL) : NO;
    for (Py_ssize_t i = 0; status == YES && i < count; i++) {
        PyObject *name = PyTuple_GET_ITEM(plan->slot_names, i);
        PyObject *value = read_attribute(object, name);
        status = value ? add(key, name, depth + 1) : NO;
        if (status == YES) status = add(key, value, depth + 1);
        Py_XDECREF(value);
    }
    return status;
}

static int add_parts(Key *key, Plan *plan, PyObject *object, int depth) {
    key->can_change = true;
    int status;
    Py_INCREF(plan);
    if (plan->is_record) {
        status = add_state(key, plan->tag, object, depth);
    } else if (plan->slot_names) {
        status = add_slots(key, plan, object, depth);
    } else {
        PyObject *parts = PyObject_CallOneArg(plan->parts, object);
        bool is_sequence = parts && (PyTuple_CheckExact(parts) || PyList_CheckExact(parts));
        status = is_sequence ? add_items(key, plan->tag, parts, depth) : give_up();
        Py_XDECREF(parts);
    }
    Py_DECREF(plan);
    return status;
}

/* The hash stays an int, since some bindings' hashes do not fit a signed word. */
static int add_handle(Key *key, Plan *plan, PyObject *object, int depth) {
    bool has_state = plan->kind == WRAPPER;
    PyObject *tag = Py_NewRef(plan->tag), *hash = call_borrowed(plan->hash, &object, 1);
    int status = hash && PyLong_CheckExact(hash) ? push(key, tag, hash, 0, object) : give_up();
    Py_XDECREF(hash);
    Py_DECREF(tag);
    return status == YES && has_state ? add_state(key, shared.state_tag, object, depth) : status;
}

static int add_own_equality(Key *key, Plan *plan, PyObject *object) {
    Py_INCREF(plan);
    int status = key->count < MAX_TOKENS ? is_plain_data(object) : NO;
    if (status == YES) status = add_handle(key, plan, object, 0);
    if (status == YES) {
        key->tokens[key->count - 1].has_own_equality = key->has_own_equality = true;
        key->object_count++;
    }
    Py_DECREF(plan);
    return status;
}

static inline int add_planned(Key *key, Plan *plan, PyObject *object, int depth) {
    const KeyOptions *options = key->options;
    bool as_number = !options->typed && plan->untyped_tag;
    PyObject *tag = as_number ? plan->untyped_tag : plan->tag;
    switch (plan->kind) {
    case ATOM:
        return push(key, tag, object, 0, NULL);
    case TEXT:
        if (options->long_text >= 0 && PyObject_Length(object) > options->long_text) return NO;
        return push(key, tag, object, 0, NULL);
    case FLOAT:
        return is_ambiguous(PyFloat_AS_DOUBLE(object)) ? NO : push(key, tag, object, 0, NULL);
    case TUPLE:
        return add_items(key, tag, object, depth);
    case PARTS:
        return as_number ? NO : add_parts(key, plan, object, depth);
    case IDENTITY:
        return push(key, tag, NULL, (Py_ssize_t)object, object);
    case HANDLE:
    case WRAPPER:
        return add_handle(key, plan, object, depth);
    case OWN_EQUALITY:
        return add_own_equality(key, plan, object);
    default:
        return NO;
    }
}

static int add(Key *key, PyObject *object, int depth) {
    Plan *plan = plan_for(object);
    return plan ? add_planned(key, plan, object, depth) : give_up();
}

static inline int add_argument(Key *key, PyObject *name, PyObject *object, bool is_ignored) {
    Plan *plan = plan_for(object);
    if (!plan) return give_up();
    if (plan->role == CONTEXT || plan->role == IR_PART) return NO; /* It may choose the scope. */
    if (is_ignored) return YES;
    if (name && push(key, shared.keyword_tag, name, 0, NULL) == NO) return NO;
    int first = key->count, status = add_planned(key, plan, object, 0);
    if (status == YES) key->tokens[first].is_argument = true;
    return status;
}

/* Whatever happens next, the key must be released. */
void key_start(Key *key, const KeyOptions *options) {
    key->options = options;
    key->hash = 0;
    key->count = key->object_count = 0;
    key->can_change = key->has_own_equality = false;
}

/* `name` is NULL for a positional argument. */
int key_add(Key *key, PyObject *name, PyObject *object) {
    return add_argument(key, name, object, false);
}

/* The argument at `ip_index`, if that is one, has chosen the scope. */
int key_add_arguments(Key *key, PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames,
                      Py_ssize_t ip_index) {
    const KeyOptions *options = key->options;
    int status = YES;
    for (Py_ssize_t i = 0; status == YES && i < nargs && i != ip_index; i++) {
        status = add_argument(key, NULL, args[i], i < 64 && options->ignored_positions >> i & 1);
    }
    for (Py_ssize_t i = 0; status == YES && kwnames && i < PyTuple_GET_SIZE(kwnames); i++) {
        PyObject *name = PyTuple_GET_ITEM(kwnames, i), *ignored = options->ignored_names;
        if (!PyUnicode_CheckExact(name)) return NO;
        if (nargs + i == ip_index) continue;
        int is_ignored = PyTuple_GET_SIZE(ignored) ? PySequence_Contains(ignored, name) : 0;
        status = is_ignored < 0 ? ERROR : add_argument(key, name, args[nargs + i], is_ignored);
    }
    return status;
}

void key_release(Key *key) {
    for (Token *token = key->tokens; token < key->tokens + key->count; token++) {
        Py_DECREF(token->tag);
        Py_XDECREF(token->payload);
        Py_XDECREF(token->object);
    }
}

/* ---- Comparing ---- */

static inline bool is_number(PyObject *payload, Py_ssize_t number) {
    int overflow;
    return PyLong_CheckExact(payload) &&
           PyLong_AsLongLongAndOverflow(payload, &overflow) == number && !overflow;
}

/* Payloads are plain data, so this runs no Python code. It can fail at the recursion limit. */
int key_has_tokens_of(const Key *key, const Entry *entry) {
    if (entry->hash != key->hash || entry->token_items != 2 * key->count) return NO;
    for (int i = 0; i < key->count; i++) {
        const Token *token = &key->tokens[i];
        PyObject *payload = entry->items[2 * i + 1];
        if (token->tag != entry->items[2 * i]) return NO;
        if (token->payload == payload) continue;
        int status = token->payload ? PyObject_RichCompareBool(token->payload, payload, Py_EQ)
                                    : is_number(payload, token->number);
        if (status != YES) return status;
    }
    return Py_SIZE(entry) - entry->token_items >= key->object_count;
}

/* The pair is a stored object and an argument. */
static int are_equal(PyObject **pair, bool has_own_equality) {
    int status = has_own_equality ? is_plain_data(pair[0]) : YES;
    if (status != YES) return status;
    Plan *plan = plan_for(pair[1]);
    PyObject *answer = plan ? call_borrowed(plan->equal, pair, 2) : NULL;
    Py_XDECREF(answer);
    return answer == Py_True ? YES : give_up();
}

int key_has_objects_of(const Key *key, const Entry *entry) {
    for (int i = 0, seen = 0; seen < key->object_count; i++) {
        if (!key->tokens[i].object) continue;
        PyObject *const *stored = entry->items + entry->token_items;
        PyObject *summary = key->tokens[i].has_own_equality ? stored[seen++] : NULL;
        PyObject *pair[] = {Py_XNewRef(strong(stored[seen++])), key->tokens[i].object};
        int status = !pair[0] ? NO : summary ? matches_summary(pair[1], summary) : YES;
        if (status == YES && pair[0] != pair[1]) status = are_equal(pair, summary != NULL);
        Py_XDECREF(pair[0]);
        if (status != YES) return status;
    }
    return YES;
}

/* The entry has no result yet. */
Entry *key_to_entry(const Key *key) {
    Entry *entry = entry_new(2 * key->count, key->object_count, key->hash);
    if (!entry) return NULL;
    PyObject **pair = entry->items, **object = entry->items + entry->token_items;
    for (const Token *token = key->tokens; token < key->tokens + key->count; token++, pair += 2) {
        pair[0] = Py_NewRef(token->tag);
        pair[1] = token->payload ? Py_NewRef(token->payload) : PyLong_FromSsize_t(token->number);
        if (token->object) *object++ = Py_NewRef(token->object);
        if (!pair[1]) {
            Py_DECREF(entry);
            return NULL;
        }
    }
    return entry;
}

/* These are in the form of `Key.hashes`, so that Python need not ask the objects again. */
PyObject *key_own_hashes(const Key *key) {
    PyObject *hashes = PyDict_New();
    for (const Token *token = key->tokens; hashes && token < key->tokens + key->count; token++) {
        if (!token->has_own_equality) continue;
        PyObject *id = PyLong_FromVoidPtr(token->object);
        PyObject *pair = id ? PyTuple_Pack(2, token->object, token->payload) : NULL;
        if (!pair || PyDict_SetItem(hashes, id, pair) < 0) Py_CLEAR(hashes);
        Py_XDECREF(id);
        Py_XDECREF(pair);
    }
    return hashes;
}
