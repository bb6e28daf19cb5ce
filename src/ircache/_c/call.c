/* The base class of a decorated function: the common cases of `Cache.call`. */
#include "speedups.h"

/* Where one thread's calls go, until the epoch is replaced. */
typedef struct {
    PyObject *when;
    unsigned long thread;
    PyObject *scopes; /* A `Place` of _cache.py. */
    Room room;
} Place;

/* That of every function with the default `scope=` and `ir=`, so that it is found once. */
static Place usual_place;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *cache;
    /* Set by attach(). Without it, every call goes to Python. */
    PyObject *function, *stores, *terms;
    Counters *counters;
    KeyOptions options;
    Py_ssize_t maxsize; /* Negative for no bound. */
    int can_evict;      /* False where evictions must be reported. */
    int is_usual;
    /* The last site. */
    Place place;
    Table *table;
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

static inline bool is_current(const Place *place) {
    return place->when == PyList_GET_ITEM(epoch, 0) && place->thread == PyThread_get_thread_ident();
}

static void release_place(Place place) {
    Py_XDECREF(place.when);
    Py_XDECREF(place.scopes);
}

static Place copy_place(Place place) {
    Py_INCREF(place.when);
    Py_INCREF(place.scopes);
    return place;
}

/* Sets the place's scopes, which the caller then owns, and its room. */
static int ask_for_place(Callable *self, Place *place) {
    PyObject *found = PyObject_CallMethodNoArgs(self->cache, names.stable_place), *context;
    int holds_values, status = !found ? ERROR : found != Py_None;
    if (status == YES &&
        !PyArg_ParseTuple(found, "O!Op", &PyTuple_Type, &place->scopes, &context, &holds_values)) {
        status = ERROR;
    }
    if (status == YES) {
        Py_INCREF(place->scopes);
        place->room = (Room){context, holds_values};
    }
    Py_XDECREF(found);
    return status;
}

/* The same without Python, inside a `with InsertionPoint`. */
static int find_usual_place(Place *place) {
    PyObject *point;
    int status = find_point(&point);
    if (status != YES) return status;
    place->room = (Room){SLOT(point, SCOPE_CONTEXT), true};
    PyObject *frees = Py_NewRef(SLOT(point, SCOPE_FREES));
    place->scopes = PyTuple_Pack(3, point, point, frees);
    Py_DECREF(frees);
    Py_DECREF(point);
    return place->scopes ? YES : ERROR;
}

/* On YES, the caller owns `place`. */
static int find_place(Callable *self, Place *place) {
    if (self->is_usual && is_current(&usual_place)) {
        int status = is_outside_guard();
        if (status == YES) *place = copy_place(usual_place);
        return status;
    }
    *place = (Place){Py_NewRef(PyList_GET_ITEM(epoch, 0)), PyThread_get_thread_ident()};
    int status = self->is_usual ? find_usual_place(place) : NO;
    if (status == NO) status = ask_for_place(self, place);
    if (status != YES) {
        Py_DECREF(place->when);
    } else if (self->is_usual) {
        Place old = usual_place;
        usual_place = copy_place(*place);
        release_place(old);
    }
    return status;
}

static int find_site(Callable *self) {
    Place place;
    int status = find_place(self, &place);
    if (status != YES) return status;
    PyObject *store = open_store(self->stores, self->terms, PyTuple_GET_ITEM(place.scopes, 1));
    if (!store) {
        release_place(place);
        return ERROR;
    }
    Place old_place = self->place;
    Table *old_table = self->table;
    self->place = place;
    self->table = (Table *)store;
    release_place(old_place);
    Py_XDECREF(old_table);
    return is_current(&self->place);
}

static inline int build_key(Callable *self, Key *key, Call call) {
    Py_ssize_t nargs = PyVectorcall_NARGS(call.nargsf);
    return key_build(key, &self->options, call.args, nargs, call.kwnames);
}

/* What is known of a miss before its body runs. */
typedef struct {
    Entry *entry;
    PyObject *scopes;
    Table *table;
    Room room;
    bool can_change, holds_ir;
} Miss;

static int use_entry(Callable *self, Key *key, Entry *entry, PyObject **result) {
    Py_INCREF(entry);
    int status = key_has_objects_of(key, entry);
    if (status == YES && !entry->table) status = NO; /* It left during the comparison. */
    if (status == YES) {
        table_touch(entry->table, entry);
        entry->hits++;
        self->counters->hits++;
        *result = Py_NewRef(entry->result);
    }
    Py_DECREF(entry);
    return status;
}

static int prepare_miss(Callable *self, Key *key, Miss *miss) {
    *miss = (Miss){NULL, self->place.scopes, self->table, self->place.room, key->can_change, false};
    Py_INCREF(miss->scopes);
    Py_INCREF(miss->table);
    int status = self->can_evict ? key_fits(key, miss->room, &miss->holds_ir) : NO;
    if (status == YES && !(miss->entry = key_to_entry(key))) status = ERROR;
    if (status != YES) {
        Py_DECREF(miss->scopes);
        Py_DECREF(miss->table);
    }
    return status;
}

/* On YES, sets `result` for a hit, or else `miss`. Not inlined, so that the key's stack space is
 * free again before the body runs. */
static Py_NO_INLINE int look_up(Callable *self, Call call, PyObject **result, Miss *miss) {
    Key key;
    int status = build_key(self, &key, call);
    /* After the key, whose making may have run Python code. */
    if (status == YES && !is_current(&self->place)) status = find_site(self);
    if (status == YES) {
        Entry *entry = table_bucket(self->table, key.hash);
        while (entry && (status = key_has_tokens_of(&key, entry)) == NO) entry = entry->chain;
        if (status != ERROR) {
            status = entry ? use_entry(self, &key, entry, result) : prepare_miss(self, &key, miss);
        }
    }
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
    Entry *other = table_bucket(table, entry->hash);
    while (other && other->hash != entry->hash) other = other->chain;
    return other != NULL;
}

static int keep(Callable *self, Call call, Miss *miss) {
    Table *table = miss->table;
    Entry *entry = miss->entry;
    /* After an edit, the arguments may be stale and must not be touched. */
    int status = table->closed ? NO : result_fits(entry->result, miss->room, miss->can_change);
    if (status == YES && miss->can_change) status = is_unchanged(self, call, entry);
    if (status == YES) status = is_outside_guard();
    if (status != YES) return status;

    if (table->closed || PyList_GET_SIZE(shared.listeners) || has_rival(table, entry)) return NO;
    if (table_add(table, entry) == ERROR) return ERROR;
    table->keyed_on_ir |= miss->holds_ir;
    self->counters->misses++;
    if (self->maxsize >= 0 && table->size > self->maxsize) {
        self->counters->size_evictions++;
        table_remove(table, table->oldest);
    }
    return YES;
}

static PyObject *run_miss(Callable *self, Call call, Miss *miss) {
    Entry *entry = miss->entry;
    double start = now();
    PyObject *result = PyObject_Vectorcall(self->function, call.args, call.nargsf, call.kwnames);
    entry->born = now();
    entry->result = Py_XNewRef(result);
    self->counters->body_seconds += entry->born - start;

    int status = result ? keep(self, call, miss) : ERROR;
    if (status == ERROR) self->counters->misses++;
    if (status == NO) {
        PyObject *stack[6] = {self->cache, miss->scopes, (PyObject *)miss->table, (PyObject *)entry};
        PyObject *finished = ask_python(names.finish, stack, 6, call);
        status = finished ? YES : ERROR;
        Py_XDECREF(finished);
    }
    if (status == ERROR) Py_CLEAR(result);
    Py_DECREF(entry);
    Py_DECREF(miss->table);
    Py_DECREF(miss->scopes);
    return result;
}

static PyObject *Callable_call(Callable *self, PyObject *const *args, size_t nargsf,
                               PyObject *kwnames) {
    Call call = {args, nargsf, kwnames};
    if (!self->cache) return PyErr_Format(PyExc_TypeError, "this function has no cache");
    if (self->function && !PyList_GET_SIZE(shared.listeners)) {
        PyObject *result = NULL;
        Miss miss;
        int status = look_up(self, call, &result, &miss);
        if (status == ERROR || result) return result;
        if (status == YES) return run_miss(self, call, &miss);
    }
    PyObject *stack[3] = {self->cache};
    return ask_python(names.call, stack, 3, call);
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
    Py_VISIT(self->stores);
    Py_VISIT(self->terms);
    Py_VISIT(self->place.scopes);
    Py_VISIT(self->table);
    return 0;
}

static int Callable_clear(Callable *self) {
    Py_CLEAR(self->function);
    Py_CLEAR(self->place.when);
    Py_CLEAR(self->place.scopes);
    Py_CLEAR(self->table);
    Py_CLEAR(self->stores);
    Py_CLEAR(self->terms);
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
    .tp_name = "ircache._speedups.Callable",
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

PyObject *callable_adopt(PyObject *module, PyObject *args) {
    PyTypeObject *subclass;
    if (!PyArg_ParseTuple(args, "O!", &PyType_Type, &subclass)) return NULL;
    subclass->tp_flags |= METHOD_FLAGS; /* A class statement does not pass these on. */
    Py_RETURN_NONE;
}

PyObject *callable_attach(PyObject *module, PyObject *args) {
    Callable *self;
    PyObject *function, *counters, *stores, *terms, *ignored_names;
    unsigned long long ignored_positions;
    Py_ssize_t maxsize, long_text;
    int typed, can_evict, is_usual;
    if (!PyArg_ParseTuple(args, "O!OO!OO!O!Knnppp", &CallableType, &self, &function, &CountersType,
                          &counters, &stores, &PyTuple_Type, &terms, &PyTuple_Type, &ignored_names,
                          &ignored_positions, &maxsize, &long_text, &typed, &can_evict,
                          &is_usual)) {
        return NULL;
    }
    if (self->function) return PyErr_Format(PyExc_TypeError, "this function is attached already");
    self->function = Py_NewRef(function);
    self->stores = Py_NewRef(stores);
    self->terms = Py_NewRef(terms);
    self->counters = (Counters *)Py_NewRef(counters);
    self->options = (KeyOptions){Py_NewRef(ignored_names), ignored_positions, long_text, typed};
    self->maxsize = maxsize;
    self->can_evict = can_evict;
    self->is_usual = is_usual;
    Py_RETURN_NONE;
}
