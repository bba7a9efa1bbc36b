// The build_* functions: the graphs that they make, their NumPy meanings, and their refusals.
#include "ir/constant.h"
#include "ir/ops.h"
#include "tests/support/graphs.h"

static Graph *graph;
static Builder *b;

static void begin(void) {
    graph = graph_new();
    b = graph_own(graph, builder_new(graph), (GDestroyNotify)builder_free);
}

static Value *input(Dims dims) {
    Type type = type_make(DT_F32, dims);
    return build_input(b, NULL, &type);
}

// 0, 1, 2... in row-major order.
static Value *counting(DType dtype, Dims dims) {
    return build_reshape(b, build_iota(b, dtype, DIMS(dims_product(dims)), 0), dims);
}

static Value *indices(Dims dims, Dims numbers) {
    return build_reshape(b, build_ints(b, numbers.at, numbers.count), dims);
}

static void assert_contents(Value *value, Dims dims, Dims numbers) {
    ck_assert(dims_equal(dims_of(value), dims));
    for (int i = 0; i < numbers.count; i++)
        ck_assert_int_eq(tensor_int(build_contents(b, value), i), numbers.at[i]);
}

TEST(views_of_one_kind_merge) {
    begin();
    Value *x = input(DIMS(2, 1, 8));
    ck_assert_ptr_eq(build_reshape(b, build_reshape(b, x, DIMS(-1, 4)), dims_of(x)), x);
    ck_assert_ptr_eq(build_flip(b, build_flip(b, x, -1), 2), x);
    Value *rotated = build_transpose(b, build_transpose(b, x, DIMS(1, 0, 2)), DIMS(0, 2, 1));
    ck_assert_ptr_eq(rotated, build_transpose(b, x, DIMS(1, 2, 0)));
    Value *tail = build_slice_axis(b, build_flip(b, x, 2), 2, 1, 4);
    ck_assert_ptr_eq(tail, build_slice(b, x, &(SliceAttrs){DIMS(0, 0, 6), DIMS(1, 1, -1), DIMS(2, 1, 3)}));
    Value *spread = build_broadcast(b, build_broadcast(b, x, DIMS(2, 3, 8)), DIMS(4, 2, 3, 8));
    ck_assert_ptr_eq(spread, build_broadcast(b, x, DIMS(4, 2, 3, 8)));
    graph_free(graph);
}

TEST(a_map_computes_what_repeats_only_once) {
    begin();
    Value *sum = build_add(b, build_broadcast(b, input(DIMS(3, 1)), DIMS(3, 100)), input(NO_DIMS));
    ck_assert(dims_equal(dims_of(sum), DIMS(3, 100)));
    ck_assert(dims_equal(dims_of(view_root(sum)), DIMS(3, 1)));
    graph_free(graph);
}

TEST(matmul_has_numpys_shapes) {
    begin();
    assert_contents(build_matmul(b, counting(DT_I32, DIMS(3)), counting(DT_I32, DIMS(3))), NO_DIMS, DIMS(5));
    assert_contents(build_matmul(b, counting(DT_I32, DIMS(2, 1, 2)), counting(DT_I32, DIMS(2))), DIMS(2, 1),
                    DIMS(1, 3));
    assert_contents(build_matmul(b, counting(DT_I32, DIMS(2)), counting(DT_I32, DIMS(2, 2, 2))), DIMS(2, 2),
                    DIMS(2, 3, 6, 7));
    Value *product = build_matmul(b, input(DIMS(4, 5, 6)), input(DIMS(6, 7)));
    ck_assert(dims_equal(dims_of(view_root(product)), DIMS(20, 7)));
    graph_free(graph);
}

TEST(indexing_has_numpys_meanings) {
    begin();
    Value *x = counting(DT_I32, DIMS(3, 3));
    assert_contents(build_take(b, x, indices(DIMS(2), DIMS(2, 0)), 1), DIMS(3, 2), DIMS(2, 0, 5, 3, 8, 6));
    assert_contents(build_take(b, x, indices(NO_DIMS, DIMS(1)), 0), DIMS(3), DIMS(3, 4, 5));
    Value *rows = indices(DIMS(1, 2), DIMS(2, 1));
    assert_contents(build_take_along(b, x, rows, 0), DIMS(1, 2), DIMS(6, 4));
    Value *updates = build_cast(b, indices(DIMS(1, 2), DIMS(10, 20)), DT_I32);
    assert_contents(build_put_along(b, x, rows, updates, 0, OP_ADD), DIMS(3, 3), DIMS(0, 1, 2, 3, 24, 5, 16, 7, 8));
    graph_free(graph);
}

TEST(negative_pads_crop) {
    begin();
    Value *x = counting(DT_I32, DIMS(4)), *nine = build_number(b, x, 9);
    assert_contents(build_pad(b, x, DIMS(-1), DIMS(2), nine), DIMS(5), DIMS(1, 2, 3, 9, 9));
    assert_contents(build_pad(b, x, DIMS(7), DIMS(-9), nine), DIMS(2), DIMS(9, 9));
    graph_free(graph);
}

TEST(a_long_concat_keeps_its_order) {
    begin();
    Value *parts[600];
    for (int i = 0; i < 600; i++)
        parts[i] = indices(DIMS(1), DIMS(i));
    ck_assert(tensor_equal(build_contents(b, build_concat(b, parts, 600, 0)),
                           build_contents(b, counting(DT_I64, DIMS(600)))));
    graph_free(graph);
}

TEST(a_mean_does_not_overflow_a_narrow_type) {
    begin();
    Type halves = type_make(DT_F16, DIMS(100)), bytes = type_make(DT_U8, DIMS(300));
    assert_contents(build_mean(b, build_filled(b, &halves, 2048), DIMS(0)), DIMS(1), DIMS(2048));
    assert_contents(build_mean(b, build_filled(b, &bytes, 200), DIMS(-1)), DIMS(1), DIMS(200));
    graph_free(graph);
}

TEST(in_place_variants_are_named_after_their_ops) {
    begin();
    Value *x = input(DIMS(1, 2, 3));
    InplaceVariant variants[MAX_INPLACE_VARIANTS];
    ck_assert_int_eq(map_primitive.inplace(build_unary(b, OP_HARD_SWISH, x)->node, variants), 1);
    ck_assert_str_eq(variants[0].name, "HardSwishInplace");
    ck_assert_int_eq(map_primitive.inplace(build_sub(b, x, x)->node, variants), 2);
    ck_assert_str_eq(variants[1].name, "SubRhsInplace");
    ck_assert_int_eq(map_primitive.inplace(build_binary(b, OP_LESS, x, x)->node, variants), 0);
    ck_assert_int_eq(add_bias_primitive.inplace(build_add_bias(b, x, input(DIMS(2)))->node, variants), 1);
    ck_assert_str_eq(variants[0].name, "AddBiasInplace");
    ck_assert_int_eq(variants[0].priority, 10);
    graph_free(graph);
}

static const char *const refusals[][2] = {
    {"reshape(%x) dims=[5,5]", "cannot reshape f32\\[2,3,4\\] to \\[5,5\\]"},
    {"transpose(%x) permutation=[0,0,1]", "not a permutation"},
    {"slice(%x) begin=[0,0,1] step=[1,1,2] dims=[2,3,3]", "reaches outside"},
    {"broadcast(%x) dims=[4,3,4]", "cannot broadcast"},
    {"matmul(%x, %x)", "inner dimensions"},
    {"reduce(%x) op=sub axes=[0]", "reduction must be"},
    {"pool(%x) kind=max kernel=[2] strides=[0] dilations=[1] pads_begin=[0] pads_end=[0] size=[2]", "strides"},
    {"conv(%x, %x) kernel=[4] strides=[1] dilations=[1] pads_begin=[0] pads_end=[0] size=[1] groups=2", "channels"},
};

REPEATED_TEST(a_refusal_names_its_cause, G_N_ELEMENTS(refusals)) {
    g_autofree char *text = g_strconcat("%x: f32[2,3,4] = input %y = ", refusals[_i][0], NULL);
    g_autoptr(GError) error = NULL;
    ck_assert_ptr_null(graph_parse(text, &error));
    assert_error_matches(error, refusals[_i][1]);
}
