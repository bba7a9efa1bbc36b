// A trainer. Its calls release the GIL, and tessera/_trainer.py sees that they come one at a time.
#include "python/binding/binding.h"

typedef struct {
    PyObject header;
    TesseraSession *session; // the trainer's
    TesseraTrainer *trainer;
} Trainer;

static bool add_setting(void *settings, const char *name, const char *value) {
    g_array_append_vals(settings, &(TesseraSetting){name, value}, 1);
    return true;
}

static PyObject *trainer_new(PyTypeObject *type, PyObject *arguments, G_GNUC_UNUSED PyObject *keywords) {
    PyObject *path, *contents, *options, *training_options;
    g_autoptr(GArray) settings = g_array_new(false, false, sizeof(TesseraSetting));
    if (!PyArg_ParseTuple(arguments, "OOOO", &path, &contents, &options, &training_options) ||
        !set_each(training_options, add_setting, settings))
        return NULL;
    g_autoptr(PyObject) object = PyType_GenericAlloc(type, 0);
    Trainer *self = (Trainer *)object;
    if (!self || !(self->session = open_model(path, contents, options)))
        return NULL;
    self->trainer = tessera_trainer_new(self->session, (const TesseraSetting *)settings->data, (int)settings->len);
    return self->trainer ? g_steal_pointer(&object) : raise_last_error();
}

static void trainer_free(Trainer *self) {
    tessera_trainer_free(self->trainer);
    free_instance(&self->header);
}

// `pairs` is a list of a name and an array each. Returns the loss and the accuracy.
static PyObject *feed(Trainer *self, PyObject *pairs, bool learns) {
    Py_ssize_t count = PyList_Size(pairs);
    if (count < 0)
        return NULL;
    g_auto(Slots) arrays = slots_new((int)count);
    g_autofree TesseraNamedValue *batch = g_new0(TesseraNamedValue, count + 1);
    for (int i = 0; i < count; i++) {
        PyObject *array;
        if (!PyArg_ParseTuple(PyList_GetItem(pairs, i), "sO", &batch[i].name, &array))
            return NULL;
        TesseraDeclaration any_tensor = {batch[i].name, TESSERA_TENSOR};
        if (!(batch[i].value = arrays.values[i] = value_from_python(array, &any_tensor, &arrays.objects[i])))
            return NULL;
    }
    double loss, accuracy = NAN;
    PyThreadState *thread = PyEval_SaveThread();
    bool done = learns ? tessera_trainer_step(self->trainer, batch, (int)count, &loss)
                       : tessera_trainer_evaluate(self->trainer, batch, (int)count, &loss, &accuracy);
    PyEval_RestoreThread(thread);
    return done ? Py_BuildValue("dd", loss, accuracy) : raise_last_error();
}

static PyObject *trainer_step(Trainer *self, PyObject *pairs) {
    return feed(self, pairs, true);
}

static PyObject *trainer_evaluate(Trainer *self, PyObject *pairs) {
    return feed(self, pairs, false);
}

static PyObject *with_file(Trainer *self, PyObject *arguments, bool (*call)(TesseraTrainer *, const char *)) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool done = call(self->trainer, path);
    PyEval_RestoreThread(thread);
    return done ? Py_NewRef(Py_None) : raise_last_error();
}

static PyObject *trainer_save_checkpoint(Trainer *self, PyObject *arguments) {
    return with_file(self, arguments, tessera_trainer_save_checkpoint);
}

static PyObject *trainer_load_checkpoint(Trainer *self, PyObject *arguments) {
    return with_file(self, arguments, tessera_trainer_load_checkpoint);
}

static PyObject *trainer_save_model(Trainer *self, PyObject *arguments) {
    return with_file(self, arguments, tessera_trainer_save_model);
}

static PyObject *trainer_set_rate(Trainer *self, PyObject *arguments) {
    double rate;
    if (!PyArg_ParseTuple(arguments, "d", &rate))
        return NULL;
    return tessera_trainer_set_rate(self->trainer, rate) ? Py_NewRef(Py_None) : raise_last_error();
}

static PyObject *trainer_steps(Trainer *self, G_GNUC_UNUSED PyObject *none) {
    return PyLong_FromLongLong(tessera_trainer_steps(self->trainer));
}

static PyObject *trainer_inputs(Trainer *self, G_GNUC_UNUSED PyObject *none) {
    return list_declarations(self->session, tessera_input_declaration);
}

static PyObject *trainer_notes(Trainer *self, G_GNUC_UNUSED PyObject *none) {
    return take_text(tessera_take_notes(self->session));
}

static PyObject *option_names(G_GNUC_UNUSED PyObject *self, G_GNUC_UNUSED PyObject *none) {
    g_autoptr(PyObject) names = PyList_New(0);
    for (int i = 0; names && tessera_training_option(i); i++) {
        g_autoptr(PyObject) name = text_to_python(tessera_training_option(i));
        if (!name || PyList_Append(names, name) < 0)
            return NULL;
    }
    return g_steal_pointer(&names);
}

static PyMethodDef methods[] = {
    {"step", (PyCFunction)trainer_step, METH_O},
    {"evaluate", (PyCFunction)trainer_evaluate, METH_O},
    {"save_checkpoint", (PyCFunction)trainer_save_checkpoint, METH_VARARGS},
    {"load_checkpoint", (PyCFunction)trainer_load_checkpoint, METH_VARARGS},
    {"save_model", (PyCFunction)trainer_save_model, METH_VARARGS},
    {"set_rate", (PyCFunction)trainer_set_rate, METH_VARARGS},
    {"steps", (PyCFunction)trainer_steps, METH_NOARGS},
    {"inputs", (PyCFunction)trainer_inputs, METH_NOARGS},
    {"notes", (PyCFunction)trainer_notes, METH_NOARGS},
    {"option_names", option_names, METH_NOARGS | METH_STATIC},
    {NULL},
};

static PyType_Slot slots[] = {{Py_tp_new, trainer_new}, {Py_tp_dealloc, trainer_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec trainer_spec = {
    .name = "tessera._core.Trainer", .basicsize = sizeof(Trainer), .flags = Py_TPFLAGS_DEFAULT, .slots = slots};
