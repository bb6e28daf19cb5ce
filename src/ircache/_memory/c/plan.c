/* What is known of each class. Python makes a class's plan from its `Rule`, once. */
#include "speedups.h"

/* `plans` is keyed by the `id` of the class. It owns them, and `recent_plans` is quicker. */
static PyObject *plans;
RecentPlan recent_plans[RECENT_PLANS];

Plan *find_plan(PyTypeObject *type) {
    if (!plans && !(plans = PyDict_New())) return NULL;
    PyObject *class_id = PyLong_FromVoidPtr(type);
    PyObject *plan = class_id ? PyDict_GetItemWithError(plans, class_id) : NULL;
    if (!plan && !PyErr_Occurred()) {
        PyObject *made = PyObject_CallOneArg(shared.plan_for, (PyObject *)type);
        plan = made ? PyDict_SetDefault(plans, class_id, made) : NULL;
        Py_XDECREF(made);
    }
    Py_XDECREF(class_id);
    if (plan) *recent_plan(type) = (RecentPlan){type, (Plan *)plan};
    return (Plan *)plan;
}

PyObject *forget_class(PyObject *module, PyObject *class_id) {
    recent_plan(PyLong_AsVoidPtr(class_id))->type = NULL;
    int is_known = plans ? PyDict_Contains(plans, class_id) : 0;
    if (PyErr_Occurred() || (is_known && PyDict_DelItem(plans, class_id) < 0)) return NULL;
    Py_RETURN_NONE;
}

#define EACH_OBJECT(plan, field)                                                                   \
    for (PyObject **field = &(plan)->tag; field <= &(plan)->stored_context; field++)

static PyObject *Plan_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"tag", "untyped_tag", "parts", "hash", "equal", "context_of",
                               "slot_names", "stored_context", "kind", "role", "is_record",
                               "is_special", "is_searched", "has_slots", NULL};
    Plan *self = (Plan *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    int is_parsed = PyArg_ParseTupleAndKeywords(
        args, kwargs, "$OOOOOOOOiipppp", keywords, &self->tag, &self->untyped_tag, &self->parts,
        &self->hash, &self->equal, &self->context_of, &self->slot_names, &self->stored_context,
        &self->kind, &self->role, &self->is_record, &self->is_special, &self->is_searched,
        &self->has_slots);
    EACH_OBJECT(self, field) *field = is_parsed && *field != Py_None ? Py_NewRef(*field) : NULL;
    if (!is_parsed) Py_CLEAR(self);
    return (PyObject *)self;
}

static void Plan_dealloc(Plan *self) {
    EACH_OBJECT(self, field) Py_XDECREF(*field);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject PlanType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "ircache._memory._speedups.Plan",
    .tp_basicsize = sizeof(Plan),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Plan_new,
    .tp_dealloc = (destructor)Plan_dealloc,
};
