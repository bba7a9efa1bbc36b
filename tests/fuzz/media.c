// Fuzzes pictures and sounds, from the file to an input of some layout, and from that to a file again.
#include "cmd/io/values.h"
#include "frontend/files/tensor_file.h"
#include "tests/fuzz/fuzz.h"

static void check_picture(GBytes *file, GRand *choices) {
    int64_t channels = one_in(choices, 2) ? 1 : 3;
    int64_t height = g_rand_int_range(choices, -1, 9), width = g_rand_int_range(choices, -1, 9), clamped;
    Dims dims = one_in(choices, 2) ? DIMS(channels, height, width) : DIMS(-1, height, width, channels);
    ValueInfo declared = {"x", .ranked = true, .type = type_make(one_in(choices, 2) ? DT_U8 : DT_F32, dims)};
    PictureOptions options = {.variation = one_in(choices, 2) ? g_rand_int(choices) : 0};
    g_autoptr(GError) error = NULL;
    g_auto(RunValue) run_value = {0};
    g_autoptr(GBytes) written = picture_read(file, &declared, &options, &run_value, &error)
                                    ? picture_write(run_value.tensor, &clamped, &error)
                                    : NULL;
    check_outcome(written, error);
}

static void check_sound(GBytes *file, GRand *choices) {
    int64_t channels = g_rand_int_range(choices, 1, 4), rate = 0, clamped;
    Dims dims = one_in(choices, 3) ? DIMS(-1) : one_in(choices, 2) ? DIMS(-1, channels, -1) : DIMS(-1, channels);
    ValueInfo declared = {"x", .ranked = true, .type = type_make(one_in(choices, 2) ? DT_I16 : DT_F32, dims)};
    g_autoptr(GError) error = NULL;
    g_auto(RunValue) run_value = {0};
    g_autoptr(GBytes) written = sound_read(file, &declared, &rate, &run_value, &error)
                                    ? sound_write(run_value.tensor, rate, &clamped, &error)
                                    : NULL;
    check_outcome(written, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autoptr(GRand) choices = choices_for(data, size);
    g_autoptr(GBytes) file = g_bytes_new(data, size);
    if (image_format(file))
        check_picture(file, choices);
    else if (sound_recognise(file))
        check_sound(file, choices);
    return 0;
}
