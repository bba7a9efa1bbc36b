#include "tests/support/shell.h"

// Each is given to the compiler, and then to the executable, beside one that says something else.
static const struct {
    const char *flags, *other;
} settings[] = {
    {"--device host", "--device mk2"},
    {"--device host --precision fp16", "--precision fp32"},
    {"--device host", "--tiles 1"},
    {"--device mk1 --tiles 4", "--tiles 5"},
    {"--tiles 4 --chips 2 --cut-at h", "--cut-at y"},
    {"--tiles 4 --shape c=2", "--shape c=1x2"},
    {"--tiles 4 --dim M=2", "--dim M=3"},
    {"--tiles 4 --const c=1,2", "--const c=1,3"},
    {"--tiles 4 --output h,y", "--output y,h"},
    {"--tiles 4 --grad x,c", "--grad x"},
    {"--tiles 4 -O0 --verify", "--disable-pass trim"},
    {"--tiles 4 --disable-pass trim,absorb", "-O0"},
    {"--tiles 4 --inplace-priority AddBiasInplace=0", "--inplace-priority AddBiasInplace=3"},
};

// As a program, and as a model that is compiled when it runs.
REPEATED_TEST(an_executable_accepts_the_flags_that_made_it, 2) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[N,M], c: f32[2]) -> (y) { h = Mul(x, c); y = Softmax(h); }");
    save_npy("x.npy", DT_F32, DIMS(3, 2), VALUES(1, 2, 3, 4, 5, 6));
    const char *fixed = _i ? "" : "--dim N=3 --dim M=2 --static";
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++) {
        assert_shell(0, "", "tessera compile m.onnx %s %s -o m.tsx", settings[i].flags, fixed);
        Outcome same = assert_shell(0, "", "tessera run m.tsx -i x=x.npy %s %s %s", settings[i].flags, fixed,
                                    strstr(settings[i].flags, "--const") ? "" : "-i c=1,2");
        ck_assert_ptr_null(strstr(same.err, "not checked"));
        assert_shell(2, "already compiled", "tessera run m.tsx %s", settings[i].other);
    }
}

TEST(a_flag_may_spell_out_what_was_left_unsaid) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[N,2], c: f32[2]) -> (y) { y = Mul(x, c); }");
    save_npy("c.npy", DT_F64, DIMS(2), VALUES(3, 4));
    assert_shell(0, "\\[3, 8\\]",
                 "tessera compile m.onnx -i x=1,2 --const c=3,4 -o m.tsx && tessera run m.tsx -i x=1,2 --device mk2 "
                 "--tiles 1472 --chips 1 --precision fp32 --shape x=1x2 --output y --static --const c=c.npy");
}

#define SAMPLE(folder, file)                                                                 \
    "tessera run -i " SOURCE_ROOT "/tests/data/version-1/" folder "/inputs.npz " SOURCE_ROOT \
    "/tests/data/version-1/" folder "/" file

TEST(a_stored_file_is_judged_by_what_it_shows) {
    ck_assert_str_eq(assert_shell(0, "", SAMPLE("matmul", "host.tsx --device host --precision fp32")).err, "");
    assert_shell(0, "", SAMPLE("matmul", "host-fp16.tsx --device host --precision fp16"));
    assert_shell(0, "", SAMPLE("matmul", "chips.tsx --tiles 4 --chips 2"));
    assert_shell(0, "", SAMPLE("conv", "tiles-fp16.tsx --tiles 4 --precision fp16"));
    assert_shell(0, "", SAMPLE("staged", "tiles-fp16.tsx --tiles 4 --precision fp16"));
    assert_shell(0, "", SAMPLE("gradients", "host.tsx --device host --grad x,w"));
    assert_matches(assert_shell(0, "", SAMPLE("matmul", "plain.tsx -O0")).err, "-O0 is not checked");
    assert_shell(2, "with --device host, .* --device", SAMPLE("matmul", "host.tsx --device mk2"));
    assert_shell(2, "--precision", SAMPLE("matmul", "host.tsx --precision fp16"));
    assert_shell(2, "--precision", SAMPLE("matmul", "host-fp16.tsx --precision fp32"));
    assert_shell(2, "--grad", SAMPLE("matmul", "host.tsx --grad x"));
    assert_shell(2, "-O0", SAMPLE("staged", "host.tsx -O0"));
}
