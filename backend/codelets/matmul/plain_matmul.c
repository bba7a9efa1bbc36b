// Matmuls of float64 and of 32- and 64-bit integers, which are not lowered to gemm, and so come with any strides. A
// strip of the right operand is packed, and microtiles run down it. Each sum takes its terms in order, and waits in the
// result between blocks of the depth. Vectors are carried as their bits, and integers as unsigned ones, which wrap.
#include "backend/codelets/codelets.h"
#include "ir/ops.h"

enum { ROWS = 6, VECTORS = 2, STRIP_BYTES = VECTORS * sizeof(Vec), DEPTH = 256, BAND = 16 * ROWS, SHALLOW = 8 };

typedef enum { DOUBLES, INTS, LONGS } Arithmetic;
typedef double DoubleVec __attribute__((vector_size(sizeof(Vec))));
typedef uint64_t LongVec __attribute__((vector_size(sizeof(Vec))));

typedef struct {
    char *data;
    int64_t row_step, column_step; // in bytes
} Matrix;

typedef struct {
    MatmulSplit split;
    int64_t depth;
    bool by_dots;
} PlainMatmul;

INLINE int size_of(Arithmetic kind) {
    return kind == INTS ? 4 : 8;
}

INLINE Matrix from_element(Matrix m, int64_t row, int64_t column) {
    m.data += row * m.row_step + column * m.column_step;
    return m;
}

INLINE Vec repeated(Arithmetic kind, const char *number) {
    if (kind == INTS)
        return splat_bits(number);
    uint64_t bits;
    memcpy(&bits, number, sizeof bits);
    return (Vec)(bits + (LongVec){0});
}

INLINE Vec add_product(Arithmetic kind, Vec a, Vec b, Vec sum) {
    if (kind == INTS)
        return (Vec)((UVec)a * (UVec)b + (UVec)sum);
    if (kind == LONGS)
        return (Vec)((LongVec)a * (LongVec)b + (LongVec)sum);
#if defined(__FMA__)
    __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b)); // see `accumulate`
    return sum;
#else
    return (Vec)((DoubleVec)a * (DoubleVec)b + (DoubleVec)sum);
#endif
}

INLINE void copy_matrix(Matrix to, Matrix from, int64_t rows, int64_t columns, int size) {
    bool whole_rows = to.column_step == size && from.column_step == size && columns * size == STRIP_BYTES;
    for (int64_t row = 0; row < rows; row++)
        if (whole_rows)
            memcpy(from_element(to, row, 0).data, from_element(from, row, 0).data, STRIP_BYTES);
        else
            for (int64_t i = 0; i < columns; i++)
                memcpy(from_element(to, row, i).data, from_element(from, row, i).data, size);
}

// y = a b, or y += a b, where the rows of b and y are whole strips.
INLINE void microtile(Arithmetic kind, int rows, Matrix a, Matrix b, Matrix y, int64_t depth, bool adds) {
    Vec sums[ROWS][VECTORS];
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] =
        adds ? load((float *)from_element(y, r, 0).data + v * LANES) : splat(0);
    for (; depth > 0; depth--, a.data += a.column_step, b.data += b.row_step) {
        Vec right[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) right[v] = load((float *)b.data + v * LANES);
        UNROLL for (int r = 0; r < rows; r++) {
            Vec left = repeated(kind, a.data + r * a.row_step);
            UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] = add_product(kind, left, right[v], sums[r][v]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < VECTORS; v++)
        store((float *)from_element(y, r, 0).data + v * LANES, sums[r][v]);
}

INLINE void multiply_strip(Arithmetic kind, Matrix a, Matrix b, Matrix y, int64_t rows, int64_t columns, int64_t depth,
                           bool adds) {
    int size = size_of(kind);
    bool direct = y.column_step == size && columns * size == STRIP_BYTES;
    char spare[ROWS * STRIP_BYTES];
    if (!direct)
        memset(spare, 0, sizeof spare);
    for (int64_t row = 0, count; row < rows; row += count) {
        count = rows - row >= ROWS ? ROWS : rows - row >= 2 ? 2 : 1;
        Matrix left = from_element(a, row, 0), result = from_element(y, row, 0);
        Matrix sums = direct ? result : (Matrix){spare, STRIP_BYTES, size};
        if (!direct && adds)
            copy_matrix(sums, result, count, columns, size);
        if (count == ROWS)
            microtile(kind, ROWS, left, b, sums, depth, adds);
        else if (count == 2)
            microtile(kind, 2, left, b, sums, depth, adds);
        else
            microtile(kind, 1, left, b, sums, depth, adds);
        if (!direct)
            copy_matrix(result, sums, count, columns, size);
    }
}

// Under a few rows, b is read where it lies, in blocks so shallow that its memory is read almost in sequence.
INLINE void multiply_by_strips(Arithmetic kind, Matrix a, Matrix b, Matrix y, int64_t rows, int64_t columns,
                               int64_t depth, char *scratch) {
    int size = size_of(kind);
    bool packs = rows > ROWS || b.column_step != size;
    int64_t width = STRIP_BYTES / size, block = packs ? DEPTH : SHALLOW;
    int64_t band = round_up(ceil_div(rows, ceil_div(rows, BAND)), ROWS);
    for (int64_t k = 0; k < depth; k += block)
        for (int64_t top = 0; top < rows; top += band)
            for (int64_t left = 0; left < columns; left += width) {
                int64_t terms = MIN(block, depth - k), count = MIN(width, columns - left);
                Matrix strip = from_element(b, k, left), packed = {scratch, STRIP_BYTES, size};
                if (count < width)
                    memset(scratch, 0, terms * STRIP_BYTES);
                if (packs || count < width) {
                    copy_matrix(packed, strip, terms, count, size);
                    strip = packed;
                }
                multiply_strip(kind, from_element(a, top, k), strip, from_element(y, top, left), MIN(band, rows - top),
                               count, terms, k > 0);
            }
}

// Both operands are contiguous along the depth. Here each lane has a sum of its own.
INLINE void dot(Arithmetic kind, const float *a, const float *b, char *y, int64_t depth) {
    int64_t words = depth * size_of(kind) / 4, i = 0;
    Vec sums[2] = {0};
    for (; i + 2 * LANES <= words; i += 2 * LANES)
        UNROLL for (int v = 0; v < 2; v++) sums[v] =
            add_product(kind, load(a + i + v * LANES), load(b + i + v * LANES), sums[v]);
    for (; i < words; i += LANES)
        sums[0] = add_product(kind, load_some(a + i, words - i), load_some(b + i, words - i), sums[0]);
    Vec one = kind == DOUBLES ? repeated(kind, (char *)&(double){1})
              : kind == LONGS ? repeated(kind, (char *)&(uint64_t){1})
                              : repeated(kind, (char *)&(uint32_t){1});
    Vec total = add_product(kind, one, sums[0], sums[1]);
    UNROLL for (int distance = LANES / 2; distance >= size_of(kind) / 4; distance /= 2) total =
        add_product(kind, one, swap_lanes(total, distance), total);
    memcpy(y, &total, size_of(kind));
}

INLINE void multiply_part(Arithmetic kind, const PreparedKernel *prepared, char *const *operands, int part,
                          char *scratch) {
    const PlainMatmul *s = prepared->state;
    const View *views = prepared->kernel->operands;
    MatmulPart p = matmul_part(&s->split, part);
    int64_t size = size_of(kind), rows = p.rows.end - p.rows.begin, columns = p.columns.end - p.columns.begin;
    int last = views->type.rank - 1;
    for (int64_t batch = p.batch.begin; batch < p.batch.end && rows > 0; batch++) {
        int64_t index[MAX_RANK] = {0};
        index_of(batch, views[2].type.dims, last - 1, index);
        Matrix m[3];
        for (int i = 0; i < 3; i++)
            m[i] = (Matrix){operands[i] + view_offset(&views[i], index) * size, views[i].strides[last - 1] * size,
                            views[i].strides[last] * size};
        Matrix a = from_element(m[0], p.rows.begin, 0), b = from_element(m[1], 0, p.columns.begin);
        Matrix y = from_element(m[2], p.rows.begin, p.columns.begin);
        if (!s->by_dots)
            multiply_by_strips(kind, a, b, y, rows, columns, s->depth, scratch);
        for (int64_t row = 0; s->by_dots && row < rows; row++)
            for (int64_t i = 0; i < columns; i++)
                dot(kind, (float *)from_element(a, row, 0).data, (float *)from_element(b, 0, i).data,
                    from_element(y, row, i).data, s->depth);
    }
}

static void run_plain_matmul(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    DType dtype = prepared->kernel->operands[0].type.dtype;
    if (dtype == DT_F64)
        multiply_part(DOUBLES, prepared, operands, part, worker->scratch);
    else if (dtype_size(dtype) == 4)
        multiply_part(INTS, prepared, operands, part, worker->scratch);
    else
        multiply_part(LONGS, prepared, operands, part, worker->scratch);
}

static bool prepare_plain_matmul(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const View *a = &kernel->operands[0], *b = a + 1, *y = a + 2;
    DType dtype = a->type.dtype;
    bool handled = dtype == DT_F64 || ((dtype_kind(dtype) & KIND_INTEGER) && dtype_size(dtype) >= 4);
    if (!handled || y->type.dtype != dtype || type_count(&a->type) == 0)
        return false;
    int last = y->type.rank - 1;
    int64_t rows = y->type.dims[last - 1], columns = y->type.dims[last];
    PlainMatmul s = {{type_count(&y->type) / (rows * columns), rows, columns, ROWS, STRIP_BYTES / dtype_size(dtype)},
                     a->type.dims[last],
                     MIN(rows, columns) <= 2 && is_contiguous(a, -1) && is_contiguous(b, -2)};
    prepared->parts = split_matmul(&s.split, s.depth, threads);
    prepared->scratch_bytes = (size_t)DEPTH * STRIP_BYTES;
    prepared->state = g_memdup2(&s, sizeof s);
    prepared->run = run_plain_matmul;
    return true;
}

const Codelet ISA(plain_matmul_codelet) = {"plain_matmul", &matmul_primitive, prepare_plain_matmul};
