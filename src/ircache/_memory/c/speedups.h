/* The accelerator. The Python implementation is the reference, and decides all that is unusual.
 *
 * It relies on the GIL. Any call into Python may re-enter it, so a function either makes no such
 * call or holds its own references across it. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <structmember.h>

#ifdef __GNUC__
#pragma GCC visibility push(hidden) /* Another library may export a function of the same name. */
#endif

enum { ERROR = -1, NO = 0, YES = 1 }; /* NO leaves the decision to Python. */

/* After a failed step. Python will meet an ordinary exception again, and deal with it. */
static inline int give_up(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return ERROR;
    PyErr_Clear();
    return NO;
}

/* Returns whether an attribute is true, or ERROR. */
static inline int is_set(PyObject *object, PyObject *name) {
    PyObject *value = PyObject_GetAttr(object, name);
    int status = value ? PyObject_IsTrue(value) : ERROR;
    Py_XDECREF(value);
    return status;
}

/* ---- module.c ---- */

/* What `accelerator.py` hands over. */
typedef struct {
    PyObject *epoch; /* A list of one token. See `_core/lock.py`. */
    PyObject *local, *listeners, *insertion_points, *left, *note_place, *note_op;
    PyObject *unset, *weak_class, *ambient_name, *keyword_tag, *state_tag, *plan_for;
    PyObject *thread_local_class; /* Only Python can read its instances' attributes. */
    PyObject *used_blocks;        /* A list of one context variable, or none. See `switches.py`. */
} Shared;
extern Shared shared;

typedef struct {
    PyObject *begin, *call, *current, *finish, *ip, *key, *result, *stable_scope, *tree;
    /* These are a `Footprint`'s. */
    PyObject *built_anywhere, *built_here, *edited, *effects, *end, *has_emitted, *places;
} Names;
extern Names names;

/* The three lists of a `Thread`. They are borrowed, and last until the thread ends. */
typedef struct {
    PyObject *frames, *footprints, *interceptors;
} ThreadLists;

int get_thread_lists(ThreadLists *lists);
PyObject *list_take(PyObject *list, Py_ssize_t index);
PyObject *referent(PyObject *reference);

/* Borrows what a stored object stands for. It is NULL for a `Weak` whose object is gone. */
static inline PyObject *strong(PyObject *stored) {
    return Py_IS_TYPE(stored, (PyTypeObject *)shared.weak_class) ? referent(stored) : stored;
}

/* ---- table.c: the classes of `table.py` ---- */

typedef struct Entry {
    PyObject_VAR_HEAD
    PyObject *result;
    PyObject *reads, *contents; /* Each reads as None while it is NULL. */
    PyObject *origin_code; /* It is NULL if the origin is unknown. */
    int origin_offset;
    char can_be_checked;
    Py_uhash_t hash;
    Py_ssize_t hits, serial;
    double born, seconds;
    struct Table *table; /* Outside a table it is NULL, and the links mean nothing. */
    struct Entry *chain, *older, *newer;
    Py_ssize_t token_items;
    /* These are the tokens' tags and payloads, and then the objects. As tuples, they would triple
     * the allocations that count towards a collection. */
    PyObject *items[];
} Entry;

typedef struct Table {
    PyObject_HEAD
    Entry **buckets;
    size_t capacity;
    Py_ssize_t size, additions;
    Entry *oldest, *newest;
    char closed, may_hold_foreign_ir;
} Table;

extern PyTypeObject EntryType, TableType;

double now(void);
/* This is as `noting_seconds` in `hooks/building.py`. */
extern double noting_seconds;
Entry *entry_new(Py_ssize_t token_items, Py_ssize_t object_count, Py_uhash_t hash);
int table_add(Table *table, Entry *entry);
void table_use(Table *table, Entry *entry);
void table_remove(Table *table, Entry *entry);

/* Multiplying mixes every bit into the high ones, and only those, so they are folded back. */
static inline uint64_t mix(uint64_t number) {
    number = (number ^ number >> 32) * 0x9E3779B97F4A7C15u;
    return number ^ number >> 29;
}

/* Adds one token to a key's hash. Tags hash by identity. */
static inline Py_uhash_t hash_token(Py_uhash_t hash, PyObject *tag, Py_hash_t payload) {
    return (Py_uhash_t)mix(hash + (uintptr_t)tag + (uint64_t)payload * 31);
}

static inline Entry **table_bucket(Table *table, Py_uhash_t hash) {
    return &table->buckets[mix(hash) & (table->capacity - 1)];
}

static inline Entry *table_first(Table *table, Py_uhash_t hash) {
    return table->capacity ? *table_bucket(table, hash) : NULL;
}

/* ---- plan.c ---- */

/* These are numbered as `Kind` in `keys/rules.py`, and as `Role` in `_ir/binding.py`. */
enum { ATOM, TEXT, FLOAT, TUPLE, PARTS, IDENTITY, HANDLE, WRAPPER, OWN_EQUALITY };
enum { NO_ROLE = 0, UNIQUED = 1, CONTEXT = 3, VALUE = 5, IR_PART = 7 };

/* The fields of a class's `Rule`, with NULL for None. */
typedef struct {
    PyObject_HEAD
    PyObject *tag, *untyped_tag, *parts, *hash, *equal, *context_of, *slot_names, *stored_context;
    int kind, role, is_record, is_special, is_searched, has_slots;
} Plan;

typedef struct {
    PyTypeObject *type;
    Plan *plan;
} RecentPlan;

enum { RECENT_PLANS = 512 };
extern RecentPlan recent_plans[RECENT_PLANS];
extern PyTypeObject PlanType;

Plan *find_plan(PyTypeObject *type);
PyObject *forget_class(PyObject *module, PyObject *class_id);

static inline RecentPlan *recent_plan(void *type) {
    return &recent_plans[((uintptr_t)type >> 4) * 0x9E3779B1u >> 12 & (RECENT_PLANS - 1)];
}

/* The plan is borrowed, and lasts until the next call into Python. */
static inline Plan *plan_for(PyObject *object) {
    RecentPlan *recent = recent_plan(Py_TYPE(object));
    return recent->type == Py_TYPE(object) ? recent->plan : find_plan(Py_TYPE(object));
}

static inline PyObject *call_borrowed(PyObject *function, PyObject *const *args, size_t nargs) {
    Py_INCREF(function);
    PyObject *result = PyObject_Vectorcall(function, args, nargs, NULL);
    Py_DECREF(function);
    return result;
}

/* ---- key.c: the common cases of `keys/key.py` ---- */

enum { MAX_TOKENS = 128 };

typedef struct {
    PyObject *ignored_names;
    unsigned long long ignored_positions;
    Py_ssize_t long_text; /* It is negative without a hasher. */
    int typed;
} KeyOptions;

typedef struct {
    PyObject *tag;
    PyObject *payload; /* If it is NULL, the payload is `number`. */
    Py_ssize_t number;
    PyObject *object; /* It may be NULL. */
    bool is_argument;
    bool has_own_equality; /* An entry then has the object's `Summary` before it. */
} Token;

typedef struct {
    const KeyOptions *options;
    Py_uhash_t hash;
    int count, object_count;
    bool can_change, has_own_equality;
    Token tokens[MAX_TOKENS];
} Key;

/* Whether `==` cannot tell this float from every other, so that its token is its bits. */
static inline bool is_ambiguous(double number) {
    return isnan(number) || (number == 0 && signbit(number));
}

void key_start(Key *key, const KeyOptions *options);
int key_add_arguments(Key *key, PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames,
                      Py_ssize_t ip_index);
int key_add(Key *key, PyObject *name, PyObject *object);
void key_release(Key *key);
int key_has_tokens_of(const Key *key, const Entry *entry);
int key_has_objects_of(const Key *key, const Entry *entry);
Entry *key_to_entry(const Key *key);
PyObject *key_own_hashes(const Key *key);

/* ---- summary.c: the common case of `keys/equality.py` ---- */

int is_plain_data(PyObject *object);
int matches_summary(PyObject *object, PyObject *summary);

/* ---- reads.c: the common cases of `reads.py`, and of `has_changed` in `store.py` ---- */

PyObject *read_attribute(PyObject *object, PyObject *name);
bool are_unchanged(PyObject *variables, PyObject *reads, PyObject *instance);
bool has_contents(PyObject *contents);

/* ---- admission.c: the common cases of `admission.py` ---- */

typedef struct {
    const void *context; /* It is only ever compared. */
    int holds_values, is_entered;
} ScopeTraits;

int admit_key(const Key *key, ScopeTraits scope, bool *holds_ir);
int admit_result(PyObject *result, ScopeTraits scope, bool key_can_change, bool has_built);

/* ---- call.c and wrappers.c ---- */

#define METHOD_FLAGS (Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR)

extern PyTypeObject CallableType, WrapperType;

PyObject *bind_method(PyObject *self, PyObject *instance, PyObject *owner);
PyObject *adopt(PyObject *module, PyObject *args);
PyObject *attach(PyObject *module, PyObject *args, PyObject *kwargs);
PyObject *wrap_enter(PyObject *module, PyObject *args);
PyObject *wrap_exit(PyObject *module, PyObject *args);
PyObject *wrap_creator(PyObject *module, PyObject *args);
