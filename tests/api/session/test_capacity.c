// One program for every length of a state must compute what a program for each length does, whatever the padding holds.
#include "api/session/internal.h"
#include "tests/support/sessions.h"

#include <math.h>

// `all` is the past and x, f32[b,T,4]. `t` is the past's length, `total` is T and `n` x's length; each is an i64[1].
#define MODEL                                                                                                          \
    "opset 24 (x: f32[b,n,4], mask: f32[b,total], past: f32[b,t,4]) -> (y, all) { all = Concat(past, x) axis=1;"       \
    "zero = i64[1] {0}; one = i64[1] {1}; two = i64[1] {2}; far = i64[1] {1000000}; by = i64[] {1}; from = i64[] {0};" \
    "t = Shape(past) start=1 end=2; n = Shape(x) start=1 end=2; total = Add(t, n); T = Squeeze(total);"                \
    "k = Transpose(all) perm=[0,2,1]; s = MatMul(x, k); %s }"
#define MIX "p = Softmax(masked); y = MatMul(p, all);"
#define POSITIONS "t0 = Squeeze(t); rows = Range(t0, T, by); columns = Range(from, T, by); r = Unsqueeze(rows, one);"
#define BY_HEAD "q = Unsqueeze(x, one); kv = Unsqueeze(all, one);"

static const struct {
    const char *nodes;
    bool is_padded;
    const char *kernel; // that the program must have, if any
} cases[] = {
    {"y = ReduceSum(all, one);", true},
    {"masked = Identity(s);" MIX, true, "attention"},
    {"m = Unsqueeze(mask, one); masked = Add(s, m);" MIX, true, "attention"},
    {POSITIONS "seen = LessOrEqual(columns, r); low = f32[] {-3.4028235e38}; masked = Where(seen, s, low);" MIX, true,
     "attention"},
    {"size = Concat(n, total) axis=0; full = ConstantOfShape(size) value=f32[1] {-1e9}; edge = Add(t, one);"
     "m = Trilu(full, edge); masked = Add(s, m);" MIX,
     true, "attention"},
    // A table of fewer rows than the first capacity.
    {"table = f32[70,70] random; begin = Concat(t, zero) axis=0; end = Concat(total, total) axis=0;"
     "m = Slice(table, begin, end); masked = Add(s, m);" MIX,
     true, "attention"},
    {POSITIONS "d = Sub(r, columns); a = Abs(d); most = i64[] {7}; i = Min(a, most); table = f32[8] random;"
               "m = Gather(table, i); masked = Add(s, m);" MIX,
     true, "attention"},
    {"cap = f32[] {0.7}; d = Div(s, cap); h = Tanh(d); masked = Mul(h, cap);" MIX, true, "attention"},
    {POSITIONS "seen = LessOrEqual(columns, r); f = Cast(seen) to=1; m = Log(f); a = Add(s, m);"
               "low = f32[] {-3.4028235e38}; masked = Max(a, low);" MIX,
     true, "attention"},
    {"none = f32[2,0,4] {}; same = Concat(none, all) axis=1; y = ReduceSum(same, one);", true},
    {"p = LogSoftmax(s); e = Exp(p); y = MatMul(e, all);", true},
    {"table = f32[40,4] random; rows = Slice(table, t, total); y = Add(x, rows);", true},
    {"c = CumSum(mask, by); back = Neg(n); y = Slice(c, back, far, one);", true},
    {"last = i64[] {-1}; y = Gather(all, last) axis=1;", true},
    {"last = i64[1,2] {0,-1}; y = GatherND(all, last);", true},
    {"f = Cast(total) to=1; y = Div(x, f);", true},
    {"b = Shape(x) end=1; size = Concat(b, total, two, two) axis=0; r = Reshape(all, size); y = ReduceSum(r, one);",
     true},
    {"size = Concat(one, total, one) axis=0; ones = Expand(two, size); f = Cast(ones) to=1; y = ReduceSum(f);", true},
    {"i = Range(from, T, by); g = Unsqueeze(i, one); old = ReduceSum(mask, zero) keepdims=0; new = Neg(old);"
     "set = ScatterND(old, g, new); y = ReduceSum(set);",
     true},
    {BY_HEAD "m = Unsqueeze(mask, one); m4 = Unsqueeze(m, one); y = Attention(q, kv, kv, m4);", true, "attention"},
    {"q = Unsqueeze(x, one); old = Unsqueeze(past, one); y = Attention(q, q, q, _, old, old) is_causal=1;", true,
     "attention"},
    // mask[rows, columns], as PyTorch exports it.
    {POSITIONS "examples = i64[2,1] {1,0}; starts = Mul(examples, T); i = Add(starts, columns);"
               "flat = Flatten(mask) axis=2; g = Gather(flat, i); any = i64[1] {-1}; line = Reshape(g, any);"
               "size = Shape(i); back = Reshape(line, size); m = Unsqueeze(back, one); masked = Add(s, m);" MIX,
     true, "attention"},
    {"flat = Flatten(mask) axis=2; i = i64[3] {-1,1,-2}; y = Gather(flat, i);", true},
    {POSITIONS "i = Neg(columns); g = Gather(all, i) axis=1; y = ReduceSum(g, one);", true},
    // These would see the padding.
    {"flat = Flatten(mask) axis=2; c = CumSum(flat, from); y = ReduceSum(c);"},
    {"sum = ReduceSum(x) keepdims=0; c = Equal(sum, sum); r = If(c) then_branch=() -> (a) { a = Range(from, T, by); }"
     " else_branch=() -> (d) { e = Range(from, T, by); d = Neg(e); }; y = ReduceSum(r);"},
    {"trips = i64[] {3}; r = Loop(trips, _) body=(i: i64[], go: bool[]) -> (on, a) { on = Identity(go);"
     " a = Range(from, T, by); }; y = ReduceSum(r);"},
    {"y = ReduceMean(all, one);"},
    {"y = ReduceMax(all, one);"},
    {"y = Neg(all);"},
    {"size = Size(all); y = Cast(size) to=1;"},
    {"f = Flatten(all); y = ReduceSum(f, one);"},
    {"c = CumSum(all, by) reverse=1; y = ReduceSum(c, one);"},
    {"back = i64[1] {-3}; c = Slice(all, back, far, one); y = ReduceSum(c, one);"},
    {"c = Slice(all, zero, far, one, two); y = ReduceSum(c, one);"},
    {"half = Div(total, two); c = Slice(all, zero, half, one); y = ReduceSum(c, one);"},
    {"c = Concat(all, all) axis=1; y = ReduceSum(c, one);"},
    {BY_HEAD "y = Attention(q, kv, kv) is_causal=1;"},
};

// The same model with state, and without.
typedef struct {
    Session *kept, *plain;
    RunValue past;
    GHashTable *programs; // that `kept` has run
} Twins;

static void twins_clear(Twins *twins) {
    session_free(twins->kept);
    session_free(twins->plain);
    run_value_clear(&twins->past);
    g_hash_table_unref(twins->programs);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Twins, twins_clear)

static Twins twins_around(const char *nodes, bool half_state) {
    g_autofree char *text = g_strdup_printf(MODEL, nodes);
    CompileOptions options = test_options("host");
    options.state = (char *[]){"past=all", NULL};
    options.half_state = half_state;
    return (Twins){session_of(text, &options), session_of(text, NULL),
                   run_value_of_tensor(tensor_new(&(Type){DT_F32, 3, {2, 0, 4}}, NULL)),
                   g_hash_table_new_full(NULL, NULL, (GDestroyNotify)program_unref, NULL)};
}

// Eighths, which f16 holds.
static RunValue eighths(Dims dims, int64_t seed) {
    Tensor *tensor = tensor_new((Type[]){type_make(DT_F32, dims)}, NULL);
    for (int64_t i = 0; i < dims_product(dims); i++)
        tensor_set_double(tensor, i, seed < 0 ? NAN : (double)((i * 7 + seed * 5) % 13 - 6) / 8);
    return run_value_of_tensor(tensor);
}

static void assert_same_step(Twins *twins, int64_t tokens) {
    int64_t total = twins->past.tensor->type.dims[1] + tokens;
    g_auto(RunValue) x = eighths(DIMS(2, tokens, 4), total), mask = eighths(DIMS(2, total), 1), got = {0};
    g_autoptr(GArray) wanted = run_value_array_new(2);
    RunValue *want = (RunValue *)wanted->data;
    GError *error = NULL;
    if (session_run(twins->plain, (const RunValue *[]){&x, &mask, &twins->past}, want, &error))
        session_run(twins->kept, (const RunValue *[]){&x, &mask}, &got, &error);
    assert_no_error(error);
    ck_assert(type_equal(&got.tensor->type, &want->tensor->type));
    for (int64_t i = 0; i < type_count(&got.tensor->type); i++)
        ck_assert_double_eq_tol(tensor_double(got.tensor, i), tensor_double(want->tensor, i), 1e-4);
    run_value_clear(&twins->past);
    twins->past = run_value_copy(&want[1]);
    g_autoptr(Tensor) state = state_read(twins->kept->states, state_at(twins->kept->states, 0), NULL);
    ck_assert(type_same_shape(&state->type, &twins->past.tensor->type));
    for (int64_t i = 0; i < type_count(&state->type); i++)
        ck_assert_double_eq(tensor_double(state, i), tensor_double(twins->past.tensor, i));
    g_hash_table_add(twins->programs, program_ref(twins->kept->whole->program));
}

static void leave_nans_in_the_padding(Twins *twins) {
    g_auto(RunValue) x = eighths(DIMS(2, 3, 4), -1), y = {0};
    g_auto(RunValue) mask = eighths(DIMS(2, twins->past.tensor->type.dims[1] + 3), -1);
    ck_assert(session_run(twins->kept, (const RunValue *[]){&x, &mask}, &y, NULL));
    ck_assert(states_rewind(twins->kept->states, NULL, 3, NULL));
}

static bool has_kernel(const Program *program, const char *primitive) {
    for (guint i = 0; i < program->kernels->len; i++)
        if (g_str_equal(program_kernel(program, i)->op.primitive->name, primitive))
            return true;
    return false;
}

REPEATED_TEST(a_padded_program_computes_what_an_exact_one_does, 2 * G_N_ELEMENTS(cases)) {
    size_t which = _i / 2;
    g_auto(Twins) twins = twins_around(cases[which].nodes, _i % 2);
    static const int steps[] = {1, 3, 1, 1, 3, 1};
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        assert_same_step(&twins, steps[i]);
        leave_nans_in_the_padding(&twins);
    }
    g_autoptr(GPtrArray) notes = session_take_notes(twins.kept);
    bool is_noted = false;
    for (guint i = 0; i < notes->len; i++)
        is_noted |= strstr(notes->pdata[i], "compiled for each length") != NULL;
    // The last few positions of a model with a short window are served by one program too.
    bool is_partly_padded = !cases[which].is_padded && twins.kept->whole->imported->most_slack;
    ck_assert(is_noted != cases[which].is_padded || is_partly_padded);
    ck_assert(!cases[which].is_padded || g_hash_table_size(twins.programs) == 2);
    ck_assert(!cases[which].kernel || has_kernel(twins.kept->whole->program, cases[which].kernel));
}

// So a token's cost does not follow the capacity.
REPEATED_TEST(nothing_but_the_append_and_attention_touches_the_cache, 3) {
    static const char *const types[] = {"f32", "f32", "f16"};
    g_autofree char *text = g_strdup_printf(
        "opset 18 (in: %s[1,n,4,16], past: %s[1,2,t,16]) -> (y, all) { zero = i64[1] {0}; one = i64[1] {1};"
        "two = i64[1] {2}; new = Slice(x, zero, two, one); all = Concat(past, new) axis=2; u = Unsqueeze(all, two);"
        "x = Transpose(in) perm=[0,2,1,3];"
        "twice = i64[3] {2,1,1}; e = Expand(u, twice); heads = i64[4] {1,4,-1,16}; v = Reshape(e, heads);"
        "k = Transpose(v) perm=[0,1,3,2]; s = MatMul(x, k); p = Softmax(s); y = MatMul(p, v); }",
        types[_i], types[_i]);
    CompileOptions options = test_options("host");
    options.state = (char *[]){"past=all", NULL};
    options.half_state = _i == 1;
    g_autoptr(Session) session = session_of(text, &options);
    g_autofree char *input = g_strdup_printf("%s[1,1,4,16] random", types[_i]);
    g_autoptr(GArray) outputs = try_run(session, input, NULL);
    ck_assert(outputs);
    const Program *program = session->whole->program;
    for (guint i = 0; i < program->vertices->len; i++) {
        const Vertex *vertex = program_vertex(program, i);
        const Kernel *kernel = program_kernel(program, vertex->kernel);
        const Address *addresses = vertex_addresses(program, vertex);
        if (kernel->op.primitive == &scatter_primitive)
            ck_assert(memcmp(&addresses[0], &addresses[3], sizeof *addresses) == 0);
        else
            ck_assert_int_le(type_count(&kernel->operands[kernel->op.input_count].type), 64);
    }
    ck_assert(has_kernel(program, "scatter") && has_kernel(program, "attention"));
}

TEST(a_full_cache_moves_to_a_larger_one) {
    g_auto(Twins) twins = twins_around("masked = Identity(s);" MIX, false);
    assert_same_step(&twins, 1021);
    for (int i = 0; i < 8; i++)
        assert_same_step(&twins, 1);
    ck_assert_int_eq(g_hash_table_size(twins.programs), 3);
}

TEST(a_model_that_changes_its_way_at_a_length_gets_a_program_for_each_side) {
    g_auto(Twins) twins = twins_around(
        "most = i64[1] {16}; is_long = Greater(total, most); z = If(is_long) then_branch=() -> (a) { a = Neg(all); }"
        " else_branch=() -> (c) { c = Abs(all); }; y = ReduceSum(z, one);",
        false);
    for (int i = 0; i < 40; i++)
        assert_same_step(&twins, 1);
    ck_assert_int_eq(g_hash_table_size(twins.programs), 2);
}

TEST(a_run_that_fails_after_appending_leaves_the_state_as_it_was) {
    g_auto(Twins) twins =
        twins_around("table = f32[5,4] random; rows = Slice(table, t, total); z = Add(x, rows);"
                     "sum = ReduceSum(all, one); f = Floor(sum); i = Cast(f) to=7; wide = f32[9] random;"
                     "e = Gather(wide, i); y = Add(z, e);",
                     false);
    assert_same_step(&twins, 1);
    g_autoptr(GError) error = NULL;
    ck_assert(!try_run(twins.kept, "f32[2,1,4] {99,0,0,0,0,0,0,0}; f32[2,2] random", &error));
    assert_error_matches(error, "index 98 is out of range");
    assert_same_step(&twins, 1);
}

REPEATED_TEST(an_index_into_the_padding_is_out_of_range, 3) {
    static const char *const nodes[] = {"i = i64[] {5}; y = Gather(all, i) axis=1;",
                                        "i = i64[1,2] {0,5}; y = GatherND(all, i);",
                                        "flat = Flatten(mask) axis=2; i = i64[] {5}; y = Gather(flat, i);"};
    g_auto(Twins) twins = twins_around(nodes[_i], false);
    g_autoptr(GError) error = NULL;
    ck_assert(!try_run(twins.kept, "f32[2,2,4] random; f32[2,2] random", &error));
    assert_error_matches(error, "5 is out of range");
    assert_same_step(&twins, 6);
}

TEST(a_run_that_only_the_padding_would_fail_gives_its_result) {
    g_auto(Twins) twins = twins_around(
        "columns = Range(from, T, by); left = Sub(T, columns); d = Div(T, left); y = ReduceSum(d);", false);
    for (int i = 0; i < 4; i++)
        assert_same_step(&twins, 1);
}

TEST(a_table_of_seven_eighths_of_a_capacity_is_served_to_its_end) {
    g_auto(Twins) twins =
        twins_around("table = f32[56,4] random; rows = Slice(table, t, total); y = Add(x, rows);", false);
    for (int i = 0; i < 56; i++)
        assert_same_step(&twins, 1);
    ck_assert_int_eq(g_hash_table_size(twins.programs), 2);
}

// The mask here is of something else, and is once as long as the sequence and once as long as the capacity.
TEST(a_mask_of_another_length_is_taken_as_it_is) {
    g_auto(Twins) twins = twins_around("y = ReduceSum(mask);", false);
    static const int widths[] = {1, 1024, 3, 1024};
    for (size_t i = 0; i < G_N_ELEMENTS(widths); i++) {
        g_auto(RunValue) x = eighths(DIMS(2, 1, 4), 0), mask = eighths(DIMS(2, widths[i]), 1), y = {0};
        ck_assert(session_run(twins.kept, (const RunValue *[]){&x, &mask}, &y, NULL));
        double sum = 0;
        for (int k = 0; k < 2 * widths[i]; k++)
            sum += tensor_double(mask.tensor, k);
        ck_assert_double_eq(tensor_double(y.tensor, 0), sum);
    }
}

TEST(only_the_last_position_is_computed) {
    CompileOptions options = test_options("host");
    options.last_positions = (char *[]){"y", NULL};
    g_autoptr(Session) session =
        session_of("(x: f32[1,n,2]) -> (y) { w = f32[2,1] {1,10}; y = MatMul(x, w); }", &options);
    g_autoptr(Session) stored = saved_and_reopened(session);
    assert_run_gives(stored, "f32[1,3,2] {1,2,3,4,5,6}", "f32[1,1,1] {65}");
    const Program *program = stored->whole->program;
    for (guint i = 0; i < program->kernels->len; i++) {
        const Kernel *kernel = program_kernel(program, i);
        ck_assert_int_eq(type_count(&kernel->operands[kernel->op.input_count].type), 1);
    }
    assert_model_refused("(x: f32[2]) -> (y) { y = Neg(x); }", &options, "f32[2] {1,2}", "no positions");
    assert_model_refused("(x: f32[2]) -> (z) { z = Neg(x); }", &options, "f32[2] {1,2}", "no output.*y");
}
