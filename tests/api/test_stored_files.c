// Files that a release wrote (see tests/data/make_samples.py) still open, and give the right values. If one does not,
// the format has changed: it needs a new version and a migration, and the samples stay as they are.
#include "frontend/files/tensor_file.h"
#include "ir/support/files.h"
#include "tests/support/training.h"

#include <glob.h>
#include <math.h>

#define SAMPLES SOURCE_ROOT "/tests/data/version-1/"

enum { EXECUTABLES = 34 };

// As a share of a tensor's largest element.
static double tolerance_for(const char *sample) {
    return strstr(sample, "fp16") || strstr(sample, "float16") ? 5e-3 : 2e-5;
}

static void assert_close(const char *sample, const char *name, const Tensor *got, const Tensor *want) {
    ck_assert_msg(type_equal(&got->type, &want->type), "%s: %s is %s", sample, name, type_text(&got->type).text);
    int64_t count = type_count(&want->type);
    if (!dtype_is_float(want->type.dtype)) {
        ck_assert_msg(tensor_equal(got, want), "%s: %s differs", sample, name);
        return;
    }
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(tensor_double(want, i)));
    for (int64_t i = 0; i < count; i++)
        if (!(fabs(tensor_double(got, i) - tensor_double(want, i)) <= tolerance_for(sample) * largest))
            ck_abort_msg("%s: %s[%d] is %g, not %g", sample, name, (int)i, tensor_double(got, i),
                         tensor_double(want, i));
}

static GArray *arrays_in(const char *path) {
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) file = read_file(path, &error);
    GArray *arrays = file ? npz_read(file, &error) : NULL;
    assert_no_error(error);
    return arrays;
}

REPEATED_TEST(executables_give_the_expected_values, EXECUTABLES) {
    glob_t found;
    ck_assert_int_eq(glob(SAMPLES "*/*.tsx", 0, NULL, &found), 0);
    ck_assert_uint_eq(found.gl_pathc, EXECUTABLES);
    g_autofree char *path = g_strdup(found.gl_pathv[_i]), *folder = g_path_get_dirname(path),
                    *expected = g_build_filename(folder, "expected.npz", NULL);
    globfree(&found);
    enter_scratch_folder();
    assert_shell(0, "", "tessera run %s -i %s/inputs.npz --threads 2 -o out.npz", path, folder);
    g_autoptr(GArray) got = arrays_in("out.npz"), want = arrays_in(expected);
    ck_assert_uint_eq(got->len, want->len);
    for (guint i = 0; i < want->len; i++) {
        const NamedTensor *a = &g_array_index(got, NamedTensor, i), *b = &g_array_index(want, NamedTensor, i);
        ck_assert_str_eq(a->name, b->name);
        assert_close(path + strlen(SAMPLES), b->name, a->tensor, b->tensor);
    }
}

static const struct {
    const char *name, *optimizer;
} runs[] = {
    {"sgd", "sgd --momentum 0.9"},
    {"sgd-fp16", "sgd --precision fp16"},
    {"adam", "adam"},
    {"adamw", "adamw"},
    {"lamb", "lamb"},
    {"adagrad", "adagrad"},
    {"rmsprop", "rmsprop"},
    {"adadelta", "adadelta"},
};

REPEATED_TEST(checkpoints_resume_to_the_weights_that_the_release_reached, G_N_ELEMENTS(runs)) {
    static const char *const weights[] = {"first", "second", "gain", "bias", "mean", "variance"};
    enter_scratch_folder();
    Outcome resumed = assert_shell(0, "",
                                   "cp " SAMPLES "training/{model.onnx,data.npz,%s.ckpt} . && "
                                   "tessera train model.onnx --data data.npz --loss cross-entropy --batch 4 --lr 0.05 "
                                   "--device host --seed 5 --optimizer %s --steps 12 --checkpoint *.ckpt --resume "
                                   "-o out.onnx",
                                   runs[_i].name, runs[_i].optimizer);
    assert_matches(resumed.err, "resuming .* after step 7");
    g_autofree char *reached = g_strdup_printf(SAMPLES "training/%s.onnx", runs[_i].name);
    for (size_t i = 0; i < G_N_ELEMENTS(weights); i++) {
        g_autoptr(Tensor) got = read_initializer("out.onnx", weights[i]), want = read_initializer(reached, weights[i]);
        assert_close(runs[_i].name, weights[i], got, want);
    }
}
