// Strided copies, and the packing of weights into panels, which is one.
#include "backend/codelets/codelets.h"
#include "backend/codelets/elementwise/plane_copy.h"
#include "backend/fused/contractions.h"

#include <stdlib.h>

// Small planes that lie far apart, as a convolution's weights do, defeat the processor's own prefetching.
INLINE void prefetch_plane(const char *plane, int64_t next, int64_t rows_span, int64_t columns_span) {
    enum { PLANES_AHEAD = 4, SMALL_PLANE = 1024, CACHE_LINE = 64 };
    int64_t low = MIN(rows_span, 0) + MIN(columns_span, 0), high = MAX(rows_span, 0) + MAX(columns_span, 0);
    for (int64_t at = low; high - low < SMALL_PLANE && llabs(next) > SMALL_PLANE && at < high + CACHE_LINE;
         at += CACHE_LINE)
        __builtin_prefetch(plane + PLANES_AHEAD * next + at);
}

static int contiguous_axis(const View *from, int last, int64_t unit) {
    for (int axis = 0; axis < last && from->strides[last] != unit && from->strides[last] != 0; axis++)
        if (llabs(from->strides[axis]) == unit)
            return axis;
    return last - 1;
}

// The axis that makes a plane with the last: the one along which the source is contiguous, if the last is not. Where
// that plane is tiny, starting it would cost more than copying it, and the longest axis is taken.
static int row_axis(const View *from, int last, int64_t unit) {
    enum { TINY_PLANE_BYTES = 128 };
    const int64_t *dims = from->type.dims;
    int axis = contiguous_axis(from, last, unit);
    int cost = from->strides[last] == unit ? MIN(dtype_size(from->type.dtype), 4) : 4; // of an element, as if in bytes
    if (axis >= 0 && dims[axis] * dims[last] * cost <= TINY_PLANE_BYTES)
        for (int other = last - 1; other >= 0; other--)
            axis = dims[other] > 2 * dims[axis] ? other : axis;
    return axis;
}

// The views are simplified.
static void copy_simplified(const View *to, const View *from) {
    int last = to->type.rank - 1, size = dtype_size(to->type.dtype);
    if (size > 8) {
        view_copy(to, from);
        return;
    }
    int64_t row_bytes = to->type.dims[last] * size, unit = 1;
    if (last > 0 && to->strides[last] == 1 && from->strides[last] == 1 &&
        (row_bytes == 2 || row_bytes == 4 || row_bytes == 8))
        unit = to->type.dims[last--]; // such a row moves as one element
    Plane p = {(int)unit * size, 1, to->type.dims[last], 0, to->strides[last] * size, 0, from->strides[last] * size};
    Type planes = to->type;
    int axis = row_axis(from, last, unit), outer = axis == last - 1 ? last - 2 : last - 1;
    if (axis >= 0) {
        p.rows = planes.dims[axis];
        p.to_row = to->strides[axis] * size;
        p.from_row = from->strides[axis] * size;
        planes.dims[axis] = 1;
    }
    if (outer < 0) {
        copy_plane(&p, to->data, from->data);
        return;
    }
    int64_t count = planes.dims[outer], to_next = to->strides[outer] * size, from_next = from->strides[outer] * size;
    planes.dims[outer] = 1;
    FOR_EACH_INDEX (index, planes.dims, last) {
        char *target = view_at(to, index);
        const char *source = view_at(from, index);
        for (int64_t i = 0; i < count; i++, target += to_next, source += from_next) {
            prefetch_plane(target, to_next, (p.rows - 1) * p.to_row, (p.columns - 1) * p.to_column);
            prefetch_plane(source, from_next, (p.rows - 1) * p.from_row, (p.columns - 1) * p.from_column);
            copy_plane(&p, target, source);
        }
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
