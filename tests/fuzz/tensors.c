// Fuzzes .npy, .npz and .pb files, and elements that are given as text. What can be read must convert or be refused,
// and must survive being saved as .npy.
#include "frontend/files/tensor_file.h"
#include "tests/fuzz/fuzz.h"

static void check_tensor(Tensor *tensor, GRand *choices) {
    g_autoptr(GError) error = NULL;
    g_autoptr(Tensor) converted = tensor_convert(tensor, g_rand_int_range(choices, 1, DT_COUNT), &error);
    check_outcome(converted, error);
    g_autoptr(GBytes) saved = npy_write(tensor, NULL);
    g_autoptr(Tensor) again = saved ? npy_read(saved, NULL) : NULL;
    if (again && npy_stored_dtype(tensor->type.dtype) == tensor->type.dtype && !tensor_equal(tensor, again))
        g_error("%s changed when it was saved", type_text(&tensor->type).text);
}

static void check_text(const uint8_t *data, size_t size, GRand *choices) {
    g_autofree char *text = g_strndup((const char *)data, size);
    g_autoptr(GError) error = NULL;
    ValueInfo declared = {"x", .type.dtype = g_rand_int_range(choices, 1, DT_COUNT)};
    g_autoptr(Tensor) tensor = tensor_from_text(text, &declared, &error);
    check_outcome(tensor, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autoptr(GRand) choices = choices_for(data, size);
    g_autoptr(GBytes) file = g_bytes_new(data, size);
    budget_reset(choices);
    check_text(data, size, choices);
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) arrays = npz_recognise(file) ? npz_read(file, NULL) : NULL;
    for (guint i = 0; arrays && i < arrays->len; i++)
        check_tensor(g_array_index(arrays, NamedTensor, i).tensor, choices);
    ValueInfo declared = {"x", .sequence = one_in(choices, 4), .optional = one_in(choices, 4), .type.dtype = DT_F32};
    declared.key_dtype = one_in(choices, 8) ? DT_I64 : DT_NONE;
    g_auto(RunValue) run_value = {0};
    bool read = run_value_from_file(file, one_in(choices, 2) ? &declared : NULL, &run_value, &error);
    check_outcome(read, error);
    for (int i = 0; read && i < run_value_count(&run_value); i++)
        check_tensor(run_value_tensor(&run_value, i), choices);
    return 0;
}
