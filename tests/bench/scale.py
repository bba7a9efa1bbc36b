"""Checks that compiling takes time and memory in proportion to the graph.

Each family of graphs is compiled at two sizes, ten times apart. Exits with 1 if a ratio passes the limit.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

RATIO_LIMIT = 15
SHAPE = [4, 16]


class Model:
    """Collects nodes. Every value has SHAPE unless a family says otherwise."""

    def __init__(self):
        self.nodes, self.weights = [], []

    def op(self, kind, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(self, array):
        name = f"c{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(array, name))
        return name

    def number(self):
        """A new number each time, so that no two nodes can be merged."""
        return self.constant(np.float32(1.5 + len(self.weights) / 2**20))

    def save(self, outputs, path):
        def declare(name, shape):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        results = [declare(name, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "scale", [declare("x", SHAPE)], results, self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def chain(model, count):
    value = "x"
    for _ in range(count // 2):
        value = model.op("Tanh", model.op("Add", value, model.number()))
    return [value]


def layers(model, count):
    value, random = "x", np.random.default_rng(0)
    for _ in range(count // 4):
        weights = model.constant(random.standard_normal((16, 16), dtype=np.float32))
        value = model.op("Add", value, model.op("Softmax", model.op("Relu", model.op("MatMul", value, weights))))
    return [value]


def views(model, count):
    """A transposition and a reshape do not collapse into one view."""
    value, shape = "x", model.constant(np.array(SHAPE))
    for _ in range(count // 2):
        value = model.op("Reshape", model.op("Transpose", value), shape)
    return [value]


def branches(model, count):
    shared = model.op("Exp", "x")
    return [model.op("Mul", shared, model.number()) for _ in range(count)]


def wide_sum(model, count):
    return [model.op("Sum", *branches(model, count))]


def wide_concat(model, count):
    return [model.op("Concat", *branches(model, count), axis=0)]


FAMILIES = {family.__name__: family for family in (chain, layers, views, branches, wide_sum, wide_concat)}


def measure(command, repeats):
    """The wall time in seconds and the peak memory in MB of the quickest run."""
    runs = []
    for _ in range(repeats):
        # A child starts with its parent's peak, so GNU time, which is small, is the one that forks.
        with tempfile.NamedTemporaryFile("r") as report:
            start = time.perf_counter()
            subprocess.run(["time", "-f", "%M", "-o", report.name, *command], check=True, stdout=subprocess.DEVNULL)
            runs.append((time.perf_counter() - start, int(report.read()) / 1024))
    return min(runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tessera", default="build/cmd/tessera")
    parser.add_argument("--device", default="host")
    parser.add_argument("--nodes", type=int, default=100_000, help="the larger size")
    parser.add_argument("--runs", type=int, default=3, help="of each size, of which the quickest counts")
    parser.add_argument("--keep", type=Path, help="a folder for the models, which are reused if they are there")
    parser.add_argument("families", nargs="*", help=f"of {', '.join(FAMILIES)}; all by default")
    options = parser.parse_args()

    print(f"{'family':12} {'seconds':>15} {'ratio':>6} {'MB':>13} {'ratio':>6}")
    worst = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.families or FAMILIES:
            figures = []
            for count in (options.nodes // 10, options.nodes):
                path = (options.keep or Path(scratch)) / f"{name}-{count}.onnx"
                if not path.exists():
                    model = Model()
                    model.save(FAMILIES[name](model, count), path)
                command = [options.tessera, "compile", path, "--device", options.device]
                figures.append(measure([*command, "-o", Path(scratch) / "model.tsx"], options.runs))
            (small_time, small_memory), (large_time, large_memory) = figures
            time_ratio, memory_ratio = large_time / small_time, large_memory / small_memory
            worst = max(worst, time_ratio, memory_ratio)
            print(
                f"{name:12} {small_time:7.2f} {large_time:7.2f} {time_ratio:6.1f} "
                f"{small_memory:6.0f} {large_memory:6.0f} {memory_ratio:6.1f}",
                flush=True,
            )
    return int(worst > RATIO_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
