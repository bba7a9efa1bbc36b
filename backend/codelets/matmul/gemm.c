// Matrix products over packed weights.
#include "backend/codelets/codelets.h"
#include "backend/codelets/grid.h"
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/matmul/pairwise.h"

typedef struct {
    MatmulSplit split;
    Matmul product;  // all but the pointers and the extent
    int64_t room_at; // in the scratch, after the rows' packing
} GemmState;

static void run_gemm(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const GemmState *state = prepared->state;
    const GemmAttrs *attrs = prepared->kernel->op.attrs;
    const Epilogue *epilogue = &attrs->epilogue;
    const View *views = prepared->kernel->operands;
    int out = prepared->kernel->op.input_count;
    MatmulPart mine = matmul_part(&state->split, part);
    Matmul p = state->product;
    bool pairs = p.elements == SHORT_PAIRS;
    int64_t column = mine.columns.begin;
    p.packing = state->room_at ? worker->scratch : NULL;
    p.columns = mine.columns.end - column;
    p.bias = epilogue->bias ? (const float *)operands[2] + column : NULL;
    if (p.pairwise_vectors)
        take_corrections(&p, operands[2 + epilogue->bias], state->split.columns, column);
    int64_t block = rows_per_block(mine.rows.end - mine.rows.begin, p.columns, p.depth);
    p.rereads_weights = block < mine.rows.end - mine.rows.begin;
    for (int64_t batch = mine.batch.begin; batch < mine.batch.end; batch++) {
        int64_t first = batch * views[1].strides[0] + column / PANEL * views[1].strides[1];
        take_weights(&p, &attrs->layout, &views[1], operands[1] + first * dtype_size(views[1].type.dtype),
                     (char *)worker->scratch + state->room_at);
        for (int64_t row = mine.rows.begin; row < mine.rows.end; row += block) {
            p.rows = MIN(block, mine.rows.end - row);
            p.a = (const float *)operands[0] + (batch * views[0].strides[0] >> pairs) + row * p.a_stride;
            p.c = (float *)operands[out] + batch * views[out].strides[0] + row * p.c_stride + column;
            if (epilogue->residual)
                p.start = (const float *)operands[out - 1] + batch * views[out - 1].strides[0] + row * p.start_stride +
                          column;
            p.cold = state->product.cold && (row == mine.rows.begin || !stays_cached(p.columns, p.depth));
            p.upcoming = p.a + p.rows * p.a_stride;
            p.upcoming_floats = p.rows * p.a_stride;
            multiply(&p);
        }
    }
}

// Pairs are addressed as elements of four bytes.
static bool holds_whole_pairs(const View *view) {
    for (int axis = 0; axis < view->type.rank - 1; axis++)
        if (view->type.dims[axis] > 1 && view->strides[axis] % 2 != 0)
            return type_count(&view->type) == 0;
    return is_contiguous(view, -1);
}

// `pairwise_vectors` is 0 for a plain product.
static bool prepare_matmul(const Kernel *kernel, int pairwise_vectors, int threads, PreparedKernel *prepared) {
    const GemmAttrs *attrs = kernel->op.attrs;
    bool pairwise = pairwise_vectors > 0;
    if (pairwise && !can_go_pairwise(kernel, &attrs->epilogue))
        return false;
    const View *a = &kernel->operands[0], *w = &kernel->operands[1], *y = kernel_result(kernel);
    bool pairs = w->type.dtype == DT_I16;
    if (pairs ? !holds_whole_pairs(a) || !holds_whole_pairs(w) || !is_contiguous(y, -1)
              : !has_float_rows(kernel, &attrs->layout) || suits_narrow_gemm(kernel))
        return false;
    GemmState *state = g_new(GemmState, 1);
    state->product = (Matmul){
        .segments = 1,
        .depth = a->type.dims[2] >> pairs,
        .a_stride = a->strides[1] >> pairs,
        .b_stride = w->strides[2] >> pairs,
        .panel_stride = w->strides[1] >> pairs,
        .cold = has_dense_panels(w),
        .c_stride = y->strides[1],
        .start_stride = y[-1].strides[1],
        .pairwise_vectors = pairwise_vectors,
        .activation = activation_of(&attrs->epilogue),
        .elements = pairs ? SHORT_PAIRS : FLOATS,
    };
    int64_t rows = y->type.dims[1];
    state->split = (MatmulSplit){y->type.dims[0],
                                 rows,
                                 attrs->columns,
                                 MICROTILE_ROWS,
                                 pairwise   ? 2 * PANEL
                                 : rows < 4 ? 4 * PANEL
                                            : STRIP_COLUMNS,
                                 .packs_rows = pairwise};
    prepared->parts = split_panels(&state->split, state->product.depth, threads);
    state->room_at = 4 * (int64_t)(pairs ? 0 : pairwise ? PAIRWISE_PACKING_FLOATS : PACKING_FLOATS);
    prepared->scratch_bytes = state->room_at + unpacking_bytes(&attrs->layout, &state->product);
    prepared->state = state;
    prepared->run = run_gemm;
    return true;
}

static bool prepare_gemm(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    return prepare_matmul(kernel, 0, threads, prepared);
}

static bool prepare_pairwise_gemm(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    return prepare_matmul(kernel, 1, threads, prepared);
}

static bool prepare_wide_pairwise_gemm(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    return prepare_matmul(kernel, WIDE_PAIRWISE_VECTORS, threads, prepared);
}

const Codelet ISA(pairwise_gemm_codelet) = {"pairwise_gemm", &gemm_primitive, prepare_pairwise_gemm};
const Codelet ISA(wide_pairwise_gemm_codelet) = {"pairwise_gemm", &gemm_primitive, prepare_wide_pairwise_gemm};
const Codelet ISA(gemm_codelet) = {"gemm", &gemm_primitive, prepare_gemm};
