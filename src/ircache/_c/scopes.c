/* The plain life of an insertion point's scope: a call inside a `with` opens it, functions open
 * their stores in it, and the exit closes it. All else is left to _lifetimes.py and _scopes.py.
 *
 * A change here takes no lock. It is made only while no thread holds the guard, and no Python code
 * runs until it is whole. */
#include "speedups.h"

enum { ON_EVICT = 1, COUNTERS = 3 }; /* As `Terms` in _stores.py. */

static bool is_guard_free(void) { return SLOT(shared.guard, GUARD_HOLDER) == Py_None; }

/* NO for a call that came in the middle of a change. */
int is_outside_guard(void) {
    return is_guard_free() ||
           PyLong_AsUnsignedLong(SLOT(shared.guard, GUARD_HOLDER)) != PyThread_get_thread_ident();
}

/* Borrowed: `scopes.get(id(handle))`. Sets an error only if memory has run out. */
static PyObject *scope_of(PyObject *scopes, PyObject *handle) {
    PyObject *id = PyLong_FromVoidPtr(handle), *scope = id ? PyDict_GetItem(scopes, id) : NULL;
    Py_XDECREF(id);
    return scope;
}

/* ---- Opening ---- */

/* As `PointScope.__init__`, for a point that a `with` has open. */
static PyObject *open_point(PyObject *parent, PyObject *ip) {
    int was_collecting = PyGC_Disable(); /* A collection would run Python code. */
    PyObject *id = PyLong_FromVoidPtr(ip), *point = PyType_GenericAlloc(shared.point_class, 0);
    if (point) {
        SLOT(point, SCOPE_CONTEXT) = Py_NewRef(SLOT(parent, SCOPE_CONTEXT));
        SLOT(point, SCOPE_CLOSED) = Py_NewRef(Py_False);
        SLOT(point, POINT_PARENT) = Py_NewRef(parent);
        SLOT(point, POINT_IP) = Py_NewRef(ip);
        SLOT(point, POINT_IS_LOOSE) = Py_NewRef(Py_False);
    }
    if (!id || !point || !(SLOT(point, SCOPE_FREES) = PyLong_FromLong(0)) ||
        !(SLOT(point, SCOPE_TENANTS) = PyDict_New()) ||
        !(SLOT(point, POINT_MODULES) = PyDict_New()) ||
        !(SLOT(point, POINT_ANCHORED) = PyList_New(0)) ||
        PyDict_SetItem(shared.points, id, point) < 0) {
        Py_CLEAR(point);
    } else if (PyList_Append(SLOT(parent, CONTEXT_POINTS), point) < 0) {
        PyDict_DelItem(shared.points, id);
        Py_CLEAR(point);
    }
    Py_XDECREF(id);
    if (was_collecting) PyGC_Enable();
    return point;
}

/* Borrowed: the innermost `with InsertionPoint`, unless another context has been entered since. */
static PyObject *innermost_point_frame(PyObject *frames) {
    Py_ssize_t top = PyList_GET_SIZE(frames) - 1;
    for (Py_ssize_t i = top; i >= 0; i--) {
        PyObject *frame = PyList_GET_ITEM(frames, i);
        if (FRAME_CONTEXT(frame) != FRAME_CONTEXT(PyList_GET_ITEM(frames, top))) break;
        PyObject *point_class = SLOT(FRAME_BINDING(frame), BINDING_INSERTION_POINT);
        if (PyObject_TypeCheck(FRAME_HANDLE(frame), (PyTypeObject *)point_class)) return frame;
    }
    return NULL;
}

/* Whether the binding agrees that this frame's insertion point is the current one. */
static int is_current_point(PyObject *frame) {
    PyObject *ip =
        PyObject_GetAttr(SLOT(FRAME_BINDING(frame), BINDING_INSERTION_POINT), names.current);
    Py_XDECREF(ip);
    return ip ? ip == FRAME_HANDLE(frame) : give_up();
}

static int point_in(PyObject *thread, PyObject *frame, PyObject **point) {
    if (PyObject_IsTrue(SLOT(thread, THREAD_DISABLED)) ||
        PyObject_IsTrue(SLOT(thread, THREAD_EDITING)) || PyList_GET_SIZE(shared.being_edited) ||
        !is_guard_free()) {
        return NO;
    }
    PyObject *known = scope_of(shared.points, FRAME_HANDLE(frame));
    if (known) {
        if (SLOT(known, POINT_IS_LOOSE) != Py_False) return NO;
        *point = Py_NewRef(known);
        return YES;
    }
    PyObject *parent = PyErr_Occurred() ? NULL : scope_of(shared.contexts, FRAME_CONTEXT(frame));
    if (parent && (*point = open_point(parent, FRAME_HANDLE(frame)))) return YES;
    return PyErr_Occurred() ? ERROR : NO;
}

/* As `locate` with the default options. On YES, the caller owns `point`. */
int find_point(PyObject **point) {
    PyObject *thread = this_thread();
    if (!thread) return ERROR;
    PyObject *frame = Py_XNewRef(innermost_point_frame(SLOT(thread, THREAD_FRAMES)));
    int status = frame ? is_current_point(frame) : NO;
    if (status == YES) status = point_in(thread, frame, point);
    Py_XDECREF(frame);
    Py_DECREF(thread);
    return status;
}

/* As `Stores.open`, for a function whose stores are plain. */
PyObject *open_store(PyObject *stores, PyObject *terms, PyObject *scope) {
    PyObject *reference = SLOT(stores, STORES_REFERENCE), *by_scope = SLOT(stores, STORES_BY_SCOPE);
    if (referent(reference) != stores) return PyObject_CallMethodOneArg(stores, names.open, scope);
    PyObject *store = PyDict_GetItem(by_scope, scope);
    if (store) return Py_NewRef(store);
    Table *made = (Table *)PyType_GenericAlloc(shared.store_class, 0);
    if (!made) return NULL;
    made->terms = Py_NewRef(terms);
    made->scope = PyObject_GetAttr(scope, names.kind);
    if (SLOT(scope, SCOPE_CLOSED) != Py_False && made->scope) {
        store = PyObject_CallMethodOneArg(stores, names.open, scope);
    } else if (made->scope && !PyDict_SetItem(SLOT(scope, SCOPE_TENANTS), reference, Py_None)) {
        store = Py_XNewRef(PyDict_SetDefault(by_scope, scope, (PyObject *)made));
    }
    Py_DECREF(made);
    return store;
}

/* ---- Closing ---- */

/* Borrowed: a tenant's store, if it has no policy or `on_evict` to tell. */
static Table *quiet_store(PyObject *tenant, PyObject *scope) {
    PyObject *stores = referent(tenant);
    Table *store = stores ? (Table *)PyDict_GetItem(SLOT(stores, STORES_BY_SCOPE), scope) : NULL;
    bool is_plain = store && Py_IS_TYPE(store, shared.store_class);
    return is_plain && PyTuple_GET_ITEM(store->terms, ON_EVICT) == Py_None ? store : NULL;
}

/* Moves the entries of the quiet stores to `ended`. YES if there were no others. */
static int close_stores(PyObject *scope, PyObject *ended) {
    PyObject *tenants = SLOT(scope, SCOPE_TENANTS), *tenant;
    int status = YES;
    for (Py_ssize_t position = 0; PyDict_Next(tenants, &position, &tenant, NULL);) {
        Table *store = quiet_store(tenant, scope);
        if (!store) {
            status = NO;
            continue;
        }
        Py_ssize_t size = store->size;
        if (table_drain(store, ended) == ERROR) return ERROR;
        ((Counters *)PyTuple_GET_ITEM(store->terms, COUNTERS))->closed_evictions += size;
        store->closed = true;
        if (PyDict_DelItem(SLOT(referent(tenant), STORES_BY_SCOPE), scope) < 0) return ERROR;
    }
    return status;
}

/* As `PointScope.close`, once its stores have closed. Leaves it holding its handles. */
static int unlist_point(PyObject *point) {
    PyObject *siblings = SLOT(SLOT(point, POINT_PARENT), CONTEXT_POINTS);
    Py_ssize_t index = PyList_GET_SIZE(siblings) - 1;
    while (index > 0 && PyList_GET_ITEM(siblings, index) != point) index--;
    PyObject *id = PyLong_FromVoidPtr(SLOT(point, POINT_IP));
    bool failed = !id || PySequence_DelItem(siblings, index) || PyDict_DelItem(shared.points, id);
    Py_XDECREF(id);
    if (failed) return ERROR;
    PyDict_Clear(SLOT(point, SCOPE_TENANTS));
    Py_SETREF(SLOT(point, SCOPE_CLOSED), Py_NewRef(Py_True));
    return YES;
}

/* For an insertion point whose last `with` has ended. NO leaves the rest to Python. */
int close_point(PyObject *ip) {
    PyObject *point = Py_XNewRef(scope_of(shared.points, ip));
    if (!point) return PyErr_Occurred() ? ERROR : YES;
    PyObject *ended = PyList_New(0); /* First, since this may start a collection. */
    int status = !ended ? ERROR
                        : is_guard_free() && !PyList_GET_SIZE(shared.listeners) &&
                              SLOT(point, SCOPE_CLOSED) == Py_False &&
                              !PyList_GET_SIZE(SLOT(point, POINT_ANCHORED));
    if (status == YES) status = advance();
    if (status == YES) status = close_stores(point, ended);
    if (status == YES) status = unlist_point(point);
    if (status == YES) { /* The caller holds both until the entries are gone. */
        Py_SETREF(SLOT(point, SCOPE_CONTEXT), Py_NewRef(Py_None));
        Py_SETREF(SLOT(point, POINT_IP), Py_NewRef(Py_None));
    }
    Py_XDECREF(ended);
    Py_DECREF(point);
    return status;
}
