// Ends the program with a message and status 1 when the heap runs out. GLib would abort, in any of several ways, and
// the parsers would call a sound file damaged; so this stands between them all and the allocator. Tensors come from
// aligned_alloc and mmap, and their failures are ordinary errors that name the node.
#include <dlfcn.h>
#include <errno.h>
#include <glib.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#if !defined(__SANITIZE_ADDRESS__) && !g_macro__has_feature(address_sanitizer) // it must be the first allocator

// Nothing here allocates.
static G_GNUC_NORETURN void give_up(size_t size) {
    static atomic_flag taken = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&taken))
        pause();
    fflush(stdout);
    fprintf(stderr, "%stessera: error: out of memory: %zu bytes more could not be allocated\n",
            isatty(STDERR_FILENO) ? "\n" : "", size); // a terminal may show a line of progress
    _exit(1);
}

static void *checked(void *memory, size_t size) {
    if (!memory && size > 0)
        give_up(size);
    return memory;
}

// The C library's function, or that of an allocator which is preloaded.
#define NEXT(name)                               \
    ({                                           \
        static void *_Atomic next;               \
        if (!next)                               \
            next = dlsym(RTLD_NEXT, #name);      \
        (__typeof__(&(name)))atomic_load(&next); \
    })

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void *malloc(size_t size) {
    return checked(NEXT(malloc)(size), size);
}

void *calloc(size_t count, size_t size) {
    return checked(NEXT(calloc)(count, size), count * size);
}

void *realloc(void *memory, size_t size) {
    return checked(NEXT(realloc)(memory, size), size);
}

int posix_memalign(void **memory, size_t alignment, size_t size) {
    int status = NEXT(posix_memalign)(memory, alignment, size);
    if (status == ENOMEM)
        give_up(size);
    return status;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#endif
