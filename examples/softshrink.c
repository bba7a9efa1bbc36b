// A whole plugin: org.example::Softshrink, which moves x towards zero by `lambda`, and stops there.
//
//     cc -O2 -shared -fPIC -I api examples/softshrink.c -o softshrink.so
//     tessera check --gradients model.onnx --plugin softshrink.so
#include <tessera_plugin.h>

static double lambda_of(TesseraCall *call) {
    return call->tessera->attr_float(call, "lambda", 0.5);
}

static void infer(TesseraCall *call) {
    int element = call->inputs[0].element;
    if (element != TESSERA_OP_F16 && element != TESSERA_OP_F32 && element != TESSERA_OP_F64)
        call->tessera->fail(call, "x must be float16, float32 or float64");
    if (!(lambda_of(call) >= 0))
        call->tessera->fail(call, "lambda is %g, but must not be negative", lambda_of(call));
    call->outputs[0] = call->inputs[0];
}

// Called once for each tile or thread, with that one's share of the output.
static void compute(TesseraCall *call, const TesseraView *x, const TesseraView *y) {
    double lambda = lambda_of(call);
    int64_t index[TESSERA_OP_MAX_RANK] = {0};
    for (bool more = tessera_first(&y->box, index); more; more = tessera_next(&y->box, index)) {
        double number = call->tessera->load(call, x, index);
        double pull = number > lambda ? lambda : number < -lambda ? -lambda : number;
        call->tessera->store(call, y, index, number - pull);
    }
}

// The slope is 0 where the result is 0, and 1 elsewhere. Reading the result, not x, lets the op run in place.
static TesseraValue *gradient(TesseraCall *call, const TesseraBackward *values, int input) {
    TesseraValue *zero = call->tessera->number(call, values->inputs[input], 0);
    TesseraValue *flat = TESSERA_APPLY(call, "equal", values->outputs[0], zero);
    return TESSERA_APPLY(call, "select", flat, zero, values->output_grads[0]);
}

static const TesseraOp softshrink = {
    .domain = "org.example",
    .name = "Softshrink",
    .first_version = 1,
    .input_count = 1,
    .output_count = 1,
    .infer = infer,
    .compute = compute,
    .reads = tessera_elementwise_reads,
    .affects = tessera_elementwise_affects,
    .gradient = gradient,
    .inplace = {{"SoftshrinkInplace", .input = 0, .output = 0, .priority = 10}},
};

const TesseraPlugin tessera_plugin = {TESSERA_PLUGIN_INTERFACE, "softshrink", "1.0", &softshrink, 1};
