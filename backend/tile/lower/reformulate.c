#include "backend/tile/lower/reformulate.h"

#include "backend/fused/overlap_add.h"
#include "backend/tile/cost/cycles.h"
#include "backend/tile/lower/mapper.h"
#include "ir/ops.h"

enum { SHORTEST_CUT = 16 }; // elements: a tile that cannot hold so many holds nothing useful

// The rest of a tile is for whatever else is live.
static bool crowds_a_tile(const Device *device, int64_t elements, int64_t bytes_each) {
    return elements >= SHORTEST_CUT && elements > device->bytes_per_tile / 2 / bytes_each;
}

// ---- Running products and sorts

static bool scan_is_too_long(const Node *node, const Device *device) {
    int64_t length = dim_of(node->outputs, (int)((const ScanAttrs *)node->op.attrs)->axis);
    return crowds_a_tile(device, length, 2 * (int64_t)dtype_size(dtype_of(node->outputs)));
}

static Value *split_scan(Builder *b, const Node *node, G_GNUC_UNUSED const Device *device) {
    return scan_in_halves(b, node);
}

// Merging is so much slower that a row and its order may take more of a tile than others do.
static bool sort_is_too_long(const Node *node, const Device *device) {
    const SortAttrs *sort = node->op.attrs;
    int64_t length = dim_of(node->inputs[0], (int)sort->axis);
    int64_t bytes = length * dtype_size(dtype_of(node->inputs[0])) + sort->count * dtype_size(DT_I64);
    return length >= SHORTEST_CUT && bytes > device->bytes_per_tile * 2 / 3;
}

static Value *split_sort(Builder *b, const Node *node, const Device *device) {
    enum { BYTES_AN_ELEMENT = 128 }; // two runs' keys, places and orders, each as received and as written
    return sort_by_merging(b, node, MAX(device->bytes_per_tile / BYTES_AN_ELEMENT, 2));
}

// ---- Pools

// The elements under one window, less the axis along which its terms can be shared among tiles.
static int64_t least_elements(const Node *node, bool by_terms) {
    const Window *window = &((const PoolAttrs *)node->op.attrs)->window;
    int64_t elements = 1;
    for (int axis = 0; axis < window->kernel.count; axis++)
        if (by_terms && window->kernel.at[axis] == node_terms(node).count)
            by_terms = false;
        else
            elements *=
                MIN((window->kernel.at[axis] - 1) * window->dilations.at[axis] + 1, dim_of(node->inputs[0], 2 + axis));
    return elements;
}

// Whether it is an average, or a sum whose parts would be rounded.
static bool needs_wide_sum(const Node *node) {
    PoolKind kind = ((const PoolAttrs *)node->op.attrs)->kind;
    DType dtype = dtype_of(node->outputs);
    return kind == POOL_SUM ? dtype_is_float(dtype) && dtype_size(dtype) < 4 : kind != POOL_MAX && kind != POOL_ARGMAX;
}

static bool window_is_too_wide(const Node *node, const Device *device) {
    enum { WORTH_SHARING_CYCLES = 6000 }; // for one tile to receive a vector of windows, while most others wait
    int64_t size = dtype_size(dtype_of(node->inputs[0])), elements = least_elements(node, !needs_wide_sum(node));
    int64_t lanes = MIN(dim_of(node->outputs, 1), VECTOR_GRAIN);
    bool is_slow = needs_wide_sum(node) && count_of(node->outputs) / lanes < device->tiles / 4 &&
                   receive_cycles(device, elements * lanes * size, 1) > WORTH_SHARING_CYCLES;
    return is_slow || crowds_a_tile(device, elements, size);
}

static Value *split_window(Builder *b, const Node *node, G_GNUC_UNUSED const Device *device) {
    return needs_wide_sum(node) ? pool_as_wide_sum(b, node) : pool_in_halves(b, node);
}

// ---- Transposed convolutions. As a convolution, one multiplies every tap at every position of the image, although
// most miss the windows if those are wide and few, and fills few columns if the image has few channels. As a matmul
// that gives each tap's term, and an overlap-add, it wastes nothing, but moves all those terms.

// On all tiles together, for products that each tile has a share of the rows of.
static double spread_cycles(const Device *device, MatrixWork work) {
    enum { TYPICAL_ROWS = 96 };
    double shares = (double)ceil_div(work.rows, TYPICAL_ROWS);
    work.rows = MIN(work.rows, TYPICAL_ROWS);
    return shares * matrix_cycles(device, &work);
}

static bool prefers_overlap_add(const Node *node, const Device *device) {
    enum { FURTHER_STEPS = 3, TERM_CYCLES = 3 }; // a term is received, with those around it, and added
    if (!is_planned_contraction(node))
        return false;
    const ConvAttrs *conv = node->op.attrs;
    const Window *window = &conv->window;
    const Value *y = node->inputs[0];
    int64_t positions = dim_of(y, 0), windows = count_of(y) / dim_of(y, 1), taps = dims_product(window->kernel);
    int64_t least_terms = 1; // the box of them that one position reads
    for (int axis = 0; axis < window->kernel.count; axis++) {
        int64_t kernel = window->kernel.at[axis], stride = window->strides.at[axis];
        int64_t covering = MIN(ceil_div((kernel - 1) * window->dilations.at[axis] + 1, stride), dim_of(y, 2 + axis));
        positions *= ceil_div(window->size.at[axis], stride);
        least_terms = MIN(least_terms * MIN(covering * MIN((covering - 1) * stride + 1, kernel), INT32_MAX), INT32_MAX);
    }
    int64_t depth = dim_of(y, 1) / conv->groups, channels = dim_of(node->inputs[1], 1);
    double terms = (double)windows * (double)taps * (double)dim_of(node->outputs, 1);
    if (least_terms * dtype_size(DT_F32) > device->bytes_per_tile / 16 ||
        terms * dtype_size(DT_F32) > (double)(device->tiles * device->bytes_per_tile) / 8)
        return false;
    MatrixMode mode = matrix_mode(device, dtype_of(y), device->half_partials, false);
    double direct = depth == 1 && channels == 1
                        ? depthwise_cycles(device, dtype_of(y), positions, taps, conv->groups)
                        : spread_cycles(device, (MatrixWork){mode, conv->groups, positions, taps, depth, channels, 1});
    double by_terms = spread_cycles(device, (MatrixWork){mode, conv->groups, windows, 1, depth, channels * taps, 1}) +
                      TERM_CYCLES * terms + FURTHER_STEPS * exchange_start_cycles(device) * device->tiles;
    return by_terms < direct;
}

static Value *as_overlap_add(Builder *b, const Node *node, G_GNUC_UNUSED const Device *device) {
    const ConvAttrs *conv = node->op.attrs;
    Value *y = node->inputs[0], *w = node->inputs[1];
    Dims windows = type_spatial_dims(&y->type), ones = dims_filled(windows.count, 1),
         zeros = dims_filled(windows.count, 0);
    int64_t depth = dim_of(w, 0) / conv->groups;
    Value *columns = build_transpose(b, build_reshape(b, w, DIMS(conv->groups, depth, -1)), DIMS(0, 2, 1));
    ConvAttrs pointwise = {{ones, ones, ones, zeros, zeros, windows}, conv->groups, dtype_of(y) == DT_F16};
    Value *terms =
        BUILD(b, &conv_primitive, &pointwise, y, build_reshape(b, columns, dims_join(b, DIMS(-1, depth), ones)));
    Dims planes = dims_range(dims_of(node->outputs), 0, 2);
    OverlapAddAttrs attrs = {conv->window, dtype_of(node->outputs)};
    return BUILD(b, &overlap_add_primitive, &attrs,
                 build_reshape(b, terms, dims_join(b, dims_join(b, planes, conv->window.kernel), windows)));
}

// ---- The sweep

typedef struct {
    const Primitive *primitive;
    bool (*applies)(const Node *node, const Device *device);
    Value *(*build)(Builder *b, const Node *node, const Device *device);
} Reformulation;

static const Reformulation reformulations[] = {
    {&scan_primitive, scan_is_too_long, split_scan},
    {&sort_primitive, sort_is_too_long, split_sort},
    {&pool_primitive, window_is_too_wide, split_window},
    {&conv_transpose_primitive, prefers_overlap_add, as_overlap_add},
};

static const Reformulation *reformulation_of(const Node *node, const Device *device) {
    for (const Reformulation *r = reformulations; r < reformulations + G_N_ELEMENTS(reformulations); r++)
        if (r->primitive == node->op.primitive && count_of(node->outputs) > 0 && r->applies(node, device))
            return r;
    return NULL;
}

static Value *reformulate(Builder *b, Node *node, void *device) {
    const Reformulation *r = reformulation_of(node, device);
    return r ? r->build(b, node, device) : NULL;
}

static bool any_applies(const Graph *graph, const Device *device) {
    FOR_EACH_NODE (node, graph)
        if (reformulation_of(node, device))
            return true;
    return false;
}

// Halves may still be too large, and are halved again.
bool reformulate_for_tiles(Graph *graph, const Device *device, GError **error) {
    while (any_applies(graph, device))
        if (!graph_rewrite(graph, reformulate, (void *)device, 0, error))
            return false;
    return true;
}
