// --new-head. The last linear layer is found by going back from the output, through ops that do not mind how many
// classes there are. What changes is its tensors, the shapes that are declared after it, and a Reshape's constant that
// counts the classes.
#include "train/adaptation.h"

#include "api/options.h"
#include "frontend/files/tensor_file.h"
#include "frontend/model/proto.h"
#include "train/linear_layers.h"

#include <inttypes.h>

// The names in these two are the model's.
typedef struct {
    const char *value;
    int axis;
} ClassAxis;

typedef struct {
    const char *reader; // the result of the node that reads it
    int position;       // among that node's inputs
    char *name;
    Tensor *tensor;
} NewShape;

// Where a value that follows the layer has the classes, leaving aside the batch and any axes of one element.
typedef enum { NO_CLASSES, CLASSES_FIRST, CLASSES_LAST } Place;

typedef struct {
    OnnxModel *model;
    const int *readers;
    LinearLayer layer;
    int64_t old_classes;
    Slot bias; // or NO_SLOT
    const ModelNode *adds_bias;
    // By slot. A value is measured if it is computed from the shape of one that has the classes.
    Place *places;
    bool *is_measured;
} Search;

static const ModelNode *producer(const Search *s, Slot slot) {
    return slot == NO_SLOT ? NULL : model_value(s->model, slot)->producer;
}

// An initializer or a Constant's tensor, or NULL.
static const Onnx__TensorProto *constant_at(const Search *s, Slot slot) {
    const Onnx__AttributeProto *value =
        IS_OP(producer(s, slot), "Constant") ? stated_attribute(producer(s, slot), "value") : NULL;
    return value ? value->t : slot == NO_SLOT ? NULL : model_value(s->model, slot)->initializer;
}

static bool is_one_number(const Onnx__TensorProto *tensor) {
    for (size_t axis = 0; tensor && axis < tensor->n_dims; axis++)
        if (tensor->dims[axis] != 1)
            return false;
    return tensor != NULL;
}

// The input through which a node takes scores for any number of classes, or NO_SLOT.
static Slot scores_read_by(const Search *s, const ModelNode *node) {
    if (IS_OP(node, "Add", "Sub", "Mul", "Div") && node->input_count == 2)
        return is_one_number(constant_at(s, node->reads[1]))   ? node->reads[0]
               : is_one_number(constant_at(s, node->reads[0])) ? node->reads[1]
                                                               : NO_SLOT;
    bool keeps_classes =
        IS_OP(node, "Identity", "Cast", "Dropout", "Softmax", "LogSoftmax", "Sigmoid", "HardSigmoid", "Tanh", "Relu",
              "LeakyRelu", "Clip", "Exp", "Log", "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool",
              "ReduceMean", "ReduceMax", "ReduceSum", "Flatten", "Squeeze", "Unsqueeze", "Reshape", "Transpose");
    return keeps_classes && node->input_count > 0 ? node->reads[0] : NO_SLOT;
}

// The input of an Add that is an initializer, or -1.
static int bias_input(const OnnxModel *model, const ModelNode *node) {
    if (!IS_OP(node, "Add") || node->input_count != 2 || node->reads[0] == NO_SLOT || node->reads[1] == NO_SLOT)
        return -1;
    return model_value(model, node->reads[1])->initializer   ? 1
           : model_value(model, node->reads[0])->initializer ? 0
                                                             : -1;
}

static const ModelNode *go_back(Search *s, const ModelNode *node) {
    for (;;) {
        Slot scores = scores_read_by(s, node);
        int bias = s->adds_bias ? -1 : bias_input(s->model, node);
        // One number is a bias where it is added straight to a matmul's result, as for a single class.
        if (bias >= 0 && (scores == NO_SLOT || (IS_OP(producer(s, scores), "MatMul") &&
                                                model_value(s->model, node->reads[bias])->initializer->n_dims))) {
            s->adds_bias = node;
            s->bias = node->reads[bias];
            scores = node->reads[!bias];
        }
        if (scores == NO_SLOT)
            return node;
        node = producer(s, scores);
    }
}

static bool find_layer(Search *s, const char *output, GError **error) {
    const ModelNode *node = go_back(s, producer(s, model_find(s->model, output)));
    if (!node)
        return fail(error, "no layer computes the output '%s'", output);
    if (!find_linear_layer(s->model, node, s->readers, &s->layer))
        return fail(error,
                    "the output '%s' comes from the %s node '%s', which is not a Gemm, MatMul or Conv by a "
                    "floating-point initializer; --output can name an earlier value",
                    output, node->op_name, node->name);
    s->old_classes = s->layer.weight->dims[s->layer.output_axis];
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

// ---- The nodes after the layer

static int class_axis(const Search *s, const int64_t *dims, int rank, Place place) {
    int step = place == CLASSES_FIRST ? 1 : -1, axis = place == CLASSES_FIRST ? MIN(1, rank - 1) : rank - 1;
    while (s->old_classes != 1 && dims[axis] == 1 && axis + step >= 0 && axis + step < rank)
        axis += step;
    return axis;
}

static Place place_after_transpose(const ModelNode *node, Place place) {
    const Onnx__AttributeProto *order = stated_attribute(node, "perm");
    int last = order ? (int)order->n_ints - 1 : 0, axis = place == CLASSES_FIRST ? 1 : last;
    if (last < 1)
        return NO_CLASSES;
    return order->ints[last] == axis ? CLASSES_LAST : order->ints[1] == axis ? CLASSES_FIRST : NO_CLASSES;
}

// A Reshape's shape, as far as constants give it.
typedef struct {
    int rank;
    int64_t dims[MAX_RANK]; // -1 where it is computed
    struct {
        const ModelNode *reader;
        int position, index;
        Tensor *tensor;
    } sources[MAX_RANK];
} Shape;

// Exporters join a computed batch size to constants by Concat, with an Unsqueeze for each.
static void read_shape(const Search *s, const ModelNode *reader, int position, int depth, Shape *shape) {
    Slot slot = reader->reads[position];
    const ModelNode *node = producer(s, slot);
    if (depth < 2 && IS_OP(node, "Concat", "Unsqueeze") && node->input_count > 0 && s->readers[slot] == 1) {
        for (int i = 0; i < (IS_OP(node, "Concat") ? node->input_count : 1); i++)
            read_shape(s, node, i, depth + 1, shape);
        return;
    }
    Tensor *tensor = constant_at(s, slot) ? model_tensor(s->model, constant_at(s, slot), NULL) : NULL;
    if (tensor && tensor->type.dtype != DT_I64)
        tensor = NULL;
    for (int i = 0; i < (tensor ? type_count(&tensor->type) : 1) && shape->rank < MAX_RANK; i++) {
        shape->sources[shape->rank] = (typeof(*shape->sources)){reader, position, i, tensor};
        shape->dims[shape->rank++] = tensor ? tensor_int(tensor, i) : -1;
    }
}

// A constant that others may read stays as it is, and the reader gets a new one.
static char *name_for_shape(const Search *s, const ModelNode *reader, int position) {
    Slot slot = reader->reads[position];
    if (model_value(s->model, slot)->initializer && s->readers[slot] == 1)
        return g_strdup(model_value(s->model, slot)->name);
    GString *name = g_string_new(model_value(s->model, reader->outputs[0])->name);
    do
        g_string_append(name, "_classes");
    while (model_find(s->model, name->str) != NO_SLOT);
    return g_string_free(name, false);
}

static bool cannot_follow(const ModelNode *node, GError **error) {
    return fail(error, "the %s node '%s' reads the scores, and may need them to be as many as they were", node->op_name,
                node->name);
}

static bool follow_reshape(Head *head, const Search *s, const ModelNode *node, Place place, GError **error) {
    Shape shape = {0};
    if (node->input_count == 2)
        read_shape(s, node, 1, 0, &shape);
    if (shape.rank == 0)
        return cannot_follow(node, error);
    int axis = class_axis(s, shape.dims, shape.rank, place);
    typeof(*shape.sources) source = shape.sources[axis];
    Slot given = source.reader->reads[source.position];
    if (source.tensor ? shape.dims[axis] <= 0 : given != NO_SLOT && s->is_measured[given])
        return true;
    Slot result = source.reader->outputs[0];
    const char *reader = result == NO_SLOT ? NULL : model_value(s->model, result)->name;
    if (!source.tensor || shape.dims[axis] != s->old_classes || !reader || !node_making(s->model->graph->proto, reader))
        return cannot_follow(node, error);
    View old = tensor_view(source.tensor);
    Tensor *tensor = tensor_from_view(&old, error);
    if (!tensor)
        return false;
    tensor_set_int(tensor, source.index, head->classes);
    NewShape new = {reader, source.position, name_for_shape(s, source.reader, source.position), tensor};
    g_array_append_val(head->shapes, new);
    return true;
}

static bool follow_declaration(Head *head, const Search *s, Slot slot, Place place, GError **error) {
    ValueInfo declared;
    if (!model_declare(s->model, slot, &declared, error))
        return false;
    g_free(declared.name);
    if (!declared.ranked || declared.type.rank == 0)
        return true;
    const ModelValue *value = model_value(s->model, slot);
    ClassAxis found = {value->name, class_axis(s, declared.type.dims, declared.type.rank, place)};
    g_array_append_val(head->axes, found);
    int64_t size = declared.type.dims[found.axis];
    return size < 0 || size == s->old_classes || cannot_follow(value->producer, error);
}

// Marks the node's outputs if they are measured, and says whether they depend on the scores' number in any other way.
static bool is_follower(const Search *s, const ModelNode *node) {
    bool reads_scores = false, is_measured = false;
    for (int i = 0; i < node->read_count; i++) {
        reads_scores |= node->reads[i] != NO_SLOT && s->places[node->reads[i]];
        is_measured |= node->reads[i] != NO_SLOT && s->is_measured[node->reads[i]];
    }
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] != NO_SLOT)
            s->is_measured[node->outputs[i]] = reads_scores ? IS_OP(node, "Shape") : is_measured;
    return node == s->layer.node || (reads_scores && !IS_OP(node, "ArgMax", "Shape"));
}

static Place place_after(const Search *s, const ModelNode *node) {
    if (node == s->layer.node)
        return IS_OP(node, "Conv") ? CLASSES_FIRST : CLASSES_LAST;
    Slot scores = node == s->adds_bias ? node->reads[node->reads[0] == s->bias] : scores_read_by(s, node);
    Place place = scores == NO_SLOT ? NO_CLASSES : s->places[scores];
    return place && IS_OP(node, "Transpose") ? place_after_transpose(node, place) : place;
}

// Other outputs may come from the layer too, and the written model must still compute them.
static bool follow_scores(Head *head, const Search *s, GError **error) {
    for (int position = s->layer.node->position; position < (int)s->model->graph->nodes->len; position++) {
        const ModelNode *node = model_node(s->model->graph, position);
        if (!is_follower(s, node))
            continue;
        Place place = place_after(s, node);
        if (!place)
            return cannot_follow(node, error);
        if (IS_OP(node, "Reshape") && !follow_reshape(head, s, node, place, error))
            return false;
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i] != NO_SLOT) {
                s->places[node->outputs[i]] = place;
                if (!follow_declaration(head, s, node->outputs[i], place, error))
                    return false;
            }
    }
    return true;
}

// ---- The layer's tensors

static bool add_tensor(Head *head, const char *name, Type type, int axis, int64_t fan_in, uint64_t seed,
                       GError **error) {
    type.dims[axis] = head->classes;
    g_autoptr(Tensor) tensor = fresh_weight(&type, fan_in, name, seed, error);
    if (tensor)
        named_tensors_add(head->tensors, name, tensor);
    g_array_append_vals(head->axes, &(ClassAxis){name, axis}, 1);
    return tensor != NULL;
}

static bool make_tensors(Head *head, const Search *s, uint64_t seed, GError **error) {
    const Onnx__TensorProto *weight = s->layer.weight;
    Type type;
    if (!type_from_proto(weight->data_type, weight->dims, weight->n_dims, &type, error))
        return false;
    int64_t fan_in = type_count(&type) / MAX(s->old_classes, 1);
    if (!add_tensor(head, weight->name, type, s->layer.output_axis, fan_in, seed, error))
        return false;
    if (s->layer.transposed != NO_SLOT)
        g_array_append_vals(head->axes,
                            &(ClassAxis){model_value(s->model, s->layer.transposed)->name, !s->layer.output_axis}, 1);
    if (s->bias == NO_SLOT)
        return true;
    const Onnx__TensorProto *bias = model_value(s->model, s->bias)->initializer;
    if (!type_from_proto(bias->data_type, bias->dims, bias->n_dims, &type, error))
        return false;
    if (type.rank == 0 || type_count(&type) != s->old_classes ||
        type.dims[class_axis(s, type.dims, type.rank, CLASSES_LAST)] != s->old_classes)
        return fail(error, "the last layer's bias, '%s', is %s, and not a list with a number for each class",
                    bias->name, type_text(&type).text);
    return add_tensor(head, bias->name, type, class_axis(s, type.dims, type.rank, CLASSES_LAST), fan_in, seed, error);
}

static void new_shape_clear(void *data) {
    g_free(((NewShape *)data)->name);
    tensor_unref(((NewShape *)data)->tensor);
}

Head *head_new(OnnxModel *model, const char *output, int64_t classes, uint64_t seed, GPtrArray *notes, GError **error) {
    g_autofree int *readers = count_readers(model);
    g_autofree Place *places = g_new0(Place, model->values->len);
    g_autofree bool *is_measured = g_new0(bool, model->values->len);
    Search s = {model, readers, .bias = NO_SLOT, .places = places, .is_measured = is_measured};
    if (!find_layer(&s, output, error))
        return NULL;
    Head *head = g_new(Head, 1);
    *head = (Head){named_tensors_new(), g_array_new(false, false, sizeof(ClassAxis)),
                   g_array_new(false, false, sizeof(NewShape)), classes};
    g_array_set_clear_func(head->shapes, new_shape_clear);
    if (!follow_scores(head, &s, error) || !make_tensors(head, &s, seed, error)) {
        head_free(head);
        return NULL;
    }
    g_ptr_array_add(notes,
                    g_strdup_printf("the last layer, '%s', starts afresh with %" PRId64 " outputs in place of %" PRId64,
                                    s.layer.weight->name, classes, s.old_classes));
    return head;
}

void head_free(Head *head) {
    g_array_unref(head->tensors);
    g_array_unref(head->axes);
    g_array_unref(head->shapes);
    g_free(head);
}

void head_apply(const Head *head, ModelEdit *edit) {
    for (guint i = 0; i < head->tensors->len; i++) {
        const NamedTensor *named = &g_array_index(head->tensors, NamedTensor, i);
        edit_set_initializer(edit, named->name, named->tensor);
    }
    for (guint i = 0; i < head->axes->len; i++) {
        const ClassAxis *found = &g_array_index(head->axes, ClassAxis, i);
        edit_resize_axis(edit, found->value, found->axis, head->classes);
    }
    for (guint i = 0; i < head->shapes->len; i++) {
        const NewShape *shape = &g_array_index(head->shapes, NewShape, i);
        edit_set_initializer(edit, shape->name, shape->tensor);
        edit_replace_input(edit, shape->reader, shape->position, shape->name);
    }
}
