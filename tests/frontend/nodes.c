// Turns the text of a node into an ONNX file, and runs that through a session as a user's model would be.
#include "tests/frontend/nodes.h"

#include "api/session.h"
#include "frontend/tensor_file.h"
#include "frontend/tensor_proto.h"
#include "tests/support/graphs.h"

#include <glib/gstdio.h>

enum { MAX_OPERANDS = 16, MAX_ATTRIBUTES = 16, SIMULATED_TILES = 7 };

typedef struct {
    int count;
    Tensor *tensors[MAX_OPERANDS]; // NULL where one is omitted
    bool constant[MAX_OPERANDS];
} Operands;

static void operands_clear(Operands *operands) {
    for (int i = 0; i < operands->count; i++)
        g_clear_pointer(&operands->tensors[i], tensor_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Operands, operands_clear)

static Tensor *read_tensor(const char *text) {
    g_auto(GStrv) parts = g_strsplit_set(text, "[]", 3);
    ck_assert_msg(g_strv_length(parts) == 3, "not a tensor: %s", text);
    g_auto(GStrv) sizes = g_strsplit(parts[1], ",", MAX_RANK);
    Declared declared = {.name = "operand", .ranked = true, .type.dtype = dtype_named(parts[0])};
    for (char **size = sizes; *size; size++)
        declared.type.dims[declared.type.rank++] = g_ascii_strtoll(*size, NULL, 10);
    g_auto(GStrv) elements = g_strsplit(g_strstrip(parts[2]), ",", -1);
    for (char **element = elements; *element; element++)
        g_strstrip(*element);
    g_autofree char *list = g_strjoinv(",", elements);
    g_autoptr(GError) error = NULL;
    Tensor *tensor = *list ? tensor_from_text(list, &declared, &error) : tensor_new(&declared.type, &error);
    assert_no_error(error);
    return tensor;
}

static Operands read_operands(const char *text) {
    Operands operands = {0};
    g_auto(GStrv) items = g_strsplit(text, ";", MAX_OPERANDS);
    for (int i = 0; items[i]; i++, operands.count++) {
        const char *item = g_strstrip(items[i]);
        operands.constant[i] = g_str_has_prefix(item, "const ");
        if (!g_str_equal(item, "none"))
            operands.tensors[i] = read_tensor(operands.constant[i] ? item + strlen("const ") : item);
    }
    return operands;
}

// The messages below point into memory that `pool` frees.
static void *kept(GPtrArray *pool, void *memory) {
    g_ptr_array_add(pool, memory);
    return memory;
}
#define MESSAGE(pool, Name, init) ((Onnx__##Name *)kept((pool), g_memdup2(&(Onnx__##Name)init, sizeof(Onnx__##Name))))

static void read_list(GPtrArray *pool, const char *text, Onnx__AttributeProto *attribute) {
    g_auto(GStrv) entries = g_strsplit(text, ",", -1);
    size_t count = g_strv_length(entries);
    bool floats = strchr(text, '.');
    attribute->type =
        floats ? ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS : ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
    attribute->floats = kept(pool, g_new(float, count));
    attribute->ints = kept(pool, g_new(int64_t, count));
    for (size_t i = 0; i < count; i++) {
        if (floats)
            attribute->floats[attribute->n_floats++] = (float)g_ascii_strtod(entries[i], NULL);
        else
            attribute->ints[attribute->n_ints++] = g_ascii_strtoll(entries[i], NULL, 10);
    }
}

static void read_texts(GPtrArray *pool, char *text, Onnx__AttributeProto *attribute) {
    attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS;
    attribute->strings = kept(pool, g_new(ProtobufCBinaryData, strlen(text)));
    for (char *entry = strsep(&text, ",}"); text; entry = strsep(&text, ",}"))
        attribute->strings[attribute->n_strings++] = (ProtobufCBinaryData){strlen(entry), (uint8_t *)entry};
}

static void read_tensor_attribute(GPtrArray *pool, char *text, Onnx__AttributeProto *attribute) {
    g_autoptr(Tensor) tensor = read_tensor(strsep(&text, ">"));
    attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR;
    attribute->t = tensor_to_proto(tensor, pool);
    // The message may point into the tensor, which is about to go.
    attribute->t->raw_data.data = kept(pool, g_memdup2(attribute->t->raw_data.data, attribute->t->raw_data.len));
    attribute->t->dims = kept(pool, g_memdup2(attribute->t->dims, attribute->t->n_dims * sizeof(int64_t)));
}

static Onnx__AttributeProto *read_attribute(GPtrArray *pool, char *word) {
    Onnx__AttributeProto *attribute = MESSAGE(pool, AttributeProto, ONNX__ATTRIBUTE_PROTO__INIT);
    attribute->name = strsep(&word, "=");
    attribute->has_type = true;
    ck_assert_ptr_nonnull(word);
    if (*word == '[') {
        read_list(pool, word + 1, attribute);
    } else if (*word == '{') {
        read_texts(pool, word + 1, attribute);
    } else if (*word == '<') {
        read_tensor_attribute(pool, word + 1, attribute);
    } else if (!g_ascii_isdigit(word[*word == '-'])) {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
        attribute->has_s = true;
        attribute->s = (ProtobufCBinaryData){strlen(word), (uint8_t *)word};
    } else if (strchr(word, '.')) {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
        attribute->has_f = true;
        attribute->f = (float)g_ascii_strtod(word, NULL);
    } else {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
        attribute->has_i = true;
        attribute->i = g_ascii_strtoll(word, NULL, 10);
    }
    return attribute;
}

static Onnx__NodeProto *read_node(GPtrArray *pool, const char *text, Onnx__OperatorSetIdProto *opset) {
    char *rest = kept(pool, g_strdup(text)), *op = strsep(&rest, " "), *colons = strstr(op, "::");
    Onnx__NodeProto *node = MESSAGE(pool, NodeProto, ONNX__NODE_PROTO__INIT);
    node->op_type = colons ? colons + 2 : op;
    node->domain = opset->domain = kept(pool, g_strndup(op, colons ? colons - op : 0));
    opset->has_version = true;
    opset->version = g_ascii_strtoll(strsep(&rest, " "), NULL, 10);
    node->attribute = kept(pool, g_new(Onnx__AttributeProto *, MAX_ATTRIBUTES));
    while (rest && node->n_attribute < MAX_ATTRIBUTES)
        node->attribute[node->n_attribute++] = read_attribute(pool, strsep(&rest, " "));
    node->input = kept(pool, g_new(char *, MAX_OPERANDS));
    node->output = kept(pool, g_new(char *, MAX_OPERANDS));
    return node;
}

// A value with the tensor's type, or with none.
static Onnx__ValueInfoProto *value_info(GPtrArray *pool, char *name, const Tensor *like) {
    Onnx__ValueInfoProto *value = MESSAGE(pool, ValueInfoProto, ONNX__VALUE_INFO_PROTO__INIT);
    value->name = name;
    if (!like)
        return value;
    value->type = MESSAGE(pool, TypeProto, ONNX__TYPE_PROTO__INIT);
    value->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    Onnx__TypeProto__Tensor *type = MESSAGE(pool, TypeProto__Tensor, ONNX__TYPE_PROTO__TENSOR__INIT);
    value->type->tensor_type = type;
    type->has_elem_type = true;
    type->elem_type = (int32_t)like->type.dtype;
    type->shape = MESSAGE(pool, TensorShapeProto, ONNX__TENSOR_SHAPE_PROTO__INIT);
    type->shape->dim = kept(pool, g_new(Onnx__TensorShapeProto__Dimension *, MAX_RANK));
    for (int axis = 0; axis < like->type.rank; axis++) {
        Onnx__TensorShapeProto__Dimension *dim =
            MESSAGE(pool, TensorShapeProto__Dimension, ONNX__TENSOR_SHAPE_PROTO__DIMENSION__INIT);
        dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        dim->dim_value = like->type.dims[axis];
        type->shape->dim[type->shape->n_dim++] = dim;
    }
    return value;
}

// Inputs are called x0, x1... and outputs y0, y1...
static void connect_node(GPtrArray *pool, Onnx__GraphProto *graph, const Operands *inputs, const Operands *outputs) {
    Onnx__NodeProto *node = graph->node[0];
    graph->input = kept(pool, g_new(Onnx__ValueInfoProto *, MAX_OPERANDS));
    graph->output = kept(pool, g_new(Onnx__ValueInfoProto *, MAX_OPERANDS));
    graph->initializer = kept(pool, g_new(Onnx__TensorProto *, MAX_OPERANDS));
    for (int i = 0; i < inputs->count; i++) {
        char *name = node->input[node->n_input++] = inputs->tensors[i] ? kept(pool, g_strdup_printf("x%d", i)) : "";
        if (inputs->constant[i]) {
            graph->initializer[graph->n_initializer] = tensor_to_proto(inputs->tensors[i], pool);
            graph->initializer[graph->n_initializer++]->name = name;
        } else if (inputs->tensors[i]) {
            graph->input[graph->n_input++] = value_info(pool, name, inputs->tensors[i]);
        }
    }
    for (int i = 0; i < MAX(outputs->count, 1); i++) {
        char *name = node->output[node->n_output++] = kept(pool, g_strdup_printf("y%d", i));
        graph->output[graph->n_output++] = value_info(pool, name, outputs->tensors[i]);
    }
}

static char *write_model(const char *text, const Operands *inputs, const Operands *outputs) {
    g_autoptr(GPtrArray) pool = g_ptr_array_new_with_free_func(g_free);
    Onnx__OperatorSetIdProto *opset = MESSAGE(pool, OperatorSetIdProto, ONNX__OPERATOR_SET_ID_PROTO__INIT);
    Onnx__NodeProto *node = read_node(pool, text, opset);
    Onnx__GraphProto graph = ONNX__GRAPH_PROTO__INIT;
    graph.n_node = 1;
    graph.node = &node;
    connect_node(pool, &graph, inputs, outputs);
    Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
    model.has_ir_version = true;
    model.ir_version = 10;
    model.n_opset_import = 1;
    model.opset_import = &opset;
    model.graph = &graph;
    uint8_t *bytes = kept(pool, g_malloc(onnx__model_proto__get_packed_size(&model)));
    size_t size = onnx__model_proto__pack(&model, bytes);
    char *path = NULL;
    ck_assert(g_close(g_file_open_tmp("node-XXXXXX.onnx", &path, NULL), NULL));
    ck_assert(g_file_set_contents_full(path, (char *)bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    return path;
}

typedef struct {
    const char *node;
    const Operands *inputs, *outputs;
    Tensor *output_grad; // if not NULL, the first input's gradient follows the outputs
} Trial;

static Session *open_trial(const Trial *trial, const char *device, GError **error) {
    g_autofree char *path = write_model(trial->node, trial->inputs, trial->outputs);
    g_autoptr(Session) session = session_open(path, &(RunOptions){.threads = 1}, error);
    g_unlink(path);
    CompileOptions options;
    compile_options_init(&options);
    options.device = test_device(device, g_str_equal(device, "host") ? 0 : SIMULATED_TILES);
    options.passes.grad = trial->output_grad ? g_strsplit("x0", ",", -1) : NULL;
    bool configured = session && session_configure(session, &options, error);
    compile_options_clear(&options);
    return configured ? g_steal_pointer(&session) : NULL;
}

// The outputs (Tensor *), or NULL.
static GPtrArray *run_trial(const Trial *trial, const char *device, GError **error) {
    g_autoptr(Session) session = open_trial(trial, device, error);
    Datum given[MAX_OPERANDS + 1], results[MAX_OPERANDS + 1] = {0};
    const Datum *inputs[MAX_OPERANDS + 1] = {0};
    for (int i = 0, count = 0; i <= trial->inputs->count; i++) {
        bool is_seed = i == trial->inputs->count;
        given[i] = (Datum){DATUM_TENSOR, is_seed ? trial->output_grad : trial->inputs->tensors[i]};
        if (given[i].tensor && (is_seed || !trial->inputs->constant[i]))
            inputs[count++] = &given[i];
    }
    bool ran = session && session_run(session, inputs, results, error);
    g_autoptr(GPtrArray) outputs = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    for (size_t i = 0; i < G_N_ELEMENTS(results) && results[i].tensor; i++)
        g_ptr_array_add(outputs, results[i].tensor);
    return ran ? g_steal_pointer(&outputs) : NULL;
}

// Compares the last outputs with `expected`.
static void check_trial(const Trial *trial, const Operands *expected) {
    g_autoptr(GPtrArray) wanted = g_ptr_array_new();
    for (int i = 0; i < expected->count; i++)
        g_ptr_array_add(wanted, expected->tensors[i]);
    for (const char *const *device = (const char *[]){"host", "mk2", NULL}; *device; device++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(GPtrArray) results = run_trial(trial, *device, &error);
        ck_assert_msg(results, "%s on %s: %s", trial->node, *device, results ? "" : error->message);
        g_ptr_array_remove_range(results, 0, results->len - wanted->len);
        g_autofree char *difference =
            describe_difference(wanted, results, dtype_bits(expected->tensors[0]->type.dtype) == 16 ? 1e-3 : 2e-6);
        ck_assert_msg(!difference, "%s on %s: %s", trial->node, *device, difference ? difference : "");
    }
}

void assert_node_gives(const char *node, const char *inputs, const char *outputs) {
    g_auto(Operands) operands = read_operands(inputs), expected = read_operands(outputs);
    check_trial(&(Trial){node, &operands, &expected}, &expected);
}

void assert_node_gradient(const char *node, const char *inputs, const char *output_grad, const char *input_grad) {
    g_auto(Operands) operands = read_operands(inputs), seed = read_operands(output_grad);
    g_auto(Operands) expected = read_operands(input_grad);
    check_trial(&(Trial){node, &operands, &seed, seed.tensors[0]}, &expected);
}

void assert_node_refused(const char *node, const char *inputs, const char *pattern) {
    g_auto(Operands) operands = read_operands(inputs);
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) results = run_trial(&(Trial){node, &operands, &(Operands){0}}, "host", &error);
    ck_assert_msg(!results, "%s on %s ran, but must be refused", node, inputs);
    assert_error_matches(error, pattern);
}

Tensor *node_result(const char *node, const char *inputs, const char *device) {
    g_auto(Operands) operands = read_operands(inputs);
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) results = run_trial(&(Trial){node, &operands, &(Operands){0}}, device, &error);
    assert_no_error(error);
    return g_ptr_array_steal_index(results, 0);
}

static bool keep_text(G_GNUC_UNUSED const Pass *pass, const Graph *graph, void *text) {
    *(char **)text = graph_to_text(graph);
    return false;
}

void assert_node_imports_as(const char *node, const char *inputs, const char *pattern) {
    g_auto(Operands) operands = read_operands(inputs);
    g_autoptr(GError) error = NULL;
    g_autoptr(Session) session = open_trial(&(Trial){node, &operands, &(Operands){0}}, "host", &error);
    g_autofree char *text = NULL;
    ck_assert_msg(session && session_observe(session, keep_text, &text, &error), "%s", error ? error->message : "");
    ck_assert_msg(g_regex_match_simple(pattern, text, G_REGEX_DOTALL, 0), "expected /%s/ in:\n%s", pattern, text);
}

char *node_model_file(const char *node, const char *inputs) {
    g_auto(Operands) operands = read_operands(inputs);
    return write_model(node, &operands, &(Operands){0});
}
