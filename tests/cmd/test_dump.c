// tessera dump: graphs, programs, and which passes changed anything.
#include "tests/support/shell.h"

#include <jansson.h>

#define DEMO BUILD_ROOT "/examples/demo.onnx"

TEST(dump_shows_any_pass_in_any_format) {
    enter_scratch_folder();
    assert_shell(0, "AddBiasInplace", "tessera dump " DEMO);
    assert_shell(0, "^(?!.*Inplace).*AddBias", "tessera dump " DEMO " --after import");
    assert_shell(0, "^(?!.*AddBiasInplace).*AddBias", "tessera dump " DEMO " --inplace-priority AddBiasInplace=0");
    assert_shell(0, "MaxPoolGrad", "tessera dump " DEMO " --grad image --after autodiff");
    assert_shell(0, "^digraph", "tessera dump " DEMO " --format dot");
    assert_shell(0, "^00-import.json\n01-.*-inplace.json",
                 "tessera dump " DEMO " --after all --format json -o all >changes && ls all");
    json_auto_t *graph = json_load_file("all/00-import.json", 0, NULL);
    ck_assert_uint_eq(json_array_size(json_object_get(graph, "outputs")), 2);
    assert_shell(0, "compute .*Conv", "tessera compile " DEMO " -o m.tsx && tessera dump m.tsx");
}

TEST(after_all_says_which_passes_changed_the_graph) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[2]) -> (y: f32[2]) { a = Neg(x); b = Neg(a); y = Exp(b); }");
    const char *changes = assert_shell(0, "", "tessera dump m.onnx --after all").out;
    assert_matches(changes, "^00 import +4 nodes\n01 fold +unchanged +4 nodes\n");
    assert_matches(changes, "\\d simplify +changed +2 nodes\n\\d+ absorb +unchanged");
    assert_matches(changes, "dynamic-quantize +unchanged");
    ck_assert_str_eq(assert_shell(0, "", "tessera dump m.onnx --after all -o passes").out, changes);
    assert_shell(0, "^(?!.* changed)", "tessera dump m.onnx --after all -O0");
}

TEST(a_host_program_shows_kernels_formats_and_buffers) {
    const char *text = assert_shell(0, "^program for host", "tessera dump " DEMO " --after lower --device host").out;
    assert_matches(text, "input0: f32\\[1,1,4,4\\] \"image\"\n");
    assert_matches(text, "Conv\\+AddBias  # filter\n[^\n]*direct_conv [^\n]*bias=true");
    assert_matches(text, "read  f32\\[1,1,9,16\\] format f32 at weight");
    // The 8 x 8 image that Upsample writes, and the next step reads.
    assert_matches(text,
                   "write f32\\[1,1,8,8\\] at (arena\\+\\d+)\n.*\"Upsample\": live in steps 0..1, 256 bytes at \\1\n");
}

TEST(narrow_weights_are_shown_by_the_name_of_their_format) {
    enter_scratch_folder();
    ck_assert(g_file_set_contents("m.txt",
                                  "%x: f32[1,256] = input  %h: f16[256,256] = constant random(1)\n"
                                  "%w = cast(%h) to=f32  %y = matmul(%x, %w)  output %y",
                                  -1, NULL));
    assert_shell(0, "read  u8\\S* format f16 at weight0", "tessera dump m.txt --after lower --device host");
}

TEST(a_tiled_program_summarises_mappings_and_exchanges) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[64,1024]) -> (y: f32[64,1024]) { y = Exp(x); }");
    const char *text = assert_shell(0, "^program for mk2", "tessera dump m.onnx --after lower --tiles 4").out;
    assert_matches(text, "sends 262144 bytes from the host\n +delivers 262144 bytes to 4 tiles in 0..3, at most 65536");
    assert_matches(text, "compute 4 vertices: [^\n]*\n +mapped to 4 tiles in 0..3, at most 1 a tile\n +4 x kernel");
    assert_matches(text, "delivers 262144 bytes to the host");
    assert_matches(text, "\"x\": live in steps 0..\\d, 262144 bytes on 4 tiles");
}

REPEATED_TEST(an_executable_shows_the_program_that_it_was_lowered_to, 2) {
    enter_scratch_folder();
    const char *device = _i ? "mk2" : "host";
    assert_shell(0, "", "tessera compile " DEMO " --device %s -o m.tsx", device);
    const char *lowered = assert_shell(0, "steps:", "tessera dump " DEMO " --device %s --after lower", device).out;
    ck_assert_str_eq(assert_shell(0, "", "tessera dump m.tsx").out, lowered);
    ck_assert_str_eq(assert_shell(0, "", "tessera dump m.tsx --after lower").out, lowered);
}

TEST(a_program_needs_fixed_shapes) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[N]) -> (y: f32[N]) { y = Exp(x); }");
    assert_shell(1, "no program until it runs", "tessera dump m.onnx --after lower");
    assert_shell(0, "input0: f32\\[3\\]", "tessera dump m.onnx --after lower --dim N=3");
}

TEST(a_training_step_is_lowered_too) {
    assert_shell(0, "updates input", "tessera dump " DEMO " --loss mse --after lower --device host");
}
