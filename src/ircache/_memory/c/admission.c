/* Keys and results that a scope can plainly hold. Python judges all others. */
#include "speedups.h"

enum { MAX_RESULT_PARTS = 64 };

/* A handle that is not itself an argument or the result may be dead. */
static int admit_handle(Plan *plan, PyObject *handle, ScopeTraits scope, bool is_alive) {
    if (plan->role != UNIQUED && !(plan->role == VALUE && scope.holds_values)) return NO;
    PyObject *getter = is_alive ? plan->context_of : plan->stored_context;
    if (!getter) return scope.context != Py_None;
    PyObject *context = call_borrowed(getter, &handle, 1);
    if (!context) return give_up();
    bool is_ours = context == scope.context;
    Py_DECREF(context);
    return is_ours;
}

int admit_key(const Key *key, ScopeTraits scope, bool *holds_ir) {
    int status = YES;
    for (const Token *token = key->tokens; status == YES && token < key->tokens + key->count;
         token++) {
        if (!token->object) continue;
        Plan *plan = plan_for(token->object);
        if (!plan) return give_up();
        *holds_ir |= plan->role == VALUE;
        if (plan->role != NO_ROLE) {
            status = admit_handle(plan, token->object, scope, token->is_argument);
        } else if (plan->is_searched && !scope.is_entered) {
            status = NO; /* It may own IR that the scope would keep alive. */
        }
    }
    return status;
}

typedef struct {
    PyObject *result;
    ScopeTraits scope;
    bool key_can_change, has_built;
    int budget;
} Search;

static int admit_part(Search *search, PyObject *part, int depth);

static int admit_attributes(Search *search, PyObject *object, int depth) {
    if (!Py_TYPE(object)->tp_dictoffset) return YES;
    PyObject *state = PyObject_GenericGetDict(object, NULL), *value;
    if (!state) return give_up();
    int status = YES;
    for (Py_ssize_t position = 0; status == YES && PyDict_Next(state, &position, NULL, &value);) {
        Py_INCREF(value);
        status = admit_part(search, value, depth + 1);
        Py_DECREF(value);
    }
    Py_DECREF(state);
    return status;
}

static int admit_part(Search *search, PyObject *part, int depth) {
    Plan *plan = plan_for(part);
    if (!plan || --search->budget < 0) return give_up();
    if (plan->kind <= FLOAT) return YES;
    if (plan->kind == TUPLE) {
        int status = YES;
        for (Py_ssize_t i = 0; status == YES && i < PyTuple_GET_SIZE(part); i++) {
            status = admit_part(search, PyTuple_GET_ITEM(part, i), depth);
        }
        return status;
    }
    /* A callable may have a closure. */
    if (plan->is_special || (PyCallable_Check(part) && !PyType_Check(part))) return NO;
    if (depth > 1) return YES; /* It was only searched for tracers, which are special. */
    if (plan->role == VALUE && !search->has_built) return NO;
    bool is_alive = part == search->result;
    if (plan->role != NO_ROLE) return admit_handle(plan, part, search->scope, is_alive);
    if (!plan->is_searched) return YES;
    /* Further in, IR in too wide a scope or a mutable argument would count. */
    if (depth > 0 && (!search->scope.holds_values || search->key_can_change)) return NO;
    return plan->has_slots ? NO : admit_attributes(search, part, depth);
}

/* `has_built` says that the body has made an op at the scope's insertion point. */
int admit_result(PyObject *result, ScopeTraits scope, bool key_can_change, bool has_built) {
    Search search = {result, scope, key_can_change, has_built, MAX_RESULT_PARTS};
    return admit_part(&search, result, 0);
}
