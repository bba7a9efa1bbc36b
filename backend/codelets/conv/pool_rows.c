// Pooling with vectors along the rows, for what has too few channels to fill one, and for any type or strides. Each tap
// is combined into a run of results by a scalar loop.
#include "backend/codelets/codelets.h"
#include "backend/codelets/elementwise/plane_copy.h"
#include "backend/codelets/taps.h"

#include <math.h>

enum { RUN = 1024, FEW_CHANNELS = 3, WIDE_WINDOW = 32 };

typedef void Contest(void *best, int32_t *chosen, const void *x, int32_t tap, int64_t count);

typedef struct {
    PoolKind kind;
    Window window;
    View x, y;       // as [N, D, H, W, C]
    int64_t runs[4]; // N, D, H, and the runs in a row
    int64_t run_pixels;
    ScalarLoop *combine, *divide;
    Contest *contest; // in place of `combine`, for POOL_ARGMAX
    uint64_t identity;
    bool merges_rows;   // windows overlap or touch along a row, so their rows are first combined into one
    Meetings columns[]; // of each tap along the width
} RowsState;

// `chosen` starts at -1. The first NaN counts as the largest.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define CONTEST(Real)                                                                                                \
    static void contest_##Real(void *restrict bests, int32_t *restrict chosen, const void *restrict xs, int32_t tap, \
                               int64_t count) {                                                                      \
        for (int64_t i = 0; i < count; i++) {                                                                        \
            Real x = ((const Real *)xs)[i], best = ((Real *)bests)[i];                                               \
            int32_t before = chosen[i], better = (before < 0) | (!(x <= best) & !isnan(best));                       \
            ((Real *)bests)[i] = better ? x : best;                                                                  \
            chosen[i] = better ? tap : before;                                                                       \
        }                                                                                                            \
    }
// NOLINTEND(bugprone-macro-parentheses)

CONTEST(float)
CONTEST(double)

typedef struct {
    char *results, *gathered, *divisors, *merged;
    int32_t *chosen;
    int64_t first, count;             // the run's pixels within their row
    int64_t divided_at, divided_rows; // what `divisors` were made for
} Run;

// `row` points to the pixel at `origin`.
static void take_row(const RowsState *s, Run *run, const char *row, int64_t origin, int64_t first_tap) {
    int size = dtype_size(s->x.type.dtype);
    int64_t channels = s->x.type.dims[4], pixel_bytes = channels * size;
    for (int64_t tap = 0; tap < s->window.kernel.at[2]; tap++) {
        const Meetings *m = &s->columns[tap];
        int64_t begin = MAX(m->window, run->first), pixels = MIN(m->window + m->count, run->first + run->count) - begin;
        if (pixels <= 0)
            continue;
        int64_t step = m->position_step * s->x.strides[3] * size, at = (begin - run->first) * channels;
        const char *x = row + ((m->position - origin) * s->x.strides[3] * size + (begin - m->window) * step);
        if (step != pixel_bytes || !is_contiguous(&s->x, -1)) {
            pack_plane(run->gathered, x, size, pixels, channels, step, s->x.strides[4] * size);
            x = run->gathered;
        }
        char *results = run->results + at * size;
        if (s->contest)
            s->contest(results, run->chosen + at, x, (int32_t)(first_tap + tap), pixels * channels);
        else
            s->combine(results, (const void *[]){results, x}, pixels * channels);
    }
}

// Returns where the combination of some pixels of the rows so far lies. That is NULL at first.
static const char *merge_row(const RowsState *s, Run *run, const char *merged, const char *row, Range pixels) {
    if (pixels.begin >= pixels.end)
        return NULL;
    int64_t channels = s->x.type.dims[4];
    row += pixels.begin * channels * dtype_size(s->x.type.dtype);
    if (!merged)
        return row;
    s->combine(run->merged, (const void *[]){merged, row}, (pixels.end - pixels.begin) * channels);
    return run->merged;
}

static void average(const RowsState *s, Run *run, const int64_t *index) {
    PoolAttrs pool = {s->kind, s->window};
    const int64_t *dims = s->x.type.dims;
    int64_t rows = pool_counted_taps(&pool, 0, index[1], dims[1]) * pool_counted_taps(&pool, 1, index[2], dims[2]);
    bool is_stale = rows != run->divided_rows || run->first != run->divided_at;
    const Meetings *first = s->columns, *last = &s->columns[s->window.kernel.at[2] - 1];
    for (int64_t i = 0, at = run->first; is_stale && i < run->count; i++, at++) {
        bool whole = at >= MAX(first->window, last->window) &&
                     at < MIN(first->window + first->count, last->window + last->count);
        int64_t taps = MAX(rows * (whole ? s->window.kernel.at[2] : pool_counted_taps(&pool, 2, at, dims[3])), 1);
        for (int64_t c = i * dims[4]; c < (i + 1) * dims[4]; c++)
            if (s->x.type.dtype == DT_F32)
                ((float *)run->divisors)[c] = (float)taps;
            else
                ((double *)run->divisors)[c] = (double)taps;
    }
    run->divided_rows = rows;
    run->divided_at = run->first;
    s->divide(run->results, (const void *[]){run->results, run->divisors}, run->count * dims[4]);
}

static void pool_run(const RowsState *s, Run *run, char *const *operands, const int64_t *index) {
    int size = dtype_size(s->x.type.dtype), y_size = dtype_size(s->y.type.dtype);
    int64_t channels = s->x.type.dims[4], count = run->count * channels;
    pack_plane(run->results, (const char *)&s->identity, size, 1, count, 0, 0);
    if (s->contest)
        memset(run->chosen, -1, count * sizeof *run->chosen);
    Meetings depths = meetings_of_window(&s->window, 0, index[1], s->x.type.dims[1]);
    Meetings heights = meetings_of_window(&s->window, 1, index[2], s->x.type.dims[2]);
    int64_t left = run->first * s->window.strides.at[2] - s->window.pads_begin.at[2], origin = MAX(left, 0);
    int64_t right = left + (run->count - 1) * s->window.strides.at[2] + s->window.kernel.at[2];
    const char *merged = NULL;
    for (int64_t d = 0; d < depths.count; d++)
        for (int64_t h = 0; h < heights.count; h++) {
            int64_t row[] = {index[0], depths.position + d * depths.position_step,
                             heights.position + h * heights.position_step, 0};
            const char *x = operands[0] + pixel_offset(&s->x, row) * size;
            if (s->merges_rows)
                merged = merge_row(s, run, merged, x, (Range){origin, MIN(right, s->x.type.dims[3])});
            else
                take_row(s, run, x, 0,
                         ((depths.tap + d) * s->window.kernel.at[1] + heights.tap + h) * s->window.kernel.at[2]);
        }
    if (merged)
        take_row(s, run, merged, origin, 0);
    if (s->kind == POOL_AVERAGE || s->kind == POOL_AVERAGE_PADDED)
        average(s, run, index);
    for (int64_t i = 0; s->contest && i < count; i++)
        run->chosen[i] = MAX(run->chosen[i], 0);
    char *y = operands[1] + pixel_offset(&s->y, (int64_t[]){index[0], index[1], index[2], run->first}) * y_size;
    unpack_plane(y, s->contest ? (char *)run->chosen : run->results, y_size, run->count, channels,
                 s->y.strides[3] * y_size, s->y.strides[4] * y_size);
}

static size_t room_for(const RowsState *s, int64_t pixels) {
    return round_up(pixels * s->x.type.dims[4] * (int64_t)sizeof(double), 64);
}

static void run_pool_rows(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const RowsState *s = prepared->state;
    char *scratch = worker->scratch;
    size_t room = room_for(s, s->run_pixels);
    Run run = {scratch,         scratch + room, scratch + 2 * room, scratch + 4 * room, (int32_t *)(scratch + 3 * room),
               .divided_at = -1};
    Range range = range_of_part(s->runs[0] * s->runs[1] * s->runs[2] * s->runs[3], prepared->parts, part);
    int64_t index[4];
    index_of(range.begin, s->runs, 4, index);
    for (int64_t i = range.begin; i < range.end; i++, next_pixel(s->runs, index)) {
        run.first = index[3] * s->run_pixels;
        run.count = MIN(s->run_pixels, s->y.type.dims[3] - run.first);
        pool_run(s, &run, operands, index);
    }
}

static bool prepare_pool_rows(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const PoolAttrs *attrs = kernel->op.attrs;
    DType dtype = kernel->operands[0].type.dtype;
    ScalarOp op = attrs->kind == POOL_MAX || attrs->kind == POOL_ARGMAX ? OP_MAX : OP_ADD;
    RowsState s = {attrs->kind, .combine = find_scalar_loop(op, dtype, dtype),
                   .divide = find_scalar_loop(OP_DIV, dtype, dtype)};
    if (attrs->kind == POOL_ARGMAX && !(s.contest = dtype == DT_F32   ? contest_float
                                                    : dtype == DT_F64 ? contest_double
                                                                      : NULL))
        return false;
    if (!s.combine || !view_as_pixels(&kernel->operands[0], &s.x) || !view_as_pixels(kernel_result(kernel), &s.y) ||
        dims_product(attrs->window.kernel) > MAX_TAPS || type_count(&s.x.type) == 0)
        return false;
    s.window = window_in_3d(&attrs->window);
    int64_t channels = s.x.type.dims[4], width = s.window.kernel.at[2];
    if (dtype == DT_F32 && (channels > FEW_CHANNELS || width > WIDE_WINDOW) && is_contiguous(&s.x, -1) &&
        is_contiguous(&s.y, -1))
        return false; // pool.c does better
    s.run_pixels = MAX(RUN / channels, 1);
    s.merges_rows = !s.contest && s.window.dilations.at[2] == 1 && s.window.strides.at[2] <= width &&
                    is_contiguous(&s.x, -1) && s.x.strides[3] == channels;
    memcpy(s.runs, s.y.type.dims, sizeof s.runs);
    s.runs[3] = ceil_div(s.runs[3], s.run_pixels);
    scalar_store(dtype, &s.identity, scalar_op_identity(op, dtype));
    RowsState *state = prepared->state = g_malloc(sizeof s + width * sizeof(Meetings));
    *state = s;
    for (int64_t tap = 0; tap < width; tap++)
        state->columns[tap] = meetings_of_tap(&s.window, 2, tap, s.x.type.dims[3], s.y.type.dims[3]);
    prepared->parts = parts_for(s.runs[0] * s.runs[1] * s.runs[2] * s.runs[3],
                                (double)type_count(&s.y.type) * (double)dims_product(s.window.kernel) / 2, threads);
    prepared->scratch_bytes =
        4 * room_for(&s, s.run_pixels) + s.merges_rows * room_for(&s, MIN(s.run_pixels * width, s.x.type.dims[3]));
    prepared->run = run_pool_rows;
    return true;
}

const Codelet ISA(pool_rows_codelet) = {"pool_rows", &pool_primitive, prepare_pool_rows};
