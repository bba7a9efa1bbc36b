#include "tests/support/graphs.h"
#include "tests/support/overwrite.h"

// Runs the pass and the scheduler, and checks that really overwriting gives the right outputs.
static Graph *planned(const char *text, GHashTable *priorities) {
    Graph *graph = parsed("%%x: f32[4,4] = input  %%a = exp(%%x)\n%s", text);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0), expected = evaluated(graph, inputs);
    apply_passes(graph, "inplace schedule", &(PassOptions){.inplace_priority = priorities});
    g_autoptr(GPtrArray) actual = evaluate_overwriting(graph, inputs, NULL);
    assert_tensors_close(expected, actual, 0);
    return graph;
}

static void assert_in_place(const Graph *graph, const char *expected) {
    g_autoptr(GString) names = g_string_new(NULL);
    for (char name[] = "a"; name[0] <= 'z'; name[0]++)
        FOR_EACH_NODE (node, graph)
            if (node->inplace.name && g_strcmp0(node->outputs->name, name) == 0)
                g_string_append(names, name);
    ck_assert_str_eq(names->str, expected);
}

#define ROWS(begin, count) "slice(%a) begin=[" begin ",0] step=[1,1] dims=[" count ",4] "

static const struct {
    const char *text, *in_place, *shown;
} cases[] = {
    {"%b = neg(%a)  %c = relu(%b)  output %c", "bc", "%a.*turned down: %x is an input"},
    {"%b = mul(%a, %a)  output %b", "b", "MulLhsInplace"},
    {"%b = neg(%a)  output %a  output %b", "", "%b.*turned down: %a is needed by a graph output"},
    {"%b = neg(%a)  %c = add(%b, %a) from \"join\"  output %c", "c", "%b.*%a is read afterwards by add %c \\(join\\)"},
    {"%b = neg(%a)  %c = reduce(%a) op=add axes=[0]  output %b  output %c", "b", "%b.*after %c$"},
    {"%t = transpose(%a) permutation=[1,0]  %b = add(%a, %t)  output %b", "", "overlaps another operand"},
    {"%p = " ROWS("0", "2") "%q = " ROWS("2", "2") "%b = neg(%p)  %c = sin(%q)  output %b  output %c", "bc",
     "%c.*aliases %q\\[0:2,0:4\\]$"},
    {"%p = " ROWS("0", "3") "%q = " ROWS("2", "2") "%b = neg(%p)  %c = sin(%q)  output %b  output %c", "b",
     "%c.*is read afterwards by neg %b"},
    {"%p = " ROWS("0", "2") "%q = " ROWS("2", "2") "%b = add(%p, %q)  output %b", "b", "AddLhsInplace"},
    {"%p = " ROWS("0", "2") "%q = " ROWS("2", "2") "%b = neg(%p)  output %b  output %q", "b", "NegInplace"},
    {"%r = reshape(%a) dims=[16]  %t = transpose(%a) permutation=[1,0]  %b = neg(%r)  output %b  output %t", "",
     "needed by a graph output"},
    {"%r = reduce(%a) op=add axes=[0]  %b = add(%r, %x)  output %b", "", "%b.*is an input"},
    {"%c: f32[4,4] = constant random(1)  %b = add(%c, %a)  output %b", "b", "AddRhsInplace"},
    // State is overwritten only on the way to its new value, and after its other readers.
    {"%b = mul(%x, 0.5)  %c = add(%b, %a)  output %a  output %c updates %x", "bc", "%b.*modifies %x.* after %a$"},
    {"%b = neg(%x)  output %b  output %a updates %x", "a", "%a.*modifies %x.* after %b$"},
};

REPEATED_TEST(takes_exactly_the_safe_proposals, G_N_ELEMENTS(cases)) {
    g_autoptr(Graph) graph = planned(cases[_i].text, NULL);
    assert_in_place(graph, cases[_i].in_place);
    assert_text_matches(graph, cases[_i].shown);
}

TEST(add_bias_modifies_all_of_the_data) {
    g_autoptr(Graph) graph =
        planned("%d = reshape(%a) dims=[2,4,2]  %v: f32[4] = input  %b = add_bias(%d, %v) as AddBias  output %b", NULL);
    assert_text_matches(graph, "AddBiasInplace modifies %d\\[0:2,0:4,0:2\\] aliases %d\\[0:2,0:4,0:2\\]$");
}

TEST(priorities_decide_between_rivals) {
    const char *text = "%b = neg(%a)  %c = sin(%a)  output %b  output %c";
    g_autoptr(GHashTable) priorities = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(Graph) first = planned(text, priorities);
    assert_in_place(first, "b");
    g_hash_table_insert(priorities, "SinInplace", GINT_TO_POINTER(100));
    g_autoptr(Graph) raised = planned(text, priorities);
    assert_in_place(raised, "c");
    g_hash_table_insert(priorities, "SinInplace", GINT_TO_POINTER(0));
    g_hash_table_insert(priorities, "NegInplace", GINT_TO_POINTER(0));
    g_autoptr(Graph) off = planned(text, priorities);
    assert_in_place(off, "");
}

TEST(a_distant_reader_blocks) {
    g_autoptr(GString) text = g_string_new("%b = neg(%a)  %0 = sin(%b)\n");
    for (int i = 1; i <= 300; i++)
        g_string_append_printf(text, "%%%d = sin(%%%d)\n", i, i - 1);
    g_string_append(text, "%z = add(%300, %a)  output %z");
    g_autoptr(Graph) graph = planned(text->str, NULL);
    assert_text_matches(graph, "%b.*is read much later by add %z");
}

TEST(a_mistyped_variant_gets_a_note) {
    g_autoptr(Graph) graph = parsed("%s", "%x: f32[4] = input  %y = relu(%x)  output %y");
    g_autoptr(GHashTable) priorities = g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_insert(priorities, "ReluInplace", GINT_TO_POINTER(0));
    g_hash_table_insert(priorities, "RelInplace", GINT_TO_POINTER(1));
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    apply_passes(graph, "inplace", &(PassOptions){.inplace_priority = priorities, .notes = notes});
    ck_assert_int_eq(notes->len, 1);
    ck_assert_str_eq(notes->pdata[0], "--inplace-priority: no node proposes RelInplace (did you mean 'ReluInplace'?)");
}

TEST(a_variant_that_only_a_body_proposes_gets_no_note) {
    g_autoptr(Graph) graph =
        parsed("%s", "%c: bool[] = input  %x: f32[4] = input  %y = if(%c, %x) { %a: f32[4] = input  output %a }"
                     "else { %a: f32[4] = input  %b = relu(%a)  output %b }  output %y");
    g_autoptr(GHashTable) priorities = g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_insert(priorities, "ReluInplace", GINT_TO_POINTER(0));
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    apply_passes(graph, "inplace", &(PassOptions){.inplace_priority = priorities, .notes = notes});
    ck_assert_int_eq(notes->len, 0);
}
