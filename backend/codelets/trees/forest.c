// Takes a block of rows at a time, as ordinals with a line for each feature, through every tree. No branch of the
// machine's depends on a row. There are three ways down a tree, which all reach the same leaves:
//
// - A small tree is swept: every branch is tested for a vector of rows, in order, and moves those that stand at it.
// - An oblivious tree needs one test for each level.
// - Below its top, a large one is walked a level at a time, by a list of the rows that have not reached a leaf. Their
//   loads do not wait for each other. A few rows walk many trees at once instead.
//
// Every row adds its leaves in the trees' order.
#include "ir/ops/forest.h"
#include "backend/codelets/codelets.h"

enum {
    GROUP = sizeof(Vec), // of rows in a sweep, each with a byte for the node that it stands at
    MOST_SWEPT = 127,    // branches, so that nodes fit a byte
    TOP_SWEPT = 63,      // of a larger tree: in the level after those, a walk is faster
    BATCH = 4,
    FEW_ROWS = 3,           // which go down the trees one at a time
    MOST_WALKERS = 1024,    // and rows in a block
    SWEPT_BYTES = 20 << 10, // bytes of them in a block: for the first cache, and for the second where trees are large
    WALKED_BYTES = 192 << 10,
};

typedef uint8_t Bytes __attribute__((vector_size(sizeof(Vec))));

typedef struct {
    int64_t block, grain; // rows
    int64_t pitch;        // of the lines of ordinals, and of sums where a leaf has one weight
    int64_t sums_at, sums_bytes;
    int64_t row_stride, target_stride; // of the sums
} Layout;

typedef struct {
    const int32_t (*trees)[TREE_FIELDS];
    const char *branches, *leaves;
    int64_t tree_count, most_branches, most_leaves, width, features, targets;
    bool oblivious;
    Layout layout;
    char *ordinals, *sums;
} Forest;

// Walkers are the rows from `row` on, in one tree; or one row, in the trees from `tree` on.
typedef struct {
    int64_t tree, row;
    int count;
} Walkers;

INLINE int64_t word(const char *words, int64_t index, bool is_f64) {
    return is_f64 ? ((const int64_t *)words)[index] : ((const int32_t *)words)[index];
}

INLINE const char *branches_of(const Forest *f, int64_t tree, bool is_f64) {
    return f->branches + tree * f->most_branches * BRANCH_FIELDS * (is_f64 ? 8 : 4);
}

INLINE bool is_outside(const char *branches, int64_t branch, int64_t ordinal, bool is_f64) {
    return ordinal_is_outside(ordinal, word(branches, branch * BRANCH_FIELDS + BRANCH_SHIFT, is_f64),
                              word(branches, branch * BRANCH_FIELDS + BRANCH_LIMIT, is_f64), is_f64);
}

// Each way down leaves the walkers' nodes in `at`, and returns false if a tree is damaged. A walk goes on from there.

// Those that have not reached a leaf, as far as is known.
typedef struct {
    uint32_t nodes[MOST_WALKERS + BATCH], walkers[MOST_WALKERS + BATCH];
    int64_t count;
} Walking;

INLINE bool is_at_branch(const Forest *f, Walkers w, bool across_trees, const Walking *list, int64_t i) {
    return list->nodes[i] < (uint32_t)f->trees[w.tree + (across_trees ? list->walkers[i] : 0)][TREE_BRANCH_COUNT];
}

// One that is at a leaf reads the root, and stays. The loop that loads is kept short, so that many of its rounds
// overlap.
INLINE bool step_down(const Forest *f, Walkers w, bool across_trees, bool is_f64, Walking *restrict list) {
    const char *ordinals = f->ordinals + w.row * (is_f64 ? 8 : 4), *first_tree = branches_of(f, w.tree, is_f64);
    int64_t count = list->count, tree_bytes = branches_of(f, 1, is_f64) - f->branches;
    uint32_t offsets[MOST_WALKERS], children[MOST_WALKERS];
    for (int64_t i = 0; i < count; i++)
        offsets[i] = list->nodes[i] * BRANCH_FIELDS & -(uint32_t)is_at_branch(f, w, across_trees, list, i);
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) {
        int64_t walker = list->walkers[i];
        const char *branch =
            first_tree + (across_trees ? walker * tree_bytes : 0) + (int64_t)offsets[i] * (is_f64 ? 8 : 4);
        int64_t feature = word(branch, BRANCH_FEATURE, is_f64);
        if ((uint64_t)feature >= (uint64_t)f->features)
            return false;
        uint32_t inside = word(branch, BRANCH_IF_INSIDE, is_f64), outside = word(branch, BRANCH_IF_OUTSIDE, is_f64);
        __asm__("" : "+r"(inside), "+r"(outside)); // with both at hand, the choice is no jump
        int64_t ordinal = word(ordinals, feature * f->layout.pitch + (across_trees ? 0 : walker), is_f64);
        children[i] = is_outside(branch, 0, ordinal, is_f64) ? outside : inside;
    }
    for (int64_t i = 0; i < count; i++)
        list->nodes[i] ^= (list->nodes[i] ^ children[i]) & -(uint32_t)is_at_branch(f, w, across_trees, list, i);
    return true;
}

// A processor may hold a load back until it knows where the stores before it go, and here those depend on the data. So
// this is a pass of its own, which loads a batch before it stores any.
INLINE void drop_arrivals(const Forest *f, Walkers w, bool across_trees, Walking *restrict list,
                          uint32_t *restrict at) {
    int64_t count = list->count, kept = 0;
    for (int64_t i = 0; i < count; i++)
        at[list->walkers[i]] = list->nodes[i];
    for (int64_t i = count; i < count + BATCH; i++) {
        list->nodes[i] = UINT32_MAX;
        list->walkers[i] = 0;
    }
    for (int64_t first = 0; first < count; first += BATCH) {
        uint32_t nodes[BATCH], walkers[BATCH], goes_on[BATCH];
        UNROLL for (int i = 0; i < BATCH; i++) {
            nodes[i] = list->nodes[first + i];
            walkers[i] = list->walkers[first + i];
            goes_on[i] = is_at_branch(f, w, across_trees, list, first + i);
        }
        UNROLL for (int i = 0; i < BATCH; i++) {
            list->nodes[kept] = nodes[i];
            list->walkers[kept] = walkers[i];
            kept += goes_on[i];
        }
    }
    list->count = kept;
}

INLINE bool walk_with(const Forest *f, Walkers w, bool across_trees, bool is_f64, uint32_t *restrict at) {
    enum { STEPS_BETWEEN_DROPS = 2 };
    Walking list;
    for (int i = 0; i < w.count; i++) {
        list.nodes[i] = at[i];
        list.walkers[i] = i;
    }
    list.count = f->most_branches > 0 ? w.count : 0;
    for (int64_t level = 0; list.count > 0 && level < f->most_branches; level += STEPS_BETWEEN_DROPS) {
        for (int step = 0; step < STEPS_BETWEEN_DROPS; step++)
            if (!step_down(f, w, across_trees, is_f64, &list))
                return false;
        drop_arrivals(f, w, across_trees, &list, at);
    }
    return list.count == 0;
}

// These are functions of their own, so that their loops have the registers to themselves.
static __attribute__((noinline)) bool walk_rows(Forest f, Walkers w, bool is_f64, uint32_t *at) {
    return is_f64 ? walk_with(&f, w, false, true, at) : walk_with(&f, w, false, false, at);
}

static __attribute__((noinline)) bool walk_trees(Forest f, Walkers w, bool is_f64, uint32_t *at) {
    return is_f64 ? walk_with(&f, w, true, true, at) : walk_with(&f, w, true, false, at);
}

INLINE bool descend_levels(const Forest *f, Walkers w, bool is_f64, uint32_t *restrict at) {
    const char *branches = branches_of(f, w.tree, is_f64);
    for (int i = 0; i < w.count; i++)
        at[i] = 0;
    for (int64_t level = 0; level < f->trees[w.tree][TREE_BRANCH_COUNT]; level++) {
        int64_t feature = word(branches, level * BRANCH_FIELDS + BRANCH_FEATURE, is_f64);
        if ((uint64_t)feature >= (uint64_t)f->features)
            return false;
        const char *ordinals = f->ordinals + (feature * f->layout.pitch + w.row) * (is_f64 ? 8 : 4);
        for (int i = 0; i < w.count; i++)
            at[i] = 2 * at[i] + is_outside(branches, level, word(ordinals, i, is_f64), is_f64);
    }
    return true;
}

INLINE Bytes choose_bytes(Bytes mask, Bytes if_set, Bytes if_clear) {
#if defined(__AVX2__) && LANES == 8
    return (Bytes)_mm256_blendv_epi8((Native)if_clear, (Native)if_set, (Native)mask);
#else
    return (mask & if_set) | (~mask & if_clear);
#endif
}

// Byte j of lane i is for row j * LANES + i.
INLINE Bytes outside_mask(const float *ordinals, UVec shift, IVec limit) {
    Bytes masks[4], even = (Bytes)((UVec){0} + 0xff00ff), low = (Bytes)((UVec){0} + 0xffff);
    UNROLL for (int64_t j = 0; j < 4; j++) masks[j] = (Bytes)((IVec)((UVec)load(ordinals + j * LANES) + shift) > limit);
    return choose_bytes(even, choose_bytes(low, masks[0], masks[2]), choose_bytes(low, masks[1], masks[3]));
}

// Where only the top of a tree is swept, a row whose next node does not fit a byte stays, for the walk to move.
INLINE Bytes child_bytes(const int32_t *child, bool only_top, Bytes here) {
    Bytes bytes = (Bytes){0} + (uint8_t)*child;
    return only_top ? choose_bytes((Bytes)((IVec)splat_bits(child) > UINT8_MAX), here, bytes) : bytes;
}

INLINE bool sweep_groups(const Forest *f, int64_t tree, bool only_top, int64_t row, int groups, uint32_t *at) {
    const int32_t *branch = (const int32_t *)branches_of(f, tree, false);
    const int32_t *end = branch + (int64_t)(only_top ? TOP_SWEPT : f->trees[tree][TREE_BRANCH_COUNT]) * BRANCH_FIELDS;
    Bytes nodes[2] = {0}, here = {0};
    for (; branch < end; branch += BRANCH_FIELDS, here += 1) {
        if ((uint64_t)branch[BRANCH_FEATURE] >= (uint64_t)f->features)
            return false;
        const float *ordinals = (const float *)f->ordinals + branch[BRANCH_FEATURE] * f->layout.pitch + row;
        UVec shift = (UVec)splat_bits(branch + BRANCH_SHIFT);
        IVec limit = (IVec)splat_bits(branch + BRANCH_LIMIT);
        Bytes inside = child_bytes(branch + BRANCH_IF_INSIDE, only_top, here);
        Bytes outside = child_bytes(branch + BRANCH_IF_OUTSIDE, only_top, here);
        UNROLL for (int64_t g = 0; g < groups; g++) {
            Bytes child = choose_bytes(outside_mask(ordinals + g * GROUP, shift, limit), outside, inside);
            nodes[g] = choose_bytes((Bytes)(nodes[g] == here), child, nodes[g]);
        }
    }
    UNROLL for (int64_t j = 0; j < 4 * (int64_t)groups; j++)
        store((float *)at + row + j * LANES, (Vec)((UVec)nodes[j / 4] >> (j % 4 * 8) & 0xff));
    return true;
}

INLINE bool sweep(const Forest *f, Walkers w, bool only_top, uint32_t *at) {
    for (int64_t row = 0; row < w.count; row += 2 * (int64_t)GROUP)
        if (!(w.count - row > GROUP ? sweep_groups(f, w.tree, only_top, row, 2, at)
                                    : sweep_groups(f, w.tree, only_top, row, 1, at)))
            return false;
    return true;
}

INLINE bool descend(const Forest *f, Walkers w, bool is_f64, uint32_t *at) {
    if (f->oblivious)
        return descend_levels(f, w, is_f64, at);
    if (is_f64) {
        memset(at, 0, w.count * sizeof *at);
        return walk_rows(*f, w, true, at);
    }
    if (f->trees[w.tree][TREE_BRANCH_COUNT] <= MOST_SWEPT)
        return sweep(f, w, false, at);
    return sweep(f, w, true, at) && walk_rows(*f, w, false, at);
}

INLINE void add_weights(char *restrict sums, const char *restrict weights, int64_t count, bool is_f64) {
    for (int64_t i = 0; i < count; i += is_f64 || count == 1 ? 1 : LANES)
        if (is_f64)
            ((double *)sums)[i] += ((const double *)weights)[i];
        else if (count == 1)
            *(float *)sums += *(const float *)weights;
        else
            store((float *)sums + i, load((float *)sums + i) + load_some((const float *)weights + i, count - i));
}

// The walkers are in one tree.
INLINE bool add_leaves(const Forest *f, Walkers w, const uint32_t *at, int64_t width, bool is_f64) {
    int64_t size = is_f64 ? 8 : 4, row_stride = width == 1 ? 1 : f->layout.row_stride;
    uint32_t first_leaf = f->oblivious ? 0 : f->trees[w.tree][TREE_BRANCH_COUNT];
    uint64_t most_leaves = f->most_leaves;
    const char *leaves = f->leaves + w.tree * f->most_leaves * width * size;
    char *sums = f->sums + (f->trees[w.tree][TREE_FIRST_TARGET] * f->layout.target_stride + w.row * row_stride) * size;
    uint32_t highest = 0;
    for (int64_t i = 0; i < w.count; i++)
        highest = MAX(highest, at[i] - first_leaf);
    if (highest >= most_leaves)
        return false;
    for (int64_t i = 0; i < w.count; i++)
        add_weights(sums + i * row_stride * size, leaves + (at[i] - first_leaf) * width * size, width, is_f64);
    return true;
}

INLINE bool add_any_leaves(const Forest *f, Walkers w, const uint32_t *at, bool is_f64) {
    return f->width == 1 ? add_leaves(f, w, at, 1, is_f64) : add_leaves(f, w, at, f->width, is_f64);
}

INLINE bool run_row(const Forest *f, int64_t row, bool is_f64) {
    uint32_t at[MOST_WALKERS];
    for (int64_t first = 0; first < f->tree_count; first += MOST_WALKERS) {
        int count = (int)MIN(f->tree_count - first, MOST_WALKERS);
        memset(at, 0, count * sizeof *at);
        if (!f->oblivious && !walk_trees(*f, (Walkers){first, row, count}, is_f64, at))
            return false;
        for (int i = 0; i < count; i++) {
            Walkers one = {first + i, row, 1};
            if ((f->oblivious && !descend_levels(f, one, is_f64, at + i)) || !add_any_leaves(f, one, at + i, is_f64))
                return false;
        }
    }
    return true;
}

INLINE bool run_rows(const Forest *f, int rows, bool is_f64) {
    uint32_t at[MOST_WALKERS];
    for (Walkers w = {0, 0, rows}; w.tree < f->tree_count; w.tree++)
        if (!descend(f, w, is_f64, at) || !add_any_leaves(f, w, at, is_f64))
            return false;
    return true;
}

INLINE bool run_block_of(const Forest *f, int rows, bool is_f64) {
    char *ordinals = f->ordinals;
    for (int64_t i = 0, count = f->features * f->layout.pitch; i < count; i++)
        if (is_f64)
            ((int64_t *)ordinals)[i] = ordinal_of_f64(((int64_t *)ordinals)[i]);
        else
            ((int32_t *)ordinals)[i] = ordinal_of_f32(((int32_t *)ordinals)[i]);
    memset(f->sums, 0, f->layout.sums_bytes);
    if (rows > FEW_ROWS)
        return run_rows(f, rows, is_f64);
    bool sound = true;
    for (int row = 0; row < rows; row++)
        sound &= run_row(f, row, is_f64);
    return sound;
}

// The copy lets the compiler see that no store changes the tables' sizes.
static bool run_block(Forest f, int rows, bool is_f64) {
    return is_f64 ? run_block_of(&f, rows, true) : run_block_of(&f, rows, false);
}

static bool trees_are_in_range(const Forest *f) {
    uint32_t most_branches = f->most_branches, last_target = MIN(f->targets - f->width, INT32_MAX), wild = 0;
    for (int64_t tree = 0; tree < f->tree_count; tree++)
        wild |= ((uint32_t)f->trees[tree][TREE_BRANCH_COUNT] > most_branches) |
                ((uint32_t)f->trees[tree][TREE_FIRST_TARGET] > last_target);
    return !wild;
}

static View rows_of(const View *whole, char *data, int64_t first, int64_t count) {
    View view = *whole;
    view.type.dims[0] = count;
    view.data = data + first * view.strides[0] * dtype_size(view.type.dtype);
    return view;
}

static void run_forest(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const View *views = prepared->kernel->operands, *y = kernel_result(prepared->kernel);
    const Layout *layout = prepared->state;
    const int64_t *leaves = views[FOREST_LEAVES].type.dims;
    Forest f = {.trees = (const void *)operands[FOREST_TREES],
                .branches = operands[FOREST_BRANCHES],
                .leaves = operands[FOREST_LEAVES],
                .tree_count = leaves[0],
                .most_branches = views[FOREST_BRANCHES].type.dims[1],
                .most_leaves = leaves[1],
                .width = leaves[2],
                .features = views[FOREST_X].type.dims[1],
                .targets = y->type.dims[1],
                .oblivious = ((const ForestAttrs *)prepared->kernel->op.attrs)->oblivious,
                .layout = *layout,
                .ordinals = worker->scratch,
                .sums = (char *)worker->scratch + layout->sums_at};
    Range grains = range_of_part(ceil_div(y->type.dims[0], layout->grain), prepared->parts, part);
    int64_t end = MIN(grains.end * layout->grain, y->type.dims[0]);
    bool sound = trees_are_in_range(&f);
    for (int64_t first = grains.begin * layout->grain; sound && first < end; first += layout->block) {
        int rows = (int)MIN(end - first, layout->block);
        View x = rows_of(&views[FOREST_X], operands[FOREST_X], first, rows);
        View results = rows_of(y, operands[FOREST_LEAVES + 1], first, rows);
        copy_strided(&(View){x.type, {1, layout->pitch}, f.ordinals}, &x);
        sound = run_block(f, rows, y->type.dtype == DT_F64);
        copy_strided(&results, &(View){results.type, {layout->row_stride, layout->target_stride}, f.sums});
    }
    if (!sound && !worker->error)
        fail_for_damaged_tree(&worker->error);
}

static bool prepare_forest(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    enum { STEP_CYCLES = 3, CACHE_LINE = 64 };
    const ForestAttrs *forest = kernel->op.attrs;
    const Type *x = &kernel->operands[FOREST_X].type, *leaves = &kernel->operands[FOREST_LEAVES].type;
    for (int i = FOREST_TREES; i <= FOREST_LEAVES; i++)
        if (!view_is_dense(&kernel->operands[i]))
            return false;
    if (forest->combine != OP_ADD)
        return false;
    int64_t rows = x->dims[0], size = dtype_size(x->dtype), branches = kernel->operands[FOREST_BRANCHES].type.dims[1];
    bool is_large = branches > MOST_SWEPT;
    Layout layout = {.grain = rows <= FEW_ROWS ? 1 : GROUP};
    double tree_cycles = (is_large || rows <= FEW_ROWS ? STEP_CYCLES : 1) * (double)(g_bit_storage(branches) + 1);
    // Each part reads all the trees.
    prepared->parts = parts_for(MIN(ceil_div(rows, layout.grain), MAX(threads, rows / MOST_WALKERS)),
                                (double)rows * ((double)leaves->dims[0] * tree_cycles + (double)x->dims[1]), threads);

    int64_t fitting = (is_large ? WALKED_BYTES : SWEPT_BYTES) / (MAX(x->dims[1], 1) * size);
    int64_t of_part = ceil_div(ceil_div(rows, layout.grain), prepared->parts) * layout.grain;
    layout.block = MIN(of_part, round_up(CLAMP(fitting, 1, MOST_WALKERS), 2 * (int64_t)GROUP));
    // Lines that are a power of two apart would compete for the cache's sets.
    layout.pitch = rows <= FEW_ROWS ? layout.block : layout.block + CACHE_LINE / size;
    layout.row_stride = leaves->dims[2] == 1 ? 1 : round_up(forest->targets, LANES);
    layout.target_stride = leaves->dims[2] == 1 ? layout.block : 1;
    layout.sums_at = round_up(x->dims[1] * layout.pitch * size, CACHE_LINE);
    layout.sums_bytes = layout.block * MAX(layout.row_stride, forest->targets) * size;
    prepared->scratch_bytes = layout.sums_at + layout.sums_bytes;
    prepared->state = g_memdup2(&layout, sizeof layout);
    prepared->run = run_forest;
    return true;
}

const Codelet ISA(forest_codelet) = {"forest", &forest_primitive, prepare_forest};
