#!/usr/bin/env python3
"""Pass random chains of nodes through ONNX Runtime's quantisers and its optimiser, and run what they write.

The expected result is ONNX Runtime's for the written file. Needs numpy, onnx and onnxruntime.
"""

from __future__ import annotations

import argparse
import logging
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

WIDTH = 16  # of every axis but the batch, so that any step may follow any other


class Chain:
    """A graph that grows by steps, each of which keeps the shape of `last`."""

    def __init__(self, quantized: bool) -> None:
        self.quantized = quantized
        self.rank = random.choice([2, 3, 4])
        self.shape = [WIDTH] * 2 if self.rank == 2 else [1] + [WIDTH] * (self.rank - 1)
        self.numbers = np.random.default_rng(random.getrandbits(32))
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.last = "x"

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), f"w{len(self.weights)}"))
        return str(self.weights[-1].name)

    def weight(self, *shape: int) -> str:
        return self.constant(self.numbers.normal(0, 0.25, shape))

    def positive(self, *shape: int) -> str:
        return self.constant(self.numbers.uniform(0.5, 1.5, shape))

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"v{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def either_order(self, op: str, *inputs: str) -> str:
        return self.node(op, *random.sample(inputs, 2))

    def swapped(self, x: str) -> str:
        return self.node("Transpose", x, perm=[*range(self.rank - 2), self.rank - 1, self.rank - 2])

    def mean(self, x: str) -> str:
        return self.node("ReduceMean", x, self.constant([-1], np.int64))


ACTIVATIONS = {
    "Elu": ["alpha"],
    "Celu": ["alpha"],
    "LeakyRelu": ["alpha"],
    "ThresholdedRelu": ["alpha"],
    "Selu": ["alpha", "gamma"],
    "HardSigmoid": ["alpha", "beta"],
    **{op: [] for op in ["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish", "Mish", "Gelu", "Softmax"]},
}


def activation(g: Chain, x: str) -> str:
    if random.random() < 0.15:
        return g.node("Clip", x, *[g.constant(bound) if random.random() < 0.7 else "" for bound in (-0.3, 0.8)])
    op = random.choice(sorted(ACTIVATIONS))
    return g.node(op, x, **{name: random.uniform(0.2, 1.5) for name in ACTIVATIONS[op] if random.random() < 0.6})


def scaling(g: Chain, x: str) -> str:
    return g.node(random.choice(["Mul", "Div"]), x, g.positive(*random.choice([[], [1], [WIDTH], [WIDTH, 1]])))


def bias(g: Chain, x: str) -> str:
    other = g.weight(*random.choice([[], [WIDTH], [WIDTH, 1], [1, WIDTH]])) if random.random() < 0.7 else "x"
    return g.either_order(random.choice(["Add", "Add", "Sum"]), x, other)


def matmul(g: Chain, x: str) -> str:
    right = g.weight(WIDTH, WIDTH) if random.random() < 0.7 else g.swapped(scaling(g, "x"))
    return g.node("MatMul", g.swapped(x) if random.random() < 0.3 else x, right)


def layer(g: Chain, x: str) -> str:
    biases = [g.weight(WIDTH)] * random.randrange(2)
    if g.rank == 2:
        flags = {name: random.randrange(2) for name in ("transA", "transB")}
        return g.node("Gemm", x, g.weight(WIDTH, WIDTH), *biases, alpha=random.choice([1.0, 0.5]), **flags)
    groups, taps = random.choice([1, 1, 4, WIDTH]), [random.choice([1, 3])] * (g.rank - 2)
    return g.node(
        "Conv", x, g.weight(WIDTH, WIDTH // groups, *taps), *biases, group=groups, pads=[taps[0] // 2] * 2 * len(taps)
    )


def activated_layer(g: Chain, x: str) -> str:
    y = layer(g, x)
    return activation(g, g.either_order("Add", y, x) if random.random() < 0.3 else y)


def pool(g: Chain, x: str) -> str:
    axes = g.rank - 2
    if not axes:
        return x
    if random.random() < 0.3:
        return g.node("Mul", x, g.node("Sigmoid", g.node("GlobalAveragePool", x)))
    y = g.node(random.choice(["MaxPool", "AveragePool"]), x, kernel_shape=[2] * axes, strides=[2] * axes)
    # ONNX Runtime truncates interpolated integers: see docs/op-meanings.md.
    mode = "nearest" if g.quantized else random.choice(["nearest", "linear"])
    return g.node("Resize", y, "", g.constant([1, 1] + [2] * axes), mode=mode)


def batch_norm(g: Chain, x: str) -> str:
    return g.node("BatchNormalization", x, g.positive(WIDTH), g.weight(WIDTH), g.weight(WIDTH), g.positive(WIDTH))


def layer_norm(g: Chain, x: str) -> str:
    centred = random.random() < 0.5
    x = g.node("Add", bias(g, x), "x") if random.random() < 0.5 else x
    x = g.node("Sub", x, g.mean(x)) if centred else x
    variance = g.node("Add", g.mean(g.node("Pow", x, g.constant(2))), g.constant(1e-2))
    y = g.either_order("Mul", g.node("Div", x, g.node("Sqrt", variance)), g.positive(WIDTH))
    return g.node("Add", y, g.weight(WIDTH)) if centred else y


def gelu(g: Chain, x: str) -> str:
    if random.random() < 0.5:
        gate = g.node("Erf", g.node("Div", x, g.constant(2**0.5)))
    else:
        cubic = g.node("Add", x, g.node("Mul", g.node("Pow", x, g.constant(3)), g.constant(0.044715)))
        gate = g.node("Tanh", g.node("Mul", cubic, g.constant((2 / np.pi) ** 0.5)))
    return g.node("Mul", g.node("Mul", x, g.constant(0.5)), g.node("Add", gate, g.constant(1)))


def swish(g: Chain, x: str) -> str:
    y = g.either_order("Mul", x, g.node("Sigmoid", random.choice([x, g.node("Mul", x, g.constant(1.702))])))
    return g.either_order("Mul", y, matmul(g, "x")) if random.random() < 0.5 else y


def regrouping(g: Chain, x: str) -> str:
    ends = [[g.constant([end], np.int64) for end in (first, first + WIDTH // 2, -1)] for first in (WIDTH // 2, 0)]
    y = g.node("Concat", *[g.node("Slice", x, *bounds) for bounds in ends], axis=-1)
    return g.node("Where", g.node("Less", "x", g.constant(0)), x, y)


def four_bit_matmul(g: Chain, x: str) -> str:
    dtype = helper.tensor_dtype_to_np_dtype(random.choice([onnx.TensorProto.INT4, onnx.TensorProto.UINT4]))
    codes, *zero_points = (g.constant(g.numbers.integers(0, 8, (rows, WIDTH)), dtype) for rows in (WIDTH, 1))
    scales = g.constant(g.numbers.uniform(0.02, 0.1, (1, WIDTH)))
    return g.node(
        "MatMul",
        x,
        g.node("DequantizeLinear", codes, scales, *zero_points[: random.randrange(2)], axis=0, block_size=WIDTH),
    )


STEPS: list[Callable[[Chain, str], str]] = [
    activation,
    scaling,
    bias,
    matmul,
    layer,
    activated_layer,
    activated_layer,
    pool,
    batch_norm,
    layer_norm,
    gelu,
    swish,
    regrouping,
    four_bit_matmul,
]


def random_model(quantized: bool) -> tuple[onnx.ModelProto, np.ndarray]:
    g = Chain(quantized)
    for step in random.choices(STEPS, k=random.randint(2, 4)):
        g.last = step(g, g.last)
    g.nodes.append(helper.make_node("Identity", [g.last], ["y"]))
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, g.shape) for name in "xy")
    graph = helper.make_graph(g.nodes, "chain", [x], [y], g.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return model, g.numbers.standard_normal(g.shape, np.float32)


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, x: np.ndarray) -> None:
        self.feeds = iter([{"x": x}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantize(path: Path, how: str, x: np.ndarray) -> None:
    # Weights get 7 bits: without VNNI, ONNX Runtime's u8 x i8 products saturate at 16 bits.
    choices = {"per_channel": random.random() < 0.5, "reduce_range": True}
    if how == "dynamic":
        quantization.quantize_dynamic(path, path, **choices)
    elif how != "none":
        activations = random.choice([quantization.QuantType.QUInt8, quantization.QuantType.QInt8])
        form = quantization.QuantFormat.from_string(how)
        quantization.quantize_static(path, path, Calibration(x), form, activation_type=activations, **choices)


def optimize(source: Path, target: Path, x: np.ndarray) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(target)
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    options.add_session_config_entry("session.qdqisint8allowed", random.choice("01"))
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = random.choice(
        [levels.ORT_ENABLE_BASIC, levels.ORT_ENABLE_EXTENDED, levels.ORT_ENABLE_ALL, levels.ORT_ENABLE_ALL]
    )
    session = onnxruntime.InferenceSession(source, options)
    return np.asarray(session.run(None, {"x": x})[0])


def judge(args: argparse.Namespace, folder: Path, written: Counter[str]) -> tuple[str, str]:
    how = random.choice(["none", "none", "dynamic", "QDQ", "QOperator"])
    model, x = random_model(quantized=how in ("QDQ", "QOperator"))
    onnx.save(model, folder / "plain.onnx")
    try:
        quantize(folder / "plain.onnx", how, x)
        want = optimize(folder / "plain.onnx", folder / "model.onnx", x)
    except Exception as error:
        return "unjudged", str(error)
    ops = [f"{node.domain}::{node.op_type}" for node in onnx.load(folder / "model.onnx").graph.node if node.domain]
    written.update(ops)
    np.savez(folder / "x.npz", x=x)
    command = [args.tessera, "run", "model.onnx", "-i", "x.npz", "-o", "y.npz", "--device", args.device]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=20, check=False)
    if done.returncode or "no attribute" in done.stderr:
        return "refused", done.stderr
    with np.load(folder / "y.npz") as archive:
        misses = np.abs(archive["y"] - want) > 1e-4 * np.abs(want).max() + 1e-6
    # A value near the middle of two steps may round either way, and later layers spread that.
    return "wrong" if misses.mean() > (
        0 if how == "none" else 0.05
    ) else "passed", f"{misses.mean():.1%} of {how} {ops}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tessera", default="tessera", type=lambda name: Path(shutil.which(name) or name).resolve())
    parser.add_argument("--device", default="host")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the models that fail")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(4)

    counts: Counter[str] = Counter()
    written: Counter[str] = Counter()
    for number in range(args.count):
        random.seed(f"{number} {args.seed}")
        with tempfile.TemporaryDirectory() as folder:
            verdict, detail = judge(args, Path(folder), written)
            counts[verdict] += 1
            if verdict in ("wrong", "refused"):
                print(verdict, number, " ".join(detail.split())[:240])
                if args.keep:
                    shutil.copytree(folder, args.keep / str(number), dirs_exist_ok=True)
    for tally in (written, counts):
        print(", ".join(f"{count} {name}" for name, count in tally.most_common()))
    return 1 if counts.keys() & {"wrong", "refused"} else 0


if __name__ == "__main__":
    sys.exit(main())
