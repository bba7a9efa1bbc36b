// Lowers integer_conv to byte_conv.
#include "backend/codelets/taps.h"
#include "backend/fused/byte_conv.h"
#include "backend/host/lowering.h"

static Operand as_pixels(Operand operand) {
    View plain = operand.view;
    view_as_pixels(&plain, &operand.view);
    return operand;
}

bool integer_conv_has_codelet(const Node *node) {
    return node->op.primitive == &integer_conv_primitive && count_of(node->outputs) > 0 &&
           count_of(node->inputs[INTEGER_X]) > 0 &&
           byte_conv_fits(&((const IntegerConvAttrs *)node->op.attrs)->window, dim_of(node->inputs[INTEGER_X], 1));
}

static Operand packed_bytes(Lowering *l, Value *value, const QuadLayout *layout) {
    Weights w = weights_of(l, value);
    w.operand = as_pixels(w.operand);
    const int64_t *dims = w.operand.view.type.dims;
    w = reshaped_weights(l, w, DIMS(layout->groups, layout->columns, dims[1], dims[2], dims[3], dims[4]));
    return packed_in_quads(l, w, (PackQuadsAttrs){layout->run_taps > 1});
}

void lower_integer_conv(Lowering *l, const Node *node) {
    enum { FEW_CHANNELS = 4 }; // the codelet interleaves the planes of a picture as it reads them
    const IntegerConvAttrs *conv = node->op.attrs;
    const Value *result = node->outputs;
    int64_t channels = dim_of(node->inputs[INTEGER_X], 1);
    ByteConvAttrs attrs = {window_in_3d(&conv->window), conv->groups, dim_of(result, 1),
                           dtype_of(node->inputs[INTEGER_W]) == DT_U8, conv->ending};
    QuadLayout layout = quad_layout(&attrs, channels);
    Operand operands[INTEGER_INPUT_COUNT + 1];
    int count = node->op.input_count;
    for (int i = 0; i < count; i++) {
        operands[i] = i == INTEGER_W ? packed_bytes(l, node->inputs[i], &layout) : operand_for(l, node->inputs[i]);
        if (i == INTEGER_RESIDUAL || (i == INTEGER_X && channels > FEW_CHANNELS))
            operands[i] = contiguous_along(l, operands[i], 1);
        if (i == INTEGER_RESIDUAL || i == INTEGER_X)
            operands[i] = as_pixels(operands[i]);
    }
    Operand y = place_value(l, result, order_with_innermost(result->order, rank_of(result), 1));
    operands[count] = as_pixels(y);
    set_operand(l, l->operands, result, y);
    begin_step(l, node_flops(node));
    if (!l->error)
        add_vertex(l, &byte_conv_primitive, &attrs, count, operands);
}
