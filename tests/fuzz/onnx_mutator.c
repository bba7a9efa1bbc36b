// Mutates a model as ONNX: its ops, attributes, edges, shapes, element types and contents. Most results are then
// repaired, so that they get past the checks on a file and reach the ops.
#include "frontend/model/model.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutator.h"

#include <string.h>

enum { MOST_DATA_BYTES = 4096 };

typedef Onnx__ModelProto Model;
#define PICK(m, root, kind) pick_message(m, root, &onnx__##kind##_proto__descriptor)
#define APPEND(m, owner, list, item)                                                     \
    ((owner)->list = mutator_grow(m, (owner)->list, &(owner)->n_##list, sizeof(void *)), \
     (owner)->list[(owner)->n_##list - 1] = (item))

// The name of a value that some node reads or writes.
static char *pick_value(Mutator *m, Model *model) {
    Onnx__NodeProto *node = PICK(m, model, node);
    if (!node || node->n_input + node->n_output == 0)
        return "";
    size_t index = pick(m, node->n_input + node->n_output);
    return index < node->n_input ? node->input[index] : node->output[index - node->n_input];
}

static void change_op(Mutator *m, Onnx__NodeProto *node) {
    g_autoptr(GPtrArray) rows = onnx_list_ops();
    const char *name = ((OnnxOp *)rows->pdata[pick(m, rows->len)])->name, *colons = strstr(name, "::");
    node->op_type = (char *)(colons ? colons + 2 : name);
    node->domain = colons ? memcpy(mutator_alloc(m, colons - name), name, colons - name) : NULL;
}

static void change_edge(Mutator *m, Model *model, Onnx__NodeProto *node) {
    char *name = pick(m, 8) ? pick_value(m, model) : "";
    if (node->n_input && pick(m, 3))
        node->input[pick(m, node->n_input)] = name;
    else
        APPEND(m, node, input, name);
}

static void change_contents(Mutator *m, Onnx__TensorProto *tensor) {
    DType dtype = tensor->data_type;
    if (dtype <= DT_NONE || dtype >= DT_COUNT || tensor->raw_data.len < (size_t)dtype_size(dtype))
        return;
    size_t size = dtype_size(dtype);
    uint8_t *element = tensor->raw_data.data + pick(m, tensor->raw_data.len / size) * size;
    int64_t number = 0;
    memcpy(&number, element, MIN(size, sizeof number));
    number = pick_number(m, number);
    float real = pick(m, 4)   ? (float)number / (float)(1 + pick(m, 2))
                 : pick(m, 2) ? __builtin_inff()
                              : __builtin_nanf("");
    memcpy(element, dtype == DT_F32 ? (void *)&real : &number, MIN(size, sizeof number));
}

static void change_element_type(Mutator *m, Model *model, int32_t old) {
    g_autoptr(GPtrArray) tensors = messages_in(model, &onnx__tensor_proto__descriptor);
    int32_t new = pick(m, DT_COUNT);
    for (guint i = 0; i < tensors->len; i++) {
        Onnx__TensorProto *tensor = tensors->pdata[i];
        if (tensor->data_type == old && pick(m, 8))
            tensor->data_type = new;
    }
}

static void mutate_model(Mutator *m, Model *model, Model *donor) {
    Onnx__NodeProto *node = PICK(m, model, node);
    Onnx__TensorProto *tensor = PICK(m, model, tensor);
    Onnx__AttributeProto *attribute = PICK(m, model, attribute);
    Onnx__AttributeProto *borrowed = donor != model ? PICK(m, donor, attribute) : NULL;
    int action = pick(m, 16);
    if (borrowed && node && pick(m, 2))
        APPEND(m, node, attribute, borrowed);
    else if (action == 0 && node)
        change_op(m, node);
    else if (action == 1 && node)
        change_edge(m, model, node);
    else if (action == 2 && tensor)
        change_element_type(m, model, tensor->data_type);
    else if (action == 3 && model->n_opset_import)
        model->opset_import[0]->version = 1 + pick(m, 27);
    else if (action <= 5)
        mutate_dimension(m, model);
    else if (action <= 7 && tensor)
        change_contents(m, tensor);
    else if (action == 8 && tensor && tensor->n_dims)
        tensor->dims[pick(m, tensor->n_dims)] = pick(m, 2);
    else if (action <= 9 && tensor)
        mutate_field(m, tensor, donor);
    else if (action <= 12 && attribute && attribute->n_ints)
        attribute->ints[pick(m, attribute->n_ints)] = pick_number(m, attribute->ints[0]);
    else if (action <= 12 && attribute && attribute->has_i)
        attribute->i = pick_number(m, attribute->i);
    else
        mutate_field(m, action == 13 && attribute ? attribute : pick_message(m, model, NULL), donor);
}

// Repeats or cuts raw data to the size of its type, if that is small.
static bool repair_data(Mutator *m, Onnx__TensorProto *tensor) {
    if (!tensor->has_raw_data || tensor->n_dims > MAX_RANK || tensor->data_type < 0 || tensor->data_type >= DT_COUNT)
        return false;
    Type type = {tensor->data_type, (int)tensor->n_dims};
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = tensor->dims[axis];
    if (!type_check(&type, NULL) || type_bytes(&type) > MOST_DATA_BYTES)
        return false;
    ProtobufCBinaryData old = tensor->raw_data, new = {type_bytes(&type), mutator_alloc(m, type_bytes(&type))};
    for (size_t i = 0; old.len && i < new.len; i++)
        new.data[i] = old.data[i % old.len];
    tensor->raw_data = new;
    return true;
}

// Gives an input the type of its initializer, and drops an initializer that has grown too long to hold its data.
static void repair_input(Mutator *m, Onnx__GraphProto *graph, Onnx__ValueInfoProto *input) {
    if (!input->type || input->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return;
    Onnx__TypeProto__Tensor *type = input->type->tensor_type;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        Onnx__TensorProto *tensor = graph->initializer[i];
        if (g_strcmp0(tensor->name, input->name) != 0)
            continue;
        type->elem_type = tensor->data_type;
        type->shape = mutator_unpack(m, &onnx__tensor_shape_proto__descriptor, "", 0);
        for (size_t axis = 0; axis < tensor->n_dims; axis++) {
            Onnx__TensorShapeProto__Dimension *dim =
                mutator_unpack(m, &onnx__tensor_shape_proto__dimension__descriptor, "", 0);
            dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            dim->dim_value = tensor->dims[axis];
            APPEND(m, type->shape, dim, dim);
        }
        if (!repair_data(m, tensor) && tensor->has_raw_data)
            graph->initializer[i] = graph->initializer[--graph->n_initializer];
        return;
    }
}

static size_t repair_and_pack(Mutator *m, Model *model, uint8_t *out, size_t max_size) {
    if (model->graph && pick(m, 16)) {
        g_autoptr(GPtrArray) tensors = messages_in(model, &onnx__tensor_proto__descriptor);
        for (guint i = 0; i < tensors->len; i++)
            repair_data(m, tensors->pdata[i]);
        for (size_t i = 0; i < model->graph->n_input; i++)
            repair_input(m, model->graph, model->graph->input[i]);
        for (size_t i = 0; i < model->graph->n_output; i++)
            model->graph->output[i]->type = NULL;
    }
    return pack_within(model, out, max_size);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    g_auto(Mutator) m = mutator_new(seed);
    Model *model = pick(&m, 32) ? mutator_unpack(&m, &onnx__model_proto__descriptor, data, size) : NULL;
    if (!model)
        return LLVMFuzzerMutate(data, size, max_size);
    mutate_model(&m, model, model);
    size_t packed = repair_and_pack(&m, model, data, max_size);
    return packed ? packed : size;
}

// Appends the donor's graph, with its first input replaced by one of the model's outputs, so that ops meet in pairs.
static void chain(Mutator *m, Onnx__GraphProto *graph, const Onnx__GraphProto *donor) {
    for (size_t i = 0; i < donor->n_node; i++) {
        Onnx__NodeProto *node = donor->node[i];
        if (i == 0 && node->n_input && graph->n_output && graph->output[0]->name)
            node->input[0] = graph->output[0]->name;
        APPEND(m, graph, node, node);
    }
    for (size_t i = 0; i < donor->n_input; i++)
        APPEND(m, graph, input, donor->input[i]);
    for (size_t i = 0; i < donor->n_initializer; i++)
        APPEND(m, graph, initializer, donor->initializer[i]);
    graph->n_output = pick(m, 4) ? 0 : graph->n_output;
    for (size_t i = 0; i < donor->n_output; i++)
        APPEND(m, graph, output, donor->output[i]);
}

static void add_suffix(Mutator *m, char **name, size_t suffix) {
    if (*name && **name)
        g_ptr_array_add(m->memory, *name = g_strdup_printf("%s%zu", *name, suffix));
}

static void rename_values(Mutator *m, Model *model, size_t suffix) {
    g_autoptr(GPtrArray) messages = messages_in(model, NULL);
    for (guint i = 0; i < messages->len; i++) {
        Onnx__NodeProto *node = messages->pdata[i];
        const ProtobufCMessageDescriptor *kind = ((ProtobufCMessage *)node)->descriptor;
        if (kind == &onnx__value_info_proto__descriptor)
            add_suffix(m, &((Onnx__ValueInfoProto *)node)->name, suffix);
        if (kind == &onnx__tensor_proto__descriptor)
            add_suffix(m, &((Onnx__TensorProto *)node)->name, suffix);
        for (size_t at = 0; kind == &onnx__node_proto__descriptor && at < node->n_input + node->n_output; at++)
            add_suffix(m, at < node->n_input ? &node->input[at] : &node->output[at - node->n_input], suffix);
    }
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                                 uint8_t *out, size_t max_size, unsigned seed) {
    g_auto(Mutator) m = mutator_new(seed);
    Model *model = mutator_unpack(&m, &onnx__model_proto__descriptor, data, size);
    Model *donor = mutator_unpack(&m, &onnx__model_proto__descriptor, other, other_size);
    if (!model || !donor || !model->graph || !donor->graph)
        return 0;
    if (pick(&m, 2)) {
        rename_values(&m, donor, model->graph->n_node);
        chain(&m, model->graph, donor->graph);
    } else {
        mutate_model(&m, model, donor);
    }
    return repair_and_pack(&m, model, out, max_size);
}
