/* The base class of a decorated function: the common cases of `Cache.call`. */
#include "speedups.h"

/* ircache's own time is measured on one call in this many. A longer sample was interrupted. */
enum { SAMPLE_EVERY = 64 };
static const double LONGEST_SAMPLE = 20e-6;

/* What `Cache.stable_scope` gave. It holds for one thread, until the epoch is replaced. */
typedef struct {
    PyObject *when;
    unsigned long thread;
    const void *ip; /* It is what the calls pass as `ip=`, or NULL. It is only ever compared. */
    PyObject *call_scope;
    Table *table;
    ScopeTraits traits;
} Scope;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *cache;
    /* `attach` sets the rest. Without it, every call goes to Python. */
    PyObject *function, *footprint_class, *variables;
    PyObject *key, *depends_on; /* Each is NULL for None. */
    PyObject *cell; /* It is `Metrics.cell`. */
    KeyOptions options;
    Py_ssize_t ip_position; /* It is negative if no positional parameter is named `ip`. */
    Py_ssize_t maxsize;     /* It is negative for no bound. */
    double ttl;             /* It is zero if entries do not expire. */
    int can_look_up, can_store;
    Scope scopes[2]; /* The second is for calls that pass `ip=`. */
    unsigned calls;
} Callable;

typedef struct {
    PyObject *const *args;
    size_t nargsf;
    PyObject *kwnames;
    Py_ssize_t ip_index; /* It is where `args` has an `ip=` that is not None, or negative. */
} Call;

/* What the user's code has been asked for, so that `Cache.begin` need not ask again. */
typedef struct {
    PyObject *hashes, *chosen, *ambient;
} Asked;

static inline PyObject *or_none(PyObject *object) { return object ? object : Py_None; }

static inline PyObject *instance_of(Call call) {
    return PyVectorcall_NARGS(call.nargsf) ? call.args[0] : NULL;
}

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

static int find_scope(Callable *self, Scope *scope, PyObject *ip) {
    Scope new = {Py_NewRef(PyList_GET_ITEM(shared.epoch, 0)), PyThread_get_thread_ident(), ip};
    PyObject *found = PyObject_CallMethodOneArg(self->cache, names.stable_scope, or_none(ip));
    PyObject *context;
    int status = !found ? ERROR : found != Py_None;
    if (status == YES &&
        !PyArg_ParseTuple(found, "OO!Opp", &new.call_scope, &TableType, &new.table, &context,
                          &new.traits.holds_values, &new.traits.is_entered)) {
        status = ERROR;
    }
    if (status == YES) {
        new.traits.context = context;
        Scope old = *scope;
        *scope = copy_scope(new);
        release_scope(old);
    }
    Py_DECREF(new.when);
    Py_XDECREF(found);
    return status;
}

static inline PyObject *ip_of(Call call) {
    return call.ip_index < 0 ? NULL : call.args[call.ip_index];
}

/* The scope that was last found for such a call, or NULL if that no longer holds. */
static inline Scope *known_scope(Callable *self, Call call) {
    Scope *scope = &self->scopes[call.ip_index >= 0];
    return is_current(scope) && scope->ip == ip_of(call) ? scope : NULL;
}

static inline Py_ssize_t find_ip(Callable *self, Call call) {
    Py_ssize_t nargs = PyVectorcall_NARGS(call.nargsf), index = -1;
    if (nargs && self->ip_position == nargs - 1) index = nargs - 1;
    for (Py_ssize_t i = 0; call.kwnames && i < PyTuple_GET_SIZE(call.kwnames); i++) {
        if (PyTuple_GET_ITEM(call.kwnames, i) == names.ip) index = nargs + i;
    }
    return index >= 0 && call.args[index] != Py_None ? index : -1;
}

/* Whether another argument than `ip=` may choose the scope. */
static int may_choose_scope(Call call) {
    Py_ssize_t count = PyVectorcall_NARGS(call.nargsf);
    count += call.kwnames ? PyTuple_GET_SIZE(call.kwnames) : 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        Plan *plan = plan_for(call.args[i]);
        if (!plan) return give_up() == ERROR ? ERROR : YES;
        if (i != call.ip_index && (plan->role == CONTEXT || plan->role == IR_PART)) return YES;
    }
    return NO;
}

/* Adds what `key=` or `depends_on` has returned, and leaves it in a tuple for Python. */
static int add_answer(Key *key, PyObject *name, PyObject *answer, PyObject **asked) {
    if (!answer) return give_up();
    *asked = PyTuple_Pack(1, answer);
    Py_DECREF(answer);
    return *asked ? key_add(key, name, answer) : ERROR;
}

/* Whatever this returns, the key must be released. */
static inline int build_key(Callable *self, Key *key, Call call, Asked *asked) {
    Py_ssize_t nargs = PyVectorcall_NARGS(call.nargsf);
    int status;
    key_start(key, &self->options);
    if (!self->key) {
        status = key_add_arguments(key, call.args, nargs, call.kwnames, call.ip_index);
    } else if ((status = may_choose_scope(call)) == NO) {
        PyObject *chosen = PyObject_Vectorcall(self->key, call.args, call.nargsf, call.kwnames);
        status = add_answer(key, NULL, chosen, &asked->chosen);
    } else if (status == YES) {
        status = NO;
    }
    if (status != YES || !self->depends_on) return status;
    PyObject *ambient = PyObject_CallNoArgs(self->depends_on);
    return add_answer(key, shared.ambient_name, ambient, &asked->ambient);
}

/* What is known of a miss before its body runs. Only one of `entry` and `begun` is set. */
typedef struct {
    Entry *entry;
    PyObject *begun; /* It is the `Call` that `Cache.begin` gave. */
    Scope scope;
    bool can_change, holds_ir;
} Miss;

static void release_miss(Miss *miss) {
    Py_XDECREF(miss->entry);
    Py_XDECREF(miss->begun);
    release_scope(miss->scope);
}

/* This is the start of the array that `_core/counts.py` describes. */
typedef struct {
    double hits, misses, body_seconds, overhead_seconds, first_run, fastest_run;
    double reused, reused_seconds, most_avoided, size_evictions;
} Counts;

/* Any Python code may move them, so the pointer must not be kept. */
static inline Counts *counts_of(Callable *self) {
    return PyMemoryView_GET_BUFFER(PyList_GET_ITEM(self->cell, 0))->buf;
}

static inline void count_hit(Counts *counts, const Entry *entry) {
    counts->hits++;
    counts->most_avoided += entry->seconds;
    if (entry->hits == 1 && entry->seconds != counts->first_run) {
        counts->reused++;
        counts->reused_seconds += entry->seconds;
    }
}

static void count_run(Counts *counts, double seconds) {
    counts->body_seconds += seconds;
    if (!counts->first_run) {
        counts->first_run = seconds;
    } else if (!counts->fastest_run || seconds < counts->fastest_run) {
        counts->fastest_run = seconds;
    }
}

static int use_entry(Callable *self, Call call, Key *key, Entry *entry, PyObject **result) {
    Py_INCREF(entry);
    int status = key_has_objects_of(key, entry);
    if (status == YES && entry->reads) {
        status = are_unchanged(self->variables, entry->reads, instance_of(call));
    }
    if (status == YES && entry->contents) status = has_contents(entry->contents);
    if (status == YES && self->ttl) status = now() - entry->born < self->ttl;
    /* It may have left during the comparisons. */
    if (status == YES) status = entry->table && (*result = Py_XNewRef(strong(entry->result)));
    if (status == YES) {
        table_use(entry->table, entry);
        count_hit(counts_of(self), entry);
    }
    Py_DECREF(entry);
    return status;
}

/* A new entry shares the newest one's `Reads`, if that holds. Only Python makes another. */
static int share_reads(Callable *self, Call call, Miss *miss) {
    Py_ssize_t count = PyTuple_GET_SIZE(self->variables);
    Entry *newest = miss->scope.table->newest;
    if (!count) return YES;
    if (!newest || !newest->reads || PyList_GET_SIZE(newest->reads) != count) return NO;
    miss->entry->reads = Py_NewRef(newest->reads);
    /* One that reads `self` belongs to that instance. */
    bool reads_self = PyTuple_GET_ITEM(PyTuple_GET_ITEM(self->variables, count - 1), 0) == Py_None;
    if (reads_self && (Py_SIZE(newest) == newest->token_items ||
                       strong(newest->items[newest->token_items]) != instance_of(call))) {
        return NO;
    }
    return are_unchanged(self->variables, miss->entry->reads, instance_of(call));
}

static int prepare_miss(Callable *self, Call call, Key *key, Scope *scope, Miss *miss) {
    if (!self->can_store || key->has_own_equality || call.ip_index >= 0) return NO;
    *miss = (Miss){NULL, NULL, copy_scope(*scope), key->can_change, false};
    int status = admit_key(key, miss->scope.traits, &miss->holds_ir);
    if (status == YES && !(miss->entry = key_to_entry(key))) status = ERROR;
    if (status == YES) status = share_reads(self, call, miss);
    if (status != YES) {
        release_miss(miss);
        *miss = (Miss){NULL};
    }
    return status;
}

/* On YES, this sets `result` for a hit, or else `miss`. It is not inlined, so that the key's stack
 * space is free again before the body runs. */
static Py_NO_INLINE int look_up(Callable *self, Call call, PyObject **result, Miss *miss,
                                Asked *asked) {
    Key key;
    Scope *scope;
    int status = build_key(self, &key, call, asked);
    /* Keying may have run Python code. */
    if (status == YES && !(scope = known_scope(self, call))) status = NO;
    if (status == YES) {
        Entry *entry = table_first(scope->table, key.hash);
        while (entry && (status = key_has_tokens_of(&key, entry)) == NO) entry = entry->chain;
        if (status != ERROR) {
            status = entry ? use_entry(self, call, &key, entry, result)
                           : prepare_miss(self, call, &key, scope, miss);
        }
    }
    if (status == NO && key.has_own_equality && !(asked->hashes = key_own_hashes(&key))) {
        status = ERROR;
    }
    key_release(&key);
    return status;
}

static Py_NO_INLINE int is_unchanged(Callable *self, Call call, Entry *entry) {
    Key key;
    int status = build_key(self, &key, call, NULL);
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

/* Asking MLIR may take far longer than a sample can, so its time is counted in full. */
static int has_effects(Callable *self, PyObject *footprint, double *excluded) {
    int status = is_set(footprint, names.has_emitted);
    if (status == YES) {
        double start = now();
        PyObject *ended = PyObject_CallMethodNoArgs(footprint, names.end);
        double seconds = now() - start;
        counts_of(self)->overhead_seconds += seconds;
        *excluded += seconds;
        Py_XDECREF(ended);
        status = ended ? is_set(footprint, names.effects) : ERROR;
    }
    return status;
}

static int keep(Callable *self, Call call, Miss *miss, PyObject *footprint, double *excluded) {
    Table *table = miss->scope.table;
    Entry *entry = miss->entry;
    int is_unusual = is_set(footprint, names.places);
    if (is_unusual == NO) is_unusual = is_set(footprint, names.edited);
    if (is_unusual == NO) is_unusual = is_set(footprint, names.built_anywhere);
    if (is_unusual == NO) is_unusual = has_effects(self, footprint, excluded);
    int has_built = is_unusual == ERROR ? ERROR : is_set(footprint, names.built_here);
    if (has_built == ERROR) return ERROR;
    if (table->closed || is_unusual) return NO;
    int status = admit_result(entry->result, miss->scope.traits, miss->can_change, has_built);
    if (status == YES && miss->can_change) status = is_unchanged(self, call, entry);
    if (status == YES) status = are_unchanged(self->variables, entry->reads, instance_of(call));
    if (status != YES) return status;
    PyFrameObject *caller = PyEval_GetFrame();
    if (caller) {
        entry->origin_code = (PyObject *)PyFrame_GetCode(caller);
        entry->origin_offset = PyFrame_GetLasti(caller);
    }

    if (table->closed || PyList_GET_SIZE(shared.listeners) || has_rival(table, entry)) return NO;
    if (table_add(table, entry) == ERROR) return ERROR;
    table->may_hold_foreign_ir |= miss->holds_ir;
    counts_of(self)->misses++;
    if (self->maxsize >= 0 && table->size > self->maxsize) {
        counts_of(self)->size_evictions++;
        table_remove(table, table->oldest);
    }
    return YES;
}

/* Hands a miss to `Cache.finish`. If `result` is NULL, the body's exception is kept. */
static int finish(Callable *self, Call call, Miss *miss, PyObject *footprint, PyObject *result,
                  double seconds) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *time = PyFloat_FromDouble(seconds);
    PyObject *stack[8] = {self->cache,
                          miss->begun ? miss->begun : miss->scope.call_scope,
                          or_none((PyObject *)miss->entry),
                          footprint,
                          result ? result : shared.unset,
                          time};
    PyObject *finished = time ? ask_python(names.finish, stack, 8, call) : NULL;
    Py_XDECREF(time);
    Py_XDECREF(finished);
    if (!result && give_up() == NO) {
        PyErr_Restore(type, error, traceback);
        return ERROR;
    }
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return finished ? YES : ERROR;
}

/* This adds the time that is not ircache's, or that Python counts itself, to `excluded`. */
static PyObject *run_miss(Callable *self, Call call, Miss *miss, double *excluded) {
    ThreadLists thread;
    if (get_thread_lists(&thread) == ERROR) return NULL;
    PyObject *footprint = PyObject_CallNoArgs(self->footprint_class);
    Py_ssize_t depth = PyList_GET_SIZE(thread.footprints);
    if (!footprint || PyList_Append(thread.footprints, footprint) < 0) {
        Py_XDECREF(footprint);
        return NULL;
    }
    double noted = noting_seconds, start = now();
    PyObject *result = PyObject_Vectorcall(self->function, call.args, call.nargsf, call.kwnames);
    double end = now(), seconds = Py_MAX(end - start - (noting_seconds - noted), 1e-9);
    count_run(counts_of(self), *excluded = seconds);
    while (PyList_GET_SIZE(thread.footprints) > depth) {
        Py_DECREF(list_take(thread.footprints, depth));
    }
    int status = NO;
    /* An interceptor may be a check, which must be told of what is stored. */
    if (result && miss->entry && !PyList_GET_SIZE(thread.interceptors)) {
        miss->entry->born = end;
        miss->entry->seconds = seconds;
        miss->entry->result = Py_NewRef(result);
        status = keep(self, call, miss, footprint, excluded);
        if (status == ERROR) counts_of(self)->misses++;
    }
    if (status == NO) {
        start = now();
        status = finish(self, call, miss, footprint, result, seconds);
        *excluded += now() - start;
    }
    if (status == ERROR) Py_CLEAR(result);
    Py_DECREF(footprint);
    return result;
}

/* As `look_up`, for a call that only `Cache.begin` can judge. It never returns NO. */
static int begin(Callable *self, Call call, PyObject **result, Miss *miss, Asked asked) {
    PyObject *stack[6] = {self->cache, or_none(asked.hashes), or_none(asked.chosen),
                          or_none(asked.ambient)};
    PyObject *begun = ask_python(names.begin, stack, 6, call);
    int is_miss = begun ? is_set(begun, names.key) : ERROR;
    if (is_miss == YES) miss->begun = Py_NewRef(begun);
    if (is_miss == NO) *result = PyObject_GetAttr(begun, names.result);
    Py_XDECREF(begun);
    return miss->begun || *result ? YES : ERROR;
}

/* Whether the call is inside `disabled()` or `checking()`. Tasks differ in this on one thread. */
static inline int is_switched(void) {
    if (!PyList_GET_SIZE(shared.used_blocks)) return NO;
    PyObject *blocks;
    if (PyContextVar_Get(PyList_GET_ITEM(shared.used_blocks, 0), NULL, &blocks) < 0) return ERROR;
    int status = PyTuple_GET_SIZE(blocks) ? YES : NO;
    Py_DECREF(blocks);
    return status;
}

/* Whether the call's scope is known, so that it can be looked up here. */
static inline int has_scope(Callable *self, Call call) {
    if (!self->can_look_up || PyList_GET_SIZE(shared.listeners)) return NO;
    int status = is_switched();
    if (status != NO) return status == YES ? NO : ERROR;
    if (call.ip_index >= 0) { /* A running body must be told that its result is there. */
        ThreadLists thread;
        if (get_thread_lists(&thread) == ERROR) return ERROR;
        if (PyList_GET_SIZE(thread.footprints)) return NO;
    }
    if (known_scope(self, call)) return YES;
    /* Finding the current scope would open it, which a call that names its own must not do. */
    status = may_choose_scope(call);
    if (status != NO) return status == YES ? NO : ERROR;
    status = find_scope(self, &self->scopes[call.ip_index >= 0], ip_of(call));
    return status == YES ? known_scope(self, call) != NULL : status;
}

static PyObject *Callable_call(Callable *self, PyObject *const *args, size_t nargsf,
                               PyObject *kwnames) {
    Call call = {args, nargsf, kwnames};
    if (!self->cache) return PyErr_Format(PyExc_TypeError, "this function has no cache");
    if (!self->function) return ask_python(names.call, (PyObject *[3]){self->cache}, 3, call);
    call.ip_index = find_ip(self, call);
    PyObject *result = NULL;
    Asked asked = {NULL};
    Miss miss = {NULL};
    int status = has_scope(self, call);
    double excluded = 0, start = status != YES || ++self->calls % SAMPLE_EVERY ? 0 : now();
    if (status == YES) status = look_up(self, call, &result, &miss, &asked);
    if (status == NO) {
        start = 0; /* Python counts its own time. */
        status = begin(self, call, &result, &miss, asked);
    }
    Py_XDECREF(asked.hashes);
    Py_XDECREF(asked.chosen);
    Py_XDECREF(asked.ambient);
    if (status == YES && !result) {
        result = run_miss(self, call, &miss, &excluded);
        release_miss(&miss);
    }
    if (start) {
        double sample = Py_MIN(now() - start - excluded, LONGEST_SAMPLE);
        counts_of(self)->overhead_seconds += SAMPLE_EVERY * sample;
    }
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

#define EACH_OBJECT(self, field)                                                                   \
    for (PyObject **field = &(self)->function; field <= &(self)->depends_on; field++)

static int Callable_traverse(Callable *self, visitproc visit, void *arg) {
    Py_VISIT(self->cache);
    EACH_OBJECT(self, field) Py_VISIT(*field);
    Py_VISIT(self->options.ignored_names);
    for (int i = 0; i < 2; i++) {
        Py_VISIT(self->scopes[i].call_scope);
        Py_VISIT(self->scopes[i].table);
    }
    return 0;
}

static int Callable_clear(Callable *self) {
    EACH_OBJECT(self, field) Py_CLEAR(*field);
    for (int i = 0; i < 2; i++) {
        Scope old = self->scopes[i];
        self->scopes[i] = (Scope){NULL};
        release_scope(old);
    }
    Py_CLEAR(self->cache);
    Py_CLEAR(self->cell);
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
    static char *keywords[] = {"", "function", "counts", "footprint_class", "variables", "key",
                               "depends_on", "ignored_names", "ignored_positions", "ip_position",
                               "maxsize", "long_text", "ttl", "typed", "can_look_up", "can_store",
                               NULL};
    Callable *self, given = {.cache = NULL};
    if (!PyArg_ParseTupleAndKeywords(
            args, kwargs, "O!$OO!OO!OOO!Knnndppp", keywords, &CallableType, &self, &given.function,
            &PyList_Type, &given.cell, &given.footprint_class, &PyTuple_Type, &given.variables,
            &given.key, &given.depends_on, &PyTuple_Type, &given.options.ignored_names,
            &given.options.ignored_positions, &given.ip_position, &given.maxsize,
            &given.options.long_text, &given.ttl, &given.options.typed, &given.can_look_up,
            &given.can_store)) {
        return NULL;
    }
    if (self->function) return PyErr_Format(PyExc_TypeError, "this function is attached already");
    size_t start = offsetof(Callable, function);
    memcpy((char *)self + start, (char *)&given + start, sizeof given - start);
    EACH_OBJECT(self, field) *field = *field == Py_None ? NULL : Py_NewRef(*field);
    Py_INCREF(self->cell);
    Py_INCREF(self->options.ignored_names);
    Py_RETURN_NONE;
}
