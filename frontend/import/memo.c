#include "frontend/import/importer.h"

#include "frontend/model/model.h"
#include "frontend/model/proto.h"
#include "ir/constant.h"

#include <string.h>

enum { LARGEST_ATTRIBUTE = 256 }; // in bytes: larger ones are not worth hashing, and seldom repeat

// Each piece is preceded by its size, so that different lists of pieces give different bytes.
static bool append(GByteArray *bytes, const void *piece, size_t size) {
    g_byte_array_append(bytes, (const guint8 *)&size, sizeof size);
    if (size > 0 && size <= LARGEST_ATTRIBUTE)
        g_byte_array_append(bytes, piece, size);
    return size <= LARGEST_ATTRIBUTE;
}

static bool append_tensor(GByteArray *bytes, const OnnxModel *model, const Onnx__TensorProto *tensor) {
    int index = wire_payload_index(tensor, model->payloads);
    size_t size = 0;
    const void *raw = index >= 0 ? g_bytes_get_data(g_ptr_array_index(model->payloads, index), &size) : NULL;
    return size > 0 && tensor->data_type != DT_STRING && append(bytes, raw, size) &&
           append(bytes, &tensor->data_type, sizeof tensor->data_type) &&
           append(bytes, tensor->dims, tensor->n_dims * sizeof *tensor->dims);
}

static bool append_attribute(GByteArray *bytes, const OnnxModel *model, const ModelAttribute *attribute) {
    const Onnx__AttributeProto *proto = attribute->proto;
    if (!append(bytes, attribute->name, strlen(attribute->name)) || !append(bytes, &proto->type, sizeof proto->type))
        return false;
    switch (proto->type) {
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT: return append(bytes, &proto->i, sizeof proto->i);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT: return append(bytes, &proto->f, sizeof proto->f);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS:
        return append(bytes, proto->ints, proto->n_ints * sizeof(int64_t));
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR: return proto->t && append_tensor(bytes, model, proto->t);
    default: return false;
    }
}

static void find_meaning(const OnnxModel *model, ModelNode *node, GByteArray *bytes) {
    if (!node->op || node->op->flags & ONNX_RANDOM || node->has_subgraph || node->input_count > MEMO_INPUTS ||
        node->output_count != 1 || node->outputs[0] == NO_SLOT)
        return;
    int64_t header[] = {(intptr_t)node->op, node->opset, node->input_count};
    append(g_byte_array_set_size(bytes, 0), header, sizeof header);
    for (int i = 0; i < node->attribute_count; i++)
        if (!append_attribute(bytes, model, &node->attributes[i]))
            return;
    node->meaning = key_of_bytes(bytes->data, bytes->len);
}

static bool has_meaning(const ModelNode *node) {
    return node->meaning.low || node->meaning.high;
}

static guint hash_node(gconstpointer data) {
    const ModelNode *node = data;
    return (guint)key_derive(node->meaning, node->reads, node->input_count * sizeof(Slot)).low;
}

static gboolean same_node(gconstpointer first, gconstpointer second) {
    const ModelNode *a = first, *b = second;
    return key_equal(&a->meaning, &b->meaning) &&
           (a->input_count == 0 || memcmp(a->reads, b->reads, a->input_count * sizeof(Slot)) == 0);
}

// Those who read a repeated node read the first of its kind instead. `first_of` holds that slot plus one.
static void prepare_graph(const OnnxModel *model, const ModelGraph *graph, Slot *first_of, GByteArray *bytes) {
    g_autoptr(GHashTable) seen = g_hash_table_new(hash_node, same_node);
    for (int position = 0; position < (int)graph->nodes->len; position++) {
        ModelNode *node = model_node(graph, position);
        for (int i = 0; i < node->input_count; i++)
            if (producer_in(model, graph, node->reads[i]) && first_of[node->reads[i]])
                node->reads[i] = first_of[node->reads[i]] - 1;
        find_meaning(model, node, bytes);
        if (!has_meaning(node))
            continue;
        const ModelNode *first = g_hash_table_lookup(seen, node);
        if (first)
            first_of[node->outputs[0]] = first->outputs[0] + 1;
        else
            g_hash_table_add(seen, node);
    }
}

void memo_prepare(OnnxModel *model) {
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_autofree Slot *first_of = g_new0(Slot, model->values->len + 1);
    for (guint i = 0; i < model->graphs->len; i++)
        prepare_graph(model, g_ptr_array_index(model->graphs, i), first_of, bytes);
}

// The builder merges equal constants, so a known value's address stands for its contents.
bool memo_key(const ModelNode *node, Value *const *inputs, MemoKey *key) {
    if (!has_meaning(node))
        return false;
    *key = (MemoKey){node->meaning};
    for (int i = 0; i < node->input_count; i++) {
        if (node->reads[i] != NO_SLOT && !(inputs[i] && inputs[i]->is_constant))
            return false;
        key->inputs[i] = inputs[i];
    }
    return true;
}

static guint hash_key(gconstpointer key) {
    return (guint)key_of_bytes(key, sizeof(MemoKey)).low;
}

static gboolean same_key(gconstpointer a, gconstpointer b) {
    return memcmp(a, b, sizeof(MemoKey)) == 0;
}

GHashTable *memo_table_new(void) {
    return g_hash_table_new(hash_key, same_key);
}
