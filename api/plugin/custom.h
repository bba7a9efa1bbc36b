// The primitive that stands for every op from a plugin.
#pragma once

#include "api/plugin/call.h"

// The op is named, not pointed to, so that a kernel in an executable finds it again, or says what is missing.
typedef struct {
    const char *op;
    int64_t since; // the op's first version
    const char *plugin, *version;
    const char *attributes; // see attributes_add_ints
    // Set for a region of a larger problem: the shapes of the whole inputs ("[2,3][3]"), and the box of the outputs.
    const char *shapes;
    Dims begin, end;
} CustomAttrs;

extern const Primitive custom_primitive;

// NULL if the plugin has no such op.
const TesseraOp *plugin_op(const TesseraPlugin *plugin, const char *name, int64_t first_version);
// `attributes` is interned or NULL.
void build_custom(Builder *b, const TesseraPlugin *plugin, const TesseraOp *op, const char *attributes,
                  Value *const *inputs, int input_count, Value **outputs);
