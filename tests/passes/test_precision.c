#include "ir/ops.h"
#include "tests/support/graphs.h"

#include <math.h>

// The outputs keep their types, and stay within `tolerance` of float32's.
static Graph *halved(const char *text, double tolerance) {
    Graph *graph = parsed("%s", text);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0), expected = evaluated(graph, inputs);
    apply_passes(graph, "precision", &(PassOptions){.half_precision = true});
    g_autoptr(GPtrArray) actual = evaluated(graph, inputs);
    assert_tensors_close(expected, actual, tolerance);
    return graph;
}

TEST(casts_stand_only_at_the_ends) {
    g_autoptr(Graph) graph =
        halved("%x: f32[4,8] = input  %w: f32[8,8] = constant random(1)"
               "%p = matmul(%x, %w) as MatMul  %c = less(%p, 0)  %y = select(%c, %x, %p)  output %y",
               4e-3);
    assert_operations(graph, "cast matmul less select cast");
    assert_text_matches(graph, "%p: f16\\[4,8\\] = matmul.* as MatMul");
    assert_text_matches(graph, ": f16\\[8,8\\] = constant");
}

TEST(constants_saturate) {
    g_autoptr(Graph) graph = parsed("%s", "%x: f32[3] = input  %mask: f32[3] = constant [-3.4e38, 1e5, 1]"
                                          "%y = mul(%x, %mask)  %z = add(%x, -inf)  output %y  output %z");
    apply_passes(graph, "precision", &(PassOptions){.half_precision = true});
    assert_text_matches(graph, "constant \\[-65504, 65504, 1\\]");
    assert_text_matches(graph, "f16.* = constant \\[-inf");
}

TEST(a_large_sum_survives_until_it_is_scaled) {
    g_autoptr(Graph) mean = halved("%x: f32[1000] = input  %a = add(%x, 200)  %s = reduce(%a) op=add axes=[0]"
                                   "%y = div(%s, 1000)  output %y",
                                   1e-3);
    assert_text_matches(mean, "%a: f16");
    g_autoptr(Graph) scaled = halved("%n: i32[8] = input  %m = mul(%n, 1000000)  %f = cast(%m) to=f32 "
                                     "%s = mul(%f, 1e-6)  %y = neg(%s)  output %y",
                                     1e-3);
    assert_text_matches(scaled, "f16\\[8\\] = neg");
}

TEST(a_bitcast_keeps_its_bits) {
    g_autoptr(Graph) graph = halved("%x: f32[8] = input  %i = bitcast(%x) to=i32  %y = bitcast(%i) to=f32 "
                                    "output %i  output %y",
                                    0);
    assert_operations(graph, "bitcast bitcast");
}

TEST(without_the_option_nothing_changes) {
    g_autoptr(Graph) graph = transformed("%x: f32[8] = input  %y = exp(%x)  output %y", "precision", 0);
    assert_operations(graph, "exp");
}
