// Samples of an image. A vector of samples at a time turns its taps into offsets and weights. Each sample then runs
// vectors along its channels, or, where those are few or scattered, each channel runs one along the samples.
#include "ir/ops/sample.h"

#include "backend/codelets/codelets.h"

#include <math.h>

enum { FEW_CHANNELS = 3, VECTORS = 4 };

// One tap of LANES samples. Outside the image `inside` is 0, and so is the offset.
typedef struct {
    IVec offsets, inside;
    Vec weights;
} LaneTaps;

// Returns how many there are.
static int64_t list_taps(const Kernel *kernel, char *const *operands, int64_t batch, int64_t first, int64_t lanes,
                         LaneTaps *taps) {
    const View *image = &kernel->operands[0];
    int64_t count = 1;
    taps[0] = (LaneTaps){{0}, ~(IVec){0}, splat(1)};
    for (int axis = image->type.rank - 2; axis > 0; axis--) {
        const View *positions = &kernel->operands[2 * axis - 1], *weights = positions + 1;
        for (int64_t tap = positions->type.dims[1] - 1; tap >= 0; tap--) { // the first overwrites what all read
            int64_t at[MAX_RANK] = {batch, tap, first};
            Vec position = load_some((const float *)operands[2 * axis - 1] + view_offset(positions, at), lanes);
            Vec weight = load_some((const float *)operands[(ptrdiff_t)2 * axis] + view_offset(weights, at), lanes);
            IVec inside = (position >= 0) & (position < (float)image->type.dims[axis]);
            IVec offsets =
                __builtin_convertvector((Vec)((IVec)position & inside), IVec) * (int32_t)image->strides[axis];
            for (int64_t i = 0; i < count; i++)
                taps[tap * count + i] = (LaneTaps){(taps[i].offsets + offsets) & taps[i].inside & inside,
                                                   taps[i].inside & inside, taps[i].weights * weight};
        }
        count *= positions->type.dims[1];
    }
    return count;
}

INLINE Vec take_tap(bool adds, Vec total, Vec pixels, IVec inside, Vec weights) {
    pixels = (Vec)((IVec)pixels & inside);
    return adds ? mul_add(pixels, weights, total) : maximum(total, pixels * weights);
}

INLINE void sample_channels(bool adds, float *y, const float *x, const LaneTaps *taps, int64_t count, int lane,
                            int vectors, int64_t lanes) {
    Vec totals[VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) totals[v] = splat(adds ? 0 : -INFINITY);
    for (const LaneTaps *tap = taps; tap < taps + count; tap++) {
        const float *pixel = x + ((const int32_t *)&tap->offsets)[lane];
        IVec inside = (IVec)splat_bits((const int32_t *)&tap->inside + lane);
        Vec weight = splat_bits((const float *)&tap->weights + lane);
        UNROLL for (int v = 0; v < vectors; v++) totals[v] =
            take_tap(adds, totals[v], load_some(pixel + v * LANES, lanes), inside, weight);
    }
    UNROLL for (int v = 0; v < vectors; v++) store_some(y + v * LANES, totals[v], lanes);
}

INLINE void sample_block(bool adds, const Kernel *kernel, float *y, const float *x, const LaneTaps *taps, int64_t count,
                         int64_t lanes) {
    const View *image = &kernel->operands[0];
    int64_t channels = image->type.dims[image->type.rank - 1], y_step = kernel_result(kernel)->strides[1];
    if (channels > FEW_CHANNELS && is_contiguous(image, -1)) {
        for (int lane = 0; lane < lanes; lane++, y += y_step) {
            int64_t c = 0;
            for (; c + VECTORS * LANES <= channels; c += VECTORS * LANES)
                sample_channels(adds, y + c, x + c, taps, count, lane, VECTORS, LANES);
            for (; c < channels; c += LANES)
                sample_channels(adds, y + c, x + c, taps, count, lane, 1, channels - c);
        }
        return;
    }
    for (int64_t c = 0; c < channels; c++, x += image->strides[image->type.rank - 1]) {
        Vec total = splat(adds ? 0 : -INFINITY);
        for (const LaneTaps *tap = taps; tap < taps + count; tap++) {
            Vec pixels = {0};
            UNROLL for (int lane = 0; lane < LANES; lane++) pixels[lane] = x[((const int32_t *)&tap->offsets)[lane]];
            total = take_tap(adds, total, pixels, tap->inside, tap->weights);
        }
        for (int lane = 0; lane < lanes; lane++)
            y[lane * y_step + c] = total[lane];
    }
}

static void run_sample(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const Kernel *kernel = prepared->kernel;
    const View *out = kernel_result(kernel);
    int64_t samples = out->type.dims[1], blocks = ceil_div(samples, LANES);
    Range range = range_of_part(out->type.dims[0] * blocks, prepared->parts, part);
    for (int64_t i = range.begin; i < range.end; i++) {
        int64_t batch = i / blocks, first = i % blocks * LANES, lanes = MIN(LANES, samples - first);
        int64_t count = list_taps(kernel, operands, batch, first, lanes, worker->scratch);
        const float *x = (const float *)operands[0] + batch * kernel->operands[0].strides[0];
        float *y = (float *)operands[kernel->op.input_count] + batch * out->strides[0] + first * out->strides[1];
        if (((const SampleAttrs *)kernel->op.attrs)->combine == OP_ADD)
            sample_block(true, kernel, y, x, worker->scratch, count, lanes);
        else
            sample_block(false, kernel, y, x, worker->scratch, count, lanes);
    }
}

// Offsets are i32, and a float must hold each axis's length.
static bool prepare_sample(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const View *image = &kernel->operands[0], *y = kernel_result(kernel);
    int64_t taps = 1, low, high;
    if (!operands_are_floats(kernel, false) || type_count(&image->type) == 0 || !is_contiguous(y, -1) ||
        !view_reach(image, &low, &high) || (high - low) / 4 > INT32_MAX)
        return false;
    for (int axis = 1; axis < image->type.rank - 1; axis++) {
        const View *positions = &kernel->operands[2 * axis - 1];
        if (image->type.dims[axis] > 1 << 24 || !is_contiguous(positions, -1) || !is_contiguous(positions + 1, -1) ||
            (taps *= positions->type.dims[1]) > MAX_SAMPLE_TAPS)
            return false;
    }
    prepared->parts = parts_for(y->type.dims[0] * ceil_div(y->type.dims[1], LANES),
                                (double)type_count(&y->type) * (double)taps / 4, threads);
    prepared->scratch_bytes = taps * sizeof(LaneTaps);
    prepared->run = run_sample;
    return true;
}

const Codelet ISA(sample_codelet) = {"sample", &sample_primitive, prepare_sample};
