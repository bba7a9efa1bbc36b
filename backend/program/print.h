// A program as text, for `dump --after lower`. It does not parse back; docs/ir.md explains how to read it.
#pragma once

#include "backend/program/program.h"

char *program_to_text(const Program *program);
