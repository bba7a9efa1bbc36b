// Turns the text of a node into that of a model (see onnx_text.h), and runs that through a session .
#include "tests/frontend/ops/nodes.h"

#include "api/session/session.h"
#include "frontend/files/tensor_file.h"
#include "tests/support/graphs.h"
#include "tests/support/sessions.h"

enum { MAX_OPERANDS = 16, SIMULATED_TILES = 7 };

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
    ValueInfo declared = {.name = "operand", .ranked = true, .type.dtype = dtype_named(parts[0])};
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

static void append_attribute(GString *text, char *word) {
    g_string_append_printf(text, " %s=", strsep(&word, "="));
    ck_assert_ptr_nonnull(word);
    if (*word == '{') {
        g_string_append_c(text, '[');
        for (char *rest = word + 1, *entry = strsep(&rest, ",}"); rest; entry = strsep(&rest, ",}"))
            g_string_append_printf(text, "\"%s\",", entry);
        g_string_append_c(text, ']');
    } else if (*word == '<') {
        g_autoptr(Tensor) tensor = read_tensor(g_strdelimit(word + 1, ">", ' '));
        g_autofree char *elements = tensor_as_text(tensor);
        g_string_append(text, elements);
    } else {
        g_string_append_printf(text, *word == '[' || g_ascii_isdigit(word[*word == '-']) ? "%s" : "\"%s\"", word);
    }
}

// Inputs are called x0, x1... and outputs y0, y1...
static void append_interface(GString *text, const Operands *inputs, const Operands *outputs) {
    g_string_append(text, " (");
    for (int i = 0; i < inputs->count; i++)
        if (inputs->tensors[i] && !inputs->constant[i])
            g_string_append_printf(text, "x%d: %s,", i, type_text(&inputs->tensors[i]->type).text);
    g_string_append(text, outputs->count ? ") -> (" : ") -> (y0");
    for (int i = 0; i < outputs->count; i++)
        g_string_append_printf(text, "y%d: %s,", i, type_text(&outputs->tensors[i]->type).text);
    g_string_append(text, ") {");
    for (int i = 0; i < inputs->count; i++) {
        g_autofree char *elements = inputs->constant[i] ? tensor_as_text(inputs->tensors[i]) : NULL;
        if (elements)
            g_string_append_printf(text, "x%d = %s;", i, elements);
    }
}

static const char *write_node(const char *node, const Operands *inputs, const Operands *outputs) {
    g_auto(GStrv) words = g_strsplit(node, " ", -1);
    const char *op = words[0], *colons = strstr(op, "::");
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "opset %.*s %s", colons ? (int)(colons - op) : 0, op, words[1]);
    append_interface(text, inputs, outputs);
    for (int i = 0; i < MAX(outputs->count, 1); i++)
        g_string_append_printf(text, "%sy%d", i ? ", " : "", i);
    g_string_append_printf(text, " = %s(", op);
    for (int i = 0; i < inputs->count; i++)
        g_string_append_printf(text, inputs->tensors[i] ? "x%d," : "_,", i);
    g_string_append_c(text, ')');
    for (char **word = words + 2; *word; word++)
        append_attribute(text, *word);
    return scratch_model("node.onnx", g_string_append(text, "; }")->str);
}

typedef struct {
    const char *node;
    const Operands *inputs, *outputs;
    Tensor *output_grad; // if not NULL, the first input's gradient follows the outputs
} Trial;

static Session *open_trial(const Trial *trial, const char *device, GError **error) {
    const char *path = write_node(trial->node, trial->inputs, trial->outputs);
    g_autoptr(Session) session = session_open(path, &(RunOptions){.threads = 1}, error);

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
    RunValue given[MAX_OPERANDS + 1], results[MAX_OPERANDS + 1] = {0};
    const RunValue *inputs[MAX_OPERANDS + 1] = {0};
    for (int i = 0, count = 0; i <= trial->inputs->count; i++) {
        bool is_seed = i == trial->inputs->count;
        given[i] = (RunValue){RUN_VALUE_TENSOR, is_seed ? trial->output_grad : trial->inputs->tensors[i]};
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

const char *node_model_file(const char *node, const char *inputs) {
    g_auto(Operands) operands = read_operands(inputs);
    return write_node(node, &operands, &(Operands){0});
}
