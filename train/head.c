// --new-head. The last linear layer is found by going back from the output, through ops that do not mind how many
// classes there are. The graph's nodes stay as they are: only tensors and declared shapes change.
#include "train/adaptation.h"

#include "api/options.h"
#include "frontend/files/tensor_file.h"
#include "frontend/model/proto.h"
#include "train/linear_layers.h"

#include <inttypes.h>

static bool keeps_classes(const ModelNode *node) {
    return IS_OP(node, "Identity", "Cast", "Dropout", "Softmax", "LogSoftmax", "Sigmoid", "Relu", "GlobalAveragePool",
                 "Flatten", "Squeeze") &&
           node->input_count > 0 && node->reads[0] != NO_SLOT;
}

// The input of an Add that is an initializer, or -1.
static int bias_input(const OnnxModel *model, const ModelNode *node) {
    if (!IS_OP(node, "Add") || node->input_count != 2 || node->reads[0] == NO_SLOT || node->reads[1] == NO_SLOT)
        return -1;
    return model_value(model, node->reads[1])->initializer   ? 1
           : model_value(model, node->reads[0])->initializer ? 0
                                                             : -1;
}

typedef struct {
    const OnnxModel *model;
    const int *readers;
    LinearLayer layer;
    Slot bias; // or NO_SLOT
    const ModelNode *adds_bias;
} Search;

static bool find_layer(Search *s, const char *output, GError **error) {
    const ModelNode *node = model_value(s->model, model_find(s->model, output))->producer;
    while (keeps_classes(node))
        node = model_value(s->model, node->reads[0])->producer;
    int bias = bias_input(s->model, node);
    if (bias >= 0) {
        s->adds_bias = node;
        s->bias = node->reads[bias];
        node = model_value(s->model, node->reads[!bias])->producer;
    }
    if (!node)
        return fail(error, "no layer computes the output '%s'", output);
    if (!find_linear_layer(s->model, node, s->readers, &s->layer))
        return fail(error,
                    "the output '%s' comes from the %s node '%s', which is not a Gemm, MatMul or Conv by a "
                    "floating-point initializer; --output can name an earlier value",
                    output, node->op_name, node->name);
    if (node->input_count > 2 && node->reads[2] != NO_SLOT) {
        if (s->adds_bias)
            return fail(error, "the last layer, '%s', has two biases", node->name);
        s->bias = node->reads[2];
    }
    if (s->layer.is_shared)
        return fail(error, "the last layer shares its weight, '%s', with another node", s->layer.weight->name);
    const ModelValue *value = s->bias == NO_SLOT ? NULL : model_value(s->model, s->bias);
    return !value || (is_floating_initializer(s->model, value) && s->readers[s->bias] == 1) ||
           fail(error, "the last layer's bias, '%s', is not an initializer of its own", value->name);
}

static bool reads_any(const ModelNode *node, const bool *marked) {
    for (int i = 0; i < node->read_count; i++)
        if (node->reads[i] != NO_SLOT && marked[node->reads[i]])
            return true;
    return false;
}

// Other outputs may come from the layer too, and the written model must still compute them.
static bool list_followers(Head *head, const Search *s, GError **error) {
    g_autofree bool *follows = g_new0(bool, s->model->values->len);
    for (int position = s->layer.node->position; position < (int)s->model->graph->nodes->len; position++) {
        const ModelNode *node = model_node(s->model->graph, position);
        if ((node != s->layer.node && !reads_any(node, follows)) || IS_OP(node, "ArgMax"))
            continue;
        if (node != s->layer.node && node != s->adds_bias && !keeps_classes(node))
            return fail(error, "the %s node '%s' reads the scores, and may need them to be as many as they were",
                        node->op_name, node->name);
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i] != NO_SLOT) {
                follows[node->outputs[i]] = true;
                strv_append(&head->followers, model_value(s->model, node->outputs[i])->name);
            }
    }
    return true;
}

static bool add_tensor(Head *head, const char *name, const Type *type, int64_t fan_in, uint64_t seed, GError **error) {
    g_autoptr(Tensor) tensor = fresh_weight(type, fan_in, name, seed, error);
    if (tensor)
        named_tensors_add(head->tensors, name, tensor);
    return tensor != NULL;
}

static bool make_tensors(Head *head, const Search *s, uint64_t seed, GError **error) {
    const Onnx__TensorProto *weight = s->layer.weight;
    Type type;
    if (!type_from_proto(weight->data_type, weight->dims, weight->n_dims, &type, error))
        return false;
    int64_t old_classes = type.dims[head->output_axis], fan_in = type_count(&type) / MAX(old_classes, 1);
    type.dims[head->output_axis] = head->classes;
    if (!add_tensor(head, weight->name, &type, fan_in, seed, error))
        return false;
    if (s->bias == NO_SLOT)
        return true;
    const Onnx__TensorProto *bias = model_value(s->model, s->bias)->initializer;
    if (!type_from_proto(bias->data_type, bias->dims, bias->n_dims, &type, error))
        return false;
    bool is_by_class = type.rank > 0 && type.dims[type.rank - 1] == old_classes && type_count(&type) == old_classes;
    if (!is_by_class || (s->adds_bias && IS_OP(s->layer.node, "Conv")))
        return fail(error, "the last layer's bias, '%s', is %s, and not a list with a number for each class",
                    bias->name, type_text(&type).text);
    type.dims[type.rank - 1] = head->classes;
    return add_tensor(head, bias->name, &type, fan_in, seed, error);
}

Head *head_new(const OnnxModel *model, const char *output, int64_t classes, uint64_t seed, GPtrArray *notes,
               GError **error) {
    g_autofree int *readers = count_readers(model);
    Search s = {model, readers, .bias = NO_SLOT};
    if (!find_layer(&s, output, error))
        return NULL;
    Head *head = g_new(Head, 1);
    *head = (Head){named_tensors_new(), s.layer.output_axis, .class_axis = IS_OP(s.layer.node, "Conv") ? 1 : -1,
                   .classes = classes};
    if (s.layer.transposed != NO_SLOT)
        head->transposed = g_strdup(model_value(model, s.layer.transposed)->name);
    if (!list_followers(head, &s, error) || !make_tensors(head, &s, seed, error)) {
        head_free(head);
        return NULL;
    }
    g_ptr_array_add(notes,
                    g_strdup_printf("the last layer, '%s', starts afresh with %" PRId64 " outputs in place of %" PRId64,
                                    s.layer.weight->name, classes, s.layer.weight->dims[head->output_axis]));
    return head;
}

void head_free(Head *head) {
    g_array_unref(head->tensors);
    g_strfreev(head->followers);
    g_free(head->transposed);
    g_free(head);
}

void head_apply(const Head *head, ModelEdit *edit) {
    for (guint i = 0; i < head->tensors->len; i++) {
        const NamedTensor *named = &g_array_index(head->tensors, NamedTensor, i);
        edit_set_initializer(edit, named->name, named->tensor);
        edit_resize_axis(edit, named->name, i == 0 ? head->output_axis : -1, head->classes);
    }
    if (head->transposed)
        edit_resize_axis(edit, head->transposed, !head->output_axis, head->classes);
    for (char **name = head->followers; *name; name++)
        edit_resize_axis(edit, *name, head->class_axis, head->classes);
}
