#include "ir/entry.h"

#include "ir/tensor/strings.h"

#include <pthread.h>

// Calls share it, and a fork takes it alone. New calls queue behind a fork, which busy threads would otherwise starve.
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static uint64_t lineage;
static _Atomic uint64_t forks;
static _Thread_local uint64_t fork_number;
static _Thread_local EntryState state;
static _Thread_local int open_calls;

EntryState library_enter(void) {
    EntryState entered_from = state;
    if (state == ENTRY_NONE)
        pthread_rwlock_rdlock(&gate);
    state = state == ENTRY_NONE ? ENTRY_OUTERMOST : ENTRY_NESTED;
    open_calls++;
    return entered_from;
}

void library_leave(const EntryState *entered_from) {
    library_settle();
    open_calls--;
    state = *entered_from;
    if (state == ENTRY_NONE)
        pthread_rwlock_unlock(&gate);
}

void library_enter_as_helper(void) {
    state = ENTRY_NESTED;
    open_calls = 1;
}

void library_settle(void) {
    if (open_calls <= 1)
        strings_settle();
}

uint64_t process_lineage(void) {
    return lineage;
}

// A plugin or a signal handler that forks from inside a call would wait for itself.
static void before_fork(void) {
    fork_number = ++forks;
    if (state == ENTRY_NONE)
        pthread_rwlock_wrlock(&gate);
}

static void in_parent(void) {
    if (state == ENTRY_NONE)
        pthread_rwlock_unlock(&gate);
}

// The old gate still counts the parent's waiting threads.
static void in_child(void) {
    lineage = lineage * 0x9E3779B97F4A7C15 + fork_number; // odd, so that no bit is lost
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    if (state != ENTRY_NONE)
        pthread_rwlock_rdlock(&gate);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}
