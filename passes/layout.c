// Layout: chooses the order in memory of each computed value's axes. Shapes and regions keep their ONNX meaning.
//
// Convolution and pooling want channels innermost, so that one vector holds many channels of one pixel. Most other
// ops follow their input, which carries that order through a whole network. A value that is only going to be
// transposed is laid out so that the transposition costs nothing.
#include "passes/passes.h"

#include "ir/ops.h"

// The innermost axis that has more than one element, or -1.
static int64_t innermost(const Value *value, Dims order) {
    for (int i = order.count - 1; i >= 0; i--)
        if (dim_of(value, order.at[i]) > 1)
            return order.at[i];
    return -1;
}

// How much an operand's layout counts: by the elements that it really holds, then for being a choice already made.
static int64_t weight_of(const Value *value, const View *view) {
    int64_t stored = 1;
    for (int axis = 0; axis < view->type.rank; axis++)
        stored *= view->strides[axis] ? view->type.dims[axis] : 1;
    return value->is_constant ? 0 : 2 * stored + !view_is_dense(view);
}

static Dims order_of_inputs(const Node *node, const View *views) {
    int rank = rank_of(node->outputs);
    Dims order = dims_iota(rank);
    int64_t best = 0;
    for (int i = 0; i < node->op.input_count; i++) {
        const View *view = &views[node->inputs[i]->id];
        if (view->type.rank == rank && weight_of(node->inputs[i], view) > best) {
            best = weight_of(node->inputs[i], view);
            order = view_order(view);
        }
    }
    return order;
}

static Dims natural_order(const Node *node, const View *views) {
    Dims row_major = dims_iota(rank_of(node->outputs));
    if (node->op.primitive->order == ORDER_CHANNELS_LAST)
        return dims_moved_last(row_major, 1);
    if (node->op.primitive->order != ORDER_OF_INPUTS)
        return row_major;
    int axis = node_inner_axis(node, node->op.input_count);
    return axis < 0 ? order_of_inputs(node, views) : dims_moved_last(order_of_inputs(node, views), axis);
}

// An image that is blended to several times its size is cheaper to reorder before than after.
static bool is_enlargement(const Value *value) {
    return made_by(value, &resample_primitive) && ((const ResampleAttrs *)value->node->op.attrs)->weighted &&
           dtype_of(value) == DT_F32 && count_of(value) >= 4 * count_of(value->node->inputs[0]);
}

// Whether the node can write in the wished order at no cost. A matmul can, by swapping and transposing its
// operands, unless that would take its constant weights away from the right-hand side.
static bool can_follow(const Node *node, Dims natural, Dims wished) {
    const Value *value = node->outputs;
    int64_t axis = innermost(value, wished);
    if (axis == innermost(value, natural) || (is_enlargement(value) && dims_equal(wished, dims_iota(wished.count))))
        return true;
    return node->op.primitive->order == ORDER_MATRICES && axis == rank_of(value) - 2 && !node->inputs[1]->is_constant;
}

// A reshape that only drops or adds leading axes of one element passes its wish on.
static void wish_before_reshape(const Value *value, Dims *wishes) {
    if (!made_by(value, &reshape_primitive))
        return;
    const Value *source = value->node->inputs[0];
    int dropped = rank_of(source) - rank_of(value);
    if (source->readers != 1 || !dims_equal(dims_range(dims_of(source), MAX(dropped, 0), rank_of(source)),
                                            dims_range(dims_of(value), MAX(-dropped, 0), rank_of(value))))
        return;
    Dims wish = dims_iota(MAX(dropped, 0));
    for (int i = 0; i < wishes[value->id].count; i++)
        if (wishes[value->id].at[i] + dropped >= 0)
            wish.at[wish.count++] = wishes[value->id].at[i] + dropped;
    wishes[source->id] = wish;
}

// The order that makes a value's only reader, a transposition, row-major. A matmul takes either order as it comes.
static Dims *find_wishes(Graph *graph) {
    Dims *wishes = g_new0(Dims, graph->value_count + 1);
    graph_count_readers(graph);
    FOR_EACH_NODE (node, graph) {
        if (node->op.primitive == &transpose_primitive && node->inputs[0]->readers == 1) {
            wishes[node->inputs[0]->id] = ((const TransposeAttrs *)node->op.attrs)->permutation;
            if (view_root(node->inputs[0])->node->op.primitive->order == ORDER_ROW_MAJOR)
                wish_before_reshape(node->inputs[0], wishes);
        }
        for (int i = 0; node->op.primitive->order == ORDER_MATRICES && i < 2; i++)
            if (made_by(node->inputs[i], &transpose_primitive))
                wishes[node->inputs[i]->node->inputs[0]->id] = NO_DIMS;
    }
    for (int i = 0; i < (int)graph->outputs->len; i++) {
        const Value *output = graph_output(graph, i)->value;
        if (output->readers == 1 && is_enlargement(output))
            wishes[output->id] = dims_iota(rank_of(output));
    }
    return wishes;
}

static void lay_out(Node *node, View *views, const Dims *wishes) {
    Dims order = NO_DIMS;
    if (op_is_view(&node->op)) {
        int64_t offset = 0;
        views[node->outputs->id] = views[node->inputs[0]->id];
        if (node->op.primitive->restride(&node->op, &views[node->outputs->id], &offset))
            return;
    } else if (node->op.input_count > 0 && node->op.output_count > 0) {
        Dims wished = wishes[node->outputs->id];
        order = natural_order(node, views);
        if (wished.count && can_follow(node, order, wished))
            order = wished;
    }
    for (int i = 0; i < node->op.output_count; i++) {
        Value *value = &node->outputs[i];
        View *view = &views[value->id];
        *view = view_ordered(&value->type, rank_of(value) == order.count ? order : NO_DIMS, NULL);
        value->order = view_is_dense(view) ? NO_DIMS : order;
    }
}

bool layout_pass(Graph *graph, G_GNUC_UNUSED const PassOptions *options, G_GNUC_UNUSED GError **error) {
    g_autofree View *views = g_new(View, graph->value_count + 1);
    g_autofree Dims *wishes = find_wishes(graph);
    FOR_EACH_NODE (node, graph)
        lay_out(node, views, wishes);
    return true;
}
