// Labels and quoting. Names come from models, so any bytes may be in them.
#include "ir/text/text.h"

#include "ir/ops/control.h"
#include "ir/ops/map.h"

#include <string.h>

const Field map_fields[] = {ENUM_FIELD(MapAttrs, to, dtype_enum_name), {NULL}};

const char *node_operation(const Node *node) {
    if (node->op.primitive == &map_primitive)
        return scalar_op_name(((const MapAttrs *)node->op.attrs)->op);
    return node->op.primitive->name;
}

const Field *node_fields(const Node *node) {
    if (node_control(node))
        return node->op.primitive == &counted_loop_primitive ? counted_loop_fields : NULL;
    return node->op.primitive == &map_primitive ? map_fields : node->op.primitive->fields;
}

bool is_word_character(char c) {
    return g_ascii_isalnum(c) || (c && strchr("_./", c));
}

static void append_escaped(GString *out, const char *text, const char *special) {
    while (*text) {
        gunichar c = g_utf8_get_char_validated(text, -1);
        bool printable = g_unichar_validate(c) && (c == ' ' || (g_unichar_isgraph(c) && !g_unichar_isspace(c)));
        if (!printable) {
            g_string_append_printf(out, "\\x%02x", (unsigned char)*text++);
            continue;
        }
        if (strchr(special, *text))
            g_string_append_c(out, '\\');
        g_string_append_unichar(out, c);
        text = g_utf8_next_char(text);
    }
}

void append_printable(GString *out, const char *text) {
    append_escaped(out, text, "");
}

void append_quoted(GString *out, const char *text) {
    g_string_append_c(out, '"');
    append_escaped(out, text, "\"\\");
    g_string_append_c(out, '"');
}

void append_name(GString *out, const char *text) {
    const char *end = text;
    while (is_word_character(*end))
        end++;
    if (end > text && !*end && !g_ascii_isdigit(*text))
        g_string_append(out, text);
    else
        append_quoted(out, text);
}

static GString *plain_label(const Value *value) {
    GString *label = g_string_new("%");
    if (value->name)
        append_name(label, value->name);
    else
        g_string_append_printf(label, "%d", value->id);
    return label;
}

const char *value_label(Graph *graph, const Value *value) {
    g_autoptr(GString) label = plain_label(value);
    return graph_printf(graph, "%s", label->str);
}

static char *unique_label(const Value *value, GHashTable *uses) {
    GString *label = plain_label(value);
    if (value->name) {
        int use = GPOINTER_TO_INT(g_hash_table_lookup(uses, value->name)) + 1;
        g_hash_table_insert(uses, (char *)value->name, GINT_TO_POINTER(use));
        if (use > 1)
            g_string_append_printf(label, "~%d", use);
    }
    return g_string_free(label, false);
}

GPtrArray *graph_labels(const Graph *graph) {
    GPtrArray *labels = g_ptr_array_new_full(graph->value_count, g_free);
    g_ptr_array_set_size(labels, graph->value_count);
    g_autoptr(GHashTable) uses = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH_NODE (node, graph)
        for (const Value *value = node->outputs; value < node->outputs + node->op.output_count; value++)
            labels->pdata[value->id] = unique_label(value, uses);
    return labels;
}
