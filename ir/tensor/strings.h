// The texts behind string elements. An element is a number, the same for the same text, so ops move and compare strings
// as they do integers, and never see who owns them. Each string tensor has a hold on the texts that it names, and a
// text is freed with its last hold.
//
// A tensor is filled after it is made, so its hold is taken only when its thread next settles. Until then the thread
// keeps every text that it has made or let go of.
#pragma once

#include "ir/tensor/dtype.h"

#include <glib.h>

typedef struct StringHold StringHold;

StringHold *string_hold_new(GBytes *elements);
void string_hold_renew(StringHold *hold); // for elements that are written after the hold was taken
void string_hold_ref(StringHold *hold);
void string_hold_unref(StringHold *hold);

// Takes the holds that are due, and frees the texts that have none. The string tensors that this thread has made must
// be filled by now, and it may keep no elements outside tensors.
void strings_settle(void);

int64_t strings_alive(void); // in the whole process
