// A codelet is a fast way to run some kernels of one primitive. It is chosen when a program is loaded, for the
// instruction set at hand, so an executable names only primitives. Where none applies, the reference evaluation runs.
#pragma once

#include "backend/kernel.h"

typedef struct Plan Plan;

// What a thread brings to a codelet.
typedef struct {
    void *scratch; // at least plan->scratch_bytes, aligned to 64
    GError *error; // set by a codelet that fails, if it is not set already
} Worker;

// A kernel made ready. Its parts are independent, and no result depends on how many there are.
struct Plan {
    const Kernel *kernel;
    void (*run)(const Plan *plan, char *const *operands, int part, Worker *worker);
    const char *codelet; // its name, or "reference"
    int parts;
    size_t scratch_bytes;
    void *state;               // the codelet's own
    GDestroyNotify free_state; // NULL for g_free
};

typedef struct {
    const char *name;
    const Primitive *primitive;
    // Returns false, leaving the plan alone, if it does not handle the kernel's types or strides.
    bool (*plan)(const Kernel *kernel, int threads, Plan *plan);
} Codelet;

// The kernel must have passed inference, and outlive the plan. `threads` is how many will share its parts.
bool plan_kernel(const Kernel *kernel, int threads, Plan *plan, GError **error);
void plan_clear(Plan *plan);

// The instruction set in use: the best that the processor has, unless TESSERA_ISA names another.
const char *isa_name(void);
// The names of those that this build and processor can run, best first, ending with NULL.
const char *const *isa_supported(void);
// For tests: plans made from now on use the named instruction set.
bool isa_select(const char *name, GError **error);
// Measures one thread's multiply-add peak with that instruction set, in GFLOP/s.
double isa_peak_gflops(void);
