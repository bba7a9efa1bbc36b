// The text form of a graph, which parses back. docs/ir.md gives the grammar.
//
//     %x: f32[2,3] = input
//     %w: f32[3,4] = constant random(1)
//     %p = matmul(%x, %w)                  # a type that can be inferred may be left out
//     %y = max(%p, 0.5)                    # a map goes by its scalar op's name, and broadcasts
//     output %y
#pragma once

#include "ir/graph.h"

char *graph_to_text(const Graph *graph);

// Builds exactly what the text says: nothing is folded or merged. Types are checked; in-place claims are left to
// graph_verify. An error gives the line.
Graph *graph_parse(const char *text, GError **error);
