// Recognises the files that people mistake for ONNX models.
#pragma once

#include <glib.h>

// What the file is, with advice, as in "this is %s"; NULL if it is none of them.
const char *foreign_file_kind(GBytes *file);
