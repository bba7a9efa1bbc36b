"""Turns the small one-node cases of ONNX's backend tests, and of make_op_cases.py, into cases of realistic sizes."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import onnx
from cases import read_inputs
from onnx import helper, numpy_helper

NOISE = np.random.default_rng(0).random(1 << 16)
CHANNELS = 32
MODE_ATTRIBUTES = ("mode", "reduction", "approximate", "equation", "bits")
SIZE_ATTRIBUTES = ("hidden_size", "K", "N")
NEWEST_OPSET = 24  # a case that names a newer one is also tried with this


@dataclass
class Case:
    name: str
    node: onnx.NodeProto
    opsets: dict
    inputs: dict
    settings: dict  # small inputs that a real model holds as constants: axes, pads, scales
    weights: tuple = ()  # the inputs that are initializers
    transposed: bool = False  # the first input is given with its axis 1, or a matrix's axis 0, innermost

    @property
    def first(self):
        """The name of the first input that is fed."""
        return next(name for name in self.node.input if name in self.inputs and name not in self.weights)

    @property
    def x(self):
        return self.inputs[self.first]

    def stored_order(self):
        axis = int(self.x.ndim > 2)
        return [*range(axis), *range(axis + 1, self.x.ndim), axis]

    def feed(self):
        feed = {name: x for name, x in self.inputs.items() if name not in self.weights}
        if self.transposed:
            feed["stored"] = np.ascontiguousarray(feed.pop(self.first).transpose(self.stored_order()))
        return feed

    def model(self):
        declare, nodes = helper.make_tensor_value_info, [self.node]
        if self.transposed:
            nodes.insert(
                0, helper.make_node("Transpose", ["stored"], [self.first], perm=np.argsort(self.stored_order()))
            )
        constants = self.settings | {name: self.inputs[name] for name in self.weights}
        graph = helper.make_graph(
            nodes,
            self.name,
            [declare(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for name, x in self.feed().items()],
            [onnx.ValueInfoProto(name=name) for name in self.node.output if name],
            [numpy_helper.from_array(x, name) for name, x in constants.items()],
        )
        opsets = [helper.make_opsetid(*pair) for pair in self.opsets.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def find_cases(folders):
    """For each op, its cases' folders and models, the plainest first."""
    found = defaultdict(list)
    paths = [path for folder in folders for path in folder.glob("*/model.onnx") if "_expanded" not in path.parent.name]
    for path in sorted(paths, key=lambda path: (not path.parent.name.startswith("test_"), len(path.parent.name), path)):
        model = onnx.load(path)
        node, *rest = model.graph.node
        if all(each.op_type == "Cast" for each in rest):  # which make_op_cases.py adds to compare bytes
            found[f"{node.domain}::{node.op_type}".removeprefix("::")].append((path.parent, model))
    return found


def read_case(folder, model):
    """None unless the inputs are tensors of plain numbers, or of strings."""
    if not model.graph.input or not all(value.type.HasField("tensor_type") for value in model.graph.input):
        return None
    node, stored = model.graph.node[0], {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    arrays = read_inputs(folder / "test_data_set_0") | stored
    if any(x.dtype.kind not in "biufO" or x.dtype.isbuiltin != 1 or x.size == 0 for x in arrays.values()):
        return None
    settings = {name: x for name, x in arrays.items() if x.size == 1 and x.ndim <= 1}
    if not node.domain and onnx.defs.has(node.op_type):
        formal = onnx.defs.get_schema(node.op_type).inputs
        kinds = {name: formal[min(i, len(formal) - 1)].type_str for i, name in enumerate(node.input)}
        settings |= {name: x for name, x in arrays.items() if x.ndim == 1 and kinds[name] != kinds[node.input[0]]}
    inputs = {name: x for name, x in arrays.items() if name not in settings}
    weights = tuple(name for name in inputs if name in stored)
    opsets = {"": NEWEST_OPSET} | {opset.domain: opset.version for opset in model.opset_import}
    case = Case(folder.name.removeprefix("test_"), node, opsets, inputs, settings, weights)
    return case if len(inputs) > len(weights) else None


def cases_by_mode(op, found):
    """Lists of cases that differ only in details, float32 ones first. An op with no case is tried on bare floats."""
    modes = defaultdict(list)
    for case in filter(None, (read_case(*each) for each in found)):
        mode = [helper.get_attribute_value(a) for a in case.node.attribute if a.name in MODE_ATTRIBUTES]
        modes[(*mode, len(case.node.output))].append(case)
    domain, _, name = op.rpartition("::")
    for version, count in () if modes else ((1, 1), (9, 1), (19, 1), (19, 2)):
        inputs = {f"x{i}": like(NOISE.astype(np.float32), (4, 5)) for i in range(count)}
        node = helper.make_node(name, inputs, ["y"], domain=domain)
        modes[()].append(Case("bare", node, {domain: 1, "": version}, inputs, {}))
    for cases in modes.values():
        cases.sort(key=lambda case: case.x.dtype != np.float32)
        cases[4:] = [replace(c, opsets={"": NEWEST_OPSET}) for c in cases[:4] if c.opsets.get("", 0) > NEWEST_OPSET]
    return list(modes.values())


def like(sample, shape):
    """Draws on the sample's own numbers, which keeps indices, divisors and logarithms valid."""
    x = sample.ravel()[(NOISE[: math.prod(shape)] * sample.size).astype(int)]
    return np.resize(x * (1 - NOISE[::-1][: x.size] / 64).astype(x.dtype) if x.dtype.kind == "f" else x, shape)


def has_window(case):
    names = {a.name for a in case.node.attribute}
    return "kernel_shape" in names or ("Conv" in case.node.op_type and case.x.ndim > 2)


def enlargements(case, size):
    """Ways to give the first input about `size` elements. Which of them the op allows is found by trying."""
    x = case.x

    def grown(axes, shape_of, setting_of=lambda value, factor: value):
        factor = max(round((size / x.size) ** (1 / max(axes, 1))), 1)
        while factor > 1 and any(math.prod(shape_of(y, factor)) > 2 * size for y in case.inputs.values()):
            factor = factor * 9 // 10
        node = onnx.NodeProto.FromString(case.node.SerializeToString())
        for attribute in node.attribute if shape_of is all_over else ():
            if attribute.name in SIZE_ATTRIBUTES:
                attribute.i *= factor
        return replace(
            case,
            node=node,
            inputs={name: like(y, shape_of(y, factor)) for name, y in case.inputs.items()},
            settings={name: setting_of(y, factor) for name, y in case.settings.items()},
        )

    def as_image(y, f):
        return (y.shape[0], y.shape[1], *(n * f for n in y.shape[2:])) if y.shape == x.shape else y.shape

    def all_over(y, f):
        return [n * f if n > 1 else 1 for n in y.shape]

    def as_batch(y, f):
        return [n * f if axis == 0 and n == len(x) else n for axis, n in enumerate(y.shape)]

    def first_alone(y, f):
        return as_batch(y, f) if y is x else y.shape

    def with_sizes(y, f):
        return np.where(y > 1, y * f, y) if y.dtype == np.int64 else y

    def with_lengths(y, f):
        return like(y, all_over(y, f)) if y.ndim == 1 else y

    long_axes = sum(n > 1 for n in x.shape)
    if has_window(case):
        yield grown(x.ndim - 2, as_image)  # and not the window
    else:
        if any(name in ("sizes", "shape", "ends") for name in case.settings):
            yield grown(long_axes, all_over, with_sizes)
        yield grown(long_axes, all_over)
        yield grown(long_axes, all_over, with_sizes)
        yield grown(long_axes, all_over, with_lengths)
    yield grown(1, as_batch)
    yield grown(1, first_alone)


def as_feature_map(case, size):
    """A case on an image, with as many channels as a network's have. Weights follow, and so do the channels' vectors."""
    x, side = case.x, round(math.sqrt(size / CHANNELS / 4)) * 2

    def shape_of(y):
        if y.shape == x.shape:
            return (1, CHANNELS, side, side)
        if y.ndim == 4 and has_window(case):
            return (CHANNELS, CHANNELS, *y.shape[2:])
        return (CHANNELS,) if y.shape == x.shape[1:2] else y.shape

    def setting(y):
        return like(y, (CHANNELS,)) if y.shape == x.shape[1:2] and y.dtype == x.dtype and y.size < 4 else y

    inputs = {name: like(y, shape_of(y)) for name, y in case.inputs.items()}
    return replace(case, inputs=inputs, settings={name: setting(y) for name, y in case.settings.items()})


def retyped(case, dtype):
    old = case.x.dtype

    def convert(arrays):
        def whole(x):  # and not zero, which could be a divisor
            return np.abs(np.nan_to_num(x).clip(-99, 99) * 8).clip(0, 99) + 1 if np.dtype(dtype).kind != "f" else x

        with np.errstate(over="ignore"):
            return {name: np.asarray(whole(x)).astype(dtype) if x.dtype == old else x for name, x in arrays.items()}

    kept = {name: x for name, x in case.settings.items() if x.ndim}
    return replace(case, inputs=convert(case.inputs), settings=convert(case.settings) | kept)


def real_layers(op):
    """What no enlargement gives: the shapes, indices and boxes of real layers, and the common casts."""
    rng = np.random.default_rng(0)

    def case(name, of, operands, settings=None, outputs=1, weights=(), **attributes):
        """An operand is a shape, for floats in [0, 1), or a function that makes it."""
        if of != op:
            return []
        made = [each() if callable(each) else like(NOISE.astype(np.float32), each) for each in operands]
        inputs, settings = {f"x{i}": x for i, x in enumerate(made)}, settings or {}
        node = helper.make_node(op, [*inputs, *settings], [f"y{i}" for i in range(outputs)], **attributes)
        given = {name: np.asarray(x) for name, x in settings.items() if name}
        return [Case(name, node, {"": 19}, inputs, given, weights)]

    def indices(limit, *shape):
        return lambda: rng.integers(limit, size=shape)

    def boxes(count, side, *batch):
        def make():
            corner = rng.uniform(0, side * 0.8, (*batch, count, 2))
            return np.float32(np.concatenate([corner, corner + rng.uniform(0.02, 0.2, corner.shape) * side], -1))

        return make

    def between(low, high, *shape):
        return lambda: np.float32(rng.uniform(low, high, shape))

    features = (1, 32, 64, 64)
    sizes = {"": None, "scales": np.float32([1, 1, 0.5, 0.5])}
    yield from case("4k_linear", "Resize", [(1, 3, 2160, 3840)], sizes, mode="linear")
    for mode in "nearest", "linear", "cubic":
        yield from case(mode, "Resize", [features], {"": None, "scales": np.float32([1, 1, 2, 2])}, mode=mode)
    yield from case("features_reflect", "Pad", [(1, 32, 128, 128)], {"pads": [0, 0, 1, 1] * 2}, mode="reflect")
    yield from case("sound_reflect", "Pad", [(1, 1, 480000)], {"pads": [0, 0, 200] * 2}, mode="reflect")
    for to in "FLOAT", "FLOAT16", "INT64", "UINT8":
        yield from case(f"to_{to.lower()}", "Cast", [(100_000,)], to=getattr(onnx.TensorProto, to))
    yield from case("halving", "MaxPool", [features], kernel_shape=[3, 3], strides=[2, 2])
    yield from case("repeats", "Tile", [(1, 8, 64, 48)], {"repeats": [2, 1, 2, 1]})
    yield from case("one_row", "MatMul", [(1, 1024), (1024, 1024)])
    yield from case("one_column", "MatMul", [(10000, 64), (64, 1)])
    yield from case("embedding", "Gather", [(8000, 128), indices(8000, 1, 512)])
    yield from case("columns", "Gather", [(400, 256), indices(256, 100)], axis=1)
    yield from case("best_boxes", "TopK", [(1, 100_000)], {"k": [300]}, outputs=2)
    yield from case("classes", "ArgMax", [(1, 21, 128, 128)], axis=1)
    yield from case("vocabulary", "ArgMax", [(4, 32000)], axis=1)
    yield from case("classes", "Softmax", [(1, 21, 128, 128)], axis=1)
    yield from case("pairs", "Softmax", [(50000, 2)])
    yield from case("heads", "Transpose", [(1, 256, 12, 32)], perm=[0, 2, 1, 3])
    yield from case("picture", "Transpose", [(1, 224, 224, 3)], perm=[0, 3, 1, 2])
    yield from case("every_other", "Slice", [(1, 3, 320, 320)], {"s": [0, 1], "e": [999] * 2, "a": [2, 3], "t": [2, 2]})
    yield from case("coordinates", "Concat", [(25000, 1)] * 4, axis=1)
    yield from case("warp", "GridSample", [features, between(-1.1, 1.1, 1, 64, 64, 2)])
    sampling = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    yield from case("boxes", "RoiAlign", [(1, 64, 48, 48), boxes(100, 48), indices(1, 100)], **sampling)
    limits = {"most": [100], "overlap": np.float32([0.5]), "score": np.float32([0.7])}
    yield from case("detections", "NonMaxSuppression", [boxes(5000, 640, 1), (1, 10, 5000)], limits)
