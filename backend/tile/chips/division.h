// Divides the layers into parts, each on one chip. With --pipeline, a part is a stage of the pipeline.
#pragma once

#include "backend/tile/chips/survey.h"

typedef struct {
    int *parts; // by layer
    int count;
    int chips[MAX_CHIPS];       // by part. Only annotations put two on one chip.
    bool recomputes[MAX_CHIPS]; // its backward sweep computes its activations again
} Division;

// `budget` is the bytes of a chip that weights, state and activations should keep within.
bool division_init(Division *division, const Survey *survey, int64_t budget, GError **error);
void division_clear(Division *division);

// Room to work in, beside what stays: an operand and a result.
static inline int64_t transient_bytes(int64_t largest_tensor) {
    return 2 * largest_tensor;
}
