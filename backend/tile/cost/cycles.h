// The cycle model of one tile. The planner chooses by it, and the report adds it up. docs/devices.md states it.
#pragma once

#include "backend/device.h"
#include "backend/program/accounts.h"
#include "backend/program/kernel.h"

enum {
    COMPUTE_SET_CYCLES = 138, // for a tile to start its workers, and to join them again
    VERTEX_CYCLES = 60,       // to read a vertex's state
    // The exchange carries contiguous runs, so it takes a vertex to gather a strided source or scatter to a target.
    REARRANGE_CYCLES = COMPUTE_SET_CYCLES + VERTEX_CYCLES,
};

// Only the operands' types matter.
double vertex_cycles(const Device *device, const Kernel *kernel);

bool uses_matrix_unit(const Primitive *primitive);

typedef enum { MODE_FP32, MODE_MIXED, MODE_FP16, MODE_INT8, MODE_FP8 } MatrixMode;

// `float8` says that both operands were widened from 8-bit floats.
MatrixMode matrix_mode(const Device *device, DType operands, bool half_partials, bool float8);
int matrix_macs(const Device *device, MatrixMode mode);

// Each of `groups` products multiplies `rows` rows by `taps` matrices of `channels` by `columns`.
typedef struct {
    MatrixMode mode;
    int64_t groups, rows, taps, channels, columns;
    int64_t adjacent_taps; // so many in a row read one run of memory
} MatrixWork;

// Vertices that the planner costs before it has kernels for them.
double matrix_cycles(const Device *device, const MatrixWork *work);
double depthwise_cycles(const Device *device, DType dtype, int64_t pixels, int64_t taps, int64_t channels);
double sum_cycles(const Device *device, DType dtype, int64_t parts, int64_t elements);

enum {
    MESSAGE_CYCLES = 4,   // to begin sending or receiving one strided copy
    LOCAL_COPY_BYTES = 8, // a cycle, within a tile
};

// What an exchange between tiles takes however little it carries, if one end is strided, as it mostly is.
static inline double exchange_start_cycles(const Device *device) {
    return device->sync_cycles + device->exchange_latency_cycles + REARRANGE_CYCLES;
}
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
