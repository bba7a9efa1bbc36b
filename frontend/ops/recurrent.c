// RNN, GRU and LSTM. The input's share of every gate is one matrix product over all time steps; the steps are then
// unrolled, each with the product by the hidden state.
#include "frontend/ops/common.h"
#include "frontend/ops/shared.h"

enum { INPUT, WEIGHTS, RECURRENCE, BIAS, LENGTHS, INITIAL_HIDDEN, INITIAL_CELL, PEEPHOLES };
// DynamicQuantizeLSTM goes on with a scale and a zero point for the weights, and then for the recurrence.
enum { WEIGHT_SCALE = 8 };
enum { FORWARD, REVERSE, BIDIRECTIONAL };
enum { MAX_FUNCTIONS = 3 };

typedef struct {
    const NamedActivation *activation;
    double parameters[2];
} GateFunction;

// One direction of a layer.
typedef struct {
    Builder *b;
    GateFunction functions[MAX_FUNCTIONS];
    double clip;          // of each gate's argument; 0 for none
    Quantized recurrence; // [hidden, gates * hidden]; it has no scale unless it is quantised
    Value *late_bias;     // a GRU's, where the reset gate applies after the product; else NULL
    Value *peepholes;
    bool couples_gates;
} Cell;

// Each is [batch, hidden]. Only an LSTM has a memory.
typedef struct {
    Value *hidden, *memory;
} State;

typedef struct {
    int gates;
    const char *functions[MAX_FUNCTIONS];
    // `inputs` is [batch, gates * hidden]: the input's share of each gate, with the biases.
    State (*step)(const Cell *cell, Value *inputs, State state);
} CellKind;

static Value *projected(Builder *b, Value *x, Quantized weights) {
    if (!weights.scale)
        return build_matmul(b, x, weights.values);
    return dequantized(b, quantized_product(b, dynamically_quantized(b, x), weights));
}

static Value *applied(const Cell *cell, int function, Value *x) {
    return activated(cell->b, cell->functions[function].activation, x, cell->functions[function].parameters);
}

static Value *gate(const Cell *cell, int function, Value *x) {
    return applied(cell, function, cell->clip > 0 ? clamped(cell->b, x, -cell->clip, cell->clip) : x);
}

static State rnn_step(const Cell *cell, Value *inputs, State state) {
    return (State){gate(cell, 0, build_add(cell->b, inputs, projected(cell->b, state.hidden, cell->recurrence)))};
}

static State gru_step(const Cell *cell, Value *inputs, State state) {
    enum { UPDATE, RESET, CANDIDATE, GATES };
    Builder *b = cell->b;
    int64_t size = dim_of(state.hidden, 1);
    Value *weights = cell->recurrence.values;
    Value *recalled = build_matmul(b, state.hidden, cell->late_bias ? weights : fitted(b, weights, 1, 2 * size, NULL));
    Value *sums = fitted(b, inputs, 1, 2 * size, NULL);
    Value *both = gate(cell, 0, build_add(b, sums, fitted(b, recalled, 1, 2 * size, NULL)));
    Value *update = part_of(b, both, 1, UPDATE, 2), *reset = part_of(b, both, 1, RESET, 2), *past;
    if (cell->late_bias) {
        past = build_mul(b, reset, build_add(b, part_of(b, recalled, 1, CANDIDATE, GATES), cell->late_bias));
    } else {
        past = build_mul(b, reset, state.hidden);
        past = build_matmul(b, past, part_of(b, weights, 1, CANDIDATE, GATES));
    }
    Value *candidate = gate(cell, 1, build_add(b, part_of(b, inputs, 1, CANDIDATE, GATES), past));
    return (State){build_add(b, candidate, build_mul(b, update, build_sub(b, state.hidden, candidate)))};
}

enum { INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CELL_GATE, LSTM_GATES };

static Value *lstm_gate(const Cell *cell, Value *sums, int which, Value *memory) {
    Builder *b = cell->b;
    Value *sum = part_of(b, sums, 1, which, LSTM_GATES);
    if (cell->peepholes && which != CELL_GATE)
        sum = build_add(b, sum, build_mul(b, memory, part_of(b, cell->peepholes, 0, which, CELL_GATE)));
    return gate(cell, which == CELL_GATE, sum);
}

static State lstm_step(const Cell *cell, Value *inputs, State state) {
    Builder *b = cell->b;
    Value *sums = build_add(b, inputs, projected(b, state.hidden, cell->recurrence));
    Value *input = lstm_gate(cell, sums, INPUT_GATE, state.memory);
    Value *forget = cell->couples_gates ? plus(b, build_unary(b, OP_NEG, input), 1)
                                        : lstm_gate(cell, sums, FORGET_GATE, state.memory);
    Value *written = build_mul(b, input, lstm_gate(cell, sums, CELL_GATE, state.memory));
    Value *memory = build_add(b, build_mul(b, forget, state.memory), written);
    Value *output = lstm_gate(cell, sums, OUTPUT_GATE, memory);
    return (State){build_mul(b, output, applied(cell, 2, memory)), memory};
}

enum { RNN, GRU, LSTM };
static const CellKind cell_kinds[] = {
    [RNN] = {1, {"Tanh"}, rnn_step},
    [GRU] = {3, {"Sigmoid", "Tanh"}, gru_step},
    [LSTM] = {LSTM_GATES, {"Sigmoid", "Tanh", "Tanh"}, lstm_step},
};

// The node, with its operands in time-major layout.
typedef struct {
    OnnxCall *c;
    const CellKind *kind;
    int direction, directions;
    bool batch_major;
    int64_t steps, batch, size;
    Value *x;             // [steps, batch, features]
    Value *lengths;       // i64[batch, 1], or NULL
    int64_t shared_steps; // those that every example is known to take
} Layer;

// The functions of all directions are listed together, and each takes the next alpha and beta if it has a use for one.
static void read_functions(const Layer *layer, int direction, GateFunction *functions) {
    OnnxCall *c = layer->c;
    TextList names = attr_texts(c, "activations");
    FloatList given[] = {attr_floats(c, "activation_alpha"), attr_floats(c, "activation_beta")};
    int count = 0;
    while (count < MAX_FUNCTIONS && layer->kind->functions[count])
        count++;
    onnx_require(c, !names.count || names.count >= (int64_t)count * layer->directions,
                 "there are %" PRId64 " activations, but each direction needs %d", names.count, count);
    int64_t used[2] = {0};
    for (int i = 0; i < count * (direction + 1); i++) {
        GateFunction *function = &functions[i % count];
        function->activation = activation_named(c->b, names.count ? names.at[i] : layer->kind->functions[i % count]);
        for (int p = 0; p < function->activation->parameter_count; p++)
            function->parameters[p] =
                used[p] < given[p].count ? given[p].at[used[p]++] : function->activation->defaults[p];
    }
}

// One direction's entry of an input that is [directions, dims...]; NULL if the input is omitted.
static Value *for_direction(const Layer *layer, int input, const char *name, Dims dims, int direction) {
    Builder *b = layer->c->b;
    Value *all = with_dims(b, layer->c->in[input], dims_insert(b, dims, 0, layer->directions), name);
    return all ? build_widened(b, entry_at(b, all, 0, direction)) : NULL;
}

// [features, gates * hidden], which is how quantised weights come; others come transposed.
static Quantized read_weights(const Layer *layer, int input, int64_t features, int direction) {
    OnnxCall *c = layer->c;
    const char *name = input == WEIGHTS ? "W" : "R";
    int64_t columns = layer->kind->gates * layer->size;
    if (!c->in[WEIGHT_SCALE])
        return (Quantized){
            last_axes_swapped(c->b, for_direction(layer, input, name, DIMS(columns, features), direction))};
    int scale = WEIGHT_SCALE + 2 * (input - WEIGHTS);
    Dims each = rank_of(c->in[scale]) == 1 ? NO_DIMS : DIMS(columns);
    Quantized weights = {for_direction(layer, input, name, DIMS(features, columns), direction)};
    weights.scale = for_direction(layer, scale, "a scale", each, direction);
    weights.zero_point = for_direction(layer, scale + 1, "a zero point", each, direction);
    return weights;
}

// [steps, batch, gates * hidden]. Both biases join the input's share, but for the one that a GRU's reset gate scales.
static Value *projected_inputs(const Layer *layer, Cell *cell, int direction) {
    Builder *b = cell->b;
    int64_t columns = layer->kind->gates * layer->size;
    Value *inputs = projected(b, layer->x, read_weights(layer, WEIGHTS, dim_of(layer->x, 2), direction));
    Value *biases = for_direction(layer, BIAS, "B", DIMS(2 * columns), direction);
    Value *recurrent = biases ? part_of(b, biases, 0, 1, 2) : build_zeros(b, dtype_of(inputs), DIMS(columns));
    if (layer->kind == &cell_kinds[GRU] && attr_int(layer->c, "linear_before_reset", 0)) {
        cell->late_bias = part_of(b, recurrent, 0, 2, 3);
        recurrent = fitted(b, fitted(b, recurrent, 0, 2 * layer->size, NULL), 0, columns, NULL);
    }
    return biases ? build_add(b, inputs, build_add(b, recurrent, part_of(b, biases, 0, 0, 2))) : inputs;
}

static Value *initial_state(const Layer *layer, int input, const char *name, int direction) {
    Builder *b = layer->c->b;
    Dims dims = DIMS(layer->batch, layer->size);
    Value *all = with_dims(b, layer->c->in[input], dims_insert(b, dims, layer->batch_major, layer->directions), name);
    return all ? build_widened(b, entry_at(b, all, layer->batch_major, direction))
               : build_zeros(b, dtype_of(layer->x), dims);
}

// Returns [steps, batch, hidden]. Past the end of its sequence an example keeps its state, and gives zeros.
static Value *run_direction(const Layer *layer, int direction, State *state) {
    OnnxCall *c = layer->c;
    Builder *b = c->b;
    Cell cell = {b, .clip = attr_float(c, "clip", 0), .couples_gates = attr_int(c, "input_forget", 0)};
    read_functions(layer, direction, cell.functions);
    cell.recurrence = read_weights(layer, RECURRENCE, layer->size, direction);
    cell.peepholes = for_direction(layer, PEEPHOLES, "P", DIMS(3 * layer->size), direction);
    Value *inputs = projected_inputs(layer, &cell, direction);
    state->hidden = initial_state(layer, INITIAL_HIDDEN, "initial_h", direction);
    state->memory = initial_state(layer, INITIAL_CELL, "initial_c", direction);

    Value **outputs = build_alloc(b, layer->steps, sizeof(Value *));
    for (int64_t i = 0; i < layer->steps; i++) {
        int64_t time = direction == 1 || layer->direction == REVERSE ? layer->steps - 1 - i : i;
        State next = layer->kind->step(&cell, entry_at(b, inputs, 0, time), *state);
        outputs[time] = next.hidden;
        if (time >= layer->shared_steps) {
            Value *running = below(b, build_number(b, layer->lengths, (double)time), layer->lengths);
            outputs[time] = where_else(b, running, next.hidden, 0);
            next.hidden = build_select(b, running, next.hidden, state->hidden);
            next.memory = next.memory ? build_select(b, running, next.memory, state->memory) : NULL;
        }
        *state = next;
    }
    return layer->steps ? stacked(b, outputs, layer->steps, 0)
                        : build_zeros(b, dtype_of(layer->x), DIMS(0, layer->batch, layer->size));
}

static Layer read_layer(OnnxCall *c) {
    Builder *b = c->b;
    Layer layer = {c, &cell_kinds[c->op->variant], attr_choice(c, "direction", "forward|reverse|bidirectional")};
    layer.directions = layer.direction == BIDIRECTIONAL ? 2 : 1;
    layer.batch_major = attr_int_within(c, "layout", 0, 0, 1);
    layer.x = build_widened(b, build_move_axis(b, c->in[INPUT], layer.batch_major, 0));
    layer.steps = dim_of(layer.x, 0);
    layer.batch = dim_of(layer.x, 1);
    layer.size =
        attr_int_within(c, "hidden_size", dim_of(c->in[RECURRENCE], c->in[WEIGHT_SCALE] ? 1 : 2), 0, INT32_MAX);
    require_unrollable(b, layer.steps, "time steps");
    layer.shared_steps = layer.steps;
    if (with_dims(b, c->in[LENGTHS], DIMS(layer.batch), "sequence_lens")) {
        layer.lengths = build_unsqueeze(b, checked_positions(b, c->in[LENGTHS], layer.steps + 1), 1);
        Value *shortest = build_reduce(b, OP_MIN, layer.lengths, DIMS(0));
        layer.shared_steps = shortest->is_constant ? tensor_int(build_contents(b, shortest), 0) : 0;
    }
    return layer;
}

static void import_recurrent(OnnxCall *c) {
    Builder *b = c->b;
    Layer layer = read_layer(c);
    Value *outputs[2], *hiddens[2], *memories[2];
    for (int direction = 0; direction < layer.directions; direction++) {
        State last;
        outputs[direction] = run_direction(&layer, direction, &last);
        hiddens[direction] = last.hidden;
        memories[direction] = last.memory;
    }
    DType dtype = dtype_of(c->in[INPUT]);
    Value *y = build_cast(b, stacked(b, outputs, layer.directions, 1), dtype);
    c->out[0] = layer.batch_major ? build_move_axis(b, y, 2, 0) : y;
    c->out[1] = build_cast(b, stacked(b, hiddens, layer.directions, layer.batch_major), dtype);
    if (c->op->variant == LSTM)
        c->out[2] = build_cast(b, stacked(b, memories, layer.directions, layer.batch_major), dtype);
}

ONNX_OPS({"RNN", 1, ONNX_LATEST, "X:F3 W:F3 R:F3 B:F2? sequence_lens:i1? initial_h:F3?", import_recurrent, RNN},
         {"GRU", 1, ONNX_LATEST, "X:F3 W:F3 R:F3 B:F2? sequence_lens:i1? initial_h:F3?", import_recurrent, GRU},
         {"LSTM", 1, ONNX_LATEST, "X:F3 W:F3 R:F3 B:F2? sequence_lens:i1? initial_h:F3? initial_c:F3? P:F2?",
          import_recurrent, LSTM},
         {"com.microsoft::DynamicQuantizeLSTM", 1, ONNX_LATEST,
          "X:F3 W:i3 R:i3 B:F2? sequence_lens:i1? initial_h:F3? initial_c:F3? P:F2? W_scale:F W_zero_point:i R_scale:F "
          "R_zero_point:i",
          import_recurrent, LSTM, ONNX_NO_GRADIENT})
