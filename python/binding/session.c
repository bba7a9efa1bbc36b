// A session that any number of threads may call at once.
//
// The library's sessions are each for one thread, so this holds several, its lanes: the one that was opened, and a
// clone for each caller who found all the others busy. The GIL guards the list, and is released while a lane works.
// A session with state keeps to one lane, and its callers take turns.
#include "python/binding/binding.h"

#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

// How often a long run takes the GIL to look for Ctrl-C. That may mean waiting 5 ms for another thread.
#define POLL_SECONDS 0.1

typedef struct {
    TesseraSession *session;
    bool busy;
    pid_t process; // in which it became busy: a child does not wait for its parent's threads
    // Of the call in progress:
    PyThreadState *thread;
    PyObject *run_options; // or None
    double next_poll;      // 0 before the first step
} Lane;

typedef struct {
    PyObject header;
    GPtrArray *lanes;
    bool has_state;
    int input_count, output_count;
    TesseraDeclaration *inputs;
    PyObject *input_positions, *output_positions; // name -> int
} Session;

static TesseraSession *first_lane(const Session *self) {
    return ((Lane *)g_ptr_array_index(self->lanes, 0))->session;
}

// Also true, with an exception, if the object cannot be asked.
static bool asks_to_terminate(PyObject *run_options) {
    if (run_options == Py_None)
        return false;
    g_autoptr(PyObject) terminate = PyObject_GetAttrString(run_options, "terminate");
    if (terminate && PyObject_IsTrue(terminate) > 0)
        PyErr_SetString(error_type, "the run was cancelled, since RunOptions.terminate is set");
    return PyErr_Occurred();
}

// os.fork() holds the GIL while it waits for other threads' runs to end, so meanwhile no run may wait for the GIL.
static atomic_int pending_forks, open_polls;
static _Thread_local int own_polls; // a signal's handler runs within a poll, and may fork

static PyObject *before_fork(G_GNUC_UNUSED PyObject *self, G_GNUC_UNUSED PyObject *none) {
    pending_forks++;
    while (open_polls > own_polls) {
        PyThreadState *thread = PyEval_SaveThread();
        g_usleep(100);
        PyEval_RestoreThread(thread);
    }
    Py_RETURN_NONE;
}

static PyObject *in_parent(G_GNUC_UNUSED PyObject *self, G_GNUC_UNUSED PyObject *none) {
    pending_forks--;
    Py_RETURN_NONE;
}

static PyObject *in_child(G_GNUC_UNUSED PyObject *self, G_GNUC_UNUSED PyObject *none) {
    pending_forks = 0;
    open_polls = own_polls;
    Py_RETURN_NONE;
}

bool watch_forks(void) {
    static PyMethodDef hooks[] = {{"before", before_fork, METH_NOARGS},
                                  {"after_in_parent", in_parent, METH_NOARGS},
                                  {"after_in_child", in_child, METH_NOARGS}};
    g_autoptr(PyObject) os = PyImport_ImportModule("os");
    g_autoptr(PyObject) register_at_fork = os ? PyObject_GetAttrString(os, "register_at_fork") : NULL;
    g_autoptr(PyObject) none = PyTuple_New(0);
    g_autoptr(PyObject) keywords =
        Py_BuildValue("{sNsNsN}", hooks[0].ml_name, PyCFunction_New(&hooks[0], NULL), hooks[1].ml_name,
                      PyCFunction_New(&hooks[1], NULL), hooks[2].ml_name, PyCFunction_New(&hooks[2], NULL));
    g_autoptr(PyObject) result = PyErr_Occurred() ? NULL : PyObject_Call(register_at_fork, none, keywords);
    return result != NULL;
}

static bool ask_python(Lane *lane) {
    bool stops = false;
    open_polls++;
    own_polls++;
    if (!pending_forks) {
        PyEval_RestoreThread(lane->thread);
        stops = PyErr_CheckSignals() < 0 || asks_to_terminate(lane->run_options);
        lane->thread = PyEval_SaveThread();
    }
    own_polls--;
    open_polls--;
    return stops;
}

static bool should_stop(void *data) {
    Lane *lane = data;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    double now = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
    if (now < lane->next_poll)
        return false;
    bool is_first_step = lane->next_poll == 0;
    lane->next_poll = now + POLL_SECONDS;
    // Only the main thread handles signals.
    return !is_first_step && (lane->run_options != Py_None || gettid() == getpid()) && ask_python(lane);
}

static Lane *add_lane(Session *self, TesseraSession *session) {
    Lane *lane = g_new0(Lane, 1);
    lane->session = session;
    tessera_cancel_when(session, should_stop, lane);
    g_ptr_array_add(self->lanes, lane);
    return lane;
}

static void lane_free(void *data) {
    tessera_close(((Lane *)data)->session);
    g_free(data);
}

static Lane *wait_for(Lane *lane) {
    while (lane->busy && lane->process == getpid()) {
        PyThreadState *thread = PyEval_SaveThread();
        g_usleep(100);
        PyEval_RestoreThread(thread);
        if (PyErr_CheckSignals() < 0)
            return NULL;
    }
    return lane;
}

static Lane *idle_lane(Session *self) {
    if (self->has_state)
        return wait_for(g_ptr_array_index(self->lanes, 0));
    for (guint i = 0; i < self->lanes->len; i++)
        if (!((Lane *)g_ptr_array_index(self->lanes, i))->busy)
            return g_ptr_array_index(self->lanes, i);
    // The n-th lane is used only beside n - 1 others, so it has an n-th of the threads.
    int threads = tessera_threads(first_lane(self)) / ((int)self->lanes->len + 1);
    TesseraSession *clone = tessera_clone_with_threads(first_lane(self), MAX(threads, 1));
    return clone ? add_lane(self, clone) : (Lane *)raise_last_error();
}

// Takes a lane and releases the GIL, until `leave`.
static Lane *enter(Session *self, PyObject *run_options) {
    Lane *lane = idle_lane(self);
    if (lane) {
        *lane = (Lane){.session = lane->session, .busy = true, .run_options = run_options};
        lane->process = self->has_state ? getpid() : 0;
        lane->thread = PyEval_SaveThread();
    }
    return lane;
}

static void leave(Lane *lane) {
    PyEval_RestoreThread(lane->thread);
    lane->busy = false;
}

static bool set_option(void *options, const char *name, const char *value) {
    return tessera_options_set(options, name, value);
}

TesseraSession *open_model(PyObject *path, PyObject *contents, PyObject *pairs) {
    const char *name = path == Py_None ? NULL : PyBytes_AsString(path);
    Py_buffer view = {0};
    if (PyErr_Occurred() || ((contents != Py_None || !name) && PyObject_GetBuffer(contents, &view, PyBUF_SIMPLE) < 0))
        return NULL;
    TesseraOptions *options = tessera_options_new_host();
    TesseraSession *session = NULL;
    if (set_each(pairs, set_option, options)) {
        PyThreadState *thread = PyEval_SaveThread();
        session = view.obj ? tessera_open_memory(view.buf, view.len, name, options) : tessera_open(name, options);
        PyEval_RestoreThread(thread);
    }
    tessera_options_free(options);
    PyBuffer_Release(&view);
    return session ? session : (TesseraSession *)raise_last_error();
}

static PyObject *positions_by_name(const TesseraSession *session, const char *(*name_at)(const TesseraSession *, int)) {
    g_autoptr(PyObject) positions = PyDict_New();
    for (int i = 0; positions && name_at(session, i); i++) {
        g_autoptr(PyObject) name = text_to_python(name_at(session, i));
        g_autoptr(PyObject) position = PyLong_FromLong(i);
        if (!name || !position || PyDict_SetItem(positions, name, position) < 0)
            return NULL;
    }
    return g_steal_pointer(&positions);
}

// Takes the library's session.
static PyObject *wrap(PyTypeObject *type, TesseraSession *session) {
    g_autoptr(PyObject) object = PyType_GenericAlloc(type, 0);
    if (!object) {
        tessera_close(session);
        return NULL;
    }
    Session *self = (Session *)object;
    self->lanes = g_ptr_array_new_with_free_func(lane_free);
    add_lane(self, session);
    Lane *lane = enter(self, Py_None);
    bool compiled = tessera_compile(session);
    leave(lane);
    if (!compiled)
        return raise_last_error();
    self->has_state = tessera_state_count(session) > 0;
    self->input_count = tessera_input_count(session);
    self->output_count = tessera_output_count(session);
    self->inputs = g_new(TesseraDeclaration, self->input_count);
    for (int i = 0; i < self->input_count; i++)
        self->inputs[i] = tessera_input_declaration(session, i);
    bool ready = (self->input_positions = positions_by_name(session, tessera_input_name)) &&
                 (self->output_positions = positions_by_name(session, tessera_output_name));
    return ready ? g_steal_pointer(&object) : NULL;
}

static PyObject *session_new(PyTypeObject *type, PyObject *arguments, G_GNUC_UNUSED PyObject *keywords) {
    PyObject *path, *contents, *options;
    TesseraSession *session =
        PyArg_ParseTuple(arguments, "OOO", &path, &contents, &options) ? open_model(path, contents, options) : NULL;
    return session ? wrap(type, session) : NULL;
}

static PyObject *session_clone(Session *self, G_GNUC_UNUSED PyObject *none) {
    TesseraSession *clone = tessera_clone(first_lane(self));
    return clone ? wrap(Py_TYPE((PyObject *)self), clone) : raise_last_error();
}

static void session_free(Session *self) {
    g_clear_pointer(&self->lanes, g_ptr_array_unref);
    g_free(self->inputs);
    Py_XDECREF(self->input_positions);
    Py_XDECREF(self->output_positions);
    free_instance(&self->header);
}

static int position_of(PyObject *positions, PyObject *name, const char *role) {
    PyObject *position = PyDict_GetItemWithError(positions, name);
    if (position)
        return (int)PyLong_AsLong(position);
    g_autoptr(PyObject) known = PyErr_Occurred() ? NULL : PyDict_Keys(positions);
    if (known)
        PyErr_Format(usage_error_type, "the model has no %s %R; its %ss: %R", role, name, role, known);
    return -1;
}

static bool read_feed(const Session *self, PyObject *feed, Slots *inputs) {
    g_autoptr(PyObject) dict =
        PyDict_CheckExact(feed) ? Py_NewRef(feed) : PyObject_CallFunctionObjArgs((PyObject *)&PyDict_Type, feed, NULL);
    PyObject *name, *object;
    for (Py_ssize_t at = 0; dict && PyDict_Next(dict, &at, &name, &object);) {
        g_autoptr(PyObject) held = Py_NewRef(object); // converting may run Python code, and so other threads
        int i = position_of(self->input_positions, name, "input");
        if (i < 0)
            return false;
        if (inputs->objects[i] || (held == Py_None && !self->inputs[i].optional))
            continue;
        if (!(inputs->values[i] = value_from_python(held, &self->inputs[i], &inputs->objects[i])))
            return false;
    }
    return dict != NULL;
}

// ONNX Runtime raises a ValueError for an input that is missing, as opposed to wrong.
static PyObject *raise_run_error(const Session *self, const Slots *inputs) {
    for (int i = 0; i < inputs->count && !PyErr_Occurred(); i++)
        if (!inputs->values[i] && !self->inputs[i].optional && !self->inputs[i].has_default)
            PyErr_Format(usage_error_type, "%s", tessera_error());
    return raise_last_error();
}

// The results that `names`, a tuple, asks for; all of them if it is empty.
static PyObject *list_results(const Session *self, PyObject *names, Slots *outputs) {
    Py_ssize_t named = PyTuple_Size(names), count = named ? named : outputs->count;
    g_autoptr(PyObject) list = PyList_New(count);
    for (int k = 0; list && k < count; k++) {
        int i = named ? position_of(self->output_positions, PyTuple_GetItem(names, k), "output") : k;
        if (i >= 0 && outputs->values[i])
            outputs->objects[i] = value_to_python(g_steal_pointer(&outputs->values[i]));
        if (i < 0 || !outputs->objects[i])
            return NULL;
        PyList_SetItem(list, k, Py_NewRef(outputs->objects[i]));
    }
    return g_steal_pointer(&list);
}

static PyObject *session_run(Session *self, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "run takes the outputs' names, the inputs and the run's options");
    g_autoptr(PyObject) names = arguments[0] == Py_None ? PyTuple_New(0) : PySequence_Tuple(arguments[0]);
    g_auto(Slots) inputs = slots_new(self->input_count), outputs = slots_new(self->output_count);
    if (!names || !read_feed(self, arguments[1], &inputs) || asks_to_terminate(arguments[2]))
        return NULL;
    // A name that is wrong must not cost a step of the state.
    for (Py_ssize_t k = 0; self->has_state && k < PyTuple_Size(names); k++)
        if (position_of(self->output_positions, PyTuple_GetItem(names, k), "output") < 0)
            return NULL;
    Lane *lane = enter(self, arguments[2]);
    if (!lane)
        return NULL;
    bool ran = tessera_run_values(lane->session, (const TesseraValue *const *)inputs.values, outputs.values);
    leave(lane);
    return ran ? list_results(self, names, &outputs) : raise_run_error(self, &inputs);
}

PyObject *list_declarations(const TesseraSession *session,
                            TesseraDeclaration (*declaration_at)(const TesseraSession *, int)) {
    g_autoptr(PyObject) list = PyList_New(0);
    TesseraDeclaration d;
    for (int i = 0; list && (d = declaration_at(session, i)).name; i++) {
        PyObject *shape = d.tensor.rank < 0 ? Py_NewRef(Py_None) : PyList_New(d.tensor.rank);
        for (int axis = 0; shape && axis < d.tensor.rank; axis++) {
            int64_t size = d.tensor.dims[axis];
            PyList_SetItem(shape, axis, size < 0 ? text_to_python(d.dim_names[axis]) : PyLong_FromLongLong(size));
        }
        g_autoptr(PyObject) entry =
            Py_BuildValue("NiNNiNi", text_to_python(d.name), d.kind, PyBool_FromLong(d.optional),
                          PyBool_FromLong(d.has_default), d.tensor.dtype, shape, d.key_dtype);
        if (PyErr_Occurred() || PyList_Append(list, entry) < 0)
            return NULL;
    }
    return g_steal_pointer(&list);
}

static PyObject *session_inputs(Session *self, G_GNUC_UNUSED PyObject *none) {
    return list_declarations(first_lane(self), tessera_input_declaration);
}

static PyObject *session_outputs(Session *self, G_GNUC_UNUSED PyObject *none) {
    return list_declarations(first_lane(self), tessera_output_declaration);
}

static PyObject *session_metadata(Session *self, G_GNUC_UNUSED PyObject *none) {
    g_autoptr(PyObject) metadata = PyDict_New();
    const char *key, *value;
    for (int i = 0; metadata && tessera_metadata(first_lane(self), i, &key, &value); i++) {
        g_autoptr(PyObject) name = text_to_python(key);
        g_autoptr(PyObject) text = text_to_python(value);
        if (!name || !text || PyDict_SetItem(metadata, name, text) < 0)
            return NULL;
    }
    return g_steal_pointer(&metadata);
}

static PyObject *session_property(Session *self, PyObject *arguments) {
    const char *name;
    return PyArg_ParseTuple(arguments, "s", &name) ? text_to_python(tessera_property(first_lane(self), name)) : NULL;
}

static PyObject *session_save(Session *self, PyObject *arguments) {
    const char *path;
    Lane *lane = PyArg_ParseTuple(arguments, "y", &path) ? enter(self, Py_None) : NULL;
    if (!lane)
        return NULL;
    bool saved = tessera_save(lane->session, path);
    leave(lane);
    return saved ? Py_NewRef(Py_None) : raise_last_error();
}

static PyObject *session_notes(Session *self, G_GNUC_UNUSED PyObject *none) {
    Lane *lane = idle_lane(self);
    return lane ? take_text(tessera_take_notes(lane->session)) : NULL;
}

static PyObject *session_state_names(Session *self, G_GNUC_UNUSED PyObject *none) {
    g_autoptr(PyObject) positions = positions_by_name(first_lane(self), tessera_state_name);
    return positions ? PyDict_Keys(positions) : NULL;
}

static PyObject *session_get_state(Session *self, PyObject *arguments) {
    const char *name;
    Lane *lane = PyArg_ParseTuple(arguments, "s", &name) ? idle_lane(self) : NULL;
    TesseraValue *value = lane ? tessera_state_get(lane->session, name) : NULL;
    return value ? value_to_python(value) : raise_last_error();
}

static PyObject *session_set_state(Session *self, PyObject *arguments) {
    const char *name;
    PyObject *object;
    if (!PyArg_ParseTuple(arguments, "sO", &name, &object))
        return NULL;
    g_auto(Slots) given = slots_new(1);
    given.values[0] = value_from_python(object, &(TesseraDeclaration){name, .tensor.rank = -1}, given.objects);
    Lane *lane = given.values[0] ? idle_lane(self) : NULL;
    return lane && tessera_state_set(lane->session, name, given.values[0]) ? Py_NewRef(Py_None) : raise_last_error();
}

static PyObject *session_reset_state(Session *self, PyObject *arguments) {
    const char *pattern;
    Lane *lane = PyArg_ParseTuple(arguments, "z", &pattern) ? idle_lane(self) : NULL;
    return lane && tessera_state_reset(lane->session, pattern) ? Py_NewRef(Py_None) : raise_last_error();
}

static PyObject *session_state_length(Session *self, PyObject *arguments) {
    const char *name;
    Lane *lane = PyArg_ParseTuple(arguments, "s", &name) ? idle_lane(self) : NULL;
    int64_t length = lane ? tessera_state_length(lane->session, name) : -1;
    return length >= 0 ? PyLong_FromLongLong(length) : raise_last_error();
}

static PyObject *session_rewind_state(Session *self, PyObject *arguments) {
    const char *pattern;
    long long count;
    Lane *lane = PyArg_ParseTuple(arguments, "zL", &pattern, &count) ? idle_lane(self) : NULL;
    return lane && tessera_state_rewind(lane->session, pattern, count) ? Py_NewRef(Py_None) : raise_last_error();
}

static PyMethodDef methods[] = {
    {"clone", (PyCFunction)session_clone, METH_NOARGS},
    {"state_names", (PyCFunction)session_state_names, METH_NOARGS},
    {"get_state", (PyCFunction)session_get_state, METH_VARARGS},
    {"set_state", (PyCFunction)session_set_state, METH_VARARGS},
    {"reset_state", (PyCFunction)session_reset_state, METH_VARARGS},
    {"state_length", (PyCFunction)session_state_length, METH_VARARGS},
    {"rewind_state", (PyCFunction)session_rewind_state, METH_VARARGS},
    {"run", (PyCFunction)(void (*)(void))session_run, METH_FASTCALL},
    {"inputs", (PyCFunction)session_inputs, METH_NOARGS},
    {"outputs", (PyCFunction)session_outputs, METH_NOARGS},
    {"metadata", (PyCFunction)session_metadata, METH_NOARGS},
    {"property", (PyCFunction)session_property, METH_VARARGS},
    {"save", (PyCFunction)session_save, METH_VARARGS},
    {"notes", (PyCFunction)session_notes, METH_NOARGS},
    {NULL},
};

static PyType_Slot slots[] = {{Py_tp_new, session_new}, {Py_tp_dealloc, session_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec session_spec = {
    .name = "tessera._core.Session", .basicsize = sizeof(Session), .flags = Py_TPFLAGS_DEFAULT, .slots = slots};
