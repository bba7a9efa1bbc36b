// Rotary embedding, a token at a time, so that all its heads find their angles in the cache.
#include "backend/codelets/codelets.h"
#include "ir/ops/composites.h"

INLINE void turn_halves(float *y, const float *x, const float *cosines, const float *sines, int64_t pairs) {
    for (int64_t i = 0; i < pairs; i += LANES) {
        int64_t left = pairs - i;
        Vec cosine = load_some(cosines + i, left), sine = load_some(sines + i, left);
        Vec real = load_some(x + i, left), imaginary = load_some(x + pairs + i, left);
        store_some(y + i, real * cosine - imaginary * sine, left);
        store_some(y + pairs + i, real * sine + imaginary * cosine, left);
    }
}

// The angles have been spread to one for each feature, with the sine's sign.
INLINE void turn_neighbours(float *y, const float *x, const float *cosines, const float *sines, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        Vec v = load_some(x + i, count - i);
        store_some(y + i, v * load_some(cosines + i, count - i) + swap_lanes(v, 1) * load_some(sines + i, count - i),
                   count - i);
    }
}

static void run_rotary(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const View *x = prepared->kernel->operands, *y = x + 3;
    bool interleaved = ((const RotaryAttrs *)prepared->kernel->op.attrs)->interleaved;
    int64_t length = x->type.dims[2], pairs = x[1].type.dims[2], rest = x->type.dims[3] - 2 * pairs;
    float *spread = worker->scratch;
    Range tokens = range_of_part(x->type.dims[0] * length, prepared->parts, part);
    for (int64_t token = tokens.begin; token < tokens.end; token++) {
        int64_t batch = token / length, position = token % length;
        const float *cosines = (const float *)operands[1] + batch * x[1].strides[0] + position * x[1].strides[1];
        const float *sines = (const float *)operands[2] + batch * x[2].strides[0] + position * x[2].strides[1];
        for (int64_t i = 0; interleaved && i < 2 * pairs; i++) {
            spread[i] = cosines[i / 2];
            spread[2 * pairs + i] = i % 2 ? sines[i / 2] : -sines[i / 2];
        }
        const float *from = (const float *)operands[0] + batch * x->strides[0] + position * x->strides[2];
        float *to = (float *)operands[3] + batch * y->strides[0] + position * y->strides[2];
        for (int64_t head = 0; head < x->type.dims[1]; head++, from += x->strides[1], to += y->strides[1]) {
            if (interleaved)
                turn_neighbours(to, from, spread, spread + 2 * pairs, 2 * pairs);
            else
                turn_halves(to, from, cosines, sines, pairs);
            if (rest > 0)
                memmove(to + 2 * pairs, from + 2 * pairs, rest * sizeof(float));
        }
    }
}

static bool prepare_rotary(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const Type *x = &kernel->operands->type;
    if (!operands_are_floats(kernel, true))
        return false;
    prepared->parts = parts_for(x->dims[0] * x->dims[2], (double)type_count(x) / 2, threads);
    prepared->scratch_bytes = 2 * x->dims[3] * sizeof(float);
    prepared->run = run_rotary;
    return true;
}

const Codelet ISA(rotary_codelet) = {"rotary", &rotary_primitive, prepare_rotary};
