// All that Tessera asks of MPI, as a module that `tessera train` loads only when a launcher has started it.
#include "train/ranks.h"

#include <mpi.h>

// Arrays are summed in pieces, several at once, which bounds the memory that MPI takes for it.
enum { PIECE = 1 << 20, IN_FLIGHT = 16 };

// A blocking call would never return once a rank is lost. Polling lets the others notice the launcher's SIGTERM.
static bool wait_for(MPI_Request *requests, int count, const volatile sig_atomic_t *stop) {
    int done = 0;
    while (!done && !*stop)
        if (MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE) != MPI_SUCCESS)
            return false;
    return done;
}

static bool sum(const Summand *arrays, int count, const volatile sig_atomic_t *stop) {
    MPI_Request requests[IN_FLIGHT];
    int started = 0;
    for (const Summand *array = arrays; array < arrays + count; array++) {
        for (int64_t at = 0; at < array->count; at += PIECE) {
            if (started == IN_FLIGHT && !wait_for(requests, started, stop))
                return false;
            started %= IN_FLIGHT;
            char *piece = (char *)array->data + at * (array->doubles ? sizeof(double) : sizeof(float));
            int length = (int)(array->count - at < PIECE ? array->count - at : PIECE);
            if (MPI_Iallreduce(MPI_IN_PLACE, piece, length, array->doubles ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM,
                               MPI_COMM_WORLD, &requests[started++]) != MPI_SUCCESS)
                return false;
        }
    }
    return wait_for(requests, started, stop);
}

static void finish(void) {
    MPI_Finalize();
}

bool tessera_mpi_start(Ranks *ranks) {
    int threading;
    *ranks = (Ranks){.sum = sum, .finish = finish};
    return MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading) == MPI_SUCCESS &&
           MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN) == MPI_SUCCESS &&
           MPI_Comm_rank(MPI_COMM_WORLD, &ranks->rank) == MPI_SUCCESS &&
           MPI_Comm_size(MPI_COMM_WORLD, &ranks->count) == MPI_SUCCESS;
}
