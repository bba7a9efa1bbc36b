// What a model takes and gives at run time: a tensor, a sequence of them, or an optional that is empty.
#pragma once

#include "frontend/declared.h"
#include "ir/tensor.h"

typedef enum { DATUM_TENSOR, DATUM_SEQUENCE, DATUM_NOTHING } DatumKind;

typedef struct {
    DatumKind kind;
    Tensor *tensor;
    GPtrArray *items; // Tensor *, for a sequence
} Datum;

Datum datum_of_tensor(Tensor *tensor); // takes the reference
Datum datum_new_sequence(void);
Datum datum_copy(const Datum *datum); // shares the tensors
void datum_clear(Datum *datum);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Datum, datum_clear)

// The tensors in a datum of any kind.
int datum_count(const Datum *datum);
Tensor *datum_tensor(const Datum *datum, int index);
const char *datum_kind_text(DatumKind kind); // "a sequence"

// A serialised TensorProto, SequenceProto or OptionalProto, whichever `declared` calls for (a tensor if it is NULL).
// `name`, if not NULL, receives the name in the message.
bool datum_from_proto(GBytes *bytes, const Declared *declared, Datum *datum, char **name, GError **error);
GBytes *datum_to_proto(const Datum *datum, const Declared *declared, GError **error);
