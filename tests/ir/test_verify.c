#include "ir/graph.h"
#include "tests/support/graphs.h"

static void assert_refused(const Graph *graph, const char *pattern) {
    g_autoptr(GError) error = NULL;
    ck_assert(!graph_verify(graph, &error));
    assert_error_matches(error, pattern);
}

static Graph *chain(void) {
    return parsed("%s", "%x: f32[2,3] = input  %a = neg(%x)  %b = exp(%a)  output %b");
}

TEST(an_empty_graph_is_valid) {
    g_autoptr(Graph) graph = graph_new();
    ck_assert(graph_verify(graph, NULL));
}

TEST(a_use_before_its_definition) {
    g_autoptr(Graph) graph = chain();
    graph_node(graph, 1)->inputs[0] = graph_node(graph, 2)->outputs;
    assert_refused(graph, "node 1 \\(neg\\): input 0 is not made by an earlier node");
}

TEST(a_constraint_that_points_backwards) {
    g_autoptr(Graph) graph = chain();
    graph_node(graph, 1)->after = (Node *[]){graph_node(graph, 2)};
    graph_node(graph, 1)->after_count = 1;
    assert_refused(graph, "node 1 .*must run after");
}

TEST(a_type_that_inference_contradicts) {
    g_autoptr(Graph) graph = chain();
    graph_node(graph, 2)->outputs->type.dims[1] = 4;
    assert_refused(graph, "is f32\\[2,4\\], but inference gives f32\\[2,3\\]");
}

TEST(an_order_that_is_no_permutation) {
    g_autoptr(Graph) graph = chain();
    graph_node(graph, 2)->outputs->order = DIMS(1, 1);
    assert_refused(graph, "no permutation");
}

TEST(a_value_wrongly_marked_as_known) {
    g_autoptr(Graph) graph = chain();
    graph_node(graph, 1)->outputs->is_constant = true;
    assert_refused(graph, "depends on an input");
}

TEST(an_output_that_left_the_graph) {
    g_autoptr(Graph) graph = chain();
    g_ptr_array_set_size(graph->nodes, 2);
    assert_refused(graph, "graph output 0");
}

#define OVER(value) " modifies " value "[0:2,0:2] aliases " value "[0:2,0:2] "
static const struct {
    const char *text, *error;
} unsafe[] = {
    {"%y = relu(%x) inplace ReluInplace" OVER("%x") "output %y", "an input"},
    {"%c: f32[2,2] = constant 1  %y = add(%c, %x) inplace AddLhsInplace" OVER("%c") "output %y", "a constant"},
    {"%y = relu(%a) inplace ReluInplace" OVER("%a") "output %y  output %a", "graph output 1 still needs"},
    {"%y = relu(%a) inplace ReluInplace" OVER("%a") "%z = add(%y, %a)  output %z", "node 3 still needs"},
    {"%t = transpose(%a) permutation=[1,0]  %y = add(%a, %t) inplace AddLhsInplace" OVER("%a") "output %y",
     "node 3 still needs"},
    {"%r = reduce(%a) op=add axes=[0]  %w = broadcast(%r) dims=[2,2]  %y = neg(%w) inplace NegInplace" OVER("%w"),
     "a broadcast"},
    {"%s = reduce(%a) op=add axes=[0]  output %s updates %x", "an input of its type"},
};

REPEATED_TEST(an_unsafe_overwrite, G_N_ELEMENTS(unsafe)) {
    g_autofree char *text = g_strconcat("%x: f32[2,2] = input  %a = exp(%x) ", unsafe[_i].text, NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(Graph) graph = graph_parse(text, &error);
    assert_no_error(error);
    assert_refused(graph, unsafe[_i].error);
}
