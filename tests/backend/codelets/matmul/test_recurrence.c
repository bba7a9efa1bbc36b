// The recurrence codelet against the loops that the primitive stands for.
#include "ir/ops/recurrence.h"
#include "tests/backend/codelets/sweep.h"

static Value *small(Sweep *s, Value *x, double factor) {
    return build_binary_number(s->b, OP_MUL, x, factor);
}

// Some examples end early, and some never begin.
static Value *any_lengths(Sweep *s, int64_t batch, int steps) {
    Tensor *lengths = build_tensor(s->b, DT_I64, DIMS(batch));
    for (int64_t i = 0; i < batch; i++)
        tensor_set_int(lengths, i, between(s, 0, 2) ? steps : between(s, 0, steps));
    return build_constant(s->b, lengths);
}

static Value *any_bytes(Sweep *s, DType dtype, Dims dims) {
    Tensor *bytes = build_tensor(s->b, dtype, dims);
    for (int64_t i = 0; i < dims_product(dims); i++)
        ((uint8_t *)bytes->data)[i] = (uint8_t)between(s, 0, UINT8_MAX);
    return build_constant(s->b, bytes);
}

// The steps' states, and then the last state and memory. The widest layers have threads share each step.
static Value *build_layer(Sweep *s, CellKind cell, bool quantised, int steps) {
    Builder *b = s->b;
    int64_t units = ONE_OF(s, 1, 5, 16, 17, 40, 64, 170), directions = between(s, 1, 2);
    int64_t batch = units > 64 ? between(s, 1, 2) : ONE_OF(s, 1, 2, 5, 9, units < 17 ? 53 : 3);
    Dims state = DIMS(directions, batch, units), columns = DIMS(directions, cell_gates(cell) * units);
    Dims weights = dims_insert(b, columns, 1, units);
    DType stored = ONE_OF(s, DT_U8, DT_I8);
    Value *results[RECURRENCE_RESULTS], *operands[RECURRENCE_OPERANDS] = {0};
    operands[RECURRENCE_SHARES] = any_input(s, DT_F32, dims_join(b, DIMS(steps, batch), columns));
    operands[RECURRENCE_WEIGHTS] = !quantised         ? small(s, any_weights(s, DT_F32, weights), 0.2)
                                   : between(s, 0, 1) ? any_bytes(s, stored, weights)
                                                      : any_input(s, stored, weights);
    operands[RECURRENCE_HIDDEN] = any_input(s, DT_F32, state);
    operands[RECURRENCE_MEMORY] = any_input(s, DT_F32, state);
    bool peepholes = cell == CELL_LSTM && between(s, 0, 1);
    operands[RECURRENCE_BY_UNIT] = any_weights(s, DT_F32, DIMS(directions, (peepholes ? 3 : 1) * units));
    operands[RECURRENCE_LENGTHS] = any_lengths(s, batch, steps);
    if (quantised) {
        operands[RECURRENCE_SCALES] = small(s, any_weights(s, DT_F32, columns), 0.002);
        operands[RECURRENCE_ZERO_POINTS] = any_bytes(s, stored, columns);
    }
    RecurrenceAttrs attrs = {cell, between(s, 0, 1), .peepholes = peepholes};
    attrs.hard_slope = between(s, 0, 2) ? 0 : 0.75;
    attrs.clip = between(s, 0, 2) ? 0 : 0.5;
    build_recurrence(b, &attrs, NULL, operands, results);
    for (int i = RECURRENCE_LAST_HIDDEN; i < RECURRENCE_RESULTS; i++)
        results[i] = build_unsqueeze(b, results[i], 0);
    return build_concat(b, results, RECURRENCE_RESULTS, 0);
}

static Value *float_layer(Sweep *s) {
    CellKind cell = between(s, CELL_TANH, CELL_LSTM);
    return build_layer(s, cell, false, (int)between(s, 1, 5));
}

static Value *one_quantised_step(Sweep *s) {
    return build_layer(s, CELL_LSTM, true, 1);
}

static Value *quantised_steps(Sweep *s) {
    return build_layer(s, CELL_LSTM, true, 4);
}

REPEATED_TEST(every_cell_matches_its_formulas, 60) {
    sweep(_i, float_layer, "recurrence", 1e-5);
}

// After the first step, the last bit of a state may move it to another of its 256 levels.
REPEATED_TEST(weights_of_all_eight_bits_are_summed_exactly, 16) {
    sweep(_i, one_quantised_step, "recurrence", 1e-5);
    sweep(_i, quantised_steps, "recurrence", 2e-3);
}
