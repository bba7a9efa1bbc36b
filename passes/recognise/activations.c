// GELU, SiLU and HardSwish. Each is x times a gate that rises from 0 to 1: some S-shaped function of a polynomial in x,
// scaled and shifted. Exporters order and group the constants in many ways, so the polynomial and the scales are
// computed and compared, not matched piece by piece.
#include "passes/match.h"

#include <math.h>

enum { TERMS = 4, MAX_DEPTH = 6, MAX_SCALINGS = 2 };

typedef struct {
    double at[TERMS]; // by power
} Polynomial;

typedef struct {
    ScalarOp activation, curve;
    double low, high; // the curve's range
    Polynomial argument;
} Gate;

#define ROOT_TWO_OVER_PI (M_2_SQRTPI * M_SQRT1_2)
static const Gate gates[] = {
    {OP_GELU, OP_ERF, -1, 1, {{0, M_SQRT1_2}}},
    {OP_GELU_TANH, OP_TANH, -1, 1, {{0, ROOT_TWO_OVER_PI, 0, 0.044715 * ROOT_TWO_OVER_PI}}},
    {OP_SILU, OP_SIGMOID, 0, 1, {{0, 1}}},
};

// False if the degree would pass 3.
static bool multiply(const Polynomial *p, const Polynomial *q, Polynomial *product) {
    *product = (Polynomial){0};
    for (int i = 0; i < TERMS; i++)
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS)
                product->at[i + j] += p->at[i] * q->at[j];
            else if (p->at[i] != 0 && q->at[j] != 0)
                return false;
        }
    return true;
}

// Recurses at most MAX_DEPTH deep.
static bool polynomial_in(Value *value, const Value *x, int depth, Polynomial *result) {
    *result = (Polynomial){{0, 1}};
    if (value == x || depth == MAX_DEPTH)
        return value == x;
    Polynomial p, q;
    Affine step = {value, 1, 0};
    if (affine_peel(&step)) {
        if (!polynomial_in(step.core, x, depth + 1, &p))
            return false;
        for (int i = 0; i < TERMS; i++)
            result->at[i] = step.scale * p.at[i] + (i == 0 ? step.shift : 0);
        return true;
    }
    Value *const *in = value->node->inputs;
    if ((!is_map(value, OP_ADD) && !is_map(value, OP_MUL)) || !polynomial_in(in[0], x, depth + 1, &p) ||
        !polynomial_in(in[1], x, depth + 1, &q))
        return false;
    for (int i = 0; i < TERMS; i++)
        result->at[i] = p.at[i] + q.at[i];
    return is_map(value, OP_ADD) || multiply(&p, &q, result);
}

// The gate whose curve makes `value`. Any clamp will do for HardSwish, if it meets its bounds at -3 and 3.
static bool find_gate(const Value *value, Gate *gate) {
    for (size_t i = 0; i < G_N_ELEMENTS(gates); i++)
        if (is_map(value, gates[i].curve)) {
            *gate = gates[i];
            return true;
        }
    double low, high;
    if (!uniform_number(map_operand(value, OP_CLAMP, 1), &low) ||
        !uniform_number(map_operand(value, OP_CLAMP, 2), &high) || !(low < high))
        return false;
    *gate = (Gate){OP_HARD_SWISH, OP_CLAMP, low, high, {{(low + high) / 2, (high - low) / 6}}};
    return true;
}

// Whether `argument` is `sign` times the gate's polynomial in x.
static bool has_argument(const Gate *gate, Value *argument, const Value *x, double sign) {
    Polynomial found;
    if (!polynomial_in(argument, x, 0, &found))
        return false;
    for (int i = 0; i < TERMS; i++)
        if (!is_about(found.at[i], sign * gate->argument.at[i], dtype_of(x)))
            return false;
    return true;
}

static Value *build_times(Builder *b, Value *value, double factor) {
    return is_about(factor, 1, dtype_of(value)) ? value : build_binary_number(b, OP_MUL, value, factor);
}

static Value *recognise_product(Builder *b, Value *linear, Value *gated) {
    Affine curve = affine_of(gated);
    Gate gate;
    if (!find_gate(curve.core, &gate))
        return NULL;
    // An odd curve may be written upside down, as in 1 - erf(-x).
    double sign = gate.low == -gate.high && gate.curve != OP_CLAMP && curve.scale * curve.shift < 0 ? -1 : 1;
    double scale = sign * curve.scale;
    if (!is_about(curve.shift, -scale * gate.low, dtype_of(gated)))
        return NULL;
    Affine x = {linear, 1, 0};
    for (int scalings = 0; !has_argument(&gate, curve.core->node->inputs[0], x.core, sign); scalings++)
        if (scalings == MAX_SCALINGS || !affine_peel(&x) || x.shift != 0)
            return NULL;
    return build_times(b, build_unary(b, gate.activation, x.core), x.scale * scale * (gate.high - gate.low));
}

// The factor that a product was left with may be cancelled by the next step, as in x * (1 + erf(...)) * 0.5.
static Value *cancel_factor(Value *value) {
    Affine affine = {value, 1, 0};
    for (int step = 0; step < 2; step++)
        if (!affine_peel(&affine) || affine.shift != 0)
            return NULL;
    bool is_activation = is_map(affine.core, OP_HARD_SWISH);
    for (size_t i = 0; i < G_N_ELEMENTS(gates); i++)
        is_activation |= is_map(affine.core, gates[i].activation);
    return is_activation && is_about(affine.scale, 1, dtype_of(value)) ? affine.core : NULL;
}

Value *recognise_activation(Builder *b, Node *node) {
    Value *found = cancel_factor(node->outputs);
    for (int side = 0; side < 2 && !found && is_map(node->outputs, OP_MUL); side++)
        found = recognise_product(b, node->inputs[side], node->inputs[!side]);
    return found;
}
