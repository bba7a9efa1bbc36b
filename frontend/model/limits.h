// Limits on what a model may ask of the frontend. docs/safety.md gives their reasons.
#pragma once

enum {
    MAX_MESSAGE_DEPTH = 100,
    MAX_MESSAGES = 1 << 23,
    MAX_ATTRIBUTES = 256,        // of one node
    MAX_GRAPH_NESTING = 30,      // subgraphs and function calls, together
    MAX_EXPANSION = 1 << 21,     // nodes, operands and attributes that function calls may add
    MOST_UNROLLED_ROUNDS = 16,   // a longer Loop or Scan is a counted loop, if it can be
    MAX_UNROLLED = 1 << 13,      // nodes that a loop may unroll to before the session drives it instead
    MAX_FORCED_UNROLL = 1 << 18, // the same where the model must be one stage
    MAX_BODY_RUNS = 1 << 22,     // of all interpreted subgraphs in one run of a model
    MAX_SEQUENCE_LENGTH = 1 << 16,
    NEWEST_OPSET = 27,
};
