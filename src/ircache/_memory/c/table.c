/* Entry and Table, which behave as the Python classes of those names do. */
#include "speedups.h"

/* This is the clock of time.perf_counter(). */
double now(void) {
#if PY_VERSION_HEX >= 0x030D0000
    PyTime_t time;
    PyTime_PerfCounterRaw(&time);
    return (double)time * 1e-9;
#else
    return (double)_PyTime_GetPerfCounter() * 1e-9;
#endif
}

/* ---- Entry ---- */

static int hash_tokens(PyObject *tokens, Py_uhash_t *hash) {
    if (!PyTuple_CheckExact(tokens) || PyTuple_GET_SIZE(tokens) % 2) {
        PyErr_SetString(PyExc_TypeError, "tokens must be a tuple of tags and payloads");
        return ERROR;
    }
    *hash = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tokens); i += 2) {
        Py_hash_t payload = PyObject_Hash(PyTuple_GET_ITEM(tokens, i + 1));
        if (payload == -1) return ERROR;
        *hash = hash_token(*hash, PyTuple_GET_ITEM(tokens, i), payload);
    }
    return YES;
}

/* The caller fills in the items, before any Python code runs. */
Entry *entry_new(Py_ssize_t token_items, Py_ssize_t object_count, Py_uhash_t hash) {
    Entry *entry = (Entry *)PyType_GenericAlloc(&EntryType, token_items + object_count);
    if (entry) {
        entry->token_items = token_items;
        entry->hash = hash;
        entry->can_be_checked = true;
    }
    return entry;
}

static void copy_items(PyObject **to, PyObject *const *from, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++) to[i] = Py_NewRef(from[i]);
}

static PyObject *Entry_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *tokens, *objects, *result, *origin, *code = NULL;
    int offset = 0;
    Py_uhash_t hash;
    if (!PyArg_ParseTuple(args, "OO!OO", &tokens, &PyTuple_Type, &objects, &result, &origin) ||
        (origin != Py_None && !PyArg_ParseTuple(origin, "Oi", &code, &offset)) ||
        hash_tokens(tokens, &hash) == ERROR) {
        return NULL;
    }
    Py_ssize_t token_items = PyTuple_GET_SIZE(tokens), object_count = PyTuple_GET_SIZE(objects);
    Entry *entry = entry_new(token_items, object_count, hash);
    if (entry) {
        copy_items(entry->items, PySequence_Fast_ITEMS(tokens), token_items);
        copy_items(entry->items + token_items, PySequence_Fast_ITEMS(objects), object_count);
        entry->result = Py_NewRef(result);
        entry->origin_code = Py_XNewRef(code);
        entry->origin_offset = offset;
        entry->born = now();
    }
    return (PyObject *)entry;
}

static PyObject *tuple_of(PyObject *const *items, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    if (tuple) copy_items(PySequence_Fast_ITEMS(tuple), items, count);
    return tuple;
}

static PyObject *Entry_tokens(Entry *self, void *unused) {
    return tuple_of(self->items, self->token_items);
}

static PyObject *Entry_objects(Entry *self, void *unused) {
    return tuple_of(self->items + self->token_items, Py_SIZE(self) - self->token_items);
}

static PyObject *Entry_origin(Entry *self, void *unused) {
    if (!self->origin_code) Py_RETURN_NONE;
    return Py_BuildValue("Oi", self->origin_code, self->origin_offset);
}

/* Any cycle through an entry runs through a table or a list, so it needs no tp_clear. */
static int Entry_traverse(Entry *self, visitproc visit, void *arg) {
    for (Py_ssize_t i = 0; i < Py_SIZE(self); i++) Py_VISIT(self->items[i]);
    Py_VISIT(self->result);
    Py_VISIT(self->reads);
    Py_VISIT(self->contents);
    return 0;
}

static void Entry_dealloc(Entry *self) {
    PyObject_GC_UnTrack(self);
    for (Py_ssize_t i = 0; i < Py_SIZE(self); i++) Py_XDECREF(self->items[i]);
    Py_XDECREF(self->result);
    Py_XDECREF(self->reads);
    Py_XDECREF(self->contents);
    Py_XDECREF(self->origin_code);
    PyObject_GC_Del(self);
}

PyTypeObject EntryType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "ircache._memory._speedups.Entry",
    .tp_basicsize = sizeof(Entry),
    .tp_itemsize = sizeof(PyObject *),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = Entry_new,
    .tp_traverse = (traverseproc)Entry_traverse,
    .tp_dealloc = (destructor)Entry_dealloc,
    .tp_getset = (PyGetSetDef[]){
        {"tokens", (getter)Entry_tokens},
        {"objects", (getter)Entry_objects},
        {"origin", (getter)Entry_origin},
        {NULL},
    },
    .tp_members = (PyMemberDef[]){
        {"result", T_OBJECT_EX, offsetof(Entry, result), READONLY},
        {"reads", T_OBJECT, offsetof(Entry, reads)},
        {"contents", T_OBJECT, offsetof(Entry, contents)},
        {"born", T_DOUBLE, offsetof(Entry, born), READONLY},
        {"seconds", T_DOUBLE, offsetof(Entry, seconds)},
        {"can_be_checked", T_BOOL, offsetof(Entry, can_be_checked)},
        {"hits", T_PYSSIZET, offsetof(Entry, hits)},
        {"serial", T_PYSSIZET, offsetof(Entry, serial), READONLY},
        {NULL},
    },
};

/* ---- Table ---- */

static void link_newest(Table *table, Entry *entry) {
    entry->older = table->newest;
    entry->newer = NULL;
    *(table->newest ? &table->newest->newer : &table->oldest) = entry;
    table->newest = entry;
}

static void unlink_from_order(Table *table, Entry *entry) {
    *(entry->older ? &entry->older->newer : &table->oldest) = entry->newer;
    *(entry->newer ? &entry->newer->older : &table->newest) = entry->older;
}

static void link_in_bucket(Table *table, Entry *entry) {
    Entry **bucket = table_bucket(table, entry->hash);
    entry->chain = *bucket;
    *bucket = entry;
}

static int grow(Table *table) {
    size_t capacity = table->capacity ? 2 * table->capacity : 8;
    Entry **buckets = PyMem_Calloc(capacity, sizeof(Entry *));
    if (!buckets) {
        PyErr_NoMemory();
        return ERROR;
    }
    PyMem_Free(table->buckets);
    table->buckets = buckets;
    table->capacity = capacity;
    for (Entry *entry = table->oldest; entry; entry = entry->newer) link_in_bucket(table, entry);
    return YES;
}

int table_add(Table *table, Entry *entry) {
    if (2 * (size_t)table->size >= table->capacity && grow(table) == ERROR) return ERROR;
    Py_INCREF(entry);
    entry->table = table;
    entry->serial = table->additions++;
    link_in_bucket(table, entry);
    link_newest(table, entry);
    table->size++;
    return YES;
}

void table_use(Table *table, Entry *entry) {
    entry->hits++;
    if (entry != table->newest) {
        unlink_from_order(table, entry);
        link_newest(table, entry);
    }
}

/* Releases the entry last, since its destructors may call back in. */
void table_remove(Table *table, Entry *entry) {
    Entry **link = table_bucket(table, entry->hash);
    while (*link != entry) link = &(*link)->chain;
    *link = entry->chain;
    unlink_from_order(table, entry);
    entry->table = NULL;
    table->size--;
    Py_DECREF(entry);
}

static bool holds(Table *table, PyObject *object) {
    return Py_IS_TYPE(object, &EntryType) && ((Entry *)object)->table == table;
}

static int has_tokens(Entry *entry, PyObject *tokens) {
    int status = entry->token_items == PyTuple_GET_SIZE(tokens);
    for (Py_ssize_t i = 0; status == YES && i < entry->token_items; i++) {
        status = PyObject_RichCompareBool(entry->items[i], PyTuple_GET_ITEM(tokens, i), Py_EQ);
    }
    return status;
}

/* Tokens are plain data and appending starts no collection, so these loops see no change. */
static PyObject *Table_candidates(Table *self, PyObject *tokens) {
    Py_uhash_t hash;
    if (hash_tokens(tokens, &hash) == ERROR) return NULL;
    PyObject *found = PyList_New(0);
    for (Entry *entry = table_first(self, hash); found && entry; entry = entry->chain) {
        if (entry->hash != hash) continue;
        int equal = has_tokens(entry, tokens);
        if (equal < 0 || (equal && PyList_Append(found, (PyObject *)entry) < 0)) Py_CLEAR(found);
    }
    if (found) Py_SETREF(found, PyList_AsTuple(found));
    return found;
}

static PyObject *Table_entries(Table *self, PyObject *unused) {
    PyObject *all = PyList_New(0);
    for (Entry *entry = self->oldest; all && entry; entry = entry->newer) {
        if (PyList_Append(all, (PyObject *)entry) < 0) Py_CLEAR(all);
    }
    return all;
}

static PyObject *Table_added_since(Table *self, PyObject *number) {
    Py_ssize_t serial = PyLong_AsSsize_t(number);
    PyObject *found = PyErr_Occurred() ? NULL : PyList_New(0);
    for (Entry *entry = self->newest; found && entry; entry = entry->older) {
        if (PyList_GET_SIZE(found) == self->additions - serial) break;
        if (entry->serial >= serial && PyList_Append(found, (PyObject *)entry) < 0) Py_CLEAR(found);
    }
    return found;
}

static PyObject *Table_oldest(Table *self, PyObject *unused) {
    return Py_NewRef(self->oldest ? (PyObject *)self->oldest : Py_None);
}

static PyObject *Table_use(Table *self, PyObject *entry) {
    if (!holds(self, entry)) Py_RETURN_FALSE;
    table_use(self, (Entry *)entry);
    Py_RETURN_TRUE;
}

static PyObject *Table_add(Table *self, PyObject *entry) {
    if (!holds(NULL, entry)) return PyErr_Format(PyExc_TypeError, "expected an entry of no table");
    if (table_add(self, (Entry *)entry) == ERROR) return NULL;
    Py_RETURN_NONE;
}

static PyObject *Table_remove(Table *self, PyObject *entry) {
    if (!holds(self, entry)) Py_RETURN_FALSE;
    table_remove(self, (Entry *)entry);
    Py_RETURN_TRUE;
}

static int Table_empty(Table *self) {
    while (self->oldest) table_remove(self, self->oldest);
    PyMem_Free(self->buckets);
    self->buckets = NULL;
    self->capacity = 0;
    return 0;
}

/* The list takes the entries first, so that none is released here. */
static PyObject *Table_clear(Table *self, PyObject *unused) {
    PyObject *all = Table_entries(self, NULL);
    if (all) Table_empty(self);
    return all;
}

static Py_ssize_t Table_length(Table *self) { return self->size; }

static int Table_traverse(Table *self, visitproc visit, void *arg) {
    for (Entry *entry = self->oldest; entry; entry = entry->newer) Py_VISIT(entry);
    return 0;
}

static void Table_dealloc(Table *self) {
    PyObject_GC_UnTrack(self);
    Table_empty(self);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject TableType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "ircache._memory._speedups.Table",
    .tp_basicsize = sizeof(Table),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_traverse = (traverseproc)Table_traverse,
    .tp_clear = (inquiry)Table_empty,
    .tp_dealloc = (destructor)Table_dealloc,
    .tp_as_sequence = &(PySequenceMethods){.sq_length = (lenfunc)Table_length},
    .tp_methods = (PyMethodDef[]){
        {"candidates", (PyCFunction)Table_candidates, METH_O},
        {"entries", (PyCFunction)Table_entries, METH_NOARGS},
        {"added_since", (PyCFunction)Table_added_since, METH_O},
        {"oldest", (PyCFunction)Table_oldest, METH_NOARGS},
        {"use", (PyCFunction)Table_use, METH_O},
        {"add", (PyCFunction)Table_add, METH_O},
        {"remove", (PyCFunction)Table_remove, METH_O},
        {"clear", (PyCFunction)Table_clear, METH_NOARGS},
        {NULL},
    },
    .tp_members = (PyMemberDef[]){
        {"additions", T_PYSSIZET, offsetof(Table, additions), READONLY},
        {"closed", T_BOOL, offsetof(Table, closed)},
        {"may_hold_foreign_ir", T_BOOL, offsetof(Table, may_hold_foreign_ir)},
        {NULL},
    },
};
