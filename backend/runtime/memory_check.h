// The simulator's checking mode. A shadow of every tile says which bytes have been written. Copies carry that
// knowledge along, and it is an error for a vertex to read, or the host to be sent, a byte that nobody wrote.
#pragma once

#include "backend/program.h"

typedef struct MemoryCheck MemoryCheck;

// `memories` has the start of each tile's memory, which this poisons. The program must have been verified.
MemoryCheck *memory_check_new(const Program *program, char *const *memories, GError **error);
void memory_check_free(MemoryCheck *check);
// Call it just before each step runs.
bool memory_check_step(MemoryCheck *check, uint32_t step, GError **error);
