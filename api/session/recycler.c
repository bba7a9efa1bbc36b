#include "api/session/internal.h"

enum {
    RECYCLED_FROM = 16 << 10, // bytes; the heap keeps smaller blocks by itself
    MOST_IDLE = 256,
    ALWAYS_KEPT = 4 << 20, // bytes; blocks that came and went with each request's size would fragment the heap
};

struct Recycler {
    GMutex lock;
    GQueue idle;  // GBytes, the latest first
    int64_t lent; // in bytes, since the last trim
};

typedef struct {
    Recycler *recycler;
    GBytes *block;
} Loan;

Recycler *recycler_new(void) {
    Recycler *recycler = g_atomic_rc_box_new0(Recycler);
    g_mutex_init(&recycler->lock);
    return recycler;
}

static void recycler_clear(void *data) {
    Recycler *recycler = data;
    g_queue_clear_full(&recycler->idle, (GDestroyNotify)g_bytes_unref);
    g_mutex_clear(&recycler->lock);
}

void recycler_unref(Recycler *recycler) {
    g_atomic_rc_box_release_full(recycler, recycler_clear);
}

static void end_loan(void *data) {
    Loan *loan = data;
    Recycler *recycler = loan->recycler;
    g_mutex_lock(&recycler->lock);
    g_queue_push_head(&recycler->idle, loan->block);
    if (recycler->idle.length > MOST_IDLE)
        g_bytes_unref(g_queue_pop_tail(&recycler->idle));
    g_mutex_unlock(&recycler->lock);
    recycler_unref(recycler);
    g_free(loan);
}

static int64_t idle_bytes(const Recycler *recycler) {
    int64_t idle = 0;
    for (const GList *link = recycler->idle.head; link; link = link->next)
        idle += (int64_t)g_bytes_get_size(link->data);
    return idle;
}

void recycler_trim(Recycler *recycler, int64_t kept) {
    enum { FAR_MORE = 4 };
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&recycler->lock);
    if (idle_bytes(recycler) > MAX(kept, FAR_MORE * recycler->lent))
        g_queue_clear_full(&recycler->idle, (GDestroyNotify)g_bytes_unref);
    recycler->lent = 0;
}

// Beyond the first few megabytes, a new block replaces the oldest idle one.
static GBytes *take_block(Recycler *recycler, int64_t size, GError **error) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&recycler->lock);
    recycler->lent += size;
    for (GList *link = recycler->idle.head; link; link = link->next) {
        GBytes *block = link->data;
        int64_t room = (int64_t)g_bytes_get_size(block);
        if (room >= size && room / 2 <= size) {
            g_queue_delete_link(&recycler->idle, link);
            return block;
        }
    }
    bool sizes_vary = recycler->idle.length > 0;
    if (idle_bytes(recycler) + size > ALWAYS_KEPT)
        g_bytes_unref(g_queue_pop_tail(&recycler->idle));
    return bytes_allocate_dense(sizes_vary ? size + size / 4 : size, error);
}

Tensor *recycler_tensor(Recycler *recycler, const Type *type, GError **error) {
    int64_t size = type_bytes(type);
    if (size < RECYCLED_FROM)
        return tensor_new(type, error);
    GBytes *block = take_block(recycler, size, error);
    if (!block)
        return NULL;
    Loan loan = {g_atomic_rc_box_acquire(recycler), block};
    g_autoptr(GBytes) bytes =
        g_bytes_new_with_free_func(g_bytes_get_data(block, NULL), size, end_loan, g_memdup2(&loan, sizeof loan));
    return tensor_from_bytes(type, bytes, error);
}
