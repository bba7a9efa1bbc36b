#include "frontend/model/model.h"

#include "frontend/model/proto.h"

#include <inttypes.h>
#include <string.h>

static bool is_default_domain(const char *domain) {
    return !*text_or_empty(domain) || strcmp(domain, "ai.onnx") == 0;
}

int64_t model_opset(const OnnxModel *model) {
    int64_t version = 0;
    for (size_t i = 0; i < model->proto->n_opset_import; i++)
        if (is_default_domain(model->proto->opset_import[i]->domain))
            version = model->proto->opset_import[i]->version;
    return version;
}

static void count_parameters(const Onnx__TensorProto *proto, ModelSummary *summary) {
    Type type;
    if (proto && type_from_proto(proto->data_type, proto->dims, proto->n_dims, &type, NULL)) {
        summary->parameters += type_count(&type);
        summary->parameter_bytes += packed_bytes(&type);
    }
}

static char *text_of_bytes(ProtobufCBinaryData bytes) {
    return g_strndup(bytes.len ? (const char *)bytes.data : "", bytes.len);
}

static char **list_properties(const Tessera__Model *proto) {
    g_autofree char *domain = text_of_bytes(proto->domain), *doc_string = text_of_bytes(proto->doc_string);
    g_autofree char *version = g_strdup_printf("%" PRId64, proto->model_version);
    const char *properties[][2] = {{"producer_name", proto->producer_name},
                                   {"producer_version", proto->producer_version},
                                   {"domain", domain},
                                   {"model_version", version},
                                   {"doc_string", doc_string},
                                   {"graph_name", proto->graph->name},
                                   {"graph_doc_string", proto->graph->doc_string}};
    g_autoptr(GStrvBuilder) list = g_strv_builder_new();
    for (size_t i = 0; i < G_N_ELEMENTS(properties); i++)
        g_strv_builder_add_many(list, properties[i][0], text_or_empty(properties[i][1]), NULL);
    return g_strv_builder_end(list);
}

static char **list_metadata(const Tessera__Model *proto) {
    char **list = g_new0(char *, 2 * proto->n_metadata_props + 1);
    for (size_t i = 0; i < proto->n_metadata_props; i++) {
        list[2 * i] = text_of_bytes(proto->metadata_props[i]->key);
        list[2 * i + 1] = text_of_bytes(proto->metadata_props[i]->value);
    }
    return list;
}

ModelSummary model_summarise(const OnnxModel *model) {
    const Tessera__Model *proto = model->proto;
    GString *opsets = g_string_new(NULL);
    for (size_t i = 0; i < proto->n_opset_import; i++) {
        const Onnx__OperatorSetIdProto *import = proto->opset_import[i];
        g_string_append_printf(opsets, "%s%s %" PRId64, i ? ", " : "",
                               is_default_domain(import->domain) ? "ai.onnx" : import->domain, import->version);
    }
    ModelSummary summary = {g_strstrip(g_strdup_printf("%s %s", text_or_empty(proto->producer_name),
                                                       text_or_empty(proto->producer_version))),
                            g_string_free(opsets, false), .properties = list_properties(proto),
                            .metadata = list_metadata(proto)};
    for (guint i = 0; i < model->graphs->len; i++)
        summary.nodes += ((const ModelGraph *)g_ptr_array_index(model->graphs, i))->nodes->len;
    for (Slot slot = 0; slot < (Slot)model->values->len; slot++) {
        const ModelValue *value = model_value(model, slot);
        count_parameters(value->sparse_initializer ? value->sparse_initializer->values : value->initializer, &summary);
    }
    return summary;
}

ModelSummary model_summary_copy(const ModelSummary *summary) {
    ModelSummary copy = *summary;
    copy.producer = g_strdup(summary->producer);
    copy.opsets = g_strdup(summary->opsets);
    copy.properties = g_strdupv(summary->properties);
    copy.metadata = g_strdupv(summary->metadata);
    return copy;
}

void model_summary_clear(ModelSummary *summary) {
    g_clear_pointer(&summary->producer, g_free);
    g_clear_pointer(&summary->opsets, g_free);
    g_clear_pointer(&summary->properties, g_strfreev);
    g_clear_pointer(&summary->metadata, g_strfreev);
}

static guint hash_use(gconstpointer use) {
    return g_str_hash(((const UsedOp *)use)->name) + ((const UsedOp *)use)->opset;
}

static int compare_uses(gconstpointer left, gconstpointer right) {
    const UsedOp *a = left, *b = right;
    int by_name = strcmp(a->name, b->name);
    return by_name ? by_name : a->opset - b->opset;
}

static gboolean same_use(gconstpointer left, gconstpointer right) {
    return compare_uses(left, right) == 0;
}

static void count_uses(const ModelGraph *graph, const uint8_t *needed, GHashTable *uses) {
    for (int position = 0; position < (int)graph->nodes->len; position++) {
        const ModelNode *node = model_node(graph, position);
        if (needed && !node_set_has(needed, node))
            continue;
        UsedOp key = {node->op_name, node->opset, 0, node->op}, *use = g_hash_table_lookup(uses, &key);
        if (!use)
            g_hash_table_add(uses, use = g_memdup2(&key, sizeof key));
        use->count++;
        for (int i = 0; i < node->attribute_count; i++)
            if (node->attributes[i].graph)
                count_uses(node->attributes[i].graph, NULL, uses);
    }
}

GArray *model_used_ops(const OnnxModel *model, const GArray *outputs) {
    g_autofree uint8_t *needed = outputs ? nodes_needed(model, model->graph, outputs, NULL) : NULL;
    g_autoptr(GHashTable) uses = g_hash_table_new_full(hash_use, same_use, g_free, NULL);
    count_uses(model->graph, needed, uses);
    GArray *list = g_array_new(false, false, sizeof(UsedOp));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, uses);
    for (void *use; g_hash_table_iter_next(&iterator, &use, NULL);)
        g_array_append_vals(list, use, 1);
    g_array_sort(list, compare_uses);
    return list;
}

bool model_check_ops(const OnnxModel *model, const GArray *outputs, GError **error) {
    g_autoptr(GArray) uses = model_used_ops(model, outputs);
    g_autoptr(GString) missing = g_string_new(NULL);
    bool any_custom = false;
    for (guint i = 0; i < uses->len; i++) {
        const UsedOp *use = &g_array_index(uses, UsedOp, i);
        if (use->op)
            continue;
        g_string_append_printf(missing, "%s%s (opset %d, %d node%s)", missing->len ? ", " : "", use->name, use->opset,
                               use->count, use->count == 1 ? "" : "s");
        any_custom |= strstr(use->name, "::") && !g_str_has_prefix(use->name, "ai.onnx");
    }
    return missing->len == 0 || fail(error, "it uses ops that are not supported: %s%s", missing->str,
                                     any_custom ? "; custom ops are loaded with --plugin" : "");
}
