// The flags that several commands share.
#include "cmd/io/runner.h"

InputFlags given_inputs;

const FlagGroup input_flags = {
    "Inputs",
    (const Flag[]){
        {"input", 'i', FLAG_LIST, &given_inputs.arguments, "[NAME=]FILE",
         "an input: NAME=FILE (.npy, .pb, a picture or a sound), NAME=1,2,3, a bare FILE where the model has one "
         "input, an .npz "
         "of named arrays, or a folder of input_N.pb; its shape fixes open dimensions"},
        {"normalize", 0, FLAG_TEXT, &given_inputs.normalize, "imagenet|MEAN:DEV",
         "an image's values run from 0 to 1; subtract a mean and divide by a deviation, each one number or one for "
         "each channel, as in 0.5,0.5,0.5:0.2 (default: what the model was trained with)"},
        {"sample-rate", 0, FLAG_INTEGER, &given_inputs.sample_rate, "HZ",
         "the rate of the model's sound: a file at another is refused, and -o FILE.wav is written at it", 1, 1 << 24},
        {NULL},
    },
};

#define OPTION(name, value, help) \
    { name, 0, FLAG_OPTION, NULL, value, help }

const FlagGroup compiler_flags = {
    "Compiler flags, for an .onnx file",
    (const Flag[]){
        OPTION("device", "host|mk1|mk2|bow|FILE", "this machine's cores, or a simulated device (default: mk2)"),
        OPTION("tiles", "N", "the tiles on each chip of a simulated device"),
        OPTION("chips", "N", "shard the layers over this many chips"),
        OPTION("pipeline", NULL, "with --chips, the chips work on different batches at once"),
        OPTION("replicas", "N", "share the examples among N copies, each on its own --chips"),
        OPTION("batches-per-step", "N", "a run takes N batches, joined along the first axis; or N steps of training"),
        OPTION("cut-at", "VALUE,...", "with --chips, start the next chip after each of these values"),
        OPTION("shape", "NAME=1x3x224x224", "fix an input's shape"),
        OPTION("dim", "NAME=N", "fix a named open dimension, as in batch=8"),
        OPTION("batch", "N",
               "the examples in a batch, be the model's first axis open or fixed (training's default: 32)"),
        OPTION("prepare", "NAME=N,...",
               "keep shapes open, but store a program for these dimensions, or for NAME=1x16 of an input; repeat it "
               "for more"),
        OPTION("const", "NAME=FILE", "turn an input into a constant"),
        OPTION("output", "NAME,...", "compute these values, inner ones too, in place of the model's outputs"),
        OPTION("last-position", "NAME,...", "compute only the last entry along these outputs' second-last axis"),
        OPTION("state", "IN=OUT", "keep an output as the next run's input; * stands for any text"),
        OPTION("state-precision", "fp32|fp16", "fp16 keeps float32 state, such as a decoder's cache, in float16"),
        OPTION("static", NULL, "refuse a model that needs more than one stage"),
        OPTION("grad", "NAME,...",
               "add an output X_grad for each of these inputs or initializers, and an input Y_grad (ones, if not "
               "given) for each floating output"),
        OPTION("precision", "fp32|fp16", "fp16 stores weights as float16, and on tiles most activations too"),
        OPTION("partials", "fp32|fp16",
               "on tiles, the type of the running sums of float16 matmuls and convolutions (default: fp32)"),
        OPTION("weights", "fp16|bf16|int8|int4", "round the large weights of matmuls, convolutions and embeddings"),
        OPTION("activations", "fp32|int8",
               "on the host, int8 lets a matmul by quantised weights round its other operand, and is faster (default: "
               "as the node's accuracy_level says)"),
        OPTION(
            "keep-fp32", "NODE,...",
            "keep these ONNX nodes out of float16, and spare them --weights and --activations; * stands for any text"),
        OPTION("O0", NULL, "turn optimisation off"),
        OPTION("disable-pass", "PASS", "turn one pass off; `tessera dump --help` lists them"),
        OPTION("inplace-priority", "VARIANT=N", "reorder in-place proposals; 0 turns one off"),
        OPTION("verify", NULL, "check the IR after every pass"),
        {NULL},
    },
};

const FlagGroup run_time_flags = {
    "Run-time flags",
    (const Flag[]){
        OPTION("plugin", "FILE", "load custom ops from a shared library, to compile and again to run"),
        OPTION("threads", "N", "how many threads work, given free cores (default: the cores that the process may use)"),
        OPTION("cache-mb", "N",
               "the memory kept for the programs of earlier shapes (default: 64 on the host, 256 on tiles)"),
        OPTION("seed", "N", "the seed of random ops (default: 0)"),
        OPTION("check-memory", NULL, "on a simulated device, fail on a read of bytes that nobody wrote"),
        {NULL},
    },
};
