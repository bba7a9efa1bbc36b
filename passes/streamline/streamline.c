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

// An activation moves before the views that part it from a convolution, whose epilogue can then take it. Networks that
// mix convolutions with attention transpose between the two.
static Value *activate_before_views(Builder *b, Node *activation) {
    enum { MOST_VIEWS = 4 };
    const Node *views[MOST_VIEWS];
    Value *x = activation->inputs[0];
    int count = 0;
    for (; count < MOST_VIEWS && has_one_reader(x) &&
           (made_by(x, &reshape_primitive) || made_by(x, &transpose_primitive));
         x = x->node->inputs[0])
        views[count++] = x->node;
    const Value *product = made_by(x, &add_bias_primitive) ? x->node->inputs[0] : x;
    if (count == 0 || !has_one_reader(x) || !made_by(product, &conv_primitive))
        return NULL;
    x = build_like(b, activation, NULL, &x);
    while (count-- > 0)
        x = build_like(b, views[count], NULL, &x);
    return x;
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
