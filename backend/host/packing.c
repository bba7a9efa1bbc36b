// Brings weights into the form that codelets read. A constant is packed now, by the codelet that would otherwise do
// it in a step, and is kept in the weight store under a key that needs none of its numbers.
#include "backend/codelets/codelet.h"
#include "backend/host/lowering.h"
#include "ir/ops.h"

static GError **error_slot(Lowering *l) {
    return l->error ? NULL : &l->error;
}

// Takes the reference. After a failure there is no tensor, and any buffer will do.
static Operand weight_operand(Lowering *l, Tensor *tensor, const Type *type) {
    if (!tensor)
        return new_operand(l, type, NO_DIMS);
    Operand operand = {view_dense(type, NULL), assembler_weight(l->assembler, tensor)};
    tensor_unref(tensor);
    return operand;
}

Operand constant_operand(Lowering *l, const Value *constant) {
    Tensor *tensor = weight_store_find(l->store, constant->key);
    if (!tensor && (tensor = constant_tensor(constant, error_slot(l))))
        weight_store_add(l->store, constant->key, tensor);
    return weight_operand(l, tensor, &constant->type);
}

// The view, in the graph or in a recipe, that makes a known value; NULL if there is none.
static const Node *view_behind(const Value *value) {
    const Node *node = value->node->recipe ? value->node->recipe : value->node;
    return op_is_view(&node->op) ? node : NULL;
}

Weights weights_of(Lowering *l, Value *value) {
    if (!made_by(view_root(value), &constant_primitive))
        return (Weights){operand_for(l, value)};
    g_autoptr(GPtrArray) views = g_ptr_array_new();
    for (; view_behind(value); value = view_behind(value)->inputs[0])
        g_ptr_array_add(views, value);
    Weights weights = {{view_dense(&value->type, NULL)}, value};
    for (guint i = views->len; i-- > 0;) {
        const Value *view = g_ptr_array_index(views, i);
        const Op *op = &view_behind(view)->op;
        if (!op->primitive->restride(op, &weights.operand.view, &weights.operand.offset))
            weights = (Weights){{view_dense(&view->type, NULL)}, view};
    }
    return weights;
}

Weights reshaped_weights(Lowering *l, Weights weights, Dims dims) {
    if (view_reshape(&weights.operand.view, dims))
        return weights;
    if (weights.constant) {
        Operand whole = constant_operand(l, weights.constant);
        weights.operand.buffer = whole.buffer;
    }
    return (Weights){reshaped_operand(l, weights.operand, dims)};
}

typedef struct {
    Plan plan;
    char *operands[2];
    char *scratch;
} Conversion;

static void convert_part(void *data, int part, int thread) {
    const Conversion *c = data;
    c->plan.run(&c->plan, c->operands, part,
                &(Worker){c->scratch + thread * round_up((int64_t)c->plan.scratch_bytes, 64)});
}

// For copies and casts between floating types, which cannot fail once they are planned.
static bool run_now(Lowering *l, const Op *op, View from, View to) {
    Pool *pool = l->options->pool;
    int threads = pool ? pool_threads(pool) : 1;
    Kernel kernel = {*op, (View[]){from, to}};
    Conversion c = {.operands = {from.data, to.data}};
    if (!plan_kernel(&kernel, threads, &c.plan, &l->error))
        return false;
    g_autoptr(GBytes) scratch = bytes_allocate(threads * round_up((int64_t)c.plan.scratch_bytes + 1, 64), &l->error);
    if (scratch) {
        c.scratch = (char *)g_bytes_get_data(scratch, NULL);
        pool_run(pool, c.plan.parts, convert_part, &c);
    }
    plan_clear(&c.plan);
    return scratch != NULL;
}

static Tensor *contents_as(Lowering *l, const Value *constant, DType dtype) {
    g_autoptr(Tensor) stored = constant_tensor(constant, &l->error);
    if (!stored || stored->type.dtype == dtype)
        return g_steal_pointer(&stored);
    Type type = type_make(dtype, dims_of(constant));
    g_autoptr(Tensor) cast = tensor_new(&type, &l->error);
    Op op = {&map_primitive, &(MapAttrs){OP_CAST, dtype}, 1, 1};
    return cast && run_now(l, &op, tensor_view(stored), tensor_view(cast)) ? g_steal_pointer(&cast) : NULL;
}

static Tensor *pack_constant(Lowering *l, const Weights *weights, const Op *op, const Type *packed) {
    View from = weights->operand.view;
    int64_t first = weights->operand.offset / dtype_size(from.type.dtype);
    Key key = key_derive(weights->constant->key, (int64_t[]){first, (intptr_t)op->primitive}, 2 * sizeof(int64_t));
    key = key_derive(key, from.type.dims, from.type.rank * sizeof(int64_t));
    key = key_derive(key, from.strides, from.type.rank * sizeof(int64_t));
    g_autoptr(Tensor) tensor = weight_store_find(l->store, key);
    if (tensor || l->error)
        return g_steal_pointer(&tensor);
    g_autoptr(Tensor) contents = contents_as(l, weights->constant, packed->dtype);
    if (!contents || !(tensor = weight_store_allocate(l->store, packed, &l->error)))
        return NULL;
    from.type.dtype = packed->dtype;
    from.data = (char *)contents->data + first * dtype_size(packed->dtype);
    if (!run_now(l, op, from, tensor_view(tensor)))
        return NULL;
    weight_store_add(l->store, key, tensor);
    return g_steal_pointer(&tensor);
}

static Operand packed_by(Lowering *l, Weights weights, const Op *op) {
    Type source = weights.operand.view.type, packed;
    source.dtype = source.dtype == DT_I16 ? DT_I16 : DT_F32;
    if (!op_infer(op, &source, &packed, error_slot(l)))
        return new_operand(l, &(Type){DT_F32}, NO_DIMS);
    if (weights.constant)
        return weight_operand(l, pack_constant(l, &weights, op, &packed), &packed);
    Operand operands[] = {converted(l, weights.operand, source.dtype), new_operand(l, &packed, NO_DIMS)};
    begin_helper_step(l, "pack");
    add_vertex(l, op->primitive, op->attrs, 1, operands);
    return operands[1];
}

Operand packed_in_panels(Lowering *l, Weights weights) {
    return packed_by(l, weights, &(Op){&pack_panels_primitive, NULL, 1, 1});
}

Operand packed_densely(Lowering *l, Weights weights) {
    return packed_by(l, weights, &(Op){&map_primitive, &(MapAttrs){OP_COPY}, 1, 1});
}
