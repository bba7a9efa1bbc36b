// Resizing by tables. The output is walked in memory order. The taps along all its outer axes are combined once for
// each line, and a contiguous axis that is not resized, such as the channels, is moved a vector at a time.
#include "ir/ops.h"

#include "backend/codelets/integer/bytes.h"

enum { MAX_COMBINED_TAPS = 1 << 16 };

typedef struct {
    int64_t offset; // in elements of x
    float weight;
} Tap;

typedef struct {
    int table; // which of the resized axes it is, or -1
    int64_t image, x_stride, y_stride;
} Axis;

typedef struct {
    int rank; // of the axes that are walked; the last is the line
    Axis axes[MAX_RANK];
    int64_t dims[MAX_RANK];
    int64_t channels, most_taps;
} ResampleState;

// Combines each of `from` with each tap of output `index` along an axis, and returns how many that makes.
INLINE int64_t combine_taps(const PreparedKernel *prepared, char *const *operands, const Axis *axis, int64_t index,
                            const Tap *from, int64_t count, Tap *to) {
    if (axis->table < 0) {
        for (int64_t i = 0; i < count; i++)
            to[i] = (Tap){from[i].offset + index * axis->x_stride, from[i].weight};
        return count;
    }
    const ResampleAttrs *attrs = prepared->kernel->op.attrs;
    int operand = 1 + axis->table * (1 + attrs->weighted);
    const View *indices = &prepared->kernel->operands[operand], *weights = indices + attrs->weighted;
    int64_t made = 0;
    for (int64_t t = 0; t < indices->type.dims[1]; t++) {
        int64_t position = ((const int32_t *)operands[operand])[index * indices->strides[0] + t * indices->strides[1]] -
                           attrs->origin.at[axis->table];
        if (position < 0 || position >= axis->image)
            continue;
        float weight =
            attrs->weighted
                ? ((const float *)operands[operand + 1])[index * weights->strides[0] + t * weights->strides[1]]
                : 1;
        for (int64_t i = 0; i < count; i++)
            to[made++] = (Tap){from[i].offset + position * axis->x_stride, from[i].weight * weight};
    }
    return made;
}

INLINE void blend(float *y, const float *x, const Tap *taps, int64_t count, int64_t channels) {
    enum { VECTORS = 4 };
    int64_t c = 0;
    for (; c + VECTORS * LANES <= channels; c += VECTORS * LANES) {
        Vec sums[VECTORS] = {0};
        for (int64_t i = 0; i < count; i++)
            UNROLL for (int v = 0; v < VECTORS; v++) sums[v] =
                mul_add(splat(taps[i].weight), load(x + taps[i].offset + c + v * LANES), sums[v]);
        UNROLL for (int v = 0; v < VECTORS; v++) store(y + c + v * LANES, sums[v]);
    }
    for (; c < channels; c += LANES) {
        Vec sum = splat(0);
        for (int64_t i = 0; i < count; i++)
            sum = mul_add(splat(taps[i].weight),
                          channels == 1 ? splat(x[taps[i].offset]) : load_some(x + taps[i].offset + c, channels - c),
                          sum);
        if (channels == 1)
            *y = sum[0];
        else
            store_some(y + c, sum, channels - c);
    }
}

INLINE void blend_some_bytes(char *y, const uint8_t *x, const Tap *taps, int64_t count, int64_t channels) {
    Vec sums[4] = {0};
    for (int64_t i = 0; i < count; i++)
        UNROLL for (int v = 0; v < 4; v++) if (v * LANES < channels) {
            IVec bytes = load_widened(x + taps[i].offset + v * LANES, channels - v * LANES);
            sums[v] = mul_add(splat(taps[i].weight), __builtin_convertvector(bytes, Vec), sums[v]);
        }
    UNROLL for (int v = 0; v < 4; v++) sums[v] = at_most(splat(UINT8_MAX), sums[v]);
    store_some_bytes(y, rounded_to_bytes(sums, 0), channels);
}

INLINE void blend_bytes(char *y, const uint8_t *x, const Tap *taps, int64_t count, int64_t channels) {
    int64_t c = 0;
    for (; c + VECTOR_BYTES <= channels; c += VECTOR_BYTES)
        blend_some_bytes(y + c, x + c, taps, count, VECTOR_BYTES);
    if (c < channels)
        blend_some_bytes(y + c, x + c, taps, count, channels - c);
}

static void run_resample(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const ResampleState *s = prepared->state;
    bool weighted = ((const ResampleAttrs *)prepared->kernel->op.attrs)->weighted;
    int last = s->rank - 1, size = dtype_size(prepared->kernel->operands[0].type.dtype);
    int64_t index[MAX_RANK], lines = 1;
    for (int axis = 0; axis < last; axis++)
        lines *= s->dims[axis];
    Range range = range_of_part(lines, prepared->parts, part);
    index_of(range.begin, s->dims, last, index);
    for (int64_t line = range.begin; line < range.end; line++, index_next(index, s->dims, last)) {
        Tap *lists[] = {worker->scratch, (Tap *)worker->scratch + s->most_taps};
        char *y = operands[prepared->kernel->op.input_count];
        int64_t count = 1;
        lists[0][0] = (Tap){0, 1};
        for (int axis = 0; axis < last; axis++) {
            count = combine_taps(prepared, operands, &s->axes[axis], index[axis], lists[axis % 2], count,
                                 lists[(axis + 1) % 2]);
            y += index[axis] * s->axes[axis].y_stride * size;
        }
        Tap *taps = lists[(last + 1) % 2];
        for (int64_t i = 0; i < s->dims[last]; i++, y += s->axes[last].y_stride * size) {
            int64_t made = combine_taps(prepared, operands, &s->axes[last], i, lists[last % 2], count, taps);
            if (weighted && size == 1)
                blend_bytes(y, (const uint8_t *)operands[0], taps, made, s->channels);
            else if (weighted)
                blend((float *)y, (const float *)operands[0], taps, made, s->channels);
            else if (made)
                copy_bytes(y, operands[0] + taps[0].offset * size, s->channels * size);
            else
                memset(y, 0, s->channels * size);
        }
    }
}

static bool prepare_resample(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const ResampleAttrs *attrs = kernel->op.attrs;
    const View *x = &kernel->operands[0], *y = kernel_result(kernel);
    if ((attrs->weighted && x->type.dtype != DT_F32 && x->type.dtype != DT_U8) || attrs->axes.count == 0)
        return false;
    ResampleState s = {.channels = 1, .most_taps = 1};
    Dims order = view_order(y);
    for (int i = 0; i < order.count; i++) {
        int axis = (int)order.at[i], table = attrs->axes.count - 1;
        while (table >= 0 && attrs->axes.at[table] != axis)
            table--;
        if (table >= 0) {
            s.most_taps *= MAX(kernel->operands[1 + table * (1 + attrs->weighted)].type.dims[1], 1);
            if (s.most_taps > MAX_COMBINED_TAPS)
                return false;
        } else if (y->type.dims[axis] == 1 || (s.channels == 1 && x->strides[axis] == 1 && y->strides[axis] == 1)) {
            s.channels *= y->type.dims[axis];
            continue;
        }
        s.axes[s.rank] = (Axis){table, x->type.dims[axis], x->strides[axis], y->strides[axis]};
        s.dims[s.rank++] = y->type.dims[axis];
    }
    int64_t pixels = type_count(&y->type) / s.channels;
    prepared->parts = parts_for(pixels / s.dims[s.rank - 1],
                                (double)pixels * (double)s.most_taps * (4 + (double)s.channels / 8), threads);
    prepared->scratch_bytes = 2 * s.most_taps * sizeof(Tap);
    prepared->state = g_memdup2(&s, sizeof s);
    prepared->run = run_resample;
    return true;
}

const Codelet ISA(resample_codelet) = {"resample", &resample_primitive, prepare_resample};
