/* Wrappers for __enter__ and __exit__: the twins of `push` and `pop` in _threads.py.
 *
 * Every program pays for these on each `with`, whether it uses a cache or not. */
#include "speedups.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *dict;
    PyObject *original, *binding, *context_class, *local, *contexts, *on_left;
    int is_point, is_exit;
} FrameHook;

static PyObject *frames_name, *current_name;

static int advance(void) {
    PyObject *token = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type);
    return token ? PyList_SetItem(epoch, 0, token) : ERROR;
}

/* Whether a frame for `context`, on top of `frames`, changes nothing. */
static bool is_idle_frame(FrameHook *self, PyObject *frames, PyObject *context) {
    Py_ssize_t count = PyList_GET_SIZE(frames);
    return !self->is_point && count > 0 &&
           PyTuple_GET_ITEM(PyList_GET_ITEM(frames, count - 1), 2) == context;
}

static int push(FrameHook *self, PyObject *frames, PyObject *handle) {
    PyObject *context = PyObject_GetAttr(self->context_class, current_name);
    PyObject *frame = context ? PyTuple_Pack(3, handle, self->binding, context) : NULL;
    bool failed = !frame || (!is_idle_frame(self, frames, context) && advance()) ||
                  PyList_Append(frames, frame);
    Py_XDECREF(frame);
    Py_XDECREF(context);
    return failed ? ERROR : YES;
}

/* As `_exited` in _lifetimes.py. */
static int pop(FrameHook *self, PyObject *frames, PyObject *handle) {
    Py_ssize_t top = PyList_GET_SIZE(frames) - 1;
    while (top >= 0 && PyTuple_GET_ITEM(PyList_GET_ITEM(frames, top), 1) != self->binding) top--;
    PyObject *frame = top < 0 ? NULL : Py_NewRef(PyList_GET_ITEM(frames, top));
    PyObject *context = frame ? PyTuple_GET_ITEM(frame, 2) : Py_None;
    int status = frame && PyList_SetSlice(frames, top, top + 1, NULL) ? ERROR : YES;
    if (status == YES && !(frame && is_idle_frame(self, frames, context))) {
        if (advance()) status = ERROR;
        if (status == YES && PyDict_GET_SIZE(self->contexts)) {
            PyObject *done = PyObject_CallFunctionObjArgs(self->on_left, handle, context, NULL);
            status = done ? YES : ERROR;
            Py_XDECREF(done);
        }
    }
    Py_XDECREF(frame);
    return status;
}

static PyObject *FrameHook_call(FrameHook *self, PyObject *const *args, size_t nargsf,
                                PyObject *kwnames) {
    PyObject *result = PyObject_Vectorcall(self->original, args, nargsf, kwnames);
    if (!result || PyVectorcall_NARGS(nargsf) == 0) return result;
    PyObject *frames = PyObject_GetAttr(self->local, frames_name);
    if (!frames || (self->is_exit ? pop : push)(self, frames, args[0]) == ERROR) Py_CLEAR(result);
    Py_XDECREF(frames);
    return result;
}

static PyObject *FrameHook_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *original, *binding, *context_class, *local, *contexts, *on_left;
    int is_point, is_exit;
    if (!PyArg_ParseTuple(args, "OO!OOOOpp", &local, &PyDict_Type, &contexts, &on_left, &original,
                          &binding, &context_class, &is_point, &is_exit) ||
        !(frames_name || (frames_name = PyUnicode_InternFromString("frames"))) ||
        !(current_name || (current_name = PyUnicode_InternFromString("current")))) {
        return NULL;
    }
    FrameHook *self = (FrameHook *)type->tp_alloc(type, 0);
    if (self) {
        self->vectorcall = (vectorcallfunc)FrameHook_call;
        self->original = Py_NewRef(original);
        self->binding = Py_NewRef(binding);
        self->context_class = Py_NewRef(context_class);
        self->local = Py_NewRef(local);
        self->contexts = Py_NewRef(contexts);
        self->on_left = Py_NewRef(on_left);
        self->is_point = is_point;
        self->is_exit = is_exit;
    }
    return (PyObject *)self;
}

/* Any cycle through a hook runs through a dict or a class, so it needs no tp_clear. */
static int FrameHook_traverse(FrameHook *self, visitproc visit, void *arg) {
    Py_VISIT(self->dict);
    Py_VISIT(self->original);
    Py_VISIT(self->binding);
    Py_VISIT(self->context_class);
    Py_VISIT(self->local);
    Py_VISIT(self->contexts);
    Py_VISIT(self->on_left);
    return 0;
}

static int release(PyObject *object, void *unused) {
    Py_DECREF(object);
    return 0;
}

static void FrameHook_dealloc(FrameHook *self) {
    PyObject_GC_UnTrack(self);
    FrameHook_traverse(self, release, NULL);
    PyObject_GC_Del(self);
}

PyTypeObject FrameHookType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "ircache._speedups.FrameHook",
    .tp_basicsize = sizeof(FrameHook),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | METHOD_FLAGS,
    .tp_new = FrameHook_new,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(FrameHook, vectorcall),
    .tp_dictoffset = offsetof(FrameHook, dict),
    .tp_getset = (PyGetSetDef[]){{"__dict__", PyObject_GenericGetDict}, {NULL}},
    .tp_descr_get = bind_method,
    .tp_traverse = (traverseproc)FrameHook_traverse,
    .tp_dealloc = (destructor)FrameHook_dealloc,
};
