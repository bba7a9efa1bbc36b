#include "tests/frontend/ops/graphcore/examples.h"

#define ROWS "f32[3,2] 1,-2,3,-4,5,6; const u32[3] 2,2,0"
#define SCATTER(attributes) GC("ScatterReduce") " axis=0 axis_size=3 " attributes
#define CUBE "f32[2,2,2] 1,2,3,4,5,6,7,8; "

TEST_EXAMPLES(graphcore_scatters_and_gathers, {SCATTER("reduction=sum"), ROWS, "f32[3,2] 5,6,0,0,4,-6", ""},
              {SCATTER("reduction=max"), ROWS, "f32[3,2] 5,6,0,0,3,-2", ""},
              {SCATTER("reduction=min"), ROWS, "f32[3,2] 5,6,0,0,1,-4", ""},
              {SCATTER("reduction=mul"), ROWS, "f32[3,2] 5,6,1,1,3,8", ""},
              {SCATTER("reduction=none"), ROWS "; f32[3,2] 9,9,9,9,9,9", "f32[3,2] 5,6,9,9,3,-4", ""},
              {SCATTER("reduction=max"), ROWS "; f32[3,2] 9,0,-1,-1,0,0", "f32[3,2] 9,6,-1,-1,3,0"},
              {SCATTER("reduction=max"), "i32[2,2] -1,-2,-3,-4; i32[2,2] 0,1,0,2", "i32[3,2] -1,0,0,-2,0,-4"},
              {SCATTER("enable_index_broadcast=0"), "f32[3,2] 1,2,3,4,5,6; const i32[2,1] 1,1", "f32[3,1] 0,4,0", ""},
              {GC("ScatterReduce") " axis_size=1", "f32[2,2] 1,2,3,4; i32[2] 0,0", "f32[2,1] 3,7"},
              {GC("ScatterReduce") " axis=1 axis_size=2 group_size=2", CUBE "const i32[2,2] 0,0,1,0",
               "f32[2,2,2] 4,6,0,0,7,8,5,6", ""},
              {GC("GroupedGather") " axis=1 group_size=2", CUBE "const i32[2,1] 1,0", "f32[2,1,2] 3,4,5,6", ""},
              {GC("GroupedGather") " axis=2 group_size=2", CUBE "i32[2,3] 1,0,1,0,0,1",
               "f32[2,2,3] 2,1,2,4,3,4,5,5,6,7,7,8"},
              {GC("GroupedGather"), "f32[2] 1,2; i32[2,1] 1,0", "f32[2,1] 2,1"})

#define BUCKETS "f32[7] 0,1,2,5,9,10,nan; f32[5] 1,3,5,7,9"

TEST_EXAMPLES(graphcore_searches_and_sorts, {GC("Bucketize"), BUCKETS, "i32[7] 0,0,1,2,4,5,5"},
              {GC("Bucketize") " right=1", BUCKETS, "i32[7] 0,1,1,3,5,5,5"},
              {GC("Sort") " descending=1", "f32[4] 2,5,2,3", "f32[4] 5,3,2,2; i32[4] 1,3,0,2", ""},
              {GC("Sort") " axis=0", "i32[2,2] 4,1,3,2", "i32[2,2] 3,1,4,2; i32[2,2] 1,0,0,1"},
              {GC("ReduceMedian"), "f32[2,2] 4,1,3,2", "f32[1,1] 2; i32[1,1] 3", ""},
              {GC("ReduceMedian") " axes=[0] keepdims=0", "f32[3,2] 4,1,3,9,8,2", "f32[2] 4,2; i32[2] 0,2"})

// The bases are from the formulas of Fey et al., evaluated point by point.
TEST_EXAMPLES(graphcore_splines,
              {GC("SplineBasis") " degree=1", "f32[1,2] 0.3,0.9; const i32[2] 5,4; const u8[2] 1,0",
               "f32[1,4] 0.32,0.08,0.48,0.12; i32[1,4] 16,17,1,2", "-i x0=0.3,0.9"},
              {GC("SplineBasis") " degree=2", "f32[1,1] 0.4; i32[1] 5; u8[1] 1",
               "f32[1,3] 0.32,0.66,0.02; i32[1,3] 1,2,3"},
              {GC("SplineBasis") " degree=3", "f32[1,1] 0.7; i32[1] 6; u8[1] 0",
               "f32[1,4] 0.085333333,0.63066667,0.28266667,0.0013333333; i32[1,4] 4,5,0,1"},
              {GC("SplineWeighting"),
               "f32[2,2] 1,2,3,4; f32[3,2,1] 1,2,3,4,5,6; f32[2,2] 0.5,0.5,1,2; const i32[2,2] 0,2,1,1",
               "f32[2,1] 11,75", ""})

TEST(an_index_beyond_the_axis_is_an_error) {
    assert_node_refused(SCATTER("reduction=sum"), "f32[1]; i32[1] 3", "range");
    assert_node_refused(GC("GroupedGather") " axis=1 group_size=3", CUBE "i32[2,1]", "group_size of 3");
}
