// A mixture of experts reads only the weights that some row asks for. Each part owns a range of the columns. Expert by
// expert, it copies that one's rows together, and hands them to an ordinary gemm's codelet.
#include "backend/fused/routed_gemm.h"
#include "backend/codelets/codelets.h"

// A gemm is prepared for each of these numbers of rows.
static const int heights[] = {1, 2, 3, 4, 6, 12, 24, 48};
enum { HEIGHTS = G_N_ELEMENTS(heights), TALLEST = 48, COLUMN_GRAIN = 4 * PANEL };

typedef struct {
    GemmAttrs attrs;
    View views[3];
    Kernel kernel;
    PreparedKernel prepared;
} Gemm;

typedef struct {
    int64_t width, depth;           // of a part's columns, and of a row
    int64_t results_at, scratch_at; // in the worker's scratch, after the rows
    Gemm gemms[2][HEIGHTS];         // the second for the last part, which may be narrower
} RoutedState;

static void routed_state_free(void *data) {
    RoutedState *s = data;
    for (int i = 0; i < 2 * HEIGHTS; i++)
        prepared_kernel_clear(&s->gemms[i / HEIGHTS][i % HEIGHTS].prepared);
    g_free(s);
}

static char *row_of(const PreparedKernel *prepared, char *const *operands, int operand, int64_t row) {
    const View *view = &prepared->kernel->operands[operand];
    int64_t routes = view->type.dims[1];
    return operands[operand] +
           (row / routes * view->strides[0] + row % routes * view->strides[1]) * dtype_size(view->type.dtype);
}

static void multiply_rows(const PreparedKernel *prepared, char *const *operands, int part, int64_t expert,
                          const int64_t *rows, int count, Worker *worker) {
    const RoutedState *s = prepared->state;
    const View *w = &prepared->kernel->operands[1];
    int height = 0;
    while (heights[height] < count)
        height++;
    const Gemm *gemm = &s->gemms[part == prepared->parts - 1][height];
    float *x = worker->scratch, *y = (float *)((char *)x + s->results_at);
    for (int i = 0; i < heights[height]; i++)
        memcpy(x + i * s->depth, row_of(prepared, operands, 0, rows[MIN(i, count - 1)]), s->depth * sizeof(float));
    int64_t column = part * s->width, first = expert * w->strides[0] + column / PANEL * w->strides[1];
    char *inner[] = {(char *)x, operands[1] + first * dtype_size(w->type.dtype), (char *)y};
    for (int i = 0; i < gemm->prepared.parts; i++)
        gemm->prepared.run(&gemm->prepared, inner, i, &(Worker){.scratch = (char *)x + s->scratch_at});
    for (int i = 0; i < count; i++)
        memcpy((float *)row_of(prepared, operands, 3, rows[i]) + column, y + i * gemm->attrs.columns,
               gemm->attrs.columns * sizeof(float));
}

static void run_routed_gemm(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const RoutedState *s = prepared->state;
    const View *views = prepared->kernel->operands;
    int64_t total = type_count(&views[2].type), experts = views[1].type.dims[0], rows[TALLEST];
    int64_t columns = s->gemms[part == prepared->parts - 1]->attrs.columns;
    // Each sweep takes one expert's rows, and finds the next expert. The first takes the rows that have none.
    for (int64_t expert = -1, next; expert < experts; expert = next) {
        int count = 0;
        next = experts;
        for (int64_t row = 0; row < total; row++) {
            int64_t chosen = *(const int64_t *)row_of(prepared, operands, 2, row);
            next = chosen > expert ? MIN(next, chosen) : next;
            if (expert < 0 && (chosen < 0 || chosen >= experts))
                memset((float *)row_of(prepared, operands, 3, row) + part * s->width, 0, columns * sizeof(float));
            else if (chosen == expert)
                rows[count++] = row;
            if (count == TALLEST || (count > 0 && row == total - 1)) {
                multiply_rows(prepared, operands, part, expert, rows, count, worker);
                count = 0;
            }
        }
    }
}

static bool prepare_gemm(const Kernel *kernel, int64_t rows, int64_t columns, Gemm *gemm) {
    gemm->attrs = *(const GemmAttrs *)kernel->op.attrs;
    gemm->attrs.columns = columns;
    gemm->views[0] = view_dense(&(Type){DT_F32, 3, {1, rows, kernel->operands->type.dims[2]}}, NULL);
    gemm->views[1] = kernel->operands[1];
    gemm->views[1].type.dims[0] = 1;
    gemm->views[1].type.dims[1] = ceil_div(columns, PANEL);
    gemm->views[2] = view_dense(&(Type){DT_F32, 3, {1, rows, columns}}, NULL);
    gemm->kernel = (Kernel){{&gemm_primitive, &gemm->attrs, 2, 1}, gemm->views};
    return prepare_kernel(&gemm->kernel, 1, &gemm->prepared, NULL);
}

static bool prepare_routed_gemm(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const View *x = kernel->operands, *y = kernel_result(kernel);
    int64_t columns = y->type.dims[2], width = round_up(ceil_div(columns, threads), COLUMN_GRAIN);
    int parts = (int)ceil_div(columns, width);
    RoutedState *s = g_new0(RoutedState, 1);
    s->width = width;
    s->depth = x->type.dims[2];
    s->results_at = round_up(TALLEST * s->depth * (int64_t)sizeof(float), 64);
    s->scratch_at = s->results_at + TALLEST * width * (int64_t)sizeof(float);
    bool ready = is_contiguous(x, -1) && is_contiguous(y, -1);
    size_t scratch = 0;
    for (int i = 0; ready && i < 2 * HEIGHTS; i++) {
        Gemm *gemm = &s->gemms[i / HEIGHTS][i % HEIGHTS];
        ready = prepare_gemm(kernel, heights[i % HEIGHTS], i < HEIGHTS ? width : columns - (parts - 1) * width, gemm);
        scratch = MAX(scratch, gemm->prepared.scratch_bytes);
    }
    if (!ready) {
        routed_state_free(s);
        return false;
    }
    prepared->parts = parts;
    prepared->scratch_bytes = s->scratch_at + scratch;
    prepared->state = s;
    prepared->free_state = routed_state_free;
    prepared->run = run_routed_gemm;
    return true;
}

const Codelet ISA(routed_gemm_codelet) = {"routed_gemm", &routed_gemm_primitive, prepare_routed_gemm};
