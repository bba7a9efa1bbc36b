// Lowers `if` and `loop` to jumps, for any device.
#pragma once

#include "backend/program/assembler.h"

// Emits the steps of a branch, which leave its results in place, or those of one round of a loop, which leave the next
// carried values where the last ones lay.
typedef void LowerBody(void *data, Graph *body);

// `condition` is where the node's first operand lies. A loop's carried values must be in place already.
void lower_to_jumps(Assembler *assembler, const Node *node, const Operand *condition, LowerBody *lower_body,
                    void *data);
