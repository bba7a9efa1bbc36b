// The end that matmuls and convolutions share: the epilogue's operands, and a place for the result.
#include "backend/host/lowering.h"
#include "ir/ops.h"

// A residual that nobody will read again can take the result, which saves bringing other memory into the cache. Not so
// after a convolution that narrows its image: the saving is small, and the residual is likely the input of a banded
// run.
static bool can_overwrite(Lowering *l, const Group *group, const Operand *residual, const BufferId reads[2]) {
    View stored = without_repeats(*residual).view;
    const BufferState *buffer = buffer_state(l, residual->buffer);
    bool narrows = group->head->op.primitive == &conv_primitive &&
                   dim_of(group->head->inputs[0], 1) > dim_of(group->head->outputs, 1);
    const Value *root = view_root(group->residual);
    bool is_borrowed = made_by(root, &input_primitive); // a body cannot see who reads its inputs after it
    return !narrows && !is_borrowed && l->last_read[root->id] == l->position && buffer->overwritable &&
           !buffer->is_state && residual->buffer != reads[0] && residual->buffer != reads[1] &&
           type_same_shape(&stored.type, &residual->view.type);
}

EpilogueOperands begin_contraction(Lowering *l, const Group *group, int column_axis, const BufferId reads[2]) {
    const Value *head = group->head->outputs, *result = group->last->outputs;
    DType dtype = dtype_is_float(dtype_of(head)) ? DT_F32 : dtype_of(head);
    Type type = type_make(dtype, dims_of(head));
    EpilogueOperands tail = {group->epilogue};
    if (group->head->exact) // so that a profile says why the step is slower
        l->name = graph_printf(l->graph, "%s (exact)", l->name);
    if (group->bias) {
        Operand bias = reshaped_operand(l, operand_for(l, group->bias), DIMS(dim_of(head, column_axis)));
        tail.bias = contiguous_along(l, converted(l, bias, dtype), 0);
    }
    if (group->residual) {
        Operand residual = reshaped_operand(l, operand_for(l, group->residual), dims_of(head));
        tail.residual = contiguous_along(l, converted(l, residual, dtype), column_axis);
    }
    bool keeps_shape = type_same_shape(&head->type, &result->type);
    Dims order = order_with_innermost(keeps_shape ? result->order : NO_DIMS, rank_of(result), column_axis);
    if (group->residual && !l->destinations[result->id] && can_overwrite(l, group, &tail.residual, reads)) {
        tail.y = tail.residual;
    } else if (dtype_of(result) != dtype) {
        tail.y = new_operand(l, &type, keeps_shape ? order : NO_DIMS);
    } else {
        tail.y = place_value(l, result, order);
        if (!keeps_shape && !view_reshape(&tail.y.view, dims_of(head)))
            tail.y = new_operand(l, &type, NO_DIMS);
    }
    return tail;
}

void add_contraction(Lowering *l, const Primitive *primitive, const void *attrs, Operand left, Operand right,
                     const EpilogueOperands *tail) {
    Operand operands[6] = {left, right};
    int count = 2;
    if (tail->epilogue.bias)
        operands[count++] = tail->bias;
    if (tail->epilogue.corrections)
        operands[count++] = tail->corrections;
    if (tail->epilogue.residual)
        operands[count++] = tail->residual;
    operands[count] = tail->y;
    add_vertex(l, primitive, attrs, count, operands);
}

void end_contraction(Lowering *l, const Group *group, const EpilogueOperands *tail) {
    const Value *result = group->last->outputs;
    set_operand(l, l->operands, result, converted(l, reshaped_operand(l, tail->y, dims_of(result)), dtype_of(result)));
}
