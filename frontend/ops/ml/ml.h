// What the ops of ai.onnx.ml share. Where the specification is silent they do as ONNX Runtime does, for which the
// converters write: docs/classic-ml.md lists the cases.
#pragma once

#include "frontend/import/digests.h"
#include "frontend/ops/common.h"

// ---- scores.c: from features to scores, and from scores to a classifier's outputs.

// In TreeEnsemble's numbering.
typedef enum { POST_NONE, POST_SOFTMAX, POST_LOGISTIC, POST_SOFTMAX_ZERO, POST_PROBIT } PostTransform;

// Input 0 as [rows, features], of which a vector is one row. It is f64 if it was, and otherwise f32.
Value *feature_rows(OnnxCall *c);
// A list of floats that must be given, and a matrix that it lists row by row.
Value *required_floats(OnnxCall *c, const char *name, DType dtype);
Value *listed_matrix(OnnxCall *c, const char *name, int64_t rows, int64_t columns, DType dtype);
// x times the transposition of such a matrix.
Value *times_listed_rows(OnnxCall *c, Value *x, const char *name, int64_t rows);

PostTransform attr_post_transform(OnnxCall *c);
Value *post_transformed(Builder *b, PostTransform transform, Value *y);
// The f32 output of a regressor.
Value *regressor_output(OnnxCall *c, Value *scores);
// Both classes' transformed scores, from the second one's column alone. That is a margin, whose opposite is its
// negative, or else a probability.
Value *two_class_scores(OnnxCall *c, Value *score, bool is_margin);

// The attribute classlabels_strings, or else the list of integers.
Value *class_labels(OnnxCall *c, const char *integers);
// i64[rows]: the first of each row's highest scores.
Value *best_class(Builder *b, Value *scores);
// i64[rows]: 1 where a column's score is above the threshold.
Value *class_above(Builder *b, Value *score, double threshold);
void set_classifier_outputs(OnnxCall *c, Value *labels, Value *classes, Value *scores);

// ---- labels.c

// For each label, the index of the last key that equals it, or the number of keys.
Value *label_indices(Builder *b, Value *keys, Value *labels);
// Whichever of two lists is given. It must suit the labels, which `what` names.
Value *keys_for(OnnxCall *c, const Value *labels, const char *what, const char *strings, const char *integers);

// ---- forest.c: trees as a model links them, and as the forest primitive takes them.

// In TreeEnsemble's numbering, and then two more.
typedef enum { IS_LEQ, IS_LT, IS_GTE, IS_GT, IS_EQ, IS_NEQ, IS_MEMBER, IS_LEAF } NodeMode;

typedef struct {
    bool is_branch;
    int32_t last_vote; // of a leaf; 0 if it has none
    int32_t feature;
    int32_t children[2];  // inside and outside
    int32_t listed;       // the position in the model's lists of the node that it comes from
    int64_t shift, limit; // see ir/ops/forest.h
} TreeNode;

typedef struct {
    int32_t target, earlier; // the leaf's vote before it, or 0
    double weight;
} Vote;

typedef struct {
    Builder *b;
    DType dtype; // of the features
    TreeNode *nodes;
    Vote *votes; // from 1 on
    int32_t *roots;
    int32_t node_count, vote_count, tree_count;
    int64_t targets;
    ScalarOp combine;
    const int64_t *node_ids, *tree_ids; // for messages, by position; NULL if nodes go by their positions
} LinkedTrees;

// Makes room. The first `nodes` are leaves with no votes until they are set.
LinkedTrees linked_trees_new(Builder *b, DType dtype, int64_t nodes, int64_t members, int64_t votes);
// "node 3 of tree 0"
const char *tree_node_name(const LinkedTrees *trees, int64_t listed);

typedef struct {
    NodeMode mode;
    int64_t feature;
    FloatList values; // the threshold, or the members
    bool missing_is_true;
    int32_t if_true, if_false;
} Split;

void set_split(LinkedTrees *trees, int32_t node, Split split);
void add_vote(LinkedTrees *trees, int32_t leaf, int64_t target, double weight);

typedef struct PackedForest PackedForest;

// Fails on a cycle.
const PackedForest *pack_forest(const LinkedTrees *linked, Graph *keeper);
// [rows, targets]. A target that no leaf votes for is zero.
Value *build_forest(Builder *b, const PackedForest *forest, Value *x);
