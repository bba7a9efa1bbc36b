// Gather and scatter, as moves of contiguous rows.
#include "backend/codelets/codelets.h"
#include "backend/fused/control.h"
#include "ir/ops/indexing.h"

// The table's row for an index, or -1. The origin is far too small for a difference to wrap round into the table.
INLINE int64_t row_for(int64_t index, int64_t origin, int64_t rows) {
    uint64_t row = (uint64_t)index - (uint64_t)origin;
    return __builtin_expect(row < (uint64_t)rows, 1) ? (int64_t)row : -1;
}

INLINE void gather_rows(const PreparedKernel *prepared, char *const *operands, Range range, int64_t row_bytes) {
    const View *table = &prepared->kernel->operands[0], *indices = table + 1, *y = table + 2;
    int64_t origin = ((const GatherAttrs *)prepared->kernel->op.attrs)->origin, size = dtype_size(y->type.dtype);
    // Copied out, or every store could have changed them.
    int64_t count = indices->type.dims[1], rows = table->type.dims[1], index_step = indices->strides[1];
    int64_t table_step = table->strides[1] * size, y_step = y->strides[1] * size;
    for (int64_t batch = range.begin / count; batch * count < range.end; batch++) {
        const int64_t *wanted = (const int64_t *)operands[1] + batch * indices->strides[0];
        const char *from = operands[0] + batch * table->strides[0] * size;
        char *to = operands[2] + batch * y->strides[0] * size;
        int64_t end = MIN(count, range.end - batch * count);
        for (int64_t at = MAX(range.begin - batch * count, 0); at < end; at++) {
            int64_t row = row_for(wanted[at * index_step], origin, rows);
            if (row < 0)
                memset(to + at * y_step, 0, row_bytes);
            else
                copy_bytes(to + at * y_step, from + row * table_step, row_bytes);
        }
    }
}

static void run_gather(const PreparedKernel *prepared, char *const *operands, int part, G_GNUC_UNUSED Worker *worker) {
    const Type *y = &kernel_result(prepared->kernel)->type;
    Range range = range_of_part(y->dims[0] * y->dims[1], prepared->parts, part);
    int64_t row_bytes = y->dims[2] * dtype_size(y->dtype);
    switch (row_bytes) {
    case 1: gather_rows(prepared, operands, range, 1); break;
    case 2: gather_rows(prepared, operands, range, 2); break;
    case 4: gather_rows(prepared, operands, range, 4); break;
    case 8: gather_rows(prepared, operands, range, 8); break;
    default: gather_rows(prepared, operands, range, row_bytes); break;
    }
}

static bool prepare_gather(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const View *y = kernel_result(kernel);
    int64_t rows = y->type.dims[0] * y->type.dims[1];
    prepared->parts = parts_for(rows, 4 * (double)rows + (double)type_bytes(&y->type) / 8, threads);
    prepared->run = run_gather;
    return is_contiguous(&kernel->operands[0], 2) && is_contiguous(y, 2);
}

typedef struct {
    const Kernel *kernel;
    char *const *operands;
    int parts;
} Scatter;

INLINE float combined(ScalarOp op, float x, float y) {
    if (op == OP_ADD || op == OP_MUL)
        return op == OP_ADD ? x + y : x * y;
    return (op == OP_MAX ? maximum(splat(x), splat(y)) : minimum(splat(x), splat(y)))[0];
}

// Applies, in order, the updates that fall in a range of the table's rows. Rows of one f32 have a `float_op` other than
// OP_COPY, in place of `combine`.
INLINE void scatter_rows(const Scatter *s, Range range, ScalarLoop *combine, int64_t row_bytes, ScalarOp float_op) {
    const View *indices = &s->kernel->operands[1], *updates = indices + 1, *y = indices + 2;
    int64_t size = dtype_size(y->type.dtype), width = y->type.dims[2], count = indices->type.dims[1];
    int64_t origin = ((const ScatterAttrs *)s->kernel->op.attrs)->origin + range.begin,
            index_step = indices->strides[1];
    int64_t y_step = y->strides[1] * size, update_step = updates->strides[1] * size;
    for (int64_t batch = 0; batch < y->type.dims[0]; batch++) {
        const int64_t *wanted = (const int64_t *)s->operands[1] + batch * indices->strides[0];
        const char *from = s->operands[2] + batch * updates->strides[0] * size;
        char *rows = s->operands[3] + batch * y->strides[0] * size + range.begin * y_step;
        for (int64_t at = 0; at < count; at++, from += update_step) {
            int64_t row = row_for(wanted[at * index_step], origin, range.end - range.begin);
            if (row < 0)
                continue;
            char *to = rows + row * y_step;
            if (float_op != OP_COPY)
                *(float *)to = combined(float_op, *(float *)to, *(const float *)from);
            else if (combine)
                combine(to, (const void *[]){to, from}, width);
            else
                copy_bytes(to, from, row_bytes);
        }
    }
}

// A part owns a range of the table's rows.
static void scatter_part(void *data, int part, G_GNUC_UNUSED int thread) {
    const Scatter *s = data;
    const View *table = &s->kernel->operands[0], *y = table + 3;
    ScalarOp op = ((const ScatterAttrs *)s->kernel->op.attrs)->combine;
    int64_t size = dtype_size(y->type.dtype), row_bytes = y->type.dims[2] * size;
    Range range = range_of_part(y->type.dims[1], s->parts, part);
    if (s->operands[0] != s->operands[3]) {
        View from = *table, to = *y;
        from.data = s->operands[0] + range.begin * table->strides[1] * size;
        to.data = s->operands[3] + range.begin * y->strides[1] * size;
        from.type.dims[1] = to.type.dims[1] = range.end - range.begin;
        copy_strided(&to, &from);
    }
    bool is_float = y->type.dtype == DT_F32 && row_bytes == 4;
    if (is_float && op == OP_ADD)
        scatter_rows(s, range, NULL, 4, OP_ADD);
    else if (is_float && (op == OP_MUL || op == OP_MAX || op == OP_MIN))
        scatter_rows(s, range, NULL, 4, op);
    else if (op != OP_COPY)
        scatter_rows(s, range, find_scalar_loop(op, y->type.dtype, y->type.dtype), 0, OP_COPY);
    else if (row_bytes == 2)
        scatter_rows(s, range, NULL, 2, OP_COPY);
    else if (row_bytes == 4)
        scatter_rows(s, range, NULL, 4, OP_COPY);
    else if (row_bytes == 8)
        scatter_rows(s, range, NULL, 8, OP_COPY);
    else
        scatter_rows(s, range, NULL, row_bytes, OP_COPY);
}

// In place, as in a decoder's cache, the work is that of the updates, however long the table is.
static void run_scatter(const PreparedKernel *prepared, char *const *operands, G_GNUC_UNUSED int part, Worker *worker) {
    const View *y = kernel_result(prepared->kernel);
    int64_t bytes = type_bytes(&y[-1].type) + (operands[0] == operands[3] ? 0 : type_bytes(&y->type));
    int parts = parts_for(y->type.dims[1], (double)bytes / 8, worker->pool ? thread_pool_size(worker->pool) : 1);
    thread_pool_run(worker->pool, parts, scatter_part, &(Scatter){prepared->kernel, operands, parts});
}

static bool prepare_scatter(const Kernel *kernel, G_GNUC_UNUSED int threads, PreparedKernel *prepared) {
    const View *y = kernel_result(kernel);
    ScalarOp combine = ((const ScatterAttrs *)kernel->op.attrs)->combine;
    prepared->run = run_scatter;
    return is_contiguous(&kernel->operands[2], 2) && is_contiguous(y, 2) &&
           (combine == OP_COPY || find_scalar_loop(combine, y->type.dtype, y->type.dtype));
}

static void run_put_row(const PreparedKernel *prepared, char *const *operands, G_GNUC_UNUSED int part,
                        G_GNUC_UNUSED Worker *worker) {
    const PutRowAttrs *attrs = prepared->kernel->op.attrs;
    const View *from = &prepared->kernel->operands[1], *table = from + 1;
    int64_t row = row_for(*(const int64_t *)operands[0], attrs->origin, attrs->rows),
            size = dtype_size(from->type.dtype);
    for (int64_t batch = 0; row >= 0 && batch < from->type.dims[0]; batch++)
        copy_bytes(operands[2] + (batch * table->strides[0] + row * table->strides[1]) * size,
                   operands[1] + batch * from->strides[0] * size, from->type.dims[2] * size);
}

static bool prepare_put_row(const Kernel *kernel, G_GNUC_UNUSED int threads, PreparedKernel *prepared) {
    prepared->run = run_put_row;
    return is_contiguous(&kernel->operands[1], 2) && is_contiguous(kernel_result(kernel), 2);
}

const Codelet ISA(put_row_codelet) = {"put_row", &put_row_primitive, prepare_put_row};
const Codelet ISA(gather_codelet) = {"gather", &gather_primitive, prepare_gather};
const Codelet ISA(scatter_codelet) = {"scatter", &scatter_primitive, prepare_scatter};
