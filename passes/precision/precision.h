// Mixed precision: which values are stored in 16 bits, and which in 32. docs/precision.md gives the rules and reasons.
#pragma once

#include "passes/passes.h"

// ---- ranges.c: what float16 may not hold

// What a node does with the floats that it reads.
typedef enum {
    ROLE_FIXED,       // its types are its meaning: leaves, explicit casts, bitcasts, control flow and plugins
    ROLE_VIEW,        // the same elements
    ROLE_SELECTION,   // some of them: copies, maxima and sorts
    ROLE_ELEMENTWISE, // maps and add_bias
    ROLE_AVERAGE,     // a blend, no larger than they are
    ROLE_NORM,        // softmax and normalize
    ROLE_SUM,
    ROLE_CONTRACTION, // matmul and the convolutions
} Role;

// How likely a value is to lie beyond float16's range.
typedef enum {
    RISK_NONE,
    RISK_SOME,    // a sum, say: it is stored in float32, and narrowed only for a product
    RISK_EXTREME, // a power, say: even a product reads it in float32
} Risk;

typedef struct {
    Risk risk;
    bool tiny;           // a constant that is too small rather than too large
    bool has_infinities; // or NaNs, in a large constant
} FloatRange;

Role role_of(const Node *node);
// Whether a Cast of the model's own makes this 16-bit value.
bool is_explicit_rounding(const Value *value);
// Reads the constant's numbers, once for each large one.
FloatRange constant_range(const Value *constant);
// `ranges` holds those of the node's operands, by id.
FloatRange result_range(const Node *node, const FloatRange *ranges);

// ---- widths.c: the choice

typedef struct {
    bool stored_wide; // the value is kept in float32
    // These describe the node whose first output it is.
    bool reads_wide; // its operands are float32, and so is what it computes
    bool widens;     // it is a product that takes float16 to float32
} Width;

// Whether the choice applies to a value. Any other keeps its type.
bool is_flexible(const Value *value, const PassOptions *options);
// Whether a node's operand has the type in which the node computes. Indices and resampling weights have not.
bool is_data_operand(const Node *node, int input);
bool is_kept_fp32(const Node *node, const PassOptions *options);
// Returns a new array, by the values' ids.
Width *plan_widths(Graph *graph, const PassOptions *options);

// ---- precision.c: the rewrite

// The pass itself leaves a training step alone, which calls this on the model before it adds the gradients.
bool apply_precision(Graph *graph, const PassOptions *options, GError **error);
