// If, Loop, Scan and SequenceMap. Each is a plain C loop over its body, which frontend/op.h either inlines into
// the stage or has the session run. Long loops, and conditions that are computed, become control flow in the stage.
#include "ir/ops/control.h"
#include "frontend/import/importer.h"
#include "frontend/model/limits.h"
#include "frontend/op.h"

#include <inttypes.h>

static void require_outputs(OnnxCall *c, const Body *body, int least) {
    onnx_require(c, body_output_count(body) >= least, "its subgraph has %d outputs, expected %d",
                 body_output_count(body), least);
}

static void run_if(OnnxCall *c) {
    Body *then_branch = body_open(c, "then_branch", 0), *else_branch = body_open(c, "else_branch", 0);
    require_outputs(c, then_branch, c->output_count);
    require_outputs(c, else_branch, c->output_count);
    Body *taken = input_int(c, 0, 0) ? then_branch : else_branch;
    body_run(taken);
    for (int i = 0; i < c->output_count; i++)
        set_output_value(c, i, body_get(taken, i));
}

static void import_if(OnnxCall *c) {
    import_if_as_control_flow(c, run_if);
}

// The body takes (iteration, condition, carried...) and gives (condition, carried..., scan outputs...). Its
// condition counts even if the node has no condition input, as in ONNX Runtime.
static void run_loop(OnnxCall *c) {
    int carried = MAX(c->input_count - 2, 0), scanned = MAX(c->output_count - carried, 0);
    Body *body = body_open(c, "body", 2 + carried);
    require_outputs(c, body, 1 + carried + scanned);
    int64_t trips = c->in[0] ? body_control(body, c->in[0]) : INT64_MAX, trip = 0;
    bool goes_on = !c->in[1] || body_control(body, c->in[1]);
    for (int i = 0; i < carried; i++) {
        onnx_require(c, input_onnx_value(c, 2 + i), "input %d is missing", 2 + i);
        body_set(body, 2 + i, input_onnx_value(c, 2 + i));
    }
    body_set_number(body, 0, DT_I64, 0);
    body_set_number(body, 1, DT_BOOL, true);
    while (trip < trips && goes_on) {
        body_run(body);
        goes_on = body_get_truth(body, 0);
        body_set_number(body, 0, DT_I64, ++trip);
        for (int i = 0; i < carried; i++)
            body_carry(body, 1 + i, 2 + i);
        for (int i = 0; i < scanned; i++)
            body_keep(body, 1 + carried + i);
    }
    for (int i = 0; i < carried; i++)
        set_output_value(c, i, trip > 0 ? body_get(body, 1 + i) : input_onnx_value(c, 2 + i));
    for (int i = 0; i < scanned; i++)
        c->out[carried + i] = body_stack(body, 1 + carried + i);
}

static void import_loop(OnnxCall *c) {
    import_loop_as_control_flow(c, run_loop);
}

// The body takes (states..., a slice of each scan input...) and gives (states..., scan outputs...).
typedef struct {
    Body *body;
    int states, inputs, outputs;
    IntList input_axes, input_directions, output_axes, output_directions;
} Scan;

static int64_t entry_or_zero(IntList list, int index) {
    return index < list.count ? list.at[index] : 0;
}

static IntList scan_list(OnnxCall *c, const char *name, int count) {
    IntList list = attr_ints(c, name);
    onnx_require(c, list.count == 0 || list.count == count, "the attribute %s has %" PRId64 " entries, expected %d",
                 name, list.count, count);
    return list;
}

static Scan open_scan(OnnxCall *c, int operands, const char *directions) {
    attr_require(c, "num_scan_inputs");
    Scan scan = {body_open(c, "body", operands), .inputs = (int)attr_int_within(c, "num_scan_inputs", 0, 1, operands)};
    scan.states = operands - scan.inputs;
    require_outputs(c, scan.body, MAX(scan.states, c->output_count));
    scan.outputs = body_output_count(scan.body) - scan.states;
    scan.input_axes = scan_list(c, "scan_input_axes", scan.inputs);
    scan.input_directions = scan_list(c, directions, scan.inputs);
    scan.output_axes = scan_list(c, "scan_output_axes", scan.outputs);
    scan.output_directions = scan_list(c, "scan_output_directions", scan.outputs);
    return scan;
}

// One run of a Scan. Its results are the final states, and then the stacks of the scan outputs.
typedef struct {
    const Scan *scan;
    Value *const *operands;
    int *axes; // of the scan inputs
    int64_t steps;
    Value **results;
} ScanRun;

static void scan_in_a_loop(OnnxCall *c, void *data) {
    const ScanRun *run = data;
    const Scan *scan = run->scan;
    Builder *b = c->b;
    CountedLoop *loop = loop_begin(b, run->steps, false);
    Value **now = build_alloc(b, scan->states, sizeof(Value *));
    for (int i = 0; i < scan->states; i++)
        body_set(scan->body, i, onnx_tensor(b, now[i] = loop_carry(loop, run->operands[i])));
    for (int i = 0; i < scan->inputs; i++) {
        Value *rows = build_move_axis(b, run->operands[scan->states + i], run->axes[i], 0);
        rows = entry_or_zero(scan->input_directions, i) ? build_flip(b, rows, 0) : rows;
        body_set(scan->body, scan->states + i, onnx_tensor(b, loop_row(loop, rows)));
    }
    body_run_for_every_round(c, scan->body);
    for (int i = 0; i < scan->states; i++)
        loop_next(loop, now[i], body_get_tensor(scan->body, i), &run->results[i]);
    for (int i = scan->states; i < scan->states + scan->outputs; i++)
        loop_stack(loop, body_get_tensor(scan->body, i), &run->results[i]);
    loop_end(loop);
}

static void step_through_scan(OnnxCall *c, const ScanRun *run) {
    const Scan *scan = run->scan;
    Builder *b = c->b;
    Value *const *operands = run->operands, *const *inputs = operands + scan->states;
    const int *axes = run->axes;
    int64_t steps = run->steps;
    body_expect_runs(scan->body, steps);
    for (int i = 0; i < scan->states; i++)
        body_set(scan->body, i, onnx_tensor(b, operands[i]));
    for (int i = 0; steps == 0 && i < scan->inputs; i++) {
        Value *row = build_zeros(b, dtype_of(inputs[i]), dims_remove(dims_of(inputs[i]), axes[i]));
        body_set(scan->body, scan->states + i, onnx_tensor(b, row));
    }
    for (int64_t step = 0; step < steps; step++) {
        for (int i = 0; i < scan->inputs; i++) {
            int64_t index = entry_or_zero(scan->input_directions, i) ? steps - 1 - step : step;
            body_set_row(scan->body, scan->states + i, inputs[i], axes[i], index);
        }
        body_run(scan->body);
        for (int i = 0; i < scan->states; i++)
            body_carry(scan->body, i, i);
        for (int i = 0; i < scan->outputs; i++)
            body_keep(scan->body, scan->states + i);
    }
    for (int i = 0; i < scan->states; i++)
        run->results[i] = steps > 0 ? body_get_tensor(scan->body, i) : operands[i];
    for (int i = scan->states; i < scan->states + scan->outputs; i++)
        run->results[i] = body_stack(scan->body, i);
}

// Returns the final states, and then the scan outputs.
static Value **run_scan(OnnxCall *c, const Scan *scan, Value *const *operands) {
    Builder *b = c->b;
    Value *const *inputs = operands + scan->states;
    ScanRun run = {scan, operands, build_alloc(b, scan->inputs, sizeof(int)),
                   .results = build_alloc(b, scan->states + scan->outputs, sizeof(Value *))};
    bool fills_memory = false;
    for (int i = 0; i < scan->inputs; i++) {
        run.axes[i] = checked_axis(b, entry_or_zero(scan->input_axes, i), rank_of(inputs[i]));
        onnx_require(c, dim_of(inputs[i], run.axes[i]) == dim_of(inputs[0], run.axes[0]),
                     "its scan inputs %s and %s differ in length", type_text(&inputs[0]->type).text,
                     type_text(&inputs[i]->type).text);
        fills_memory |= count_of(inputs[i]) > 0;
    }
    run.steps = dim_of(inputs[0], run.axes[0]);
    if (run.steps <= MOST_UNROLLED_ROUNDS || !fills_memory || !import_attempt(c, scan_in_a_loop, &run)) {
        onnx_require(c, run.steps <= MAX_BODY_RUNS, "it would take %" PRId64 " iterations, and the limit is %d",
                     run.steps, MAX_BODY_RUNS);
        step_through_scan(c, &run);
    }
    for (int i = 0; i < scan->outputs; i++) {
        Value *stack = run.results[scan->states + i];
        stack = entry_or_zero(scan->output_directions, i) ? build_flip(b, stack, 0) : stack;
        run.results[scan->states + i] =
            build_move_axis(b, stack, 0, checked_axis(b, entry_or_zero(scan->output_axes, i), rank_of(stack)));
    }
    return run.results;
}

static void import_scan(OnnxCall *c) {
    Scan scan = open_scan(c, c->input_count, "scan_input_directions");
    Value **results = run_scan(c, &scan, c->in);
    for (int i = 0; i < c->output_count; i++)
        c->out[i] = results[i];
}

// Scans one entry of a batch, as far as `length`, and pads its scan outputs back to `longest` with zeros.
static Value **scan_entry(OnnxCall *c, const Scan *scan, int64_t entry, int64_t length, int64_t longest) {
    Builder *b = c->b;
    onnx_require(c, length >= 0 && length <= longest, "sequence_lens has %" PRId64 ", expected 0 to %" PRId64, length,
                 longest);
    Value **operands = build_alloc(b, scan->states + scan->inputs, sizeof(Value *));
    for (int i = 0; i < scan->states + scan->inputs; i++) {
        onnx_require(c, dim_of(c->in[1 + i], 0) == dim_of(c->in[1], 0), "its inputs differ in their batch size");
        Value *row = build_squeeze(b, build_slice_axis(b, c->in[1 + i], 0, entry, entry + 1), 0);
        operands[i] = i < scan->states ? row : build_slice_axis(b, row, 0, 0, length);
    }
    Value **results = run_scan(c, scan, operands);
    for (int i = scan->states; i < scan->states + scan->outputs; i++) {
        Dims none = dims_filled(rank_of(results[i]), 0), after = none;
        after.at[0] = longest - length;
        results[i] = build_pad(b, results[i], none, after, NULL);
    }
    return results;
}

// Opset 8 has a batch on axis 0 of every operand, and scans axis 1.
static void import_batched_scan(OnnxCall *c) {
    Scan scan = open_scan(c, c->input_count - 1, "directions");
    IntList lengths = input_ints(c, 0);
    int64_t batch = dim_of(c->in[1], 0), longest = dim_of(c->in[1 + scan.states], 1);
    onnx_require(c, batch > 0 && batch <= MAX_SEQUENCE_LENGTH && longest > 0,
                 "it has a batch of %" PRId64 " with the length %" PRId64 ", expected 1 to %d that are not empty",
                 batch, longest, MAX_SEQUENCE_LENGTH);
    onnx_require(c, !c->in[0] || lengths.count == batch, "sequence_lens has %" PRId64 " entries, expected %" PRId64,
                 lengths.count, batch);
    body_expect_runs(scan.body, batch);
    Value **parts = build_alloc(c->b, c->output_count * batch, sizeof(Value *));
    for (int64_t entry = 0; entry < batch; entry++) {
        Value **results = scan_entry(c, &scan, entry, c->in[0] ? lengths.at[entry] : longest, longest);
        for (int i = 0; i < c->output_count; i++)
            parts[i * batch + entry] = build_unsqueeze(c->b, results[i], 0);
    }
    for (int i = 0; i < c->output_count; i++)
        c->out[i] = build_concat(c->b, parts + i * batch, (int)batch, 0);
}

static void import_sequence_map(OnnxCall *c) {
    int length = input_sequence(c, 0)->count;
    Body *body = body_open(c, "body", c->input_count);
    require_outputs(c, body, c->output_count);
    body_expect_runs(body, length);
    OnnxValue **results = build_alloc(c->b, c->output_count, sizeof(OnnxValue *));
    for (int i = 0; i < c->output_count; i++)
        set_output_value(c, i, results[i] = onnx_sequence(c->b, length));
    for (int item = 0; item < length; item++) {
        for (int i = 0; i < c->input_count; i++) {
            onnx_require(c, c->in[i] || input_sequence(c, i)->count == length,
                         "input %d is a sequence of %d tensors, expected %d", i, input_onnx_value(c, i)->count, length);
            body_set(body, i,
                     onnx_tensor(c->b, c->in[i] ? c->in[i] : sequence_item(c->b, input_onnx_value(c, i), item)));
        }
        body_run(body);
        for (int i = 0; i < c->output_count; i++)
            results[i]->items[item] = body_get_tensor(body, i);
    }
}

ONNX_OPS({"If", 1, ONNX_LATEST, "cond:b", import_if},
         {"Loop", 1, ONNX_LATEST, "M:i? cond:b? v_initial:x?*", import_loop},
         {"Scan", 8, 8, "sequence_lens:i1!? initial_state_and_scan_inputs:a1+*", import_batched_scan},
         {"Scan", 9, ONNX_LATEST, "initial_state_and_scan_inputs:a*", import_scan},
         {"SequenceMap", 17, ONNX_LATEST, "inputs:x*", import_sequence_map})
