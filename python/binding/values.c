// Between Python's objects and the library's values. A dense array of a common type passes straight through;
// tessera/_values.py puts anything else into a normal form first.
#include "python/binding/binding.h"

// From NumPy and tessera/_values.py.
static PyObject *ndarray, *plain_numbers, *dtypes, *normal_form, *array_of_strings;
static PyObject *dtype_attribute, *memory_type;

// What a result's array has as its base.
typedef struct {
    PyObject header;
    TesseraValue *value;
} Memory;

static int memory_get_buffer(PyObject *self, Py_buffer *view, int flags) {
    TesseraArray array = tessera_value_array(((Memory *)self)->value);
    return PyBuffer_FillInfo(view, self, (void *)array.data, (Py_ssize_t)tessera_array_bytes(&array), false, flags);
}

static void memory_free(PyObject *self) {
    tessera_value_free(((Memory *)self)->value);
    free_instance(self);
}

bool values_init(void) {
    static PyType_Slot slots[] = {{Py_bf_getbuffer, memory_get_buffer}, {Py_tp_dealloc, memory_free}, {0}};
    static PyType_Spec spec = {.name = "tessera._core.Memory",
                               .basicsize = sizeof(Memory),
                               .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                               .slots = slots};
    g_autoptr(PyObject) numpy = PyImport_ImportModule("numpy");
    g_autoptr(PyObject) helpers = numpy ? PyImport_ImportModule("tessera._values") : NULL;
    return helpers && (ndarray = PyObject_GetAttrString(numpy, "ndarray")) &&
           (plain_numbers = PyObject_GetAttrString(helpers, "PLAIN_NUMBERS")) &&
           (dtypes = PyObject_GetAttrString(helpers, "DTYPES")) &&
           (normal_form = PyObject_GetAttrString(helpers, "normal_form")) &&
           (array_of_strings = PyObject_GetAttrString(helpers, "array_of_strings")) &&
           (dtype_attribute = PyUnicode_InternFromString("dtype")) && (memory_type = PyType_FromSpec(&spec));
}

static TesseraValue *checked(TesseraValue *value) {
    if (!value)
        raise_last_error();
    return value;
}

// Fails for an array that is not dense. An ndarray's memory stays put while there is a reference to it.
static bool describe_array(PyObject *object, int dtype, TesseraArray *array) {
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_ND) < 0)
        return false;
    *array = (TesseraArray){.dtype = dtype, .rank = view.ndim, .data = view.buf};
    for (int axis = 0; axis < MIN(view.ndim, TESSERA_TENSOR_MAX_RANK); axis++)
        array->dims[axis] = view.shape[axis];
    PyBuffer_Release(&view);
    return true;
}

// NULL, with no exception, if the object is anything but a dense, aligned array of a plain type.
static TesseraValue *value_from_plain_array(PyObject *object) {
    if ((PyObject *)Py_TYPE(object) != ndarray)
        return NULL;
    g_autoptr(PyObject) dtype = PyObject_GetAttr(object, dtype_attribute);
    PyObject *number = dtype ? PyDict_GetItem(plain_numbers, dtype) : NULL;
    TesseraArray array;
    if (number && describe_array(object, (int)PyLong_AsLong(number), &array))
        return tessera_value_of_array(&array);
    PyErr_Clear();
    return NULL;
}

static TesseraValue *value_from_strings(const TesseraArray *shape, PyObject *strings) {
    Py_ssize_t count = PyList_Size(strings);
    g_autofree const char **texts = g_new(const char *, count + 1);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = PyList_GetItem(strings, i);
        if (!(texts[i] = PyUnicode_CheckExact(item) ? PyUnicode_AsUTF8AndSize(item, NULL) : PyBytes_AsString(item)))
            return NULL;
    }
    return checked(tessera_value_of_strings(shape->rank, shape->dims, texts));
}

static TesseraValue *value_from_normal_form(PyObject *form);

static TesseraValue *value_from_maps(PyObject *form) {
    TesseraValue *keys = value_from_normal_form(PyDict_GetItemString(form, "keys"));
    TesseraValue *values = keys ? value_from_normal_form(PyDict_GetItemString(form, "values")) : NULL;
    TesseraValue *maps = values ? checked(tessera_value_of_map(keys, values)) : NULL;
    tessera_value_free(keys);
    tessera_value_free(values);
    return maps;
}

static TesseraValue *value_from_normal_form(PyObject *form) {
    if (PyDict_Check(form))
        return value_from_maps(form);
    if (form == Py_None)
        return tessera_value_of_nothing();
    if (PyList_Check(form)) {
        TesseraValue *sequence = tessera_value_of_sequence();
        for (Py_ssize_t i = 0; sequence && i < PyList_Size(form); i++) {
            TesseraValue *item = value_from_normal_form(PyList_GetItem(form, i));
            if (!item || !tessera_value_append(sequence, item))
                g_clear_pointer(&sequence, tessera_value_free);
            tessera_value_free(item);
        }
        return checked(sequence);
    }
    int dtype;
    PyObject *elements, *strings = NULL;
    TesseraArray array;
    if (!PyArg_ParseTuple(form, "iO|O!", &dtype, &elements, &PyList_Type, &strings) ||
        !describe_array(elements, dtype, &array))
        return NULL;
    return strings ? value_from_strings(&array, strings) : checked(tessera_value_of_array(&array));
}

TesseraValue *value_from_python(PyObject *object, const TesseraDeclaration *declaration, PyObject **keep) {
    TesseraValue *value = value_from_plain_array(object);
    if (value) {
        *keep = Py_NewRef(object);
        return value;
    }
    *keep = PyObject_CallFunction(normal_form, "ONiii", object, text_to_python(declaration->name), declaration->kind,
                                  declaration->tensor.dtype, declaration->key_dtype);
    return *keep ? value_from_normal_form(*keep) : NULL;
}

// Equal texts have one address, and labels repeat, so a recent one is not decoded again.
static PyObject *strings_to_python(const TesseraValue *value, PyObject *shape) {
    enum { RECENT = 251 };
    struct {
        const char *text;
        PyObject *object; // the list keeps it
    } recent[RECENT] = {0};
    g_autoptr(PyObject) list = PyList_New(0);
    const char *text;
    for (int64_t i = 0; list && (text = tessera_value_string(value, i)); i++) {
        typeof(&*recent) known = &recent[(uintptr_t)text % RECENT];
        g_autoptr(PyObject) item = known->text == text
                                       ? Py_NewRef(known->object)
                                       : PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
        if (!item || PyList_Append(list, item) < 0)
            return NULL;
        known->text = text;
        known->object = item;
    }
    return list ? PyObject_CallFunctionObjArgs(array_of_strings, list, shape, NULL) : NULL;
}

// The value is set to NULL once an array has taken it.
static PyObject *tensor_to_python(TesseraValue **value) {
    TesseraArray array = tessera_value_array(*value);
    g_autoptr(PyObject) shape = PyTuple_New(array.rank);
    for (int axis = 0; shape && axis < array.rank; axis++) {
        PyObject *size = PyLong_FromLongLong(array.dims[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size) < 0)
            return NULL;
    }
    if (!shape)
        return NULL;
    if (array.dtype == TESSERA_STRING)
        return strings_to_python(*value, shape);
    g_autoptr(PyObject) number = PyLong_FromLong(array.dtype);
    g_autoptr(PyObject) dtype = PyObject_GetItem(dtypes, number);
    g_autoptr(PyObject) memory = dtype ? (PyObject *)PyObject_New(Memory, (PyTypeObject *)memory_type) : NULL;
    if (!memory)
        return NULL;
    ((Memory *)memory)->value = g_steal_pointer(value);
    return PyObject_CallFunctionObjArgs(ndarray, shape, dtype, memory, NULL);
}

static PyObject *sequence_to_python(const TesseraValue *sequence) {
    g_autoptr(PyObject) list = PyList_New(tessera_value_length(sequence));
    for (int i = 0; list && i < tessera_value_length(sequence); i++) {
        PyObject *item = value_to_python(tessera_value_item(sequence, i));
        if (!item || PyList_SetItem(list, i, item) < 0)
            return NULL;
    }
    return g_steal_pointer(&list);
}

// Takes the value, and gives its elements as a flat list.
static PyObject *elements_to_python(TesseraValue *tensor) {
    g_autoptr(PyObject) array = value_to_python(tensor);
    g_autoptr(PyObject) flat = array ? PyObject_CallMethod(array, "ravel", NULL) : NULL;
    return flat ? PyObject_CallMethod(flat, "tolist", NULL) : NULL;
}

static PyObject *dict_of_row(PyObject *keys, PyObject *values, Py_ssize_t row) {
    g_autoptr(PyObject) dict = PyDict_New();
    for (Py_ssize_t i = 0, count = PyList_Size(keys); dict && i < count; i++)
        if (PyDict_SetItem(dict, PyList_GetItem(keys, i), PyList_GetItem(values, row * count + i)) < 0)
            return NULL;
    return g_steal_pointer(&dict);
}

static PyObject *maps_to_python(const TesseraValue *maps) {
    g_autoptr(PyObject) keys = elements_to_python(tessera_value_map_keys(maps));
    g_autoptr(PyObject) values = keys ? elements_to_python(tessera_value_map_values(maps)) : NULL;
    if (!values)
        return NULL;
    if (tessera_value_kind(maps) == TESSERA_MAP)
        return dict_of_row(keys, values, 0);
    int count = tessera_value_length(maps);
    g_autoptr(PyObject) list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *dict = dict_of_row(keys, values, i);
        if (!dict || PyList_SetItem(list, i, dict) < 0)
            return NULL;
    }
    return g_steal_pointer(&list);
}

PyObject *value_to_python(TesseraValue *value) {
    PyObject *object = NULL;
    switch (tessera_value_kind(value)) {
    case TESSERA_TENSOR: object = tensor_to_python(&value); break;
    case TESSERA_SEQUENCE: object = sequence_to_python(value); break;
    case TESSERA_MAP:
    case TESSERA_MAP_SEQUENCE: object = maps_to_python(value); break;
    case TESSERA_NOTHING: object = Py_NewRef(Py_None); break;
    }
    tessera_value_free(value);
    return object;
}

Slots slots_new(int count) {
    void **room = g_new0(void *, 2 * (size_t)count + 1);
    return (Slots){count, (TesseraValue **)room, (PyObject **)room + count};
}

void slots_clear(Slots *slots) {
    for (int i = 0; i < slots->count; i++) {
        tessera_value_free(slots->values[i]);
        Py_XDECREF(slots->objects[i]);
    }
    g_free((void *)slots->values);
}
