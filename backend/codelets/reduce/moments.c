// Means and variances with a channel in each lane. A row is read in pieces that stay in the first-level cache for their
// two passes, and the pieces are merged by Chan's formula, so nothing cancels however large the mean is.
#include "ir/ops/moments.h"

#include "backend/codelets/codelets.h"

enum { VECTORS = 4, PIECE = 64 };

#define EACH_VECTOR UNROLL for (int v = 0; v < vectors; v++)

// `lanes` is that of each vector.
INLINE void moments_of_row(const float *x, int64_t step, int64_t length, float *mean, float *variance, int vectors,
                           int64_t lanes) {
    Vec origin[VECTORS], means[VECTORS] = {0}, squares[VECTORS] = {0}; // the means are taken from the origin
    EACH_VECTOR origin[v] = load_some(x + v * LANES, lanes);
    for (int64_t done = 0, count; done < length; done += count, x += count * step) {
        count = MIN(PIECE, length - done);
        Vec own[VECTORS] = {0}, own_squares[VECTORS] = {0};
        for (int64_t i = 0; i < count; i++)
            EACH_VECTOR own[v] += load_some(x + i * step + v * LANES, lanes) - origin[v];
        EACH_VECTOR own[v] /= (float)count;
        for (int64_t i = 0; i < count; i++)
            EACH_VECTOR {
                Vec deviation = load_some(x + i * step + v * LANES, lanes) - origin[v] - own[v];
                own_squares[v] = mul_add(deviation, deviation, own_squares[v]);
            }
        float share = (float)count / (float)(done + count);
        EACH_VECTOR {
            Vec gap = own[v] - means[v];
            means[v] += gap * share;
            squares[v] += own_squares[v] + gap * (share * (float)done) * gap;
        }
    }
    EACH_VECTOR {
        store_some(mean + v * LANES, origin[v] + means[v], lanes);
        store_some(variance + v * LANES, squares[v] / (float)length, lanes);
    }
}

static int64_t channel_blocks(const View *x) {
    return ceil_div(x->type.dims[1], VECTORS * LANES);
}

static void run_moments(const PreparedKernel *prepared, char *const *operands, int part, G_GNUC_UNUSED Worker *worker) {
    const View *x = prepared->kernel->operands;
    int64_t dims[] = {x->type.dims[0], x->type.dims[2], channel_blocks(x)}, index[3];
    Range range = range_of_part(dims[0] * dims[1] * dims[2], prepared->parts, part);
    index_of(range.begin, dims, 3, index);
    for (int64_t item = range.begin; item < range.end; item++, index_next(index, dims, 3)) {
        int64_t first = index[2] * VECTORS * LANES, channels = MIN(VECTORS * LANES, x->type.dims[1] - first);
        float *at[1 + MOMENTS_OUTPUTS];
        for (int i = 0; i <= MOMENTS_OUTPUTS; i++)
            at[i] = (float *)operands[i] + index[0] * x[i].strides[0] + index[1] * x[i].strides[2] + first;
        float *mean = at[1 + MOMENTS_MEAN], *variance = at[1 + MOMENTS_VARIANCE];
        int64_t step = x->strides[3], length = x->type.dims[3], c = 0;
        if (channels == VECTORS * LANES) {
            moments_of_row(at[0], step, length, mean, variance, VECTORS, LANES);
            continue;
        }
        for (; c + 2 * LANES <= channels; c += 2 * LANES)
            moments_of_row(at[0] + c, step, length, mean + c, variance + c, 2, LANES);
        for (; c < channels; c += LANES)
            moments_of_row(at[0] + c, step, length, mean + c, variance + c, 1, channels - c);
    }
}

static bool prepare_moments(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const View *x = kernel->operands;
    for (int i = 0; i <= MOMENTS_OUTPUTS; i++)
        if (!is_contiguous(&x[i], 1))
            return false;
    prepared->parts =
        parts_for(x->type.dims[0] * x->type.dims[2] * channel_blocks(x), (double)type_count(&x->type) / 2, threads);
    prepared->run = run_moments;
    return true;
}

const Codelet ISA(moments_codelet) = {"moments", &moments_primitive, prepare_moments};
