// .tsx files: the same bytes for the same input, and no damage that goes unnoticed.
#include "api/executable/executable.h"
#include "ir/support/files.h"
#include "tests/support/shell.h"

#define DEMO BUILD_ROOT "/examples/demo.onnx"

// A program for each kind of device, and a model that is staged at run time.
static const char *const compilations[] = {
    DEMO " --device host",
    DEMO " --tiles 3",
    "open.onnx --grad x --dim M=2 --const c=1,2 --inplace-priority AddBiasInplace=3 --disable-pass inplace",
};

static GBytes *compiled(int index) {
    enter_scratch_folder();
    write_model("open.onnx", "(x: f32[N,M], c: f32[2]) -> (y: f32[N,M]) { y = Mul(x, c); }");
    assert_shell(0, "", "tessera compile %s -o m.tsx", compilations[index]);
    char *contents;
    size_t size;
    ck_assert(g_file_get_contents("m.tsx", &contents, &size, NULL));
    return g_bytes_new_take(contents, size);
}

static bool is_refused(GBytes *file, const char *pattern) {
    g_autoptr(GError) error = NULL;
    g_autoptr(Executable) executable = executable_read(file, NULL, NULL, &error);
    return executable_recognise(file) && !executable && g_regex_match_simple(pattern, error->message, 0, 0);
}

REPEATED_TEST(the_same_input_gives_the_same_bytes, G_N_ELEMENTS(compilations)) {
    g_autoptr(GBytes) file = compiled(_i);
    assert_shell(0, "", "MALLOC_PERTURB_=77 tessera compile %s --threads 3 -o again.tsx && cmp m.tsx again.tsx",
                 compilations[_i]);
    g_autoptr(Executable) executable = executable_read(file, NULL, NULL, NULL);
    ck_assert(executable_write(executable, "rewritten.tsx", NULL, NULL));
    assert_shell(0, "", "cmp m.tsx rewritten.tsx");
}

REPEATED_TEST(any_changed_byte_and_any_truncation_is_refused, G_N_ELEMENTS(compilations)) {
    g_autoptr(GBytes) file = compiled(_i);
    uint8_t *bytes = (uint8_t *)g_bytes_get_data(file, NULL);
    for (size_t at = 0; at < g_bytes_get_size(file); at++) {
        bytes[at] ^= 1 << at % 8;
        ck_assert_msg(is_refused(file, "damaged"), "byte %zu", at);
        bytes[at] ^= 1 << at % 8;
        g_autoptr(GBytes) start = g_bytes_new_from_bytes(file, 0, at);
        ck_assert_msg(!at || is_refused(start, "truncated"), "%zu bytes", at);
    }
    bytes[8] = CONTAINER_VERSION + 1;
    ck_assert(is_refused(file, "format version 2, which is newer"));
}

TEST(every_chunk_is_checked_on_the_pool) {
    enum { MIB = 1 << 20, SIZE = 19 * MIB + 5 }; // more than is written at once
    enter_scratch_folder();
    g_autoptr(GBytes) description = g_bytes_new_static("abc", 3), block = bytes_allocate(SIZE, NULL);
    g_autoptr(GPtrArray) blocks = g_ptr_array_new();
    g_ptr_array_add(blocks, description);
    g_ptr_array_add(blocks, block);
    g_autoptr(ThreadPool) pool = thread_pool_new(3, NULL);
    ck_assert(container_write("c", pool, description, blocks, NULL));
    g_autoptr(GBytes) mapped = read_file("c", NULL);
    g_autoptr(GBytes) file = g_bytes_new(g_bytes_get_data(mapped, NULL), g_bytes_get_size(mapped));
    uint8_t *bytes = (uint8_t *)g_bytes_get_data(file, NULL);
    g_autoptr(GBytes) first = NULL, data = NULL;
    ck_assert(container_read(file, pool, &first, &data, NULL) && g_bytes_equal(first, description));
    for (int at = MIB + 1; at < SIZE; at += 4 * MIB + MIB / 2 + 1) {
        bytes[at] ^= 1;
        ck_assert(!container_check_data(file, pool, UINT64_MAX, NULL));
        bytes[at] ^= 1;
    }
    ck_assert(container_check_data(file, pool, UINT64_MAX, NULL));
    ck_assert_uint_eq(g_bytes_get_size(data), CONTAINER_ALIGNMENT + round_up(SIZE, CONTAINER_ALIGNMENT));
}

TEST(weights_are_aligned_and_not_copied) {
    g_bytes_unref(compiled(0));
    g_autoptr(GBytes) file = read_file("m.tsx", NULL);
    g_autoptr(Executable) executable = executable_read(file, NULL, NULL, NULL);
    ck_assert_uint_gt(executable->program->weights->len, 0);
    for (guint i = 0; i < executable->program->weights->len; i++) {
        const Tensor *weight = g_ptr_array_index(executable->program->weights, i);
        uintptr_t offset = (uintptr_t)weight->data - (uintptr_t)g_bytes_get_data(file, NULL);
        ck_assert(offset < g_bytes_get_size(file) && offset % CONTAINER_ALIGNMENT == 0);
    }
}

REPEATED_TEST(valid_checksums_do_not_excuse_a_program_that_reaches_too_far, 2) {
    g_autoptr(GBytes) file = compiled(_i);
    g_autoptr(Executable) executable = executable_read(file, NULL, NULL, NULL);
    g_array_index(executable->program->addresses, Address, 0) += 1 << 24;
    ck_assert(executable_write(executable, "reach.tsx", NULL, NULL));
    assert_shell(1, "reach.tsx: the executable is not valid", "tessera run reach.tsx -i image=$(seq -s, 16)");

    g_array_index(executable->program->addresses, Address, 0) -= 1 << 24;
    g_array_index(executable->inputs, ValueInfo, 0).type.dims[3] = 1;
    ck_assert(executable_write(executable, "port.tsx", NULL, NULL));
    assert_shell(1, "another type", "tessera run port.tsx -i image=1,2,3,4");
}

TEST(a_staged_executable_keeps_its_options) {
    g_bytes_unref(compiled(2));
    assert_shell(0, "y: f32\\[2,2\\]\n  \\[1, 4, 3, 8\\]\nx_grad.*\\[1, 2, 1, 2\\]",
                 "rm open.onnx && tessera run m.tsx -i x=1,2,3,4");
}

REPEATED_TEST(a_staged_executable_rounds_as_its_flags_said, 2) {
    const char *flags = _i ? "--weights int8 --activations int8" : "--weights int4";
    enter_scratch_folder();
    write_model("w.onnx", "(x: f32[N,256]) -> (y) { w = f32[256,256] random; y = MatMul(x, w); }");
    g_autoptr(GString) x = g_string_new("x=1");
    for (int i = 1; i < 256; i++)
        g_string_append_printf(x, ",%g", 1.0 / i);
    assert_shell(0, "", "tessera compile w.onnx --device host %s -o w.tsx", flags);
    assert_shell(0, "", "tessera run w.onnx --device host -i %s -o exact.npy", x->str);
    assert_shell(0, "", "tessera run w.onnx --device host %s -i %s -o rounded.npy", flags, x->str);
    assert_shell(0, "", "tessera run w.tsx %s -i %s -o stored.npy", flags, x->str);
    assert_shell(0, "", "cmp stored.npy rounded.npy && ! cmp -s stored.npy exact.npy");
}

// The demo model, compiled with --device host, with --tiles 2, and for the host with its batch size left open. If one
// of these no longer runs, the format has changed and needs a new version.
REPEATED_TEST(files_of_format_version_1_still_run, 3) {
    static const char *const kinds[] = {"host", "tiled", "staged"};
    assert_shell(0, "shifted: f32\\[1,2,2,2\\]\n  \\[74, 226, 1738, 2754, 37, 18, 353, 18\\]",
                 "tessera run " SOURCE_ROOT "/tests/data/version-1-%s.tsx -i image=$(seq -s, 16)", kinds[_i]);
}
