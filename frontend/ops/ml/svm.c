// SVMRegressor and SVMClassifier, which hold LIBSVM's models. A kernel is a matmul with the support vectors, and a
// decision is a second one with their coefficients.
#include "frontend/ops/ml/ml.h"
#include "ir/ops/common.h"
#include "ir/ops/control.h"

// ---- Kernels

enum { KERNEL_LINEAR, KERNEL_POLY, KERNEL_RBF, KERNEL_SIGMOID };

enum { MAX_CLASSES = 1 << 10 };

// -gamma |x - v|² = (x - centre)·direction + offset - gamma |x - centre|². Such a sum loses digits to the size of its
// terms, so the centre is the vectors' mean.
typedef struct {
    Tensor *directions;       // [vectors, features]: for any other kernel, the vectors themselves
    Tensor *centre, *offsets; // of the radial kernel alone
    Tensor *coefficients; // [vectors, decisions]; NULL for the linear kernel, which has a direction for each decision
} SupportVectors;

static int attr_kernel(OnnxCall *c) {
    int kernel = attr_choice(c, "kernel_type", "LINEAR|POLY|RBF|SIGMOID");
    onnx_require(c, kernel == KERNEL_LINEAR || attr_floats(c, "kernel_params").count == 3,
                 "kernel_params must hold gamma, coef0 and the degree");
    return kernel;
}

// Of each class; a regressor has one.
static IntList vector_counts(OnnxCall *c, int64_t *total) {
    IntList sizes = attr_ints(c, "vectors_per_class");
    *total = attr_int_within(c, "n_supports", 0, 0, INT32_MAX);
    for (int64_t i = 0; i < sizes.count; *total += sizes.at[i++])
        onnx_require(c, sizes.at[i] >= 0 && sizes.at[i] <= INT32_MAX, "vectors_per_class holds %" PRId64, sizes.at[i]);
    return sizes;
}

// A class's vectors have a coefficient against each other class, and a decision is of one pair of classes. Pairs are in
// the order (0, 1), (0, 2), ... (1, 2), ...
static Value *coefficients_by_pair(OnnxCall *c, IntList sizes, int64_t vectors) {
    int64_t classes = sizes.count, pairs = classes * (classes - 1) / 2;
    const float *listed = build_contents(c->b, listed_matrix(c, "coefficients", classes - 1, vectors, DT_F32))->data;
    Tensor *table = build_tensor(c->b, DT_F32, DIMS(vectors, pairs));
    for (int64_t own = 0, vector = 0; own < classes; own++)
        for (int64_t end = vector + sizes.at[own]; vector < end; vector++)
            for (int64_t row = 0; row < classes - 1; row++) {
                int64_t other = row + (row >= own), first = MIN(own, other);
                int64_t pair = first * (2 * classes - first - 1) / 2 + MAX(own, other) - first - 1;
                ((float *)table->data)[vector * pairs + pair] = listed[row * vectors + vector];
            }
    return build_constant(c->b, table);
}

// Vectors are listed by the sign of their coefficients, so a decision's sum would grow large before it cancels. Steps
// of the golden ratio mix them evenly.
static Value *mixed_order(Builder *b, int64_t count) {
    int64_t step = (int64_t)(0.618 * (double)count), *order = build_alloc(b, count, sizeof(int64_t));
    while (greatest_common_divisor(step, count) != 1)
        step++;
    for (int64_t i = 1; i < count; i++)
        order[i] = (order[i - 1] + step) % count;
    return build_ints(b, order, count);
}

static void centre_vectors(Builder *b, Value *listed, double gamma, SupportVectors *support, Graph *keeper) {
    enum { WIDEST_IN_F32 = 256 }; // gamma |v - centre|², which multiplies the rounding errors
    Value *vectors = build_cast(b, listed, DT_F64), *centre = build_cast(b, build_mean(b, vectors, DIMS(0)), DT_F32);
    Value *centred = build_constant(b, build_contents(b, build_sub(b, vectors, build_cast(b, centre, DT_F64))));
    Value *squares =
        build_constant(b, build_contents(b, build_reduce(b, OP_ADD, build_mul(b, centred, centred), DIMS(1))));
    double widest = fabs(gamma) * tensor_double(build_contents(b, build_reduce(b, OP_MAX, squares, DIMS(0))), 0);
    DType dtype = widest > WIDEST_IN_F32 ? DT_F64 : DT_F32;
    Value *parts[] = {centre, times(b, centred, 2 * gamma), times(b, build_squeeze(b, squares, 1), -gamma)};
    Tensor **kept[] = {&support->centre, &support->directions, &support->offsets};
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
        *kept[i] = kept_tensor(keeper, build_contents(b, build_cast(b, parts[i], dtype)));
}

static const void *digest_vectors(OnnxCall *c, int64_t features, Graph *keeper) {
    Builder *b = c->b;
    int64_t count;
    IntList sizes = vector_counts(c, &count);
    Value *vectors = listed_matrix(c, "support_vectors", count, features, DT_F32), *order = mixed_order(b, count);
    Value *coefficients =
        sizes.count > 1 ? coefficients_by_pair(c, sizes, count) : listed_matrix(c, "coefficients", count, 1, DT_F32);
    SupportVectors *support = graph_alloc(keeper, sizeof *support);
    if (attr_kernel(c) == KERNEL_LINEAR) { // the two matmuls are one
        Value *sums =
            build_matmul(b, last_axes_swapped(b, build_cast(b, coefficients, DT_F64)), build_cast(b, vectors, DT_F64));
        support->directions = kept_tensor(keeper, build_contents(b, build_cast(b, sums, DT_F32)));
        return support;
    }
    support->coefficients = kept_tensor(keeper, build_contents(b, build_take(b, coefficients, order, 0)));
    Tensor *mixed = build_contents(b, build_take(b, vectors, order, 0));
    if (attr_kernel(c) == KERNEL_RBF)
        centre_vectors(b, build_constant(b, mixed), attr_floats(c, "kernel_params").at[0], support, keeper);
    else
        support->directions = kept_tensor(keeper, mixed);
    return support;
}

static Value *times_directions(Builder *b, const SupportVectors *support, Value *x) {
    return build_matmul(b, x, last_axes_swapped(b, build_cast(b, build_constant(b, support->directions), dtype_of(x))));
}

static Value *radial_kernel(Builder *b, const SupportVectors *support, Value *x, double gamma) {
    Value *centred = build_sub(b, build_cast(b, x, support->centre->type.dtype), build_constant(b, support->centre));
    Value *own = times(b, build_reduce(b, OP_ADD, build_mul(b, centred, centred), DIMS(1)), gamma);
    Value *shared = build_add(b, times_directions(b, support, centred), build_constant(b, support->offsets));
    return build_unary(b, OP_EXP, build_cast(b, build_sub(b, shared, own), dtype_of(x)));
}

static Value *power(Builder *b, Value *x, double degree) {
    enum { MOST_MULTIPLIED = 8 };
    if (degree < 1 || degree > MOST_MULTIPLIED || degree != trunc(degree))
        return build_binary_number(b, OP_POW, x, degree);
    Value *y = x;
    for (int i = 1; i < (int)degree; i++)
        y = build_mul(b, y, x);
    return y;
}

// [rows, vectors]
static Value *kernel_values(OnnxCall *c, const SupportVectors *support, Value *x) {
    Builder *b = c->b;
    int kernel = attr_kernel(c);
    const double *parameters = attr_floats(c, "kernel_params").at;
    if (kernel == KERNEL_RBF)
        return radial_kernel(b, support, x, parameters[0]);
    Value *y = times_directions(b, support, x);
    if (kernel == KERNEL_LINEAR)
        return y;
    y = plus(b, times(b, y, parameters[0]), parameters[1]);
    return kernel == KERNEL_POLY ? power(b, y, parameters[2]) : build_unary(b, OP_TANH, y);
}

// [rows, decisions]. That of a pair of classes is positive for the first.
static Value *decisions_of(OnnxCall *c, Value *x) {
    Builder *b = c->b;
    const SupportVectors *support = node_digest(c, digest_vectors, dim_of(x, 1));
    Value *y = kernel_values(c, support, x);
    if (support->coefficients)
        y = build_matmul(b, y, build_cast(b, build_constant(b, support->coefficients), dtype_of(x)));
    return build_add(b, y, with_dims(b, required_floats(c, "rho", dtype_of(x)), DIMS(dim_of(y, 1)), "rho"));
}

// With no support vectors the coefficients are a linear model's.
static Value *plain_scores(OnnxCall *c, Value *x, int64_t count) {
    Value *rho = build_slice_axis(c->b, required_floats(c, "rho", dtype_of(x)), 0, 0, 1);
    return build_add(c->b, times_listed_rows(c, x, "coefficients", count), rho);
}

static void import_regressor(OnnxCall *c) {
    Builder *b = c->b;
    onnx_require(c, !attr_given(c, "vectors_per_class"), "a regressor has no vectors_per_class");
    Value *x = feature_rows(c), *y = attr_int(c, "n_supports", 0) ? decisions_of(c, x) : plain_scores(c, x, 1);
    if (attr_int(c, "one_class", 0))
        y = where_else(b, below(b, build_number(b, y, 0), y), build_number(b, y, 1), -1);
    c->out[0] = regressor_output(c, y);
}

// ---- One class against another

// i64[classes, classes - 1]: for each class and each other, the number of their pair. `is_first` says which it is in
// it.
static Value *pairs_by_class(Builder *b, int64_t classes, Value **is_first) {
    Tensor *pairs = build_tensor(b, DT_I64, DIMS(classes, classes - 1));
    Tensor *first = build_tensor(b, DT_BOOL, DIMS(classes, classes - 1));
    for (int64_t i = 0, pair = 0; i < classes; i++)
        for (int64_t j = i + 1; j < classes; j++, pair++) {
            tensor_set_int(pairs, i * (classes - 1) + j - 1, pair);
            tensor_set_int(pairs, j * (classes - 1) + i, pair);
            tensor_set_int(first, i * (classes - 1) + j - 1, true);
        }
    *is_first = build_constant(b, first);
    return build_constant(b, pairs);
}

// [classes, classes - 1, rows]: each class's share against each other, from the first one's in each pair.
static Value *shares_by_class(Builder *b, Value *of_first, int64_t classes) {
    Value *is_first, *pairs = pairs_by_class(b, classes, &is_first);
    Value *shares = build_take(b, last_axes_swapped(b, of_first), pairs, 0);
    return build_select(b, build_unsqueeze(b, is_first, 2), shares, plus(b, build_unary(b, OP_NEG, shares), 1));
}

static Value *most_voted(Builder *b, Value *decisions, int64_t classes) {
    if (classes == 2)
        return plus(b, build_unary(b, OP_NEG, class_above(b, decisions, 0)), 1);
    Value *wins = build_indicator(b, below(b, build_number(b, decisions, 0), decisions), decisions);
    Value *votes = build_reduce(b, OP_ADD, shares_by_class(b, wins, classes), DIMS(1));
    return best_class(b, last_axes_swapped(b, build_squeeze(b, votes, 1)));
}

// ---- Probabilities, by the second method of Wu, Lin and Weng (2004): the p that sums to 1 and minimises p'Qp. Models
// are trained with LIBSVM's iteration for that, which stops well short of the answer, so this stops where it does.
// Rows lie along the last axis.

typedef struct {
    Value *q, *diagonal; // [classes, classes, rows] and [classes, rows]
} Coupling;

static Coupling coupling_of(Builder *b, Value *chances, int64_t classes) {
    Value *shares = shares_by_class(b, chances, classes), *against = plus(b, build_unary(b, OP_NEG, shares), 1);
    Value *diagonal = build_reduce(b, OP_ADD, build_mul(b, against, against), DIMS(1));
    Value *entries =
        build_concat(b, (Value *[]){build_unary(b, OP_NEG, build_mul(b, shares, against)), diagonal}, 2, 1);
    Tensor *order = build_tensor(b, DT_I64, DIMS(classes, classes));
    for (int64_t i = 0; i < classes; i++)
        for (int64_t j = 0; j < classes; j++)
            tensor_set_int(order, i * classes + j, i * classes + (i == j ? classes - 1 : j - (j > i)));
    return (Coupling){build_take(b, flattened(b, entries, 2), build_constant(b, order), 0),
                      build_squeeze(b, diagonal, 1)};
}

static Value *times_q(Builder *b, const Coupling *coupling, Value *p) {
    return build_squeeze(b, build_reduce(b, OP_ADD, build_mul(b, coupling->q, p), DIMS(1)), 1);
}

static Value *dot(Builder *b, Value *x, Value *y) {
    return build_reduce(b, OP_ADD, build_mul(b, x, y), DIMS(0));
}

// bool[1, rows]. At the minimum every entry of Qp is p'Qp.
static Value *is_unsettled(Builder *b, Value *p, Value *qp) {
    Value *error = build_reduce(b, OP_MAX, build_unary(b, OP_ABS, build_sub(b, qp, dot(b, p, qp))), DIMS(0));
    return at_most(b, build_number(b, p, 0.005 / (double)dim_of(p, 0)), error);
}

static Value *improved(Builder *b, const Coupling *coupling, Value *p, Value *qp) {
    int64_t classes = dim_of(p, 0);
    Value *numbers = build_iota(b, dtype_of(p), DIMS(classes, 1), 0);
    for (int64_t i = 0; i < classes; i++) {
        Value *step = build_div(b, build_sub(b, dot(b, p, qp), build_slice_axis(b, qp, 0, i, i + 1)),
                                build_slice_axis(b, coupling->diagonal, 0, i, i + 1));
        Value *sum = plus(b, step, 1), *is_this = build_binary_number(b, OP_EQUAL, numbers, (double)i);
        p = build_div(b, build_add(b, p, where_else(b, is_this, step, 0)), sum);
        qp = build_div(b, build_add(b, qp, build_mul(b, step, entry_at(b, coupling->q, 0, i))), sum);
    }
    return p;
}

static Value *coupled(Builder *b, Value *chances, int64_t classes) {
    enum { GOES_ON, ROUND, P, CARRIED, MOST_ROUNDS = 100 };
    Coupling coupling = coupling_of(b, chances, classes);
    Value *initial[] = {build_scalar(b, DT_BOOL, true), build_scalar(b, DT_I64, 1),
                        build_filled(b, &coupling.diagonal->type, 1 / (double)classes)};
    Value *now[CARRIED], *next[CARRIED], *results[CARRIED];
    bool merges = b->merges;
    b->merges = false;
    int mark = control_mark(b);
    for (int i = 0; i < CARRIED; i++)
        now[i] = build_parameter(b, &initial[i]->type);
    Value *qp = times_q(b, &coupling, now[P]), *unsettled = is_unsettled(b, now[P], qp);
    next[P] = build_select(b, unsettled, improved(b, &coupling, now[P], qp), now[P]);
    next[ROUND] = plus(b, now[ROUND], 1);
    next[GOES_ON] = build_binary(b, OP_AND, build_reshape(b, build_reduce(b, OP_OR, unsettled, DIMS(1)), NO_DIMS),
                                 build_binary_number(b, OP_LESS, now[ROUND], MOST_ROUNDS));
    build_loop(b, mark, CARRIED, initial, now, next, results);
    b->merges = merges;
    return last_axes_swapped(b, results[P]);
}

// Platt's sigmoid gives the chance of the first class of each pair.
static Value *class_probabilities(OnnxCall *c, Value *decisions, int64_t classes) {
    Builder *b = c->b;
    Value *slopes =
        with_dims(b, required_floats(c, "prob_a", dtype_of(decisions)), DIMS(dim_of(decisions, 1)), "prob_a");
    Value *offsets = with_dims(b, required_floats(c, "prob_b", dtype_of(decisions)), dims_of(slopes), "prob_b");
    Value *logits = build_unary(b, OP_NEG, build_add(b, build_mul(b, decisions, slopes), offsets));
    return coupled(b, clamped(b, build_unary(b, OP_SIGMOID, logits), 1e-7, 1 - 1e-7), classes);
}

// The label is the votes', even where the probabilities favour another. Without those, the scores are the pairs'.
static void import_classifier(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = feature_rows(c), *labels = class_labels(c, "classlabels_ints");
    PostTransform transform = attr_post_transform(c);
    int64_t classes = count_of(labels), vectors;
    IntList sizes = vector_counts(c, &vectors);
    if (vectors == 0) {
        Value *scores = plain_scores(c, x, classes);
        set_classifier_outputs(c, labels, best_class(b, scores), post_transformed(b, transform, scores));
        return;
    }
    onnx_require(c, classes >= 2 && classes <= MAX_CLASSES && sizes.count == classes,
                 "there are %" PRId64 " labels and %" PRId64 " entries in vectors_per_class; both must be from 2 to %d",
                 classes, sizes.count, MAX_CLASSES);
    Value *decisions = decisions_of(c, x), *scores;
    if (attr_vector(c, "prob_a", DT_F32))
        scores = post_transformed(b, transform, class_probabilities(c, decisions, classes));
    else if (classes == 2)
        scores = two_class_scores(c, decisions, transform == POST_NONE);
    else
        scores = post_transformed(b, transform, decisions);
    set_classifier_outputs(c, labels, most_voted(b, decisions, classes), scores);
}

ONNX_OPS({"ai.onnx.ml::SVMRegressor", 1, ONNX_LATEST, "X:n1+", import_regressor},
         {"ai.onnx.ml::SVMClassifier", 1, ONNX_LATEST, "X:n1+", import_classifier})
