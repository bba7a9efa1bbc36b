// Turns each test into a range of ordinals, numbers each tree's nodes with parents first, and lays the trees out as the
// forest primitive's tables. Branches may share a child, as LightGBM's categories and sets of members make them.
#include "ir/ops/forest.h"
#include "frontend/ops/ml/ml.h"

#include <stdlib.h>

enum {
    MAX_TREE_NODES = 1 << 28,
    SPARE_BYTES = 1 << 20, // of padding, that a table may have however small it is
    SPARSE_FEATURES = 4,   // where fewer than one in so many are read, those are picked out first
};

LinkedTrees linked_trees_new(Builder *b, DType dtype, int64_t nodes, int64_t members, int64_t votes) {
    build_require(b, nodes + members + votes <= MAX_TREE_NODES, "the trees have more than the limit of %d nodes",
                  MAX_TREE_NODES);
    return (LinkedTrees){.b = b,
                         .dtype = dtype,
                         .nodes = build_alloc(b, 2 * nodes + members, sizeof(TreeNode)),
                         .votes = build_alloc(b, votes + 1, sizeof(Vote)),
                         .node_count = (int32_t)nodes,
                         .combine = OP_ADD};
}

const char *tree_node_name(const LinkedTrees *trees, int64_t listed) {
    Graph *graph = trees->b->graph;
    return trees->node_ids ? graph_printf(graph, "node %" PRId64 " of tree %" PRId64, trees->node_ids[listed],
                                          trees->tree_ids[listed])
                           : graph_printf(graph, "node %" PRId64, listed);
}

void add_vote(LinkedTrees *trees, int32_t leaf, int64_t target, double weight) {
    build_require(trees->b, target >= 0 && target < trees->targets,
                  "a leaf votes for class or target %" PRId64 ", which is out of range: there are %" PRId64, target,
                  trees->targets);
    trees->votes[++trees->vote_count] = (Vote){(int32_t)target, trees->nodes[leaf].last_vote, weight};
    trees->nodes[leaf].last_vote = trees->vote_count;
}

// ---- Tests

typedef struct {
    int64_t low, high; // both included; empty if high < low
} OrdinalRange;

// The ordinals of the features for which a comparison holds. The threshold may have more digits than they do.
static OrdinalRange ordinals_where(DType dtype, NodeMode mode, double threshold) {
    if (isnan(threshold))
        return (OrdinalRange){1, 0};
    double rounded = dtype == DT_F32 ? (double)(float)threshold : threshold;
    int64_t ordinal = ordinal_of_number(dtype, rounded), infinity = ordinal_of_number(dtype, INFINITY);
    int64_t lower = ordinal - (rounded > threshold), upper = ordinal + (rounded < threshold);
    switch (mode) {
    case IS_LEQ: return (OrdinalRange){-infinity, lower};
    case IS_LT: return (OrdinalRange){-infinity, upper - 1};
    case IS_GTE: return (OrdinalRange){upper, infinity};
    case IS_GT: return (OrdinalRange){lower + 1, infinity};
    default: return (OrdinalRange){upper, lower};
    }
}

static void set_range(LinkedTrees *trees, int32_t node, OrdinalRange range, int32_t inside, int32_t outside) {
    uint64_t lowest = trees->dtype == DT_F32 ? (uint64_t)INT32_MIN : (uint64_t)INT64_MIN;
    bool empty = range.high < range.low; // so everything is inside its opposite
    TreeNode *branch = &trees->nodes[node];
    branch->children[empty] = inside;
    branch->children[!empty] = outside;
    branch->shift = (int64_t)(lowest - (uint64_t)range.low);
    branch->limit = (int64_t)(empty ? ~lowest : lowest + (uint64_t)range.high - (uint64_t)range.low);
}

// Another branch on the same feature.
static int32_t sibling_of(LinkedTrees *trees, int32_t node) {
    trees->nodes[trees->node_count] = trees->nodes[node];
    return trees->node_count++;
}

// No range holds a NaN, so where a missing value passes the test, the range is of those that fail it.
void set_split(LinkedTrees *trees, int32_t node, Split s) {
    static const NodeMode opposites[] = {[IS_LEQ] = IS_GT, [IS_LT] = IS_GTE, [IS_GTE] = IS_LT, [IS_GT] = IS_LEQ};
    build_require(trees->b, s.feature >= 0 && s.feature < INT32_MAX,
                  "%s reads feature %" PRId64 ", which is out of range", tree_node_name(trees, node), s.feature);
    trees->nodes[node] = (TreeNode){.is_branch = true, .feature = (int32_t)s.feature, .listed = node};
    double threshold = s.values.count ? s.values.at[0] : NAN;
    bool flips = s.mode == IS_NEQ || (s.missing_is_true && s.mode < IS_EQ && !isnan(threshold));
    if (flips) {
        NodeMode opposite = s.mode == IS_NEQ ? IS_EQ : opposites[s.mode];
        set_range(trees, node, ordinals_where(trees->dtype, opposite, threshold), s.if_false, s.if_true);
        return;
    }
    if (s.missing_is_true) {
        int32_t present = sibling_of(trees, node);
        set_range(trees, node, ordinals_where(trees->dtype, IS_LEQ, INFINITY), present, s.if_true);
        node = present;
    }
    for (int64_t i = 1; i < s.values.count; i++) {
        int32_t next = sibling_of(trees, node);
        set_range(trees, node, ordinals_where(trees->dtype, IS_EQ, s.values.at[i]), s.if_true, next);
        node = next;
    }
    set_range(trees, node, ordinals_where(trees->dtype, s.mode, threshold), s.if_true, s.if_false);
}

// ---- The order of a tree's nodes

typedef struct {
    int32_t *nodes; // the branches and then the leaves, as the tables have them
    int32_t branches, leaves;
    int32_t position, first_target;
    bool is_wide; // it votes for more than one target
} Tree;

typedef struct {
    const LinkedTrees *linked;
    Builder *b;
    int32_t *marks; // by node: twice the number of the last tree to reach it, plus 1 once it is left
    int32_t *stack, *finished, *level_starts; // of one tree
    int32_t *numbers;                         // by node, in the tree that is being laid out
    int32_t *columns;                         // by feature, or NULL if those are the columns
    const TreeNode *last_reader;              // of the highest feature
} Packer;

static void note_votes(const LinkedTrees *linked, const TreeNode *leaf, Tree *tree) {
    for (int32_t i = leaf->last_vote; i; i = linked->votes[i].earlier) {
        tree->is_wide |= tree->first_target >= 0 && tree->first_target != linked->votes[i].target;
        tree->first_target = linked->votes[i].target;
    }
}

// Depth first: a node is finished after its children, so the reverse of that order has parents first.
static int32_t finish_nodes(Packer *p, int32_t position) {
    const TreeNode *nodes = p->linked->nodes;
    int32_t entered = 2 * (position + 1), depth = 0, count = 0;
    p->marks[p->stack[depth++] = p->linked->roots[position]] = entered;
    while (depth > 0) {
        const TreeNode *node = &nodes[p->stack[depth - 1]];
        int32_t unseen = -1;
        for (int side = 0; node->is_branch && side < 2; side++) {
            int32_t child = node->children[side];
            build_require(p->b, p->marks[child] != entered, "the branches form a cycle: %s leads back to %s",
                          tree_node_name(p->linked, node->listed), tree_node_name(p->linked, nodes[child].listed));
            unseen = p->marks[child] < entered ? child : unseen;
        }
        if (unseen >= 0)
            p->marks[p->stack[depth++] = unseen] = entered;
        else
            p->marks[p->finished[count++] = p->stack[--depth]] = entered + 1;
    }
    return count;
}

// Sorts the finished nodes by their longest way from the root. That keeps parents first, and puts the nodes that most
// rows pass at the start.
static const int32_t *by_levels(Packer *p, int32_t count) {
    int32_t *levels = p->numbers, *starts = p->level_starts, *sorted = p->stack;
    for (int32_t i = 0; i < count; i++)
        levels[p->finished[i]] = starts[i + 1] = 0;
    for (int32_t i = count; i-- > 0;) {
        const TreeNode *node = &p->linked->nodes[p->finished[i]];
        int32_t level = levels[p->finished[i]];
        starts[level + 1]++;
        for (int side = 0; node->is_branch && side < 2; side++)
            levels[node->children[side]] = MAX(levels[node->children[side]], level + 1);
    }
    starts[0] = 0;
    for (int32_t level = 1; level < count; level++)
        starts[level] += starts[level - 1];
    for (int32_t i = count; i-- > 0;)
        sorted[starts[levels[p->finished[i]]]++] = p->finished[i];
    return sorted;
}

static Tree ordered_tree(Packer *p, int32_t position) {
    int32_t count = finish_nodes(p, position);
    const int32_t *sorted = by_levels(p, count);
    Tree tree = {build_alloc(p->b, count, sizeof(int32_t)), .position = position, .first_target = -1};
    for (int32_t i = 0; i < count; i++) {
        const TreeNode *node = &p->linked->nodes[sorted[i]];
        tree.nodes[node->is_branch ? tree.branches++ : count - ++tree.leaves] = sorted[i];
        if (!node->is_branch)
            note_votes(p->linked, node, &tree);
        else if (!p->last_reader || node->feature > p->last_reader->feature)
            p->last_reader = node;
    }
    tree.first_target = tree.is_wide ? 0 : MAX(tree.first_target, 0);
    return tree;
}

static bool same_test(const TreeNode *a, const TreeNode *b) {
    return a->is_branch == b->is_branch &&
           (!a->is_branch || (a->feature == b->feature && a->shift == b->shift && a->limit == b->limit));
}

// If all of each level makes one test, gives the tree as a branch for each level, and then the leaves by their bits.
static bool as_oblivious(const Packer *p, const Tree *tree, Tree *levels) {
    const TreeNode *nodes = p->linked->nodes;
    int32_t depth = (int32_t)g_bit_storage(tree->leaves) - 1;
    if (tree->leaves != 1 << depth || tree->branches != tree->leaves - 1)
        return false;
    *levels = *tree;
    levels->branches = depth;
    levels->nodes = build_alloc(p->b, depth + tree->leaves, sizeof(int32_t));
    int32_t *level = levels->nodes + depth;
    level[0] = tree->nodes[0];
    for (int32_t i = 0; i <= depth; i++) {
        int32_t first = levels->nodes[i] = level[0];
        for (int64_t j = 1 << i; j-- > 0;) {
            const TreeNode *node = &nodes[level[j]];
            if (node->is_branch != (i < depth) || !same_test(node, &nodes[first]))
                return false;
            for (int side = 0; node->is_branch && side < 2; side++)
                level[2 * j + side] = node->children[side];
        }
    }
    return true;
}

// ---- Tables

typedef struct {
    Tensor *trees, *branches, *leaves;
} Tables;

struct PackedForest {
    ForestAttrs attrs;
    Tables *tables;
    int table_count;
    int64_t features; // one more than the highest that is read
    const char *last_reader;
    Tensor *columns; // the features that are read, or NULL to take them all
};

static void store_branches(const Packer *p, const Tree *tree, bool oblivious, Tensor *table, int64_t row) {
    for (int32_t i = 0; i < tree->branches + tree->leaves; i++)
        p->numbers[tree->nodes[i]] = i;
    for (int32_t i = 0; i < tree->branches; i++) {
        const TreeNode *node = &p->linked->nodes[tree->nodes[i]];
        int64_t fields[BRANCH_FIELDS] = {p->columns ? p->columns[node->feature] : node->feature, node->shift,
                                         node->limit};
        for (int side = 0; !oblivious && side < 2; side++)
            fields[BRANCH_IF_INSIDE + side] = p->numbers[node->children[side]];
        for (int64_t field = 0, at = (row * table->type.dims[1] + i) * BRANCH_FIELDS; field < BRANCH_FIELDS; field++)
            if (table->type.dtype == DT_I32)
                ((int32_t *)table->data)[at + field] = (int32_t)fields[field];
            else
                ((int64_t *)table->data)[at + field] = fields[field];
    }
}

static void store_leaves(const LinkedTrees *linked, const Tree *tree, Tensor *table, int64_t row) {
    int64_t width = table->type.dims[2];
    for (int32_t leaf = 0; leaf < tree->leaves; leaf++) {
        int64_t first = (row * table->type.dims[1] + leaf) * width;
        for (int64_t i = 0; linked->combine != OP_ADD && i < width; i++)
            tensor_set_double(table, first + i, scalar_op_identity(linked->combine, DT_F64).f);
        for (int32_t i = linked->nodes[tree->nodes[tree->branches + leaf]].last_vote; i; i = linked->votes[i].earlier) {
            int64_t at = first + linked->votes[i].target - tree->first_target;
            double old = tensor_double(table, at), weight = linked->votes[i].weight;
            tensor_set_double(table, at,
                              linked->combine == OP_ADD ? old + weight
                                                        : (linked->combine == OP_MIN ? fmin : fmax)(old, weight));
        }
    }
}

static int by_position(const void *a, const void *b) {
    return ((const Tree *)a)->position - ((const Tree *)b)->position;
}

static Tables lay_out(const Packer *p, Tree *trees, int64_t count, bool oblivious, Graph *keeper) {
    const LinkedTrees *linked = p->linked;
    int64_t branches = 0, leaves = 0;
    qsort(trees, count, sizeof *trees, by_position);
    for (int64_t i = 0; i < count; i++) {
        branches = MAX(branches, trees[i].branches);
        leaves = MAX(leaves, trees[i].leaves);
    }
    Tables t = {build_tensor(p->b, DT_I32, DIMS(count, TREE_FIELDS)),
                build_tensor(p->b, linked->dtype == DT_F32 ? DT_I32 : DT_I64, DIMS(count, branches, BRANCH_FIELDS)),
                build_tensor(p->b, linked->dtype, DIMS(count, leaves, trees->is_wide ? linked->targets : 1))};
    for (int64_t i = 0; i < count; i++) {
        tensor_set_int(t.trees, i * TREE_FIELDS + TREE_BRANCH_COUNT, trees[i].branches);
        tensor_set_int(t.trees, i * TREE_FIELDS + TREE_FIRST_TARGET, trees[i].first_target);
        store_branches(p, &trees[i], oblivious, t.branches, i);
        store_leaves(linked, &trees[i], t.leaves, i);
    }
    return (Tables){kept_tensor(keeper, t.trees), kept_tensor(keeper, t.branches), kept_tensor(keeper, t.leaves)};
}

static int by_width_and_size(const void *first, const void *second) {
    const Tree *a = first, *b = second;
    return a->is_wide != b->is_wide     ? a->is_wide - b->is_wide
           : a->branches != b->branches ? b->branches - a->branches
                                        : by_position(a, b);
}

// A table pads its trees to the largest, so it takes the next smaller ones only while it stays half full.
static int64_t trees_in_table(const Tree *trees, int64_t count) {
    int64_t taken = 0, branches = 0, spare = SPARE_BYTES / (BRANCH_FIELDS * (int64_t)sizeof(int32_t));
    while (taken < count && trees[taken].is_wide == trees->is_wide &&
           (taken + 1) * trees->branches <= 2 * (branches += trees[taken].branches) + spare)
        taken++;
    return taken;
}

static Tensor *pick_columns(Packer *p, int64_t features) {
    int32_t *columns = build_alloc(p->b, features, sizeof(int32_t)), count = 0; // one more than each, at first
    int64_t *picked = build_alloc(p->b, MIN(features, p->linked->node_count), sizeof(int64_t));
    const TreeNode *nodes = p->linked->nodes;
    for (int32_t i = 0; i < p->linked->node_count; i++)
        if (p->marks[i] && nodes[i].is_branch && !columns[nodes[i].feature]) {
            picked[count] = nodes[i].feature;
            columns[nodes[i].feature] = ++count;
        }
    if ((int64_t)count * SPARSE_FEATURES >= features)
        return NULL;
    for (int32_t i = 0; i < count; i++)
        columns[picked[i]]--;
    p->columns = columns;
    return build_contents(p->b, build_ints(p->b, picked, count));
}

static Tree *ordered_trees(Packer *p, bool *oblivious) {
    enum { MOST_SHARING = 64 };
    int32_t count = p->linked->tree_count;
    Tree *trees = build_alloc(p->b, count, sizeof(Tree)), *levels = build_alloc(p->b, count, sizeof(Tree));
    int64_t total = 0;
    *oblivious = true;
    for (int32_t i = 0; i < count; i++) {
        trees[i] = ordered_tree(p, i);
        total += trees[i].branches;
        build_require(p->b, total <= MOST_SHARING * ((int64_t)p->linked->node_count + count),
                      "the trees share their branches more than the limit of %d times over", MOST_SHARING);
        *oblivious = *oblivious && as_oblivious(p, &trees[i], &levels[i]);
    }
    return *oblivious ? levels : trees;
}

const PackedForest *pack_forest(const LinkedTrees *linked, Graph *keeper) {
    Packer p = {linked, linked->b};
    int32_t **by_node[] = {&p.marks, &p.stack, &p.finished, &p.level_starts, &p.numbers};
    for (size_t i = 0; i < G_N_ELEMENTS(by_node); i++)
        *by_node[i] = build_alloc(p.b, linked->node_count + 1, sizeof(int32_t));
    PackedForest *forest = graph_alloc(keeper, sizeof *forest);
    forest->attrs = (ForestAttrs){linked->targets, linked->combine};
    Tree *trees = ordered_trees(&p, &forest->attrs.oblivious);
    if (p.last_reader) {
        forest->features = p.last_reader->feature + 1;
        forest->last_reader = graph_printf(keeper, "%s", tree_node_name(linked, p.last_reader->listed));
        Tensor *columns = pick_columns(&p, forest->features);
        forest->columns = columns ? kept_tensor(keeper, columns) : NULL;
    }
    qsort(trees, linked->tree_count, sizeof *trees, by_width_and_size);
    forest->tables = graph_alloc(keeper, linked->tree_count * sizeof(Tables));
    for (int64_t first = 0, count; first < linked->tree_count; first += count) {
        count = trees_in_table(trees + first, linked->tree_count - first);
        forest->tables[forest->table_count++] = lay_out(&p, trees + first, count, forest->attrs.oblivious, keeper);
    }
    return forest;
}

Value *build_forest(Builder *b, const PackedForest *forest, Value *x) {
    build_require(b, forest->features <= dim_of(x, 1),
                  "%s reads feature %" PRId64 ", which is out of range: the input has %" PRId64, forest->last_reader,
                  forest->features - 1, dim_of(x, 1));
    x = forest->columns ? build_take(b, x, build_constant(b, forest->columns), 1)
                        : build_slice_axis(b, x, 1, 0, forest->features);
    ScalarOp combine = forest->attrs.combine;
    Value *y = NULL;
    for (const Tables *t = forest->tables; t < forest->tables + forest->table_count; t++) {
        Value *part = BUILD(b, &forest_primitive, &forest->attrs, x, build_constant(b, t->trees),
                            build_constant(b, t->branches), build_constant(b, t->leaves));
        y = joined(b, combine, y, build_named(part, "TreeEnsemble"));
    }
    if (!y)
        return build_zeros(b, dtype_of(x), DIMS(dim_of(x, 0), forest->attrs.targets));
    double unvoted = scalar_op_identity(combine, DT_F64).f;
    return combine == OP_ADD ? y : replaced_where(b, build_binary_number(b, OP_EQUAL, y, unvoted), y, 0);
}
