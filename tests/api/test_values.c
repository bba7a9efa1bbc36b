// libtessera's values, declarations, opening from memory and cancelling, through its public header alone.
#include "api/tessera.h"
#include "tests/support/onnx_text.h"
#include "tests/support/shell.h"

static TesseraSession *open_text(const char *text, const char *device) {
    g_autoptr(GBytes) model = onnx_from_text(text);
    TesseraOptions *options = tessera_options_new_host();
    ck_assert(!device || tessera_options_set(options, "device", device));
    TesseraSession *session =
        tessera_open_memory(g_bytes_get_data(model, NULL), g_bytes_get_size(model), NULL, options);
    tessera_options_free(options);
    ck_assert_msg(session, "%s", tessera_error());
    return session;
}

TEST(declarations_name_open_dimensions_and_kinds) {
    TesseraSession *session = open_text("(x: f32[batch,?,2], s: optional seq i64) -> (y) { y = Neg(x); }", NULL);
    TesseraDeclaration x = tessera_input_declaration(session, 0), s = tessera_input_declaration(session, 1);
    ck_assert_str_eq(x.dim_names[0], "batch");
    ck_assert(x.kind == TESSERA_TENSOR && !x.dim_names[1] && x.tensor.dims[1] == -1 && x.tensor.dims[2] == 2);
    ck_assert(s.kind == TESSERA_SEQUENCE && s.optional && s.tensor.dtype == TESSERA_INT64);
    ck_assert(!tessera_input_declaration(session, 2).name && !tessera_output_declaration(session, -1).name);
    const char *key, *value;
    ck_assert(!tessera_metadata(session, 0, &key, &value) && !*tessera_property(session, "no such thing"));
    tessera_close(session);
}

TEST(values_of_every_kind_go_in_and_outlive_the_session) {
    TesseraSession *session =
        open_text("opset 20 (t: string[2], s: seq f32, o: optional f32[1]) -> (u, r: seq f32, p: "
                  "optional f32[1]) { u = StringConcat(t, t); r = Identity(s); p = Identity(o); }",
                  NULL);
    float numbers[] = {1, 2, 3};
    TesseraValue *item = tessera_value_of_array(&(TesseraArray){TESSERA_FLOAT32, 1, {3}, numbers});
    TesseraValue *inputs[] = {tessera_value_of_strings(1, (int64_t[]){2}, (const char *[]){"ab", ""}),
                              tessera_value_of_sequence(), tessera_value_of_nothing()},
                 *outputs[3];
    ck_assert(tessera_value_append(inputs[1], item) && !tessera_value_append(item, inputs[1]));
    tessera_value_free(item);
    ck_assert(!tessera_run_values(session, (const TesseraValue *[]){inputs[0], NULL, NULL}, outputs));
    assert_matches(tessera_error(), "\"s\" .* is not given");
    ck_assert_msg(tessera_run_values(session, (const TesseraValue **)inputs, outputs), "%s", tessera_error());
    tessera_close(session);
    numbers[2] = 0;

    ck_assert_str_eq(tessera_value_string(outputs[0], 0), "abab");
    ck_assert(!tessera_value_string(outputs[0], 2) && tessera_value_array(outputs[0]).dtype == TESSERA_STRING);
    ck_assert(tessera_value_length(outputs[1]) == 1 && !tessera_value_item(outputs[1], 1));
    item = tessera_value_item(outputs[1], 0);
    ck_assert(((const float *)tessera_value_array(item).data)[2] == 3);
    ck_assert(tessera_value_kind(outputs[2]) == TESSERA_NOTHING);
    tessera_value_free(item);
    for (int i = 0; i < 3; i++) {
        tessera_value_free(inputs[i]);
        tessera_value_free(outputs[i]);
    }
}

static bool cancel_from_inside(void *session) {
    tessera_cancel(session);
    return false;
}

static bool stop_at_once(G_GNUC_UNUSED void *data) {
    return true;
}

REPEATED_TEST(a_cancelled_run_fails_and_the_next_succeeds, 2) {
    TesseraSession *session = open_text(
        "(x: f32[2,2]) -> (y) { a = MatMul(x, x); b = Softmax(a) axis=0; y = MatMul(b, x); }", _i ? "mk2" : NULL);
    float x[] = {3, 3, 3, 3};
    ck_assert(tessera_bind_input(session, "x", &(TesseraArray){TESSERA_FLOAT32, 2, {2, 2}, x}));
    bool (*const ways[])(void *) = {stop_at_once, cancel_from_inside};
    for (int way = 0; way < 2; way++) {
        tessera_cancel_when(session, ways[way], session);
        ck_assert(!tessera_run(session));
        assert_matches(tessera_error(), "cancelled");
        tessera_cancel_when(session, NULL, NULL);
        ck_assert(tessera_run(session) && ((const float *)tessera_result(session, 0).data)[3] == 3);
    }
    tessera_close(session);
}
