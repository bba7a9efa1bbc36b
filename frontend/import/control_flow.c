// Imports each body once, over values that stand for any run's, and hands the result to ir/ops/control.h. Whatever goes
// wrong in that attempt is no error yet: the node is then unrolled or interpreted, and may never reach what failed.
#include "frontend/import/importer.h"

#include "frontend/model/limits.h"
#include "frontend/ops/common.h"
#include "ir/constant.h"
#include "ir/ops/control.h"

static Value *single(Builder *b, Value *value, DType dtype) {
    build_require(b, count_of(value) == 1 && dtype_kind(dtype_of(value)) & (KIND_INTEGER | KIND_BOOL),
                  "not a single integer or boolean");
    return build_cast(b, build_reshape(b, value, NO_DIMS), dtype);
}

static void import_if_primitive(OnnxCall *c, G_GNUC_UNUSED void *data) {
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

void body_run_for_every_round(OnnxCall *c, Body *body) {
    uint64_t random_calls = c->state->importer->random_calls;
    body_run(body);
    onnx_require(c, c->state->importer->random_calls == random_calls, "each round would draw the same numbers");
}

static Body *open_round(OnnxCall *c, Value *trip) {
    Body *body = body_open(c, "body", MAX(c->input_count, FIRST_CARRIED));
    onnx_require(c, body_output_count(body) > MAX(c->output_count, c->input_count - FIRST_CARRIED),
                 "its subgraph has too few outputs");
    body_set(body, 0, onnx_tensor(c->b, build_reshape(c->b, trip, body_number_dims(body, 0))));
    body_set_number(body, 1, DT_BOOL, true);
    return body;
}

// Returns the last carried values, and leaves out the scan outputs.
static Value **build_loop_of(OnnxCall *c) {
    Builder *b = c->b;
    int count = MAX(c->input_count, FIRST_CARRIED);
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
    Body *body = open_round(c, parameters[TRIP]);
    for (int i = FIRST_CARRIED; i < count; i++)
        body_set(body, i, onnx_tensor(b, parameters[i]));
    body_run_for_every_round(c, body);
    next[TRIP] = build_binary_number(b, OP_ADD, limited(c, parameters[TRIP]), 1);
    next[GOES_ON] = goes_on(b, body_get_tensor(body, 0), next[TRIP], trips);
    for (int i = FIRST_CARRIED; i < count; i++)
        next[i] = body_get_tensor(body, i - 1);
    build_loop(b, mark, count, initial, parameters, next, results);
    return results;
}

static void import_loop_primitive(OnnxCall *c, G_GNUC_UNUSED void *data) {
    onnx_require(c, c->output_count <= c->input_count - FIRST_CARRIED, "a scan output grows with each round");
    Value **results = build_loop_of(c);
    for (int i = 0; i < c->output_count; i++)
        c->out[i] = results[FIRST_CARRIED + i];
}

// ---- A Loop whose rounds are known is a counted loop. A sequence that it only appends to is then a scan output.

static int count_reads(const ModelGraph *graph, Slot slot) {
    int reads = 0;
    for (int position = 0; position < (int)graph->nodes->len; position++)
        for (int i = 0; i < model_node(graph, position)->read_count; i++)
            reads += model_node(graph, position)->reads[i] == slot;
    for (int i = 0; i < (int)graph->outputs->len; i++)
        reads += slot_at(graph->outputs, i) == slot;
    return reads;
}

static bool appends_or_passes_on(const ModelNode *node) {
    return g_str_equal(node->op_name, "Identity") ||
           (g_str_equal(node->op_name, "SequenceInsert") && (node->input_count < 3 || node->reads[2] == NO_SLOT));
}

// Whether the body does nothing with one of its inputs but append to it and hand it on.
static bool is_only_appended_to(OnnxCall *c, int input) {
    enum { MOST_APPENDS = 16 };
    const ModelGraph *graph = find_attribute(c, "body")->graph;
    Slot slot = slot_at(graph->outputs, input - 1);
    for (int i = 0; i <= MOST_APPENDS && slot != NO_SLOT && count_reads(graph, slot) == 1; i++) {
        const ModelNode *node = producer_in(c->state->importer->env->model, graph, slot);
        if (!node || node->input_count == 0 || !appends_or_passes_on(node))
            return slot == slot_at(graph->inputs, input);
        slot = node->reads[0];
    }
    return false;
}

// `stacks` has one for each tensor that a round appends.
static const OnnxValue *with_rows(OnnxCall *c, const OnnxValue *start, const OnnxValue *stacks, int64_t rounds) {
    OnnxValue *sequence = onnx_sequence(c->b, start->count + rounds * stacks->count);
    for (int i = 0; i < sequence->count; i++) {
        int added = i - start->count;
        sequence->items[i] = added < 0 ? sequence_item(c->b, start, i)
                                       : entry_at(c->b, stacks->items[added % stacks->count], 0, added / stacks->count);
        onnx_require(c, dtype_of(sequence->items[i]) == dtype_of(sequence->items[0]), "its tensors differ in type");
    }
    return sequence;
}

static bool is_true(Value *condition) {
    double number;
    return count_of(condition) == 1 && constant_scalar(condition, &number) && number != 0;
}

// Unless the rounds have been `counted`, the body's condition must always hold. Returns the node's outputs.
static const OnnxValue **build_counted_loop(OnnxCall *c, int64_t rounds, bool counted) {
    Builder *b = c->b;
    int carried = MAX(c->input_count - FIRST_CARRIED, 0);
    onnx_require(c, rounds > 0, "it never runs");
    CountedLoop *loop = loop_begin(b, rounds, false);
    Body *body = open_round(c, loop_index(loop));
    Value **now = build_alloc(b, carried, sizeof(Value *));
    Value **results = build_alloc(b, MAX(carried, c->output_count), sizeof(Value *));
    OnnxValue **appended = build_alloc(b, carried, sizeof(OnnxValue *));
    for (int i = 0, input = FIRST_CARRIED; i < carried; i++, input++) {
        onnx_require(c, c->in[input] || (input_sequence(c, input) && is_only_appended_to(c, input)),
                     "it does more than append to a sequence");
        now[i] = c->in[input] ? loop_carry(loop, c->in[input]) : NULL;
        body_set(body, input, now[i] ? onnx_tensor(b, now[i]) : onnx_sequence(b, 0));
    }
    body_run_for_every_round(c, body);
    onnx_require(c, counted || is_true(body_get_tensor(body, 0)), "it may end early");

    bool fills_memory = false;
    for (int i = 0; i < carried; i++) {
        if (now[i]) {
            loop_next(loop, now[i], body_get_tensor(body, 1 + i), &results[i]);
            continue;
        }
        appended[i] = onnx_sequence(b, body_get(body, 1 + i)->count);
        for (int item = 0; item < appended[i]->count; item++)
            loop_stack(loop, sequence_item(b, body_get(body, 1 + i), item), &appended[i]->items[item]);
    }
    for (int i = carried; i < c->output_count; i++) {
        fills_memory |= output_wanted(c, i) && count_of(body_get_tensor(body, 1 + i)) > 0;
        loop_stack(loop, body_get_tensor(body, 1 + i), &results[i]);
    }
    onnx_require(c, fills_memory || rounds <= MAX_LOOP_ROUNDS, "it is as good as endless");
    loop_end(loop);

    const OnnxValue **outputs = build_alloc(b, c->output_count, sizeof(OnnxValue *));
    for (int i = 0; i < c->output_count; i++)
        outputs[i] = results[i] ? onnx_tensor(b, results[i])
                                : with_rows(c, input_sequence(c, FIRST_CARRIED + i), appended[i], rounds);
    return outputs;
}

static void set_outputs(OnnxCall *c, const OnnxValue **outputs) {
    for (int i = 0; i < c->output_count; i++)
        set_output_value(c, i, outputs[i]);
}

static int64_t known_number(OnnxCall *c, Value *value, DType dtype) {
    Value *known = value ? specialised(c->state->importer, value) : NULL;
    onnx_require(c, known, "its rounds are not known");
    return tensor_int(build_contents(c->b, single(c->b, known, dtype)), 0);
}

static void import_loop_by_trips(OnnxCall *c, G_GNUC_UNUSED void *data) {
    onnx_require(c, !c->in[1] || known_number(c, c->in[1], DT_BOOL), "it never runs");
    set_outputs(c, build_counted_loop(c, known_number(c, c->in[0], DT_I64), false));
}

// Fails unless the Loop could be a counted loop if its trips were known. What it builds is dead code.
static void rehearse_counted_loop(OnnxCall *c, G_GNUC_UNUSED void *data) {
    build_counted_loop(c, 2, false);
}

static bool has_growing_output(OnnxCall *c) {
    for (int input = FIRST_CARRIED; input < c->input_count; input++)
        if (!c->in[input])
            return true;
    return c->output_count > MAX(c->input_count - FIRST_CARRIED, 0);
}

// The length of a scan output is then found by running the loop for the inputs at hand.
static void import_loop_by_counting(OnnxCall *c, G_GNUC_UNUSED void *data) {
    set_outputs(c, build_counted_loop(c, known_number(c, build_loop_of(c)[TRIP], DT_I64), true));
}

// ---- Attempts

typedef struct {
    OnnxCall *c;
    void (*import)(OnnxCall *c, void *data);
    void *data;
} Attempt;

static void make_attempt(G_GNUC_UNUSED Builder *b, void *data) {
    const Attempt *attempt = data;
    attempt->import(attempt->c, attempt->data);
}

// A failure inside another body still counts against what may be unrolled, so nested attempts cannot multiply.
bool import_attempt(OnnxCall *c, void (*import)(OnnxCall *c, void *data), void *data) {
    Importer *importer = c->state->importer, before = *importer;
    if (!importer->stage)
        return false;
    bool needs_values = importer->stage->needs_values, merges = c->b->merges;
    const char *origin = c->b->origin;
    bool built = build_guarded(c->b, make_attempt, &(Attempt){c, import, data}, NULL);
    importer->stage->needs_values = needs_values;
    importer->request = before.request;
    importer->node = before.node;
    importer->reason = before.reason;
    importer->waits = before.waits;
    importer->unrolled = before.unrolled == 0 && !built ? 0 : importer->unrolled;
    c->b->merges = merges;
    c->b->origin = origin;
    return built;
}

typedef struct {
    void (*inlined)(OnnxCall *c);
    void (*primitive)(OnnxCall *c, void *data);
} Ways;

static void inline_bodies(OnnxCall *c, void *ways) {
    ((const Ways *)ways)->inlined(c);
}

static void inline_on_constants(OnnxCall *c, void *ways) {
    ImportRequest *request = build_alloc(c->b, 1, sizeof *request);
    *request = *c->state->importer->request;
    request->one_stage = false;
    c->state->importer->request = request;
    inline_bodies(c, ways);
}

// Merged with an earlier node, even a dead one of another body, a node would run whether or not this body does.
static void keep_bodies(OnnxCall *c, void *ways) {
    c->b->merges = false;
    ((const Ways *)ways)->primitive(c, NULL);
}

static void inline_or_keep(OnnxCall *c, Ways *ways) {
    Importer *importer = c->state->importer;
    bool outermost = importer->unrolled == 0, needs_values = importer->stage && importer->stage->needs_values;
    GError *error = NULL;
    if (build_guarded(c->b, make_attempt, &(Attempt){c, inline_bodies, ways}, &error))
        return;
    // A node inside a body would only defer again.
    if (error->code != ERROR_DEFERRED || importer->node != c->state->node)
        build_throw(c->b, error);
    importer->unrolled = outermost ? 0 : importer->unrolled;
    if (!import_attempt(c, keep_bodies, ways))
        build_throw(c->b, error);
    importer->stage->needs_values = needs_values;
    g_error_free(error);
}

// A model that must be one stage can always be inlined, by compiling it for the very contents of its inputs. So there
// that comes last.
static bool must_be_one_stage(const OnnxCall *c) {
    return c->state->importer->request && c->state->importer->request->one_stage;
}

static bool serves_any_contents(OnnxCall *c, Ways *ways) {
    return import_attempt(c, inline_on_constants, ways) || import_attempt(c, keep_bodies, ways);
}

void import_if_as_control_flow(OnnxCall *c, void (*inlined)(OnnxCall *c)) {
    Ways ways = {inlined, import_if_primitive};
    if (!must_be_one_stage(c))
        inline_or_keep(c, &ways);
    else if (!serves_any_contents(c, &ways))
        inlined(c);
}

// A trip count that is given at run time is the length of what the Loop gathers, so the stage is specialised on it, as
// on any other shape.
static bool import_for_given_trips(OnnxCall *c) {
    bool is_given = c->in[0] && (!c->in[0]->is_constant || (c->in[1] && !c->in[1]->is_constant));
    if (!is_given || !has_growing_output(c) || !import_attempt(c, rehearse_counted_loop, NULL))
        return false;
    input_contents(c, 0);
    input_contents(c, 1);
    return import_attempt(c, import_loop_by_trips, NULL);
}

void import_loop_as_control_flow(OnnxCall *c, void (*inlined)(OnnxCall *c)) {
    Ways ways = {inlined, import_loop_primitive};
    double trips;
    bool is_long = c->in[0] && constant_scalar(c->in[0], &trips) && trips > MOST_UNROLLED_ROUNDS;
    if (is_long && (!c->in[1] || is_true(c->in[1])) && import_attempt(c, import_loop_by_trips, NULL))
        return;
    if (!must_be_one_stage(c)) {
        if (!import_for_given_trips(c))
            inline_or_keep(c, &ways);
    } else if (!serves_any_contents(c, &ways) && !import_attempt(c, import_loop_by_trips, NULL) &&
               !import_attempt(c, keep_bodies, &(Ways){inlined, import_loop_by_counting})) {
        inlined(c);
    }
}
