#include "backend/projection.h"

#include <glib.h>
#include <math.h>

typedef struct {
    int next, end;
    double clock;
} Thread;

double critical_path(const double *part_seconds, int parts, int threads) {
    g_autofree Thread *all = g_new(Thread, threads);
    for (int i = 0; i < threads; i++)
        all[i] = (Thread){share_begin(parts, threads, i), share_begin(parts, threads, i + 1)};
    double last = 0;
    for (int left = parts; left > 0; left--) {
        int idle = 0;
        for (int i = 1; i < threads; i++)
            idle = all[i].clock < all[idle].clock ? i : idle;
        int owner = idle;
        while (all[owner].next == all[owner].end)
            owner = (owner + 1) % threads;
        all[idle].clock += part_seconds[owner == idle ? all[owner].next++ : --all[owner].end];
        last = fmax(last, all[idle].clock);
    }
    return last;
}

double projected_seconds(const double *part_seconds, int parts, int threads) {
    return critical_path(part_seconds, parts, threads) + (parts > 1 ? 1e-6 * log2(threads) : 0);
}

typedef void Work(void *data, int part, int thread);

typedef struct {
    Work *work;
    int parts;
    double least_seconds[];
} Job;

struct Projection {
    GPtrArray *jobs; // of a run
    guint next_job;
};

Projection *projection_new(void) {
    Projection projection = {g_ptr_array_new_with_free_func(g_free)};
    return g_memdup2(&projection, sizeof projection);
}

void projection_free(Projection *projection) {
    g_ptr_array_unref(projection->jobs);
    g_free(projection);
}

void projection_begin_run(Projection *projection) {
    projection->next_job = 0;
}

double *projection_next_job(Projection *p, int parts, Work *work) {
    guint index = p->next_job++;
    const Job *known = index < p->jobs->len ? p->jobs->pdata[index] : NULL;
    if (!known || known->parts != parts || known->work != work) {
        Job *job = g_malloc(sizeof *job + parts * sizeof(double));
        *job = (Job){work, parts};
        for (int part = 0; part < parts; part++)
            job->least_seconds[part] = INFINITY;
        g_ptr_array_set_size(p->jobs, (int)index);
        g_ptr_array_add(p->jobs, job);
    }
    return ((Job *)p->jobs->pdata[index])->least_seconds;
}
