#include "tests/support/shell.h"

#if !defined(__SANITIZE_ADDRESS__) && !g_macro__has_feature(address_sanitizer) // it needs terabytes of addresses

static Outcome under_limit(const char *limit, int kibibytes, const char *arguments) {
    return shell("ulimit %s %d; exec tessera %s", limit, kibibytes, arguments);
}

// Many nodes and no weights, so that it is the heap that runs out, and at a different place under each limit.
REPEATED_TEST(a_compile_that_runs_out_of_memory_is_refused, 2) {
    enum { NODES = 3000, STEP = 1024 };
    const char *limit = _i ? "-d" : "-v";
    enter_scratch_folder();
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "(v0: f32[4,4]) -> (v%d) {", NODES);
    for (int i = 0; i < NODES; i++)
        g_string_append_printf(text, i % 2 ? "v%d = Softmax(v%d);" : "v%d = MatMul(v%d, v0);", i + 1, i);
    write_model("m.onnx", g_string_append(text, "}")->str);
    assert_shell(0, "", "echo old > m.tsx");

    int kibibytes = STEP, refusals = 0;
    while (under_limit(limit, kibibytes, "--version").status != 0 && kibibytes < 1 << 20) // room to be loaded
        kibibytes += STEP;
    for (;; kibibytes += STEP, refusals++) {
        Outcome outcome = under_limit(limit, kibibytes, "compile m.onnx --device host --threads 1 -o m.tsx");
        if (outcome.status == 0)
            break;
        assert_outcome(outcome, 1, "^tessera: error: [^\n]*memory[^\n]*\n$", __FILE__, __LINE__);
        assert_shell(0, "^m.onnx\nm.tsx\nold\n$", "ls -A; cat m.tsx");
    }
    ck_assert_int_ge(refusals, 3);
    assert_shell(0, "", "tessera info m.tsx");
}

#endif
