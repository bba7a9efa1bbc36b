// Two passes over the graph. The first, forwards, marks the floating values that vary with some x. The second goes
// backwards, and has each node's primitive turn the gradients of its outputs into a term of each marked input's
// gradient.
#include "ir/builder.h"

#include "ir/constant.h"
#include "ir/ops.h"

#include <stdlib.h>

// A term that is zero outside a range of one axis: what a slice gives back.
typedef struct Piece {
    Value *contents;
    int64_t begin;
    struct Piece *next;
} Piece;

// A gradient that is being summed. Terms are added as they come, so that each can die early. Pieces wait and are joined
// instead, or n slices of a value would cost n times its size.
typedef struct {
    bool varies;
    Value *sum;
    Piece *pieces;
    int piece_count, piece_axis;
} Tally;

typedef struct {
    Tally *tallies; // by value id
    int node_count; // of the forward graph
    Node *current;
} Backward;

static void add_whole(Builder *b, Tally *tally, Value *term) {
    tally->sum = tally->sum ? build_add(b, tally->sum, term) : term;
}

// The one axis along which `term` is padded with zeros, or -1.
static int padded_axis(const Value *term) {
    double fill;
    if (!made_by(term, &pad_primitive) || !constant_scalar(term->node->inputs[1], &fill) || fill != 0)
        return -1;
    const PadAttrs *pad = term->node->op.attrs;
    int found = -1;
    for (int axis = 0; axis < rank_of(term); axis++) {
        if (dim_of(term, axis) == dim_of(term->node->inputs[0], axis))
            continue;
        if (found >= 0 || pad->step.at[axis] != 1)
            return -1;
        found = axis;
    }
    return found;
}

static void add_term(Builder *b, Tally *tally, Value *term) {
    int axis = padded_axis(term);
    if (axis < 0 || count_of(term->node->inputs[0]) == 0 || (tally->pieces && axis != tally->piece_axis)) {
        add_whole(b, tally, term);
        return;
    }
    Piece *piece = build_alloc(b, 1, sizeof(Piece));
    *piece = (Piece){term->node->inputs[0], ((const PadAttrs *)term->node->op.attrs)->begin.at[axis], tally->pieces};
    tally->pieces = piece;
    tally->piece_count++;
    tally->piece_axis = axis;
}

static int compare_pieces(const void *first, const void *second) {
    const Piece *a = first, *b = second;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin) : a->contents->id - b->contents->id;
}

static Value *pad_axis(Builder *b, Value *x, int axis, int64_t before, int64_t after) {
    Dims begin = dims_filled(rank_of(x), 0), end = begin;
    begin.at[axis] = before;
    end.at[axis] = after;
    return build_pad(b, x, begin, end, NULL);
}

// Joins the pieces that follow one another. One that overlaps the one before it is added on its own.
static void add_pieces(Builder *b, Tally *tally, const Value *value) {
    Piece *pieces = build_alloc(b, tally->piece_count, sizeof(Piece));
    Value **parts = build_alloc(b, tally->piece_count, sizeof(Value *));
    int count = 0, part_count = 0, axis = tally->piece_axis;
    for (; tally->pieces; tally->pieces = tally->pieces->next)
        pieces[count++] = *tally->pieces;
    qsort(pieces, count, sizeof(Piece), compare_pieces);
    int64_t reached = pieces[0].begin, size = dim_of(value, axis);
    for (const Piece *piece = pieces; piece < pieces + count; piece++) {
        int64_t end = piece->begin + dim_of(piece->contents, axis);
        if (piece->begin < reached) {
            add_whole(b, tally, pad_axis(b, piece->contents, axis, piece->begin, size - end));
            continue;
        }
        parts[part_count++] = pad_axis(b, piece->contents, axis, piece->begin - reached, 0);
        reached = end;
    }
    add_whole(b, tally, pad_axis(b, build_concat(b, parts, part_count, axis), axis, pieces[0].begin, size - reached));
}

// NULL if the gradient is zero.
static Value *total(Builder *b, Backward *pass, const Value *value) {
    Tally *tally = &pass->tallies[value->id];
    if (tally->pieces)
        add_pieces(b, tally, value);
    return tally->sum;
}

static void mark_varying(const Graph *graph, Tally *tallies) {
    FOR_EACH_NODE (node, graph) {
        bool varies = false;
        for (int i = 0; i < node->op.input_count; i++)
            varies |= tallies[node->inputs[i]->id].varies;
        for (int i = 0; varies && i < node->op.output_count; i++)
            tallies[node->outputs[i].id].varies = dtype_is_float(dtype_of(&node->outputs[i]));
    }
}

// MaxPool's gradient shows as MaxPoolGrad. The name goes on the node that does the work, if that is a new one.
static void name_term(const Node *forward, Value *term, int first_new_id) {
    Value *worker = view_root(term)->id >= first_new_id ? view_root(term) : term;
    if (!forward->display || worker->id < first_new_id)
        return;
    g_autofree char *name = g_strconcat(forward->display, "Grad", NULL);
    build_named(worker, g_intern_string(name));
}

// NULL unless the primitive builds all its gradients at once.
static Value **joint_terms(Builder *b, const Backward *pass, Node *node, Value *const *output_grads) {
    if (!node->op.primitive->gradients)
        return NULL;
    bool *wanted = build_alloc(b, node->op.input_count, sizeof(bool)), any = false;
    for (int i = 0; i < node->op.input_count; i++)
        any |= wanted[i] = pass->tallies[node->inputs[i]->id].varies;
    Value **terms = build_alloc(b, node->op.input_count, sizeof(Value *));
    if (any)
        node->op.primitive->gradients(b, node, output_grads, wanted, terms);
    return terms;
}

static void differentiate_node(Builder *b, Backward *pass, Node *node) {
    Value **output_grads = build_alloc(b, node->op.output_count, sizeof(Value *));
    bool needed = false;
    for (int i = 0; i < node->op.output_count; i++) {
        output_grads[i] = total(b, pass, &node->outputs[i]);
        needed |= output_grads[i] != NULL;
    }
    Value **terms = needed ? joint_terms(b, pass, node, output_grads) : NULL;
    for (int i = 0; needed && i < node->op.input_count; i++) {
        const Value *input = node->inputs[i];
        if (!pass->tallies[input->id].varies)
            continue;
        build_require(b, terms || node->op.primitive->gradient, "%s has no gradient", node->op.primitive->name);
        int first_new_id = b->graph->value_count;
        Value *term = terms ? terms[i] : node->op.primitive->gradient(b, node, output_grads, i);
        if (!term)
            continue;
        build_require(b, type_equal(&term->type, &input->type), "the gradient of input %d is %s, but must be %s", i,
                      type_text(&term->type).text, type_text(&input->type).text);
        name_term(node, term, first_new_id);
        add_term(b, &pass->tallies[input->id], term);
    }
}

static void go_backwards(Builder *b, void *data) {
    Backward *pass = data;
    for (int position = pass->node_count - 1; position >= 0; position--) {
        pass->current = graph_node(b->graph, position);
        b->origin = pass->current->origin;
        differentiate_node(b, pass, pass->current);
    }
}

void build_gradients(Builder *b, Value *const *ys, Value *const *seeds, int y_count, Value *const *xs, Value **grads,
                     int x_count) {
    Backward pass = {build_alloc(b, b->graph->value_count, sizeof(Tally)), (int)b->graph->nodes->len};
    for (int i = 0; i < x_count; i++) {
        build_require(b, dtype_is_float(dtype_of(xs[i])), "'%s' is %s, and only floating values have gradients",
                      xs[i]->name ? xs[i]->name : "an operand", type_text(&xs[i]->type).text);
        pass.tallies[xs[i]->id].varies = true;
    }
    mark_varying(b->graph, pass.tallies);
    for (int i = 0; i < y_count; i++) {
        build_require(b, type_equal(&seeds[i]->type, &ys[i]->type), "the seed of a gradient is %s, but must be %s",
                      type_text(&seeds[i]->type).text, type_text(&ys[i]->type).text);
        if (pass.tallies[ys[i]->id].varies)
            add_whole(b, &pass.tallies[ys[i]->id], seeds[i]);
    }

    const char *origin = b->origin;
    GError *error = NULL;
    bool built = build_guarded(b, go_backwards, &pass, &error);
    b->origin = origin;
    if (!built) {
        const Node *node = pass.current;
        g_prefix_error(&error, "cannot differentiate %s: ", node->origin ? node->origin : node->op.primitive->name);
        build_throw(b, error);
    }
    for (int i = 0; i < x_count; i++) {
        Value *sum = total(b, &pass, xs[i]);
        grads[i] = sum ? sum : build_zeros(b, dtype_of(xs[i]), dims_of(xs[i]));
    }
}
