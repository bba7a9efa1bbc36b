// Looks bytes up in a table of 256, which stays in registers where the instruction set can index those.
#include "backend/codelets/integer/bytes.h"
#include "ir/ops/integer.h"

enum { PIECE = 4096 }; // of a row: the unit that is shared between threads

typedef struct {
    View views[2]; // y and x, simplified
    Type pieces;
} LookupState;

// Returns how many it did.
static int64_t look_up_vectors(G_GNUC_UNUSED uint8_t *y, G_GNUC_UNUSED const uint8_t *x,
                               G_GNUC_UNUSED const uint8_t *table, G_GNUC_UNUSED int64_t count) {
    int64_t i = 0;
#if defined(__AVX512F__)
    for (; __builtin_cpu_supports("avx512vbmi") && i < count; i += VECTOR_BYTES) {
        Bytes index = load_some_bytes(x + i, count - i), halves[2];
        UNROLL for (int h = 0; h < 2; h++) {
            halves[h] = load_bytes(table + 128 * h);
            __asm__("vpermt2b %2, %1, %0" : "+v"(halves[h]) : "v"(index), "v"(load_bytes(table + 128 * h + 64)));
        }
        Native found = _mm512_mask_mov_epi8((Native)halves[0], _mm512_movepi8_mask((Native)index), (Native)halves[1]);
        store_some_bytes(y + i, (Bytes)found, count - i);
    }
#elif defined(__AVX2__)
    // A shuffle indexes 16 entries, and gives zero for a negative index. So each row of a half of the table is XORed
    // with the row before, and an index collects the rows up to its own.
    enum { ROW = 16, ROWS = TABLE_SIZE / 2 / ROW };
    Native changes[2][ROWS];
    for (int half = 0; half < 2; half++) {
        Native last = {0};
        UNROLL for (int row = 0; row < ROWS; row++, table += ROW) {
            Native entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
            changes[half][row] = entries ^ last;
            last = entries;
        }
    }
    for (; i + VECTOR_BYTES <= count; i += VECTOR_BYTES) {
        Bytes given = load_bytes(x + i), index = given & INT8_MAX;
        Native found[2] = {0};
        UNROLL for (int row = 0; row < ROWS; row++, index -= ROW) UNROLL for (int half = 0; half < 2; half++) {
            found[half] ^= _mm256_shuffle_epi8(changes[half][row], (Native)index);
            __asm__ volatile("" : "+v"(found[half])); // in this order, which needs few registers
        }
        store_bytes(y + i, (Bytes)_mm256_blendv_epi8(found[0], found[1], (Native)given));
    }
#elif defined(USE_NEON)
    for (; i + VECTOR_BYTES <= count; i += VECTOR_BYTES) {
        Bytes index = load_bytes(x + i), found = {0};
        UNROLL for (int first = 0; first < TABLE_SIZE; first += 64) found =
            vqtbx4q_u8(found, vld1q_u8_x4(table + first), index - (uint8_t)first);
        store_bytes(y + i, found);
    }
#endif
    return i;
}

static void run_lookup(const PreparedKernel *prepared, char *const *operands, int part, G_GNUC_UNUSED Worker *worker) {
    const LookupState *s = prepared->state;
    const uint8_t *table = (const uint8_t *)operands[1];
    int last = s->pieces.rank - 1;
    int64_t piece[MAX_RANK], y_step = s->views[0].strides[last], x_step = s->views[1].strides[last];
    Range range = range_of_part(type_count(&s->pieces), prepared->parts, part);
    index_of(range.begin, s->pieces.dims, s->pieces.rank, piece);
    for (int64_t n = range.begin; n < range.end; n++, index_next(piece, s->pieces.dims, s->pieces.rank)) {
        uint8_t *y = (uint8_t *)operands[2] + view_offset(&s->views[0], piece) + piece[last] * (PIECE - 1) * y_step;
        const uint8_t *x =
            (uint8_t *)operands[0] + view_offset(&s->views[1], piece) + piece[last] * (PIECE - 1) * x_step;
        int64_t count = MIN(PIECE, s->views[0].type.dims[last] - piece[last] * PIECE);
        for (int64_t i = x_step == 1 && y_step == 1 ? look_up_vectors(y, x, table, count) : 0; i < count; i++)
            y[i * y_step] = table[x[i * x_step]];
    }
}

static bool prepare_lookup(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    if (!is_contiguous(&kernel->operands[1], 0))
        return false;
    LookupState s = {{*kernel_result(kernel), kernel->operands[0]}};
    views_simplify(s.views, 2);
    s.pieces = s.views[0].type;
    s.pieces.dims[s.pieces.rank - 1] = ceil_div(s.pieces.dims[s.pieces.rank - 1], PIECE);
    prepared->parts = parts_for(type_count(&s.pieces), (double)type_count(&s.views[0].type) / 4, threads);
    prepared->state = g_memdup2(&s, sizeof s);
    prepared->run = run_lookup;
    return true;
}

const Codelet ISA(lookup_codelet) = {"lookup", &lookup_primitive, prepare_lookup};
