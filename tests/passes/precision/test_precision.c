// Which values the precision pass stores in 16 bits.
#include "ir/ops.h"
#include "tests/support/graphs.h"

static const PassOptions for_tiles = {.half_precision = true, .stores_halves = true};

// The outputs keep their types, and stay within `tolerance` of what they were.
static Graph *retyped(const char *text, const PassOptions *options, double tolerance) {
    Graph *graph = parsed("%s", text);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0), expected = evaluated(graph, inputs);
    apply_passes(graph, "weights precision", options);
    g_autoptr(GPtrArray) actual = evaluated(graph, inputs);
    assert_tensors_close(expected, actual, tolerance);
    return graph;
}

#define LAYERS                                                                                       \
    "%x: f32[4,80] = input  %w: f32[80,80] = constant random(1)  %p = matmul(%x, %w) from \"first\"" \
    "%r = relu(%p)  %q = matmul(%r, %w) from \"second\"  %y = softmax(%q) axis=1  output %y"

TEST(tiles_store_halves_except_before_a_softmax) {
    g_autoptr(Graph) graph = retyped(LAYERS, &for_tiles, 2e-2);
    assert_operations(graph, "cast_checked matmul relu matmul softmax");
    assert_text_matches(graph, ": f16\\[80,80\\] = constant");
    assert_text_matches(graph, "%r: f16");
    assert_text_matches(graph, "%q: f32\\[4,80\\] = matmul.*widen=true");
}

TEST(a_kept_node_reads_and_writes_float32) {
    PassOptions options = for_tiles;
    options.keep_fp32 = (char *[]){"fir*", NULL};
    g_autoptr(Graph) graph = retyped(LAYERS, &options, 1e-5);
    assert_text_matches(graph, "%p: f32\\[4,80\\] = matmul\\(%x, %w\\)");
}

TEST(the_host_rounds_only_weights) {
    g_autoptr(Graph) graph = retyped(LAYERS, &(PassOptions){.half_precision = true}, 2e-2);
    assert_operations(graph, "matmul relu matmul softmax");
    FOR_EACH_NODE (node, graph)
        if (node->op.primitive == &matmul_primitive)
            ck_assert_int_eq(dtype_of(node->inputs[1]->node->lazy->inputs[0]), DT_F16);
}

static const char *const beyond_float16[] = {
    "%mask: f32[4] = constant [-3.4e38, 1e5, 1, 0]  %y = mul(%x, %mask)",
    "%a = add(%x, 30000)  %s = reduce(%a) op=add axes=[0]  %y = div(%s, 4)",
    "%a = mul(%x, 3000)  %q = mul(%a, %a)  %s = reduce(%q) op=add axes=[0]  %y = sqrt(%s)",
    "%z = mul(%x, 0)  %q = mul(%z, %z)  %s = reduce(%q) op=add axes=[0]  %e = add(%s, 1e-12)  %y = log(%e)",
    "%a = add(%x, 20)  %e = exp(%a)  %s = reduce(%e) op=add axes=[0]  %y = log(%s)",
    "%a = add(%x, -60000)  %c = concat(%a, %a) axis=0  %b = add(%c, -60000)  %y = softmax(%b) axis=0",
    "%n: i32[4] = input  %m = mul(%n, 1000000)  %f = cast(%m) to=f32  %y = mul(%f, 1e-6)",
};

REPEATED_TEST(what_float16_cannot_hold_stays_float32, G_N_ELEMENTS(beyond_float16)) {
    g_autofree char *text = g_strdup_printf("%%x: f32[4] = input  %s  output %%y", beyond_float16[_i]);
    graph_free(retyped(text, &for_tiles, 1e-3));
}

TEST(a_bitcast_keeps_its_bits) {
    g_autoptr(Graph) graph = retyped("%x: f32[8] = input  %i = bitcast(%x) to=i32  %y = bitcast(%i) to=f32 "
                                     "output %i  output %y",
                                     &for_tiles, 0);
    assert_operations(graph, "bitcast bitcast");
}

TEST(without_the_option_nothing_changes) {
    g_autoptr(Graph) graph = transformed("%x: f32[8] = input  %y = exp(%x)  output %y", "precision", 0);
    assert_operations(graph, "exp");
}
