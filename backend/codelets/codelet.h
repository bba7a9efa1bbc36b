// A codelet is a fast way to run some kernels of one primitive. It is chosen when a program is loaded, for the
// instruction set at hand, so an executable names only primitives. Where none applies, the reference evaluation runs.
#pragma once

#include "backend/program/kernel.h"
#include "backend/program/program.h"
#include "backend/threads.h"

typedef struct PreparedKernel PreparedKernel;

// What a thread brings to a codelet.
typedef struct {
    void *scratch;       // at least prepared->scratch_bytes, aligned to 64
    GError *error;       // set by a codelet that fails, if it is not set already
    bool traps_overflow; // see Program
    // The idle threads, or NULL, for a codelet of one part whose work comes in rounds that each wait for the last.
    ThreadPool *pool;
} Worker;

// A kernel made ready. Its parts are independent, and no result depends on how many there are.
struct PreparedKernel {
    const Kernel *kernel;
    void (*run)(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker);
    const char *codelet; // its name, or "reference"
    int parts;
    size_t scratch_bytes;
    void *state;               // the codelet's own
    GDestroyNotify free_state; // NULL for g_free
};

typedef struct {
    const char *name;
    const Primitive *primitive;
    // Returns false, leaving the prepared kernel alone, if it does not handle the kernel's types or strides.
    bool (*prepare)(const Kernel *kernel, int threads, PreparedKernel *prepared);
} Codelet;

// The kernel must have passed inference, and outlive the prepared kernel. `threads` is how many will share its parts.
bool prepare_kernel(const Kernel *kernel, int threads, PreparedKernel *prepared, GError **error);
void prepared_kernel_clear(PreparedKernel *prepared);

// The instruction set in use: the best that the processor has, unless TESSERA_ISA names another.
const char *isa_name(void);
// The names of those that this build and processor can run, best first, ending with NULL.
const char *const *isa_supported(void);
// For tests: kernels prepared from now on use the named instruction set.
bool isa_select(const char *name, GError **error);
// Measures one thread's multiply-add peak with that instruction set, in GFLOP/s.
double isa_peak_gflops(void);

// ---- What each compilation of the files in isa/ provides.

typedef struct {
    const char *name;
    const Codelet *const *codelets; // in order of preference, ending with NULL
    void (*halves_to_floats)(float *to, const uint16_t *from, int64_t count);
    void (*floats_to_halves)(uint16_t *to, const float *from, int64_t count);
    double (*multiply_add_loop)(int64_t rounds); // returns the flops that it did
} InstructionSet;

extern const InstructionSet instruction_set_baseline, instruction_set_avx2, instruction_set_avx512,
    instruction_set_avx512_pairwise, instruction_set_avx512_wide_pairwise, instruction_set_neon;

bool prepare_with_codelet(const InstructionSet *set, const Kernel *kernel, int threads, PreparedKernel *prepared);

// ---- Runs a kernel with f16 operands through an f32 codelet, by converting them in the worker's scratch. That is the
// arithmetic that half precision promises: f16 in memory, f32 in the accumulators.

// If the worker traps overflow, gives it an error where f16 would make one of these finite numbers infinite.
void trap_overflow(Worker *worker, const float *numbers, int64_t count);
// False if the kernel has no f16 operand, or no codelet takes its widened form.
bool prepare_via_f32(const InstructionSet *set, const Kernel *kernel, PreparedKernel *prepared);

// Takes a worker's error, if it has one. The first of a step sets `failed`, and is passed on with the step's nodes.
static inline void take_step_error(Worker *worker, const Step *step, bool *failed, GError **error) {
    if (!worker->error)
        return;
    if (!*failed)
        g_propagate_prefixed_error(error, g_steal_pointer(&worker->error),
                                   "node %s: ", step->origin && *step->origin ? step->origin : step->name);
    g_clear_error(&worker->error);
    *failed = true;
}
