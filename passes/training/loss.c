// The formulas are PyTorch's. They are worked in float32 at least, whatever the model computes in.
#include "passes/training/loss.h"

#include "ir/support/error.h"
#include "passes/match.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

static const char *const names[] = {"cross-entropy", "nll", "bce", "mse", "l1", "output:NAME", NULL};

bool loss_named(const char *name, LossKind *kind, GError **error) {
    for (*kind = 0; *kind < LOSS_OUTPUT; ++*kind)
        if (g_str_equal(name, names[*kind]))
            return true;
    if (g_str_has_prefix(name, "output:"))
        return true;
    g_set_error(error, TESSERA_ERROR, ERROR_USAGE,
                "--loss: expected cross-entropy|nll|bce|mse|l1|output:NAME, and got '%s'%s", name,
                did_you_mean(name, names));
    return false;
}

static Dims without_unit_axes(Dims dims) {
    for (int axis = dims.count - 1; axis > 0; axis--)
        if (dims.at[axis] == 1)
            dims = dims_remove(dims, axis);
    return dims;
}

bool same_but_for_unit_axes(Dims a, Dims b) {
    return dims_equal(without_unit_axes(a), without_unit_axes(b));
}

// Classes lie along axis 1, or along the last if only that fits the labels, as with a language model's scores.
static bool fit_labels(Loss *loss, Dims scores, const Type *given, GError **error) {
    const int axes[] = {1, scores.count - 1};
    for (size_t i = 0; i < G_N_ELEMENTS(axes); i++) {
        Dims labels = dims_remove(scores, axes[i]);
        if (given && !same_but_for_unit_axes(labels, type_dims(given)))
            continue;
        *loss = (Loss){loss->kind, type_make(DT_I64, labels), axes[i], scores.at[axes[i]], loss->weights};
        return loss->classes > 1 ||
               fail(error, "--loss %s needs two classes at least, and the output is %s; --loss bce takes one score",
                    names[loss->kind], dims_text(scores).text);
    }
    return fail(error, "each row of the array 'target' is %s, but an output of %s needs labels of %s",
                dims_text(dims_remove(type_dims(given), 0)).text, dims_text(scores).text,
                dims_text(dims_range(scores, 2, scores.count)).text);
}

static bool fit_target(Loss *loss, const Type *prediction, const Type *given, GError **error) {
    Dims dims = type_dims(prediction);
    bool by_class = loss->kind == LOSS_CROSS_ENTROPY || loss->kind == LOSS_NLL;
    if (!dtype_is_float(prediction->dtype) || type_count(prediction) == 0)
        return fail(error, "a loss needs floating-point numbers, and the output is %s; --output chooses another",
                    type_text(prediction).text);
    if (loss->kind == LOSS_OUTPUT)
        return true;
    if (dims.count < 1 + by_class || (given && dims.at[0] != given->dims[0]))
        return fail(error, "--loss %s needs an output of [batch,%s...], and this one is %s; --output chooses another",
                    names[loss->kind], by_class ? "classes," : "", type_text(prediction).text);
    bool alike = given && same_but_for_unit_axes(dims, type_dims(given));
    if (by_class && !(alike && loss->kind == LOSS_CROSS_ENTROPY && dims.at[1] > 1))
        return fit_labels(loss, dims, given, error);
    *loss =
        (Loss){loss->kind, type_make(prediction->dtype == DT_F64 ? DT_F64 : DT_F32, dims), 1, .weights = loss->weights};
    return alike || !given ||
           fail(error, "each row of the array 'target' is %s, but each row of the output is %s",
                dims_text(dims_remove(type_dims(given), 0)).text, dims_text(dims_remove(dims, 0)).text);
}

bool loss_fit(Loss *loss, const Type *prediction, const Type *given, GError **error) {
    if (!fit_target(loss, prediction, given, error))
        return false;
    if (loss->weights.ignores && !loss->classes)
        return fail(error, "--ignore-label needs a target of labels, and this one holds probabilities");
    const GArray *weights = loss->weights.of_class;
    return !weights || weights->len == prediction->dims[loss->class_axis] ||
           fail(error, "--class-weights has %u numbers, and the model has %" PRId64 " classes", weights->len,
                prediction->dims[loss->class_axis]);
}

static void add_note(GPtrArray *notes, const char *text) {
    if (notes)
        g_ptr_array_add(notes, g_strdup(text));
}

// The value whose elements a prediction only reshapes or casts.
static Value *last_computed(Value *value) {
    while (made_by(value, &reshape_primitive) || is_map(value, OP_CAST))
        value = value->node->inputs[0];
    return value;
}

static bool is_softmax(const Value *value) {
    return made_by(value, &softmax_primitive) && !((const SoftmaxAttrs *)value->node->op.attrs)->log;
}

// Spread over the scores.
static Value *class_weights(Builder *b, const Loss *loss, Value *scores) {
    Dims dims = dims_of(scores);
    for (int axis = 0; axis < dims.count; axis++)
        dims.at[axis] = axis == loss->class_axis ? dims.at[axis] : 1;
    Tensor *weights = build_tensor(b, dtype_of(scores), dims);
    for (guint i = 0; i < loss->weights.of_class->len; i++)
        tensor_set_double(weights, i, g_array_index(loss->weights.of_class, double, i));
    return build_constant(b, weights);
}

static Value *negative_log_likelihood(Builder *b, const Loss *loss, Value *logarithms, Value *target) {
    int axis = loss->class_axis;
    if (loss->weights.of_class)
        logarithms = build_mul(b, logarithms, class_weights(b, loss, logarithms));
    if (!loss->classes)
        return build_unary(b, OP_NEG, build_reduce(b, OP_ADD, build_mul(b, logarithms, target), DIMS(axis)));
    Value *labels = build_unsqueeze(b, target, axis);
    Value *ignored =
        loss->weights.ignores ? build_binary_number(b, OP_EQUAL, labels, (double)loss->weights.ignored) : NULL;
    if (ignored)
        labels = build_select(b, ignored, build_number(b, labels, 0), labels);
    Value *terms = build_unary(b, OP_NEG, build_take_along(b, logarithms, labels, axis));
    return ignored ? build_select(b, ignored, build_number(b, terms, 0), terms) : terms;
}

enum { LARGEST_BCE_TERM = 100 }; // PyTorch's

// The logarithm of a probability. A denormal one counts as zero, since its gradient would overflow.
static Value *bounded_log(Builder *b, Value *x) {
    double least = dtype_of(x) == DT_F64 ? exp(-LARGEST_BCE_TERM) : FLT_MIN;
    Value *logarithm = build_unary(b, OP_LOG, build_binary_number(b, OP_MAX, x, least));
    return build_select(b, build_binary_number(b, OP_LESS, x, least), build_number(b, x, -LARGEST_BCE_TERM), logarithm);
}

// The same numbers, by way of integers, through which no gradient flows.
static Value *detached(Builder *b, Value *x) {
    Value *bits = build_convert(b, OP_BITCAST, x, dtype_of(x) == DT_F64 ? DT_I64 : DT_I32);
    return build_convert(b, OP_BITCAST, bits, dtype_of(x));
}

// Bounds the logits, and so the terms, but leaves the gradient as it was: the worst mistakes are still unlearned.
static Value *bounded_logits(Builder *b, Value *logits) {
    Value *fixed = detached(b, logits), *bound = build_number(b, logits, LARGEST_BCE_TERM);
    return build_add(b, build_sub(b, logits, fixed), build_clamp(b, fixed, build_unary(b, OP_NEG, bound), bound));
}

// Behind a final sigmoid the logits are at hand, and they keep their gradient where it has saturated.
static Value *binary_cross_entropy(Builder *b, Value *y, Value *target, GPtrArray *notes) {
    Value *last = last_computed(y), *logits = map_operand(last, OP_SIGMOID, 0);
    if (is_softmax(last) || is_map(last, OP_CLAMP)) {
        Value *one = build_number(b, y, 1);
        Value *misses = build_mul(b, build_sub(b, target, one), bounded_log(b, build_sub(b, one, y)));
        return build_sub(b, misses, build_mul(b, target, bounded_log(b, y)));
    }
    if (!logits)
        add_note(notes, "the model does not end in Sigmoid, Softmax or Clip, so bce takes its output as logits");
    logits = logits ? bounded_logits(b, build_reshape(b, build_cast(b, logits, dtype_of(y)), dims_of(y))) : y;
    return build_sub(b, build_unary(b, OP_SOFTPLUS, logits), build_mul(b, logits, target));
}

static Value *loss_terms(Builder *b, const Loss *loss, Value *y, Value *target, GPtrArray *notes) {
    if ((loss->kind == LOSS_CROSS_ENTROPY || loss->kind == LOSS_NLL) && is_softmax(last_computed(y)))
        add_note(notes, "the model ends in Softmax, but the loss does not take probabilities; --output can name that "
                        "node's input, for --loss cross-entropy");
    switch (loss->kind) {
    case LOSS_CROSS_ENTROPY:
        return negative_log_likelihood(b, loss, build_softmax(b, y, loss->class_axis, true), target);
    case LOSS_NLL: return negative_log_likelihood(b, loss, y, target);
    case LOSS_BCE: return binary_cross_entropy(b, y, target, notes);
    case LOSS_MSE: return build_mul(b, build_sub(b, y, target), build_sub(b, y, target));
    case LOSS_L1: return build_unary(b, OP_ABS, build_sub(b, y, target));
    case LOSS_OUTPUT: break;
    }
    return y;
}

static Value *mean_by_example(Builder *b, Value *terms) {
    Dims others = dims_range(dims_iota(rank_of(terms)), MIN(1, rank_of(terms)), rank_of(terms));
    return build_reshape(b, others.count ? build_mean(b, terms, others) : terms, DIMS(-1));
}

Value *build_losses(Builder *b, const Loss *loss, Value *prediction, Value *target, GPtrArray *notes) {
    return mean_by_example(b, loss_terms(b, loss, build_widened(b, prediction), target, notes));
}

Value *build_guesses(Builder *b, const Loss *loss, Value *prediction) {
    return build_squeeze(b, build_argsort(b, prediction, loss->class_axis, 1, true), loss->class_axis);
}
