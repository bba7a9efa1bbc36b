// Maps each file of external data once. A model names those files, so it must not be able to name any others: a
// location has to stay inside the model's folder, both as written and with its symbolic links followed.
#include "frontend/model/proto.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct ExternalFiles {
    char *folder; // the model's, resolved
    // A hub's download cache makes every file a link into one flat store. This is the folder that the model's own
    // link leads to, and otherwise the same as `folder`.
    char *store;
    GHashTable *mapped; // location -> GBytes *
};

static char *resolved(const char *path) {
    char *real = realpath(path, NULL);
    return real ? real : g_canonicalize_filename(path, NULL);
}

ExternalFiles *external_files_new(const char *model_path) {
    g_autofree char *folder = g_path_get_dirname(model_path);
    g_autofree char *real_model = resolved(model_path);
    ExternalFiles *files = g_new(ExternalFiles, 1);
    *files = (ExternalFiles){resolved(folder), g_path_get_dirname(real_model),
                             g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref)};
    return files;
}

void external_files_free(ExternalFiles *files) {
    g_free(files->folder);
    g_free(files->store);
    g_hash_table_unref(files->mapped);
    g_free(files);
}

GList *external_mappings(const ExternalFiles *files) {
    return g_hash_table_get_values(files->mapped);
}

static bool is_inside(const char *path, const char *folder) {
    return g_str_has_prefix(path, folder) && (path[strlen(folder)] == '/' || strcmp(folder, "/") == 0);
}

static bool is_in_store(const ExternalFiles *files, const char *path) {
    g_autofree char *folder = g_path_get_dirname(path);
    return strcmp(folder, files->store) == 0;
}

static bool check_location(const ExternalFiles *files, const char *location, char **real, GError **error) {
    g_autofree char *path = g_canonicalize_filename(location, files->folder);
    if (g_path_is_absolute(location) || !is_inside(path, files->folder))
        return fail(error, "its external data \"%s\" lies outside the model's folder", location);
    *real = realpath(path, NULL);
    if (!*real)
        return fail(error, "cannot read its external data \"%s\", which belongs beside the model: %s", location,
                    g_strerror(errno));
    if (!is_inside(*real, files->folder) && !is_in_store(files, *real))
        return fail(error, "its external data \"%s\" is a link that leads outside the model's folder", location);
    return g_file_test(*real, G_FILE_TEST_IS_REGULAR) ||
           fail(error, "its external data \"%s\" is not a regular file", location);
}

static GBytes *map_location(ExternalFiles *files, const char *location, GError **error) {
    GBytes *bytes = g_hash_table_lookup(files->mapped, location);
    g_autofree char *real = NULL;
    if (bytes || !check_location(files, location, &real, error))
        return bytes;
    g_autoptr(GMappedFile) file = g_mapped_file_new(real, false, error);
    if (!file)
        return NULL;
    bytes = g_mapped_file_get_bytes(file);
    g_hash_table_insert(files->mapped, g_strdup(location), bytes);
    return bytes;
}

static const char *entry(const Onnx__TensorProto *proto, const char *key) {
    for (size_t i = 0; i < proto->n_external_data; i++)
        if (g_strcmp0(proto->external_data[i]->key, key) == 0)
            return proto->external_data[i]->value;
    return NULL;
}

char *external_path(const ExternalFiles *files, const Onnx__TensorProto *proto) {
    const char *location = entry(proto, "location");
    return location ? g_build_filename(files->folder, location, NULL) : NULL;
}

static bool read_number(const Onnx__TensorProto *proto, const char *key, gint64 *number, GError **error) {
    const char *text = entry(proto, key);
    return !text || g_ascii_string_to_signed(text, 10, 0, INT64_MAX, number, NULL) ||
           fail(error, "its external data has the %s \"%s\", expected a number of bytes", key, text);
}

static bool check_extent(GBytes *file, const char *location, int64_t offset, int64_t length, GError **error) {
    int64_t size = (int64_t)g_bytes_get_size(file);
    if (offset <= size && length <= size - offset)
        return true;
    static const char pointer[] = "version https://git-lfs";
    if (size >= (int64_t)sizeof pointer && memcmp(g_bytes_get_data(file, NULL), pointer, strlen(pointer)) == 0)
        return fail(error, "its external data \"%s\" is a Git LFS pointer; fetch it with `git lfs pull`", location);
    return fail(error,
                "its external data \"%s\" is truncated: it has %" PRId64 " bytes, and the tensor takes %" PRId64
                " from byte %" PRId64,
                location, size, length, offset);
}

GBytes *external_data(ExternalFiles *files, const Onnx__TensorProto *proto, int64_t size, GError **error) {
    const char *location = entry(proto, "location");
    if (!location || !*location) {
        fail(error, "its data is external, but it names no location");
        return NULL;
    }
    gint64 offset = 0, length = 0;
    if (!read_number(proto, "offset", &offset, error) || !read_number(proto, "length", &length, error))
        return NULL;
    length = length ? length : size;
    GBytes *file = map_location(files, location, error);
    return file && check_extent(file, location, offset, length, error) ? g_bytes_new_from_bytes(file, offset, length)
                                                                       : NULL;
}
