#include "ir/support/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

// A stream has no size to check beforehand, and may have no end.
enum { MAX_STREAM_BYTES = 1 << 30 };
enum { MAX_LINKS = 40 }; // as in Linux

struct OutputFile {
    int fd;
    char *path;      // as the caller spelled it, for messages
    char *target;    // with links resolved; NULL when writing directly
    char *temporary; // the file's name until it is committed, if it has one
    bool replaces;
};

static bool cannot(const char *verb, const char *path, GError **error) {
    return fail(error, "cannot %s %s: %s", verb, path, g_strerror(errno));
}

static char *file_identity(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    return g_strdup_printf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
}

static GHashTable *inputs; // their identities; NULL unless the program has asked
G_LOCK_DEFINE_STATIC(inputs);

void protect_inputs(void) {
    inputs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

void remember_input(const char *path) {
    char *identity = inputs ? file_identity(path) : NULL;
    if (!identity)
        return;
    G_LOCK(inputs);
    g_hash_table_add(inputs, identity);
    G_UNLOCK(inputs);
}

bool refuse_to_replace(const char *path, GError **error) {
    return fail(error, "%s is being read, and an output will not replace it; choose another name", path);
}

bool check_not_input(const char *path, GError **error) {
    g_autofree char *identity = inputs ? file_identity(path) : NULL;
    if (!identity)
        return true;
    G_LOCK(inputs);
    bool is_input = g_hash_table_contains(inputs, identity);
    G_UNLOCK(inputs);
    return !is_input || refuse_to_replace(path, error);
}

// Where a chain of links ends, whether or not a file is there yet. NULL, with errno set, if it has no end.
static char *follow_links(const char *path) {
    g_autofree char *current = g_strdup(path);
    for (int i = 0; i <= MAX_LINKS; i++) {
        g_autofree char *next = g_file_read_link(current, NULL), *folder = g_path_get_dirname(current);
        if (!next)
            return g_steal_pointer(&current);
        g_free(current);
        current = g_path_is_absolute(next) ? g_strdup(next) : g_build_filename(folder, next, NULL);
    }
    errno = ELOOP;
    return NULL;
}

static char *temporary_name(const char *target) {
    g_autofree char *folder = g_path_get_dirname(target);
    return g_strdup_printf("%s/.tessera-%08x%08x", folder, g_random_int(), g_random_int());
}

// A nameless file leaves nothing behind if the process is killed. Naming it later takes /proc, and some file systems
// have no such files.
static int open_temporary(OutputFile *file) {
    g_autofree char *folder = g_path_get_dirname(file->target);
    int fd = access("/proc/self/fd", F_OK) == 0 ? open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666) : -1;
    if (fd >= 0)
        return fd;
    g_autofree char *name = temporary_name(file->target);
    fd = open(name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
    if (fd >= 0)
        file->temporary = g_steal_pointer(&name);
    return fd;
}

OutputFile *output_file_open(const char *path, GError **error) {
    if (!check_not_input(path, error))
        return NULL;
    g_autoptr(OutputFile) file = g_new0(OutputFile, 1);
    file->path = g_strdup(path);
    struct stat old;
    file->replaces = stat(path, &old) == 0;
    if (file->replaces && !S_ISREG(old.st_mode)) {
        file->fd = open(path, O_WRONLY | O_CLOEXEC);
    } else {
        file->target = follow_links(path);
        file->fd = file->target ? open_temporary(file) : -1;
    }
    if (file->fd < 0) {
        cannot("write", path, error);
        return NULL;
    }
    if (file->target && file->replaces)
        fchmod(file->fd, old.st_mode & ACCESSPERMS);
    return g_steal_pointer(&file);
}

bool output_file_write(OutputFile *file, const void *bytes, size_t size, GError **error) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(file->fd, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            return cannot("write", file->path, error);
        done += MAX(written, 0);
    }
    return true;
}

static bool give_name(OutputFile *file) {
    g_autofree char *source = g_strdup_printf("/proc/self/fd/%d", file->fd);
    g_autofree char *name = temporary_name(file->target);
    if (linkat(AT_FDCWD, source, AT_FDCWD, name, AT_SYMLINK_FOLLOW) != 0)
        return false;
    file->temporary = g_steal_pointer(&name);
    return true;
}

bool output_file_commit(OutputFile *file, GError **error) {
    if (!file->target)
        return true;
    // Waiting for the disk is worth its time only where a power cut could cost an older file.
    if ((file->replaces && fsync(file->fd) != 0) || (!file->temporary && !give_name(file)) ||
        close(g_steal_fd(&file->fd)) != 0 || rename(file->temporary, file->target) != 0)
        return cannot("write", file->path, error);
    g_clear_pointer(&file->temporary, g_free);
    return true;
}

void output_file_free(OutputFile *file) {
    if (file->fd >= 0)
        close(file->fd);
    if (file->temporary)
        unlink(file->temporary);
    g_free(file->path);
    g_free(file->target);
    g_free(file->temporary);
    g_free(file);
}

bool write_file(const char *path, const void *bytes, size_t size, GError **error) {
    g_autoptr(OutputFile) file = output_file_open(path, error);
    return file && output_file_write(file, bytes, size, error) && output_file_commit(file, error);
}

static GBytes *read_stream(int fd, const char *path, GError **error) {
    g_autoptr(GByteArray) contents = g_byte_array_new();
    uint8_t block[1 << 16];
    for (ssize_t got; (got = read(fd, block, sizeof block)) != 0;) {
        if (got < 0 && errno != EINTR) {
            cannot("read", path, error);
            return NULL;
        }
        if (contents->len + got > MAX_STREAM_BYTES) {
            fail(error, "%s is a stream of more than the limit of %d bytes; save it as a file", path, MAX_STREAM_BYTES);
            return NULL;
        }
        g_byte_array_append(contents, block, MAX(got, 0));
    }
    return g_byte_array_free_to_bytes(g_steal_pointer(&contents));
}

static GBytes *map_file(int fd, const char *path, GError **error) {
    g_autoptr(GError) cause = NULL;
    g_autoptr(GMappedFile) mapped = g_mapped_file_new_from_fd(fd, FALSE, &cause);
    if (mapped)
        return g_mapped_file_get_bytes(mapped);
    fail(error, "cannot read %s: %s", path, cause->message);
    return NULL;
}

GBytes *read_file_mapped(const char *path, bool *mapped, GError **error) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        cannot("read", path, error);
        return NULL;
    }
    struct stat status;
    *mapped = fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
    GBytes *bytes = *mapped ? map_file(fd, path, error) : read_stream(fd, path, error);
    close(fd);
    return bytes;
}

GBytes *read_file(const char *path, GError **error) {
    bool mapped;
    remember_input(path);
    return read_file_mapped(path, &mapped, error);
}

bool same_file(const char *a, const char *b) {
    g_autofree char *first = file_identity(a), *second = file_identity(b);
    return first && g_strcmp0(first, second) == 0;
}

// NULL if the folder is not there.
static char *future_path(const char *path) {
    g_autofree char *target = follow_links(path);
    if (!target)
        return NULL;
    g_autofree char *folder = g_path_get_dirname(target), *name = g_path_get_basename(target);
    g_autofree char *real_folder = realpath(folder, NULL);
    return real_folder ? g_build_filename(real_folder, name, NULL) : NULL;
}

bool same_destination(const char *a, const char *b) {
    if (g_file_test(a, G_FILE_TEST_EXISTS))
        return same_file(a, b);
    g_autofree char *first = future_path(a), *second = future_path(b);
    return first && g_strcmp0(first, second) == 0;
}
