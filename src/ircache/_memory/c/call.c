/* The base class of a decorated function: the common cases of `Cache.call`. */
#include "speedups.h"

/* ircache's own time is measured on one call in this many. A longer sample was interrupted. */
enum { SAMPLE_EVERY = 64 };
static const double LONGEST_SAMPLE = 20e-6;

/* What `Cache.stable_scope` gave. It holds for one thread, until the epoch is replaced. */
typedef struct {
    PyObject *when;
    unsigned long thread;
    PyObject *call_scope;
    Table *table;
    ScopeTraits traits;
} Scope;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *cache;
    /* `attach` sets the rest. Without it, every call goes to Python. */
    PyObject *function;
    Counters *counters;
    KeyOptions options;
    Py_ssize_t maxsize; /* It is negative for no bound. */
    int can_evict;      /* It is false where evictions must be reported. */
    Scope scope;
    unsigned calls;
} Callable;

typedef struct {
    PyObject *const *args;
    size_t nargsf;
    PyObject *kwnames;
} Call;

/* Calls a method of the cache. The last two of `stack` are filled with *args and **kwargs. */
static PyObject *ask_python(PyObject *method, PyObject **stack, size_t size, Call call) {
    Py_ssize_t nargs = PyVectorcall_NARGS(call.nargsf);
    PyObject *args = PyTuple_New(nargs), *kwargs = PyDict_New(), *result = NULL;
    if (!args || !kwargs) goto done;
    for (Py_ssize_t i = 0; i < nargs; i++) PyTuple_SET_ITEM(args, i, Py_NewRef(call.args[i]));
    for (Py_ssize_t i = 0; call.kwnames && i < PyTuple_GET_SIZE(call.kwnames); i++) {
        PyObject *name = PyTuple_GET_ITEM(call.kwnames, i);
        if (PyDict_SetItem(kwargs, name, call.args[nargs + i]) < 0) goto done;
    }
    stack[size - 2] = args;
    stack[size - 1] = kwargs;
    result = PyObject_VectorcallMethod(method, stack, size, NULL);
done:
    Py_XDECREF(args);
    Py_XDECREF(kwargs);
    return result;
}

static inline bool is_current(const Scope *scope) {
    return scope->when == PyList_GET_ITEM(shared.epoch, 0) &&
           scope->thread == PyThread_get_thread_ident();
}

static Scope copy_scope(Scope scope) {
    Py_INCREF(scope.when);
    Py_INCREF(scope.call_scope);
    Py_INCREF(scope.table);
    return scope;
}

static void release_scope(Scope scope) {
    Py_XDECREF(scope.when);
    Py_XDECREF(scope.call_scope);
    Py_XDECREF(scope.table);
}

static int find_scope(Callable *self) {
    Scope new = {Py_NewRef(PyList_GET_ITEM(shared.epoch, 0)), PyThread_get_thread_ident()};
    PyObject *found = PyObject_CallMethodNoArgs(self->cache, names.stable_scope), *context;
    int status = !found ? ERROR : found != Py_None;
    if (status == YES &&
        !PyArg_ParseTuple(found, "OO!Opp", &new.call_scope, &TableType, &new.table, &context,
                          &new.traits.holds_values, &new.traits.is_entered)) {
        status = ERROR;
    }
    if (status == YES) {
        new.traits.context = context;
        Scope old = self->scope;
        self->scope = copy_scope(new);
        release_scope(old);
    }
    Py_DECREF(new.when);
    Py_XDECREF(found);
    return status == YES ? is_current(&self->scope) : status;
}

static inline int build_key(Callable *self, Key *key, Call call) {
    Py_ssize_t nargs = PyVectorcall_NARGS(call.nargsf);
    return key_build(key, &self->options, call.args, nargs, call.kwnames);
}

/* What is known of a miss before its body runs. */
typedef struct {
    Entry *entry;
    Scope scope;
    bool can_change, holds_ir;
} Miss;

static inline void count_hit(Counters *counters, const Entry *entry) {
    counters->hits++;
    if (entry->seconds == counters->first_seconds) {
        counters->first_hits++;
    } else {
        counters->avoided_seconds += entry->seconds;
    }
}

static int use_entry(Callable *self, Key *key, Entry *entry, PyObject **result) {
    Py_INCREF(entry);
    int status = key_has_objects_of(key, entry);
    if (status == YES && !entry->table) status = NO; /* It left during the comparison. */
    if (status == YES) {
        table_use(entry->table, entry);
        count_hit(self->counters, entry);
        *result = Py_NewRef(entry->result);
    }
    Py_DECREF(entry);
    return status;
}

static int prepare_miss(Callable *self, Key *key, Miss *miss) {
    *miss = (Miss){NULL, copy_scope(self->scope), key->can_change, false};
    bool is_common = self->can_evict && !key->has_own_equality;
    int status = is_common ? admit_key(key, miss->scope.traits, &miss->holds_ir) : NO;
    if (status == YES && !(miss->entry = key_to_entry(key))) status = ERROR;
    if (status != YES) release_scope(miss->scope);
    return status;
}

/* On YES, this sets `result` for a hit, or else `miss`. On NO, it may set `hashes`. It is not
 * inlined, so that the key's stack space is free again before the body runs. */
static Py_NO_INLINE int look_up(Callable *self, Call call, PyObject **result, Miss *miss,
                                PyObject **hashes) {
    Key key;
    int status = build_key(self, &key, call);
    if (status == YES) status = is_current(&self->scope); /* Keying may have run Python code. */
    if (status == YES) {
        Entry *entry = table_first(self->scope.table, key.hash);
        while (entry && (status = key_has_tokens_of(&key, entry)) == NO) entry = entry->chain;
        if (status != ERROR) {
            status = entry ? use_entry(self, &key, entry, result) : prepare_miss(self, &key, miss);
        }
    }
    if (status == NO && key.has_own_equality && !(*hashes = key_own_hashes(&key))) status = ERROR;
    key_release(&key);
    return status;
}

static Py_NO_INLINE int is_unchanged(Callable *self, Call call, Entry *entry) {
    Key key;
    int status = build_key(self, &key, call);
    if (status == YES) status = key_has_tokens_of(&key, entry);
    if (status == YES) status = key_has_objects_of(&key, entry);
    key_release(&key);
    return status;
}

static bool has_rival(Table *table, Entry *entry) {
    Entry *other = table_first(table, entry->hash);
    while (other && other->hash != entry->hash) other = other->chain;
    return other != NULL;
}

static int keep(Callable *self, Call call, Miss *miss, PyObject *footprint) {
    Table *table = miss->scope.table;
    Entry *entry = miss->entry;
    int is_unusual = is_set(footprint, names.places);
    if (is_unusual == NO) is_unusual = is_set(footprint, names.edited);
    if (is_unusual == NO) is_unusual = is_set(footprint, names.built_anywhere);
    int has_built = is_unusual == ERROR ? ERROR : is_set(footprint, names.built_here);
    if (has_built == ERROR) return ERROR;
    if (table->closed || is_unusual) return NO;
    int status = admit_result(entry->result, miss->scope.traits, miss->can_change, has_built);
    if (status == YES && miss->can_change) status = is_unchanged(self, call, entry);
    if (status != YES) return status;
    PyFrameObject *caller = PyEval_GetFrame();
    if (caller) {
        entry->origin_code = (PyObject *)PyFrame_GetCode(caller);
        entry->origin_offset = PyFrame_GetLasti(caller);
    }

    if (table->closed || PyList_GET_SIZE(shared.listeners) || has_rival(table, entry)) return NO;
    if (table_add(table, entry) == ERROR) return ERROR;
    table->may_hold_foreign_ir |= miss->holds_ir;
    self->counters->misses++;
    if (self->maxsize >= 0 && table->size > self->maxsize) {
        self->counters->size_evictions++;
        table_remove(table, table->oldest);
    }
    return YES;
}

/* This adds the time that is not ircache's, or that Python counts itself, to `excluded`. */
static PyObject *run_miss(Callable *self, Call call, Miss *miss, PyObject *footprints,
                          double *excluded) {
    Entry *entry = miss->entry;
    PyObject *footprint = PyObject_CallNoArgs(shared.footprint_class), *result = NULL;
    Py_ssize_t depth = PyList_GET_SIZE(footprints);
    if (footprint && PyList_Append(footprints, footprint) == 0) {
        double start = now();
        result = PyObject_Vectorcall(self->function, call.args, call.nargsf, call.kwnames);
        entry->born = now();
        entry->result = Py_XNewRef(result);
        self->counters->body_seconds += *excluded = entry->seconds = entry->born - start;
        if (!self->counters->first_seconds) self->counters->first_seconds = entry->seconds;
        while (PyList_GET_SIZE(footprints) > depth) Py_DECREF(list_take(footprints, depth));
    }
    int status = result ? keep(self, call, miss, footprint) : ERROR;
    if (status == ERROR) self->counters->misses++;
    if (status == NO) {
        double start = now();
        PyObject *stack[6] = {self->cache, miss->scope.call_scope, (PyObject *)entry, footprint};
        PyObject *finished = ask_python(names.finish, stack, 6, call);
        status = finished ? YES : ERROR;
        Py_XDECREF(finished);
        *excluded += now() - start;
    }
    if (status == ERROR) Py_CLEAR(result);
    Py_XDECREF(footprint);
    Py_DECREF(entry);
    release_scope(miss->scope);
    return result;
}

/* On YES, this sets `result`. */
static int serve(Callable *self, Call call, PyObject **result, PyObject **hashes,
                 double *excluded) {
    Miss miss;
    int status = look_up(self, call, result, &miss, hashes);
    if (status != YES || *result) return status;
    ThreadLists thread;
    status = get_thread_lists(&thread);
    if (status == YES && !PyList_GET_SIZE(thread.interceptors)) {
        return (*result = run_miss(self, call, &miss, thread.footprints, excluded)) ? YES : ERROR;
    }
    Py_DECREF(miss.entry);
    release_scope(miss.scope);
    return status == ERROR ? ERROR : NO;
}

/* Finding the current scope would open it, which a call that names its own must not do. */
static int may_choose_scope(Call call) {
    Py_ssize_t count = PyVectorcall_NARGS(call.nargsf);
    count += call.kwnames ? PyTuple_GET_SIZE(call.kwnames) : 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        Plan *plan = plan_for(call.args[i]);
        if (!plan) return give_up() == ERROR ? ERROR : YES;
        if (plan->role == CONTEXT || plan->role == IR_PART) return YES;
    }
    return NO;
}

static PyObject *Callable_call(Callable *self, PyObject *const *args, size_t nargsf,
                               PyObject *kwnames) {
    Call call = {args, nargsf, kwnames};
    if (!self->cache) return PyErr_Format(PyExc_TypeError, "this function has no cache");
    PyObject *result = NULL, *hashes = NULL;
    int status = self->function && !PyList_GET_SIZE(shared.listeners);
    if (status == YES && !is_current(&self->scope)) {
        status = may_choose_scope(call);
        status = status == NO ? find_scope(self) : status == YES ? NO : ERROR;
    }
    if (status == YES) {
        double excluded = 0, start = ++self->calls % SAMPLE_EVERY ? 0 : now();
        status = serve(self, call, &result, &hashes, &excluded);
        if (start) {
            double sample = Py_MIN(now() - start - excluded, LONGEST_SAMPLE);
            self->counters->overhead_seconds += SAMPLE_EVERY * sample;
        }
    }
    if (status != NO) return result;
    PyObject *stack[4] = {self->cache, hashes};
    result = ask_python(hashes ? names.resume : names.call, stack, hashes ? 4 : 3, call);
    Py_XDECREF(hashes);
    return result;
}

PyObject *bind_method(PyObject *self, PyObject *instance, PyObject *owner) {
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyObject *Callable_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Callable *self = (Callable *)type->tp_alloc(type, 0);
    if (self) self->vectorcall = (vectorcallfunc)Callable_call;
    return (PyObject *)self;
}

static int Callable_traverse(Callable *self, visitproc visit, void *arg) {
    Py_VISIT(self->cache);
    Py_VISIT(self->function);
    Py_VISIT(self->options.ignored_names);
    Py_VISIT(self->scope.call_scope);
    Py_VISIT(self->scope.table);
    return 0;
}

static int Callable_clear(Callable *self) {
    Py_CLEAR(self->function);
    Py_CLEAR(self->scope.when);
    Py_CLEAR(self->scope.call_scope);
    Py_CLEAR(self->scope.table);
    Py_CLEAR(self->cache);
    Py_CLEAR(self->counters);
    Py_CLEAR(self->options.ignored_names);
    return 0;
}

static void Callable_dealloc(Callable *self) {
    PyObject_GC_UnTrack(self);
    Callable_clear(self);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject CallableType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "ircache._memory._speedups.Callable",
    .tp_basicsize = sizeof(Callable),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE | METHOD_FLAGS,
    .tp_new = Callable_new,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Callable, vectorcall),
    .tp_descr_get = bind_method,
    .tp_traverse = (traverseproc)Callable_traverse,
    .tp_clear = (inquiry)Callable_clear,
    .tp_dealloc = (destructor)Callable_dealloc,
    .tp_members = (PyMemberDef[]){{"_cache", T_OBJECT_EX, offsetof(Callable, cache)}, {NULL}},
};

PyObject *adopt(PyObject *module, PyObject *args) {
    PyTypeObject *subclass;
    if (!PyArg_ParseTuple(args, "O!", &PyType_Type, &subclass)) return NULL;
    subclass->tp_flags |= METHOD_FLAGS; /* A class statement does not pass these on. */
    Py_RETURN_NONE;
}

PyObject *attach(PyObject *module, PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"", "function", "counters", "ignored_names", "ignored_positions",
                               "maxsize", "long_text", "typed", "can_evict", NULL};
    Callable *self, given;
    if (!PyArg_ParseTupleAndKeywords(
            args, kwargs, "O!$OO!O!Knnpp", keywords, &CallableType, &self, &given.function,
            &CountersType, &given.counters, &PyTuple_Type, &given.options.ignored_names,
            &given.options.ignored_positions, &given.maxsize, &given.options.long_text,
            &given.options.typed, &given.can_evict)) {
        return NULL;
    }
    if (self->function) return PyErr_Format(PyExc_TypeError, "this function is attached already");
    self->function = Py_NewRef(given.function);
    self->counters = (Counters *)Py_NewRef(given.counters);
    self->options = given.options;
    Py_INCREF(self->options.ignored_names);
    self->maxsize = given.maxsize;
    self->can_evict = given.can_evict;
    Py_RETURN_NONE;
}
