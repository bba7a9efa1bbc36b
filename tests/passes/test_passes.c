#include "tests/support/graphs.h"

TEST(fold_computes_constants) {
    g_autoptr(Graph) graph = transformed("%x: i64[2] = input  %a: i64[2] = constant [9007199254740993, -7]"
                                         "%b: i64[2] = constant [1, 2]  %q = div(%a, %b)  %y = add(%x, %q)  output %y",
                                         "fold", 0);
    ck_assert_int_eq(graph->nodes->len, 3);
    assert_text_matches(graph, "constant \\[9007199254740993, -3\\]");
}

TEST(dce_drops_dead_nodes_but_no_input) {
    g_autoptr(Graph) graph = transformed(
        "%x: f32[2] = input  %z: f32[2] = input  %a = exp(%z)  %b = sin(%a)  %y = neg(%x)  output %y", "dce", 0);
    assert_operations(graph, "neg");
    ck_assert_int_eq(graph->inputs->len, 2);
}

TEST(cse_merges_chains_but_not_different_attributes) {
    g_autoptr(Graph) graph = transformed("%x: f32[2,2] = input  %a = exp(%x)  %b = exp(%x)"
                                         "%c = softmax(%a) axis=1  %d = softmax(%b) axis=1  %e = softmax(%b) axis=0"
                                         "output %c  output %d  output %e",
                                         "cse", 0);
    assert_operations(graph, "exp softmax softmax");
    ck_assert_ptr_eq(graph_output(graph, 0)->value, graph_output(graph, 1)->value);
}

// The first two passes leave the graph tidy, so the third starts without a table of nodes.
TEST(what_a_rule_builds_merges_with_a_node_that_was_kept_untouched) {
    g_autoptr(Graph) graph =
        transformed("%x: f32[2] = input  %a = mul(%x, %x)  %b = pow(%x, 2)  %c = exp(%a)  %d = exp(%b)"
                    "output %c  output %d",
                    "fold cse", 0);
    ck_assert(graph->canonical);
    apply_passes(graph, "simplify", NULL);
    assert_operations(graph, "mul exp");
}

static char *operations_after(const PassOptions *options) {
    g_autoptr(Graph) graph = parsed("%s", "%x: f32[2] = input  %a = neg(%x)  %y = neg(%a)  output %y");
    ck_assert(run_passes(graph, options, NULL, NULL, NULL));
    return graph_operations(graph);
}

TEST(options_turn_passes_off) {
    g_autofree char *all = operations_after(&(PassOptions){.optimize = true});
    g_autofree char *none = operations_after(&(PassOptions){0});
    g_autofree char *some =
        operations_after(&(PassOptions){.optimize = true, .disabled = (char *[]){"simplify", NULL}});
    ck_assert_str_eq(all, "");
    ck_assert_str_eq(none, "neg neg");
    ck_assert_str_eq(some, "neg neg");
}

TEST(only_an_optional_pass_can_be_disabled) {
    g_autoptr(GError) unknown = NULL, required = NULL;
    ck_assert(!pass_options_check(&(PassOptions){.disabled = (char *[]){"frob", NULL}}, &unknown));
    ck_assert(!pass_options_check(&(PassOptions){.disabled = (char *[]){"autodiff", NULL}}, &required));
    assert_error_matches(unknown, "frob.*no such pass");
    assert_error_matches(required, "always runs");
    ck_assert_int_eq(unknown->code, ERROR_USAGE);
}

static bool until_layout(const Pass *pass, G_GNUC_UNUSED const Graph *graph, G_GNUC_UNUSED void *data) {
    return !g_str_equal(pass->name, "layout");
}

TEST(an_observer_stops_the_list) {
    g_autoptr(Graph) graph = parsed("%s", "%x: f32[2] = input  %a = exp(%x)  %y = neg(%a)  output %y");
    ck_assert(run_passes(graph, &(PassOptions){.optimize = true}, until_layout, NULL, NULL));
    ck_assert_ptr_null(graph_output(graph, 0)->value->node->inplace.name);
}

TEST(tiles_find_a_largest_element_by_reductions) {
    g_autoptr(Graph) graph = parsed("%%x: f32[6,9] = input  %%r = round(%%x)  %%l = log(%%r)"
                                    "%%y = sort(%%l) axis=1 count=1 descending=true  output %%y");
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 1), expected = evaluated(graph, inputs);
    apply_passes(graph, "decompose", NULL);
    assert_text_matches(graph, "= sort");
    apply_passes(graph, "decompose", &(PassOptions){.stores_halves = true});
    assert_text_matches(graph, "(?s)= reduce.*= reduce");
    g_autoptr(GPtrArray) actual = evaluated(graph, inputs);
    assert_tensors_close(expected, actual, 0);
}
