#include "ir/primitive.h"

#include "ir/tensor/tensor.h"

bool op_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Primitive *primitive = op->primitive;
    if (op->input_count < primitive->min_inputs ||
        (primitive->max_inputs >= 0 && op->input_count > primitive->max_inputs))
        return fail(error, "%s cannot take %d inputs", primitive->name, op->input_count);
    if (primitive->several_outputs ? op->output_count < 0 : op->output_count != 1)
        return fail(error, "%s cannot give %d outputs", primitive->name, op->output_count);
    if (!primitive->infer)
        return fail(error, "%s is not an operation", primitive->name);
    for (int i = 0; i < op->output_count; i++)
        outputs[i] = (Type){0};
    if (!primitive->infer(op, inputs, outputs, error))
        return false;
    for (int i = 0; i < op->output_count; i++) {
        if (!type_check(&outputs[i], error))
            return false;
        outputs[i] = type_make(outputs[i].dtype, type_dims(&outputs[i]));
    }
    return true;
}

static bool evaluate_view(const Op *op, const View *input, const View *output, GError **error) {
    View view = *input;
    int64_t offset = 0;
    g_autoptr(Tensor) dense = NULL;
    if (!op->primitive->restride(op, &view, &offset)) {
        if (!(dense = tensor_from_view(input, error)))
            return false;
        view = tensor_view(dense);
        op->primitive->restride(op, &view, &offset);
    }
    view.data += offset;
    view_copy(output, &view);
    return true;
}

bool op_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error) {
    bool empty = true;
    for (int i = 0; i < op->output_count; i++)
        empty = empty && type_count(&outputs[i].type) == 0;
    if (empty)
        return true;
    if (op_is_view(op))
        return evaluate_view(op, inputs, outputs, error);
    if (!op->primitive->evaluate)
        return fail(error, "%s has no reference evaluation", op->primitive->name);
    return op->primitive->evaluate(op, inputs, outputs, error);
}

bool op_equal(const Op *a, const Op *b) {
    return a->primitive == b->primitive && a->input_count == b->input_count && a->output_count == b->output_count &&
           fields_equal(a->primitive->fields, a->attrs, b->attrs);
}

OpWork op_work(const Op *op, const View *inputs, const View *outputs) {
    OpWork work = op->primitive->work ? op->primitive->work(op, inputs, outputs) : (OpWork){0};
    if (work.terms == 0 && work.operations == 0)
        work.operations = op->input_count;
    return work;
}

Box same_region(G_GNUC_UNUSED const Node *node, G_GNUC_UNUSED int input, const Box *region) {
    return *region;
}
