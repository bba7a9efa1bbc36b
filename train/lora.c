// --lora: low-rank adaptation (Hu and others, 2021), with alpha equal to the rank, so that A B needs no scale.
//
// The update runs beside the layer, and is not added to its weight, so that no gradient of the weight's size is formed.
#include "train/adaptation.h"

#include "api/options.h"
#include "frontend/files/tensor_file.h"
#include "train/linear_layers.h"

#include <inttypes.h>

// The names are borrowed from the original model, but for those of the factors.
typedef struct {
    const char *input, *weight, *output;
    int output_axis;
    NamedTensor down, up; // A, [inputs, rank], and B, [rank, outputs], as they start
} Update;

struct Lora {
    GArray *updates; // Update
};

static void update_clear(void *data) {
    Update *update = data;
    g_free(update->down.name);
    g_free(update->up.name);
    g_clear_pointer(&update->down.tensor, tensor_unref);
    g_clear_pointer(&update->up.tensor, tensor_unref);
}

// A node in one of the model's functions has no message in the main graph to edit.
static bool is_in_main_graph(const OnnxModel *model, const ModelNode *node) {
    const char *output = model_value(model, node->outputs[0])->name, *input = model_value(model, node->reads[0])->name;
    for (size_t i = 0; i < model->proto->graph->n_node; i++) {
        const Onnx__NodeProto *proto = model->proto->graph->node[i];
        if (proto->n_output == 1 && g_str_equal(proto->output[0], output))
            return g_strcmp0(proto->op_type, node->op_name) == 0 && proto->n_input > 0 &&
                   g_str_equal(proto->input[0], input);
    }
    return false;
}

// Merging must give the function that was trained.
static bool can_merge(const OnnxModel *model, const LinearLayer *layer) {
    return !layer->is_shared && number_attribute(layer->node, "transA", 0) == 0 &&
           number_attribute(layer->node, "alpha", 1) == 1 && is_in_main_graph(model, layer->node);
}

static bool add_update(Lora *lora, const OnnxModel *model, const LinearLayer *layer, int64_t rank, uint64_t seed,
                       GError **error) {
    const Onnx__TensorProto *weight = layer->weight;
    int64_t inputs = weight->dims[!layer->output_axis], outputs = weight->dims[layer->output_axis];
    Type down = type_make(weight->data_type, DIMS(inputs, rank)), up = type_make(down.dtype, DIMS(rank, outputs));
    Update update = {model_value(model, layer->node->reads[0])->name,   weight->name,
                     model_value(model, layer->node->outputs[0])->name, layer->output_axis,
                     {g_strconcat(weight->name, ".lora_a", NULL)},      {g_strconcat(weight->name, ".lora_b", NULL)}};
    bool is_free = (model_find(model, update.down.name) == NO_SLOT && model_find(model, update.up.name) == NO_SLOT) ||
                   fail(error, "the model has a value called '%s' or '%s' already", update.down.name, update.up.name);
    bool made = is_free && (update.down.tensor = fresh_weight(&down, inputs, weight->name, seed, error)) &&
                (update.up.tensor = tensor_new(&up, error));
    g_array_append_val(lora->updates, update);
    return made;
}

Lora *lora_new(const OnnxModel *model, int64_t rank, char **train, char **freeze, const Head *head, uint64_t seed,
               GPtrArray *notes, GError **error) {
    g_autofree int *readers = count_readers(model);
    Lora *lora = g_new(Lora, 1);
    lora->updates = g_array_new(false, false, sizeof(Update));
    g_array_set_clear_func(lora->updates, update_clear);
    const char *head_weight = head ? g_array_index(head->tensors, NamedTensor, 0).name : "", *passed_over = NULL;
    bool sound = true;
    for (guint position = 0; sound && position < model->graph->nodes->len; position++) {
        const ModelNode *node = model_node(model->graph, (int)position);
        LinearLayer layer;
        if (IS_OP(node, "Conv") || !find_linear_layer(model, node, readers, &layer) ||
            !patterns_choose(train, freeze, layer.weight->name) || g_str_equal(layer.weight->name, head_weight))
            continue;
        if (can_merge(model, &layer))
            sound = add_update(lora, model, &layer, rank, seed, error);
        else
            passed_over = layer.weight->name;
    }
    if (passed_over)
        g_ptr_array_add(notes, g_strdup_printf("--lora leaves weights such as '%s' as they are, since several nodes "
                                               "read them, or a function, or a Gemm with alpha or transA",
                                               passed_over));
    if (sound &&
        (lora->updates->len > 0 || fail(error, "there is no MatMul or Gemm by a floating-point initializer%s",
                                        train || freeze ? " among those that --train and --freeze choose" : "")))
        return lora;
    lora_free(lora);
    return NULL;
}

void lora_free(Lora *lora) {
    g_array_unref(lora->updates);
    g_free(lora);
}

void lora_apply(const Lora *lora, ModelEdit *edit) {
    for (guint i = 0; i < lora->updates->len; i++) {
        const Update *u = &g_array_index(lora->updates, Update, i);
        g_autofree char *frozen = g_strconcat(u->output, "$frozen", NULL);
        g_autofree char *narrow = g_strconcat(u->output, "$narrow", NULL);
        g_autofree char *change = g_strconcat(u->output, "$change", NULL);
        edit_set_initializer(edit, u->down.name, u->down.tensor);
        edit_set_initializer(edit, u->up.name, u->up.tensor);
        edit_rename_result(edit, u->output, frozen);
        edit_add_binary_node(edit, "MatMul", u->input, u->down.name, narrow);
        edit_add_binary_node(edit, "MatMul", narrow, u->up.name, change);
        edit_add_binary_node(edit, "Add", frozen, change, u->output);
    }
}

void lora_list_factors(const Lora *lora, char ***names) {
    for (guint i = 0; i < lora->updates->len; i++) {
        strv_append(names, g_array_index(lora->updates, Update, i).down.name);
        strv_append(names, g_array_index(lora->updates, Update, i).up.name);
    }
}

// A checkpoint's tensors may be any, so the type is checked too.
static const Tensor *find_factor(const GArray *values, const NamedTensor *factor) {
    for (guint i = 0; i < values->len; i++) {
        const NamedTensor *value = &g_array_index(values, NamedTensor, i);
        if (g_str_equal(value->name, factor->name) && type_equal(&value->tensor->type, &factor->tensor->type))
            return value->tensor;
    }
    return NULL;
}

static void add_product(Tensor *weight, int output_axis, const Tensor *down, const Tensor *up) {
    int64_t inputs = down->type.dims[0], rank = up->type.dims[0], outputs = up->type.dims[1];
    g_autofree double *rows = g_new(double, rank *outputs), *sums = g_new(double, outputs);
    for (int64_t i = 0; i < rank * outputs; i++)
        rows[i] = tensor_double(up, i);
    for (int64_t input = 0; input < inputs; input++) {
        int64_t first = output_axis ? input * outputs : input, step = output_axis ? 1 : inputs;
        for (int64_t output = 0; output < outputs; output++)
            sums[output] = tensor_double(weight, first + output * step);
        for (int64_t k = 0; k < rank; k++) {
            double factor = tensor_double(down, input * rank + k);
            for (int64_t output = 0; output < outputs; output++)
                sums[output] += factor * rows[k * outputs + output];
        }
        for (int64_t output = 0; output < outputs; output++)
            tensor_set_double(weight, first + output * step, sums[output]);
    }
}

static Tensor *copy_weight(OnnxModel *model, const char *name, GError **error) {
    const Onnx__TensorProto *proto = model_value(model, model_find(model, name))->initializer;
    Type type;
    const Tensor *stored = stored_weight(model, proto, &type, error);
    Tensor *copy = stored ? tensor_new(&type, error) : NULL;
    if (copy)
        memcpy(copy->data, stored->data, type_bytes(&type));
    return copy;
}

bool lora_merge(const Lora *lora, OnnxModel *model, GArray *values, GError **error) {
    for (guint i = 0; i < lora->updates->len; i++) {
        const Update *u = &g_array_index(lora->updates, Update, i);
        const Tensor *down = find_factor(values, &u->down), *up = find_factor(values, &u->up);
        if (!down || !up)
            continue;
        g_autoptr(Tensor) weight = copy_weight(model, u->weight, error);
        if (!weight)
            return false;
        add_product(weight, u->output_axis, down, up);
        named_tensors_add(values, u->weight, weight);
    }
    return true;
}
