"""Races every op from Python against ONNX Runtime, and names those that lose or reach the reference evaluation.

    race_ops.py TESSERA CASES [--sizes 100000 1000000] [--types float32 ...] [--threads 1] [--all] [OP...]

The ops are those that `TESSERA ops` lists. CASES is the folder `node` of ONNX's backend tests. Each op's cases there,
one for each mode, are enlarged to each size, and at the first size retyped, as far as ONNX Runtime still runs them. So
a new op joins by itself. A time is the least of a few runs, in turns.
It needs the Python package on the path, onnx and onnxruntime.
"""

import argparse
import itertools
import json
import math
import resource
import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
import onnxruntime
import tessera
from cases import read_inputs
from onnx import helper, numpy_helper

LOSS = 1.25  # times ONNX Runtime's time
MODES_PER_OP = 4
LONGEST_SECONDS = 0.25  # of ONNX Runtime's first run: an enlargement can make any amount of work
MOST_BYTES = 4 << 30  # or any size of result
NOISE = np.random.default_rng(0).random(1 << 16)


@dataclass
class Case:
    name: str
    node: onnx.NodeProto
    opsets: list
    inputs: dict
    settings: dict  # inputs that a real model holds as constants: axes, pads, scales

    def model(self):
        declare = helper.make_tensor_value_info
        graph = helper.make_graph(
            [self.node],
            self.name,
            [declare(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for name, x in self.inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in self.node.output if name],
            [numpy_helper.from_array(x, name) for name, x in self.settings.items()],
        )
        return helper.make_model(graph, opset_imports=self.opsets, ir_version=10).SerializeToString()


def read_case(folder, model):
    """None unless the inputs are tensors of plain numbers."""
    if not model.graph.input or not all(value.type.HasField("tensor_type") for value in model.graph.input):
        return None
    node, arrays = model.graph.node[0], read_inputs(folder / "test_data_set_0")
    if any(x.dtype.kind not in "biuf" or x.dtype.isbuiltin != 1 or x.size == 0 for x in arrays.values()):
        return None
    formal = onnx.defs.get_schema(node.op_type, domain=node.domain).inputs
    kinds = {name: formal[min(i, len(formal) - 1)].type_str for i, name in enumerate(node.input)}
    first = node.input[0]
    fixed = {
        name
        for name, x in arrays.items()
        if x.ndim == 0 or (x.ndim == 1 and (x.size == 1 or kinds[name] != kinds[first]))
    }
    inputs = {name: x for name, x in arrays.items() if name not in fixed}
    settings = {name: arrays[name] for name in fixed}
    return Case(folder.name[5:], node, list(model.opset_import), inputs, settings) if first in inputs else None


def read_cases(folder):
    """For each op and each of its modes, the cases: float32 ones first, and then the plainest."""
    found = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.glob("*/model.onnx"), key=lambda path: (len(path.parent.name), path)):
        model = onnx.load(path)
        if (
            len(model.graph.node) == 1
            and "_expanded" not in path.parent.name
            and (case := read_case(path.parent, model))
        ):
            mode = tuple(a.s for a in case.node.attribute if a.name in ("mode", "reduction", "approximate", "equation"))
            found[f"{case.node.domain}::{case.node.op_type}".removeprefix("::")][mode].append(case)
    for modes in found.values():
        for cases in modes.values():
            cases.sort(key=lambda case: first_input(case).dtype != np.float32)
    return found


def first_input(case):
    return case.inputs[case.node.input[0]]


def like(sample, shape):
    """Draws on the sample's own numbers, which keeps indices, divisors and logarithms valid."""
    x = sample.ravel()[(NOISE * sample.size).astype(int)]
    return np.resize(x * (1 - NOISE[::-1] / 64).astype(x.dtype) if x.dtype.kind == "f" else x, shape)


def enlargements(case, size):
    """Ways to give the first input about `size` elements. Which of them the op allows is found by trying."""
    x = first_input(case)

    def grown(axes, shape_of, setting_of=lambda value, factor: value):
        factor = max(round((size / x.size) ** (1 / max(axes, 1))), 1)
        while factor > 1 and any(math.prod(shape_of(y, factor)) > 2 * size for y in case.inputs.values()):
            factor = factor * 9 // 10
        return replace(
            case,
            inputs={name: like(y, shape_of(y, factor)) for name, y in case.inputs.items()},
            settings={name: setting_of(y, factor) for name, y in case.settings.items()},
        )

    def as_image(y, f):
        return (y.shape[0], y.shape[1], *(n * f for n in y.shape[2:])) if y is x else y.shape

    def all_over(y, f):
        return [n * f if n > 1 else 1 for n in y.shape]

    def as_batch(y, f):
        return [n * f if axis == 0 and n == len(x) else n for axis, n in enumerate(y.shape)]

    def with_sizes(y, f):
        return np.where(y > 1, y * f, y) if y.dtype == np.int64 else y

    long_axes = sum(n > 1 for n in x.shape)
    if "strides" in onnx.defs.get_schema(case.node.op_type, domain=case.node.domain).attributes:
        yield grown(x.ndim - 2, as_image)  # and not the window
        yield grown(1, as_batch)
        return
    if any(name in ("sizes", "shape", "ends") for name in case.settings):
        yield grown(long_axes, all_over, with_sizes)
    yield grown(long_axes, all_over)
    yield grown(long_axes, all_over, with_sizes)
    yield grown(1, as_batch)


def retyped(case, dtype):
    old = first_input(case).dtype

    def convert(arrays):
        def whole(x):  # and not zero, which could be a divisor
            return np.abs(np.nan_to_num(x).clip(-99, 99) * 8).clip(0, 99) + 1 if np.dtype(dtype).kind != "f" else x

        return {name: np.asarray(whole(x)).astype(dtype) if x.dtype == old else x for name, x in arrays.items()}

    kept = {name: x for name, x in case.settings.items() if x.ndim}
    return replace(case, inputs=convert(case.inputs), settings=convert(case.settings) | kept)


def realistic_cases():
    """What no enlargement gives: the shapes of real images and layers, and the common casts."""

    def case(name, op, shapes, settings=None, **attributes):
        inputs = {f"x{i}": like(NOISE.astype(np.float32), shape) for i, shape in enumerate(shapes)}
        settings = settings or {}
        node = helper.make_node(op, [*inputs, *settings], ["y"], **attributes)
        given = {name: np.asarray(x) for name, x in settings.items() if name}
        return Case(name, node, [helper.make_opsetid("", 19)], inputs, given)

    sizes = {"": None, "scales": np.float32([1, 1, 0.5, 0.5])}
    yield case("resize_4k_linear", "Resize", [(1, 3, 2160, 3840)], sizes, mode="linear")
    for mode in "nearest", "linear", "cubic":
        sizes = {"": None, "scales": np.float32([1, 1, 2, 2])}
        yield case(f"resize_features_{mode}", "Resize", [(1, 32, 64, 64)], sizes, mode=mode)
    yield case("pad_features_reflect", "Pad", [(1, 32, 128, 128)], {"pads": [0, 0, 1, 1] * 2}, mode="reflect")
    yield case("pad_sound_reflect", "Pad", [(1, 1, 480000)], {"pads": [0, 0, 200] * 2}, mode="reflect")
    for to in "FLOAT", "FLOAT16", "INT64", "UINT8":
        yield case(f"cast_to_{to.lower()}", "Cast", [(100_000,)], to=getattr(onnx.TensorProto, to))
    yield case("conv_features", "Conv", [(1, 32, 28, 28), (32, 32, 3, 3)])
    yield case("pool_features", "MaxPool", [(1, 32, 56, 56)], kernel_shape=[3, 3], strides=[2, 2])
    yield case("matmul_one_row", "MatMul", [(1, 1024), (1024, 1024)])
    yield case("matmul_one_column", "MatMul", [(10000, 64), (64, 1)])


def session(module, model, threads):
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return module.InferenceSession(model, options)


def seconds(runner, case):
    start = time.perf_counter()
    runner.run(None, case.inputs)
    return time.perf_counter() - start


def peer_for(case, threads):
    """None if ONNX Runtime refuses the case, whose exceptions have no common class."""
    try:
        peer = session(onnxruntime, case.model(), threads)
        return peer if seconds(peer, case) < LONGEST_SECONDS else None
    except Exception:
        return None


def reaches_reference(program, case):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(case.model())
        np.savez(path.with_suffix(".npz"), **case.inputs)
        flags = ["--device", "host", "--threads", "1", "--profile", "--json", "--seconds", "0"]
        report = subprocess.check_output([program, "bench", path, "-i", path.with_suffix(".npz"), *flags])
    return any(step["reference"] for step in json.loads(report)["steps"])


def least_times(case, peer, threads):
    ours, times = session(tessera, case.model(), threads), []
    while len(times) < 3 or (len(times) < 12 and sum(map(sum, times)) < 0.02):
        times.append((seconds(ours, case), seconds(peer, case)))
    return tuple(map(min, zip(*times, strict=True)))


def entrants(op, modes, a):
    """Yields a case, the size that it stands for, and ONNX Runtime's session."""

    def in_each_type(case, size):
        is_float = first_input(case).dtype == np.float32 and size == a.sizes[0]
        for each in [retyped(case, dtype) if dtype != "float32" else case for dtype in a.types] if is_float else [case]:
            if peer := peer_for(each, a.threads):
                yield each, size, peer

    for cases, size in itertools.product(list(modes.values())[:MODES_PER_OP], a.sizes):
        tries = (large for case in cases[:4] for large in enlargements(case, size))
        if found := next((case for case in tries if peer_for(case, a.threads)), None):
            yield from in_each_type(found, size)
    for case in a.realistic:
        if case.node.op_type == op:
            yield from in_each_type(case, a.sizes[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tessera")
    parser.add_argument("cases", type=Path)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--types", nargs="+", default=["float32", "float64", "int32", "int64"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--all", action="store_true", help="print the races that are won too")
    a = parser.parse_intermixed_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    a.realistic = list(realistic_cases())
    onnxruntime.set_default_logger_severity(4)
    table = [line.split()[0] for line in subprocess.check_output([a.tessera, "ops"], text=True).splitlines()[1:]]
    cases, ratios, slow, raced = read_cases(a.cases), defaultdict(lambda: defaultdict(list)), defaultdict(set), set()
    for op in a.ops or table:
        for case, size, peer in entrants(op, cases[op], a):
            x = first_input(case)
            label = f"{op:22} {case.name[:36]:36} {x.dtype.name:8} {'x'.join(map(str, x.shape)):18}"
            raced.add(op)
            try:
                ours, theirs = least_times(case, peer, a.threads)
            except tessera.Error as error:
                print(label, "refused:", error)
                continue
            falls_back = size == a.sizes[0] and x.size <= 10 * size and reaches_reference(a.tessera, case)
            ratios[x.dtype.name][op].append(ours / theirs)
            slow[x.dtype.name] |= {op} if falls_back else set()
            if a.all or falls_back or ours > LOSS * theirs:
                print(label, f"{ours * 1e6:9.0f} us {ours / theirs:7.2f}x", "reference" * falls_back, flush=True)
    for dtype, by_op in ratios.items():
        every, worst = list(itertools.chain(*by_op.values())), {op: max(each) for op, each in by_op.items()}
        losers = [f"{op} {worst[op]:.1f}" for op in sorted(worst, key=worst.get, reverse=True) if worst[op] > LOSS]
        print(f"\n{dtype}: {len(every)} races of {len(by_op)} ops, {geometric_mean(every):.2f} of ONNX Runtime's time")
        print(f"  {len(losers)} ops lose:", ", ".join(losers))
        print(f"  {len(slow[dtype])} reach the reference evaluation:", ", ".join(sorted(slow[dtype])))
    missing = [op for op in a.ops or table if op not in raced]
    print(f"\n{len(missing)} ops have no case that could be enlarged and that ONNX Runtime runs:", ", ".join(missing))


if __name__ == "__main__":
    main()
