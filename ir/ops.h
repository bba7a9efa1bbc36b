// Every primitive, with the functions that build it.
#pragma once

#include "ir/ops/conv.h"
#include "ir/ops/indexing.h"
#include "ir/ops/join.h"
#include "ir/ops/map.h"
#include "ir/ops/matmul.h"
#include "ir/ops/normalize.h"
#include "ir/ops/pool.h"
#include "ir/ops/reduce.h"
#include "ir/ops/resample.h"
#include "ir/ops/views.h"

// Lets primitive_named find a primitive that a layer above defines. It is for constructors: it takes no lock.
void primitive_register(const Primitive *primitive);
