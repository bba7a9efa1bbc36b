// Estimates how long a job would take on more cores than the machine has, from the times of its parts.
#pragma once

#include <stdint.h>

// The first of the parts that a thread starts on.
static inline int share_begin(int parts, int threads, int thread) {
    return (int)(((int64_t)parts * thread + threads - 1) / threads);
}

// When the last part would end, if the threads claimed them as a pool's do.
double critical_path(const double *part_seconds, int parts, int threads);

typedef struct Projection Projection;
Projection *projection_new(void);
void projection_free(Projection *projection);
// A job ends with its slowest part, so one interruption would count as if every core had had it. Each part is therefore
// taken at the least time that it has had in any run so far, for as long as the runs have the same jobs.
void projection_begin_run(Projection *projection);
// The least seconds of each part of the run's next job, for the caller to lower. They begin as infinities.
double *projection_next_job(Projection *projection, int parts, void (*work)(void *data, int part, int thread));
// The critical path, and an assumed cost of handing out the job and waiting for its end.
double projected_seconds(const double *part_seconds, int parts, int threads);

// ---- A pool that projects

typedef struct ThreadPool ThreadPool;

// From now on the caller does all the work. Call it before each run.
void thread_pool_project(ThreadPool *pool);
// As seconds_now, less the time that a core for each thread would have saved.
double thread_pool_clock(const ThreadPool *pool);
