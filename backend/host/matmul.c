// Lowers a matmul to gemm.
#include "ir/ops.h"

#include "backend/codelets/parts.h"
#include "backend/fused/routed_gemm.h"
#include "backend/host/lowering.h"
#include "ir/graph.h"

// With this few rows, weights that change from run to run are read where they lie instead of being packed.
enum { FEW_ROWS = 12 };

static Operand transposed(Operand operand) {
    int rank = operand.view.type.rank;
    operand.view = view_transposed(&operand.view, dims_moved_last(dims_iota(rank), rank - 2));
    return operand;
}

static View batch_of(const View *view, int matrix_rank) {
    View batch = *view;
    batch.type = type_make(view->type.dtype, dims_range(type_dims(&view->type), 0, view->type.rank - matrix_rank));
    return batch;
}

// An operand as a batch of matrices, each of which has `matrix_rank` axes.
typedef struct {
    Operand matrix; // the first, with a leading axis for the batch
    View batch;
} Batched;

static Batched split_batch(Operand operand, int matrix_rank) {
    Batched split = {operand, batch_of(&operand.view, matrix_rank)};
    View *matrix = &split.matrix.view;
    *matrix = (View){{operand.view.type.dtype, 1 + matrix_rank, {1}}};
    for (int axis = 0; axis < matrix_rank; axis++) {
        matrix->type.dims[1 + axis] = operand.view.type.dims[split.batch.type.rank + axis];
        matrix->strides[1 + axis] = operand.view.strides[split.batch.type.rank + axis];
    }
    return split;
}

// Microtiles could read such a matrix as it lies only if its rows are whole panels. Even then they take a narrow strip
// of each row, which wastes the memory's time unless there is work to fill it.
static bool should_stream(const Weights *w, int64_t rows) {
    enum { STREAMED_ROWS = 3, WIDEST_STRIP = 4 * PANEL, CACHED_FLOATS = 16 << 10 };
    const View *view = &w->operand.view;
    int last = view->type.rank - 1;
    int64_t depth = view->type.dims[last - 1], columns = view->type.dims[last];
    if (w->constant || view->type.dtype != DT_F32 || type_count(&view->type) == 0 || rows > FEW_ROWS || columns == 1)
        return false;
    if (view->strides[last] != 1)
        return view->strides[last - 1] == 1 && depth >= PANEL;
    return rows <= STREAMED_ROWS &&
           (columns % PANEL != 0 || (columns > WIDEST_STRIP && depth * columns > CACHED_FLOATS));
}

// [batch..., K, N] in panels. A matrix that the batch repeats is packed once. Leaves in `panels` what it packed,
// if anything.
static Batched right_operand(Lowering *l, Weights w, int64_t rows, Panels *panels) {
    Batched plain = split_batch(w.operand, 2);
    const View *matrix = &plain.matrix.view;
    int64_t depth = matrix->type.dims[1], columns = matrix->type.dims[2];
    if (matrix->type.dtype == DT_I16 && packed_in_bytes(l, w, &plain.matrix))
        return plain;
    if (!w.constant && rows <= FEW_ROWS && matrix->type.dtype == DT_F32 && columns % PANEL == 0 &&
        matrix->strides[2] == 1) {
        plain.matrix.view = (View){{DT_F32, 4, {1, columns / PANEL, depth, PANEL}}, {0, PANEL, matrix->strides[1], 1}};
        return plain;
    }
    Type stored = without_repeats((Operand){plain.batch}).view.type;
    for (int axis = 0; axis < stored.rank; axis++)
        w.operand.view.type.dims[axis] = stored.dims[axis];
    w.operand = transposed(w.operand);
    *panels = packed_weights(l, reshaped_weights(l, w, DIMS(type_count(&stored), columns, depth)));
    Batched packed = split_batch(panels->operand, panels->layout.format ? 2 : 3);
    view_reshape(&packed.batch, type_dims(&stored));
    packed.batch = repeated_to((Operand){packed.batch}, type_dims(&plain.batch.type)).view;
    return packed;
}

// An integer gemm reads its rows in aligned pairs, so they are copied unless they already lie that way.
static Operand in_pairs(Lowering *l, Operand a) {
    int last = a.view.type.rank - 1;
    bool paired = a.view.type.dims[last] % 2 == 0 && a.offset % 4 == 0 && is_contiguous(&a.view, last);
    for (int axis = 0; axis < last; axis++)
        paired &= a.view.strides[axis] % 2 == 0;
    if (paired)
        return a;
    Type even = a.view.type;
    even.dims[last] = round_up(even.dims[last], 2);
    Operand copy = new_operand(l, &even, NO_DIMS);
    Box given = box_whole(&a.view.type), spare = box_whole(&even);
    spare.begin[last] = given.end[last];
    begin_helper_step(l, "copy");
    add_conversion(l, a, narrowed(copy, &given));
    add_zeros(l, narrowed(copy, &spare));
    return copy;
}

// gemm has one batch axis. If the operands' batches cannot be merged into one, there is a vertex for each of the rest.
static void add_gemms(Lowering *l, const Primitive *primitive, Batched a, Batched w, const Panels *panels,
                      EpilogueOperands tail) {
    Batched all[] = {split_batch(tail.y, 2), a, w, split_batch(tail.epilogue.residual ? tail.residual : tail.y, 2)};
    View batches[G_N_ELEMENTS(all)];
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        batches[i] = all[i].batch;
    views_simplify(batches, G_N_ELEMENTS(all));
    int inner = 0;
    for (int axis = 1; axis < batches[0].type.rank; axis++)
        inner = batches[0].type.dims[axis] > batches[0].type.dims[inner] ? axis : inner;
    Type outer = batches[0].type;
    outer.dims[inner] = 1;
    GemmAttrs attrs = {all[0].matrix.view.type.dims[2], tail.epilogue, panels->layout, panels->byte_activations};
    FOR_EACH_INDEX (index, outer.dims, outer.rank) {
        Operand operands[G_N_ELEMENTS(all)];
        for (size_t i = 0; i < G_N_ELEMENTS(all); i++) {
            operands[i] = all[i].matrix;
            operands[i].view.type.dims[0] = batches[i].type.dims[inner];
            operands[i].view.strides[0] = batches[i].strides[inner];
            operands[i].offset += view_offset(&batches[i], index) * dtype_size(operands[i].view.type.dtype);
        }
        tail.y = operands[0];
        tail.residual = operands[3];
        add_contraction(l, primitive, &attrs, operands[1], operands[2], &tail);
    }
}

// Whether to compute the transposed product, y' = w' a': when y is wanted with its rows contiguous, or is one column.
// One column is better left to dot products if the rows of a change from run to run, and are contiguous.
static bool should_swap(Lowering *l, const Group *group) {
    const Value *y = group->last->outputs;
    const Operand *a = l->operands[group->head->inputs[0]->id];
    if (dim_of(group->head->outputs, -1) == 1 && a && !group->head->inputs[0]->is_constant &&
        is_contiguous(&a->view, -1) && dim_of(group->head->inputs[0], -1) >= PANEL)
        return false;
    View wanted = view_ordered(&y->type, y->order, NULL);
    return !group->bias && !group->residual && type_same_shape(&y->type, &group->head->outputs->type) &&
           dim_of(y, -2) > 1 && is_contiguous(&wanted, -2) &&
           !made_by(view_root(group->head->inputs[1]), &constant_primitive);
}

void lower_matmul(Lowering *l, const Group *group) {
    const Node *node = group->head;
    bool pairs = ((const MatmulAttrs *)node->op.attrs)->widen, swap = should_swap(l, group);
    Operand a = operand_for(l, node->inputs[swap]);
    Weights w = weights_of(l, node->inputs[!swap]);
    if (swap) {
        a = transposed(a);
        w.operand = transposed(w.operand);
    }
    a = pairs ? in_pairs(l, a) : contiguous_along(l, converted(l, a, DT_F32), -1);
    int64_t rows = a.view.type.dims[a.view.type.rank - 2];
    Panels panels = {0};
    bool streams = should_stream(&w, rows);
    Batched right = streams ? split_batch(w.operand, 2) : right_operand(l, w, rows, &panels);
    if (l->error)
        return;
    EpilogueOperands tail = begin_contraction(l, group, swap ? -2 : -1, (BufferId[]){a.buffer, right.matrix.buffer}),
                     oriented = tail;
    oriented.y = swap ? transposed(tail.y) : tail.y;
    if (type_count(&right.batch.type) == 1 && !node->exact && !panels.byte_activations)
        offer_pairwise(l, &panels, rows, &oriented);
    begin_step(l, node_flops(node));
    add_gemms(l, streams ? &unpacked_gemm_primitive : &gemm_primitive, split_batch(a, 2), right, &panels, oriented);
    end_contraction(l, group, &tail);
}

void lower_routed_matmul(Lowering *l, const Node *node) {
    Operand x = contiguous_along(l, operand_for(l, node->inputs[0]), -1), experts = operand_for(l, node->inputs[2]);
    Weights w = weights_of(l, node->inputs[1]);
    w.operand = transposed(w.operand);
    Panels panels = packed_weights(l, w);
    if (l->error)
        return;
    Operand y = place_value(l, node->outputs, NO_DIMS);
    GemmAttrs attrs = {dim_of(node->outputs, 2), .layout = panels.layout, .byte_activations = panels.byte_activations};
    begin_step(l, node_flops(node));
    add_vertex(l, &routed_gemm_primitive, &attrs, 3, (Operand[]){x, panels.operand, experts, y});
    set_operand(l, l->operands, node->outputs, y);
}
