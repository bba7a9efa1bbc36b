#include "ir/graph.h"
#include "ir/text/text.h"
#include "tests/support/graphs.h"

#include <jansson.h>
#include <string.h>

static const char every_feature[] =
    "%x: f32[2,3] = input\n"
    "%\"input:0\": f32[2,3] = input\n"
    "%w: f32[2,3] = constant [0.1, -2, 1e+30, inf, -0, 16777215]\n"
    "%big: i64[2] = constant [9007199254740993, -9223372036854775808]\n"
    "%words: string[2] = constant [\"a \\\"b\\\"\", \"\"]\n"
    "%large: f16[64,64] = constant elided\n"
    "%s: f32[2,3] order [1,0] = add(%x, %w) as Add from \"/layer 1/Add\"\n"
    "%7: f32[3,2] = transpose(%s) permutation=[1,0]\n"
    "%h: f16[3,2] = cast(%7) to=f16 note \"why\"\n"
    "%s~2: f32[2,3] = relu(%s) inplace ReluInplace modifies %s[0:2,0:3] aliases %s[0:2,0:3] after %h\n"
    "output %h\n"
    "output %s~2 as next updates %x\n";

TEST(a_text_prints_as_it_was_written) {
    g_autoptr(Graph) graph = parsed("%s", every_feature);
    g_autofree char *text = graph_to_text(graph);
    ck_assert_str_eq(text, every_feature);
    ck_assert_int_eq(tensor_int(graph_node(graph, 3)->tensor, 0), 9007199254740993);
    ck_assert_int_eq(graph_output(graph, 1)->updates, 0);
}

TEST(maps_broadcast_and_take_numbers) {
    g_autoptr(Graph) graph = parsed("%s", "%a: f32[2,1] = constant [1, 2]  %b: f32[2] = constant [10, 20] # comment\n"
                                          "%c = add(%a, %b)  %d = sub(100, %c)  output %d");
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0), outputs = evaluated(graph, inputs);
    static const double expected[] = {89, 79, 88, 78};
    for (int i = 0; i < 4; i++)
        ck_assert_double_eq(tensor_double(outputs->pdata[0], i), expected[i]);
}

TEST(a_model_says_where_its_numbers_are_left_out) {
    int line;
    g_autoptr(Graph) graph = graph_parse_model("%x: f32[40] = input\n%a: f32[40] = constant elided\n"
                                               "%b: f32[40] = constant elided\noutput %a output %b",
                                               NULL, &line, NULL);
    ck_assert_int_eq(line, 2);
    ck_assert(!tensor_equal(graph_node(graph, 1)->tensor, graph_node(graph, 2)->tensor));
}

TEST(a_text_with_weights_holds_every_number) {
    g_autoptr(Graph) graph = parsed("%s", "%w: f32[100] = constant random(1)  output %w");
    g_autofree char *text = graph_to_text_with_weights(graph);
    int line;
    g_autoptr(Graph) again = graph_parse_model(text, NULL, &line, NULL);
    ck_assert_int_eq(line, 0);
    ck_assert(tensor_equal(graph_node(graph, 0)->tensor, graph_node(again, 0)->tensor));
}

TEST(nothing_is_folded_or_merged) {
    g_autoptr(Graph) graph = parsed("%s", "%a: f32[] = constant 2  %b = neg(%a)  %c = neg(%a)  output %b  output %c");
    ck_assert_int_eq(graph->nodes->len, 3);
    assert_text_matches(graph, "= neg.*\\n.*= neg");
}

static const char *const awkward_names[] = {
    "",        "12",       "a b",   "%x",           "x~2",     "say \"no\"", "back\\slash\\N", "line\nbreak",
    "\033[2J", "\xff\xfe", "naïve", "# no comment", "&lt;<b>", "output",     "\342\200\250",
};

static Graph *graph_named(const char *name) {
    Graph *graph = parsed("%s", "%x: f32[2] = input  %y = neg(%x)  output %y");
    Node *node = graph_node(graph, 1);
    node->origin = node->display = node->note = node->outputs->name = graph_input(graph, 0)->name = name;
    return graph;
}

REPEATED_TEST(any_name_survives, G_N_ELEMENTS(awkward_names)) {
    const char *name = awkward_names[_i];
    g_autoptr(Graph) graph = graph_named(name);
    g_autofree char *text = graph_to_text(graph);
    ck_assert(g_utf8_validate(text, -1, NULL) && !strchr(text, '\033'));
    g_autoptr(Graph) again = parsed("%s", text);
    const Node *node = graph_node(again, 1);
    const char *found[] = {node->origin, node->display, node->note, node->outputs->name, graph_input(again, 0)->name};
    for (size_t i = 0; i < G_N_ELEMENTS(found); i++)
        ck_assert_str_eq(found[i], name);
}

REPEATED_TEST(names_stay_text_in_json_and_dot, G_N_ELEMENTS(awkward_names)) {
    g_autoptr(Graph) graph = graph_named(awkward_names[_i]);
    g_autofree char *json = graph_to_json(graph), *dot = graph_to_dot(graph);
    g_autofree char *valid = g_utf8_make_valid(awkward_names[_i], -1);
    json_t *root = json_loads(json, 0, NULL);
    ck_assert_str_eq(json_string_value(json_object_get(json_array_get(json_object_get(root, "nodes"), 1), "origin")),
                     valid);
    json_decref(root);
    // With the well-formed labels taken out, only the graph's own structure is left.
    g_autoptr(GRegex) label = g_regex_new("label=\"([^\"\\\\&\\n]|\\\\[\"\\\\n]|&amp;)*\"", 0, 0, NULL);
    g_autofree char *structure = g_regex_replace_literal(label, dot, -1, 0, "", 0, NULL);
    ck_assert_str_eq(structure, "digraph model {\n  node [shape=box, fontname=monospace, fontsize=10];\n"
                                "  n0 [, shape=ellipse];\n  n1 [];\n  n0 -> n1;\n"
                                "  output0 [, shape=ellipse, peripheries=2];\n  n1 -> output0;\n}\n");
}

TEST(json_holds_attributes_and_regions) {
    g_autoptr(Graph) graph = parsed("%s", every_feature);
    g_autofree char *text = graph_to_json(graph);
    json_t *root = json_loads(text, 0, NULL), *nodes = json_object_get(root, "nodes");
    int first, second, rows, columns;
    const char *variant, *target, *after;
    ck_assert(!json_unpack(json_array_get(nodes, 7), "{s:{s:[ii!]}}", "attributes", "permutation", &first, &second));
    ck_assert(first == 1 && second == 0);
    ck_assert(!json_unpack(json_array_get(nodes, 9), "{s:{s:s, s:{s:s, s:[ii!]}}, s:[s!]}", "inplace", "variant",
                           &variant, "modifies", "value", &target, "end", &rows, &columns, "after", &after));
    ck_assert(g_str_equal(variant, "ReluInplace") && g_str_equal(target, "%s") && g_str_equal(after, "%h"));
    ck_assert(rows == 2 && columns == 3);
    json_decref(root);
}

static const struct {
    const char *text, *error;
} bad_texts[] = {
    {"%x: f32[2] = input\n%y = neg(%z)\n", "^line 2: %z is not defined"},
    {"%x: f32[2] = input\n%x: f32[2] = input", "^line 2: %x is defined twice"},
    {"%x: f32[2] = input  %y: f32[3] = neg(%x)", "%y is f32\\[2\\], not f32\\[3\\]"},
    {"%x: f32[2] = input  %y = frob(%x)", "no operation frob"},
    {"%x: f32[2] = input  %y = matmul(%x)", "matmul"},
    {"%x = input", "with its type"},
    {"%x: f33[2] = input", "no element type f33"},
    {"%x: f32[-1] = input", "-1"},
    {"%x: f32[1,1,1,1,1,1,1,1,1,1,1] = input", "limit"},
    {"%x: f32[2] = constant [1]", "expected `,`, found \"\\]\""},
    {"%x: u8[] = constant 256", "does not fit u8"},
    {"%x: f32[65536,65536] = constant random(1)", "over \\d+ elements"},
    {"%\"open: f32[2] = input", "does not end"},
    {"%x: f32[2] = input  %y = neg(%x)  output %y updates %y", "only an input"},
    {"%x: f32[2] = input  %y = neg(%x) inplace Other modifies %x[0:2] aliases %x[0:2]", "no such in-place variant"},
    {"%x: f32[2] = input  %y = neg(%x) inplace NegInplace modifies %x[0:1] aliases %x[0:2]", "all of its operand"},
};

REPEATED_TEST(a_bad_text_is_refused_with_its_cause, G_N_ELEMENTS(bad_texts)) {
    g_autoptr(GError) error = NULL;
    ck_assert_ptr_null(graph_parse(bad_texts[_i].text, &error));
    assert_error_matches(error, bad_texts[_i].error);
}

TEST(a_damaged_text_is_read_or_refused) {
    static const char alphabet[] = "%\"\\[](),:=~#-019 \nxe";
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t at = 0; at < strlen(every_feature); at++)
        for (int attempt = 0; attempt < 4; attempt++) {
            g_autofree char *text = g_strdup(every_feature);
            text[at] = alphabet[attempt ? g_rand_int_range(random, 0, sizeof alphabet - 1) : (int)sizeof alphabet - 1];
            g_autoptr(GError) error = NULL;
            g_autoptr(Graph) graph = graph_parse(text, &error);
            ck_assert((graph != NULL) != (error != NULL));
            if (graph && graph_verify(graph, NULL))
                g_free(graph_to_text(graph));
        }
}
