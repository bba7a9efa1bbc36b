// The cycle model of one tile. The planner chooses by it, and the report adds it up. docs/devices.md states it.
#pragma once

#include "backend/device.h"
#include "backend/program/accounts.h"
#include "backend/program/kernel.h"

// Only the operands' types matter.
double vertex_cycles(const Device *device, const Kernel *kernel);

// Vertices that the planner costs before it has kernels for them. Each of `batches` products multiplies `rows` rows
// by `taps` matrices of `depth` by `columns`.
double matrix_cycles(const Device *device, DType dtype, int64_t batches, int64_t rows, int64_t taps, int64_t depth,
                     int64_t columns);
double depthwise_cycles(const Device *device, DType dtype, int64_t pixels, int64_t taps, int64_t channels);
double sum_cycles(const Device *device, DType dtype, int64_t parts, int64_t elements);

enum {
    MESSAGE_CYCLES = 4,   // to begin sending or receiving one strided copy
    LOCAL_COPY_BYTES = 8, // a cycle, within a tile
};

// Sending costs the same.
static inline double receive_cycles(const Device *device, int64_t bytes, int64_t messages) {
    return (double)bytes / device->exchange_bytes + (double)(messages * MESSAGE_CYCLES);
}
static inline double local_copy_cycles(int64_t bytes) {
    return (double)bytes / LOCAL_COPY_BYTES;
}

// ---- Adds up the modelled cycles of a tiled program, step by step, from its vertices and copies.

// An entry for each step, the setup's included. Free it with g_free.
StepCost *account_cycles(const Program *program);
