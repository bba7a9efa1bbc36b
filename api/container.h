// The outer layer of a .tsx file: a header, a description, aligned data, and a checksum for every chunk of those.
#pragma once

#include "backend/runtime/pool.h"

enum { CONTAINER_VERSION = 1, CONTAINER_ALIGNMENT = 64 };

// Whether the bytes begin as a container does, allowing for one damaged byte so that the damage can be named.
bool container_recognise(GBytes *file);

// The data section is `blocks` (GBytes *) in order, each padded to the alignment. The pool may be NULL.
bool container_write(const char *path, Pool *pool, GBytes *description, const GPtrArray *blocks, GError **error);
// Checks every byte, on the pool if there is one, and gives the two parts as slices of the file.
bool container_read(GBytes *file, Pool *pool, GBytes **description, GBytes **data, GError **error);
