#include "tests/support/training.h"

#include "frontend/model/model.h"
#include "ir/support/files.h"
#include "tests/support/onnx_text.h"

#include <jansson.h>

const double *numbers(uint32_t seed, int64_t count) {
    static GPtrArray *kept;
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    double *values = g_new(double, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)g_rand_double_range(random, -1, 1);
    g_ptr_array_add(kept = kept ? kept : g_ptr_array_new(), values);
    return values;
}

const char *initializer(const char *name, Dims dims, const double *values) {
    g_autoptr(Tensor) tensor = tensor_of(DT_F32, dims, values ? values : numbers(g_str_hash(name), dims_product(dims)));
    for (int64_t i = 0; !values && i < dims_product(dims); i++)
        tensor_set_double(tensor, i, tensor_double(tensor, i) / 2);
    g_autofree char *elements = tensor_as_text(tensor), *text = g_strdup_printf("%s = %s; ", name, elements);
    return g_intern_string(text);
}

void save_array(const char *folder, const char *name, DType dtype, Dims dims, const double *values) {
    g_autofree char *path = g_strdup_printf("%s/%s.npy", folder, name);
    g_mkdir_with_parents(folder, 0700);
    save_npy(path, dtype, dims, values);
}

void write_classifier(int rows, const char *between) {
    g_autofree char *graph =
        g_strconcat("(x: f32[N,6]) -> (y: f32[N,3]) { ", initializer("first.w", DIMS(6, 8), NULL),
                    initializer("first.b", DIMS(8), NULL), initializer("second.w", DIMS(8, 3), NULL),
                    "h = Gemm(x, first.w, first.b); ", between, " y = MatMul(g, second.w); }", NULL);
    write_model("m.onnx", graph);
    const double *x = numbers(1, (int64_t)rows * 6);
    g_autofree double *labels = g_new(double, rows);
    for (int64_t i = 0; i < rows; i++)
        labels[i] = (x[6 * i] > 0) + (x[6 * i + 1] > 0);
    save_array("data", "x", DT_F32, DIMS(rows, 6), x);
    save_array("data", "target", DT_I64, DIMS(rows), labels);
}

GArray *logged(const char *path, const char *key) {
    g_autofree char *text = NULL;
    ck_assert(g_file_get_contents(path, &text, NULL, NULL));
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    GArray *figures = g_array_new(false, false, sizeof(double));
    for (char **line = lines; *line && **line; line++) {
        json_auto_t *row = json_loads(*line, 0, NULL);
        ck_assert_msg(row, "not JSON: %s", *line);
        if (json_object_get(row, key))
            g_array_append_vals(figures, &(double){json_number_value(json_object_get(row, key))}, 1);
    }
    return figures;
}

void assert_same_curve(const char *log, const char *other, double tolerance) {
    g_autoptr(GArray) first = logged(log, "loss"), second = logged(other, "loss");
    ck_assert(first->len > 1 && first->len == second->len);
    for (guint i = 0; i < first->len; i++)
        ck_assert_double_eq_tol(figure(first, i), figure(second, i), tolerance);
}

Tensor *read_initializer(const char *path, const char *name) {
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) file = read_file(path, &error);
    g_autoptr(OnnxModel) model = file ? model_load(file, path, &error) : NULL;
    Tensor *tensor = model ? model_initializer(model, model_find(model, name), &error) : NULL;
    assert_no_error(error);
    return tensor_ref(tensor);
}
