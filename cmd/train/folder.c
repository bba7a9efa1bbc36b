// Lists the images in a folder that has a subfolder for each class, and decodes each once to see that it is sound.
#include "cmd/train/images.h"

#include "api/options.h"
#include "cmd/cli/terminal.h"
#include "frontend/files/tensor_file.h"
#include "ir/support/files.h"

#include <sys/stat.h>

typedef struct {
    char *path;
    const char *class_name; // interned
    GError *fault;          // why it does not decode
    bool is_stray;
} File;

typedef struct {
    GArray *files;         // File
    GHashTable *ancestors; // of the folder being listed, so that a link back to one leads nowhere
    _Atomic guint checked;
} Survey;

static void file_clear(void *data) {
    g_free(((File *)data)->path);
    g_clear_error(&((File *)data)->fault);
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

// Sorted, so that the examples' order is the same on every file system.
static GPtrArray *list_names(const char *folder, GError **error) {
    g_autoptr(GError) cause = NULL;
    g_autoptr(GDir) entries = g_dir_open(folder, 0, &cause);
    if (!entries) {
        fail(error, "%s", cause->message);
        return NULL;
    }
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; (name = g_dir_read_name(entries));)
        g_ptr_array_add(names, g_strdup(name));
    g_ptr_array_sort(names, compare_texts);
    return names;
}

// macOS stores accents apart from their letters, and other systems with them.
static const char *class_name_of(const char *folder_name) {
    g_autofree char *valid = g_utf8_validate(folder_name, -1, NULL)
                                 ? g_strdup(folder_name)
                                 : g_convert(folder_name, -1, "UTF-8", "ISO-8859-1", NULL, NULL, NULL);
    g_autofree char *composed = g_utf8_normalize(valid, -1, G_NORMALIZE_NFC);
    return g_intern_string(composed);
}

static bool is_hidden(const char *name) {
    return name[0] == '.' || g_str_equal(name, "__MACOSX") || g_str_equal(name, "@eaDir");
}

// `class_name` is NULL for the top folder.
static bool list_files(Survey *survey, const char *folder, const char *class_name, GError **error) {
    g_autofree char *real = realpath(folder, NULL);
    if (!real || !g_hash_table_add(survey->ancestors, g_strdup(real)))
        return true;
    g_autoptr(GPtrArray) names = list_names(folder, error);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        g_autofree char *path = g_build_filename(folder, name, NULL);
        struct stat status = {.st_mode = S_IFREG}; // a broken link fails when it is read
        stat(path, &status);
        bool is_stray = is_hidden(name) || !class_name || !S_ISREG(status.st_mode);
        if (is_hidden(name) || !S_ISDIR(status.st_mode))
            g_array_append_vals(survey->files, &(File){g_steal_pointer(&path), class_name, .is_stray = is_stray}, 1);
        else if (!list_files(survey, path, class_name ? class_name : class_name_of(name), error))
            return false;
    }
    g_hash_table_remove(survey->ancestors, real);
    return names != NULL;
}

static bool is_named_as_image(const char *path) {
    return g_regex_match_simple("\\.(png|jpe?g|jfif|bmp|p[bgpn]m|tiff?|webp|gif|hei[cf]|avif|jp2)$", path,
                                G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

// A text may begin as a BMP or a PNM file does, so those signatures alone do not make a file an image.
static void check_file(void *data, void *survey) {
    File *file = data;
    bool mapped;
    g_autoptr(GBytes) bytes = read_file_mapped(file->path, &mapped, &file->fault);
    g_autoptr(Tensor) pixels = bytes ? image_decode(bytes, PIXELS_RGB, &file->fault) : NULL;
    if (!pixels) {
        const char *format = bytes ? image_format(bytes) : NULL;
        bool has_signature = format && !g_str_equal(format, "BMP") && !g_str_equal(format, "PNM");
        file->is_stray = !has_signature && !is_named_as_image(file->path);
    }
    ((Survey *)survey)->checked++;
}

static bool check_files(Survey *survey, const char *folder, GError **error) {
    enum { POLL_MICROSECONDS = 5000 };
    GThreadPool *workers = start_workers(check_file, survey, error);
    if (!workers)
        return false;
    guint count = 0;
    for (guint at = 0; at < survey->files->len; at++) {
        File *file = &g_array_index(survey->files, File, at);
        count += !file->is_stray && g_thread_pool_push(workers, file, NULL);
    }
    for (; survey->checked < count; g_usleep(POLL_MICROSECONDS))
        progress("checking %s: %u of %u files", folder, survey->checked, count);
    g_thread_pool_free(workers, false, true);
    progress_end();
    return true;
}

static bool report_faults(const GArray *files, const char *folder, GError **error) {
    enum { MOST_NAMED = 20 };
    const char *stray = NULL;
    int strays = 0, faults = 0;
    for (guint i = 0; i < files->len; i++) {
        const File *file = &g_array_index(files, File, i);
        if (file->is_stray && strays++ == 0)
            stray = file->path;
        if (!file->is_stray && file->fault && faults++ < MOST_NAMED)
            add_postscript("  %s: %s", file->path, file->fault->message);
    }
    if (strays)
        note("passed over as no image of a class: %s%s", stray, strays > 1 ? ", and others" : "");
    return !faults || fail(error, "%s: %d of the images cannot be read%s:", folder, faults,
                           faults > MOST_NAMED ? ", among them" : "");
}

bool image_list_read(ImageList *list, const char *folder, GError **error) {
    g_autoptr(GArray) files = g_array_new(false, false, sizeof(File));
    g_array_set_clear_func(files, file_clear);
    g_autoptr(GHashTable) ancestors = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    Survey survey = {files, ancestors};
    *list = (ImageList){g_ptr_array_new_with_free_func(g_free), g_ptr_array_new()};
    if (!list_files(&survey, folder, NULL, error) || !check_files(&survey, folder, error) ||
        !report_faults(files, folder, error))
        return false;
    for (guint i = 0; i < files->len; i++) {
        File *file = &g_array_index(files, File, i);
        if (file->is_stray)
            continue;
        remember_input(file->path);
        g_ptr_array_add(list->paths, g_steal_pointer(&file->path));
        g_ptr_array_add(list->class_names, (char *)file->class_name);
        if (g_hash_table_add(seen, (char *)file->class_name))
            strv_append(&list->classes, file->class_name);
    }
    if (!list->classes)
        return fail(error, "%s has neither an .npy file for each input nor a subfolder of images for each class",
                    folder);
    qsort(list->classes, g_strv_length(list->classes), sizeof(char *), compare_texts);
    return true;
}

void image_list_clear(ImageList *list) {
    g_clear_pointer(&list->paths, g_ptr_array_unref);
    g_clear_pointer(&list->class_names, g_ptr_array_unref);
    g_strfreev(list->classes);
}

bool is_image_folder(const char *path, const char *input) {
    g_autofree char *stem = npz_stored_name(input), *first = g_strdup_printf("%s/%s.npy", path, stem);
    g_autofree char *target = g_build_filename(path, TARGET_ARRAY ".npy", NULL);
    bool has_arrays = g_file_test(first, G_FILE_TEST_EXISTS) || g_file_test(target, G_FILE_TEST_EXISTS);
    g_autoptr(GPtrArray) names = has_arrays ? NULL : list_names(path, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *entry = g_build_filename(path, names->pdata[i], NULL);
        if (is_named_as_image(entry) || g_file_test(entry, G_FILE_TEST_IS_DIR))
            return true;
    }
    return false;
}
