// Plugins as a user meets them: loading, running, differentiating, and what an executable remembers of them.
#include "api/plugin/plugin.h"
#include "tests/frontend/ops/nodes.h"
#include "tests/support/graphs.h"
#include "tests/support/shell.h"

#define PLUGIN(name) BUILD_ROOT "/tests/plugins/" name ".so"
#define CUSTOM(name, x) "custom(" x ") op=\"" name "\" since=1 plugin=\"trials\" version=\"1\" "

static void load(const char *path) {
    g_autoptr(GError) error = NULL;
    plugins_load((char *[]){(char *)path, NULL}, &error);
    assert_no_error(error);
}

TEST(cube_is_built_in) {
    const char *inputs = "f32[2,2] 1,2,-3,0; f32[2] 10,20";
    assert_node_gives("com.acme::Cube 1", inputs, "f32[2,2] 11,28,-17,20; f32[2,2] 1,8,-27,0");
    assert_node_gradient("com.acme::Cube 1", inputs, "f32[2,2] 1,1,2,1", "f32[2,2] 3,12,54,0");
    assert_node_imports_as("com.acme::Cube 1", inputs, "Cube");
    assert_node_refused("com.acme::Cube 1", "f32[2] 1,2", "Cube takes 2 inputs, not 1");
    assert_node_refused("com.acme::Cube 1", "f32[2] 1,2; f32[3] 1,2,3", "broadcast");
    assert_node_refused("com.acme::CubeGrad 1", "f32[1] 1; f32[1] 1; f32[1] 1", "not supported|unsupported");
}

TEST(a_cycle_estimate_is_for_the_region) {
    g_autoptr(Graph) graph =
        parsed("%s", "%x: f32[100] = input %y, %z = custom(%x, %x) op=\"Cube\" since=1 plugin=\"cube\" "
                     "version=\"1\" output %y");
    const Node *node = graph_output(graph, 0)->value->node;
    CustomAttrs attrs = *(const CustomAttrs *)node->op.attrs;
    custom_primitive.localize(node, &(Box){1, {20}, {30}}, &attrs);
    Type part = type_make(DT_F32, DIMS(10));
    ck_assert_int_eq(custom_primitive.cycles(&(Op){&custom_primitive, &attrs, 2, 2}, (Type[]){part, part}), 20);
}

TEST(the_example_runs_and_has_a_gradient) {
    load(PLUGIN("softshrink"));
    load(PLUGIN("softshrink"));
    const char *x = "f32[4] -3,-0.25,0.75,2";
    assert_node_gives("org.example::Softshrink 1", x, "f32[4] -2.5,0,0.25,1.5");
    assert_node_gives("org.example::Softshrink 1 lambda=1.0", x, "f32[4] -2,0,0,1");
    assert_node_gradient("org.example::Softshrink 1 lambda=1.0", x, "f32[4] 5,6,7,8", "f32[4] 5,0,0,8");
    assert_node_refused("org.example::Softshrink 1 lambda=-1.0", x, "Softshrink: lambda is -1");
    assert_node_refused("org.example::Softshrink 1 lambda=wide", x, "attribute 'lambda' must be");
}

TEST(attributes_of_each_kind_reach_the_codelet) {
    load(PLUGIN("trials"));
    assert_node_gives("org.test::Filter 1 taps=[1.0,0.0,0.5] gain=2", "f32[3] 2,4,6", "f32[3] 4,10,8");
    assert_node_refused("org.test::Filter 1 taps=[1,2,3,4]", "f32[3] 2,4,6", "'taps' must be at most 3");
    assert_node_refused("org.test::Filter 1 gain=0.5", "f32[3] 2,4,6", "'gain' must be an integer");
}

TEST(region_maps_split_an_op_over_tiles) {
    load(PLUGIN("trials"));
    assert_runs_like_reference(
        "%x: f32[5000] = input %y = " CUSTOM("Filter", "%x") "attributes=\"taps=1,2,3;\" output %y", "mk2", 7, 0);
}

TEST(a_codelet_that_reads_past_its_region_is_caught) {
    load(PLUGIN("trials"));
    g_autoptr(Graph) graph = parsed("%s", "%x: f32[5000] = input %y = " CUSTOM("ShortSighted", "%x") "output %y");
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0);
    g_autoptr(GError) error = NULL;
    Device device = test_device("mk2", 7);
    ck_assert_ptr_null(run_on_device(graph, &device, true, inputs, &error));
    assert_error_matches(error, "ShortSighted: the codelet used index \\d+ on axis 0");
}

TEST(outputs_of_different_shapes_are_computed_whole) {
    load(PLUGIN("trials"));
    const char *text = "%x: f32[5000] = input %y, %sum = " CUSTOM("WithSum", "%x") "output %y output %sum";
    assert_runs_like_reference(text, "mk2", 7, 0);
    assert_runs_like_reference(text, "host", 0, 0);
}

static const char *const faulty_gradients[][2] = {
    {CUSTOM("ShortSighted", "%x"), "ShortSighted, from plugin 'trials', has no gradient"},
    {CUSTOM("Square", "%x") "attributes=\"by='times;\"", "Square: 'times' is no scalar op"},
    {CUSTOM("Square", "%x") "attributes=\"by='exp;\"", "exp takes 1 operands, not 2"},
    {CUSTOM("Square", "%x") "attributes=\"by='less;\"", "the gradient of input 0 is bool\\[4\\]"},
};

REPEATED_TEST(a_gradient_that_cannot_be_built_is_named, G_N_ELEMENTS(faulty_gradients)) {
    load(PLUGIN("trials"));
    g_autoptr(Graph) graph = parsed("%%x: f32[4] = input %%y = %s output %%y", faulty_gradients[_i][0]);
    g_autoptr(GError) error = NULL;
    ck_assert(!autodiff_pass(graph, &(PassOptions){.grad = (char *[]){"x", NULL}}, &error));
    assert_error_matches(error, faulty_gradients[_i][1]);
}

static const char *const bad_libraries[][2] = {
    {PLUGIN("absent"), "absent.so: there is no such file"},
    {SOURCE_ROOT "/meson.build", "cannot load plugin .*meson.build"},
    {PLUGIN("future"), "built for version 99 of the plugin interface"},
};

REPEATED_TEST(a_library_that_is_no_usable_plugin_is_refused, G_N_ELEMENTS(bad_libraries)) {
    g_autoptr(GError) error = NULL;
    ck_assert(!plugins_load((char *[]){(char *)bad_libraries[_i][0], NULL}, &error));
    assert_error_matches(error, bad_libraries[_i][1]);
}

TEST(an_op_without_a_codelet_is_refused) {
    static const TesseraOp op = {"org.test", "Idle", 1, .input_count = 1, .output_count = 1};
    static const TesseraPlugin plugin = {TESSERA_PLUGIN_INTERFACE, "idle", "1", &op, 1};
    g_autoptr(GError) error = NULL;
    ck_assert(!plugin_register(&plugin, &error));
    assert_error_matches(error, "Idle.*lacks");
}

static void write_square(const char *path, const char *node) {
    assert_shell(0, "", "mv '%s' %s", node_model_file(node, "f32[2]"), path);
}

// Plugins stay loaded, so each of these steps needs a process of its own.
TEST(an_executable_needs_the_plugin_that_it_was_compiled_with) {
    enter_scratch_folder();
    write_square("m.onnx", "org.test::Square 1");
    assert_shell(1, "org.test::Square.*--plugin", "tessera compile m.onnx -o m.tsx");
    assert_shell(0, "", "cp '%s' t.so && tessera compile m.onnx -o m.tsx --plugin t.so", PLUGIN("trials"));
    assert_shell(0, "49", "tessera run m.tsx -i x0=7,1 --plugin t.so");
    assert_shell(1, "plugin 'trials'.*--plugin", "tessera run m.tsx -i x0=7,1");
    assert_shell(1, "version 1 of plugin 'trials'.*version 2", "tessera run m.tsx -i x0=7,1 --plugin '%s'",
                 PLUGIN("trials-2"));
}

TEST(a_wrong_gradient_fails_the_check) {
    enter_scratch_folder();
    write_square("right.onnx", "org.test::Square 1");
    write_square("wrong.onnx", "org.test::Square 1 slope=2.1");
    assert_shell(0, "x0.*worst error", "tessera check --gradients right.onnx --plugin '%s'", PLUGIN("trials"));
    Outcome outcome = assert_shell(1, "1 of 1 gradients are wrong",
                                   "tessera check --gradients wrong.onnx --plugin '%s'", PLUGIN("trials"));
    assert_matches(outcome.out, "x0.*element \\d+ has slope");
}
