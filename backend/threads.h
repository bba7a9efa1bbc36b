// A persistent pool of threads. Between jobs they spin briefly, and then sleep.
#pragma once

#include "ir/support/error.h"

#include <stdint.h>
#include <time.h>

typedef struct ThreadPool ThreadPool;

// The calling thread is one of `threads`; 0 means the cores that the process may use.
ThreadPool *thread_pool_new(int threads, GError **error);
void thread_pool_free(ThreadPool *pool);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ThreadPool, thread_pool_free)
int thread_pool_size(const ThreadPool *pool);

// Calls `work` once for each part, and returns when all are done. `thread` is below thread_pool_size. Each thread
// starts on its own contiguous share of the parts and then takes from the others'. One caller at a time. Without a
// pool, the caller does all the work.
void thread_pool_run(ThreadPool *pool, int parts, void (*work)(void *data, int part, int thread), void *data);

// ---- The monotonic clock. GLib's counts whole microseconds, which is too coarse for a short step.

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
