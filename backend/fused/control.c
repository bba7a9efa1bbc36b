// if:   unless the condition holds, jump to A;  first body;  jump to B;  A: second body;  B:
// loop: A: unless the condition holds, jump to B;  body;  jump to A;  B:
// counted_loop: A: body;  jump to A, until the last round
#include "backend/fused/control.h"

#include "ir/ops/common.h"
#include "ir/ops/control.h"

void lower_to_jumps(Assembler *assembler, const Node *node, const Operand *condition, LowerBody *lower_body,
                    void *data) {
    Graph *const *bodies = node_control(node)->bodies;
    if (node->op.primitive == &counted_loop_primitive) {
        int start = assembler_label(assembler);
        lower_body(data, bodies[0]);
        assembler_repeat(assembler, start, node_control(node)->rounds);
        return;
    }
    int test = assembler_jump(assembler, condition, 0);
    lower_body(data, bodies[0]);
    int onwards = assembler_jump(assembler, NULL, test);
    assembler_retarget(assembler, test, assembler_label(assembler));
    if (node->op.primitive == &loop_primitive)
        return;
    lower_body(data, bodies[1]);
    assembler_retarget(assembler, onwards, assembler_label(assembler));
}

static bool infer_put_row(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const PutRowAttrs *attrs = op->attrs;
    outputs[0] = type_make(inputs[1].dtype, DIMS(inputs[1].dims[0], attrs->rows, inputs[1].dims[2]));
    return expect_list(DIMS(attrs->origin, attrs->rows), 2, 0, MAX_ELEMENTS, "the origin and the rows", error) &&
           expect_type(&inputs[0], DT_I64, DIMS(1, 1), "the index", error) &&
           expect_type(&inputs[1], inputs[1].dtype, DIMS(inputs[1].dims[0], 1, inputs[1].dims[2]), "the row", error);
}

static bool evaluate_put_row(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    const PutRowAttrs *attrs = op->attrs;
    int64_t index = view_load(&inputs[0], (int64_t[]){0, 0}).i;
    if (index >= attrs->origin && index - attrs->origin < attrs->rows) {
        View row = outputs[0];
        row.data = view_at(&row, (int64_t[]){0, index - attrs->origin, 0});
        row.type = inputs[1].type;
        view_copy(&row, &inputs[1]);
    }
    return true;
}

// The work is a copy of the row, however long the table is.
static int64_t put_row_cycles(G_GNUC_UNUSED const Op *op, const Type *inputs) {
    enum { BYTES_A_CYCLE = 8 };
    return ceil_div(type_bytes(&inputs[1]), BYTES_A_CYCLE);
}

const Primitive put_row_primitive = {
    .name = "put_row",
    .attrs_size = sizeof(PutRowAttrs),
    .fields = (const Field[]){FIELD(PutRowAttrs, origin, INT), FIELD(PutRowAttrs, rows, INT), {NULL}},
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = infer_put_row,
    .evaluate = evaluate_put_row,
    .cycles = put_row_cycles,
};
