// A counted loop's sequences and stacks on tiles. Each is a table [1, rounds, columns] that stays where it is, while
// one row a round is sent from it or to it. What these functions return lasts until the current group is lowered.
#pragma once

#include "backend/tile/lower/mapper.h"

// A table for a value whose first axis is the rounds. It is filled from `contents`, unless that is NULL.
Mapping *table_of(Mapper *m, const Value *value, Mapping *contents, const char *origin);
// `index` is an i64 scalar. The row has the type of `like`.
Mapping *table_row(Mapper *m, Mapping *table, const Mapping *index, const Value *like, const char *origin);
void table_put_row(Mapper *m, const Mapping *table, const Mapping *index, Mapping *row, const char *origin);
