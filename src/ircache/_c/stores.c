/* The common cases of `Stores.open` and `Stores.leave` in _scopes.py. */
#include "speedups.h"

enum { BY_SCOPE, MAKE, REFERENCE, TENANTS, KIND, CLOSED, EVICTIONS, OPEN, NAME_COUNT };
enum { METRICS, ON_EVICT }; /* As `Terms` in _stores.py. */

static PyObject *names[NAME_COUNT];

int stores_init(void) {
    const char *texts[] = {"by_scope", "make",   "reference", "tenants",
                           "kind",     "closed", "evictions", "open"};
    for (int i = 0; i < NAME_COUNT; i++) {
        if (!(names[i] = PyUnicode_InternFromString(texts[i]))) return ERROR;
    }
    return YES;
}

/* Borrowed. A Scope, Stores or Metrics has all its fields, so this cannot fail. */
static PyObject *field(PyObject *object, int name) {
    PyObject *value = PyObject_GetAttr(object, names[name]);
    Py_XDECREF(value);
    return value;
}

/* Borrowed: a Stores, or None. */
static PyObject *referent(PyObject *reference) {
    PyObject *stores = PyObject_CallNoArgs(reference);
    Py_XDECREF(stores);
    return stores;
}

PyObject *stores_open(PyObject *stores, PyObject *scope) {
    PyObject *alive = referent(field(stores, REFERENCE));
    if (alive != stores) return alive ? PyObject_CallMethodOneArg(stores, names[OPEN], scope) : NULL;
    PyObject *by_scope = field(stores, BY_SCOPE), *store = PyDict_GetItem(by_scope, scope);
    if (store) return Py_NewRef(store);
    PyObject *made = PyObject_CallOneArg(field(stores, MAKE), field(scope, KIND));
    if (!made) return NULL;
    if (field(scope, CLOSED) != Py_False) {
        store = PyObject_CallMethodOneArg(stores, names[OPEN], scope);
    } else if (PyDict_SetItem(field(scope, TENANTS), field(stores, REFERENCE), Py_None) == 0) {
        store = Py_XNewRef(PyDict_SetDefault(by_scope, scope, made));
    }
    Py_DECREF(made);
    return store;
}

static int count_evictions(Table *store, PyObject *cause) {
    PyObject *counts = field(PyTuple_GET_ITEM(store->terms, METRICS), EVICTIONS);
    PyObject *before = PyDict_GetItem(counts, cause);
    PyObject *after = PyLong_FromSsize_t((before ? PyLong_AsSsize_t(before) : 0) + store->size);
    int failed = !after || PyDict_SetItem(counts, cause, after);
    Py_XDECREF(after);
    return failed ? ERROR : YES;
}

/* Runs no Python code: `ended` keeps the store and its entries alive. */
static int leave(PyObject *reference, PyObject *scope, PyObject *cause, PyObject *ended) {
    PyObject *stores = referent(reference);
    if (!stores || stores == Py_None) return stores ? NO : ERROR;
    PyObject *by_scope = field(stores, BY_SCOPE);
    Table *store = (Table *)PyDict_GetItem(by_scope, scope);
    bool is_plain = store && Py_TYPE(store)->tp_base == &TableType; /* No subclass of Store. */
    if (!is_plain || PyTuple_GET_ITEM(store->terms, ON_EVICT) != Py_None) return NO;
    if (store->size && count_evictions(store, cause) == ERROR) return ERROR;
    store->closed = true;
    bool failed = table_drain(store, ended) == ERROR || PyList_Append(ended, (PyObject *)store) ||
                  PyDict_DelItem(by_scope, scope) ||
                  PyDict_DelItem(field(scope, TENANTS), reference);
    return failed ? ERROR : YES;
}

/* Leaves the stores that have no policy or listener to tell, and returns what is to be released. */
PyObject *stores_leave_quietly(PyObject *module, PyObject *args) {
    PyObject *scope, *cause;
    if (!PyArg_UnpackTuple(args, "leave_quietly", 2, 2, &scope, &cause)) return NULL;
    PyObject *ended = PyList_New(0), *tenants = PyDict_Keys(field(scope, TENANTS));
    if (!tenants) Py_CLEAR(ended);
    for (Py_ssize_t i = 0; ended && i < PyList_GET_SIZE(tenants); i++) {
        if (leave(PyList_GET_ITEM(tenants, i), scope, cause, ended) == ERROR) Py_CLEAR(ended);
    }
    Py_XDECREF(tenants);
    /* Or the next edit would step over their holes. */
    if (ended && !PyDict_GET_SIZE(field(scope, TENANTS))) PyDict_Clear(field(scope, TENANTS));
    return ended;
}
