// Operands of the host lowering: where they live, and the copies that change their layout.
#include "backend/codelets/parts.h"
#include "backend/host/lowering.h"
#include "ir/ops.h"

BufferState *buffer_state(Lowering *l, BufferId buffer) {
    if ((guint)buffer >= l->buffers->len)
        g_array_set_size(l->buffers, buffer + 1);
    return &g_array_index(l->buffers, BufferState, buffer);
}

void set_operand(Lowering *l, Operand **table, const Value *value, Operand operand) {
    table[value->id] = graph_alloc(l->graph, sizeof operand);
    *table[value->id] = operand;
}

// A reshape that strides cannot express is a copy, which goes straight to the value's destination if it can.
static Operand reshaped_value(Lowering *l, Operand source, const Value *value) {
    const Operand *destination = l->destinations[value->id];
    View dense = view_dense(&value->type, NULL);
    Operand target = destination ? *destination : source;
    if (!destination || !same_innermost(&target.view, &dense) ||
        !view_reshape(&target.view, type_dims(&source.view.type)))
        return reshaped_operand(l, source, dims_of(value));
    begin_helper_step(l, "copy");
    add_conversion(l, source, target);
    return *destination;
}

// Constants, and views of them, wait until they are asked for: a product never asks, and packs them instead.
Operand operand_for(Lowering *l, Value *value) {
    if (l->operands[value->id])
        return *l->operands[value->id];
    g_autoptr(GPtrArray) views = g_ptr_array_new();
    for (; !l->operands[value->id] && op_is_view(&value->node->op); value = value->node->inputs[0])
        g_ptr_array_add(views, value);
    if (!l->operands[value->id])
        set_operand(l, l->operands, value, constant_operand(l, value));
    Operand operand = *l->operands[value->id];
    for (guint i = views->len; i-- > 0;) {
        const Value *view = g_ptr_array_index(views, i);
        if (!view->node->op.primitive->restride(&view->node->op, &operand.view, &operand.offset))
            operand = reshaped_value(l, operand, view);
        set_operand(l, l->operands, view, operand);
    }
    return operand;
}

Operand new_operand(Lowering *l, const Type *type, Dims order) {
    BufferId buffer = assembler_buffer(l->assembler, 0, type_bytes(type), BUFFER_ACTIVATION, l->name);
    buffer_state(l, buffer)->overwritable = true;
    return (Operand){view_ordered(type, order, NULL), buffer};
}

bool same_innermost(const View *a, const View *b) {
    for (int axis = 0; axis < a->type.rank; axis++)
        if (is_contiguous(a, axis) != is_contiguous(b, axis))
            return false;
    return true;
}

// Rows that lie a multiple of 1 KB apart compete for a few of the cache's sets, so they get a cache line between them.
static Operand new_spaced_operand(Lowering *l, const Type *type, Dims order) {
    enum { CROWDED = 1024, CACHE_LINE = 64, MANY_ROWS = 8 };
    int size = dtype_size(type->dtype), inner = type->rank == 0 ? 0
                                                : order.count   ? (int)order.at[order.count - 1]
                                                                : type->rank - 1;
    Type spaced = *type;
    if (type->rank > 1 && type->dims[inner] * size % CROWDED == 0 && type_count(type) > MANY_ROWS * type->dims[inner])
        spaced.dims[inner] += CACHE_LINE / size;
    Operand operand = new_operand(l, &spaced, order);
    operand.view.type = *type;
    return operand;
}

Operand place_value(Lowering *l, const Value *value, Dims order) {
    const Operand *destination = l->destinations[value->id];
    View wanted = view_ordered(&value->type, order, NULL);
    return destination && same_innermost(&destination->view, &wanted) ? *destination
                                                                      : new_spaced_operand(l, &value->type, order);
}

Dims order_with_innermost(Dims order, int rank, int axis) {
    return dims_moved_last(order.count ? order : dims_iota(rank), axis < 0 ? axis + rank : axis);
}

bool same_place(const Operand *a, const Operand *b) {
    return a->buffer == b->buffer && a->offset == b->offset && view_same_layout(&a->view, &b->view);
}

Operand narrowed(Operand operand, const Box *box) {
    operand.offset += view_narrow(&operand.view, box);
    return operand;
}

Operand without_repeats(Operand operand) {
    for (int axis = 0; axis < operand.view.type.rank; axis++)
        if (operand.view.strides[axis] == 0)
            operand.view.type.dims[axis] = MIN(operand.view.type.dims[axis], 1);
    return operand;
}

Operand repeated_to(Operand operand, Dims dims) {
    for (int axis = 0; axis < dims.count; axis++)
        if (axis >= operand.view.type.rank || operand.view.type.dims[axis] != dims.at[axis])
            operand.view.strides[axis] = 0;
    operand.view.type = type_make(operand.view.type.dtype, dims);
    return operand;
}

void begin_step(Lowering *l, double flops) {
    assembler_step(l->assembler, STEP_COMPUTE, l->name, l->origin, flops);
}

void begin_helper_step(Lowering *l, const char *purpose) {
    g_autofree char *name = g_strconcat(purpose, " for ", l->name, NULL);
    assembler_step(l->assembler, STEP_COMPUTE, name, l->origin, 0);
}

void add_vertex(Lowering *l, const Primitive *primitive, const void *attrs, int input_count, const Operand *operands) {
    if (type_count(&operands[input_count].view.type) > 0)
        assembler_vertex(l->assembler, 0, &(Op){primitive, attrs, input_count, 1}, operands);
}

void add_conversion(Lowering *l, Operand from, Operand to) {
    DType dtype = to.view.type.dtype;
    MapAttrs attrs = from.view.type.dtype == dtype ? (MapAttrs){OP_COPY} : (MapAttrs){OP_CAST, dtype};
    add_vertex(l, &map_primitive, &attrs, 1, (Operand[]){from, to});
}

void add_zeros(Lowering *l, Operand to) {
    g_autoptr(Tensor) zero = tensor_new(&(Type){to.view.type.dtype}, l->error ? NULL : &l->error);
    if (zero)
        add_conversion(
            l, repeated_to((Operand){{zero->type}, assembler_weight(l->assembler, zero)}, type_dims(&to.view.type)),
            to);
}

static Operand copied(Lowering *l, Operand operand, DType dtype, Dims order) {
    Type type = type_make(dtype, type_dims(&operand.view.type));
    Operand copy = new_operand(l, &type, order);
    begin_helper_step(l, dtype == operand.view.type.dtype ? "copy" : "cast");
    add_conversion(l, operand, copy);
    return copy;
}

Operand contiguous_along(Lowering *l, Operand operand, int axis) {
    const Type *type = &operand.view.type;
    if (is_contiguous(&operand.view, axis))
        return operand;
    axis += axis < 0 ? type->rank : 0;
    Operand stored = without_repeats(operand);
    stored.view.type.dims[axis] = type->dims[axis];
    return repeated_to(copied(l, stored, type->dtype, dims_moved_last(view_order(&operand.view), axis)),
                       type_dims(type));
}

Operand reshaped_operand(Lowering *l, Operand operand, Dims dims) {
    if (!view_reshape(&operand.view, dims)) {
        operand = copied(l, operand, operand.view.type.dtype, NO_DIMS);
        view_reshape(&operand.view, dims);
    }
    return operand;
}

Operand converted(Lowering *l, Operand operand, DType dtype) {
    if (operand.view.type.dtype == dtype)
        return operand;
    return repeated_to(copied(l, without_repeats(operand), dtype, view_order(&operand.view)),
                       type_dims(&operand.view.type));
}
