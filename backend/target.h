// A target is all that the rest of the compiler knows of a kind of device. host/target.c and tile/target.c have one
// row each, and every device names its row.
#pragma once

#include "backend/program/accounts.h"
#include "backend/program/machine.h"
#include "backend/program/weights.h"

// An output that becomes an input of the next run.
typedef struct {
    int input, output;
    int64_t capacity; // the least, if the output is an append
} StatePort;

// Why a model did not fit, for whoever knows which flags could change that.
typedef struct {
    bool no_room;       // false if lowering failed for another reason
    int64_t live_bytes; // that the fullest chip must hold at once, at the least
    int64_t largest_tensor;
} Shortfall;

// How a run uses its chips: the flags of these names. 0 is as 1.
typedef struct {
    bool pipeline;
    int replicas, batches_per_step;
} ChipOptions;

// What tiles must know of a graph that trains. A run then takes `batches_per_step` steps, and state stays on the
// device.
typedef struct {
    int batches;       // in a step, on each replica
    bool recompute;    // every stage of a pipeline recomputes
    bool may_shrink;   // the caller can try again with less, so failing is better than spilling activations
    const char *go_on; // the output that is false after a step that must be the run's last
} TrainingStep;

typedef struct {
    bool fuse;        // off at -O0
    char **cuts;      // with several chips, the values after which the next chip starts; or NULL
    ThreadPool *pool; // borrowed, to pack weights with; or NULL
    // StatePort, borrowed; or NULL. With them, the host appends in place, and tiles keep what is updated in place.
    const GArray *states;
    ChipOptions chips;
    GHashTable *annotations;      // borrowed, or NULL: see ir/annotations.h
    const TrainingStep *training; // or NULL
    int backward_outputs;         // so many of the last outputs are not the model's own, nor its loss
    // In a run of several batches, each input holds them all along its first axis, unless it is named here. So does
    // an output whose first axis has `examples` elements, and any other gains a first axis.
    char **shared_inputs; // borrowed, or NULL
    int64_t examples;
    Shortfall *shortfall;                 // set by a failure, if not NULL
    void (*progress)(const char *status); // or NULL: hears of each plan that is tried after the first has overflowed
} LowerOptions;

struct Target {
    bool tiled;    // its memories are private to tiles, data moves by exchange, and its time is modelled
    int alignment; // of buffers, in bytes

    Program *(*lower)(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                      GError **error);
    // Linking calls these. The first takes an array of Buffer, and may be NULL; the second fails if a memory overflows.
    void (*before_placing)(Program *program, GArray *buffers);
    bool (*check_fit)(const Program *program, GError **error);

    // As machine_new, machine_run and machine_free.
    Machine *(*load)(Program *program, ThreadPool *pool, const MachineOptions *options, GError **error);
    bool (*run)(Machine *machine, void *const *inputs, void *const *outputs, double *step_seconds, GError **error);
    void (*unload)(Machine *machine);
    bool (*move_state)(Machine *machine, int output, void *data, bool inwards); // as machine_move_state; or NULL

    // An entry for each step, the setup's included, and one for each tile. Free them with g_free.
    StepCost *(*account_cycles)(const Program *program);
    TileMemory *(*account_memory)(const Program *program);
};

extern const Target host_target, tile_target;

// From a graph to a program. Any valid graph lowers, whichever passes have run. It may be rewritten on the way, into
// one that computes the same.
Program *lower(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store, GError **error);
