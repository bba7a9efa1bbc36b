// Image decoding. Each format's decoder fills an RGB tensor, which is then put in the order asked for. PNG and JPEG
// go through their libraries; BMP and PNM are little more than a header before the pixels.
#include "frontend/files/tensor_file.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jerror.h>
#include <jpeglib.h>
#include <png.h>

GQuark image_damaged_domain(void) {
    return g_quark_from_static_string("tessera-image-damaged");
}

typedef struct {
    const char *format;
    const uint8_t *data;
    int64_t size, position;
    bool deep; // more than 8 bits a sample are kept
    Tensor *rgb;
    GBytes *exif;
    GError **error;
} Decoder;

static bool damaged(Decoder *d, const char *reason) {
    g_set_error(d->error, IMAGE_DAMAGED, ERROR_REFUSED, "damaged %s image: %s", d->format, reason);
    return false;
}

static bool allocate_pixels(Decoder *d, DType dtype, int64_t height, int64_t width) {
    if (height <= 0 || width <= 0)
        return damaged(d, "it has no pixels");
    if (height > MAX_IMAGE_PIXELS / width)
        return fail(d->error, "an image of %" PRId64 " x %" PRId64 " pixels is beyond the limit of %d", width, height,
                    MAX_IMAGE_PIXELS);
    Type type = type_make(dtype, DIMS(height, width, 3));
    d->rgb = tensor_new(&type, d->error);
    return d->rgb != NULL;
}

static uint8_t *pixel_row(const Decoder *d, int64_t row) {
    return (uint8_t *)d->rgb->data + row * d->rgb->type.dims[1] * 3 * dtype_size(d->rgb->type.dtype);
}

static int64_t sample_at(const Tensor *pixels, int64_t index) {
    return pixels->type.dtype == DT_U8 ? ((uint8_t *)pixels->data)[index] : ((uint16_t *)pixels->data)[index];
}

static void set_sample(Tensor *pixels, int64_t index, int64_t sample) {
    if (pixels->type.dtype == DT_U8)
        ((uint8_t *)pixels->data)[index] = (uint8_t)sample;
    else
        ((uint16_t *)pixels->data)[index] = (uint16_t)sample;
}

// PNG

static void on_png_error(png_structp png, png_const_charp message) {
    damaged(png_get_error_ptr(png), message);
    png_longjmp(png, 1);
}

static void on_png_warning(G_GNUC_UNUSED png_structp png, G_GNUC_UNUSED png_const_charp message) {}

static void on_png_read(png_structp png, png_bytep to, size_t size) {
    Decoder *d = png_get_io_ptr(png);
    if (size > (size_t)(d->size - d->position))
        png_error(png, "the file ends early");
    memcpy(to, d->data + d->position, size);
    d->position += (int64_t)size;
}

static bool read_png(Decoder *d, png_structp png, png_infop info) {
    if (setjmp(png_jmpbuf(png)))
        return false;
    png_set_read_fn(png, d, on_png_read);
    png_read_info(png, info);
    png_set_expand(png);
    bool deep = d->deep && png_get_bit_depth(png, info) == 16;
    if (!deep)
        png_set_scale_16(png);
    else if (G_BYTE_ORDER == G_LITTLE_ENDIAN)
        png_set_swap(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    int64_t height = png_get_image_height(png, info);
    if (!allocate_pixels(d, deep ? DT_U16 : DT_U8, height, png_get_image_width(png, info)))
        return false;
    for (int64_t i = 0; i < passes * height; i++)
        png_read_row(png, pixel_row(d, i % height), NULL);
    return true;
}

// The chunk may lie on either side of the pixels. Damage that follows them spoils nothing.
static void find_png_exif(Decoder *d, png_structp png, png_infop info) {
    d->error = NULL;
    if (!setjmp(png_jmpbuf(png)))
        png_read_end(png, info);
    png_uint_32 size;
    png_bytep exif;
    if (png_get_eXIf_1(png, info, &size, &exif))
        d->exif = g_bytes_new(exif, size);
}

static bool decode_png(Decoder *d) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, d, on_png_error, on_png_warning);
    png_infop info = png_create_info_struct(png);
    bool done = info ? read_png(d, png, info) : fail(d->error, "libpng could not start");
    if (done)
        find_png_exif(d, png, info);
    png_destroy_read_struct(&png, &info, NULL);
    return done;
}

// JPEG

// Each scan of a progressive file is a pass over the whole image, and takes only a few bytes to ask for.
enum { MAX_JPEG_SCANS = 200 };

typedef struct {
    struct jpeg_decompress_struct info; // first, so that a callback can find the rest
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    Decoder *decoder;
} Jpeg;

static void on_jpeg_error(j_common_ptr common) {
    Jpeg *jpeg = (Jpeg *)common;
    char message[JMSG_LENGTH_MAX];
    common->err->format_message(common, message);
    damaged(jpeg->decoder, message);
    longjmp(jpeg->escape, 1);
}

// The library only warns where it makes up pixels for data that is missing.
static void on_jpeg_message(j_common_ptr common, G_GNUC_UNUSED int level) {
    int code = common->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE)
        on_jpeg_error(common);
}

static void on_jpeg_progress(j_common_ptr common) {
    Jpeg *jpeg = (Jpeg *)common;
    if (jpeg->info.input_scan_number > MAX_JPEG_SCANS) {
        fail(jpeg->decoder->error, "the JPEG image has more than %d scans", MAX_JPEG_SCANS);
        longjmp(jpeg->escape, 1);
    }
}

// XMP uses this marker too. The library has the whole file, so the segment lies in its buffer.
static boolean on_jpeg_app1(j_decompress_ptr info) {
    static const char label[] = "Exif\0";
    Decoder *d = ((Jpeg *)info)->decoder;
    const JOCTET *segment = info->src->next_input_byte;
    size_t left = info->src->bytes_in_buffer, header = 2 + sizeof label;
    size_t size = left < 2 ? left : MIN(left, (size_t)MAX(2, segment[0] << 8 | segment[1]));
    if (!d->exif && size > header && memcmp(segment + 2, label, sizeof label) == 0)
        d->exif = g_bytes_new(segment + header, size - header);
    info->src->skip_input_data(info, (long)size);
    return TRUE;
}

// Segments may follow the pixels, where damage spoils nothing.
static void read_jpeg_end(Decoder *d, Jpeg *jpeg) {
    d->error = NULL;
    if (!setjmp(jpeg->escape))
        jpeg_finish_decompress(&jpeg->info);
}

static bool read_jpeg(Decoder *d, Jpeg *jpeg) {
    if (setjmp(jpeg->escape))
        return false;
    jpeg_create_decompress(&jpeg->info);
    jpeg->info.progress = &jpeg->progress;
    jpeg_mem_src(&jpeg->info, d->data, (unsigned long)d->size);
    jpeg_set_marker_processor(&jpeg->info, JPEG_APP0 + 1, on_jpeg_app1);
    jpeg_read_header(&jpeg->info, TRUE);
    if (jpeg->info.num_components == 4)
        return fail(d->error, "CMYK JPEG images are not decoded; convert it to RGB");
    if (!allocate_pixels(d, DT_U8, jpeg->info.image_height, jpeg->info.image_width))
        return false;
    jpeg->info.out_color_space = JCS_RGB;
    jpeg_start_decompress(&jpeg->info);
    while (jpeg->info.output_scanline < jpeg->info.output_height) {
        JSAMPROW row = pixel_row(d, jpeg->info.output_scanline);
        jpeg_read_scanlines(&jpeg->info, &row, 1);
    }
    return true;
}

static bool decode_jpeg(Decoder *d) {
    Jpeg jpeg = {.decoder = d, .progress.progress_monitor = on_jpeg_progress};
    jpeg.info.err = jpeg_std_error(&jpeg.errors);
    jpeg.errors.error_exit = on_jpeg_error;
    jpeg.errors.emit_message = on_jpeg_message;
    bool done = read_jpeg(d, &jpeg);
    if (done)
        read_jpeg_end(d, &jpeg);
    jpeg_destroy_decompress(&jpeg.info);
    return done;
}

// BMP

// Byte offsets of the header's fields. The colour masks follow the shortest header that has all of the others.
enum {
    BMP_PIXELS_OFFSET = 10,
    BMP_HEADER_SIZE = 14,
    BMP_WIDTH = 18,
    BMP_HEIGHT = 22,
    BMP_DEPTH = 28,
    BMP_COMPRESSION = 30,
    BMP_MASKS = 54,
};
enum { BMP_PLAIN = 0, BMP_MASKED = 3 };

// Bytes past the end count as zeros.
static uint32_t little_endian(const Decoder *d, int64_t offset, int bytes) {
    uint32_t value = 0;
    for (int i = 0; i < bytes && offset + i < d->size; i++)
        value |= (uint32_t)d->data[offset + i] << (8 * i);
    return value;
}

// The bits of `color` under `mask`, scaled to a byte.
static uint8_t masked_channel(uint32_t color, uint32_t mask) {
    return mask ? (uint8_t)((uint64_t)(color & mask) * UINT8_MAX / mask) : 0;
}

// A pixel of up to 8 bits indexes the palette that follows the header.
static uint32_t bmp_color(const Decoder *d, int64_t row_offset, int64_t column, int depth) {
    int64_t bit = column * depth;
    if (depth > 8)
        return little_endian(d, row_offset + bit / 8, depth / 8);
    int64_t index = d->data[row_offset + bit / 8] >> (8 - depth - bit % 8) & ((1 << depth) - 1);
    return little_endian(d, BMP_HEADER_SIZE + (int64_t)little_endian(d, BMP_HEADER_SIZE, 4) + 4 * index, 3);
}

static bool decode_bmp(Decoder *d) {
    if (d->size < BMP_MASKS)
        return damaged(d, "the file ends early");
    int depth = (int)little_endian(d, BMP_DEPTH, 2);
    uint32_t compression = little_endian(d, BMP_COMPRESSION, 4);
    if (little_endian(d, BMP_HEADER_SIZE, 4) < BMP_MASKS - BMP_HEADER_SIZE ||
        (compression != BMP_PLAIN && compression != BMP_MASKED))
        return fail(d->error, "compressed and OS/2 BMP images are not decoded; convert it to PNG");
    if (depth != 1 && depth != 4 && depth != 8 && depth != 16 && depth != 24 && depth != 32)
        return damaged(d, "no such number of bits a pixel");

    // Rows go from the bottom up, unless the height is negative.
    int64_t width = (int32_t)little_endian(d, BMP_WIDTH, 4), signed_height = (int32_t)little_endian(d, BMP_HEIGHT, 4);
    int64_t height = ABS(signed_height), pitch = round_up(width * depth, 32) / 8;
    int64_t start = little_endian(d, BMP_PIXELS_OFFSET, 4);
    if (width > 0 && height > (d->size - start) / pitch)
        return damaged(d, "the file ends early");
    if (!allocate_pixels(d, DT_U8, height, width))
        return false;

    for (int channel = 0; channel < 3; channel++) {
        uint32_t usual = depth == 16 ? 0x1FU << (5 * (2 - channel)) : 0xFFU << (8 * (2 - channel));
        uint32_t mask = compression == BMP_MASKED ? little_endian(d, BMP_MASKS + 4 * channel, 4) : usual;
        for (int64_t y = 0; y < height; y++) {
            uint8_t *row = pixel_row(d, signed_height < 0 ? y : height - 1 - y);
            for (int64_t x = 0; x < width; x++)
                row[3 * x + channel] = masked_channel(bmp_color(d, start + y * pitch, x, depth), mask);
        }
    }
    return true;
}

// PNM

enum { PNM_MAX_SAMPLE = 65535 };

// Skips spaces and comments, and reads up to `max_digits` digits. Gives -1 where there are none.
static int64_t pnm_number(Decoder *d, int max_digits) {
    for (bool comment = false; d->position < d->size; d->position++) {
        uint8_t byte = d->data[d->position];
        comment = byte == '#' || (comment && byte != '\n' && byte != '\r');
        if (!comment && !g_ascii_isspace(byte))
            break;
    }
    int64_t number = -1;
    for (int i = 0; i < max_digits && d->position < d->size && g_ascii_isdigit(d->data[d->position]); i++)
        number = MAX(number, 0) * 10 + (d->data[d->position++] - '0');
    return number;
}

// The next sample, or -1 at the end of the file. In the bitmap kinds, 1 and 4, a set bit is black.
static int64_t pnm_sample(Decoder *d, int kind, int64_t maximum, int64_t column) {
    if (kind <= 3) {
        int64_t sample = pnm_number(d, kind == 1 ? 1 : 10);
        return kind == 1 && sample >= 0 ? 1 - sample : sample;
    }
    int bytes = maximum > UINT8_MAX ? 2 : 1;
    if (d->position + bytes > d->size)
        return -1;
    const uint8_t *at = d->data + d->position;
    if (kind == 4) {
        d->position += column % 8 == 7 || column == d->rgb->type.dims[1] - 1;
        return !(*at >> (7 - column % 8) & 1);
    }
    d->position += bytes;
    return bytes == 2 ? at[0] << 8 | at[1] : at[0];
}

// The kinds are bitmap, gray and colour: as text from P1 to P3, and as bytes from P4 to P6.
static bool decode_pnm(Decoder *d) {
    int kind = d->data[1] - '0', channels = kind % 3 == 0 ? 3 : 1;
    d->position = 2;
    int64_t width = pnm_number(d, 10);
    int64_t height = pnm_number(d, 10);
    int64_t maximum = kind % 3 == 1 ? 1 : pnm_number(d, 10);
    d->position++;
    if (maximum < 1 || maximum > PNM_MAX_SAMPLE)
        return damaged(d, "its largest sample is out of range");
    bool deep = d->deep && maximum > UINT8_MAX;
    if (!allocate_pixels(d, deep ? DT_U16 : DT_U8, height, width))
        return false;
    int64_t white = deep ? UINT16_MAX : UINT8_MAX, filled = 0;
    for (int64_t i = 0; i < height * width * channels; i++) {
        int64_t sample = pnm_sample(d, kind, maximum, i % width);
        if (sample < 0 || sample > maximum)
            return damaged(d, "a sample is missing or out of range");
        for (int copy = 0; copy < 3 / channels; copy++)
            set_sample(d->rgb, filled++, (sample * white + maximum / 2) / maximum);
    }
    return true;
}

// Telling the formats apart

typedef struct {
    const char *name;
    const char *signature;      // a regular expression over the first bytes
    bool (*decode)(Decoder *d); // NULL for a format that is only recognised
} Format;

static const Format formats[] = {
    {"PNG", "\\x89PNG", decode_png},
    {"JPEG", "\\xff\\xd8\\xff", decode_jpeg},
    {"BMP", "BM", decode_bmp},
    {"PNM", "P[1-6][\\t\\n\\r #]", decode_pnm},
    {"TIFF", "II[*+]\\x00|MM\\x00[*+]", NULL},
    {"WebP", "RIFF....WEBP", NULL},
    {"JPEG 2000", "\\x00\\x00\\x00\\x0cjP|\\xff\\x4f\\xff\\x51", NULL},
    {"HEIF", "....ftyp(hei[cx]|mif1)", NULL},
    {"AVIF", "....ftypavif", NULL},
    {"GIF", "GIF8", NULL},
};
enum { SIGNATURE_BYTES = 12 };

static const Format *find_format(GBytes *bytes) {
    gsize size = 0;
    const char *data = g_bytes_get_data(bytes, &size);
    for (size_t i = 0; size && i < G_N_ELEMENTS(formats); i++) {
        g_autoptr(GRegex) regex = g_regex_new(formats[i].signature, G_REGEX_RAW | G_REGEX_DOTALL, 0, NULL);
        if (g_regex_match_full(regex, data, (gssize)MIN(size, SIGNATURE_BYTES), 0, G_REGEX_MATCH_ANCHORED, NULL, NULL))
            return &formats[i];
    }
    return NULL;
}

const char *image_format(GBytes *bytes) {
    const Format *format = find_format(bytes);
    return format ? format->name : NULL;
}

static Tensor *in_pixel_format(Tensor *rgb, PixelFormat format, GError **error) {
    if (format == PIXELS_RGB)
        return tensor_ref(rgb);
    Type type = rgb->type;
    type.dims[2] = format == PIXELS_GRAY ? 1 : 3;
    Tensor *result = tensor_new(&type, error);
    if (!result)
        return NULL;
    for (int64_t i = 0; i < type.dims[0] * type.dims[1]; i++) {
        int64_t from[] = {sample_at(rgb, 3 * i), sample_at(rgb, 3 * i + 1), sample_at(rgb, 3 * i + 2)};
        if (format == PIXELS_GRAY) // the luma of ITU-R BT.601, in 16-bit fixed point
            set_sample(result, i, (19595 * from[0] + 38470 * from[1] + 7471 * from[2] + 0x8000) >> 16);
        else
            for (int channel = 0; channel < 3; channel++)
                set_sample(result, 3 * i + channel, from[2 - channel]);
    }
    return result;
}

Tensor *image_decode_with(GBytes *bytes, PixelFormat format, bool deep, GBytes **exif, GError **error) {
    *exif = NULL;
    const Format *found = find_format(bytes);
    if (!found) {
        g_set_error(error, IMAGE_DAMAGED, ERROR_REFUSED, "not a PNG, JPEG, BMP or PNM image");
        return NULL;
    }
    if (!found->decode) {
        fail(error, "%s images are not decoded; convert it to PNG, JPEG, BMP or PNM", found->name);
        return NULL;
    }
    Decoder d = {found->name, g_bytes_get_data(bytes, NULL), (int64_t)g_bytes_get_size(bytes), .deep = deep,
                 .error = error};
    bool decoded = found->decode(&d);
    g_autoptr(Tensor) rgb = d.rgb;
    *exif = d.exif;
    return decoded ? in_pixel_format(rgb, format, error) : NULL;
}

Tensor *image_decode(GBytes *bytes, PixelFormat format, GError **error) {
    g_autoptr(GBytes) exif = NULL;
    return image_decode_with(bytes, format, false, &exif, error);
}
