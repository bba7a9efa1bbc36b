// What the host lowering saves: steps, copies and packing.
#include "ir/constant.h"
#include "ir/ops.h"
#include "tests/support/graphs.h"

static Program *lowered(Graph *graph, WeightStore *store) {
    g_autoptr(GError) error = NULL;
    Device host = test_device("host", 0);
    ck_assert(run_passes(graph, &(PassOptions){.optimize = true, .verify = true}, NULL, NULL, &error));
    Program *program = lower(graph, &host, &(LowerOptions){.fuse = true}, store, &error);
    assert_no_error(error);
    return program;
}

static const struct {
    const char *text, *steps;
} cases[] = {
    {"%x: f32[8,8] = input %w: f32[8,8] = constant random(1) %b: f32[8] = constant random(2) %p = matmul(%x, %w) "
     "%q = add(%p, %b) %r = add(%q, %x) %y = relu(%r) output %y",
     "matmul+add+add+relu"},
    {"%x: f32[8,8] = input %a = exp(%x) %b = tanh(%a) %y = mul(%a, %b) output %y", "exp+tanh+mul"},
    // The parts of a concatenation are computed where they belong.
    {"%x: f32[8,8] = input %a = exp(%x) %b = tanh(%x) %y = concat(%a, %b) axis=1 output %y", "exp tanh"},
    // Heads are joined by where the attention writes.
    {"%q: f32[2,5,4] = input %k: f32[2,4,5] = input %v: f32[2,5,4] = input %s = matmul(%q, %k) %p = softmax(%s) axis=2 "
     "%o = matmul(%p, %v) %t = transpose(%o) permutation=[1,0,2] %r = reshape(%t) dims=[5,8] %y = exp(%r) output %y",
     "Attention exp"},
    // The chain reads a's transposition while it writes, so it must not write over a.
    {"%x: f32[40,40] = input %a = softmax(%x) axis=1 %t = transpose(%a) permutation=[1,0] %n = neg(%t) %y = add(%a, "
     "%n) "
     "%z = reduce(%y) op=max axes=[1] output %z",
     "softmax neg+add reduce"},
};

REPEATED_TEST(takes_the_fewest_steps, G_N_ELEMENTS(cases)) {
    g_autoptr(Graph) graph = parsed("%s", cases[_i].text);
    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(Program) program = lowered(graph, store);
    g_autoptr(GString) steps = g_string_new(NULL);
    for (guint i = 0; i < program->steps->len; i++)
        g_string_append_printf(steps, "%s%s", i ? " " : "", g_array_index(program->steps, Step, i).name);
    ck_assert_str_eq(steps->str, cases[_i].steps);
    assert_runs_like_reference(cases[_i].text, "host", 0, 1e-5);
}

TEST(a_new_shape_packs_nothing_again) {
    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(Tensor) weights = tensor_new(&(Type){DT_F32, 2, {100, 80}}, NULL);
    for (int rows = 1; rows < 20; rows += 6) {
        g_autoptr(Graph) graph = graph_new();
        g_autoptr(Builder) b = builder_new(graph);
        Value *scaled = build_binary_number(b, OP_MUL, build_constant(b, weights), 3);
        Value *x = build_input(b, "x", &(Type){DT_F32, 2, {rows, 80}});
        graph_add_output(graph, "y", build_matmul(b, x, build_transpose(b, scaled, DIMS(1, 0))));
        program_unref(lowered(graph, store));
        // The panels, and from a dozen rows on the corrections for crossing them.
        ck_assert_int_eq(weight_store_additions(store), rows < 12 ? 1 : 2);
    }
}

TEST(misaligned_weights_are_gathered_and_packed_where_they_lie) {
    enum { ROWS = 130, COLUMNS = 50, SIZE = ROWS * COLUMNS * sizeof(float) };
    g_autoptr(GBytes) file = bytes_allocate(SIZE + 1, NULL), slice = g_bytes_new_from_bytes(file, 1, SIZE);
    g_autoptr(Tensor) bytes = tensor_from_bytes(&(Type){DT_U8, 1, {SIZE}}, slice, NULL);
    for (int i = 0; i < ROWS * COLUMNS; i++)
        memcpy((char *)bytes->data + i * sizeof(float), &(float){(float)(i % 37)}, sizeof(float));
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    Value *w = BUILD(b, &align_primitive, (&(AlignAttrs){DT_F32, DIMS(1, ROWS, COLUMNS)}), build_constant(b, bytes));
    Value *rows = BUILD(b, &gather_primitive, &(GatherAttrs){0}, w, build_input(b, "i", &(Type){DT_I64, 2, {1, 9}}));
    Value *most = build_slice_axis(b, w, 1, 1, ROWS); // the whole table would be gathered from its panels
    graph_add_output(graph, "y", build_matmul(b, rows, build_transpose(b, most, DIMS(0, 2, 1))));
    graph_remove_dead(graph);

    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(Program) program = lowered(graph, store);
    ck_assert(program->weights->len == 2 && program->weights->pdata[0] == bytes);
    Device host = test_device("host", 0);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 1), expected = evaluated(graph, inputs);
    g_autoptr(GPtrArray) actual = run_on_device(graph, &host, true, inputs, NULL);
    assert_tensors_close(expected, actual, 1e-5);
}

TEST(a_body_leaves_the_values_that_it_borrows_alone) {
    const char *body = "{ %a: f32[4,16] = input %b: f32[16,16] = input %s: f32[4,16] = input "
                       "%p = matmul(%a, %b) %q = add(%p, %s) %t = sin(%q) output %t }";
    g_autofree char *text = g_strdup_printf("%%x: f32[4,16] = input %%w: f32[16,16] = input %%c: bool[] = input "
                                            "%%r = exp(%%x) %%y = if(%%c, %%x, %%w, %%r) %s else %s "
                                            "%%z = add(%%y, %%r) output %%z",
                                            body, body);
    assert_runs_like_reference(text, "host", 0, 1e-5);
}
