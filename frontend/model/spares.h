// A spare is a weight that an executable also holds in packed form. Few runs read it, so it is checked only when one
// does.
#pragma once

#include "frontend/model/model.h"

// A new array that says of each payload whether it could be one: a large initializer that only import reads.
bool *model_possible_spares(const OnnxModel *model);
// For a model that no other thread has yet. `checksums` has a uint64_t for each payload, and 0 where it is no spare.
bool model_adopt_spares(OnnxModel *model, const GArray *checksums, GError **error);
// As model_misaligned_bytes, but for a spare, whose bytes are not yet checked. NULL for any other tensor.
Tensor *model_spare_bytes(OnnxModel *model, const Onnx__TensorProto *proto, Type *type, uint64_t *checksum);
