// TreeEnsemble. Every row walks down every tree in step, a level at a time, with gathers from tables of the nodes.
// Leaves are numbered after the nodes and lead to themselves, so a walk that ends early simply stays where it is.
#include "frontend/ops/common.h"

// How a feature compares with a node's threshold. For a test of membership, a member counts as equal.
enum { LESS, EQUAL, GREATER, MISSING, OUTCOMES };
enum { BRANCH_LEQ, BRANCH_LT, BRANCH_GTE, BRANCH_GT, BRANCH_EQ, BRANCH_NEQ, BRANCH_MEMBER, BRANCH_MODES };

static const bool takes_true_branch[BRANCH_MODES][OUTCOMES] = {
    [BRANCH_LEQ] = {[LESS] = true, [EQUAL] = true},
    [BRANCH_LT] = {[LESS] = true},
    [BRANCH_GTE] = {[EQUAL] = true, [GREATER] = true},
    [BRANCH_GT] = {[GREATER] = true},
    [BRANCH_EQ] = {[EQUAL] = true},
    [BRANCH_NEQ] = {[LESS] = true, [GREATER] = true, [MISSING] = true},
    [BRANCH_MEMBER] = {[EQUAL] = true},
};

typedef struct {
    int64_t nodes, leaves;
    const Tensor *modes;
    int64_t *next; // [nodes + leaves, OUTCOMES]
} Forest;

static Value *required_vector(OnnxCall *c, const char *name, int64_t count) {
    attr_require(c, name);
    return with_dims(c->b, attr_tensor(c, name), DIMS(count), name);
}

// A list of `count` numbers below `bound`.
static const int64_t *bounded_list(OnnxCall *c, const char *name, int64_t count, int64_t bound) {
    IntList list = attr_ints(c, name);
    onnx_require(c, list.count == count, "%s has %" PRId64 " entries, but must have %" PRId64, name, list.count, count);
    for (int64_t i = 0; i < count; i++)
        onnx_require(c, list.at[i] >= 0 && list.at[i] < bound, "%s holds %" PRId64 ", which is out of range", name,
                     list.at[i]);
    return list.at;
}

static const int64_t *branch_targets(OnnxCall *c, const Forest *f, const char *ids_name, const char *leaves_name) {
    const int64_t *ids = bounded_list(c, ids_name, f->nodes, MAX(f->nodes, f->leaves));
    const int64_t *is_leaf = bounded_list(c, leaves_name, f->nodes, 2);
    int64_t *targets = build_alloc(c->b, f->nodes, sizeof(int64_t));
    for (int64_t i = 0; i < f->nodes; i++) {
        onnx_require(c, ids[i] < (is_leaf[i] ? f->leaves : f->nodes), "%s holds %" PRId64 ", which is out of range",
                     ids_name, ids[i]);
        targets[i] = ids[i] + is_leaf[i] * f->nodes;
    }
    return targets;
}

static Forest read_forest(OnnxCall *c) {
    Forest f = {attr_ints(c, "nodes_featureids").count, attr_ints(c, "leaf_targetids").count};
    f.modes = build_contents(c->b, build_cast(c->b, required_vector(c, "nodes_modes", f.nodes), DT_I64));
    const int64_t *if_true = branch_targets(c, &f, "nodes_truenodeids", "nodes_trueleafs");
    const int64_t *if_false = branch_targets(c, &f, "nodes_falsenodeids", "nodes_falseleafs");
    const char *missing_name = "nodes_missing_value_tracks_true";
    const int64_t *missing_is_true = attr_given(c, missing_name) ? bounded_list(c, missing_name, f.nodes, 2) : NULL;
    f.next = build_alloc(c->b, f.nodes + f.leaves, OUTCOMES * sizeof(int64_t));
    for (int64_t node = 0; node < f.nodes; node++) {
        int64_t mode = tensor_int(f.modes, node);
        onnx_require(c, mode >= 0 && mode < BRANCH_MODES, "nodes_modes holds %" PRId64 ", which is no mode", mode);
        for (int outcome = 0; outcome < OUTCOMES; outcome++) {
            bool taken =
                takes_true_branch[mode][outcome] || (outcome == MISSING && missing_is_true && missing_is_true[node]);
            f.next[node * OUTCOMES + outcome] = taken ? if_true[node] : if_false[node];
        }
    }
    for (int64_t i = f.nodes * OUTCOMES; i < (f.nodes + f.leaves) * OUTCOMES; i++)
        f.next[i] = i / OUTCOMES;
    return f;
}

// The most nodes on any path. It peels off, level by level, the nodes that no remaining node leads to.
static int64_t forest_depth(Builder *b, const Forest *f) {
    int64_t *parents = build_alloc(b, f->nodes + f->leaves, sizeof(int64_t));
    int64_t *queue = build_alloc(b, f->nodes, sizeof(int64_t)), queued = 0, depth = 0;
    for (int64_t i = 0; i < f->nodes * OUTCOMES; i++)
        parents[f->next[i]]++;
    for (int64_t node = 0; node < f->nodes; node++)
        if (!parents[node])
            queue[queued++] = node;
    for (int64_t done = 0; done < queued; depth++)
        for (int64_t level_end = queued; done < level_end; done++)
            for (int outcome = 0; outcome < OUTCOMES; outcome++) {
                int64_t child = f->next[queue[done] * OUTCOMES + outcome];
                if (--parents[child] == 0 && child < f->nodes)
                    queue[queued++] = child;
            }
    build_require(b, queued == f->nodes, "the branches form a cycle");
    require_unrollable(b, depth, "levels of a tree");
    return depth;
}

// [nodes, widest set]: the values that count as equal at each node, filled out with NaN, which equals nothing.
static Value *equal_values(OnnxCall *c, const Forest *f, Value *thresholds) {
    Builder *b = c->b;
    Value *listed = attr_tensor(c, "membership_values");
    const Tensor *members = build_contents(b, listed ? build_cast(b, listed, DT_F64) : build_zeros(b, DT_F64, DIMS(0)));
    int64_t count = type_count(&members->type), width = 1;
    for (int64_t i = 0, run = 0; i < count; i++) {
        run = isnan(tensor_double(members, i)) ? 0 : run + 1;
        width = MAX(width, run);
    }
    const Tensor *splits = build_contents(b, thresholds);
    Tensor *table = build_tensor(b, dtype_of(thresholds), DIMS(f->nodes, width));
    for (int64_t node = 0, next = 0; node < f->nodes; node++) {
        bool has_set = tensor_int(f->modes, node) == BRANCH_MEMBER;
        onnx_require(c, !has_set || next < count, "membership_values has no set for node %" PRId64, node);
        for (int64_t i = 0; i < width; i++) {
            bool listed_next = has_set && next < count && !isnan(tensor_double(members, next));
            double plain = has_set ? NAN : tensor_double(splits, node);
            tensor_set_double(table, node * width + i, listed_next ? tensor_double(members, next++) : plain);
        }
        next += has_set;
    }
    return build_constant(b, table);
}

// i64[rows, trees]: the leaf at which each walk ends. A gather at a leaf's number reads zeros from the nodes' tables.
static Value *leaves_reached(OnnxCall *c, const Forest *f, Value *x) {
    Builder *b = c->b;
    int64_t trees = attr_ints(c, "tree_roots").count;
    Value *features = build_ints(b, bounded_list(c, "nodes_featureids", f->nodes, dim_of(x, 1)), f->nodes);
    Value *thresholds = build_cast(b, required_vector(c, "nodes_splits", f->nodes), dtype_of(x));
    Value *equals = equal_values(c, f, thresholds), *next = build_ints(b, f->next, (f->nodes + f->leaves) * OUTCOMES);
    Value *at = build_ints(b, bounded_list(c, "tree_roots", trees, f->nodes), trees);
    at = build_broadcast(b, at, DIMS(dim_of(x, 0), trees));
    for (int64_t level = forest_depth(b, f); level > 0; level--) {
        Value *feature = build_take_along(b, x, build_take(b, features, at, 0), 1);
        Value *less = below(b, feature, build_take(b, thresholds, at, 0));
        Value *equal = build_binary(b, OP_EQUAL, build_unsqueeze(b, feature, 2), build_take(b, equals, at, 0));
        Value *outcome = where_else(b, less, build_scalar(b, DT_I64, LESS), GREATER);
        outcome = replaced_where(b, build_squeeze(b, build_reduce(b, OP_OR, equal, DIMS(2)), 2), outcome, EQUAL);
        outcome = replaced_where(b, build_unary(b, OP_IS_NAN, feature), outcome, MISSING);
        at = build_take(b, next, build_add(b, times(b, at, OUTCOMES), outcome), 0);
    }
    return plus(b, at, (double)-f->nodes);
}

enum { AVERAGE, SUM, MINIMUM, MAXIMUM };

// A target that no leaf contributes to is zero.
static Value *aggregated(OnnxCall *c, const Forest *f, Value *leaves, DType dtype) {
    Builder *b = c->b;
    int64_t count = attr_positive(c, "n_targets");
    Value *targets =
        build_take(b, build_ints(b, bounded_list(c, "leaf_targetids", f->leaves, count), f->leaves), leaves, 0);
    Value *weights = build_take(b, build_cast(b, required_vector(c, "leaf_weights", f->leaves), dtype), leaves, 0);
    Value *y = build_zeros(b, dtype, DIMS(dim_of(leaves, 0), count));
    int64_t function = attr_int_within(c, "aggregate_function", SUM, AVERAGE, MAXIMUM);
    if (function == MINIMUM || function == MAXIMUM) {
        Value *any_leaf = build_put_along(b, y, targets, weights, 1, OP_COPY);
        return build_put_along(b, any_leaf, targets, weights, 1, function == MINIMUM ? OP_MIN : OP_MAX);
    }
    y = build_put_along(b, y, targets, weights, 1, OP_ADD);
    return function == SUM ? y : build_binary_number(b, OP_DIV, y, (double)MAX(dim_of(leaves, 1), 1));
}

// The inverse of the normal distribution function, by Newton's method on erf, from a logistic first guess.
static Value *probit(Builder *b, Value *chance) {
    enum { NEWTON_STEPS = 12 };
    Value *p = build_cast(b, chance, DT_F64), *odds = build_div(b, p, plus(b, build_unary(b, OP_NEG, p), 1));
    // The guess lies nearer to zero than the answer, from where the steps approach it steadily.
    Value *logit = build_unary(b, OP_LOG, odds),
          *root = build_unary(b, OP_SQRT, plus(b, build_unary(b, OP_ABS, logit), 2));
    Value *guess = times(b, build_div(b, logit, root), 0.85), *x = guess;
    for (int step = 0; step < NEWTON_STEPS; step++) {
        Value *excess = build_sub(b, times(b, plus(b, build_unary(b, OP_ERF, times(b, x, 1 / G_SQRT2)), 1), 0.5), p);
        Value *inverse_density = times(b, build_unary(b, OP_EXP, times(b, build_mul(b, x, x), 0.5)), sqrt(2 * G_PI));
        x = build_sub(b, x, build_mul(b, excess, inverse_density));
    }
    return build_cast(b, build_select(b, build_unary(b, OP_IS_INF, logit), logit, x), dtype_of(chance));
}

enum { TRANSFORM_NONE, TRANSFORM_SOFTMAX, TRANSFORM_LOGISTIC, TRANSFORM_SOFTMAX_ZERO, TRANSFORM_PROBIT };

static Value *post_transformed(OnnxCall *c, Value *y) {
    Builder *b = c->b;
    switch (attr_int_within(c, "post_transform", TRANSFORM_NONE, TRANSFORM_NONE, TRANSFORM_PROBIT)) {
    case TRANSFORM_SOFTMAX: return build_softmax(b, y, 1, false);
    case TRANSFORM_LOGISTIC: return build_unary(b, OP_SIGMOID, y);
    case TRANSFORM_PROBIT: return probit(b, y);
    case TRANSFORM_SOFTMAX_ZERO: {
        Value *is_zero = build_binary_number(b, OP_EQUAL, y, 0);
        return replaced_where(b, is_zero, build_softmax(b, replaced_where(b, is_zero, y, -INFINITY), 1, false), 0);
    }
    default: return y;
    }
}

static void import_tree_ensemble(OnnxCall *c) {
    Value *x = build_widened(c->b, c->in[0]);
    Forest forest = read_forest(c);
    Value *y = aggregated(c, &forest, leaves_reached(c, &forest, x), dtype_of(x));
    c->out[0] = build_cast(c->b, post_transformed(c, y), dtype_of(c->in[0]));
}

ONNX_OPS({"ai.onnx.ml::TreeEnsemble", 5, ONNX_LATEST, "X:f2", import_tree_ensemble, 0, ONNX_NO_GRADIENT})
