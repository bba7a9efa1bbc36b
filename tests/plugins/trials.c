// Ops in the domain org.test that try out the plugin interface, some of them wrong on purpose. All are float32 only.
#include <string.h>
#include <tessera_plugin.h>

#ifndef VERSION
#define VERSION "1"
#endif
#ifndef INTERFACE
#define INTERFACE TESSERA_PLUGIN_INTERFACE
#endif

static void infer_same(TesseraCall *call) {
    if (call->inputs[0].element != TESSERA_OP_F32 || call->inputs[0].rank != 1)
        call->tessera->fail(call, "x must be a float32 vector");
    call->outputs[0] = call->inputs[0];
}

static void compute_square(TesseraCall *call, const TesseraView *x, const TesseraView *y) {
    for (int64_t i = y->box.begin[0]; i < y->box.end[0]; i++)
        call->tessera->store(call, y, &i, call->tessera->load(call, x, &i) * call->tessera->load(call, x, &i));
}

// The slope is `slope` times x, which is right only for 2.
static TesseraValue *square_gradient(TesseraCall *call, const TesseraBackward *values, int input) {
    TesseraValue *x = values->inputs[input];
    TesseraValue *slope = call->tessera->number(call, x, call->tessera->attr_float(call, "slope", 2));
    return TESSERA_APPLY(call, call->tessera->attr_text(call, "by", "mul"), values->output_grads[0],
                         TESSERA_APPLY(call, "mul", x, slope));
}

// y[i] = gain * the sum over t of taps[t] * x[i + t - 1], with zeros beyond the ends.
static void compute_filter(TesseraCall *call, const TesseraView *x, const TesseraView *y) {
    double taps[3] = {0}, gain = (double)call->tessera->attr_int(call, "gain", 1);
    call->tessera->attr_numbers(call, "taps", taps, 3);
    for (int64_t i = y->box.begin[0]; i < y->box.end[0]; i++) {
        double sum = 0;
        for (int64_t at = i - 1; at <= i + 1; at++)
            if (at >= 0 && at < x->type.dims[0])
                sum += taps[at - i + 1] * call->tessera->load(call, x, &at);
        call->tessera->store(call, y, &i, gain * sum);
    }
}

static TesseraBox with_neighbours(TesseraCall *call, int input, const TesseraBox *region) {
    (void)call;
    (void)input;
    return (TesseraBox){1, {region->begin[0] - 1}, {region->end[0] + 1}};
}

// The transpose of a filter is the same filter on the reversed vector. This serves vectors of 100.
static TesseraValue *filter_gradient(TesseraCall *call, const TesseraBackward *values, int input) {
    (void)input;
    const char *reverse = "slice begin=[99] step=[-1] dims=[100]";
    return TESSERA_APPLY(call, reverse,
                         TESSERA_APPLY(call, "Filter", TESSERA_APPLY(call, reverse, values->output_grads[0])));
}

// Two outputs of different shapes: x itself, and its sum.
static void infer_with_sum(TesseraCall *call) {
    infer_same(call);
    call->outputs[1] = (TesseraOpType){TESSERA_OP_F32, 0, {0}};
}

static void compute_with_sum(TesseraCall *call, const TesseraView *x, const TesseraView *y) {
    double sum = 0;
    for (int64_t i = 0; i < x->type.dims[0]; i++) {
        memcpy(tessera_element(y, &i), tessera_element(x, &i), sizeof(float));
        sum += call->tessera->load(call, x, &i);
    }
    call->tessera->store(call, &y[1], NULL, sum);
}

#define OP(spelling, outputs) \
    .domain = "org.test", .name = (spelling), .first_version = 1, .input_count = 1, .output_count = (outputs)

static const TesseraOp ops[] = {
    {OP("Square", 1), .infer = infer_same, .compute = compute_square, .gradient = square_gradient},
    {OP("Filter", 1), .infer = infer_same, .compute = compute_filter, .reads = with_neighbours,
     .affects = with_neighbours, .gradient = filter_gradient},
    {OP("ShortSighted", 1), .infer = infer_same, .compute = compute_filter, .reads = tessera_elementwise_reads},
    {OP("WithSum", 2), .infer = infer_with_sum, .compute = compute_with_sum, .reads = tessera_elementwise_reads},
};

const TesseraPlugin tessera_plugin = {INTERFACE, "trials", VERSION, ops, sizeof ops / sizeof *ops};
