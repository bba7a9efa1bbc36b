#include "ir/tensor/strings.h"

#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

enum { PAGE_ENTRIES = 1 << 16, RECENT = 256 };

typedef struct {
    uint64_t holders;
    uint32_t element;
    char text[];
} Entry;

struct StringHold {
    GBytes *elements;
    GArray *held; // the elements as they were when it was taken; NULL before that
    bool due;
};

// What a thread has put off until it settles.
typedef struct {
    GPtrArray *due, *dropped; // StringHold *, a reference each
    GArray *made;             // elements, each held once
    const Entry **recent;     // some of those, by hash: they can be given again without the lock
} Unsettled;

static _Thread_local Unsettled unsettled;

static struct {
    GMutex lock;
    GHashTable *texts; // the `text` of each entry
    // By element; NULL for 0, which is "", and for the vacant ones. A page never moves, so reading takes no lock.
    Entry *_Atomic *_Atomic pages[PAGE_ENTRIES];
    uint32_t last_element;
    GArray *vacant;
} table;

// GLib's own hash collides on texts as plain as "ab" and "bA".
static guint text_hash(gconstpointer text) {
    return (guint)XXH3_64bits(text, strlen(text));
}

static GArray *elements_new(guint room) {
    return g_array_sized_new(false, false, sizeof(uint32_t), room);
}

static GMutexLocker *lock_table(void) {
    GMutexLocker *locker = g_mutex_locker_new(&table.lock);
    if (!table.texts) {
        table.texts = g_hash_table_new(text_hash, g_str_equal);
        table.vacant = elements_new(0);
    }
    return locker;
}

// A run that failed may leave any number in a tensor.
static Entry *entry_at(uint32_t element) {
    Entry *_Atomic *page = table.pages[element / PAGE_ENTRIES];
    return page ? page[element % PAGE_ENTRIES] : NULL;
}

static void set_entry(uint32_t element, Entry *entry) {
    if (!table.pages[element / PAGE_ENTRIES])
        table.pages[element / PAGE_ENTRIES] = g_malloc0_n(PAGE_ENTRIES, sizeof(Entry *));
    atomic_store_explicit(&table.pages[element / PAGE_ENTRIES][element % PAGE_ENTRIES], entry, memory_order_release);
}

static Entry *entry_for(const char *text) {
    char *known = g_hash_table_lookup(table.texts, text);
    if (known)
        return (Entry *)(known - offsetof(Entry, text));
    size_t size = strlen(text) + 1;
    Entry *entry = g_malloc0(sizeof *entry + size);
    g_hash_table_add(table.texts, memcpy(entry->text, text, size));
    if (table.vacant->len > 0) {
        entry->element = g_array_index(table.vacant, uint32_t, table.vacant->len - 1);
        g_array_set_size(table.vacant, table.vacant->len - 1);
    } else {
        entry->element = ++table.last_element;
    }
    set_entry(entry->element, entry);
    return entry;
}

static void release_elements(GArray *elements) {
    if (!elements)
        return;
    for (guint i = 0; i < elements->len; i++) {
        Entry *entry = entry_at(g_array_index(elements, uint32_t, i));
        if (--entry->holders > 0)
            continue;
        g_hash_table_remove(table.texts, entry->text);
        set_entry(entry->element, NULL);
        g_array_append_val(table.vacant, entry->element);
        g_free(entry);
    }
    g_array_unref(elements);
}

static Unsettled *thread_unsettled(void) {
    if (!unsettled.due)
        unsettled = (Unsettled){g_ptr_array_new(), g_ptr_array_new(), elements_new(0), g_new0(const Entry *, RECENT)};
    return &unsettled;
}

const char *string_text(uint32_t element) {
    const Entry *entry = entry_at(element);
    return entry ? entry->text : "";
}

uint32_t string_element(const char *text) {
    if (!*text)
        return 0;
    const Entry **recent = &thread_unsettled()->recent[text_hash(text) % RECENT];
    if (*recent && strcmp((*recent)->text, text) == 0)
        return (*recent)->element;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = lock_table();
    Entry *entry = entry_for(text);
    entry->holders++;
    g_array_append_val(unsettled.made, entry->element);
    *recent = entry;
    return entry->element;
}

StringHold *string_hold_new(GBytes *elements) {
    StringHold *hold = g_atomic_rc_box_new0(StringHold);
    hold->elements = g_bytes_ref(elements);
    string_hold_renew(hold);
    return hold;
}

void string_hold_renew(StringHold *hold) {
    if (!hold->due)
        g_ptr_array_add(thread_unsettled()->due, g_atomic_rc_box_acquire(hold));
    hold->due = true;
}

void string_hold_ref(StringHold *hold) {
    (void)g_atomic_rc_box_acquire(hold);
}

// Even if it is not the last: this thread may have copied the elements, and another may drop the last at any time.
void string_hold_unref(StringHold *hold) {
    g_ptr_array_add(thread_unsettled()->dropped, hold);
}

static void take_hold(StringHold *hold) {
    size_t size;
    const uint32_t *elements = g_bytes_get_data(hold->elements, &size);
    if (hold->held)
        g_array_append_vals(unsettled.made, hold->held->data, hold->held->len);
    hold->held = g_array_set_size(hold->held ? hold->held : elements_new(0), size / sizeof *elements);
    guint count = 0;
    for (size_t i = 0; i < size / sizeof *elements; i++) {
        Entry *entry = entry_at(elements[i]);
        if (entry) {
            entry->holders++;
            g_array_index(hold->held, uint32_t, count++) = entry->element;
        }
    }
    g_array_set_size(hold->held, count);
    hold->due = false;
}

static void hold_clear(void *data) {
    StringHold *hold = data;
    release_elements(hold->held);
    g_bytes_unref(hold->elements);
}

void strings_settle(void) {
    if (!unsettled.due)
        return;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = lock_table();
    for (guint i = 0; i < unsettled.due->len; i++)
        take_hold(g_ptr_array_index(unsettled.due, i));
    g_autoptr(GPtrArray) dropped = unsettled.dropped;
    g_ptr_array_extend_and_steal(dropped, unsettled.due);
    release_elements(unsettled.made);
    g_free((void *)unsettled.recent);
    unsettled = (Unsettled){0};
    for (guint i = 0; i < dropped->len; i++)
        g_atomic_rc_box_release_full(g_ptr_array_index(dropped, i), hold_clear);
}

int64_t strings_alive(void) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = lock_table();
    return g_hash_table_size(table.texts);
}
