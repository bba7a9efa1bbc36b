#include "ir/graph.h"

#include <string.h>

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

double node_flops(const Node *node) {
    const Op *op = &node->op;
    if (!op->primitive->work)
        return 0;
    g_autofree View *operands = g_new0(View, op->input_count + op->output_count);
    for (int i = 0; i < op->input_count; i++)
        operands[i].type = node->inputs[i]->type;
    for (int i = 0; i < op->output_count; i++)
        operands[op->input_count + i].type = node->outputs[i].type;
    return 2 * op_work(op, operands, operands + op->input_count).multiply_adds;
}

int node_inner_axis(const Node *node, int operand) {
    return node->op.primitive->inner_axis ? node->op.primitive->inner_axis(node, operand) : -1;
}

Terms node_terms(const Node *node) {
    return node->op.primitive->terms ? node->op.primitive->terms(node) : (Terms){0};
}

Box node_reads(const Node *node, int input, const Box *output) {
    const Primitive *primitive = node->op.primitive;
    return primitive->reads ? primitive->reads(node, input, output) : box_whole(&node->inputs[input]->type);
}

Box node_affects(const Node *node, int input, const Box *region) {
    const Primitive *primitive = node->op.primitive;
    return primitive->affects ? primitive->affects(node, input, region) : box_whole(&node->outputs[0].type);
}

Dims node_grain(const Node *node) {
    const Primitive *primitive = node->op.primitive;
    Dims whole = dims_of(&node->outputs[0]);
    Dims grain = !primitive->reads ? whole : primitive->grain ? primitive->grain(node) : dims_filled(whole.count, 1);
    for (int axis = 0; axis < grain.count; axis++)
        grain.at[axis] = MAX(grain.at[axis], 1);
    return grain;
}

// The same node with only some of its terms. `attrs` is room for its attributes.
static Node with_terms(const Node *node, int64_t begin, int64_t end, void *attrs) {
    const Primitive *primitive = node->op.primitive;
    Node part = *node;
    part.op.attrs = memcpy(attrs, node->op.attrs, primitive->attrs_size);
    if (primitive->keep_terms)
        primitive->keep_terms(attrs, begin, end);
    return part;
}

Box node_reads_terms(const Node *node, int input, const Box *output, int64_t begin, int64_t end) {
    void *attrs = g_alloca(node->op.primitive->attrs_size);
    Node part = with_terms(node, begin, end, attrs);
    Box box = node_reads(&part, input, output);
    int axis = node_terms(node).axes[MIN(input, 1)]; // any further inputs follow the second
    if (axis >= 0) {
        box.begin[axis] = begin;
        box.end[axis] = end;
    }
    return box;
}

void node_localize_terms(const Node *node, const Box *output, int64_t begin, int64_t end, void *attrs) {
    const Primitive *primitive = node->op.primitive;
    void *kept = g_alloca(primitive->attrs_size);
    Node part = with_terms(node, begin, end, kept);
    memcpy(attrs, kept, primitive->attrs_size);
    if (primitive->localize)
        primitive->localize(&part, output, attrs);
}

Box same_region(G_GNUC_UNUSED const Node *node, G_GNUC_UNUSED int input, const Box *region) {
    return *region;
}
