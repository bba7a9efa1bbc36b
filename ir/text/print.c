// Prints a graph: a line for each node, then one for each output. parse.c reads it back.
#include "ir/text/text.h"

#include "ir/constant.h"
#include "ir/ops/control.h"

enum { MAX_INLINE_ELEMENTS = 32 };

static void print_float(GString *out, DType dtype, double number) {
    g_string_append(out, float_text(dtype, number, 6).text);
}

static void print_element(GString *out, DType dtype, const char *element) {
    Scalar value = scalar_load(dtype, element);
    switch (dtype_kind(dtype)) {
    case KIND_FLOAT: print_float(out, dtype, value.f); break;
    case KIND_SIGNED: g_string_append_printf(out, "%" G_GINT64_FORMAT, value.i); break;
    case KIND_STRING: append_quoted(out, string_text((uint32_t)value.u)); break;
    default: g_string_append_printf(out, "%" G_GUINT64_FORMAT, value.u);
    }
}

static bool print_elements(GString *out, const Value *value) {
    g_autoptr(Tensor) tensor = constant_tensor(value, NULL);
    if (!tensor)
        return false;
    g_string_append(out, rank_of(value) ? " [" : " ");
    for (int64_t i = 0; i < count_of(value); i++) {
        g_string_append(out, i ? ", " : "");
        print_element(out, dtype_of(value), (char *)tensor->data + i * dtype_size(dtype_of(value)));
    }
    g_string_append(out, rank_of(value) ? "]" : "");
    return true;
}

// A constant that is too large to print is not computed either.
static void print_contents(GString *out, const Value *value, int64_t most_elements) {
    bool small = count_of(value) <= most_elements && dtype_kind(dtype_of(value)) != KIND_COMPLEX;
    double number;
    if (count_of(value) > 1 && dtype_is_float(dtype_of(value)) && constant_scalar(value, &number)) {
        g_string_append_c(out, ' ');
        print_float(out, dtype_of(value), number);
    } else if (!small || !print_elements(out, value)) {
        g_string_append(out, " elided");
    }
}

static void print_results(GString *out, const GPtrArray *labels, const Node *node) {
    for (int i = 0; i < node->op.output_count; i++) {
        const Value *value = &node->outputs[i];
        g_string_append_printf(out, "%s%s: %s", i ? ", " : "", label_of(labels, value), type_text(&value->type).text);
        if (value->order.count)
            g_string_append_printf(out, " order %s", dims_text(value->order).text);
    }
}

static void print_operands(GString *out, const GPtrArray *labels, const Node *node) {
    g_string_append_c(out, '(');
    for (int i = 0; i < node->op.input_count; i++)
        g_string_append_printf(out, "%s%s", i ? ", " : "", label_of(labels, node->inputs[i]));
    g_string_append_c(out, ')');
    if (node_fields(node))
        fields_print(node_fields(node), node->op.attrs, out);
}

static void print_inplace(GString *out, const GPtrArray *labels, const Node *node) {
    const Value *target = node->inputs[node->inplace.input];
    Box whole = box_whole(&target->type);
    g_autofree char *region = g_strconcat(label_of(labels, target), box_text(&whole).text, NULL);
    g_string_append(out, " inplace ");
    append_name(out, node->inplace.name);
    g_string_append_printf(out, " modifies %s aliases %s", region, region);
}

static void print_annotations(GString *out, const GPtrArray *labels, const Node *node) {
    if (node->display) {
        g_string_append(out, " as ");
        append_name(out, node->display);
    }
    if (node->origin) {
        g_string_append(out, " from ");
        append_quoted(out, node->origin);
    }
    if (node->inplace.name)
        print_inplace(out, labels, node);
    for (int i = 0; i < node->after_count; i++)
        g_string_append_printf(out, "%s%s", i ? ", " : " after ", label_of(labels, node->after[i]->outputs));
    if (node->note) {
        g_string_append(out, " note ");
        append_quoted(out, node->note);
    }
}

static char *print_graph(const Graph *graph, int64_t most_elements);

// Recurses into bodies, which nest at most MAX_CONTROL_DEPTH deep.
static void print_bodies(GString *out, const ControlAttrs *control, int64_t most_elements) {
    for (int i = 0; i < control->body_count; i++) {
        g_autofree char *text = print_graph(control->bodies[i], most_elements);
        g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
        g_string_append(out, i ? " else {\n" : " {\n");
        for (char **line = lines; *line && **line; line++)
            g_string_append_printf(out, "    %s\n", *line);
        g_string_append_c(out, '}');
    }
}

static void print_node(GString *out, const GPtrArray *labels, const Node *node, int64_t most_elements) {
    print_results(out, labels, node);
    g_string_append_printf(out, " = %s", node_operation(node));
    if (node->op.primitive == &constant_primitive)
        print_contents(out, node->outputs, most_elements);
    else if (node->op.primitive != &input_primitive)
        print_operands(out, labels, node);
    if (node_control(node))
        print_bodies(out, node_control(node), most_elements);
    print_annotations(out, labels, node);
    g_string_append_c(out, '\n');
}

static void print_output(GString *out, const GPtrArray *labels, const Graph *graph, const GraphOutput *output) {
    g_string_append_printf(out, "output %s", label_of(labels, output->value));
    if (output->name && g_strcmp0(output->name, output->value->name) != 0) {
        g_string_append(out, " as ");
        append_name(out, output->name);
    }
    if (output->updates >= 0)
        g_string_append_printf(out, " updates %s", label_of(labels, graph_input(graph, output->updates)));
    g_string_append_c(out, '\n');
}

static char *print_graph(const Graph *graph, int64_t most_elements) {
    g_autoptr(GPtrArray) labels = graph_labels(graph);
    GString *out = g_string_new(NULL);
    // Inputs go first, because the order of their lines is the order in which a caller binds them.
    for (guint i = 0; i < graph->inputs->len; i++)
        print_node(out, labels, graph_input(graph, (int)i)->node, most_elements);
    FOR_EACH_NODE (node, graph)
        if (node->op.primitive != &input_primitive)
            print_node(out, labels, node, most_elements);
    for (guint i = 0; i < graph->outputs->len; i++)
        print_output(out, labels, graph, graph_output(graph, (int)i));
    return g_string_free(out, false);
}

char *graph_to_text(const Graph *graph) {
    return print_graph(graph, MAX_INLINE_ELEMENTS);
}

char *graph_to_text_with_weights(const Graph *graph) {
    return print_graph(graph, INT64_MAX);
}
