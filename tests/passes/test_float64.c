// Float64 goes in pieces where the host's codelet for the whole takes only float32.
#include "tests/support/graphs.h"

static const char *const wholes[] = {"softmax(%x) axis=3", "normalize(%x) epsilon=0.01",
                                     "attention(%x, %x, %x) scale=0.5"};

TEST(a_filter_becomes_weighted_copies) {
    g_autoptr(Graph) graph = transformed("%x: f64[2,3,4] = input  %i: i32[2,2] = constant [0,1,2,-1]"
                                         "%w: f64[2,2] = constant [0.25,0.75,2,3]"
                                         "%y = resample(%x, %i, %w, %i, %w) axes=[1,2] origin=[0,1] weighted=true "
                                         "output %y",
                                         "float64", 1e-12);
    g_autofree char *text = graph_to_text(graph);
    ck_assert(!g_regex_match_simple("weighted=true", text, 0, 0));
}

REPEATED_TEST(only_float64_is_taken_apart, 2 * G_N_ELEMENTS(wholes)) {
    bool is_wide = _i % 2;
    g_autofree char *text =
        g_strdup_printf("%%x: %s[1,2,3,4] = input %%y = %s output %%y", is_wide ? "f64" : "f32", wholes[_i / 2]);
    g_autoptr(Graph) graph = transformed(text, "float64", 1e-12);
    g_autofree char *operations = graph_operations(graph);
    ck_assert(g_regex_match_simple("softmax|normalize|attention", operations, 0, 0) != is_wide);
}
