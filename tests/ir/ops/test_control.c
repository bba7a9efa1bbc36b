#include "ir/graph.h"
#include "ir/ops.h"
#include "ir/ops/control.h"
#include "ir/text/text.h"
#include "tests/support/graphs.h"

// Counts the steps that take n to 1, halving it when it is even and making it 3n + 1 when it is odd.
static void build_collatz(Builder *b, G_GNUC_UNUSED void *data) {
    Value *start = build_input(b, "start", &(Type){DT_I64}), *three = build_scalar(b, DT_I64, 3);
    Value *factor = build_add(b, build_sub(b, start, start), three);
    Value *initial[] = {build_binary(b, OP_LESS, build_number(b, start, 1), start), start, build_number(b, start, 0)};
    int loop_mark = control_mark(b);
    Value *carried[3], *next[3], *results[3];
    for (int i = 0; i < 3; i++)
        carried[i] = build_parameter(b, &initial[i]->type);
    Value *n = carried[1], *is_even = build_binary_number(b, OP_EQUAL, build_binary_number(b, OP_MOD, n, 2), 0);
    int if_mark = control_mark(b);
    Value *halved = build_binary_number(b, OP_DIV, n, 2);
    Value *raised = build_binary_number(b, OP_ADD, build_mul(b, n, factor), 1);
    build_if(b, if_mark, is_even, 1, &halved, &raised, &next[1]);
    next[0] = build_binary(b, OP_LESS, build_number(b, n, 1), next[1]);
    next[2] = build_binary_number(b, OP_ADD, carried[2], 1);
    build_loop(b, loop_mark, 3, initial, carried, next, results);
    graph_add_output(b->graph, "steps", results[2]);
}

static Graph *collatz(void) {
    Graph *graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    g_autoptr(GError) error = NULL;
    if (build_guarded(b, build_collatz, NULL, &error)) {
        graph_remove_dead(graph);
        graph_verify(graph, &error);
    }
    assert_no_error(error);
    return graph;
}

static void assert_counts_steps(const Graph *graph) {
    static const int64_t known[][2] = {{1, 0}, {6, 8}, {27, 111}};
    for (size_t i = 0; i < G_N_ELEMENTS(known); i++) {
        g_autoptr(GPtrArray) inputs = random_inputs(graph, 0);
        tensor_set_int(inputs->pdata[0], 0, known[i][0]);
        g_autoptr(GPtrArray) outputs = evaluated(graph, inputs);
        ck_assert_int_eq(tensor_int(outputs->pdata[0], 0), known[i][1]);
    }
}

TEST(nested_bodies_read_outer_values) {
    g_autoptr(Graph) graph = collatz();
    assert_operations(graph, "sub add less loop");
    assert_counts_steps(graph);
}

TEST(passes_and_text_reach_into_bodies) {
    g_autoptr(Graph) graph = collatz();
    ck_assert(run_passes(graph, &(PassOptions){.optimize = true, .verify = true}, NULL, NULL, NULL));
    assert_text_matches(graph, "^        %.* = add.* inplace AddLhsInplace");
    g_autofree char *text = graph_to_text(graph), *json = graph_to_json(graph), *dot = graph_to_dot(graph);
    g_autoptr(Graph) again = parsed("%s", text);
    assert_counts_steps(again);
    ck_assert(g_regex_match_simple("\"bodies\".*\"bodies\".*\"mul\"", json, G_REGEX_DOTALL, 0));
    ck_assert(g_regex_match_simple("cluster_n\\d+_0_n\\d+_1_ .*mul", dot, G_REGEX_DOTALL, 0));
}

TEST(the_branch_not_taken_does_not_run) {
    g_autoptr(Graph) graph = parsed("%s", "%x: i32[] = input  %zero = sub(%x, %x)  %c = equal(%zero, 0)"
                                          "%y = if(%c, %zero) { %a: i32[] = input  output %a }"
                                          "else { %a: i32[] = input  %q = div(1, %a)  output %q }  output %y");
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0), outputs = evaluated(graph, inputs);
    ck_assert_int_eq(tensor_int(outputs->pdata[0], 0), 0);
}

static const struct {
    const char *text, *error;
} bad_texts[] = {
    {"%y = if(%x) {} else {}", "expected one bool"},
    {"%y = if(%c) { output %x } else { output %x }", "%x is not defined"},
    {"%y = if(%c) { %a: f32[] = constant 1  output %a } else { %a: i8[] = constant 1  output %a }", "in the other"},
    {"%y = loop(%c) { %a: bool[] = input  output %a }", "must update input 0"},
    {"%y = loop(%c, %x) { %a: bool[] = input  output %a updates %a }", "1 inputs and 1 outputs, expected 2 and 1"},
    {"%y = counted_loop(%c) carried=1 { %a: bool[] = input  output %a updates %a }", "needs a round"},
    {"%y = counted_loop(%c) rounds=1 carried=1 { %a: bool[] = input  output %a updates %a }", "the index"},
    {"%y = counted_loop(%c, %x) rounds=3 carried=1 sequences=1 {}", "a row for each round"},
    {"%y = loop(%c) { %a: bool[] = input", "the end of the text"},
};

REPEATED_TEST(a_bad_body_is_refused, G_N_ELEMENTS(bad_texts)) {
    g_autofree char *text = g_strconcat("%c: bool[] = input  %x: f32[2] = input ", bad_texts[_i].text, NULL);
    g_autoptr(GError) error = NULL;
    ck_assert_ptr_null(graph_parse(text, &error));
    assert_error_matches(error, bad_texts[_i].error);
}

TEST(nesting_is_limited) {
    g_autoptr(GString) text = g_string_new(NULL);
    for (int i = 0; i < 100000; i++)
        g_string_append(text, "%c: bool[] = input  %y = loop(%c) {");
    g_autoptr(GError) error = NULL;
    ck_assert_ptr_null(graph_parse(text->str, &error));
    assert_error_matches(error, "nest more than 32 deep");
}
