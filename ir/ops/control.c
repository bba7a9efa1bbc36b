// The if and loop primitives: their types and reference evaluation. outline.c builds them.
#include "ir/ops/control.h"

#include "ir/graph.h"

#include <stdatomic.h>

const ControlAttrs *node_control(const Node *node) {
    bool is_control = node->op.primitive == &if_primitive || node->op.primitive == &loop_primitive;
    return is_control ? node->op.attrs : NULL;
}

GPtrArray *graph_bodies(const Graph *graph) {
    GPtrArray *bodies = g_ptr_array_new();
    for (guint next = 0; graph; graph = next < bodies->len ? bodies->pdata[next++] : NULL)
        FOR_EACH_NODE (node, graph)
            for (int i = 0; node_control(node) && i < node_control(node)->body_count; i++)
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

static bool loop_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Graph *body = ((const ControlAttrs *)op->attrs)->bodies[0];
    if (!check_condition(&inputs[0], error) || !check_body(body, inputs, op->input_count, op->output_count, error))
        return false;
    for (int i = 0; i < op->output_count; i++) {
        if (i >= op->input_count || graph_output(body, i)->updates != i)
            return fail(error, "output %d of the body must update input %d", i, i);
        outputs[i] = graph_output(body, i)->value->type;
        if (!type_equal(&outputs[i], &inputs[i]))
            return fail(error, "carried value %d changes from %s to %s", i, type_text(&inputs[i]).text,
                        type_text(&outputs[i]).text);
    }
    return true;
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

static bool loop_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error) {
    const Graph *body = ((const ControlAttrs *)op->attrs)->bodies[0];
    g_autoptr(GPtrArray) state = tensors_from_views(inputs, op->input_count, error);
    if (!state)
        return false;
    while (tensor_int(state->pdata[0], 0)) {
        g_autoptr(GPtrArray) next = graph_evaluate(body, (Tensor **)state->pdata, error);
        if (!next)
            return false;
        for (int i = 0; i < op->output_count; i++) {
            tensor_unref(state->pdata[i]);
            state->pdata[i] = tensor_ref(next->pdata[i]);
        }
    }
    copy_out(state, outputs, op->output_count);
    return true;
}

static const Field control_fields[] = {FIELD(ControlAttrs, serial, INT), {NULL}};

const Primitive if_primitive = {
    .name = "if",
    .attrs_size = sizeof(ControlAttrs),
    .fields = control_fields,
    .min_inputs = 1,
    .max_inputs = -1,
    .several_outputs = true,
    .infer = if_infer,
    .evaluate = if_evaluate,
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
};
