// Where an input or an output of the program is not quite the model's: state that is padded or kept in f16, and an
// output that is cut to its last position.
#include "frontend/import/padding/padding.h"

#include <string.h>

static const OnnxValue *padded_tensor(Builder *b, Value *value, const Padding *padding) {
    OnnxValue *operand = memcpy(build_alloc(b, 1, sizeof *operand), onnx_tensor(b, value), sizeof *operand);
    operand->padding = memcpy(build_alloc(b, 1, sizeof *padding), padding, sizeof *padding);
    return operand;
}

const Padding *padding_of(const OnnxCall *c, int input) {
    static const Padding none;
    const OnnxValue *operand = input_onnx_value(c, input);
    return operand && operand->padding ? operand->padding : &none;
}

void set_output_padding(OnnxCall *c, int output, Padding padding) {
    if (padding.axes || padding.longest)
        set_output_value(c, output, padded_tensor(c->b, c->out[output], &padding));
}

const OnnxValue *from_port(Importer *importer, Slot slot, Value *input) {
    Builder *b = importer->b;
    const Binding *binding = &importer->env->at[slot];
    int axis = binding->padded_axis;
    Value *value = axis ? build_slice_axis(b, input, axis, 0, dim_of(input, axis) - binding->room) : input;
    value = binding->halved ? build_cast(b, value, DT_F32) : value;
    if (!axis)
        return onnx_tensor(b, value);
    return padded_tensor(b, value,
                         &(Padding){.axes = 1U << axis, .storage = binding->is_state ? input : NULL, .state = slot});
}

const OnnxValue *to_port(Importer *importer, Slot slot, const OnnxValue *operand) {
    Builder *b = importer->b;
    const Binding *binding = &importer->env->at[slot];
    const Binding *state = binding->gives_state ? &importer->env->at[binding->state] : &(Binding){0};
    const Padding *padding = operand->padding ? operand->padding : &(Padding){0};
    const char *name = model_value(importer->env->model, slot)->name;
    if (state->padded_axis) {
        build_require(b,
                      padding->storage && padding->state == binding->state &&
                          type_same_shape(&padding->storage->type, &operand->items[0]->type),
                      "\"%s\" is not its input with a position appended for each token", name);
        return onnx_tensor(b, padding->storage);
    }
    build_require(b, !padding->axes, "the output \"%s\" grows with the state", name);
    if (!state->halved && !binding->last_position)
        return operand;
    build_require(b, operand->kind == RUN_VALUE_TENSOR, "the output \"%s\" is not a tensor", name);
    Value *value = operand->items[0];
    if (binding->last_position) {
        build_require(b, rank_of(value) >= 2 && dim_of(value, -2) > 0,
                      "--last-position: \"%s\" is %s, which has no positions", name, type_text(&value->type).text);
        value = build_slice_axis(b, value, -2, dim_of(value, -2) - 1, dim_of(value, -2));
    }
    return onnx_tensor(b, state->halved ? build_cast(b, value, DT_F16) : value);
}
