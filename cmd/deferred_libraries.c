// Stands in for the libraries that few runs need, and loads each at its first call. With those that they need in turn,
// such as OpenSSL and seven sound codecs, they would take as long to load as a small model takes to answer.
#include "cmd/cli/terminal.h"

#include <dlfcn.h>
#include <libexif/exif-data.h>
#include <sndfile.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <zip.h>

static void *find_function(const char *soname, const char *name) {
    void *library = dlopen(soname, RTLD_LAZY), *function = library ? dlsym(library, name) : NULL;
    if (function)
        return function;
    print_error(g_strdup_printf("cannot load a library that this file's format needs: %s", dlerror()));
    exit(1);
}

// The compiler checks each of these against the library's header. Parameters are named a, b, c and d.
#define PARAMETERS_1(A) (A a)
#define PARAMETERS_2(A, B) (A a, B b)
#define PARAMETERS_3(A, B, C) (A a, B b, C c)
#define PARAMETERS_4(A, B, C, D) (A a, B b, C c, D d)
#define FIFTH(a, b, c, d, e, ...) e
#define DEFER(library, Result, name, ...)                                                                         \
    Result name FIFTH(__VA_ARGS__, PARAMETERS_4, PARAMETERS_3, PARAMETERS_2, PARAMETERS_1)(__VA_ARGS__) {         \
        static void *_Atomic real;                                                                                \
        if (!real)                                                                                                \
            real = find_function(library##_SONAME, #name);                                                        \
        return ((__typeof__(&(name)))atomic_load(&real))FIFTH(__VA_ARGS__, (a, b, c, d), (a, b, c), (a, b), (a)); \
    }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
DEFER(EXIF, ExifEntry *, exif_content_get_entry, ExifContent *, ExifTag)
DEFER(EXIF, ExifByteOrder, exif_data_get_byte_order, ExifData *)
DEFER(EXIF, ExifData *, exif_data_new_from_data, const unsigned char *, unsigned)
DEFER(EXIF, void, exif_data_unref, ExifData *)
DEFER(EXIF, ExifLong, exif_get_long, const unsigned char *, ExifByteOrder)
DEFER(EXIF, ExifShort, exif_get_short, const unsigned char *, ExifByteOrder)

DEFER(SNDFILE, int, sf_close, SNDFILE *)
DEFER(SNDFILE, int, sf_command, SNDFILE *, int, void *, int)
DEFER(SNDFILE, int, sf_error, SNDFILE *)
DEFER(SNDFILE, SNDFILE *, sf_open_virtual, SF_VIRTUAL_IO *, int, SF_INFO *, void *)
DEFER(SNDFILE, sf_count_t, sf_readf_float, SNDFILE *, float *, sf_count_t)
DEFER(SNDFILE, const char *, sf_strerror, SNDFILE *)
DEFER(SNDFILE, sf_count_t, sf_write_short, SNDFILE *, const short *, sf_count_t)

DEFER(ZIP, int, zip_close, zip_t *)
DEFER(ZIP, void, zip_discard, zip_t *)
DEFER(ZIP, void, zip_error_fini, zip_error_t *)
DEFER(ZIP, void, zip_error_init, zip_error_t *)
DEFER(ZIP, const char *, zip_error_strerror, zip_error_t *)
DEFER(ZIP, int, zip_fclose, zip_file_t *)
DEFER(ZIP, zip_int64_t, zip_file_add, zip_t *, const char *, zip_source_t *, zip_flags_t)
DEFER(ZIP, int, zip_file_set_mtime, zip_t *, zip_uint64_t, time_t, zip_flags_t)
DEFER(ZIP, zip_file_t *, zip_fopen_index, zip_t *, zip_uint64_t, zip_flags_t)
DEFER(ZIP, zip_int64_t, zip_fread, zip_file_t *, void *, zip_uint64_t)
DEFER(ZIP, zip_int64_t, zip_get_num_entries, zip_t *, zip_flags_t)
DEFER(ZIP, zip_t *, zip_open_from_source, zip_source_t *, int, zip_error_t *)
DEFER(ZIP, int, zip_set_file_compression, zip_t *, zip_uint64_t, zip_int32_t, zip_uint32_t)
DEFER(ZIP, zip_source_t *, zip_source_buffer, zip_t *, const void *, zip_uint64_t, int)
DEFER(ZIP, zip_source_t *, zip_source_buffer_create, const void *, zip_uint64_t, int, zip_error_t *)
DEFER(ZIP, int, zip_source_close, zip_source_t *)
DEFER(ZIP, void, zip_source_free, zip_source_t *)
DEFER(ZIP, void, zip_source_keep, zip_source_t *)
DEFER(ZIP, int, zip_source_open, zip_source_t *)
DEFER(ZIP, zip_int64_t, zip_source_read, zip_source_t *, void *, zip_uint64_t)
DEFER(ZIP, int, zip_source_stat, zip_source_t *, zip_stat_t *)
DEFER(ZIP, int, zip_stat_index, zip_t *, zip_uint64_t, zip_flags_t, zip_stat_t *)
DEFER(ZIP, const char *, zip_strerror, zip_t *)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
