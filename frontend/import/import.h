// Imports an ONNX graph as IR, a stage at a time. docs/stages.md says where stages end, and why.
//
// A stage is imported for the values that an environment holds. It records what it assumed of them, and serves again
// whenever those assumptions hold.
#pragma once

#include "frontend/import/environment.h"

// The name of the input from which random ops draw: u64[2], a key for this run that depends on the seed, and one that
// does not.
#define RANDOM_INPUT "$random"
// The name of the input that says how many entries at the end of each padded axis are not real: an i64 scalar.
#define SLACK_INPUT "$slack"

enum { LONGEST_SHAPE = 64 }; // of the i64 values whose numbers may follow the sizes

// The main graph's arithmetic on shapes: Shape, Size, and all that follows from those and from constants alone.
typedef struct {
    uint8_t *others;  // the set of the nodes that are no part of it
    GArray *measured; // Slot: the values whose shapes it reads
    GArray *results;  // Slot: what other nodes read of it
} ShapeValues;

// NULL if the outputs depend on a subgraph or a random op, or if one of them is such a result.
ShapeValues *shape_values_find(const Environment *env, const GArray *outputs);
void shape_values_free(ShapeValues *shapes);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ShapeValues, shape_values_free)

typedef struct {
    const Environment *env;
    const ModelGraph *graph;
    const GArray *outputs; // Slot: the values wanted in the end
    const uint8_t *done;   // the nodes that earlier stages have run (see frontend/model/model.h), or NULL
    // Slot, or NULL: these become the graph's first inputs, in order, whether or not they are read. If the stage is
    // the last, each tensor that it returns is then an output of the graph, also in order.
    const GArray *inputs;
    bool types_only; // the environment's tensors are stand-ins, with no meaningful contents
    bool one_stage;  // go to any length to finish in this stage: unroll long loops, specialise on whole inputs
    // For a sample of a template, or NULL: a result whose count is a multiple of one of the primes becomes an input.
    const ShapeValues *shapes;
    Dims primes;
} ImportRequest;

// What a stage assumes of one tensor in a slot or, with an item of -1, of what kind of value the slot has.
typedef struct {
    Slot slot;
    int item;
    RunValueKind kind;
    int length; // of a sequence
    Type type;
    Tensor *contents; // NULL if any will do
    int input;        // the input of the graph that it feeds, or -1
} Assumption;

// Where a tensor that a stage returns comes from: it is a constant, an output of the graph, or an assumed tensor.
typedef struct {
    Tensor *constant;
    int output, assumption; // -1 where they do not apply
} Source;

typedef struct {
    Slot slot;
    RunValueKind kind;
    int first_source, source_count;
    bool unchanged; // it is whatever the slot holds already, and has no sources
} Result;

typedef struct {
    Graph *graph;
    GArray *assumptions; // Assumption
    int random_input;    // the index of RANDOM_INPUT, or -1
    int64_t most_slack;  // that it serves, if its inputs are padded; otherwise 0
    int slack_input;     // the index of SLACK_INPUT then
    bool last;
    GArray *results; // Result: the requested outputs if this is the last stage, and otherwise what later ones read
    GArray *sources; // Source

    // After a stage that is not the last, the session runs the `interpreted` nodes and forgets the `dead` values.
    GPtrArray *interpreted; // ModelNode *
    GArray *dead;           // Slot
    uint8_t *done;          // the interpreted nodes included
    char *stage_break;      // why it is not the last, for the user
    bool needs_values;      // with the inputs' contents it would have got further
} ImportedStage;

ImportedStage *import_stage(const ImportRequest *request, GError **error);
// For a last stage that assumes only its inputs' types: the same for another graph, which it takes.
ImportedStage *imported_stage_like(const ImportedStage *stage, Graph *graph);
void imported_stage_free(ImportedStage *stage);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ImportedStage, imported_stage_free)
bool assumptions_hold(const ImportedStage *stage, const Environment *env);

// Adds a note (char *) for each attribute that no version of its op has, unless its name starts with two underscores.
void model_note_unknown_attributes(const OnnxModel *model, GPtrArray *notes);
// Adds a note if the model has ops whose meaning depends on the processor that ONNX Runtime optimised it for.
void model_note_blocked_channels(const OnnxModel *model, GPtrArray *notes);

// Runs a subgraph as a model of its own, and sets `results`.
typedef bool (*GraphRunner)(void *data, const ModelGraph *graph, const RunValue *arguments, RunValue *results,
                            GError **error);
// Runs a node by importing it over constants, the environment's values, and stores its outputs there.
bool import_and_run(Environment *env, const ModelNode *node, GraphRunner run_graph, void *data, GError **error);
