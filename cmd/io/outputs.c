// The extension chooses an encoder, which makes the whole file in memory before anything is written.
#include "cmd/io/runner.h"

#include "cmd/cli/terminal.h"
#include "cmd/io/values.h"
#include "frontend/files/tensor_file.h"
#include "ir/support/files.h"

#include <errno.h>
#include <inttypes.h>

typedef struct {
    const char *extension;
    GBytes *(*encode)(const Runner *runner, GError **error);
    bool several; // outputs
} Format;

bool names_folder(const char *path) {
    return g_str_has_suffix(path, "/") || g_file_test(path, G_FILE_TEST_IS_DIR);
}

bool make_folder(const char *path, GError **error) {
    return g_mkdir_with_parents(path, 0777) == 0 || fail(error, "cannot create %s: %s", path, g_strerror(errno));
}

static bool write_bytes(const char *path, GBytes *bytes, GError **error) {
    return write_file(path, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), error);
}

static Tensor *only_tensor(const Runner *runner, GError **error) {
    if (runner_result(runner, 0)->kind == RUN_VALUE_TENSOR)
        return runner_result(runner, 0)->tensor;
    fail(error, "output '%s' is not a tensor; write it to an .npz, or with -o DIR/", runner_output(runner, 0)->name);
    return NULL;
}

static void note_widening(const char *name, const Tensor *tensor) {
    DType dtype = tensor->type.dtype;
    if (npy_stored_dtype(dtype) != dtype)
        note("NumPy has no %s, so '%s' is stored as %s", dtype_name(dtype), name, dtype_name(npy_stored_dtype(dtype)));
}

static GBytes *encode_npy(const Runner *runner, GError **error) {
    Tensor *tensor = only_tensor(runner, error);
    if (tensor)
        note_widening(runner_output(runner, 0)->name, tensor);
    return tensor ? npy_write(tensor, error) : NULL;
}

static GBytes *encode_png(const Runner *runner, GError **error) {
    Tensor *tensor = only_tensor(runner, error);
    int64_t clamped = 0;
    GBytes *file = tensor ? picture_write(tensor, &clamped, error) : NULL;
    if (clamped)
        note("%" PRId64 " values lie outside 0 to %d, and were clamped", clamped,
             dtype_is_float(tensor->type.dtype) ? 1 : 255);
    return file;
}

static int64_t output_rate(const Runner *runner) {
    return given_inputs.sample_rate ? given_inputs.sample_rate : runner->sample_rate;
}

static GBytes *encode_wav(const Runner *runner, GError **error) {
    Tensor *tensor = only_tensor(runner, error);
    int64_t clamped = 0;
    GBytes *file = tensor ? sound_write(tensor, output_rate(runner), &clamped, error) : NULL;
    if (clamped)
        note("%" PRId64 " samples lie outside -1 to 1, and were clamped", clamped);
    return file;
}

static GBytes *encode_pb(const Runner *runner, GError **error) {
    return run_value_to_proto(runner_result(runner, 0), runner_output(runner, 0), error);
}

static void add_array(GArray *arrays, const char *name, Tensor *tensor) {
    g_autofree char *stored = npz_stored_name(name);
    if (!g_str_equal(stored, name))
        note("'%s' is stored as '%s'", name, stored);
    note_widening(name, tensor);
    named_tensors_add(arrays, name, tensor);
}

// A sequence becomes NAME[0], NAME[1] and so on, and maps NAME.keys and NAME.values. An empty optional is left out.
static GBytes *encode_npz(const Runner *runner, GError **error) {
    g_autoptr(GArray) arrays = named_tensors_new();
    for (int i = 0; i < runner_output_count(runner); i++) {
        const RunValue *output = runner_result(runner, i);
        if (output->kind == RUN_VALUE_TENSOR)
            add_array(arrays, runner_output(runner, i)->name, output->tensor);
        for (guint item = 0; output->kind == RUN_VALUE_SEQUENCE && item < output->items->len; item++) {
            g_autofree char *name = g_strdup_printf("%s[%u]", runner_output(runner, i)->name, item);
            add_array(arrays, name, g_ptr_array_index(output->items, item));
        }
        for (int item = 0; run_value_has_keys(output) && item < MAP_TENSORS; item++) {
            g_autofree char *name =
                g_strconcat(runner_output(runner, i)->name, item == MAP_KEYS ? ".keys" : ".values", NULL);
            add_array(arrays, name, run_value_tensor(output, item));
        }
    }
    return npz_write(arrays, error);
}

static const Format *format_of(const char *path) {
    static const Format formats[] = {{".npz", encode_npz, true},
                                     {".npy", encode_npy},
                                     {".pb", encode_pb},
                                     {".png", encode_png},
                                     {".wav", encode_wav}};
    g_autofree char *lower = g_ascii_strdown(path, -1);
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
        if (g_str_has_suffix(lower, formats[i].extension))
            return &formats[i];
    return NULL;
}

char *numbered_output_path(const char *folder, int index) {
    g_autofree char *name = g_strdup_printf("output_%d.pb", index);
    return g_build_filename(folder, name, NULL);
}

bool outputs_check_path(const Runner *runner, const char *path, GError **error) {
    int count = runner_output_count(runner);
    if (names_folder(path)) {
        for (int i = 0; i < count; i++) {
            g_autofree char *file = numbered_output_path(path, i);
            if (!runner_check_output_path(runner, file, error))
                return false;
        }
        return true;
    }
    if (!runner_check_output_path(runner, path, error))
        return false;
    const Format *format = format_of(path);
    if (!format)
        return usage_error(error, "-o %s: expected an .npz, .npy, .pb, .png or .wav file, or DIR/", path);
    if (format->encode == encode_wav && !output_rate(runner))
        return usage_error(error, "-o %s needs --sample-rate HZ, since a tensor does not say how fast it plays", path);
    return format->several || count == 1 ||
           usage_error(
               error,
               "-o %s holds one output, and the model has %d; write an .npz or DIR/, or choose one with --output", path,
               count);
}

// Nothing is written until every output has been encoded.
static bool write_folder(const Runner *runner, const char *folder, GError **error) {
    int count = runner_output_count(runner);
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    for (int i = 0; i < count; i++) {
        GBytes *file = run_value_to_proto(runner_result(runner, i), runner_output(runner, i), error);
        if (!file)
            return false;
        g_ptr_array_add(files, file);
    }
    if (!make_folder(folder, error))
        return false;
    for (int i = 0; i < count; i++) {
        g_autofree char *path = numbered_output_path(folder, i);
        if (!write_bytes(path, g_ptr_array_index(files, i), error))
            return false;
    }
    g_autofree char *next = numbered_output_path(folder, count);
    if (g_file_test(next, G_FILE_TEST_EXISTS))
        note("%s is left from an earlier run", next);
    return true;
}

bool outputs_write(const Runner *runner, const char *path, GError **error) {
    if (names_folder(path))
        return write_folder(runner, path, error);
    g_autoptr(GBytes) file = format_of(path)->encode(runner, error);
    if (!file)
        g_prefix_error(error, "%s: ", path);
    return file && write_bytes(path, file, error);
}
