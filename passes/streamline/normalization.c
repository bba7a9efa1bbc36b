// InstanceNorm and GroupNorm become the moments of each row, a few small steps that merge those, and the start of a
// chain.
#include "ir/ops/moments.h"
#include "passes/match.h"

// Whether the layout pass is likely to put an image's channels innermost. Recurses at most `depth` deep.
static bool follows_convolution(const Value *image, int depth) {
    const Node *node = image->node;
    if (node->op.primitive->order != ORDER_OF_INPUTS || op_is_view(&node->op))
        return node->op.primitive->order == ORDER_CHANNELS_LAST;
    for (int i = 0; i < MIN(node->op.input_count, 2) && depth > 0; i++)
        if (rank_of(node->inputs[i]) == rank_of(image) && follows_convolution(node->inputs[i], depth - 1))
            return true;
    return false;
}

// Repeats a number for each group, [N, groups, 1, 1], over the group's channels and pixels.
static Value *spread_over_groups(Builder *b, Value *numbers, const Value *image) {
    int64_t batch = dim_of(image, 0), channels = dim_of(image, 1), groups = dim_of(numbers, 1);
    Value *repeated = build_broadcast(b, numbers, DIMS(batch, groups, channels / groups, 1));
    return build_reshape(b, repeated, dims_join(b, DIMS(batch, channels), dims_filled(rank_of(image) - 2, 1)));
}

Value *streamline_normalization(Builder *b, Node *normalize) {
    enum { FEWEST_CHANNELS = 8, FEWEST_ELEMENTS = 1 << 14, SHORTEST_ROW = 32, SEARCH_DEPTH = 6 };
    const NormalizeAttrs *attrs = normalize->op.attrs;
    Value **in = normalize->inputs, *image = made_by(in[0], &reshape_primitive) ? in[0]->node->inputs[0] : in[0];
    if (attrs->rms || (normalize->op.input_count > 1 && !is_number(in[1], 1)) ||
        (normalize->op.input_count > 2 && !is_number(in[2], 0)) || rank_of(image) < 3 ||
        dim_of(image, 1) < FEWEST_CHANNELS || count_of(image) < FEWEST_ELEMENTS ||
        !follows_convolution(image, SEARCH_DEPTH))
        return NULL;
    int64_t batch = dim_of(image, 0), channels = dim_of(image, 1), pixels = count_of(image) / batch / channels;
    int64_t width = dim_of(in[0], -1) / pixels; // of a group
    if (width * pixels != dim_of(in[0], -1) || channels % width != 0)
        return NULL;
    int64_t rows = pixels / dim_of(image, 2) >= SHORTEST_ROW ? dim_of(image, 2) : 1;
    Value *by_rows = build_reshape(b, image, DIMS(batch, channels, rows, -1)), *moments[MOMENTS_OUTPUTS];
    build_op(b, &(Op){&moments_primitive, NULL, 1, MOMENTS_OUTPUTS}, &by_rows, moments);
    for (int i = 0; i < MOMENTS_OUTPUTS; i++)
        moments[i] = build_reshape(b, moments[i], DIMS(batch, channels / width, width, rows));
    Value *mean = build_mean(b, moments[MOMENTS_MEAN], DIMS(2, 3)), *gap = build_sub(b, moments[MOMENTS_MEAN], mean);
    Value *variance = build_mean(b, build_add(b, moments[MOMENTS_VARIANCE], build_mul(b, gap, gap)), DIMS(2, 3));
    Value *spread = build_unary(b, OP_SQRT, build_binary_number(b, OP_ADD, variance, attrs->epsilon));
    Value *factor = build_div(b, build_number(b, spread, 1), spread);
    Value *centred = build_sub(b, image, spread_over_groups(b, mean, image));
    return build_reshape(b, build_mul(b, centred, spread_over_groups(b, factor, image)), dims_of(in[0]));
}
