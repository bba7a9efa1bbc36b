// Samples where the image or any positions are float64, one at a time: its taps are listed once, and serve every
// channel.
#include "ir/ops/sample.h"

#include "backend/codelets/codelets.h"

#include <math.h>

typedef struct {
    int64_t offset; // in the image
    double weight;
    bool inside;
} Tap;

INLINE double number_at(bool is_wide, const char *numbers, int64_t offset) {
    return is_wide ? ((const double *)numbers)[offset] : ((const float *)numbers)[offset];
}

INLINE double tap_number(const Kernel *kernel, char *const *operands, int operand, const int64_t *at) {
    const View *view = &kernel->operands[operand];
    return number_at(view->type.dtype == DT_F64, operands[operand],
                     at[0] * view->strides[0] + at[1] * view->strides[1] + at[2] * view->strides[2]);
}

// Returns how many there are.
static int64_t list_taps(const Kernel *kernel, char *const *operands, int64_t batch, int64_t sample, Tap *taps) {
    const View *image = &kernel->operands[0];
    int64_t count = 1;
    taps[0] = (Tap){batch * image->strides[0], 1, true};
    for (int axis = image->type.rank - 2; axis > 0; axis--) {
        int64_t along = kernel->operands[2 * axis - 1].type.dims[1];
        for (int64_t tap = along - 1; tap >= 0; tap--) { // the first overwrites what all read
            int64_t at[] = {batch, tap, sample};
            double position = tap_number(kernel, operands, 2 * axis - 1, at);
            double weight = tap_number(kernel, operands, 2 * axis, at);
            bool inside = position >= 0 && position < (double)image->type.dims[axis];
            int64_t offset = inside ? (int64_t)position * image->strides[axis] : 0;
            for (int64_t i = 0; i < count; i++)
                taps[tap * count + i] =
                    (Tap){taps[i].offset + offset, taps[i].weight * weight, taps[i].inside && inside};
        }
        count *= along;
    }
    return count;
}

INLINE void sample_range(bool is_wide, const Kernel *kernel, char *const *operands, Range range, Tap *taps) {
    const View *image = &kernel->operands[0], *y = kernel_result(kernel);
    bool adds = ((const SampleAttrs *)kernel->op.attrs)->combine == OP_ADD;
    int64_t channel_step = image->strides[image->type.rank - 1];
    for (int64_t i = range.begin; i < range.end; i++) {
        int64_t batch = i / y->type.dims[1], sample = i % y->type.dims[1];
        int64_t count = list_taps(kernel, operands, batch, sample, taps);
        for (int64_t c = 0; c < y->type.dims[2]; c++) {
            double total = adds ? 0 : -INFINITY;
            for (const Tap *tap = taps; tap < taps + count; tap++) {
                double term =
                    tap->weight * (tap->inside ? number_at(is_wide, operands[0], tap->offset + c * channel_step) : 0);
                total = adds ? total + term : term > total || isnan(term) ? term : total;
            }
            int64_t at = batch * y->strides[0] + sample * y->strides[1] + c * y->strides[2];
            if (is_wide)
                ((double *)operands[kernel->op.input_count])[at] = total;
            else
                ((float *)operands[kernel->op.input_count])[at] = (float)total;
        }
    }
}

static void run_wide_sample(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const Type *y = &kernel_result(prepared->kernel)->type;
    Range range = range_of_part(y->dims[0] * y->dims[1], prepared->parts, part);
    if (y->dtype == DT_F64)
        sample_range(true, prepared->kernel, operands, range, worker->scratch);
    else
        sample_range(false, prepared->kernel, operands, range, worker->scratch);
}

static bool prepare_wide_sample(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    int64_t taps = 1;
    for (int i = 0; i < kernel->op.input_count; i++) {
        const Type *type = &kernel->operands[i].type;
        if ((type->dtype != DT_F32 && type->dtype != DT_F64) || (i % 2 && (taps *= type->dims[1]) > MAX_SAMPLE_TAPS))
            return false;
    }
    const Type *y = &kernel_result(kernel)->type;
    prepared->parts = parts_for(y->dims[0] * y->dims[1], 2 * (double)type_count(y) * (double)taps, threads);
    prepared->scratch_bytes = taps * sizeof(Tap);
    prepared->run = run_wide_sample;
    return true;
}

const Codelet ISA(wide_sample_codelet) = {"wide_sample", &sample_primitive, prepare_wide_sample};
