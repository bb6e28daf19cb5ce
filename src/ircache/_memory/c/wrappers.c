/* Quicker versions of the wrappers in `hooks/stack.py` and `hooks/building.py`.
 *
 * Once a binding is wrapped, these run on each `with` and each op, inside a cache or not. */
#include "speedups.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *dict, *original;
    /* For a `with`, these are the binding and its Context class. For a creator of ops, the class
     * is InsertionPoint. */
    PyObject *binding, *cls;
    /* For a `with`, whether it is an insertion point's. For a creator, whether it is `__init__`. */
    int flag;
} Wrapper;

/* These are the items of a `Frame`. */
enum { FRAME_HANDLE, FRAME_BINDING, FRAME_CONTEXT };

static PyObject *frame_item(PyObject *frames, Py_ssize_t index, int item) {
    return PyTuple_GET_ITEM(PyList_GET_ITEM(frames, index), item);
}

static bool is_inside(PyObject *frames, PyObject *context) {
    Py_ssize_t count = PyList_GET_SIZE(frames);
    return count > 0 && frame_item(frames, count - 1, FRAME_CONTEXT) == context;
}

static int advance_epoch(void) {
    if (Py_REFCNT(PyList_GET_ITEM(shared.epoch, 0)) == 1) return YES; /* No call has noted it. */
    PyObject *token = PyObject_New(PyObject, &PyBaseObject_Type);
    return token && PyList_SetItem(shared.epoch, 0, token) == 0 ? YES : ERROR;
}

static int call_back(PyObject *function, PyObject *first, PyObject *second) {
    PyObject *result = PyObject_CallFunctionObjArgs(function, first, second, NULL);
    Py_XDECREF(result);
    return result ? YES : ERROR;
}

static int push_frame(Wrapper *self, ThreadLists thread, PyObject *handle) {
    PyObject *context = PyObject_GetAttr(self->cls, names.current);
    PyObject *frame = context ? PyTuple_Pack(3, handle, self->binding, context) : NULL;
    int status = frame ? YES : ERROR;
    if (frame && (self->flag || !is_inside(thread.frames, context))) status = advance_epoch();
    if (status == YES && PyList_Append(thread.frames, frame) < 0) status = ERROR;
    if (status == YES && self->flag && PyList_GET_SIZE(thread.footprints)) {
        status = call_back(shared.note_place, handle, NULL);
    }
    Py_XDECREF(frame);
    Py_XDECREF(context);
    return status;
}

static int has_scope(PyObject *ip) {
    if (!PyDict_GET_SIZE(shared.insertion_points)) return NO;
    PyObject *id = PyLong_FromVoidPtr(ip);
    int status = id ? PyDict_Contains(shared.insertion_points, id) : ERROR;
    Py_XDECREF(id);
    return status;
}

static int pop_frame(Wrapper *self, ThreadLists thread, PyObject *handle) {
    Py_ssize_t top = PyList_GET_SIZE(thread.frames) - 1;
    while (top >= 0 && frame_item(thread.frames, top, FRAME_BINDING) != self->binding) top--;
    PyObject *frame = top < 0 ? NULL : list_take(thread.frames, top);
    PyObject *context = frame ? PyTuple_GET_ITEM(frame, FRAME_CONTEXT) : Py_None;
    bool has_left_context = !is_inside(thread.frames, context);
    int status = self->flag || has_left_context ? advance_epoch() : NO;
    if (status == YES && !has_left_context) status = has_scope(handle);
    if (status == YES) status = call_back(shared.left, handle, context);
    Py_XDECREF(frame);
    return status;
}

static PyObject *call_then(int (*step)(Wrapper *, ThreadLists, PyObject *), Wrapper *self,
                           PyObject *const *args, size_t nargsf, PyObject *kwnames) {
    PyObject *result = PyObject_Vectorcall(self->original, args, nargsf, kwnames);
    if (!result || PyVectorcall_NARGS(nargsf) == 0) return result;
    ThreadLists thread;
    if (get_thread_lists(&thread) == ERROR || step(self, thread, args[0]) == ERROR) {
        Py_CLEAR(result);
    }
    return result;
}

static PyObject *call_enter(PyObject *self, PyObject *const *args, size_t n, PyObject *kwnames) {
    return call_then(push_frame, (Wrapper *)self, args, n, kwnames);
}

static PyObject *call_exit(PyObject *self, PyObject *const *args, size_t n, PyObject *kwnames) {
    return call_then(pop_frame, (Wrapper *)self, args, n, kwnames);
}

/* This is `note_place(None)`. */
static int note_here(PyObject *footprints) {
    for (Py_ssize_t i = PyList_GET_SIZE(footprints) - 1; i >= 0; i--) {
        PyObject *body = PyList_GET_ITEM(footprints, i);
        int is_known = is_set(body, names.built_here);
        if (is_known == NO) is_known = is_set(body, names.built_anywhere);
        if (is_known != NO) return is_known;
        if (PyObject_SetAttr(body, names.built_here, Py_True) < 0) return ERROR;
    }
    return YES;
}

static int note_new_op(Wrapper *self, PyObject *footprints, PyObject *const *args,
                       Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++) {
        if (args[i] == Py_False || PyObject_TypeCheck(args[i], (PyTypeObject *)self->cls)) {
            return call_back(shared.note_place, args[i], NULL);
        }
    }
    return note_here(footprints);
}

double noting_seconds;

static PyObject *call_creator(PyObject *wrapper, PyObject *const *args, size_t nargsf,
                              PyObject *kwnames) {
    Wrapper *self = (Wrapper *)wrapper;
    ThreadLists thread;
    if (get_thread_lists(&thread) == ERROR) return NULL;
    Py_ssize_t count = PyVectorcall_NARGS(nargsf) + (kwnames ? PyTuple_GET_SIZE(kwnames) : 0);
    /* With fewer arguments, `__init__` wraps an op that exists. */
    bool is_noted = PyList_GET_SIZE(thread.footprints) && !(self->flag && count <= 2);
    if (is_noted && note_new_op(self, thread.footprints, args, count) == ERROR) return NULL;
    Py_ssize_t last = PyList_GET_SIZE(thread.interceptors) - 1;
    /* Binding a method is the way to put the original before the other arguments. */
    PyObject *create =
        last < 0 ? Py_NewRef(self->original)
                 : PyMethod_New(PyList_GET_ITEM(thread.interceptors, last), self->original);
    PyObject *result = create ? PyObject_Vectorcall(create, args, nargsf, kwnames) : NULL;
    Py_XDECREF(create);
    if (result && is_noted) {
        double start = now();
        if (call_back(shared.note_op, self->flag ? args[0] : result, NULL) == ERROR) {
            Py_CLEAR(result);
        }
        noting_seconds += now() - start;
    }
    return result;
}

static PyObject *new_wrapper(vectorcallfunc vectorcall, PyObject *args) {
    PyObject *original, *binding, *cls;
    int flag;
    if (!PyArg_ParseTuple(args, "OOO!p", &original, &binding, &PyType_Type, &cls, &flag)) {
        return NULL;
    }
    Wrapper *self = (Wrapper *)WrapperType.tp_alloc(&WrapperType, 0);
    if (self) {
        self->vectorcall = vectorcall;
        self->original = Py_NewRef(original);
        self->binding = Py_NewRef(binding);
        self->cls = Py_NewRef(cls);
        self->flag = flag;
    }
    return (PyObject *)self;
}

PyObject *wrap_enter(PyObject *module, PyObject *args) { return new_wrapper(call_enter, args); }
PyObject *wrap_exit(PyObject *module, PyObject *args) { return new_wrapper(call_exit, args); }
PyObject *wrap_creator(PyObject *module, PyObject *args) { return new_wrapper(call_creator, args); }

/* Any cycle through a wrapper runs through a dict or a class, so it needs no tp_clear. */
static int Wrapper_traverse(Wrapper *self, visitproc visit, void *arg) {
    Py_VISIT(self->dict);
    Py_VISIT(self->original);
    Py_VISIT(self->binding);
    Py_VISIT(self->cls);
    return 0;
}

static void Wrapper_dealloc(Wrapper *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->dict);
    Py_XDECREF(self->original);
    Py_XDECREF(self->binding);
    Py_XDECREF(self->cls);
    PyObject_GC_Del(self);
}

PyTypeObject WrapperType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "ircache._memory._speedups.Wrapper",
    .tp_basicsize = sizeof(Wrapper),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | METHOD_FLAGS,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Wrapper, vectorcall),
    .tp_dictoffset = offsetof(Wrapper, dict),
    .tp_getset = (PyGetSetDef[]){{"__dict__", PyObject_GenericGetDict}, {NULL}},
    .tp_descr_get = bind_method,
    .tp_traverse = (traverseproc)Wrapper_traverse,
    .tp_dealloc = (destructor)Wrapper_dealloc,
};
