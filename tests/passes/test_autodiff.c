// Gradients against central differences, the conventions at kinks, and what the pass adds and refuses.
#include "ir/graph.h"
#include "ir/tensor/tensor.h"
#include "tests/ir/ops/samples.h"

#include <math.h>

static bool differentiate(Graph *graph, const char *names, GPtrArray *notes, GError **error) {
    g_auto(GStrv) grad = g_strsplit(names, ",", -1);
    return autodiff_pass(graph, &(PassOptions){.grad = grad, .notes = notes}, error) && graph_verify(graph, error);
}

static Graph *differentiated(const char *text, const char *names) {
    Graph *graph = parsed("%s", text);
    g_autoptr(GError) error = NULL;
    differentiate(graph, names, NULL, &error);
    assert_no_error(error);
    return graph;
}

// The sum of each output times its seed. Windows that lie wholly in the padding have infinite maxima, and are left out.
static double objective(const Graph *graph, const GPtrArray *inputs, guint first_seed) {
    g_autoptr(GPtrArray) outputs = evaluated(graph, inputs);
    double sum = 0;
    for (guint y = 0; first_seed + y < inputs->len; y++) {
        const Tensor *output = outputs->pdata[y];
        for (int64_t i = 0; i < type_count(&output->type); i++)
            if (!isinf(tensor_double(output, i)))
                sum += tensor_double(output, i) * tensor_double(inputs->pdata[first_seed + y], i);
    }
    return sum;
}

// Differentiates by every input, and moves some elements of each. The outputs must be f64, or all integers.
static void assert_matches_differences(Graph *graph, GPtrArray *inputs) {
    guint x_count = graph->inputs->len, y_count = graph->outputs->len;
    g_autoptr(GString) names = g_string_new(NULL);
    for (guint x = 0; x < x_count; x++)
        g_string_append_printf(names, "%s%s", x ? "," : "", graph_input(graph, (int)x)->name);
    g_autoptr(GError) error = NULL;
    differentiate(graph, names->str, NULL, &error);
    assert_no_error(error);
    for (guint i = x_count; i < graph->inputs->len; i++)
        g_ptr_array_add(inputs, tensor_random_small(&graph_input(graph, (int)i)->type, i, NULL));

    const double step = 1e-6;
    g_autoptr(GPtrArray) outputs = evaluated(graph, inputs);
    for (guint x = 0; x < x_count; x++) {
        Tensor *tensor = inputs->pdata[x];
        for (int64_t i = 0, count = type_count(&tensor->type); i < count; i += 1 + count / 24) {
            double centre = tensor_double(tensor, i), exact = tensor_double(outputs->pdata[y_count + x], i);
            tensor_set_double(tensor, i, centre + step);
            double above = objective(graph, inputs, x_count);
            tensor_set_double(tensor, i, centre - step);
            double estimate = (above - objective(graph, inputs, x_count)) / (2 * step);
            tensor_set_double(tensor, i, centre);
            if (!(fabs(exact - estimate) <= 1e-6 * fmax(1, fabs(estimate))))
                ck_abort_msg("element %d of input %u has gradient %g, not %g, in\n%s", (int)i, x, exact, estimate,
                             graph_to_text(graph));
        }
    }
}

REPEATED_TEST(each_primitive_matches_central_differences, SAMPLE_KINDS) {
    for (int turn = 0; turn < 24; turn++) {
        g_auto(Sample) s = sample_new(turn * SAMPLE_KINDS + _i);
        assert_matches_differences(s.graph, s.inputs);
    }
}

// Where the op is defined, and not too steep for differences.
static void domain_of(ScalarOp op, double *low, double *high) {
    bool positive = op == OP_SQRT || op == OP_LOG || op == OP_LOG1P || op == OP_POW || op == OP_ACOSH || op == OP_DIV;
    bool unit = op == OP_ASIN || op == OP_ACOS || op == OP_ATANH || op == OP_TAN;
    *low = positive ? 1.1 : unit ? -0.9 : -4;
    *high = unit ? 0.9 : 4;
}

TEST(each_scalar_op_matches_central_differences) {
    int tested = 0;
    for (ScalarOp op = 0; op < SCALAR_OP_COUNT; op++) {
        DType result;
        if (!scalar_op_infer(op, (DType[]){DT_F64, DT_F64, DT_F64}, DT_NONE, &result, NULL) || result != DT_F64)
            continue;
        static const char *const operands[] = {"%a", "%a, %b", "%a, %b, %c"};
        g_autoptr(Graph) graph = parsed("%%a: f64[23] = input %%b: f64[23] = input %%c: f64[23] = input "
                                        "%%y = %s(%s) output %%y",
                                        scalar_op_name(op), operands[scalar_op_arity(op) - 1]);
        double low, high;
        domain_of(op, &low, &high);
        g_autoptr(GPtrArray) inputs = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
        for (int i = 0; i < 3; i++)
            g_ptr_array_add(inputs, tensor_random(&graph_input(graph, i)->type, 100 + i, low, high, NULL));
        assert_matches_differences(graph, inputs);
        tested++;
    }
    ck_assert_int_eq(tested, 43);
}

#define ROW(begin, count) " begin=[" #begin ",0] step=[1,1] dims=[" #count ",3] "

static const char *const compositions[] = {
    // Several readers, a broadcast, a boolean side input, and an output that is read on.
    "%x: f64[4,3] = input %b: f64[3] = input %s = add(%x, %b) %c = less(%s, 0.2) %e = exp(%s) %y = select(%c, %e, %x) "
    "%z = mul(%y, %s) output %y output %z",
    // Slices that overlap, touch, and leave a gap.
    "%x: f64[9,3] = input %a = slice(%x)" ROW(1, 2) "%b = slice(%x)" ROW(2, 2) "%c = slice(%x)" ROW(
        3, 2) "%d = slice(%x)" ROW(6, 2) "%p = mul(%a, %b) %q = mul(%c, %d) output %p output %q output %x",
    "%x: f64[2,3] = input %w: f64[4,3] = input %t = transpose(%w) permutation=[1,0] %y = matmul(%x, %t) output %y",
    "%x: f64[5] = input %a = pow(%x, 2) %b = pow(%x, 3) %c = pow(%x, 0) output %a output %b output %c",
};

REPEATED_TEST(a_composition_matches_central_differences, G_N_ELEMENTS(compositions)) {
    g_autoptr(Graph) graph = parsed("%s", compositions[_i]);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 1);
    assert_matches_differences(graph, inputs);
}

#define PAIRS " kernel=[2] strides=[2] dilations=[1] pads_begin=[0] pads_end=[0] size=[2]"

// The gradient of the sum of %y, as PyTorch gives it.
static const struct {
    const char *text;
    double x[4], gradient[4];
} kinks[] = {
    {"%y = relu(%x)", {-1, 0, 1, 0}, {0, 0, 1, 0}},
    {"%y = abs(%x)", {-1, 0, 1, 0}, {-1, 0, 1, 0}},
    {"%y = clamp(%x, 0, 6)", {-1, 0, 6, 7}, {0, 1, 1, 0}},
    {"%y = max(%x, 1)", {0, 1, 2, 1}, {0, 0.5, 1, 0.5}},
    {"%y = min(%x, %x)", {0, 1, 2, 3}, {1, 1, 1, 1}},
    {"%y = hard_swish(%x)", {-3, 0, 3, 4}, {0, 0.5, 1, 1}},
    {"%y = reduce(%x) op=max axes=[2]", {5, 1, 5, 2}, {0.5, 0, 0.5, 0}},
    {"%y = pool(%x) kind=max" PAIRS, {5, 5, 1, 2}, {1, 0, 0, 1}},
    {"%y = reduce(%x) op=mul axes=[2]", {2, 0, 3, 4}, {0, 24, 0, 0}},
    {"%y = reduce(%x) op=mul axes=[2]", {2, 0, 3, 0}, {0, 0, 0, 0}},
    {"%y = scan(%x) op=mul axis=2", {2, 0, 3, 0}, {1, 8, 0, 0}},
    {"%h = cast(%x) to=f16 %y = mul(%h, 3)", {1, 2, 3, 4}, {3, 3, 3, 3}},
};

REPEATED_TEST(a_kink_follows_pytorch, G_N_ELEMENTS(kinks)) {
    g_autofree char *text = g_strconcat("%x: f32[1,1,4] = input ", kinks[_i].text, " output %y", NULL);
    g_autoptr(Graph) graph = differentiated(text, "x");
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0);
    for (int i = 0; i < 4; i++)
        tensor_set_double(inputs->pdata[0], i, kinks[_i].x[i]);
    for (int i = 0; i < count_of(graph_input(graph, 1)); i++)
        tensor_set_double(inputs->pdata[1], i, 1);
    g_autoptr(GPtrArray) outputs = evaluated(graph, inputs);
    for (int i = 0; i < 4; i++)
        ck_assert_double_eq(tensor_double(outputs->pdata[1], i), kinks[_i].gradient[i]);
}

TEST(seeds_follow_the_floating_outputs_and_gradients_the_names) {
    g_autoptr(Graph) graph = differentiated("%a: f32[2] = input %b: f32[2] = input %p = mul(%a, %b) %c = less(%a, %b) "
                                            "%q = neg(%a) output %p output %c output %q",
                                            "b,a");
    ck_assert_uint_eq(graph->inputs->len, 4);
    ck_assert_str_eq(graph_input(graph, 2)->name, "p_grad");
    ck_assert_str_eq(graph_input(graph, 3)->name, "q_grad");
    ck_assert_uint_eq(graph->outputs->len, 5);
    ck_assert_str_eq(graph_output(graph, 3)->name, "b_grad");
    ck_assert_str_eq(graph_output(graph, 4)->name, "a_grad");
}

TEST(only_what_is_needed_is_built) {
    g_autoptr(Graph) graph = differentiated("%x: f32[2,3] = input %w: f32[4,3] = input %e = exp(%x) "
                                            "%t = transpose(%w) permutation=[1,0] %y = matmul(%e, %t) output %y",
                                            "w");
    assert_operations(graph, "exp transpose matmul transpose matmul");
}

TEST(the_gradients_of_a_split_are_joined) {
    g_autoptr(Graph) graph = differentiated("%x: f32[3,3] = input %a = slice(%x)" ROW(0, 1) "%b = slice(%x)" ROW(
                                                1, 1) "%c = slice(%x)" ROW(2, 1) "output %c output %a output %b",
                                            "x");
    assert_operations(graph, "slice slice slice concat");
}

TEST(gradients_are_named_after_their_forward_nodes) {
    g_autoptr(Graph) graph = parsed("%s", "%x: f32[1,2,4] = input %b: f32[2] = input %s = add_bias(%x, %b) "
                                          "%y = pool(%s) kind=max" PAIRS " output %y");
    graph_output(graph, 0)->value->node->display = "MaxPool";
    ck_assert(differentiate(graph, "x,b", NULL, NULL));
    assert_text_matches(graph, "(?s)MaxPoolGrad.*AddBiasDataGrad.*AddBiasBiasGrad");
}

TEST(a_name_that_reaches_no_output_gets_zeros_and_a_note) {
    g_autoptr(Graph) graph = parsed("%s", "%x: f32[2] = input %u: f32[3] = input %y = exp(%x) output %y");
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    ck_assert(differentiate(graph, "x,u", notes, NULL));
    ck_assert_uint_eq(notes->len, 1);
    ck_assert_ptr_nonnull(strstr(notes->pdata[0], "'u'"));
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0), outputs = evaluated(graph, inputs);
    g_autoptr(Tensor) zeros = tensor_new(&graph_input(graph, 1)->type, NULL);
    ck_assert(tensor_equal(outputs->pdata[2], zeros));
}

static const char *const refusals[][2] = {
    {"nobody", "'nobody'"},
    {"count", "'count' is i64\\[2\\]"},
    {"half", "bitcast has no gradient"},
    {"x,x", "'x_grad'"},
};

REPEATED_TEST(a_refusal_names_its_cause, G_N_ELEMENTS(refusals)) {
    g_autoptr(Graph) graph = parsed("%s", "%x: f32[2] = input %count: i64[2] = input %half: f16[2] = input "
                                          "%y = bitcast(%half) to=bf16 output %y output %x");
    g_autoptr(GError) error = NULL;
    ck_assert(!differentiate(graph, refusals[_i][0], NULL, &error));
    assert_error_matches(error, refusals[_i][1]);
}

#define COUNTED_LOOP(first, step)                                                                                   \
    "%h: f64[2,3] = input  %xs: f64[5,2,3] = input  %w: f64[3,3] = input  %k: f64[3] = input"                       \
    "%first: i64[] = constant " first " %n, %last, %all = counted_loop(%first, %h, %xs, %w, %k)"                    \
    "rounds=5 carried=2 sequences=1 { %i: i64[] = input  %s: f64[2,3] = input  %x: f64[2,3] = input"                \
    "%m: f64[3,3] = input  %c: f64[3] = input  %j = add(%i, " step ")  %p = matmul(%s, %m)  %q = mul(%x, %c)"       \
    "%r = add(%p, %q)  %t = tanh(%r)  output %j updates %i  output %t updates %s  output %r } output %last output " \
    "%all"

// It has 11 rounds, so some checkpoints are filled again.
#define OPEN_LOOP                                                                                                 \
    "%h: f64[3] = input  %k: f64[3] = input  %yes: bool[] = constant 1  %zero: i64[] = constant 0"                \
    "%on, %n, %last = loop(%yes, %zero, %h, %k) { %go: bool[] = input  %i: i64[] = input  %s: f64[3] = input"     \
    "%c: f64[3] = input  %j = add(%i, 1)  %more = less(%j, 11)  %p = mul(%s, %c)  %q = sin(%p)  %t = add(%q, %s)" \
    "output %more updates %go  output %j updates %i  output %t updates %s } output %last"

#define BRANCHES(comparison)                                                                     \
    "%x: f64[] = input  %k: f64[3] = input  %c = " comparison " %y = if(%c, %k, %k) {"           \
    "%a: f64[3] = input  %b: f64[3] = input  %e = exp(%b)  %p = mul(%a, %e)  output %p } else {" \
    "%a: f64[3] = input  %b: f64[3] = input  %p = sin(%a)  output %p } output %y"

// Each round reads two rows of the table: its own, and the first.
#define GATHERING_LOOP                                                                                            \
    "%h: f64[2,1,3] = input  %table: f64[2,5,3] = input  %first: i64[] = constant 0"                              \
    "%n, %last = counted_loop(%first, %h, %table) rounds=5 carried=2 { %i: i64[] = input  %s: f64[2,1,3] = input" \
    "%rows: f64[2,5,3] = input  %j = add(%i, 1)  %zeros: i64[2,1] = constant 0  %at = add(%zeros, %i)"            \
    "%x = gather(%rows, %at)  %y = gather(%rows, %zeros)  %p = mul(%s, %y)  %q = add(%p, %x)  %t = sin(%q)"       \
    "output %j updates %i  output %t updates %s } output %last"

static const char *const control_flow[] = {
    GATHERING_LOOP, COUNTED_LOOP("0", "1"),  COUNTED_LOOP("4", "-1"),
    OPEN_LOOP,      BRANCHES("less(%x, 5)"), BRANCHES("less(5, %x)"),
};

REPEATED_TEST(control_flow_matches_central_differences, G_N_ELEMENTS(control_flow)) {
    g_autoptr(Graph) graph = parsed("%s", control_flow[_i]);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, _i);
    assert_matches_differences(graph, inputs);
    g_autofree char *text = graph_to_text(graph);
    assert_runs_like_reference(text, "host", 0, 1e-12);
    assert_runs_like_reference(text, "mk2", 5, 1e-12);
}
