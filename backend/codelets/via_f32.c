#include "backend/codelets/codelet.h"

#include "backend/fused/chain.h"
#include "ir/ops/map.h"

#include <math.h>

enum { MAX_OPERANDS = 8 };

typedef struct {
    const InstructionSet *set;
    Kernel kernel;
    PreparedKernel prepared;
    View operands[MAX_OPERANDS];
    View rows[MAX_OPERANDS][2];    // the f32 copy and the original, simplified together
    int64_t offsets[MAX_OPERANDS]; // of the copies in the scratch, or -1 for an operand that is used as it is
} ViaF32;

static void via_f32_free(void *data) {
    prepared_kernel_clear(&((ViaF32 *)data)->prepared);
    g_free(data);
}

static bool overflows_half(float number) {
    const float first_to_round_up = 65520;
    return (fabsf(number) >= first_to_round_up) & (fabsf(number) < INFINITY);
}

void trap_overflow(Worker *worker, const float *numbers, int64_t count) {
    enum { RUN = 64 }; // a fixed length, which the C compiler vectorises
    if (!worker->traps_overflow || worker->error)
        return;
    int64_t i = 0;
    for (; i + RUN <= count; i += RUN) {
        int found = 0;
        for (int k = 0; k < RUN; k++)
            found |= overflows_half(numbers[i + k]);
        if (found)
            break;
    }
    while (i < count && !overflows_half(numbers[i]))
        i++;
    if (i < count)
        fail(&worker->error, "a value overflows float16, which ends at 65504; name the node in --keep-fp32");
}

static void convert(const ViaF32 *w, int operand, float *floats, uint16_t *halves, bool widen) {
    const View *wide = &w->rows[operand][0], *narrow = &w->rows[operand][1];
    int last = wide->type.rank - 1;
    int64_t step = narrow->strides[last], run = step == 1 ? wide->type.dims[last] : 1;
    FOR_EACH_INDEX (index, wide->type.dims, last) {
        float *row = floats + view_offset(wide, index);
        uint16_t *half_row = halves + view_offset(narrow, index);
        for (int64_t i = 0; i < wide->type.dims[last]; i += run)
            if (widen)
                w->set->halves_to_floats(row + i, half_row + i * step, run);
            else
                w->set->floats_to_halves(half_row + i * step, row + i, run);
    }
}

static void run_via_f32(const PreparedKernel *prepared, char *const *operands, G_GNUC_UNUSED int part, Worker *worker) {
    const ViaF32 *w = prepared->state;
    int inputs = w->kernel.op.input_count, count = kernel_operand_count(&w->kernel);
    char *pointers[MAX_OPERANDS];
    for (int i = 0; i < count; i++) {
        pointers[i] = w->offsets[i] < 0 ? operands[i] : (char *)worker->scratch + w->offsets[i];
        if (i < inputs && w->offsets[i] >= 0)
            convert(w, i, (float *)pointers[i], (uint16_t *)operands[i], true);
    }
    for (int inner = 0; inner < w->prepared.parts; inner++)
        w->prepared.run(&w->prepared, pointers, inner, worker);
    for (int i = inputs; i < count; i++)
        if (w->offsets[i] >= 0) {
            trap_overflow(worker, (float *)pointers[i], type_count(&w->rows[i][0].type));
            convert(w, i, (float *)pointers[i], (uint16_t *)operands[i], false);
        }
}

// Lays the copy out densely in the original's order, keeping repeated axes repeated. Returns its size in bytes.
static int64_t widen_operand(ViaF32 *w, int operand) {
    View *view = &w->operands[operand], stored = *view;
    for (int axis = 0; axis < stored.type.rank; axis++)
        if (stored.strides[axis] == 0)
            stored.type.dims[axis] = MIN(stored.type.dims[axis], 1);
    Type type = type_make(DT_F32, type_dims(&stored.type));
    View copy = view_ordered(&type, view_order(&stored), NULL);
    view->type.dtype = DT_F32;
    for (int axis = 0; axis < type.rank; axis++)
        view->strides[axis] = stored.strides[axis] ? copy.strides[axis] : 0;
    w->rows[operand][0] = copy;
    w->rows[operand][1] = stored;
    views_simplify(w->rows[operand], 2);
    return round_up(type_bytes(&type), 64);
}

bool prepare_via_f32(const InstructionSet *set, const Kernel *kernel, PreparedKernel *prepared) {
    int count = kernel_operand_count(kernel);
    bool has_halves = false;
    for (int i = 0; i < count; i++)
        has_halves |= kernel->operands[i].type.dtype == DT_F16;
    // Maps name their types in their attributes, and convert for themselves.
    if (!has_halves || count > MAX_OPERANDS || kernel->op.primitive == &map_primitive ||
        kernel->op.primitive == &chain_primitive)
        return false;
    ViaF32 *w = g_new0(ViaF32, 1);
    w->set = set;
    w->kernel = (Kernel){kernel->op, w->operands};
    int64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        w->operands[i] = kernel->operands[i];
        w->offsets[i] = w->operands[i].type.dtype == DT_F16 ? bytes : -1;
        bytes += w->offsets[i] >= 0 ? widen_operand(w, i) : 0;
    }
    if (!prepare_with_codelet(set, &w->kernel, 1, &w->prepared)) {
        g_free(w);
        return false;
    }
    int64_t inner_bytes = round_up((int64_t)w->prepared.scratch_bytes, 64);
    for (int i = 0; i < count; i++)
        w->offsets[i] += w->offsets[i] >= 0 ? inner_bytes : 0;
    *prepared = (PreparedKernel){kernel, run_via_f32, w->prepared.codelet, 1, inner_bytes + bytes, w, via_f32_free};
    return true;
}
