// A maker for each primitive. Sizes are small, and attributes range over their odd corners: negative pads, windows
// wholly in the padding, indices outside the table.
#include "tests/ir/ops/samples.h"

#include "api/plugin/plugin.h"
#include "ir/constant.h"
#include "ir/tensor/tensor.h"

int64_t sample_pick(const Sample *sample, int64_t low, int64_t high) {
    return g_rand_int_range(sample->rand, (gint32)low, (gint32)high + 1);
}

static Dims pick_list(const Sample *s, int count, int64_t low, int64_t high) {
    Dims list = {count};
    for (int i = 0; i < count; i++)
        list.at[i] = sample_pick(s, low, high);
    return list;
}

static Dims pick_shape(const Sample *s) {
    return pick_list(s, (int)sample_pick(s, 1, 3), 1, 5);
}

static Dims pick_axes(const Sample *s, int rank) {
    Dims axes = NO_DIMS;
    for (int axis = 0; axis < rank; axis++)
        if (sample_pick(s, 0, 1) || (axis == rank - 1 && axes.count == 0))
            axes.at[axes.count++] = axis;
    return axes;
}

static Value *input(Builder *b, Dims dims) {
    Type type = type_make(DT_F64, dims);
    return build_input(b, graph_printf(b->graph, "x%u", b->graph->inputs->len), &type);
}

static Value *integers(Builder *b, const Sample *s, DType dtype, Dims dims, int64_t low, int64_t high) {
    Tensor *tensor = build_tensor(b, dtype, dims);
    for (int64_t i = 0; i < dims_product(dims); i++)
        tensor_set_int(tensor, i, sample_pick(s, low, high));
    return build_constant(b, tensor);
}

static Value *make_map(Builder *b, const Sample *s) {
    Dims dims = pick_shape(s);
    Value *x = input(b, dims);
    return build_mul(b, x, input(b, dims));
}

static Value *make_reshape(Builder *b, const Sample *s) {
    Dims shapes[2] = {dims_filled((int)sample_pick(s, 1, 4), 1), dims_filled((int)sample_pick(s, 1, 4), 1)};
    for (int factors = 4; factors > 0; factors--) {
        int64_t factor = sample_pick(s, 1, 3);
        for (int side = 0; side < 2; side++)
            shapes[side].at[sample_pick(s, 0, shapes[side].count - 1)] *= factor;
    }
    return BUILD(b, &reshape_primitive, &(ShapeAttrs){shapes[1]}, input(b, shapes[0]));
}

static Value *make_transpose(Builder *b, const Sample *s) {
    Dims dims = pick_shape(s), order = NO_DIMS;
    for (int axis = 0; axis < dims.count; axis++)
        order = dims_insert(b, order, (int)sample_pick(s, 0, axis), axis);
    return BUILD(b, &transpose_primitive, &(TransposeAttrs){order}, input(b, dims));
}

// A slice with positive steps, and a shape that it fits.
static SliceAttrs pick_slice(const Sample *s, Dims *whole) {
    SliceAttrs slice = {.dims = pick_shape(s)};
    slice.begin = pick_list(s, slice.dims.count, 0, 2);
    slice.step = pick_list(s, slice.dims.count, 1, 3);
    *whole = pick_list(s, slice.dims.count, 1, 3);
    for (int axis = 0; axis < whole->count; axis++)
        whole->at[axis] += slice.begin.at[axis] + (slice.dims.at[axis] - 1) * slice.step.at[axis];
    return slice;
}

static Value *make_slice(Builder *b, const Sample *s) {
    Dims whole;
    SliceAttrs slice = pick_slice(s, &whole);
    for (int axis = 0; axis < whole.count; axis++) {
        if (sample_pick(s, 0, 1)) {
            slice.begin.at[axis] = whole.at[axis] - 1 - slice.begin.at[axis];
            slice.step.at[axis] *= -1;
        }
    }
    return BUILD(b, &slice_primitive, &slice, input(b, whole));
}

static Value *make_pad(Builder *b, const Sample *s) {
    Dims whole;
    SliceAttrs slice = pick_slice(s, &whole);
    Value *x = input(b, slice.dims);
    return BUILD(b, &pad_primitive, (&(PadAttrs){slice.begin, slice.step, whole}), x, input(b, NO_DIMS));
}

static Dims with_ones(const Sample *s, Dims dims) {
    Dims axes = pick_axes(s, dims.count);
    for (int i = 0; i < axes.count; i++)
        dims.at[axes.at[i]] = 1;
    return dims;
}

static Value *make_broadcast(Builder *b, const Sample *s) {
    Dims dims = pick_shape(s);
    return BUILD(b, &broadcast_primitive, &(ShapeAttrs){dims}, input(b, with_ones(s, dims)));
}

static Value *make_concat(Builder *b, const Sample *s) {
    Dims dims = pick_shape(s);
    ConcatAttrs concat = {sample_pick(s, 0, dims.count - 1)};
    Value *parts[3];
    for (int i = 0; i < 3; i++) {
        dims.at[concat.axis] = sample_pick(s, i == 0, 3);
        parts[i] = input(b, dims);
    }
    return build_one(b, &concat_primitive, &concat, 3, parts);
}

static Value *make_indexing(Builder *b, const Sample *s, bool scatter) {
    static const ScalarOp combines[] = {OP_COPY, OP_ADD, OP_MUL, OP_MAX, OP_MIN};
    Dims table = pick_list(s, 3, 1, 4);
    int64_t picks = sample_pick(s, 1, 6), origin = sample_pick(s, 0, 1);
    Value *x = input(b, table), *indices = integers(b, s, DT_I64, DIMS(table.at[0], picks), -1, table.at[1] + 1);
    if (!scatter)
        return BUILD(b, &gather_primitive, &(GatherAttrs){origin}, x, indices);
    ScatterAttrs attrs = {combines[sample_pick(s, 0, 4)], origin};
    return BUILD(b, &scatter_primitive, &attrs, x, indices, input(b, DIMS(table.at[0], picks, table.at[2])));
}

static Value *make_gather(Builder *b, const Sample *s) {
    return make_indexing(b, s, false);
}

static Value *make_scatter(Builder *b, const Sample *s) {
    return make_indexing(b, s, true);
}

static Value *make_reduce(Builder *b, const Sample *s) {
    static const ScalarOp ops[] = {OP_ADD, OP_MUL, OP_MAX, OP_MIN};
    Value *x = input(b, pick_shape(s));
    Dims axes = pick_axes(s, rank_of(x));
    return build_reduce(b, ops[sample_pick(s, 0, 3)], x, axes);
}

static Value *make_line_op(Builder *b, const Sample *s) {
    Value *x = input(b, pick_shape(s));
    int axis = (int)sample_pick(s, 0, rank_of(x) - 1);
    bool flag = sample_pick(s, 0, 1);
    switch (sample_pick(s, 0, 2)) {
    case 0: return build_scan(b, flag ? OP_ADD : OP_MUL, x, axis);
    case 1: return build_softmax(b, x, axis, flag);
    default: return build_argsort(b, x, axis, sample_pick(s, 1, dim_of(x, axis)), flag);
    }
}

static Value *make_normalize(Builder *b, const Sample *s) {
    Value *x = input(b, pick_shape(s));
    int64_t extras = sample_pick(s, 0, 2);
    Value *scale = extras > 0 ? input(b, DIMS(dim_of(x, -1))) : NULL;
    Value *bias = extras > 1 ? input(b, DIMS(dim_of(x, -1))) : NULL;
    return build_normalize(b, x, scale, bias, 0.01, sample_pick(s, 0, 1));
}

static Value *make_matmul(Builder *b, const Sample *s) {
    Dims batch = pick_list(s, (int)sample_pick(s, 0, 2), 1, 2), sizes = pick_list(s, 3, 1, 4);
    Value *x = input(b, dims_join(b, batch, DIMS(sizes.at[0], sizes.at[1] - 1)));
    Value *y = input(b, dims_join(b, batch, DIMS(sizes.at[1] - 1, sizes.at[2])));
    return BUILD(b, &matmul_primitive, &(MatmulAttrs){false}, x, y);
}

static Window pick_window(const Sample *s) {
    int rank = (int)sample_pick(s, 1, 2);
    Window window = {.kernel = pick_list(s, rank, 1, 3)};
    window.strides = pick_list(s, rank, 1, 4);
    window.dilations = pick_list(s, rank, 1, 4);
    window.pads_begin = pick_list(s, rank, -1, 3);
    window.pads_end = pick_list(s, rank, 0, 2);
    window.size = pick_list(s, rank, 1, 6);
    return window;
}

static Value *image(Builder *b, const Sample *s, int64_t batch, int64_t channels, const Window *window) {
    return input(b, dims_join(b, DIMS(batch, channels), pick_list(s, window->kernel.count, 1, 7)));
}

static Value *make_convolution(Builder *b, const Sample *s, const Primitive *primitive) {
    ConvAttrs conv = {.window = pick_window(s)};
    conv.groups = sample_pick(s, 1, 3);
    int64_t batch = sample_pick(s, 1, 2), channels = sample_pick(s, 1, 2), filters = conv.groups * sample_pick(s, 1, 2);
    Value *first =
        image(b, s, batch, primitive == &conv_transpose_primitive ? filters : conv.groups * channels, &conv.window);
    if (primitive != &conv_weight_grad_primitive)
        return BUILD(b, primitive, &conv, first, input(b, dims_join(b, DIMS(filters, channels), conv.window.kernel)));
    conv.window.size = NO_DIMS;
    return BUILD(b, primitive, &conv, first, image(b, s, batch, filters, &conv.window));
}

static Value *make_conv(Builder *b, const Sample *s) {
    return make_convolution(b, s, &conv_primitive);
}

static Value *make_conv_transpose(Builder *b, const Sample *s) {
    return make_convolution(b, s, &conv_transpose_primitive);
}

static Value *make_conv_weight_grad(Builder *b, const Sample *s) {
    return make_convolution(b, s, &conv_weight_grad_primitive);
}

static Value *make_add_bias(Builder *b, const Sample *s) {
    Value *x = input(b, pick_list(s, (int)sample_pick(s, 3, 5), 1, 3));
    return build_add_bias(b, x, input(b, DIMS(dim_of(x, 1))));
}

static Value *make_pool(Builder *b, const Sample *s) {
    PoolAttrs pool = {.window = pick_window(s)};
    pool.kind = sample_pick(s, POOL_MAX, POOL_ARGMAX);
    return BUILD(b, &pool_primitive, &pool, image(b, s, 2, 2, &pool.window));
}

static Value *make_unpool(Builder *b, const Sample *s) {
    UnpoolAttrs unpool = {pick_window(s)};
    Value *y = image(b, s, 2, 2, &unpool.window);
    Value *taps = integers(b, s, DT_I32, dims_of(y), -1, dims_product(unpool.window.kernel));
    return build_one(b, &unpool_primitive, &unpool, (int)sample_pick(s, 1, 2), (Value *[]){y, taps});
}

static Value *make_resample(Builder *b, const Sample *s) {
    Value *x = input(b, pick_shape(s));
    Dims axes = pick_axes(s, rank_of(x));
    ResampleTable tables[MAX_RANK];
    for (int i = 0; i < axes.count; i++) {
        int64_t size = sample_pick(s, 1, 6), taps = sample_pick(s, 1, 3);
        int32_t *indices = build_alloc(b, size * taps, sizeof(int32_t));
        double *weights = build_alloc(b, size * taps, sizeof(double));
        for (int64_t entry = 0; entry < size * taps; entry++) {
            indices[entry] = (int32_t)sample_pick(s, -1, dim_of(x, axes.at[i]) - 1);
            weights[entry] = g_rand_double(s->rand);
        }
        tables[i] = (ResampleTable){(int)axes.at[i], size, taps, indices, taps > 1 ? weights : NULL};
    }
    return build_resample(b, x, tables, axes.count);
}

static Value *make_cube(Builder *b, const Sample *s) {
    const TesseraPlugin *plugin = plugin_find("cube", "1", NULL);
    Value *x = input(b, pick_shape(s)), *outputs[2];
    Dims bias = with_ones(s, dims_of(x));
    bias = dims_range(bias, (int)sample_pick(s, 0, bias.count), bias.count);
    build_custom(b, plugin, plugin_op(plugin, "Cube", 1), NULL, (Value *[]){x, input(b, bias)}, 2, outputs);
    return outputs[0];
}

static Value *(*const makers[])(Builder *b, const Sample *s) = {
    make_map,      make_reshape,   make_transpose,      make_slice,
    make_pad,      make_broadcast, make_concat,         make_gather,
    make_scatter,  make_reduce,    make_line_op,        make_normalize,
    make_matmul,   make_conv,      make_conv_transpose, make_conv_weight_grad,
    make_add_bias, make_pool,      make_unpool,         make_resample,
    make_cube,
};
G_STATIC_ASSERT(G_N_ELEMENTS(makers) == SAMPLE_KINDS);

Sample sample_new(int seed) {
    Sample s = {g_rand_new_with_seed(seed), graph_new()};
    g_autoptr(Builder) b = builder_new(s.graph);
    s.node = makers[seed % SAMPLE_KINDS](b, &s)->node;
    for (int i = 0; i < s.node->op.output_count; i++)
        graph_add_output(s.graph, graph_printf(s.graph, "y%d", i), &s.node->outputs[i]);
    s.inputs = random_inputs(s.graph, seed);
    return s;
}

void sample_clear(Sample *sample) {
    g_ptr_array_unref(sample->inputs);
    graph_free(sample->graph);
    g_rand_free(sample->rand);
}

GPtrArray *sample_operands(const Sample *sample) {
    GPtrArray *operands = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    for (int i = 0; i < sample->node->op.input_count; i++) {
        guint index;
        bool is_input = g_ptr_array_find(sample->graph->inputs, sample->node->inputs[i], &index);
        g_ptr_array_add(operands, is_input ? tensor_ref(sample->inputs->pdata[index])
                                           : constant_tensor(sample->node->inputs[i], NULL));
    }
    return operands;
}
