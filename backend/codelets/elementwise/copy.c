// Strided copies, and the packing of weights into panels, which is one.
#include "backend/codelets/codelets.h"
#include "backend/fused/contractions.h"

// Weights are copied from wherever they lie in a model's file.
typedef uint32_t Quad __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint32_t Word __attribute__((aligned(1), may_alias));

INLINE void transpose_4x4(Word *to, int64_t to_stride, const Word *from, int64_t from_stride, int columns) {
    Quad in[4];
    UNROLL for (int i = 0; i < 4; i++) in[i] = *(const Quad *)(from + MIN(i, columns - 1) * from_stride);
    Quad low01 = __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5),
         high01 = __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7);
    Quad low23 = __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5),
         high23 = __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7);
    *(Quad *)to = __builtin_shufflevector(low01, low23, 0, 1, 4, 5);
    *(Quad *)(to + to_stride) = __builtin_shufflevector(low01, low23, 2, 3, 6, 7);
    *(Quad *)(to + 2 * to_stride) = __builtin_shufflevector(high01, high23, 0, 1, 4, 5);
    *(Quad *)(to + 3 * to_stride) = __builtin_shufflevector(high01, high23, 2, 3, 6, 7);
}

// to[row][column] = from[column][row]. Strips of 16 columns fill whole cache lines, and read few enough at once.
// A last block that does not fit overlaps the one before it.
static void transpose_plane(Word *to, int64_t to_stride, const Word *from, int64_t from_stride, int64_t rows,
                            int64_t columns) {
    enum { STRIP = 16, BAND = 64 };
    if (columns < 4) {
        // Three dense columns, as a picture has, go as four: the next row overwrites the extra one.
        int64_t done = 0;
        for (; columns == 3 && to_stride == 3 && done + 4 < rows; done += 4)
            transpose_4x4(to + 3 * done, 3, from + done, from_stride, 3);
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = done; row < rows; row++)
                to[row * to_stride + column] = from[column * from_stride + row];
        return;
    }
    for (int64_t top = 0; top < rows; top += BAND)
        for (int64_t left = 0; left < columns; left += STRIP) {
            int64_t bottom = MIN(top + BAND, rows), right = MIN(left + STRIP, columns), row = top;
            for (; row + 4 <= bottom; row += 4)
                for (int64_t next = left; next < right; next += 4) {
                    int64_t column = MIN(next, columns - 4);
                    transpose_4x4(to + row * to_stride + column, to_stride, from + column * from_stride + row,
                                  from_stride, 4);
                }
            for (; row < bottom; row++)
                for (int64_t column = left; column < right; column++)
                    to[row * to_stride + column] = from[column * from_stride + row];
        }
}

// Four rounds of interleaving each row with the one eight further on transpose 16 rows of 16.
INLINE void transpose_16x16(char *to, int64_t to_stride, const char *from, int64_t from_stride) {
    typedef char Row __attribute__((vector_size(16), aligned(1), may_alias));
    Row rows[2][16];
    UNROLL for (int i = 0; i < 16; i++) rows[0][i] = *(const Row *)(from + i * from_stride);
    UNROLL for (int round = 0; round < 4; round++) UNROLL for (int i = 0; i < 8; i++) {
        Row a = rows[round % 2][i], b = rows[round % 2][i + 8], *next = &rows[!(round % 2)][2 * i];
        next[0] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        next[1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
    UNROLL for (int i = 0; i < 16; i++) * (Row *)(to + i * to_stride) = rows[0][i];
}

// As transpose_plane, for bytes.
static void transpose_bytes(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t rows,
                            int64_t columns) {
    enum { SIDE = 16, BAND = 64 };
    for (int64_t top = 0; top < rows; top += BAND)
        for (int64_t left = 0; left < columns; left += SIDE) {
            int64_t bottom = MIN(top + BAND, rows), column = MIN(left, columns - SIDE), row = top;
            for (; column >= 0 && row + SIDE <= bottom; row += SIDE)
                transpose_16x16(to + row * to_stride + column, to_stride, from + column * from_stride + row,
                                from_stride);
            for (column = left; row < bottom && column < MIN(left + SIDE, columns); column++)
                for (int64_t i = row; i < bottom; i++)
                    to[i * to_stride + column] = from[column * from_stride + i];
        }
}

// Copies the plane of the last axis and `axis`, where the source is a row, a transposed plane or one number.
static void copy_plane(const View *to, const View *from, char *target, const char *source, int axis, int64_t rows) {
    int last = to->type.rank - 1, size = dtype_size(to->type.dtype);
    int64_t columns = to->type.dims[last], to_row = to->strides[axis] * size, from_row = from->strides[axis] * size;
    if (from->strides[last] == 1) {
        for (int64_t row = 0; row < rows; row++)
            copy_bytes(target + row * to_row, source + row * from_row, columns * size);
    } else if (size == 1 && from->strides[last] == 0) {
        for (int64_t row = 0; row < rows; row++)
            memset(target + row * to_row, source[row * from_row], columns);
    } else if (size == 1) {
        transpose_bytes(target, to_row, source, from->strides[last], rows, columns);
    } else if (from->strides[last] == 0) {
        for (int64_t row = 0; row < rows; row++)
            for (int64_t i = 0; i < columns; i += LANES)
                store_some((float *)(target + row * to_row) + i, splat_bits(source + row * from_row), columns - i);
    } else if (from_row > 0) {
        transpose_plane((Word *)target, to_row / 4, (const Word *)source, from->strides[last], rows, columns);
    } else { // the rows run backwards
        transpose_plane((Word *)(target + (rows - 1) * to_row), -to_row / 4, (const Word *)source - (rows - 1),
                        from->strides[last], rows, columns);
    }
}

// Small planes that lie far apart, as a convolution's weights do, defeat the processor's own prefetching.
INLINE void prefetch_plane(const View *view, const char *plane, int outer, int axis) {
    enum { PLANES_AHEAD = 4, SMALL_PLANE = 256 };
    int last = view->type.rank - 1;
    int64_t rows = (view->type.dims[axis] - 1) * view->strides[axis],
            columns = (view->type.dims[last] - 1) * view->strides[last];
    int64_t low = MIN(rows, 0) + MIN(columns, 0), high = MAX(rows, 0) + MAX(columns, 0);
    for (int64_t at = low; high - low < SMALL_PLANE && at < high + PANEL; at += PANEL)
        __builtin_prefetch(plane + 4 * (PLANES_AHEAD * view->strides[outer] + at));
}

// The views are simplified.
static void copy_simplified(const View *to, const View *from) {
    int last = to->type.rank - 1, axis = MAX(last - 1, 0);
    bool words = dtype_size(to->type.dtype) == 4, bytes = dtype_size(to->type.dtype) == 1;
    bool fast = from->strides[last] == 1 || ((words || bytes) && from->strides[last] == 0);
    for (int other = 0; other < last && (words || bytes) && !fast; other++)
        if (from->strides[other] == 1 || (words && from->strides[other] == -1)) {
            axis = other;
            fast = true;
        }
    if (!fast || to->strides[last] != 1) {
        view_copy(to, from);
        return;
    }
    Type planes = to->type;
    int64_t rows = last > 0 ? planes.dims[axis] : 1;
    planes.dims[axis] = 1;
    int outer = axis == last - 1 ? last - 2 : last - 1; // the axis that changes from one plane to the next
    FOR_EACH_INDEX (index, planes.dims, last) {
        char *target = view_at(to, index);
        const char *source = view_at(from, index);
        if (outer >= 0 && words) {
            prefetch_plane(to, target, outer, axis);
            prefetch_plane(from, source, outer, axis);
        }
        copy_plane(to, from, target, source, axis, rows);
    }
}

void copy_strided(const View *to, const View *from) {
    View views[] = {*to, *from};
    views_simplify(views, 2);
    if (type_count(&to->type) > 0)
        copy_simplified(&views[0], &views[1]);
}

typedef struct {
    View views[2]; // to and from
    int axis;      // the one that is cut into parts
} CopyState;

static void run_copy(const PreparedKernel *prepared, char *const *operands, int part, G_GNUC_UNUSED Worker *worker) {
    const CopyState *state = prepared->state;
    View to = state->views[0], from = state->views[1];
    Range range = range_of_part(to.type.dims[state->axis], prepared->parts, part);
    int size = dtype_size(to.type.dtype);
    to.data = operands[1] + range.begin * to.strides[state->axis] * size;
    from.data = operands[0] + range.begin * from.strides[state->axis] * size;
    to.type.dims[state->axis] = from.type.dims[state->axis] = range.end - range.begin;
    if (to.data != from.data || !view_same_layout(&to, &from))
        copy_simplified(&to, &from);
}

bool prepare_copy(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    CopyState *state = g_new(CopyState, 1);
    *state = (CopyState){{kernel->operands[1], kernel->operands[0]}};
    views_simplify(state->views, 2);
    const Type *type = &state->views[0].type;
    while (state->axis < type->rank - 1 && type->dims[state->axis] < 2 * (int64_t)threads)
        state->axis++;
    prepared->codelet = "copy";
    prepared->state = state;
    prepared->run = run_copy;
    prepared->parts = parts_for(type->dims[state->axis], (double)type_bytes(type) / 8, threads);
    return true;
}

static void pack_floats(const View *columns, char *panel, int64_t depth) {
    Dims order = dims_iota(columns->type.rank);
    for (int i = 0; i < order.count; i++)
        order.at[i] = (i + 1) % order.count;
    Type whole = columns->type;
    whole.dims[0] = PANEL;
    View to = view_ordered(&whole, order, panel);
    to.type = columns->type;
    if (columns->type.dims[0] < PANEL)
        memset(panel, 0, depth * PANEL * dtype_size(whole.dtype));
    copy_strided(&to, columns);
}

static void pack_pairs(const View *columns, int16_t *panel, int64_t pairs) {
    const int16_t *from = (const int16_t *)columns->data;
    memset(panel, 0, pairs * 2 * PANEL * sizeof *panel);
    for (int64_t k = 0; k < columns->type.dims[1]; k++)
        for (int64_t column = 0; column < columns->type.dims[0]; column++)
            panel[k / 2 * 2 * PANEL + 2 * column + k % 2] =
                from[column * columns->strides[0] + k * columns->strides[1]];
}

static void run_pack(const PreparedKernel *prepared, char *const *operands, int part, G_GNUC_UNUSED Worker *worker) {
    const View *w = &prepared->kernel->operands[0], *packed = &prepared->kernel->operands[1];
    int size = dtype_size(w->type.dtype);
    View columns = {{w->type.dtype, w->type.rank - 1}};
    memcpy(columns.type.dims, w->type.dims + 1, columns.type.rank * sizeof(int64_t));
    memcpy(columns.strides, w->strides + 1, columns.type.rank * sizeof(int64_t));
    int64_t panels = packed->type.dims[1], depth = packed->type.dims[2];
    Range range = range_of_part(w->type.dims[0] * panels, prepared->parts, part);
    for (int64_t i = range.begin; i < range.end; i++) {
        int64_t first = i % panels * PANEL;
        columns.type.dims[0] = MIN(PANEL, w->type.dims[1] - first);
        columns.data = operands[0] + (i / panels * w->strides[0] + first * w->strides[1]) * size;
        char *panel = operands[1] + i * depth * packed->type.dims[3] * size;
        if (w->type.dtype == DT_I16)
            pack_pairs(&columns, (int16_t *)panel, depth);
        else
            pack_floats(&columns, panel, depth);
    }
}

static bool prepare_pack(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const View *packed = kernel_result(kernel);
    if (!view_is_dense(packed))
        return false;
    prepared->run = run_pack;
    prepared->parts =
        parts_for(packed->type.dims[0] * packed->type.dims[1], (double)type_count(&packed->type), threads);
    return true;
}

const Codelet ISA(pack_codelet) = {"pack", &pack_panels_primitive, prepare_pack};
