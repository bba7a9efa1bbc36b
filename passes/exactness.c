// The exactness pass marks the contractions that must be summed plainly.
//
// A plain sum of zeros, or of small whole numbers, is exact. Winograd's methods give almost that, which is as good
// until a comparison, a rounding or a division by it makes a gross error of a tiny one. So one backward sweep starts at
// each such op and marks the contractions that it reaches. It stops where nothing can be exact anyway, which leaves
// ordinary networks their fast methods.
#include "ir/constant.h"
#include "ir/ops/composites.h"
#include "ir/ops/control.h"
#include "ir/ops/forest.h"
#include "passes/match.h"
#include "passes/passes.h"

#include <math.h>

typedef enum {
    NEED_NONE,
    NEED_NEAREST, // the contractions that make the value must be plain
    NEED_ALL,     // and so must those before them
} Need;

typedef struct {
    Need need;
    // Another ONNX op sees the value. A step that stays inside one, as in LeakyRelu and QuantizeLinear, is
    // either continuous or expected to fall both ways.
    bool is_seen;
} Use;

enum { MAX_DEPTH = 12 };
// An epsilon of at least this size swamps a contraction's error, or its square.
static const double SAFE_EPSILON = 1e-2, SAFE_EPSILON_OF_SQUARES = 1e-7;

static bool is_square(const Value *value) {
    return is_map(value, OP_MUL) && value->node->inputs[0] == value->node->inputs[1];
}

// Whether a value is made of squares, as a variance or a length is.
static bool is_magnitude(const Value *value) {
    for (int depth = 0; depth < MAX_DEPTH && value->node->op.input_count > 0; depth++) {
        const Node *node = value->node;
        ScalarOp op = elementwise_op(node);
        double factor;
        if (is_square(value))
            return true;
        const Value *difference = op == OP_RELU ? node->inputs[0] : NULL; // the mean square less the squared mean
        if (difference && is_map(difference, OP_SUB) && is_square(difference->node->inputs[1])) {
            value = difference->node->inputs[0];
            continue;
        }
        bool scales = (op == OP_MUL || op == OP_DIV) && uniform_number(node->inputs[1], &factor) && factor > 0;
        if (!scales && op != OP_SQRT && op != OP_CAST && !op_is_view(&node->op) && !made_by(value, &reduce_primitive) &&
            !made_by(value, &pool_primitive))
            return false;
        value = node->inputs[0];
    }
    return false;
}

static bool is_clear_of_zero(Value *value) {
    value = view_root(value);
    for (int depth = 0; depth < MAX_DEPTH && (is_map(value, OP_SQRT) || is_map(value, OP_CAST)); depth++)
        value = view_root(value->node->inputs[0]);
    ScalarOp op = elementwise_op(value->node);
    Value *const *in = value->node->inputs;
    for (int side = 0; side < 2 && (op == OP_ADD || op == OP_MAX || op == OP_CLAMP); side++) {
        double epsilon;
        if (uniform_number(in[side], &epsilon))
            return epsilon >= (is_magnitude(in[!side]) ? SAFE_EPSILON_OF_SQUARES : SAFE_EPSILON);
    }
    return op == OP_EXP || op == OP_SIGMOID || op == OP_SOFTPLUS;
}

static bool is_threshold(const Node *comparison) {
    double number;
    return (uniform_number(comparison->inputs[0], &number) || uniform_number(comparison->inputs[1], &number)) &&
           number != 0;
}

// Whether the node may magnify the least error in an operand.
static bool magnifies(const Node *node, int input, bool is_seen) {
    Value *x = node->inputs[input];
    double exponent;
    if (node->op.primitive == &forest_primitive || node->op.primitive == &sort_primitive)
        return true;
    switch (elementwise_op(node)) {
    case OP_SIGN:
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND:
    case OP_IS_NAN:
    case OP_IS_INF: return is_seen;
    // ArgMax gives the first of equal extremes, as a sort does, so ties must stay ties.
    case OP_EQUAL: return is_seen || made_by(view_root(node->inputs[!input]), &reduce_primitive);
    case OP_LESS:
    case OP_LESS_EQUAL: return is_seen || is_threshold(node);
    case OP_CAST: return !dtype_is_float(dtype_of(node->outputs)) && !in_one_op(node, x->node);
    case OP_DIV: return input == 1 && !is_clear_of_zero(x);
    case OP_LOG: return !is_clear_of_zero(x);
    case OP_SQRT: return !is_clear_of_zero(x) && !is_magnitude(x);
    case OP_POW: // a negative base needs a whole exponent
        return !is_clear_of_zero(x) &&
               !(uniform_number(node->inputs[1], &exponent) && exponent >= 0 && exponent == trunc(exponent));
    case OP_MOD:
    case OP_FMOD:
    case OP_BITCAST:
    case OP_ASIN: // these are NaN just past 1
    case OP_ACOS:
    case OP_ACOSH:
    case OP_ATANH: return true;
    default: return false;
    }
}

// select(0 < x, x, a x) and its like are continuous, whichever way the comparison falls.
static bool is_kink(const Node *select) {
    const Node *test = select->inputs[0]->node;
    if (!is_map(test->outputs, OP_LESS) && !is_map(test->outputs, OP_LESS_EQUAL))
        return false;
    int side = is_number(test->inputs[0], 0);
    const Value *x = test->inputs[side];
    bool vanishes = is_number(test->inputs[!side], 0);
    for (int i = 1; i <= 2; i++) {
        const Value *branch = select->inputs[i];
        vanishes &= branch == x || is_number(branch, 0) || map_operand(branch, OP_MUL, 0) == x ||
                    map_operand(branch, OP_MUL, 1) == x;
    }
    return vanishes;
}

static bool shows_operand(const Node *node, int input) {
    const Value *operand = node->inputs[input];
    if (in_one_op(node, operand->node))
        return is_map(node->outputs, OP_CAST) && dtype_of(operand) == DT_BOOL; // as in Binarizer
    return !(input == 0 && is_map(node->outputs, OP_SELECT) && is_kink(node));
}

// Whether a value is a small constant of mostly unrelated fractions. What it is added to is then no round number.
static bool is_trained_bias(Value *value) {
    enum { FINEST_ROUND_FRACTION = 256 };
    const Value *root = view_root(value);
    double number;
    if (!root->is_constant || count_of(root) > EAGER_LIMIT || uniform_number(root, &number))
        return false;
    g_autoptr(Tensor) tensor = constant_tensor(root, NULL);
    int64_t fractions = 0;
    for (int64_t i = 0; tensor && i < count_of(root); i++)
        fractions += fmod(tensor_double(tensor, i) * FINEST_ROUND_FRACTION, 1) != 0;
    return 2 * fractions > count_of(root);
}

static bool is_contraction(const Node *node) {
    const Primitive *primitive = node->op.primitive;
    return primitive == &matmul_primitive || primitive == &conv_primitive || primitive == &conv_transpose_primitive;
}

// What a node asks of its operands, so that its result is as exact as `need` says.
static Need passed_back(const Node *node, Need need) {
    if (need == NEED_NONE || node->op.primitive == &softmax_primitive || node->op.primitive == &normalize_primitive ||
        node->op.primitive == &attention_primitive)
        return NEED_NONE;
    if (need == NEED_NEAREST)
        return is_contraction(node) ? NEED_NONE : NEED_NEAREST;
    ScalarOp op = elementwise_op(node);
    bool blurs =
        op == OP_EXP || op == OP_SIGMOID || op == OP_SOFTPLUS ||
        ((op == OP_ADD || op == OP_SUB) && (is_trained_bias(node->inputs[0]) || is_trained_bias(node->inputs[1])));
    return blurs ? NEED_NEAREST : NEED_ALL;
}

static Need mark_graph(Graph *graph, Need of_outputs);

// A body's ports are not told apart. A loop's results are also the next round's operands.
static Need mark_bodies(const ControlAttrs *control, bool is_loop, Need of_results) {
    Need of_operands = NEED_NONE;
    for (int i = 0; i < control->body_count; i++) {
        Need need = mark_graph(control->bodies[i], of_results);
        of_operands = MAX(of_operands, need);
    }
    if (is_loop && of_operands > of_results)
        mark_graph(control->bodies[0], of_operands);
    return MAX(of_operands, is_loop ? of_results : NEED_NONE);
}

static void mark_node(Node *node, Use *uses) {
    Need need = NEED_NONE;
    for (int i = 0; i < node->op.output_count; i++)
        need = MAX(need, uses[node->outputs[i].id].need);
    node->exact |= need > NEED_NONE && is_contraction(node);
    const ControlAttrs *control = node_control(node);
    need = control ? mark_bodies(control, node->op.primitive != &if_primitive, need) : passed_back(node, need);
    bool is_seen = uses[node->outputs->id].is_seen;
    for (int i = 0; i < node->op.input_count; i++) {
        const Value *operand = node->inputs[i];
        Use *use = &uses[operand->id];
        use->is_seen |= shows_operand(node, i);
        if (dtype_is_float(dtype_of(operand)) && !operand->is_constant)
            use->need = magnifies(node, i, is_seen) ? NEED_ALL : MAX(use->need, need);
    }
}

// Returns the most that any input needs.
static Need mark_graph(Graph *graph, Need of_outputs) {
    g_autofree Use *uses = g_new0(Use, graph->value_count + 1);
    for (int i = 0; i < (int)graph->outputs->len; i++) {
        const Value *output = graph_output(graph, i)->value;
        uses[output->id] = (Use){dtype_is_float(dtype_of(output)) ? of_outputs : NEED_NONE, .is_seen = true};
    }
    for (int position = (int)graph->nodes->len; position-- > 0;)
        if (graph_node(graph, position)->op.output_count > 0)
            mark_node(graph_node(graph, position), uses);
    Need of_inputs = NEED_NONE;
    for (int i = 0; i < (int)graph->inputs->len; i++)
        of_inputs = MAX(of_inputs, uses[graph_input(graph, i)->id].need);
    return of_inputs;
}

bool exactness_pass(Graph *graph, const PassOptions *options, G_GNUC_UNUSED GError **error) {
    mark_graph(graph, options->feeds_later_stage ? NEED_NEAREST : NEED_NONE);
    return true;
}
