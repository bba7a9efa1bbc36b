// Learning-rate schedules.
#pragma once

#include <stdint.h>

typedef enum { SCHEDULE_CONSTANT, SCHEDULE_LINEAR, SCHEDULE_COSINE, SCHEDULE_STEP } ScheduleKind;

typedef struct {
    ScheduleKind kind;
    int64_t warmup;      // the steps over which the rate first rises from zero
    int64_t decay_every; // SCHEDULE_STEP multiplies the rate by `decay` after every so many steps
    double decay;
} Schedule;

// What multiplies the learning rate once `done` of `total` steps have been taken.
double schedule_factor(const Schedule *schedule, int64_t done, int64_t total);
