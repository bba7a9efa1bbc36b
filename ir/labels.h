// How values and nodes are spelled, in every outward form of a graph.
#pragma once

#include "ir/graph.h"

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
