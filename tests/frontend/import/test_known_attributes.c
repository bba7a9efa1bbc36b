// No attribute is ignored without a word.
#include "api/session/session.h"
#include "tests/frontend/ops/nodes.h"
#include "tests/support/shell.h"

TEST(an_attribute_of_another_version_is_refused_by_name) {
    assert_node_refused("Clip 13 min=0.0", "f32[1]", "attribute min was dropped in opset 11");
    assert_node_refused("Squeeze 13 axes=[0]", "f32[1,1]", "attribute axes was dropped in opset 13");
    assert_node_refused("ReduceMean 18 axes=[0]", "f32[1,1]", "attribute axes was dropped in opset 18");
    assert_node_refused("Shape 13 start=1", "f32[1,1]", "attribute start came with opset 15");
    assert_node_gives("ReduceMean 17 axes=[0]", "f32[2,1] 1,3", "f32[1,1] 2");
}

TEST(an_unknown_attribute_gets_a_note_unless_it_is_private) {
    const char *node = "LeakyRelu 16 alhpa=0.5 __origin=1";
    assert_node_gives(node, "f32[1] -100", "f32[1] -1");
    g_autoptr(GError) error = NULL;
    g_autoptr(Session) session = session_open(node_model_file(node, "f32[1]"), &(RunOptions){.threads = 1}, &error);
    assert_no_error(error);
    g_autoptr(GPtrArray) notes = session_take_notes(session);
    ck_assert_uint_eq(notes->len, 1);
    assert_matches((char *)notes->pdata[0], "LeakyRelu has no attribute \"alhpa\".*alpha");
}
