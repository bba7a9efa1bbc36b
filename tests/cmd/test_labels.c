// Files of class names, as people save them.
#include "tests/support/shell.h"

#define TOP "tessera run m.onnx -i x=0,2,1 --top 1 --labels "

TEST(any_line_ending_parts_names_and_a_bracket_is_not_json) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[1,3]) -> (y: f32[1,3]) { y = Identity(x); }");
    assert_shell(0, " 1  bee\n$", TOP "<(printf 'ant\\rbee\\rcat\\r')");
    assert_shell(0, " 1  \\[CLS\\]\n$", TOP "<(printf '[PAD]\\n[CLS]\\ncat')");
    assert_shell(0, " 1  bee\n$", TOP "<(printf 'ant\\nbee\\n\\xe9')");
    assert_shell(0, " 1\n? *\n$", TOP "<(printf 'ant\\n\\ncat')");
}

TEST(broken_json_is_not_read_as_lines) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[1,3]) -> (y: f32[1,3]) { y = Identity(x); }");
    assert_shell(1, "not valid JSON at line 3", TOP "<(printf '[\"a\",\\n\"b\",\\n\"c\",]')");
    assert_shell(1, "class 0 has no name", TOP "<(echo '{\"1\": \"a\", \"2\": \"b\", \"3\": \"c\"}')");
    assert_shell(1, "class 1 has no name", TOP "<(echo '[\"a\", null, \"c\"]')");
}
