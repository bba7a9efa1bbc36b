#!/usr/bin/env python3
"""Writes the stored files that tests/api/test_stored_files.c opens, with a release's own program.

    make_samples.py path/to/release/tessera tests/data/version-1

Each sample is inputs.npz, expected.npz, which comes from ONNX Runtime, and an executable for each way of compiling it.
The samples of a release are made once, and never replaced.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
TESSERA, FOLDER = os.path.abspath(sys.argv[1]), Path(sys.argv[2])
HOST, TILES = "--device host", "--tiles 4"
RANDOM = np.random.default_rng(1)


def floats(*shape: int, scale: float = 1) -> NDArray[Any]:
    return (RANDOM.uniform(-1, 1, shape) * scale).astype(np.float32)


def integers(low: int, high: int, dtype: type, *shape: int) -> NDArray[Any]:
    return RANDOM.integers(low, high + 1, shape).astype(dtype)


def model_of(graph: str, weights: Arrays) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> sample {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def sample(name: str, graph: str, inputs: Arrays, weights: Arrays, ways: dict[str, list[str]]) -> None:
    """`ways` gives each executable's flags, and then words that it must hold."""
    folder = FOLDER / name
    folder.mkdir(parents=True, exist_ok=True)
    model = model_of(graph, weights).SerializeToString()
    session = onnxruntime.InferenceSession(model)
    outputs = dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs)))
    np.savez(folder / "inputs.npz", **inputs)  # type: ignore[arg-type]
    np.savez(folder / "expected.npz", **{k: v.astype(str) if v.dtype == object else v for k, v in outputs.items()})
    with tempfile.NamedTemporaryFile(suffix=".onnx", buffering=0) as file:
        file.write(model)
        for way, (flags, *words) in ways.items():
            path = folder / f"{way}.tsx"
            subprocess.run([TESSERA, "compile", file.name, *flags.split(), "-o", path], check=True)
            for word in words:
                assert word.encode() in path.read_bytes(), f"{path} has no {word}"


def products() -> None:
    sample(
        "matmul",
        """(float[5,21] x, float[2,19,3] z, float[19,16] u) => (float[5,19] a, float[2,5,3] b, float[5,16] c) {
            p = Gemm(x, w, bias)  t = Tanh(p)  q = MatMul(x, w2)  r = Add(q, t)  a = Relu(r)
            b = MatMul(a, z)  c = MatMul(t, u) }""",
        {"x": floats(5, 21), "z": floats(2, 19, 3), "u": floats(19, 16)},
        {"w": floats(21, 19), "bias": floats(19), "w2": floats(21, 19)},
        {
            "host": [HOST, "gemm", "pack_panels", "residual=true"],
            "tiles": [TILES, "gemm"],
            "chips": [TILES + " --chips 2"],
            "plain": [HOST + " -O0"],
            "host-fp16": [HOST + " --precision fp16"],
            "tiles-fp16": [TILES + " --precision fp16"],
        },
    )
    sample(
        "long-sum",
        "(float[2,1024] x) => (float[2,3] y) { p = Gemm(x, w, bias)  y = Relu(p) }",
        {"x": floats(2, 1024)},
        {"w": floats(1024, 3, scale=0.1), "bias": floats(3) + 1},
        {"tiles": ["--tiles 8", "sum_partials"], "tiles-fp16": ["--tiles 8 --precision fp16", "sum_partials"]},
    )
    sample(
        "inner-product",
        """(float[1,50,4,4] x) => (float[16,70] a, float[1,64,4,4] b) {
            s = Constant <value_ints = [16, 50]> ()  rows = Reshape(x, s)  a = Gemm(rows, w, bias)  b = Conv(x, k) }""",
        {"x": floats(1, 50, 4, 4)},
        {"w": floats(50, 70), "bias": floats(70), "k": floats(64, 50, 1, 1)},
        {"host": [HOST, "columns=70 bias=true activation=copy corrections=true", "columns=64 activation=copy corr"]},
    )
    sample(
        "integers",
        """(uint8[5,24] x, uint8[1,4,5,5] image) => (int32[5,19] pairs, int32[5,19] quads, int32[1,3,3,3] c) {
            pairs = MatMulInteger(x, wide, zero)  quads = MatMulInteger(x, narrow, zero)
            c = ConvInteger(image, k, zero) }""",
        {"x": integers(0, 127, np.uint8, 5, 24), "image": integers(0, 255, np.uint8, 1, 4, 5, 5)},
        {
            "wide": integers(-128, 127, np.int8, 24, 19),
            "narrow": integers(-64, 64, np.int8, 24, 19),
            "k": integers(0, 255, np.uint8, 3, 4, 3, 3),
            "zero": np.array(3, np.uint8),
        },
        {"host": [HOST, "gemm"], "tiles": [TILES]},
    )
    sample(
        "float16",
        """(float16[1,4,5,5] x) => (float16[1,6,3,7] y) {
            c = Conv(x, k, bias)  r = Relu(c)  m = MatMul(r, w)  y = Softmax(m) }""",
        {"x": floats(1, 4, 5, 5).astype(np.float16)},
        {
            name: floats(*shape, scale=0.5).astype(np.float16)
            for name, shape in {"k": (6, 4, 3, 3), "bias": (6,), "w": (3, 7)}.items()
        },
        {"host": [HOST, "direct_conv", "gemm"], "tiles": [TILES]},
    )


def convolutions() -> None:
    graph = """(float[1,3,7,7] x) => (float[1,5,9,9] y) {
        a = Conv <pads = [1,1,1,1]> (x, first, bias)  b = HardSwish(a)
        c = Conv <group = 14, pads = [1,1,1,1], strides = [2,2]> (b, depthwise, bias)  d = Relu(c)
        e = Conv <group = 2, pads = [2,2,2,2], dilations = [2,2]> (d, grouped)  f = Add(e, d)
        y = ConvTranspose <strides = [2,2]> (f, transposed) }"""
    weights = {
        "first": floats(14, 3, 3, 3, scale=0.3),
        "bias": floats(14),
        "depthwise": floats(14, 1, 3, 3),
        "grouped": floats(14, 7, 3, 3, scale=0.2),
        "transposed": floats(14, 5, 3, 3, scale=0.2),
    }
    inputs = {"x": floats(1, 3, 7, 7)}
    ways = {
        "host": [HOST, "direct_conv", "depthwise_conv"],
        "tiles": [TILES],
        "tiles-fp16": [TILES + " --precision fp16"],
    }
    sample("conv", graph, inputs, weights, ways)
    # Three panels of columns: a pair of them, and one over.
    sample(
        "winograd",
        """(float[1,16,11,12] x) => (float[1,48,4,4] y) {
            a = Conv <pads = [1,1,1,1]> (x, first)  b = Add(a, x)  c = Conv <pads = [1,1,1,1]> (b, second, bias)
            d = Relu(c)  y = MaxPool <kernel_shape = [3,3], strides = [3,3], ceil_mode = 1> (d) }""",
        {"x": floats(1, 16, 11, 12)},
        {"first": floats(16, 16, 3, 3, scale=0.1), "second": floats(48, 16, 3, 3, scale=0.1), "bias": floats(48)},
        {"host": [HOST, "columns=16 winograd=true", "columns=48 winograd=true"]},
    )
    # Its images are large enough to be taken a band of rows at a time.
    sample(
        "bands",
        """(float[1,2,12,12] x) => (float[1,16,8,8] y) {
            s = Constant <value_floats = [1.0, 1.0, 8.0, 8.0]> ()  big = Resize <mode = "linear"> (x, "", s)
            a = Conv(big, first)  b = Conv <pads = [1,1,1,1]> (a, second)  c = Softsign(b)
            d = Conv <group = 16, pads = [1,1,1,1]> (c, depthwise)
            y = AveragePool <kernel_shape = [12,12], strides = [12,12]> (d) }""",
        {"x": floats(1, 2, 12, 12)},
        {"first": floats(16, 2, 1, 1), "second": floats(16, 16, 3, 3, scale=0.2), "depthwise": floats(16, 1, 3, 3)},
        {"host": [HOST, "winograd=true"]},
    )


def others() -> None:
    sample(
        "attention",
        """(float[1,2,5,8] q, float[1,2,8,7] k, float[1,2,7,6] v, float[5,7] mask, float[1,2,1,8] last)
            => (float[1,2,5,6] y, float[1,2,1,6] z) {
            s = MatMul(q, k)  t = Mul(s, scale)  m = Add(t, mask)  p = Softmax(m)
            n = IsNaN(p)  g = Where(n, zero, p)  y = MatMul(g, v)
            s2 = MatMul(last, k)  p2 = Softmax(s2)  z = MatMul(p2, v) }""",
        {
            "q": floats(1, 2, 5, 8),
            "k": floats(1, 2, 8, 7),
            "v": floats(1, 2, 7, 6),
            "mask": np.triu(np.full((5, 7), -np.inf, np.float32)),
            "last": floats(1, 2, 1, 8),
        },
        {"scale": np.array(0.35, np.float32), "zero": np.array(0, np.float32)},
        {"host": [HOST, "attention", "nan_to_zero=true"], "tiles": [TILES]},
    )
    sample(
        "loops",
        """(float[2,4] x, int64 trips, bool flag, float[3,2,4] rows)
            => (float[2,4] y, float[2,4] z, float[2,4] total, float[3,2,4] sums) {
            go = Constant <value = bool {1}> ()
            y = Loop(trips, go, x) <body = step (int64 i, bool c, float[2,4] h) => (bool more, float[2,4] next) {
                m = MatMul(h, w)  t = Tanh(m)  next = Add(t, x)  more = Identity(c) }>
            z = If(flag) <then_branch = yes () => (float[2,4] a) { a = MatMul(y, w) },
                          else_branch = no () => (float[2,4] b) { b = Neg(y) }>
            total, sums = Scan(x, rows) <num_scan_inputs = 1,
                body = add (float[2,4] sum, float[2,4] row) => (float[2,4] new, float[2,4] out) {
                    new = Add(sum, row)  out = Sigmoid(new) }> }""",
        {"x": floats(2, 4), "trips": np.array(5), "flag": np.array(True), "rows": floats(3, 2, 4)},
        {"w": floats(4, 4)},
        {"host": [HOST], "tiles": [TILES]},
    )
    sample(
        "recurrent",
        "(float[4,2,3] x) => (float[4,1,2,5] y) { y = LSTM <hidden_size = 5> (x, w, r) }",
        {"x": floats(4, 2, 3)},
        {"w": floats(1, 20, 3), "r": floats(1, 20, 5)},
        {"host": [HOST]},
    )
    sample(
        "strings",
        """(string[3] x, int64[2] at) => (bool[3] same, string[2] picked, string[3] joined) {
            same = Equal(x, words)  picked = Gather(words, at)  joined = StringConcat(x, words) }""",
        {"x": np.array(["tile", "", "größe"]), "at": np.array([2, 0])},
        {"words": np.array(["tile", "vertex", "naïve"], object)},
        {"host": [HOST], "tiles": [TILES]},
    )
    sample(
        "string-table",
        "(int64[2] at) => (string[2] picked) { picked = Gather(words, at) }",
        {"at": np.array([2, 0])},
        {"words": np.array(["tile", "vertex", "naïve"], object)},
        {"host": [HOST], "tiles": [TILES]},
    )
    sample(
        "primitives",
        """(float[3,6] x, int64[2] at) => (float[3,6] n, float[3,2] top, int64[3,2] where, float[3,6] sums,
            float[5,8] padded, float[3,6] scattered, float[6] mean, int64[3,1] best, int32[3,6] whole) {
            n = LayerNormalization(x, gain, gain)  top, where = TopK(x, two)  sums = CumSum(x, one)
            padded = Pad <mode = "reflect"> (x, pads)  rows = Gather(n, at)
            column = Unsqueeze(at, ones)  scattered = ScatterND(x, column, rows)
            both = Concat <axis = 0> (x, rows)  e = Erf(both)  l = LogSoftmax(e)
            mean = ReduceMean <keepdims = 0> (l, zeros)  best = ArgMax <axis = 1> (x)
            wave = Exp(sums)  low = Floor(wave)  whole = Cast <to = 6> (low) }""",
        {"x": floats(3, 6), "at": np.array([2, 0])},
        {
            "gain": floats(6),
            "two": np.array([2]),
            "one": np.array(1),
            "ones": np.array([1]),
            "zeros": np.array([0]),
            "pads": np.array([1, 1, 1, 1]),
        },
        {"host": [HOST, "chain"], "tiles": [TILES, "chain"]},
    )
    sample(
        "staged",
        """(float[N,6] x) => (float[M,3] y) {
            s = ReduceSum <keepdims = 0> (x, ones)  keep = Greater(s, zero)  rows = Compress <axis = 0> (x, keep)
            y = MatMul(rows, w) }""",
        {"x": floats(7, 6)},
        {"w": floats(6, 3), "ones": np.array([1]), "zero": np.array(0, np.float32)},
        {"host": [HOST], "tiles": [TILES], "tiles-fp16": [TILES + " --precision fp16"]},
    )


def gradients() -> None:
    """The expected gradients of y's sum are worked out here, since ONNX Runtime has none."""
    x, w = floats(1, 2, 5, 5), floats(3, 2, 3, 3)
    graph = "(float[1,2,5,5] x) => (float[1,3,3,3] y) { y = Conv(x, w) }"
    ways = {"host": [HOST + " --grad x,w", "weight_grad"], "tiles": [TILES + " --grad x,w"]}
    sample("gradients", graph, {"x": x}, {"w": w}, ways)
    x_grad, w_grad = np.zeros_like(x), np.zeros_like(w)
    for i, j in np.ndindex(3, 3):
        x_grad[0, :, i : i + 3, j : j + 3] += w.sum(axis=0)
        w_grad += x[:, :, i : i + 3, j : j + 3]
    path = FOLDER / "gradients" / "expected.npz"
    np.savez(path, y=np.load(path)["y"], x_grad=x_grad, w_grad=w_grad)


def checkpoints() -> None:
    """For each optimiser, a checkpoint after 7 steps, and the release's own weights after 12."""
    folder = FOLDER / "training"
    folder.mkdir(exist_ok=True)
    graph = """(float[N,6] x) => (float[N,3] y) {
        h = MatMul(x, first)  n, m, v = BatchNormalization <training_mode = 1> (h, gain, bias, mean, variance)
        t = Tanh(n)  d = Dropout(t, ratio, trains)  y = MatMul(d, second) }"""
    weights = {
        "first": floats(6, 8),
        "second": floats(8, 3),
        "ratio": np.array(0.25, np.float32),
        "trains": np.array(True),
    }
    weights |= {name: floats(8) + 2 for name in ("gain", "bias", "mean", "variance")}
    onnx.save(model_of(graph, weights), folder / "model.onnx")
    np.savez(folder / "data.npz", x=floats(20, 6), target=integers(0, 2, np.int64, 20))
    run = [TESSERA, "train", "model.onnx", *f"--data data.npz --loss cross-entropy --batch 4 --lr 0.05 {HOST}".split()]
    runs = {name: name for name in ("adam", "adamw", "lamb", "adagrad", "rmsprop", "adadelta")}
    runs |= {"sgd": "sgd --momentum 0.9", "sgd-fp16": "sgd --precision fp16"}
    for name, optimizer in runs.items():
        flags = f"--seed 5 --optimizer {optimizer}"
        for ending in f"--steps 7 --checkpoint {name}.ckpt", "--steps 12":
            subprocess.run([*run, *f"{flags} {ending} -o {name}.onnx".split()], check=True, cwd=folder)


products()
convolutions()
others()
gradients()
checkpoints()
