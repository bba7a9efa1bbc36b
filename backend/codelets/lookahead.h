// Prefetches some runs of memory a few lines at a time, from within a loop that computes. It goes through them in
// order, because memory serves one stream faster than several.
#pragma once

#include "backend/codelets/vector.h"
#include "ir/tensor/type.h"

typedef struct {
    intptr_t at, end;          // of this run
    int64_t run, stride, step; // in bytes
} Lookahead;

// Covers `count` runs of `bytes`, which start `stride` apart, in so many `turns`. Further turns go on in the same way.
INLINE Lookahead lookahead(const void *first, int64_t bytes, int64_t count, int64_t stride, int64_t turns) {
    enum { LONGEST_STEP = 2048 };
    int64_t step = first ? MIN(ceil_div(count * bytes, MAX(turns, 1)), LONGEST_STEP) : 0;
    return (Lookahead){(intptr_t)first, (intptr_t)first + bytes, bytes, stride, step};
}

INLINE void look_ahead(Lookahead *ahead) {
    intptr_t line = ahead->at;
    for (ahead->at += ahead->step; line < ahead->at; line += 64)
        __builtin_prefetch((const void *)line, 0, 2); // NOLINT(performance-no-int-to-ptr)
    if (__builtin_expect(ahead->at >= ahead->end, 0)) {
        ahead->end += ahead->stride;
        ahead->at = ahead->end - ahead->run;
    }
}
