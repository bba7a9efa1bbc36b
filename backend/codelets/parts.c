#include "backend/codelets/parts.h"

enum {
    PARTS_PER_THREAD = 3,
    SMALLEST_PART_CYCLES = 8000,
    MACS_PER_CYCLE = 16,
    CACHED_WEIGHTS = 64 << 10,
    ROWS_PER_THREAD = 24,
    PACKED_ROWS_PER_THREAD = 32,
    COLUMNS_PER_PACKING = 512,
};

int parts_for(int64_t items, double cycles, int threads) {
    int64_t parts = (int64_t)MIN(cycles / SMALLEST_PART_CYCLES, threads > 1 ? PARTS_PER_THREAD * threads : 1);
    parts = MIN(parts, items);
    return (int)MAX(parts > threads ? parts - parts % threads : parts, 1);
}

// Threads take separate rows if each gets enough to pay for reading all the weights: most steps cut their rows the
// same way, so a core then reads what it wrote itself. After that the larger operand is cut, as each part reads all
// of the other.
int split_matmul(MatmulSplit *s, int64_t depth, int threads) {
    int64_t row_units = ceil_div(s->rows, s->row_grain), column_units = ceil_div(s->columns, s->column_grain);
    // With only a few rows, the time goes into reading the weights. A few columns take as long as a vector of them.
    double macs =
        (double)s->batch * (double)MAX(s->rows, 4) * (double)MAX(s->columns, MACS_PER_CYCLE) * (double)MAX(depth, 8);
    int wanted = parts_for(s->batch * row_units * column_units, macs / MACS_PER_CYCLE, threads);
    s->batch_parts = s->shares_rows && s->rows >= (int64_t)ROWS_PER_THREAD * threads ? 1 : (int)MIN(wanted, s->batch);
    wanted = (int)ceil_div(wanted, s->batch_parts);
    if (s->columns * depth > CACHED_WEIGHTS || s->columns > s->rows) {
        int groups = (int)CLAMP(s->rows / (s->packs_rows ? PACKED_ROWS_PER_THREAD : ROWS_PER_THREAD), 1,
                                MIN(wanted, threads / MIN(threads, s->batch_parts)));
        while (threads % groups != 0)
            groups--;
        if (s->packs_rows)
            wanted = MIN(
                wanted, threads * (int)CLAMP(s->columns * groups / threads / COLUMNS_PER_PACKING, 1, PARTS_PER_THREAD));
        s->column_parts = (int)MIN(wanted / groups, column_units);
        s->row_parts = (int)MIN(wanted / s->column_parts, row_units);
    } else {
        s->row_parts = (int)MIN(wanted, row_units);
        s->column_parts = (int)MIN(wanted / s->row_parts, column_units);
    }
    return s->batch_parts * s->row_parts * s->column_parts;
}

static Range grained_range(int64_t items, int64_t grain, int parts, int part) {
    if (parts == 1)
        return (Range){0, items};
    Range units = range_of_part(ceil_div(items, grain), parts, part);
    return (Range){units.begin * grain, MIN(units.end * grain, items)};
}

MatmulPart matmul_part(const MatmulSplit *s, int part) {
    return (MatmulPart){
        range_of_part(s->batch, s->batch_parts, part / (s->row_parts * s->column_parts)),
        grained_range(s->rows, s->row_grain, s->row_parts, part / s->column_parts % s->row_parts),
        grained_range(s->columns, s->column_grain, s->column_parts, part % s->column_parts),
    };
}

void index_of(int64_t flat, const int64_t *dims, int rank, int64_t *index) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        index[axis] = flat ? flat % dims[axis] : 0;
        flat = flat ? flat / dims[axis] : 0;
    }
}

bool operands_are_floats(const Kernel *kernel, bool rows) {
    for (int i = 0; i < kernel_operand_count(kernel); i++) {
        const View *view = &kernel->operands[i];
        if (view->type.dtype != DT_F32 || (rows && view->type.rank > 0 && !is_contiguous(view, -1)))
            return false;
    }
    return true;
}
