#include "ir/ops/forest.h"

#include "ir/ops/common.h"

#include <math.h>
#include <string.h>

int64_t ordinal_of_number(DType dtype, double number) {
    union {
        int32_t narrow;
        int64_t wide;
    } bits = {0};
    scalar_store(dtype, &bits, (Scalar){.f = number});
    return dtype == DT_F64 ? ordinal_of_f64(bits.wide) : ordinal_of_f32(bits.narrow);
}

bool fail_for_damaged_tree(GError **error) {
    return fail(error, "a tree is damaged: it has a cycle, or names a child, feature or target that is not there");
}

static bool forest_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const ForestAttrs *forest = op->attrs;
    const Type *x = &inputs[FOREST_X], *branches = &inputs[FOREST_BRANCHES], *leaves = &inputs[FOREST_LEAVES];
    if (!expect_rank(x, 2, 2, "the input", error) || !expect_rank(branches, 3, 3, "the branches", error) ||
        !expect_rank(leaves, 3, 3, "the leaves", error))
        return false;
    if (x->dtype != DT_F32 && x->dtype != DT_F64)
        return fail(error, "the input is %s, expected f32 or f64", type_text(x).text);
    if (forest->combine != OP_ADD && forest->combine != OP_MIN && forest->combine != OP_MAX)
        return fail(error, "a forest combines its leaves by add, min or max");
    if (branches->dims[1] > (forest->oblivious ? MAX_OBLIVIOUS_DEPTH : INT32_MAX / BRANCH_FIELDS))
        return fail(error, "the branches are %s, which is too many for a tree", type_text(branches).text);
    int64_t trees = branches->dims[0], width = leaves->dims[2] == 1 ? 1 : forest->targets;
    outputs[0] = type_make(x->dtype, DIMS(x->dims[0], forest->targets));
    return expect_type(&inputs[FOREST_TREES], DT_I32, DIMS(trees, TREE_FIELDS), "the trees", error) &&
           expect_type(branches, x->dtype == DT_F32 ? DT_I32 : DT_I64, DIMS(trees, branches->dims[1], BRANCH_FIELDS),
                       "the branches", error) &&
           expect_type(leaves, x->dtype, DIMS(trees, leaves->dims[1], width), "the leaves", error);
}

static int64_t branch_field(const View *inputs, int64_t tree, int64_t branch, int field) {
    return view_load(&inputs[FOREST_BRANCHES], (int64_t[]){tree, branch, field}).i;
}

// Negative if the tree is damaged.
static int64_t leaf_reached(const ForestAttrs *forest, const View *inputs, int64_t row, int64_t tree) {
    const View *x = &inputs[FOREST_X];
    int64_t count = view_load(&inputs[FOREST_TREES], (int64_t[]){tree, TREE_BRANCH_COUNT}).i, at = 0, bits = 0;
    if (count < 0 || count > inputs[FOREST_BRANCHES].type.dims[1])
        return -1;
    while (at < count) {
        int64_t feature = branch_field(inputs, tree, at, BRANCH_FEATURE);
        if (feature < 0 || feature >= x->type.dims[1])
            return -1;
        bool outside = ordinal_is_outside(ordinal_of_number(x->type.dtype, view_load(x, (int64_t[]){row, feature}).f),
                                          branch_field(inputs, tree, at, BRANCH_SHIFT),
                                          branch_field(inputs, tree, at, BRANCH_LIMIT), x->type.dtype == DT_F64);
        int64_t next = forest->oblivious ? at + 1 : branch_field(inputs, tree, at, BRANCH_IF_INSIDE + outside);
        if (next <= at || next > 2 * count)
            return -1;
        bits = forest->oblivious ? 2 * bits + outside : 0;
        at = next;
    }
    return forest->oblivious ? bits : at - count;
}

static bool combine_leaf(const ForestAttrs *forest, const View *inputs, int64_t row, int64_t tree, Scalar *totals) {
    const View *leaves = &inputs[FOREST_LEAVES];
    int64_t leaf = leaf_reached(forest, inputs, row, tree), width = leaves->type.dims[2];
    int64_t first = view_load(&inputs[FOREST_TREES], (int64_t[]){tree, TREE_FIRST_TARGET}).i;
    if (leaf < 0 || leaf >= leaves->type.dims[1] || first < 0 || first + width > forest->targets)
        return false;
    for (int64_t i = 0; i < width; i++) {
        Scalar operands[] = {totals[first + i], view_load(leaves, (int64_t[]){tree, leaf, i})};
        scalar_op_apply(forest->combine, DT_F64, DT_F64, operands, &totals[first + i], NULL);
    }
    return true;
}

static bool forest_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error) {
    const ForestAttrs *forest = op->attrs;
    g_autoptr(Tensor) room = tensor_new(&(Type){DT_F64, 1, {forest->targets}}, error);
    if (!room)
        return false;
    Scalar *totals = room->data;
    for (int64_t row = 0; row < outputs->type.dims[0]; row++) {
        for (int64_t target = 0; target < forest->targets; target++)
            totals[target] = scalar_op_identity(forest->combine, DT_F64);
        for (int64_t tree = 0; tree < inputs[FOREST_TREES].type.dims[0]; tree++)
            if (!combine_leaf(forest, inputs, row, tree, totals))
                return fail_for_damaged_tree(error);
        for (int64_t target = 0; target < forest->targets; target++)
            view_store(outputs, (int64_t[]){row, target}, totals[target]);
    }
    return true;
}

static Box forest_reads(const Node *node, int input, const Box *output) {
    return input == FOREST_X ? box_across(whole_input(node, input), output, DIMS(1)) : whole_input(node, input);
}

static Dims forest_grain(const Node *node) {
    return grain_keeping(node, DIMS(1));
}

// Tiles share out the trees as well as the rows.
static Terms forest_terms(const Node *node) {
    return (Terms){dim_of(node->inputs[FOREST_TREES], 0), ((const ForestAttrs *)node->op.attrs)->combine, {-1, 0}};
}

// It takes trees to be balanced. A row's work is shared among its targets.
static OpWork forest_work(const Op *op, const View *inputs, G_GNUC_UNUSED const View *outputs) {
    enum { OPERATIONS_A_LEVEL = 12 }; // six loads and sums, none of which fills a vector of two
    const ForestAttrs *forest = op->attrs;
    const int64_t *leaves = inputs[FOREST_LEAVES].type.dims;
    double of_tree = OPERATIONS_A_LEVEL * log2((double)leaves[1] + 1) + (double)leaves[2];
    return (OpWork){.terms = (double)leaves[0] * of_tree / (double)MAX(forest->targets, 1)};
}

const Primitive forest_primitive = {
    .name = "forest",
    .attrs_size = sizeof(ForestAttrs),
    .fields = (const Field[]){FIELD(ForestAttrs, targets, INT),
                              ENUM_FIELD(ForestAttrs, combine, scalar_op_name),
                              FIELD(ForestAttrs, oblivious, BOOL),
                              {0}},
    .min_inputs = 4,
    .max_inputs = 4,
    .infer = forest_infer,
    .evaluate = forest_evaluate,
    .reads = forest_reads,
    .grain = forest_grain,
    .order = ORDER_ROW_MAJOR,
    .terms = forest_terms,
    .work = forest_work,
};
