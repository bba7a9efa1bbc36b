// DOT and JSON forms of a graph. Values go by the labels of the text form, and all text is made printable first.
#include "ir/text/text.h"

#include "ir/ops/control.h"

#include <jansson.h>
#include <stdlib.h>

static char *printable(const char *text) {
    GString *out = g_string_new(NULL);
    append_printable(out, text);
    return g_string_free(out, false);
}

// One line of a quoted label. Graphviz gives a meaning to backslashes and to HTML entities there.
static void dot_line(GString *out, const char *text) {
    if (!text || !*text)
        return;
    g_autofree char *safe = printable(text);
    for (const char *c = safe; *c; c++) {
        if (*c == '"' || *c == '\\')
            g_string_append_c(out, '\\');
        g_string_append_c(out, *c);
        if (*c == '&')
            g_string_append(out, "amp;");
    }
    g_string_append(out, "\\n");
}

static void dot_node(GString *out, const char *scope, const GPtrArray *labels, const Node *node) {
    g_string_append_printf(out, "  %sn%d [label=\"", scope, node->position);
    dot_line(out, node->inplace.name ? node->inplace.name : node->display);
    g_autoptr(GString) line = g_string_new(node_operation(node));
    if (node_fields(node))
        fields_print(node_fields(node), node->op.attrs, line);
    dot_line(out, line->str);
    for (const Value *value = node->outputs; value < node->outputs + node->op.output_count; value++) {
        g_string_printf(line, "%s: %s", label_of(labels, value), type_text(&value->type).text);
        dot_line(out, line->str);
    }
    dot_line(out, node->origin);
    dot_line(out, node->note);
    const char *style = node->op.primitive == &input_primitive      ? ", shape=ellipse"
                        : node->op.primitive == &constant_primitive ? ", color=gray, fontcolor=gray40"
                        : op_is_view(&node->op)                     ? ", style=rounded"
                                                                    : "";
    g_string_append_printf(out, "\"%s];\n", style);
}

static void dot_edges(GString *out, const char *scope, const Node *node) {
    for (int i = 0; i < node->op.input_count; i++) {
        const Value *input = node->inputs[i];
        g_string_append_printf(out, "  %sn%d -> %sn%d", scope, input->node->position, scope, node->position);
        if (node->inplace.name && node->inplace.input == i) {
            Box whole = box_whole(&input->type);
            g_string_append_printf(out, " [style=bold, label=\"modifies and aliases %s\"]", box_text(&whole).text);
        }
        g_string_append(out, ";\n");
    }
    for (int i = 0; i < node->after_count; i++)
        g_string_append_printf(out, "  %sn%d -> %sn%d [style=dashed];\n", scope, node->after[i]->position, scope,
                               node->position);
}

static void dot_output(GString *out, const char *scope, const GraphOutput *output, int index) {
    g_string_append_printf(out, "  %soutput%d [label=\"", scope, index);
    dot_line(out, output->name);
    g_string_append_printf(out, "\", shape=ellipse, peripheries=2];\n  %sn%d -> %soutput%d;\n", scope,
                           output->value->node->position, scope, index);
}

// `scope` goes before each identifier, to tell a body's nodes from those around it.
// Recurses into bodies, which nest at most MAX_CONTROL_DEPTH deep.
static void dot_graph(GString *out, const char *scope, const Graph *graph) {
    g_autoptr(GPtrArray) labels = graph_labels(graph);
    FOR_EACH_NODE (node, graph) {
        dot_node(out, scope, labels, node);
        dot_edges(out, scope, node);
        for (int i = 0; node_control(node) && i < node_control(node)->body_count; i++) {
            g_autofree char *inner = g_strdup_printf("%sn%d_%d_", scope, node->position, i);
            g_string_append_printf(out, "  subgraph cluster_%s {\n  label=\"%s\";\n", inner,
                                   i ? "else" : node_operation(node));
            dot_graph(out, inner, node_control(node)->bodies[i]);
            g_string_append_printf(out, "  }\n  %soutput0 -> %sn%d [style=dotted];\n", inner, scope, node->position);
        }
    }
    for (int i = 0; i < (int)graph->outputs->len; i++)
        dot_output(out, scope, graph_output(graph, i), i);
}

char *graph_to_dot(const Graph *graph) {
    GString *out = g_string_new("digraph model {\n  node [shape=box, fontname=monospace, fontsize=10];\n");
    dot_graph(out, "", graph);
    g_string_append(out, "}\n");
    return g_string_free(out, false);
}

// Valid UTF-8 is kept as it is, since JSON has escapes of its own. NULL gives NULL, which json_pack's o* leaves out.
static json_t *json_text(const char *text) {
    if (!text)
        return NULL;
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}

static json_t *json_integers(const int64_t *numbers, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, json_integer(numbers[i]));
    return list;
}

static json_t *json_field(const Field *field, const void *attrs) {
    const void *member = (const char *)attrs + field->offset;
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    switch (field->kind) {
    case FIELD_INT: return json_integer(*(const int64_t *)member);
    case FIELD_BOOL: return json_boolean(*(const bool *)member);
    case FIELD_DIMS: return json_integers(((const Dims *)member)->at, ((const Dims *)member)->count);
    case FIELD_ENUM: return json_text(field->enum_name(*(const int *)member));
    case FIELD_TEXT: return json_text(*(const char *const *)member);
    case FIELD_FLOAT: break;
    }
    // JSON has no number for an infinity or a NaN.
    json_t *real = json_real(*(const double *)member);
    return real ? real : json_string(g_ascii_dtostr(text, sizeof text, *(const double *)member));
}

static json_t *json_attributes(const Node *node) {
    json_t *object = json_object();
    for (const Field *field = node_fields(node); field && field->name; field++) {
        json_t *value = json_field(field, node->op.attrs);
        if (value)
            json_object_set_new(object, field->name, value);
    }
    return object;
}

static json_t *json_value(const GPtrArray *labels, const Value *value) {
    return json_pack("{s:s, s:o*, s:s, s:o, s:o*}", "id", label_of(labels, value), "name", json_text(value->name),
                     "dtype", dtype_name(dtype_of(value)), "shape", json_integers(value->type.dims, rank_of(value)),
                     "order", value->order.count ? json_integers(value->order.at, value->order.count) : NULL);
}

static json_t *json_inplace(const GPtrArray *labels, const Node *node) {
    if (!node->inplace.name)
        return NULL;
    const Value *target = node->inputs[node->inplace.input];
    Box whole = box_whole(&target->type);
    json_t *region = json_pack("{s:s, s:o, s:o}", "value", label_of(labels, target), "begin",
                               json_integers(whole.begin, whole.rank), "end", json_integers(whole.end, whole.rank));
    return json_pack("{s:o, s:O, s:o}", "variant", json_text(node->inplace.name), "modifies", region, "aliases",
                     region);
}

static json_t *json_node(const GPtrArray *labels, const Node *node) {
    json_t *inputs = json_array(), *outputs = json_array(), *after = node->after_count ? json_array() : NULL;
    for (int i = 0; i < node->op.input_count; i++)
        json_array_append_new(inputs, json_string(label_of(labels, node->inputs[i])));
    for (int i = 0; i < node->op.output_count; i++)
        json_array_append_new(outputs, json_value(labels, &node->outputs[i]));
    for (int i = 0; i < node->after_count; i++)
        json_array_append_new(after, json_string(label_of(labels, node->after[i]->outputs)));
    return json_pack("{s:s, s:o*, s:o*, s:o, s:o, s:o, s:o*, s:o*, s:o*}", "op", node_operation(node), "display",
                     json_text(node->display), "origin", json_text(node->origin), "inputs", inputs, "outputs", outputs,
                     "attributes", json_attributes(node), "inplace", json_inplace(labels, node), "after", after, "note",
                     json_text(node->note));
}

static json_t *json_output(const GPtrArray *labels, const Graph *graph, const GraphOutput *output) {
    const char *updates = output->updates >= 0 ? label_of(labels, graph_input(graph, output->updates)) : NULL;
    return json_pack("{s:o*, s:s, s:s*}", "name", json_text(output->name), "value", label_of(labels, output->value),
                     "updates", updates);
}

// Recurses into bodies, which nest at most MAX_CONTROL_DEPTH deep.
static json_t *json_graph(const Graph *graph) {
    g_autoptr(GPtrArray) labels = graph_labels(graph);
    json_t *inputs = json_array(), *nodes = json_array(), *outputs = json_array();
    for (guint i = 0; i < graph->inputs->len; i++)
        json_array_append_new(inputs, json_string(label_of(labels, graph_input(graph, (int)i))));
    FOR_EACH_NODE (node, graph) {
        json_t *entry = json_node(labels, node);
        const ControlAttrs *control = node_control(node);
        if (control)
            json_object_set_new(entry, "bodies",
                                json_pack("[o, o*]", json_graph(control->bodies[0]),
                                          control->bodies[1] ? json_graph(control->bodies[1]) : NULL));
        json_array_append_new(nodes, entry);
    }
    for (guint i = 0; i < graph->outputs->len; i++)
        json_array_append_new(outputs, json_output(labels, graph, graph_output(graph, (int)i)));
    return json_pack("{s:o, s:o, s:o}", "inputs", inputs, "nodes", nodes, "outputs", outputs);
}

char *graph_to_json(const Graph *graph) {
    json_t *root = json_graph(graph);
    char *dumped = json_dumps(root, JSON_INDENT(1) | JSON_ENSURE_ASCII), *text = g_strconcat(dumped, "\n", NULL);
    free(dumped);
    json_decref(root);
    return text;
}
