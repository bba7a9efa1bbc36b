#include "ir/constant.h"

#include "ir/support/hash.h"

#include <string.h>

enum { TRANSIENT = 1 }; // a bit of a key's high half

bool key_is_transient(Key key) {
    return key.high & TRANSIENT;
}

Key key_inherit(Key key, Key source) {
    return (Key){key.low, key.high | (source.high & TRANSIENT)};
}

Key key_of_bytes(const void *bytes, size_t size) {
    XXH128_hash_t hash = hash_128(bytes, size);
    return (Key){hash.low64, hash.high64 & ~(uint64_t)TRANSIENT};
}

Key key_derive(Key key, const void *bytes, size_t size) {
    Key both[] = {key, key_of_bytes(bytes, size)};
    return key_inherit(key_of_bytes(both, sizeof both), key);
}

guint key_hash(gconstpointer key) {
    return (guint)((const Key *)key)->low;
}

gboolean key_equal(gconstpointer a, gconstpointer b) {
    return memcmp(a, b, sizeof(Key)) == 0;
}

// What tells this process's serial numbers from another's.
static uint64_t process_salt(void) {
    static gsize salt;
    if (g_once_init_enter(&salt)) {
        g_autoptr(GRand) random = g_rand_new();
        g_once_init_leave(&salt, (gsize)g_rand_int(random) << 32 | g_rand_int(random) | TRANSIENT);
    }
    return salt;
}

Key key_unique(void) {
    static _Atomic uint64_t count;
    return (Key){++count, ~process_salt() | TRANSIENT};
}

Key aligned_key(Key bytes, const Type *type) {
    Type clean = type_make(type->dtype, type_dims(type));
    return key_derive(bytes, &clean, sizeof clean);
}

Key tensor_key(const Tensor *tensor) {
    if (tensor->key.low || tensor->key.high)
        return tensor->key;
    if (type_count(&tensor->type) > EAGER_LIMIT)
        return (Key){tensor->serial, process_salt()};
    return key_derive(key_of_bytes(&tensor->type, sizeof tensor->type), tensor->data, type_bytes(&tensor->type));
}

void tensor_freeze(Tensor *tensor) {
    tensor->key = tensor_key(tensor);
}

// The node that computes a known value, or NULL if its tensor is at hand.
static const Node *source_of(const Value *value) {
    const Node *node = value->node;
    if (node->tensor)
        return NULL;
    return node->lazy ? node->lazy : node;
}

// A computed value: a view of a tensor, and how many more times it will be read.
typedef struct {
    const Value *value;
    Tensor *tensor;
    View view;
    int unread;
    bool expanded, listed;
} Entry;

static void entry_free(void *data) {
    tensor_unref(((Entry *)data)->tensor);
    g_free(data);
}

static Entry *entry_for(GHashTable *entries, const Value *value) {
    Entry *entry = g_hash_table_lookup(entries, value);
    if (!entry) {
        entry = g_new0(Entry, 1);
        entry->value = value;
        g_hash_table_insert(entries, (void *)value, entry);
    }
    return entry;
}

// Lists what must be computed for `value`, operands first. The stack is explicit: a chain of recipes may be very long.
static GPtrArray *list_needs(GHashTable *entries, const Value *value) {
    GPtrArray *needs = g_ptr_array_new();
    g_autoptr(GPtrArray) stack = g_ptr_array_new();
    g_ptr_array_add(stack, entry_for(entries, value));
    while (stack->len > 0) {
        Entry *entry = g_ptr_array_index(stack, stack->len - 1);
        if (entry->expanded) {
            g_ptr_array_set_size(stack, (int)stack->len - 1);
            if (!entry->listed)
                g_ptr_array_add(needs, entry);
            entry->listed = true;
            continue;
        }
        entry->expanded = true;
        const Node *source = source_of(entry->value);
        for (int i = 0; i < source->op.input_count; i++) {
            if (!source_of(source->inputs[i]))
                continue;
            Entry *operand = entry_for(entries, source->inputs[i]);
            operand->unread++;
            if (!operand->expanded)
                g_ptr_array_add(stack, operand);
        }
    }
    return needs;
}

static bool restride_entry(Entry *entry, const Op *op, const View *operand, Tensor *tensor) {
    int64_t offset = 0;
    entry->view = *operand;
    if (!op->primitive->restride(op, &entry->view, &offset))
        return false;
    entry->view.data += offset;
    entry->tensor = tensor_ref(tensor);
    return true;
}

// `views` holds the operands, and has room for the results. `first` is the tensor behind the first operand.
static bool evaluate_entry(Entry *entry, const Node *source, View *views, Tensor *first, GError **error) {
    const Op *op = &source->op;
    if (op_is_view(op) && restride_entry(entry, op, views, first))
        return true;
    g_autoptr(GPtrArray) results = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    for (int i = 0; i < op->output_count; i++) {
        Tensor *result = tensor_new(&source->outputs[i].type, error);
        if (!result)
            return false;
        g_ptr_array_add(results, result);
        views[op->input_count + i] = tensor_view(result);
    }
    if (!op_evaluate(op, views, views + op->input_count, error))
        return false;
    // A lazy form has one output, as does the constant that stands for it.
    entry->tensor = tensor_ref(g_ptr_array_index(results, entry->value - entry->value->node->outputs));
    entry->view = tensor_view(entry->tensor);
    return true;
}

// An operand that has its tensor needs no entry, so `entries` may be NULL if all do.
static bool compute_entry(GHashTable *entries, Entry *entry, GError **error) {
    const Node *source = source_of(entry->value);
    Value *const *inputs = source->inputs;
    g_autofree View *views = g_new(View, source->op.input_count + source->op.output_count);
    for (int i = 0; i < source->op.input_count; i++)
        views[i] = source_of(inputs[i]) ? entry_for(entries, inputs[i])->view : tensor_view(inputs[i]->node->tensor);
    Tensor *first = source_of(inputs[0]) ? entry_for(entries, inputs[0])->tensor : inputs[0]->node->tensor;
    if (!evaluate_entry(entry, source, views, first, error))
        return false;
    for (int i = 0; i < source->op.input_count; i++) {
        Entry *operand = source_of(inputs[i]) ? entry_for(entries, inputs[i]) : NULL;
        if (operand && --operand->unread == 0)
            g_clear_pointer(&operand->tensor, tensor_unref);
    }
    return true;
}

static bool reads_only_tensors(const Node *source) {
    for (int i = 0; i < source->op.input_count; i++)
        if (source_of(source->inputs[i]))
            return false;
    return true;
}

static bool compute_with_needs(Entry *result, GError **error) {
    g_autoptr(GHashTable) entries = g_hash_table_new_full(NULL, NULL, NULL, entry_free);
    g_autoptr(GPtrArray) needs = list_needs(entries, result->value);
    for (guint i = 0; i + 1 < needs->len; i++) // the last is the result itself
        if (!compute_entry(entries, g_ptr_array_index(needs, i), error))
            return false;
    return compute_entry(entries, result, error);
}

Tensor *constant_view(const Value *value, View *view, GError **error) {
    g_assert(value->is_constant);
    if (value->node->tensor) {
        *view = tensor_view(value->node->tensor);
        return tensor_ref(value->node->tensor);
    }
    Entry result = {value};
    if (!(reads_only_tensors(source_of(value)) ? compute_entry(NULL, &result, error)
                                               : compute_with_needs(&result, error)))
        return NULL;
    *view = result.view;
    return result.tensor;
}

Tensor *constant_bytes(const Value *value, View *view, GError **error) {
    g_autoptr(GPtrArray) views = g_ptr_array_new();
    const Node *source = source_of(value);
    for (; source && op_is_view(&source->op); source = source_of(source->inputs[0]))
        g_ptr_array_add(views, (void *)&source->op);
    Tensor *bytes = aligned_source(source);
    if (!bytes)
        return constant_view(value, view, error);
    int64_t offset = 0;
    *view = view_dense(&source->outputs->type, bytes->data);
    for (guint i = views->len; i-- > 0;) {
        const Op *op = g_ptr_array_index(views, i);
        if (!op->primitive->restride(op, view, &offset))
            return constant_view(value, view, error);
    }
    view->data += offset;
    return tensor_ref(bytes);
}

Tensor *constant_tensor(const Value *value, GError **error) {
    View view;
    g_autoptr(Tensor) tensor = constant_view(value, &view, error);
    if (!tensor)
        return NULL;
    if (!view_is_dense(&view) || type_count(&view.type) != type_count(&tensor->type) || type_count(&view.type) == 0)
        return tensor_from_view(&view, error);
    return tensor_reshaped(tensor, &view.type, error);
}

bool constant_scalar(const Value *value, double *number) {
    if (!value->is_constant || !(dtype_kind(dtype_of(value)) & (KIND_NUMBER | KIND_BOOL)))
        return false;
    const Tensor *tensor = view_root((Value *)value)->node->tensor;
    if (!tensor || type_count(&tensor->type) != 1)
        return false;
    *number = tensor_double(tensor, 0);
    return true;
}
