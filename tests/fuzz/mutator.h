// Mutates any protobuf-c message through its descriptor, so that the result still unpacks.
#pragma once

#include <glib.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

typedef struct {
    GRand *random;
    GPtrArray *memory; // all that the messages point to
} Mutator;

Mutator mutator_new(unsigned seed);
void mutator_clear(Mutator *m);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Mutator, mutator_clear)

// What these return lasts as long as the mutator.
void *mutator_alloc(Mutator *m, size_t size);
void *mutator_unpack(Mutator *m, const ProtobufCMessageDescriptor *descriptor, const void *data, size_t size);
// A copy of an array with one more element, zeroed, at its end.
void *mutator_grow(Mutator *m, const void *array, size_t *count, size_t element_size);
// The messages at and below `root` of one kind, or of every kind if that is NULL.
GPtrArray *messages_in(void *root, const ProtobufCMessageDescriptor *kind);

int pick(Mutator *m, size_t count);
// NULL if there is none.
void *pick_message(Mutator *m, void *root, const ProtobufCMessageDescriptor *kind);
// Small, near `old`, or at the edge of an integer type.
int64_t pick_number(Mutator *m, int64_t old);

// Changes one field of `message`. New strings and messages are taken from elsewhere in `donor`.
void mutate_field(Mutator *m, void *message, void *donor);
// Changes one number wherever it stands in the `dims` at and below `message`, so that shapes that agreed still do.
void mutate_dimension(Mutator *m, void *message);
// Zero if it does not fit.
size_t pack_within(const void *message, uint8_t *out, size_t max_size);
