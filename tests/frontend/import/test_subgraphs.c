// If, Loop, Scan, sequences, optionals and functions. Most loops are run both ways: with a trip count that is a
// constant, which unrolls them, and with one that is an input, which has the program loop or the session drive them.
#include "tests/support/sessions.h"

// The statements read the trip count `n`.
static void assert_loop_gives(const char *outputs, const char *statements, int trips, const char *x,
                              const char *expected) {
    g_autofree char *unrolled =
        g_strdup_printf("(x: f32[?]) -> (%s) { n = i64[] {%d}; %s }", outputs, trips, statements);
    g_autofree char *interpreted = g_strdup_printf("(x: f32[?], n: i64[]) -> (%s) { %s }", outputs, statements);
    g_autofree char *with_count = g_strdup_printf("%s; i64[] {%d}", x, trips);
    assert_model_gives(unrolled, x, expected);
    assert_model_gives(interpreted, with_count, expected);
}

TEST(if_takes_one_branch_on_an_input_or_a_computed_condition) {
    const char *branches = "then_branch=() -> (a) { a = Neg(x); } else_branch=() -> (b) { b = Concat(x, x) axis=0; }";
    g_autofree char *given = g_strdup_printf("(x: f32[1], c: bool[]) -> (y) { y = If(c) %s; }", branches);
    g_autofree char *computed =
        g_strdup_printf("(x: f32[1]) -> (y) { zero = f32[] {0}; c = Less(x, zero); y = If(c) %s; }", branches);
    g_autoptr(Session) first = session_of(given, NULL), second = session_of(computed, NULL);
    for (int round = 0; round < 2; round++) {
        assert_run_gives(first, "f32[1] {3}; bool[] {1}", "f32[1] {-3}");
        assert_run_gives(first, "f32[1] {3}; bool[] {0}", "f32[2] {3, 3}");
        assert_run_gives(second, "f32[1] {-2}", "f32[1] {2}");
        assert_run_gives(second, "f32[1] {2}", "f32[2] {2, 2}");
    }
}

TEST(a_branch_that_is_not_taken_cannot_fail) {
    const char *model = "(x: f32[2], i: i64[]) -> (y) { two = i64[] {2}; inside = Less(i, two);"
                        "y = If(inside) then_branch=() -> (a) { a = Gather(x, i); }"
                        "               else_branch=() -> (b) { b = f32[] {-1}; }; }";
    assert_model_gives(model, "f32[2] {5, 6}; i64[] {1}", "f32[] {6}");
    assert_model_gives(model, "f32[2] {5, 6}; i64[] {7}", "f32[] {-1}");
}

TEST(a_branch_may_hold_a_host_step) {
    assert_model_gives("(x: f32[3]) -> (y) { c = bool[] {1}; y = If(c) else_branch=() -> (x) {}"
                       "then_branch=() -> (a) { r = Relu(x); a = NonZero(r); }; }",
                       "f32[3] {1, -1, 2}", "i64[1,2] {0, 2}");
}

TEST(scan_outputs_do_not_alias_carried_values) {
    assert_loop_gives("y, all", "y, all = Loop(n, _, x) body=(i, c, v) -> (c, w, w) { w = Add(v, v); };", 3,
                      "f32[2] {1, 3}", "f32[2] {8, 24}; f32[3,2] {2, 6, 4, 12, 8, 24}");
}

TEST(carried_values_are_assigned_at_once) {
    assert_loop_gives("a, b", "z = Neg(x); a, b = Loop(n, _, x, z) body=(i, c, p, q) -> (c, q, p) {};", 3, "f32[1] {4}",
                      "f32[1] {-4}; f32[1] {4}");
    assert_loop_gives("a, b, all", "z = Neg(x); a, b, all = Loop(n, _, x, z) body=(i, c, p, q) -> (c, q, p, p) {};", 3,
                      "f32[1] {4}", "f32[1] {-4}; f32[1] {4}; f32[3,1] {4, -4, 4}");
}

TEST(a_carried_value_may_change_its_shape) {
    assert_loop_gives("y", "y = Loop(n, _, x) body=(i, c, v) -> (c, w) { s = Neg(v); w = Concat(v, s) axis=0; };", 2,
                      "f32[1] {1}", "f32[4] {1, -1, -1, 1}");
}

TEST(a_loop_that_never_runs_returns_its_inputs_and_empty_scans) {
    assert_loop_gives("y, all", "y, all = Loop(n, _, x) body=(i, c, v) -> (c, w, w: f32[2]) { w = Neg(v); };", 0,
                      "f32[2] {1, 3}", "f32[2] {1, 3}; f32[0,2] {}");
}

TEST(nested_loops_read_outer_values_of_every_level) {
    // x + the sum over i and j below 3 of (i * 10 + x).
    assert_loop_gives(
        "y",
        "five = f32[] {5}; ten = Add(five, five);"
        "y = Loop(n, _, x) body=(i, c, v) -> (c, w) { f = Cast(i) to=1;"
        "  w = Loop(n, _, v) body=(j, d, u) -> (d, t) { g = Mul(f, ten); h = Add(g, x); t = Add(u, h); }; };",
        3, "f32[1] {1}", "f32[1] {100}");
}

TEST(a_loop_stops_at_its_condition_or_its_count) {
    const char *loop =
        "yes = bool[] {1}; limit = f32[] {20}; y, steps = Loop(n, yes, x) body=(i, c, v) -> (more, w, i) {"
        "w = Add(v, v); more = Less(w, limit); };";
    assert_loop_gives("y, steps", loop, 100, "f32[1] {3}", "f32[1] {24}; i64[3] {0, 1, 2}");
    assert_loop_gives("y, steps", loop, 2, "f32[1] {3}", "f32[1] {12}; i64[2] {0, 1}");
}

TEST(a_loop_without_a_condition_input_stops_when_its_body_says_so) {
    const char *body = "body=(i, c, v) -> (more, w, w) { w = Add(v, v); limit = f32[] {20}; more = Less(w, limit); };";
    g_autofree char *counted = g_strconcat("y = Loop(n, _, x) ", body, NULL);
    g_autofree char *uncounted = g_strconcat("y, all = Loop(_, _, x) ", body, NULL);
    assert_loop_gives("y", counted, 10, "f32[1] {3}", "f32[1] {24}");
    assert_loop_gives("y", counted, 2, "f32[1] {3}", "f32[1] {12}");
    assert_loop_gives("y, all", uncounted, 0, "f32[1] {3}", "f32[1] {24}; f32[3,1] {6, 12, 24}");
    assert_loop_gives("y", "y = Loop(n, _, x) body=(i, c, v) -> (no, w) { no = bool[] {0}; w = Add(v, v); };", 3,
                      "f32[1] {1}", "f32[1] {2}");
}

TEST(a_loop_of_no_trips_keeps_the_shape_of_its_rows) {
    assert_loop_gives("y", "y = Loop(n, _) body=(i, c) -> (c, w: f32[width]) { w = Concat(x, x) axis=0; };", 0,
                      "f32[2] {1, 3}", "f32[0,4] {}");
    // The shape comes from a carried value's contents.
    assert_loop_gives("y", "s = i64[2] {3, 2}; t, y = Loop(n, _, s) body=(i, c, v) -> (c, v, w) { w = Expand(x, v); };",
                      0, "f32[2] {1, 3}", "f32[0,3,2] {}");
    // Another node of the body is an interpreted op.
    assert_loop_gives("y, z",
                      "y, z = Loop(n, _, x) body=(i, c, v) -> (c, u, w) { u = Unique(v); f = Cast(i) to=1;"
                      "w = Mul(v, f); };",
                      0, "f32[2] {1, 3}", "f32[2] {1, 3}; f32[0,2] {}");
    // There is no row to pick.
    assert_model_gives("(x: f32[?,?], n: i64[]) -> (y) { y = Loop(n, _) body=(i, c) -> (c, w) { w = Gather(x, i); }; }",
                       "f32[0,3] {}; i64[] {0}", "f32[0,3] {}");
    assert_model_gives("(x: f32[?,?]) -> (y) { y = Scan(x) num_scan_inputs=1 scan_output_axes=[1]"
                       " body=(a) -> (b) { b = Concat(a, a) axis=0; }; }",
                       "f32[0,3] {}", "f32[6,0] {}");
}

TEST(a_long_loop_is_not_unrolled) {
    g_autoptr(Session) session = session_of("(x: f32[1]) -> (y) { n = i64[] {20000}; one = f32[] {1};"
                                            "y = Loop(n, _, x) body=(i, c, v) -> (c, w) { w = Add(v, one); }; }",
                                            NULL);
    assert_run_gives(session, "f32[1] {5}", "f32[1] {20005}");
    g_autoptr(GPtrArray) programs = session_programs(session);
    ck_assert_uint_eq(programs->len, 1);
    ck_assert_uint_lt(((Program *)programs->pdata[0])->vertices->len, 100);
}

TEST(a_loop_builds_a_sequence) {
    assert_loop_gives("s, y",
                      "none = SequenceEmpty(); s = Loop(n, _, none) body=(i, c, q) -> (c, r) {"
                      "f = Cast(i) to=1; t = Mul(x, f); r = SequenceInsert(q, t); }; y = ConcatFromSequence(s) axis=0;",
                      3, "f32[1] {2}", "seq(f32[1] {0}, f32[1] {2}, f32[1] {4}); f32[3] {0, 2, 4}");
}

TEST(scan_follows_its_axes_and_directions) {
    // Running sums of the columns from the right, laid out as columns from the right.
    assert_model_gives("(s: f32[2], x: f32[2,3]) -> (t, y) { t, y = Scan(s, x) num_scan_inputs=1 scan_input_axes=[-1]"
                       " scan_input_directions=[1] scan_output_axes=[1] scan_output_directions=[1]"
                       " body=(a, b) -> (c, c) { c = Add(a, b); }; }",
                       "f32[2] {0, 100}; f32[2,3] {1, 2, 3, 4, 5, 6}",
                       "f32[2] {6, 115}; f32[2,3] {6, 5, 3, 115, 111, 106}");
}

TEST(a_long_scan_takes_any_axis) {
    assert_model_gives(
        "(k: i64[2,1]) -> (t, picked) { zero = i64[] {0}; one = i64[] {1}; n = i64[] {6000}; s = i64[2] {0, 0};"
        "r = Range(zero, n, one); x = Mul(k, r); t, y = Scan(s, x) num_scan_inputs=1 scan_input_axes=[1]"
        " scan_output_axes=[1] scan_output_directions=[1] body=(a, b) -> (c, c) { c = Add(a, b); };"
        "at = i64[2] {1, -3}; picked = Gather(y, at) axis=1; }",
        "i64[2,1] {1, 2}", "i64[2] {17997000, 35994000}; i64[2,2] {17991001, 3, 35982002, 6}");
}

TEST(scan_8_has_a_batch_with_lengths) {
    assert_model_gives("opset 8 (n: i64[2], s: f32[2,1], x: f32[2,2,1]) -> (t, y) { t, y = Scan(n, s, x)"
                       " num_scan_inputs=1 body=(a, b) -> (c, c) { c = Add(a, b); }; }",
                       "i64[2] {2, 1}; f32[2,1] {0, 10}; f32[2,2,1] {1, 2, 3, 4}",
                       "f32[2,1] {3, 13}; f32[2,2,1] {1, 3, 13, 0}");
}

TEST(sequences_are_edited_by_position) {
    assert_model_gives(
        "(s: seq f32, p: i64[]) -> (t, n, last) { x = SequenceAt(s, p); y = Neg(x); e = SequenceErase(s, p);"
        "t = SequenceInsert(e, y, p); n = SequenceLength(e); last = SequenceErase(s); }",
        "seq(f32[1] {1}, f32[2] {2, 3}, f32[] {4}); i64[] {-2}",
        "seq(f32[2] {-2, -3}, f32[1] {1}, f32[] {4}); i64[] {2}; seq(f32[1] {1}, f32[2] {2, 3})");
}

TEST(a_tensor_splits_into_a_sequence_that_is_mapped) {
    assert_model_gives("(x: f32[5], k: f32[]) -> (t) { two = i64[] {2}; s = SplitToSequence(x, two);"
                       "t = SequenceMap(s, k) body=(a, b) -> (c) { c = Mul(a, b); }; }",
                       "f32[5] {1, 2, 3, 4, 5}; f32[] {2}", "seq(f32[2] {2, 4}, f32[2] {6, 8}, f32[1] {10})");
}

TEST(an_optional_may_be_given_empty_or_left_out) {
    g_autoptr(Session) session = session_of(
        "(o: optional f32[1]) -> (y, p: optional f32[1]) { has = OptionalHasElement(o);"
        "y = If(has) then_branch=() -> (a) { a = OptionalGetElement(o); } else_branch=() -> (b) { b = f32[1] {9}; };"
        "p = Identity(o); }",
        NULL);
    assert_run_gives(session, "f32[1] {4}", "f32[1] {4}; f32[1] {4}");
    assert_run_gives(session, "nothing", "f32[1] {9}; nothing");
    assert_run_gives(session, "", "f32[1] {9}; nothing");
    assert_run_gives(session, "f32[1] {5}", "f32[1] {5}; f32[1] {5}");
}

TEST(functions_pass_attributes_on_and_have_defaults_and_overloads) {
    assert_model_gives("function Leaky(a) -> (b) slope=0.5 { b = LeakyRelu(a) alpha=@slope; }"
                       "function Leaky/twice(a) -> (c) { b = Leaky(a) slope=@k; c = Leaky(b) slope=@k; }"
                       "(x: f32[1]) -> (p, q, r, s) { p = Leaky(x); q = Leaky(x) slope=0.25; r = Leaky/twice(x) k=0.25;"
                       "s = Leaky/twice(x); }",
                       "f32[1] {-16}", "f32[1] {-8}; f32[1] {-4}; f32[1] {-1}; f32[1] {-4}");
}

TEST(a_function_has_its_own_names_and_opset_and_optional_operands) {
    assert_model_gives("function Bound(y, low, high) -> (x, y) { x = Clip(y, low, high); }"
                       "function Old(a) -> (b) opset 11 { b = Unsqueeze(a) axes=[0]; }"
                       "(x: f32[2]) -> (y, same) { one = f32[] {1}; c, same = Bound(x, _, one); y = Old(c); }",
                       "f32[2] {-3, 3}", "f32[1,2] {-3, 1}; f32[2] {-3, 3}");
}

TEST(a_stage_may_end_inside_a_function) {
    assert_model_gives("function Count(a) -> (n) { i = NonZero(a); n = Size(i); } (x: f32[3]) -> (y) { y = Count(x); }",
                       "f32[3] {1, 0, 2}", "i64[] {2}");
}

TEST(a_graph_that_is_passed_to_a_function_sees_the_caller) {
    assert_model_gives("function Either(c, x) -> (y) { y = If(c) then_branch=@what else_branch=() -> (x) {}; }"
                       "(c: bool[], x: f32[1], w: f32[1]) -> (y) { y = Either(c, w) what=() -> (a) { a = Neg(x); }; }",
                       "bool[] {1}; f32[1] {2}; f32[1] {7}", "f32[1] {-2}");
}

TEST(gradient_differentiates_at_the_values_that_it_is_given) {
    // y = a * a * b, at a = b = k, which is one constant.
    assert_model_gives("(a: f32[], b: f32[]) -> (y, da, db) { k = f32[] {3}; s = Mul(a, a); y = Mul(s, b);"
                       "da, db = ai.onnx.preview.training::Gradient(k, k) xs=[\"a\", \"b\"] y=\"y\"; }",
                       "f32[] {2}; f32[] {5}", "f32[] {20}; f32[] {18}; f32[] {9}");
}

static const struct {
    const char *statements, *pattern;
} refusals[] = {
    {"y = If(x) then_branch=() -> (x) {} else_branch=() -> (x) {};", "cond.*expected booleans"},
    {"y = If(yes) then_branch=() -> (x) {};", "else_branch is missing"},
    {"y = If(yes) then_branch=(a) -> (a) {} else_branch=() -> (x) {};", "then_branch has 1 inputs, expected 0"},
    {"y, z = If(yes) then_branch=() -> (x, x) {} else_branch=() -> (x) {};", "has 1 outputs, expected 2"},
    {"y = If(yes) then_branch=() -> (y) {} else_branch=() -> (x) {};", "cycle"},
    {"y = Loop(_, _, x) body=(i, c, v) -> (c, v) {};", "limit on a loop's iterations"},
    {"y = Loop(two, _, x) body=(i, c, v) -> (c, w) { w = MatMul(v, i); };", "node \"w\" \\(MatMul"},
    {"z, y = Loop(two, _, x) body=(i, c, v) -> (c, w, w) { w = Concat(v, v) axis=0; };", "f32\\[8\\] in iteration 1"},
    {"y = Scan(x) num_scan_inputs=2 body=(a) -> (a) {};", "num_scan_inputs is 2"},
    {"e = f32[5000000,0] {}; y = Scan(e) num_scan_inputs=1 body=(a) -> (a) {};", "would take 5000000 iterations"},
    {"y = Scan(x) num_scan_inputs=1 scan_input_axes=[1] body=(a) -> (a) {};", "axis"},
    {"s = SequenceConstruct(x); y = SequenceAt(s, two);", "position 2 is out of range"},
    {"s = SequenceEmpty(); y = SequenceErase(s);", "out of range for a sequence of 0"},
    {"s = SequenceConstruct(x); y = SequenceInsert(s, two);", "sequence holds f32"},
    {"s = SequenceConstruct(x); y = Relu(s);", "is a sequence, expected a tensor"},
    {"y = SequenceLength(x);", "is a tensor, expected a sequence"},
    {"parts = i64[2] {1, 2}; y = SplitToSequence(x, parts);", "split has the length 2"},
    {"o = Optional(); y = OptionalGetElement(o);", "optional is empty"},
};

REPEATED_TEST(malformed_control_flow_is_refused, G_N_ELEMENTS(refusals)) {
    g_autofree char *model =
        g_strdup_printf("(x: f32[2]) -> (y) { yes = bool[] {1}; two = i64[] {2}; %s }", refusals[_i].statements);
    assert_model_refused(model, NULL, "f32[2] {1, 2}", refusals[_i].pattern);
}
