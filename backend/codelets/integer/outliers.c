// AVX2 multiplies bytes fastest with an instruction that adds two products in 16 bits, and saturates. It cannot,
// whatever the weights, if the two bytes of x add up to 256 at most. If four do, two of its results can be added in 16
// bits too.
//
// Most activations lie near their zero point, since a quantiser's range is set by the rare ones that do not. So an
// offset is taken from every byte, and the few that are then negative or too large are replaced by zeros and listed.
// The microkernel adds their products one at a time. The sums are exact, and only the time depends on the data.
#include "backend/codelets/integer/byte_conv.h"

enum { LARGEST_SUM = 256, EARLY_OUTLIERS = 8 };

// How far the zero point stays above the offset: more leaves fewer bytes negative, and more sums too large.
enum { QUAD_MARGIN = 75, OCTET_MARGIN = 46 };

typedef uint16_t Pairs __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t Octets __attribute__((vector_size(VECTOR_BYTES)));

typedef struct {
    const WindowMap *map;
    const Narrowing *narrowing;
    int64_t count;
} Search;

// A bit for each byte of a mask.
INLINE uint64_t set_bytes(Bytes mask) {
#if LANES == 8
    return (uint32_t)_mm256_movemask_epi8((Native)mask);
#else
    uint64_t bits = 0;
    for (int i = 0; i < VECTOR_BYTES; i++)
        bits |= (uint64_t)(mask[i] & 1) << i;
    return bits;
#endif
}

// Gives the staged byte at `at` to every row whose window holds it.
static void list_outlier(Search *s, uint32_t at, int value) {
    const WindowMap *map = s->map;
    const Narrowing *n = s->narrowing;
    uint32_t pixel = at / map->channels, channel = at % map->channels;
    uint16_t *firsts = n->firsts + channel / map->group_channels * n->rows;
    channel %= map->group_channels;
    for (const WindowTap *tap = map->taps; tap < map->taps + map->tap_count && s->count < MOST_OUTLIERS; tap++) {
        uint32_t row = pixel < tap->pixel ? UINT32_MAX : (uint32_t)map->row_at[pixel - tap->pixel];
        if (row >= n->rows)
            continue;
        uint32_t weight = tap->first_weight + channel;
        n->outliers[++s->count] = (Outlier){
            1U << 8 * (weight % QUAD), {(int16_t)value, (int16_t)value}, weight / QUAD * PANEL_ROW_BYTES, firsts[row]};
        firsts[row] = (uint16_t)s->count;
    }
}

// Takes the largest of the bytes that share a sum with the pair at `at`, until that sum is small enough.
static void thin_out(Search *s, uint32_t at) {
    uint8_t *x = s->narrowing->to;
    bool octets = s->narrowing->octets;
    for (uint32_t other = octets ? at ^ QUAD : at;
         x[at] + x[at + 1] + octets * (x[other] + x[other + 1]) > LARGEST_SUM;) {
        uint32_t own = at + (x[at + 1] > x[at]), others = other + (x[other + 1] > x[other]);
        uint32_t largest = x[others] > x[own] ? others : own;
        list_outlier(s, largest, x[largest]);
        x[largest] = 0;
    }
}

// False once they are too many, or have come for some time at a rate that would make them so.
static bool list_outliers(Search *s, int64_t first, uint64_t negative, uint64_t large) {
    const Narrowing *n = s->narrowing;
    for (; negative; negative &= negative - 1) {
        int64_t at = first + __builtin_ctzll(negative);
        if (at < n->bytes)
            list_outlier(s, (uint32_t)at, n->from[at] - n->offset);
    }
    for (large &= 0x5555555555555555; large; large &= large - 1)
        thin_out(s, (uint32_t)(first + __builtin_ctzll(large)));
    int64_t early = EARLY_OUTLIERS + n->affordable / 8;
    return s->count < MOST_OUTLIERS && s->count <= n->affordable &&
           (s->count - early) * n->bytes <= n->affordable * first;
}

INLINE bool search(Search *s, bool octets, bool has_offset) {
    const uint8_t *from = s->narrowing->from;
    uint8_t *to = s->narrowing->to;
    Bytes offset = (Bytes){0} + s->narrowing->offset;
    for (int64_t i = 0, bytes = s->narrowing->bytes; i < bytes; i += VECTOR_BYTES) {
        Bytes given = load_some_bytes(from + i, bytes - i), raised = has_offset ? larger_bytes(given, offset) : given;
        Bytes x = has_offset ? raised - offset : given, negative = (Bytes)(raised != given);
        store_bytes(to + i, x);
        Pairs sums = ((Pairs)x & UINT8_MAX) + ((Pairs)x >> 8);
        if (octets)
            sums += (Pairs)((Octets)sums >> 32);
        Bytes large = (Bytes)((Shorts)sums > LARGEST_SUM);
        if (__builtin_expect(set_bytes(negative | large) != 0, 0) &&
            !list_outliers(s, i, set_bytes(negative), set_bytes(large)))
            return false;
    }
    return true;
}

bool narrow_block(const WindowMap *map, uint8_t zero_point, Narrowing *n) {
    Search s = {map, n};
    n->offset = (uint8_t)MAX(zero_point - (n->octets ? OCTET_MARGIN : QUAD_MARGIN), 0);
    memset(n->firsts, 0, map->channels / map->group_channels * n->rows * sizeof *n->firsts);
    if (n->octets)
        return n->offset ? search(&s, true, true) : search(&s, true, false);
    return search(&s, false, true);
}

WindowMap *map_windows(const QuadLayout *layout, const Blocks *blocks, const int64_t *rows, const int64_t *steps) {
    int64_t channels = layout->groups * layout->channels, taps = layout->runs * layout->run_taps;
    WindowMap *map = g_malloc(sizeof *map + taps * sizeof(WindowTap) + blocks->staged_pixels * sizeof(int16_t));
    *map = (WindowMap){(uint32_t)channels, (uint32_t)layout->channels, taps, (int16_t *)(map->taps + taps)};
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t step = tap / layout->run_taps * layout->run_quads, along = tap % layout->run_taps;
        map->taps[tap] =
            (WindowTap){(uint32_t)(steps[step] / channels + along), (uint32_t)(step * QUAD + along * layout->channels)};
    }
    memset(map->row_at, -1, blocks->staged_pixels * sizeof(int16_t));
    for (int64_t row = 0; row < blocks->pixels; row++)
        map->row_at[rows[row] / channels] = (int16_t)row;
    return map;
}
