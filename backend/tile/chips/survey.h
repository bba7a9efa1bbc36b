// What each node of a graph belongs to, and about what it costs: all that sharing it among chips needs to know.
#pragma once

#include "backend/target.h"

// The forward and backward sweeps run for each batch. The update runs once after a lap's last batch.
typedef enum { SWEEP_FORWARD, SWEEP_BACKWARD, SWEEP_UPDATE } Sweep;

enum { NO_LAYER = -1, NO_STATE = -1, NOT_SHARDED = -1 };

typedef struct {
    Sweep sweep;
    int layer;   // whose chip it shares
    bool floats; // it depends on constants and state alone, so whoever needs it computes it
    bool elided; // it only takes a replica's part of sharded state, or joins the parts
    int state;   // whose contents it gives, or NO_STATE
} NodeFacts;

// A node of the forward sweep that does work, with its weights, their state, and the nodes that follow from it.
typedef struct {
    double cycles, forward_cycles; // estimated, for one batch
    int64_t fixed_bytes;           // of constants and state
    int64_t optimizer_bytes;       // among those
    int64_t saved_bytes;           // that the backward sweep reads
} Load;

typedef struct {
    const Node *node;
    Load load;
    int64_t largest_bytes;  // of its tensors
    int64_t crossing_bytes; // that earlier layers make, and this or a later one reads
} Layer;

// An output that updates an input.
typedef struct {
    int output;
    Value *old, *next; // of sharded state, one replica's part
    int shard_axis;
    int layer;
    int kin;          // the first state that is updated together with it, element by element
    bool every_batch; // otherwise the update writes it
    bool is_weight;   // the forward sweep reads it
    bool is_sum;      // each replica builds up its own, for the update to read
    bool aliased;     // a concat or an output shares its memory, so that changes last of all
} State;

typedef struct {
    const Graph *graph;
    const Device *device; // of one replica
    const LowerOptions *options;
    int batches, laps, replicas;
    bool repeats;     // the program needs beats
    NodeFacts *nodes; // by position
    GArray *layers;   // Layer; at least one
    GArray *states;   // State
} Survey;

bool survey_init(Survey *survey, const Graph *graph, const Device *device, const LowerOptions *options, GError **error);
void survey_clear(Survey *survey);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Survey, survey_clear)

static inline NodeFacts *facts_of(const Survey *survey, const Value *value) {
    return &survey->nodes[value->node->position];
}
static inline Layer *survey_layer(const Survey *survey, int index) {
    return &g_array_index(survey->layers, Layer, index);
}
static inline State *survey_state(const Survey *survey, int index) {
    return &g_array_index(survey->states, State, index);
}
// Whether a node runs in one place, from which others have to fetch its results.
static inline bool is_placed(const Survey *survey, const Node *node) {
    const NodeFacts *facts = &survey->nodes[node->position];
    return node->op.input_count > 0 && !op_is_view(&node->op) && !facts->floats && !facts->elided &&
           facts->state == NO_STATE;
}
