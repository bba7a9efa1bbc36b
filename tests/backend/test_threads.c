#include "backend/crowding.h"
#include "backend/threads.h"
#include "tests/harness.h"

#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_PARTS = 40, MOST_THREADS = 8 };

typedef struct {
    int visits[MOST_PARTS]; // not atomic: the pool orders one job's writes before the next job's
    atomic_int busy[MOST_THREADS];
    atomic_bool shared_a_thread;
} Tally;

static void visit(void *data, int part, int thread) {
    Tally *tally = data;
    if (tally->busy[thread]++ != 0)
        tally->shared_a_thread = true;
    tally->visits[part]++;
    tally->busy[thread]--;
}

REPEATED_TEST(each_part_runs_once, MOST_THREADS) {
    g_autoptr(ThreadPool) pool = thread_pool_new(_i + 1, NULL);
    Tally tally = {0};
    int expected[MOST_PARTS] = {0};
    for (int job = 0; job < 3000; job++) {
        int parts = job * 7 % (MOST_PARTS + 1);
        if (job >= 1500 && job % 25 == 0)
            thread_pool_set_width(pool, 1 + job / 25 * 11 % (_i + 1));
        thread_pool_run(pool, parts, visit, &tally);
        for (int part = 0; part < parts; part++)
            expected[part]++;
        if (job % 1000 == 0)
            g_usleep(10000); // long enough for the threads to fall asleep
    }
    ck_assert_mem_eq(tally.visits, expected, sizeof expected);
    ck_assert(!tally.shared_a_thread);
}

static void meet(void *data, G_GNUC_UNUSED int part, G_GNUC_UNUSED int thread) {
    atomic_int *arrived = data;
    for (++*arrived; *arrived < 3;)
        g_thread_yield();
}

// Each part waits for the others, so the job ends only if three threads take part.
REPEATED_TEST(sleeping_threads_wake, 2) {
    g_autoptr(ThreadPool) pool = thread_pool_new(3, NULL);
    thread_pool_set_width(pool, _i ? 2 : 3);
    thread_pool_run(pool, MOST_PARTS, visit, &(Tally){0});
    g_usleep(50000);
    thread_pool_set_width(pool, 3);
    atomic_int arrived = 0;
    thread_pool_run(pool, 3, meet, &arrived);
    ck_assert_int_eq(arrived, 3);
}

#if !g_macro__has_feature(thread_sanitizer) // it cannot follow threads that start after a fork
// The threads are spinning at the fork, or asleep. One that is still starting may hold a lock of ASan's allocator,
// which the child would wait on for ever.
REPEATED_TEST(a_child_process_has_its_own_threads, 2) {
    g_autoptr(ThreadPool) used = thread_pool_new(3, NULL), unused = thread_pool_new(3, NULL);
    atomic_int started = 0;
    thread_pool_run(used, 3, meet, &started);
    started = 0;
    thread_pool_run(unused, 3, meet, &started);
    g_usleep(_i ? 50000 : 0);
    pid_t child = fork();
    atomic_int arrived = 0;
    thread_pool_run(used, 3, meet, &arrived);
    if (child == 0) {
        thread_pool_free(unused);
        thread_pool_free(used);
        _exit(arrived != 3);
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
}
#endif

TEST(refuses_an_absurd_count) {
    g_autoptr(GError) error = NULL;
    ck_assert_ptr_null(thread_pool_new(100000, &error));
    assert_error_matches(error, "threads is 100000");
}
