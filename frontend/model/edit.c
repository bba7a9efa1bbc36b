// protobuf-c frees an unpacked message with free(), so whatever joins one is a copy on the heap.
#include "frontend/model/edit.h"

#include "frontend/model/proto.h"

#include <string.h>

#define APPEND(message, field, item)                                                             \
    ((message)->field = g_realloc_n((message)->field, (message)->n_##field + 1, sizeof(void *)), \
     (message)->field[(message)->n_##field++] = (item))

OnnxModel *model_edited(OnnxModel *model, ModelEditor editor, const void *data, GError **error) {
    g_autoptr(GPtrArray) payloads = model_stored_data(model, error);
    ModelEdit edit = {payloads ? wire_unpack(&tessera__model__descriptor, model->skeleton, error) : NULL, payloads};
    if (!edit.proto)
        return NULL;
    editor(&edit, data);
    g_autoptr(GBytes) skeleton = wire_pack(&edit.proto->base, error);
    wire_free(edit.proto);
    OnnxModel *edited = skeleton ? model_from_stored(skeleton, payloads, error) : NULL;
    if (edited)
        edited->file = g_bytes_new_with_free_func(g_bytes_get_data(model->file, NULL), g_bytes_get_size(model->file),
                                                  (GDestroyNotify)model_unref, model_ref(model));
    return edited;
}

static ProtobufCBinaryData copy_bytes(const void *data, size_t size) {
    return (ProtobufCBinaryData){size, g_memdup2(data, size)};
}

static ProtobufCBinaryData raw_data_for(ModelEdit *edit, Tensor *tensor) {
    if (!edit->payloads)
        return copy_bytes(tensor->data, type_bytes(&tensor->type));
    uint32_t index = edit->payloads->len;
    g_ptr_array_add(edit->payloads, tensor_ref(tensor));
    return copy_bytes(&index, sizeof index);
}

void edit_set_initializer(ModelEdit *edit, const char *name, Tensor *tensor) {
    Onnx__TensorProto *proto = g_new(Onnx__TensorProto, 1);
    onnx__tensor_proto__init(proto);
    proto->name = g_strdup(name);
    proto->has_data_type = proto->has_raw_data = true;
    proto->data_type = tensor->type.dtype;
    proto->n_dims = tensor->type.rank;
    proto->dims = g_memdup2(tensor->type.dims, proto->n_dims * sizeof(int64_t));
    proto->raw_data = raw_data_for(edit, tensor);
    Onnx__GraphProto *graph = edit->proto->graph;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (g_strcmp0(graph->initializer[i]->name, name) == 0) {
            wire_free(graph->initializer[i]);
            graph->initializer[i] = proto;
            return;
        }
    APPEND(graph, initializer, proto);
}

static void resize_among(Onnx__ValueInfoProto **values, size_t count, const char *name, int axis, int64_t size) {
    for (size_t i = 0; i < count; i++) {
        const Onnx__TypeProto *type = g_strcmp0(values[i]->name, name) == 0 ? values[i]->type : NULL;
        if (!type || type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE || !type->tensor_type->shape)
            continue;
        const Onnx__TensorShapeProto *shape = type->tensor_type->shape;
        size_t at = (size_t)axis;
        if (at < shape->n_dim && shape->dim[at]->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE)
            shape->dim[at]->dim_value = size;
    }
}

void edit_resize_axis(ModelEdit *edit, const char *name, int axis, int64_t size) {
    const Onnx__GraphProto *graph = edit->proto->graph;
    resize_among(graph->input, graph->n_input, name, axis, size);
    resize_among(graph->output, graph->n_output, name, axis, size);
    resize_among(graph->value_info, graph->n_value_info, name, axis, size);
}

void edit_add_binary_node(ModelEdit *edit, const char *op, const char *first, const char *second, const char *output) {
    Onnx__NodeProto *node = g_new(Onnx__NodeProto, 1);
    onnx__node_proto__init(node);
    node->name = g_strdup(output);
    node->op_type = g_strdup(op);
    APPEND(node, input, g_strdup(first));
    APPEND(node, input, g_strdup(second));
    APPEND(node, output, g_strdup(output));
    APPEND(edit->proto->graph, node, node);
}

void edit_rename_result(ModelEdit *edit, const char *name, const char *new_name) {
    const Onnx__GraphProto *graph = edit->proto->graph;
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t k = 0; k < graph->node[i]->n_output; k++)
            if (g_str_equal(graph->node[i]->output[k], name)) {
                g_free(graph->node[i]->output[k]);
                graph->node[i]->output[k] = g_strdup(new_name);
            }
}

Onnx__NodeProto *node_making(const Onnx__GraphProto *graph, const char *result) {
    for (size_t i = 0; i < graph->n_node; i++)
        if (graph->node[i]->n_output > 0 && g_str_equal(graph->node[i]->output[0], result))
            return graph->node[i];
    return NULL;
}

void edit_replace_input(ModelEdit *edit, const char *result, int position, const char *input) {
    Onnx__NodeProto *node = node_making(edit->proto->graph, result);
    g_free(node->input[position]);
    node->input[position] = g_strdup(input);
}

void edit_set_metadata(ModelEdit *edit, const char *key, const char *value) {
    Tessera__Model *model = edit->proto;
    size_t kept = 0;
    for (size_t i = 0; i < model->n_metadata_props; i++) {
        Tessera__Entry *entry = model->metadata_props[i];
        if (entry->key.len == strlen(key) && memcmp(entry->key.data, key, entry->key.len) == 0)
            wire_free(entry);
        else
            model->metadata_props[kept++] = entry;
    }
    model->n_metadata_props = kept;
    if (!*value)
        return;
    Tessera__Entry *entry = g_new(Tessera__Entry, 1);
    tessera__entry__init(entry);
    entry->has_key = entry->has_value = true;
    entry->key = copy_bytes(key, strlen(key));
    entry->value = copy_bytes(value, strlen(value));
    APPEND(model, metadata_props, entry);
}
