// Einsum. Each axis gets a label from the equation. Operands are contracted from the left, each pair by one batched
// matmul, and a label is summed out as soon as nothing later needs it.
#include "frontend/ops/common.h"

#include <inttypes.h>

// A letter is labelled by its character code. The axes under an ellipsis take the codes below ELLIPSIS_END, aligned
// at the right as broadcasting has them. So sorting by label gives the order of an implicit result.
enum { ELLIPSIS_END = MAX_RANK, LABEL_COUNT = 128 };

typedef struct {
    Value *value;
    Dims labels;
} Term;

typedef struct {
    int64_t size;
    int uses;
    int last_term; // the last operand that has it, or the number of operands if the result does
} LabelFacts;

static int position_of(Dims labels, int64_t label) {
    for (int i = 0; i < labels.count; i++)
        if (labels.at[i] == label)
            return i;
    return -1;
}

// Reads letters and at most one ellipsis. `ellipsis` receives its position among the letters, or -1.
static Dims read_letters(Builder *b, const char **cursor, int *ellipsis) {
    Dims letters = NO_DIMS;
    *ellipsis = -1;
    for (;; ++*cursor) {
        if (g_ascii_isalpha(**cursor)) {
            letters = dims_append(b, letters, **cursor);
        } else if (*ellipsis < 0 && strncmp(*cursor, "...", 3) == 0) {
            *ellipsis = letters.count;
            *cursor += 2;
        } else if (**cursor != ' ') {
            return letters;
        }
    }
}

static Dims with_ellipsis(Builder *b, Dims letters, int position, int axes) {
    for (int i = 1; i <= axes && position >= 0; i++)
        letters = dims_insert(b, letters, position, ELLIPSIS_END - i);
    return letters;
}

static Term read_term(Builder *b, const char **cursor, Value *operand) {
    int ellipsis;
    Dims letters = read_letters(b, cursor, &ellipsis);
    Term term = {operand, with_ellipsis(b, letters, ellipsis, rank_of(operand) - letters.count)};
    build_require(b, term.labels.count == rank_of(operand), "the equation gives %d axes to an operand of %s",
                  letters.count, type_text(&operand->type).text);
    return term;
}

static void note_labels(Builder *b, Term term, int number, LabelFacts *facts) {
    for (int axis = 0; axis < term.labels.count; axis++) {
        LabelFacts *label = &facts[term.labels.at[axis]];
        int64_t size = dim_of(term.value, axis);
        if (!label->uses++ || label->size == 1)
            label->size = size;
        build_require(b, size == label->size || size == 1,
                      "axis %d of %s has the label of an axis with %" PRId64 " elements", axis,
                      type_text(&term.value->type).text, label->size);
        label->last_term = number;
    }
}

// Without an arrow, the result has the ellipsis and then the letters that are used once.
static Dims read_result(Builder *b, const char *cursor, const LabelFacts *facts) {
    Dims labels = NO_DIMS;
    for (int label = 0; label < LABEL_COUNT; label++)
        if (label < ELLIPSIS_END ? facts[label].uses > 0 : facts[label].uses == 1 && !*cursor)
            labels = dims_append(b, labels, label);
    if (!*cursor)
        return labels;
    build_require(b, strncmp(cursor, "->", 2) == 0, "the equation has \"%.20s\" after its last operand", cursor);
    cursor += 2;
    int ellipsis;
    Dims letters = read_letters(b, &cursor, &ellipsis);
    build_require(b, !*cursor, "the equation has \"%.20s\" after its result", cursor);
    for (int i = 0; i < letters.count; i++)
        build_require(b, facts[letters.at[i]].uses && position_of(letters, letters.at[i]) == i,
                      "the equation's result repeats %c, or no operand has it", (char)letters.at[i]);
    return with_ellipsis(b, letters, ellipsis, labels.count);
}

// In a square that is laid out as one row, the diagonal is every (n + 1)th element.
static Term diagonal(Builder *b, Term term, int first, int second) {
    int64_t size = dim_of(term.value, first), label = term.labels.at[second];
    build_require(b, dim_of(term.value, second) == size, "the diagonal over axes %d and %d of %s is not square", first,
                  second, type_text(&term.value->type).text);
    Value *x = build_move_axis(b, build_move_axis(b, term.value, second, -1), first, -1);
    Dims others = dims_range(dims_of(x), 0, rank_of(x) - 2);
    x = build_reshape(b, x, dims_append(b, others, size * size));
    SliceAttrs slice = {dims_filled(rank_of(x), 0), dims_append(b, dims_filled(others.count, 1), size + 1),
                        dims_append(b, others, size)};
    return (Term){build_slice(b, x, &slice),
                  dims_append(b, dims_remove(dims_remove(term.labels, second), first), label)};
}

static Dims sizes_of(Dims labels, const LabelFacts *facts) {
    for (int i = 0; i < labels.count; i++)
        labels.at[i] = facts[labels.at[i]].size;
    return labels;
}

// Gives the term distinct labels, each at its full size.
static Term regular(Builder *b, Term term, const LabelFacts *facts) {
    for (int axis = 1; axis < term.labels.count; axis++) {
        int first = position_of(term.labels, term.labels.at[axis]);
        if (first < axis) {
            term = diagonal(b, term, first, axis);
            axis = 0;
        }
    }
    return (Term){build_broadcast(b, term.value, sizes_of(term.labels, facts)), term.labels};
}

// Sums out the labels that neither `partner` nor anything after operand `number` has.
static Term without_finished(Builder *b, Term term, Dims partner, int number, const LabelFacts *facts) {
    Dims axes = NO_DIMS, kept = NO_DIMS;
    for (int axis = 0; axis < term.labels.count; axis++) {
        int64_t label = term.labels.at[axis];
        if (facts[label].last_term > number || dims_contain(partner, label))
            kept = dims_append(b, kept, label);
        else
            axes = dims_append(b, axes, axis);
    }
    return (Term){build_reshape(b, build_reduce(b, OP_ADD, term.value, axes), sizes_of(kept, facts)), kept};
}

static Value *in_order(Builder *b, Term term, Dims labels) {
    for (int i = 0; i < labels.count; i++)
        labels.at[i] = position_of(term.labels, labels.at[i]);
    return build_transpose(b, term.value, labels);
}

// [batch..., rows, columns]
static Value *as_matrices(Builder *b, Term term, Dims batch, Dims rows, Dims columns, const LabelFacts *facts) {
    Dims matrix = DIMS(dims_product(sizes_of(rows, facts)), dims_product(sizes_of(columns, facts)));
    Value *ordered = in_order(b, term, dims_join(b, batch, dims_join(b, rows, columns)));
    return build_reshape(b, ordered, dims_join(b, sizes_of(batch, facts), matrix));
}

static Term contracted(Builder *b, Term left, Term right, int number, const LabelFacts *facts) {
    left = without_finished(b, left, right.labels, number, facts);
    right = without_finished(b, right, left.labels, number, facts);
    Dims batch = NO_DIMS, rows = NO_DIMS, summed = NO_DIMS, columns = NO_DIMS;
    for (int i = 0; i < left.labels.count; i++) {
        int64_t label = left.labels.at[i];
        Dims *role = !dims_contain(right.labels, label) ? &rows : facts[label].last_term > number ? &batch : &summed;
        *role = dims_append(b, *role, label);
    }
    for (int i = 0; i < right.labels.count; i++)
        if (!dims_contain(left.labels, right.labels.at[i]))
            columns = dims_append(b, columns, right.labels.at[i]);
    Value *x = as_matrices(b, left, batch, rows, summed, facts),
          *y = as_matrices(b, right, batch, summed, columns, facts);
    Dims labels = dims_join(b, batch, dims_join(b, rows, columns));
    return (Term){build_reshape(b, summed.count ? build_matmul(b, x, y) : build_mul(b, x, y), sizes_of(labels, facts)),
                  labels};
}

static void import_einsum(OnnxCall *c) {
    Builder *b = c->b;
    attr_require(c, "equation");
    const char *cursor = attr_text(c, "equation", "");
    LabelFacts facts[LABEL_COUNT] = {0};
    Term *terms = build_alloc(b, c->input_count, sizeof *terms);
    for (int i = 0; i < c->input_count; i++) {
        if (i > 0) {
            onnx_require(c, *cursor == ',', "the equation has %d operands, but the node has %d", i, c->input_count);
            cursor++;
        }
        terms[i] = read_term(b, &cursor, c->in[i]);
        note_labels(b, terms[i], i, facts);
    }
    Dims result = read_result(b, cursor, facts);
    for (int i = 0; i < result.count; i++)
        facts[result.at[i]].last_term = c->input_count;

    Term total = without_finished(b, regular(b, terms[0], facts), NO_DIMS, 0, facts);
    for (int i = 1; i < c->input_count; i++)
        total = contracted(b, total, regular(b, terms[i], facts), i, facts);
    c->out[0] = in_order(b, total, result);
}

ONNX_OPS({"Einsum", 12, ONNX_LATEST, "inputs:N*", import_einsum})
