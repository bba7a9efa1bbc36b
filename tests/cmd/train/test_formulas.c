// Each loss, optimiser and schedule against a calculation in double: y = x w, with losses written out from their
// definitions, gradients by central differences, and updates from PyTorch's documented algorithms.
#include "tests/support/training.h"

#include <math.h>
#include <string.h>

enum { ROWS = 5, INPUTS = 4, CLASSES = 3, WEIGHTS = INPUTS * CLASSES, STEPS = 4 };

static const double *x, *targets, labels[ROWS] = {2, 0, 1, 1, 2};
static double shares[ROWS * CLASSES];

// One example's loss, from its scores.
typedef double RowLoss(const double *y, int64_t row);

static double log_sum_exp(const double *y) {
    return log(exp(y[0]) + exp(y[1]) + exp(y[2]));
}

static double cross_entropy(const double *y, int64_t row) {
    return log_sum_exp(y) - y[(int)labels[row]];
}

#define MEAN_OVER_CLASSES(name, term)                                   \
    static double name(const double *y, int64_t row) {                  \
        double sum = 0;                                                 \
        for (int64_t k = 0, at = row * CLASSES; k < CLASSES; k++, at++) \
            sum += (term);                                              \
        return sum / CLASSES;                                           \
    }

static double binary_entropy(double p, double t) {
    return -t * log(p) - (1 - t) * log(1 - p);
}

MEAN_OVER_CLASSES(soft_cross_entropy, (log_sum_exp(y) - y[k]) * shares[at] * CLASSES)
MEAN_OVER_CLASSES(sigmoid_bce, binary_entropy(1 / (1 + exp(-y[k])), shares[at]))
MEAN_OVER_CLASSES(softmax_bce, binary_entropy(exp(y[k] - log_sum_exp(y)), shares[at]))
MEAN_OVER_CLASSES(mse, pow(y[k] - targets[at], 2))
MEAN_OVER_CLASSES(l1, fabs(y[k] - targets[at]))
MEAN_OVER_CLASSES(exponential, exp(y[k]))

static double mean_loss(RowLoss *loss, const double *w) {
    double sum = 0;
    for (int row = 0; row < ROWS; row++) {
        double y[CLASSES] = {0};
        for (int i = 0; i < WEIGHTS; i++)
            y[i % CLASSES] += x[row * INPUTS + i / CLASSES] * w[i];
        sum += loss(y, row);
    }
    return sum / ROWS;
}

static void differentiate(RowLoss *loss, const double *w, double *gradient) {
    for (int i = 0; i < WEIGHTS; i++) {
        double up[WEIGHTS], down[WEIGHTS];
        memcpy(up, w, sizeof up);
        memcpy(down, w, sizeof down);
        up[i] += 1e-6;
        down[i] -= 1e-6;
        gradient[i] = (mean_loss(loss, up) - mean_loss(loss, down)) / 2e-6;
    }
}

typedef enum { SGD, NESTEROV, ADAM, ADAMW, LAMB, ADAGRAD, RMSPROP, ADADELTA } Rule;

typedef struct {
    const char *flags;
    Rule rule;
    double rate, decay, first, second, epsilon; // `first` is the momentum or beta1
    double clip;
    const double *factors; // of the rate at each step, or NULL
} Method;

// How far one weight moves against its gradient, for a rate of 1. `s` is its state.
static double direction(const Method *m, int t, double w, double g, double *s) {
    bool decoupled = m->rule == ADAMW || m->rule == LAMB;
    g += decoupled ? 0 : m->decay * w;
    s[1] = m->rule == ADAGRAD ? s[1] + g * g : m->second * s[1] + (1 - m->second) * g * g;
    switch (m->rule) {
    case SGD: return s[0] = m->first * s[0] + g;
    case NESTEROV: return g + m->first * (s[0] = m->first * s[0] + g);
    case ADAGRAD: return g / (sqrt(s[1]) + m->epsilon);
    case RMSPROP: return s[0] = m->first * s[0] + g / (sqrt(s[1]) + m->epsilon);
    case ADADELTA:
        g *= sqrt((s[0] + m->epsilon) / (s[1] + m->epsilon));
        s[0] = m->second * s[0] + (1 - m->second) * g * g;
        return g;
    default:
        s[0] = m->first * s[0] + (1 - m->first) * g;
        return s[0] / (1 - pow(m->first, t)) / (sqrt(s[1] / (1 - pow(m->second, t))) + m->epsilon) +
               (decoupled ? m->decay * w : 0);
    }
}

static double norm(const double *v) {
    double length = 0;
    for (int i = 0; i < WEIGHTS; i++)
        length = hypot(length, v[i]);
    return length;
}

static void step_by_hand(const Method *m, RowLoss *loss, int t, double *w, double state[][2]) {
    double g[WEIGHTS], d[WEIGHTS];
    differentiate(loss, w, g);
    double clip = m->clip ? fmin(1, m->clip / norm(g)) : 1;
    for (int i = 0; i < WEIGHTS; i++)
        d[i] = direction(m, t, w[i], clip * g[i], state[i]);
    double rate = m->rate * (m->factors ? m->factors[t - 1] : 1) * (m->rule == LAMB ? norm(w) / norm(d) : 1);
    for (int i = 0; i < WEIGHTS; i++)
        w[i] -= rate * d[i];
}

typedef struct {
    const char *name, *last_op;
    RowLoss *by_hand;
    enum { LABELS, SHARES, TARGETS } target;
} Objective;

static void write_problem(const Objective *objective, double *w) {
    enter_scratch_folder();
    x = numbers(1, (int64_t)ROWS * INPUTS);
    targets = numbers(2, G_N_ELEMENTS(shares));
    memcpy(w, numbers(3, WEIGHTS), WEIGHTS * sizeof *w);
    for (size_t i = 0; i < G_N_ELEMENTS(shares); i++)
        shares[i] = fabs(targets[i]);
    g_autofree char *graph = g_strdup_printf("(x: f32[5,4]) -> (z: f32[5,3]) { %s y = MatMul(x, w); z = %s(y); }",
                                             initializer("w", DIMS(INPUTS, CLASSES), w), objective->last_op);
    write_model("m.onnx", graph);
    save_array("data", "x", DT_F32, DIMS(ROWS, INPUTS), x);
    if (objective->target == LABELS)
        save_array("data", "target", DT_I64, DIMS(ROWS), labels);
    else
        save_array("data", "target", DT_F32, DIMS(ROWS, CLASSES), objective->target == SHARES ? shares : targets);
}

static void assert_trains_as_by_hand(const Objective *objective, const Method *method) {
    double w[WEIGHTS], state[WEIGHTS][2] = {{0}};
    write_problem(objective, w);
    assert_shell(0, "wrote out.onnx", TRAIN "--verify --steps %d --loss %s %s", STEPS, objective->name, method->flags);
    g_autoptr(GArray) losses = logged("log", "loss");
    ck_assert_uint_eq(losses->len, STEPS);
    for (int t = 1; t <= STEPS; t++) {
        ck_assert_double_eq_tol(figure(losses, t - 1), mean_loss(objective->by_hand, w), 2e-6);
        step_by_hand(method, objective->by_hand, t, w, state);
    }
    g_autoptr(Tensor) trained = read_initializer("out.onnx", "w");
    for (int i = 0; i < WEIGHTS; i++)
        ck_assert_double_eq_tol(tensor_double(trained, i), w[i], 2e-6);
}

static const Objective objectives[] = {
    {"mse", "Identity", mse, TARGETS},
    {"l1", "Identity", l1, TARGETS},
    {"cross-entropy", "Identity", cross_entropy, LABELS},
    {"cross-entropy", "Identity", soft_cross_entropy, SHARES},
    {"nll", "LogSoftmax", cross_entropy, LABELS},
    {"bce", "Sigmoid", sigmoid_bce, SHARES},
    {"bce", "Identity", sigmoid_bce, SHARES},
    {"bce", "Softmax", softmax_bce, SHARES},
    {"output:z", "Exp", exponential, TARGETS},
};

REPEATED_TEST(each_loss_is_its_definition, G_N_ELEMENTS(objectives)) {
    assert_trains_as_by_hand(&objectives[_i], &(Method){"--optimizer sgd --lr 0.5", SGD, 0.5});
}

#define BY_SGD "--optimizer sgd --lr 0.5 "

static const Method methods[] = {
    {"--optimizer sgd", SGD, 1e-3},
    {BY_SGD "--momentum 0.9 --weight-decay 0.1", SGD, 0.5, 0.1, 0.9},
    {BY_SGD "--momentum 0.9 --nesterov", NESTEROV, 0.5, 0, 0.9},
    {BY_SGD "--clip-norm 0.05", SGD, 0.5, .clip = 0.05},
    {BY_SGD "--clip-norm 100", SGD, 0.5},
    {"", ADAM, 1e-3, 0, 0.9, 0.999, 1e-8},
    {"--lr 0.1 --weight-decay 0.2 --beta1 0.5 --beta2 0.7 --epsilon 0.01", ADAM, 0.1, 0.2, 0.5, 0.7, 0.01},
    {"--lr 0.1 --clip-norm 0.05 -O0", ADAM, 0.1, 0, 0.9, 0.999, 1e-8, 0.05},
    {"--optimizer adamw --lr 0.1", ADAMW, 0.1, 0.01, 0.9, 0.999, 1e-8},
    {"--optimizer lamb --lr 0.1 --weight-decay 0.1", LAMB, 0.1, 0.1, 0.9, 0.999, 1e-6},
    {"--optimizer lamb --device mk2 --tiles 4 --check-memory", LAMB, 1e-3, 0, 0.9, 0.999, 1e-6},
    {"--optimizer adagrad --weight-decay 0.1", ADAGRAD, 1e-2, 0.1, .epsilon = 1e-10},
    {"--optimizer rmsprop", RMSPROP, 1e-2, 0, 0, 0.99, 1e-8},
    {"--optimizer rmsprop --momentum 0.5 --weight-decay 0.1", RMSPROP, 1e-2, 0.1, 0.5, 0.99, 1e-8},
    {"--optimizer adadelta --weight-decay 0.1", ADADELTA, 1, 0.1, 0, 0.9, 1e-6},
    {BY_SGD "--schedule linear", SGD, 0.5, .factors = VALUES(1, 0.75, 0.5, 0.25)},
    {BY_SGD "--schedule cosine --warmup 1", SGD, 0.5, .factors = VALUES(1, 1, 0.75, 0.25)},
    {BY_SGD "--schedule step --decay-every 3 --decay 0.2", SGD, 0.5, .factors = VALUES(1, 1, 1, 0.2)},
    {BY_SGD "--warmup 3", SGD, 0.5, .factors = VALUES(1.0 / 3, 2.0 / 3, 1, 1)},
};

REPEATED_TEST(each_optimizer_is_its_algorithm, G_N_ELEMENTS(methods)) {
    assert_trains_as_by_hand(&objectives[0], &methods[_i]);
}

// Seven examples in batches of five: the second batch is mostly padding.
TEST(validation_counts_each_example_once) {
    double w[WEIGHTS], loss = 0, right = 0;
    write_problem(&objectives[2], w);
    const double *held_out = numbers(9, (int64_t)7 * INPUTS), answers[7] = {0, 1, 2, 2, 1, 0, 1};
    save_array("test", "x", DT_F32, DIMS(7, INPUTS), held_out);
    save_array("test", "target", DT_U8, DIMS(7, 1), answers);
    assert_shell(0, "step 1: validation loss .*accuracy", TRAIN "--loss cross-entropy --lr 0 --validate test");
    for (int row = 0; row < 7; row++) {
        double y[CLASSES] = {0};
        for (int i = 0; i < WEIGHTS; i++)
            y[i % CLASSES] += held_out[row * INPUTS + i / CLASSES] * w[i];
        loss += log_sum_exp(y) - y[(int)answers[row]];
        right += y[(int)answers[row]] == fmax(y[0], fmax(y[1], y[2]));
    }
    g_autoptr(GArray) losses = logged("log", "validation_loss"), accuracies = logged("log", "validation_accuracy");
    ck_assert_double_eq_tol(figure(losses, 0), loss / 7, 1e-6);
    ck_assert_double_eq_tol(figure(accuracies, 0), right / 7, 1e-9);
}
