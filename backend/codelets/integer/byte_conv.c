// Convolution and matmul of bytes, exact whatever the weights and the zero points. Those come out of the sum:
//
//     sum (x - x0)(w - w0) = sum x w - x0 (sum w - K w0) - w0 sum x
//
// The weights' sums are packed with them. Where w0 is not zero, the sums of x are a product by a panel of ones;
// or w0 is taken from the weights, if those are widened anyway.
#include "backend/codelets/integer/byte_conv.h"

#include "backend/codelets/taps.h"

enum {
    STAGED_BYTES = 160 << 10,      // of a block
    DEPTHWISE_STAGED_PIXELS = 400, // whose words for one panel stay in the first-level cache
    SUM_VECTORS = 72,              // that wait to be requantised
    SLACK = 256,                   // after staged input: the last quad of a run reaches past it, to meet zero weights
};

typedef struct ByteConvState {
    Requantizer requantizer;
    struct ByteConvState *by_quads; // with AVX2: the same, for weights or inputs that cannot saturate
    WindowMap *windows;             // of that one, if its input can be narrowed
    QuadLayout layout;
    Blocks blocks;
    bool quads;       // otherwise pairs
    bool direct;      // the image is read where it lies
    bool lies_staged; // staging it would change nothing
    int64_t panels;   // of a group
    int word_stride;  // of a depthwise convolution: 2 if it reads only the words of even pixels
    int row_parts, column_parts;
    int64_t step_count;
    int64_t *steps, *x_rows;
    char *ones;                                       // a panel, as the microkernels take it
    int64_t staged_at, words_at, pairs_at, x_sums_at; // in the scratch, which begins with the sums
    int64_t narrowed_at, outliers_at;
} ByteConvState;

// One part's work on one block.
typedef struct {
    const ByteConvState *state;
    Call call;
    char *scratch;
    int64_t strips;                        // that read each staged byte
    bool has_small_weights, is_asymmetric; // the last is a guess
    Block block;
    const char *x;
    int x_offset;           // that has been taken from each byte
    const uint16_t *firsts; // of the outliers, or NULL
    bool has_x_sums;        // for the current group
    Requantizer requantizer;
    ByteStrip strip;
} Work;

// Rewrites each row of quads as two rows of pairs, and prefetches the panel after.
static void widen_panel(char *to, const char *from, int64_t quads, int64_t ahead) {
    for (; quads > 0; quads--, from += PANEL_ROW_BYTES, to += 2 * PANEL_ROW_BYTES) {
        __builtin_prefetch(from + ahead, 0, 2);
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
            Shorts pairs[2];
            widen_quads(load_bytes(from + v * VECTOR_BYTES), pairs);
            UNROLL for (int i = 0; i < 2; i++)
                store_bytes(to + i * PANEL_ROW_BYTES + v * VECTOR_BYTES, (Bytes)pairs[i]);
        }
    }
}

// The filling stays zero, as it meets any bytes.
static void take_zero_points(char *pairs, const char *ones, int64_t steps, const IVec *w_zero) {
    UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
        Shorts zero = as_pairs(w_zero[v]);
        for (int64_t at = (int64_t)v * VECTOR_BYTES; at < steps * PANEL_ROW_BYTES; at += PANEL_ROW_BYTES)
            store_bytes(pairs + at, (Bytes)((Shorts)load_bytes(pairs + at) - (Shorts)load_bytes(ones + at) * zero));
    }
}

// For a depthwise convolution: gives each of a panel's channels a word at every `stride`th pixel, which holds that
// pixel and those after it. One step then takes several taps of a row.
INLINE void make_words(bool quads, int stride, char *words, const uint8_t *staged, int64_t channels, int64_t pixels) {
    int shift = quads ? 8 : 16, lag = quads ? 2 / stride : 0;
    UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
        const uint8_t *from = staged + v * LANES;
        UVec last = (UVec)load_widened(from, LANES), pairs[3] = {0};
        _Pragma("GCC unroll 2") for (int64_t i = -lag; i * stride < pixels; i++, from += stride * channels) {
            UVec first = stride == 1 ? last : (UVec)load_widened(from, LANES);
            last = (UVec)load_widened(from + channels, LANES);
            pairs[2] = pairs[1];
            pairs[1] = pairs[0];
            pairs[0] = first | last << shift;
            UVec word = quads ? pairs[lag] | pairs[0] << 16 : pairs[0];
            store_bytes(words + i * PANEL_ROW_BYTES + v * VECTOR_BYTES, (Bytes)word);
        }
    }
}

static const char *words_of_panel(const Work *w, int64_t column) {
    const ByteConvState *s = w->state;
    char *words = w->scratch + s->words_at;
    const uint8_t *staged = (const uint8_t *)w->x + column;
    if (s->quads && s->word_stride == 1)
        make_words(true, 1, words, staged, s->layout.columns, w->block.staged_pixels);
    else if (s->quads)
        make_words(true, 2, words, staged, s->layout.columns, w->block.staged_pixels);
    else if (s->word_stride == 1)
        make_words(false, 1, words, staged, s->layout.columns, w->block.staged_pixels);
    else
        make_words(false, 2, words, staged, s->layout.columns, w->block.staged_pixels);
    return words;
}

static void find_x_sums(Work *w) {
    const ByteConvState *s = w->state;
    ByteStrip ones = w->strip;
    ones.w = ones.prefetch = s->ones;
    ones.prefetch_step = 0;
    ones.x_sums = NULL;
    memset(ones.start, 0, sizeof ones.start);
    IVec *x_sums = (IVec *)(w->scratch + s->x_sums_at);
    for (int64_t row = 0, rows; row < w->block.pixels; row += rows) {
        rows = MIN(most_sum_rows(true, 1), w->block.pixels - row);
        byte_microkernels[true][!s->layout.depthwise][rows - 1](&ones, row, 1, x_sums + row * PANEL_VECTORS);
    }
    w->has_x_sums = !s->layout.depthwise;
}

// Rows are shared evenly between register blocks, because a last one of one or two would wait on its own sums.
static void sum_strip(Work *w, int panels) {
    const ByteConvState *s = w->state;
    int shape = s->layout.depthwise ? 0 : panels, vectors = panels * PANEL_VECTORS;
    ByteMicrokernel *const *microkernels = byte_microkernels[s->quads][shape];
    int pixels = (int)w->block.pixels, count = (pixels - 1) / most_sum_rows(s->quads, shape) + 1;
    int low = pixels / count, tall = pixels % count;
    w->strip.prefetch_step = count < panels ? 0 : (panels * PANEL_ROW_BYTES - 1) / count + 1;
    if (w->requantizer.columns == panels * PANEL && ends_in_registers(w->requantizer.form, s->quads, shape)) {
        if (tall)
            microkernels[low](&w->strip, 0, tall, NULL);
        microkernels[low - 1](&w->strip, (int64_t)tall * (low + 1), count - tall, NULL);
        return;
    }
    RequantizeRows *requantize = requantize_rows_for(&w->requantizer, panels);
    IVec *sums = (IVec *)w->scratch;
    for (int i = 0, done = 0, waiting = 0; i < count; i++) {
        int rows = low + (i < tall);
        microkernels[rows - 1](&w->strip, done + waiting, 1, sums + waiting * vectors);
        waiting += rows;
        if ((waiting + rows) * vectors <= SUM_VECTORS && i + 1 < count)
            continue;
        requantize(&w->requantizer, done, waiting, sums);
        done += waiting;
        waiting = 0;
    }
}

static void run_strip(Work *w, int64_t group, int64_t panel, int panels) {
    const ByteConvState *s = w->state;
    const QuadLayout *layout = &s->layout;
    int64_t quads = layout->runs * layout->run_quads, panel_bytes = (quads + 1) * PANEL_ROW_BYTES;
    int64_t column = group * layout->columns + panel * PANEL;
    const char *packed = w->call.operands[INTEGER_W] + (group * s->panels + panel) * panel_bytes;
    w->strip.x = layout->depthwise ? words_of_panel(w, column) : w->x + (group * layout->channels << !s->quads);
    w->strip.firsts = w->firsts ? w->firsts + group * w->block.pixels : NULL;
    w->strip.w = s->quads ? packed : w->scratch + s->pairs_at;
    w->strip.panel_stride = panel_bytes << !s->quads;
    w->strip.prefetch = packed + panels * panel_bytes;

    Columns columns = {column, MIN(panels * PANEL, layout->columns - panel * PANEL), packed};
    bool is_asymmetric = begin_strip(&w->call, &columns, w->x_offset, &w->requantizer, w->strip.start, w->strip.w_zero);
    aim_requantizer(&w->call, w->block.first, column, &w->requantizer);
    for (int i = 0; !s->quads && i < panels; i++) {
        char *pairs = w->scratch + s->pairs_at + 2 * i * panel_bytes;
        widen_panel(pairs, packed + i * panel_bytes, quads, panels * panel_bytes);
        if (is_asymmetric)
            take_zero_points(pairs, s->ones, s->step_count, w->strip.w_zero + i * PANEL_VECTORS);
    }
    if (is_asymmetric && s->quads && !w->has_x_sums)
        find_x_sums(w);
    w->strip.x_sums = is_asymmetric ? (const UVec *)(w->scratch + s->x_sums_at) : NULL;
    sum_strip(w, panels);
}

static const char *input_of_block(const Work *w) {
    const ByteConvState *s = w->state;
    View x = w->call.kernel->operands[INTEGER_X];
    x.data = w->call.operands[INTEGER_X];
    if (s->direct || s->lies_staged) {
        for (int axis = 0; axis < 4; axis++)
            x.data += (w->block.first[axis] * s->blocks.axes[axis].stride - s->blocks.axes[axis].pad) * x.strides[axis];
        return x.data;
    }
    Staging staging = s->quads ? STAGE_OFFSET_BYTES : s->layout.depthwise ? STAGE_BYTES : STAGE_SHORTS;
    stage_block(&s->blocks, &w->block, &x, *w->call.operands[INTEGER_X_ZERO], staging, w->scratch + s->staged_at);
    return w->scratch + s->staged_at;
}

// Five panels make strips of three and two, because a strip of one reads its input for too few products.
static int next_strip_panels(const ByteConvState *s, int64_t left) {
    return s->layout.depthwise ? 1 : (int)MIN(left == 5 || left == 6 ? 3 : left, STRIP_PANELS);
}

// Of the first column.
static bool has_zero_point(const Call *call) {
    int32_t zero;
    memcpy(&zero, call->operands[INTEGER_W_ZERO], sizeof zero);
    return zero != (((const ByteConvAttrs *)call->kernel->op.attrs)->unsigned_weights ? 128 : 0);
}

static bool can_saturate(const View *packed, const char *data, Range panels) {
    for (int64_t panel = panels.begin; panel < panels.end; panel++) {
        const char *last_row = data + ((panel + 1) * packed->type.dims[2] - 1) * PANEL_ROW_BYTES;
        for (int column = 0; column < PANEL; column++)
            if (last_row[QUAD * column] & 1)
                return true;
    }
    return false;
}

// Lists the block's outliers, unless they would cost more than `saved` cycles for each quad of a row, in all its
// strips.
static bool narrow_input(Work *w, bool octets, double saved) {
    enum { CYCLES_TO_LIST = 40, CYCLES_TO_ADD = 6 };
    const ByteConvState *s = w->state;
    int64_t rows = w->block.pixels, quads = rows * s->layout.groups * s->step_count;
    Outlier *outliers = (Outlier *)(w->scratch + s->outliers_at);
    Narrowing n = {.from = (const uint8_t *)w->x,
                   .to = (uint8_t *)w->scratch + s->narrowed_at,
                   .bytes = w->block.staged_pixels * s->windows->channels,
                   .rows = rows,
                   .affordable = (int64_t)(saved * (double)quads) / (CYCLES_TO_LIST + CYCLES_TO_ADD * w->strips),
                   .octets = octets,
                   .firsts = (uint16_t *)(outliers + MOST_OUTLIERS + 1),
                   .outliers = outliers};
    if (!narrow_block(s->windows, *w->call.operands[INTEGER_X_ZERO], &n))
        return false;
    w->x = (const char *)n.to;
    w->x_offset = n.offset;
    w->firsts = n.firsts;
    w->strip.outliers = outliers;
    w->strip.octets = octets;
    return true;
}

static void take_input(Work *w, const ByteConvState *s) {
    w->state = s;
    w->x = input_of_block(w);
    w->x_offset = s->quads ? QUAD_INPUT_OFFSET : 0;
    w->firsts = NULL;
    w->has_x_sums = false;
    w->strip =
        (ByteStrip){.rows = s->x_rows, .steps = s->steps, .step_count = s->step_count, .requantizer = &w->requantizer};
}

// Stages the input for the fastest products that are exact.
static void begin_block(Work *w, const ByteConvState *s) {
    // Cycles for a quad of a row by a panel, on Zen 3. Widening one takes as long as PAIRS does.
    static const double PAIRS = 2.75, QUADS = 2.15, OCTETS = 1.65;
    const WindowMap *windows = s->by_quads ? s->by_quads->windows : NULL;
    if (w->has_small_weights || windows) {
        double products = (double)(w->strips + w->is_asymmetric);
        double by_pairs = PAIRS * (double)w->strips * (1 + 1 / (double)w->block.pixels);
        double by_quads = MIN(QUADS * products, by_pairs), by_octets = OCTETS * products;
        bool has_octets = windows && windows->group_channels % (2 * QUAD) == 0 && by_octets < by_quads;
        if (has_octets || by_quads < by_pairs)
            take_input(w, s->by_quads);
        if ((has_octets && narrow_input(w, true, by_quads - by_octets)) ||
            (by_quads < by_pairs && (w->has_small_weights || narrow_input(w, false, by_pairs - by_quads))))
            return;
    }
    take_input(w, s);
}

static void run_byte_conv(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const ByteConvState *s = prepared->state;
    Range blocks = range_of_part(s->blocks.count, s->row_parts, part / s->column_parts);
    int64_t all = s->layout.groups * s->panels, grain = all % (STRIP_PANELS * s->column_parts) == 0 ? STRIP_PANELS : 1;
    Range units = range_of_part(all / grain, s->column_parts, part % s->column_parts);
    Range panels = {units.begin * grain, units.end * grain};
    Work w = {s, {prepared->kernel, operands}, worker->scratch, .requantizer = s->requantizer};
    if (s->by_quads) {
        w.strips = MIN(panels.end - panels.begin, s->panels);
        w.has_small_weights = !can_saturate(&prepared->kernel->operands[INTEGER_W], operands[INTEGER_W], panels);
        w.is_asymmetric = has_zero_point(&w.call);
    }
    for (int64_t block = blocks.begin; block < blocks.end; block++) {
        w.block = block_at(&s->blocks, block);
        begin_block(&w, s);
        for (int64_t at = panels.begin; at < panels.end;) {
            int64_t panel = at % s->panels;
            int count = next_strip_panels(s, MIN(s->panels - panel, panels.end - at));
            w.has_x_sums &= panel > 0;
            run_strip(&w, at / s->panels, panel, count);
            at += count;
        }
    }
}

// ---- Preparing

static bool can_read_in_place(const ByteConvState *s, const Window *window, const View *x) {
    const QuadLayout *layout = &s->layout;
    bool inside = true;
    for (int axis = 0; axis < 3; axis++)
        inside &= window->pads_begin.at[axis] <= 0 &&
                  (window->size.at[axis] - 1) * window->strides.at[axis] - window->pads_begin.at[axis] +
                          (window->kernel.at[axis] - 1) * window->dilations.at[axis] <
                      x->type.dims[1 + axis];
    return inside && s->quads && QUAD_INPUT_OFFSET == 0 && !layout->depthwise && is_contiguous(x, -1) &&
           layout->run_taps * layout->channels % QUAD == 0 &&
           (layout->run_taps == 1 || x->strides[3] == x->type.dims[4]);
}

static bool lies_as_staged(const ByteConvState *s, const Window *window, const View *x) {
    bool same = can_read_in_place(s, window, x);
    for (int axis = 0; axis < 4; axis++) {
        const StagedAxis *a = &s->blocks.axes[axis];
        bool is_single = a->windows * a->kernel == 1;
        same &= is_single || (!a->by_window && a->step * x->type.dims[4] == x->strides[axis]);
    }
    return same;
}

// Threads take separate pixels if each gets enough to pay for reading all the weights, and otherwise separate columns.
static int split_work(ByteConvState *s, const Kernel *kernel, int threads) {
    enum { CACHED_WEIGHTS = 256 << 10, CYCLES_TO_END = 4 };
    const View *x = &kernel->operands[INTEGER_X], *y = kernel_result(kernel);
    int64_t pixels = type_count(&y->type) / y->type.dims[4], panels = s->layout.groups * s->panels;
    double cycles =
        (double)MAX(pixels, 8) * (double)panels * ((double)s->step_count / 2 + CYCLES_TO_END) * PANEL_VECTORS;
    int wanted = parts_for(pixels * panels, cycles, threads);
    bool is_cached = type_bytes(&kernel->operands[INTEGER_W].type) <= CACHED_WEIGHTS;
    int rows = (int)CLAMP(pixels / (is_cached && !s->layout.depthwise ? 24 : 64), 1, wanted);
    rows = rows > threads ? rows - rows % threads : rows;
    int64_t most_staged =
        s->layout.depthwise ? DEPTHWISE_STAGED_PIXELS : (STAGED_BYTES >> (!s->quads && LANES != 8)) / x->type.dims[4];
    int64_t taps = s->layout.runs * s->layout.run_taps;
    s->blocks = choose_blocks(&((const ByteConvAttrs *)kernel->op.attrs)->window, x, rows,
                              s->direct ? INT64_MAX : MAX(most_staged, 32 * taps));
    s->row_parts = (int)MIN(s->blocks.count % wanted == 0 ? wanted : rows, s->blocks.count);
    int columns = (int)MIN(wanted / s->row_parts, ceil_div(panels, STRIP_PANELS));
    while (columns > 1 && columns * s->row_parts > threads &&
           (columns * s->row_parts % threads != 0 || panels % ((int64_t)columns * STRIP_PANELS) != 0))
        columns--;
    s->column_parts = MAX(columns, 1);
    return s->row_parts * s->column_parts;
}

// The offset of each pixel of a full block, given the offsets of a step along each axis.
static void list_rows(const Blocks *blocks, const int64_t *strides, int64_t unit, int64_t *rows) {
    int64_t windows[4];
    for (int axis = 0; axis < 4; axis++)
        windows[axis] = blocks->axes[axis].windows;
    FOR_EACH_INDEX (index, windows, 4)
        *rows++ =
            (index[0] * strides[0] + index[1] * strides[1] + index[2] * strides[2] + index[3] * strides[3]) * unit;
}

// Lists where in the input the rows and the steps lie, and makes the panel of ones.
static void list_offsets(ByteConvState *s, const Window *window, const View *x) {
    const QuadLayout *layout = &s->layout;
    int64_t element = layout->depthwise ? PANEL_ROW_BYTES / s->word_stride : 1 << !s->quads;
    int64_t pixel = s->direct ? 1 : layout->depthwise ? element : x->type.dims[4] * element, windows[4], taps[4];
    for (int axis = 0; axis < 4; axis++) {
        const StagedAxis *a = &s->blocks.axes[axis];
        windows[axis] = a->windows == 1 ? 0 : s->direct ? a->stride * x->strides[axis] : window_step(a);
        taps[axis] = a->kernel == 1 ? 0 : s->direct ? a->dilation * x->strides[axis] : tap_step(a);
    }
    list_rows(&s->blocks, windows, pixel, s->x_rows);
    Dims runs = window->kernel;
    runs.at[2] /= layout->run_taps;
    int64_t step = 0, run = layout->run_taps * layout->channels, each = s->quads ? QUAD : 2;
    FOR_EACH_INDEX (tap, runs.at, 3)
        for (int64_t k = 0; k < layout->run_quads * QUAD; k += each, step++) {
            // A pair that is all filling meets zero weights, and reads the run's first.
            s->steps[step] =
                (tap[0] * taps[1] + tap[1] * taps[2] + tap[2] * taps[3]) * pixel + (k < run ? k : 0) * element;
            uint8_t word[QUAD] = {0};
            for (int64_t i = 0; i < MIN(each, run - k); i++)
                word[i * QUAD / each] = 1;
            for (int v = 0; v < PANEL_VECTORS; v++)
                store((float *)(s->ones + step * PANEL_ROW_BYTES) + v * LANES, splat_bits(word));
        }
}

static int64_t place_scratch(ByteConvState *s, int64_t channels) {
    const QuadLayout *layout = &s->layout;
    int64_t staged = s->direct ? 0 : (s->blocks.staged_pixels + 2 * QUAD) * channels << !s->quads;
    s->staged_at = (int64_t)(SUM_VECTORS + 4 * STRIP_VECTORS) * PANEL_ROW_BYTES;
    s->words_at = s->staged_at + round_up(staged, PANEL_ROW_BYTES) + SLACK;
    s->pairs_at = s->words_at + (layout->depthwise ? (s->blocks.staged_pixels + 1) * PANEL_ROW_BYTES : 0);
    s->x_sums_at = s->pairs_at + (s->quads ? 0 : (s->step_count + 2) * STRIP_PANELS * PANEL_ROW_BYTES);
    s->narrowed_at = s->x_sums_at + s->blocks.pixels * PANEL_ROW_BYTES;
    if (!s->windows)
        return s->narrowed_at;
    s->outliers_at = s->narrowed_at + s->words_at - s->staged_at;
    return s->outliers_at + (MOST_OUTLIERS + 1) * (int64_t)sizeof(Outlier) +
           layout->groups * s->blocks.pixels * (int64_t)sizeof(uint16_t);
}

static void free_state(void *data) {
    ByteConvState *s = data;
    if (s->by_quads)
        free_state(s->by_quads);
    g_free(s->windows);
    g_free(s->steps);
    g_free(s->ones);
    g_aligned_free(s);
}

static void choose_products(ByteConvState *s, const Kernel *kernel, bool quads) {
    s->quads = quads;
    s->direct = has_byte_products() &&
                can_read_in_place(s, &((const ByteConvAttrs *)kernel->op.attrs)->window, &kernel->operands[INTEGER_X]);
    s->step_count = s->layout.runs * s->layout.run_quads << !quads;
}

// Returns the size of the scratch.
static int64_t make_tables(ByteConvState *s, const Kernel *kernel) {
    const View *x = &kernel->operands[INTEGER_X], *y = kernel_result(kernel),
               *residual = &kernel->operands[INTEGER_RESIDUAL];
    s->steps = g_new(int64_t, s->step_count + 3 * s->blocks.pixels);
    s->x_rows = s->steps + s->step_count;
    int64_t *y_rows = s->x_rows + s->blocks.pixels, *residual_rows = y_rows + s->blocks.pixels;
    s->ones = g_malloc(s->step_count * PANEL_ROW_BYTES);
    list_offsets(s, &((const ByteConvAttrs *)kernel->op.attrs)->window, x);
    list_rows(&s->blocks, y->strides, dtype_size(y->type.dtype), y_rows);
    if (residual != y)
        list_rows(&s->blocks, residual->strides, dtype_size(residual->type.dtype), residual_rows);
    if (s->quads && !has_byte_products() && s->layout.channels % 2 == 0)
        s->windows = map_windows(&s->layout, &s->blocks, s->x_rows, s->steps);
    s->requantizer.y_rows = y_rows;
    s->requantizer.residual_rows = residual_rows;
    return place_scratch(s, x->type.dims[4]);
}

static bool prepare_byte_conv(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    if (!view_is_dense(&kernel->operands[INTEGER_W]) || !is_contiguous(kernel_result(kernel), -1) ||
        !is_contiguous(&kernel->operands[INTEGER_RESIDUAL], -1))
        return false;
    if (prepare_byte_winograd(kernel, threads, prepared) || prepare_byte_depthwise(kernel, threads, prepared))
        return true;
    ByteConvState s = {requantizer_for(kernel),
                       .layout = quad_layout(kernel->op.attrs, kernel->operands[INTEGER_X].type.dims[4])};
    s.panels = ceil_div(s.layout.columns, PANEL);
    choose_products(&s, kernel, has_byte_products());
    prepared->parts = split_work(&s, kernel, threads);
    s.word_stride = window_step(&s.blocks.axes[3]) % 2 == 0 && s.layout.run_taps > 1 ? 2 : 1;
    if (LANES == 8) {
        ByteConvState by_quads = s;
        choose_products(&by_quads, kernel, true);
        by_quads.lies_staged =
            lies_as_staged(&by_quads, &((const ByteConvAttrs *)kernel->op.attrs)->window, &kernel->operands[INTEGER_X]);
        prepared->scratch_bytes = make_tables(&by_quads, kernel);
        s.by_quads = copy_with_vectors(&by_quads, sizeof by_quads);
    }
    size_t scratch_bytes = make_tables(&s, kernel);
    prepared->scratch_bytes = MAX(prepared->scratch_bytes, scratch_bytes);
    prepared->state = copy_with_vectors(&s, sizeof s);
    prepared->free_state = free_state;
    prepared->run = run_byte_conv;
    return true;
}

const Codelet ISA(byte_conv_codelet) = {"byte_conv", &byte_conv_primitive, prepare_byte_conv};
