/* Objects with their own `==` that hold only plain data, and are just as a `Summary` has them. */
#include "speedups.h"

enum { MAX_PARTS = 64 };
/* These are the items of a `_Leaf` and of a `_Node`. */
enum { TAG = 0, LEAF_TOKEN = 2, NODE_ITEMS = 2, NODE_STATE = 3 };

static int match(PyObject *object, PyObject *tree, int *budget);

static int is_same_atom(PyObject *object, PyObject *token) {
    return Py_TYPE(object) == Py_TYPE(token) ? PyObject_RichCompareBool(object, token, Py_EQ) : NO;
}

static int match_items(PyObject *items, PyObject *trees, int *budget) {
    int status = YES;
    for (Py_ssize_t i = 0; status == YES; i++) {
        Py_ssize_t count = PySequence_Fast_GET_SIZE(items); /* A list may change meanwhile. */
        if (trees && (!PyList_Check(trees) || PyList_GET_SIZE(trees) != count)) return NO;
        if (i >= count) break;
        PyObject *item = Py_NewRef(PySequence_Fast_GET_ITEM(items, i));
        status = match(item, trees ? PyList_GET_ITEM(trees, i) : NULL, budget);
        Py_DECREF(item);
    }
    return status;
}

static int match_state(PyObject *object, PyObject *trees, int *budget) {
    PyObject *state = PyObject_GenericGetDict(object, NULL), *name, *value;
    if (!state) return give_up();
    int status = YES;
    for (Py_ssize_t position = 0; status == YES && PyDict_Next(state, &position, &name, &value);) {
        if (!PyUnicode_CheckExact(name)) status = NO;
        /* An attribute that the summary lacks conflicts with nothing. */
        PyObject *tree = trees && status == YES ? PyDict_GetItemWithError(trees, name) : NULL;
        Py_INCREF(value);
        if (status == YES) status = match(value, tree, budget);
        Py_DECREF(value);
    }
    Py_DECREF(state);
    return status;
}

/* Without a tree, this only says whether the object is plain data. */
static int match(PyObject *object, PyObject *tree, int *budget) {
    if (--*budget < 0) return NO;
    if (object == Py_None || PyLong_CheckExact(object) || PyUnicode_CheckExact(object)) {
        return tree ? is_same_atom(object, tree) : YES;
    }
    Plan *plan = plan_for(object);
    if (!plan) return give_up();
    if (plan->role > UNIQUED) return NO;
    if (tree && (!PyTuple_Check(tree) || PyTuple_GET_ITEM(tree, TAG) != plan->tag)) return NO;
    if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
        return match_items(object, tree ? PyTuple_GET_ITEM(tree, NODE_ITEMS) : NULL, budget);
    }
    if (plan->kind == OWN_EQUALITY) {
        return match_state(object, tree ? PyTuple_GET_ITEM(tree, NODE_STATE) : NULL, budget);
    }
    if (plan->kind == FLOAT && is_ambiguous(PyFloat_AS_DOUBLE(object))) return NO;
    if (plan->kind == IDENTITY || plan->kind == HANDLE) return !plan->is_special;
    if (plan->kind > FLOAT) return NO;
    return tree ? is_same_atom(object, PyTuple_GET_ITEM(tree, LEAF_TOKEN)) : YES;
}

int is_plain_data(PyObject *object) { return match(object, NULL, &(int){MAX_PARTS}); }

int matches_summary(PyObject *object, PyObject *summary) {
    PyObject *tree = PyObject_GetAttr(summary, names.tree);
    int status = tree ? match(object, tree, &(int){MAX_PARTS}) : give_up();
    Py_XDECREF(tree);
    return status;
}
