// Moves numbers between the lanes of a square of LANES vectors.
#pragma once

#include "backend/codelets/vector.h"

// Lane i of vector j becomes lane j of vector i. Each round interleaves a vector with the one half a square further on.
INLINE void transpose_square(Vec *square) {
#if LANES == 16
#define INTERLEAVED(n)                                                                                            \
    (n), (n) + 16, (n) + 1, (n) + 17, (n) + 2, (n) + 18, (n) + 3, (n) + 19, (n) + 4, (n) + 20, (n) + 5, (n) + 21, \
        (n) + 6, (n) + 22, (n) + 7, (n) + 23
#elif LANES == 8
#define INTERLEAVED(n) (n), (n) + 8, (n) + 1, (n) + 9, (n) + 2, (n) + 10, (n) + 3, (n) + 11
#else
#define INTERLEAVED(n) (n), (n) + 4, (n) + 1, (n) + 5
#endif
    UNROLL for (int round = 1; round < LANES; round *= 2) {
        Vec next[LANES];
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            next[2 * i] = __builtin_shufflevector(square[i], square[i + LANES / 2], INTERLEAVED(0));
            next[2 * i + 1] = __builtin_shufflevector(square[i], square[i + LANES / 2], INTERLEAVED(LANES / 2));
        }
        UNROLL for (int i = 0; i < LANES; i++) square[i] = next[i];
    }
#undef INTERLEAVED
}

// Lane i of the result is the sum of vector i's lanes. It spoils the square.
INLINE Vec sums_of_lanes(Vec *square) {
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
        IVec upper = (lane_numbers() & distance) != 0;
        UNROLL for (int i = 0; i < distance; i++) {
            Vec low = square[i], high = square[i + distance];
            square[i] = choose(upper, high, low) + swap_lanes(choose(upper, low, high), distance);
        }
    }
    return square[0];
}
