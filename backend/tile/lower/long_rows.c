// Decomposes the nodes whose rows are too long for one tile, or too few to keep the tiles busy.
#include "backend/tile/lower/mapper.h"

#include "backend/tile/cost/cycles.h"
#include "backend/tile/lower/reformulate.h"
#include "ir/builder.h"

enum {
    SHORTEST_ROW = 16,
    ROWS_A_TILE = 3,     // room for a row, its result, and whatever else is live
    SPLIT_WORK = 3,      // the parts read and move each element about so many times as often as the whole
    SPLIT_CYCLES = 6000, // and their dozen or so further steps cost this much
};

static bool has_long_rows(const Node *node, const Device *device) {
    int axis = node->op.primitive->row_axis ? node->op.primitive->row_axis(node) : -1;
    if (axis < 0 || count_of(node->outputs) == 0)
        return false;
    if (!node->op.primitive->reads) // no region of it can be computed apart
        return true;
    const Value *x = node->inputs[0];
    View row = {type_make(dtype_of(x), dims_filled(rank_of(x), 1))};
    row.type.dims[axis] = dim_of(x, axis);
    int64_t bytes = type_bytes(&row.type), rows = count_of(x) / dim_of(x, axis);
    Kernel kernel = {node->op, (View[]){row, row, row, row}};
    double cycles = receive_cycles(device, bytes, 1) + vertex_cycles(device, &kernel);
    return dim_of(x, axis) >= SHORTEST_ROW &&
           (ROWS_A_TILE * bytes > device->bytes_per_tile ||
            SPLIT_CYCLES + SPLIT_WORK * cycles * (double)rows / device->tiles < cycles);
}

static Value *split_node(Builder *b, Node *node, void *device) {
    return has_long_rows(node, device) ? node->op.primitive->decompose(b, node) : NULL;
}

static bool any_long_rows(const Graph *graph, const Device *device) {
    FOR_EACH_NODE (node, graph)
        if (has_long_rows(node, device))
            return true;
    return false;
}

// Runs may still be long, but each sweep shortens them by a quarter or more.
bool split_long_rows(Graph *graph, const Device *device, GError **error) {
    while (any_long_rows(graph, device))
        if (!graph_rewrite(graph, split_node, (void *)device, 0, error))
            return false;
    return reformulate_for_tiles(graph, device, error); // for what has no decomposition, or is still too large
}
