// Pooling and unpooling with channels innermost: a pixel's taps are listed once, and then serve every channel.
#include "ir/ops/window.h"

#include "backend/codelets/codelets.h"
#include "backend/codelets/taps.h"

#include <math.h>

typedef struct {
    const Taps *taps;
    Window window;
    View views[3]; // the operands as [N, D, H, W, C]
} PoolState;

// A window that covers a pixel of the image, and with which of its taps.
typedef struct {
    const float *grad, *chosen;
    int32_t tap;
} Cover;

INLINE Vec pool_lanes(PoolKind kind, const float *const *inputs, const int32_t *numbers, int64_t count, int64_t c,
                      int64_t lanes) {
    Vec result = load_some(inputs[0] + c, lanes);
    IVec chosen = (IVec){0} + (kind == POOL_ARGMAX ? numbers[0] : 0);
    for (int64_t i = 1; i < count; i++) {
        Vec x = load_some(inputs[i] + c, lanes);
        if (kind == POOL_ARGMAX) { // the first NaN counts as the largest
            IVec better = ~(x <= result) & ~nan_lanes(result);
            chosen = (IVec)choose(better, (Vec)((IVec){0} + numbers[i]), (Vec)chosen);
        }
        result = kind == POOL_SUM ? result + x : maximum(result, x);
    }
    return kind == POOL_ARGMAX ? (Vec)chosen : result;
}

INLINE void pool_pixel(PoolKind kind, float *y, const float *const *inputs, const int32_t *numbers, int64_t count,
                       int64_t channels, float factor) {
    for (int64_t c = 0; c < channels; c += LANES) {
        Vec result =
            count ? pool_lanes(kind, inputs, numbers, count, c, channels - c) : splat(kind == POOL_MAX ? -INFINITY : 0);
        store_some(y + c, kind == POOL_SUM ? result * factor : result, channels - c);
    }
}

// The taps that lie inside the image or its pads.
static int64_t padded_count(const PoolState *s, const int64_t *pixel) {
    const Taps *t = s->taps;
    int64_t count = 1;
    for (int axis = 0; axis < 3; axis++) {
        int64_t room =
            t->image[axis] + t->pads[axis] + s->window.pads_end.at[axis] - pixel[axis + 1] * t->strides[axis];
        count *= CLAMP(ceil_div(room, t->dilations[axis]), 0, t->kernel[axis]);
    }
    return count;
}

// `count` pixels of a row whose windows all lie inside the image, a few vectors of channels at a time.
INLINE void pool_inner_run(PoolKind kind, const Taps *t, const float *x, float *y, int64_t y_step, int64_t count,
                           int64_t channels, float factor, int vectors) {
    int64_t x_step = t->strides[2] * t->image_strides[3];
    for (; count > 0; count--, x += x_step, y += y_step)
        for (int64_t c = 0; c < channels; c += (int64_t)vectors * LANES) {
            Vec results[4];
            UNROLL for (int v = 0; v < vectors; v++) results[v] = load(x + c + v * LANES);
            for (int64_t tap = 1; tap < t->count; tap++) {
                const float *from = x + c + t->offsets[tap];
                UNROLL for (int v = 0; v < vectors; v++) results[v] = kind == POOL_MAX
                                                                          ? maximum(results[v], load(from + v * LANES))
                                                                          : results[v] + load(from + v * LANES);
            }
            UNROLL for (int v = 0; v < vectors; v++)
                store(y + c + v * LANES, kind == POOL_MAX ? results[v] : results[v] * factor);
        }
}

// Returns how many pixels it did, from `pixel` and up to `most`: none, unless they are of the common kind.
static int64_t pool_inner(const PoolState *s, PoolKind kind, char *const *operands, const int64_t *pixel,
                          int64_t most) {
    const Taps *t = s->taps;
    const View *out = &s->views[1];
    int64_t channels = out->type.dims[4], count = MIN(most, MIN(t->inner_end[2], t->pixels[3]) - pixel[3]);
    if (kind == POOL_ARGMAX || channels % LANES != 0 || !taps_all_inside(t, pixel))
        return 0;
    const float *x = (const float *)operands[0] + taps_origin(t, pixel);
    float *y = (float *)operands[1] + pixel_offset(out, pixel), factor = kind == POOL_SUM ? 1 : 1 / (float)t->count;
    if (kind == POOL_MAX && channels % (4 * LANES) == 0)
        pool_inner_run(POOL_MAX, t, x, y, out->strides[3], count, channels, 1, 4);
    else if (kind == POOL_MAX)
        pool_inner_run(POOL_MAX, t, x, y, out->strides[3], count, channels, 1, 1);
    else if (channels % (4 * LANES) == 0)
        pool_inner_run(POOL_SUM, t, x, y, out->strides[3], count, channels, factor, 4);
    else
        pool_inner_run(POOL_SUM, t, x, y, out->strides[3], count, channels, factor, 1);
    return count;
}

static void pool_any_pixel(const PoolState *s, PoolKind kind, char *const *operands, const int64_t *pixel,
                           void *scratch) {
    const Taps *t = s->taps;
    const float **inputs = scratch;
    int32_t *numbers = (int32_t *)(inputs + t->count);
    int64_t channels = s->views[1].type.dims[4], count = 0;
    taps_at(t, pixel, (const float *)operands[0], NULL, inputs);
    for (int32_t tap = 0; tap < t->count; tap++)
        if (inputs[tap]) {
            numbers[count] = tap;
            inputs[count++] = inputs[tap];
        }
    float *y = (float *)operands[1] + pixel_offset(&s->views[1], pixel);
    if (kind == POOL_MAX) {
        pool_pixel(POOL_MAX, y, inputs, numbers, count, channels, 1);
    } else if (kind == POOL_ARGMAX) {
        pool_pixel(POOL_ARGMAX, y, inputs, numbers, count, channels, 1);
    } else {
        int64_t divisor = kind == POOL_SUM ? 1 : kind == POOL_AVERAGE ? count : padded_count(s, pixel);
        pool_pixel(POOL_SUM, y, inputs, numbers, count, channels, 1 / (float)MAX(divisor, 1));
    }
}

static void run_pool(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const PoolState *s = prepared->state;
    PoolKind kind = ((const PoolAttrs *)prepared->kernel->op.attrs)->kind;
    Range range = range_of_part(type_count(&s->views[1].type) / s->views[1].type.dims[4], prepared->parts, part);
    int64_t pixel[4];
    index_of(range.begin, s->taps->pixels, 4, pixel);
    for (int64_t i = range.begin, done; i < range.end; i += done) {
        if (!(done = pool_inner(s, kind, operands, pixel, range.end - i))) {
            pool_any_pixel(s, kind, operands, pixel, worker->scratch);
            done = 1;
        }
        pixel[3] += done - 1;
        next_pixel(s->taps->pixels, pixel);
    }
}

static bool prepare_windows(const Kernel *kernel, const Window *window, int threads, PreparedKernel *prepared) {
    int count = kernel_operand_count(kernel);
    View views[3];
    for (int i = 0; i < count; i++)
        if (!view_as_pixels(&kernel->operands[i], &views[i]) || !is_contiguous(&views[i], -1))
            return false;
    Window solid = window_in_3d(window);
    const Taps *taps;
    PoolState *s = views[0].type.dtype == DT_F32 ? state_with_taps(sizeof *s, &solid, &views[0], &taps) : NULL;
    if (!s)
        return false;
    s->taps = taps;
    s->window = solid;
    memcpy(s->views, views, count * sizeof *views);
    const Type *y = &views[count - 1].type;
    int64_t pixels = type_count(y) / y->dims[4];
    prepared->parts = parts_for(pixels, (double)pixels * (double)taps->count * (4 + (double)y->dims[4] / 4), threads);
    prepared->scratch_bytes = taps->count * sizeof(Cover);
    prepared->state = s;
    return true;
}

static bool prepare_pool(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    prepared->run = run_pool;
    return prepare_windows(kernel, &((const PoolAttrs *)kernel->op.attrs)->window, threads, prepared);
}

static void unpool_pixel(float *x, const Cover *covers, int64_t count, bool by_choice, int64_t channels) {
    for (int64_t c = 0; c < channels; c += LANES) {
        Vec sum = splat(0);
        for (int64_t i = 0; i < count; i++) {
            Vec grad = load_some(covers[i].grad + c, channels - c);
            sum += by_choice
                       ? (Vec)((IVec)grad & ((IVec)load_some(covers[i].chosen + c, channels - c) == covers[i].tap))
                       : grad;
        }
        store_some(x + c, sum, channels - c);
    }
}

static void run_unpool(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const PoolState *s = prepared->state;
    int out = prepared->kernel->op.input_count;
    const View *y = &s->views[0], *taps = &s->views[out - 1], *x = &s->views[out];
    const int64_t *kernel = s->window.kernel.at;
    Cover *covers = worker->scratch;
    Range range = range_of_part(type_count(&x->type) / x->type.dims[4], prepared->parts, part);
    int64_t pixel[4];
    Meetings m[3];
    index_of(range.begin, x->type.dims, 4, pixel);
    for (int64_t i = range.begin; i < range.end; i++, next_pixel(x->type.dims, pixel)) {
        for (int axis = i == range.begin || pixel[3] == 0 ? 0 : 2; axis < 3; axis++)
            m[axis] = meetings_of_position(&s->window, axis, pixel[axis + 1], y->type.dims[axis + 1]);
        int64_t count = 0;
        for (int64_t d = 0; d < m[0].count; d++)
            for (int64_t h = 0; h < m[1].count; h++)
                for (int64_t w = 0; w < m[2].count; w++) {
                    int64_t at[] = {pixel[0], m[0].window + d * m[0].window_step, m[1].window + h * m[1].window_step,
                                    m[2].window + w * m[2].window_step};
                    int64_t tap =
                        ((m[0].tap + d * m[0].tap_step) * kernel[1] + m[1].tap + h * m[1].tap_step) * kernel[2] +
                        m[2].tap + w * m[2].tap_step;
                    covers[count++] = (Cover){(const float *)operands[0] + pixel_offset(y, at),
                                              (const float *)operands[out - 1] + pixel_offset(taps, at), (int32_t)tap};
                }
        unpool_pixel((float *)operands[out] + pixel_offset(x, pixel), covers, count, out > 1, x->type.dims[4]);
    }
}

static bool prepare_unpool(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    prepared->run = run_unpool;
    return prepare_windows(kernel, &((const UnpoolAttrs *)kernel->op.attrs)->window, threads, prepared);
}

const Codelet ISA(pool_codelet) = {"pool", &pool_primitive, prepare_pool};
const Codelet ISA(unpool_codelet) = {"unpool", &unpool_primitive, prepare_unpool};
