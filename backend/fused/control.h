// Lowers `if`, `loop` and `counted_loop` to jumps, for any device.
#pragma once

#include "backend/program/assembler.h"

// Emits the steps of a branch, which leave its results in place, or those of one round of a loop, which leave the next
// carried values where the last ones lay.
typedef void LowerBody(void *data, Graph *body);

// `condition` is where the node's first operand lies; a counted loop has none. A loop's carried values must be in place
// already.
void lower_to_jumps(Assembler *assembler, const Node *node, const Operand *condition, LowerBody *lower_body,
                    void *data);

// put_row: (i64 index [1, 1], row [B, 1, C]) -> table [B, rows, C]
// Writes row `index - origin` of the table, if it has one, and leaves the others alone. A counted loop fills its stacks
// so.
typedef struct {
    int64_t origin, rows;
} PutRowAttrs;

extern const Primitive put_row_primitive;
