// Matrix products over packed weights.
#include "backend/codelets/isa/codelets.h"
#include "backend/codelets/isa/crossed.h"

typedef struct {
    ProductSplit split;
    Product product; // all but the pointers and the extent
} GemmState;

static void run_gemm(const Plan *plan, char *const *operands, int part, Worker *worker) {
    const GemmState *state = plan->state;
    const Epilogue *epilogue = &((const GemmAttrs *)plan->kernel->op.attrs)->epilogue;
    const View *views = plan->kernel->operands;
    int out = plan->kernel->op.input_count;
    ProductPart mine = product_part(&state->split, part);
    Product p = state->product;
    bool pairs = p.elements == SHORT_PAIRS;
    int64_t column = mine.columns.begin;
    p.packing = plan->scratch_bytes ? worker->scratch : NULL;
    p.columns = mine.columns.end - column;
    p.bias = epilogue->bias ? (const float *)operands[2] + column : NULL;
    if (p.crossed_vectors)
        take_corrections(&p, operands[2 + epilogue->bias], state->split.columns, column);
    int64_t block = rows_per_block(mine.rows.end - mine.rows.begin, p.columns, p.depth);
    for (int64_t batch = mine.batch.begin; batch < mine.batch.end; batch++)
        for (int64_t row = mine.rows.begin; row < mine.rows.end; row += block) {
            p.rows = MIN(block, mine.rows.end - row);
            p.a = (const float *)operands[0] + (batch * views[0].strides[0] >> pairs) + row * p.a_stride;
            p.b = (const float *)operands[1] + (batch * views[1].strides[0] >> pairs) + column / PANEL * p.panel_stride;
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

// Pairs are addressed as elements of four bytes.
static bool holds_whole_pairs(const View *view) {
    for (int axis = 0; axis < view->type.rank - 1; axis++)
        if (view->type.dims[axis] > 1 && view->strides[axis] % 2 != 0)
            return type_count(&view->type) == 0;
    return is_contiguous(view, -1);
}

// `crossed_vectors` is 0 for a plain product.
static bool plan_product(const Kernel *kernel, int crossed_vectors, int threads, Plan *plan) {
    const GemmAttrs *attrs = kernel->op.attrs;
    bool crossed = crossed_vectors > 0;
    if (crossed && !can_cross(kernel, &attrs->epilogue))
        return false;
    const View *a = &kernel->operands[0], *w = &kernel->operands[1], *y = kernel_result(kernel);
    bool pairs = w->type.dtype == DT_I16;
    if (pairs ? !holds_whole_pairs(a) || !holds_whole_pairs(w) || !is_contiguous(y, -1)
              : !operands_are_floats(kernel, true))
        return false;
    GemmState *state = g_new(GemmState, 1);
    state->product = (Product){
        .segments = 1,
        .depth = w->type.dims[2],
        .a_stride = a->strides[1] >> pairs,
        .b_stride = w->strides[2] >> pairs,
        .panel_stride = w->strides[1] >> pairs,
        .cold = w->strides[2] == PANEL << pairs,
        .c_stride = y->strides[1],
        .start_stride = y[-1].strides[1],
        .crossed_vectors = crossed_vectors,
        .activation = activation_of(&attrs->epilogue),
        .elements = pairs ? SHORT_PAIRS : FLOATS,
    };
    int64_t rows = y->type.dims[1];
    state->split = (ProductSplit){y->type.dims[0],
                                  rows,
                                  attrs->columns,
                                  TILE_ROWS,
                                  crossed ? 2 * PANEL : rows < 4 ? 4 * PANEL : STRIP_COLUMNS,
                                  .packs_rows = crossed};
    plan->parts = split_product(&state->split, w->type.dims[2], threads);
    plan->scratch_bytes = (pairs ? 0 : crossed ? CROSSED_PACKING_FLOATS : PACKING_FLOATS) * sizeof(float);
    plan->state = state;
    plan->run = run_gemm;
    return true;
}

static bool plan_gemm(const Kernel *kernel, int threads, Plan *plan) {
    return plan_product(kernel, 0, threads, plan);
}

static bool plan_crossed_gemm(const Kernel *kernel, int threads, Plan *plan) {
    return plan_product(kernel, 1, threads, plan);
}

static bool plan_wide_crossed_gemm(const Kernel *kernel, int threads, Plan *plan) {
    return plan_product(kernel, WIDE_CROSSED_VECTORS, threads, plan);
}

const Codelet ISA(crossed_gemm_codelet) = {"crossed_gemm", &gemm_primitive, plan_crossed_gemm};
const Codelet ISA(wide_crossed_gemm_codelet) = {"crossed_gemm", &gemm_primitive, plan_wide_crossed_gemm};
const Codelet ISA(gemm_codelet) = {"gemm", &gemm_primitive, plan_gemm};
