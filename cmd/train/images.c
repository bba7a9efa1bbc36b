// Only the images of the batch at hand and of the next are in memory. Each is a function of its file and its variation,
// so neither the threads nor the timing change a bit.
#include "cmd/train/images.h"

#include "frontend/files/tensor_file.h"
#include "ir/support/cores.h"
#include "ir/support/files.h"

#include <string.h>

typedef struct {
    Example example;
    RunValue pixels;
    GError *failure;
    bool is_done;
} Decoding;

typedef struct {
    RowSource source; // first, so that it leads to the rest
    GPtrArray *paths;
    ValueInfo input; // for one image
    PictureOptions options;
    GThreadPool *workers;
    GHashTable *decodings; // Decoding *, found by its example; the workers do not touch the table
    GMutex lock;           // over each `is_done`
    GCond one_is_done;
} Images;

static guint example_hash(const void *data) {
    const Example *example = data;
    return (guint)(example->row ^ example->variation);
}

static gboolean example_equal(const void *a, const void *b) {
    return memcmp(a, b, sizeof(Example)) == 0;
}

static void decoding_free(void *data) {
    Decoding *decoding = data;
    run_value_clear(&decoding->pixels);
    g_clear_error(&decoding->failure);
    g_free(decoding);
}

static void decode(void *data, void *owner) {
    Decoding *d = data;
    Images *images = owner;
    const char *path = images->paths->pdata[d->example.row];
    PictureOptions options = images->options;
    options.variation = d->example.variation;
    bool mapped;
    g_autoptr(GBytes) file = read_file_mapped(path, &mapped, &d->failure);
    if (file && !picture_read(file, &images->input, &options, &d->pixels, &d->failure))
        g_prefix_error(&d->failure, "%s: ", path);
    g_mutex_lock(&images->lock);
    d->is_done = true;
    g_cond_signal(&images->one_is_done);
    g_mutex_unlock(&images->lock);
}

static void expect(RowSource *source, const Example *examples, int64_t count) {
    Images *images = (Images *)source;
    for (int64_t i = 0; i < count; i++) {
        if (g_hash_table_contains(images->decodings, &examples[i]))
            continue;
        Decoding *decoding = g_memdup2(&(Decoding){examples[i]}, sizeof(Decoding));
        g_hash_table_add(images->decodings, decoding);
        g_thread_pool_push(images->workers, decoding, NULL);
    }
}

static const Decoding *wait_for(Images *images, const Example *example) {
    const Decoding *decoding = g_hash_table_lookup(images->decodings, example);
    g_mutex_lock(&images->lock);
    while (!decoding->is_done)
        g_cond_wait(&images->one_is_done, &images->lock);
    g_mutex_unlock(&images->lock);
    return decoding;
}

static bool fill(RowSource *source, const Example *examples, int64_t count, void *batch, GError **error) {
    Images *images = (Images *)source;
    int64_t bytes = type_bytes(&images->input.type);
    expect(source, examples, count);
    for (int64_t i = 0; i < count; i++) {
        const Decoding *decoding = wait_for(images, &examples[i]);
        if (decoding->failure) {
            g_propagate_error(error, g_error_copy(decoding->failure));
            return false;
        }
        memcpy((char *)batch + i * bytes, decoding->pixels.tensor->data, bytes);
    }
    for (int64_t i = 0; i < count; i++)
        g_hash_table_remove(images->decodings, &examples[i]);
    return true;
}

GThreadPool *start_workers(GFunc work, void *data, GError **error) {
    g_autoptr(GError) cause = NULL;
    GThreadPool *workers = g_thread_pool_new(work, data, usable_cores(), true, &cause);
    if (!cause)
        return workers;
    if (workers)
        g_thread_pool_free(workers, true, true);
    fail(error, "cannot start the threads that decode images: %s", cause->message);
    return NULL;
}

static Tensor *make_labels(const ImageList *list, char **classes, GError **error) {
    g_autoptr(GHashTable) numbers = g_hash_table_new(g_str_hash, g_str_equal);
    for (int i = 0; classes[i]; i++)
        g_hash_table_insert(numbers, classes[i], GINT_TO_POINTER(i));
    Tensor *labels = tensor_new(&(Type){DT_I64, 1, {list->paths->len}}, error);
    for (guint i = 0; labels && i < list->paths->len; i++)
        tensor_set_int(labels, i, GPOINTER_TO_INT(g_hash_table_lookup(numbers, list->class_names->pdata[i])));
    return labels;
}

RowSource *image_source_new(const ImageList *list, char **classes, const char *input, const Type *type,
                            const PictureOptions *options, GError **error) {
    g_autoptr(Tensor) labels = make_labels(list, classes, error);
    if (!labels)
        return NULL;
    Images *images = g_new(Images, 1);
    *images = (Images){{g_intern_string(input), {*type}, named_tensors_new(), expect, fill},
                       g_ptr_array_ref(list->paths),
                       {.ranked = true, .type = *type},
                       *options,
                       .decodings = g_hash_table_new_full(example_hash, example_equal, decoding_free, NULL)};
    images->source.array.type.dims[0] = list->paths->len;
    named_tensors_add(images->source.others, TARGET_ARRAY, labels);
    g_mutex_init(&images->lock);
    g_cond_init(&images->one_is_done);
    if ((images->workers = start_workers(decode, images, error)))
        return &images->source;
    image_source_free(&images->source);
    return NULL;
}

void image_source_free(RowSource *source) {
    Images *images = (Images *)source;
    if (images->workers)
        g_thread_pool_free(images->workers, true, true);
    g_hash_table_unref(images->decodings);
    g_cond_clear(&images->one_is_done);
    g_mutex_clear(&images->lock);
    g_ptr_array_unref(images->paths);
    g_array_unref(source->others);
    g_free(images);
}
