#include "backend/codelets/elementwise/quantize.h"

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

// A missing shift is -0, which changes nothing, not even a zero's sign.
static bool rescale(const Shortcut *s, char *const *operands, void *out, int64_t count) {
    Vec scale = splat(number_or(operands, s->scale, 1)), shift = splat(number_or(operands, s->zero_point, -0.0F));
    Vec low = splat(number_or(operands, s->low, -INFINITY)), high = splat(number_or(operands, s->high, INFINITY));
    if (isnan(low[0]) || isnan(high[0]))
        return false;
    const float *x = (const float *)operands[s->x];
    for (int64_t i = 0; i < count; i += LANES)
        store_some((float *)out + i, at_most(high, at_least(low, load_some(x + i, count - i) * scale + shift)),
                   count - i);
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

// Steps back over an op that gives f32, if that is what comes next and its other operands are numbers.
static bool step_over(Walk *w, ScalarOp op, int *second, int *third) {
    int index = w->at - w->input_count;
    const ChainOp *found = index < 0 ? NULL : &w->chain->ops[index];
    if (!found || found->op != op || found->dtype != DT_F32 || (w->members && count_readers(w->chain, w->at) != 1))
        return false;
    for (int k = 1; k < scalar_op_arity(op); k++)
        if (found->operands[k] >= w->input_count || !(w->numbers >> found->operands[k] & 1))
            return false;
    if (second)
        *second = found->operands[1];
    if (third)
        *third = found->operands[2];
    w->members |= 1U << index;
    w->at = found->operands[0];
    return true;
}

Shortcut find_shortcut(const Chain *chain, int last, int input_count, const DType *types, uint32_t numbers) {
    const ChainOp *op = &chain->ops[last];
    Shortcut s = {.scale = -1, .zero_point = -1, .low = -1, .high = -1};
    Walk w = {chain, input_count, numbers, .at = input_count + last};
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
    } else {
        int steps = step_over(&w, OP_CLAMP, &s.low, &s.high);
        steps += step_over(&w, OP_ADD, &s.zero_point, NULL);
        steps += step_over(&w, OP_MUL, &s.scale, NULL);
        s.run = steps > 1 ? rescale : NULL;
    }
    s.x = w.at;
    s.members = s.run ? w.members & ~(1U << last) : 0;
    return s;
}
