#include "backend/crowding.h"

#include <fcntl.h>
#include <glib.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    WATCH_INTERVAL = 4000,
    VERDICT_INTERVAL = 16000, // several of the scheduler's slices
    LONGEST_REST = 32 * VERDICT_INTERVAL,
};

// A thread that shares its core with one other loses half of it.
#define TOLERATED_CORES 0.3

// The kernel's sums of the time for which this thread has run, and has been ready without a core.
static bool read_times(Watch *watch) {
    char text[96] = {0}, *rest;
    int fd = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool known = read(fd, text, sizeof text - 1) > 0;
    close(fd);
    watch->running = strtoll(text, &rest, 10) / 1000;
    watch->waiting = strtoll(rest, NULL, 10) / 1000;
    return known;
}

void crowding_watch(Crowding *crowding, Watch *watch, int64_t now) {
    if (!watch->paused && now - watch->wall < WATCH_INTERVAL)
        return;
    Watch last = *watch;
    *watch = (Watch){.thread = pthread_self(), .wall = now};
    watch->known = read_times(watch);
    int64_t running = watch->running - last.running, waiting = watch->waiting - last.waiting;
    // A thread's name may pass to a new thread, or to a child process, whose sums begin again.
    if (last.paused || !last.known || !pthread_equal(last.thread, watch->thread) || running < 0 || waiting < 0)
        return;
    crowding->lost += waiting;
    crowding->watched += running + waiting;
}

// Widths come from a short ladder, since work is cut anew for each.
static int rung_below(int width) {
    return MAX(width * 3 / 4, 1);
}

static int rung_above(const Crowding *crowding) {
    int width = crowding->most;
    while (rung_below(width) > crowding->width)
        width = rung_below(width);
    return width;
}

static void give_verdict(Crowding *c, int64_t now) {
    double lost_cores = c->width * (double)c->lost / (double)c->watched;
    c->watched = c->lost = 0;
    if (lost_cores > TOLERATED_CORES) {
        for (double cores = c->width - lost_cores + TOLERATED_CORES; c->width > MAX(cores, 1);)
            c->width = rung_below(c->width);
        c->rest = CLAMP(2 * c->rest, VERDICT_INTERVAL, LONGEST_REST);
        c->widen_at = now + c->rest;
    } else if (c->on_trial || c->width == c->most) {
        c->rest /= 2;
    }
    c->on_trial = false;
}

void crowding_review(Crowding *c, int64_t now) {
    if (c->width > 1 && c->watched >= (int64_t)VERDICT_INTERVAL * c->width)
        give_verdict(c, now);
    if (c->width < c->most && !c->on_trial && now >= c->widen_at) {
        c->width = rung_above(c);
        c->watched = c->lost = 0;
        c->on_trial = true;
    }
}
