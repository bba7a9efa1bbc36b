// Imports each body once, over values that stand for any run's, and hands the result to ir/ops/control.h. Whatever goes
// wrong in that attempt is no error yet: the session will drive the node, and may never reach what failed.
#include "frontend/import/importer.h"

#include "frontend/model/limits.h"
#include "ir/ops/control.h"

static Value *single(Builder *b, Value *value, DType dtype) {
    build_require(b, count_of(value) == 1 && dtype_kind(dtype_of(value)) & (KIND_INTEGER | KIND_BOOL),
                  "not a single integer or boolean");
    return build_cast(b, build_reshape(b, value, NO_DIMS), dtype);
}

static void import_if_primitive(OnnxCall *c) {
    Builder *b = c->b;
    int count = c->output_count;
    onnx_require(c, count > 0, "it has no outputs");
    Value *condition = single(b, c->in[0], DT_BOOL), **results = build_alloc(b, 2 * (int64_t)count, sizeof(Value *));
    int mark = control_mark(b);
    for (int side = 0; side < 2; side++) {
        Body *branch = body_open(c, side ? "else_branch" : "then_branch", 0);
        body_run(branch);
        for (int i = 0; i < count; i++)
            results[side * count + i] = body_get_tensor(branch, i);
    }
    build_if(b, mark, condition, count, results, results + count, c->out);
}

// The primitive carries what ONNX does, after these two.
enum { GOES_ON, TRIP, FIRST_CARRIED };

// `condition` and `trips` may each be NULL.
static Value *goes_on(Builder *b, Value *condition, Value *trip, Value *trips) {
    Value *allowed = condition ? single(b, condition, DT_BOOL) : build_scalar(b, DT_BOOL, true);
    return trips ? build_binary(b, OP_AND, allowed, build_binary(b, OP_LESS, trip, trips)) : allowed;
}

// The trip number, by way of a check that ends an endless loop with an error.
static Value *limited(OnnxCall *c, Value *trip) {
    const char *origin = c->b->origin;
    c->b->origin = graph_printf(c->b->graph, "%s (the limit on a loop's iterations)", origin);
    Value *checked = build_checked_indices(c->b, trip, MAX_LOOP_ROUNDS);
    c->b->origin = origin;
    return checked;
}

static void run_symbolically(OnnxCall *c, Body *body, Value *const *parameters, int count) {
    Builder *b = c->b;
    body_set(body, 0, onnx_tensor(b, build_reshape(b, parameters[TRIP], body_number_dims(body, 0))));
    body_set_number(body, 1, DT_BOOL, true);
    for (int i = FIRST_CARRIED; i < count; i++)
        body_set(body, i, onnx_tensor(b, parameters[i]));
    uint64_t random_calls = c->state->importer->random_calls;
    body_run(body);
    onnx_require(c, c->state->importer->random_calls == random_calls, "each round would draw the same numbers");
}

static void import_loop_primitive(OnnxCall *c) {
    Builder *b = c->b;
    int count = MAX(c->input_count, FIRST_CARRIED);
    onnx_require(c, c->output_count <= count - FIRST_CARRIED, "a scan output grows with each round");
    Value **initial = build_alloc(b, 4 * (int64_t)count, sizeof(Value *));
    Value **parameters = initial + count, **next = parameters + count, **results = next + count;
    Value *trips = c->in[0] ? single(b, c->in[0], DT_I64) : NULL;
    initial[TRIP] = build_scalar(b, DT_I64, 0);
    initial[GOES_ON] = goes_on(b, c->in[1], initial[TRIP], trips);
    for (int i = FIRST_CARRIED; i < count; i++) {
        onnx_require(c, c->in[i], "a carried value is not a tensor");
        initial[i] = c->in[i];
    }
    int mark = control_mark(b);
    for (int i = 0; i < count; i++)
        parameters[i] = build_parameter(b, &initial[i]->type);
    Body *body = body_open(c, "body", count);
    run_symbolically(c, body, parameters, count);
    next[TRIP] = build_binary_number(b, OP_ADD, limited(c, parameters[TRIP]), 1);
    next[GOES_ON] = goes_on(b, body_get_tensor(body, 0), next[TRIP], trips);
    for (int i = FIRST_CARRIED; i < count; i++)
        next[i] = body_get_tensor(body, i - 1);
    build_loop(b, mark, count, initial, parameters, next, results);
    for (int i = 0; i < c->output_count; i++)
        c->out[i] = results[FIRST_CARRIED + i];
}

typedef struct {
    OnnxCall *c;
    void (*import)(OnnxCall *c);
} Attempt;

static void make_attempt(G_GNUC_UNUSED Builder *b, void *data) {
    const Attempt *attempt = data;
    attempt->import(attempt->c);
}

static void inline_or_keep(OnnxCall *c, void (*inlined)(OnnxCall *c), void (*staged)(OnnxCall *c)) {
    Importer *importer = c->state->importer;
    bool outermost = importer->unrolled == 0, needs_values = importer->stage && importer->stage->needs_values;
    GError *error = NULL;
    if (build_guarded(c->b, make_attempt, &(Attempt){c, inlined}, &error))
        return;
    // A node inside a body would only defer again.
    if (error->code != ERROR_DEFERRED || !importer->stage || importer->differentiates ||
        importer->node != c->state->node)
        build_throw(c->b, error);
    const char *reason = importer->reason;
    bool waits = importer->waits;
    importer->unrolled = outermost ? 0 : importer->unrolled;
    // Merged with an earlier node, even a dead one of another body, a node would run whether or not this body does.
    bool merges = c->b->merges;
    c->b->merges = false;
    bool built = build_guarded(c->b, make_attempt, &(Attempt){c, staged}, NULL);
    c->b->merges = merges;
    if (built) {
        importer->stage->needs_values = needs_values;
        g_error_free(error);
        return;
    }
    importer->node = c->state->node;
    importer->reason = reason;
    importer->waits = waits;
    build_throw(c->b, error);
}

void import_if_as_control_flow(OnnxCall *c, void (*inlined)(OnnxCall *c)) {
    inline_or_keep(c, inlined, import_if_primitive);
}

void import_loop_as_control_flow(OnnxCall *c, void (*inlined)(OnnxCall *c)) {
    inline_or_keep(c, inlined, import_loop_primitive);
}
