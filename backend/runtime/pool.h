// A persistent pool of threads. Between jobs they spin briefly, and then sleep.
#pragma once

#include "ir/error.h"

#include <stdint.h>

typedef struct Pool Pool;

// The calling thread is one of `threads`; 0 means the cores that the process may use.
Pool *pool_new(int threads, GError **error);
void pool_free(Pool *pool);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pool, pool_free)
int pool_threads(const Pool *pool);

// Calls `work` once for each part, and returns when all are done. `thread` is below pool_threads. Each thread starts
// on its own contiguous share of the parts and then takes from the others'. One caller at a time.
// Without a pool, the caller does all the work.
void pool_run(Pool *pool, int parts, void (*work)(void *data, int part, int thread), void *data);
