// RNN, GRU and LSTM. The input's share of every gate is one matmul over all time steps and directions, and the rest is
// a recurrence: see ir/ops/recurrence.h.
#include "frontend/ops/common.h"
#include "frontend/ops/shared.h"
#include "ir/ops/control.h"
#include "ir/ops/recurrence.h"

#include <string.h>

enum { INPUT, WEIGHTS, RECURRENCE, BIAS, LENGTHS, INITIAL_HIDDEN, INITIAL_CELL, PEEPHOLES };
// DynamicQuantizeLSTM goes on with a scale and a zero point for the weights, and then for the recurrence.
enum { WEIGHT_SCALE = 8, RECURRENCE_SCALE = 10 };
enum { FORWARD, REVERSE, BIDIRECTIONAL };
enum { RNN, GRU, LSTM }; // each has one more activation function than the last
enum { MAX_FUNCTIONS = 3 };
// In elements. Shares that are more than the first are computed a block of steps at a time, each about the second.
enum { MOST_SHARES = 1 << 23, BLOCK_SHARES = 1 << 19, FEWEST_BLOCK_ROWS = 512 };

typedef struct {
    const NamedActivation *activation;
    double parameters[2];
} GateFunction;

// The node, or one direction of it, with its operands in time-major layout.
typedef struct {
    OnnxCall *c;
    RecurrenceAttrs attrs;
    bool batch_major, is_usual;
    int64_t directions, units, columns; // columns are those of one direction's gates
    GateFunction functions[2][MAX_FUNCTIONS];
    Quantized x;                          // [steps, batch, features]; neither has a scale unless the layer is quantised
    Quantized weights;                    // [features, directions * columns]
    Value *bias;                          // [directions * columns], or NULL
    Value *operands[RECURRENCE_OPERANDS]; // but for the shares
} Layer;

static Value *activate(void *data, int direction, int function, Value *x) {
    const Layer *layer = data;
    const GateFunction *f = &layer->functions[direction][function];
    return activated(layer->c->b, f->activation, x, f->parameters);
}

// The functions of all directions are listed together, and each takes the next alpha and beta if it has a use for one.
// Returns whether they are the cell's usual ones.
static bool read_functions(Layer *layer) {
    OnnxCall *c = layer->c;
    TextList names = attr_texts(c, "activations");
    FloatList given[] = {attr_floats(c, "activation_alpha"), attr_floats(c, "activation_beta")};
    int count = c->op->variant + 1;
    onnx_require(c, !names.count || names.count >= count * layer->directions,
                 "there are %" PRId64 " activations, but each direction needs %d", names.count, count);
    if (c->op->variant == RNN && names.count && g_ascii_strcasecmp(names.at[0], "Relu") == 0)
        layer->attrs.cell = CELL_RELU;
    const char *first = c->op->variant != RNN ? "Sigmoid" : layer->attrs.cell == CELL_RELU ? "Relu" : "Tanh";
    int64_t used[2] = {0};
    bool are_usual = true;
    for (int i = 0; i < count * layer->directions; i++) {
        GateFunction *function = &layer->functions[i / count][i % count];
        const NamedActivation *usual = activation_named(c->b, i % count ? "Tanh" : first);
        function->activation = names.count ? activation_named(c->b, names.at[i]) : usual;
        for (int p = 0; p < function->activation->parameter_count; p++)
            function->parameters[p] =
                used[p] < given[p].count ? given[p].at[used[p]++] : function->activation->defaults[p];
        bool is_gate = c->op->variant != RNN && i % count == 0;
        bool is_hard = is_gate && function->activation == activation_named(c->b, "HardSigmoid") &&
                       function->parameters[0] > 0 && function->parameters[1] == 0.5;
        double slope = is_hard ? function->parameters[0] : 0;
        layer->attrs.hard_slope = i == 0 ? slope : layer->attrs.hard_slope;
        are_usual &= (is_hard || function->activation == usual) && (!is_gate || slope == layer->attrs.hard_slope);
    }
    return are_usual;
}

// An input that is [directions, dims...]; NULL if it is omitted.
static Value *by_direction(const Layer *layer, int input, const char *name, Dims dims) {
    Builder *b = layer->c->b;
    return build_widened(b, with_dims(b, layer->c->in[input], dims_insert(b, dims, 0, layer->directions), name));
}

// [directions, columns], from a scale or a zero point that is that or one number a direction.
static Value *by_column(const Layer *layer, int scale, int input, const char *name) {
    Builder *b = layer->c->b;
    Value *given = by_direction(layer, input, name, rank_of(layer->c->in[scale]) == 1 ? NO_DIMS : DIMS(layer->columns));
    given = build_reshape(b, given, DIMS(layer->directions, count_of(given) / layer->directions));
    return build_broadcast(b, given, DIMS(layer->directions, layer->columns));
}

// Steps that no example reaches must not widen the range of the others.
static Value *without_unused_steps(Builder *b, Value *x, Value *lengths) {
    if (!lengths || count_of(x) == 0)
        return x;
    Value *longest = build_reduce(b, OP_MAX, build_cast(b, lengths, DT_I64), DIMS(0));
    Value *steps = build_iota(b, DT_I64, DIMS(dim_of(x, 0), 1, 1), 0);
    return where_else(b, build_binary(b, OP_LESS, steps, longest), x, 0);
}

// Quantised weights come as [directions, rows, columns], and others transposed.
static void read_weights(Layer *layer, Value *lengths) {
    Builder *b = layer->c->b;
    int64_t features = dim_of(layer->x.values, 2), all = layer->directions * layer->columns;
    if (!layer->c->in[WEIGHT_SCALE]) {
        Value *w = by_direction(layer, WEIGHTS, "W", DIMS(layer->columns, features));
        layer->weights.values = last_axes_swapped(b, build_reshape(b, w, DIMS(all, features)));
        layer->operands[RECURRENCE_WEIGHTS] =
            last_axes_swapped(b, by_direction(layer, RECURRENCE, "R", DIMS(layer->columns, layer->units)));
        return;
    }
    layer->x = dynamically_quantized(b, without_unused_steps(b, layer->x.values, lengths));
    Value *w = build_move_axis(b, by_direction(layer, WEIGHTS, "W", DIMS(features, layer->columns)), 0, 1);
    layer->weights = (Quantized){
        build_reshape(b, w, DIMS(features, all)),
        build_reshape(b, by_column(layer, WEIGHT_SCALE, WEIGHT_SCALE, "a scale"), DIMS(all)),
        build_reshape(b, by_column(layer, WEIGHT_SCALE, WEIGHT_SCALE + 1, "a zero point"), DIMS(all)),
    };
    layer->operands[RECURRENCE_WEIGHTS] = by_direction(layer, RECURRENCE, "R", DIMS(layer->units, layer->columns));
    layer->operands[RECURRENCE_SCALES] = by_column(layer, RECURRENCE_SCALE, RECURRENCE_SCALE, "a scale");
    layer->operands[RECURRENCE_ZERO_POINTS] = by_column(layer, RECURRENCE_SCALE, RECURRENCE_SCALE + 1, "a zero point");
}

// Both biases join the input's share, but for the one that a GRU's late reset scales.
static void read_biases(Layer *layer, DType dtype) {
    Builder *b = layer->c->b;
    layer->operands[RECURRENCE_BY_UNIT] = layer->attrs.peepholes
                                              ? by_direction(layer, PEEPHOLES, "P", DIMS(3 * layer->units))
                                              : build_zeros(b, dtype, DIMS(layer->directions, layer->units));
    Value *biases = by_direction(layer, BIAS, "B", DIMS(2 * layer->columns));
    if (!biases)
        return;
    Value *recurrent = part_of(b, biases, 1, 1, 2);
    if (layer->attrs.cell == CELL_LATE_RESET_GRU) {
        layer->operands[RECURRENCE_BY_UNIT] = part_of(b, recurrent, 1, GRU_CANDIDATE, GRU_GATES);
        recurrent = fitted(b, fitted(b, recurrent, 1, GRU_CANDIDATE * layer->units, NULL), 1, layer->columns, NULL);
    }
    layer->bias = build_reshape(b, build_add(b, recurrent, part_of(b, biases, 1, 0, 2)),
                                DIMS(layer->directions * layer->columns));
}

static Value *initial_state(const Layer *layer, int input, const char *name, DType dtype) {
    Builder *b = layer->c->b;
    Dims dims = DIMS(dim_of(layer->x.values, 1), layer->units);
    Value *all = with_dims(b, layer->c->in[input], dims_insert(b, dims, layer->batch_major, layer->directions), name);
    return all ? build_widened(b, build_move_axis(b, all, layer->batch_major, 0))
               : build_zeros(b, dtype, dims_insert(b, dims, 0, layer->directions));
}

static Layer read_layer(OnnxCall *c) {
    static const CellKind cells[] = {[RNN] = CELL_TANH, [GRU] = CELL_GRU, [LSTM] = CELL_LSTM};
    Builder *b = c->b;
    int direction = attr_choice(c, "direction", "forward|reverse|bidirectional");
    Layer layer = {c, {cells[c->op->variant], direction == REVERSE}, attr_int_within(c, "layout", 0, 0, 1)};
    if (c->op->variant == GRU && attr_int(c, "linear_before_reset", 0))
        layer.attrs.cell = CELL_LATE_RESET_GRU;
    layer.directions = direction == BIDIRECTIONAL ? 2 : 1;
    layer.units =
        attr_int_within(c, "hidden_size", dim_of(c->in[RECURRENCE], c->in[WEIGHT_SCALE] ? 1 : 2), 0, INT32_MAX);
    layer.columns = cell_gates(layer.attrs.cell) * layer.units;
    layer.attrs.clip = attr_float(c, "clip", 0);
    layer.attrs.peepholes = c->in[PEEPHOLES] != NULL;
    layer.is_usual = read_functions(&layer) && !attr_int(c, "input_forget", 0);

    Value *x = layer.x.values = build_widened(b, build_move_axis(b, c->in[INPUT], layer.batch_major, 0));
    Value *lengths = with_dims(b, c->in[LENGTHS], DIMS(dim_of(x, 1)), "sequence_lens");
    read_weights(&layer, lengths);
    read_biases(&layer, dtype_of(x));
    layer.operands[RECURRENCE_HIDDEN] = initial_state(&layer, INITIAL_HIDDEN, "initial_h", dtype_of(x));
    layer.operands[RECURRENCE_MEMORY] = initial_state(&layer, INITIAL_CELL, "initial_c", dtype_of(x));
    layer.operands[RECURRENCE_LENGTHS] = lengths ? checked_positions(b, lengths, dim_of(x, 0) + 1)
                                                 : build_filled(b, &(Type){DT_I64, 1, {dim_of(x, 1)}}, MAX_ELEMENTS);
    return layer;
}

// Runs the steps of `x`, which begin at step `first` (NULL for 0), from the state in `results`.
static void run_steps(const Layer *layer, Value *x, Value *first, Value **results) {
    Builder *b = layer->c->b;
    Quantized rows = {x, layer->x.scale, layer->x.zero_point};
    Value *shares = rows.scale ? dequantized(b, quantized_product(b, rows, layer->weights))
                               : build_matmul(b, x, layer->weights.values);
    Layer part = *layer;
    part.operands[RECURRENCE_SHARES] = build_reshape(
        b, joined(b, OP_ADD, shares, layer->bias), DIMS(dim_of(x, 0), dim_of(x, 1), layer->directions, layer->columns));
    part.operands[RECURRENCE_HIDDEN] = results[RECURRENCE_LAST_HIDDEN];
    part.operands[RECURRENCE_MEMORY] = results[RECURRENCE_LAST_MEMORY];
    if (layer->c->in[LENGTHS])
        part.operands[RECURRENCE_LENGTHS] = joined(b, OP_SUB, layer->operands[RECURRENCE_LENGTHS], first);
    CellVariation variation = {attr_int(layer->c, "input_forget", 0), activate, &part};
    build_recurrence(b, &layer->attrs, layer->is_usual ? NULL : &variation, part.operands, results);
}

// ---- A very long sequence, whose shares would take many times the memory of its input.

// NULL passes through.
static Value *one_of_two(Builder *b, Value *x, int axis, int direction) {
    return x ? part_of(b, x, axis, direction, 2) : NULL;
}

static Layer one_direction(const Layer *layer, int direction) {
    Builder *b = layer->c->b;
    Layer one = *layer;
    one.directions = 1;
    one.attrs.backwards = direction == 1;
    memcpy(one.functions[0], layer->functions[direction], sizeof one.functions[0]);
    one.weights = (Quantized){one_of_two(b, layer->weights.values, 1, direction),
                              one_of_two(b, layer->weights.scale, 0, direction),
                              one_of_two(b, layer->weights.zero_point, 0, direction)};
    one.bias = one_of_two(b, layer->bias, 0, direction);
    for (int i = 0; i < RECURRENCE_OPERANDS; i++)
        one.operands[i] = i == RECURRENCE_LENGTHS ? one.operands[i] : one_of_two(b, one.operands[i], 0, direction);
    return one;
}

static Value *loop_over_blocks(const Layer *layer, int64_t count, int64_t length, Value **results) {
    Builder *b = layer->c->b;
    Value *x = layer->x.values, *stack, *next[RECURRENCE_RESULTS], *state[RECURRENCE_RESULTS];
    x = build_reshape(b, build_slice_axis(b, x, 0, 0, count * length), DIMS(count, length, dim_of(x, 1), dim_of(x, 2)));
    CountedLoop *loop = loop_begin(b, count, layer->attrs.backwards);
    for (int i = RECURRENCE_LAST_HIDDEN; i < RECURRENCE_RESULTS; i++)
        next[i] = state[i] = loop_carry(loop, results[i]);
    run_steps(layer, loop_row(loop, x), times(b, loop_index(loop), (double)length), next);
    for (int i = RECURRENCE_LAST_HIDDEN; i < RECURRENCE_RESULTS; i++)
        loop_next(loop, state[i], next[i], &results[i]);
    loop_stack(loop, next[RECURRENCE_STEPS], &stack);
    loop_end(loop);
    return build_reshape(b, stack, DIMS(count * length, 1, dim_of(x, 2), layer->units));
}

// One direction: whole blocks of steps, and the rest, which has a step at least.
static void run_in_blocks(const Layer *layer, int64_t length, Value **results) {
    Builder *b = layer->c->b;
    int64_t steps = dim_of(layer->x.values, 0), count = (steps - 1) / length;
    Value *parts[2];
    for (int turn = 0; turn < 2; turn++) {
        if (turn == layer->attrs.backwards) {
            parts[0] = loop_over_blocks(layer, count, length, results);
        } else {
            run_steps(layer, build_slice_axis(b, layer->x.values, 0, count * length, steps),
                      build_scalar(b, DT_I64, (double)(count * length)), results);
            parts[1] = results[RECURRENCE_STEPS];
        }
    }
    results[RECURRENCE_STEPS] = build_concat(b, parts, 2, 0);
}

static void run_layer(const Layer *layer, Value **results) {
    Builder *b = layer->c->b;
    Value *x = layer->x.values;
    int64_t steps = dim_of(x, 0), batch = dim_of(x, 1);
    results[RECURRENCE_LAST_HIDDEN] = layer->operands[RECURRENCE_HIDDEN];
    results[RECURRENCE_LAST_MEMORY] = layer->operands[RECURRENCE_MEMORY];
    if (steps == 0 || batch == 0 || layer->units == 0) {
        results[RECURRENCE_STEPS] = build_zeros(b, dtype_of(results[RECURRENCE_LAST_HIDDEN]),
                                                DIMS(steps, layer->directions, batch, layer->units));
        return;
    }
    int64_t length = ceil_div(MAX(BLOCK_SHARES / layer->columns, FEWEST_BLOCK_ROWS), batch);
    if (steps <= length || dims_product(DIMS(steps, batch, layer->directions, layer->columns)) <= MOST_SHARES) {
        run_steps(layer, x, NULL, results);
    } else if (layer->directions == 1) {
        run_in_blocks(layer, length, results);
    } else {
        Value *each[2][RECURRENCE_RESULTS];
        for (int direction = 0; direction < 2; direction++) {
            Layer one = one_direction(layer, direction);
            run_layer(&one, each[direction]);
        }
        for (int i = 0; i < RECURRENCE_RESULTS; i++)
            results[i] = build_concat(b, (Value *[]){each[0][i], each[1][i]}, 2, i == RECURRENCE_STEPS);
    }
}

static void import_recurrent(OnnxCall *c) {
    Builder *b = c->b;
    Layer layer = read_layer(c);
    Value *results[RECURRENCE_RESULTS];
    run_layer(&layer, results);
    for (int i = 0; i < (c->op->variant == LSTM ? RECURRENCE_RESULTS : RECURRENCE_LAST_MEMORY); i++) {
        Value *result = build_cast(b, results[i], dtype_of(c->in[INPUT]));
        c->out[i] = layer.batch_major ? build_move_axis(b, result, -2, 0) : result;
    }
}

ONNX_OPS({"RNN", 1, ONNX_LATEST, "X:F3 W:F3 R:F3 B:F2? sequence_lens:i1? initial_h:F3?", import_recurrent, RNN},
         {"GRU", 1, ONNX_LATEST, "X:F3 W:F3 R:F3 B:F2? sequence_lens:i1? initial_h:F3?", import_recurrent, GRU},
         {"LSTM", 1, ONNX_LATEST, "X:F3 W:F3 R:F3 B:F2? sequence_lens:i1? initial_h:F3? initial_c:F3? P:F2?",
          import_recurrent, LSTM},
         {"com.microsoft::DynamicQuantizeLSTM", 1, ONNX_LATEST,
          "X:F3 W:i3 R:i3 B:F2? sequence_lens:i1? initial_h:F3? initial_c:F3? P:F2? W_scale:F W_zero_point:i R_scale:F "
          "R_zero_point:i",
          import_recurrent, LSTM, ONNX_NO_GRADIENT})
