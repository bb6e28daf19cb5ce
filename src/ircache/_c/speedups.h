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
#pragma GCC visibility push(hidden) /* Or glibc's `advance` would be called for ours. */
#endif

enum { ERROR = -1, NO = 0, YES = 1 }; /* NO leaves the decision to Python. */

/* After a failed step. Python will meet an ordinary exception again, and deal with it. */
static inline int give_up(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return ERROR;
    PyErr_Clear();
    return NO;
}

/* Borrowed, or NULL once it is dead. */
static inline PyObject *referent(PyObject *reference) {
#if PY_VERSION_HEX >= 0x030D0000
    PyObject *object;
    if (PyWeakref_GetRef(reference, &object) > 0) Py_DECREF(object);
    return object;
#else
    PyObject *object = PyWeakref_GET_OBJECT(reference);
    return object == Py_None ? NULL : object;
#endif
}

/* ---- module.c ---- */

extern PyObject *epoch; /* A list of one token: see _threads.py. */

typedef struct {
    PyObject *call, *current, *finish, *kind, *open, *stable_place, *thread;
} Names;
extern Names names;

/* What _lifetimes.py lends. */
typedef struct {
    PyObject *being_edited, *contexts, *guard, *left, *listeners, *local, *points;
    PyObject *rule_for, *keyword_tag, *shape_tag, *state_tag;
    PyTypeObject *point_class, *store_class;
    PyObject *last_thread; /* A weak reference, kept by `this_thread`. */
} Shared;
extern Shared shared;

/* Slots of Python classes. Between two ops the processor's caches go cold, and then looking an
 * attribute up by name costs more than the work it is for. */
enum {
    BINDING_CONTEXT, BINDING_INSERTION_POINT,
    CONTEXT_POINTS,
    GUARD_HOLDER,
    POINT_ANCHORED, POINT_IP, POINT_IS_LOOSE, POINT_MODULES, POINT_PARENT,
    SCOPE_CLOSED, SCOPE_CONTEXT, SCOPE_FREES, SCOPE_TENANTS,
    STORES_BY_SCOPE, STORES_REFERENCE,
    THREAD_DISABLED, THREAD_EDITING, THREAD_FRAMES,
    SLOT_COUNT
};
extern Py_ssize_t slot_offsets[SLOT_COUNT];

#define SLOT(object, slot) (*(PyObject **)((char *)(object) + slot_offsets[slot]))

/* ---- call.c ---- */

#define METHOD_FLAGS (Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR)

extern PyTypeObject CallableType;

PyObject *bind_method(PyObject *self, PyObject *instance, PyObject *owner);
PyObject *callable_adopt(PyObject *module, PyObject *args);
PyObject *callable_attach(PyObject *module, PyObject *args);

/* ---- frames.c ---- */

/* As `Frame` in _threads.py. */
#define FRAME_HANDLE(frame) PyTuple_GET_ITEM(frame, 0)
#define FRAME_BINDING(frame) PyTuple_GET_ITEM(frame, 1)
#define FRAME_CONTEXT(frame) PyTuple_GET_ITEM(frame, 2)

extern PyTypeObject FrameHookType;

int advance(void);
PyObject *this_thread(void);

/* ---- scopes.c ---- */

int is_outside_guard(void);
int find_point(PyObject **point);
PyObject *open_store(PyObject *stores, PyObject *terms, PyObject *scope);
int close_point(PyObject *ip);

/* ---- table.c: the twins of _table.py ---- */

typedef struct {
    PyObject_HEAD
    Py_ssize_t hits, misses, size_evictions, closed_evictions;
    double body_seconds;
} Counters;

typedef struct Entry {
    PyObject_VAR_HEAD
    PyObject *result;
    Py_uhash_t hash;
    Py_ssize_t hits;
    double born;
    struct Table *table; /* NULL outside a table, and then the links mean nothing. */
    struct Entry *chain, *older, *newer;
    Py_ssize_t token_items;
    /* The tokens' tags and payloads, then the objects. As tuples, they would triple the
     * allocations that count towards a collection. */
    PyObject *items[];
} Entry;

typedef struct Table {
    PyObject_HEAD
    Entry **buckets;
    size_t capacity;
    Py_ssize_t size;
    Entry *oldest, *newest;
    PyObject *terms, *scope;
    char closed, keyed_on_ir;
} Table;

extern PyTypeObject CountersType, EntryType, TableType;

double now(void);
Entry *entry_new(Py_ssize_t token_items, Py_ssize_t object_count, Py_uhash_t hash);
int table_add(Table *table, Entry *entry);
void table_touch(Table *table, Entry *entry);
void table_remove(Table *table, Entry *entry);
int table_drain(Table *table, PyObject *list);

static inline Entry *table_bucket(Table *table, Py_uhash_t hash) {
    return table->capacity ? table->buckets[hash & (table->capacity - 1)] : NULL;
}

/* Adds one token to a key's hash. Tags hash by identity. */
static inline Py_uhash_t hash_token(Py_uhash_t hash, PyObject *tag, Py_hash_t payload) {
    uint64_t mixed = (hash + (uintptr_t)tag + (uint64_t)payload * 31) * 0x9E3779B97F4A7C15u;
    return (Py_uhash_t)(mixed ^ (mixed >> 32));
}

/* ---- key.c: the common cases of _keys.py and _admission.py ---- */

enum { MAX_TOKENS = 128 };

typedef struct {
    PyObject *ignored_names;
    uint64_t ignored_positions;
    Py_ssize_t long_text; /* Negative without a hasher. */
    int typed;
} KeyOptions;

typedef struct {
    PyObject *tag;
    PyObject *payload; /* If NULL, the payload is `number`. */
    Py_ssize_t number;
    PyObject *object; /* Or NULL. */
} Token;

typedef struct {
    const KeyOptions *options;
    Py_uhash_t hash;
    int count, object_count;
    bool can_change;
    Token tokens[MAX_TOKENS];
} Key;

/* What a scope can hold. `context` is only ever compared. */
typedef struct {
    const void *context;
    bool holds_values;
} Room;

void key_forget_rules(void);
int key_build(Key *key, const KeyOptions *options, PyObject *const *args, Py_ssize_t nargs,
              PyObject *kwnames);
void key_release(Key *key);
int key_has_tokens_of(const Key *key, const Entry *entry);
int key_has_objects_of(const Key *key, const Entry *entry);
Entry *key_to_entry(const Key *key);
int key_fits(const Key *key, Room room, bool *holds_ir);
int result_fits(PyObject *result, Room room, bool key_can_change);
