// com.acme::Cube, (x, bias) -> (x^3 + bias, x^3), and its gradient. It is built in, but uses only the plugin header.
#include "api/tessera_plugin.h"

static bool broadcasts_to(const TesseraOpType *from, const TesseraOpType *to) {
    bool fits = from->element == to->element && from->rank <= to->rank;
    for (int axis = 0; fits && axis < from->rank; axis++)
        fits = from->dims[axis] == 1 || from->dims[axis] == to->dims[to->rank - from->rank + axis];
    return fits;
}

// Both ops give results like x, from other inputs that broadcast to it.
static void infer_like_x(TesseraCall *call) {
    const TesseraOpType *x = &call->inputs[0];
    if (x->element != TESSERA_OP_F32 && x->element != TESSERA_OP_F16 && x->element != TESSERA_OP_BF16 &&
        x->element != TESSERA_OP_F64)
        call->tessera->fail(call, "the element type of x must be floating");
    for (int i = 1; i < call->input_count; i++)
        if (!broadcasts_to(&call->inputs[i], x))
            call->tessera->fail(call, "input %d must have the element type of x, and broadcast to its shape", i);
    call->outputs[0] = call->outputs[1] = *x;
}

// The element of an input that is broadcast to `index` of the output.
static double load_broadcast(TesseraCall *call, const TesseraView *view, const int64_t *index) {
    int64_t own[TESSERA_OP_MAX_RANK] = {0};
    for (int axis = 0, added = call->outputs[0].rank - view->type.rank; axis < view->type.rank; axis++)
        own[axis] = view->type.dims[axis] == 1 ? 0 : index[added + axis];
    return call->tessera->load(call, view, own);
}

static void compute_cube(TesseraCall *call, const TesseraView *inputs, const TesseraView *outputs) {
    int64_t index[TESSERA_OP_MAX_RANK] = {0};
    for (bool more = tessera_first(&outputs->box, index); more; more = tessera_next(&outputs->box, index)) {
        double x = call->tessera->load(call, &inputs[0], index), bias = load_broadcast(call, &inputs[1], index);
        call->tessera->store(call, &outputs[0], index, x * x * x + bias);
        call->tessera->store(call, &outputs[1], index, x * x * x);
    }
}

// (x, dy0, dy1) -> 3 x^2 (dy0 + dy1)
static void compute_cube_grad(TesseraCall *call, const TesseraView *inputs, const TesseraView *outputs) {
    int64_t index[TESSERA_OP_MAX_RANK] = {0};
    for (bool more = tessera_first(&outputs->box, index); more; more = tessera_next(&outputs->box, index)) {
        double x = call->tessera->load(call, &inputs[0], index);
        double dy = load_broadcast(call, &inputs[1], index) + load_broadcast(call, &inputs[2], index);
        call->tessera->store(call, &outputs[0], index, 3 * x * x * dy);
    }
}

static TesseraValue *cube_gradient(TesseraCall *call, const TesseraBackward *values, int input) {
    if (input == 1)
        return values->output_grads[0];
    return TESSERA_APPLY(call, "CubeGrad", values->inputs[0], values->output_grads[0], values->output_grads[1]);
}

// Either op takes four instructions for each pair of elements.
static int64_t count_cycles(TesseraCall *call, const TesseraBox *region) {
    (void)call;
    return 4 * ((tessera_box_count(region) + 1) / 2);
}

static const TesseraOp ops[] = {
    {
        .domain = "com.acme",
        .name = "Cube",
        .first_version = 1,
        .input_count = 2,
        .output_count = 2,
        .infer = infer_like_x,
        .compute = compute_cube,
        .reads = tessera_elementwise_reads,
        .affects = tessera_elementwise_affects,
        .gradient = cube_gradient,
        .inplace = {{"CubeInplace", .input = 0, .output = 0, .priority = 10}},
        .cycles = count_cycles,
    },
    {
        .domain = "com.acme",
        .name = "CubeGrad",
        .input_count = 3,
        .output_count = 1,
        .infer = infer_like_x,
        .compute = compute_cube_grad,
        .reads = tessera_elementwise_reads,
        .affects = tessera_elementwise_affects,
        .inplace = {{"CubeGradInplace", .input = 0, .output = 0, .priority = 10}},
        .cycles = count_cycles,
    },
};

const TesseraPlugin cube_plugin = {TESSERA_PLUGIN_INTERFACE, "cube", "1", ops, sizeof ops / sizeof *ops};
