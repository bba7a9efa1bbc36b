// --help, made from the tables of commands and flags.
#pragma once

#include "cmd/command.h"

#include <stdio.h>

extern const char program_summary[];

void print_overview(FILE *stream);
void print_command_help(const Command *command);
// "-o, --out FILE"
char *flag_synopsis(const Flag *flag);

// For quoting help in other languages. `pairs` holds each text to replace and then its replacement, and ends with NULL.
// Interned.
const char *replaced(const char *text, const char *const *pairs);
#define REPLACED(text, ...) replaced((text), (const char *const[]){__VA_ARGS__, NULL})
