// Loads the MPI module, but only in a process that a launcher has started as one of several.
#include "cmd/train/train.h"

#include <gmodule.h>

typedef enum { LAUNCH_ALONE, LAUNCH_PERHAPS_SHARED, LAUNCH_SHARED } Launch;

// PMIx tells a process its rank, and leaves the number of ranks for MPI to ask. Slurm's number counts only beside that,
// since its tasks need not be ranks.
static Launch find_launch(void) {
    const char *rank = g_getenv("PMIX_RANK");
    const char *sizes[] = {g_getenv("OMPI_COMM_WORLD_SIZE"), g_getenv("PMI_SIZE"),
                           rank ? g_getenv("SLURM_STEP_NUM_TASKS") : NULL};
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
        if (sizes[i] && !g_str_equal(sizes[i], "1"))
            return LAUNCH_SHARED;
    if (!rank || sizes[0] || sizes[1])
        return LAUNCH_ALONE;
    return g_str_equal(rank, "0") ? LAUNCH_PERHAPS_SHARED : LAUNCH_SHARED;
}

// It lies beside the program's own folder, in a build or an installation. NULL if it is in neither.
static char *find_module(void) {
    static const char *const folders[] = {"train", "lib/tessera"};
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *home = g_path_get_dirname(program ? program : ".");
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++) {
        g_autofree char *path = g_build_filename(home, "..", folders[i], "tessera-mpi.so", NULL);
        if (g_file_test(path, G_FILE_TEST_EXISTS))
            return g_steal_pointer(&path);
    }
    return NULL;
}

bool ranks_join(Ranks *ranks, GError **error) {
    *ranks = (Ranks){.count = 1};
    Launch launch = find_launch();
    if (launch == LAUNCH_ALONE)
        return true;
    g_autofree char *path = find_module();
    if (!path && launch == LAUNCH_PERHAPS_SHARED) // any other rank refuses, which ends the job
        return true;
    if (!path)
        return fail(error, "this Tessera was built without MPI; install libopenmpi-dev, and build it again");
    // Its symbols are global, since MPI loads modules of its own that need them.
    GModule *module = g_module_open_full(path, 0, error);
    bool (*start)(Ranks *) = NULL;
    if (!module)
        return false;
    if (!g_module_symbol(module, "tessera_mpi_start", (void **)&start) || !start(ranks))
        return fail(error, "%s cannot start MPI", path);
    if (ranks->count > 1)
        return true;
    ranks->finish();
    *ranks = (Ranks){.count = 1};
    return launch != LAUNCH_SHARED ||
           fail(error, "this is one of several ranks, but MPI finds no others; use Open MPI's mpirun, or a launcher "
                       "with PMIx, such as srun --mpi=pmix");
}
