// A job is over when its parts are done, not when every thread has checked in. So a thread that the system has
// descheduled holds nobody up unless it is in the middle of a part, and more threads than cores cost little.
#include "backend/threads.h"

#include "ir/entry.h"
#include "ir/support/cores.h"

#include <pthread.h>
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
    pthread_t thread; // not a GThread, which could not be freed after a fork
} Share;

struct ThreadPool {
    int threads;
    int started;      // the caller among them
    uint64_t lineage; // of the process that they were started in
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
    if (thread > 0)
        library_settle();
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
    pthread_setname_np(pthread_self(), "tessera");
    library_enter_as_helper();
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

// Begins with no thread but the caller: at first, and in a child process, where the others are gone, perhaps with the
// mutex.
static void forget_threads(ThreadPool *pool) {
    pool->lineage = process_lineage();
    pool->started = 1;
    pool->sleepers = 0;
    g_mutex_init(&pool->mutex);
    g_cond_init(&pool->wake);
}

static bool start_threads(ThreadPool *pool, GError **error) {
    forget_threads(pool);
    for (; pool->started < pool->threads; pool->started++) {
        Share *share = &pool->shares[pool->started];
        share->pool = pool;
        int cause = pthread_create(&share->thread, NULL, serve, share);
        if (cause)
            return fail(error, "cannot start %d threads, for lack of memory or under a limit on processes: %s",
                        pool->threads, g_strerror(cause));
    }
    return true;
}

ThreadPool *thread_pool_new(int threads, GError **error) {
    if (threads < 0 || threads > MAX_THREADS) {
        fail(error, "the number of threads is %d, expected 1 to %d", threads, MAX_THREADS);
        return NULL;
    }
    g_autoptr(ThreadPool) pool = g_aligned_alloc0(1, sizeof(ThreadPool), alignof(ThreadPool));
    int wanted = threads ? threads : usable_cores();
    pool->threads = MIN(wanted, MAX_THREADS);
    pool->shares = g_aligned_alloc0(pool->threads, sizeof(Share), alignof(Share));
    return start_threads(pool, error) ? g_steal_pointer(&pool) : NULL;
}

void thread_pool_free(ThreadPool *pool) {
    if (!pool)
        return;
    if (pool->lineage != process_lineage())
        forget_threads(pool);
    pool->stopping = true;
    announce_job(pool);
    for (int i = 1; i < pool->started; i++)
        pthread_join(pool->shares[i].thread, NULL);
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
    if (pool->lineage != process_lineage())
        start_threads(pool, NULL); // those that do start take the others' shares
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
