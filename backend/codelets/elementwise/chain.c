// Elementwise work. The output is cut into blocks that fit the first-level cache, and each op of the chain runs
// over a whole block, so that the cost of interpreting the chain is spread over hundreds of elements.
#include "backend/fused/chain.h"
#include "backend/codelets/codelets.h"
#include "backend/codelets/elementwise/plane_copy.h"
#include "backend/codelets/elementwise/shortcuts.h"
#include "ir/ops/map.h"

// BLOCK counts elements of four bytes or more. Narrower ones fill as many bytes.
enum { BLOCK = 512, SLOT_BYTES = BLOCK * 8 + 64, MAX_SLOTS = MAX_CHAIN_INPUTS + MAX_CHAIN_OPS };

typedef struct {
    ChainOp chain_op;
    DType dtype;                // of its last operand
    ScalarLoop *loop;           // NULL for the general loop
    ScalarLoop *widen, *narrow; // casts around `loop`, where it is for f32 or i32 in place of a narrower type
    bool checked;               // it casts f32 to f16, and may trap overflow
    int arity;
    Shortcut shortcut; // that ends with this op
} PreparedOp;

// An operand over [outer..., rows, columns]. Steps are in bytes.
typedef struct {
    int size;
    int64_t row_step, column_step;
    bool direct;   // a block of it is contiguous, and is used where it lies
    bool constant; // it is one number
    int64_t outer_steps[MAX_RANK];
} Stream;

typedef struct {
    int input_count, op_count;
    PreparedOp ops[MAX_CHAIN_OPS];
    uint32_t skipped; // a bit for each op that a shortcut stands for
    int outer_rank;
    int64_t blocks[MAX_RANK]; // the outer dimensions, then how many blocks of rows and of columns
    int64_t rows, columns, block_rows, block_columns, block_count;
    Stream streams[]; // the output, then the inputs
} ChainState;

// The block that a slot was last filled from. A broadcast operand often has the same one many times over.
typedef struct {
    const char *start;
    int64_t rows, columns;
} Packed;

INLINE void pack_block(const Stream *s, Packed *packed, char *slot, Packed wanted) {
    if (wanted.start != packed->start || wanted.columns != packed->columns || wanted.rows > packed->rows) {
        pack_plane(slot, wanted.start, s->size, wanted.rows, wanted.columns, s->row_step, s->column_step);
        *packed = wanted;
    }
}

static bool run_general(const PreparedOp *chain_op, char *out, const void *const *in, int64_t count, Worker *worker) {
    int size = dtype_size(chain_op->dtype), out_size = dtype_size(chain_op->chain_op.dtype);
    for (int64_t i = 0; i < count; i++) {
        Scalar operands[MAX_ARITY], result;
        for (int k = 0; k < chain_op->arity; k++)
            operands[k] = scalar_load(chain_op->dtype, (const char *)in[k] + i * size);
        if (!scalar_op_apply(chain_op->chain_op.op, chain_op->dtype, chain_op->chain_op.dtype, operands, &result,
                             worker->error ? NULL : &worker->error))
            return false;
        scalar_store(chain_op->chain_op.dtype, out + i * out_size, result);
    }
    return true;
}

static bool run_widened(const PreparedOp *chain_op, void *out, const void *const *in, int64_t count, Worker *worker) {
    float wide[MAX_ARITY][BLOCK];
    for (int k = 0; k < chain_op->arity; k++)
        chain_op->widen(wide[k], &in[k], count);
    const void *operands[] = {wide[0], wide[1], wide[2]};
    if (!chain_op->loop(chain_op->narrow ? wide[0] : out, operands, count))
        return false;
    if (chain_op->narrow && chain_op->dtype == DT_F16)
        trap_overflow(worker, wide[0], count);
    return !chain_op->narrow || chain_op->narrow(out, operands, count);
}

static bool run_chain_op(const ChainState *c, int i, char *const *slots, int64_t count, Worker *worker) {
    const PreparedOp *chain_op = &c->ops[i];
    const int *operands = chain_op->chain_op.operands;
    const void *in[] = {slots[operands[0]], slots[operands[1]], slots[operands[2]]};
    char *out = slots[c->input_count + i];
    if (chain_op->checked)
        trap_overflow(worker, in[0], count);
    bool done = chain_op->widen ? run_widened(chain_op, out, in, count, worker)
                                : chain_op->loop && chain_op->loop(out, in, count);
    return done || run_general(chain_op, out, in, count, worker);
}

static bool run_chain_ops(const ChainState *c, char *const *slots, int64_t count, Worker *worker) {
    for (int i = 0; i < c->op_count; i++) {
        const Shortcut *shortcut = &c->ops[i].shortcut;
        if (c->skipped >> i & 1 || (shortcut->run && shortcut->run(shortcut, slots, slots[c->input_count + i], count)))
            continue;
        for (uint32_t left = shortcut->members | 1U << i; left; left &= left - 1)
            if (!run_chain_op(c, __builtin_ctz(left), slots, count, worker))
                return false;
    }
    return true;
}

INLINE char *block_start(const ChainState *c, const Stream *s, char *base, const int64_t *index) {
    for (int axis = 0; axis < c->outer_rank; axis++)
        base += index[axis] * s->outer_steps[axis];
    return base + index[c->outer_rank] * c->block_rows * s->row_step +
           index[c->outer_rank + 1] * c->block_columns * s->column_step;
}

static void run_chain(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const ChainState *c = prepared->state;
    int last = c->input_count + c->op_count - 1;
    char *slots[MAX_SLOTS];
    for (int i = 0; i <= last; i++)
        slots[i] = (char *)worker->scratch + (size_t)i * SLOT_BYTES;
    Packed packed[MAX_CHAIN_INPUTS];
    for (int i = 0; i < c->input_count; i++) {
        packed[i] = (Packed){0};
        if (c->streams[i + 1].constant)
            pack_plane(slots[i], operands[i], c->streams[i + 1].size, 1, c->block_rows * c->block_columns, 0, 0);
    }

    Range range = range_of_part(c->block_count, prepared->parts, part);
    int64_t index[MAX_RANK];
    index_of(range.begin, c->blocks, c->outer_rank + 2, index);
    for (int64_t block = range.begin; block < range.end; block++, index_next(index, c->blocks, c->outer_rank + 2)) {
        int64_t rows = MIN(c->block_rows, c->rows - index[c->outer_rank] * c->block_rows);
        int64_t columns = MIN(c->block_columns, c->columns - index[c->outer_rank + 1] * c->block_columns);
        for (int i = 0; i < c->input_count; i++) {
            const Stream *s = &c->streams[i + 1];
            if (s->direct)
                slots[i] = block_start(c, s, operands[i], index);
            else if (!s->constant)
                pack_block(s, &packed[i], slots[i], (Packed){block_start(c, s, operands[i], index), rows, columns});
        }
        char *out = block_start(c, &c->streams[0], operands[c->input_count], index);
        slots[last] = c->streams[0].direct ? out : slots[last];
        if (!run_chain_ops(c, slots, rows * columns, worker))
            return;
        if (!c->streams[0].direct)
            unpack_plane(out, slots[last], c->streams[0].size, rows, columns, c->streams[0].row_step,
                         c->streams[0].column_step);
    }
}

// For an op with no loop of its own, looks for one over a type that holds the operands exactly. An integer of any size
// may pass through f32 to f16, which overflows long before f32 rounds.
static void find_widened_loop(PreparedOp *chain_op) {
    ScalarOp op = chain_op->chain_op.op;
    DType from = chain_op->dtype, to = chain_op->chain_op.dtype;
    DType wide = dtype_is_float(from) || dtype_is_float(to) ? DT_F32 : DT_I32;
    bool is_cast = scalar_op_is_cast(op), narrows = !is_cast && to == from;
    bool is_exact = dtype_size(from) <= 2 || (to == DT_F16 && !dtype_is_float(from));
    if (!is_exact || op == OP_BITCAST || (!is_cast && (from == DT_BF16 || from == DT_BOOL)))
        return;
    ScalarLoop *widen = find_scalar_loop(OP_CAST, from, wide), *loop = find_scalar_loop(op, wide, is_cast ? to : wide);
    ScalarLoop *narrow = narrows ? find_scalar_loop(OP_CAST, wide, to) : NULL;
    if (widen && loop && (narrow || !narrows)) {
        chain_op->widen = widen;
        chain_op->loop = loop;
        chain_op->narrow = narrow;
    }
}

// Returns a rough cost, in cycles for each element.
static double prepare_chain_ops(ChainState *c, const Chain *chain, const Kernel *kernel) {
    DType types[MAX_SLOTS];
    double cycles = 0;
    for (int i = 0; i < c->input_count; i++)
        types[i] = kernel->operands[i].type.dtype;
    for (int i = 0; i < chain->count; i++) {
        PreparedOp *chain_op = &c->ops[i];
        chain_op->chain_op = chain->ops[i];
        chain_op->arity = scalar_op_arity(chain_op->chain_op.op);
        for (int k = chain_op->arity; k < MAX_ARITY; k++)
            chain_op->chain_op.operands[k] = 0;
        chain_op->dtype = types[chain_op->chain_op.operands[chain_op->arity - 1]];
        types[c->input_count + i] = chain_op->chain_op.dtype;
        ScalarOp op = chain_op->chain_op.op;
        chain_op->checked = op == OP_CAST_CHECKED && chain_op->dtype == DT_F32 && chain_op->chain_op.dtype == DT_F16;
        chain_op->loop = find_scalar_loop(chain_op->checked ? OP_CAST : op, chain_op->dtype, chain_op->chain_op.dtype);
        if (!chain_op->loop)
            find_widened_loop(chain_op);
        cycles += !chain_op->loop ? 30 : chain_op->chain_op.op >= OP_SQRT && chain_op->chain_op.op <= OP_SILU ? 2 : 0.4;
    }
    return cycles;
}

static int64_t block_elements(const ChainState *c, const View *views) {
    enum { FEW_SLOTS = 6 }; // which fit the cache at twice the size, and so are interpreted half as often
    bool is_short = c->input_count + c->op_count <= FEW_SLOTS;
    int widest = 1;
    for (int i = 0; i <= c->input_count; i++) // even one that no op reads has a slot
        widest = MAX(widest, dtype_size(views[i].type.dtype));
    for (const PreparedOp *op = c->ops; op < c->ops + c->op_count; op++) {
        widest = MAX(widest, op->widen ? 4 : MAX(dtype_size(op->dtype), dtype_size(op->chain_op.dtype)));
        is_short &= !op->widen;
    }
    return BLOCK * (is_short && widest == 4 ? 8 : 4) / MIN(widest, 4);
}

// If an input lies transposed to the output, makes rows of the axis along which it is contiguous.
static bool face_transposed_input(View *views, int count) {
    int rank = views[0].type.rank;
    for (int i = 1; i < count; i++)
        for (int axis = 0; axis < rank - 1 && views[i].strides[rank - 1] > 1; axis++)
            if (views[i].strides[axis] == 1) {
                Dims order = dims_moved_last(dims_moved_last(dims_iota(rank), axis), rank - 1);
                for (int k = 0; k < count; k++)
                    views[k] = view_transposed(&views[k], order);
                return true;
            }
    return false;
}

static void prepare_streams(ChainState *c, View *views) {
    enum { TRANSPOSED_ROWS = 16 };
    views_simplify(views, c->input_count + 1);
    int64_t fewest_rows = face_transposed_input(views, c->input_count + 1) ? TRANSPOSED_ROWS : 1;
    int64_t elements = block_elements(c, views);
    int rank = views[0].type.rank;
    c->outer_rank = MAX(rank - 2, 0);
    c->columns = views[0].type.dims[rank - 1];
    c->rows = rank > 1 ? views[0].type.dims[rank - 2] : 1;
    int64_t whole_rows = elements / c->columns; // which let the operands that are not transposed stay where they lie
    int64_t together = 4;                       // rows that are transposed at once: more, of narrow elements
    for (int i = 1; i <= c->input_count; i++)
        if (views[i].strides[rank - 1] > 1)
            together = MAX(together, TRANSPOSED_ROWS / dtype_size(views[i].type.dtype));
    if (fewest_rows > 1 && whole_rows >= together)
        fewest_rows = whole_rows = whole_rows / together * together;
    c->block_rows = MIN(MAX(whole_rows, fewest_rows), c->rows);
    c->block_columns = MIN(c->columns, elements / c->block_rows);
    memcpy(c->blocks, views[0].type.dims, c->outer_rank * sizeof(int64_t));
    c->blocks[c->outer_rank] = ceil_div(c->rows, c->block_rows);
    c->blocks[c->outer_rank + 1] = ceil_div(c->columns, c->block_columns);
    c->block_count = 1;
    for (int axis = 0; axis < c->outer_rank + 2; axis++)
        c->block_count *= c->blocks[axis];
    for (int i = 0; i <= c->input_count; i++) {
        Stream *s = &c->streams[i];
        s->size = dtype_size(views[i].type.dtype);
        s->column_step = views[i].strides[rank - 1] * s->size;
        s->row_step = rank > 1 ? views[i].strides[rank - 2] * s->size : 0;
        s->direct = is_contiguous(&views[i], -1) &&
                    (c->block_rows == 1 || (c->block_columns == c->columns && s->row_step == c->columns * s->size));
        s->constant = !s->direct && s->column_step == 0 && s->row_step == 0;
        for (int axis = 0; axis < c->outer_rank; axis++) {
            s->outer_steps[axis] = views[i].strides[axis] * s->size;
            s->constant &= s->outer_steps[axis] == 0;
        }
    }
}

// Last first, so that no op belongs to two.
static void prepare_shortcuts(ChainState *c, const Chain *chain, const Kernel *kernel) {
    DType types[MAX_CHAIN_INPUTS];
    uint32_t numbers = 0;
    for (int i = 0; i < c->input_count; i++) {
        types[i] = kernel->operands[i].type.dtype;
        numbers |= (uint32_t)c->streams[i + 1].constant << i;
    }
    for (int i = chain->count - 1; i >= 0; i--)
        if (!(c->skipped >> i & 1)) {
            c->ops[i].shortcut = find_shortcut(chain, i, c->input_count, types, numbers);
            c->skipped |= c->ops[i].shortcut.members;
        }
}

static bool prepare_for(const Chain *chain, const Kernel *kernel, int threads, PreparedKernel *prepared) {
    int inputs = kernel->op.input_count;
    View views[MAX_CHAIN_INPUTS + 1];
    for (int i = 0; i <= inputs; i++) {
        views[i] = kernel->operands[i ? i - 1 : inputs];
        if (dtype_size(views[i].type.dtype) > 8)
            return false;
    }
    ChainState *c = g_malloc0(sizeof *c + (inputs + 1) * sizeof(Stream));
    c->input_count = inputs;
    c->op_count = chain->count;
    double cycles = prepare_chain_ops(c, chain, kernel) * (double)type_count(&views[0].type);
    prepare_streams(c, views);
    prepare_shortcuts(c, chain, kernel);
    prepared->state = c;
    prepared->run = run_chain;
    prepared->parts = parts_for(c->block_count, cycles, threads);
    prepared->scratch_bytes = (size_t)(inputs + chain->count) * SLOT_BYTES;
    return true;
}

static bool prepare_chain(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    Chain chain;
    if (!chain_decode(kernel->op.attrs, &chain, NULL))
        return false;
    if (chain.count == 1 && chain.ops[0].op == OP_COPY && kernel->op.input_count == 1)
        return prepare_copy(kernel, threads, prepared);
    return prepare_for(&chain, kernel, threads, prepared);
}

static bool prepare_map(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    ScalarOp op = ((const MapAttrs *)kernel->op.attrs)->op;
    Chain chain = {1, {{op, kernel_result(kernel)->type.dtype, {0, 1, 2}}}};
    return op == OP_COPY ? prepare_copy(kernel, threads, prepared) : prepare_for(&chain, kernel, threads, prepared);
}

const Codelet ISA(chain_codelet) = {"chain", &chain_primitive, prepare_chain};
const Codelet ISA(map_codelet) = {"map", &map_primitive, prepare_map};
