#include "frontend/files/tensor_file.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool admit_shape(G_GNUC_UNUSED const char *name, const Type *type, const void *declared, GError **error) {
    return !declared || value_info_check_shape(declared, type, error);
}

static Tensor *only_array(GBytes *file, const ValueInfo *declared, GError **error) {
    g_autoptr(GArray) arrays = npz_read_admitted(file, admit_shape, declared, error);
    if (arrays && arrays->len == 1)
        return tensor_ref(g_array_index(arrays, NamedTensor, 0).tensor);
    if (arrays)
        fail(error, "the .npz file holds %u arrays, where one is wanted", arrays->len);
    return NULL;
}

static Tensor *array_ending_in(const GArray *arrays, const char *suffix) {
    for (guint i = 0; i < arrays->len; i++)
        if (g_str_has_suffix(g_array_index(arrays, NamedTensor, i).name, suffix))
            return g_array_index(arrays, NamedTensor, i).tensor;
    return NULL;
}

static bool read_maps(GBytes *file, RunValue *run_value, GError **error) {
    g_autoptr(GArray) arrays = npz_read(file, error);
    if (!arrays)
        return false;
    Tensor *keys = array_ending_in(arrays, "keys"), *values = array_ending_in(arrays, "values");
    return keys && values && arrays->len == MAP_TENSORS
               ? run_value_of_maps(keys, values, run_value, error)
               : fail(error, "a map is read from an .npz file of two arrays, named keys and values");
}

static bool is_pickle(GBytes *file) {
    size_t size;
    const uint8_t *bytes = g_bytes_get_data(file, &size);
    return size > 2 && bytes[0] == 0x80 && bytes[1] >= 2 && bytes[1] <= 5 && bytes[size - 1] == '.';
}

bool run_value_from_file(GBytes *file, const ValueInfo *declared, RunValue *run_value, GError **error) {
    if (is_pickle(file))
        return fail(error, "this is a Python pickle, and reading one can run any code; save the array with numpy.save");
    if (!npy_recognise(file) && !npz_recognise(file)) {
        if (run_value_from_proto(file, declared, run_value, NULL, error))
            return true;
        g_prefix_error(error, "it is not an .npy or .npz file, and as a .pb file: ");
        return false;
    }
    if (declared && declared->key_dtype != DT_NONE && npz_recognise(file))
        return read_maps(file, run_value, error);
    Tensor *tensor = npy_recognise(file) ? npy_read(file, error) : only_array(file, declared, error);
    if (tensor)
        *run_value = run_value_of_tensor(tensor);
    return tensor != NULL;
}

// x87 and AArch64 long doubles hold every 64-bit integer exactly.
static long double exact_value(DType dtype, Scalar value) {
    if (dtype_is_float(dtype))
        return value.f;
    return dtype_kind(dtype) == KIND_SIGNED ? (long double)value.i : (long double)value.u;
}

// False if the value changes by more than the rounding of one floating number to another.
static bool store_converted(DType from, Scalar value, DType to, void *element) {
    scalar_store(to, element, scalar_convert(from, to, value));
    long double before = exact_value(from, value), after = exact_value(to, scalar_load(to, element));
    return dtype_is_float(from) && dtype_is_float(to) ? isfinite(after) || !isfinite(before) : before == after;
}

static bool parse_element(char *word, DType dtype, void *element) {
    if (dtype == DT_STRING) {
        *(uint32_t *)element = string_element(word);
        return true;
    }
    g_strstrip(word);
    Scalar value;
    if (dtype_kind(dtype) == KIND_COMPLEX)
        return false;
    if (!g_ascii_strcasecmp(word, "true") || !g_ascii_strcasecmp(word, "false"))
        return store_converted(DT_I64, (Scalar){.i = g_ascii_tolower(word[0]) == 't'}, dtype, element);
    if (!dtype_is_float(dtype) && g_ascii_string_to_signed(word, 10, INT64_MIN, INT64_MAX, &value.i, NULL))
        return store_converted(DT_I64, value, dtype, element);
    if (!dtype_is_float(dtype) && g_ascii_string_to_unsigned(word, 10, 0, UINT64_MAX, &value.u, NULL))
        return store_converted(DT_U64, value, dtype, element);
    char *end;
    value.f = g_ascii_strtod(word, &end);
    return end != word && !*end && store_converted(DT_F64, value, dtype, element);
}

static bool type_for_count(const ValueInfo *declared, int64_t count, Type *type, GError **error) {
    *type = declared->ranked ? declared->type : type_make(declared->type.dtype, DIMS(-1));
    int last_open = -1;
    for (int axis = 0; axis < type->rank; axis++) {
        if (type->dims[axis] < 0) {
            type->dims[axis] = 1;
            last_open = axis;
        }
    }
    if (last_open >= 0)
        type->dims[last_open] = count / MAX(dims_product(type_dims(type)), 1);
    g_autofree char *wanted = value_info_text(declared);
    return dims_product(type_dims(type)) == count ||
           fail(error, "%" PRId64 " value%s cannot fill %s", count, count == 1 ? "" : "s", wanted);
}

Tensor *tensor_from_text(const char *text, const ValueInfo *declared, GError **error) {
    g_auto(GStrv) words = g_strsplit(text, ",", -1);
    Type type;
    g_autoptr(Tensor) tensor =
        type_for_count(declared, g_strv_length(words), &type, error) ? tensor_new(&type, error) : NULL;
    for (int64_t i = 0; tensor && words[i]; i++) {
        if (!parse_element(words[i], type.dtype, (char *)tensor->data + i * dtype_size(type.dtype))) {
            fail(error, "'%s' is not a value of type %s", words[i], dtype_name(type.dtype));
            return NULL;
        }
    }
    return g_steal_pointer(&tensor);
}

Tensor *tensor_convert(Tensor *tensor, DType dtype, GError **error) {
    DType from = tensor->type.dtype;
    if (from == dtype)
        return tensor_ref(tensor);
    if ((dtype_kind(from) | dtype_kind(dtype)) & (KIND_STRING | KIND_COMPLEX)) {
        fail(error, "%s cannot be converted to %s", dtype_name(from), dtype_name(dtype));
        return NULL;
    }
    Type type = type_make(dtype, type_dims(&tensor->type));
    g_autoptr(Tensor) converted = tensor_new(&type, error);
    for (int64_t i = 0, count = converted ? type_count(&type) : 0; i < count; i++) {
        Scalar value = scalar_load(from, (const char *)tensor->data + i * dtype_size(from));
        if (!store_converted(from, value, dtype, (char *)converted->data + i * dtype_size(dtype))) {
            fail(error, "element %" PRId64 " is %.*Lg, which would change in the conversion from %s to %s", i,
                 dtype_is_float(from) ? 9 : 20, exact_value(from, value), dtype_name(from), dtype_name(dtype));
            return NULL;
        }
    }
    return g_steal_pointer(&converted);
}

bool run_value_convert(RunValue *run_value, const ValueInfo *declared, GPtrArray *notes, GError **error) {
    DType dtype = declared->type.dtype;
    Tensor **tensor =
        run_value_has_keys(run_value) ? (Tensor **)&run_value->items->pdata[MAP_VALUES] : &run_value->tensor;
    if (!*tensor || dtype == DT_NONE || (*tensor)->type.dtype == dtype)
        return true;
    Tensor *converted = tensor_convert(*tensor, dtype, error);
    if (!converted)
        return false;
    g_ptr_array_add(notes, g_strdup_printf("input '%s' was converted from %s to %s", declared->name,
                                           dtype_name((*tensor)->type.dtype), dtype_name(dtype)));
    tensor_unref(*tensor);
    *tensor = converted;
    return true;
}
