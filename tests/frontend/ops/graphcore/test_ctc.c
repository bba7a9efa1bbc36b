// The expected values come from listing all 27 paths through these three steps:
//   0.5 0.3 0.2;  0.1 0.6 0.3;  0.4 0.4 0.2
#include "tests/frontend/ops/graphcore/examples.h"

#define STEP_0 "-0.69314718,-1.2039728,-1.6094379"
#define STEP_1 "-2.3025851,-0.51082562,-1.2039728"
#define STEP_2 "-0.91629073,-0.91629073,-1.6094379"
#define ONE "f32[3,1,3] " STEP_0 "," STEP_1 "," STEP_2 "; "
#define TWO "f32[3,2,3] " STEP_0 "," STEP_0 "," STEP_1 "," STEP_1 "," STEP_2 "," STEP_2 "; "
#define MIXED TWO "const u32[2,2] 1,2,2,99; const u32[2] 3,2; const u32[2] 2,1"

TEST_EXAMPLES(ctc_adds_up_the_paths, {GC("Ctc") " reduction=None", MIXED, "f32[2] 1.8578993,1.469676", ""},
              {GC("Ctc") " reduction=Mean outDataType=0", MIXED, "f32[] 1.1993128", ""},
              {GC("Ctc") " reduction=None", TWO "u32[2,2] 1,1,1,1; u32[2] 3,3; u32[2] 2,0",
               "f32[2] 4.4228486,3.912023"},
              {GC("Ctc") " reduction=Sum blank=2", ONE "u32[1,3] 0,1,0; u32[1] 3; u32[1] 3", "f32[] 2.1202635"},
              {GC("Ctc") " reduction=Sum", ONE "u32[1,2] 1,1; u32[1] 2; u32[1] 2", "f32[] inf"},
              {GC("Ctc") " reduction=Sum zeroInfinity=1", ONE "u32[1,2] 1,1; u32[1] 2; u32[1] 2",
               "f32[] 0; f32[3,1,3] 0,0,0,0,0,0,0,0,0"},
              // Only one path spells 1 1.
              {GC("Ctc") " reduction=Sum", ONE "u32[1,2] 1,1; u32[1] 3; u32[1] 2",
               "f32[] 4.4228486; f32[3,1,3] 0,-1,0,-1,0,0,0,-1,0"})

TEST_EXAMPLES(beam_search_finds_the_likeliest_labellings,
              {GC("CtcBeamSearchDecoder") " top_paths=3", TWO "u32[2] 3,2",
               "f32[2,3] -0.87707002,-1.6713133,-1.8578993,-0.67334455,-1.469676,-2.1202635; u32[2,3] 1,2,2,1,1,2;"
               "u32[2,3,3] 1,0,0,2,1,0,1,2,0,1,0,0,2,0,0,2,1,0"},
              {GC("CtcBeamSearchDecoder") " blank=2", ONE "u32[1] 3",
               "f32[1,1] -1.3167683; u32[1,1] 2; u32[1,1,3] 0,1,0"},
              // A beam of one keeps the empty labelling, and then "1": 0.5 * 0.6 * (0.4 + 0.4).
              {GC("CtcBeamSearchDecoder") " beam_width=1", ONE "u32[1] 3",
               "f32[1,1] -1.4271164; u32[1,1] 1; u32[1,1,3] 1,0,0"},
              {GC("CtcBeamSearchDecoder") " top_paths=2", ONE "u32[1] 0",
               "f32[1,2] 0,-inf; u32[1,2] 0,0; u32[1,2,3] 0,0,0,0,0,0"})

TEST(lengths_beyond_the_tensors_are_errors) {
    assert_node_refused(GC("Ctc"), ONE "u32[1,1] 1; u32[1] 4; u32[1] 1", "range");
    assert_node_refused(GC("CtcBeamSearchDecoder"), ONE "u32[1] 4", "a length is 4, but there are 3 steps");
}
