// One sweep, which builds each node again on the copies of its inputs.
#include "cmd/check/check.h"

#include "ir/constant.h"
#include "ir/ops/control.h"
#include "ir/ops/map.h"

static DType widened(DType dtype) {
    return dtype_is_float(dtype) ? DT_F64 : dtype;
}

static bool infers_wide_results(Builder *b, const Op *op, Value *const *inputs, const Value *outputs) {
    const Type *results = build_infer(b, op, inputs);
    bool wide = results && !is_map(outputs, OP_BITCAST);
    for (int i = 0; wide && i < op->output_count; i++)
        wide = results[i].dtype == widened(dtype_of(&outputs[i]));
    return wide;
}

static const ControlAttrs *copy_bodies(Builder *b, const ControlAttrs *control) {
    ControlAttrs *copy = build_alloc(b, 1, sizeof *copy);
    *copy = *control;
    for (int i = 0; i < control->body_count; i++) {
        GError *error = NULL;
        copy->bodies[i] = graph_own(b->graph, graph_to_f64(control->bodies[i], &error), (GDestroyNotify)graph_free);
        if (!copy->bodies[i])
            build_throw(b, error);
    }
    return copy;
}

static void copy_operation(Builder *b, const Node *node, Value **copies) {
    Op op = node->op;
    op.attrs = node_control(node) ? copy_bodies(b, node_control(node)) : op.attrs;
    Value **inputs = build_alloc(b, op.input_count + op.output_count, sizeof(Value *)),
          **outputs = inputs + op.input_count;
    for (int i = 0; i < op.input_count; i++)
        inputs[i] = copies[node->inputs[i]->id];
    bool is_cast = is_map(node->outputs, OP_CAST) || is_map(node->outputs, OP_CAST_CHECKED) ||
                   is_map(node->outputs, OP_CAST_SATURATE);
    if (is_cast && dtype_is_float(dtype_of(node->outputs))) {
        copies[node->outputs->id] = build_cast(b, inputs[0], DT_F64);
        return;
    }
    if (!infers_wide_results(b, &op, inputs, node->outputs))
        for (int i = 0; i < op.input_count; i++)
            inputs[i] = build_cast(b, inputs[i], dtype_of(node->inputs[i]));
    build_op(b, &op, inputs, outputs);
    for (int i = 0; i < op.output_count; i++)
        copies[node->outputs[i].id] = build_cast(b, outputs[i], widened(dtype_of(outputs[i])));
}

static Value *copy_constant(Builder *b, const Value *value) {
    GError *error = NULL;
    Tensor *tensor = constant_tensor(value, &error);
    if (!tensor)
        build_throw(b, error);
    graph_own(b->graph, tensor, (GDestroyNotify)tensor_unref);
    Value *wide = build_cast(b, build_constant(b, tensor), widened(dtype_of(value)));
    // Asking for the contents converts them now, and not in every evaluation.
    build_contents(b, wide);
    return wide;
}

static void copy_graph(Builder *b, void *data) {
    const Graph *original = data;
    Value **copies = build_alloc(b, original->value_count, sizeof(Value *));
    for (guint i = 0; i < original->inputs->len; i++) {
        const Value *input = graph_input(original, (int)i);
        Type type = type_make(widened(dtype_of(input)), dims_of(input));
        copies[input->id] = build_input(b, input->name, &type);
    }
    FOR_EACH_NODE (node, original) {
        b->origin = node->origin ? graph_printf(b->graph, "%s", node->origin) : NULL;
        if (node->op.primitive == &constant_primitive)
            copies[node->outputs->id] = copy_constant(b, node->outputs);
        else if (node->op.primitive != &input_primitive)
            copy_operation(b, node, copies);
    }
    for (guint i = 0; i < original->outputs->len; i++) {
        const GraphOutput *output = graph_output(original, (int)i);
        graph_add_output(b->graph, graph_printf(b->graph, "%s", output->name), copies[output->value->id]);
        graph_output(b->graph, (int)i)->updates = output->updates;
    }
}

Graph *graph_to_f64(const Graph *graph, GError **error) {
    g_autoptr(Graph) copy = graph_new();
    g_autoptr(Builder) b = builder_new(copy);
    if (!build_guarded(b, copy_graph, (void *)graph, error))
        return NULL;
    graph_remove_dead(copy);
    return g_steal_pointer(&copy);
}

DType narrowest_float(const Graph *graph) {
    DType narrowest = DT_F64;
    FOR_EACH_NODE (node, graph) {
        for (int i = 0; node_control(node) && i < node_control(node)->body_count; i++) {
            DType inner = narrowest_float(node_control(node)->bodies[i]);
            narrowest = dtype_bits(inner) < dtype_bits(narrowest) ? inner : narrowest;
        }
        for (const Value *value = node->outputs; value < node->outputs + node->op.output_count; value++)
            if (!value->is_constant && dtype_is_float(dtype_of(value)) &&
                dtype_bits(dtype_of(value)) < dtype_bits(narrowest))
                narrowest = dtype_of(value);
    }
    return narrowest;
}
