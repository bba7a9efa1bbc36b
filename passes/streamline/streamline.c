// The streamline pass rewrites layers, mostly of image networks, into forms that the host runs faster. It comes after
// autodiff and the integer pass, which know the ordinary forms.
#include "passes/match.h"
#include "passes/passes.h"

// select(0 < x, x, x * slope), as LeakyRelu and PRelu are imported.
static Value *join_leaky_relu(Builder *b, Node *select) {
    Value *x = select->inputs[1], *negative = select->inputs[2];
    int side = map_operand(negative, OP_MUL, 0) == x;
    if (map_operand(select->inputs[0], OP_LESS, 1) != x || !is_number(select->inputs[0]->node->inputs[0], 0) ||
        map_operand(negative, OP_MUL, !side) != x || !has_one_reader(negative) || !has_one_reader(select->inputs[0]))
        return NULL;
    return build_binary(b, OP_LEAKY_RELU, x, negative->node->inputs[side]);
}

static bool has_free_epilogue(const Value *x) {
    const Value *product = made_by(x, &add_bias_primitive) ? x->node->inputs[0] : x;
    return has_one_reader(x) && made_by(product, &conv_primitive);
}

// Of convolutions that are joined, each takes the activation.
static Value *activate_before_concat(Builder *b, const Node *activation) {
    const Node *concat = activation->inputs[0]->node;
    Value **parts = build_alloc(b, concat->op.input_count, sizeof(Value *));
    for (int i = 0; i < concat->op.input_count; i++)
        if (!has_free_epilogue(concat->inputs[i]))
            return NULL;
    for (int i = 0; i < concat->op.input_count; i++)
        parts[i] = build_like(b, activation, NULL, &concat->inputs[i]);
    return build_like(b, concat, NULL, parts);
}

// An activation moves before the views that part it from a convolution, whose epilogue can then take it. Networks that
// mix convolutions with attention transpose between the two.
static Value *activate_before_views(Builder *b, Node *activation) {
    enum { MOST_VIEWS = 4 };
    const Node *views[MOST_VIEWS];
    Value *x = activation->inputs[0];
    if (made_by(x, &concat_primitive) && has_one_reader(x))
        return activate_before_concat(b, activation);
    int count = 0;
    for (; count < MOST_VIEWS && has_one_reader(x) &&
           (made_by(x, &reshape_primitive) || made_by(x, &transpose_primitive));
         x = x->node->inputs[0])
        views[count++] = x->node;
    if (count == 0 || !has_free_epilogue(x))
        return NULL;
    x = build_like(b, activation, NULL, &x);
    while (count-- > 0)
        x = build_like(b, views[count], NULL, &x);
    return x;
}

// A map that nothing else reads is computed for the one slice. Recurses at most `depth` deep.
static Value *slice_early(Builder *b, Value *x, int axis, int64_t index, int depth) {
    if (depth == 0 || !made_by(x, &map_primitive) || !has_one_reader(x)) {
        Value *slice = build_slice_axis(b, x, axis, index, index + 1);
        Value *simpler = made_by(slice, &slice_primitive) ? simplify_movement(b, slice->node) : NULL;
        return simpler ? simpler : slice;
    }
    Value *operands[MAX_ARITY];
    for (int i = 0; i < x->node->op.input_count; i++)
        operands[i] = slice_early(b, x->node->inputs[i], axis, index, depth - 1);
    return build_like(b, x->node, NULL, operands);
}

// A sum over a stack of a few images, as in split attention or a weighted feature pyramid, becomes one chain.
static Value *unroll_sum(Builder *b, Node *reduce) {
    enum { MOST_TERMS = 4, FEWEST_SUMS = 1 << 12, MOST_MAPS = 2, STACK_RANK = 5 };
    const ReduceAttrs *attrs = reduce->op.attrs;
    Value *x = reduce->inputs[0], *sum = NULL;
    if (attrs->op != OP_ADD || attrs->axes.count != 1 || dtype_of(x) != DT_F32 || rank_of(x) != STACK_RANK ||
        count_of(reduce->outputs) < FEWEST_SUMS)
        return NULL;
    int axis = (int)attrs->axes.at[0];
    for (int64_t i = 0; dim_of(x, axis) <= MOST_TERMS && i < dim_of(x, axis); i++) {
        Value *term = slice_early(b, x, axis, i, MOST_MAPS);
        sum = sum ? build_add(b, sum, term) : term;
    }
    return sum;
}

typedef struct {
    const Node *original;
    Value *joined;
} Concatenation;

// Each layer of a dense block joins all that came before it. As the last concatenation and the new parts, they all lie
// in the block's final one, and nothing is copied. `latest` maps a first part to its last Concatenation.
static Value *extend_concatenation(Builder *b, Node *concat, GHashTable *latest) {
    if (((const ConcatAttrs *)concat->op.attrs)->axis != 1)
        return NULL;
    const Concatenation *before = g_hash_table_lookup(latest, concat->inputs[0]);
    Concatenation *own = build_alloc(b, 1, sizeof *own);
    *own = (Concatenation){concat, concat->outputs};
    g_hash_table_insert(latest, concat->inputs[0], own);
    int shared = before ? before->original->op.input_count : 0, count = concat->op.input_count;
    if (shared < 2 || shared >= count ||
        memcmp(before->original->inputs, concat->inputs, shared * sizeof(Value *)) != 0)
        return NULL;
    Value **parts = build_alloc(b, count, sizeof(Value *));
    parts[0] = before->joined->replacement ? before->joined->replacement : before->joined;
    memcpy(parts + 1, concat->inputs + shared, (count - shared) * sizeof(Value *));
    return own->joined = build_concat(b, parts, 1 + count - shared, 1);
}

static Value *streamline_node(Builder *b, Node *node, void *concatenations) {
    if (node->op.output_count != 1 || dtype_of(node->outputs) != DT_F32 || count_of(node->outputs) == 0)
        return NULL;
    if (node->op.primitive == &conv_primitive || node->op.primitive == &conv_transpose_primitive)
        return streamline_convolution(b, node);
    if (node->op.primitive == &normalize_primitive)
        return streamline_normalization(b, node);
    if (node->op.primitive == &matmul_primitive)
        return streamline_one_hot_product(b, node);
    if (node->op.primitive == &reduce_primitive)
        return unroll_sum(b, node);
    if (node->op.primitive == &reshape_primitive)
        return simplify_movement(b, node);
    if (node->op.primitive == &concat_primitive)
        return extend_concatenation(b, node, concatenations);
    switch (elementwise_op(node)) {
    case OP_SELECT: return join_leaky_relu(b, node);
    case OP_RELU:
    case OP_GELU:
    case OP_GELU_TANH:
    case OP_SILU:
    case OP_HARD_SWISH: return activate_before_views(b, node);
    default: return NULL;
    }
}

bool streamline_pass(Graph *graph, const PassOptions *options, GError **error) {
    g_autoptr(GHashTable) concatenations = g_hash_table_new(NULL, NULL);
    return options->stores_halves ||
           graph_rewrite(graph, streamline_node, concatenations, REWRITE_FOLD | REWRITE_MERGE, error);
}
