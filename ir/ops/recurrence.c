// The formulas of the recurrent cells, and the primitive that stands for them.
#include "ir/ops/recurrence.h"

#include "ir/constant.h"
#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/control.h"
#include "ir/ops/expansion.h"

// One direction of a layer. Its operands have no axis for the directions.
typedef struct {
    Builder *b;
    CellKind kind;
    const CellVariation *variation;
    int direction;
    int64_t units;
    double hard_slope, clip;
    bool peepholes;
    Value *weights, *scales, *by_unit;
} Cell;

// Each is [batch, units].
typedef struct {
    Value *hidden, *memory;
} State;

enum { GATE_FUNCTION, CANDIDATE_FUNCTION, MEMORY_FUNCTION };

static Value *activated(const Cell *cell, int function, ScalarOp usual, Value *x) {
    const CellVariation *variation = cell->variation;
    Builder *b = cell->b;
    if (cell->clip > 0 && function != MEMORY_FUNCTION)
        x = build_clamp(b, x, build_number(b, x, -cell->clip), build_number(b, x, cell->clip));
    if (variation->activate)
        return variation->activate(variation->data, cell->direction, function, x);
    if (usual != OP_SIGMOID || cell->hard_slope == 0)
        return build_unary(b, usual, x);
    Value *line = build_binary_number(b, OP_ADD, build_binary_number(b, OP_MUL, x, cell->hard_slope), 0.5);
    return build_clamp(b, line, build_number(b, x, 0), build_number(b, x, 1));
}

// The columns of gates [first, end).
static Value *gates_of(const Cell *cell, Value *x, int first, int end) {
    return build_slice_axis(cell->b, x, -1, first * cell->units, end * cell->units);
}

static Value *gate_of(const Cell *cell, Value *x, int gate) {
    return gates_of(cell, x, gate, gate + 1);
}

// With quantised weights, the state is first rounded to 256 levels over a range that holds zero.
static Value *recalled(const Cell *cell, Value *hidden) {
    Builder *b = cell->b;
    if (!cell->scales)
        return build_matmul(b, hidden, cell->weights);
    Value *low = build_binary_number(b, OP_MIN, build_reduce(b, OP_MIN, hidden, DIMS(0, 1)), 0);
    Value *range = build_sub(b, build_binary_number(b, OP_MAX, build_reduce(b, OP_MAX, hidden, DIMS(0, 1)), 0), low);
    Value *level = build_select(b, build_binary_number(b, OP_EQUAL, range, 0), build_number(b, range, 1),
                                build_binary_number(b, OP_DIV, range, UINT8_MAX));
    Value *lowest = build_unary(b, OP_ROUND, build_div(b, low, level));
    Value *levels = build_clamp(b, build_unary(b, OP_ROUND, build_div(b, hidden, level)), lowest,
                                build_binary_number(b, OP_ADD, lowest, UINT8_MAX));
    Value *sums = build_widening_matmul(b, build_cast(b, levels, DT_I16), cell->weights);
    return build_mul(b, build_cast(b, sums, dtype_of(hidden)), build_mul(b, level, cell->scales));
}

static State plain_step(const Cell *cell, Value *shares, State state) {
    Value *sums = build_add(cell->b, shares, recalled(cell, state.hidden));
    return (State){activated(cell, GATE_FUNCTION, cell->kind == CELL_RELU ? OP_RELU : OP_TANH, sums)};
}

static Value *gru_gate(const Cell *cell, Value *shares, Value *past, int gate) {
    return activated(cell, GATE_FUNCTION, OP_SIGMOID,
                     build_add(cell->b, gate_of(cell, shares, gate), gate_of(cell, past, gate)));
}

static State gru_step(const Cell *cell, Value *shares, State state) {
    Builder *b = cell->b;
    bool is_late = cell->kind == CELL_LATE_RESET_GRU;
    Value *past = build_matmul(b, state.hidden, gates_of(cell, cell->weights, 0, is_late ? GRU_GATES : GRU_CANDIDATE));
    Value *update = gru_gate(cell, shares, past, GRU_UPDATE), *reset = gru_gate(cell, shares, past, GRU_RESET);
    if (is_late)
        past = build_mul(b, reset, build_add(b, gate_of(cell, past, GRU_CANDIDATE), cell->by_unit));
    else
        past = build_matmul(b, build_mul(b, reset, state.hidden), gate_of(cell, cell->weights, GRU_CANDIDATE));
    Value *sum = build_add(b, gate_of(cell, shares, GRU_CANDIDATE), past);
    Value *candidate = activated(cell, CANDIDATE_FUNCTION, OP_TANH, sum);
    return (State){build_add(b, candidate, build_mul(b, update, build_sub(b, state.hidden, candidate)))};
}

static Value *lstm_gate(const Cell *cell, Value *sums, int gate, Value *memory) {
    Value *sum = gate_of(cell, sums, gate);
    if (cell->peepholes)
        sum = build_add(cell->b, sum, build_mul(cell->b, memory, gate_of(cell, cell->by_unit, gate)));
    return activated(cell, GATE_FUNCTION, OP_SIGMOID, sum);
}

static State lstm_step(const Cell *cell, Value *shares, State state) {
    Builder *b = cell->b;
    Value *sums = build_add(b, shares, recalled(cell, state.hidden));
    Value *input = lstm_gate(cell, sums, LSTM_INPUT, state.memory);
    Value *forget = cell->variation->couples_gates ? build_sub(b, build_number(b, input, 1), input)
                                                   : lstm_gate(cell, sums, LSTM_FORGET, state.memory);
    Value *candidate = activated(cell, CANDIDATE_FUNCTION, OP_TANH, gate_of(cell, sums, LSTM_CANDIDATE));
    Value *memory = build_add(b, build_mul(b, forget, state.memory), build_mul(b, input, candidate));
    Value *output = lstm_gate(cell, sums, LSTM_OUTPUT, memory);
    return (State){build_mul(b, output, activated(cell, MEMORY_FUNCTION, OP_TANH, memory)), memory};
}

static State (*const steps_by_gates[])(const Cell *cell, Value *shares, State state) = {
    [1] = plain_step, [GRU_GATES] = gru_step, [LSTM_GATES] = lstm_step};

// NULL passes through.
static Value *for_direction(const Cell *cell, Value *x, int axis) {
    Builder *b = cell->b;
    return x ? build_squeeze(b, build_slice_axis(b, x, axis, cell->direction, cell->direction + 1), axis) : NULL;
}

static void read_parameters(Cell *cell, Value *const *operands) {
    Builder *b = cell->b;
    cell->weights = for_direction(cell, operands[RECURRENCE_WEIGHTS], 0);
    cell->scales = for_direction(cell, operands[RECURRENCE_SCALES], 0);
    cell->by_unit = for_direction(cell, operands[RECURRENCE_BY_UNIT], 0);
    if (cell->scales)
        cell->weights = build_sub(b, build_cast(b, cell->weights, DT_I16),
                                  build_cast(b, for_direction(cell, operands[RECURRENCE_ZERO_POINTS], 0), DT_I16));
}

static void build_direction(const Cell *cell, bool backwards, Value *const *operands, Value **results) {
    Builder *b = cell->b;
    Value *shares = for_direction(cell, operands[RECURRENCE_SHARES], 2), *lengths = operands[RECURRENCE_LENGTHS];
    Value *memory = results[RECURRENCE_LAST_MEMORY] = for_direction(cell, operands[RECURRENCE_MEMORY], 0);
    CountedLoop *loop = loop_begin(b, dim_of(shares, 0), backwards);
    State state = {loop_carry(loop, for_direction(cell, operands[RECURRENCE_HIDDEN], 0)),
                   cell->kind == CELL_LSTM ? loop_carry(loop, memory) : NULL};
    State next = steps_by_gates[cell_gates(cell->kind)](cell, loop_row(loop, shares), state);
    Value *given = next.hidden;
    double length;
    if (!constant_scalar(lengths, &length) || length < (double)dim_of(shares, 0)) {
        Value *runs = build_binary(b, OP_LESS, loop_index(loop), build_unsqueeze(b, lengths, 1));
        given = build_select(b, runs, next.hidden, build_number(b, given, 0));
        next.hidden = build_select(b, runs, next.hidden, state.hidden);
        next.memory = next.memory ? build_select(b, runs, next.memory, state.memory) : NULL;
    }
    loop_stack(loop, given, &results[RECURRENCE_STEPS]);
    loop_next(loop, state.hidden, next.hidden, &results[RECURRENCE_LAST_HIDDEN]);
    if (state.memory)
        loop_next(loop, state.memory, next.memory, &results[RECURRENCE_LAST_MEMORY]);
    loop_end(loop);
}

static void build_loops(Builder *b, const RecurrenceAttrs *attrs, const CellVariation *variation,
                        Value *const *operands, Value **results) {
    int directions = (int)dim_of(operands[RECURRENCE_HIDDEN], 0);
    Value *each[2][RECURRENCE_RESULTS];
    for (int direction = 0; direction < directions; direction++) {
        Cell cell = {b,
                     attrs->cell,
                     variation,
                     direction,
                     dim_of(operands[RECURRENCE_HIDDEN], 2),
                     attrs->hard_slope,
                     attrs->clip,
                     attrs->peepholes};
        read_parameters(&cell, operands);
        build_direction(&cell, attrs->backwards || direction == 1, operands, each[direction]);
    }
    for (int result = 0; result < RECURRENCE_RESULTS; result++) {
        int axis = result == RECURRENCE_STEPS;
        Value *parts[2];
        for (int direction = 0; direction < directions; direction++)
            parts[direction] = build_unsqueeze(b, each[direction][result], axis);
        results[result] = build_concat(b, parts, directions, axis);
    }
}

void build_recurrence(Builder *b, const RecurrenceAttrs *attrs, const CellVariation *variation, Value *const *operands,
                      Value **results) {
    int count = operands[RECURRENCE_SCALES] ? RECURRENCE_OPERANDS : RECURRENCE_SCALES;
    if (variation)
        build_loops(b, attrs, variation, operands, results);
    else
        build_op(b, &(Op){&recurrence_primitive, attrs, count, RECURRENCE_RESULTS}, operands, results);
}

// ---- The primitive

void expand_recurrence(Builder *b, const Op *op, Value *const *inputs, Value **outputs) {
    Value *operands[RECURRENCE_OPERANDS] = {0};
    for (int i = 0; i < op->input_count; i++)
        operands[i] = inputs[i];
    build_loops(b, op->attrs, &(CellVariation){0}, operands, outputs);
}

static bool check_weights(const Op *op, const Type *inputs, Dims dims, GError **error) {
    DType dtype = inputs[RECURRENCE_SHARES].dtype, stored = inputs[RECURRENCE_WEIGHTS].dtype;
    if (op->input_count == RECURRENCE_SCALES)
        return expect_type(&inputs[RECURRENCE_WEIGHTS], dtype, dims, "the weights", error);
    if (op->input_count != RECURRENCE_OPERANDS || ((const RecurrenceAttrs *)op->attrs)->cell != CELL_LSTM ||
        (stored != DT_U8 && stored != DT_I8))
        return fail(error, "only an LSTM is quantised, to u8 or i8, with scales and zero points");
    return expect_type(&inputs[RECURRENCE_WEIGHTS], stored, dims, "the weights", error) &&
           expect_type(&inputs[RECURRENCE_SCALES], dtype, dims_remove(dims, 1), "the scales", error) &&
           expect_type(&inputs[RECURRENCE_ZERO_POINTS], stored, dims_remove(dims, 1), "the zero points", error);
}

static bool recurrence_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Type *hidden = &inputs[RECURRENCE_HIDDEN], *shares = &inputs[RECURRENCE_SHARES];
    DType dtype = hidden->dtype;
    if ((dtype != DT_F32 && dtype != DT_F64) || hidden->rank != 3 || hidden->dims[0] > 2 || type_count(hidden) == 0 ||
        type_count(shares) == 0 || op->output_count != RECURRENCE_RESULTS)
        return fail(error, "a recurrence takes a step of f32 or f64 in one or two directions, and has three results");
    int64_t directions = hidden->dims[0], batch = hidden->dims[1], units = hidden->dims[2];
    int64_t steps = shares->dims[0], columns = cell_gates(((const RecurrenceAttrs *)op->attrs)->cell) * units;
    bool peepholes = ((const RecurrenceAttrs *)op->attrs)->peepholes;
    outputs[RECURRENCE_STEPS] = type_make(dtype, DIMS(steps, directions, batch, units));
    outputs[RECURRENCE_LAST_HIDDEN] = outputs[RECURRENCE_LAST_MEMORY] = *hidden;
    return expect_type(shares, dtype, DIMS(steps, batch, directions, columns), "the input's shares", error) &&
           check_weights(op, inputs, DIMS(directions, units, columns), error) &&
           expect_type(&inputs[RECURRENCE_MEMORY], dtype, type_dims(hidden), "the memory", error) &&
           expect_type(&inputs[RECURRENCE_BY_UNIT], dtype, DIMS(directions, peepholes ? LSTM_CANDIDATE * units : units),
                       peepholes ? "the peepholes" : "the late bias", error) &&
           expect_type(&inputs[RECURRENCE_LENGTHS], DT_I64, DIMS(batch), "the lengths", error);
}

static bool recurrence_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error) {
    return evaluate_expansion(op, inputs, outputs, expand_recurrence, error);
}

static void recurrence_gradients(Builder *b, Node *node, Value *const *output_grads, const bool *wanted,
                                 Value **grads) {
    gradients_of_expansion(b, node, output_grads, wanted, grads, expand_recurrence);
}

static OpWork recurrence_work(G_GNUC_UNUSED const Op *op, const View *inputs, const View *outputs) {
    double units = (double)outputs->type.dims[3];
    return (OpWork){.multiply_adds = (double)type_count(&inputs[RECURRENCE_SHARES].type) * units, .terms = units};
}

static const char *cell_name(int cell) {
    static const char *const names[] = {"tanh", "relu", "gru", "late_reset_gru", "lstm"};
    return cell >= 0 && cell <= CELL_LSTM ? names[cell] : NULL;
}

const Field recurrence_fields[] = {
    ENUM_FIELD(RecurrenceAttrs, cell, cell_name), FIELD(RecurrenceAttrs, backwards, BOOL),
    FIELD(RecurrenceAttrs, hard_slope, FLOAT),    FIELD(RecurrenceAttrs, clip, FLOAT),
    FIELD(RecurrenceAttrs, peepholes, BOOL),      {NULL}};

const Primitive recurrence_primitive = {
    .name = "recurrence",
    .attrs_size = sizeof(RecurrenceAttrs),
    .fields = recurrence_fields,
    .min_inputs = RECURRENCE_SCALES,
    .max_inputs = RECURRENCE_OPERANDS,
    .several_outputs = true,
    .infer = recurrence_infer,
    .evaluate = recurrence_evaluate,
    .gradients = recurrence_gradients,
    .order = ORDER_ROW_MAJOR,
    .work = recurrence_work,
};
