// Reading files, and writing them so that they appear whole or not at all: the bytes go to a nameless file in the
// target's folder, which takes the target's place only once all of them are there.
#pragma once

#include "ir/support/error.h"

#include <stdint.h>

typedef struct OutputFile OutputFile;

// A symbolic link is followed, even to a file that is not there yet, and a device or a pipe is written directly.
OutputFile *output_file_open(const char *path, GError **error);
bool output_file_write(OutputFile *file, const void *bytes, size_t size, GError **error);
bool output_file_commit(OutputFile *file, GError **error);
// Without a commit, this leaves the target as it was.
void output_file_free(OutputFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OutputFile, output_file_free)

// All three steps, for contents that are in memory.
bool write_file(const char *path, const void *bytes, size_t size, GError **error);

// Maps a regular file, and reads anything else (a pipe, say) to its end.
GBytes *read_file(const char *path, GError **error);
// The same, and says which it did. It does not remember the file as an input.
GBytes *read_file_mapped(const char *path, bool *mapped, GError **error);
// Whether two paths lead to one regular file.
bool same_file(const char *a, const char *b);
// The same, for a file that may not be there yet.
bool same_destination(const char *a, const char *b);

// ---- No output replaces an input.

// For a program that does one job and ends: from now on, read_file remembers each file, and output_file_open refuses
// those by any name. Until then, the next two do nothing.
void protect_inputs(void);
void remember_input(const char *path); // one that is read later, or in another way
bool check_not_input(const char *path, GError **error);
bool refuse_to_replace(const char *path, GError **error); // returns false
