// The integer pass keeps a quantised network in bytes. In one forward sweep:
//
//   - a dequantisation sinks below whatever only moves or picks elements, and a quantisation rises above it;
//   - a convolution or a matmul of bytes becomes an integer_conv, whose epilogue takes the quantisation after it;
//   - any other way from one byte to another becomes a table, or nothing where it changes nothing.
//
// Signed activations are made unsigned, and then signed again by a table, which their readers undo. So the kernels
// need only one kind.
#include "passes/integer/integer.h"
#include "passes/passes.h"

#include <math.h>

enum { MAX_RISE = 8 };

// The inverse of match_uniform.
static Value *build_uniform(Builder *b, const Uniform *x) {
    Value *zero_point = x->zero_point != 0 ? build_scalar(b, DT_F32, x->zero_point) : NULL;
    return build_dequantized(b, &(Dequantized){{x->bytes, zero_point}, build_scalar(b, DT_F32, x->scale)}, DT_F32);
}

static bool is_signed_by_table(const Value *value) {
    return dtype_of(value) == DT_I8 && made_by(value, &lookup_primitive);
}

// The table's readers are the unsigned bytes' readers, as they will all look through it.
static Value *signed_again(Builder *b, Value *bytes, const Node *replaced) {
    bytes->readers += replaced->outputs->readers;
    return build_other_sign(b, bytes);
}

// ---- Sinking

// A window that met no element would give minus infinity.
static bool every_window_meets_image(const Window *window, const Value *x) {
    for (int axis = 0; axis < window->kernel.count; axis++)
        if (window->dilations.at[axis] > dim_of(x, 2 + axis) ||
            !meetings_of_window(window, axis, 0, dim_of(x, 2 + axis)).count ||
            !meetings_of_window(window, axis, window->size.at[axis] - 1, dim_of(x, 2 + axis)).count)
            return false;
    return true;
}

// Whether the weights of each result's taps inside the image add up to one, so that a zero point passes through.
static bool keeps_constants(Builder *b, const Node *resample) {
    const ResampleAttrs *attrs = resample->op.attrs;
    for (int i = 0; i < attrs->axes.count; i++) {
        Value *const *table = &resample->inputs[1 + i * (1 + attrs->weighted)];
        if (!table[0]->is_constant || !table[attrs->weighted]->is_constant)
            return false;
        const Tensor *positions = build_contents(b, table[0]), *weights = build_contents(b, table[attrs->weighted]);
        int64_t size = dim_of(resample->inputs[0], attrs->axes.at[i]), taps = dim_of(table[0], 1);
        for (int64_t row = 0; row < dim_of(table[0], 0); row++) {
            double sum = 0;
            for (int64_t k = row * taps; k < (row + 1) * taps; k++)
                if ((uint64_t)(tensor_int(positions, k) - attrs->origin.at[i]) < (uint64_t)size)
                    sum += attrs->weighted ? tensor_double(weights, k) : 1;
            if (!(fabs(sum - 1) < 1e-6))
                return false;
        }
    }
    return true;
}

// Whether each element of the result is one of the first operand's, whatever increasing function is applied to both.
static bool picks_elements(Builder *b, const Node *node) {
    const Primitive *primitive = node->op.primitive;
    if (primitive == &pool_primitive) {
        const PoolAttrs *pool = node->op.attrs;
        return pool->kind == POOL_MAX && every_window_meets_image(&pool->window, node->inputs[0]);
    }
    if (primitive == &resample_primitive)
        return !((const ResampleAttrs *)node->op.attrs)->weighted && keeps_constants(b, node);
    return op_is_view(&node->op) && primitive != &broadcast_primitive;
}

static Value *applied_to(Builder *b, const Node *node, Value *first) {
    Value *inputs[1 + 2 * MAX_RANK] = {first};
    for (int i = 1; i < node->op.input_count; i++)
        inputs[i] = node->inputs[i];
    return build_like(b, node, NULL, inputs);
}

// Whether no index gathers zeros from outside the table.
static bool gathers_inside(Builder *b, const Node *gather) {
    Value *indices = view_root(gather->inputs[1]);
    int64_t rows = dim_of(gather->inputs[0], 1);
    if (((const GatherAttrs *)gather->op.attrs)->origin != 0)
        return false;
    if (!indices->is_constant)
        return is_number(map_operand(indices, OP_CHECK_INDEX, 1), (double)rows);
    const Tensor *known = build_contents(b, indices);
    for (int64_t i = 0; i < count_of(indices); i++)
        if ((uint64_t)tensor_int(known, i) >= (uint64_t)rows)
            return false;
    return true;
}

// An embedding stays in bytes, and only the rows that are looked up are dequantised.
static Value *gathered(Builder *b, const Node *node) {
    Dequantized table;
    if (dtype_of(node->outputs) != DT_F32 || !match_dequantized(b, node->inputs[0], &table) || !gathers_inside(b, node))
        return NULL;
    Value **parts[] = {&table.centred.bytes, &table.centred.zero_point, &table.scale};
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
        Value *part = *parts[i];
        if (i == 0 || (part && dim_of(part, 1) > 1))
            *parts[i] = applied_to(
                b, node, build_broadcast(b, part, DIMS(dim_of(node->outputs, 0), dim_of(part, 1), dim_of(part, 2))));
    }
    return build_dequantized(b, &table, DT_F32);
}

static Value *sunk(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    Uniform uniform;
    if (node->op.primitive == &gather_primitive)
        return gathered(b, node);
    if (node->op.primitive == &pad_primitive && is_number(node->inputs[1], 0) && match_uniform(b, x, &uniform)) {
        Value *fill = build_broadcast(b, build_scalar(b, DT_U8, uniform.zero_point), dims_of(node->inputs[1]));
        uniform.bytes = build_like(b, node, NULL, (Value *[]){uniform.bytes, fill});
        return build_uniform(b, &uniform);
    }
    if (!picks_elements(b, node))
        return NULL;
    if (is_signed_by_table(x))
        return signed_again(b, applied_to(b, node, build_other_sign(b, x)), node);
    if (!match_uniform(b, x, &uniform))
        return NULL;
    uniform.bytes = applied_to(b, node, uniform.bytes);
    return build_uniform(b, &uniform);
}

// A dequantisation of bytes that a table has made signed reads the unsigned ones.
static Value *without_sign(Builder *b, const Node *node) {
    Value *centred = map_operand(node->outputs, OP_MUL, 0), *cast = map_operand(centred, OP_SUB, 0);
    const Value *bytes = map_operand(cast ? cast : centred, OP_CAST, 0);
    Uniform uniform;
    return bytes && is_signed_by_table(bytes) && match_uniform(b, node->outputs, &uniform) ? build_uniform(b, &uniform)
                                                                                           : NULL;
}

// ---- Rising

// Returns what the bytes are a quantisation of, with a zero point for their unsigned form; or NULL.
static Value *match_quantizer(const Value *bytes, Quantizer *q) {
    Value *clamp = map_operand(bytes, OP_CAST, 0), *shifted = map_operand(clamp, OP_CLAMP, 0);
    double lowest = (double)dtype_lowest(dtype_of(bytes)).i, step;
    *q = (Quantizer){OP_MUL, .step = 1};
    if (!shifted || dtype_of(shifted) != DT_F32 || !is_number(clamp->node->inputs[1], lowest) ||
        !is_number(clamp->node->inputs[2], lowest + UINT8_MAX))
        return NULL;
    bool shifts = uniform_number(map_operand(shifted, OP_ADD, 1), &q->zero_point);
    Value *steps = map_operand(shifts ? shifted->node->inputs[0] : shifted, OP_ROUND, 0);
    q->zero_point = (shifts ? q->zero_point : 0) - lowest;
    if (!steps || q->zero_point != floor(q->zero_point) || q->zero_point < 0 || q->zero_point > UINT8_MAX)
        return NULL;
    ScalarOp op = is_map(steps, OP_DIV) ? OP_DIV : OP_MUL;
    if (!uniform_number(map_operand(steps, op, 1), &step) || !(step > 0 && isfinite(step)))
        return steps;
    q->op = op;
    q->step = step;
    return steps->node->inputs[0];
}

// An interpolation between bytes of the very scale and zero point that its result gets.
static Value *interpolated(Builder *b, const Node *node, const Quantizer *q) {
    Uniform x;
    bool applies = node->op.primitive == &resample_primitive && match_uniform(b, node->inputs[0], &x) &&
                   x.zero_point == q->zero_point && x.scale == (q->op == OP_DIV ? q->step : 1 / q->step);
    return applies && keeps_constants(b, node) ? applied_to(b, node, x.bytes) : NULL;
}

// Recurses at most MAX_RISE deep.
static Value *build_quantized(Builder *b, Value *real, const Quantizer *q, int depth) {
    Value *bytes = requantized_by_integer_conv(b, real, q);
    if (bytes || (bytes = interpolated(b, real->node, q)))
        return bytes;
    const Node *node = real->node;
    const Primitive *primitive = node->op.primitive;
    bool keeps_most =
        op_is_view(&node->op) && primitive != &broadcast_primitive && 2 * count_of(real) > count_of(node->inputs[0]);
    if ((primitive == &concat_primitive || keeps_most) && has_one_reader(real) && depth < MAX_RISE) {
        Value **parts = build_alloc(b, node->op.input_count, sizeof(Value *));
        for (int i = 0; i < node->op.input_count; i++)
            parts[i] = build_quantized(b, node->inputs[i], q, depth + 1);
        return build_like(b, node, NULL, parts);
    }
    Value *steps = build_unary(b, OP_ROUND, build_binary_number(b, q->op, real, q->step));
    steps = build_binary_number(b, OP_ADD, steps, q->zero_point);
    bytes = build_cast(b, build_clamp(b, steps, build_number(b, real, 0), build_number(b, real, UINT8_MAX)), DT_U8);
    Value *table = tabulated(b, bytes);
    return table ? table : bytes;
}

static Value *mapped_to_bytes(Builder *b, const Node *node) {
    Quantizer q;
    Value *table = tabulated(b, node->outputs), *real = table ? NULL : match_quantizer(node->outputs, &q);
    if (!real)
        return table;
    Value *bytes = build_quantized(b, real, &q, 0);
    return dtype_of(node->outputs) == DT_I8 ? signed_again(b, bytes, node) : bytes;
}

// ---- The sweep

// The importer's integer_conv reads signed bytes through a table, which may now undo another.
static Value *tables_joined(Builder *b, const Node *node) {
    const Tensor *table = node->inputs[1]->node->tensor;
    return table && made_by(node->inputs[0], &lookup_primitive)
               ? build_lookup(b, node->inputs[0], table->data, dtype_of(node->outputs))
               : NULL;
}

// A dynamic quantisation waits for the extremes of a whole tensor. Found for each row first, they are shared between
// the threads, and each reads the rows that it wrote.
static Value *extreme_by_rows(Builder *b, const Node *node) {
    enum { FEWEST_ELEMENTS = 1 << 14, SHORTEST_ROW = 64 };
    const ReduceAttrs *reduce = node->op.attrs;
    Value *x = node->inputs[0];
    if ((reduce->op != OP_MIN && reduce->op != OP_MAX) || count_of(node->outputs) > 1 || rank_of(x) < 2 ||
        count_of(x) < FEWEST_ELEMENTS || dim_of(x, -2) == 1 || count_of(x) / dim_of(x, -2) < SHORTEST_ROW)
        return NULL;
    Dims axes = dims_iota(rank_of(x));
    return build_reduce(b, reduce->op, build_reduce(b, reduce->op, x, dims_remove(axes, axes.count - 2)), axes);
}

static Value *keep_in_bytes(Builder *b, Node *node, void *has_bias) {
    if (node->op.input_count == 0 || node->op.output_count != 1 || node->outputs->is_constant ||
        count_of(node->outputs) == 0)
        return NULL;
    if (node->op.primitive == &lookup_primitive)
        return tables_joined(b, node);
    if (node->op.primitive == &reduce_primitive)
        return extreme_by_rows(b, node);
    if (node->op.primitive == &map_primitive && holds_bytes(node->outputs))
        return mapped_to_bytes(b, node);
    Value *result = contraction_of_bytes(b, node);
    result = result ? result : transposed_conv_of_bytes(b, node, has_bias);
    result = result ? result : absorbed_by_integer_conv(b, node);
    result = result ? result : without_sign(b, node);
    return result ? result : sunk(b, node);
}

// With one channel and a few filters, the products of bytes would be nearly all padding.
static Value *narrow_conv_in_floats(Builder *b, Node *node, G_GNUC_UNUSED void *data) {
    bool is_narrow = node->op.primitive == &integer_conv_primitive && dim_of(node->inputs[INTEGER_X], 1) == 1 &&
                     integer_conv_row_axis(node) >= 0 && integer_conv_suits_floats(node);
    return is_narrow ? integer_conv_decompose(b, node) : NULL;
}

bool integer_pass(Graph *graph, const PassOptions *options, GError **error) {
    bool has_bytes = false;
    FOR_EACH_NODE (node, graph)
        has_bytes |= node->op.output_count == 1 && holds_bytes(node->outputs) && !node->outputs->is_constant;
    if (!has_bytes || !options->multiplies_bytes || options->training)
        return true;
    g_autofree bool *has_bias = g_new0(bool, graph->value_count);
    graph_count_readers(graph);
    FOR_EACH_NODE (node, graph)
        if (node->op.primitive == &add_bias_primitive)
            has_bias[node->inputs[0]->id] = has_one_reader(node->inputs[0]);
    return graph_rewrite(graph, keep_in_bytes, has_bias, REWRITE_FOLD | REWRITE_MERGE, error) &&
           graph_rewrite(graph, narrow_conv_in_floats, NULL, REWRITE_FOLD, error);
}
