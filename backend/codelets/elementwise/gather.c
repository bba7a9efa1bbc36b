// Gather and scatter, as moves of contiguous rows.
#include "backend/codelets/codelets.h"
#include "backend/fused/control.h"
#include "ir/ops/indexing.h"

// The table's row for an index, or -1.
INLINE int64_t row_for(int64_t index, int64_t origin, int64_t rows) {
    uint64_t row = (uint64_t)index - (uint64_t)origin;
    return index >= origin && row < (uint64_t)rows ? (int64_t)row : -1;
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
    if (row_bytes == 4)
        gather_rows(prepared, operands, range, 4);
    else if (row_bytes == 8)
        gather_rows(prepared, operands, range, 8);
    else
        gather_rows(prepared, operands, range, row_bytes);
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

// A part owns a range of the table's rows, and applies the updates that fall in it, in order.
static void scatter_part(void *data, int part, G_GNUC_UNUSED int thread) {
    const Scatter *s = data;
    char *const *operands = s->operands;
    const ScatterAttrs *attrs = s->kernel->op.attrs;
    const View *table = &s->kernel->operands[0], *indices = table + 1, *updates = table + 2, *y = table + 3;
    ScalarLoop *combine = find_scalar_loop(attrs->combine, y->type.dtype, y->type.dtype);
    int64_t size = dtype_size(y->type.dtype), width = y->type.dims[2];
    Range range = range_of_part(y->type.dims[1], s->parts, part);
    if (operands[0] != operands[3]) {
        View from = *table, to = *y;
        from.data = operands[0] + range.begin * table->strides[1] * size;
        to.data = operands[3] + range.begin * y->strides[1] * size;
        from.type.dims[1] = to.type.dims[1] = range.end - range.begin;
        copy_strided(&to, &from);
    }
    for (int64_t batch = 0; batch < y->type.dims[0]; batch++)
        for (int64_t at = 0; at < indices->type.dims[1]; at++) {
            int64_t row =
                row_for(((const int64_t *)operands[1])[batch * indices->strides[0] + at * indices->strides[1]],
                        attrs->origin, range.end);
            if (row < range.begin)
                continue;
            char *to = operands[3] + (batch * y->strides[0] + row * y->strides[1]) * size;
            const char *from = operands[2] + (batch * updates->strides[0] + at * updates->strides[1]) * size;
            if (combine)
                combine(to, (const void *[]){to, from}, width);
            else
                copy_bytes(to, from, width * size);
        }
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
