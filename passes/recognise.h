// The families of patterns that the recognise pass knows. Each returns the composite that a node completes, or NULL.
#pragma once

#include "ir/builder.h"

Value *recognise_activation(Builder *b, Node *node);
Value *recognise_softmax(Builder *b, Node *node);
Value *recognise_normalization(Builder *b, Node *node);
Value *recognise_quantized_product(Builder *b, Node *node);
