/* Wrappers for __enter__ and __exit__: the twins of `push` and `pop` in _threads.py.
 *
 * Every program pays for these on each `with`, whether it uses a cache or not. */
#include "speedups.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *dict, *original, *binding;
    int is_point, is_exit;
} FrameHook;

int advance(void) {
    if (Py_REFCNT(PyList_GET_ITEM(epoch, 0)) == 1) return YES; /* No call has noted this one. */
    PyObject *token = PyObject_New(PyObject, &PyBaseObject_Type);
    return token && PyList_SetItem(epoch, 0, token) == 0 ? YES : ERROR;
}

/* `local.thread`, which is slow to get. No two thread states ever have the same ID. */
PyObject *this_thread(void) {
    static uint64_t last_id;
    uint64_t id = PyThreadState_GetID(PyThreadState_Get());
    PyObject *thread = shared.last_thread && id == last_id ? referent(shared.last_thread) : NULL;
    if (thread) return Py_NewRef(thread);
    thread = PyObject_GetAttr(shared.local, names.thread);
    PyObject *reference = thread ? PyWeakref_NewRef(thread, NULL) : NULL;
    if (!reference) Py_CLEAR(thread);
    last_id = id;
    Py_XSETREF(shared.last_thread, reference);
    return thread;
}

static bool is_inside(PyObject *frames, PyObject *context) {
    Py_ssize_t count = PyList_GET_SIZE(frames);
    return count > 0 && FRAME_CONTEXT(PyList_GET_ITEM(frames, count - 1)) == context;
}

static bool has_entered(PyObject *frames, PyObject *handle) {
    Py_ssize_t i = PyList_GET_SIZE(frames) - 1;
    while (i >= 0 && FRAME_HANDLE(PyList_GET_ITEM(frames, i)) != handle) i--;
    return i >= 0;
}

static int push(FrameHook *self, PyObject *frames, PyObject *handle) {
    PyObject *context = PyObject_GetAttr(SLOT(self->binding, BINDING_CONTEXT), names.current);
    PyObject *frame = context ? PyTuple_Pack(3, handle, self->binding, context) : NULL;
    int status = !frame ? ERROR : self->is_point || !is_inside(frames, context) ? advance() : YES;
    if (status == YES && PyList_Append(frames, frame) < 0) status = ERROR;
    Py_XDECREF(frame);
    Py_XDECREF(context);
    return status;
}

/* As `_left` in _lifetimes.py, which is called for all but the plain end of an insertion point. */
static int leave(FrameHook *self, PyObject *frames, PyObject *handle, PyObject *context) {
    int status = self->is_point && !has_entered(frames, handle) ? close_point(handle) : YES;
    if (status == ERROR || (status == YES && is_inside(frames, context))) return status;
    PyObject *done = PyObject_CallFunctionObjArgs(shared.left, handle, context, NULL);
    Py_XDECREF(done);
    return done ? YES : ERROR;
}

/* The caller owns the frame. Unlike `list.pop`, this leaves the room for the next push. */
static PyObject *take_frame(PyObject *frames, Py_ssize_t index) {
    PyObject **items = PySequence_Fast_ITEMS(frames), *frame = items[index];
    Py_SET_SIZE(frames, PyList_GET_SIZE(frames) - 1);
    for (Py_ssize_t i = index; i < PyList_GET_SIZE(frames); i++) items[i] = items[i + 1];
    return frame;
}

/* As `_exited` in _lifetimes.py. */
static int pop(FrameHook *self, PyObject *frames, PyObject *handle) {
    Py_ssize_t top = PyList_GET_SIZE(frames) - 1;
    while (top >= 0 && FRAME_BINDING(PyList_GET_ITEM(frames, top)) != self->binding) top--;
    PyObject *frame = top < 0 ? NULL : take_frame(frames, top);
    PyObject *context = frame ? FRAME_CONTEXT(frame) : Py_None;
    int status = YES;
    if (self->is_point || !frame || !is_inside(frames, context)) {
        status = advance();
        if (status == YES && PyDict_GET_SIZE(shared.contexts)) {
            status = leave(self, frames, handle, context);
        }
    }
    Py_XDECREF(frame);
    return status;
}

static PyObject *FrameHook_call(FrameHook *self, PyObject *const *args, size_t nargsf,
                                PyObject *kwnames) {
    PyObject *result = PyObject_Vectorcall(self->original, args, nargsf, kwnames);
    if (!result || PyVectorcall_NARGS(nargsf) == 0) return result;
    PyObject *thread = this_thread();
    if (!thread || (self->is_exit ? pop : push)(self, SLOT(thread, THREAD_FRAMES), args[0]) < 0) {
        Py_CLEAR(result);
    }
    Py_XDECREF(thread);
    return result;
}

static PyObject *FrameHook_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *original, *binding;
    int is_point, is_exit;
    if (!PyArg_ParseTuple(args, "OOpp", &original, &binding, &is_point, &is_exit)) return NULL;
    FrameHook *self = (FrameHook *)type->tp_alloc(type, 0);
    if (self) {
        self->vectorcall = (vectorcallfunc)FrameHook_call;
        self->original = Py_NewRef(original);
        self->binding = Py_NewRef(binding);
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
