#include "backend/codelets/grid.h"

#include "backend/fused/contractions.h"

enum { CYCLES_TO_START = 1000, FEWEST_COLUMNS = 24 };
#define CLEARLY_SOONER 0.95

static double largest_share(int64_t items, int64_t grain, int parts) {
    return (double)MIN(ceil_div(ceil_div(items, grain), parts) * grain, items);
}

static int part_count(const MatmulSplit *s) {
    return s->batch_parts * s->row_parts * s->column_parts;
}

static double job_cycles(const MatmulSplit *s, PartCost cost, int threads) {
    double rows = largest_share(s->rows, s->row_grain, s->row_parts),
           columns = largest_share(s->columns, s->column_grain, s->column_parts);
    // Even with enough rows, some of the wait for the weights is not hidden.
    double results =
        MAX(columns, FEWEST_COLUMNS) * MAX(rows + cost.fewest_rows / 6, cost.fewest_rows) + rows * cost.extra_columns;
    return (largest_share(s->batch, 1, s->batch_parts) * results * cost.cycles + CYCLES_TO_START) *
           (double)ceil_div(part_count(s), threads);
}

int balance_grid(MatmulSplit *split, PartCost cost, int threads) {
    if (threads <= FEW_THREADS)
        return part_count(split);
    int64_t row_units = ceil_div(split->rows, split->row_grain),
            column_units = ceil_div(split->columns, split->column_grain);
    double cycles = (double)split->batch * (double)split->rows * (double)split->columns * cost.cycles;
    int most = MAX(parts_for(INT64_MAX, cycles, threads), part_count(split));
    double best = CLEARLY_SOONER * job_cycles(split, cost, threads);
    MatmulSplit s = *split;
    for (int rounds = 1; rounds <= ceil_div(most, threads); rounds++) {
        int each = MIN(rounds * threads, most) / s.batch_parts;
        for (s.row_parts = 1; s.row_parts <= MIN(each, row_units); s.row_parts++) {
            s.column_parts = (int)MIN(each / s.row_parts, column_units);
            double tried = job_cycles(&s, cost, threads);
            if (tried < best)
                best = tried, *split = s;
        }
    }
    return part_count(split);
}

int split_panels(MatmulSplit *split, int64_t depth, int threads) {
    if (threads > FEW_THREADS)
        split->column_grain = PANEL;
    split_matmul(split, depth, threads);
    PartCost cost = {.fewest_rows = 24, .extra_columns = split->packs_rows ? 24 : 8, .cycles = (double)depth / PANEL};
    return balance_grid(split, cost, threads);
}
