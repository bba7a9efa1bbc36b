// Lowers a graph for the host. A backward sweep finds the values that can be written straight into an output or a
// concatenation; a forward one then turns each group of nodes into a step.
#include "backend/host/lowering.h"
#include "ir/graph.h"
#include "ir/ops.h"
#include "ir/ops/composites.h"
#include "ir/ops/control.h"

static Operand concat_slot(Operand whole, const Node *concat, int input, int64_t *at) {
    int64_t axis = ((const ConcatAttrs *)concat->op.attrs)->axis;
    Box box = box_whole(&whole.view.type);
    box.begin[axis] = *at;
    box.end[axis] = *at += dim_of(concat->inputs[input], axis);
    return narrowed(whole, &box);
}

static void offer_destination(Lowering *l, const Value *value, Operand destination) {
    if (!l->destinations[value->id] && count_of(value) > 0)
        set_operand(l, l->destinations, value, destination);
}

// Passes a node's destination on to its inputs, where they are only being rearranged.
static void pass_destination_up(Lowering *l, const Node *node) {
    const Primitive *primitive = node->op.primitive;
    if (primitive == &concat_primitive) {
        l->name = "concat";
        Operand whole = place_value(l, node->outputs, node->outputs->order);
        buffer_state(l, whole.buffer)->overwritable = false;
        set_operand(l, l->operands, node->outputs, whole);
        int64_t at = 0;
        for (int i = 0; i < node->op.input_count; i++)
            offer_destination(l, node->inputs[i], concat_slot(whole, node, i, &at));
    } else if (op_is_view(&node->op) && l->destinations[node->outputs->id]) {
        Operand destination = *l->destinations[node->outputs->id];
        if (primitive == &transpose_primitive) {
            Dims permutation = ((const TransposeAttrs *)node->op.attrs)->permutation, inverse = permutation;
            for (int axis = 0; axis < permutation.count; axis++)
                inverse.at[permutation.at[axis]] = axis;
            destination.view = view_transposed(&destination.view, inverse);
        } else if (primitive != &reshape_primitive || !view_reshape(&destination.view, dims_of(node->inputs[0]))) {
            return;
        }
        offer_destination(l, node->inputs[0], destination);
    }
}

static void bind_ports(Lowering *l, const Operand *inputs) {
    for (int i = 0; i < (int)l->graph->inputs->len; i++)
        set_operand(l, l->operands, graph_input(l->graph, i), inputs[i]);
    for (int i = 0; i < (int)l->graph->outputs->len; i++) {
        const GraphOutput *output = graph_output(l->graph, i);
        Operand port = l->outputs[i];
        if (output->updates < 0) {
            offer_destination(l, output->value, port);
            continue;
        }
        // The two ports are the same memory. The program names it as the output, which it may write.
        set_operand(l, l->operands, graph_input(l->graph, output->updates), port);
        *buffer_state(l, port.buffer) = (BufferState){.overwritable = true, .is_state = true};
    }
}

// Copies the results that are not yet where they belong. State is written last, and whatever still has to be read
// from any state is moved out of the way first.
static void deliver_outputs(Lowering *l) {
    int count = (int)l->graph->outputs->len;
    g_autofree Operand *sources = g_new(Operand, count + 1);
    l->name = "outputs";
    l->origin = "";
    for (int i = 0; i < count; i++)
        sources[i] = operand_for(l, graph_output(l->graph, i)->value);
    for (int last = 0; last < 2; last++) {
        begin_step(l, 0);
        for (int i = 0; i < count; i++) {
            Operand port = l->outputs[i];
            bool is_state = graph_output(l->graph, i)->updates >= 0;
            if (same_place(&sources[i], &port) || (!last && is_state && !buffer_state(l, sources[i].buffer)->is_state))
                continue;
            Operand target = is_state && !last ? new_operand(l, &port.view.type, NO_DIMS) : port;
            add_conversion(l, sources[i], target);
            sources[i] = target;
        }
    }
}

// Whether a group may follow the inplace pass, given what its step reads.
static bool may_overwrite(Lowering *l, const Group *group, const Operand *reads, int count) {
    if (!group->overwrites)
        return false;
    const Value *result = group->last->outputs;
    Operand target = operand_for(l, group->overwrites);
    const BufferState *buffer = buffer_state(l, target.buffer);
    View wanted = view_ordered(&result->type, result->order, NULL);
    if (!buffer->overwritable || buffer->read_until > l->position || l->destinations[result->id] ||
        !(buffer->is_state || same_innermost(&target.view, &wanted)))
        return false;
    for (int i = 0; i < count; i++)
        if (reads[i].buffer == target.buffer && !same_place(&reads[i], &target))
            return false;
    return true;
}

static void lower_chain(Lowering *l, const Group *group) {
    const Value *result = group->last->outputs;
    Operand operands[MAX_CHAIN_INPUTS + 1];
    int count = group->input_count;
    for (int i = 0; i < count; i++) {
        operands[i] = operand_for(l, group->inputs[i].value);
        if (group->inputs[i].is_bias) {
            view_reshape(&operands[i].view, DIMS(1, dim_of(result, 1)));
            operands[i] = repeated_to(operands[i], dims_of(result));
        }
    }
    operands[count] = may_overwrite(l, group, operands, count) ? operand_for(l, group->overwrites)
                                                               : place_value(l, result, result->order);
    ChainAttrs attrs = chain_encode(&group->chain);
    begin_step(l, 0);
    add_vertex(l, &chain_primitive, &attrs, count, operands);
    set_operand(l, l->operands, result, operands[count]);
}

static void lower_concat(Lowering *l, const Node *node) {
    for (int i = 0; i < node->op.input_count; i++)
        operand_for(l, node->inputs[i]); // it may take a step, so before this one begins
    begin_step(l, 0);
    int64_t at = 0;
    for (int i = 0; i < node->op.input_count; i++) {
        Operand part = operand_for(l, node->inputs[i]),
                slot = concat_slot(*l->operands[node->outputs->id], node, i, &at);
        if (!same_place(&part, &slot))
            add_conversion(l, part, slot);
    }
}

static void lower_pad(Lowering *l, const Node *node) {
    const PadAttrs *pad = node->op.attrs;
    Operand x = operand_for(l, node->inputs[0]), fill = operand_for(l, node->inputs[1]);
    Operand y = place_value(l, node->outputs, node->outputs->order), inside = y;
    SliceAttrs slice = {pad->begin, pad->step, dims_of(node->inputs[0])};
    slice_primitive.restride(&(Op){&slice_primitive, &slice, 1, 1}, &inside.view, &inside.offset);
    fill.view.type.rank = 0;
    begin_step(l, 0);
    if (dims_product(pad->step) > 1 || count_of(node->inputs[0]) == 0) {
        add_conversion(l, repeated_to(fill, pad->dims), y);
        begin_step(l, 0);
    } else { // only the border: two slabs for each axis, of what the earlier axes left
        Box rest = box_whole(&y.view.type);
        for (int axis = 0; axis < rest.rank; axis++) {
            Box slabs[] = {rest, rest};
            slabs[0].end[axis] = rest.begin[axis] = pad->begin.at[axis];
            slabs[1].begin[axis] = rest.end[axis] = pad->begin.at[axis] + slice.dims.at[axis];
            for (int side = 0; side < 2; side++)
                add_conversion(l, repeated_to(fill, box_dims(&slabs[side])), narrowed(y, &slabs[side]));
        }
    }
    add_conversion(l, x, inside);
    set_operand(l, l->operands, node->outputs, y);
}

// Any primitive can be a vertex as it stands.
static void lower_plainly(Lowering *l, const Group *group) {
    const Node *node = group->head;
    int inputs = node->op.input_count;
    g_autofree Operand *operands = g_new(Operand, inputs + node->op.output_count);
    for (int i = 0; i < inputs; i++) {
        int axis = node_inner_axis(node, i);
        bool is_table = i == 0 && node->op.primitive->is_lookup;
        operands[i] = (is_table ? operand_to_move : operand_for)(l, node->inputs[i]);
        operands[i] = axis < 0 ? operands[i] : contiguous_along(l, operands[i], axis);
    }
    for (int i = 0; i < node->op.output_count; i++) {
        const Value *value = &node->outputs[i];
        int axis = node_inner_axis(node, inputs);
        bool in_place = i == node->inplace.output && may_overwrite(l, group, operands, inputs) &&
                        operands[node->inplace.input].buffer == operand_for(l, group->overwrites).buffer;
        Dims order = axis < 0 ? value->order : order_with_innermost(value->order, rank_of(value), axis);
        operands[inputs + i] = in_place ? operands[node->inplace.input] : place_value(l, value, order);
        set_operand(l, l->operands, value, operands[inputs + i]);
    }
    begin_step(l, node_flops(node));
    assembler_vertex(l->assembler, 0, &node->op, operands);
}

static void lower_group(Lowering *l, const Group *group) {
    Node *node = group->head;
    const Primitive *primitive = node->op.primitive;
    if (lower_narrow_gather(l, node))
        return;
    if (group->kind == GROUP_CHAIN)
        lower_chain(l, group);
    else if (primitive == &concat_primitive)
        lower_concat(l, node);
    else if (node_control(node))
        lower_control(l, node);
    else if (recurrence_has_codelet(node))
        lower_recurrence(l, node);
    else if (integer_conv_has_codelet(node))
        lower_integer_conv(l, node);
    else if (primitive == &routed_matmul_primitive && dtype_of(node->outputs) == DT_F32 &&
             count_of(node->inputs[1]) > 0)
        lower_routed_matmul(l, node);
    else if (primitive == &pad_primitive)
        lower_pad(l, node);
    else if (!contraction_has_codelet(node) || count_of(node->outputs) == 0)
        lower_plainly(l, group);
    else if (primitive == &matmul_primitive)
        lower_matmul(l, group);
    else if (primitive == &conv_primitive)
        lower_conv(l, group);
    else
        (primitive == &conv_transpose_primitive ? lower_conv_transpose : lower_conv_weight_grad)(l, group);
}

// `runs_at` is the position at which each node's step runs.
static void find_last_reads(Lowering *l, const int *runs_at) {
    for (int i = 0; i < (int)l->graph->outputs->len; i++)
        l->last_read[graph_output(l->graph, i)->value->id] = G_MAXINT;
    for (int position = (int)l->graph->nodes->len - 1; position >= 0; position--) {
        const Node *node = graph_node(l->graph, position);
        int until = MAX(runs_at[position], op_is_view(&node->op) ? l->last_read[node->outputs->id] : 0);
        for (int i = 0; i < node->op.input_count; i++)
            l->last_read[node->inputs[i]->id] = MAX(l->last_read[node->inputs[i]->id], until);
    }
}

static void lower_nodes(Lowering *l) {
    int count = (int)l->graph->nodes->len;
    g_autofree int *runs_at = g_new(int, count + 1);
    Group **groups = fuse_graph(l->graph, l->options->fuse);
    for (int position = count - 1; position >= 0; position--) {
        runs_at[position] = groups[position]->last->position;
        pass_destination_up(l, graph_node(l->graph, position));
    }
    find_last_reads(l, runs_at);

    for (l->position = 0; l->position < count && !l->error; l->position++) {
        const Group *group = groups[l->position];
        Node *node = graph_node(l->graph, l->position);
        for (int i = 0; i < node->op.input_count; i++)
            if (l->operands[node->inputs[i]->id]) {
                BufferState *buffer = buffer_state(l, l->operands[node->inputs[i]->id]->buffer);
                buffer->read_until = MAX(buffer->read_until, runs_at[l->position]);
            }
        if (runs_at[l->position] != l->position || node->op.primitive == &input_primitive ||
            node->op.primitive == &constant_primitive)
            continue;
        l->name = group->name;
        l->origin = group->origin;
        if (!op_is_view(&node->op))
            lower_group(l, group);
        else if (!made_by(view_root(node->outputs), &constant_primitive))
            operand_for(l, node->outputs);
    }
}

void lower_graph(Lowering *outer, Graph *graph, const Operand *inputs, const Operand *outputs) {
    g_autofree Operand **operands = g_new0(Operand *, graph->value_count + 1);
    g_autofree Operand **destinations = g_new0(Operand *, graph->value_count + 1);
    g_autofree int *last_read = g_new0(int, graph->value_count + 1);
    Lowering l = *outer;
    l.graph = graph;
    l.outputs = outputs;
    l.operands = operands;
    l.destinations = destinations;
    l.last_read = last_read;
    bind_ports(&l, inputs);
    lower_nodes(&l);
    if (!l.error)
        deliver_outputs(&l);
    outer->error = l.error;
}

Program *lower_for_host(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                        GError **error) {
    g_autoptr(Assembler) assembler = assembler_new(device, graph);
    g_autoptr(GArray) buffers = g_array_new(false, true, sizeof(BufferState));
    g_autofree Operand *inputs = g_new(Operand, graph->inputs->len), *outputs = g_new(Operand, graph->outputs->len);
    for (int i = 0; i < (int)graph->inputs->len; i++)
        inputs[i] = (Operand){view_dense(&graph_input(graph, i)->type, NULL), assembler_input(assembler, i)};
    for (int i = 0; i < (int)graph->outputs->len; i++)
        outputs[i] = (Operand){view_dense(&graph_output(graph, i)->value->type, NULL), assembler_output(assembler, i)};
    Lowering l = {.options = options, .assembler = assembler, .store = store, .buffers = buffers};
    lower_graph(&l, graph, inputs, outputs);
    if (!l.error)
        return assembler_finish(assembler, error);
    g_propagate_error(error, l.error);
    return NULL;
}
