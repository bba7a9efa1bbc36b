// A job is over when its parts are done, not when every thread has checked in. So a thread that the system has
// descheduled holds nobody up unless it is in the middle of a part.
#include "backend/threads.h"

#include "backend/crowding.h"
#include "backend/projection.h"
#include "ir/entry.h"
#include "ir/support/cores.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>

enum {
    MAX_THREADS = 1024,
    SPINS_PER_LOOK = 256,     // at the clock
    SPIN_MICROSECONDS = 2000, // longer than the gap between steps, and between runs of a busy caller
    PAUSE_MICROSECONDS = 200, // after so long without a job, it does no harm to lose the core
    APART = 128,              // bytes between what different threads write: cache lines are fetched in pairs
};

// One thread's unclaimed parts: the next in the low half, and the end in the high half. The owner takes from the
// front and others from the back. Claiming a part is what makes the job's fields safe to read.
typedef struct {
    alignas(APART) _Atomic uint64_t range;
    ThreadPool *pool;
    pthread_t thread; // not a GThread, which could not be freed after a fork
} Share;

struct ThreadPool {
    int threads;
    int started;      // the caller among them
    uint64_t lineage; // of the process that they were started in
    Share *shares;
    bool fixed;
    Projection *projection; // or NULL
    GMutex mutex;
    GCond wake, widen; // for those within the width, and for those beyond it
    atomic_int sleepers;
    atomic_bool stopping;

    alignas(APART) atomic_uint job; // counts jobs, to tell idle threads that there is a new one
    atomic_int width;
    void (*work)(void *data, int part, int thread);
    void *data;

    alignas(APART) atomic_uint unfinished;

    alignas(APART) Crowding crowding;
    Watch callers_watch;
    double seconds_saved; // in projection
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// Watches a counter for a few microseconds, and says whether it came to equal the value, or to differ from it. To yield
// the core is to lose it to any other task for a whole slice, so only a long wait does: it may be for a thread on this
// core.
static bool spin(const atomic_uint *counter, unsigned value, bool until_equal, int64_t waited) {
    if (waited >= PAUSE_MICROSECONDS)
        sched_yield();
    for (int i = 0; i < SPINS_PER_LOOK; i++, relax())
        if ((*counter == value) == until_equal)
            return true;
    return false;
}

// Returns a part, or -1.
static int claim(Share *share, bool from_front) {
    uint64_t range = atomic_load_explicit(&share->range, memory_order_relaxed);
    while ((uint32_t)range < range >> 32)
        if (atomic_compare_exchange_weak(&share->range, &range, from_front ? range + 1 : range - ((uint64_t)1 << 32)))
            return from_front ? (int)(uint32_t)range : (int)(range >> 32) - 1;
    return -1;
}

// Parts are reported share by share, so the job's end does not wait for a search through all the empty ones.
static void do_parts(ThreadPool *pool, int thread) {
    for (int i = 0, width = pool->width; i < width; i++) {
        int done = 0;
        for (int part; (part = claim(&pool->shares[(thread + i) % width], i == 0)) >= 0; done++)
            pool->work(pool->data, part, thread);
        if (done && thread > 0)
            library_settle();
        if (done)
            atomic_fetch_sub(&pool->unfinished, done);
    }
}

static void await_job(ThreadPool *pool, unsigned seen, Watch *watch) {
    int64_t start = g_get_monotonic_time();
    crowding_watch(&pool->crowding, watch, start);
    for (int64_t waited = 0; !spin(&pool->job, seen, false, waited);) {
        waited = g_get_monotonic_time() - start;
        watch->paused |= waited >= PAUSE_MICROSECONDS;
        if (waited < SPIN_MICROSECONDS)
            continue;
        g_mutex_lock(&pool->mutex);
        pool->sleepers++;
        while (atomic_load(&pool->job) == seen)
            g_cond_wait(&pool->wake, &pool->mutex);
        pool->sleepers--;
        g_mutex_unlock(&pool->mutex);
    }
}

static void await_width(ThreadPool *pool, int thread) {
    g_mutex_lock(&pool->mutex);
    while (thread >= pool->width && !pool->stopping)
        g_cond_wait(&pool->widen, &pool->mutex);
    g_mutex_unlock(&pool->mutex);
}

static void *serve(void *data) {
    Share *share = data;
    ThreadPool *pool = share->pool;
    int thread = (int)(share - pool->shares);
    Watch watch = {0};
    pthread_setname_np(pthread_self(), "tessera");
    library_enter_as_helper();
    for (;;) {
        if (thread >= pool->width)
            await_width(pool, thread);
        unsigned job = atomic_load(&pool->job);
        if (pool->stopping)
            return NULL;
        do_parts(pool, thread);
        await_job(pool, job, &watch);
    }
}

static void broadcast(ThreadPool *pool, GCond *condition) {
    g_mutex_lock(&pool->mutex);
    g_cond_broadcast(condition);
    g_mutex_unlock(&pool->mutex);
}

static void announce_job(ThreadPool *pool) {
    pool->job++;
    if (pool->sleepers > 0)
        broadcast(pool, &pool->wake);
}

// Begins with no thread but the caller: at first, and in a child process, where the others are gone, perhaps with the
// mutex.
static void forget_threads(ThreadPool *pool) {
    pool->lineage = process_lineage();
    pool->started = 1;
    pool->sleepers = 0;
    g_mutex_init(&pool->mutex);
    g_cond_init(&pool->wake);
    g_cond_init(&pool->widen);
}

static bool start_threads(ThreadPool *pool, GError **error) {
    forget_threads(pool);
    for (; pool->started < pool->crowding.most; pool->started++) {
        Share *share = &pool->shares[pool->started];
        share->pool = pool;
        int cause = pthread_create(&share->thread, NULL, serve, share);
        if (cause)
            return fail(error, "cannot start %d threads, for lack of memory or under a limit on processes: %s",
                        pool->crowding.most, g_strerror(cause));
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
    const char *fixed = g_getenv("TESSERA_FIXED_THREADS");
    pool->fixed = fixed && *fixed;
    int cores = pool->fixed ? MAX_THREADS : allowed_cores();
    pool->width = pool->crowding.width = pool->crowding.most = MIN(pool->threads, cores);
    pool->shares = g_aligned_alloc0(pool->width, sizeof(Share), alignof(Share));
    return start_threads(pool, error) ? g_steal_pointer(&pool) : NULL;
}

void thread_pool_free(ThreadPool *pool) {
    if (!pool)
        return;
    if (pool->lineage != process_lineage())
        forget_threads(pool);
    pool->stopping = true;
    announce_job(pool);
    broadcast(pool, &pool->widen);
    for (int i = 1; i < pool->started; i++)
        pthread_join(pool->shares[i].thread, NULL);
    g_mutex_clear(&pool->mutex);
    g_cond_clear(&pool->wake);
    g_cond_clear(&pool->widen);
    g_clear_pointer(&pool->projection, projection_free);
    g_aligned_free(pool->shares);
    g_aligned_free(pool);
}

int thread_pool_size(const ThreadPool *pool) {
    return pool->threads;
}

int thread_pool_most(const ThreadPool *pool) {
    return pool->projection ? pool->threads : pool->crowding.most;
}

void thread_pool_set_width(ThreadPool *pool, int width) {
    pool->width = width;
    pool->callers_watch.paused = true;
    broadcast(pool, &pool->widen);
}

int thread_pool_width(ThreadPool *pool) {
    if (pool->projection || pool->crowding.most == 1)
        return thread_pool_most(pool);
    if (pool->lineage != process_lineage())
        start_threads(pool, NULL); // those that do start take the others' shares
    if (pool->fixed)
        return pool->width;
    int64_t now = g_get_monotonic_time();
    if (pool->width > 1)
        crowding_watch(&pool->crowding, &pool->callers_watch, now);
    crowding_review(&pool->crowding, now);
    if (pool->crowding.width != pool->width)
        thread_pool_set_width(pool, pool->crowding.width);
    return pool->width;
}

void thread_pool_project(ThreadPool *pool) {
    if (!pool->projection)
        pool->projection = projection_new();
    projection_begin_run(pool->projection);
}

double thread_pool_clock(const ThreadPool *pool) {
    return seconds_now() - pool->seconds_saved;
}

// The parts all use the first thread's scratch, which stays in the cache as each thread's own would. A job of one part
// may hand out jobs of its own.
static void project_job(ThreadPool *pool, int parts, void (*work)(void *data, int part, int thread), void *data) {
    double start = thread_pool_clock(pool), *least = projection_next_job(pool->projection, parts, work);
    for (int part = 0; part < parts; part++) {
        double before = thread_pool_clock(pool);
        work(data, part, 0);
        double seconds = thread_pool_clock(pool) - before;
        least[part] = MIN(least[part], seconds);
    }
    double projected = projected_seconds(least, parts, pool->threads);
    pool->seconds_saved += thread_pool_clock(pool) - start - projected;
}

void thread_pool_run(ThreadPool *pool, int parts, void (*work)(void *data, int part, int thread), void *data) {
    if (pool && pool->projection) {
        project_job(pool, parts, work, data);
        return;
    }
    int width = parts > 1 && pool ? thread_pool_width(pool) : 1;
    if (width == 1) {
        for (int part = 0; part < parts; part++)
            work(data, part, 0);
        return;
    }
    pool->work = work;
    pool->data = data;
    atomic_store_explicit(&pool->unfinished, parts, memory_order_relaxed);
    for (int i = 0; i < width; i++) {
        uint64_t begin = share_begin(parts, width, i), end = share_begin(parts, width, i + 1);
        atomic_store_explicit(&pool->shares[i].range, end << 32 | begin, memory_order_release);
    }
    announce_job(pool);
    do_parts(pool, 0);
    for (int64_t start = 0, now = 0; !spin(&pool->unfinished, 0, true, now - start);) {
        now = g_get_monotonic_time();
        start = start ? start : now;
    }
}
