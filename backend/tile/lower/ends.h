// The ends of sections: how their inputs come to them and their outputs leave, and in which beats.
//
//   ends.c         begins and ends the program and each section, and calls the others
//   ports.c        streams inputs from the host, and outputs to it
//   state.c        keeps state on the tiles, or off the chip
//   handovers.c    passes values from section to section
//   collectives.c  joins the replicas and the ranks
#pragma once

#include "backend/tile/chips/sections.h"
#include "backend/tile/lower/mapper.h"

// An output of a section that has yet to leave.
typedef struct {
    int index; // as in its End
    Mapping *mapping;
    const Section *section;
    const Value *root, *old; // for state: it waits until nothing reads these. `old` may be NULL.
} Pending;

struct Ends {
    const ChipPlan *plan;
    const Section *section; // the current one
    int stream_count;

    Mapping **arrived; // by the section's input: streamed ones, until they are first read
    GArray *outputs;   // Pending
    Pending go_on;     // see TrainingStep

    Mapping **homes;               // by state; NULL if it is spilled
    BufferId first_home, end_home; // their buffers
    GHashTable *mirrors;           // a state and a chip -> Mapping *
    GArray *states;                // Pending

    Mapping **stashes; // by handover
    BufferId *ports;   // by handover, if it is spilled
    GArray *sends;     // Pending, for other chips

    GHashTable *rank_ports; // Node * -> BufferId
};

// ---- ends.c

// Those of a section's own steps. All 0 if the program does not repeat.
Cadence section_cadence(const Mapper *m, const Section *section);
// Begins an exchange whose nth run is for slot n % slots. Later steps have the current section's cadence again.
void begin_exchange(Mapper *m, const char *name, const char *origin, Cadence cadence, int64_t slots,
                    int64_t from_stride, int64_t to_stride);
void hold(GArray *list, Pending pending, const Mapping *mapping);

// ---- ports.c

void stack_ports(Mapper *m);
// Copies between the tiles and a port, which has a tensor for each replica `stride` bytes apart, or 0 for one in all.
void copy_with_port(Mapper *m, Mapping *tiles, BufferId port, int64_t stride, Dims order, bool inwards);
void stream_inputs(Mapper *m);
Mapping *load_port(Mapper *m, const Value *value, int input);
void store_port(Mapper *m, const Mapping *mapping, int output);
void send_outputs(Mapper *m);

// ---- state.c

void make_homes(Mapper *m);
Mapping *load_state(Mapper *m, const Value *value, int index);
void store_state(Mapper *m, Value *value, const Mapping *mapping, int index);
// Sends home what may go. `expired` marks the values that nothing will read again; with NULL, the section is over.
void settle_states(Mapper *m, const bool *expired);

// ---- handovers.c

void add_stash_ports(Mapper *m);
Mapping *load_handover(Mapper *m, int index);
void store_handover(Mapper *m, Mapping *mapping, int index);
// Makes the copies to other chips that are read within the beat, or else those that are read in later ones.
void send_handovers(Mapper *m, bool beat_ends);

// ---- collectives.c

void add_rank_ports(Mapper *m);
