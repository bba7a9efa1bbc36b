// A graph, cut into sections that each run on one chip, in one sweep. A section is a graph of its own, which is fused,
// ordered and mapped like any other. The plan says where its inputs come from and where its outputs go.
#pragma once

#include "backend/tile/chips/division.h"

typedef enum {
    END_PORT,     // an input or an output of the program
    END_STATE,    // see Survey
    END_HANDOVER, // another section
} EndKind;

typedef struct {
    EndKind kind;
    int index;
} End;

typedef struct {
    Graph *graph;
    GArray *sources, *sinks; // End, for each input and each output
    bool *pinned;            // by value id: memory that others still need, and that no node may overwrite
    Sweep sweep;
    int part, chip;
    int delay; // in a pipeline, how many beats after the first section it comes to a batch
} Section;

// A value on its way to the sections of one chip. If they read it in a later beat, it waits in a stash: a ring of
// slots.
typedef struct {
    const Value *value; // of the section that makes it
    int from;           // that section
    int chip;
    int slots;    // 0 if it is read within the beat
    bool saved;   // by the forward sweep, for the backward one
    bool spilled; // its slots are off the chip
} Handover;

typedef struct {
    const Survey *survey;
    Division division;
    GArray *sections;                 // Section, in the order in which they run
    GArray *handovers;                // Handover
    bool *spilled;                    // by state: it is loaded when it is needed, and stored again
    int64_t lasting_bytes[MAX_CHIPS]; // of state and stashes
    int64_t saved_bytes[MAX_CHIPS];   // of activations that stay where they are for the backward sweep
    Key key;                          // equal for equal plans
} ChipPlan;

ChipPlan *chip_plan_new(const Survey *survey, int64_t budget, GError **error);
void chip_plan_free(ChipPlan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ChipPlan, chip_plan_free)

static inline Section *plan_section(const ChipPlan *plan, int index) {
    return &g_array_index(plan->sections, Section, index);
}
static inline Handover *plan_handover(const ChipPlan *plan, int index) {
    return &g_array_index(plan->handovers, Handover, index);
}
static inline End end_at(const GArray *ends, int index) {
    return g_array_index(ends, End, index);
}
static inline int state_chip(const ChipPlan *plan, int state) {
    return plan->division.chips[plan->division.parts[survey_state(plan->survey, state)->layer]];
}

// spills.c: sends state and stashes off the chips that pass the budget, and adds up what stays.
void choose_spills(ChipPlan *plan, int64_t budget);
