// --profile: totals by kind, the dearest steps, codelets, and steps that have none.
#include "tests/support/shell.h"

#include <jansson.h>

// Twelve products that a codelet takes, and one of bytes that none does.
static void write_products(void) {
    enter_scratch_folder();
    g_autoptr(GString) text = g_string_new("%v0: f32[32,32] = input  %d: u8[32,32] = input\n");
    for (int i = 0; i < 12; i++)
        g_string_append_printf(text, "%%w%d: f32[32,32] = constant random(%d)  %%v%d = matmul(%%v%d, %%w%d) as Fast\n",
                               i, i, i + 1, i, i);
    g_string_append(text, "%e = matmul(%d, %d) as Slow  output %v12  output %e\n");
    ck_assert(g_file_set_contents("m.txt", text->str, -1, NULL));
}

TEST(a_profile_leads_with_kinds_and_the_ten_dearest_steps) {
    write_products();
    const char *text = assert_shell(0, "", "tessera bench m.txt --device host --seconds 0 --profile").out;
    assert_matches(text, "By kind of op\n.*Fast +12\n.*all +13\n! marks [^\n]*: 1, with");
    assert_matches(text, "The dearest steps\n[^\n]*codelet[^\n]*\n([^\n]+\n){10}\nEvery step");
    assert_matches(text, "%   Fast +\\S*gemm");
    assert_matches(text, "% ! Slow +reference");
}

REPEATED_TEST(a_profile_in_json_adds_up_by_kind, 2) {
    write_products();
    Outcome outcome =
        assert_shell(0, "", "tessera bench m.txt --device %s --seconds 0 --profile --json", _i ? "mk2" : "host");
    json_auto_t *result = json_loads(outcome.out, 0, NULL);
    double by_step = 0, by_kind = 0, dearer = G_MAXDOUBLE;
    int fallbacks = 0;
    size_t i;
    json_t *row;
    json_array_foreach(json_object_get(result, "steps"), i, row) {
        const char *kind, *codelet;
        double ms;
        int reference;
        ck_assert_int_eq(
            json_unpack(row, "{ss ss sF sb}", "kind", &kind, "codelet", &codelet, "ms", &ms, "reference", &reference),
            0);
        ck_assert_int_eq(reference, g_str_equal(kind, "Slow") && strstr(codelet, "reference"));
        fallbacks += reference;
        by_step += ms;
    }
    json_array_foreach(json_object_get(result, "kinds"), i, row) {
        double ms = json_number_value(json_object_get(row, "ms"));
        ck_assert_double_le(ms, dearer);
        by_kind += dearer = ms;
    }
    ck_assert_int_gt(fallbacks, 0);
    ck_assert_double_eq_tol(by_kind, by_step, 1e-3 * by_step);
}

TEST(a_projection_is_labelled_and_counts_the_parts) {
    enter_scratch_folder();
    const char *text =
        "%x: f32[256,256] = input  %w: f32[256,256] = constant random(1)  %y = matmul(%x, %w)  output %y";
    ck_assert(g_file_set_contents("m.txt", text, -1, NULL));
    const char *bench = "TESSERA_FIXED_THREADS= tessera bench m.txt --device host --seconds 0 --threads";
    assert_shell(0, "gemm +(16|32|48) .*projected, not measured", "%s 16 --projected --profile", bench);
    assert_shell(0, "\"projected\": true", "%s 16 --projected --json", bench);
    assert_shell(0, "Only \\d+ of them worked", "%s 1024", bench);
}
