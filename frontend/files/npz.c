#include "frontend/files/tensor_file.h"

#include <inttypes.h>
#include <string.h>
#include <zip.h>

// What an archive may hold beyond its own size. Deflate packs up to a thousand bytes into one.
#define MAX_INFLATED_BYTES ((uint64_t)4 << 30)
// libzip stores local time, so this is noon on 1 January 2000 in every time zone.
#define FIXED_DATE (&(struct tm){.tm_year = 100, .tm_mday = 1, .tm_hour = 12, .tm_isdst = -1})

G_DEFINE_AUTOPTR_CLEANUP_FUNC(zip_t, zip_discard)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(zip_file_t, zip_fclose)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(zip_source_t, zip_source_free)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(zip_error_t, zip_error_fini)

static void named_tensor_clear(void *element) {
    NamedTensor *array = element;
    g_free(array->name);
    tensor_unref(array->tensor);
}

GArray *named_tensors_new(void) {
    GArray *arrays = g_array_new(FALSE, FALSE, sizeof(NamedTensor));
    g_array_set_clear_func(arrays, named_tensor_clear);
    return arrays;
}

void named_tensors_add(GArray *arrays, const char *name, Tensor *tensor) {
    NamedTensor array = {g_strdup(name), tensor_ref(tensor)};
    g_array_append_val(arrays, array);
}

bool npz_recognise(GBytes *file) {
    size_t size;
    const char *bytes = g_bytes_get_data(file, &size);
    return size >= 4 && (memcmp(bytes, "PK\3\4", 4) == 0 || memcmp(bytes, "PK\5\6", 4) == 0);
}

// The caller keeps its reference to the source.
static zip_t *open_archive(zip_source_t *source, int flags, GError **error) {
    g_auto(zip_error_t) cause;
    zip_error_init(&cause);
    zip_t *archive = zip_open_from_source(source, flags, &cause);
    if (archive)
        zip_source_keep(source);
    else
        fail(error, "the .npz file is truncated or damaged: %s", zip_error_strerror(&cause));
    return archive;
}

static bool check_members(zip_t *archive, uint64_t file_bytes, GError **error) {
    uint64_t room = file_bytes + MAX_INFLATED_BYTES;
    for (int64_t i = 0; i < zip_get_num_entries(archive, 0); i++) {
        zip_stat_t member;
        if (zip_stat_index(archive, i, 0, &member) != 0)
            return fail(error, "the .npz file is damaged: %s", zip_strerror(archive));
        if (g_str_has_suffix(member.name, ".pkl"))
            return fail(error, "this is a pickled PyTorch file, not an .npz; save the arrays with numpy.savez");
        if (member.size > room)
            return fail(error, "the arrays unpack to more than the limit of %" PRIu64 " GiB; save them uncompressed",
                        MAX_INFLATED_BYTES >> 30);
        room -= member.size;
    }
    return true;
}

// The first `size` bytes of a member.
static GBytes *unpack(zip_t *archive, const zip_stat_t *member, uint64_t size, GError **error) {
    g_autoptr(zip_file_t) stream = zip_fopen_index(archive, member->index, 0);
    if (!stream) {
        fail(error, "%s", zip_strerror(archive));
        return NULL;
    }
    g_autoptr(GBytes) contents = bytes_allocate((int64_t)size, error);
    // Only a read past the end makes libzip compare the checksum.
    char beyond;
    if (contents && (zip_fread(stream, (void *)g_bytes_get_data(contents, NULL), size) != (int64_t)size ||
                     (size == member->size && zip_fread(stream, &beyond, 1) != 0))) {
        fail(error, "its data is damaged");
        return NULL;
    }
    return g_steal_pointer(&contents);
}

static bool peek_member(zip_t *archive, const zip_stat_t *member, Type *type, GError **error) {
    g_autoptr(GBytes) head = unpack(archive, member, MIN(member->size, NPY_HEAD_BYTES), error);
    size_t needed = 0;
    return head && npy_peek(head, type, &needed, error) &&
           (needed == member->size ||
            fail(error, "%s takes %zu bytes, and it has %" PRIu64, type_text(type).text, needed, member->size));
}

GArray *npz_read(GBytes *file, GError **error) {
    return npz_read_admitted(file, NULL, NULL, error);
}

GArray *npz_read_admitted(GBytes *file, NpzAdmit admit, const void *data, GError **error) {
    size_t size = g_bytes_get_size(file);
    g_autoptr(zip_source_t) source = zip_source_buffer_create(g_bytes_get_data(file, NULL), size, 0, NULL);
    g_autoptr(zip_t) archive = open_archive(source, ZIP_RDONLY, error);
    if (!archive || !check_members(archive, size, error))
        return NULL;
    g_autoptr(GArray) arrays = named_tensors_new();
    for (int64_t i = 0; i < zip_get_num_entries(archive, 0); i++) {
        zip_stat_t member;
        zip_stat_index(archive, i, 0, &member);
        size_t suffix = g_str_has_suffix(member.name, ".npy") ? strlen(".npy") : 0;
        g_autofree char *name = g_strndup(member.name, strlen(member.name) - suffix);
        Type type;
        bool admitted = peek_member(archive, &member, &type, error) && (!admit || admit(name, &type, data, error));
        g_autoptr(GBytes) contents = admitted ? unpack(archive, &member, member.size, error) : NULL;
        g_autoptr(Tensor) tensor = contents ? npy_read(contents, error) : NULL;
        if (!tensor) {
            g_prefix_error(error, "array '%s': ", name);
            return NULL;
        }
        named_tensors_add(arrays, name, tensor);
    }
    return g_steal_pointer(&arrays);
}

char *npz_stored_name(const char *name) {
    g_autofree char *text = g_utf8_make_valid(name, -1);
    bool climbs = g_regex_match_simple("(^|[/\\\\])\\.\\.[/\\\\]", text, 0, 0);
    return climbs ? g_uri_escape_string(text, NULL, TRUE) : g_steal_pointer(&text);
}

static bool add_member(zip_t *archive, const char *name, GBytes *contents) {
    g_autofree char *stem = npz_stored_name(name);
    g_autofree char *member = g_strconcat(stem, ".npy", NULL);
    zip_source_t *source = zip_source_buffer(archive, g_bytes_get_data(contents, NULL), g_bytes_get_size(contents), 0);
    int64_t index = zip_file_add(archive, member, source, ZIP_FL_ENC_UTF_8 | ZIP_FL_OVERWRITE);
    if (index < 0)
        zip_source_free(source);
    return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_mtime(archive, index, mktime(FIXED_DATE), 0) == 0;
}

static GBytes *source_contents(zip_source_t *source, GError **error) {
    zip_stat_t status;
    zip_source_stat(source, &status);
    GBytes *contents = bytes_allocate((int64_t)status.size, error);
    if (contents) {
        zip_source_open(source);
        zip_source_read(source, (void *)g_bytes_get_data(contents, NULL), status.size);
        zip_source_close(source);
    }
    return contents;
}

GBytes *npz_write(const GArray *arrays, GError **error) {
    // libzip removes an archive that has no members.
    static const char empty_archive[22] = "PK\5\6";
    if (!arrays->len)
        return g_bytes_new_static(empty_archive, sizeof empty_archive);

    g_autoptr(GPtrArray) members = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_autoptr(zip_source_t) source = zip_source_buffer_create(NULL, 0, 0, NULL);
    g_autoptr(zip_t) archive = open_archive(source, ZIP_TRUNCATE, error);
    bool added = archive != NULL;
    for (guint i = 0; added && i < arrays->len; i++) {
        const NamedTensor *array = &g_array_index(arrays, NamedTensor, i);
        GBytes *contents = npy_write(array->tensor, error);
        if (!contents)
            return NULL;
        g_ptr_array_add(members, contents);
        added = add_member(archive, array->name, contents);
    }
    if (archive && (!added || zip_close(archive) != 0)) {
        fail(error, "cannot make the .npz file: %s", zip_strerror(archive));
        return NULL;
    }
    return g_steal_pointer(&archive) ? source_contents(source, error) : NULL;
}
