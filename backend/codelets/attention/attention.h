// What the two attention codelets share: a kernel's operands and options.
#pragma once

#include "backend/codelets/codelets.h"
#include "backend/codelets/lanes.h"
#include "backend/codelets/vector_math.h"
#include "ir/ops/composites.h"

#include <math.h>

typedef struct {
    const View *q, *k, *v, *mask, *spans, *sinks, *y; // NULL where absent
    AttentionOptions at;
    int output;
    int64_t batch, heads, group, queries, keys, depth, width;
    float scale, softcap;
    bool nan_to_zero, halves; // keys and values are f16
} AttentionProblem;

// False unless rows are contiguous, other than the keys', and all is in f32 but for keys and values.
INLINE bool read_attention(const Kernel *kernel, AttentionProblem *p) {
    const AttendAttrs *attrs = kernel->op.attrs;
    const View *views = kernel->operands, *k = &views[ATTENTION_KEY], *y = kernel_result(kernel);
    AttentionOptions at = attention_options(&kernel->op);
    *p = (AttentionProblem){.q = &views[ATTENTION_QUERY],
                            .k = k,
                            .v = &views[ATTENTION_VALUE],
                            .mask = at.mask < 0 ? NULL : &views[at.mask],
                            .spans = at.spans < 0 ? NULL : &views[at.spans],
                            .sinks = at.sinks < 0 ? NULL : &views[at.sinks],
                            .y = y,
                            .at = at,
                            .output = kernel->op.input_count,
                            .batch = y->type.dims[0],
                            .heads = y->type.dims[1],
                            .group = y->type.dims[1] / k->type.dims[1],
                            .queries = y->type.dims[2],
                            .keys = k->type.dims[2],
                            .depth = k->type.dims[3],
                            .width = y->type.dims[3],
                            .scale = (float)attrs->scale,
                            .softcap = (float)attrs->softcap,
                            .nan_to_zero = attrs->nan_to_zero,
                            .halves = k->type.dtype == DT_F16};
    return y->type.dtype == DT_F32 && p->depth > 0 && is_contiguous(p->q, -1) && is_contiguous(p->v, -1) &&
           is_contiguous(y, -1) && (!p->mask || is_contiguous(p->mask, -1)) && (!p->halves || is_contiguous(k, -1));
}

// A row of an operand of four axes, in elements.
INLINE int64_t row_offset(const View *view, int64_t batch, int64_t head, int64_t row) {
    return batch * view->strides[0] + head * view->strides[1] + row * view->strides[2];
}

INLINE float *float_row(const View *view, char *data, int64_t batch, int64_t head, int64_t row) {
    return (float *)data + row_offset(view, batch, head, row);
}

INLINE Range span_of(const AttentionProblem *p, char *const *operands, int64_t batch, int64_t query) {
    if (!p->spans)
        return (Range){0, p->keys};
    const int64_t *strides = p->spans->strides;
    const int64_t *span = (const int64_t *)operands[p->at.spans] + batch * strides[0] + query * strides[1];
    int64_t begin = CLAMP(span[0], 0, p->keys);
    return (Range){begin, CLAMP(span[strides[2]], begin, p->keys)};
}

INLINE float sink_of(const AttentionProblem *p, char *const *operands, int64_t head) {
    return p->sinks ? ((const float *)operands[p->at.sinks])[head * p->sinks->strides[0]] : -INFINITY;
}

INLINE Vec capped(Vec score, float softcap) {
    if (softcap > 0) {
        score /= softcap;
        vector_tanh(&score, 1);
        score *= softcap;
    }
    return score;
}
