#include "frontend/model/annotations.h"

#include <math.h>

static const Onnx__AttributeProto *find(const ModelNode *node, const char *name) {
    for (int i = 0; i < node->attribute_count; i++)
        if (g_str_equal(node->attributes[i].name, name))
            return node->attributes[i].proto;
    return NULL;
}

// Leaves `number` alone if the node has no such attribute.
static bool read_number(const ModelNode *node, const char *name, int highest, int *number, GError **error) {
    const Onnx__AttributeProto *proto = find(node, name);
    if (!proto)
        return true;
    if (proto->type != ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT || proto->i < 0 || proto->i > highest)
        return fail(error, "node %s: %s must be a whole number from 0 to %d", node->name, name, highest);
    *number = (int)proto->i;
    return true;
}

static bool read_partials(const ModelNode *node, DType *partials, GError **error) {
    const Onnx__AttributeProto *proto = find(node, "__partials_type");
    if (!proto)
        return true;
    g_autofree char *text = proto->s.len ? g_ascii_strdown((const char *)proto->s.data, (gssize)proto->s.len) : NULL;
    *partials = g_strcmp0(text, "half") == 0 ? DT_F16 : g_strcmp0(text, "float") == 0 ? DT_F32 : DT_NONE;
    return *partials || fail(error, "node %s: __partials_type must be \"HALF\" or \"FLOAT\"", node->name);
}

// PopART's priorities are floats, of which those above 0 are taken.
static bool read_priorities(const ModelNode *node, Graph *owner, GHashTable **table, GError **error) {
    const Onnx__AttributeProto *names = find(node, "__inplace_op_names"),
                               *values = find(node, "__inplace_op_priorities");
    if (!names && !values)
        return true;
    if (!names || !values || names->n_strings != values->n_floats)
        return fail(error, "node %s: __inplace_op_names and __inplace_op_priorities must be lists of one length",
                    node->name);
    *table = graph_own(owner, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                       (GDestroyNotify)g_hash_table_unref);
    for (size_t i = 0; i < names->n_strings; i++) {
        int priority = values->floats[i] > 0 ? (int)ceilf(fminf(values->floats[i], 1e9F)) : 0;
        if (names->strings[i].len > 0)
            g_hash_table_insert(*table, g_strndup((const char *)names->strings[i].data, names->strings[i].len),
                                GINT_TO_POINTER(priority));
    }
    return true;
}

static bool is_annotated(const ModelNode *node) {
    for (int i = 0; i < node->attribute_count; i++)
        if (g_str_has_prefix(node->attributes[i].name, "__"))
            return true;
    return false;
}

static Annotation *read_annotation(const ModelNode *node, Graph *owner, GError **error) {
    Annotation *a = graph_alloc(owner, sizeof *a);
    int recomputation = RECOMPUTE_IF_NEEDED;
    a->chip = a->pipeline_stage = -1;
    bool read = read_number(node, "__ipu_number", UINT16_MAX, &a->chip, error) &&
                read_number(node, "__pipeline_stage", UINT16_MAX, &a->pipeline_stage, error) &&
                read_number(node, "__recompute_output_in_backward_pass", RECOMPUTE_ALWAYS, &recomputation, error) &&
                read_partials(node, &a->partials, error) && read_priorities(node, owner, &a->inplace_priorities, error);
    a->recomputation = recomputation;
    return read ? a : NULL;
}

bool model_annotations(const OnnxModel *model, Graph *owner, GHashTable **annotations, GError **error) {
    *annotations = NULL;
    for (guint i = 0; i < model->graphs->len; i++) {
        const ModelGraph *graph = model->graphs->pdata[i];
        for (int position = 0; position < (int)graph->nodes->len; position++) {
            const ModelNode *node = model_node(graph, position);
            if (!is_annotated(node))
                continue;
            Annotation *annotation = read_annotation(node, owner, error);
            if (!annotation)
                return false;
            if (!*annotations)
                *annotations = graph_own(owner, g_hash_table_new(NULL, NULL), (GDestroyNotify)g_hash_table_unref);
            g_hash_table_insert(*annotations, (void *)node->name, annotation);
        }
    }
    return true;
}
