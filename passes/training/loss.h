// Losses: what each asks of the target, and its formula.
#pragma once

#include "ir/builder.h"

typedef enum { LOSS_CROSS_ENTROPY, LOSS_NLL, LOSS_BCE, LOSS_MSE, LOSS_L1, LOSS_OUTPUT } LossKind;

// How much each label counts, as with PyTorch's ignore_index and weight.
typedef struct {
    bool ignores;
    int64_t ignored;
    GArray *of_class; // double, or NULL
} LabelWeights;

static inline bool label_is_ignored(const LabelWeights *weights, int64_t label) {
    return weights->ignores && label == weights->ignored;
}
static inline double label_weight(const LabelWeights *weights, int64_t label) {
    return label_is_ignored(weights, label) ? 0
           : weights->of_class              ? g_array_index(weights->of_class, double, label)
                                            : 1;
}

typedef struct {
    LossKind kind;
    Type target;     // one batch of it, as the step reads it; DT_NONE if the loss has no target
    int class_axis;  // of the prediction, for the two losses over classes
    int64_t classes; // 0 unless the target holds labels
    LabelWeights weights;
} Loss;

// Whether the mean is over the labels' weights, and not over their number.
static inline bool loss_weighs_labels(const Loss *loss) {
    return loss->classes && (loss->weights.ignores || loss->weights.of_class);
}

// "mse", or "output:NAME". Fails with ERROR_USAGE.
bool loss_named(const char *name, LossKind *kind, GError **error);
// Settles the target. `given` is a batch of it as the data has it, or NULL to assume the usual form.
bool loss_fit(Loss *loss, const Type *prediction, const Type *given, GError **error);
// Whether two shapes differ only by axes of one element after the first.
bool same_but_for_unit_axes(Dims a, Dims b);

// The mean of each example's weighted terms, [batch]. A loss that the model computes is [1] if it is not by example.
// `notes` receives char *, and may be NULL.
Value *build_losses(Builder *b, const Loss *loss, Value *prediction, Value *target, GPtrArray *notes);
// The class with the highest score, for each label.
Value *build_guesses(Builder *b, const Loss *loss, Value *prediction);
