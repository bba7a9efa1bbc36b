// The text form of a graph, which parses back. docs/ir.md gives the grammar.
//
//     %x: f32[2,3] = input
//     %w: f32[3,4] = constant random(1)
//     %p = matmul(%x, %w)                  # a type that can be inferred may be left out
//     %y = max(%p, 0.5)                    # a map goes by its scalar op's name, and broadcasts
//     output %y
#pragma once

#include "ir/graph.h"

// The first prints a large constant as `elided`, and the second in full.
char *graph_to_text(const Graph *graph);
char *graph_to_text_with_weights(const Graph *graph);

// Builds exactly what the text says: nothing is folded or merged. Types are checked; in-place claims are left to
// graph_verify. An error gives the line.
Graph *graph_parse(const char *text, GError **error);
// The same for a text that a user gives. The inputs that `constants` (name -> Tensor *, or NULL) names become
// constants. `elided_line` is that of the first constant whose numbers the text leaves out, or 0.
Graph *graph_parse_model(const char *text, GHashTable *constants, int *elided_line, GError **error);
// Whether a file is text whose first word is a label.
bool graph_text_recognise(GBytes *file);

// ---- A graph in forms that other tools read. Names from a model stay text in both.

// For Graphviz.
char *graph_to_dot(const Graph *graph);
// One object with "inputs", "nodes" and "outputs"; docs/ir.md lists the fields.
char *graph_to_json(const Graph *graph);

// ---- How values and nodes are spelled, in every outward form of a graph.

// Returns a label for each value, by id: %name, %"any name", %name~2 for a name's second use, or %12, its id,
// for a value without one. No two are equal. An id that is not in the graph has NULL.
GPtrArray *graph_labels(const Graph *graph);
static inline const char *label_of(const GPtrArray *labels, const Value *value) {
    return g_ptr_array_index(labels, value->id);
}
// One label, for a message, without the mark of a second use. The graph owns it.
const char *value_label(Graph *graph, const Value *value);

// The primitive's name or, for a map, its scalar op's.
const char *node_operation(const Node *node);
// The attributes that this name leaves unsaid: `map_fields` for a map. May be NULL.
const Field *node_fields(const Node *node);
extern const Field map_fields[];

bool is_word_character(char c);
// Appends `text` with \xNN for each byte of what is not printable UTF-8, so that it cannot drive a terminal.
void append_printable(GString *out, const char *text);
// The same in double quotes, with \" and \\.
void append_quoted(GString *out, const char *text);
// Appends `text` bare if it is a word that does not start with a digit, and quoted otherwise.
void append_name(GString *out, const char *text);
