// Patterns in the syntax of RE2, which ONNX names.
#pragma once

#include "ir/builder.h"

typedef struct {
    GRegex *regex;
    bool first_is_longest; // backtracking finds the longest match at a position before any other
} Pattern;

// For searching. It lasts as long as `keeper`.
Pattern compile_search_pattern(Builder *b, const char *text, Graph *keeper);
// The longest of the first matches from byte `from` on, in valid UTF-8. False if there is none.
bool pattern_search(Builder *b, const Pattern *pattern, const char *text, int length, int from, int *begin, int *end);
