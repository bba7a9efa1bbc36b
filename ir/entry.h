// Marks the time that a thread spends inside the library. fork() waits until no other thread is inside, so the child
// inherits sound sessions and no lock that is held, be it ours or GLib's. Strings are settled on the way out.
#pragma once

#include <stdint.h>

typedef enum {
    ENTRY_NONE,
    ENTRY_OUTERMOST,
    ENTRY_NESTED, // in a call made by the library itself or by a plugin, or on a pool's thread
} EntryState;

// Opens each public function that allocates, takes a lock or changes a session, and lasts until that returns.
#define ENTER_LIBRARY __attribute__((cleanup(library_leave), unused)) EntryState entered_from = library_enter()

EntryState library_enter(void);
void library_leave(const EntryState *entered_from);
// For a thread that works only while another one, which is inside, waits for it.
void library_enter_as_helper(void);

// As strings_settle, but not within another call, whose tensors may not be filled yet.
void library_settle(void);

// Tells this process from its parent, whose threads it lacks, and from its siblings. It is 0 until a fork, and depends
// only on the order of forks, so it is the same each time that a program runs.
uint64_t process_lineage(void);
