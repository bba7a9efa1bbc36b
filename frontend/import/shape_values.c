// Tells a model's arithmetic on shapes apart from the rest, so that each can be imported without the other.
#include "frontend/import/importer.h"

#include <string.h>

static bool is_shape_value(const Environment *env, const ShapeValues *shapes, Slot slot) {
    const ModelNode *producer = producer_in(env->model, env->model->graph, slot);
    return producer && !node_set_has(shapes->others, producer);
}

static bool measures(const ModelNode *node) {
    return g_str_equal(node->op_name, "Shape") || g_str_equal(node->op_name, "Size");
}

// Rows of a table of weights, such as the positions' embeddings, are quicker to gather in the run than to store.
static bool gathers_weights(const Environment *env, const ModelNode *node) {
    Slot table = g_str_equal(node->op_name, "Gather") && node->input_count > 0 ? node->reads[0] : NO_SLOT;
    const Onnx__TensorProto *weights = table == NO_SLOT ? NULL : model_value(env->model, table)->initializer;
    return weights && weights->n_dims > 1 && weights->data_type != DT_I64;
}

static bool computes_on_shapes(const Environment *env, const ShapeValues *shapes, const ModelNode *node) {
    for (int i = 0; !measures(node) && i < node->read_count; i++)
        if (node->reads[i] != NO_SLOT && !env->at[node->reads[i]].constant &&
            !is_shape_value(env, shapes, node->reads[i]))
            return false;
    return !node_is_constant(env, node) && !gathers_weights(env, node);
}

ShapeValues *shape_values_find(const Environment *env, const GArray *outputs) {
    const ModelGraph *graph = env->model->graph;
    g_autofree uint8_t *needed = nodes_needed(env->model, graph, outputs, NULL);
    g_autofree bool *listed = g_new0(bool, env->count);
    g_autoptr(ShapeValues) shapes = g_new(ShapeValues, 1);
    *shapes = (ShapeValues){g_malloc0(node_set_bytes(graph)), g_array_new(false, false, sizeof(Slot)),
                            g_array_new(false, false, sizeof(Slot))};
    for (int position = 0; position < (int)graph->nodes->len; position++) {
        const ModelNode *node = model_node(graph, position);
        bool is_needed = node_set_has(needed, node), on_shapes = is_needed && computes_on_shapes(env, shapes, node);
        if (is_needed && (node->has_subgraph || !node->op || node->op->flags & ONNX_RANDOM))
            return NULL;
        if (!on_shapes)
            node_set_add(shapes->others, node);
        for (int i = 0; is_needed && i < node->read_count; i++) {
            Slot slot = node->reads[i];
            if (slot == NO_SLOT || env->at[slot].constant || listed[slot] ||
                is_shape_value(env, shapes, slot) == on_shapes)
                continue;
            listed[slot] = true;
            g_array_append_val(on_shapes ? shapes->measured : shapes->results, slot);
        }
    }
    for (int i = 0; i < (int)outputs->len; i++)
        if (is_shape_value(env, shapes, slot_at(outputs, i)))
            return NULL;
    return g_steal_pointer(&shapes);
}

void shape_values_free(ShapeValues *shapes) {
    g_free(shapes->others);
    g_array_unref(shapes->measured);
    g_array_unref(shapes->results);
    g_free(shapes);
}

static bool grows_with(const Value *value, const Dims *primes) {
    for (int i = 0; i < primes->count; i++)
        if (count_of(value) > 0 && count_of(value) % primes->at[i] == 0)
            return true;
    return false;
}

static Value *input_for(Builder *b, const char *name, const Type *type) {
    for (int i = 0; i < (int)b->graph->inputs->len; i++)
        if (strcmp(graph_input(b->graph, i)->name, name) == 0)
            return graph_input(b->graph, i);
    return build_input(b, name, type);
}

void import_node_of_sample(Importer *importer, const ModelNode *node) {
    const ImportRequest *request = importer->request;
    const OnnxValue **hidden = build_alloc(importer->b, node->read_count, sizeof(OnnxValue *));
    for (int i = 0; node_set_has(request->shapes->others, node) && i < node->read_count; i++) {
        Slot slot = node->reads[i];
        const OnnxValue *operand = bound_operand(importer, slot);
        if (!operand || operand->kind != RUN_VALUE_TENSOR || !is_shape_value(importer->env, request->shapes, slot) ||
            !operand->items[0]->is_constant || !grows_with(operand->items[0], &request->primes))
            continue;
        hidden[i] = operand;
        Value *input = input_for(importer->b, model_value(importer->env->model, slot)->name, &operand->items[0]->type);
        bind_operand(importer, slot, onnx_tensor(importer->b, input));
    }
    import_node(importer, node);
    for (int i = 0; i < node->read_count; i++)
        if (hidden[i])
            bind_operand(importer, node->reads[i], hidden[i]);
}

// ---- What both samples would clamp alike leaves no trace of the size in their graphs, so it is refused here.

// The likes of INT64_MAX stand for "to the end", whatever their factors.
static bool is_open_size(const OnnxCall *c, int64_t number) {
    const Dims *primes = &c->state->importer->request->primes;
    for (int i = 0; i < primes->count; i++)
        if (number != 0 && number > -MAX_ELEMENTS && number < MAX_ELEMENTS && number % primes->at[i] == 0)
            return true;
    return false;
}

static bool holds_open_size(OnnxCall *c, int input) {
    const Value *value = c->in[input];
    if (!value || !value->is_constant || dtype_of(value) != DT_I64 || count_of(value) > LONGEST_SHAPE)
        return false;
    IntList numbers = input_ints(c, input);
    for (int64_t i = 0; i < numbers.count; i++)
        if (is_open_size(c, numbers.at[i]))
            return true;
    return false;
}

// A bound must not be an open size that lies outside the axis, nor count back from an open end that it may overtake.
static bool is_steady_bound(const OnnxCall *c, int64_t bound, int64_t length) {
    return is_open_size(c, bound) ? ABS(bound) <= length : bound >= 0 || bound <= -length || !is_open_size(c, length);
}

static bool is_steady_slice(OnnxCall *c) {
    bool has_inputs = c->input_count > 1;
    IntList starts = has_inputs ? input_ints(c, 1) : attr_ints(c, "starts");
    IntList ends = has_inputs ? input_ints(c, 2) : attr_ints(c, "ends");
    IntList axes = has_inputs ? input_ints(c, 3) : attr_ints(c, "axes");
    for (int64_t i = 0; i < starts.count; i++) {
        int64_t axis = axes.count ? axes.at[i] : i;
        int64_t length = dim_of(c->in[0], (int)(axis < 0 ? axis + rank_of(c->in[0]) : axis));
        if (!is_steady_bound(c, starts.at[i], length) || !is_steady_bound(c, ends.at[i], length))
            return false;
    }
    return !holds_open_size(c, 4);
}

void check_call_of_sample(OnnxCall *c) {
    static const char *const slices[] = {"Slice", "DynamicSlice", NULL};
    static const char *const take_sizes_as_given[] = {"Reshape", "Expand", "Tile", "Split", "TopK", NULL};
    bool reads_data = false;
    for (int i = 0; i < c->input_count; i++)
        reads_data |= c->in[i] && !c->in[i]->is_constant;
    if (!reads_data || g_strv_contains(take_sizes_as_given, c->op->name))
        return;
    if (g_strv_contains(slices, c->op->name)) {
        onnx_require(c, is_steady_slice(c), "its bounds are clamped at some sizes only");
        return;
    }
    for (int i = 0; i < c->input_count; i++)
        onnx_require(c, !holds_open_size(c, i), "it may clamp an open size");
}
