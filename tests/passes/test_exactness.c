// Which contractions lose their fast methods, and that the host's sums are then exact.
#include "backend/fused/contractions.h"
#include "ir/ops.h"
#include "tests/support/graphs.h"

// Two layers, of which %p is the second, and a bias.
#define LAYERS                                                                                                \
    "%x: f32[4,4] = input  %w: f32[4,4] = constant random(1)  %row: f32[1,4] = constant [0.1, 0.2, 0.3, 0.7]" \
    "%bias = broadcast(%row) dims=[4,4]  %first = matmul(%x, %w)  %r = relu(%first)  %p = matmul(%r, %w) from \"p\""

static const struct {
    const char *text;
    int exact;
} cases[] = {
    {"%y = equal(%p, 0)", 2},
    {"%y = sign(%p)", 2},
    {"%a = mul(%p, 2)  %y = floor(%a)", 2},
    {"%y = cast(%p) to=i32", 2},
    {"%y = mod(%p, 2)", 2},
    {"%y = sqrt(%p)", 2},
    {"%a = add(%p, 1e-8)  %y = div(%x, %a)", 2},
    {"%c = less(0, %p)  %y = select(%c, %p, %x)", 2},
    {"%c = less(1, %p) from \"t\"  %y = select(%c, %p, 0) from \"t\"", 2},
    {"%go: bool[] = input  %y = if(%go, %p) { %a: f32[4,4] = input  %b = sign(%a)  output %b }"
     "else { %a: f32[4,4] = input  output %a }",
     2},
    {"%c = less(0, %p) from \"b\"  %y = cast(%c) to=f32 from \"b\"", 2},
    // Nothing is exact behind a trained bias.
    {"%a = add(%p, %bias)  %y = less(%a, 0.5)", 1},
    {"%a = add(%p, %bias)  %m = reduce(%a) op=max axes=[1]  %t = broadcast(%m) dims=[4,4]"
     "%c = equal(%a, %t) from \"argmax\"  %y = select(%c, %x, 0) from \"argmax\"",
     1},
    {"%a = sigmoid(%p)  %y = less(%a, 0.5)", 1},
    // Ordinary networks.
    {"%y = div(%p, %x)", 0},
    {"%s = softmax(%p) axis=1  %y = less(%s, 0.5)", 0},
    {"%c = less(0, %p)  %a = mul(%p, 0.1)  %y = select(%c, %p, %a)", 0},
    {"%q = mul(%p, %p)  %e = add(%q, 1e-5)  %s = sqrt(%e)  %y = div(%p, %s)", 0},
    {"%q = mul(%p, %p)  %m = reduce(%p) op=add axes=[1]  %t = reduce(%q) op=add axes=[1]  %n = mul(%m, %m)"
     "%d = sub(%t, %n)  %v = relu(%d)  %e = add(%v, 1e-6)  %y = sqrt(%e)",
     0},
    {"%a = round(%p) from \"q\"  %y = cast_saturate(%a) to=i8 from \"q\"", 0},
};

REPEATED_TEST(marks_only_where_exactness_shows, G_N_ELEMENTS(cases)) {
    g_autoptr(Graph) graph = parsed("%s %s  output %%y", LAYERS, cases[_i].text);
    apply_passes(graph, "exactness", NULL);
    int exact = 0;
    FOR_EACH_NODE (node, graph)
        exact += node->exact;
    ck_assert_int_eq(exact, cases[_i].exact);
}

TEST(a_later_stage_may_show_it) {
    g_autoptr(Graph) graph = parsed("%s  output %%p", LAYERS);
    apply_passes(graph, "exactness", &(PassOptions){.feeds_later_stage = true});
    ck_assert(graph_output(graph, 0)->value->node->exact);
}

static Tensor *whole_numbers(Builder *b, GRand *random, Dims dims) {
    Tensor *tensor = build_tensor(b, DT_F32, dims);
    for (int64_t i = 0; i < type_count(&tensor->type); i++)
        tensor_set_double(tensor, i, g_rand_int_range(random, 1, 8));
    return tensor;
}

static bool uses_fast_algebra(Graph *graph, const Device *host) {
    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(Program) program = lower(graph, host, &(LowerOptions){.fuse = true}, store, NULL);
    bool found = false;
    for (guint i = 0; i < program->kernels->len; i++) {
        const Op *op = &program_kernel(program, i)->op;
        found |= (op->primitive == &gemm_primitive && ((const GemmAttrs *)op->attrs)->epilogue.corrections) ||
                 (op->primitive == &direct_conv_primitive && ((const PackedConvAttrs *)op->attrs)->winograd);
    }
    return found;
}

// The shapes suit Winograd's convolution and his inner product.
REPEATED_TEST(sums_of_whole_numbers_are_whole, 2) {
    g_autoptr(Graph) graph = _i ? parsed("%s", "%x: f32[48,128] = input  %w: f32[128,128] = constant random(1)"
                                               "%p = matmul(%x, %w)  %y = floor(%p)  output %y")
                                : parsed("%s", "%x: f32[1,16,16,16] = input  %w: f32[16,16,3,3] = constant random(1)"
                                               "%p = conv(%x, %w) groups=1 kernel=[3,3] strides=[1,1] dilations=[1,1]"
                                               "pads_begin=[1,1] pads_end=[1,1] size=[16,16]"
                                               "%y = floor(%p)  output %y");
    g_autoptr(Builder) b = builder_new(graph);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    Node *contraction = graph_output(graph, 0)->value->node->inputs[0]->node;
    contraction->inputs[1]->node->tensor = whole_numbers(b, random, dims_of(contraction->inputs[1]));
    g_autoptr(GPtrArray) inputs = g_ptr_array_new();
    g_ptr_array_add(inputs, whole_numbers(b, random, dims_of(contraction->inputs[0])));
    g_autoptr(GPtrArray) expected = evaluated(graph, inputs);
    Device host = test_device("host", 0);
    ck_assert(uses_fast_algebra(graph, &host));
    apply_passes(graph, "exactness", NULL);
    ck_assert(!uses_fast_algebra(graph, &host));
    g_autoptr(GPtrArray) actual = run_on_device(graph, &host, true, inputs, NULL);
    assert_tensors_close(expected, actual, 0);
}
