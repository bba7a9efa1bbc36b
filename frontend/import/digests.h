// A model is imported again for each new shape, and an interpreted op in each run. What an op works out from long
// attributes is kept with the model as a digest, so that its tensors keep their keys and are packed only once.
#pragma once

#include "frontend/model/model.h"

// It reads only attributes. What `c->b` makes is freed when it returns, and what `keeper` holds lasts with the model.
typedef const void *Digester(OnnxCall *c, int64_t variant, Graph *keeper);

// Calls the digester once for each node and variant. Threads share the result, so it must not change.
const void *node_digest(OnnxCall *c, Digester *digester, int64_t variant);
Tensor *kept_tensor(Graph *keeper, Tensor *tensor);
void digests_forget(OnnxModel *model);

// A list of floats, integers or strings as a constant of f32, i64 or strings; NULL if it is absent or empty.
Value *attr_vector(OnnxCall *c, const char *name, DType dtype);
