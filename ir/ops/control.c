// The if, loop and counted loop primitives: their types and reference evaluation. outline.c builds them.
#include "ir/ops/control.h"

#include "ir/graph.h"
#include "ir/ops/common.h"

#include <stdatomic.h>
#include <string.h>

const ControlAttrs *node_control(const Node *node) {
    const Primitive *primitive = node->op.primitive;
    bool is_control =
        primitive == &if_primitive || primitive == &loop_primitive || primitive == &counted_loop_primitive;
    return is_control ? node->op.attrs : NULL;
}

GPtrArray *graph_bodies(const Graph *graph) {
    GPtrArray *bodies = g_ptr_array_new();
    g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
    for (guint next = 0; graph; graph = next < bodies->len ? bodies->pdata[next++] : NULL)
        FOR_EACH_NODE (node, graph)
            for (int i = 0; node_control(node) && i < node_control(node)->body_count; i++)
                if (g_hash_table_add(listed, node_control(node)->bodies[i])) // a gradient shares the inner ones
                    g_ptr_array_add(bodies, node_control(node)->bodies[i]);
    return bodies;
}

ControlAttrs control_attrs(Graph *first, Graph *second) {
    static atomic_int_fast64_t serial;
    return (ControlAttrs){++serial, second ? 2 : 1, {first, second}};
}

static bool check_condition(const Type *type, GError **error) {
    return (type->dtype == DT_BOOL && type_count(type) == 1) ||
           fail(error, "the condition is %s, expected one bool", type_text(type).text);
}

static bool check_body(const Graph *body, const Type *inputs, int input_count, int output_count, GError **error) {
    if ((int)body->inputs->len != input_count || (int)body->outputs->len != output_count)
        return fail(error, "a body has %u inputs and %u outputs, expected %d and %d", body->inputs->len,
                    body->outputs->len, input_count, output_count);
    for (int i = 0; i < input_count; i++)
        if (!type_equal(&graph_input(body, i)->type, &inputs[i]))
            return fail(error, "a body takes %s, but is given %s", type_text(&graph_input(body, i)->type).text,
                        type_text(&inputs[i]).text);
    return true;
}

static bool if_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const ControlAttrs *control = op->attrs;
    if (!check_condition(&inputs[0], error) ||
        !check_body(control->bodies[0], inputs + 1, op->input_count - 1, op->output_count, error) ||
        !check_body(control->bodies[1], inputs + 1, op->input_count - 1, op->output_count, error))
        return false;
    for (int i = 0; i < op->output_count; i++) {
        const GraphOutput *first = graph_output(control->bodies[0], i), *second = graph_output(control->bodies[1], i);
        outputs[i] = first->value->type;
        if (!type_equal(&outputs[i], &second->value->type))
            return fail(error, "result %d is %s in one branch and %s in the other", i, type_text(&outputs[i]).text,
                        type_text(&second->value->type).text);
        if (first->updates >= 0 || second->updates >= 0)
            return fail(error, "a branch cannot update its inputs");
    }
    return true;
}

static bool infer_carried(const Graph *body, const Type *inputs, Type *outputs, int count, GError **error) {
    for (int i = 0; i < count; i++) {
        if (i >= (int)body->inputs->len || graph_output(body, i)->updates != i)
            return fail(error, "output %d of the body must update input %d", i, i);
        outputs[i] = graph_output(body, i)->value->type;
        if (!type_equal(&outputs[i], &inputs[i]))
            return fail(error, "carried value %d changes from %s to %s", i, type_text(&inputs[i]).text,
                        type_text(&outputs[i]).text);
    }
    return true;
}

static bool loop_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Graph *body = ((const ControlAttrs *)op->attrs)->bodies[0];
    return check_condition(&inputs[0], error) && check_body(body, inputs, op->input_count, op->output_count, error) &&
           infer_carried(body, inputs, outputs, op->output_count, error);
}

static bool counted_loop_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const ControlAttrs *loop = op->attrs;
    const Graph *body = loop->bodies[0];
    if (loop->rounds < 1 || loop->carried < 1 || loop->carried > op->output_count || loop->sequences < 0 ||
        loop->sequences > op->input_count - loop->carried)
        return fail(error, "a counted loop needs a round, an index to carry, and the operands that it counts");
    g_autofree Type *seen = g_memdup2(inputs, op->input_count * sizeof *inputs);
    for (int64_t i = loop->carried; i < loop->carried + loop->sequences; i++) {
        if (inputs[i].rank == 0 || inputs[i].dims[0] != loop->rounds)
            return fail(error, "the sequence %s does not have a row for each round", type_text(&inputs[i]).text);
        seen[i] = type_make(inputs[i].dtype, dims_remove(type_dims(&inputs[i]), 0));
    }
    for (int i = (int)loop->carried; i < MIN(op->output_count, (int)body->outputs->len); i++) {
        const Type *row = &graph_output(body, i)->value->type;
        if (graph_output(body, i)->updates >= 0 || row->rank == MAX_RANK)
            return fail(error, "output %d of the body cannot be stacked", i);
        outputs[i] = (Type){row->dtype, row->rank + 1, {loop->rounds}};
        memcpy(outputs[i].dims + 1, row->dims, row->rank * sizeof *row->dims);
    }
    return expect_type(&inputs[0], DT_I64, NO_DIMS, "the index", error) &&
           check_body(body, seen, op->input_count, op->output_count, error) &&
           infer_carried(body, inputs, outputs, (int)loop->carried, error);
}

static GPtrArray *tensors_from_views(const View *views, int count, GError **error) {
    g_autoptr(GPtrArray) tensors = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    for (int i = 0; i < count; i++) {
        Tensor *tensor = tensor_from_view(&views[i], error);
        if (!tensor)
            return NULL;
        g_ptr_array_add(tensors, tensor);
    }
    return g_steal_pointer(&tensors);
}

static void copy_out(const GPtrArray *tensors, const View *outputs, int count) {
    for (int i = 0; i < count; i++) {
        View result = tensor_view(tensors->pdata[i]);
        view_copy(&outputs[i], &result);
    }
}

static bool if_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error) {
    const Graph *body = ((const ControlAttrs *)op->attrs)->bodies[*inputs[0].data ? 0 : 1];
    g_autoptr(GPtrArray) operands = tensors_from_views(inputs + 1, op->input_count - 1, error);
    g_autoptr(GPtrArray) results = operands ? graph_evaluate(body, (Tensor **)operands->pdata, error) : NULL;
    if (results)
        copy_out(results, outputs, op->output_count);
    return results != NULL;
}

static void replace_tensor(GPtrArray *tensors, int index, Tensor *tensor) {
    tensor_unref(tensors->pdata[index]);
    tensors->pdata[index] = tensor;
}

static bool loop_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error) {
    const Graph *body = ((const ControlAttrs *)op->attrs)->bodies[0];
    g_autoptr(GPtrArray) state = tensors_from_views(inputs, op->input_count, error);
    if (!state)
        return false;
    while (tensor_int(state->pdata[0], 0)) {
        g_autoptr(GPtrArray) next = graph_evaluate(body, (Tensor **)state->pdata, error);
        if (!next)
            return false;
        for (int i = 0; i < op->output_count; i++)
            replace_tensor(state, i, tensor_ref(next->pdata[i]));
    }
    copy_out(state, outputs, op->output_count);
    return true;
}

static View row_of(const View *sequence, int64_t index) {
    View row = {type_make(sequence->type.dtype, dims_remove(type_dims(&sequence->type), 0))};
    memcpy(row.strides, sequence->strides + 1, row.type.rank * sizeof *row.strides);
    row.data = sequence->data + index * sequence->strides[0] * dtype_size(row.type.dtype);
    return row;
}

static bool evaluate_round(const Op *op, GPtrArray *state, const View *inputs, const View *outputs, GError **error) {
    const ControlAttrs *loop = op->attrs;
    int64_t index = tensor_int(state->pdata[0], 0);
    if (index < 0 || index >= loop->rounds)
        return fail(error, "a counted loop's index is out of range");
    for (int i = (int)loop->carried; i < loop->carried + loop->sequences; i++) {
        View row = row_of(&inputs[i], index);
        replace_tensor(state, i, tensor_from_view(&row, error));
        if (!state->pdata[i])
            return false;
    }
    g_autoptr(GPtrArray) results = graph_evaluate(loop->bodies[0], (Tensor **)state->pdata, error);
    for (int i = 0; results && i < op->output_count; i++) {
        if (i < loop->carried) {
            replace_tensor(state, i, tensor_ref(results->pdata[i]));
        } else {
            View from = tensor_view(results->pdata[i]), to = row_of(&outputs[i], index);
            view_copy(&to, &from);
        }
    }
    return results != NULL;
}

static bool counted_loop_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error) {
    const ControlAttrs *loop = op->attrs;
    g_autoptr(GPtrArray) state = tensors_from_views(inputs, op->input_count, error);
    if (!state)
        return false;
    for (int64_t round = 0; round < loop->rounds; round++)
        if (!evaluate_round(op, state, inputs, outputs, error))
            return false;
    copy_out(state, outputs, (int)loop->carried);
    return true;
}

static const Field control_fields[] = {FIELD(ControlAttrs, serial, INT), {NULL}};
const Field counted_loop_fields[] = {
    FIELD(ControlAttrs, rounds, INT), FIELD(ControlAttrs, carried, INT), FIELD(ControlAttrs, sequences, INT), {NULL}};

const Primitive if_primitive = {
    .name = "if",
    .attrs_size = sizeof(ControlAttrs),
    .fields = control_fields,
    .min_inputs = 1,
    .max_inputs = -1,
    .several_outputs = true,
    .infer = if_infer,
    .evaluate = if_evaluate,
    .gradients = if_gradients,
};

const Primitive loop_primitive = {
    .name = "loop",
    .attrs_size = sizeof(ControlAttrs),
    .fields = control_fields,
    .min_inputs = 1,
    .max_inputs = -1,
    .several_outputs = true,
    .infer = loop_infer,
    .evaluate = loop_evaluate,
    .gradients = loop_gradients,
};

const Primitive counted_loop_primitive = {
    .name = "counted_loop",
    .attrs_size = sizeof(ControlAttrs),
    .fields = control_fields,
    .min_inputs = 1,
    .max_inputs = -1,
    .several_outputs = true,
    .infer = counted_loop_infer,
    .evaluate = counted_loop_evaluate,
    .gradients = counted_loop_gradients,
};
