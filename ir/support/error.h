// Errors are values: the library never prints or exits.
#pragma once

#include <glib.h>
#include <stdbool.h>

#define TESSERA_ERROR error_domain()
GQuark error_domain(void);

typedef enum {
    ERROR_REFUSED,  // a model, a file or an input was turned down
    ERROR_USAGE,    // the options contradict each other or name nothing
    ERROR_DEFERRED, // import needs a value that is known only at run time
} ErrorCode;

// Sets an ERROR_REFUSED and returns false, so that `return fail(...)` ends a function.
bool fail(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

// ---- Finds the name that someone meant to type.

// " (did you mean 'NAME'?)" with the nearest of `names`, which ends with NULL, or "" if none is near. Interned.
const char *did_you_mean(const char *typed, const char *const *names);
