// A whole recurrent layer. Each step multiplies the hidden state by the weights, and takes the gates through the cell
// while they are in the first-level cache.
//
// Directions and examples are independent, so threads take some each and never meet. Where those are too few, or the
// weights outgrow one core's cache, the threads instead share every step, by units. The sums are the same either way.
#include "backend/fused/recurrence.h"
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/vector_math.h"

#include <math.h>

enum {
    LEAST_SHARE_CYCLES = 2000, // of a step, for a thread to take a share of it
    LEAST_PART_CYCLES = 16000, // of a whole sequence, likewise
    CACHED_BYTES = 640 << 10,  // of weights, that stay in a core's cache from one step to the next
    RUN_BYTES = 96 << 10,      // of weights, in one call of the matmul
    ROWS_TOGETHER = 48,
    ROW_VECTORS = 8, // of one example's sums, which keep two multipliers busy
    BYTE_VECTORS = 4,
    BYTE_ROWS = REGISTERS / 8,
};

typedef struct {
    CellKind cell;
    bool backwards, quantised, peepholes;
    float hard_slope, clip;
    int directions, gates;
    int64_t steps, batch, units;
    int64_t panels, panel_floats; // of one gate; and the size of one
    int64_t state_stride, sums_stride;
    int row_parts, unit_parts; // of each direction; one of them is 1
    int64_t direction_floats;  // of scratch
} Layer;

// One direction's working memory. Rows are padded to whole panels.
typedef struct {
    float *hidden[2]; // steps write them in turn
    float *memory;    // or for a GRU, the hidden state after the reset gate
    float *sums;      // [batch, gates, panels * PANEL]
    float *by_unit;   // laid out like a row of the sums
    float *scales;
    int32_t *zero_points;
    uint8_t *levels; // the quantised state, once for each part
} Working;

// What one thread does of one step.
typedef struct {
    const Layer *layer;
    const View *views;
    char *const *operands;
    Working working;
    int direction, part;
    Range rows, panels;
    int64_t round, time;
    int64_t longest; // of its sequences
} Share;

static Working working_memory(const Layer *layer, float *scratch, int direction) {
    float *at = scratch + direction * layer->direction_floats;
    int64_t state = layer->batch * layer->state_stride;
    Working w = {{at, at + state}, at + 2 * state, at + 3 * state};
    w.by_unit = w.sums + layer->batch * layer->sums_stride;
    w.scales = w.by_unit + layer->sums_stride;
    w.zero_points = (int32_t *)w.scales + layer->sums_stride;
    w.levels = (uint8_t *)(w.zero_points + layer->sums_stride);
    return w;
}

// ---- The state times the weights

// The state as 256 levels, of which `zero` stands for 0.
typedef struct {
    const uint8_t *bytes;
    int64_t stride;
    float size;
    int32_t zero;
} Levels;

// A row's levels are followed by their sum, less the zeros.
static Levels quantise(const Share *s, const float *state) {
    const Layer *layer = s->layer;
    int64_t width = layer->panels * PANEL;
    Vec lows = {0}, highs = {0};
    for (int64_t row = 0; row < layer->batch; row++)
        for (int64_t unit = 0; unit < layer->units; unit += LANES) {
            Vec x = load_some(state + row * layer->state_stride + unit, layer->units - unit);
            lows = minimum(lows, x);
            highs = maximum(highs, x);
        }
    float low = -maximum_of_lanes(-lows), range = maximum_of_lanes(highs) - low;
    float size = range == 0 ? 1 : range / UINT8_MAX, zero = round_to_even(splat(-low / size))[0];
    uint8_t *bytes = s->working.levels + s->part * layer->batch * layer->state_stride;
    Levels levels = {bytes, layer->state_stride, size, isfinite(zero) ? (int32_t)zero : 0};
    for (int64_t row = 0; row < layer->batch; row++, bytes += levels.stride) {
        typedef uint8_t Bytes __attribute__((vector_size(LANES)));
        Vec sum = {0};
        for (int64_t unit = 0; unit < layer->units; unit += LANES) {
            Vec x = load_some(state + row * layer->state_stride + unit, layer->units - unit);
            x = at_most(at_least(round_to_even(x / size) + zero, splat(0)), splat(UINT8_MAX)); // NaN becomes 0
            sum += x - zero;
            Bytes narrow = __builtin_convertvector(__builtin_convertvector(x, IVec), Bytes);
            memcpy(bytes + unit, &narrow, sizeof narrow);
        }
        float total = sum_of_lanes(sum);
        memcpy(bytes + width, &(int32_t){isfinite(total) ? (int32_t)total : 0}, sizeof(int32_t));
    }
    return levels;
}

// Each lane holds four u8 in a and four i8 in b, of any size.
INLINE Vec add_byte_products(Vec a, Vec b, Vec sum, bool has_dot_products) {
    typedef int16_t Shorts __attribute__((vector_size(sizeof(Vec))));
    if (has_dot_products) {
        DOT_PRODUCT("vpdpbusd", a, b, sum);
        return sum;
    }
    sum = mul_add_pairs((Vec)((UVec)a & 0xff00ff), (Vec)((Shorts)((UVec)b << 8) >> 8), sum);
    return mul_add_pairs((Vec)((UVec)a >> 8 & 0xff00ff), (Vec)((Shorts)b >> 8), sum);
}

// sum (a - a0)(w - w0) = sum a w - a0 sum w - w0 sum (a - a0)
INLINE void byte_block(const Share *s, const Levels *a, const float *w, int64_t row, int64_t column, int rows,
                       int vectors, bool has_dot_products) {
    const Layer *layer = s->layer;
    const uint8_t *bytes = a->bytes + row * a->stride;
    int64_t quads = layer->panel_floats / PANEL - 1, panel_floats = layer->panel_floats;
    Vec sums[BYTE_ROWS][BYTE_VECTORS] = {0};
    w += column / PANEL * panel_floats + column % PANEL;
    for (int64_t k = 0; k < quads; k++, w += PANEL)
        UNROLL for (int v = 0; v < vectors; v++) {
            Vec weights = load(w + vector_offset(v, panel_floats));
            UNROLL for (int r = 0; r < rows; r++) sums[r][v] =
                add_byte_products(splat_bits(bytes + r * a->stride + 4 * k), weights, sums[r][v], has_dot_products);
        }
    UNROLL for (int v = 0; v < vectors; v++) {
        UVec offset = (UVec)((IVec)load(w + vector_offset(v, panel_floats)) >> 1) * (uint32_t)a->zero;
        UVec zero_points = (UVec)load((const float *)s->working.zero_points + column + v * LANES);
        Vec scales = load(s->working.scales + column + v * LANES) * a->size;
        UNROLL for (int r = 0; r < rows; r++) {
            UVec total = (UVec)splat_bits(bytes + r * a->stride + layer->panels * PANEL);
            IVec exact = (IVec)((UVec)sums[r][v] - offset - zero_points * total);
            store(s->working.sums + (row + r) * layer->sums_stride + column + v * LANES,
                  __builtin_convertvector(exact, Vec) * scales);
        }
    }
}

INLINE void byte_strip(const Share *s, const Levels *a, const float *w, int64_t column, int vectors,
                       bool has_dot_products) {
    int64_t row = s->rows.begin;
    for (; row + BYTE_ROWS <= s->rows.end; row += BYTE_ROWS)
        byte_block(s, a, w, row, column, BYTE_ROWS, vectors, has_dot_products);
    for (; row < s->rows.end; row++)
        byte_block(s, a, w, row, column, 1, vectors, has_dot_products);
}

INLINE void byte_strips(const Share *s, const Levels *a, const float *w, Range panels, bool has_dot_products) {
    int64_t column = panels.begin * PANEL, end = panels.end * PANEL;
    for (; column + BYTE_VECTORS * LANES <= end; column += BYTE_VECTORS * LANES)
        byte_strip(s, a, w, column, BYTE_VECTORS, has_dot_products);
    for (; column < end; column += LANES)
        byte_strip(s, a, w, column, 1, has_dot_products);
}

static void multiply_bytes(const Share *s, const Levels *a, const float *w, Range panels) {
    if (HAS_DOT_PRODUCTS)
        byte_strips(s, a, w, panels, true);
    else
        byte_strips(s, a, w, panels, false);
}

static bool has_cached_weights(const Layer *layer) {
    return layer->gates * layer->panels * layer->panel_floats <= CACHED_BYTES / 4;
}

// For one example and up to ROW_VECTORS, where setting up a matmul would cost as much as its sums, which are the same.
// The last vector stands in for those that are missing.
static void multiply_row(const Share *s, const float *state, const float *w, Range panels) {
    const Layer *layer = s->layer;
    int last = (int)(panels.end - panels.begin) * (PANEL / LANES) - 1;
    int64_t offsets[ROW_VECTORS];
    Vec sums[ROW_VECTORS] = {0};
    UNROLL for (int v = 0; v < ROW_VECTORS; v++) offsets[v] = vector_offset(MIN(v, last), layer->panel_floats);
    state += s->rows.begin * layer->state_stride;
    w += panels.begin * layer->panel_floats;
    for (const float *end = state + layer->units; state < end; state++, w = opaque(w + PANEL))
        UNROLL for (int v = 0; v < ROW_VECTORS; v++) sums[v] = mul_add(splat(*state), load(w + offsets[v]), sums[v]);
    float *to = s->working.sums + s->rows.begin * layer->sums_stride + panels.begin * PANEL;
    UNROLL for (int v = 0; v < ROW_VECTORS; v++) store(to + MIN(v, last) * LANES, sums[v]);
}

static void multiply_floats(const Share *s, const float *state, const float *w, Range panels) {
    const Layer *layer = s->layer;
    for (int64_t row = s->rows.begin; row < s->rows.end; row += ROWS_TOGETHER)
        multiply(&(Matmul){.rows = MIN(s->rows.end - row, ROWS_TOGETHER),
                           .columns = (panels.end - panels.begin) * PANEL,
                           .segments = 1,
                           .depth = layer->units,
                           .a = state + row * layer->state_stride,
                           .a_stride = layer->state_stride,
                           .b = w + panels.begin * layer->panel_floats,
                           .b_stride = PANEL,
                           .panel_stride = layer->panel_floats,
                           .cold = !has_cached_weights(layer),
                           .c = s->working.sums + row * layer->sums_stride + panels.begin * PANEL,
                           .c_stride = layer->sums_stride});
}

// Fills the sums of gates [first, end). Steps go through the weights in opposite orders, so that each begins with those
// that the last one left in the cache.
static void recall(const Share *s, const float *state, int first, int end) {
    const Layer *layer = s->layer;
    if (s->time >= s->longest)
        return;
    const float *w = (const float *)s->operands[RECURRENCE_WEIGHTS] +
                     (int64_t)s->direction * layer->gates * layer->panels * layer->panel_floats;
    Levels levels = layer->quantised ? quantise(s, state) : (Levels){0};
    bool joined = layer->unit_parts == 1;
    int stretches = joined ? 1 : end - first;
    int64_t width = (s->panels.end - s->panels.begin) * (joined ? end - first : 1);
    int64_t grain = s->rows.end - s->rows.begin > MICROTILE_ROWS ? 12 : 4, run = grain;
    while (run < width && (run + grain) * layer->panel_floats <= RUN_BYTES / 4)
        run += grain;
    bool is_one_row = s->rows.end - s->rows.begin == 1 && !layer->quantised && has_cached_weights(layer);
    run = is_one_row ? ROW_VECTORS * LANES / PANEL : run;
    for (int i = 0; i < stretches; i++) {
        int64_t start = (s->round % 2 ? first + stretches - 1 - i : first + i) * layer->panels + s->panels.begin;
        for (int64_t done = 0; done < width; done += run) {
            int64_t count = MIN(run, width - done), at = start + (s->round % 2 ? width - done - count : done);
            if (layer->quantised)
                multiply_bytes(s, &levels, w, (Range){at, at + count});
            else
                (is_one_row ? multiply_row : multiply_floats)(s, state, w, (Range){at, at + count});
        }
    }
}

// ---- The cells. Each takes one vector of one example's units, and returns their next hidden state.

typedef struct {
    const float *shares, *sums, *by_unit;
    float *memory;
    int64_t units, width, left; // between the gates of `shares` and of `sums`; and the lanes that exist
    float hard_slope, clip;
    bool peepholes;
} Units;

INLINE Vec gate_share(const Units *u, int gate) {
    return load_some(u->shares + gate * u->units, u->left);
}

INLINE Vec clipped(const Units *u, Vec x) {
    return u->clip > 0 ? at_most(splat(u->clip), at_least(splat(-u->clip), x)) : x;
}

INLINE Vec gate_sum(const Units *u, int gate) {
    return clipped(u, gate_share(u, gate) + load(u->sums + gate * u->width));
}

INLINE Vec tanh_of(Vec x) {
    vector_tanh(&x, 1);
    return x;
}

INLINE void open_gates(const Units *u, Vec *x, int count) {
    if (u->hard_slope == 0)
        vector_sigmoid(x, count);
    else
        EACH x[v] = at_most(splat(1), at_least(splat(0), x[v] * u->hard_slope + 0.5F));
}

INLINE Vec gate_value(const Units *u, int gate) {
    Vec x = gate_sum(u, gate);
    open_gates(u, &x, 1);
    return x;
}

INLINE Vec peeping_sum(const Units *u, int gate) {
    Vec sum = gate_share(u, gate) + load(u->sums + gate * u->width);
    return clipped(u, mul_add(load(u->memory), load(u->by_unit + gate * u->width), sum));
}

// The output gate sees the new memory, and the other two the old.
INLINE Vec peeping_lstm_cell(const Units *u) {
    Vec gates[] = {peeping_sum(u, LSTM_INPUT), peeping_sum(u, LSTM_FORGET)};
    open_gates(u, gates, 2);
    store(u->memory, gates[1] * load(u->memory) + gates[0] * tanh_of(gate_sum(u, LSTM_CANDIDATE)));
    Vec output = peeping_sum(u, LSTM_OUTPUT);
    open_gates(u, &output, 1);
    return output * tanh_of(load(u->memory));
}

INLINE Vec lstm_cell(const Units *u) {
    Vec gates[] = {gate_sum(u, LSTM_INPUT), gate_sum(u, LSTM_OUTPUT), gate_sum(u, LSTM_FORGET)};
    open_gates(u, gates, 3);
    Vec memory = gates[LSTM_FORGET] * load(u->memory) + gates[LSTM_INPUT] * tanh_of(gate_sum(u, LSTM_CANDIDATE));
    store(u->memory, memory);
    return gates[LSTM_OUTPUT] * tanh_of(memory);
}

INLINE Vec gru_cell(const Units *u, Vec hidden, bool is_late) {
    Vec past = load(u->sums + GRU_CANDIDATE * u->width);
    if (is_late)
        past = gate_value(u, GRU_RESET) * (past + load(u->by_unit));
    Vec candidate = tanh_of(clipped(u, gate_share(u, GRU_CANDIDATE) + past));
    return candidate + gate_value(u, GRU_UPDATE) * (hidden - candidate);
}

INLINE Vec next_hidden(const Units *u, Vec hidden, CellKind cell) {
    switch (cell) {
    case CELL_TANH: return tanh_of(gate_sum(u, 0));
    case CELL_RELU: return at_least(splat(0), gate_sum(u, 0));
    case CELL_LSTM: return u->peepholes ? peeping_lstm_cell(u) : lstm_cell(u);
    default: return gru_cell(u, hidden, cell == CELL_LATE_RESET_GRU);
    }
}

INLINE Units units_at(const Share *s, int64_t row, int64_t unit) {
    const Layer *layer = s->layer;
    const int64_t *strides = s->views[RECURRENCE_SHARES].strides;
    return (Units){(const float *)s->operands[RECURRENCE_SHARES] + s->time * strides[0] + row * strides[1] +
                       s->direction * strides[2] + unit,
                   s->working.sums + row * layer->sums_stride + unit,
                   s->working.by_unit + unit,
                   s->working.memory + row * layer->state_stride + unit,
                   layer->units,
                   layer->panels * PANEL,
                   layer->units - unit,
                   layer->hard_slope,
                   layer->clip,
                   layer->peepholes};
}

INLINE void update_as(const Share *s, CellKind cell) {
    const Layer *layer = s->layer;
    int result = layer->quantised ? RECURRENCE_OPERANDS : RECURRENCE_SCALES;
    const int64_t *strides = s->views[result].strides, *lengths = (const int64_t *)s->operands[RECURRENCE_LENGTHS];
    int64_t end = MIN(s->panels.end * PANEL, layer->units);
    for (int64_t row = s->rows.begin; row < s->rows.end; row++) {
        bool runs = s->time < lengths[row * s->views[RECURRENCE_LENGTHS].strides[0]];
        const float *old = s->working.hidden[s->round % 2] + row * layer->state_stride;
        float *next = s->working.hidden[!(s->round % 2)] + row * layer->state_stride;
        float *y = (float *)s->operands[result] + s->time * strides[0] + s->direction * strides[1] + row * strides[2];
        for (int64_t unit = s->panels.begin * PANEL; unit < end; unit += LANES) {
            Units u = units_at(s, row, unit);
            Vec hidden = runs ? next_hidden(&u, load(old + unit), cell) : load(old + unit);
            store(next + unit, hidden);
            store_some(y + unit, runs ? hidden : splat(0), u.left);
        }
    }
}

// ---- Steps

// A GRU with an early reset needs all of this before it can finish any unit.
static void reset_state(const Share *s) {
    const float *hidden = s->working.hidden[s->round % 2];
    recall(s, hidden, 0, GRU_CANDIDATE);
    for (int64_t row = s->rows.begin; row < s->rows.end; row++)
        for (int64_t unit = s->panels.begin * PANEL; unit < MIN(s->panels.end * PANEL, s->layer->units);
             unit += LANES) {
            Units u = units_at(s, row, unit);
            store(u.memory, gate_value(&u, GRU_RESET) * load(hidden + row * s->layer->state_stride + unit));
        }
}

static void finish_step(const Share *s) {
    CellKind cell = s->layer->cell;
    if (cell == CELL_GRU)
        recall(s, s->working.memory, GRU_CANDIDATE, GRU_GATES);
    else
        recall(s, s->working.hidden[s->round % 2], 0, s->layer->gates);
    switch (cell) {
    case CELL_TANH: update_as(s, CELL_TANH); break;
    case CELL_RELU: update_as(s, CELL_RELU); break;
    case CELL_GRU: update_as(s, CELL_GRU); break;
    case CELL_LATE_RESET_GRU: update_as(s, CELL_LATE_RESET_GRU); break;
    case CELL_LSTM: update_as(s, CELL_LSTM); break;
    }
}

typedef struct {
    const Share *whole;
    void (*work)(const Share *s);
} SharedStep;

static void run_unit_part(void *data, int part, G_GNUC_UNUSED int thread) {
    const SharedStep *step = data;
    Share s = *step->whole;
    s.part = part;
    s.panels = range_of_part(s.layer->panels, s.layer->unit_parts, part);
    step->work(&s);
}

static void share_step(const Share *s, ThreadPool *pool, void (*work)(const Share *s)) {
    if (s->layer->unit_parts == 1)
        work(s);
    else
        thread_pool_run(pool, s->layer->unit_parts, run_unit_part, &(SharedStep){s, work});
}

// Copies the share's rows between a [directions, batch, units] operand and the working memory.
static void move_state(const Share *s, int operand, float *state, bool inwards) {
    const int64_t *strides = s->views[operand].strides;
    for (int64_t row = s->rows.begin; row < s->rows.end; row++) {
        float *outer = (float *)s->operands[operand] + s->direction * strides[0] + row * strides[1];
        float *inner = state + row * s->layer->state_stride;
        for (int64_t unit = 0; unit < s->layer->units; unit++)
            *(inwards ? &inner[unit] : &outer[unit * strides[2]]) = inwards ? outer[unit * strides[2]] : inner[unit];
        if (inwards)
            memset(inner + s->layer->units, 0, (s->layer->state_stride - s->layer->units) * sizeof *inner);
    }
}

static void run_sequence(Share *s, ThreadPool *pool) {
    const Layer *layer = s->layer;
    int results = layer->quantised ? RECURRENCE_OPERANDS : RECURRENCE_SCALES;
    move_state(s, RECURRENCE_HIDDEN, s->working.hidden[0], true);
    move_state(s, RECURRENCE_MEMORY, s->working.memory, true);
    const int64_t *lengths = (const int64_t *)s->operands[RECURRENCE_LENGTHS];
    for (int64_t row = s->rows.begin; row < s->rows.end; row++)
        s->longest = MAX(s->longest, lengths[row * s->views[RECURRENCE_LENGTHS].strides[0]]);
    for (s->round = 0; s->round < layer->steps; s->round++) {
        s->time = layer->backwards || s->direction == 1 ? layer->steps - 1 - s->round : s->round;
        if (layer->cell == CELL_GRU)
            share_step(s, pool, reset_state);
        share_step(s, pool, finish_step);
    }
    if (layer->cell == CELL_GRU)
        move_state(s, RECURRENCE_MEMORY, s->working.memory, true);
    move_state(s, results + RECURRENCE_LAST_HIDDEN, s->working.hidden[layer->steps % 2], false);
    move_state(s, results + RECURRENCE_LAST_MEMORY, s->working.memory, false);
}

static void read_parameters(const Share *s, const Working *w, int direction) {
    const Layer *layer = s->layer;
    const View *by_unit = &s->views[RECURRENCE_BY_UNIT], *scales = &s->views[RECURRENCE_SCALES], *zeros = scales + 1;
    memset(w->by_unit, 0, 3 * layer->sums_stride * sizeof(float));
    int vectors = layer->cell == CELL_LATE_RESET_GRU             ? 1
                  : layer->cell == CELL_LSTM && layer->peepholes ? LSTM_CANDIDATE
                                                                 : 0;
    const float *given = (const float *)s->operands[RECURRENCE_BY_UNIT] + direction * by_unit->strides[0];
    for (int i = 0; i < vectors; i++)
        for (int64_t unit = 0; unit < layer->units; unit++)
            w->by_unit[i * layer->panels * PANEL + unit] = given[(i * layer->units + unit) * by_unit->strides[1]];
    for (int gate = 0; layer->quantised && gate < layer->gates; gate++)
        for (int64_t unit = 0; unit < layer->units; unit++) {
            int64_t at[] = {direction, gate * layer->units + unit}, column = gate * layer->panels * PANEL + unit;
            uint8_t zero =
                ((const uint8_t *)
                     s->operands[RECURRENCE_ZERO_POINTS])[at[0] * zeros->strides[0] + at[1] * zeros->strides[1]];
            w->zero_points[column] = (zeros->type.dtype == DT_U8 ? zero : zero ^ 128) - 128;
            w->scales[column] =
                ((const float *)
                     s->operands[RECURRENCE_SCALES])[at[0] * scales->strides[0] + at[1] * scales->strides[1]];
        }
}

typedef struct {
    Share whole;
    float *scratch;
    ThreadPool *pool; // to share each step among
} Call;

static void run_independent_part(void *data, int part, G_GNUC_UNUSED int thread) {
    const Call *call = data;
    Share s = call->whole;
    s.direction = part / s.layer->row_parts;
    s.rows = range_of_part(s.layer->batch, s.layer->row_parts, part % s.layer->row_parts);
    s.working = working_memory(s.layer, call->scratch, s.direction);
    run_sequence(&s, call->pool);
}

// Roughly, for one direction. With few rows the time goes into reading the weights.
static double step_cycles(const Layer *layer) {
    double vectors = (double)(layer->gates * layer->panels * layer->panel_floats) / LANES;
    return vectors * MAX((double)layer->batch / 2, 1) + 30 * (double)(layer->batch * layer->panels * layer->gates);
}

static void run_recurrence(const PreparedKernel *prepared, char *const *operands, G_GNUC_UNUSED int part,
                           Worker *worker) {
    const Layer *layer = prepared->state;
    bool shares_steps = layer->unit_parts > 1;
    Call call = {{layer, prepared->kernel->operands, operands, .panels = {0, layer->panels}},
                 worker->scratch,
                 shares_steps ? worker->pool : NULL};
    for (int direction = 0; direction < layer->directions; direction++) {
        Working working = working_memory(layer, call.scratch, direction);
        read_parameters(&call.whole, &working, direction);
    }
    bool is_brief = step_cycles(layer) * (double)layer->steps < LEAST_PART_CYCLES;
    thread_pool_run(shares_steps || is_brief ? NULL : worker->pool, layer->directions * layer->row_parts,
                    run_independent_part, &call);
}

static void choose_parts(Layer *layer, int threads) {
    // A quantised state has one range for all examples.
    int64_t row_parts = layer->quantised ? 1 : MIN(layer->batch, ceil_div(threads, layer->directions));
    int64_t unit_parts = (int64_t)MIN(step_cycles(layer) / LEAST_SHARE_CYCLES, (double)MIN(threads, layer->panels));
    int64_t independent = MIN(row_parts * layer->directions, threads);
    bool shares_steps =
        unit_parts > independent || (unit_parts > 1 && unit_parts == independent && !has_cached_weights(layer));
    layer->row_parts = shares_steps ? 1 : (int)row_parts;
    layer->unit_parts = shares_steps ? (int)unit_parts : 1;
}

static bool prepare_recurrence(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const RecurrenceAttrs *attrs = kernel->op.attrs;
    const View *w = &kernel->operands[RECURRENCE_WEIGHTS], *y = kernel_result(kernel);
    if (!view_is_dense(w) || !is_contiguous(&kernel->operands[RECURRENCE_SHARES], -1) || !is_contiguous(y, -1))
        return false;
    Layer *layer = prepared->state = g_new(Layer, 1);
    *layer = (Layer){.cell = attrs->cell,
                     .backwards = attrs->backwards,
                     .hard_slope = (float)attrs->hard_slope,
                     .clip = (float)attrs->clip,
                     .peepholes = attrs->peepholes,
                     .quantised = w->type.dtype == DT_I8,
                     .directions = (int)y->type.dims[1],
                     .gates = cell_gates(attrs->cell),
                     .steps = y->type.dims[0],
                     .batch = y->type.dims[2],
                     .units = y->type.dims[3],
                     .panels = w->type.dims[1],
                     .panel_floats = w->type.dims[2] * PANEL};
    layer->state_stride = (layer->panels + 1) * PANEL;
    layer->sums_stride = (layer->gates * layer->panels + 1) * PANEL;
    choose_parts(layer, threads);
    int64_t state = layer->batch * layer->state_stride, levels = layer->quantised ? layer->unit_parts * state / 4 : 0;
    layer->direction_floats = round_up(3 * state + (layer->batch + 3) * layer->sums_stride + levels, 2 * PANEL);
    prepared->scratch_bytes = layer->directions * layer->direction_floats * sizeof(float);
    prepared->run = run_recurrence;
    return true;
}

const Codelet ISA(recurrence_codelet) = {"recurrence", &packed_recurrence_primitive, prepare_recurrence};
