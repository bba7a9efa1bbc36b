// A job is over when its parts are done, not when every thread has checked in. So a thread that the system has
// descheduled holds nobody up unless it is in the middle of a part, and more threads than cores cost little.
#include "backend/threads.h"

#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>

enum {
    MAX_THREADS = 1024,
    SPINS_PER_YIELD = 256,
    SPIN_MICROSECONDS = 2000, // longer than the gap between steps, and between runs of a busy caller
};

// One thread's unclaimed parts: the next in the low half, and the end in the high half. The owner takes from the
// front and others from the back. Claiming a part is what makes the job's fields safe to read.
typedef struct {
    alignas(64) _Atomic uint64_t range;
    ThreadPool *pool;
    GThread *thread;
} Share;

struct ThreadPool {
    int threads;
    Share *shares;
    GMutex mutex;
    GCond wake;
    atomic_int sleepers;
    atomic_bool stopping;

    alignas(64) atomic_uint job; // counts jobs, to tell idle threads that there is a new one
    void (*work)(void *data, int part, int thread);
    void *data;

    alignas(64) atomic_int unfinished;
};

static void relax(unsigned spins) {
    if (spins % SPINS_PER_YIELD == SPINS_PER_YIELD - 1)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// Returns a part, or -1.
static int claim(Share *share, bool from_front) {
    uint64_t range = atomic_load_explicit(&share->range, memory_order_relaxed);
    while ((uint32_t)range < range >> 32)
        if (atomic_compare_exchange_weak(&share->range, &range, from_front ? range + 1 : range - ((uint64_t)1 << 32)))
            return from_front ? (int)(uint32_t)range : (int)(range >> 32) - 1;
    return -1;
}

static void do_parts(ThreadPool *pool, int thread) {
    int done = 0;
    for (int i = 0; i < pool->threads; i++)
        for (int part; (part = claim(&pool->shares[(thread + i) % pool->threads], i == 0)) >= 0; done++)
            pool->work(pool->data, part, thread);
    if (done)
        atomic_fetch_sub(&pool->unfinished, done);
}

static void await_job(ThreadPool *pool, unsigned seen) {
    int64_t deadline = 0;
    for (unsigned spins = 1; atomic_load(&pool->job) == seen; spins++) {
        relax(spins);
        if (spins % SPINS_PER_YIELD != 0)
            continue;
        int64_t now = g_get_monotonic_time();
        deadline = deadline ? deadline : now + SPIN_MICROSECONDS;
        if (now < deadline)
            continue;
        g_mutex_lock(&pool->mutex);
        pool->sleepers++;
        while (atomic_load(&pool->job) == seen)
            g_cond_wait(&pool->wake, &pool->mutex);
        pool->sleepers--;
        g_mutex_unlock(&pool->mutex);
    }
}

static void *serve(void *data) {
    Share *share = data;
    ThreadPool *pool = share->pool;
    for (;;) {
        unsigned job = atomic_load(&pool->job);
        if (pool->stopping)
            return NULL;
        do_parts(pool, (int)(share - pool->shares));
        await_job(pool, job);
    }
}

static void announce_job(ThreadPool *pool) {
    pool->job++;
    if (pool->sleepers > 0) {
        g_mutex_lock(&pool->mutex);
        g_cond_broadcast(&pool->wake);
        g_mutex_unlock(&pool->mutex);
    }
}

static int usable_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : (int)g_get_num_processors();
}

ThreadPool *thread_pool_new(int threads, GError **error) {
    if (threads < 0 || threads > MAX_THREADS) {
        fail(error, "the number of threads is %d, expected 1 to %d", threads, MAX_THREADS);
        return NULL;
    }
    g_autoptr(ThreadPool) pool = g_aligned_alloc0(1, sizeof(ThreadPool), alignof(ThreadPool));
    pool->threads = threads ? threads : MIN(usable_cores(), MAX_THREADS);
    pool->shares = g_aligned_alloc0(pool->threads, sizeof(Share), alignof(Share));
    g_mutex_init(&pool->mutex);
    g_cond_init(&pool->wake);
    for (int i = 1; i < pool->threads; i++) {
        pool->shares[i].pool = pool;
        if (!(pool->shares[i].thread = g_thread_try_new("tessera", serve, &pool->shares[i], error)))
            return NULL;
    }
    return g_steal_pointer(&pool);
}

void thread_pool_free(ThreadPool *pool) {
    if (!pool)
        return;
    pool->stopping = true;
    announce_job(pool);
    for (int i = 1; i < pool->threads && pool->shares[i].thread; i++)
        g_thread_join(pool->shares[i].thread);
    g_mutex_clear(&pool->mutex);
    g_cond_clear(&pool->wake);
    g_aligned_free(pool->shares);
    g_aligned_free(pool);
}

int thread_pool_size(const ThreadPool *pool) {
    return pool->threads;
}

void thread_pool_run(ThreadPool *pool, int parts, void (*work)(void *data, int part, int thread), void *data) {
    if (parts <= 1 || !pool || pool->threads == 1) {
        for (int part = 0; part < parts; part++)
            work(data, part, 0);
        return;
    }
    pool->work = work;
    pool->data = data;
    atomic_store_explicit(&pool->unfinished, parts, memory_order_relaxed);
    for (uint64_t i = 0, threads = pool->threads; i < threads; i++) {
        uint64_t begin = (parts * i + threads - 1) / threads, end = (parts * (i + 1) + threads - 1) / threads;
        atomic_store_explicit(&pool->shares[i].range, end << 32 | begin, memory_order_release);
    }
    announce_job(pool);
    do_parts(pool, 0);
    for (unsigned spins = 0; atomic_load(&pool->unfinished) > 0; spins++)
        relax(spins);
}
