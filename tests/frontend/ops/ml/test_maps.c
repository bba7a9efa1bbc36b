// Maps, from a model's ops to files and the terminal.
#include "api/tessera.h"
#include "tests/frontend/ops/nodes.h"
#include "tests/support/shell.h"

#define ZIP_MAP "ai.onnx.ml::ZipMap 1 classlabels_strings={no,yes}"

TEST(maps_are_read_from_c_one_by_one_or_all_at_once) {
    TesseraSession *session = tessera_open(node_model_file(ZIP_MAP, "f32[2,2]"), NULL);
    TesseraValue *x = tessera_value_of_array(&(TesseraArray){TESSERA_FLOAT32, 2, {2, 2}, (float[]){1, 2, 3, 4}}), *maps;
    ck_assert_msg(tessera_run_values(session, (const TesseraValue *[]){x}, &maps), "%s", tessera_error());
    tessera_close(session);
    ck_assert(tessera_value_kind(maps) == TESSERA_MAP_SEQUENCE && tessera_value_length(maps) == 2);
    TesseraValue *second = tessera_value_item(maps, 1), *keys = tessera_value_map_keys(second);
    TesseraValue *row = tessera_value_map_values(second), *all = tessera_value_map_values(maps);
    ck_assert(tessera_value_kind(second) == TESSERA_MAP && tessera_value_array(all).rank == 2);
    ck_assert_str_eq(tessera_value_string(keys, 1), "yes");
    ck_assert_float_eq(((const float *)tessera_value_array(row).data)[1], 4);
    ck_assert(!tessera_value_map_keys(x) && !tessera_value_item(maps, 2) && !tessera_value_of_map(row, keys));
    TesseraValue *made[] = {x, maps, second, keys, row, all};
    for (size_t i = 0; i < G_N_ELEMENTS(made); i++)
        tessera_value_free(made[i]);
}

TEST(there_is_a_label_for_each_column) {
    assert_node_refused(ZIP_MAP, "f32[1,3]", "3 columns, for 2 labels");
}
