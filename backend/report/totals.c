// Adds the ops up, by kind and by layer.
//
// Exporters name a node after the modules that it is in, as in /encoder/layer.3/attention/MatMul. Its layer is that
// path as far as the first numbered module or, with none, the outermost module that not all nodes share. Where names
// have no paths, each matmul or convolution starts a layer, and gives it its name.
#include "backend/report/report.h"

#include <string.h>

#define NO_LAYER "(outside the layers)"

static const char *text_of(const json_t *op, const char *key) {
    return json_string_value(json_object_get(op, key));
}

static char *first_node(const json_t *op) {
    const char *nodes = text_of(op, "nodes"), *comma = strstr(nodes, ", ");
    return comma ? g_strndup(nodes, comma - nodes) : g_strdup(nodes);
}

static bool has_module(const char *node) {
    return *node && strchr(node + 1, '/');
}

// The modules that all nodes with a path share, with their last slash; or NULL if hardly any node has a path.
static char *shared_path(const json_t *ops) {
    g_autofree char *shared = NULL;
    size_t with_paths = 0;
    for (size_t i = 0; i < json_array_size(ops); i++) {
        g_autofree char *node = first_node(json_array_get(ops, i));
        if (!has_module(node))
            continue;
        with_paths++;
        shared = shared ? shared : g_strdup(node);
        size_t length = 0;
        for (size_t at = 0; shared[at] && shared[at] == node[at]; at++)
            length = shared[at] == '/' ? at + 1 : length;
        shared[length] = '\0';
    }
    return with_paths * 4 >= json_array_size(ops) ? g_steal_pointer(&shared) : NULL;
}

// "layer.3", "block_3" and "3" count repeats, where "conv1" and "layer1" are only names.
static bool is_numbered(const char *begin, const char *end) {
    const char *digits = end;
    while (digits > begin && g_ascii_isdigit(digits[-1]))
        digits--;
    return digits < end && (digits == begin || strchr("._", digits[-1]));
}

static char *layer_in_path(const char *node, const char *shared) {
    if (!has_module(node))
        return g_strdup(NO_LAYER);
    const char *module = node + strlen(shared), *outermost = strchr(module, '/');
    for (const char *end = outermost; end; module = end + 1, end = strchr(module, '/'))
        if (is_numbered(module, end))
            return g_strndup(node, end - node);
    return g_strndup(node, (outermost ? outermost : strrchr(node, '/')) - node);
}

static void name_layers(json_t *ops) {
    g_autofree char *shared = shared_path(ops);
    json_auto_t *seen = json_object(), *current = json_string(NO_LAYER); // a node's gradient returns to its layer
    for (size_t i = 0; i < json_array_size(ops); i++) {
        json_t *op = json_array_get(ops, i);
        g_autofree char *node = first_node(op);
        g_autofree char *layer = shared ? layer_in_path(node, shared) : NULL;
        const char *name = text_of(op, "name");
        if (!shared && (!*node || g_str_equal(name, "Input") || g_str_equal(name, "Output")))
            layer = g_strdup(NO_LAYER);
        if (!layer && !json_object_get(seen, node)) {
            if (json_number_value(json_object_get(op, "flops")) > 0) {
                json_decref(current);
                current = json_string(node);
            }
            json_object_set(seen, node, current);
        }
        json_object_set_new(op, "layer", layer ? json_string(layer) : json_incref(json_object_get(seen, node)));
    }
}

static void name_kinds(json_t *ops) {
    for (size_t i = 0; i < json_array_size(ops); i++) {
        json_t *op = json_array_get(ops, i);
        const char *name = text_of(op, "name");
        const char *phases = g_str_has_suffix(name, SERIAL_SUFFIX) ? g_strrstr(name, " in ") : NULL;
        json_object_set_new(op, "kind", json_stringn(name, phases ? (size_t)(phases - name) : strlen(name)));
    }
}

static void add_to(json_t *sums, const char *key, const json_t *term) {
    const json_t *sum = json_object_get(sums, key);
    json_object_set_new(sums, key,
                        json_is_real(term) ? json_real(json_number_value(sum) + json_real_value(term))
                                           : json_integer(json_integer_value(sum) + json_integer_value(term)));
}

// In the order in which they first run.
static json_t *totals_by(const json_t *ops, const char *key) {
    json_t *totals = json_array();
    json_auto_t *by_name = json_object(), *one = json_integer(1);
    for (size_t i = 0; i < json_array_size(ops); i++) {
        json_t *op = json_array_get(ops, i), *total = json_object_get(by_name, text_of(op, key));
        if (!total) {
            total = json_pack("{ss s{}}", "name", text_of(op, key), "cycles");
            json_object_set(by_name, text_of(op, key), total);
            json_array_append_new(totals, total);
        }
        add_to(total, "ops", one);
        add_to(total, "flops", json_object_get(op, "flops"));
        add_to(total, "bytes_moved", json_object_get(op, "bytes_moved"));
        const char *phase;
        json_t *cycles;
        json_object_foreach(json_object_get(op, "cycles"), phase, cycles)
            add_to(json_object_get(total, "cycles"), phase, cycles);
    }
    return totals;
}

void report_totals(json_t *report) {
    json_t *ops = json_object_get(report, "ops");
    name_kinds(ops);
    name_layers(ops);
    json_object_set_new(report, "by_kind", totals_by(ops, "kind"));
    json_object_set_new(report, "by_layer", totals_by(ops, "layer"));
}
