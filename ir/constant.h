// Constants are folded lazily. Small results are computed at once; a large one keeps its lazy form until someone asks
// for the numbers. So compiling a model again for a new shape costs nothing for weights that are already packed.
#pragma once

#include "ir/graph.h"
#include "ir/primitive.h"

// Computes a known value, and returns a new reference. Nothing large is kept in the graph.
Tensor *constant_tensor(const Value *value, GError **error);
// The same, but leaves trailing views (a weight's transposition, say) as strides over the returned tensor.
Tensor *constant_view(const Value *value, View *view, GError **error);
// The same again, for a reader that only moves bytes: the view may be misaligned, and the tensor then has another type.
Tensor *constant_bytes(const Value *value, View *view, GError **error);
// Whether a value is one known number, however it is broadcast or reshaped.
bool constant_scalar(const Value *value, double *number);

// In elements: up to this many, a constant is computed at once and named by its contents.
enum { EAGER_LIMIT = 4096 };

// Keys are the same in every process, since executables hold weights by them. The exceptions are transient: that of a
// large tensor that is not a model's, a unique key, and all that derive from those.
bool key_is_transient(Key key);
Key key_unique(void);
Key tensor_key(const Tensor *tensor);
// Works out the key once and for all, for a tensor that will never change and that no other thread has yet.
void tensor_freeze(Tensor *tensor);

// A key for something computed from the bytes, or from `key` and the bytes.
Key key_of_bytes(const void *bytes, size_t size);
Key key_derive(Key key, const void *bytes, size_t size);
// `key`, made transient if `source` is: for a key that was computed from another's bytes.
Key key_inherit(Key key, Key source);
guint key_hash(gconstpointer key);
gboolean key_equal(gconstpointer a, gconstpointer b);

// ---- The lazy form of a constant whose numbers lie misaligned in a mapped file. It is always folded, so it never
// stands in a graph or a program, and its operands are always dense.

// (u8 bytes) -> the same bytes, as a tensor of this type.
typedef struct {
    DType dtype;
    Dims dims;
    uint64_t checksum; // of the bytes, if an executable's have yet to be checked; otherwise 0. It is in no key.
} AlignAttrs;

uint64_t weight_checksum(const void *bytes, size_t size);                                   // never 0
bool check_weight_bytes(const void *bytes, size_t size, uint64_t checksum, GError **error); // any match 0
// The bytes behind such a lazy form, if they may be read where they lie. NULL for any other node, or for NULL.
Tensor *aligned_source(const Node *lazy);

extern const Primitive align_primitive;
// The key of its result, which a model's tensor also has where it needs no aligning.
Key aligned_key(Key bytes, const Type *type);
