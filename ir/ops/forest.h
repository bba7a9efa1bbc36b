// An ensemble of decision trees.
//
// Features are compared as ordinals: integers in the order of the floats, with the NaNs beyond both infinities. A
// branch asks whether an ordinal lies in a range, which may wrap around, so one addition and one comparison serve every
// kind of test, whichever way it sends a missing value.
#pragma once

#include "ir/builder.h"

// (x [R, F], i32 trees [T, TREE_FIELDS], branches [T, B, BRANCH_FIELDS], leaves [T, L, W]) -> [R, targets]
//
// Each row goes down each tree to a leaf, whose W weights are combined into the targets from the tree's first on. x and
// the leaves are f32 with i32 branches, or f64 with i64 ones. W is 1 or `targets`.
//
// A tree of n branches has at most n + 1 leaves. Its root is node 0, its leaves are the nodes from n on, and each child
// comes after its parents. Tables are data that inference cannot see, so one that leads out of bounds, or round in a
// circle, is an error at run time.
typedef struct {
    int64_t targets;
    ScalarOp combine; // ADD, MIN or MAX
    // Branch i is the test of all of level i, and has no children: the outcomes are the bits of the leaf's number, with
    // the first highest, and 1 for outside. CatBoost grows such trees.
    bool oblivious;
} ForestAttrs;

enum { FOREST_X, FOREST_TREES, FOREST_BRANCHES, FOREST_LEAVES };
enum { TREE_BRANCH_COUNT, TREE_FIRST_TARGET, TREE_FIELDS };
// An ordinal is outside if ordinal + shift, wrapped to the ordinal's width, is greater than the limit.
enum { BRANCH_FEATURE, BRANCH_SHIFT, BRANCH_LIMIT, BRANCH_IF_INSIDE, BRANCH_IF_OUTSIDE, BRANCH_FIELDS };
enum { MAX_OBLIVIOUS_DEPTH = 30 };

extern const Primitive forest_primitive;

// From a float's bits. Both zeros have one ordinal.
static inline int32_t ordinal_of_f32(int32_t bits) {
    return ((bits & INT32_MAX) ^ (bits >> 31)) - (bits >> 31);
}
static inline int64_t ordinal_of_f64(int64_t bits) {
    return ((bits & INT64_MAX) ^ (bits >> 63)) - (bits >> 63);
}
// Of a number, once it is rounded to f32 or f64.
int64_t ordinal_of_number(DType dtype, double number);

static inline bool ordinal_is_outside(int64_t ordinal, int64_t shift, int64_t limit, bool is_f64) {
    uint64_t sum = (uint64_t)ordinal + (uint64_t)shift;
    return is_f64 ? (int64_t)sum > limit : (int32_t)sum > (int32_t)limit;
}

bool fail_for_damaged_tree(GError **error);
