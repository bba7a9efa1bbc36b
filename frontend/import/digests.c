#include "frontend/import/digests.h"

#include "frontend/import/importer.h"
#include "ir/constant.h"

#include <string.h>

typedef struct {
    const OnnxModel *model;
    const ModelNode *node;
    Digester *digester;
    int64_t variant;
    Graph *keeper;
    const void *result;
} Digest;

static void digest_free(void *data) {
    graph_free(((Digest *)data)->keeper);
    g_free(data);
}

static guint digest_hash(gconstpointer digest) {
    return (guint)key_of_bytes(digest, offsetof(Digest, keeper)).low;
}

static gboolean digest_equal(gconstpointer a, gconstpointer b) {
    return memcmp(a, b, offsetof(Digest, keeper)) == 0;
}

static GMutex lock;
static GHashTable *digests; // Digest *, of all models

// Takes `offered` if it has a keeper. Another thread may have got there first.
static const Digest *find_or_add(const Digest *offered) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    if (!digests)
        digests = g_hash_table_new_full(digest_hash, digest_equal, digest_free, NULL);
    Digest *digest = g_hash_table_lookup(digests, offered);
    if (digest && offered->keeper)
        graph_free(offered->keeper);
    else if (offered->keeper)
        g_hash_table_add(digests, digest = g_memdup2(offered, sizeof *offered));
    return digest;
}

static gboolean is_of_model(void *digest, G_GNUC_UNUSED void *same, void *model) {
    return ((const Digest *)digest)->model == model;
}

void digests_forget(OnnxModel *model) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    if (digests)
        g_hash_table_foreach_remove(digests, is_of_model, model);
}

typedef struct {
    OnnxCall call;
    Digest *digest;
} Making;

static void make_digest(Builder *b, void *data) {
    Making *making = data;
    making->call.b = b;
    making->digest->result = making->digest->digester(&making->call, making->digest->variant, making->digest->keeper);
}

const void *node_digest(OnnxCall *c, Digester *digester, int64_t variant) {
    Digest digest = {c->state->importer->env->model, c->state->node, digester, variant};
    const Digest *found = find_or_add(&digest);
    if (found)
        return found->result;
    digest.keeper = graph_new();
    Builder *scratch = builder_new(graph_new());
    Graph *scratch_graph = scratch->graph;
    GError *error = NULL;
    bool made = build_guarded(scratch, make_digest, &(Making){*c, &digest}, &error);
    builder_free(scratch);
    graph_free(scratch_graph);
    if (made)
        return find_or_add(&digest)->result;
    graph_free(digest.keeper);
    build_throw(c->b, error);
}

Tensor *kept_tensor(Graph *keeper, Tensor *tensor) {
    tensor_freeze(tensor);
    return graph_own(keeper, tensor_ref(tensor), (GDestroyNotify)tensor_unref);
}

static const void *digest_list(OnnxCall *c, int64_t index, Graph *keeper) {
    const Onnx__AttributeProto *proto = c->state->node->attributes[index].proto;
    const char *name = attr_name_at(c, (int)index);
    if (attr_kind_at(c, (int)index) == ATTR_TEXTS) {
        TextList texts = attr_texts(c, name);
        Tensor *tensor = build_tensor(c->b, DT_STRING, DIMS(texts.count));
        for (int64_t i = 0; i < texts.count; i++)
            tensor_set_string(tensor, i, texts.at[i]);
        return kept_tensor(keeper, tensor);
    }
    bool floats = attr_kind_at(c, (int)index) == ATTR_FLOATS;
    int64_t count = floats ? (int64_t)proto->n_floats : attr_ints(c, name).count;
    Tensor *tensor = build_tensor(c->b, floats ? DT_F32 : DT_I64, DIMS(count));
    if (count > 0)
        memcpy(tensor->data, floats ? (const void *)proto->floats : proto->ints, type_bytes(&tensor->type));
    return kept_tensor(keeper, tensor);
}

Value *attr_vector(OnnxCall *c, const char *name, DType dtype) {
    const ModelAttribute *attribute = find_attribute(c, name);
    if (!attribute)
        return NULL;
    Value *vector = build_constant(c->b, (Tensor *)node_digest(c, digest_list, attribute - c->state->node->attributes));
    onnx_require(c, dtype_of(vector) == dtype, "the attribute %s is a list of %s, expected %s", name,
                 dtype_name(dtype_of(vector)), dtype_name(dtype));
    return count_of(vector) > 0 ? vector : NULL;
}
