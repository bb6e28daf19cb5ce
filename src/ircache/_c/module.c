/* The module, and what Python lends it. */
#include "speedups.h"

PyObject *epoch;
Names names;
Shared shared;
Py_ssize_t slot_offsets[SLOT_COUNT];

static int find_slots(PyObject *lent) {
    static const char *const paths[SLOT_COUNT][2] = {
        [BINDING_CONTEXT] = {"Binding", "Context"},
        [BINDING_INSERTION_POINT] = {"Binding", "InsertionPoint"},
        [CONTEXT_POINTS] = {"ContextScope", "points"},
        [GUARD_HOLDER] = {"Guard", "holder"},
        [POINT_ANCHORED] = {"PointScope", "anchored"},
        [POINT_IP] = {"PointScope", "ip"},
        [POINT_IS_LOOSE] = {"PointScope", "is_loose"},
        [POINT_MODULES] = {"PointScope", "_modules"},
        [POINT_PARENT] = {"PointScope", "parent"},
        [SCOPE_CLOSED] = {"Scope", "closed"},
        [SCOPE_CONTEXT] = {"Scope", "context"},
        [SCOPE_FREES] = {"Scope", "frees"},
        [SCOPE_TENANTS] = {"Scope", "tenants"},
        [STORES_BY_SCOPE] = {"Stores", "by_scope"},
        [STORES_REFERENCE] = {"Stores", "reference"},
        [THREAD_DISABLED] = {"Thread", "disabled"},
        [THREAD_EDITING] = {"Thread", "editing"},
        [THREAD_FRAMES] = {"Thread", "frames"},
    };
    for (int i = 0; i < SLOT_COUNT; i++) {
        PyObject *owner = PyDict_GetItemString(lent, paths[i][0]);
        PyObject *slot = owner ? PyObject_GetAttrString(owner, paths[i][1]) : NULL;
        Py_XDECREF(slot);
        if (!slot || !Py_IS_TYPE(slot, &PyMemberDescr_Type)) {
            PyErr_Format(PyExc_TypeError, "%s.%s must be a slot", paths[i][0], paths[i][1]);
            return ERROR;
        }
        slot_offsets[i] = ((PyMemberDescrObject *)slot)->d_member->offset;
    }
    return YES;
}

static PyObject *share(PyObject *module, PyObject *lent) {
    struct {
        const char *name;
        PyObject **home;
    } wanted[] = {
        {"being_edited", &shared.being_edited},
        {"contexts", &shared.contexts},
        {"guard", &shared.guard},
        {"KEYWORD", &shared.keyword_tag},
        {"left", &shared.left},
        {"listeners", &shared.listeners},
        {"local", &shared.local},
        {"points", &shared.points},
        {"PointScope", (PyObject **)&shared.point_class},
        {"rule_for", &shared.rule_for},
        {"SHAPE", &shared.shape_tag},
        {"STATE", &shared.state_tag},
        {"Store", (PyObject **)&shared.store_class},
    };
    if (find_slots(lent) == ERROR) return NULL;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(wanted); i++) {
        PyObject *object = PyMapping_GetItemString(lent, wanted[i].name);
        if (!object) return NULL;
        Py_XSETREF(*wanted[i].home, object);
    }
    Py_CLEAR(shared.last_thread);
    key_forget_rules();
    Py_RETURN_NONE;
}

static PyObject *forget_rules(PyObject *module, PyObject *unused) {
    key_forget_rules();
    Py_RETURN_NONE;
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "ircache._speedups",
    .m_size = -1,
    .m_methods = (PyMethodDef[]){
        {"adopt", callable_adopt, METH_VARARGS},
        {"attach", callable_attach, METH_VARARGS},
        {"forget_rules", forget_rules, METH_NOARGS},
        {"share", share, METH_O},
        {NULL},
    },
};

static bool intern_names(void) {
#define INTERN(name) (names.name = PyUnicode_InternFromString(#name))
    return INTERN(call) && INTERN(current) && INTERN(finish) && INTERN(kind) && INTERN(open) &&
           INTERN(stable_place) && INTERN(thread);
}

PyMODINIT_FUNC PyInit__speedups(void) {
    PyObject *module = PyModule_Create(&definition);
    if (!module || !intern_names() || !(epoch = Py_BuildValue("[O]", Py_None)) ||
        PyModule_AddObjectRef(module, "epoch", epoch) < 0 ||
        PyModule_AddType(module, &CountersType) < 0 || PyModule_AddType(module, &EntryType) < 0 ||
        PyModule_AddType(module, &TableType) < 0 || PyModule_AddType(module, &CallableType) < 0 ||
        PyModule_AddType(module, &FrameHookType) < 0) {
        Py_CLEAR(module);
    }
    return module;
}
