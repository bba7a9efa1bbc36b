// A model's inputs and outputs as it declares them: with open dimensions, or with no shape at all.
#pragma once

#include "ir/type.h"

typedef struct {
    char *name;
    bool sequence, optional;
    bool has_default;              // an input with an initializer, or a gradient's seed: it need not be given
    bool ranked;                   // otherwise `type` has only its element type
    Type type;                     // an open dimension is -1
    const char *symbols[MAX_RANK]; // interned names of open dimensions, or NULL
} Declared;

// "f32[batch,3,224,224]", "sequence of f32[...]".
char *declared_text(const Declared *declared);
bool declared_is_static(const Declared *declared);
bool declared_check_shape(const Declared *declared, const Type *type, GError **error);
// The position of a name in an array of Declared, or -1.
int declared_position(const GArray *declared, const char *name);
// The same, but a name that is missing is an error, which calls it a `role` and offers the nearest.
int declared_find(const GArray *declared, const char *name, const char *role, GError **error);
