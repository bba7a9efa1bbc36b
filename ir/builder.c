// Every node passes through `settle`, which decides what it becomes: an earlier equal node, a constant, or itself.
#include "ir/builder.h"

#include "ir/constant.h"
#include "ir/ops/dequantize.h"
#include "ir/ops/views.h"

#include <inttypes.h>
#include <string.h>

// In elements. Results up to EAGER_LIMIT are computed at once and named by their contents. Larger ones become
// recipes, as long as they are no bigger than FOLD_LIMIT or twice what they are made from: the rest would bloat the
// executable, and are left to run time. A broadcast past SPREAD_LIMIT stays a view for the same reason.
enum { SPREAD_LIMIT = 16, FOLD_LIMIT = 1 << 22 };
// A view of a constant that is longer than this is not read again, but named after its source.
enum { RENAME_LIMIT = 64 };
#define SCRATCH_LIMIT ((int64_t)4 << 30)

static guint node_hash(gconstpointer data) {
    const Node *node = data;
    if (node->outputs[0].is_constant)
        return key_hash(&node->outputs[0].key);
    guint hash = g_direct_hash(node->op.primitive) + fields_hash(node->op.primitive->fields, node->op.attrs);
    for (int i = 0; i < node->op.input_count; i++)
        hash = hash * 1000003U + (guint)node->inputs[i]->id;
    return hash;
}

static gboolean node_equal(gconstpointer first, gconstpointer second) {
    const Node *a = first, *b = second;
    if (a->outputs[0].is_constant || b->outputs[0].is_constant)
        return a->outputs[0].is_constant == b->outputs[0].is_constant &&
               key_equal(&a->outputs[0].key, &b->outputs[0].key);
    return op_equal(&a->op, &b->op) && memcmp(a->inputs, b->inputs, a->op.input_count * sizeof(Value *)) == 0;
}

Builder *builder_new(Graph *graph) {
    Builder *b = g_new0(Builder, 1);
    *b = (Builder){.graph = graph,
                   .folds = true,
                   .merges = true,
                   .canonical = graph->nodes->len == 0,
                   .seen = g_hash_table_new(node_hash, node_equal),
                   .key_bytes = g_byte_array_new()};
    return b;
}

void builder_free(Builder *b) {
    if (!b)
        return;
    g_hash_table_unref(b->seen);
    g_byte_array_unref(b->key_bytes);
    g_free(b);
}

bool build_guarded(Builder *b, void (*build)(Builder *b, void *data), void *data, GError **error) {
    jmp_buf escape, *outer = b->escape;
    b->escape = &escape;
    if (setjmp(escape) != 0) {
        b->escape = outer;
        g_propagate_error(error, g_steal_pointer(&b->error));
        return false;
    }
    build(b, data);
    b->escape = outer;
    return true;
}

void build_throw(Builder *b, GError *error) {
    if (!b->escape)
        g_error("building failed outside build_guarded: %s", error->message);
    b->error = error;
    longjmp(*b->escape, 1);
}

void build_fail(Builder *b, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    GError *error = g_error_new_valist(TESSERA_ERROR, ERROR_REFUSED, format, arguments);
    va_end(arguments);
    build_throw(b, error);
}

void *build_alloc(Builder *b, int64_t count, size_t size) {
    int64_t bytes;
    if (count < 0 || __builtin_mul_overflow(count, size, &bytes) || bytes > SCRATCH_LIMIT)
        build_fail(b, "a table of %" PRId64 " entries is too large: the limit is 4 GiB", count);
    if (bytes < 1 << 20)
        return graph_alloc(b->graph, bytes);
    GError *error = NULL;
    GBytes *memory = bytes_allocate(bytes, &error);
    if (!memory)
        build_throw(b, error);
    return (void *)g_bytes_get_data(graph_own(b->graph, memory, (GDestroyNotify)g_bytes_unref), NULL);
}

static Tensor *own_tensor(Builder *b, Tensor *tensor, GError *error) {
    if (!tensor)
        build_throw(b, error);
    return graph_own(b->graph, tensor, (GDestroyNotify)tensor_unref);
}

static Node *find_equal(Builder *b, const Node *node) {
    for (; b->unlisted > 0; b->unlisted--) {
        Node *kept = graph_node(b->graph, b->unlisted - 1);
        if (kept->op.primitive != &input_primitive && kept->op.output_count > 0)
            g_hash_table_add(b->seen, kept);
    }
    return g_hash_table_lookup(b->seen, node);
}

// Appends the node, unless it merges with `earlier`, an equal one or NULL, which it then returns.
static Node *append_or_merge(Builder *b, Node *node, Node *earlier) {
    if (earlier && b->merges)
        return earlier;
    b->canonical &= !earlier;
    if (!earlier && node->op.output_count > 0)
        g_hash_table_add(b->seen, node);
    graph_append(b->graph, node);
    return node;
}

static Node *insert(Builder *b, Node *node) {
    return append_or_merge(b, node, node->op.output_count > 0 ? find_equal(b, node) : NULL);
}

static Node *new_leaf(Builder *b, const Primitive *primitive, const Type *type) {
    Node *node = graph_new_node(b->graph, &(Op){primitive, NULL, 0, 1}, NULL, type);
    node->origin = b->origin;
    node->outputs[0].is_constant = primitive == &constant_primitive;
    return node;
}

// Most constants have been seen before, so the search comes before a node is made.
static Value *keyed_constant(Builder *b, Tensor *tensor, Key key) {
    Node *earlier = find_equal(b, &(Node){.outputs = &(Value){.is_constant = true, .key = key}});
    if (earlier && b->merges)
        return earlier->outputs;
    Node *node = new_leaf(b, &constant_primitive, &tensor->type);
    node->tensor = own_tensor(b, tensor_ref(tensor), NULL);
    node->outputs[0].key = key;
    return append_or_merge(b, node, earlier)->outputs;
}

Value *build_constant(Builder *b, Tensor *tensor) {
    return keyed_constant(b, tensor, tensor_key(tensor));
}

static bool reads_only_known(const Node *node) {
    for (int i = 0; i < node->op.input_count; i++)
        if (!node->inputs[i]->is_constant)
            return false;
    return node->op.input_count > 0;
}

// The outputs' keys follow from the op and the inputs' keys.
static void derive_keys(Builder *b, Node *node) {
    if (node->op.primitive == &align_primitive) {
        node->outputs->key = aligned_key(node->inputs[0]->key, &node->outputs->type);
        return;
    }
    GByteArray *bytes = g_byte_array_set_size(b->key_bytes, 0);
    g_byte_array_append(bytes, (const guint8 *)node->op.primitive->name, strlen(node->op.primitive->name) + 1);
    fields_serialize(node->op.primitive->fields, node->op.attrs, bytes);
    for (int i = 0; i < node->op.input_count; i++)
        g_byte_array_append(bytes, (const guint8 *)&node->inputs[i]->key, sizeof(Key));
    Key key = key_of_bytes(bytes->data, bytes->len);
    for (int i = 0; i < node->op.input_count; i++)
        key = key_inherit(key, node->inputs[i]->key);
    for (int i = 0; i < node->op.output_count; i++)
        node->outputs[i].key = key_derive(key, (int[]){i, node->op.output_count}, 2 * sizeof(int));
}

static bool worth_folding(const Node *node) {
    int64_t stored = 0, count = count_of(&node->outputs[0]);
    bool masked = false;
    for (int i = 0; i < node->op.input_count; i++) {
        const Value *root = view_root(node->inputs[i]);
        if (made_by(root, &constant_primitive))
            stored += count_of(root);
        else if (dtype_of(root) == DT_BOOL)
            masked = true;
        else
            return false;
    }
    // A mask that is made from lengths is quick to compute, and would be stored for each. What it cuts from weights is
    // kept.
    if (masked || (dtype_of(node->outputs) == DT_BOOL && count > EAGER_LIMIT && !op_is_view(&node->op)))
        return count <= 2 * stored;
    if (node->op.primitive == &dequantize_primitive) // it bloats nothing, since lowering keeps the codes
        return true;
    return count <= (op_is_view(&node->op) ? MAX(stored, SPREAD_LIMIT) : MAX(2 * stored, FOLD_LIMIT));
}

// However few quantised weights are, what is made from them stays lazy, so that a pass can find the bytes again.
static bool widens_bytes(const Node *node) {
    DType from = dtype_of(node->inputs[0]), to = dtype_of(node->outputs);
    return (from == DT_U8 || from == DT_I8) && (to == DT_F32 || to == DT_I16) && rank_of(node->outputs) > 1 &&
           count_of(node->outputs) > 1;
}

static bool is_cheap(const Node *node) {
    if (widens_bytes(node))
        return false;
    for (int i = 0; i < node->op.input_count; i++) {
        const Value *root = view_root(node->inputs[i]);
        if (!root->node->tensor || (count_of(node->inputs[i]) > EAGER_LIMIT && !op_is_view(&node->op)))
            return false;
    }
    return count_of(&node->outputs[0]) <= EAGER_LIMIT;
}

// A view of one number stays a view, so that passes can still see that it is one number.
static bool spreads_one_number(const Node *node) {
    return op_is_view(&node->op) && count_of(view_root(node->inputs[0])) == 1 && count_of(&node->outputs[0]) > 1;
}

// Casts and lookups do not count: their last operand has another type.
static bool computes_in_16_bits(const Node *node) {
    DType dtype = dtype_of(node->outputs);
    return (node->op.primitive->work || node->op.primitive->terms) && dtype_is_float(dtype) && dtype_size(dtype) == 2 &&
           dtype_of(node->inputs[node->op.input_count - 1]) == dtype;
}

static bool can_fold(const Builder *b, const Node *node) {
    return node->op.output_count > 0 && worth_folding(node) && !spreads_one_number(node) &&
           !(b->graph->awaits_precision && computes_in_16_bits(node));
}

static Value *fold_eagerly(Builder *b, Node *node, int output) {
    Value *value = &node->outputs[output];
    GError *error = NULL;
    Tensor *tensor = constant_tensor(value, &error);
    own_tensor(b, tensor, error);
    if (!op_is_view(&node->op) || count_of(value) <= RENAME_LIMIT)
        return build_constant(b, tensor);
    derive_keys(b, node);
    return keyed_constant(b, tensor, value->key);
}

static Value *fold(Builder *b, Node *node, int output) {
    if (is_cheap(node) || node->op.output_count > 1)
        return fold_eagerly(b, node, output);
    derive_keys(b, node);
    Node *constant = new_leaf(b, &constant_primitive, &node->outputs->type);
    constant->lazy = node;
    constant->outputs->key = node->outputs->key;
    return insert(b, constant)->outputs;
}

// Most nodes over known values are shape arithmetic, which folds at once. Such a node never takes room in the graph.
static Value *fold_at_once(Builder *b, const Op *op, Value *const *inputs, const Type *type) {
    Node node = {.op = *op, .inputs = (Value **)inputs, .position = -1};
    if (!b->folds || op->output_count != 1 || !reads_only_known(&node))
        return NULL;
    Value value = {.type = *type, .node = &node, .is_constant = true};
    node.outputs = &value;
    return can_fold(b, &node) && is_cheap(&node) ? fold_eagerly(b, &node, 0) : NULL;
}

// Sets `outputs` to the values that stand for the node's.
static void settle(Builder *b, Node *node, Value **outputs) {
    bool known = reads_only_known(node);
    for (int i = 0; known && i < node->op.output_count; i++)
        node->outputs[i].is_constant = true;
    bool could_fold = known && can_fold(b, node);
    if (could_fold && b->folds) {
        for (int i = 0; i < node->op.output_count; i++)
            outputs[i] = fold(b, node, i);
        return;
    }
    b->canonical &= !could_fold;
    if (known)
        derive_keys(b, node);
    Node *settled = insert(b, node);
    for (int i = 0; i < node->op.output_count; i++)
        outputs[i] = &settled->outputs[i];
}

void build_op(Builder *b, const Op *op, Value *const *inputs, Value **outputs) {
    Type few[8], *types = few;
    if (op->input_count + op->output_count > (int)G_N_ELEMENTS(few))
        types = build_alloc(b, op->input_count + op->output_count, sizeof(Type));
    for (int i = 0; i < op->input_count; i++) {
        build_require(b, inputs[i], "input %d of %s is missing", i, op->primitive->name);
        types[i] = inputs[i]->type;
    }
    GError *error = NULL;
    if (!op_infer(op, types, types + op->input_count, &error))
        build_throw(b, error);
    Value *folded = fold_at_once(b, op, inputs, types + op->input_count);
    if (folded) {
        outputs[0] = folded;
        return;
    }
    Node *node = graph_new_node(b->graph, op, inputs, types + op->input_count);
    node->origin = b->origin;
    settle(b, node, outputs);
}

const Type *build_infer(Builder *b, const Op *op, Value *const *inputs) {
    Type *types = build_alloc(b, op->input_count + op->output_count, sizeof(Type));
    for (int i = 0; i < op->input_count; i++)
        types[i] = inputs[i]->type;
    return op_infer(op, types, types + op->input_count, NULL) ? types + op->input_count : NULL;
}

Value *build_one(Builder *b, const Primitive *primitive, const void *attrs, int input_count, Value *const *inputs) {
    Value *output = NULL;
    build_op(b, &(Op){primitive, attrs, input_count, 1}, inputs, &output);
    return output;
}

void build_keep(Builder *b, Node *node) {
    if (node->op.primitive == &input_primitive) {
        graph_append(b->graph, node);
        return;
    }
    Value *one, **outputs = node->op.output_count == 1 ? &one : build_alloc(b, node->op.output_count, sizeof(Value *));
    settle(b, node, outputs);
    for (int i = 0; i < node->op.output_count; i++)
        if (outputs[i] != &node->outputs[i])
            node->outputs[i].replacement = outputs[i];
}

bool build_keep_untouched(Builder *b, Node *node) {
    if (b->unlisted != (int)b->graph->nodes->len)
        return false;
    graph_append(b->graph, node);
    b->unlisted++;
    return true;
}

Value *build_named(Value *value, const char *display) {
    if (value->node->op.input_count > 0 && !value->node->display)
        value->node->display = display;
    return value;
}

Value *build_input(Builder *b, const char *name, const Type *type) {
    GError *error = NULL;
    if (!type_check(type, &error))
        build_throw(b, error);
    Type clean = type_make(type->dtype, type_dims(type));
    Node *node = new_leaf(b, &input_primitive, &clean);
    node->outputs[0].name = name ? graph_printf(b->graph, "%s", name) : NULL;
    graph_append(b->graph, node);
    g_ptr_array_add(b->graph->inputs, node->outputs);
    return node->outputs;
}

Tensor *build_tensor(Builder *b, DType dtype, Dims dims) {
    GError *error = NULL;
    Type type = type_make(dtype, dims);
    Tensor *tensor = tensor_new(&type, &error);
    return own_tensor(b, tensor, error);
}

Value *build_exact_scalar(Builder *b, DType dtype, Scalar number) {
    Tensor *tensor = build_tensor(b, dtype, NO_DIMS);
    scalar_store(dtype, tensor->data, number);
    return build_constant(b, tensor);
}

Value *build_scalar(Builder *b, DType dtype, double number) {
    return build_exact_scalar(b, dtype, scalar_convert(DT_F64, dtype, (Scalar){.f = number}));
}

Value *build_ints(Builder *b, const int64_t *numbers, int64_t count) {
    Tensor *tensor = build_tensor(b, DT_I64, DIMS(count));
    if (count > 0)
        memcpy(tensor->data, numbers, count * sizeof *numbers);
    return build_constant(b, tensor);
}

Value *build_filled(Builder *b, const Type *type, double number) {
    return build_broadcast(b, build_scalar(b, type->dtype, number), type_dims(type));
}

Value *build_iota(Builder *b, DType dtype, Dims dims, int axis) {
    axis = checked_axis(b, axis, dims.count);
    Dims line = dims_filled(dims.count, 1);
    line.at[axis] = dims.at[axis];
    build_require(b, dims.at[axis] <= SCRATCH_LIMIT / 16, "a range of %" PRId64 " numbers is too large", dims.at[axis]);
    Tensor *tensor = build_tensor(b, dtype, line);
    for (int64_t i = 0; i < dims.at[axis]; i++)
        tensor_set_int(tensor, i, i);
    return build_broadcast(b, build_constant(b, tensor), dims);
}

Tensor *build_contents(Builder *b, Value *value) {
    if (!value->is_constant)
        build_throw(b, g_error_new(TESSERA_ERROR, ERROR_DEFERRED, "the contents of '%s' are known only at run time",
                                   value->name ? value->name : "an operand"));
    if (value->node->tensor)
        return value->node->tensor;
    GError *error = NULL;
    Tensor *tensor = constant_tensor(value, &error);
    own_tensor(b, tensor, error);
    if (made_by(value, &constant_primitive))
        value->node->tensor = tensor;
    return tensor;
}

int checked_axis(Builder *b, int64_t axis, int rank) {
    build_require(b, axis >= -rank && axis < rank, "axis %" G_GINT64_FORMAT " is out of range for rank %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

Dims dims_insert(Builder *b, Dims dims, int position, int64_t value) {
    build_require(b, dims.count < MAX_RANK, "the rank would pass the limit of %d", MAX_RANK);
    g_assert(position >= 0 && position <= dims.count);
    memmove(&dims.at[position + 1], &dims.at[position], (dims.count++ - position) * sizeof *dims.at);
    dims.at[position] = value;
    return dims;
}

Dims dims_append(Builder *b, Dims dims, int64_t value) {
    return dims_insert(b, dims, dims.count, value);
}

Dims dims_join(Builder *b, Dims first, Dims second) {
    build_require(b, first.count + second.count <= MAX_RANK, "the rank would pass the limit of %d", MAX_RANK);
    for (int i = 0; i < second.count; i++)
        first.at[first.count++] = second.at[i];
    return first;
}

Dims dims_remove(Dims dims, int position) {
    g_assert(position >= 0 && position < dims.count);
    memmove(&dims.at[position], &dims.at[position + 1], (--dims.count - position) * sizeof *dims.at);
    dims.at[dims.count] = 0;
    return dims;
}
