// Loads the MPI module, but only in a process that a launcher has started as one of several.
#include "cmd/train/train.h"

#include <gmodule.h>

static bool has_other_ranks(void) {
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"};
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
        if (g_getenv(sizes[i]) && !g_str_equal(g_getenv(sizes[i]), "1"))
            return true;
    return false;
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
    if (!has_other_ranks())
        return true;
    g_autofree char *path = find_module();
    if (!path)
        return fail(error, "this Tessera was built without MPI; install libopenmpi-dev, and build it again");
    // Its symbols are global, since MPI loads modules of its own that need them.
    GModule *module = g_module_open_full(path, 0, error);
    bool (*start)(Ranks *) = NULL;
    return module && ((g_module_symbol(module, "tessera_mpi_start", (void **)&start) && start(ranks)) ||
                      fail(error, "%s cannot start MPI", path));
}
