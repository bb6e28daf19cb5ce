/* The module, and what Python hands to it. */
#include "speedups.h"

Shared shared;
Names names;

static PyObject *take_shared(PyObject *module, PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"epoch", "local", "listeners", "insertion_points", "left",
                               "note_place", "note_op", "unset", "weak_class", "ambient_name",
                               "keyword_tag", "state_tag", "plan_for", "thread_local_class",
                               "used_blocks", NULL};
    Shared given;
    if (!PyArg_ParseTupleAndKeywords(
            args, kwargs, "$O!OO!O!OOOOOOOOOO!O!", keywords, &PyList_Type, &given.epoch,
            &given.local, &PyList_Type, &given.listeners, &PyDict_Type, &given.insertion_points,
            &given.left, &given.note_place, &given.note_op, &given.unset, &given.weak_class,
            &given.ambient_name, &given.keyword_tag, &given.state_tag, &given.plan_for,
            &PyType_Type, &given.thread_local_class, &PyList_Type, &given.used_blocks)) {
        return NULL;
    }
    /* Wrappers may be called until the very end of the process, so these are never released. */
    if (!PyDict_Copy(kwargs)) return NULL;
    shared = given;
    Py_RETURN_NONE;
}

/* The object is borrowed, or NULL if it is gone. */
PyObject *referent(PyObject *reference) {
#if PY_VERSION_HEX >= 0x030D0000
    PyObject *object;
    if (PyWeakref_GetRef(reference, &object) > 0) Py_DECREF(object);
    return object;
#else
    PyObject *object = PyWeakref_GET_OBJECT(reference);
    return object == Py_None ? NULL : object;
#endif
}

/* The thread owns the list. */
static PyObject *borrow_list(PyObject *thread, const char *name) {
    PyObject *list = PyObject_GetAttrString(thread, name);
    Py_XDECREF(list);
    return list;
}

/* `local.thread` is slow to get, so the last answer is kept. No two threads ever share an ID. */
int get_thread_lists(ThreadLists *lists) {
    static uint64_t last_id;
    static PyObject *last_thread; /* This is a weak reference. */
    static ThreadLists last;
    uint64_t id = PyThreadState_GetID(PyThreadState_Get());
    if (last_thread && id == last_id && referent(last_thread)) {
        *lists = last;
        return YES;
    }
    PyObject *thread = PyObject_GetAttrString(shared.local, "thread");
    PyObject *reference = thread ? PyWeakref_NewRef(thread, NULL) : NULL;
    bool is_found = reference && (lists->frames = borrow_list(thread, "frames")) &&
                    (lists->footprints = borrow_list(thread, "footprints")) &&
                    (lists->interceptors = borrow_list(thread, "interceptors"));
    if (is_found) {
        last_id = id;
        last = *lists;
        Py_XSETREF(last_thread, Py_NewRef(reference));
    }
    Py_XDECREF(reference);
    Py_XDECREF(thread);
    return is_found ? YES : ERROR;
}

/* The caller owns the item. Unlike `list.pop`, this cannot fail, and keeps the list's memory. */
PyObject *list_take(PyObject *list, Py_ssize_t index) {
    PyObject **items = PySequence_Fast_ITEMS(list), *item = items[index];
    Py_SET_SIZE(list, PyList_GET_SIZE(list) - 1);
    for (Py_ssize_t i = index; i < PyList_GET_SIZE(list); i++) items[i] = items[i + 1];
    return item;
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "ircache._memory._speedups",
    .m_size = -1,
    .m_methods = (PyMethodDef[]){
        {"adopt", adopt, METH_VARARGS},
        {"attach", (PyCFunction)(void (*)(void))attach, METH_VARARGS | METH_KEYWORDS},
        {"connect", (PyCFunction)(void (*)(void))take_shared, METH_VARARGS | METH_KEYWORDS},
        {"forget_class", forget_class, METH_O},
        {"wrap_creator", wrap_creator, METH_VARARGS},
        {"wrap_enter", wrap_enter, METH_VARARGS},
        {"wrap_exit", wrap_exit, METH_VARARGS},
        {NULL},
    },
};

PyMODINIT_FUNC PyInit__speedups(void) {
#define INTERN(name) (names.name = PyUnicode_InternFromString(#name))
    if (!(INTERN(begin) && INTERN(call) && INTERN(current) && INTERN(finish) && INTERN(ip) &&
          INTERN(key) && INTERN(result) && INTERN(stable_scope) && INTERN(tree) &&
          INTERN(built_anywhere) && INTERN(built_here) && INTERN(edited) && INTERN(end) &&
          INTERN(effects) && INTERN(has_emitted) && INTERN(places))) {
        return NULL;
    }
    PyTypeObject *types[] = {&CallableType, &EntryType, &PlanType, &TableType, &WrapperType};
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < Py_ARRAY_LENGTH(types); i++) {
        if (PyModule_AddType(module, types[i]) < 0) Py_CLEAR(module);
    }
    return module;
}
