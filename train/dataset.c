// Rows are converted as they are copied into a batch, so an array is never held a second time. Whatever could go wrong
// in that is looked for first, before the run has cost anything.
#include "train/dataset.h"

#include "frontend/files/tensor_file.h"
#include "ir/constant.h"
#include "ir/support/error.h"
#include "ir/support/files.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
    Column column;
    const Tensor *array;
    int64_t row_length;
} Attached;

struct Dataset {
    char *path;
    bool is_folder;
    GArray *arrays;    // NamedTensor; of a folder, those asked for so far
    GArray *columns;   // Attached
    int64_t rows;      // 0 until an array is asked for
    char *first;       // the array that settled that
    RowSource *source; // or NULL
    GArray *chosen;    // int64_t: the arrays' rows that are this dataset's, or NULL for all
    bool augments;
    uint64_t seed;
};

Dataset *dataset_open(const char *path, GError **error) {
    g_autoptr(Dataset) data = g_new(Dataset, 1);
    *data = (Dataset){g_strdup(path), g_file_test(path, G_FILE_TEST_IS_DIR),
                      .columns = g_array_new(false, false, sizeof(Attached))};
    g_autoptr(GBytes) file = data->is_folder ? NULL : read_file(path, error);
    if (data->is_folder)
        data->arrays = named_tensors_new();
    else if (file && !npz_recognise(file))
        fail(error, "%s is neither an .npz file nor a folder of .npy files", path);
    else if (file && !(data->arrays = npz_read(file, error)))
        g_prefix_error(error, "%s: ", path);
    return data->arrays ? g_steal_pointer(&data) : NULL;
}

Dataset *dataset_of_arrays(const char *name, GArray *arrays) {
    Dataset data = {g_strdup(name), false, g_array_ref(arrays), g_array_new(false, false, sizeof(Attached))};
    return g_memdup2(&data, sizeof data);
}

Dataset *dataset_of_source(const char *name, RowSource *source) {
    Dataset *data = dataset_of_arrays(name, source->others);
    data->source = source;
    return data;
}

// One row at random from each of so many equal runs. Where the rows are sorted by class, each class gives its share.
Dataset *dataset_hold_out(Dataset *data, double share, GError **error) {
    int64_t count = llround(share * (double)data->rows);
    if (count < 1 || count >= data->rows) {
        fail(error, "%s has %" PRId64 " examples, which is too few to hold out %g%%", data->path, data->rows,
             100 * share);
        return NULL;
    }
    Dataset *held = dataset_of_arrays(data->path, data->arrays);
    held->is_folder = data->is_folder;
    held->source = data->source;
    held->chosen = g_array_new(false, false, sizeof(int64_t));
    data->chosen = g_array_new(false, false, sizeof(int64_t));
    g_autoptr(GRand) random = g_rand_new_with_seed(0);
    for (int64_t run = 0, row = 0; run < count; run++) {
        int64_t end = (run + 1) * data->rows / count, taken = g_rand_int_range(random, (gint32)row, (gint32)end);
        for (; row < end; row++)
            g_array_append_val(row == taken ? held->chosen : data->chosen, row);
    }
    return held;
}

void dataset_augment(Dataset *data, uint64_t seed) {
    data->augments = true;
    data->seed = seed;
}

void dataset_free(Dataset *data) {
    g_clear_pointer(&data->chosen, g_array_unref);
    g_clear_pointer(&data->arrays, g_array_unref);
    g_array_unref(data->columns);
    g_free(data->first);
    g_free(data->path);
    g_free(data);
}

static const Tensor *map_array(Dataset *data, const char *name, GError **error) {
    g_autofree char *stem = npz_stored_name(name), *path = g_strdup_printf("%s/%s.npy", data->path, stem);
    g_autoptr(GBytes) file = read_file(path, error);
    g_autoptr(Tensor) tensor = file ? npy_read(file, error) : NULL;
    if (tensor)
        named_tensors_add(data->arrays, name, tensor);
    else if (file)
        g_prefix_error(error, "%s: ", path);
    return tensor;
}

static const Tensor *find_array(Dataset *data, const char *name, GError **error) {
    if (data->source && g_str_equal(data->source->name, name))
        return &data->source->array;
    g_autofree const char **names = g_new0(const char *, data->arrays->len + 1);
    for (guint i = 0; i < data->arrays->len; i++) {
        const NamedTensor *array = &g_array_index(data->arrays, NamedTensor, i);
        if (g_str_equal(names[i] = array->name, name))
            return array->tensor;
    }
    if (data->is_folder)
        return map_array(data, name, error);
    g_autofree char *list = g_strjoinv(", ", (char **)names);
    fail(error, "%s has no array '%s'%s; it has: %s", data->path, name, did_you_mean(name, names), list);
    return NULL;
}

static bool check_rows(Dataset *data, const char *name, const Type *type, GError **error) {
    if (type->rank == 0 || type->dims[0] == 0 || type->dims[0] > INT32_MAX)
        return fail(error, "%s: the array '%s' is %s, but its first axis must count from 1 to %d examples", data->path,
                    name, type_text(type).text, INT32_MAX);
    if (!data->first) {
        data->first = g_strdup(name);
        data->rows = type->dims[0];
    }
    return type->dims[0] == data->rows || fail(error, "%s: the array '%s' has %" PRId64 " rows, but '%s' has %" PRId64,
                                               data->path, name, type->dims[0], data->first, data->rows);
}

const Tensor *dataset_array(Dataset *data, const char *name, GError **error) {
    const Tensor *array = find_array(data, name, error);
    return array && check_rows(data, name, &array->type, error) ? array : NULL;
}

int64_t dataset_rows(const Dataset *data) {
    return data->chosen ? data->chosen->len : data->rows;
}

// In the arrays.
static int64_t row_of(const Dataset *data, int64_t visit) {
    int64_t row = visit % dataset_rows(data);
    return data->chosen ? g_array_index(data->chosen, int64_t, row) : row;
}

static bool is_made(const Dataset *data, const Tensor *array) {
    return data->source && array == &data->source->array;
}

// What is wrong with an element, or NULL.
static char *element_fault(const Column *column, DType from, const void *element) {
    DType to = column->batch->type.dtype;
    double number = element_to_double(from, element);
    if (column->labels.ignores && number == (double)column->labels.ignored)
        return NULL;
    if (column->classes && !(number >= 0 && number < (double)column->classes && number == floor(number)))
        return g_strdup_printf("the label %.17g is out of range: the model has the classes 0 to %" PRId64 "%s", number,
                               column->classes - 1, number < 0 ? "; --ignore-label passes over one" : "");
    if (column->probabilities && !(number >= 0 && number <= 1))
        return g_strdup_printf("%g is out of range: the loss takes targets from 0 to 1", number);
    Scalar stored;
    scalar_store(to, &stored, scalar_convert(from, to, scalar_load(from, element)));
    if (!dtype_is_float(to) && element_to_double(to, &stored) != number)
        return g_strdup_printf("%.17g does not fit the input's type, %s", number, dtype_name(to));
    return NULL;
}

static bool check_elements(const Dataset *data, const Attached *a, GError **error) {
    DType from = a->array->type.dtype, to = a->column.batch->type.dtype;
    if (!a->column.classes && !a->column.probabilities && (from == to || dtype_is_float(to)))
        return true;
    for (int64_t i = 0; i < data->rows * a->row_length; i++) {
        g_autofree char *fault = element_fault(&a->column, from, (const char *)a->array->data + i * dtype_size(from));
        if (fault)
            return fail(error, "%s: array '%s', row %" PRId64 ": %s", data->path, a->column.name, i / a->row_length,
                        fault);
    }
    return true;
}

bool dataset_attach(Dataset *data, const Column *column, GPtrArray *notes, GError **error) {
    const Tensor *array = dataset_array(data, column->name, error);
    if (!array)
        return false;
    Type found = array->type, wanted = column->batch->type;
    wanted.dims[0] = data->rows;
    bool fits = column->is_target ? same_but_for_unit_axes(type_dims(&found), type_dims(&wanted))
                                  : type_same_shape(&found, &wanted);
    if (!fits || (is_made(data, array) && found.dtype != wanted.dtype) ||
        (dtype_kind(found.dtype) | dtype_kind(wanted.dtype)) & (KIND_STRING | KIND_COMPLEX))
        return fail(error, "%s: the array '%s' is %s, expected numbers of %s", data->path, column->name,
                    type_text(&found).text, type_text(&wanted).text);
    if (found.dtype != wanted.dtype)
        g_ptr_array_add(notes, g_strdup_printf("%s: the array '%s' is converted from %s to %s", data->path,
                                               column->name, dtype_name(found.dtype), dtype_name(wanted.dtype)));
    Attached attached = {*column, array, type_count(&found) / data->rows};
    g_array_append_val(data->columns, attached);
    return check_elements(data, &attached, error);
}

static void copy_row(DType from, const void *source, DType to, void *target, int64_t length) {
    int from_size = dtype_size(from), to_size = dtype_size(to);
    if (from == to)
        memcpy(target, source, length * to_size);
    else if (from == DT_F64 && to == DT_F32)
        for (int64_t i = 0; i < length; i++)
            ((float *)target)[i] = (float)((const double *)source)[i];
    else if (from == DT_U8 && to == DT_F32)
        for (int64_t i = 0; i < length; i++)
            ((float *)target)[i] = ((const uint8_t *)source)[i];
    else
        for (int64_t i = 0; i < length; i++)
            scalar_store(to, (char *)target + i * to_size,
                         scalar_convert(from, to, scalar_load(from, (const char *)source + i * from_size)));
}

static Example *list_examples(const Dataset *data, const int64_t *visits, int64_t count) {
    Example *examples = g_new(Example, count);
    for (int64_t i = 0; i < count; i++) {
        uint64_t origin[] = {data->seed, visits[i]};
        examples[i] =
            (Example){row_of(data, visits[i]), data->augments ? key_of_bytes(origin, sizeof origin).low | 1 : 0};
    }
    return examples;
}

bool dataset_fill(const Dataset *data, const int64_t *visits, int64_t count, GError **error) {
    g_autofree Example *examples = list_examples(data, visits, count);
    for (guint c = 0; c < data->columns->len; c++) {
        const Attached *a = &g_array_index(data->columns, Attached, c);
        const Tensor *batch = a->column.batch;
        DType from = a->array->type.dtype, to = batch->type.dtype;
        if (is_made(data, a->array) && !data->source->fill(data->source, examples, count, batch->data, error))
            return false;
        for (int64_t i = 0; !is_made(data, a->array) && i < count; i++)
            copy_row(from, (const char *)a->array->data + examples[i].row * a->row_length * dtype_size(from), to,
                     (char *)batch->data + i * a->row_length * dtype_size(to), a->row_length);
    }
    return true;
}

void dataset_expect(const Dataset *data, const int64_t *visits, int64_t count) {
    g_autofree Example *examples = data->source ? list_examples(data, visits, count) : NULL;
    if (examples)
        data->source->expect(data->source, examples, count);
}

// The element `index` of the visits' rows, laid end to end.
static double element_at(const Dataset *data, const Attached *a, const int64_t *visits, int64_t index) {
    return tensor_double(a->array, row_of(data, visits[index / a->row_length]) * a->row_length + index % a->row_length);
}

double dataset_mean_label_weight(const Dataset *data, const int64_t *visits, int64_t count) {
    const Attached *a = &g_array_index(data->columns, Attached, 0);
    while (!a->column.is_target)
        a++;
    double sum = 0;
    for (int64_t i = 0; i < count * a->row_length; i++)
        sum += label_weight(&a->column.labels, (int64_t)element_at(data, a, visits, i));
    return sum / (double)(count * a->row_length);
}

char *dataset_find_non_finite(const Dataset *data, const int64_t *visits, int64_t count) {
    for (guint c = 0; c < data->columns->len; c++) {
        const Attached *a = &g_array_index(data->columns, Attached, c);
        for (int64_t i = 0; !is_made(data, a->array) && i < count * a->row_length; i++) {
            double number = element_at(data, a, visits, i);
            if (!isfinite(number))
                return g_strdup_printf("array '%s', row %" PRId64 ", holds %g", a->column.name,
                                       row_of(data, visits[i / a->row_length]), number);
        }
    }
    return NULL;
}
