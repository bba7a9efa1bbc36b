// A schedule starts where the warm-up ends, and those that fall to zero would reach it just after the last step.
#include "train/trainer.h"

#include <math.h>

double rate_schedule_factor(const RateSchedule *schedule, int64_t done, int64_t total) {
    if (done < schedule->warmup)
        return (double)(done + 1) / (double)schedule->warmup;
    double steps = (double)(done - schedule->warmup), share = steps / (double)(total - schedule->warmup);
    switch (schedule->kind) {
    case SCHEDULE_LINEAR: return 1 - share;
    case SCHEDULE_COSINE: return (1 + cos(M_PI * share)) / 2;
    case SCHEDULE_STEP: return pow(schedule->decay, floor(steps / (double)schedule->decay_every));
    case SCHEDULE_CONSTANT: break;
    }
    return 1;
}
