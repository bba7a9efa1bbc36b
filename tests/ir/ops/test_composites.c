// A composite, its pieces and its regions all mean the same.
#include "ir/ops/composites.h"
#include "tests/support/graphs.h"

#define OPERANDS                                                                                     \
    "%q: f32[2,4,3,6] = input %k: f32[2,2,5,6] = input %m: f32[2,4,3,5] = input %h: f32[4] = input " \
    "%c: f32[2,3,2] = input %x: f32[3,2,4] = input %w: f32[3,4,5] = input "                          \
    "%s: i64[2,3,2] = constant [0,1,1,3,2,2,-1,9,4,5,3,1] %e: i64[3,2] = constant [0,2,1,1,3,-1] "   \
    "%p: f32[2,3,2] = constant [0,1,3,-1,2,4,nan,0,1,1,1e30,2] "

static const char *const composites[] = {
    "attention(%q, %k, %k) scale=0.5",
    "attention(%q, %k, %k, %m) scale=0.5 softcap=2 nan_to_zero=true",
    "attention(%q, %k, %k, %s) scale=0.5 spans=true",
    "attention(%q, %k, %k, %m, %s, %h) scale=0.5 spans=true sinks=true",
    "rotary(%q, %c, %c)",
    "rotary(%q, %c, %c) interleaved=true",
    "routed_matmul(%x, %w, %e)",
    "sample(%q, %p, %c, %p, %c) combine=add",
    "sample(%q, %p, %c, %p, %c) combine=max",
};

static Graph *composite(int index) {
    return parsed("%s %%y = %s output %%y", OPERANDS, composites[index]);
}

REPEATED_TEST(pieces_compute_the_same, G_N_ELEMENTS(composites)) {
    g_autoptr(Graph) graph = composite(_i);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 1), expected = evaluated(graph, inputs);
    ck_assert(decompose_composites(graph, NULL));
    FOR_EACH_NODE (node, graph)
        ck_assert(!g_str_has_prefix(composites[_i], node->op.primitive->name));
    g_autoptr(GPtrArray) actual = evaluated(graph, inputs);
    assert_tensors_close(expected, actual, 1e-5);
}

// One operand stands in two places, and each place must count once.
REPEATED_TEST(gradients_are_those_of_the_pieces, G_N_ELEMENTS(composites)) {
    g_autoptr(Graph) whole = composite(_i), pieces = composite(_i);
    PassOptions options = {.grad = (char *[]){"q", "k", "m", "h", "c", "x", "w", NULL}};
    apply_passes(whole, "autodiff", &options);
    apply_passes(pieces, "decompose autodiff", &options);
    g_autoptr(GPtrArray) inputs = random_inputs(whole, 1);
    g_autoptr(GPtrArray) expected = evaluated(pieces, inputs), actual = evaluated(whole, inputs);
    assert_tensors_close(expected, actual, 1e-5);
}

REPEATED_TEST(a_last_row_is_computed_alone, G_N_ELEMENTS(composites) - 3) {
    g_autofree char *text = g_strdup_printf("%s %%a = %s %%y = slice(%%a) begin=[1,2,2,0] step=[1,1,1,1] "
                                            "dims=[1,2,1,6] output %%y",
                                            OPERANDS, composites[_i]);
    g_autoptr(Graph) graph = transformed(text, "trim", 1e-6);
    assert_text_matches(graph, "f32\\[1,2,1,6\\] = (attention|rotary)");
}
