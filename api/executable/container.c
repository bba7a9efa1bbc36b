// The body (header, description and data) is cut into chunks, and the file ends with each one's XXH3 hash. So the
// chunks can be hashed at once on several threads, which also share the cost of getting their pages.
#include "api/executable/executable.h"

#include "ir/support/files.h"
#include "ir/support/hash.h"
#include "ir/tensor/type.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

// Large, aligned writes let the page cache keep the file in huge pages, which cost next to nothing to map.
enum { MAGIC_BYTES = 8, CHUNK_BYTES = 1 << 20, BATCH_BYTES = 8 * CHUNK_BYTES };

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

static int64_t chunk_count(const Header *header) {
    return ceil_div((int64_t)header->body_bytes, CHUNK_BYTES);
}

bool container_recognise(GBytes *file) {
    size_t size, matches = 0;
    const char *bytes = g_bytes_get_data(file, &size);
    for (size_t i = 0; i < MIN(size, MAGIC_BYTES); i++)
        matches += bytes[i] == MAGIC[i];
    return matches >= MAGIC_BYTES - 1 || (size && matches == size);
}

// A stretch of the body. Zeros fill the gap between one and the next.
typedef struct {
    const char *bytes;
    int64_t start, end;
} Span;

typedef struct {
    const GArray *spans;
    uint64_t *hashes; // by chunk
    char *batch;      // the chunks that are written next
    int64_t batch_start, batch_end;
} Writer;

static void add_span(GArray *spans, const void *bytes, size_t size, int alignment) {
    int64_t start = spans->len ? round_up(g_array_index(spans, Span, spans->len - 1).end, alignment) : 0;
    g_array_append_vals(spans, &(Span){bytes, start, start + (int64_t)size}, 1);
}

// Copies bytes [start, end) of the body.
static void gather(const GArray *spans, int64_t start, int64_t end, char *to) {
    guint low = 0;
    for (guint high = spans->len; high - low > 1;) {
        guint middle = low + (high - low) / 2;
        *(g_array_index(spans, Span, middle).start <= start ? &low : &high) = middle;
    }
    for (int64_t at = start; at < end; low++) {
        const Span *span = &g_array_index(spans, Span, low);
        int64_t filled = CLAMP(span->end, at, end), next = low + 1 < spans->len ? MIN(span[1].start, end) : end;
        if (filled > at)
            memcpy(to + (at - start), span->bytes + (at - span->start), filled - at);
        memset(to + (filled - start), 0, next - filled);
        at = next;
    }
}

static void prepare_chunk(void *data, int chunk, G_GNUC_UNUSED int thread) {
    const Writer *w = data;
    int64_t start = w->batch_start + (int64_t)chunk * CHUNK_BYTES, end = MIN(start + CHUNK_BYTES, w->batch_end);
    char *bytes = w->batch + (start - w->batch_start);
    gather(w->spans, start, end, bytes);
    w->hashes[start / CHUNK_BYTES] = hash_64(bytes, end - start);
}

static bool write_checksummed(OutputFile *file, ThreadPool *pool, const Header *header, const GArray *spans,
                              GError **error) {
    int64_t size = (int64_t)header->body_bytes;
    g_autofree uint64_t *hashes = g_new(uint64_t, chunk_count(header));
    g_autofree char *batch = g_malloc(MIN(size, BATCH_BYTES));
    for (int64_t start = 0; start < size; start += BATCH_BYTES) {
        Writer w = {spans, hashes, batch, start, MIN(start + BATCH_BYTES, size)};
        thread_pool_run(pool, (int)ceil_div(w.batch_end - start, CHUNK_BYTES), prepare_chunk, &w);
        if (!output_file_write(file, batch, w.batch_end - start, error))
            return false;
    }
    return output_file_write(file, hashes, chunk_count(header) * sizeof *hashes, error);
}

bool container_write(const char *path, ThreadPool *pool, GBytes *description, const GPtrArray *blocks, GError **error) {
    Header header = {MAGIC, CONTAINER_VERSION, g_bytes_get_size(description)};
    g_autoptr(GArray) spans = g_array_new(false, false, sizeof(Span));
    add_span(spans, &header, sizeof header, 1);
    add_span(spans, g_bytes_get_data(description, NULL), header.description_bytes, 1);
    for (guint i = 0; i < blocks->len; i++)
        add_span(spans, g_bytes_get_data(blocks->pdata[i], NULL), g_bytes_get_size(blocks->pdata[i]),
                 CONTAINER_ALIGNMENT);
    header.body_bytes = round_up(g_array_index(spans, Span, spans->len - 1).end, CONTAINER_ALIGNMENT);

    g_autoptr(OutputFile) file = output_file_open(path, error);
    return file && write_checksummed(file, pool, &header, spans, error) && output_file_commit(file, error);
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
    if (body > size || body + chunk_count(header) * sizeof(uint64_t) != size)
        return fail(error, "the executable is truncated or damaged: its %zu bytes are not what its header says", size);
    if (header->description_bytes > body || data_offset(header) > body)
        return fail(error, "the executable is damaged: its description does not fit in it");
    return true;
}

typedef struct {
    const char *body;
    uint64_t body_bytes;
    int first_chunk;
    atomic_int damaged; // a chunk, or -1
} Check;

static void check_chunk(void *data, int part, G_GNUC_UNUSED int thread) {
    Check *check = data;
    int chunk = check->first_chunk + part;
    uint64_t start = (uint64_t)chunk * CHUNK_BYTES, expected;
    memcpy(&expected, check->body + check->body_bytes + chunk * sizeof expected, sizeof expected);
    if (hash_64(check->body + start, MIN(CHUNK_BYTES, check->body_bytes - start)) != expected)
        check->damaged = chunk;
}

// The chunks that begin in [start, end) of the body.
static bool check_chunks(GBytes *file, const Header *header, ThreadPool *pool, uint64_t start, uint64_t end,
                         GError **error) {
    Check check = {g_bytes_get_data(file, NULL), header->body_bytes, (int)ceil_div((int64_t)start, CHUNK_BYTES), -1};
    thread_pool_run(pool, (int)ceil_div((int64_t)end, CHUNK_BYTES) - check.first_chunk, check_chunk, &check);
    return check.damaged < 0 ||
           fail(error, "the executable is damaged: the checksum of the MiB from byte %" PRIu64 " does not match",
                (uint64_t)check.damaged * CHUNK_BYTES);
}

bool container_read(GBytes *file, ThreadPool *pool, GBytes **description, GBytes **data, GError **error) {
    // If the file has to be read from the disk, this asks for huge pages too.
    madvise((void *)g_bytes_get_data(file, NULL), g_bytes_get_size(file), MADV_HUGEPAGE);
    Header header = {0};
    if (!read_header(file, &header, error) || !check_chunks(file, &header, pool, 0, data_offset(&header), error))
        return false;
    *description = g_bytes_new_from_bytes(file, sizeof header, header.description_bytes);
    *data = g_bytes_new_from_bytes(file, data_offset(&header), header.body_bytes - data_offset(&header));
    return true;
}

bool container_check_data(GBytes *file, ThreadPool *pool, uint64_t bytes, GError **error) {
    Header header = {0};
    if (!read_header(file, &header, error))
        return false;
    uint64_t start = data_offset(&header);
    return check_chunks(file, &header, pool, start, start + MIN(bytes, header.body_bytes - start), error);
}
