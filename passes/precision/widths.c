// Chooses widths in three sweeps: forwards for what may be out of float16's range, backwards for what feeds an op that
// is sensitive to range or rounding, and forwards again to decide. On the host, every result counts as feeding one.
#include "ir/constant.h"
#include "passes/match.h"
#include "passes/precision/precision.h"

typedef struct {
    bool in_epilogue;  // it is a product's result, or is made from one by what fuses into a product
    bool sealed;       // and that product can give only 16 bits, which its epilogue then keeps
    bool sensitive;    // it feeds a sensitive op
    bool leaves_chain; // a reader is not elementwise, so it goes through memory
} Use;

typedef struct {
    const PassOptions *options;
    FloatRange *ranges;
    Use *uses;
    Width *widths;
} Planner;

bool is_flexible(const Value *value, const PassOptions *options) {
    DType dtype = dtype_of(value);
    return dtype == DT_F16 || dtype == DT_BF16 ||
           (dtype == DT_F32 && options->half_precision && options->stores_halves);
}

bool is_data_operand(const Node *node, int input) {
    return dtype_is_float(dtype_of(node->inputs[input])) && (input == 0 || node->op.primitive != &resample_primitive);
}

bool is_kept_fp32(const Node *node, const PassOptions *options) {
    for (char **pattern = options->keep_fp32; node->origin && pattern && *pattern; pattern++)
        if (g_pattern_match_simple(*pattern, node->origin))
            return node->op.input_count > 0 && !op_is_view(&node->op);
    return false;
}

// ---- ranges and epilogues

// A widening product has no gradient.
static bool can_widen(const Planner *p, const Node *product) {
    return !p->options->training && dtype_of(product->outputs) != DT_BF16;
}

static bool fuses_into_product(const Node *node) {
    switch (elementwise_op(node)) {
    case OP_ADD:
    case OP_RELU:
    case OP_TANH:
    case OP_SIGMOID:
    case OP_GELU:
    case OP_GELU_TANH:
    case OP_SILU:
    case OP_HARD_SWISH: return true;
    case OP_MAX:
    case OP_CLAMP: return node->inputs[1]->is_constant;
    default: return node->op.primitive == &reshape_primitive;
    }
}

static void find_epilogue(Planner *p, const Node *node) {
    Use *use = &p->uses[node->outputs->id];
    if (role_of(node) == ROLE_CONTRACTION)
        *use = (Use){.in_epilogue = true, .sealed = !can_widen(p, node)};
    if (!fuses_into_product(node))
        return;
    Use found = {0};
    for (int i = 0; i < node->op.input_count; i++) {
        const Value *operand = node->inputs[i];
        FloatRange range = p->ranges[operand->id];
        if (range.risk > RISK_NONE && !range.tiny)
            return;
        if (p->uses[operand->id].in_epilogue && operand->readers == 1)
            found = p->uses[operand->id];
    }
    *use = found;
}

// A large constant of 16 bits fits by its type, and one that stays in 32 is of no concern.
static bool is_worth_measuring(const Planner *p, const Value *constant) {
    DType dtype = dtype_of(constant);
    return count_of(constant) <= EAGER_LIMIT ? dtype == DT_F32 || dtype == DT_F16
                                             : dtype == DT_F32 && is_flexible(constant, p->options);
}

static void look_forwards(Planner *p, const Node *node) {
    const Value *result = node->outputs;
    if (!dtype_is_float(dtype_of(result)))
        return;
    if (made_by(result, &constant_primitive) && is_worth_measuring(p, result))
        p->ranges[result->id] = constant_range(result);
    else if (is_kept_fp32(node, p->options) && role_of(node) != ROLE_FIXED)
        p->ranges[result->id].risk = RISK_EXTREME;
    else if (dtype_of(result) != DT_BF16) // which has float32's range
        p->ranges[result->id] = result_range(node, p->ranges);
    if (p->ranges[result->id].risk == RISK_NONE)
        find_epilogue(p, node);
}

// ---- sensitivity

static bool map_is_sensitive(const Node *node, bool result_is_sensitive) {
    Value *const *in = node->inputs;
    switch (elementwise_op(node)) {
    case OP_POW:
    case OP_SQRT:
    case OP_EXP:
    case OP_EXPM1:
    case OP_LOG:
    case OP_LOG1P:
    case OP_SIN:
    case OP_COS:
    case OP_TAN:
    case OP_SINH:
    case OP_COSH:
    case OP_MOD:
    case OP_FMOD:
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND:
    case OP_EQUAL: return true;
    case OP_LESS:
    case OP_LESS_EQUAL: return !in[0]->is_constant && !in[1]->is_constant; // one may be the other's maximum
    case OP_MUL: return result_is_sensitive || in[0] == in[1];
    case OP_DIV: return result_is_sensitive || !in[1]->is_constant;
    case OP_CAST:
    case OP_CAST_SATURATE: return result_is_sensitive || (dtype_kind(dtype_of(node->outputs)) & KIND_INTEGER);
    case OP_TANH:
    case OP_SIGMOID: return false;
    default: return result_is_sensitive;
    }
}

// Whether a chain carries on from a contraction's epilogue, as with Gemm's alpha, attention's scale or a BatchNorm. It
// runs on the tiles that hold the result, so float32 adds nothing to any exchange.
static bool continues_epilogue(const Planner *p, const Node *node, int input) {
    const Value *operand = node->inputs[input];
    return p->uses[operand->id].in_epilogue && !p->uses[node->outputs->id].in_epilogue && operand->readers == 1;
}

static bool is_sensitive_to(const Planner *p, const Node *node, int input) {
    Use use = p->uses[node->outputs->id];
    bool passed_on = use.sensitive && !use.sealed;
    if (is_kept_fp32(node, p->options))
        return true;
    switch (role_of(node)) {
    case ROLE_FIXED: return false;
    case ROLE_CONTRACTION: return p->ranges[node->outputs->id].risk > RISK_NONE;
    case ROLE_NORM: return input == 0;
    case ROLE_SUM: return node->inputs[input]->readers == 1;
    case ROLE_ELEMENTWISE: return map_is_sensitive(node, passed_on) || continues_epilogue(p, node, input);
    default: return passed_on;
    }
}

static void look_backwards(Planner *p, const Node *node) {
    Use use = p->uses[node->outputs->id];
    bool in_chain =
        node->op.primitive == &broadcast_primitive
            ? !use.leaves_chain
            : (role_of(node) == ROLE_ELEMENTWISE || is_explicit_rounding(node->outputs)) && !use.in_epilogue;
    for (int i = 0; i < node->op.input_count; i++) {
        Use *operand = &p->uses[node->inputs[i]->id];
        operand->sensitive |= is_data_operand(node, i) && is_sensitive_to(p, node, i);
        operand->leaves_chain |= !in_chain;
    }
}

// ---- the decision

static bool reads_any_wide(const Planner *p, const Node *node, bool counts_constants) {
    bool found = false;
    for (int i = 0; i < node->op.input_count; i++)
        found |= is_data_operand(node, i) && p->widths[node->inputs[i]->id].stored_wide &&
                 (counts_constants || !node->inputs[i]->is_constant);
    return found;
}

// A cast from another kind of number goes through float32, and so has its overflow checked.
static bool converts(const Node *node) {
    return scalar_op_is_cast(elementwise_op(node)) && dtype_size(dtype_of(node->inputs[0])) != 2;
}

static Width width_on_tiles(const Planner *p, const Node *node) {
    Use use = p->uses[node->outputs->id];
    bool sensitive = use.sensitive && !use.sealed, wanted = sensitive || (!use.leaves_chain && !use.in_epilogue);
    bool first_is_wide = p->widths[node->inputs[0]->id].stored_wide;
    if (p->ranges[node->outputs->id].risk > RISK_NONE || is_kept_fp32(node, p->options))
        return (Width){.stored_wide = true, .reads_wide = true};
    switch (role_of(node)) {
    case ROLE_CONTRACTION: return (Width){.stored_wide = sensitive, .widens = sensitive};
    case ROLE_ELEMENTWISE:
        return (Width){wanted, wanted || (!use.in_epilogue && (reads_any_wide(p, node, true) || converts(node)))};
    case ROLE_SUM: return (Width){wanted, true};
    case ROLE_SELECTION: {
        bool shrinks = count_of(node->outputs) < count_of(node->inputs[0]) || !dtype_is_float(dtype_of(node->outputs));
        bool wide = reads_any_wide(p, node, node->op.primitive == &gather_primitive);
        return (Width){wide && wanted, wide && (wanted || shrinks)};
    }
    default: return (Width){first_is_wide && wanted, first_is_wide};
    }
}

static Width width_of(const Planner *p, const Node *node) {
    const Value *result = node->outputs;
    Role role = role_of(node);
    if (made_by(result, &constant_primitive) && count_of(result) > EAGER_LIMIT && is_flexible(result, p->options))
        return (Width){p->ranges[result->id].risk > RISK_NONE};
    if (role == ROLE_FIXED)
        return (Width){dtype_size(dtype_of(result)) >= 4};
    if (role == ROLE_VIEW)
        return (Width){p->widths[node->inputs[0]->id].stored_wide};
    if (dtype_is_float(dtype_of(result)) && !is_flexible(result, p->options))
        return (Width){true, true};
    if (p->options->stores_halves)
        return width_on_tiles(p, node);
    // A cache is written where it lies, in its own type.
    bool writes_input = made_by(result, &scatter_primitive) && made_by(view_root(node->inputs[0]), &input_primitive);
    bool wide = role != ROLE_SELECTION || (!writes_input && reads_any_wide(p, node, true));
    return (Width){wide, wide};
}

Width *plan_widths(Graph *graph, const PassOptions *options) {
    g_autofree FloatRange *ranges = g_new0(FloatRange, graph->value_count);
    g_autofree Use *uses = g_new0(Use, graph->value_count);
    Planner p = {options, ranges, uses, g_new0(Width, graph->value_count)};
    if (options->stores_halves) {
        graph_count_readers(graph);
        FOR_EACH_NODE (node, graph)
            if (node->op.output_count > 0)
                look_forwards(&p, node);
        for (int i = 0; i < (int)graph->outputs->len; i++)
            uses[graph_output(graph, i)->value->id].sensitive = dtype_of(graph_output(graph, i)->value) == DT_F32;
        for (int position = (int)graph->nodes->len; position-- > 0;)
            if (graph_node(graph, position)->op.output_count > 0)
                look_backwards(&p, graph_node(graph, position));
    }
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->op.output_count; i++)
            p.widths[node->outputs[i].id] =
                i == 0 ? width_of(&p, node) : (Width){dtype_size(dtype_of(&node->outputs[i])) >= 4};
    return p.widths;
}
