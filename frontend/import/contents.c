// Gives an op the contents of its inputs, as numbers, and ends the stage where they are not known yet.
#include "frontend/import/padding/padding.h"

Tensor *input_contents(OnnxCall *c, int input) {
    if (input >= c->input_count || !c->in[input])
        return NULL;
    Importer *importer = c->state->importer;
    Value *known = specialised(importer, c->in[input]);
    if (!known) {
        const char *name = c->in[input]->name ? c->in[input]->name : "an operand";
        if (assumption_behind(importer, c->in[input]) >= 0)
            importer_defer(importer, true, "needs the contents of the input \"%s\"; --const %s=FILE would give them",
                           name, name);
        importer_defer(importer, true, "needs the contents of \"%s\", which are computed at run time", name);
    }
    c->in[input] = known;
    return build_contents(c->b, known);
}

static Tensor *input_numbers(OnnxCall *c, int input) {
    Tensor *tensor = input_contents(c, input);
    onnx_require(c, !tensor || dtype_kind(tensor->type.dtype) & (KIND_NUMBER | KIND_BOOL),
                 "input %d is %s, expected numbers", input, type_text(&tensor->type).text);
    return tensor;
}

static Tensor *input_number(OnnxCall *c, int input) {
    const Value *value = input < c->input_count ? c->in[input] : NULL;
    onnx_require(c, !value || count_of(value) == 1, "input %d is %s, expected a single number", input,
                 type_text(&value->type).text);
    return input_numbers(c, input);
}

int64_t input_int(OnnxCall *c, int input, int64_t fallback) {
    Tensor *tensor = input_number(c, input);
    return tensor ? tensor_int(tensor, 0) : fallback;
}

double input_float(OnnxCall *c, int input, double fallback) {
    Tensor *tensor = input_number(c, input);
    return tensor ? tensor_double(tensor, 0) : fallback;
}

IntList input_ints(OnnxCall *c, int input) {
    Tensor *tensor = input_numbers(c, input);
    int64_t count = tensor ? type_count(&tensor->type) : 0;
    if (tensor && tensor->type.dtype == DT_I64)
        return (IntList){count, tensor->data};
    int64_t *numbers = build_alloc(c->b, count, sizeof *numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = tensor_int(tensor, i);
    return (IntList){count, numbers};
}

FloatList input_floats(OnnxCall *c, int input) {
    Tensor *tensor = input_numbers(c, input);
    int64_t count = tensor ? type_count(&tensor->type) : 0;
    double *numbers = build_alloc(c->b, count, sizeof *numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = tensor_double(tensor, i);
    return (FloatList){count, numbers};
}

Dims input_dims(OnnxCall *c, int input, Dims fallback) {
    if (input >= c->input_count || !c->in[input])
        return fallback;
    onnx_require(c, count_of(c->in[input]) <= MAX_RANK, "input %d is %s, but a tensor's rank has the limit %d", input,
                 type_text(&c->in[input]->type).text, MAX_RANK);
    IntList list = input_ints(c, input);
    Dims dims = {(int)list.count};
    for (int i = 0; i < dims.count; i++)
        dims.at[i] = list.at[i];
    return dims;
}

Value *input_state(const OnnxCall *c, int input) {
    if (!c->in[input] || padding_of(c, input)->storage)
        return c->in[input];
    const Binding *binding = &c->state->importer->env->at[c->state->node->reads[input]];
    if (!binding->is_state)
        return NULL;
    return binding->halved && is_map(c->in[input], OP_CAST) ? c->in[input]->node->inputs[0] : c->in[input];
}
