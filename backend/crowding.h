// Decides how many of a pool's threads should work. A thread that has to share its core holds all the others up
// whenever it is descheduled in the middle of a part, so a pool narrows until its threads have cores to themselves, and
// tries a greater width now and then. Times are in microseconds.
#pragma once

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

// Begins as {.most = N, .width = N}.
typedef struct {
    alignas(64) _Atomic int64_t watched, lost; // by all the working threads, since the last verdict
    int most, width;
    bool on_trial;          // it has widened, and there is no verdict yet
    int64_t rest, widen_at; // how long it last stayed narrow, and when that ends
} Crowding;

// One thread's counters, as they were when it last looked. It begins zeroed.
typedef struct {
    bool known;
    bool paused; // if this is set, the time since then is left out
    pthread_t thread;
    int64_t wall, running, waiting;
} Watch;

// Each working thread calls this often. Every few milliseconds it adds up how long the thread was kept from its core.
void crowding_watch(Crowding *crowding, Watch *watch, int64_t now);
// Sets the width. One thread calls this, between jobs.
void crowding_review(Crowding *crowding, int64_t now);

// ---- What a pool makes of that

typedef struct ThreadPool ThreadPool;

// How many of its threads may ever work, which is no more than there are cores; and how many work at present, which is
// fewer while others are using those. With TESSERA_FIXED_THREADS set, both are its size.
int thread_pool_most(const ThreadPool *pool);
int thread_pool_width(ThreadPool *pool);
// Between jobs. Only a pool of fixed threads keeps to it, which lets a test be crowded when it likes.
void thread_pool_set_width(ThreadPool *pool, int width);
