/* Whether an entry's variables and containers plainly are as they were. Python judges the rest. */
#include "speedups.h"

/* Returns a new reference, or NULL with no error set if only Python can tell. */
PyObject *read_attribute(PyObject *object, PyObject *name) {
    bool is_class = PyType_Check(object);
    PyObject *found = _PyType_Lookup(is_class ? (PyTypeObject *)object : Py_TYPE(object), name);
    found = Py_NewRef(found ? found : shared.unset);
    if (is_class) return found;
    if (Py_IS_TYPE(found, &PyMemberDescr_Type)) {
        Py_SETREF(found, PyMemberDescr_Type.tp_descr_get(found, object, NULL));
    } else if (Py_TYPE(object)->tp_dictoffset) {
        PyObject *state = PyObject_GenericGetDict(object, NULL);
        PyObject *own = state ? PyDict_GetItem(state, name) : NULL;
        if (own || !state) Py_SETREF(found, Py_XNewRef(own));
        Py_XDECREF(state);
    }
    if (!found) PyErr_Clear();
    return found;
}

/* `variables` is `Variables.all`, and `reads` is a `Reads` or NULL. */
bool are_unchanged(PyObject *variables, PyObject *reads, PyObject *instance) {
    for (Py_ssize_t i = 0; reads && i < PyList_GET_SIZE(reads); i++) {
        PyObject *variable = PyTuple_GET_ITEM(variables, i), *value;
        PyObject *owner = PyTuple_GET_ITEM(variable, 0), *name = PyTuple_GET_ITEM(variable, 1);
        if (variable == PyList_GET_ITEM(reads, i)) continue; /* The key has its value. */
        if (PyDict_CheckExact(owner) || PyCell_Check(owner)) {
            value = PyCell_Check(owner) ? PyCell_GET(owner) : PyDict_GetItemWithError(owner, name);
            value = Py_NewRef(value ? value : shared.unset);
        } else {
            owner = owner == Py_None ? instance : owner;
            if (!owner || PyObject_TypeCheck(owner, (PyTypeObject *)shared.thread_local_class) ||
                !(value = read_attribute(owner, name))) {
                return false;
            }
        }
        bool is_same = value == strong(PyList_GET_ITEM(reads, i));
        Py_DECREF(value);
        if (!is_same) return false;
    }
    return true;
}

static bool has_items(PyObject *container, PyObject *items) {
    PyObject **old = PySequence_Fast_ITEMS(items), *key, *value;
    Py_ssize_t count = PyTuple_GET_SIZE(items), position = 0;
    if (PyList_CheckExact(container)) {
        return PyList_GET_SIZE(container) == count &&
               (!count || !memcmp(PySequence_Fast_ITEMS(container), old, count * sizeof *old));
    }
    if (!PyDict_CheckExact(container) || 2 * PyDict_GET_SIZE(container) != count) return false;
    for (; PyDict_Next(container, &position, &key, &value); old += 2) {
        if (key != old[0] || value != old[1]) return false;
    }
    return true;
}

/* `contents` is `Entry.contents`, or NULL. */
bool has_contents(PyObject *contents) {
    for (Py_ssize_t i = 0; contents && i < PyTuple_GET_SIZE(contents); i += 2) {
        if (!has_items(PyTuple_GET_ITEM(contents, i), PyTuple_GET_ITEM(contents, i + 1))) {
            return false;
        }
    }
    return true;
}
