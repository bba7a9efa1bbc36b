#include "train/linear_layers.h"

#include <math.h>

bool is_floating_initializer(const OnnxModel *model, const ModelValue *value) {
    int32_t dtype = value->initializer && value->graph == model->graph ? value->initializer->data_type : DT_NONE;
    return dtype == DT_F32 || dtype == DT_F16 || dtype == DT_BF16 || dtype == DT_F64;
}

static bool matches(char **patterns, const char *name) {
    for (; patterns && *patterns; patterns++)
        if (g_pattern_match_simple(*patterns, name))
            return true;
    return false;
}

bool patterns_choose(char **train, char **freeze, const char *name) {
    return (!train || matches(train, name)) && !matches(freeze, name);
}

const Tensor *stored_weight(OnnxModel *model, const Onnx__TensorProto *proto, Type *type, GError **error) {
    const Tensor *stored = model_misaligned_bytes(model, proto, type);
    if (!stored && (stored = model_tensor(model, proto, error)))
        *type = stored->type;
    return stored;
}

int *count_readers(const OnnxModel *model) {
    int *readers = g_new0(int, model->values->len + 1);
    for (guint position = 0; position < model->graph->nodes->len; position++) {
        const ModelNode *node = model_node(model->graph, (int)position);
        for (int i = 0; i < node->read_count; i++)
            if (node->reads[i] != NO_SLOT)
                readers[node->reads[i]]++;
    }
    for (guint i = 0; i < model->graph->outputs->len; i++)
        readers[slot_at(model->graph->outputs, (int)i)]++;
    return readers;
}

const Onnx__AttributeProto *stated_attribute(const ModelNode *node, const char *name) {
    for (int i = 0; i < node->attribute_count; i++)
        if (g_str_equal(node->attributes[i].name, name))
            return node->attributes[i].proto;
    return NULL;
}

double number_attribute(const ModelNode *node, const char *name, double fallback) {
    const Onnx__AttributeProto *attribute = stated_attribute(node, name);
    return !attribute ? fallback : attribute->has_f ? attribute->f : (double)attribute->i;
}

static bool swaps_two_axes(const ModelNode *node) {
    if (!IS_OP(node, "Transpose") || node->input_count != 1 || node->reads[0] == NO_SLOT)
        return false;
    const Onnx__AttributeProto *order = stated_attribute(node, "perm");
    return !order || (order->n_ints == 2 && order->ints[0] == 1);
}

bool find_linear_layer(const OnnxModel *model, const ModelNode *node, const int *readers, LinearLayer *layer) {
    if (!IS_OP(node, "MatMul", "Gemm", "Conv") || node->input_count < 2 || node->output_count != 1 ||
        node->reads[0] == NO_SLOT || node->reads[1] == NO_SLOT || node->outputs[0] == NO_SLOT)
        return false;
    bool convolves = IS_OP(node, "Conv");
    Slot slot = node->reads[1];
    *layer = (LinearLayer){node, .output_axis = !convolves && number_attribute(node, "transB", 0) == 0,
                           .transposed = NO_SLOT, .is_shared = readers[slot] > 1};
    if (!convolves && swaps_two_axes(model_value(model, slot)->producer)) {
        layer->transposed = slot;
        slot = model_value(model, slot)->producer->reads[0];
        layer->output_axis = !layer->output_axis;
        layer->is_shared |= readers[slot] > 1;
    }
    layer->weight = model_value(model, slot)->initializer;
    return is_floating_initializer(model, model_value(model, slot)) &&
           (convolves ? layer->weight->n_dims > 2 && number_attribute(node, "group", 1) == 1
                      : layer->weight->n_dims == 2);
}

Tensor *fresh_weight(const Type *type, int64_t fan_in, const char *name, uint64_t seed, GError **error) {
    double bound = 1 / sqrt((double)MAX(fan_in, 1));
    return tensor_random(type, g_str_hash(name) + (uint32_t)(seed ^ seed >> 32), -bound, bound, error);
}
