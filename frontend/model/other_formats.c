// Tells other formats by their first bytes. It is asked only about files that have failed to load as ONNX.
#include "frontend/model/proto.h"

#include <stdbool.h>
#include <string.h>

enum { HEAD_BYTES = 512 };

#define MAGIC(offset, bytes, kind) \
    { offset, bytes, sizeof(bytes) - 1, kind }
#define EXPORT_FIRST "; export the model to ONNX first"

static const struct {
    size_t offset;
    const char *bytes;
    size_t size;
    const char *kind;
} magics[] = {
    MAGIC(0, "version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    MAGIC(0, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", "a PyTorch checkpoint" EXPORT_FIRST),
    MAGIC(0, "\x80\x02", "a Python pickle, such as an old PyTorch checkpoint" EXPORT_FIRST),
    MAGIC(0, "\x80\x03", "a Python pickle" EXPORT_FIRST),
    MAGIC(0, "\x80\x04", "a Python pickle" EXPORT_FIRST),
    MAGIC(0, "\x80\x05", "a Python pickle" EXPORT_FIRST),
    MAGIC(4, "\0\0\0\0{", "a safetensors file, which holds weights but no graph" EXPORT_FIRST),
    MAGIC(0, "GGUF", "a GGUF file" EXPORT_FIRST),
    MAGIC(4, "TFL3", "a TensorFlow Lite model" EXPORT_FIRST),
    MAGIC(4, "ORTM", "a model in ONNX Runtime's .ort format; use the .onnx file that it was made from"),
    MAGIC(0, "\x89HDF", "an HDF5 file, such as a Keras model" EXPORT_FIRST),
    MAGIC(0, "\x93NUMPY", "a NumPy array; inputs are given with -i"),
    MAGIC(0, "\x89PNG", "a PNG image; inputs are given with -i"),
    MAGIC(0, "\xff\xd8\xff", "a JPEG image; inputs are given with -i"),
    MAGIC(0, "\x1f\x8b", "a gzip archive; unpack it first"),
    MAGIC(0, "\xfd\x37zXZ", "an xz archive; unpack it first"),
    MAGIC(0, "\x28\xb5\x2f\xfd", "a Zstandard archive; unpack it first"),
    MAGIC(0, "BZh", "a bzip2 archive; unpack it first"),
    MAGIC(257, "ustar", "a tar archive; unpack it first"),
    MAGIC(0, "\177ELF", "a program or a shared library; plugins are given with --plugin"),
};

static bool contains(const char *head, size_t size, const char *text) {
    return memmem(head, size, text, strlen(text)) != NULL;
}

static const char *zip_kind(const char *head, size_t size) {
    if (contains(head, size, "data.pkl") || contains(head, size, "/data/"))
        return "a PyTorch checkpoint" EXPORT_FIRST;
    if (contains(head, size, ".npy"))
        return "a NumPy .npz archive; inputs are given with -i";
    return "a zip archive; unpack it first";
}

static const char *text_kind(const char *head, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (g_ascii_iscntrl(head[i]) && !g_ascii_isspace(head[i]))
            return NULL;
    g_autofree char *text = g_strchug(g_ascii_strdown(head, (gssize)size));
    if (strstr(text, "<html") || strstr(text, "<!doctype html"))
        return "an HTML page, perhaps from a download that failed";
    if (g_str_has_prefix(text, "<?xml"))
        return "an XML document, perhaps from a download that failed";
    if (strstr(text, "ir_version"))
        return "ONNX in text form; save it in the binary form";
    return text[0] == '{' || text[0] == '[' ? "a JSON document" : "a text file";
}

const char *other_format_of(GBytes *file) {
    size_t size;
    const char *head = g_bytes_get_data(file, &size);
    if (size == 0)
        return "an empty file, perhaps from an incomplete download";
    size = MIN(size, HEAD_BYTES);
    for (size_t i = 0; i < G_N_ELEMENTS(magics); i++)
        if (size >= magics[i].offset + magics[i].size &&
            memcmp(head + magics[i].offset, magics[i].bytes, magics[i].size) == 0)
            return magics[i].kind;
    return size >= 4 && memcmp(head, "PK\3\4", 4) == 0 ? zip_kind(head, size) : text_kind(head, size);
}
