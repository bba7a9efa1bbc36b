#include "backend/codelets/elementwise/shortcuts.h"

#include "backend/codelets/integer/bytes.h"

#include <math.h>

static float number_or(char *const *operands, int operand, float absent) {
    return operand < 0 ? absent : *(const float *)operands[operand];
}

INLINE void quantize_some(uint8_t *y, const float *x, int64_t count, bool divides, float scale, int16_t zero_point) {
    Vec steps[4];
    UNROLL for (int v = 0; v < 4; v++) {
        Vec real = load_some(x + v * LANES, MAX(count - v * LANES, 0));
        steps[v] = at_most(splat(UINT8_MAX), divides ? real / scale : real * scale);
    }
    store_some_bytes(y, rounded_to_bytes(steps, zero_point), count);
}

void quantize_row(uint8_t *y, const float *x, int64_t count, bool divides, float scale, int16_t zero_point) {
    int64_t i = 0;
    for (; i + VECTOR_BYTES <= count; i += VECTOR_BYTES)
        quantize_some(y + i, x + i, VECTOR_BYTES, divides, scale, zero_point);
    if (i < count)
        quantize_some(y + i, x + i, count - i, divides, scale, zero_point);
}

static bool quantize(const Shortcut *s, char *const *operands, void *out, int64_t count) {
    float zero_point = number_or(operands, s->zero_point, 0), scale = number_or(operands, s->scale, 1);
    if (number_or(operands, s->low, 0) != 0 || number_or(operands, s->high, 0) != UINT8_MAX ||
        !(zero_point >= 0 && zero_point <= UINT8_MAX) || zero_point != (float)(int)zero_point)
        return false;
    quantize_row(out, (const float *)operands[s->x], count, s->divides, scale, (int16_t)zero_point);
    return true;
}

static bool dequantize(const Shortcut *s, char *const *operands, void *out, int64_t count) {
    float zero_point = number_or(operands, s->zero_point, 0), scale = number_or(operands, s->scale, 1);
    const uint8_t *x = (const uint8_t *)operands[s->x];
    for (int64_t i = 0; i < count; i += LANES)
        store_some((float *)out + i,
                   (__builtin_convertvector(load_widened(x + i, count - i), Vec) - zero_point) * scale, count - i);
    return true;
}

typedef struct {
    const float *x, *terms[AFFINE_TERMS];
    int64_t index_masks[AFFINE_TERMS]; // zero for a missing term, which is one vector that changes nothing
    Vec low, high;
} AffineStep;

INLINE void affine_some(const AffineStep *a, float *y, int64_t i, int64_t lanes, bool is_whole) {
    Vec x = load_some(a->x + i, lanes), terms[AFFINE_TERMS];
    UNROLL for (int t = 0; t < AFFINE_TERMS; t++) terms[t] = load_some(a->terms[t] + (i & a->index_masks[t]), lanes);
    if (is_whole)
        x = (x - terms[AFFINE_CENTRE]) * terms[AFFINE_INVERSE_DEVIATION];
    x = x * terms[AFFINE_SCALE] + terms[AFFINE_SHIFT];
    store_some(y + i, at_most(a->high, at_least(a->low, is_whole ? x + terms[AFFINE_RESIDUAL] : x)), lanes);
}

INLINE void affine_row(AffineStep a, float *y, int64_t count, bool is_whole) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        affine_some(&a, y, i, LANES, is_whole);
    if (i < count)
        affine_some(&a, y, i, count - i, is_whole);
}

static bool affine(const Shortcut *s, char *const *operands, void *out, int64_t count) {
    const Vec neutral[AFFINE_TERMS] = {splat(0), splat(1), splat(1), splat(-0.0F), splat(-0.0F)};
    AffineStep a = {(const float *)operands[s->x],
                    .low = splat(number_or(operands, s->low, s->rectifies ? 0 : -INFINITY)),
                    .high = splat(number_or(operands, s->high, INFINITY))};
    if (isnan(a.low[0]) || isnan(a.high[0]))
        return false;
    UNROLL for (int t = 0; t < AFFINE_TERMS; t++) {
        a.terms[t] = s->terms[t] < 0 ? (const float *)&neutral[t] : (const float *)operands[s->terms[t]];
        a.index_masks[t] = s->terms[t] < 0 ? 0 : -1;
    }
    if (a.index_masks[AFFINE_CENTRE] | a.index_masks[AFFINE_INVERSE_DEVIATION] | a.index_masks[AFFINE_RESIDUAL])
        affine_row(a, out, count, true);
    else
        affine_row(a, out, count, false);
    return true;
}

// A walk from an op's result back through first operands.
typedef struct {
    const Chain *chain;
    int input_count;
    uint32_t numbers, members;
    int at; // an operand
} Walk;

static int count_readers(const Chain *chain, int operand) {
    int readers = 0;
    for (int i = 0; i < chain->count; i++)
        for (int k = 0; k < scalar_op_arity(chain->ops[i].op); k++)
            readers += chain->ops[i].operands[k] == operand;
    return readers;
}

// What comes next, if it is such an op, gives f32, and has no reader off the walk.
static const ChainOp *next_op(const Walk *w, ScalarOp op) {
    const ChainOp *found = w->at < w->input_count ? NULL : &w->chain->ops[w->at - w->input_count];
    bool fits = found && found->op == op && found->dtype == DT_F32;
    return fits && (!w->members || count_readers(w->chain, w->at) == 1) ? found : NULL;
}

static void step_to(Walk *w, int operand) {
    w->members |= 1U << (w->at - w->input_count);
    w->at = operand;
}

// Steps back over the next op, if its other operands are numbers.
static bool step_over(Walk *w, ScalarOp op, int *second, int *third) {
    const ChainOp *found = next_op(w, op);
    if (!found)
        return false;
    for (int k = 1; k < scalar_op_arity(op); k++)
        if (found->operands[k] >= w->input_count || !(w->numbers >> found->operands[k] & 1))
            return false;
    if (second)
        *second = found->operands[1];
    if (third)
        *third = found->operands[2];
    step_to(w, found->operands[0]);
    return true;
}

// Steps back over the next op, and returns its other operand, or -1. Of a sum or a product, it follows the operand that
// was computed last.
static int step_over_term(Walk *w, ScalarOp op) {
    const ChainOp *found = next_op(w, op);
    if (!found)
        return -1;
    int side = op != OP_SUB && found->operands[1] > MAX(found->operands[0], w->input_count - 1);
    step_to(w, found->operands[side]);
    return found->operands[!side];
}

static Shortcut find_affine(Walk w) {
    Shortcut s = {.low = -1, .high = -1};
    if (!step_over(&w, OP_CLAMP, &s.low, &s.high))
        s.rectifies = step_over(&w, OP_RELU, NULL, NULL);
    int last_term = step_over_term(&w, OP_ADD), earlier_term = step_over_term(&w, OP_ADD);
    s.terms[AFFINE_SHIFT] = earlier_term < 0 ? last_term : earlier_term;
    s.terms[AFFINE_RESIDUAL] = earlier_term < 0 ? -1 : last_term;
    s.terms[AFFINE_SCALE] = step_over_term(&w, OP_MUL);
    s.terms[AFFINE_INVERSE_DEVIATION] = step_over_term(&w, OP_MUL);
    s.terms[AFFINE_CENTRE] = step_over_term(&w, OP_SUB);
    s.run = __builtin_popcount(w.members) > 1 ? affine : NULL;
    s.x = w.at;
    s.members = w.members;
    return s;
}

Shortcut find_shortcut(const Chain *chain, int last, int input_count, const DType *types, uint32_t numbers) {
    const ChainOp *op = &chain->ops[last];
    Shortcut s = {.scale = -1, .zero_point = -1, .low = -1, .high = -1};
    Walk start = {chain, input_count, numbers, .at = input_count + last}, w = start;
    if (op->op == OP_CAST && op->dtype == DT_U8) {
        w.members = 1U << last;
        w.at = op->operands[0];
        bool clamps = step_over(&w, OP_CLAMP, &s.low, &s.high);
        step_over(&w, OP_ADD, &s.zero_point, NULL);
        s.run = clamps && step_over(&w, OP_ROUND, NULL, NULL) ? quantize : NULL;
        if (!(s.divides = step_over(&w, OP_DIV, &s.scale, NULL)))
            step_over(&w, OP_MUL, &s.scale, NULL);
    } else if (step_over(&w, OP_MUL, &s.scale, NULL)) {
        step_over(&w, OP_SUB, &s.zero_point, NULL);
        bool casts = step_over(&w, OP_CAST, NULL, NULL);
        DType source = w.at < input_count ? types[w.at] : chain->ops[w.at - input_count].dtype;
        s.run = casts && source == DT_U8 ? dequantize : NULL;
    }
    s.x = w.at;
    s.members = w.members;
    s = s.run ? s : find_affine(start);
    s.members = s.run ? s.members & ~(1U << last) : 0;
    return s;
}
