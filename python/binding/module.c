// The module, its exceptions, and texts.
#include "python/binding/binding.h"

PyObject *error_type, *usage_error_type;

PyObject *text_to_python(const char *text) {
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace") : Py_NewRef(Py_None);
}

PyObject *raise_last_error(void) {
    g_autoptr(PyObject) message = PyErr_Occurred() ? NULL : text_to_python(tessera_error());
    if (message)
        PyErr_SetObject(tessera_error_is_usage() ? usage_error_type : error_type, message);
    return NULL;
}

PyObject *take_text(char *text) {
    PyObject *object = text ? text_to_python(text) : raise_last_error();
    free(text);
    return object;
}

bool set_each(PyObject *pairs, bool (*set)(void *options, const char *name, const char *value), void *options) {
    for (Py_ssize_t i = 0; i < PyList_Size(pairs); i++) {
        const char *name, *value;
        if (!PyArg_ParseTuple(PyList_GetItem(pairs, i), "sz", &name, &value))
            return false;
        if (!set(options, name, value))
            return raise_last_error();
    }
    return !PyErr_Occurred();
}

void free_instance(PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static bool add_errors(PyObject *module) {
    error_type = PyErr_NewExceptionWithDoc("tessera.Error", "A model, a file or an input was refused.",
                                           PyExc_RuntimeError, NULL);
    g_autoptr(PyObject) bases = error_type ? PyTuple_Pack(2, error_type, PyExc_ValueError) : NULL;
    if (bases)
        usage_error_type = PyErr_NewExceptionWithDoc("tessera.UsageError", "A call was made wrongly.", bases, NULL);
    return usage_error_type && PyModule_AddObjectRef(module, "Error", error_type) == 0 &&
           PyModule_AddObjectRef(module, "UsageError", usage_error_type) == 0;
}

static bool add_type(PyObject *module, PyType_Spec *spec) {
    g_autoptr(PyObject) type = PyType_FromSpec(spec);
    return type && PyModule_AddType(module, (PyTypeObject *)type) == 0;
}

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tessera._core", .m_size = -1};
    g_autoptr(PyObject) module = PyModule_Create(&definition);
    bool ready = module && add_errors(module) && values_init() && watch_forks() && add_type(module, &session_spec) &&
                 add_type(module, &trainer_spec) &&
                 PyModule_AddStringConstant(module, "version", tessera_version()) == 0;
    return ready ? g_steal_pointer(&module) : NULL;
}
