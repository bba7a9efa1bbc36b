// Image decoding. PNG and JPEG files are made by their libraries; BMP and PNM files are spelled out.
#include "frontend/files/tensor_file.h"
#include "tests/frontend/ops/nodes.h"

#include <stdio.h>

#include <jpeglib.h>
#include <png.h>

#define LITERAL(text) g_bytes_new_static((text), sizeof(text) - 1)

static void assert_decodes(GBytes *taken, PixelFormat format, Dims dims, const char *pixels) {
    g_autoptr(GBytes) bytes = taken;
    g_autoptr(GError) error = NULL;
    g_autoptr(Tensor) image = image_decode(bytes, format, &error);
    assert_no_error(error);
    ck_assert(dims_equal(type_dims(&image->type), dims));
    ck_assert_mem_eq(image->data, pixels, dims_product(dims));
}

static void assert_refused(GBytes *taken, GQuark domain, const char *pattern) {
    g_autoptr(GBytes) bytes = taken;
    g_autoptr(GError) error = NULL;
    ck_assert_ptr_null(image_decode(bytes, PIXELS_RGB, &error));
    assert_error_matches(error, pattern);
    ck_assert_uint_eq(error->domain, domain);
}

static GBytes *png_file(void) {
    png_image image = {.version = PNG_IMAGE_VERSION, .width = 2, .height = 1, .format = PNG_FORMAT_RGBA};
    char file[256];
    png_alloc_size_t size = sizeof file;
    ck_assert(png_image_write_to_memory(&image, file, &size, 0, "\1\2\3\xff\xff\0\0\0", 0, NULL));
    return g_bytes_new(file, size);
}

// One flat block of gray, which survives compression exactly.
static GBytes *jpeg_file(void) {
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct info = {.err = jpeg_std_error(&errors)};
    unsigned char *file = NULL, row[] = {200, 200};
    unsigned long size = 0;
    jpeg_create_compress(&info);
    jpeg_mem_dest(&info, &file, &size);
    info.image_width = 2;
    info.image_height = 1;
    info.input_components = 1;
    info.in_color_space = JCS_GRAYSCALE;
    jpeg_set_defaults(&info);
    jpeg_start_compress(&info, TRUE);
    jpeg_write_scanlines(&info, (JSAMPROW[]){row}, 1);
    jpeg_finish_compress(&info);
    jpeg_destroy_compress(&info);
    return g_bytes_new_with_free_func(file, size, free, file);
}

// One column of two pixels, of `depth` bits, which start at byte `offset`.
#define BMP_HEADER(offset, depth)                                                 \
    "BM\0\0\0\0\0\0\0\0" offset "\0\0\0\x28\0\0\0\1\0\0\0\2\0\0\0\1\0" depth "\0" \
    "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"

static GBytes *bmp_file(void) {
    return LITERAL(BMP_HEADER("\x36", "\x18") "\6\5\4\0\3\2\1\0");
}

TEST(pixels_come_in_the_order_asked_for_without_alpha) {
    assert_decodes(png_file(), PIXELS_RGB, DIMS(1, 2, 3), "\1\2\3\xff\0\0");
    assert_decodes(png_file(), PIXELS_BGR, DIMS(1, 2, 3), "\3\2\1\0\0\xff");
    assert_decodes(png_file(), PIXELS_GRAY, DIMS(1, 2, 1), "\2\x4c"); // red counts for 0.299
    assert_decodes(jpeg_file(), PIXELS_RGB, DIMS(1, 2, 3), "\xc8\xc8\xc8\xc8\xc8\xc8");
}

TEST(bmp_rows_run_upwards_and_may_index_a_palette) {
    assert_decodes(bmp_file(), PIXELS_RGB, DIMS(2, 1, 3), "\1\2\3\4\5\6");
    assert_decodes(LITERAL(BMP_HEADER("\x3e", "\1") "\3\2\1\0\6\5\4\0\x80\0\0\0\0\0\0\0"), PIXELS_RGB, DIMS(2, 1, 3),
                   "\1\2\3\4\5\6");
}

TEST(pnm_samples_are_scaled_to_bytes) {
    assert_decodes(LITERAL("P3 # a comment\n1 1 5\n0 1 5"), PIXELS_RGB, DIMS(1, 1, 3), "\0\x33\xff");
    assert_decodes(LITERAL("P5 2 1 65535\n\x0a\x0a\xff\xff"), PIXELS_GRAY, DIMS(1, 2, 1), "\x0a\xff");
    assert_decodes(LITERAL("P1 2 1\n10"), PIXELS_GRAY, DIMS(1, 2, 1), "\0\xff");
    assert_decodes(LITERAL("P4 2 2\n\x80\x40"), PIXELS_GRAY, DIMS(2, 2, 1), "\0\xff\xff\0");
}

TEST(a_file_cut_anywhere_before_its_last_pixel_is_damaged) {
    GBytes *files[] = {png_file(), jpeg_file(), bmp_file(), LITERAL("P6 1 1 255\n\1\2\3")};
    const gsize trailers[] = {16, 2, 0, 0};
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        for (gsize size = 0; size < g_bytes_get_size(files[i]) - trailers[i]; size++)
            assert_refused(g_bytes_new_from_bytes(files[i], 0, size), IMAGE_DAMAGED, "image");
        g_bytes_unref(files[i]);
    }
}

TEST(sound_images_that_are_not_decoded_are_refused_by_name) {
    assert_refused(LITERAL("RIFF\0\0\0\0WEBPVP8 "), TESSERA_ERROR, "WebP");
    assert_refused(LITERAL("P5 100000 100000 255\n"), TESSERA_ERROR, "limit");
}

TEST(the_op_gives_an_empty_image_for_other_bytes) {
    assert_node_gives("ImageDecoder 20", "u8[3] 1,2,3", "u8[0,0,3]");
    assert_node_refused("ImageDecoder 20", "u8[4] 73,73,42,0", "TIFF");
}
