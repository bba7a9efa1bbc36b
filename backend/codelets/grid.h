// Cuts a product for many threads. Each codelet's own rule suits two, where nearly any cut is even. With more, a part
// is only a few grains wide and high, so it matters how those divide, and what each part has to do again.
#pragma once

#include "backend/codelets/parts.h"

enum { FEW_THREADS = 2 };

// What a part costs, beyond its results.
typedef struct {
    double fewest_rows;   // with fewer, it waits for its columns' weights
    double extra_columns; // fetching its rows, and packing or transforming them, takes as long as so many
    double cycles;        // of one result
} PartCost;

// Changes the numbers of parts where others would end the job clearly sooner, and returns their product.
int balance_grid(MatmulSplit *split, PartCost cost, int threads);
// As split_matmul and then that, for a float product whose parts may begin at any panel.
int split_panels(MatmulSplit *split, int64_t depth, int threads);
