// Fuzzes .npy, .npz and .pb files, and pictures. What can be read must convert or be refused, and must survive being
// saved as .npy.
#include "cmd/io/values.h"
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

static void check_picture(GBytes *file, GRand *choices) {
    Dims dims = DIMS(one_in(choices, 2) ? 1 : 3, g_rand_int_range(choices, -1, 9), g_rand_int_range(choices, -1, 9));
    ValueInfo declared = {"x", .ranked = true, .type = type_make(one_in(choices, 2) ? DT_U8 : DT_F32, dims)};
    g_autoptr(GError) error = NULL;
    g_auto(RunValue) run_value = {0};
    bool read =
        picture_read(file, &declared, &(PictureOptions){.variation = g_bytes_get_size(file) % 2}, &run_value, &error);
    check_outcome(read, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autoptr(GRand) choices = choices_for(data, size);
    g_autoptr(GBytes) file = g_bytes_new(data, size);
    if (image_format(file))
        check_picture(file, choices);
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) arrays = npz_recognise(file) ? npz_read(file, NULL) : NULL;
    for (guint i = 0; arrays && i < arrays->len; i++)
        check_tensor(g_array_index(arrays, NamedTensor, i).tensor, choices);
    ValueInfo declared = {"x", .sequence = one_in(choices, 4), .optional = one_in(choices, 4), .type.dtype = DT_F32};
    g_auto(RunValue) run_value = {0};
    bool read = run_value_from_file(file, one_in(choices, 2) ? &declared : NULL, &run_value, &error);
    check_outcome(read, error);
    for (int i = 0; read && i < run_value_count(&run_value); i++)
        check_tensor(run_value_tensor(&run_value, i), choices);
    return 0;
}
