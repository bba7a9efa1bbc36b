// The gradients of control flow. Each builds the body again inside a new if, loop or counted loop, and differentiates
// that copy, so a gradient's size does not depend on how often the body runs.
#include "ir/ops/control.h"

#include "ir/constant.h"
#include "ir/ops.h"

static Value **new_values(Builder *b, int64_t count) {
    return build_alloc(b, count, sizeof(Value *));
}

static Value *zeros_like(Builder *b, const Value *x) {
    return build_zeros(b, dtype_of(x), dims_of(x));
}

// A value of its own with the same elements, at which a gradient stops, however x is related to other operands.
static Value *alias_of(Builder *b, Value *x) {
    bool merges = b->merges;
    b->merges = false;
    Value *alias = BUILD(b, &map_primitive, &(MapAttrs){OP_COPY}, x);
    b->merges = merges;
    return alias;
}

static Value **with_aliases(Builder *b, const Node *node, const bool *wanted) {
    Value **operands = new_values(b, node->op.input_count);
    for (int i = 0; i < node->op.input_count; i++)
        operands[i] = wanted[i] ? alias_of(b, node->inputs[i]) : node->inputs[i];
    return operands;
}

// A body, built again over other inputs.
typedef struct {
    Value *const *inputs;
    Value **copies; // by the id of the body's value
    Value **outputs;
} Replay;

static Replay replay(Builder *b, const Graph *body, Value *const *inputs) {
    Replay r = {inputs, new_values(b, body->value_count), new_values(b, body->outputs->len)};
    const char *origin = b->origin;
    for (int i = 0; i < (int)body->inputs->len; i++)
        r.copies[graph_input(body, i)->id] = inputs[i];
    FOR_EACH_NODE (node, body) {
        if (node->op.primitive == &input_primitive)
            continue;
        if (node->op.primitive == &constant_primitive) {
            Node *copy = graph_copy_node(b->graph, node);
            graph_append(b->graph, copy);
            r.copies[node->outputs->id] = copy->outputs;
            continue;
        }
        Value **operands = new_values(b, node->op.input_count);
        for (int i = 0; i < node->op.input_count; i++)
            operands[i] = r.copies[node->inputs[i]->id];
        b->origin = node->origin;
        build_op(b, &node->op, operands, &r.copies[node->outputs->id]); // outputs have consecutive ids
        build_named(r.copies[node->outputs->id], node->display);
    }
    b->origin = origin;
    for (int i = 0; i < (int)body->outputs->len; i++)
        r.outputs[i] = r.copies[graph_output(body, i)->value->id];
    return r;
}

// The gradient of each input that is `wanted`, and NULL for the others. A seed is NULL where it is zero.
static Value **pull_back(Builder *b, Value *const *inputs, const bool *wanted, int input_count, Value *const *outputs,
                         Value *const *seeds, int output_count) {
    Value **ys = new_values(b, output_count), **given = new_values(b, output_count);
    Value **xs = new_values(b, input_count), **found = new_values(b, input_count);
    int y_count = 0, x_count = 0;
    for (int i = 0; i < output_count; i++)
        if (seeds[i]) {
            ys[y_count] = outputs[i];
            given[y_count++] = seeds[i];
        }
    for (int i = 0; i < input_count; i++)
        if (wanted[i])
            xs[x_count++] = inputs[i];
    build_gradients(b, ys, given, y_count, xs, found, x_count);
    Value **grads = new_values(b, input_count);
    for (int i = 0; i < input_count; i++)
        grads[i] = wanted[i] ? *found++ : NULL;
    return grads;
}

void gradients_of_expansion(Builder *b, Node *node, Value *const *output_grads, const bool *wanted, Value **grads,
                            void (*build)(Builder *b, const Op *op, Value *const *inputs, Value **outputs)) {
    Value **inputs = with_aliases(b, node, wanted), **outputs = new_values(b, node->op.output_count);
    build(b, &node->op, inputs, outputs);
    Value **found = pull_back(b, inputs, wanted, node->op.input_count, outputs, output_grads, node->op.output_count);
    for (int i = 0; i < node->op.input_count; i++)
        grads[i] = found[i];
}

// Moves the values that are not NULL to the front, and returns how many there are.
static int close_gaps(Value **values, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (values[i])
            values[kept++] = values[i];
    return kept;
}

// ---- if: the gradient of the branch that ran.

void if_gradients(Builder *b, Node *node, Value *const *output_grads, const bool *wanted, Value **grads) {
    bool merges = b->merges;
    b->merges = false;
    int mark = control_mark(b), operands = node->op.input_count - 1, count = 0;
    Value **sides[2], **results = new_values(b, operands);
    for (int side = 0; side < 2; side++) {
        Replay r = replay(b, node_control(node)->bodies[side], with_aliases(b, node, wanted) + 1);
        sides[side] = pull_back(b, r.inputs, wanted + 1, operands, r.outputs, output_grads, node->op.output_count);
        count = close_gaps(sides[side], operands);
    }
    build_if(b, mark, node->inputs[0], count, sides[0], sides[1], results);
    b->merges = merges;
    for (int i = 0; i < node->op.input_count; i++)
        grads[i] = wanted[i] ? *results++ : NULL;
}

// ---- What both kinds of loop share.

// Whether each operand needs a gradient in every round. A carried value does if one can reach it, and only then: a
// gradient of zero would turn an infinite slope into NaN.
static bool *find_active(Builder *b, const Node *node, int carried, Value *const *output_grads, const bool *wanted) {
    const Graph *body = node_control(node)->bodies[0];
    bool *reached = build_alloc(b, body->value_count, sizeof(bool));
    bool *active = build_alloc(b, node->op.input_count, sizeof(bool));
    for (bool grew = true; grew;) {
        grew = false;
        for (int i = 0; i < node->op.output_count; i++)
            reached[graph_output(body, i)->value->id] |= output_grads[i] || (i < carried && active[i]);
        for (int position = (int)body->nodes->len - 1; position >= 0; position--) {
            const Node *inner = graph_node(body, position);
            for (int output = 0; output < inner->op.output_count; output++)
                for (int i = 0; reached[inner->outputs[output].id] && i < inner->op.input_count; i++)
                    reached[inner->inputs[i]->id] |= dtype_is_float(dtype_of(inner->inputs[i]));
        }
        for (int i = 0; i < node->op.input_count; i++) {
            bool is_reached = reached[graph_input(body, i)->id];
            bool is_active = i < carried ? is_reached || output_grads[i] : is_reached && wanted[i];
            grew |= is_active && !active[i];
            active[i] = is_active;
        }
    }
    return active;
}

// An operand that every round reads sums their gradients, in at least 32 bits.
static Value *empty_sum(Builder *b, const Value *x) {
    return build_zeros(b, dtype_of(x) == DT_F64 ? DT_F64 : DT_F32, dims_of(x));
}

// ---- counted loop: one that records what each round began with, and then one in the other direction.

static bool is_worth_recording(const Node *node) {
    return node->op.output_count == 1 && node_flops(node) > 0;
}

// By the id of the body's value: its stack over the rounds, for the carried values and for what is dear to compute.
static Value **record_rounds(Builder *b, const Node *node, bool backwards) {
    const ControlAttrs *control = node_control(node);
    const Graph *body = control->bodies[0];
    CountedLoop *loop = loop_begin(b, control->rounds, backwards);
    Value **inputs = new_values(b, node->op.input_count), **tape = new_values(b, body->value_count);
    for (int i = 0; i < node->op.input_count; i++)
        inputs[i] = i == 0                                      ? loop_index(loop)
                    : i < control->carried                      ? loop_carry(loop, node->inputs[i])
                    : i < control->carried + control->sequences ? loop_row(loop, node->inputs[i])
                                                                : node->inputs[i];
    Replay r = replay(b, body, inputs);
    for (int i = 1; i < control->carried; i++) {
        loop_next(loop, inputs[i], r.outputs[i], NULL);
        loop_stack(loop, inputs[i], &tape[graph_input(body, i)->id]);
    }
    FOR_EACH_NODE (inner, body)
        if (is_worth_recording(inner))
            loop_stack(loop, r.copies[inner->outputs->id], &tape[inner->outputs->id]);
    loop_end(loop);
    return tape;
}

// One part of the sum over the rounds of an operand's gradient. A sum of matmuls, or of the scatters that a gather
// gives back, is one such op after the loop, on the stacks of their operands. Otherwise every round would write the
// whole of a weight, or of the sequence that it takes one row from.
typedef struct Total {
    const Node *deferred; // or NULL for a plain sum
    Value *sum, *stacks[2];
    struct Total *next;
} Total;

static bool can_defer(const Value *term) {
    Value *const *in = term->node->inputs;
    double start;
    if (made_by(term, &matmul_primitive))
        return rank_of(term) == 2 && count_of(in[0]) > 0 && count_of(term) > 0;
    return made_by(term, &scatter_primitive) && ((const ScatterAttrs *)term->node->op.attrs)->combine == OP_ADD &&
           constant_scalar(in[0], &start) && start == 0 && count_of(in[2]) > 0;
}

static void add_plain_total(Builder *b, CountedLoop *loop, Value *term, Total *total) {
    Value *sum = loop_carry(loop, empty_sum(b, term));
    loop_next(loop, sum, build_add(b, sum, build_widened(b, term)), &total->sum);
}

// Autodiff adds each new term on the right.
static Total *total_over_rounds(Builder *b, CountedLoop *loop, Value *terms) {
    Total *totals = NULL;
    while (terms) {
        bool splits = is_map(terms, OP_ADD) && can_defer(terms->node->inputs[1]);
        Value *term = splits ? terms->node->inputs[1] : terms, **in = term->node->inputs;
        terms = splits ? terms->node->inputs[0] : NULL;
        Total *total = build_alloc(b, 1, sizeof *total);
        *total = (Total){can_defer(term) ? term->node : NULL, .next = totals};
        totals = total;
        if (!total->deferred) {
            add_plain_total(b, loop, term, total);
            continue;
        }
        bool multiplies = made_by(term, &matmul_primitive);
        loop_stack(loop, multiplies ? build_transpose(b, in[0], DIMS(1, 0)) : in[1], &total->stacks[0]);
        loop_stack(loop, in[multiplies ? 1 : 2], &total->stacks[1]);
    }
    return totals;
}

static Value *deferred_sum(Builder *b, const Total *total) {
    const Value *term = total->deferred->outputs;
    if (made_by(term, &matmul_primitive)) {
        Value *left = build_transpose(b, build_reshape(b, total->stacks[0], DIMS(-1, dim_of(term, 0))), DIMS(1, 0));
        return build_matmul(b, left, build_reshape(b, total->stacks[1], DIMS(-1, dim_of(term, 1))));
    }
    Value *indices = build_reshape(b, build_move_axis(b, total->stacks[0], 0, 1), DIMS(dim_of(term, 0), -1));
    Value *rows =
        build_reshape(b, build_move_axis(b, total->stacks[1], 0, 1), DIMS(dim_of(term, 0), -1, dim_of(term, 2)));
    return BUILD(b, &scatter_primitive, total->deferred->op.attrs, zeros_like(b, term), indices, rows);
}

static Value *total_of(Builder *b, const Total *totals, const Value *x) {
    Value *sum = NULL;
    for (const Total *total = totals; total; total = total->next) {
        Value *part = total->deferred ? deferred_sum(b, total) : build_cast(b, total->sum, dtype_of(x));
        sum = sum ? build_add(b, sum, part) : part;
    }
    return sum;
}

static bool runs_backwards(Builder *b, const Node *loop) {
    return tensor_int(build_contents(b, loop->inputs[0]), 0) != 0;
}

void counted_loop_gradients(Builder *b, Node *node, Value *const *output_grads, const bool *wanted, Value **grads) {
    const ControlAttrs *control = node_control(node);
    const Graph *body = control->bodies[0];
    int count = node->op.input_count, carried = (int)control->carried, varying = carried + (int)control->sequences;
    const bool *active = find_active(b, node, carried, output_grads, wanted);
    bool backwards = runs_backwards(b, node);
    Value **tape = record_rounds(b, node, backwards);

    CountedLoop *loop = loop_begin(b, control->rounds, !backwards);
    Value **inputs = with_aliases(b, node, wanted), **seeds = new_values(b, node->op.output_count);
    inputs[0] = loop_index(loop);
    for (int i = 1; i < varying; i++)
        inputs[i] = loop_row(loop, i < carried ? tape[graph_input(body, i)->id] : node->inputs[i]);
    for (int i = 0; i < node->op.output_count; i++)
        if (i < carried && active[i])
            seeds[i] = loop_carry(loop, output_grads[i] ? output_grads[i] : zeros_like(b, node->inputs[i]));
        else if (output_grads[i])
            seeds[i] = loop_row(loop, output_grads[i]);
    int mark = control_mark(b);
    Replay r = replay(b, body, inputs);
    FOR_EACH_NODE (inner, body)
        if (is_worth_recording(inner) && r.copies[inner->outputs->id]->node->position >= mark)
            loop_recall(loop, r.copies[inner->outputs->id], tape[inner->outputs->id]);

    Value **terms = pull_back(b, inputs, active, count, r.outputs, seeds, node->op.output_count);
    Total **totals = build_alloc(b, count, sizeof(Total *));
    for (int i = 0; i < count; i++) {
        if (!active[i])
            continue;
        if (i < carried)
            loop_next(loop, seeds[i], terms[i], &grads[i]);
        else if (i < varying)
            loop_stack(loop, terms[i], &grads[i]);
        else
            totals[i] = total_over_rounds(b, loop, terms[i]);
    }
    loop_end(loop);
    for (int i = varying; i < count; i++)
        grads[i] = total_of(b, totals[i], node->inputs[i]);
}

// ---- loop: its rounds are not known in advance, so they cannot all be recorded. Instead the state before round i goes
// into checkpoint popcount(i), where it stays for as long as i is a binary prefix of the current round's number. To go
// back from round i to i - 1, the loop runs again from i & (i - 1). So n rounds take n log2(n) / 2 more, in fixed
// memory.

enum { CHECKPOINTS = 24 };
G_STATIC_ASSERT(MAX_LOOP_ROUNDS < 1 << (CHECKPOINTS - 1));

// The gradient's loop carries these, then the checkpoints of each carried value, and then the active gradients.
enum { GOES_ON, ROUND, NEXT_TO_DIFFERENTIATE, FIRST_CHECKPOINTS };

// i64[1, 1]
static Value *checkpoint_number(Builder *b, Value *round) {
    Value *shifted =
        build_binary(b, OP_SHIFT_RIGHT, build_cast(b, round, DT_U64), build_iota(b, DT_U64, DIMS(1, CHECKPOINTS), 1));
    return build_reduce(b, OP_ADD, build_cast(b, build_binary_number(b, OP_AND, shifted, 1), DT_I64), DIMS(1));
}

static Value *as_checkpoint(Builder *b, Value *x) {
    return build_reshape(b, x, DIMS(1, 1, count_of(x)));
}

// Sets `after` to the gradients so far, `before`, taken back through one round if `turns` holds.
static void differentiate_round(Builder *b, const Node *node, const bool *active, Value *const *state, Value *turns,
                                Value *const *before, Value **after) {
    int mark = control_mark(b), count = node->op.input_count, carried = node->op.output_count;
    Value **inputs = new_values(b, count), **seeds = new_values(b, count);
    for (int i = 0, next = 0; i < count; i++) {
        inputs[i] = active[i] ? alias_of(b, state[i]) : state[i];
        seeds[i] = active[i] ? before[next++] : NULL;
    }
    Replay r = replay(b, node_control(node)->bodies[0], inputs);
    Value **terms = pull_back(b, inputs, active, count, r.outputs, seeds, carried);
    for (int i = carried; i < count; i++)
        terms[i] = active[i] ? build_add(b, seeds[i], build_widened(b, terms[i])) : NULL;
    build_if(b, mark, turns, close_gaps(terms, count), terms, before, after);
}

// A round either goes forwards, to fill a checkpoint, or turns: it differentiates, and goes back to an earlier one.
static void build_reversing_round(Builder *b, const Node *node, const bool *active, Value *const *now, Value **next) {
    int carried = node->op.output_count;
    Value *round = now[ROUND], *number = checkpoint_number(b, round), **state = new_values(b, node->op.input_count);
    for (int i = 0; i < node->op.input_count; i++)
        state[i] =
            i >= carried
                ? node->inputs[i]
                : build_reshape(b, BUILD(b, &gather_primitive, &(GatherAttrs){0}, now[FIRST_CHECKPOINTS + i], number),
                                dims_of(node->inputs[i]));
    Replay r = replay(b, node_control(node)->bodies[0], state);
    Value *is_last = build_unary(b, OP_NOT, build_reshape(b, r.outputs[0], NO_DIMS));
    Value *turns = build_binary(b, OP_OR, is_last, build_binary(b, OP_EQUAL, round, now[NEXT_TO_DIFFERENTIATE]));
    Value *earlier = build_binary_number(b, OP_SUB, round, 1), *later = build_binary_number(b, OP_ADD, round, 1);
    Value *target = build_select(b, turns, build_number(b, round, -1), checkpoint_number(b, later));
    for (int i = 0; i < carried; i++)
        next[FIRST_CHECKPOINTS + i] = BUILD(b, &scatter_primitive, &(ScatterAttrs){OP_COPY}, now[FIRST_CHECKPOINTS + i],
                                            target, as_checkpoint(b, r.outputs[i]));
    next[GOES_ON] = build_unary(b, OP_NOT, build_binary(b, OP_AND, turns, build_binary_number(b, OP_EQUAL, round, 0)));
    next[ROUND] = build_select(b, turns, build_binary(b, OP_AND, round, earlier), later);
    next[NEXT_TO_DIFFERENTIATE] = build_select(b, turns, earlier, now[NEXT_TO_DIFFERENTIATE]);
    int first = FIRST_CHECKPOINTS + carried;
    differentiate_round(b, node, active, state, turns, now + first, next + first);
}

void loop_gradients(Builder *b, Node *node, Value *const *output_grads, const bool *wanted, Value **grads) {
    int carried = node->op.output_count, count = FIRST_CHECKPOINTS, most = count + carried + node->op.input_count;
    const bool *active = find_active(b, node, carried, output_grads, wanted);
    Value **initial = new_values(b, most), **now = new_values(b, most), **next = new_values(b, most);
    initial[GOES_ON] = build_reshape(b, node->inputs[0], NO_DIMS);
    initial[ROUND] = build_scalar(b, DT_I64, 0);
    initial[NEXT_TO_DIFFERENTIATE] = build_scalar(b, DT_I64, -1);
    for (int i = 0; i < carried; i++)
        initial[count++] =
            build_broadcast(b, as_checkpoint(b, node->inputs[i]), DIMS(1, CHECKPOINTS, count_of(node->inputs[i])));
    for (int i = 0; i < node->op.input_count; i++)
        if (active[i] && i < carried)
            initial[count++] = output_grads[i] ? output_grads[i] : zeros_like(b, node->inputs[i]);
        else if (active[i])
            initial[count++] = empty_sum(b, node->inputs[i]);

    bool merges = b->merges;
    b->merges = false;
    int mark = control_mark(b);
    for (int i = 0; i < count; i++)
        now[i] = build_parameter(b, &initial[i]->type);
    build_reversing_round(b, node, active, now, next);
    Value **results = new_values(b, count);
    build_loop(b, mark, count, initial, now, next, results);
    b->merges = merges;
    results += FIRST_CHECKPOINTS + carried;
    for (int i = 0; i < node->op.input_count; i++)
        grads[i] = active[i] ? build_cast(b, *results++, dtype_of(node->inputs[i])) : NULL;
}
