// `tessera run`: the forms of -i and -o.
#include "frontend/files/tensor_file.h"
#include "ir/support/files.h"
#include "tests/support/shell.h"

static const char *const devices[] = {"host", "mk2"};

// d = a - b, with names that look like paths and assignments.
static void write_difference(void) {
    enter_scratch_folder();
    write_model("m.onnx",
                "(\"/in/a:0\": f32[N], \"b=1.x\": f32[N]) -> (d: f32[N]) { d = Sub(\"/in/a:0\", \"b=1.x\"); }");
}

// y = -x, z = y * y.
static void write_square(void) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[N,2]) -> (z: f32[N,2]) { y = Neg(x); z = Mul(y, y); }");
}

REPEATED_TEST(the_demo_gives_what_is_worked_out_by_hand, 2) {
    // The copying filter's pooled means are 3.5, 5.5, 11.5 and 13.5, plus its bias of 0.5.
    assert_shell(0, "shifted: f32\\[1,2,2,2\\]\n  \\[74, 226, 1738, 2754, .*cubed: .*\\[64, 216, 1728, 2744, ",
                 "tessera run " BUILD_ROOT "/examples/demo.onnx --device %s -i image=$(seq -s, 16)", devices[_i]);
}

TEST(inputs_by_name_from_files_and_text) {
    write_difference();
    save_npy("é a.npy", DT_F32, DIMS(2), VALUES(5, 7));
    save_pb("b.pb", "other", DT_F32, DIMS(2), VALUES(1, 2));
    assert_shell(0, "^d: f32\\[2\\]\n  \\[4, 5\\]\n$",
                 "LC_ALL=C tessera run m.onnx -i '/in/a:0=é a.npy' -i b=1.x=b.pb");
    assert_shell(0, "\\[-2, 0.5, 3\\]", "tessera run m.onnx -i /in/a:0=-1,1.5,4e0 -i b=1.x=1,1,1");
    assert_shell(0, "\\[4, 5\\]", "tessera run m.onnx -i /in/a:0=<(cat 'é a.npy') -i b=1.x=b.pb");
    assert_shell(1, "missing input 'b=1.x'", "tessera run m.onnx -i /in/a:0=1");
    assert_shell(1, "did you mean '/in/a:0'", "tessera run m.onnx -i /in/a=1");
    assert_shell(1, "'x' is not a value", "tessera run m.onnx -i /in/a:0=1,x");
    assert_shell(1, "cannot read gone.npy", "tessera run m.onnx -i /in/a:0=gone.npy");
    assert_shell(1, "needs 2 inputs", "tessera run m.onnx -i b.pb");
    assert_shell(1, "m.onnx", "tessera run m.onnx -i /in/a:0=1,2,3 -i b=1.x=b.pb");
}

TEST(a_folder_matches_by_name_and_then_by_position) {
    write_difference();
    assert_shell(0, "", "mkdir named plain");
    save_pb("named/input_0.pb", "b=1.x", DT_F32, DIMS(1), VALUES(1));
    save_pb("named/input_1.pb", "/in/a:0", DT_F32, DIMS(1), VALUES(10));
    save_pb("plain/input_0.pb", "", DT_F32, DIMS(1), VALUES(1));
    save_pb("plain/input_1.pb", "unknown", DT_F32, DIMS(1), VALUES(10));
    assert_shell(0, "\\[9\\]", "tessera run m.onnx -i named");
    assert_shell(0, "\\[-9\\]", "tessera run m.onnx -i plain");
    assert_shell(0, "\\[90\\]", "tessera run m.onnx -i plain --const /in/a:0=100");
}

TEST(an_archive_gives_inputs_by_name) {
    write_difference();
    g_autoptr(Tensor) a = tensor_of(DT_F64, DIMS(1), VALUES(10)), b = tensor_of(DT_I32, DIMS(1), VALUES(3));
    g_autoptr(GArray) arrays = named_tensors_new();
    named_tensors_add(arrays, "b=1.x", b);
    named_tensors_add(arrays, "/in/a:0", a);
    g_autoptr(GBytes) file = npz_write(arrays, NULL);
    ck_assert(write_file("in.npz", g_bytes_get_data(file, NULL), g_bytes_get_size(file), NULL));
    Outcome outcome = assert_shell(0, "\\[7\\]", "tessera run m.onnx -i in.npz");
    assert_matches(outcome.err, "note: input '/in/a:0' was converted from f64 to f32");
}

TEST(an_input_with_an_initializer_is_optional) {
    enter_scratch_folder();
    write_model("m.onnx", "(w: f32[1], x: f32[1]) -> (y: f32[1]) { w = f32[1] {3}; y = Mul(x, w); }");
    save_npy("x.npy", DT_F32, DIMS(1), VALUES(2));
    assert_shell(0, "\\[6\\]", "tessera run m.onnx -i x.npy");
    assert_shell(0, "\\[10\\]", "tessera run m.onnx -i x.npy -i w=5");
    assert_shell(0, "\\[6\\]", "tessera compile m.onnx -o m.tsx && tessera run m.tsx -i x.npy");
    assert_shell(0, "\\[10\\]", "tessera compile m.onnx -i w=1 -o m.tsx && tessera run m.tsx -i x.npy -i w=5");
}

TEST(every_form_of_output) {
    write_square();
    static const char *const forms[][2] = {
        {"z.npy", "z.npy"}, {"z.npz", "z.npz"}, {"z.pb", "z.pb"}, {"a/b/", "a/b/output_0.pb"}};
    for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
        assert_shell(0, "^$", "tessera run m.onnx -i x=1,2,3,4 -o %s", forms[i][0]);
        assert_saved(forms[i][1], DT_F32, DIMS(2, 2), VALUES(1, 4, 9, 16));
    }
    assert_shell(2, "\\.npz", "tessera run m.onnx -i x=1,2 -o z.txt");
    assert_shell(2, "holds one output", "tessera run m.onnx -i x=1,2 --output y,z -o z.npy");
    assert_shell(0, "", "tessera run m.onnx -i x=1,2 --output z,y -o out/");
    assert_saved("out/output_1.pb", DT_F32, DIMS(1, 2), VALUES(-1, -2));
}

TEST(showing_a_value_leaves_the_gradient_alone) {
    write_square();
    assert_shell(0, "^y: .*\\[-3, -4\\].*z: .*\\[9, 16\\].*x_grad: .*\\[6, 8\\]",
                 "tessera run m.onnx -i x=3,4 --show y --grad x");
    assert_shell(0, "x_grad: .*\\[60, 0\\]", "tessera run m.onnx -i x=3,4 --grad x -i z_grad=10,0");
}

TEST(a_failure_leaves_the_old_file_and_nothing_else) {
    write_square();
    assert_shell(0, "", "tessera run m.onnx -i x=1,2 -o z.npy && cp m.onnx kept.onnx && ln -s m.onnx link.npz");
    assert_shell(1, "'x'", "tessera run m.onnx -i x=1,2,3 -o z.npy");
    assert_shell(1, "cannot write z.npy",
                 "ulimit -f 1; tessera run m.onnx --device host -i x=$(seq -s, 1000) -o z.npy");
    assert_shell(1, "being read", "tessera run m.onnx -i x=1,2 -o link.npz");
    assert_shell(1, "being read", "tessera compile m.onnx -o ./m.onnx");
    assert_shell(1, "being read", "tessera dump m.onnx --dim N=1 -o m.onnx");
    assert_saved("z.npy", DT_F32, DIMS(1, 2), VALUES(1, 4));
    assert_shell(0, "^kept.onnx\nlink.npz\nm.onnx\nz.npy\n$", "cmp m.onnx kept.onnx && ls -A");
}

TEST(replacing_a_file_keeps_its_link_and_its_mode) {
    write_square();
    assert_shell(0, "^600\n",
                 "touch real.npy && chmod 600 real.npy && ln -s real.npy z.npy && "
                 "tessera run m.onnx -i x=1,2 -o z.npy && test -L z.npy && stat -c %%a real.npy");
    assert_saved("real.npy", DT_F32, DIMS(1, 2), VALUES(1, 4));
}

TEST(each_file_gets_a_result_even_if_another_fails) {
    write_square();
    assert_shell(0, "", "mkdir in in/more && echo junk >in/b.npy");
    save_npy("in/a.npy", DT_F32, DIMS(1, 2), VALUES(1, 2));
    save_npy("in/more/a.npy", DT_F32, DIMS(2, 2), VALUES(3, 4, 5, 6));
    assert_shell(1, "in/b.npy.*1 of 3 inputs failed", "tessera run m.onnx --each 'x=in/*.npy' in/more/a.npy -o out/");
    assert_saved("out/a.npz", DT_F32, DIMS(1, 2), VALUES(1, 4));
    assert_saved("out/a-2.npz", DT_F32, DIMS(2, 2), VALUES(9, 16, 25, 36));
    assert_shell(0, "in/a.npy\nz.*\\[1, 4\\].*in/more/a.npy\nz.*\\[9, 16, 25, 36\\]",
                 "tessera run m.onnx --each in/a.npy in/more/a.npy");
}

TEST(each_takes_a_folder_of_files) {
    write_square();
    assert_shell(0, "", "mkdir 'in [1]' && echo stray >'in [1]/Thumbs.db'");
    save_npy("in [1]/a.npy", DT_F32, DIMS(1, 2), VALUES(1, 2));
    save_npy("in [1]/b.npy", DT_F32, DIMS(1, 2), VALUES(3, 4));
    assert_shell(0, "/a.npy\nz.*\\[1, 4\\].*/b.npy\nz.*\\[9, 16\\]", "tessera run m.onnx --each 'in [1]'");
    assert_shell(1, "holds no input_0.pb; `run --each`.*missing input 'x'", "tessera run m.onnx -i 'in [1]'");
    assert_matches(assert_shell(0, "\\[9, 16\\]", "tessera run m.onnx -i in*/a.npy -i in*/b.npy").err, "replaces");
}

TEST(a_result_never_replaces_an_input_of_each) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[1]) -> (y: f32[1]) { y = Neg(x); }");
    assert_shell(0, "", "tessera run m.onnx -i x=3 -o a.npz && tessera run m.onnx --each x=a.npz -o ./");
    assert_saved("a.npz", DT_F32, DIMS(1), VALUES(-3));
    assert_saved("a-2.npz", DT_F32, DIMS(1), VALUES(3));
}

TEST(the_best_classes_are_named) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[1,3]) -> (y: f32[1,3]) { y = Identity(x); }");
    assert_shell(0, "",
                 "printf 'ant\\r\\nbee\\r\\ncat\\r\\n' >labels && echo '{\"id2label\": {\"2\": \"c\", \"0\": \"a\", "
                 "\"1\": \"b\"}}' >json");
    // softmax(0, 2, 1) = 0.090, 0.665, 0.245
    assert_shell(0, "^y:\n +66.5% +2 +1  bee\n +24.5% +1 +2  cat\n$",
                 "tessera run m.onnx -i x=0,2,1 --top 2 --labels labels");
    assert_shell(0, "^y:\n +70.0% +0.7 +2  c\n$", "tessera run m.onnx -i x=0.1,0.2,0.7 --top 1 --labels json");
    assert_shell(0, " 0  ant\n$", "tessera run m.onnx -i x=2,0,1 --top 1 --labels <(iconv -t UTF-16 labels)");
    assert_shell(0, " 0  ant\n$", "tessera run m.onnx -i x=2,0,1 --top 1 --labels <(printf '\uFEFF'; cat labels)");
    assert_shell(1, "2 names.*3 classes", "tessera run m.onnx -i x=0,2,1 --labels <(head -2 labels)");
}

static void write_identity(const char *path, const char *type) {
    g_autofree char *graph = g_strdup_printf("(x: %s) -> (y: %s) { y = Identity(x); }", type, type);
    write_model(path, graph);
}

TEST(pictures_go_out_and_come_back_resized_and_laid_out) {
    enter_scratch_folder();
    write_identity("planar.onnx", "f32[1,3,H,W]");
    write_identity("packed.onnx", "u8[H,W,3]");
    // A red pixel, and one with a fifth of green and all of blue.
    assert_shell(0, "", "tessera run planar.onnx -i x=1,0,0,0.2,0,1 -o p.png");
    g_autoptr(GBytes) file = read_file("p.png", NULL);
    g_autoptr(Tensor) pixels = image_decode(file, PIXELS_RGB, NULL);
    ck_assert_mem_eq(pixels->data, "\xff\0\0\0\x33\xff", 6);

    assert_shell(0, "u8\\[1,2,3\\]\n  \\[255, 0, 0, 0, 51, 255\\]", "tessera run packed.onnx -i p.png");
    assert_shell(0, "\\[0.5, 0.1, 0.5\\]", "tessera run planar.onnx -i p.png --shape x=1x3x1x1");
    assert_shell(0, "\\[1, 0.75, 0.25, 0, ", "tessera run planar.onnx -i p.png --shape x=1x3x1x4");
    assert_shell(0, "\\[2, -2, 0, 0.8, -4, 0\\]", "tessera run planar.onnx -i p.png --normalize 0.5,0,1:0.25");
    assert_shell(0, "\\[2.2489\\d*, -2.1179", "tessera run planar.onnx -i p.png --normalize imagenet");
    assert_shell(2, "--normalize", "tessera run planar.onnx -i p.png --normalize 0.5:0");
    assert_shell(2, "there is none", "tessera run planar.onnx -i x=1,2,3 --normalize imagenet");
    write_identity("flat.onnx", "f32[6]");
    assert_shell(1, "picture cannot fill f32\\[6\\]", "tessera run flat.onnx -i p.png");
    assert_shell(1, "not one image", "tessera run flat.onnx -i x=1,2,3,4,5,6 -o p.png");
}

// The examples' photograph, with nothing added but an EXIF orientation.
static Tensor *photograph_as(int tag) {
    assert_shell(0, "",
                 "{ printf '\\xff\\xd8\\xff\\xe1\\0\\x22Exif\\0\\0MM\\0*\\0\\0\\0\\x08\\0\\x01'; "
                 "printf '\\x01\\x12\\0\\x03\\0\\0\\0\\x01\\0\\x0%d\\0\\0\\0\\0\\0\\0'; "
                 "tail -c +3 " SOURCE_ROOT "/examples/coffee.jpg; } >p.jpg && "
                 "tessera run m.onnx --device host -i p.jpg -o p.npy",
                 tag);
    g_autoptr(GBytes) file = read_file("p.npy", NULL);
    return npy_read(file, NULL);
}

// EXIF says, for each tag from 1 to 8, at which side of the picture the first stored row and column belong.
REPEATED_TEST(a_photograph_is_turned_upright, 7) {
    static const char *const sides[] = {"TR", "BR", "BL", "LT", "RT", "RB", "LB"};
    enter_scratch_folder();
    write_identity("m.onnx", "u8[H,W]");
    g_autoptr(Tensor) stored = photograph_as(1), seen = photograph_as(_i + 2);
    int vertical = strchr("LR", sides[_i][0]) != NULL; // the stored axis that runs down the picture
    int64_t height = stored->type.dims[vertical], width = stored->type.dims[!vertical], wrong = 0;
    ck_assert(height != width && seen->type.dims[0] == height && seen->type.dims[1] == width);
    FOR_EACH_INDEX (at, stored->type.dims, 2) {
        int64_t y = strchr(sides[_i], 'T') ? at[vertical] : height - 1 - at[vertical];
        int64_t x = strchr(sides[_i], 'L') ? at[!vertical] : width - 1 - at[!vertical];
        wrong += tensor_int(seen, y * width + x) != tensor_int(stored, at[0] * stored->type.dims[1] + at[1]);
    }
    ck_assert_int_eq(wrong, 0);
}

TEST(other_kinds_of_picture_are_read_or_named) {
    enter_scratch_folder();
    write_identity("m.onnx", "u8[H,W]");
    assert_shell(0, "u8\\[1,2\\]\n  \\[7, 9\\]", "tessera run m.onnx -i <(echo P2 2 1 255 7 9)");
    assert_shell(1, "HEIF images are not decoded", "tessera run m.onnx -i <(printf '\\0\\0\\0\\x18ftypheic')");
}

TEST(a_name_cannot_drive_the_terminal) {
    enter_scratch_folder();
    write_model("m.onnx", "(\"x\033[2J\": f32[1]) -> (\"y\033[2J\": f32[1]) { \"y\033[2J\" = Neg(\"x\033[2J\"); }");
    assert_shell(
        0, "^[^\033]*$",
        "tessera run m.onnx -i $'x\\033[2J=1' && tessera info m.onnx && tessera bench m.onnx --profile --seconds 0");
    assert_shell(1, "^[^\033]*missing[^\033]*$", "tessera run m.onnx");
}

REPEATED_TEST(state_goes_from_one_set_of_inputs_to_the_next, 2) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[N], past.sum: f32[1]) -> (y: f32[1], next.sum: f32[1]) {"
                          "s = ReduceSum(x); next.sum = Add(past.sum, s); y = Neg(next.sum); }");
    save_npy("a.npy", DT_F32, DIMS(2), VALUES(1, 2));
    save_npy("b.npy", DT_F32, DIMS(1), VALUES(10));
    assert_shell(
        0, "\\[-3\\].*\\[-13\\].*\\[-16\\]",
        "tessera run m.onnx --device %s --state 'past.*=next.*' a.npy b.npy a.npy --cache-mb 0 --save-state s.npz",
        devices[_i]);
    assert_shell(
        0, "\\[-26\\]",
        "tessera compile m.onnx --device %s --state past.sum=next.sum -o m.tsx && tessera run m.tsx -i s.npz b.npy",
        devices[_i]);
    assert_shell(2, "expected IN=OUT", "tessera run m.onnx --state past.sum a.npy");
}
