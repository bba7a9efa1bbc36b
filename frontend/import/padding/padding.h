// Imports a decoder once for every length of its cache. docs/decoders.md has what users see of it.
//
// The model is imported as if the cache were full. In a run, each *padded* axis holds `slack` entries fewer than its
// type says, where the slack is one number, given at run time. What lies in the padding is arbitrary. Two things could
// then tell the difference, and each is seen to:
//
//   - Shape. It gives a *length*: integers that follow the slack. See lengths.c.
//   - An op that mixes entries along a padded axis, or counts from its end. Each op that may read a padded tensor has a
//     rule in rules.c, and any other fails the import. The session then compiles for each length instead.
#pragma once

#include "frontend/import/importer.h"

typedef uint32_t AxisSet; // a bit for each axis, or for each entry of a shape

typedef struct Padding {
    AxisSet axes;
    Value *longest, *shortest; // of a length: constants, for no slack and for the most
    Value *storage;            // of a cache: the tensor whose front it is, in the type that it is kept in
    Slot state;                // the input that this storage came from
    // Of a tensor that was flattened with padding between its rows: what it was. Its real entries are not at its front.
    const OnnxValue *unflattened;
} Padding;

// What is known of an input; all zeros for an ordinary one.
const Padding *padding_of(const OnnxCall *c, int input);
// Wraps an output that the op has set.
void set_output_padding(OnnxCall *c, int output, Padding padding);

// ---- lengths.c

// How many entries of a padded axis are real, as an i64 scalar.
Value *real_length(const OnnxCall *c, int64_t padded_size);
// A length, or a constant if the two are equal. False, and nothing is set, unless they are integers.
bool set_length_output(OnnxCall *c, Value *longest, Value *shortest);
// The contents of a length or a constant, at one end of the slack's range.
IntList ints_at_end(OnnxCall *c, int input, bool longest);
// Replaces an input by its longest value, and returns the entries that grow with the cache.
AxisSet take_longest(OnnxCall *c, int input);
// False, with nothing done, unless the node is arithmetic on lengths whose result is one too.
bool import_on_lengths(OnnxCall *c);

// ---- rules.c

// False, with nothing done, if no operand is padded or a length.
bool import_over_padding(OnnxCall *c);

// ---- ports.c

// An input of the stage as the model sees it, and a value of the model as the stage gives it.
const OnnxValue *from_port(Importer *importer, Slot slot, Value *input);
const OnnxValue *to_port(Importer *importer, Slot slot, const OnnxValue *operand);
