// Finds the name that someone meant to type.
#pragma once

#include <glib.h>

// " (did you mean 'NAME'?)" with the nearest of `names`, which ends with NULL, or "" if none is near. Interned.
const char *did_you_mean(const char *typed, const char *const *names);
