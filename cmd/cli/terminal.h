// What the user sees: results on standard output; notes, errors and progress on standard error.
#pragma once

#include "backend/threads.h"

#include <stdint.h>
#include <stdio.h>

// Text from a model or a file, with whatever could drive a terminal escaped. Interned.
const char *printable(const char *text);
// "1.5 MiB", and "25.6 M" for a count. Interned.
const char *bytes_text(double bytes);
const char *count_text(double count);

typedef enum { STYLE_PLAIN, STYLE_BOLD, STYLE_DIM, STYLE_GOOD, STYLE_BAD } Style;
// The escape sequence for a style: empty unless the stream is a terminal and NO_COLOR is unset.
const char *style(FILE *stream, Style style);

// These escape the whole message, line breaks too, since any part may come from a model.
void note(const char *format, ...) G_GNUC_PRINTF(1, 2);
void print_error(const char *message);
// A line to follow the next error, such as where the work so far was saved.
void add_postscript(const char *format, ...) G_GNUC_PRINTF(1, 2);

// Shows a line on standard error, if that is a terminal and the work has lasted a moment, until the next call or
// progress_end. The seconds spent count up beside it. Call progress_end before printing results.
void progress(const char *format, ...) G_GNUC_PRINTF(1, 2);
void progress_end(void);
// Says why work is taking long. Where that line cannot be shown, it is a note, once the program has run a few seconds.
void progress_detail(const char *detail);
// While they are muted, notes are dropped.
void mute_notes(bool muted);
