// Resizing by tables. The output is walked in memory order. The taps along all its outer axes are combined once for
// each line, and a contiguous axis that is not resized, such as the channels, is moved a vector at a time.
// Where that is too short, vectors run along the line instead.
#include "ir/ops.h"

#include "backend/codelets/integer/bytes.h"

enum { MAX_COMBINED_TAPS = 1 << 16, FEW_CHANNELS = 4, LONG_RUN = 8, MOST_KEPT_ROWS = 8 };

typedef struct {
    int64_t offset; // in elements of x
    float weight;
} Tap;

typedef struct {
    int table; // which of the resized axes it is, or -1
    int64_t image, x_stride, y_stride;
} Axis;

typedef struct Line Line;

typedef struct {
    int rank; // of the axes that are walked; the last is the line
    Axis axes[MAX_RANK];
    int64_t dims[MAX_RANK];
    int64_t channels, most_taps, line_taps;
    void (*make_line)(const Line *line);
    void (*make_row)(const Line *line); // for line_from_rows
    int64_t kept_rows;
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

// ---- Ways to make one line of y, from the taps that the outer axes give it.

struct Line {
    const PreparedKernel *prepared;
    char *const *operands;
    void *scratch; // the line function's own, which lasts from one line of a part to the next
    const Tap *taps;
    int64_t count;
    Tap *spare; // room for most_taps
    char *y;
    bool is_first;
};

static void line_by_pixels(const Line *line) {
    const ResampleState *s = line->prepared->state;
    const Axis *axis = &s->axes[s->rank - 1];
    bool weighted = ((const ResampleAttrs *)line->prepared->kernel->op.attrs)->weighted;
    int size = dtype_size(line->prepared->kernel->operands[0].type.dtype);
    const char *x = line->operands[0];
    char *y = line->y;
    Tap *taps = line->spare;
    for (int64_t i = 0; i < s->dims[s->rank - 1]; i++, y += axis->y_stride * size) {
        int64_t made = combine_taps(line->prepared, line->operands, axis, i, line->taps, line->count, taps);
        if (weighted && size == 1)
            blend_bytes(y, (const uint8_t *)x, taps, made, s->channels);
        else if (weighted)
            blend((float *)y, (const float *)x, taps, made, s->channels);
        else if (made)
            copy_bytes(y, x + taps[0].offset * size, s->channels * size);
        else
            memset(y, 0, s->channels * size);
    }
}

// Nearest neighbours, with too many channels to go by runs.
static void line_by_copies(const Line *line) {
    const ResampleState *s = line->prepared->state;
    const Kernel *kernel = line->prepared->kernel;
    const Axis axis = s->axes[s->rank - 1];
    const int32_t *index = (const int32_t *)line->operands[1 + axis.table];
    int64_t origin = ((const ResampleAttrs *)kernel->op.attrs)->origin.at[axis.table];
    int64_t size = dtype_size(kernel->operands[0].type.dtype), bytes = s->channels * size;
    int64_t image = line->count ? axis.image : 0, step = kernel->operands[1 + axis.table].strides[0];
    const char *x = line->operands[0] + (line->count ? line->taps[0].offset * size : 0);
    char *y = line->y;
    for (int64_t left = s->dims[s->rank - 1]; left > 0; left--, index += step, y += axis.y_stride * size)
        if ((uint64_t)(*index - origin) < (uint64_t)image)
            copy_bytes(y, x + (*index - origin) * axis.x_stride * size, bytes);
        else
            memset(y, 0, bytes);
}

// For each of LANES results, one of its taps.
typedef struct {
    int32_t offsets[LANES];
    float weights[LANES];
} LaneTaps;

// Taps that are left over, or outside the image, read the zero that follows the row.
static void list_lane_taps(const Line *line, LaneTaps *table) {
    const ResampleState *s = line->prepared->state;
    const Axis *axis = &(Axis){s->axes[s->rank - 1].table, s->axes[s->rank - 1].image, s->channels};
    int64_t pixels = s->dims[s->rank - 1];
    for (int64_t i = 0; i < ceil_div(pixels * s->channels, LANES) * s->line_taps; i++)
        for (int lane = 0; lane < LANES; lane++) {
            table[i].offsets[lane] = (int32_t)(axis->image * s->channels);
            table[i].weights[lane] = 0;
        }
    for (int64_t i = 0; i < pixels; i++) {
        int64_t made = combine_taps(line->prepared, line->operands, axis, i, &(Tap){0, 1}, 1, line->spare);
        for (int64_t c = 0, at = i * s->channels; c < s->channels; c++, at++)
            for (int64_t t = 0; t < made; t++) {
                LaneTaps *taps = &table[at / LANES * s->line_taps + t];
                taps->offsets[at % LANES] = (int32_t)(line->spare[t].offset + c);
                taps->weights[at % LANES] = line->spare[t].weight;
            }
    }
}

static void blend_from_bytes(float *y, const uint8_t *x, const Tap *taps, int64_t count, int64_t length) {
    for (int64_t at = 0; at < length; at += LANES) {
        Vec sum = splat(0);
        for (int64_t i = 0; i < count; i++)
            sum = mul_add(splat(taps[i].weight),
                          __builtin_convertvector(load_widened(x + taps[i].offset + at, length - at), Vec), sum);
        store_some(y + at, sum, length - at);
    }
}

// The filter is separable: whole rows of x are blended into one, and the line's own taps then pick from that.
static void line_separably(const Line *line) {
    const ResampleState *s = line->prepared->state;
    int64_t width = s->axes[s->rank - 1].image * s->channels, results = s->dims[s->rank - 1] * s->channels;
    float *row = line->scratch;
    LaneTaps *taps = (LaneTaps *)(row + width + 1);
    if (line->is_first)
        list_lane_taps(line, taps);
    bool in_bytes = line->prepared->kernel->operands[0].type.dtype == DT_U8;
    int64_t step = s->axes[s->rank - 1].x_stride, run = step == s->channels ? width : s->channels;
    for (int64_t i = 0, at = 0; i < width; i += run, at += step)
        if (in_bytes)
            blend_from_bytes(row + i, (const uint8_t *)line->operands[0] + at, line->taps, line->count, run);
        else
            blend(row + i, (const float *)line->operands[0] + at, line->taps, line->count, run);
    row[width] = 0;
    for (int64_t i = 0; i < results; i += LANES) {
        Vec sum = splat(0);
        for (int64_t t = s->line_taps; t > 0; t--, taps++) {
            Vec picked = {0};
            UNROLL for (int lane = 0; lane < LANES; lane++) picked[lane] = row[taps->offsets[lane]];
            sum = mul_add(load(taps->weights), picked, sum);
        }
        if (in_bytes)
            store_some_bytes(line->y + i, rounded_to_bytes((Vec[4]){at_most(splat(UINT8_MAX), sum)}, 0),
                             MIN(LANES, results - i));
        else
            store_some((float *)line->y + i, sum, results - i);
    }
}

// Where an image grows, several lines blend the same rows of x. Each row is resized once, and kept while it is wanted.
static void line_from_rows(const Line *line) {
    const ResampleState *s = line->prepared->state;
    int64_t length = s->dims[s->rank - 1] * s->channels, *offsets = line->scratch;
    float *rows = (float *)(offsets + MOST_KEPT_ROWS);
    for (int64_t i = 0; line->is_first && i < s->kept_rows; i++)
        offsets[i] = INT64_MIN;
    Line row = *line;
    row.scratch = rows + round_up(s->kept_rows * length, 2);
    Tap taps[MOST_KEPT_ROWS];
    uint32_t wanted = 0;
    for (int64_t t = 0; t < line->count; t++)
        for (int i = 0; i < s->kept_rows; i++)
            wanted |= (uint32_t)(offsets[i] == line->taps[t].offset) << i;
    for (int64_t t = 0; t < line->count; t++) {
        int64_t i = 0;
        while (i < s->kept_rows && offsets[i] != line->taps[t].offset)
            i++;
        if (i == s->kept_rows) {
            i = __builtin_ctz(~wanted);
            wanted |= 1U << i;
            row.is_first = offsets[0] == INT64_MIN;
            offsets[i] = line->taps[t].offset;
            Tap whole = {offsets[i], 1};
            row.taps = &whole, row.count = 1, row.y = (char *)(rows + i * length);
            s->make_row(&row);
        }
        taps[t] = (Tap){i * length, line->taps[t].weight};
    }
    blend((float *)line->y, rows, taps, line->count, length);
}

// Pixels that are copied from consecutive places, as the inside of a padded line is. `from` is -1 for a zero.
typedef struct {
    int32_t from, length;
} Run;

typedef struct {
    int64_t count;
    bool all_inside;
    Run runs[];
} Runs;

static void list_runs(const int32_t *indices, int64_t pixels, int64_t origin, int64_t image, Runs *list) {
    enum { LEAP = 64 };
    *list = (Runs){0, true};
    for (int64_t i = 0, length; i < pixels; i += length) {
        int64_t from = indices[i] - origin;
        bool inside = from >= 0 && from < image;
        int64_t most = inside ? MIN(pixels - i, image - from) : 1;
        uint32_t first = indices[i];
        for (length = 1; length < most && indices[i + length] == indices[i] + length;) {
            uint32_t differs = length + LEAP > most;
            if (!differs && length >= LEAP)
                for (uint32_t k = 0; k < LEAP; k++)
                    differs |= (uint32_t)(indices + i + length)[k] ^ (first + (uint32_t)length + k);
            length += differs || length < LEAP ? 1 : LEAP;
        }
        list->runs[list->count++] = (Run){inside ? (int32_t)from : -1, (int32_t)length};
        list->all_inside &= inside;
    }
}

INLINE void pick_pixels(char *y, const char *x, const int32_t *indices, int64_t pixels, int64_t origin, int64_t bytes) {
    for (int64_t i = 0; i < pixels; i++)
        memcpy(y + i * bytes, x + (indices[i] - origin) * bytes, bytes);
}

static void line_by_runs(const Line *line) {
    const ResampleState *s = line->prepared->state;
    const Kernel *kernel = line->prepared->kernel;
    const Axis *axis = &s->axes[s->rank - 1];
    const int32_t *indices = (const int32_t *)line->operands[1 + axis->table];
    int64_t origin = ((const ResampleAttrs *)kernel->op.attrs)->origin.at[axis->table], pixels = s->dims[s->rank - 1];
    int64_t size = dtype_size(kernel->operands[0].type.dtype), bytes = s->channels * size;
    Runs *list = line->scratch;
    if (line->is_first)
        list_runs(indices, pixels, origin, axis->image, list);
    char *y = line->y;
    if (line->count == 0) {
        memset(y, 0, pixels * bytes);
        return;
    }
    const char *x = line->operands[0] + line->taps[0].offset * size;
    if (list->all_inside && list->count * LONG_RUN > pixels)
        switch (bytes) {
        case 1: pick_pixels(y, x, indices, pixels, origin, 1); return;
        case 2: pick_pixels(y, x, indices, pixels, origin, 2); return;
        case 3: pick_pixels(y, x, indices, pixels, origin, 3); return;
        case 4: pick_pixels(y, x, indices, pixels, origin, 4); return;
        case 8: pick_pixels(y, x, indices, pixels, origin, 8); return;
        case 12: pick_pixels(y, x, indices, pixels, origin, 12); return;
        default: break;
        }
    for (const Run *run = list->runs; run < list->runs + list->count; y += run->length * bytes, run++)
        if (run->from < 0)
            memset(y, 0, bytes);
        else if (run->length * bytes == 4)
            memcpy(y, x + run->from * bytes, 4);
        else
            copy_bytes(y, x + run->from * bytes, run->length * bytes);
}

static void run_resample(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const ResampleState *s = prepared->state;
    int last = s->rank - 1, size = dtype_size(prepared->kernel->operands[0].type.dtype);
    int64_t index[MAX_RANK], lines = 1;
    for (int axis = 0; axis < last; axis++)
        lines *= s->dims[axis];
    Range range = range_of_part(lines, prepared->parts, part);
    index_of(range.begin, s->dims, last, index);
    Tap *lists[] = {worker->scratch, (Tap *)worker->scratch + s->most_taps};
    for (int64_t line = range.begin; line < range.end; line++, index_next(index, s->dims, last)) {
        char *y = operands[prepared->kernel->op.input_count];
        int64_t count = 1;
        lists[0][0] = (Tap){0, 1};
        for (int axis = 0; axis < last; axis++) {
            count = combine_taps(prepared, operands, &s->axes[axis], index[axis], lists[axis % 2], count,
                                 lists[(axis + 1) % 2]);
            y += index[axis] * s->axes[axis].y_stride * size;
        }
        s->make_line(&(Line){prepared, operands, lists[1] + s->most_taps, lists[last % 2], count, lists[(last + 1) % 2],
                             y, line == range.begin});
    }
}

// Returns the bytes of scratch that the chosen way takes.
static size_t choose_line_function(ResampleState *s, const Kernel *kernel) {
    enum { MOST_SHRINKING = 16 }; // beyond which most of a blended row would go unread
    bool weighted = ((const ResampleAttrs *)kernel->op.attrs)->weighted;
    const Axis *axis = &s->axes[s->rank - 1];
    int64_t pixels = s->dims[s->rank - 1];
    s->make_line = !weighted && axis->table >= 0 ? line_by_copies : line_by_pixels;
    if (axis->table < 0 || s->channels > FEW_CHANNELS || axis->y_stride != s->channels ||
        MAX(axis->image, pixels) > INT32_MAX / FEW_CHANNELS)
        return 0;
    const View *indices = &kernel->operands[1 + axis->table * (1 + weighted)];
    s->line_taps = indices->type.dims[1];
    if (!weighted && is_contiguous(indices, 0) && axis->x_stride == s->channels) {
        s->make_line = line_by_runs;
        return sizeof(Runs) + pixels * sizeof(Run);
    }
    if (!weighted || axis->image > MOST_SHRINKING * pixels * s->line_taps)
        return 0;
    s->make_line = line_separably;
    return (axis->image * s->channels + 1) * sizeof(float) +
           ceil_div(pixels * s->channels, LANES) * s->line_taps * sizeof(LaneTaps);
}

// Returns the further bytes of scratch that it takes, if lines are better made from kept rows.
static size_t keep_rows(ResampleState *s, const Kernel *kernel) {
    const Axis *line = &s->axes[s->rank - 1], *above = line - 1;
    if (!((const ResampleAttrs *)kernel->op.attrs)->weighted || kernel->operands[0].type.dtype != DT_F32 ||
        s->rank < 2 || line->table < 0 || line->y_stride != s->channels || above->table < 0 ||
        s->dims[s->rank - 2] <= above->image)
        return 0;
    s->kept_rows = s->most_taps / MAX(kernel->operands[1 + 2 * line->table].type.dims[1], 1);
    if (s->kept_rows > MOST_KEPT_ROWS)
        return 0;
    s->make_row = s->make_line;
    s->make_line = line_from_rows;
    return MOST_KEPT_ROWS * sizeof(int64_t) +
           round_up(s->kept_rows * s->dims[s->rank - 1] * s->channels, 2) * sizeof(float);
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
    prepared->scratch_bytes = 2 * s.most_taps * sizeof(Tap) + choose_line_function(&s, kernel);
    prepared->scratch_bytes += keep_rows(&s, kernel);
    prepared->state = g_memdup2(&s, sizeof s);
    prepared->run = run_resample;
    return true;
}

const Codelet ISA(resample_codelet) = {"resample", &resample_primitive, prepare_resample};
