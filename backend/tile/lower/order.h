// The order in which groups are lowered, and what may be forgotten or overwritten when.
#pragma once

#include "backend/fused/fusion.h"
#include "backend/target.h"

typedef struct {
    Group group; // a copy, whose `overwrites` stands only if it is safe in this order

    GPtrArray *outputs; // the numbers of the graph outputs that are complete after it, or NULL
    GPtrArray *dying;   // Value *, not views, that nothing later reads; or NULL
} Turn;

typedef struct {
    GArray *turns;               // Turn. A lazy group has one only if it is a graph output.
    int64_t weight_bytes;        // of the constants that it reads
    const Value *largest_tensor; // or NULL
    // The most that the chip holds between two turns, whatever the plan; and the turn after which it does.
    int64_t peak_bytes;
    int peak_turn;
} GroupOrder;

static inline int64_t largest_tensor_bytes(const GroupOrder *schedule) {
    return schedule->largest_tensor ? type_bytes(&schedule->largest_tensor->type) : 0;
}

// Views, inputs and constants emit nothing of their own: they are worked out when something reads them.
bool group_is_lazy(const Group *group);

// `groups` is what fusion gave. `pinned` marks, by id, the values that must not be overwritten; it may be NULL.
void group_order_init(GroupOrder *schedule, const Graph *graph, Group *const *groups, const bool *pinned,
                      bool depth_first);
void group_order_clear(GroupOrder *schedule);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GroupOrder, group_order_clear)

// narrow_weights.c: widens narrow weights in steps of the program, just ahead of their readers. `changed` says whether
// there were any. Folding the graph undoes it.
bool keep_weights_narrow(Graph *graph, bool *changed, GError **error);

// Maps every node onto tiles, in that order.
Program *lower_for_tiles(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                         GError **error);
