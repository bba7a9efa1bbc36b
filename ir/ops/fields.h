// An op's attributes are a plain struct, described by a table of fields. The table alone gives their text form,
// which dumps and executables share, and their equality.
#pragma once

#include "ir/tensor/type.h"

typedef enum {
    FIELD_INT,   // int64_t
    FIELD_BOOL,  // bool
    FIELD_FLOAT, // double
    FIELD_DIMS,  // Dims
    FIELD_ENUM,  // a C enum, written by name
    FIELD_TEXT,  // const char *, interned or NULL
} FieldKind;

typedef struct {
    const char *name; // NULL ends a table
    FieldKind kind;
    size_t offset;
    const char *(*enum_name)(int value); // NULL past the last value
} Field;

#define FIELD(Struct, member, kind) \
    { #member, FIELD_##kind, offsetof(Struct, member), NULL }
#define ENUM_FIELD(Struct, member, names) \
    { #member, FIELD_ENUM, offsetof(Struct, member), names }

const char *dtype_enum_name(int value);

// Appends ` name=value` for each field that is not zero, and for each enum that is not "none".
void fields_print(const Field *fields, const void *attrs, GString *out);
// Reads `name=value` pairs into zeroed `attrs`, and stops at the first thing that is not one.
bool fields_parse(const Field *fields, void *attrs, const char **cursor, GError **error);
bool fields_equal(const Field *fields, const void *a, const void *b);
guint fields_hash(const Field *fields, const void *attrs);
// Appends bytes that are the same exactly when the attributes are equal, within one process.
void fields_serialize(const Field *fields, const void *attrs, GByteArray *out);
