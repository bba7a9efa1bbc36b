// A model's inputs and outputs as it declares them: with open dimensions, or with no shape at all.
#pragma once

#include "ir/tensor/type.h"

typedef struct {
    char *name;
    bool sequence, optional;
    bool has_default;              // an input with an initializer, or a gradient's seed: it need not be given
    bool ranked;                   // otherwise `type` has only its element type
    Type type;                     // an open dimension is -1
    const char *symbols[MAX_RANK]; // interned names of open dimensions, or NULL
    DType key_dtype; // of a map or a sequence of maps, whose values have the element type and no rank; else DT_NONE
} ValueInfo;

// "f32[batch,3,224,224]", "sequence of f32[...]", "map from i64 to f32".
char *value_info_text(const ValueInfo *declared);
bool value_info_is_static(const ValueInfo *declared);
bool value_info_check_shape(const ValueInfo *declared, const Type *type, GError **error);
// The position of a name in an array of ValueInfo, or -1.
int value_info_position(const GArray *declared, const char *name);
// The same, but a name that is missing is an error, which calls it a `role` and offers the nearest.
int value_info_find(const GArray *declared, const char *name, const char *role, GError **error);
