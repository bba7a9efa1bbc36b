// The tokens of the text form. Each function first skips spaces and # comments. Errors go through the builder, and
// returned text lives in its graph.
#pragma once

#include "ir/builder.h"

typedef struct {
    Builder *b;
    const char *at;
} Scanner;

char scan_peek(Scanner *s); // the next token's first character; 0 at the end
// Takes a word or a piece of punctuation if it comes next.
bool scan_accept(Scanner *s, const char *token);
void scan_expect(Scanner *s, const char *token);

const char *scan_word(Scanner *s);
const char *scan_name(Scanner *s); // a word, or quoted text
int64_t scan_integer(Scanner *s);
double scan_float(Scanner *s);
Scalar scan_element(Scanner *s, DType dtype);
Dims scan_dims(Scanner *s);
Type scan_type(Scanner *s);
Box scan_box(Scanner *s);
