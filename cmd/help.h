// --help, made from the tables of commands and flags.
#pragma once

#include "cmd/command.h"

#include <stdio.h>

extern const char program_summary[];

void print_overview(FILE *stream);
void print_command_help(const Command *command);
// "-o, --out FILE"
char *flag_synopsis(const Flag *flag);
