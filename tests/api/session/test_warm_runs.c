// A warm run allocates nothing. This file stands in for the C library's allocator, for the whole test program, to
// count calls to it.
#include "api/tessera.h"
#include "tests/support/shell.h"

#include <errno.h>
#include <stdlib.h>

#if !defined(__SANITIZE_ADDRESS__) && !g_macro__has_feature(address_sanitizer) // it has an allocator of its own

// A worker allocates as it starts, which may be late. The calling thread takes parts of each step as the workers do.
static _Thread_local int allocations;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size) {
    allocations++;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    allocations++;
    return __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size) {
    allocations++;
    return __libc_realloc(memory, size);
}

int posix_memalign(void **memory, size_t alignment, size_t size) {
    allocations++;
    *memory = __libc_memalign(alignment, size);
    return *memory ? 0 : ENOMEM;
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

static int allocations_in_run(TesseraSession *session) {
    int before = allocations;
    bool ran = tessera_run(session);
    int made = allocations - before;
    ck_assert_msg(ran, "%s", tessera_error());
    return made;
}

static const char *const compilations[] = {
    "--device host --dim N=64",
    "--device host", // the shape stays open
    "--device host --dim N=64 --grad x",
    "--tiles 8 --dim N=64",
};

REPEATED_TEST(a_warm_run_allocates_nothing, G_N_ELEMENTS(compilations)) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[N,256]) -> (y: f32[N,256]) { t = Transpose(x); p = MatMul(x, t); s = Softmax(p); e "
                          "= Erf(s); y = MatMul(e, x); }");
    assert_shell(0, "", "tessera compile m.onnx %s -o m.tsx", compilations[_i]);
    static float x[64 * 256];
    TesseraSession *session = tessera_open("m.tsx", NULL);
    ck_assert(tessera_bind_input(session, "x", &(TesseraArray){TESSERA_FLOAT32, 2, {64, 256}, x}));
    ck_assert_int_gt(allocations_in_run(session), 0);
    for (int run = 0; run < 3; run++)
        ck_assert_int_eq(allocations_in_run(session), 0);
    tessera_close(session);
}

TEST(a_long_sort_without_a_codelet_allocates_nothing) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f64[1000]) -> (y: f64[600]) { k = i64[1] {600}; y, i = TopK(x, k); }");
    assert_shell(0, "", "tessera compile m.onnx --device host -o m.tsx");
    static double x[1000];
    TesseraSession *session = tessera_open("m.tsx", NULL);
    ck_assert(tessera_bind_input(session, "x", &(TesseraArray){TESSERA_FLOAT64, 1, {1000}, x}));
    allocations_in_run(session);
    ck_assert_int_eq(allocations_in_run(session), 0);
    tessera_close(session);
}

#endif
