// Every rearrangement here is a number of riffles, as of a deck of cards, over a few registers of 16 bytes. A riffle of
// N elements takes the one at p to 2 p mod (N - 1), so log2(n) of them turn n rows of N / n into N / n rows of n.
#include "backend/codelets/elementwise/plane_copy.h"

#include <glib.h>
#include <stdbool.h>

enum { PIECE = 16, MOST_PIECES = 16, FEW = 4 };

typedef uint8_t Piece __attribute__((vector_size(PIECE)));
typedef uint16_t Shorts __attribute__((vector_size(PIECE)));
typedef uint32_t Words __attribute__((vector_size(PIECE)));
typedef uint64_t Longs __attribute__((vector_size(PIECE)));
typedef uint64_t LongVec __attribute__((vector_size(sizeof(Vec))));

// Element i of the result is element f(i, n, half) of a and b together, each of which has n.
#define TWO(f, i, n, half) f(i, n, half), f((i) + 1, n, half)
#define FOUR(f, i, n, half) TWO(f, i, n, half), TWO(f, (i) + 2, n, half)
#define EIGHT(f, i, n, half) FOUR(f, i, n, half), FOUR(f, (i) + 4, n, half)
#define PICK(f, size, a, b, half)                                                                   \
    ((size) == 1   ? __builtin_shufflevector(a, b, EIGHT(f, 0, 16, half), EIGHT(f, 8, 16, half))    \
     : (size) == 2 ? (Piece)__builtin_shufflevector((Shorts)(a), (Shorts)(b), EIGHT(f, 0, 8, half)) \
     : (size) == 4 ? (Piece)__builtin_shufflevector((Words)(a), (Words)(b), FOUR(f, 0, 4, half))    \
                   : (Piece)__builtin_shufflevector((Longs)(a), (Longs)(b), TWO(f, 0, 2, half)))
#define IN_TURNS(i, n, half) ((i) / 2 + (i) % 2 * (n) + (half) * (n) / 2)
#define EVERY_OTHER(i, n, half) (2 * (i) + (half))

// Riffles log2(factor) times, or undoes as many.
INLINE void riffle(int size, Piece *pieces, int count, int factor, bool undo) {
    UNROLL for (int round = 0; round < __builtin_ctz(factor); round++) {
        Piece old[MOST_PIECES];
        UNROLL for (int i = 0; i < count; i++) old[i] = pieces[i];
        UNROLL for (int i = 0; i < count / 2; i++) {
            int first = 2 * i, second = first + 1, far = count / 2 + i;
            if (undo) {
                pieces[i] = PICK(EVERY_OTHER, size, old[first], old[second], 0);
                pieces[far] = PICK(EVERY_OTHER, size, old[first], old[second], 1);
            } else {
                pieces[first] = PICK(IN_TURNS, size, old[i], old[far], 0);
                pieces[second] = PICK(IN_TURNS, size, old[i], old[far], 1);
            }
        }
    }
}

// Piece i lies in line i / each.
INLINE void load_pieces(Piece *pieces, int count, const char *from, int64_t line_step, int each) {
    UNROLL for (int i = 0; i < count; i++) memcpy(&pieces[i], from + i / each * line_step + i % each * PIECE, PIECE);
}

INLINE void store_pieces(const Piece *pieces, int count, char *to, int64_t line_step, int each) {
    UNROLL for (int i = 0; i < count; i++) memcpy(to + i / each * line_step + i % each * PIECE, &pieces[i], PIECE);
}

// The same riffles of 4-byte elements, within each piece of a whole vector.
#define IN_TURNS_BY_PIECE(i, n, half) ((i) / 4 * 4 + (i) % 4 / 2 + (i) % 2 * (n) + 2 * (half))
#if LANES == 16
#define EACH_LANE(f, half) EIGHT(f, 0, 16, half), EIGHT(f, 8, 16, half)
#elif LANES == 8
#define EACH_LANE(f, half) EIGHT(f, 0, 8, half)
#else
#define EACH_LANE(f, half) FOUR(f, 0, 4, half)
#endif

INLINE Vec pieces_apart(const char *from, int64_t step) {
#if defined(__AVX512F__)
    Vec v = _mm512_castps128_ps512(_mm_loadu_ps((const float *)from));
    v = _mm512_insertf32x4(v, _mm_loadu_ps((const float *)(from + step)), 1);
    v = _mm512_insertf32x4(v, _mm_loadu_ps((const float *)(from + 2 * step)), 2);
    return _mm512_insertf32x4(v, _mm_loadu_ps((const float *)(from + 3 * step)), 3);
#elif defined(__AVX2__)
    return _mm256_loadu2_m128((const float *)(from + step), (const float *)from);
#else
    Vec v;
    UNROLL for (int i = 0; i < LANES / 4; i++) memcpy((char *)&v + i * PIECE, from + i * step, PIECE);
    return v;
#endif
}

// Makes four rows of a whole vector each, from several squares side by side.
INLINE void transpose_words(char *to, int64_t to_row, const char *from, int64_t from_column) {
    Vec rows[4];
    UNROLL for (int i = 0; i < 4; i++) rows[i] = pieces_apart(from + i * from_column, 4 * from_column);
    UNROLL for (int round = 0; round < 2; round++) {
        Vec old[] = {rows[0], rows[1], rows[2], rows[3]};
        UNROLL for (int i = 0; i < 2; i++) {
            rows[2 * i] = __builtin_shufflevector(old[i], old[i + 2], EACH_LANE(IN_TURNS_BY_PIECE, 0));
            rows[2 * i + 1] = __builtin_shufflevector(old[i], old[i + 2], EACH_LANE(IN_TURNS_BY_PIECE, 1));
        }
    }
    UNROLL for (int i = 0; i < 4; i++) store((float *)(to + i * to_row), rows[i]);
}

// Strips of columns fill whole cache lines, and read few enough at once. Here and below, a last block that does not
// fit overlaps the one before it.
INLINE void transpose(int size, int width, Plane p, char *to, const char *from) {
    enum { BAND = 64, CROWDED = 512 }; // rows that lie a multiple of this apart compete for a few of the cache's sets
    int side = PIECE / size, strip = p.from_column % CROWDED == 0 ? 16 : 128;
    for (int64_t top = 0; top < p.rows; top += BAND)
        for (int64_t left = 0; left < p.columns; left += strip)
            for (int64_t down = top; down < MIN(top + BAND, p.rows); down += side)
                for (int64_t across = left; across < MIN(left + strip, p.columns); across += width) {
                    int64_t row = MIN(down, p.rows - side), column = MIN(across, p.columns - width);
                    if (width > side) {
                        transpose_words(to + row * p.to_row + column * size, p.to_row,
                                        from + column * p.from_column + row * size, p.from_column);
                        continue;
                    }
                    Piece pieces[MOST_PIECES];
                    load_pieces(pieces, side, from + column * p.from_column + row * size, p.from_column, 1);
                    riffle(size, pieces, side, side, false);
                    store_pieces(pieces, side, to + row * p.to_row + column * size, p.to_row, 1);
                }
}

// A riffle takes an even number of pieces.
INLINE int pieces_a_line(int64_t lines) {
    return 1 + (int)(lines % 2);
}

// Takes the elements of `lines` lines in turns, as planes become the channels of pixels.
INLINE void interleave(int size, int lines, int64_t length, char *to, const char *from, int64_t line_step) {
    int each = pieces_a_line(lines), block = each * PIECE / size;
    for (int64_t next = 0; next < length; next += block) {
        int64_t at = MIN(next, length - block) * size;
        Piece pieces[MOST_PIECES];
        load_pieces(pieces, lines * each, from + at, line_step, each);
        riffle(size, pieces, lines * each, each == 1 ? lines : block, each == 2);
        store_pieces(pieces, lines * each, to + at * lines, PIECE, 1);
    }
}

// The reverse. Only the first `kept` lines are stored.
INLINE void deinterleave(int size, int lines, int kept, int64_t length, char *to, int64_t line_step, const char *from) {
    int each = pieces_a_line(lines), block = each * PIECE / size;
    for (int64_t next = 0; next < length; next += block) {
        int64_t at = MIN(next, length - block) * size;
        Piece pieces[MOST_PIECES];
        load_pieces(pieces, lines * each, from + at * lines, PIECE, 1);
        riffle(size, pieces, lines * each, each == 1 ? lines : block, each == 1);
        store_pieces(pieces, kept * each, to + at, line_step, each);
    }
}

INLINE void fill(int size, Plane p, char *to, const char *from) {
    int64_t bytes = p.columns * size, last = bytes - (int64_t)sizeof(Vec);
    for (int64_t row = 0; row < p.rows; row++, to += p.to_row, from += p.from_row) {
        uint64_t bits = 0;
        memcpy(&bits, from, size);
        LongVec repeated = bits * (UINT64_MAX / (UINT64_MAX >> (64 - 8 * size))) + (LongVec){0};
        if (last < 0 && p.to_row == bytes && (p.rows - row) * bytes >= (int64_t)sizeof(Vec)) {
            memcpy(to, &repeated, sizeof(Vec)); // what lies beyond the row is written again by the next
            continue;
        }
        if (last < 0) {
            memcpy(to, &repeated, bytes);
            continue;
        }
        for (int64_t i = 0; i < last; i += sizeof(Vec))
            memcpy(to + i, &repeated, sizeof(Vec));
        memcpy(to + last, &repeated, sizeof(Vec));
    }
}

INLINE void copy_line(int size, int64_t count, char *restrict to, int64_t to_step, const char *restrict from,
                      int64_t from_step) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * from_step, size);
}

INLINE Plane turned(Plane p) {
    return (Plane){p.size, p.columns, p.rows, p.to_column, p.to_row, p.from_column, p.from_row};
}

// In bands, within which the cache lines that one row leaves half used are still there for the next.
INLINE void copy_elements(int size, Plane p, char *to, const char *from) {
    enum { BAND = 256, SHORT = 8 };
    p = p.columns < SHORT && p.rows > p.columns ? turned(p) : p;
    for (int64_t left = 0; left < p.columns; left += BAND)
        for (int64_t row = 0; row < p.rows; row++)
            copy_line(size, MIN(BAND, p.columns - left), to + row * p.to_row + left * p.to_column, p.to_column,
                      from + row * p.from_row + left * p.from_column, p.from_column);
}

INLINE bool regroups(int size, int64_t lines, int64_t length, int64_t pitch) {
    return lines >= 2 && lines <= FEW && pitch == lines * size && length * size >= pieces_a_line(lines) * PIECE;
}

// For a target whose rows are contiguous. Returns false if there is nothing better than moving one element at a time.
INLINE bool copy_into_rows(int size, Plane p, char *to, const char *from) {
    if (p.from_column == size) {
        for (int64_t row = 0; row < p.rows; row++)
            copy_bytes(to + row * p.to_row, from + row * p.from_row, p.columns * size);
    } else if (p.from_row == size && regroups(size, p.columns, p.rows, p.to_row)) {
        UNROLL for (int lines = 2; lines <= FEW; lines++) if (lines == p.columns)
            interleave(size, lines, p.rows, to, from, p.from_column);
    } else if (p.from_column == 0) {
        fill(size, p, to, from);
    } else if (p.from_row == size && regroups(size, p.rows, p.columns, p.from_column)) {
        UNROLL for (int lines = 2; lines <= FEW; lines++) if (lines == p.rows)
            deinterleave(size, lines, lines, p.columns, to, p.to_row, from);
    } else if (p.from_row == size && MIN(p.rows, p.columns) * size >= PIECE) {
        if (size == 4 && p.columns >= LANES)
            transpose(size, LANES, p, to, from);
        else
            transpose(size, PIECE / size, p, to, from);
    } else if (regroups(size, 2, p.columns - 1, p.from_column)) {
        int64_t last = p.columns - 1; // whose neighbour may not exist
        for (int64_t row = 0; row < p.rows; row++, to += p.to_row, from += p.from_row) {
            deinterleave(size, 2, 1, last, to, 0, from);
            memcpy(to + last * size, from + 2 * last * size, size);
        }
    } else if (p.from_column == -size) {
        for (int64_t row = 0; row < p.rows; row++)
            copy_line(size, p.columns, to + row * p.to_row, size, from + row * p.from_row, -size);
    } else {
        return false;
    }
    return true;
}

#define COPY_OF_SIZE(bytes)                                                  \
    static void copy_##bytes(const Plane *p, char *to, const char *from) {   \
        if (p->to_column != (bytes) || !copy_into_rows(bytes, *p, to, from)) \
            copy_elements(bytes, *p, to, from);                              \
    }

COPY_OF_SIZE(1)
COPY_OF_SIZE(2)
COPY_OF_SIZE(4)
COPY_OF_SIZE(8)

void copy_plane(const Plane *plane, char *to, const char *from) {
    static void (*const copies[])(const Plane *, char *,
                                  const char *) = {[1] = copy_1, copy_2, [4] = copy_4, [8] = copy_8};
    Plane p =
        (plane->to_column != plane->size || plane->columns == 1) && plane->to_row == plane->size && plane->rows > 1
            ? turned(*plane)
            : *plane;
    if (p.from_row == -p.size) { // the same rows, from the last
        to += (p.rows - 1) * p.to_row;
        from += (p.rows - 1) * p.from_row;
        p.to_row = -p.to_row;
        p.from_row = p.size;
    }
    copies[p.size](&p, to, from);
}
