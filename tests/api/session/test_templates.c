// A shape that a template gives must compute what a full compilation does, and any other must be compiled in full.
#include "api/session/internal.h"
#include "tests/support/sessions.h"

// Each takes x, f32[b,n,8], to t. `s` is x's shape, and `n` its second size.
static const struct {
    const char *nodes;
    bool has_template;
    int least; // of the lengths that the template serves
} cases[] = {
    {"w = f32[8,8] random; p = MatMul(x, w); b = Gather(s, zero); h = i64[2] {2,4}; split = Concat(b, n, h) axis=0;"
     "r = Reshape(p, split); q = Transpose(r) perm=[0,2,1,3]; k = Transpose(r) perm=[0,2,3,1]; a = MatMul(q, k);"
     "e = Softmax(a); v = MatMul(e, q); u = Transpose(v) perm=[0,2,1,3]; t = Reshape(u, s);",
     true},
    {"table = f32[512,8] random; rows = Slice(table, zero, n); t = Add(x, rows);", true},
    {"m = Squeeze(n); from = i64[] {0}; by = i64[] {1}; i = Range(from, m, by); table = f32[512,8] random;"
     "rows = Gather(table, i); t = Add(x, rows);",
     true},
    {"m = Squeeze(n); from = i64[] {0}; by = i64[] {1}; i = Range(from, m, by); f = Cast(i) to=1;"
     "g = Unsqueeze(f, one); t = Mul(x, g);",
     true},
    {"c = Concat(x, x) axis=1; t = ReduceMax(c, one);", true},
    {"i = Transpose(x) perm=[0,2,1]; w = f32[8,8,3] random; t = Conv(i, w) pads=[1,1];", true},
    // The samples cannot see these change.
    {"most = i64[1] {6}; m = Min(n, most); f = Cast(m) to=1; t = Mul(x, f);", true, 6},
    {"end = i64[1] {7}; t = Slice(x, zero, end, one);", true, 7},
    {"m = ReduceMax(x, one); e = Expand(m, s); end = i64[1] {7}; t = Slice(e, zero, end, one);", true, 7},
    {"few = i64[1] {5}; c = Less(n, few); minus = Neg(x); t = Where(c, minus, x);", true, 5},
    {"c = Concat(x, x) axis=1; end = i64[1] {9223372036854775807}; t = Slice(c, n, end, one);", true},
    // Both samples would clamp these alike.
    {"m = ReduceMax(x, one); two = i64[1] {2}; t = Slice(m, zero, n, two);"},
    {"m = ReduceMax(x, one); two = i64[1] {2}; end = i64[1] {8}; t = Slice(m, n, end, two);"},
    {"m = ReduceMax(x, one); two = i64[1] {2}; end = i64[1] {8}; t = Slice(m, zero, end, two, n);"},
    {"start = i64[1] {-5}; end = i64[1] {5}; t = Slice(x, start, end, one);"},
    {"m = ReduceMax(x, one); k = Squeeze(n); t = Trilu(m, k);"},
    // These are no multiples of the length.
    {"t = ReduceMean(x, one);"},
    {"f = Cast(n) to=1; t = Div(x, f);"},
    {"end = i64[1] {1000}; t = Slice(x, one, end, one);"},
    {"last = i64[] {-1}; t = Gather(x, last) axis=1;"},
    {"i = Transpose(x) perm=[0,2,1]; t = MaxPool(i) kernel_shape=[2] strides=[2];"},
    {"k = Transpose(x) perm=[0,2,1]; a = MatMul(x, k); t = Trilu(a);"},
};

static Session *session_around(const char *nodes) {
    g_autoptr(GString) text = g_string_new("opset 18 (x: f32[b,n,8]) -> (y) { zero = i64[1] {0}; one = i64[1] {1};"
                                           "s = Shape(x); n = Gather(s, one);");
    g_string_append_printf(text, "%s t0 = Tanh(t);", nodes);
    for (int i = 0; i < 32; i++) // so that the model is worth a template
        g_string_append_printf(text, "t%d = Sin(t%d);", i + 1, i);
    return session_of(g_string_append(text, "y = Neg(t32); }")->str, NULL);
}

static void assert_inputs_as_compiled_in_full(Session *session, const char *input) {
    g_autoptr(GArray) given = run_values_from_text(input);
    g_autoptr(Session) fresh = session_clone(session, &(RunOptions){1}, NULL);
    g_auto(RunValue) got = {0}, want = {0};
    const RunValue *inputs[] = {&g_array_index(given, RunValue, 0), &g_array_index(given, RunValue, given->len - 1)};
    bool ran = session_run(session, inputs, &got, NULL);
    ck_assert(ran == session_run(fresh, inputs, &want, NULL) && fresh->instances == 0);
    ck_assert_msg(!ran || tensor_equal(got.tensor, want.tensor), "the results differ for %s", input);
}

static void assert_as_compiled_in_full(Session *session, int batch, int length) {
    g_autofree char *input = g_strdup_printf("f32[%d,%d,8] random", batch, length);
    assert_inputs_as_compiled_in_full(session, input);
}

REPEATED_TEST(an_instance_computes_what_a_full_compilation_does, G_N_ELEMENTS(cases)) {
    g_autoptr(Session) session = session_around(cases[_i].nodes);
    for (int length = 20; length >= 0; length--)
        assert_as_compiled_in_full(session, 1, length);
    ck_assert_int_eq(session->instances, cases[_i].has_template ? 20 - MAX(cases[_i].least, 2) : 0);
    static const int shapes[][2] = {{2, 9}, {3, 8}, {4, 4}, {5, 2}, {1, 130}, {2, 300}, {1, 512}, {1, 513}, {3, 3}};
    for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++)
        assert_as_compiled_in_full(session, shapes[i][0], shapes[i][1]);
}

TEST(an_index_past_a_short_input_is_still_refused) {
    g_autoptr(Session) session = session_around("i = i64[2] {5,0}; t = Gather(x, i) axis=1;");
    for (int length = 9; length > 1; length--)
        assert_as_compiled_in_full(session, 1, length);
    ck_assert(!try_run(session, "f32[1,4,8] random", NULL));
}

// Of the primes under 2,048, 2,039 is as far from 2,027 as 2,029 is from 2,017.
REPEATED_TEST(two_sizes_are_not_taken_to_keep_their_order_or_distance, 2) {
    g_autoptr(GString) text = g_string_new("opset 18 (x: f32[n], z: f32[m]) -> (y) { zero = i64[1] {0};"
                                           "n = Shape(x); m = Shape(z);");
    g_string_append(text, _i ? "t0 = CenterCropPad(x, m);" : "t0 = Slice(z, zero, n);");
    for (int i = 0; i < 32; i++)
        g_string_append_printf(text, "t%d = Neg(t%d);", i + 1, i);
    g_autoptr(Session) session = session_of(g_string_append(text, "y = Neg(t32); }")->str, NULL);
    for (int n = 500; n < 510; n++) {
        g_autofree char *inputs = g_strdup_printf("f32[%d] random; f32[%d] random", n, 1013 - n);
        assert_inputs_as_compiled_in_full(session, inputs);
    }
}
