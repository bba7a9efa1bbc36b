// The state that the parts of tile lowering share while they make one attempt at a program.
//
//   lower.c  tries strategies until one fits, and walks the groups
//   long_rows.c    first takes apart the ops whose rows would not spread over the tiles
//   order.c     orders the groups
//   values.c       finds each value's mapping, loading inputs and applying views as they are first needed
//   contraction.c     makes a job of a matmul or convolution, with contraction_form.c and contraction_plan.c
//   by_regions.c      makes a job of any other group, with by_regions_plan.c
//   control.c      lowers if, loop and sweep, with tables.c
//   ends.h         lists the files that join the sections to one another, and to the host
//   job.c          turns a job into exchanges and compute sets
//   exchange.c      brings boxes of a tensor to tiles
#pragma once

#include "backend/device.h"
#include "backend/fused/fusion.h"
#include "backend/program/weights.h"
#include "backend/tile/chips/sections.h"
#include "backend/tile/lower/blocks.h"
#include "backend/tile/lower/mapping.h"
#include "ir/graph.h"

// What an attempt may trade for memory. Sizes are bytes a tile.
typedef struct {
    int64_t working_bytes;  // for one task's operands and results; an op that needs more runs in serial phases
    int64_t resident_bytes; // for weights, on average; the rest are streamed from the host whenever they are used
    int64_t pinned_bytes;   // for the weights that stay on their reader's tile; further ones go where there is room
    int max_phases;
    bool streams;     // not all weights can be resident
    bool depth_first; // finish one branch of the graph before starting the next
} Strategy;

typedef struct Ends Ends;

typedef struct {
    const Device *device;
    const Strategy *strategy;
    Assembler *assembler;
    WeightStore *store;
    GError *error; // the first failure; lowering goes on harmlessly to the end of the group

    Mapping **mappings;      // by value id; NULL until needed, and again after the last use
    GPtrArray **views;       // by value id: the Value * of each view of it that has a mapping
    int *input_numbers;      // by value id, for a section's inputs
    Mapping *const *results; // in a body, where the outputs go; otherwise NULL
    GPtrArray *scratch;      // Mapping *, freed after each group

    Ends *ends;

    GHashTable *annotations; // or NULL
    bool fuse;
    int chip;                         // where the current group runs
    int next_tile;                    // on that chip: successive groups take tiles in turn
    int64_t *weight_bytes;            // pinned to each tile
    int64_t *tile_tasks, *chip_tasks; // given to each so far
    int64_t *resident;                // weight bytes on each chip
    GHashTable *homes;                // a set: where each block of weights is stored
    GHashTable *plans;                // Key of a product's shape -> the Dims of its tasks
} Mapper;

// Frees the mapping once the current group is lowered.
static inline Mapping *mapper_keep(Mapper *m, Mapping *mapping) {
    g_ptr_array_add(m->scratch, mapping);
    return mapping;
}

// values.c. These may emit steps, so a group calls them before it begins its own.

Mapping *mapping_of(Mapper *m, Value *value);
// Takes the mapping.
void mapper_define(Mapper *m, const Value *value, Mapping *mapping);
// Forgets a value that is not a view, and all views of it.
void mapper_release(Mapper *m, const Value *value);
const char *tensor_name(const Value *value);
// A view, for the current group. If the pieces cannot follow it, the tensor is first laid out afresh.
Mapping *reshaped(Mapper *m, Mapping *mapping, Dims dims);
Mapping *constant_mapping(Mapper *m, Tensor *tensor, const View *view, const char *name);
// Memory for a value, in compact row-major blocks. Nothing is in it yet.
Mapping *blank_mapping(Mapper *m, const Value *value);
typedef struct {
    const char *name;
    BufferKind kind;
    int chip, inner;
    int slots;             // if not 0, it lasts from beat to beat, with room for so many tensors, slot_stride apart
    bool whole_first_axis; // in every block
    const Mapping *like;   // or NULL: it has the blocks and the tiles of this
} Layout;

// The same, in any of these ways.
Mapping *lay_out(Mapper *m, const Type *type, const Layout *layout);
// Memory for one tensor, beside a mapping that lay_out gave.
Mapping *lay_out_like(Mapper *m, const Mapping *mapping);
int64_t slot_stride(const Mapping *mapping);
Mapping *off_chip_mapping(const Operand *operand, const char *name);
// A value's mapping, with every piece on a tile.
Mapping *on_chip(Mapper *m, Value *value);
void lower_concat(Mapper *m, Node *node);
// Of a body.
void store_result(Mapper *m, const Graph *graph, int output);

// control.c and lower.c

void lower_control_flow(Mapper *m, Node *node);
// Lowers a body on the current chip. It leaves its inputs as they are, except those that its outputs update.
void lower_body(Mapper *outer, Graph *body, Mapping *const *inputs, Mapping *const *results);

// ends.c and collectives.c

void begin_program(Mapper *m, const ChipPlan *plan);
void begin_section(Mapper *m, int index);
// These take the current section's inputs and outputs. The first returns a new mapping.
Mapping *load_source(Mapper *m, const Value *value);
void store_sink(Mapper *m, int output);
// `expired` marks the values that nothing will read again.
void end_turn(Mapper *m, const bool *expired);
void end_section(Mapper *m);
void end_program(Mapper *m);
void ends_free(Ends *ends);

bool is_collective(const Node *node);
void lower_collective(Mapper *m, Node *node);

// exchange.c

// A tile's need for a box of a tensor, and then where it has it.
typedef struct {
    int tile;
    Box box;
    Operand operand;
} Need;

// A tensor, and how its boxes should lie in a tile's memory.
typedef struct {
    Mapping *mapping;
    Dims order;
    bool any_strides; // it is enough that the innermost axis has stride 1 or repeats; otherwise boxes are dense
} Feed;

// Meets the needs, adding to the current exchange whatever is not already in place.
void deliver(Mapper *m, const Feed *feed, Need *needs, int count, BufferKind kind);
// Adds to the current exchange the copies that fill `to`.
void copy_mapping(Mapper *m, Mapping *from, const Mapping *to);
typedef void (*CopyFunction)(Assembler *assembler, const Operand *from, const Operand *to);
void copy_mapping_by(Mapper *m, Mapping *from, const Mapping *to, CopyFunction copy);
// A dense buffer for a box.
Operand allocate_box(Mapper *m, int tile, DType dtype, const Box *box, Dims order, BufferKind kind, const char *name);
// Fills `tiles` with `count` different tiles of the current chip, those with the fewest pinned weights if
// `for_weights`.
void choose_tiles(Mapper *m, int count, bool for_weights, int *tiles);

// Whether a tile has had so many more tasks than the others that their state is a burden on its memory.
bool is_crowded(const Mapper *m, int tile);

// contraction.c and by_regions.c

// Whether a node is a matmul, or a convolution or its gradient, that the matrix unit takes.
bool is_planned_contraction(const Node *node);
void lower_contraction(Mapper *m, const Group *group);
void lower_by_regions(Mapper *m, const Group *group);
// Lowers a node that is not in the graph, on operands that are already mapped.
Mapping *lower_loose_node(Mapper *m, const Node *node, Mapping **inputs, const char *name, const char *origin);

// ---- Softmax, normalisation, scan and sort keep each row on one tile. Where that does not suit, they are taken apart
// into ops that spread.

// Rewrites those whose rows are too long for a tile, or are long and so few that most tiles would wait.
bool split_long_rows(Graph *graph, const Device *device, GError **error);
