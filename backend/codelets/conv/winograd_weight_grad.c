// The gradient of a 3x3 convolution's weights by Winograd's F(3x3, 2x2): 16 products for each 2x2 tile of y and the 4x4
// pixels of x under it, in place of 36. Along one axis, with y0, y1 and x0 to x3:
//
//   m0 = y0 (x0 - x2)    m1 = (y0 + y1)(x1 + x2)    m2 = (y0 - y1)(x2 - x1)    m3 = y1 (x3 - x1)
//   w0 = m0 + (m1 + m2) / 2    w1 = (m1 - m2) / 2    w2 = (m1 + m2) / 2 + m3
//
// Each of the 16 points is summed over all tiles, as a matmul, before the second line is applied once.
#include "backend/codelets/codelets.h"
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/taps.h"

enum { POINTS = 16, CHUNK = 128, MOST_ROWS = 128, MOST_COLUMNS = 128, WIDTH = STRIP_COLUMNS };

// One axis of a point: element `first`, plus `sign` times element `second`.
typedef struct {
    int first, second;
    float sign;
} Pair;

static const Pair of_x[] = {{0, 2, -1}, {1, 2, 1}, {2, 1, -1}, {3, 1, -1}};
static const Pair of_y[] = {{0, 0, 0}, {0, 1, 1}, {0, 1, -1}, {1, 1, 0}};

typedef struct {
    const Taps *taps;
    int64_t tiles[4];      // along N, D, H and W
    int64_t rows, columns; // in a part: output channels and input channels
    int64_t row_parts;
} WinogradGradState;

// A worker's memory for a chunk of tiles, followed by the part's sums.
typedef struct {
    float corners[4][MOST_ROWS][CHUNK], point[MOST_ROWS][CHUNK]; // of y
    float panels[MOST_COLUMNS / WIDTH][CHUNK + 1]
                [WIDTH]; // one point of x; the spare row keeps panels out of one cache set
    float zeros[MOST_COLUMNS];
    float result[MOST_ROWS][9][WIDTH];
    const float *pixels[4][4][CHUNK];        // of x
    int64_t offsets[CHUNK];                  // of each tile in a row of y
    bool has_right[CHUNK], has_below[CHUNK]; // a tile may hang over the edge
    float sums[];                            // [panels][POINTS][rows][WIDTH]
} Room;

// Finds the pixels of `count` tiles from `tile` on, and advances that.
static void locate_tiles(const WinogradGradState *state, int64_t *tile, int64_t count, const float *image, Room *room) {
    const Taps *t = state->taps;
    for (int64_t i = 0; i < count; i++, next_pixel(state->tiles, tile)) {
        int64_t top = 2 * tile[2], left = 2 * tile[3], plane = tile[1] * t->strides[0] - t->pads[0];
        room->offsets[i] = ((tile[0] * t->pixels[1] + tile[1]) * t->pixels[2] + top) * t->pixels[3] + left;
        room->has_right[i] = left + 1 < t->pixels[3];
        room->has_below[i] = top + 1 < t->pixels[2];
        for (int down = 0; down < 4; down++)
            for (int across = 0; across < 4; across++) {
                int64_t h = top + down - t->pads[1], w = left + across - t->pads[2];
                bool is_read = plane >= 0 && plane < t->image[0] && h >= 0 && h < t->image[1] && w >= 0 &&
                               w < t->image[2] && top + down < t->pixels[2] + 2 && left + across < t->pixels[3] + 2;
                room->pixels[down][across][i] = is_read ? image + tile[0] * t->image_strides[0] +
                                                              plane * t->image_strides[1] + h * t->image_strides[2] +
                                                              w * t->image_strides[3]
                                                        : room->zeros;
            }
    }
}

// `below` is the width of an image in y.
static void gather_corners(Room *room, const float *y, int64_t y_stride, int64_t below, int64_t rows, int64_t count) {
    for (int64_t row = 0; row < rows; row++, y += y_stride) {
        const float *next = row + 1 < rows ? y + y_stride : y;
        for (int64_t i = 0; i < count; i++) {
            const float *at = y + room->offsets[i];
            __builtin_prefetch(next + room->offsets[i]);
            bool has_right = room->has_right[i], has_below = room->has_below[i];
            room->corners[0][row][i] = at[0];
            room->corners[1][row][i] = has_right ? at[1] : 0;
            room->corners[2][row][i] = has_below ? at[below] : 0;
            room->corners[3][row][i] = has_right && has_below ? at[below + 1] : 0;
        }
        for (int corner = 0; corner < 4; corner++)
            for (int64_t i = count; i % LANES != 0; i++)
                room->corners[corner][row][i] = 0;
    }
}

INLINE Vec combine(Vec top_left, Vec top_right, Vec bottom_left, Vec bottom_right, Vec down, Vec across) {
    return mul_add(mul_add(bottom_right, across, bottom_left), down, mul_add(top_right, across, top_left));
}

// The result has rows of CHUNK. The four outermost points are corners as they are.
static const float *transform_y(Room *room, Pair v, Pair h, int64_t rows, int64_t count) {
    const float *a = *room->corners[2 * v.first + h.first], *b = *room->corners[2 * v.first + h.second];
    const float *c = *room->corners[2 * v.second + h.first], *d = *room->corners[2 * v.second + h.second];
    if (v.sign == 0 && h.sign == 0)
        return a;
    float *point = *room->point;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = row * CHUNK; i < row * CHUNK + count; i += LANES)
            store(point + i, combine(load(a + i), load(b + i), load(c + i), load(d + i), splat(v.sign), splat(h.sign)));
    return point;
}

static void transform_x(Room *room, Pair v, Pair h, int64_t columns, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const float *a = room->pixels[v.first][h.first][i], *b = room->pixels[v.first][h.second][i];
        const float *c = room->pixels[v.second][h.first][i], *d = room->pixels[v.second][h.second][i];
        for (size_t k = 0; k < (size_t)columns; k += LANES)
            store(room->panels[k / WIDTH][i] + k % WIDTH,
                  combine(load(a + k), load(b + k), load(c + k), load(d + k), splat(v.sign), splat(h.sign)));
    }
}

INLINE void finish_axis(const Vec *m, int64_t from, Vec *w, int64_t to) {
    Vec middle = (m[from] + m[2 * from]) * splat(0.5F);
    w[0] = m[0] + middle;
    w[to] = (m[from] - m[2 * from]) * splat(0.5F);
    w[2 * to] = middle + m[3 * from];
}

// Turns one panel's sums into its part of the result, which `to` is.
static void finish_panel(Room *room, const float *sums, const View *to) {
    int64_t rows = to->type.dims[0];
    for (int64_t row = 0; row < rows; row++)
        for (int64_t k = 0; k < to->type.dims[1]; k += LANES) {
            Vec points[POINTS], halfway[3 * 4], taps[9];
            UNROLL for (int i = 0; i < POINTS; i++) points[i] = load(sums + (i * rows + row) * WIDTH + k);
            UNROLL for (int i = 0; i < 4; i++) finish_axis(points + i, 4, halfway + i, 4);
            UNROLL for (int64_t i = 0; i < 3; i++) finish_axis(halfway + 4 * i, 1, taps + 3 * i, 1);
            UNROLL for (int i = 0; i < 9; i++) store(room->result[row][i] + k, taps[i]);
        }
    View from = view_ordered(&(Type){DT_F32, 5, {rows, WIDTH, 1, 3, 3}}, DIMS(0, 2, 3, 4, 1), room->result);
    from.type = to->type;
    copy_strided(to, &from);
}

static void run_winograd_weight_grad(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const WinogradGradState *state = prepared->state;
    View w = *kernel_result(prepared->kernel);
    int64_t row = part % state->row_parts * state->rows, rows = MIN(state->rows, w.type.dims[0] - row);
    int64_t first_column = part / state->row_parts * state->columns;
    int64_t columns = MIN(state->columns, w.type.dims[1] - first_column);
    int64_t y_stride = prepared->kernel->operands[1].strides[0], tile[4] = {0};
    int64_t tiles = state->tiles[0] * state->tiles[1] * state->tiles[2] * state->tiles[3];
    Room *room = worker->scratch;
    memset(room->zeros, 0, sizeof room->zeros);
    Matmul p = {.rows = rows, .segments = 1, .a_stride = CHUNK, .b_stride = WIDTH, .panel_stride = PANEL};
    p.c_stride = p.start_stride = WIDTH;
    for (int64_t first = 0; first < tiles; first += CHUNK) {
        p.depth = MIN(CHUNK, tiles - first);
        locate_tiles(state, tile, p.depth, (const float *)operands[0] + first_column, room);
        gather_corners(room, (const float *)operands[1] + row * y_stride, y_stride, state->taps->pixels[3], rows,
                       p.depth);
        for (int point = 0; point < POINTS; point++) {
            p.a = transform_y(room, of_y[point / 4], of_y[point % 4], rows, p.depth);
            transform_x(room, of_x[point / 4], of_x[point % 4], columns, p.depth);
            for (int64_t column = 0; column < columns; column += WIDTH) {
                p.columns = MIN(WIDTH, columns - column);
                p.b = *room->panels[column / WIDTH];
                p.c = room->sums + (column / WIDTH * POINTS + point) * rows * WIDTH;
                p.start = first ? p.c : NULL;
                multiply(&p);
            }
        }
    }
    for (int64_t column = 0; column < columns; column += WIDTH) {
        w.data = operands[2] + (row * w.strides[0] + (first_column + column) * w.strides[1]) * (int64_t)sizeof(float);
        w.type.dims[0] = rows;
        w.type.dims[1] = MIN(WIDTH, columns - column);
        finish_panel(room, room->sums + column * POINTS * rows, &w);
    }
}

// A part transforms x for its columns and y for its rows, so it is kept as large and as square as the threads allow.
static void split(WinogradGradState *state, const int64_t *dims, int threads, PreparedKernel *prepared) {
    int64_t row_parts = ceil_div(dims[0], MOST_ROWS), column_parts = ceil_div(dims[1], MOST_COLUMNS / WIDTH * WIDTH);
    while (row_parts * column_parts < threads && MAX(dims[0] / row_parts, dims[1] / column_parts) >= 2 * PANEL)
        *(dims[0] / row_parts >= dims[1] / column_parts ? &row_parts : &column_parts) *= 2;
    state->rows = ceil_div(dims[0], row_parts);
    state->columns = round_up(ceil_div(dims[1], column_parts), WIDTH);
    state->row_parts = ceil_div(dims[0], state->rows);
    prepared->parts = (int)(state->row_parts * ceil_div(dims[1], state->columns));
}

static bool prepare_winograd_weight_grad(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const WeightGradAttrs *attrs = kernel->op.attrs;
    const View *x = &kernel->operands[0], *y = &kernel->operands[1], *w = kernel_result(kernel);
    if (!attrs->winograd || !operands_are_floats(kernel, false) || y->type.rank != 2 || !is_contiguous(x, -1) ||
        !is_contiguous(y, -1) || type_count(&y->type) == 0 || type_count(&w->type) == 0 ||
        !winograd_grad_applies(attrs, w->type.dims[1], w->type.dims[0]))
        return false;
    const Taps *taps;
    WinogradGradState *state = prepared->state = state_with_taps(sizeof *state, &attrs->window, x, &taps);
    if (!state)
        return false;
    const int64_t *pixels = taps->pixels;
    *state = (WinogradGradState){taps, {pixels[0], pixels[1], ceil_div(pixels[2], 2), ceil_div(pixels[3], 2)}};
    split(state, w->type.dims, threads, prepared);
    prepared->scratch_bytes = sizeof(Room) + POINTS * state->rows * state->columns * sizeof(float);
    prepared->run = run_winograd_weight_grad;
    return true;
}

const Codelet ISA(winograd_weight_grad_codelet) = {"winograd_weight_grad", &weight_grad_primitive,
                                                   prepare_winograd_weight_grad};
