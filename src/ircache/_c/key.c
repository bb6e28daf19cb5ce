/* Keys of common arguments, built on the stack. Each token is the one that _keys.py would make. */
#include "speedups.h"

/* As `Kind` in _rules.py, and `Role` in _mlir/binding.py. */
enum { ATOM, TEXT, FLOAT, TUPLE, PARTS, IDENTITY, HANDLE, WRAPPER };
enum { NO_ROLE = 0, UNIQUED = 1, CONTEXT = 3, VALUE = 5, IR_PART = 7 };

enum { MAX_DEPTH = 16, SHAPE_PARTS = 32, MAX_RESULT_PARTS = 64, PLAN_SLOTS = 1024 };

/* ---- Rules ---- */

/* A Rule, unpacked. It is good until the next call into Python. */
typedef struct {
    PyTypeObject *type; /* Not owned: the plans are dropped when a class with a rule dies. */
    PyObject *rule;
    PyObject *tag, *untyped_tag, *parts, *hash, *equal, *context_of; /* Owned by `rule`. */
    int kind, role;
    bool is_opaque, is_opened, has_slots;
} Plan;

static Plan plans[PLAN_SLOTS];
static int plan_count;

void key_forget_rules(void) {
    /* Two passes, so that a destructor which calls a cache finds no stale plan. */
    for (int i = 0; i < PLAN_SLOTS; i++) plans[i].type = NULL;
    plan_count = 0;
    for (int i = 0; i < PLAN_SLOTS; i++) {
        if (!plans[i].type) Py_CLEAR(plans[i].rule);
    }
}

static inline Plan *plan_slot(PyTypeObject *type) {
    size_t i = ((uintptr_t)type >> 4) * 0x9E3779B1u >> 12;
    while (plans[i % PLAN_SLOTS].type != type && plans[i % PLAN_SLOTS].type) i++;
    return &plans[i % PLAN_SLOTS];
}

/* Borrowed, with NULL for None. A Rule has all its fields, so this cannot fail. */
static PyObject *field(PyObject *rule, const char *name) {
    PyObject *value = PyObject_GetAttrString(rule, name);
    Py_XDECREF(value);
    return value == Py_None ? NULL : value;
}

static int number_field(PyObject *rule, const char *name) {
    PyObject *value = field(rule, name);
    return value ? (int)PyLong_AsLong(value) : 0;
}

static Plan *make_plan(PyTypeObject *type) {
    if (plan_count >= PLAN_SLOTS / 2) key_forget_rules();
    PyObject *rule = PyObject_CallOneArg(shared.rule_for, (PyObject *)type);
    if (!rule) return NULL;
    PyObject *shared_tag = field(rule, "typed_tag");
    Plan plan = {
        .type = type,
        .rule = rule,
        .tag = shared_tag ? shared_tag : rule,
        .untyped_tag = field(rule, "untyped_tag"),
        .parts = field(rule, "parts"),
        .hash = field(rule, "hash"),
        .equal = field(rule, "equal"),
        .context_of = field(rule, "context_of"),
        .kind = number_field(rule, "kind"),
        .role = number_field(rule, "role"),
        .is_opaque = !number_field(rule, "is_container") && !number_field(rule, "is_mutable") &&
                     !number_field(rule, "is_one_shot"),
        .is_opened = number_field(rule, "is_opened"),
        .has_slots = number_field(rule, "has_slots"),
    };
    Plan *slot = plan_slot(type);
    if (PyErr_Occurred() || slot->rule) { /* The slot is being filled or cleared further up. */
        Py_DECREF(rule);
        return NULL;
    }
    *slot = plan;
    plan_count++;
    return slot;
}

static inline Plan *plan_for(PyObject *object) {
    Plan *plan = plan_slot(Py_TYPE(object));
    return plan->type ? plan : make_plan(Py_TYPE(object));
}

static PyObject *call_borrowed(PyObject *function, PyObject *const *args, size_t nargs) {
    Py_INCREF(function);
    PyObject *result = PyObject_Vectorcall(function, args, nargs, NULL);
    Py_DECREF(function);
    return result;
}

/* ---- Building ---- */

/* hash(number), without making the int. */
static inline Py_hash_t hash_number(Py_ssize_t number) {
    size_t size = (number < 0 ? 0 - (size_t)number : (size_t)number) % _PyHASH_MODULUS;
    Py_hash_t hash = number < 0 ? -(Py_hash_t)size : (Py_hash_t)size;
    return hash == -1 ? -2 : hash;
}

static inline int push(Key *key, PyObject *tag, PyObject *payload, Py_ssize_t number,
                       PyObject *object) {
    if (key->count == MAX_TOKENS) return NO;
    key->hash = hash_token(key->hash, tag, payload ? PyObject_Hash(payload) : hash_number(number));
    key->tokens[key->count++] =
        (Token){Py_NewRef(tag), Py_XNewRef(payload), number, Py_XNewRef(object)};
    key->object_count += object != NULL;
    return YES;
}

static int add(Key *key, PyObject *object, int depth);

/* `items` is a tuple, or a list that nothing else can reach. */
static int add_items(Key *key, PyObject *tag, PyObject *items, int depth) {
    Py_ssize_t count = PySequence_Fast_GET_SIZE(items);
    int status = depth < MAX_DEPTH ? push(key, tag, NULL, count, NULL) : NO;
    for (Py_ssize_t i = 0; status == YES && i < count; i++) {
        status = add(key, PySequence_Fast_GET_ITEM(items, i), depth + 1);
    }
    return status;
}

/* As `is_shape` in _keys.py. `room` is how many more parts it may have. */
static bool is_shape(PyObject *items, Py_ssize_t *room) {
    bool fits = PyTuple_CheckExact(items) && (*room -= PyTuple_GET_SIZE(items)) >= 0;
    for (Py_ssize_t i = 0; fits && i < PyTuple_GET_SIZE(items); i++) {
        PyObject *part = PyTuple_GET_ITEM(items, i);
        fits = PyLong_CheckExact(part) || is_shape(part, room);
    }
    return fits;
}

static int add_parts(Key *key, Plan *plan, PyObject *object, int depth) {
    key->can_change = true;
    PyObject *tag = Py_NewRef(plan->tag), *parts = call_borrowed(plan->parts, &object, 1);
    bool is_sequence = parts && (PyTuple_CheckExact(parts) || PyList_CheckExact(parts));
    int status = is_sequence ? add_items(key, tag, parts, depth) : give_up();
    Py_XDECREF(parts);
    Py_DECREF(tag);
    return status;
}

static int add_state(Key *key, PyObject *object, int depth) {
    key->can_change = true;
    PyObject *state = PyObject_GenericGetDict(object, NULL), *name, *value;
    if (!state) return give_up();
    Py_ssize_t position = 0, left = PyDict_GET_SIZE(state);
    int status = depth < MAX_DEPTH ? push(key, shared.state_tag, NULL, 2 * left, NULL) : NO;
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

static int add_handle(Key *key, Plan *plan, PyObject *object, int depth) {
    bool has_state = plan->kind == WRAPPER;
    PyObject *tag = Py_NewRef(plan->tag), *hash = call_borrowed(plan->hash, &object, 1);
    Py_ssize_t number = hash ? PyLong_AsSsize_t(hash) : -1;
    int status = number == -1 ? give_up() : push(key, tag, NULL, number, object);
    Py_XDECREF(hash);
    Py_DECREF(tag);
    return status == YES && has_state ? add_state(key, object, depth) : status;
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
    case FLOAT: {
        double number = PyFloat_AS_DOUBLE(object);
        if (isnan(number) || (number == 0 && signbit(number))) return NO;
        return push(key, tag, object, 0, NULL);
    }
    case TUPLE:
        if (options->typed && is_shape(object, &(Py_ssize_t){SHAPE_PARTS})) {
            return push(key, shared.shape_tag, object, 0, NULL);
        }
        return add_items(key, tag, object, depth);
    case PARTS:
        return as_number ? NO : add_parts(key, plan, object, depth);
    case IDENTITY:
        return push(key, tag, NULL, (Py_ssize_t)object, object);
    case HANDLE:
    case WRAPPER:
        return add_handle(key, plan, object, depth);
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
    return add_planned(key, plan, object, 0);
}

/* Whatever this returns, the key must be released. */
int key_build(Key *key, const KeyOptions *options, PyObject *const *args, Py_ssize_t nargs,
              PyObject *kwnames) {
    key->options = options;
    key->hash = 0;
    key->count = key->object_count = 0;
    key->can_change = false;
    int status = YES;
    for (Py_ssize_t i = 0; status == YES && i < nargs; i++) {
        status = add_argument(key, NULL, args[i], i < 64 && options->ignored_positions >> i & 1);
    }
    for (Py_ssize_t i = 0; status == YES && kwnames && i < PyTuple_GET_SIZE(kwnames); i++) {
        PyObject *name = PyTuple_GET_ITEM(kwnames, i), *ignored = options->ignored_names;
        if (!PyUnicode_CheckExact(name)) return NO;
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
    return Py_SIZE(entry) - entry->token_items == key->object_count;
}

int key_has_objects_of(const Key *key, const Entry *entry) {
    for (int i = 0, seen = 0; seen < key->object_count; i++) {
        if (!key->tokens[i].object) continue;
        PyObject *pair[] = {entry->items[entry->token_items + seen++], key->tokens[i].object};
        if (pair[0] == pair[1]) continue;
        Plan *plan = plan_for(pair[1]);
        bool is_weak = PyWeakref_CheckRef(pair[0]);
        PyObject *answer = is_weak ? PyObject_CallNoArgs(pair[0])
                           : plan  ? call_borrowed(plan->equal, pair, 2)
                                   : NULL;
        Py_XDECREF(answer);
        if (answer != (is_weak ? pair[1] : Py_True)) return give_up();
    }
    return YES;
}

/* An entry with no result yet. */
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

/* ---- Admission ---- */

static int handle_fits(Plan *plan, PyObject *handle, Room room) {
    if (plan->role != UNIQUED && !(plan->role == VALUE && room.holds_values)) return NO;
    PyObject *context = plan->context_of ? call_borrowed(plan->context_of, &handle, 1) : NULL;
    if (!context) return give_up();
    bool is_ours = context == room.context;
    Py_DECREF(context);
    return is_ours;
}

int key_fits(const Key *key, Room room, bool *holds_ir) {
    int status = YES;
    for (int i = 0; status == YES && i < key->count; i++) {
        PyObject *object = key->tokens[i].object;
        if (!object) continue;
        Plan *plan = plan_for(object);
        if (!plan) return give_up();
        *holds_ir |= plan->role == VALUE;
        if (plan->role != NO_ROLE) {
            status = handle_fits(plan, object, room);
        } else if (plan->is_opened && !room.holds_values) {
            status = NO; /* It may own IR that the scope would keep alive. */
        }
    }
    return status;
}

typedef struct {
    Room room;
    bool key_can_change;
    int budget;
} Search;

static int part_fits(Search *search, PyObject *part, int depth);

static int attributes_fit(Search *search, PyObject *object) {
    if (!Py_TYPE(object)->tp_dictoffset) return YES;
    PyObject *state = PyObject_GenericGetDict(object, NULL), *value;
    if (!state) return give_up();
    int status = YES;
    for (Py_ssize_t position = 0; status == YES && PyDict_Next(state, &position, NULL, &value);) {
        Py_INCREF(value);
        status = part_fits(search, value, 1);
        Py_DECREF(value);
    }
    Py_DECREF(state);
    return status;
}

static int part_fits(Search *search, PyObject *part, int depth) {
    Plan *plan = plan_for(part);
    if (!plan || --search->budget < 0) return give_up();
    if (plan->kind <= FLOAT) return YES;
    if (plan->kind == TUPLE) {
        int status = YES;
        for (Py_ssize_t i = 0; status == YES && i < PyTuple_GET_SIZE(part); i++) {
            status = part_fits(search, PyTuple_GET_ITEM(part, i), depth);
        }
        return status;
    }
    if (!plan->is_opaque) return NO;
    if (plan->role != NO_ROLE) return handle_fits(plan, part, search->room);
    if (!plan->is_opened) return YES;
    /* Further in, only IR in too wide a scope or a mutable argument would count. */
    if (depth > 0) return search->room.holds_values && !search->key_can_change;
    return plan->has_slots ? NO : attributes_fit(search, part);
}

int result_fits(PyObject *result, Room room, bool key_can_change) {
    return part_fits(&(Search){room, key_can_change, MAX_RESULT_PARTS}, result, 0);
}
