// Reads tree ensembles in both of ONNX's forms. TreeEnsembleRegressor and TreeEnsembleClassifier list branches and
// leaves together, each named by a tree's id and its own. TreeEnsemble lists them apart, and goes by their positions.
#include "frontend/ops/ml/ml.h"

#include <string.h>

enum { AVERAGE, SUM, MINIMUM, MAXIMUM };

typedef struct {
    const PackedForest *forest;
    int64_t divisor;
    // Of a classifier's votes.
    int64_t lowest_class, highest_class;
    bool any_negative;
} Ensemble;

static const int64_t *sized_list(OnnxCall *c, const char *name, int64_t count) {
    IntList list = attr_ints(c, name);
    onnx_require(c, list.count == count, "%s has %" PRId64 " entries, but must have %" PRId64, name, list.count, count);
    return list.at;
}

static const int64_t *missing_is_true(OnnxCall *c, int64_t nodes) {
    const char *name = "nodes_missing_value_tracks_true";
    return attr_ints(c, name).count ? sized_list(c, name, nodes) : NULL;
}

static FloatList tensor_numbers(Builder *b, Value *tensor) {
    if (!tensor)
        return (FloatList){0};
    return (FloatList){count_of(tensor), build_contents(b, build_cast(b, tensor, DT_F64))->data};
}

static const double *sized_numbers(OnnxCall *c, FloatList numbers, const char *name, int64_t count) {
    onnx_require(c, numbers.count == count, "%s has %" PRId64 " entries, but must have %" PRId64, name, numbers.count,
                 count);
    return numbers.at;
}

static Ensemble *ensemble_of(LinkedTrees *trees, int64_t function, Graph *keeper) {
    trees->combine = function == MINIMUM ? OP_MIN : function == MAXIMUM ? OP_MAX : OP_ADD;
    Ensemble *ensemble = graph_alloc(keeper, sizeof *ensemble);
    ensemble->forest = pack_forest(trees, keeper);
    ensemble->divisor = function == AVERAGE ? MAX(trees->tree_count, 1) : 1;
    return ensemble;
}

static Value *aggregated(Builder *b, const Ensemble *ensemble, Value *x) {
    Value *y = build_forest(b, ensemble->forest, x);
    return ensemble->divisor == 1 ? y : build_binary_number(b, OP_DIV, y, (double)ensemble->divisor);
}

// ---- TreeEnsemble

// The leaves come after the branches.
static const int32_t *children_by_position(OnnxCall *c, const char *side, int64_t branches, int64_t leaves) {
    const int64_t *ids = sized_list(c, graph_printf(c->b->graph, "nodes_%snodeids", side), branches);
    const int64_t *is_leaf = sized_list(c, graph_printf(c->b->graph, "nodes_%sleafs", side), branches);
    int32_t *children = build_alloc(c->b, branches, sizeof(int32_t));
    for (int64_t i = 0; i < branches; i++) {
        onnx_require(c, ids[i] >= 0 && ids[i] < (is_leaf[i] ? leaves : branches),
                     "the %s child of node %" PRId64 " is missing: %s %" PRId64 " is out of range", side, i,
                     is_leaf[i] ? "leaf" : "node", ids[i]);
        children[i] = (int32_t)(ids[i] + (is_leaf[i] ? branches : 0));
    }
    return children;
}

static const double *tensor_list(OnnxCall *c, const char *name, int64_t count) {
    return sized_numbers(c, tensor_numbers(c->b, attr_tensor(c, name)), name, count);
}

// Takes the next set of members, which a NaN ends.
static FloatList next_set(OnnxCall *c, FloatList *members, int64_t node) {
    onnx_require(c, members->count > 0, "membership_values has no set for node %" PRId64, node);
    FloatList set = {0, members->at};
    while (set.count < members->count && !isnan(set.at[set.count]))
        set.count++;
    int64_t taken = MIN(set.count + 1, members->count);
    *members = (FloatList){members->count - taken, members->at + taken};
    return set;
}

static const void *digest_by_position(OnnxCall *c, int64_t dtype, Graph *keeper) {
    IntList features = attr_ints(c, "nodes_featureids"), targets = attr_ints(c, "leaf_targetids");
    IntList roots = attr_ints(c, "tree_roots");
    FloatList members = tensor_numbers(c->b, attr_tensor(c, "membership_values"));
    int64_t branches = features.count, leaves = targets.count;
    LinkedTrees trees = linked_trees_new(c->b, dtype, branches + leaves, members.count, MAX(leaves, roots.count));
    const int32_t *if_true = children_by_position(c, "true", branches, leaves);
    const int32_t *if_false = children_by_position(c, "false", branches, leaves);
    const double *modes = tensor_list(c, "nodes_modes", branches), *splits = tensor_list(c, "nodes_splits", branches);
    const int64_t *missing = missing_is_true(c, branches);
    for (int32_t i = 0; i < branches; i++) {
        onnx_require(c, modes[i] >= 0 && modes[i] <= IS_MEMBER, "nodes_modes holds %g, which is no mode", modes[i]);
        NodeMode mode = (int)modes[i];
        FloatList values = mode == IS_MEMBER ? next_set(c, &members, i) : (FloatList){1, &splits[i]};
        set_split(&trees, i, (Split){mode, features.at[i], values, missing && missing[i], if_true[i], if_false[i]});
    }
    trees.targets = attr_positive(c, "n_targets");
    const double *weights = tensor_list(c, "leaf_weights", leaves);
    for (int32_t i = 0; i < leaves; i++)
        add_vote(&trees, (int32_t)branches + i, targets.at[i], weights[i]);
    trees.roots = build_alloc(c->b, roots.count, sizeof(int32_t));
    for (int64_t i = 0; i < roots.count; i++) {
        onnx_require(c, roots.at[i] >= 0 && roots.at[i] < branches,
                     "tree_roots holds %" PRId64 ", which is out of range", roots.at[i]);
        trees.roots[trees.tree_count++] = (int32_t)roots.at[i];
    }
    return ensemble_of(&trees, attr_int_within(c, "aggregate_function", SUM, AVERAGE, MAXIMUM), keeper);
}

static void import_tree_ensemble(OnnxCall *c) {
    Value *x = feature_rows(c), *y = aggregated(c->b, node_digest(c, digest_by_position, dtype_of(x)), x);
    PostTransform transform = attr_int_within(c, "post_transform", POST_NONE, POST_NONE, POST_PROBIT);
    c->out[0] = build_cast(c->b, post_transformed(c->b, transform, y), dtype_of(c->in[0]));
}

// ---- TreeEnsembleRegressor and TreeEnsembleClassifier

// A hash table of positions plus one, by their two ids. There may be millions, so it allocates nothing for each.
typedef struct {
    const int64_t *trees, *nodes; // the second is NULL where a tree's id alone is the key
    int32_t *slots;
    int bits;
} Index;

static Index index_new(Builder *b, const int64_t *trees, const int64_t *nodes, int64_t count) {
    int bits = (int)g_bit_storage(count) + 1;
    return (Index){trees, nodes, build_alloc(b, (int64_t)1 << bits, sizeof(int32_t)), bits};
}

static int32_t *slot_for(const Index *index, int64_t tree, int64_t node) {
    const uint64_t golden = 0x9e3779b97f4a7c15;
    uint64_t mixed = (uint64_t)tree * golden;
    for (uint64_t i = ((mixed ^ mixed >> 32) + (uint64_t)node) * golden >> (64 - index->bits);; i++) {
        int32_t *slot = &index->slots[i & (((uint64_t)1 << index->bits) - 1)];
        if (!*slot || (index->trees[*slot - 1] == tree && (!index->nodes || index->nodes[*slot - 1] == node)))
            return slot;
    }
}

static Index index_of_nodes(const LinkedTrees *trees) {
    Index index = index_new(trees->b, trees->tree_ids, trees->node_ids, trees->node_count);
    for (int32_t i = 0; i < trees->node_count; i++) {
        int32_t *slot = slot_for(&index, trees->tree_ids[i], trees->node_ids[i]);
        build_require(trees->b, !*slot, "%s is listed twice", tree_node_name(trees, i));
        *slot = i + 1;
    }
    return index;
}

static int32_t child_by_id(const LinkedTrees *trees, const Index *index, int32_t parent, int64_t id) {
    int32_t slot = *slot_for(index, trees->tree_ids[parent], id);
    build_require(trees->b, slot, "%s has the child %" PRId64 ", which is missing", tree_node_name(trees, parent), id);
    return slot - 1;
}

static NodeMode mode_named(Builder *b, const char *name) {
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",      "BRANCH_GT",
                                        "BRANCH_EQ",  "BRANCH_NEQ", [IS_LEAF] = "LEAF"};
    for (NodeMode mode = IS_LEQ; mode <= IS_LEAF; mode++)
        if (names[mode] && names[mode][0] == name[0] && strcmp(names[mode], name) == 0)
            return mode;
    build_fail(b, "nodes_modes holds \"%s\", which is no mode", name);
}

// A list of floats, or its twin for f64.
static FloatList either_list(OnnxCall *c, const char *name) {
    Value *tensor = attr_tensor(c, graph_printf(c->b->graph, "%s_as_tensor", name));
    return tensor && count_of(tensor) > 0 ? tensor_numbers(c->b, tensor) : attr_floats(c, name);
}

// Returns, for each node, whether it is a child.
static const bool *link_branches(OnnxCall *c, LinkedTrees *trees, const Index *index, int64_t count) {
    TextList modes = attr_texts(c, "nodes_modes");
    onnx_require(c, modes.count == count, "nodes_modes has %" PRId64 " entries, but must have %" PRId64, modes.count,
                 count);
    const int64_t *features = sized_list(c, "nodes_featureids", count), *missing = missing_is_true(c, count);
    const int64_t *if_true = sized_list(c, "nodes_truenodeids", count);
    const int64_t *if_false = sized_list(c, "nodes_falsenodeids", count);
    const double *thresholds = sized_numbers(c, either_list(c, "nodes_values"), "nodes_values", count);
    bool *is_child = build_alloc(c->b, count, sizeof(bool));
    for (int32_t i = 0; i < count; i++) {
        Split split = {mode_named(c->b, modes.at[i]), features[i], {1, &thresholds[i]}, missing && missing[i]};
        if (split.mode == IS_LEAF)
            continue;
        is_child[split.if_true = child_by_id(trees, index, i, if_true[i])] = true;
        is_child[split.if_false = child_by_id(trees, index, i, if_false[i])] = true;
        set_split(trees, i, split);
    }
    return is_child;
}

// A tree's root is listed first, unless that is a child and some branch is not.
static void find_roots(LinkedTrees *trees, const bool *is_child, int64_t count) {
    int64_t *ids = build_alloc(trees->b, count, sizeof(int64_t));
    Index index = index_new(trees->b, ids, NULL, count);
    trees->roots = build_alloc(trees->b, count, sizeof(int32_t));
    for (int32_t i = 0; i < count; i++) {
        int32_t *slot = slot_for(&index, trees->tree_ids[i], 0);
        if (!*slot) {
            ids[trees->tree_count] = trees->tree_ids[i];
            trees->roots[trees->tree_count] = i;
            *slot = ++trees->tree_count;
        } else if (is_child[trees->roots[*slot - 1]] && !is_child[i] && trees->nodes[i].is_branch) {
            trees->roots[*slot - 1] = i;
        }
    }
}

// `kind` is "target" or "class". Old converters also list votes of branches, which count for nothing.
static LinkedTrees read_by_ids(OnnxCall *c, DType dtype, const char *kind, int64_t targets) {
    Graph *graph = c->b->graph;
    IntList tree_ids = attr_ints(c, "nodes_treeids"), voted = attr_ints(c, graph_printf(graph, "%s_ids", kind));
    LinkedTrees trees = linked_trees_new(c->b, dtype, tree_ids.count, 0, voted.count);
    trees.tree_ids = tree_ids.at;
    trees.node_ids = sized_list(c, "nodes_nodeids", tree_ids.count);
    trees.targets = targets;
    Index index = index_of_nodes(&trees);
    find_roots(&trees, link_branches(c, &trees, &index, tree_ids.count), tree_ids.count);

    const int64_t *voting_trees = sized_list(c, graph_printf(graph, "%s_treeids", kind), voted.count);
    const int64_t *voting_nodes = sized_list(c, graph_printf(graph, "%s_nodeids", kind), voted.count);
    const char *name = graph_printf(graph, "%s_weights", kind);
    const double *weights = sized_numbers(c, either_list(c, name), name, voted.count);
    for (int64_t i = 0; i < voted.count; i++) {
        int32_t slot = *slot_for(&index, voting_trees[i], voting_nodes[i]);
        onnx_require(c, slot, "%s has a weight for node %" PRId64 " of tree %" PRId64 ", which is missing", name,
                     voting_nodes[i], voting_trees[i]);
        add_vote(&trees, slot - 1, voted.at[i], weights[i]);
    }
    return trees;
}

static Value *base_values(OnnxCall *c, const Value *x) {
    Value *tensor = attr_tensor(c, "base_values_as_tensor");
    Value *base = tensor && count_of(tensor) > 0 ? tensor : attr_vector(c, "base_values", DT_F32);
    return base ? build_cast(c->b, build_reshape(c->b, base, DIMS(-1)), dtype_of(x)) : NULL;
}

static const void *digest_regressor(OnnxCall *c, int64_t dtype, Graph *keeper) {
    static const int functions[] = {SUM, AVERAGE, MINIMUM, MAXIMUM};
    LinkedTrees trees = read_by_ids(c, dtype, "target", attr_positive(c, "n_targets"));
    return ensemble_of(&trees, functions[attr_choice(c, "aggregate_function", "SUM|AVERAGE|MIN|MAX")], keeper);
}

static void import_regressor(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = feature_rows(c), *y = aggregated(b, node_digest(c, digest_regressor, dtype_of(x)), x);
    Value *base = with_dims(b, base_values(c, x), DIMS(dim_of(y, 1)), "base_values");
    c->out[0] = regressor_output(c, joined(b, OP_ADD, y, base));
}

// With two classes, most converters give only the second one's score, and file it under the first.
static const void *digest_classifier(OnnxCall *c, int64_t dtype, Graph *keeper) {
    LinkedTrees trees = read_by_ids(c, dtype, "class", count_of(class_labels(c, "classlabels_int64s")));
    Ensemble votes = {.lowest_class = trees.targets};
    for (const Vote *vote = trees.votes + 1; vote <= trees.votes + trees.vote_count; vote++) {
        votes.lowest_class = MIN(votes.lowest_class, vote->target);
        votes.highest_class = MAX(votes.highest_class, vote->target);
        votes.any_negative |= vote->weight < 0;
    }
    if (trees.targets == 2 && votes.highest_class == 0)
        trees.targets = 1;
    Ensemble *ensemble = ensemble_of(&trees, SUM, keeper);
    votes.forest = ensemble->forest;
    votes.divisor = ensemble->divisor;
    *ensemble = votes;
    return ensemble;
}

// A forest's votes often tie, but tiles add them in groups, which round differently. So shares within a few roundings
// of the highest are made equal.
static Value *with_ties_restored(Builder *b, Value *shares) {
    return build_binary(b, OP_MIN, shares, times(b, build_reduce(b, OP_MAX, shares, DIMS(1)), 1 - 0x1p-20));
}

static void import_classifier(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = feature_rows(c), *labels = class_labels(c, "classlabels_int64s"), *base = base_values(c, x);
    const Ensemble *ensemble = node_digest(c, digest_classifier, dtype_of(x));
    Value *scores = aggregated(b, ensemble, x), *classes;
    int64_t count = count_of(labels);
    if (count == 2 && base) { // it may have one entry or two, whatever the votes have
        onnx_require(c, count_of(base) <= 2, "base_values has %" PRId64 " entries, for two classes", count_of(base));
        int64_t width = MAX(dim_of(scores, 1), count_of(base));
        scores = build_add(b, fitted(b, scores, 1, width, NULL), fitted(b, base, 0, width, NULL));
    } else {
        scores = joined(b, OP_ADD, scores, with_dims(b, base, DIMS(count), "base_values"));
    }
    PostTransform transform = attr_post_transform(c);
    bool is_margin = ensemble->any_negative || transform == POST_LOGISTIC;
    if (count == 2 && ensemble->lowest_class >= ensemble->highest_class) {
        int64_t voted = ensemble->highest_class;
        classes = class_above(b, build_slice_axis(b, scores, 1, voted, voted + 1), is_margin ? 0 : 0.5);
    } else {
        classes = best_class(b, is_margin || base ? scores : with_ties_restored(b, scores));
    }
    bool has_all = dim_of(scores, 1) == count;
    set_classifier_outputs(c, labels, classes,
                           has_all ? post_transformed(b, transform, scores) : two_class_scores(c, scores, is_margin));
}

ONNX_OPS({"ai.onnx.ml::TreeEnsemble", 5, ONNX_LATEST, "X:f2", import_tree_ensemble, 0, ONNX_NO_GRADIENT},
         {"ai.onnx.ml::TreeEnsembleRegressor", 1, ONNX_LATEST, "X:n1+", import_regressor, 0, ONNX_NO_GRADIENT},
         {"ai.onnx.ml::TreeEnsembleClassifier", 1, ONNX_LATEST, "X:n1+", import_classifier, 0, ONNX_NO_GRADIENT})
