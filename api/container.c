// The body (header, description and data) is cut into chunks, and the file ends with each one's XXH3 hash. So the
// chunks can be checked at once on several threads, which also share the cost of mapping the pages in.
#include "api/container.h"

#include "frontend/files.h"
#include "ir/type.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

enum { MAGIC_BYTES = 8, CHUNK_BYTES = 1 << 20 };

// As in PNG, the first byte is not text, and the rest show a transfer that changed line endings.
#define MAGIC "\x89TSX\r\n\x1a\n"

typedef struct {
    char magic[MAGIC_BYTES];
    uint64_t version;
    uint64_t description_bytes; // it follows the header, and the data begins at the next aligned offset
    uint64_t body_bytes;
} Header;

static uint64_t data_offset(const Header *header) {
    return round_up((int64_t)(sizeof *header + header->description_bytes), CONTAINER_ALIGNMENT);
}

bool container_recognise(GBytes *file) {
    size_t size, matches = 0;
    const char *bytes = g_bytes_get_data(file, &size);
    for (size_t i = 0; i < MIN(size, MAGIC_BYTES); i++)
        matches += bytes[i] == MAGIC[i];
    return matches >= MAGIC_BYTES - 1 || (size && matches == size);
}

typedef struct {
    OutputFile *file;
    GByteArray *chunk; // the bytes that are not yet written
    GArray *hashes;    // uint64_t
} Stream;

static bool flush_chunk(Stream *stream, GError **error) {
    uint64_t hash = XXH3_64bits(stream->chunk->data, stream->chunk->len);
    g_array_append_val(stream->hashes, hash);
    bool written = output_file_write(stream->file, stream->chunk->data, stream->chunk->len, error);
    g_byte_array_set_size(stream->chunk, 0);
    return written;
}

static bool put_padded(Stream *stream, GBytes *block, GError **error) {
    static const uint8_t zeros[CONTAINER_ALIGNMENT];
    size_t size;
    const uint8_t *bytes = g_bytes_get_data(block, &size);
    for (size_t done = 0, part; done < size; done += part) {
        if (stream->chunk->len == CHUNK_BYTES && !flush_chunk(stream, error))
            return false;
        part = MIN(size - done, CHUNK_BYTES - stream->chunk->len);
        g_byte_array_append(stream->chunk, bytes + done, part);
    }
    g_byte_array_append(stream->chunk, zeros, -stream->chunk->len % CONTAINER_ALIGNMENT);
    return true;
}

bool container_write(const char *path, GBytes *description, const GPtrArray *blocks, GError **error) {
    Header header = {MAGIC, CONTAINER_VERSION, g_bytes_get_size(description)};
    header.body_bytes = data_offset(&header);
    for (guint i = 0; i < blocks->len; i++)
        header.body_bytes += round_up((int64_t)g_bytes_get_size(g_ptr_array_index(blocks, i)), CONTAINER_ALIGNMENT);

    g_autoptr(OutputFile) file = output_file_open(path, error);
    g_autoptr(GByteArray) chunk = g_byte_array_append(g_byte_array_new(), (const uint8_t *)&header, sizeof header);
    g_autoptr(GArray) hashes = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    Stream stream = {file, chunk, hashes};
    bool written = file && put_padded(&stream, description, error);
    for (guint i = 0; written && i < blocks->len; i++)
        written = put_padded(&stream, g_ptr_array_index(blocks, i), error);
    return written && flush_chunk(&stream, error) &&
           output_file_write(file, hashes->data, hashes->len * sizeof(uint64_t), error) &&
           output_file_commit(file, error);
}

static bool read_header(GBytes *file, Header *header, GError **error) {
    size_t size = g_bytes_get_size(file);
    if (size < sizeof *header)
        return fail(error, "the executable is truncated: it has only %zu bytes", size);
    memcpy(header, g_bytes_get_data(file, NULL), sizeof *header);
    if (memcmp(header->magic, MAGIC, MAGIC_BYTES) != 0 || header->version == 0)
        return fail(error, "the executable is damaged at its start");
    if (header->version != CONTAINER_VERSION)
        return fail(error,
                    "the executable has format version %" PRIu64 ", which is newer than this Tessera's version %d, "
                    "or it is damaged; compile the model again, or update Tessera",
                    header->version, CONTAINER_VERSION);
    uint64_t body = header->body_bytes;
    if (body > size || body + ceil_div((int64_t)body, CHUNK_BYTES) * sizeof(uint64_t) != size)
        return fail(error, "the executable is truncated or damaged: its %zu bytes are not what its header says", size);
    if (header->description_bytes > body || data_offset(header) > body)
        return fail(error, "the executable is damaged: its description does not fit in it");
    return true;
}

typedef struct {
    const char *body;
    uint64_t body_bytes;
    atomic_int damaged; // a chunk, or -1
} Check;

static void check_chunk(void *data, int chunk, G_GNUC_UNUSED int thread) {
    Check *check = data;
    uint64_t start = (uint64_t)chunk * CHUNK_BYTES, expected;
    memcpy(&expected, check->body + check->body_bytes + chunk * sizeof expected, sizeof expected);
    if (XXH3_64bits(check->body + start, MIN(CHUNK_BYTES, check->body_bytes - start)) != expected)
        check->damaged = chunk;
}

bool container_read(GBytes *file, Pool *pool, GBytes **description, GBytes **data, GError **error) {
    Header header = {0};
    if (!read_header(file, &header, error))
        return false;
    Check check = {g_bytes_get_data(file, NULL), header.body_bytes, -1};
    int chunks = (int)ceil_div((int64_t)header.body_bytes, CHUNK_BYTES);
    if (pool)
        pool_run(pool, chunks, check_chunk, &check);
    for (int chunk = 0; !pool && chunk < chunks; chunk++)
        check_chunk(&check, chunk, 0);
    if (check.damaged >= 0)
        return fail(error, "the executable is damaged: the checksum of the MiB from byte %" PRIu64 " does not match",
                    (uint64_t)check.damaged * CHUNK_BYTES);
    *description = g_bytes_new_from_bytes(file, sizeof header, header.description_bytes);
    *data = g_bytes_new_from_bytes(file, data_offset(&header), header.body_bytes - data_offset(&header));
    return true;
}
