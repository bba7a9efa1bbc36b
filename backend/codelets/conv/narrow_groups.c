// A convolution in groups so narrow that a vector holds several, as ResNeXt's first layers have, and a depthwise one
// with a channel multiplier. For each channel of a group, a permutation brings that channel to the lanes of the group's
// outputs.
#include "backend/codelets/codelets.h"
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/taps.h"

enum { PIXELS = 8, BLOCK = 6 * PIXELS, MOST_TAPS = 1 << 8, MOST_VECTORS = 32 };

typedef struct {
    const Taps *taps;
    Activation activation;
    int64_t channels, columns; // of a group
    int64_t groups_in_vector, vectors, vector_parts;
    int32_t first_channels[LANES]; // of each lane's group
    bool within_quads;             // no channel has to leave its four lanes
} GroupsState;

// Some pixels, and one vector of their outputs.
typedef struct {
    const GroupsState *state;
    const float *const *table; // [taps][count]
    int64_t count;
    const float *weights; // [taps][channels][LANES]
    int64_t channel, column, column_lanes;
    Vec bias;
    const float *residuals[BLOCK]; // or NULLs
    float *ys[BLOCK];
} Block;

INLINE Vec permuted(Vec x, IVec lanes, G_GNUC_UNUSED bool within_quads) {
#if defined(__AVX512F__)
    return _mm512_permutexvar_ps((Native)lanes, x);
#elif defined(__AVX2__)
    return within_quads ? _mm256_permutevar_ps(x, (Native)lanes) : _mm256_permutevar8x32_ps(x, (Native)lanes);
#else
    Vec picked;
    UNROLL for (int lane = 0; lane < LANES; lane++) picked[lane] = x[lanes[lane]];
    return picked;
#endif
}

#define EACH_PIXEL UNROLL for (int p = 0; p < pixels; p++)

INLINE void sum_pixels(const Block *b, int64_t first, int pixels, int64_t lanes, bool within_quads) {
    const GroupsState *s = b->state;
    IVec first_channels;
    memcpy(&first_channels, s->first_channels, sizeof first_channels);
    Vec sums[PIXELS];
    EACH_PIXEL sums[p] = b->bias;
    if (b->residuals[0])
        EACH_PIXEL sums[p] += load_some(b->residuals[first + p] + b->column, b->column_lanes);
    const float *w = b->weights, *const *x = b->table + first;
    for (int64_t tap = s->taps->count; tap > 0; tap--, x += b->count) {
        IVec channel = first_channels;
        for (int64_t left = s->channels; left > 0; left--, channel += 1, w += LANES) {
            Vec weight = load(w);
            EACH_PIXEL sums[p] =
                mul_add(permuted(load_some(x[p] + b->channel, lanes), channel, within_quads), weight, sums[p]);
        }
    }
    EACH_PIXEL store_some(b->ys[first + p] + b->column, clamped(&s->activation, sums[p]), b->column_lanes);
}

INLINE void sum_block(const Block *b, int64_t lanes, bool within_quads) {
    int64_t first = 0;
    for (; first + PIXELS <= b->count; first += PIXELS)
        sum_pixels(b, first, PIXELS, lanes, within_quads);
    for (; first < b->count; first++)
        sum_pixels(b, first, 1, lanes, within_quads);
}

static Range groups_of(const GroupsState *s, const View *w, Range vectors) {
    return (Range){vectors.begin * s->groups_in_vector, MIN(vectors.end * s->groups_in_vector, w->type.dims[0])};
}

// Each group has a panel of its own. A whole vector is copied, and the next group's then overwrites the zeros in it.
static void gather_weights(float *to, const GroupsState *s, const View *w, const float *panels, Range vectors) {
    for (int64_t vector = vectors.begin; vector < vectors.end; vector++) {
        Range groups = groups_of(s, w, (Range){vector, vector + 1});
        for (int64_t k = 0; k < w->type.dims[2]; k++, to += LANES)
            for (int64_t group = groups.begin; group < groups.end; group++)
                store(to + (group - groups.begin) * s->columns,
                      load(panels + group * w->strides[0] + k * w->strides[2]));
    }
}

static void sum_vectors(const PreparedKernel *prepared, char *const *operands, Block *b, const float *weights,
                        Range vectors) {
    const GroupsState *s = b->state;
    const View *x = prepared->kernel->operands, *w = x + 1;
    bool has_bias = ((const PackedConvAttrs *)prepared->kernel->op.attrs)->epilogue.bias;
    b->weights = weights;
    for (int64_t vector = vectors.begin; vector < vectors.end; vector++, b->weights += w->type.dims[2] * LANES) {
        Range groups = groups_of(s, w, (Range){vector, vector + 1});
        b->channel = groups.begin * s->channels;
        b->column = groups.begin * s->columns;
        b->column_lanes = (groups.end - groups.begin) * s->columns;
        b->bias = has_bias ? load_some((const float *)operands[2] + b->column, b->column_lanes) : splat(0);
        int64_t lanes = x->type.dims[4] - b->channel;
        if (lanes < LANES)
            sum_block(b, lanes, false);
        else if (LANES == 8 && s->within_quads)
            sum_block(b, LANES, true);
        else
            sum_block(b, LANES, false);
    }
    Range groups = groups_of(s, w, vectors);
    for (int64_t i = 0; i < b->count; i++)
        activate_row(&s->activation, b->ys[i] + groups.begin * s->columns, (groups.end - groups.begin) * s->columns);
}

static void run_groups(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const GroupsState *s = prepared->state;
    const Taps *t = s->taps;
    const View *x = prepared->kernel->operands, *y = kernel_result(prepared->kernel);
    int out = prepared->kernel->op.input_count;
    bool has_residual = ((const PackedConvAttrs *)prepared->kernel->op.attrs)->epilogue.residual;
    Range vectors = range_of_part(s->vectors, s->vector_parts, part % s->vector_parts);
    Range pixels = range_of_part(type_count(&y->type) / y->type.dims[4], prepared->parts / s->vector_parts,
                                 part / s->vector_parts);
    const float **table = worker->scratch;
    float *zeros = (float *)(table + BLOCK * t->count), *weights = zeros + round_up(x->type.dims[4], LANES);
    memset(zeros, 0, x->type.dims[4] * sizeof(float));
    gather_weights(weights, s, x + 1, (const float *)operands[1], vectors);
    Block b = {s, table};
    int64_t pixel[4], at[4];
    index_of(pixels.begin, t->pixels, 4, pixel);
    for (int64_t left = pixels.end - pixels.begin; left > 0; left -= b.count) {
        b.count = MIN(BLOCK, left);
        memcpy(at, pixel, sizeof at);
        for (int64_t i = 0; i < b.count; i++, next_pixel(t->pixels, at)) {
            b.ys[i] = (float *)operands[out] + pixel_offset(y, at);
            b.residuals[i] = has_residual ? (const float *)operands[out - 1] + pixel_offset(y - 1, at) : NULL;
        }
        taps_of_pixels(t, pixel, b.count, (const float *)operands[0], zeros, table);
        sum_vectors(prepared, operands, &b, weights, vectors);
    }
}

static bool prepare_groups(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    enum { PIXELS_FOR_WEIGHTS = 4 * BLOCK }; // that repay gathering them
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const View *x = kernel->operands, *w = x + 1;
    int64_t groups = w->type.dims[0], channels = x->type.dims[4] / groups, columns = attrs->columns / groups;
    if (groups == 1 || channels == 0 || 2 * MAX(channels, columns) > LANES || attrs->layout.format ||
        dims_product(attrs->window.kernel) > MOST_TAPS || !operands_are_floats(kernel, true))
        return false;
    const Taps *taps;
    GroupsState *s = state_with_taps(sizeof *s, &attrs->window, x, &taps);
    *s = (GroupsState){taps, activation_of(&attrs->epilogue), channels, columns, LANES / MAX(channels, columns)};
    s->vectors = ceil_div(groups, s->groups_in_vector);
    s->within_quads = channels == columns && 4 % channels == 0;
    for (int lane = 0; lane < s->groups_in_vector * columns; lane++)
        s->first_channels[lane] = (int32_t)(lane / columns * channels);

    int64_t pixels = type_count(&kernel_result(kernel)->type) / attrs->columns;
    int64_t most_pixel_parts = MAX(pixels / PIXELS_FOR_WEIGHTS, 1), depth = w->type.dims[2];
    int parts = parts_for(most_pixel_parts * s->vectors, (double)pixels * (double)(s->vectors * depth), threads);
    s->vector_parts = MAX(ceil_div(parts, most_pixel_parts), ceil_div(s->vectors, MOST_VECTORS));
    prepared->parts = (int)(s->vector_parts * ceil_div(parts, s->vector_parts));
    prepared->scratch_bytes = BLOCK * taps->count * sizeof(float *) +
                              (x->type.dims[4] + (MIN(s->vectors, MOST_VECTORS) * depth + 2) * LANES) * sizeof(float);
    prepared->state = s;
    prepared->run = run_groups;
    return true;
}

const Codelet ISA(narrow_groups_codelet) = {"narrow_groups", &direct_conv_primitive, prepare_groups};
