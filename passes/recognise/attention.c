// The attention pass finds softmax(scale q k' + mask) v among the primitives, and makes it one node. It runs after
// autodiff, and takes only pieces that nobody else reads: a gradient that needs the weights keeps them.
#include "ir/constant.h"
#include "ir/ops/composites.h"
#include "passes/match.h"
#include "passes/passes.h"

#include <float.h>
#include <string.h>

typedef struct {
    Value *query, *transposed_key, *mask;
    double scale, softcap;
    Value *length; // of the real keys, if they are padded
} Scores;

static bool is_private(const Value *value, const Primitive *primitive) {
    return made_by(value, primitive) && has_one_reader(value);
}

// Looks through a reshape that only regroups the batch, as between [B, H, S, T] and [B * H, S, T].
static Value *before_regrouping(Value *value) {
    if (!is_private(value, &reshape_primitive))
        return value;
    Value *source = value->node->inputs[0];
    bool same_matrices = MIN(rank_of(source), rank_of(value)) >= 2 && dim_of(source, -1) == dim_of(value, -1) &&
                         dim_of(source, -2) == dim_of(value, -2);
    return same_matrices ? source : value;
}

// What `value` is a constant multiple of, or the value itself.
static Value *before_scale(Value *value, double *scale) {
    bool divides = is_map(value, OP_DIV);
    if ((!divides && !is_map(value, OP_MUL)) || !has_one_reader(value))
        return value;
    Value **in = value->node->inputs;
    double number;
    int side = constant_scalar(in[1], &number) ? 0 : !divides && constant_scalar(in[0], &number) ? 1 : -1;
    if (side < 0 || !(number > 1e-6 && number < 1e6))
        return value;
    *scale *= divides ? 1 / number : number;
    return in[side];
}

// A product times a constant for each head or query, as in cosine attention. The queries can take it instead.
static bool match_tempered(Builder *b, const Value *value, Scores *scores) {
    Value *product = map_operand(value, OP_MUL, 0), *factors = unbroadcast(map_operand(value, OP_MUL, 1));
    if (!product || !is_private(product, &matmul_primitive) || !has_one_reader(value) || !factors->is_constant ||
        dim_of(factors, -1) != 1 || !is_moderate(factors, 1e-6, 1e6))
        return false;
    scores->query = build_mul(b, product->node->inputs[0], factors);
    scores->transposed_key = product->node->inputs[1];
    return true;
}

static bool match_product(Builder *b, Value *value, Scores *scores) {
    scores->scale = 1;
    scores->softcap = 0;
    value = before_regrouping(before_scale(before_regrouping(value), &scores->scale));
    if (is_map(value, OP_TANH) && has_one_reader(value)) { // cap * tanh(x) is a softcap of cap * x
        scores->softcap = scores->scale;
        value = value->node->inputs[0];
        for (int factors = 0; factors < 2; factors++)
            value = before_regrouping(before_scale(value, &scores->scale));
    }
    if (!is_private(value, &matmul_primitive))
        return match_tempered(b, value, scores);
    scores->query = before_scale(value->node->inputs[0], &scores->scale);
    scores->transposed_key = before_scale(value->node->inputs[1], &scores->scale);
    return true;
}

// What is padded along an axis, counted from the end; or the value itself, if the length is NULL; or NULL.
static Value *before_filling(Value *value, const Value *length, int axis, bool lowest) {
    if (!length || !made_by(value, &fill_padding_primitive))
        return length ? NULL : value;
    const FillPaddingAttrs *attrs = value->node->op.attrs;
    bool fits = value->node->inputs[1] == length && attrs->axis == rank_of(value) + axis && attrs->lowest == lowest;
    return fits ? value->node->inputs[0] : NULL;
}

// Older exports block a key by choosing the lowest float for its score. Adding that gives the same, for any score that
// is not itself vast.
static bool match_blocked(Builder *b, Value *value, Scores *scores) {
    double fill;
    if (!scores->length || !is_map(value, OP_SELECT) || !has_one_reader(value))
        return match_product(b, value, scores);
    Value **in = value->node->inputs;
    for (int kept = 1; kept <= 2; kept++) {
        if (!uniform_number(in[3 - kept], &fill) || fill > -FLT_MAX || !match_product(b, in[kept], scores))
            continue;
        Value *choices[] = {unbroadcast(in[0]), build_number(b, value, fill), build_number(b, value, fill)};
        choices[kept] = build_number(b, value, 0);
        Value *bias = build_map(b, OP_SELECT, choices);
        bias = scores->mask ? build_add(b, bias, unbroadcast(scores->mask)) : bias;
        scores->mask = build_broadcast(b, bias, dims_of(value));
        return true;
    }
    return false;
}

static bool match_masked(Builder *b, Value *value, Scores *scores) {
    if (!is_map(value, OP_ADD))
        return match_blocked(b, value, scores);
    for (int side = 0; side < 2 && has_one_reader(value); side++) {
        scores->mask = value->node->inputs[1 - side];
        if (match_blocked(b, value->node->inputs[side], scores))
            return true;
    }
    return false;
}

// Two masks, such as a bias for positions and one for shifted windows, are first added to each other. Where the batch
// is regrouped between them, their sum is as large as the scores.
static bool match_scores(Builder *b, Value *value, Scores *scores) {
    enum { LARGEST_SUM = 1 << 22 };
    if (match_masked(b, value, scores))
        return true;
    for (int side = 0; side < 2 && is_map(value, OP_ADD) && has_one_reader(value); side++) {
        Value *inner = before_regrouping(value->node->inputs[side]), *outer = unbroadcast(value->node->inputs[!side]);
        bool regroups = inner != value->node->inputs[side];
        if (!is_map(inner, OP_ADD) || (regroups && count_of(value) > LARGEST_SUM) || !match_masked(b, inner, scores))
            continue;
        Value *first = regroups ? build_reshape(b, scores->mask, dims_of(value)) : unbroadcast(scores->mask);
        scores->mask = build_reshape(b, build_broadcast(b, build_add(b, first, outer), dims_of(value)), dims_of(inner));
        return true;
    }
    return false;
}

// Some also clamp their masked scores to that float, which can likewise be done to the mask alone.
static bool match_clamped(Builder *b, Value *value, Scores *scores) {
    double low;
    Value **in = value->node->inputs;
    if (!scores->length || !is_map(value, OP_MAX) || !has_one_reader(value) || !uniform_number(in[1], &low) ||
        low > -FLT_MAX)
        return match_scores(b, value, scores);
    if (!match_scores(b, in[0], scores) || !scores->mask)
        return false;
    scores->mask = build_broadcast(b, build_binary_number(b, OP_MAX, unbroadcast(scores->mask), low), dims_of(value));
    return true;
}

// select(is_nan(p), 0, p), where those are p's only readers, gives p.
static Value *before_nan_guard(const Value *value) {
    Value *p = map_operand(value, OP_SELECT, 2);
    bool guards = p && has_one_reader(value) && p->readers == 2 && is_number(value->node->inputs[1], 0) &&
                  map_operand(value->node->inputs[0], OP_IS_NAN, 0) == p && has_one_reader(value->node->inputs[0]);
    return guards ? p : NULL;
}

// Whether the axes before the heads can become one without a copy.
static bool has_plain_batch(Value *mask) {
    int axes = MAX(rank_of(mask) - 3, 0);
    int64_t stored = dims_product(dims_range(dims_of(unbroadcast(mask)), 0, axes));
    return stored == 1 || stored == dims_product(dims_range(dims_of(mask), 0, axes));
}

// `value` with the batch that `batched` has, in two axes. A mask's repeats may not regroup, so it has the last word.
static Value *by_head(Builder *b, Value *value, const Value *batched) {
    int64_t batch = dims_product(dims_range(dims_of(batched), 0, MAX(rank_of(batched) - 3, 0)));
    return build_reshape(b, value, DIMS(batch, dim_of(batched, -3), dim_of(value, -2), dim_of(value, -1)));
}

// Applies the views between two values to a dense `from`. False if strides cannot express them.
static bool follow_views(const Value *from, const Value *to, View *view) {
    int64_t offset = 0;
    if (from == to) {
        *view = view_dense(&from->type, NULL);
        return true;
    }
    return follow_views(from, to->node->inputs[0], view) &&
           to->node->op.primitive->restride(&to->node->op, view, &offset);
}

// Exporters copy each key head for the query heads that share it. Returns the heads before that, or NULL.
static Value *before_repeating(Builder *b, Value *x) {
    enum { MAX_VIEWS = 8 };
    Value *repeated = x;
    for (int views = 0;
         views < MAX_VIEWS && (made_by(repeated, &reshape_primitive) || made_by(repeated, &transpose_primitive));
         views++)
        repeated = repeated->node->inputs[0];
    Value *source = unbroadcast(repeated);
    Dims heads = DIMS(dim_of(x, 0), dim_of(source, 1), dim_of(x, 2), dim_of(x, 3));
    View view;
    if (source == repeated || !dims_equal(dims_of(source), dims_insert(b, heads, 2, 1)) ||
        count_of(source) * dim_of(repeated, 2) != count_of(x) || !follow_views(repeated, x, &view) ||
        !view_is_dense(&view))
        return NULL;
    return build_reshape(b, source, heads);
}

// The same view of the f16 numbers that `x` is a view of, once they are widened; or NULL.
static Value *before_widening(Builder *b, Value *x) {
    if (!op_is_view(&x->node->op))
        return is_map(x, OP_CAST) && dtype_of(x->node->inputs[0]) == DT_F16 ? x->node->inputs[0] : NULL;
    Value *source = before_widening(b, x->node->inputs[0]);
    return source ? build_like(b, x->node, NULL, &source) : NULL;
}

static Value *reading_halves(Builder *b, const Node *node) {
    Value **inputs = memcpy(build_alloc(b, node->op.input_count, sizeof(Value *)), node->inputs,
                            node->op.input_count * sizeof(Value *));
    for (int i = ATTENTION_KEY; i <= ATTENTION_VALUE; i++)
        if (dtype_of(inputs[i]) != DT_F32 || !(inputs[i] = before_widening(b, inputs[i])))
            return NULL;
    return build_like(b, node, NULL, inputs);
}

static Value *recognise_attention(Builder *b, Node *node, G_GNUC_UNUSED void *data) {
    if (node->op.primitive != &matmul_primitive || dtype_of(node->inputs[0]) != DT_F32 || count_of(node->outputs) == 0)
        return NULL;
    Scores scores = {.length =
                         made_by(node->inputs[0], &fill_padding_primitive) ? node->inputs[0]->node->inputs[1] : NULL};
    Value *read = before_filling(node->inputs[0], scores.length, -1, false);
    Value *values = before_filling(node->inputs[1], scores.length, -2, false);
    if (!read || !values || (scores.length && !has_one_reader(node->inputs[0])))
        return NULL;
    read = before_regrouping(read);
    Value *guarded = before_nan_guard(read);
    const Value *weights = guarded ? guarded : read;
    if (!made_by(weights, &softmax_primitive) || (!guarded && !has_one_reader(weights)) || count_of(weights) == 0)
        return NULL;
    const SoftmaxAttrs *softmax = weights->node->op.attrs;
    Value *masked = before_filling(weights->node->inputs[0], scores.length, -1, true);
    if (softmax->log || softmax->axis != rank_of(weights) - 1 || !masked ||
        !match_clamped(b, before_regrouping(masked), &scores) || dtype_of(scores.query) != DT_F32 ||
        scores.transposed_key->is_constant || values->is_constant) // weights are better packed once, by gemm
        return NULL;

    const Value *batched = scores.mask ? scores.mask : node->outputs;
    if (scores.mask && !has_plain_batch(scores.mask))
        return NULL;
    Attention a = {.query = by_head(b, scores.query, batched),
                   .key = build_move_axis(b, by_head(b, scores.transposed_key, batched), 2, 3),
                   .value = by_head(b, values, batched),
                   .mask = scores.mask ? by_head(b, scores.mask, batched) : NULL,
                   .scale = scores.scale,
                   .softcap = scores.softcap,
                   .nan_to_zero = guarded != NULL};
    Value *half_key = scores.length ? before_widening(b, a.key) : NULL;
    Value *half_value = half_key ? before_widening(b, a.value) : NULL;
    if (half_value) {
        a.key = half_key;
        a.value = half_value;
    }
    Value *key = before_repeating(b, a.key), *value = key ? before_repeating(b, a.value) : NULL;
    if (value && dim_of(key, 1) == dim_of(value, 1)) {
        a.key = key;
        a.value = value;
    }
    if (scores.length) {
        Value *span[] = {build_zeros(b, DT_I64, DIMS(1, 1, 1)), build_reshape(b, scores.length, DIMS(1, 1, 1))};
        a.spans = build_concat(b, span, 2, 2);
    }
    return build_reshape(b, build_attention(b, &a), dims_of(node->outputs));
}

// A cache of f16 is read as it is. Padding that no attention has taken is filled by ordinary ops.
static Value *finish_node(Builder *b, Node *node, G_GNUC_UNUSED void *data) {
    if (node->op.primitive == &fill_padding_primitive)
        return fill_padding_primitive.decompose(b, node);
    bool has_spans = node->op.primitive == &attention_primitive && attention_options(&node->op).spans >= 0;
    return has_spans ? reading_halves(b, node) : NULL;
}

static void note_unfused(const Graph *graph, GPtrArray *notes) {
    FOR_EACH_NODE (node, graph)
        if (notes && node->op.primitive == &fill_padding_primitive &&
            ((const FillPaddingAttrs *)node->op.attrs)->lowest) {
            g_ptr_array_add(notes, g_strdup_printf("the softmax \"%s\" is not fused as attention, so its time follows "
                                                   "the capacity of the state, and not its length",
                                                   node->origin ? node->origin : ""));
            return;
        }
}

static bool has_node(const Graph *graph, const Primitive *primitive) {
    FOR_EACH_NODE (node, graph)
        if (node->op.primitive == primitive)
            return true;
    return false;
}

bool attention_pass(Graph *graph, const PassOptions *options, GError **error) {
    bool is_padded = has_node(graph, &fill_padding_primitive);
    if (!options->stores_halves && has_node(graph, &softmax_primitive) &&
        !graph_rewrite(graph, recognise_attention, NULL, 0, error))
        return false;
    note_unfused(graph, options->notes);
    return !(is_padded || has_node(graph, &attention_primitive)) || graph_rewrite(graph, finish_node, NULL, 0, error);
}
