// The processes that train together. The trainer needs one thing of them, a sum, and train/mpi.c provides it.
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    void *data;
    int64_t count;
    bool doubles; // otherwise floats
} Summand;

typedef struct {
    int rank, count;
    // Replaces each array with its sum over all ranks. False if MPI fails, or `*stop` is set while it waits.
    bool (*sum)(const Summand *arrays, int count, const volatile sig_atomic_t *stop);
    // Waits for all ranks. A process that exits without this ends the whole job.
    void (*finish)(void);
} Ranks;

// The module's entry.
bool tessera_mpi_start(Ranks *ranks);
