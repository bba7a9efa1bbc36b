// The .tsx file: a compiled program, or a model that is compiled in stages at run time. docs/formats.md has the layout.
#pragma once

#include "api/session/session.h"
#include "backend/threads.h"

typedef struct {
    GArray *inputs, *outputs; // ValueInfo
    // Tensor *, or NULL: for each input, the value that it takes when none is given. May be NULL or shorter.
    GPtrArray *defaults;
    char **plugins; // what the plugins that it needs call themselves, or NULL
    ModelSummary summary;

    // Either one static program, whose ports follow `inputs` and `outputs`...
    Program *program;
    char **record; // of the options that made it; NULL in early files
    // ...or a serialised model, large tensors that the model refers to by position, and how to compile it.
    GBytes *model;
    GPtrArray *tensors; // Tensor *, or NULL
    CompileOptions options;
    // With a model: what need not be worked out again at every start. Each may be NULL when it is written.
    GPtrArray *prepared; // Program *, for some shapes; their ports have the inputs' names
    GArray *weights;     // StoredWeight; those that another version of Tessera packed are not read
    // uint64_t, for each of `tensors`. One that is not 0 marks a spare: a weight that is also there in packed form, and
    // that few runs will read. Spares come last in the file, and are checked only when they are read.
    GArray *checksums;
} Executable;

// A program's largest arrays are stored as they are in memory. Changing one of these structs changes the format.
G_STATIC_ASSERT(sizeof(Vertex) == 12 && sizeof(Copy) == 24 && sizeof(Allocation) == 32);

// Whether the bytes begin as an executable does, of any version.
bool executable_recognise(GBytes *file);

// Writes atomically, with the pool's help if there is one, and only borrows: the caller may fill in an Executable on
// its stack.
bool executable_write(const Executable *executable, const char *path, ThreadPool *pool, GError **error);

// Called once the file's plugins are known, before its kernels are read: fails unless those plugins are loaded.
typedef bool (*PluginCheck)(char *const *plugins, GError **error);
// Checks all but the spares, on the pool if there is one, and verifies the programs. Tensors are slices of `file`.
Executable *executable_read(GBytes *file, ThreadPool *pool, PluginCheck check_plugins, GError **error);
void executable_free(Executable *executable);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Executable, executable_free)

// ---- The outer layer of a .tsx file: a header, a description, aligned data, and a checksum for every chunk of those.

enum { CONTAINER_VERSION = 1, CONTAINER_ALIGNMENT = 64 };

// Whether the bytes begin as a container does, allowing for one damaged byte so that the damage can be named.
bool container_recognise(GBytes *file);

// The data section is `blocks` (GBytes *) in order, each padded to the alignment. The pool may be NULL.
bool container_write(const char *path, ThreadPool *pool, GBytes *description, const GPtrArray *blocks, GError **error);
// Gives the two parts as slices of the file, and checks all that comes before the data.
bool container_read(GBytes *file, ThreadPool *pool, GBytes **description, GBytes **data, GError **error);
// Checks the data's first bytes, or all of a shorter section, on the pool if there is one.
bool container_check_data(GBytes *file, ThreadPool *pool, uint64_t bytes, GError **error);
