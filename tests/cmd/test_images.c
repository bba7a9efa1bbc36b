// What an image file holds besides 8 bits a sample: deeper samples, and EXIF data in each place where it may lie.
#include "tests/support/shell.h"

#include <png.h>

static void write_identity(const char *type) {
    g_autofree char *graph = g_strdup_printf("(x: %s) -> (y: %s) { y = Identity(x); }", type, type);
    write_model("m.onnx", graph);
}

typedef enum { EXIF_NOWHERE, EXIF_FIRST, EXIF_LAST } ExifPlace;

// Two pixels side by side. The EXIF data says that the picture is turned by a quarter.
static void write_png(int color_type, const char *samples, ExifPlace place) {
    static png_byte turned[] = "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x08\0\0\0\0\0\0";
    FILE *file = fopen("p.png", "we");
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_init_io(png, file);
    png_set_IHDR(png, info, 2, 1, 16, color_type, PNG_INTERLACE_NONE, 0, 0);
    png_write_info(png, info);
    if (place == EXIF_FIRST)
        png_write_chunk(png, (png_const_bytep) "eXIf", turned, sizeof turned - 1);
    png_write_row(png, (png_const_bytep)samples);
    if (place == EXIF_LAST)
        png_write_chunk(png, (png_const_bytep) "eXIf", turned, sizeof turned - 1);
    png_write_end(png, NULL);
    png_destroy_write_struct(&png, &info);
    fclose(file);
}

#define RUN "tessera run m.onnx --device host -o y.npy -i "

TEST(a_float_input_keeps_16_bits) {
    enter_scratch_folder();
    write_identity("f64[H,W]");
    write_png(PNG_COLOR_TYPE_GRAY_ALPHA, "\0\x01\0\0\xff\xfe\0\0", EXIF_NOWHERE);
    assert_shell(0, "", RUN "p.png");
    assert_saved("y.npy", DT_F64, DIMS(1, 2), VALUES(1 / 65535., 65534 / 65535.));
    assert_shell(0, "", RUN "<(echo P2 2 1 65535 2 259)");
    assert_saved("y.npy", DT_F64, DIMS(1, 2), VALUES(2 / 65535., 259 / 65535.));

    write_png(PNG_COLOR_TYPE_RGB, "\0\x01\0\x02\0\x03\x01\0\x02\0\xff\xff", EXIF_NOWHERE);
    write_identity("f64[3,H,W]");
    assert_shell(0, "", RUN "p.png");
    assert_saved("y.npy", DT_F64, DIMS(3, 1, 2),
                 VALUES(1 / 65535., 256 / 65535., 2 / 65535., 512 / 65535., 3 / 65535., 1));
    write_identity("u8[3,H,W]");
    assert_shell(0, "", RUN "p.png");
    assert_saved("y.npy", DT_U8, DIMS(3, 1, 2), VALUES(0, 1, 0, 2, 0, 255));
}

REPEATED_TEST(a_png_is_turned_upright, 2) {
    enter_scratch_folder();
    write_identity("u8[H,W]");
    write_png(PNG_COLOR_TYPE_GRAY, "\x07\x07\x09\x09", _i ? EXIF_LAST : EXIF_FIRST);
    assert_shell(0, "", RUN "p.png");
    assert_saved("y.npy", DT_U8, DIMS(2, 1), VALUES(9, 7));
    assert_shell(0, "", RUN "<(head -c -12 p.png)"); // without its last chunk
    assert_saved("y.npy", DT_U8, DIMS(2, 1), VALUES(9, 7));
}

TEST(a_jpegs_orientation_counts_wherever_its_segment_lies) {
    static const char *const places[] = {
        "head -c 2 p; printf '\\xff\\xe1\\0\\x09http://'; exif; tail -c +3 p",      // after XMP
        "head -c 2 p; printf '\\xff\\xe2\\xff\\xff%65533s' ''; exif; tail -c +3 p", // after a long profile
        "n=$(LC_ALL=C grep -obUaP '\\xff\\xda' p | head -1 | cut -d: -f1); head -c $n p; exif; tail -c +$((n + 1)) p",
        "head -c -2 p; exif; tail -c 2 p",
    };
    const char *exif = "exif() { printf '\\xff\\xe1\\0\\x22Exif\\0\\0II*\\0\\x08\\0\\0\\0\\x01\\0"
                       "\\x12\\x01\\x03\\0\\x01\\0\\0\\0\\x06\\0\\0\\0\\0\\0\\0\\0'; }";
    enter_scratch_folder();
    write_identity("u8[H,W]");
    assert_shell(0, "", "cp " SOURCE_ROOT "/examples/coffee.jpg p && " RUN "p && mv y.npy stored.npy");
    assert_shell(
        0, "", "%s; " RUN "<(head -c 2 p; exif; tail -c +3 p) && ! cmp y.npy stored.npy && mv y.npy turned.npy", exif);
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++)
        assert_shell(0, "", "%s; " RUN "<(%s) && cmp y.npy turned.npy", exif, places[i]);
}
