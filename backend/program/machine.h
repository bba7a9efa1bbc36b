// A machine is a program that is ready to run: on the host, or on the simulator. A warm run allocates nothing.
#pragma once

#include "backend/program/program.h"
#include "backend/threads.h"
#include "ir/ops/control.h"

#include <stdatomic.h>

// Each target's own state starts with this.
typedef struct {
    const Target *target;
    uint32_t steps_reached;           // on the host: the last run began none from this one on
    int64_t *jump_counts, *run_count; // or NULL: see MachineOptions
    // For a program that repeats. The caller may set these between runs.
    int laps;                                             // if not 0, a run has only so many
    bool (*meet)(void *data, int output, GError **error); // what the host does at a JUMP_TO_HOST, or NULL
    void *meet_data;
    int laps_done; // by the last run, even if it failed
} Machine;

// Working memory for host machines that never run at the same time, such as a session's. It starts zeroed.
typedef struct {
    GBytes *arena, *scratch;
    int64_t needed; // the most of both that a run has needed since the last trim
} WorkingMemory;
// Frees the memory if it is more than `kept` bytes, and far more than was needed. Machines allocate again as they run.
void working_memory_trim(WorkingMemory *memory, int64_t kept);
void working_memory_clear(WorkingMemory *memory);

// Ways to end a run early. A machine looks at them between its steps.
typedef struct {
    atomic_bool requested;
    bool (*should_stop)(void *data); // or NULL
    void *data;
} Cancellation;

// `cancellation` may be NULL.
bool check_not_cancelled(const Cancellation *cancellation, GError **error);

typedef struct {
    bool check_memory;     // the simulator poisons tile memory, and fails on a read of bytes that nobody wrote
    WorkingMemory *memory; // or NULL, for memory of the machine's own
    const Cancellation *cancellation; // or NULL
    GHashTable *jump_counts;          // NULL, or a table from jump_counts_new, to which every run adds
} MachineOptions;

// Keeps a reference to the program and borrows the pool. Several machines may share one program. `options` may be NULL.
Machine *machine_new(Program *program, ThreadPool *pool, const MachineOptions *options, GError **error);
void machine_free(Machine *machine);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Machine, machine_free)

// The arrays follow the program's ports. If `step_seconds` is not NULL, each step's wall time is added to its entry.
bool machine_run(Machine *machine, void *const *inputs, void *const *outputs, double *step_seconds, GError **error);
// If the program keeps an output on its tiles from run to run, copies it there from `data`, or back, and returns true.
bool machine_move_state(Machine *machine, int output, void *data, bool inwards);

// ---- Takes a program's jumps, for the host and the simulator alike, and sees to it that every run ends.

// The loops that a run is in, outermost first. It starts with a depth of 0.
typedef struct {
    int64_t *jump_counts; // the machine's
    int depth;
    struct {
        uint32_t end; // the step of its backward jump
        int64_t rounds;
    } open[MAX_CONTROL_DEPTH];
} Loops;

// Sets `*next` to the target of the jump at step `index`, unless it has counted its last round.
// Fails if that sends a loop round too many times.
bool take_jump(Loops *loops, const Program *program, uint32_t index, uint32_t *next, GError **error);

// A table from Program * to int64_t *: how often each step has jumped, and last, how often the program has run.
GHashTable *jump_counts_new(void);
int64_t *jump_counts_of(GHashTable *table, Program *program); // zeros, at first
// How often each step has run, from the program's entry in such a table. Without that, it is for one run in which
// every branch is taken, and each loop goes round once unless it counts its rounds. Free it with g_free.
int64_t *count_step_runs(const Program *program, const int64_t *jump_counts);
