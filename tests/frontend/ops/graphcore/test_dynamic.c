#include "tests/frontend/ops/graphcore/examples.h"

#define X "f32[3,3] 1,2,3,4,5,6,7,8,9; "
#define CORNER " axes=[1,0] sizes=[2,1]"
#define RUNS "f32[4,1] 1,2,3,4; f32[5,1] 9,9,9,9,9; const u32[3] 2,0,1; const u32[3] 2,7,0; const u32[3] 0,7,3"

TEST_EXAMPLES(graphcore_dynamic_slices, {GC("DynamicSlice") CORNER, X "u32[2] 1,2", "f32[1,2] 8,9"},
              {GC("DynamicSlice") " axes=[0] sizes=[2]", X "const u32[] 2", "f32[2,3] 7,8,9,1,2,3", ""},
              {GC("DynamicSlice") " axes=[0] sizes=[1]", X "u32[1] 1; f32[3]", "f32[3] 4,5,6"},
              {GC("DynamicUpdate") CORNER, X "u32[2] 1,2; f32[1,2] -1,-2", "f32[3,3] 1,2,3,4,5,6,7,-1,-2"},
              {GC("DynamicUpdate") CORNER, X "const u32[2] 2,0; f32[2] -1,-2", "f32[3,3] -2,2,-1,4,5,6,7,8,9", ""},
              {GC("DynamicAdd") CORNER, X "const u32[2] 0,1; f32[1,2] 10,20", "f32[3,3] 1,2,3,14,25,6,7,8,9", ""},
              {GC("DynamicZero") " axes=[1] sizes=[1]", X "const u32[1] 1", "f32[3,3] 1,0,3,4,0,6,7,0,9", ""},
              {GC("SequenceSlice"), RUNS, "f32[5,1] 3,4,9,1,9", ""},
              {GC("SequenceSlice") " zeroUnused=1", RUNS, "f32[5,1] 3,4,0,1,0"},
              {GC("Init") " shape=[2] data_type=9 init_type=1", "", "f32[2] 0,0"},
              {GC("Init") " shape=[1,2] data_type=4 init_type=0", "", "i32[1,2] 0,0"})

TEST(a_slice_gives_its_gradient_back_at_a_run_time_offset) {
    assert_node_gradient(GC("DynamicSlice") CORNER, X "u32[2] 1,2", "f32[1,2] 5,6", "f32[3,3] 0,0,0,0,0,0,0,5,6");
}

TEST(offsets_outside_the_tensor_are_errors) {
    assert_node_refused(GC("DynamicSlice") CORNER, X "u32[2] 3,0", "range");
    assert_node_refused(GC("DynamicUpdate") CORNER, X "u32[2] 0,0; f32[2,1]", "call for");
    assert_node_refused(GC("SequenceSlice"), "f32[4,1]; f32[5,1]; u32[1] 2; u32[1] 0; u32[1] 4", "range");
    assert_node_refused(GC("SequenceSlice"), "f32[4,1]; f32[5,1]; u32[1] 2; u32[1] 3; u32[1] 0", "range");
}
