// Losses: what each asks of the target, and its formula.
#pragma once

#include "ir/builder.h"

typedef enum { LOSS_CROSS_ENTROPY, LOSS_NLL, LOSS_BCE, LOSS_MSE, LOSS_L1, LOSS_OUTPUT } LossKind;

typedef struct {
    LossKind kind;
    Type target;     // one batch of it, as the step reads it; DT_NONE if the loss has no target
    int class_axis;  // of the prediction, for the two losses over classes
    int64_t classes; // 0 unless the target holds labels
} Loss;

// "mse", or "output:NAME". Fails with ERROR_USAGE.
bool loss_named(const char *name, LossKind *kind, GError **error);
// Settles the target. `given` is a batch of it as the data has it, or NULL to assume the usual form.
bool loss_fit(Loss *loss, const Type *prediction, const Type *given, GError **error);
// Whether two shapes differ only by axes of one element after the first.
bool same_but_for_unit_axes(Dims a, Dims b);

// The mean loss of each example, [batch]. A loss that the model computes is [1] if it is not by example. `notes`
// receives char *, and may be NULL.
Value *build_losses(Builder *b, const Loss *loss, Value *prediction, Value *target, GPtrArray *notes);
// The share of each example's labels that have the highest score, [batch].
Value *build_accuracies(Builder *b, const Loss *loss, Value *prediction, Value *labels);
