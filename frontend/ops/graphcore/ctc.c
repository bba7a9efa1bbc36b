// Connectionist temporal classification (Graves et al., 2006): the loss, and decoding by beam search. A labelling's
// probability is that of all the paths that spell it, once repeats are merged and blanks dropped.
#include "frontend/ops/graphcore/graphcore.h"

#include "frontend/ops/shared.h"
#include "ir/ops/control.h"

#include <stdlib.h>
#include <string.h>

// ---- The loss: the forward algorithm, as a loop over time. The states are the labels, with a blank around each.

// Stands for log 0. It is finite, so that differences of it and their gradients are not NaN.
static const double NEVER = -1e30;

static Value *log_sum(Builder *b, Value *x, Value *y) {
    Value *gap = build_unary(b, OP_NEG, build_unary(b, OP_ABS, build_sub(b, x, y)));
    return build_add(b, build_binary(b, OP_MAX, x, y), build_unary(b, OP_SOFTPLUS, gap));
}

// [examples, states], with each state's entry moved `count` states on.
static Value *moved_on(Builder *b, Value *x, int64_t count, double fill) {
    Value *padded = build_pad(b, x, DIMS(0, count), DIMS(0, 0), build_number(b, x, fill));
    return build_slice_axis(b, padded, 1, 0, dim_of(x, 1));
}

// i64[examples, states]. Labels past an example's length count as blanks, whatever they hold.
static Value *state_classes(Builder *b, Value *targets, Value *lengths, int64_t classes, int64_t blank) {
    Value *used = below(b, build_iota(b, DT_I64, dims_of(targets), 1), build_unsqueeze(b, lengths, 1));
    targets = checked_positions(b, where_else(b, used, build_cast(b, targets, DT_I64), (double)blank), classes);
    PadAttrs spread = {DIMS(0, 1), DIMS(1, 2), DIMS(dim_of(targets, 0), 2 * dim_of(targets, 1) + 1)};
    return BUILD(b, &pad_primitive, &spread, targets, build_number(b, targets, (double)blank));
}

// [examples, states]: the log probability of being in each state after an example's last step.
static Value *final_states(Builder *b, Value *log_probabilities, Value *classes, Value *steps) {
    Dims dims = dims_insert(b, dims_of(classes), 0, dim_of(log_probabilities, 0));
    Value *emitted = build_take_along(b, log_probabilities, build_broadcast(b, classes, dims), 2);
    emitted = build_binary_number(b, OP_MAX, emitted, NEVER);
    // A path may skip the blank between two labels that differ.
    Value *no_skip = build_binary(b, OP_EQUAL, classes, moved_on(b, classes, 2, -1));
    Value *is_first = build_binary_number(b, OP_EQUAL, build_iota(b, DT_I64, dims_of(classes), 1), 0), *last;
    CountedLoop *loop = loop_begin(b, dims.at[0], false);
    Value *states = loop_carry(loop, where_else(b, is_first, build_number(b, emitted, 0), NEVER));
    Value *skipped = replaced_where(b, no_skip, moved_on(b, states, 2, NEVER), NEVER);
    Value *reached = log_sum(b, log_sum(b, states, moved_on(b, states, 1, NEVER)), skipped);
    Value *goes_on = below(b, loop_index(loop), build_unsqueeze(b, steps, 1));
    loop_next(loop, states, build_select(b, goes_on, build_add(b, reached, loop_row(loop, emitted)), states), &last);
    loop_end(loop);
    return last;
}

static int64_t read_blank(OnnxCall *c) {
    onnx_require(c, count_of(c->in[0]) > 0, "there are no log probabilities");
    return attr_int_within(c, "blank", 0, 0, dim_of(c->in[0], 2) - 1);
}

// The second output, which PopART's files always name, is the gradient of the unreduced losses.
static void import_ctc(OnnxCall *c) {
    Builder *b = c->b;
    int64_t blank = read_blank(c), examples = dim_of(c->in[0], 1), longest = dim_of(c->in[1], 1);
    Value *x = as_variable(b, build_widened(b, c->in[0]));
    Value *targets = with_dims(b, c->in[1], DIMS(examples, longest), "targets");
    Value *steps = checked_positions(b, with_dims(b, c->in[2], DIMS(examples), "input_lengths"), dim_of(x, 0) + 1);
    Value *lengths = checked_positions(b, with_dims(b, c->in[3], DIMS(examples), "target_lengths"), longest + 1);
    Value *states = final_states(b, x, state_classes(b, targets, lengths, dim_of(x, 2), blank), steps);

    // A path ends on the last label, or on the blank after it.
    Value *end = build_unsqueeze(b, times(b, lengths, 2), 1);
    Value *likelihood =
        log_sum(b, build_take_along(b, states, end, 1), build_take_along(b, moved_on(b, states, 1, NEVER), end, 1));
    Value *losses = build_unary(b, OP_NEG, build_squeeze(b, likelihood, 1));
    Value *impossible = below(b, build_number(b, losses, -NEVER / 2), losses);
    losses = replaced_where(b, impossible, losses, attr_int(c, "zeroInfinity", 0) ? 0 : INFINITY);

    DType dtype = attr_dtype(c, "outDataType", dtype_of(c->in[0]));
    onnx_require(c, dtype_is_float(dtype), "outDataType is %s, but must be floating", dtype_name(dtype));
    if (output_wanted(c, 1)) {
        build_gradients(b, &losses, (Value *[]){build_filled(b, &losses->type, 1)}, 1, &x, &c->out[1], 1);
        c->out[1] = build_cast(b, c->out[1], dtype);
    }
    if (read_loss_reduction(c) == LOSS_MEAN)
        losses = build_div(b, losses, build_cast(b, build_binary_number(b, OP_MAX, lengths, 1), dtype_of(losses)));
    c->out[0] = build_cast(b, reduced_loss(b, losses, read_loss_reduction(c)), dtype);
}

// ---- Decoding, in plain C. A beam is a labelling so far, and each step keeps the likeliest ways of going on.

enum { WIDEST_BEAM = 4096 };

typedef struct {
    double on_blank, on_label; // the log probabilities of its paths, by how they end
    double total;
    int64_t parent, label; // the beam that it continues, with this class; a blank leaves the labelling as it is
    int64_t length;
    uint32_t *labels;
} Beam;

typedef struct {
    int64_t classes, blank, width, most_steps;
    Beam *beams, *candidates; // `width`, and `width * classes`
    int64_t count;            // of beams
    uint32_t *rows[2];        // [width, most_steps]: the beams' labels, at even and at odd steps
} Search;

static double log_add(double x, double y) {
    return isinf(x) && x == y ? x : fmax(x, y) + log1p(exp(-fabs(x - y)));
}

// `first` is the element of x where this step's classes start.
static void list_candidates(Search *s, const Tensor *x, int64_t first) {
    for (int64_t i = 0; i < s->count; i++) {
        const Beam *beam = &s->beams[i];
        int64_t last = beam->length > 0 ? (int64_t)beam->labels[beam->length - 1] : -1;
        for (int64_t k = 0; k < s->classes; k++) {
            double longer = (k == last ? beam->on_blank : beam->total) + tensor_double(x, first + k);
            s->candidates[i * s->classes + k] = (Beam){-INFINITY, longer, .parent = i, .label = k};
        }
        Beam *same = &s->candidates[i * s->classes + s->blank];
        same->on_blank = same->on_label;
        same->on_label = last < 0 ? -INFINITY : beam->on_label + tensor_double(x, first + last);
    }
}

// One beam with a label more may be another beam.
static void merge_candidates(Search *s) {
    for (const Beam *beam = s->beams; beam < s->beams + s->count; beam++)
        for (const Beam *shorter = s->beams; shorter < s->beams + s->count; shorter++) {
            if (shorter->length != beam->length - 1 ||
                memcmp(shorter->labels, beam->labels, shorter->length * sizeof(uint32_t)) != 0)
                continue;
            Beam *same = &s->candidates[(beam - s->beams) * s->classes + s->blank];
            Beam *longer = &s->candidates[(shorter - s->beams) * s->classes + beam->labels[shorter->length]];
            same->on_label = log_add(same->on_label, longer->on_label);
            longer->on_label = -INFINITY;
        }
}

static int likeliest_first(const void *left, const void *right) {
    const Beam *a = left, *b = right;
    int64_t order = a->parent != b->parent ? a->parent - b->parent : a->label - b->label;
    return a->total != b->total ? (a->total < b->total) - (a->total > b->total) : (order > 0) - (order < 0);
}

static void keep_likeliest(Search *s, uint32_t *rows) {
    int64_t possible = 0;
    for (Beam *candidate = s->candidates; candidate < s->candidates + s->count * s->classes; candidate++)
        if ((candidate->total = log_add(candidate->on_blank, candidate->on_label)) > -INFINITY)
            s->candidates[possible++] = *candidate;
    qsort(s->candidates, possible, sizeof(Beam), likeliest_first);
    s->count = MIN(possible, s->width);
    for (int64_t i = 0; i < s->count; i++) {
        Beam *beam = &s->candidates[i];
        const Beam *parent = &s->beams[beam->parent];
        beam->length = parent->length;
        beam->labels = memcpy(rows + i * s->most_steps, parent->labels, parent->length * sizeof(uint32_t));
        if (beam->label != s->blank)
            beam->labels[beam->length++] = (uint32_t)beam->label;
    }
    memcpy(s->beams, s->candidates, s->count * sizeof(Beam));
}

static void search_example(Search *s, const Tensor *x, int64_t example, int64_t steps) {
    s->beams[0] = (Beam){0, -INFINITY, .labels = s->rows[1]};
    s->count = 1;
    for (int64_t step = 0; step < steps; step++) {
        list_candidates(s, x, (step * x->type.dims[1] + example) * s->classes);
        merge_candidates(s);
        keep_likeliest(s, s->rows[step % 2]);
    }
}

// Gives each path's log probability, its length and its labels. Paths that there are not have -inf and no labels.
static void import_beam_search(OnnxCall *c) {
    Builder *b = c->b;
    const Tensor *x = input_contents(c, 0);
    Search s = {x->type.dims[2], read_blank(c), attr_int_within(c, "beam_width", 100, 1, WIDEST_BEAM), x->type.dims[0]};
    int64_t examples = x->type.dims[1], paths = attr_int_within(c, "top_paths", 1, 1, s.width);
    with_dims(b, c->in[1], DIMS(examples), "data_lengths");
    IntList steps = input_ints(c, 1);
    s.beams = build_alloc(b, s.width, sizeof(Beam));
    s.candidates = build_alloc(b, s.width * s.classes, sizeof(Beam));
    for (int i = 0; i < 2; i++)
        s.rows[i] = build_alloc(b, s.width * s.most_steps, sizeof(uint32_t));
    Tensor *totals = build_tensor(b, x->type.dtype, DIMS(examples, paths));
    Tensor *lengths = build_tensor(b, DT_U32, DIMS(examples, paths));
    Tensor *labels = build_tensor(b, DT_U32, DIMS(examples, paths, s.most_steps));
    for (int64_t example = 0; example < examples; example++) {
        onnx_require(c, steps.at[example] >= 0 && steps.at[example] <= s.most_steps,
                     "a length is %" PRId64 ", but there are %" PRId64 " steps", steps.at[example], s.most_steps);
        search_example(&s, x, example, steps.at[example]);
        for (int64_t path = 0, at = example * paths; path < paths; path++, at++) {
            Beam beam = path < s.count ? s.beams[path] : (Beam){.total = -INFINITY, .labels = s.rows[0]};
            tensor_set_double(totals, at, beam.total);
            tensor_set_double(lengths, at, (double)beam.length);
            memcpy((uint32_t *)labels->data + at * s.most_steps, beam.labels, beam.length * sizeof(uint32_t));
        }
    }
    c->out[0] = build_constant(b, totals);
    c->out[1] = build_constant(b, lengths);
    c->out[2] = build_constant(b, labels);
}

ONNX_OPS({GRAPHCORE("Ctc"), "log_probabilities:f3 targets:i2 input_lengths:i1 target_lengths:i1", import_ctc},
         {GRAPHCORE("CtcBeamSearchDecoder"), "log_probabilities:f3 data_lengths:i1", import_beam_search, 0,
          ONNX_INTERPRETED})
