// Options as text, the same for the library and the command line.
#pragma once

#include "api/session/session.h"
#include "api/tessera.h"

enum { MAX_OPTIONS = 64 };

struct TesseraOptions {
    CompileOptions compile; // with no constants, and the device as it is before `tiles` and `chips`
    RunOptions run;
    int tiles, chips;                            // 0 for the device's own
    char *device_file;                           // or NULL
    char **constants;                            // "NAME=FILE", or NULL
    const char *compiler_option;                 // the name of the last that was set and is not for run time, or NULL
    const char *compiler_flags[MAX_OPTIONS + 1]; // every such name, once, and then NULL
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TesseraOptions, tessera_options_free)

bool options_set(TesseraOptions *options, const char *name, const char *value, GError **error);
void options_set_shape(TesseraOptions *options, const char *input, Dims dims);
bool options_device(const TesseraOptions *options, Device *device, GError **error);

// These read a whole number within bounds, or any finite number, or set an ERROR_USAGE.
bool parse_integer(const char *text, int64_t low, int64_t high, int64_t *number, GError **error);
bool parse_number(const char *text, double *number, GError **error);
// Appends a copy of `text` to a list that may be NULL.
void strv_append(char ***list, const char *text);
// Sets an ERROR_USAGE and returns false.
bool usage_error(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
