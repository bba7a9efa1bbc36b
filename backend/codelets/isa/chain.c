// Elementwise work. The output is cut into blocks that fit the first-level cache, and each link of the chain runs
// over a whole block, so that the cost of interpreting the chain is spread over hundreds of elements.
#include "backend/fused/chain.h"
#include "backend/codelets/isa/codelets.h"
#include "backend/codelets/isa/links.h"
#include "ir/ops/map.h"

enum { BLOCK = 512, SLOT_BYTES = BLOCK * 8 + 64, MAX_SLOTS = MAX_CHAIN_INPUTS + MAX_CHAIN_LINKS };

typedef struct {
    ChainLink link;
    DType dtype;    // of its last operand
    LinkLoop *loop; // NULL for the general loop
    bool widens;    // `loop` is for f32 and the operands are f16
    int arity;
} Link;

// An operand over [outer..., rows, columns]. Steps are in bytes.
typedef struct {
    int size;
    int64_t row_step, column_step;
    bool direct;   // a block of it is contiguous, and is used where it lies
    bool constant; // it is one number
    int64_t outer_steps[MAX_RANK];
} Stream;

typedef struct {
    int input_count, link_count;
    Link links[MAX_CHAIN_LINKS];
    int outer_rank;
    int64_t blocks[MAX_RANK]; // the outer dimensions, then how many blocks of rows and of columns
    int64_t rows, columns, block_rows, block_count;
    Stream streams[]; // the output, then the inputs
} ChainState;

INLINE void move_sized(const Stream *s, char *strided, char *packed, int64_t rows, int64_t columns, bool gather,
                       int size) {
    int64_t step = s->column_step;
    for (int64_t row = 0; row < rows; row++, strided += s->row_step, packed += columns * size) {
        if (step == size) {
            copy_bytes(gather ? packed : strided, gather ? strided : packed, columns * size);
        } else if (step == 0 && size == 4 && gather) {
            for (int64_t i = 0; i < columns; i += LANES) // may spill into the slot's spare bytes
                store((float *)packed + i, splat_bits(strided));
        } else {
            for (int64_t i = 0; i < columns; i++)
                memcpy(gather ? packed + i * size : strided + i * step, gather ? strided + i * step : packed + i * size,
                       size);
        }
    }
}

INLINE void move_block(const Stream *s, char *strided, char *packed, int64_t rows, int64_t columns, bool gather) {
    switch (s->size) {
    case 1: move_sized(s, strided, packed, rows, columns, gather, 1); break;
    case 2: move_sized(s, strided, packed, rows, columns, gather, 2); break;
    case 4: move_sized(s, strided, packed, rows, columns, gather, 4); break;
    default: move_sized(s, strided, packed, rows, columns, gather, 8); break;
    }
}

static void gather_block(const Stream *s, char *strided, char *packed, int64_t rows, int64_t columns) {
    move_block(s, strided, packed, rows, columns, true);
}

static bool run_general(const Link *link, char *out, const void *const *in, int64_t count, Worker *worker) {
    int size = dtype_size(link->dtype), out_size = dtype_size(link->link.dtype);
    for (int64_t i = 0; i < count; i++) {
        Scalar operands[MAX_ARITY], result;
        for (int k = 0; k < link->arity; k++)
            operands[k] = scalar_load(link->dtype, (const char *)in[k] + i * size);
        if (!scalar_op_apply(link->link.op, link->dtype, link->link.dtype, operands, &result,
                             worker->error ? NULL : &worker->error))
            return false;
        scalar_store(link->link.dtype, out + i * out_size, result);
    }
    return true;
}

static void run_widened(const Link *link, void *out, const void *const *in, int64_t count) {
    float wide[MAX_ARITY][BLOCK];
    for (int k = 0; k < link->arity; k++)
        halves_to_floats(wide[k], in[k], count);
    link->loop(link->link.dtype == DT_F16 ? wide[0] : out, (const void *[]){wide[0], wide[1], wide[2]}, count);
    if (link->link.dtype == DT_F16)
        floats_to_halves(out, wide[0], count);
}

static bool run_links(const ChainState *c, char *const *slots, int64_t count, Worker *worker) {
    for (int i = 0; i < c->link_count; i++) {
        const Link *link = &c->links[i];
        const int *operands = link->link.operands;
        const void *in[] = {slots[operands[0]], slots[operands[1]], slots[operands[2]]};
        char *out = slots[c->input_count + i];
        if (link->widens)
            run_widened(link, out, in, count);
        else if (!(link->loop && link->loop(out, in, count)) && !run_general(link, out, in, count, worker))
            return false;
    }
    return true;
}

INLINE char *block_start(const ChainState *c, const Stream *s, char *base, const int64_t *index) {
    for (int axis = 0; axis < c->outer_rank; axis++)
        base += index[axis] * s->outer_steps[axis];
    return base + index[c->outer_rank] * c->block_rows * s->row_step +
           index[c->outer_rank + 1] * BLOCK * s->column_step;
}

static void run_chain(const Plan *plan, char *const *operands, int part, Worker *worker) {
    const ChainState *c = plan->state;
    int last = c->input_count + c->link_count - 1;
    char *slots[MAX_SLOTS];
    for (int i = 0; i <= last; i++)
        slots[i] = (char *)worker->scratch + (size_t)i * SLOT_BYTES;
    for (int i = 0; i < c->input_count; i++)
        if (c->streams[i + 1].constant)
            gather_block(&c->streams[i + 1], operands[i], slots[i], 1, MIN(c->block_rows * c->columns, BLOCK));

    Range range = range_of_part(c->block_count, plan->parts, part);
    int64_t index[MAX_RANK];
    index_of(range.begin, c->blocks, c->outer_rank + 2, index);
    for (int64_t block = range.begin; block < range.end; block++, index_next(index, c->blocks, c->outer_rank + 2)) {
        int64_t rows = MIN(c->block_rows, c->rows - index[c->outer_rank] * c->block_rows);
        int64_t columns = MIN(BLOCK, c->columns - index[c->outer_rank + 1] * BLOCK);
        for (int i = 0; i < c->input_count; i++) {
            const Stream *s = &c->streams[i + 1];
            if (s->direct)
                slots[i] = block_start(c, s, operands[i], index);
            else if (!s->constant)
                gather_block(s, block_start(c, s, operands[i], index), slots[i], rows, columns);
        }
        char *out = block_start(c, &c->streams[0], operands[c->input_count], index);
        slots[last] = c->streams[0].direct ? out : slots[last];
        if (!run_links(c, slots, rows * columns, worker))
            return;
        if (!c->streams[0].direct)
            move_block(&c->streams[0], out, slots[last], rows, columns, false);
    }
}

// Returns a rough cost, in cycles for each element.
static double plan_links(ChainState *c, const Chain *chain, const Kernel *kernel) {
    DType types[MAX_SLOTS];
    double cycles = 0;
    for (int i = 0; i < c->input_count; i++)
        types[i] = kernel->operands[i].type.dtype;
    for (int i = 0; i < chain->count; i++) {
        Link *link = &c->links[i];
        link->link = chain->links[i];
        link->arity = scalar_op_arity(link->link.op);
        for (int k = link->arity; k < MAX_ARITY; k++)
            link->link.operands[k] = 0;
        link->dtype = types[link->link.operands[link->arity - 1]];
        types[c->input_count + i] = link->link.dtype;
        link->loop = find_link_loop(link->link.op, link->dtype, link->link.dtype);
        bool is_cast = link->link.op == OP_CAST || link->link.op == OP_CAST_SATURATE || link->link.op == OP_BITCAST;
        if (!link->loop && link->dtype == DT_F16 && !is_cast) {
            link->loop = find_link_loop(link->link.op, DT_F32, DT_F32);
            link->widens = link->loop != NULL;
        }
        cycles += !link->loop ? 30 : link->link.op >= OP_SQRT && link->link.op <= OP_SILU ? 2 : 0.4;
    }
    return cycles;
}

static void plan_streams(ChainState *c, View *views) {
    views_simplify(views, c->input_count + 1);
    int rank = views[0].type.rank;
    c->outer_rank = MAX(rank - 2, 0);
    c->columns = views[0].type.dims[rank - 1];
    c->rows = rank > 1 ? views[0].type.dims[rank - 2] : 1;
    c->block_rows = CLAMP(BLOCK / c->columns, 1, c->rows);
    memcpy(c->blocks, views[0].type.dims, c->outer_rank * sizeof(int64_t));
    c->blocks[c->outer_rank] = ceil_div(c->rows, c->block_rows);
    c->blocks[c->outer_rank + 1] = ceil_div(c->columns, BLOCK);
    c->block_count = 1;
    for (int axis = 0; axis < c->outer_rank + 2; axis++)
        c->block_count *= c->blocks[axis];
    for (int i = 0; i <= c->input_count; i++) {
        Stream *s = &c->streams[i];
        s->size = dtype_size(views[i].type.dtype);
        s->column_step = views[i].strides[rank - 1] * s->size;
        s->row_step = rank > 1 ? views[i].strides[rank - 2] * s->size : 0;
        s->direct = is_contiguous(&views[i], -1) && (c->block_rows == 1 || s->row_step == c->columns * s->size);
        s->constant = !s->direct && s->column_step == 0 && s->row_step == 0;
        for (int axis = 0; axis < c->outer_rank; axis++) {
            s->outer_steps[axis] = views[i].strides[axis] * s->size;
            s->constant &= s->outer_steps[axis] == 0;
        }
    }
}

static bool plan_for(const Chain *chain, const Kernel *kernel, int threads, Plan *plan) {
    int inputs = kernel->op.input_count;
    View views[MAX_CHAIN_INPUTS + 1];
    for (int i = 0; i <= inputs; i++) {
        views[i] = kernel->operands[i ? i - 1 : inputs];
        if (dtype_size(views[i].type.dtype) > 8)
            return false;
    }
    ChainState *c = g_malloc0(sizeof *c + (inputs + 1) * sizeof(Stream));
    c->input_count = inputs;
    c->link_count = chain->count;
    double cycles = plan_links(c, chain, kernel) * (double)type_count(&views[0].type);
    plan_streams(c, views);
    plan->state = c;
    plan->run = run_chain;
    plan->parts = parts_for(c->block_count, cycles, threads);
    plan->scratch_bytes = (size_t)(inputs + chain->count) * SLOT_BYTES;
    return true;
}

static bool plan_chain(const Kernel *kernel, int threads, Plan *plan) {
    Chain chain;
    if (!chain_decode(kernel->op.attrs, &chain, NULL))
        return false;
    if (chain.count == 1 && chain.links[0].op == OP_COPY && kernel->op.input_count == 1)
        return plan_copy(kernel, threads, plan);
    return plan_for(&chain, kernel, threads, plan);
}

static bool plan_map(const Kernel *kernel, int threads, Plan *plan) {
    ScalarOp op = ((const MapAttrs *)kernel->op.attrs)->op;
    Chain chain = {1, {{op, kernel_result(kernel)->type.dtype, {0, 1, 2}}}};
    return op == OP_COPY ? plan_copy(kernel, threads, plan) : plan_for(&chain, kernel, threads, plan);
}

const Codelet ISA(chain_codelet) = {"chain", &chain_primitive, plan_chain};
const Codelet ISA(map_codelet) = {"map", &map_primitive, plan_map};
