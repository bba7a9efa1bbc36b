// Brings weights into the form that codelets read. A constant is packed now, by the codelet that would otherwise do
// it in a step, and is kept in the weight store under a key that needs none of its numbers.
#include "backend/codelets/codelet.h"
#include "backend/fused/byte_conv.h"
#include "backend/fused/pairwise.h"
#include "backend/host/lowering.h"
#include "ir/constant.h"
#include "ir/ops.h"
#include "ir/ops/dequantize.h"

#include <string.h>

static GError **error_slot(Lowering *l) {
    return l->error ? NULL : &l->error;
}

// Takes the reference. After a failure there is no tensor, and any buffer will do.
static Operand weight_operand(Lowering *l, Tensor *tensor, const Type *type) {
    if (tensor && type_bytes(&tensor->type) != type_bytes(type)) {
        fail(error_slot(l), "the executable holds a weight of the wrong size");
        g_clear_pointer(&tensor, tensor_unref);
    }
    if (!tensor)
        return new_operand(l, type, NO_DIMS);
    Operand operand = {view_dense(type, NULL), assembler_weight(l->assembler, tensor)};
    tensor_unref(tensor);
    return operand;
}

static Tensor *computed(Lowering *l, const Value *constant);

Operand constant_operand(Lowering *l, const Value *constant) {
    Tensor *tensor = weight_store_find(l->store, constant->key);
    if (!tensor && !l->error && (tensor = computed(l, constant)))
        weight_store_add(l->store, constant->key, tensor);
    return weight_operand(l, tensor, &constant->type);
}

// The view, in the graph or in a lazy form, that makes a known value; NULL if there is none.
static const Node *view_behind(const Value *value) {
    const Node *node = value->node->lazy ? value->node->lazy : value->node;
    return op_is_view(&node->op) ? node : NULL;
}

// A cast leaves each element where it is, so the views on either side of one apply alike.
static Weights view_of_constant(Value *value, bool through_casts) {
    g_autoptr(GPtrArray) views = g_ptr_array_new();
    for (;;) {
        Value *source = through_casts ? narrow_cast_source(value) : NULL;
        if (!source && !view_behind(value))
            break;
        if (!source)
            g_ptr_array_add(views, value);
        value = source ? source : view_behind(value)->inputs[0];
    }
    Weights weights = {{view_dense(&value->type, NULL)}, value};
    for (guint i = views->len; i-- > 0;) {
        const Value *view = g_ptr_array_index(views, i);
        const Op *op = &view_behind(view)->op;
        if (!op->primitive->restride(op, &weights.operand.view, &weights.operand.offset))
            weights = (Weights){{view_dense(&view->type, NULL)}, view};
    }
    return weights;
}

Weights stored_weights(Value *constant) {
    return view_of_constant(constant, true);
}

Weights weights_of(Lowering *l, Value *value) {
    return made_by(view_root(value), &constant_primitive) ? stored_weights(value) : (Weights){operand_for(l, value)};
}

// The bytes of a constant that the model's file holds at an odd address; NULL for any other.
static Tensor *misaligned_bytes(const Value *constant) {
    return aligned_source(constant ? constant->node->lazy : NULL);
}

Operand constant_to_move(Lowering *l, const Value *constant) {
    Tensor *bytes = misaligned_bytes(constant);
    return bytes ? (Operand){view_dense(&constant->type, NULL), assembler_weight(l->assembler, bytes)}
                 : constant_operand(l, constant);
}

Operand operand_to_move(Lowering *l, Value *value) {
    Weights weights = made_by(view_root(value), &constant_primitive) ? view_of_constant(value, false) : (Weights){0};
    if (!misaligned_bytes(weights.constant))
        return operand_for(l, value);
    weights.operand.buffer = constant_to_move(l, weights.constant).buffer;
    return weights.operand;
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
    PreparedKernel prepared;
    char *operands[2];
    char *scratch;
} Conversion;

static void convert_part(void *data, int part, int thread) {
    const Conversion *c = data;
    c->prepared.run(&c->prepared, c->operands, part,
                    &(Worker){c->scratch + thread * round_up((int64_t)c->prepared.scratch_bytes, 64)});
}

// For copies and casts between floating types, which cannot fail once they are planned.
static bool run_now(Lowering *l, const Op *op, View from, View to) {
    ThreadPool *pool = l->options->pool;
    int threads = pool ? thread_pool_size(pool) : 1;
    Kernel kernel = {*op, (View[]){from, to}};
    Conversion c = {.operands = {from.data, to.data}};
    if (!prepare_kernel(&kernel, threads, &c.prepared, &l->error))
        return false;
    g_autoptr(GBytes) scratch =
        bytes_allocate(threads * round_up((int64_t)c.prepared.scratch_bytes + 1, 64), &l->error);
    if (scratch) {
        c.scratch = (char *)g_bytes_get_data(scratch, NULL);
        thread_pool_run(pool, c.prepared.parts, convert_part, &c);
    }
    prepared_kernel_clear(&c.prepared);
    return scratch != NULL;
}

static Tensor *cast_now(Lowering *l, const Value *constant, const Op *cast) {
    View from;
    Type type = type_make(((const MapAttrs *)cast->attrs)->to, dims_of(constant));
    g_autoptr(Tensor) stored = constant_view(constant, &from, &l->error);
    g_autoptr(Tensor) result = stored ? tensor_new(&type, &l->error) : NULL;
    return result && run_now(l, cast, from, tensor_view(result)) ? g_steal_pointer(&result) : NULL;
}

// As constant_tensor, but a last cast between floating types goes at a codelet's speed.
static Tensor *computed(Lowering *l, const Value *constant) {
    const Node *lazy = constant->node->tensor ? NULL : constant->node->lazy;
    bool is_cast = lazy && (is_map(lazy->outputs, OP_CAST) || is_map(lazy->outputs, OP_CAST_SATURATE)) &&
                   dtype_is_float(dtype_of(constant)) && dtype_is_float(dtype_of(lazy->inputs[0]));
    return is_cast ? cast_now(l, lazy->inputs[0], &lazy->op) : constant_tensor(constant, &l->error);
}

Tensor *contents_as(Lowering *l, const Value *constant, DType dtype) {
    if (dtype_of(constant) != dtype)
        return cast_now(l, constant, &(Op){&map_primitive, &(MapAttrs){OP_CAST, dtype}, 1, 1});
    return dtype_is_float(dtype) && misaligned_bytes(constant) ? tensor_ref(misaligned_bytes(constant))
                                                               : computed(l, constant);
}

Key packed_key(Key constant, const Operand *view, const char *form) {
    int64_t numbers[2 + 2 * MAX_RANK] = {view->offset, form ? g_str_hash(form) : 0}, *next = numbers + 2;
    for (int axis = 0; axis < view->view.type.rank; axis++) {
        *next++ = view->view.type.dims[axis];
        *next++ = view->view.type.dims[axis] > 1 ? view->view.strides[axis] : 0;
    }
    return key_derive(constant, numbers, (next - numbers) * sizeof *next);
}

// The op reads the constant as `dtype`.
static Tensor *pack_constant(Lowering *l, const Weights *weights, DType dtype, const Op *op, const Type *packed) {
    View from = weights->operand.view;
    int64_t first = weights->operand.offset / dtype_size(from.type.dtype);
    Key key = packed_key(weights->constant->key, &weights->operand, op->primitive->name);
    if (op->primitive == &pack_quads_primitive) {
        const PackQuadsAttrs *attrs = op->attrs;
        key = key_derive(key, (int64_t[]){attrs->whole_rows, attrs->cuts}, 2 * sizeof(int64_t));
    }
    g_autoptr(Tensor) tensor = weight_store_find(l->store, key);
    if (tensor || l->error)
        return g_steal_pointer(&tensor);
    g_autoptr(Tensor) contents = contents_as(l, weights->constant, dtype);
    if (!contents || !(tensor = weight_store_allocate(l->store, packed, &l->error)))
        return NULL;
    from.type.dtype = dtype;
    from.data = (char *)contents->data + first * dtype_size(dtype);
    if (!run_now(l, op, from, tensor_view(tensor)))
        return NULL;
    weight_store_add(l->store, key, tensor);
    return g_steal_pointer(&tensor);
}

static Operand packed_by(Lowering *l, Weights weights, const Op *op) {
    Type source = weights.operand.view.type, packed;
    source.dtype = dtype_is_float(source.dtype) ? DT_F32 : source.dtype;
    if (!op_infer(op, &source, &packed, error_slot(l)))
        return new_operand(l, &(Type){DT_F32}, NO_DIMS);
    if (weights.constant)
        return weight_operand(l, pack_constant(l, &weights, source.dtype, op, &packed), &packed);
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

Operand packed_in_quads(Lowering *l, Weights weights, PackQuadsAttrs attrs) {
    return packed_by(l, weights, &(Op){&pack_quads_primitive, &attrs, 1, 1});
}

Panels packed_weights(Lowering *l, Weights weights) {
    Panels panels;
    if (packed_narrow(l, weights, &panels))
        return panels;
    panels = (Panels){.operand = packed_in_panels(l, weights), .from = weights};
    g_autoptr(Tensor) tensor = weights.constant
                                   ? weight_store_find(l->store, packed_key(weights.constant->key, &weights.operand,
                                                                            pack_panels_primitive.name))
                                   : NULL;
    panels.tensor = tensor; // the assembler keeps it
    return panels;
}

// One matrix, whose panels are unpacked one at a time if they are narrow.
typedef struct {
    char *panels;
    int64_t panel_bytes;
    PreparedKernel unpack;
    float *room;
} PackedMatrix;

static const float *read_panel(void *data, int64_t panel) {
    const PackedMatrix *m = data;
    char *stored = m->panels + panel * m->panel_bytes;
    if (!m->room)
        return (const float *)stored;
    m->unpack.run(&m->unpack, (char *[]){stored, (char *)m->room}, 0, &(Worker){0});
    return m->room;
}

// An empty tensor records that the weights do not allow it.
static Tensor *corrections_for(Lowering *l, const Panels *panels, int64_t columns, int64_t depth) {
    PackedMatrix matrix = {panels->tensor->data, panel_bytes(&panels->layout, depth)};
    Kernel unpack = {{&unpack_panels_primitive, &(PackedMatrixAttrs){PANEL, depth, panels->layout}, 1, 1},
                     (View[]){view_dense(&(Type){DT_U8, 3, {1, 1, matrix.panel_bytes}}, NULL),
                              view_dense(&(Type){DT_F32, 4, {1, 1, depth, PANEL}}, NULL)}};
    g_autoptr(Tensor) room = panels->layout.format ? tensor_new(&unpack.operands[1].type, &l->error) : NULL;
    if (l->error || !prepare_kernel(&unpack, 1, &matrix.unpack, &l->error))
        return NULL;
    matrix.room = room ? room->data : NULL;
    g_autoptr(Tensor) corrections = tensor_new(&(Type){DT_F32, 1, {correction_count(columns, depth)}}, &l->error);
    bool allowed =
        corrections && find_corrections((PanelReader){read_panel, &matrix}, columns, depth, corrections->data);
    prepared_kernel_clear(&matrix.unpack);
    return allowed || !corrections ? g_steal_pointer(&corrections) : tensor_new(&(Type){DT_F32, 1, {0}}, &l->error);
}

void offer_pairwise(Lowering *l, const Panels *panels, int64_t rows, EpilogueOperands *tail) {
    enum { FEWEST_ROWS = 12, FEWEST_COLUMNS = 64, LEAST_DEPTH = 48 };
    if (l->error || !l->options->fuse || !panels->tensor || rows < FEWEST_ROWS)
        return;
    const Type *type = &panels->from.operand.view.type;
    int64_t columns = type->dims[1], depth = dims_product(dims_range(type_dims(type), 2, type->rank));
    if (!dtype_is_float(type->dtype) || type->dims[0] != 1 || columns < FEWEST_COLUMNS || depth < LEAST_DEPTH)
        return;
    Key key = packed_key(panels->from.constant->key, &panels->from.operand, "corrections");
    g_autoptr(Tensor) corrections = weight_store_find(l->store, key);
    if (!corrections && (corrections = corrections_for(l, panels, columns, depth)))
        weight_store_add(l->store, key, corrections);
    tail->epilogue.corrections = corrections && type_count(&corrections->type) > 0;
    if (tail->epilogue.corrections)
        tail->corrections = weight_operand(l, tensor_ref(corrections), &corrections->type);
}

// `w` is i16 [1, K, N]. Returns false if a weight needs more than seven bits.
static bool fill_byte_panels(Tensor *panels, const View *w) {
    int64_t depth = w->type.dims[1], panel_bytes = (depth + 4) * PANEL;
    for (int64_t k = 0; k < depth; k++)
        for (int64_t column = 0; column < w->type.dims[2]; column++) {
            int16_t weight = ((const int16_t *)w->data)[k * w->strides[1] + column * w->strides[2]];
            if (weight < -64 || weight > 64)
                return false;
            int8_t *panel = (int8_t *)panels->data + column / PANEL * panel_bytes;
            panel[k / 4 * 4 * PANEL + column % PANEL * 4 + k % 4] = (int8_t)weight;
            ((uint32_t *)(panel + depth * PANEL))[column % PANEL] += weight;
        }
    return true;
}

// An empty tensor records that the weights do not fit, so that they are looked at only once.
static Tensor *pack_bytes(Lowering *l, const Weights *weights, const Type *packed) {
    g_autoptr(Tensor) contents = constant_tensor(weights->constant, &l->error);
    g_autoptr(Tensor) trial = contents ? tensor_new(packed, &l->error) : NULL;
    if (!trial)
        return NULL;
    View w = weights->operand.view;
    w.data = (char *)contents->data + weights->operand.offset;
    if (!fill_byte_panels(trial, &w))
        return tensor_new(&(Type){DT_I8, 1, {0}}, &l->error);
    Tensor *tensor = weight_store_allocate(l->store, packed, &l->error);
    if (tensor)
        memcpy(tensor->data, trial->data, type_bytes(packed));
    return tensor;
}

bool packed_in_bytes(Lowering *l, Weights weights, Operand *packed) {
    const Type *type = &weights.operand.view.type;
    int64_t depth = type->dims[type->rank - 2], columns = type->dims[type->rank - 1];
    if (l->error || !weights.constant || depth == 0 || depth % 4 != 0 || type_count(type) != depth * columns)
        return false;
    view_reshape(&weights.operand.view, DIMS(1, depth, columns));
    Type panels = type_make(DT_I8, DIMS(1, ceil_div(columns, PANEL), depth / 4 + 1, 4 * PANEL));
    Key key = packed_key(weights.constant->key, &weights.operand, "bytes");
    g_autoptr(Tensor) tensor = weight_store_find(l->store, key);
    if (!tensor && (tensor = pack_bytes(l, &weights, &panels)))
        weight_store_add(l->store, key, tensor);
    if (!tensor || type_count(&tensor->type) == 0)
        return false;
    *packed = weight_operand(l, g_steal_pointer(&tensor), &panels);
    return true;
}
