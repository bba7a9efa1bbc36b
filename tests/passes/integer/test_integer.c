// Small quantised networks, written as the importer writes them. Scales are powers of two, so the integer path must
// give the very bytes that the float one does.
#include "ir/ops.h"
#include "ir/ops/integer.h"
#include "tests/support/graphs.h"

#include <math.h>

typedef struct {
    Builder *b;
    DType dtype; // of activations
    GRand *random;
} Net;

static double zero_point_for(const Net *n, double unsigned_one) {
    return unsigned_one + (double)dtype_lowest(n->dtype).i;
}

static Value *quantize(const Net *n, Value *x, double scale, double zero_point) {
    Builder *b = n->b;
    Value *steps = build_unary(b, OP_ROUND, build_binary_number(b, OP_DIV, x, scale));
    steps = build_binary_number(b, OP_ADD, steps, zero_point_for(n, zero_point));
    Value *low = build_number(b, x, zero_point_for(n, 0)), *high = build_number(b, x, zero_point_for(n, UINT8_MAX));
    return build_cast(b, build_clamp(b, steps, low, high), n->dtype);
}

static Value *rounded(const Net *n, Value *x, double scale, double zero_point) {
    Value *steps = build_cast(n->b, quantize(n, x, scale, zero_point), DT_F32);
    return build_binary_number(n->b, OP_MUL, build_binary_number(n->b, OP_SUB, steps, zero_point_for(n, zero_point)),
                               scale);
}

static Value *input(const Net *n, Dims dims) {
    Type type = type_make(DT_F32, dims);
    return rounded(n, build_input(n->b, "x", &type), 0x1p-7, 121);
}

static Value *numbers(const Net *n, DType dtype, Dims dims, int low, int high) {
    Tensor *tensor = build_tensor(n->b, dtype, dims);
    for (int64_t i = 0; i < dims_product(dims); i++)
        tensor_set_int(tensor, i, g_rand_int_range(n->random, low, high + 1));
    return build_constant(n->b, tensor);
}

// With a scale and a zero point for each index along `axis`.
static Value *weights(const Net *n, Dims dims, int axis) {
    Builder *b = n->b;
    Dims line = dims_filled(dims.count, 1);
    line.at[axis] = dims.at[axis];
    int low = (int)dtype_lowest(n->dtype).i;
    Value *w = build_cast(b, numbers(n, n->dtype, dims, low, low + UINT8_MAX), DT_F32);
    w = build_sub(b, w, build_cast(b, numbers(n, n->dtype, line, low + 120, low + 136), DT_F32));
    return build_mul(b, w, build_binary_number(b, OP_MUL, numbers(n, DT_F32, line, 1, 2), 0x1p-10));
}

static Window window_of(int64_t kernel, int64_t stride, int64_t pad, const Value *x) {
    int64_t size = (dim_of(x, 2) + 2 * pad - kernel) / stride + 1;
    return (Window){DIMS(kernel, kernel), DIMS(stride, stride), DIMS(1, 1),
                    DIMS(pad, pad),       DIMS(pad, pad),       DIMS(size, size)};
}

static Value *conv_scaled_along(const Net *n, Value *x, int axis) {
    int64_t channels = dim_of(x, 1);
    Value *y = BUILD(n->b, &conv_primitive, (&(ConvAttrs){window_of(3, 1, 1, x), 1}), x,
                     weights(n, DIMS(channels, channels, 3, 3), axis));
    return build_add_bias(n->b, y,
                          build_binary_number(n->b, OP_MUL, numbers(n, DT_F32, DIMS(channels), -9, 9), 0x1p-5));
}

static Value *conv(const Net *n, Value *x) {
    return conv_scaled_along(n, x, 0);
}

static Value *pool(const Net *n, PoolKind kind, Window window, Value *x) {
    return BUILD(n->b, &pool_primitive, (&(PoolAttrs){kind, window}), x);
}

static Value *image(const Net *n) {
    return input(n, DIMS(1, 5, 6, 6));
}

static Value *residual_block(const Net *n) {
    Value *x = rounded(n, build_unary(n->b, OP_RELU, conv(n, image(n))), 0x1p-7, 9);
    return build_unary(n->b, OP_RELU, build_add(n->b, x, rounded(n, conv(n, x), 0x1p-8, 100)));
}

static Value *pools(const Net *n) {
    Value *x = rounded(n, conv(n, image(n)), 0x1p-6, 77);
    x = rounded(n, pool(n, POOL_MAX, window_of(3, 1, 1, x), x), 0x1p-6, 77);
    return pool(n, POOL_AVERAGE_PADDED, window_of(2, 2, 1, x), x);
}

static Value *average_of_fewer_taps_at_edges(const Net *n) {
    Value *x = image(n);
    return pool(n, POOL_AVERAGE, window_of(2, 2, 1, x), x);
}

static Value *concatenation(const Net *n) {
    Value *x = image(n);
    return build_concat(n->b, (Value *[]){conv(n, x), x}, 2, 1);
}

static Value *swish(const Net *n) {
    Value *x = rounded(n, conv(n, image(n)), 0x1p-6, 130);
    return build_mul(n->b, x, rounded(n, build_unary(n->b, OP_SIGMOID, x), 0x1p-8, 0));
}

static Value *padded_slice(const Net *n) {
    Value *x = build_slice_axis(n->b, image(n), 1, 1, 4);
    return conv(n, build_pad(n->b, x, DIMS(0, 1, 0, 0), DIMS(0, 0, 0, 0), NULL));
}

static Value *dense_layer(const Net *n) {
    Value *y = build_matmul(n->b, input(n, DIMS(2, 3, 10)), weights(n, DIMS(10, 7), 1));
    return build_add(n->b, y, numbers(n, DT_F32, DIMS(7), -1, 1));
}

static Value *interpolation(const Net *n) {
    ResampleTable table = {3, 2, 2, (int32_t[]){0, 1, 4, 5}, (double[]){0.25, 0.75, 0.5, 0.5}};
    return build_resample(n->b, rounded(n, conv(n, image(n)), 0x1p-6, 60), &table, 1);
}

static Value *transposed_conv(const Net *n) {
    Window window = {DIMS(4, 3), DIMS(2, 3), DIMS(1, 1), DIMS(1, 0), DIMS(1, 0), DIMS(13, 18)};
    Value *y =
        BUILD(n->b, &conv_transpose_primitive, (&(ConvAttrs){window, 1}), image(n), weights(n, DIMS(5, 3, 4, 3), 1));
    return build_add_bias(n->b, y, build_binary_number(n->b, OP_MUL, numbers(n, DT_F32, DIMS(3), -9, 9), 0x1p-5));
}

// Its kernel is no multiple of its stride.
static Value *uneven_transposed_conv(const Net *n) {
    Window window = {DIMS(3, 1), DIMS(2, 2), DIMS(1, 1), DIMS(1, 0), DIMS(1, 0), DIMS(12, 11)};
    return BUILD(n->b, &conv_transpose_primitive, (&(ConvAttrs){window, 1}), image(n), weights(n, DIMS(5, 3, 3, 1), 1));
}

static Value *embedding(const Net *n) {
    Type type = type_make(DT_I64, DIMS(3));
    Value *indices = build_checked_indices(n->b, build_input(n->b, "i", &type), 9);
    Value *rows = build_take(n->b, weights(n, DIMS(9, 8), 0), indices, 0);
    return build_matmul(n->b, rounded(n, rows, 0x1p-9, 128), weights(n, DIMS(8, 7), 1));
}

static Value *scaled_by_its_range(const Net *n) {
    Value *x = input(n, DIMS(2, 70, 128));
    return build_mul(n->b, x, build_reduce(n->b, OP_MAX, x, DIMS(0, 1, 2)));
}

// As the trim pass leaves a layer of which one row is wanted, if its zero point is known only at run time.
static Value *trimmed_dense_layer(const Net *n) {
    Builder *b = n->b;
    Type matrix = type_make(DT_F32, DIMS(3, 10)), number = type_make(n->dtype, NO_DIMS);
    Value *zero_point = build_broadcast(b, build_cast(b, build_input(b, "z", &number), DT_F32), DIMS(3, 10));
    Value *x = build_cast(b, quantize(n, build_input(b, "x", &matrix), 0x1p-7, 121), DT_F32);
    x = build_slice_axis(b, x, 0, 0, 1);
    x = build_binary_number(b, OP_MUL, build_sub(b, x, build_slice_axis(b, zero_point, 0, 0, 1)), 0x1p-7);
    return build_matmul(b, x, weights(n, DIMS(10, 7), 1));
}

static Value *scaled_along_the_sum(const Net *n) {
    return conv_scaled_along(n, image(n), 1);
}

// Its first result is also read in floats, so the sum cannot join its epilogue.
static Value *shared_term(const Net *n) {
    Value *x = image(n), *y = rounded(n, conv(n, x), 0x1p-7, 128);
    graph_add_output(n->b->graph, "term", y);
    return build_add(n->b, x, y);
}

static const struct {
    Value *(*build)(const Net *n);
    const char *heavy; // the operations that are left, but for maps and views
} nets[] = {
    {residual_block, "integer_conv integer_conv"},
    {pools, "integer_conv pool integer_conv"},
    {average_of_fewer_taps_at_edges, "pool"},
    {concatenation, "integer_conv lookup concat"},
    {swish, "integer_conv lookup"},
    {padded_slice, "pad integer_conv"},
    {dense_layer, "integer_conv"},
    {interpolation, "integer_conv resample"},
    {transposed_conv, "integer_conv"},
    {uneven_transposed_conv, "integer_conv"},
    {embedding, "gather gather gather integer_conv"},
    {scaled_by_its_range, "reduce reduce"},
    {trimmed_dense_layer, "integer_conv"},
    {scaled_along_the_sum, "conv add_bias"},
    {shared_term, "integer_conv"},
};

static char *heavy_operations(const Graph *graph, int *roundings) {
    GString *names = g_string_new(NULL);
    FOR_EACH_NODE (node, graph) {
        *roundings += is_map(node->outputs, OP_ROUND);
        if (node->op.input_count > 0 && !op_is_view(&node->op) && node->op.primitive != &map_primitive)
            g_string_append_printf(names, "%s%s", names->len ? " " : "", node->op.primitive->name);
    }
    return g_string_free(names, false);
}

REPEATED_TEST(quantised_networks_stay_in_bytes, 2 * G_N_ELEMENTS(nets)) {
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    Net net = {b, _i % 2 ? DT_I8 : DT_U8, random};
    graph_add_output(graph, "y", rounded(&net, nets[_i / 2].build(&net), 0x1p-6, 60));
    graph_remove_dead(graph);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, _i);
    g_autoptr(GPtrArray) expected = evaluated(graph, inputs);

    apply_passes(graph, "simplify absorb recognise integer simplify layout", &(PassOptions){.multiplies_bytes = true});
    int roundings = 0;
    g_autofree char *heavy = heavy_operations(graph, &roundings);
    ck_assert_str_eq(heavy, nets[_i / 2].heavy);
    bool ends_in_floats = nets[_i / 2].build == shared_term || !strstr(heavy, "integer_conv");
    g_autofree char *text = graph_to_text(graph);
    ck_assert_msg(roundings == 1 + ends_in_floats, "%d roundings in\n%.3800s", roundings, text);

    g_autoptr(GPtrArray) rewritten = evaluated(graph, inputs);
    assert_tensors_close(expected, rewritten, 0);
    Device host = test_device("host", 0);
    g_autoptr(GPtrArray) run = run_on_device(graph, &host, true, inputs, NULL);
    ck_assert(run);
    assert_tensors_close(expected, run, 0);
}

TEST(a_few_filters_over_one_channel_sum_exactly_in_floats) {
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    Type type = type_make(DT_U8, DIMS(1, 1, 20, 20));
    Value *x = build_input(b, "x", &type), *w = numbers(&(Net){b, DT_U8, random}, DT_U8, DIMS(2, 1, 16, 16), 250, 255);
    graph_add_output(graph, "y",
                     build_integer_conv(b, (Centred){x, build_scalar(b, DT_U8, 255)}, (Centred){w},
                                        &(ConvAttrs){window_of(16, 1, 1, x), 1}));
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 1), expected = evaluated(graph, inputs);
    apply_passes(graph, "integer layout", &(PassOptions){.multiplies_bytes = true});
    assert_text_matches(graph, "= conv\\(");
    Device host = test_device("host", 0);
    g_autoptr(GPtrArray) run = run_on_device(graph, &host, true, inputs, NULL);
    assert_tensors_close(expected, run, 0);
}
