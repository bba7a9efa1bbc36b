#include "backend/device.h"
#include "backend/target.h"
#include "tests/support/graphs.h"
#include "tests/support/shell.h"

#define REQUIRED "\"tiles\": 64, \"bytes_per_tile\": 65536, \"workers\": 4, \"ghz\": 1.5, \"fp32_macs\": 8"

static bool read_text(const char *text, Device *device, GError **error) {
    ck_assert(g_file_set_contents("device.json", text, -1, NULL));
    return device_find("device.json", device, error);
}

TEST(built_in_devices_have_the_published_figures) {
    Device mk1, bow;
    ck_assert(device_find("mk1", &mk1, NULL) && device_find("bow", &bow, NULL));
    ck_assert(mk1.tiles == 1216 && mk1.bytes_per_tile == 262144 && mk1.fp32_macs == 8 && mk1.fp16_macs == 32);
    ck_assert(bow.tiles == 1472 && bow.bytes_per_tile == 638976 && bow.ghz == 1.85 && bow.fp16_macs == 64);
    ck_assert(device_check(&mk1, NULL));
    g_autoptr(GError) error = NULL;
    ck_assert(!device_find("mk3", &mk1, &error));
    ck_assert_int_eq(error->code, ERROR_USAGE);
}

TEST(a_file_gives_the_fields_and_the_rest_have_defaults) {
    enter_scratch_folder();
    Device device;
    ck_assert(read_text("\xEF\xBB\xBF{" REQUIRED ",\r\n\"fp16_macs\": 3.2e1, \"sync_cycles\": 7}", &device, NULL));
    ck_assert(device.target->tiled && device.tiles == 64 && device.bytes_per_tile == 65536);
    ck_assert(device.workers == 4 && device.ghz == 1.5 && device.fp16_macs == 32 && device.sync_cycles == 7);
    ck_assert(device.chips == 1 && device.exchange_bytes == 4 && device.link_gb_per_s == 320);
}

TEST(further_fields_follow_the_required_ones_unless_they_are_given) {
    enter_scratch_folder();
    Device plain, other;
    ck_assert(read_text("{" REQUIRED ", \"fp16_macs\": 32}", &plain, NULL));
    ck_assert(plain.mixed_macs == 16 && plain.int8_macs == 8 && plain.fp8_macs == 0 && plain.offchip_bytes == 0);
    ck_assert(read_text("{\"mixed_macs\": 32, \"host_latency_ns\": 0, " REQUIRED ", \"fp16_macs\": 32}", &other, NULL));
    ck_assert(other.mixed_macs == 32 && other.host_latency_ns == 0);

    g_autofree char *description = device_describe(&other);
    ck_assert(read_text(description, &plain, NULL));
    g_autofree char *again = device_describe(&plain);
    ck_assert_str_eq(again, description);
}

TEST(a_device_from_an_early_executable_is_completed_by_its_name) {
    Device mk1;
    ck_assert(device_find("mk1", &mk1, NULL));
    mk1.mixed_macs = mk1.matrix_columns = 0;
    ck_assert(device_complete(&mk1, NULL, NULL) && mk1.mixed_macs == 32 && mk1.matrix_columns == 8);
    ck_assert(!device_complete(&mk1, "{", NULL));
}

TEST(a_wrong_or_missing_field_is_named) {
    static const char *const cases[][2] = {
        {"{" REQUIRED "}", "\"fp16_macs\" is missing"},
        {"{" REQUIRED ", \"fp16_macs\": 0}", "\"fp16_macs\" is 0"},
        {"{" REQUIRED ", \"fp16_macs\": 1.5}", "\"fp16_macs\" is 1.5.*whole"},
        {"{" REQUIRED ", \"fp16_macs\": \"32\"}", "\"fp16_macs\" must be a number"},
        {"{" REQUIRED ", \"fp16_mac\": 32}", "unknown field \"fp16_mac\""},
        {"{" REQUIRED ", \"tiles\": 32}", "duplicate.*tiles"},
        {"{\"tiles\": 1e30}", "\"tiles\" is 1e\\+30"},
        {"[]", "one JSON object"},
        {"", "line 1"},
    };
    enter_scratch_folder();
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        ck_assert(!read_text(cases[i][0], &(Device){0}, &error));
        assert_error_matches(error, cases[i][1]);
        assert_error_matches(error, "device\\.json");
    }
}

TEST(even_the_host_has_no_field_out_of_range) {
    Device host = test_device("host", 0);
    ck_assert(device_check(&host, NULL));
    host.bytes_per_tile = INT64_MAX;
    ck_assert(!device_check(&host, NULL));
}
