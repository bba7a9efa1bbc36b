"""Random ONNX nodes, valid for a given version of an op, with operands to run them on."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

Operand = np.ndarray | None


@dataclass
class Node:
    inputs: list[Operand]
    attributes: dict[str, Any] = field(default_factory=dict)  # those that the version lacks are dropped
    outputs: int = 1


Maker = Callable[[str, int], Node]
MAKERS: dict[str, Maker] = {}
pick, between = random.choice, random.randint


def makes(ops: str) -> Callable[[Maker], Maker]:
    def register(maker: Maker) -> Maker:
        MAKERS.update(dict.fromkeys(ops.split(), maker))
        return maker

    return register


def shape(lowest: int = 0, highest: int = 4, empty: bool = True) -> list[int]:
    return [0 if empty and random.random() < 0.03 else between(1, 5) for _ in range(between(lowest, highest))]


def tensor(dims: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
    numbers = np.array([random.gauss(0, 2) for _ in range(int(np.prod(dims)))]).reshape(dims)
    kind = np.dtype(dtype).kind
    return np.asarray(numbers > 0 if kind == "b" else abs(numbers) if kind == "u" else numbers).astype(dtype)


def ints(numbers: Any) -> np.ndarray:
    return np.array(numbers, np.int64)


def indices(dims: Sequence[int], size: int, negative: bool) -> np.ndarray:
    return ints([between(-size * negative, size - 1) for _ in range(int(np.prod(dims)))]).reshape(dims)


def some_dtype(op: str, version: int) -> Any:
    """One of the element types that the op's first input may have."""
    schema = onnx.defs.get_schema(op, version)
    names = {"float": "f4", "double": "f8", "float16": "f2", "int32": "i4", "int64": "i8", "int8": "i1", "uint8": "u1"}
    allowed = [code for name, code in {**names, "bool": "?"}.items() if f"tensor({name})" in schema.inputs[0].types]
    return np.dtype("f4" if "f4" in allowed and random.random() < 0.5 else pick(allowed))


def maybe(**attributes: Any) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if random.random() < 0.7}


def axis_of(rank: int, version: int) -> int:
    return between(-rank if version >= 11 else 0, rank - 1)


def axes_of(rank: int, version: int, lowest: int = 1) -> list[int]:
    axes = random.sample(range(rank), between(min(lowest, rank), rank))
    return [axis - rank * pick([0, version >= 11]) for axis in axes]


def narrower(dims: list[int]) -> list[int]:
    return [pick([1, size, size]) for size in dims[between(0, len(dims)) :]]


@makes("""Abs Neg Sign Floor Ceil Round Sqrt Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh
       Reciprocal Not BitwiseNot IsNaN IsInf Relu Sigmoid Softplus Softsign HardSwish HardSigmoid Mish Swish Elu Celu
       Selu Gelu LeakyRelu ThresholdedRelu Shrink Size Shape""")
def unary(op: str, version: int) -> Node:
    x = tensor(shape(), some_dtype(op, version))
    if x.dtype.kind == "f" and x.size and op in ("IsNaN", "IsInf", "Relu", "Sigmoid", "Tanh", "Elu", "Softplus"):
        x.flat[0] = pick([np.inf, -np.inf, np.nan, 100, -100])
    floats = {name: pick([0.3, 1.0, 1.7]) for name in ("alpha", "beta", "gamma", "lambd", "bias")}
    flags = {name: between(0, 1) for name in ("detect_negative", "detect_positive")}
    return Node(
        [x], maybe(**floats, **flags, approximate=pick(["none", "tanh"]), start=between(-6, 6), end=between(-6, 6))
    )


@makes("""Add Sub Mul Div Pow Mod And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual BitwiseAnd BitwiseOr
       BitwiseXor BitShift PRelu""")
def binary(op: str, version: int) -> Node:
    dims, dtype = shape(), some_dtype(op, version)
    x = tensor(dims if version < 7 or op == "PRelu" else narrower(dims), dtype)
    y = tensor(dims if version < 7 else narrower(dims), dtype)
    if op in ("Div", "Mod"):
        y[y == 0] = 3
    if op == "Pow":
        y = np.asarray(abs(y)).astype(pick(["f4", "i8", "u1"]) if version >= 12 else dtype)
    return Node([x, y], {"fmod": int(dtype.kind == "f" or between(0, 1)), "direction": pick(["LEFT", "RIGHT"])})


@makes("Sum Mean Max Min")
def variadic(op: str, version: int) -> Node:
    dims, dtype = shape(), some_dtype(op, version)
    return Node([tensor(narrower(dims) if version >= 8 else dims, dtype) for _ in range(between(1, 4))])


@makes("Where")
def where(_op: str, _version: int) -> Node:
    dims, dtype = shape(), pick(["f4", "i8", "u1"])
    return Node([tensor(narrower(dims), kind) for kind in ("?", dtype, dtype)])


@makes("Clip")
def clip(op: str, version: int) -> Node:
    dtype = some_dtype(op, version)
    bounds = [pick([None, tensor([], dtype)]) for _ in range(2)] if version >= 11 else []
    return Node([tensor(shape(), dtype), *bounds], maybe(min=-1.5, max=0.5))


@makes("Cast")
def cast(op: str, version: int) -> Node:
    to = pick(["FLOAT", "DOUBLE", "FLOAT16", "INT8", "INT32", "INT64", "BOOL"])
    return Node(
        [tensor(shape(), some_dtype(op, version))], {"to": to if version < 6 else getattr(onnx.TensorProto, to)}
    )


@makes("Reshape")
def reshape(op: str, version: int) -> Node:
    dims = shape(1, empty=False)
    new = random.sample(dims, len(dims)) + [1] * between(0, 1)
    new = [0 if axis < len(dims) and size == dims[axis] and between(0, 1) else size for axis, size in enumerate(new)]
    new[between(0, len(new) - 1)] = -1
    return Node([tensor(dims, some_dtype(op, version)), *[ints(new)] * (version >= 5)], {"shape": new})


@makes("Flatten Softmax LogSoftmax Hardmax ArgMax ArgMin LpNormalization")
def along_one_axis(op: str, version: int) -> Node:
    dims = shape(2, empty=op == "Flatten")
    flags = maybe(keepdims=between(0, 1), select_last_index=between(0, 1), p=between(1, 2))
    # Only ONNX Runtime knows the old meaning of `axis`, and only in float32.
    x = tensor(dims, some_dtype(op, version) if version >= 13 else np.float32)
    return Node([x.round()], flags | maybe(axis=axis_of(len(dims), version)))


@makes("Squeeze Unsqueeze")
def squeeze(op: str, version: int) -> Node:
    dims = shape(1)
    axes = axes_of(len(dims), version)
    for axis in axes:
        dims[axis] = 1
    x = tensor(dims).squeeze(tuple(axes)) if op == "Unsqueeze" else tensor(dims)
    if op == "Squeeze" and random.random() < 0.3:
        return Node([x])
    return Node([x, *[ints(axes)] * (version >= 13)], {"axes": axes})


@makes("Transpose")
def transpose(op: str, version: int) -> Node:
    dims = shape(1, 6)
    return Node([tensor(dims, some_dtype(op, version))], maybe(perm=random.sample(range(len(dims)), len(dims))))


@makes("Expand Tile")
def expand(op: str, version: int) -> Node:
    dims, dtype = shape(1), some_dtype(op, version)
    if op == "Tile" and version < 6:
        return Node([tensor(dims, dtype), np.array(2, dtype), np.array(axis_of(len(dims), version), dtype)])
    if op == "Tile":
        return Node([tensor(dims, dtype), ints([between(0, 3) for _ in dims])])
    return Node([tensor(narrower(dims), dtype), ints(narrower(dims))])


@makes("DepthToSpace SpaceToDepth")
def blocks(op: str, _version: int) -> Node:
    block = between(1, 3)
    factors = [1, block * block, 1, 1] if op == "DepthToSpace" else [1, 1, block, block]
    return Node(
        [tensor([between(1, 3) * factor for factor in factors])], {"blocksize": block, "mode": pick(["DCR", "CRD"])}
    )


@makes("Slice")
def slice_(op: str, version: int) -> Node:
    x = tensor(shape(1), some_dtype(op, version))
    axes = axes_of(x.ndim, version)
    starts, ends = ([pick([between(-7, 7)] * 4 + [2**63 - 1, -(2**63)]) for _ in axes] for _ in range(2))
    if version < 10:
        return Node([x], {"starts": starts, "ends": ends} | maybe(axes=axes))
    steps = ints([pick([1, 2, 3, -1, -2, 100]) for _ in axes])
    return Node([x, ints(starts), ints(ends), pick([None, ints(axes)]), pick([None, steps, steps])])


@makes("Split Concat")
def split(op: str, version: int) -> Node:
    dims, sizes = shape(1), [between(0, 3) for _ in range(between(1, 4))]
    axis = axis_of(len(dims), version)

    def part(size: int) -> np.ndarray:
        dims[axis] = size
        return tensor(dims)

    if op == "Concat":
        return Node([part(size) for size in sizes], {"axis": axis})
    if between(0, 1):
        length = 4 * len(sizes) - between(0, 2) * (version >= 18)
        return Node([part(length)], {"axis": axis, "num_outputs": len(sizes)}, len(sizes))
    return Node([part(sum(sizes)), *[ints(sizes)] * (version >= 13)], {"axis": axis, "split": sizes}, len(sizes))


@makes("Pad")
def pad(op: str, version: int) -> Node:
    x = tensor([between(3, 5) for _ in shape(1)], some_dtype(op, version))
    axes = axes_of(x.ndim, version) if version >= 18 and between(0, 1) else None
    pads = [between(-1, pick([2, 2, 7])) for _ in range(2 * len(axes or x.shape))]
    mode = pick(["constant", "reflect", "edge", *["wrap"] * (version >= 19)])
    inputs = [ints(pads), pick([None, tensor([], x.dtype)]), ints(axes) if axes else None] if version >= 11 else []
    return Node([x, *inputs], {"mode": mode, "pads": pads, "paddings": pads, "value": 1.5})


@makes("CenterCropPad")
def center_crop_pad(_op: str, version: int) -> Node:
    x = tensor(shape(1, empty=False))
    axes = axes_of(x.ndim, version)
    return Node([x, ints([between(1, 8) for _ in axes])], {"axes": axes})


@makes("Range")
def range_(op: str, version: int) -> Node:
    dtype = some_dtype(op, version)
    return Node([np.array(number, dtype) for number in (between(-9, 9), between(-9, 9), pick([1, 2, -3, 1.3, -1.1]))])


@makes("ConstantOfShape")
def constant_of_shape(_op: str, _version: int) -> Node:
    return Node([ints(shape())], maybe(value=onnx.numpy_helper.from_array(tensor([1], pick(["f4", "i8", "?"])))))


@makes("EyeLike Trilu")
def diagonals(op: str, version: int) -> Node:
    x, k = tensor(shape(2, 2 if op == "EyeLike" else 4), some_dtype(op, version)), between(-6, 6)
    return Node([x, *[ints(k)] * (op == "Trilu")], maybe(k=k, upper=between(0, 1), dtype=pick([1, 6, 11])))


@makes("OneHot")
def one_hot(_op: str, version: int) -> Node:
    dims, depth = shape(1, 3, empty=False), between(1, 5)
    return Node([indices(dims, depth + 2, version >= 11), ints(depth), tensor([2])], maybe(axis=between(-1, len(dims))))


@makes("Gather GatherElements Scatter ScatterElements")
def elements(op: str, version: int) -> Node:
    x = tensor(shape(1, empty=False), some_dtype(op, version))
    axis = axis_of(x.ndim, version)
    dims = shape(0, 2) if op == "Gather" else [pick([size, between(1, size)]) for size in x.shape]
    inputs: list[Operand] = [x, indices(dims, x.shape[axis], version >= 11).astype(pick(["i4", "i8"]))]
    reduction = pick(["none", "add", "mul", *["max", "min"] * (version >= 18)])
    return Node(inputs + [tensor(dims, x.dtype)] * op.startswith("Scatter"), {"axis": axis, "reduction": reduction})


@makes("GatherND ScatterND")
def tuples(op: str, version: int) -> Node:
    x = tensor(shape(1, empty=False), some_dtype(op, version))
    batch = between(0, x.ndim - 1) if op == "GatherND" and version >= 12 else 0
    end, outer = between(batch + 1, x.ndim), [*x.shape[:batch], *shape(0, 2)]
    inputs: list[Operand] = [x, np.stack([indices(outer, size, True) for size in x.shape[batch:end]], -1)]
    inputs += [tensor([*outer, *x.shape[end:]], x.dtype)] * (op == "ScatterND")
    return Node(inputs, {"batch_dims": batch, "reduction": pick(["none", "add", "mul"])})


@makes("TensorScatter")
def tensor_scatter(_op: str, _version: int) -> Node:
    cache, mode = tensor(shape(2, empty=False)), pick(["linear", "circular"])
    axis, dims = between(1, cache.ndim - 1), list(cache.shape)
    dims[axis] = between(1, dims[axis])
    starts = indices(dims[:1], 9 if mode == "circular" else cache.shape[axis] - dims[axis] + 1, False)
    return Node([cache, tensor(dims), pick([None, starts])], {"axis": axis, "mode": mode})


@makes("ReverseSequence")
def reverse_sequence(_op: str, _version: int) -> Node:
    x, time = tensor(shape(2, empty=False)), between(0, 1)
    return Node(
        [x, 1 + indices([x.shape[1 - time]], x.shape[time], False)], {"time_axis": time, "batch_axis": 1 - time}
    )


@makes("""ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum
       ReduceLogSumExp""")
def reduce(op: str, version: int) -> Node:
    x = tensor(shape(0, 3, empty=op not in ("ReduceMean", "ReduceLogSum", "ReduceLogSumExp")), some_dtype(op, version))
    axes, flags = axes_of(x.ndim, version, 0), maybe(keepdims=between(0, 1), noop_with_empty_axes=between(0, 1))
    x = np.asarray(abs(x) + 1, x.dtype) if op == "ReduceLogSum" else x
    if version >= (13 if op == "ReduceSum" else 18):
        return Node([x, pick([None, ints(axes), ints(axes)])], flags)
    return Node([x], flags | ({"axes": axes} if axes else {}))


@makes("CumSum CumProd")
def cumulative(op: str, version: int) -> Node:
    x = tensor(shape(1), some_dtype(op, version))
    return Node([x, ints(axis_of(x.ndim, version))], maybe(exclusive=between(0, 1), reverse=between(0, 1)))


@makes("TopK")
def top_k(op: str, version: int) -> Node:
    x = tensor(shape(1, empty=False), some_dtype(op, version)).round()
    axis = axis_of(x.ndim, version)
    k = between(1, x.shape[axis])
    return Node([x, *[ints([k])] * (version >= 10)], {"axis": axis, "k": k, "largest": between(0, 1)}, 2)


@makes("MatMul")
def matmul(op: str, version: int) -> Node:
    batch, (m, k, n), dtype = shape(0, 3), shape(3, 3), some_dtype(op, version)
    return Node(
        [tensor(pick([[k], narrower(batch) + dims, narrower(batch) + dims]), dtype) for dims in ([m, k], [k, n])]
    )


@makes("Gemm")
def gemm(_op: str, version: int) -> Node:
    (m, k, n), flips = shape(3, 3), [between(0, 1), between(0, 1)]
    inputs: list[Operand] = [tensor(dims[:: 1 - 2 * flip]) for dims, flip in zip(([m, k], [k, n]), flips)]
    inputs += [tensor(narrower([m, n]))] * (version < 11 or between(0, 1))
    return Node(
        inputs, {"transA": flips[0], "transB": flips[1], "broadcast": 1} | maybe(alpha=0.5, beta=pick([0.0, 2.0]))
    )


@makes("Einsum")
def einsum(_op: str, _version: int) -> Node:
    sizes, batch = {letter: between(1, 4) for letter in "abcZ"}, pick([[], shape(1, 2, empty=False)])
    terms = ["".join(random.choices(list(sizes), k=between(0, 3))) for _ in range(between(1, 3))]
    dots, used = "..." * bool(batch), sorted(set("".join(terms)))
    result = pick(["", " -> " + "".join(random.sample(used, between(0, len(used)))) + dots])
    inputs: list[Operand] = [tensor([pick([1, size]) for size in batch] + [sizes[a] for a in term]) for term in terms]
    return Node(inputs, {"equation": ",".join(dots + term for term in terms) + result})


def window(rank: int) -> tuple[list[int], dict[str, Any]]:
    """An image, and attributes whose windows fit it."""
    kernel = [between(1, 3) for _ in range(rank)]
    attributes: dict[str, Any] = {"kernel_shape": kernel} | maybe(strides=[between(1, 3) for _ in kernel])
    if random.random() < 0.3:
        attributes["auto_pad"] = pick(["SAME_UPPER", "SAME_LOWER", "VALID"])
        # A stride beyond the kernel calls for negative pads, which we take as 0 and each peer treats in its own way.
        attributes["strides"] = [between(1, size) for size in kernel]
    else:
        attributes |= maybe(pads=[between(0, size - 1) for size in kernel * 2], ceil_mode=between(0, 1))
        attributes |= maybe(dilations=[between(1, 2) for _ in kernel])
    return [between(5, 8) for _ in kernel], attributes


@makes("Conv ConvTranspose")
def conv(op: str, _version: int) -> Node:
    image, attributes = window(between(1, 3))
    groups, inputs, outputs = (between(1, 3) for _ in range(3))
    channels = [groups * outputs, inputs] if op == "Conv" else [groups * inputs, outputs]
    strides = attributes.get("strides", [1] * len(image))
    attributes |= maybe(output_padding=[between(0, stride - 1) for stride in strides])
    if "pads" not in attributes and between(0, 1):
        attributes["output_shape"] = [(size - 1) * stride + 1 for size, stride in zip(image, strides)]
    x, weights = tensor([between(1, 2), groups * inputs, *image]), tensor(channels + attributes["kernel_shape"])
    return Node([x, weights, pick([None, tensor([groups * outputs])])], attributes | {"group": groups})


@makes("MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool")
def pool(op: str, version: int) -> Node:
    image, attributes = window(between(1, 3))
    p = between(1, 3)
    attributes |= maybe(count_include_pad=between(0, 1), storage_order=between(0, 1), p=float(p) if version < 2 else p)
    # The reference evaluator mishandles pads, so these keep to the type that ONNX Runtime always has.
    dtype = np.float32 if attributes.keys() & {"pads", "auto_pad"} else some_dtype(op, version)
    x = tensor([between(1, 2), between(1, 3), *image], dtype)
    if op == "AveragePool" and version < 7:
        attributes = {name: attributes[name] for name in attributes.keys() & {"kernel_shape", "strides"}}
    return Node([x], attributes, between(1, 2) if op == "MaxPool" and version >= 8 else 1)


@makes("Col2Im")
def col2im(_op: str, _version: int) -> Node:
    image, kernel, strides, dilations = (
        np.array([between(*ends), between(*ends)]) for ends in ((5, 7), (1, 3), (1, 2), (1, 2))
    )
    pads = np.array([between(0, 2) for _ in range(4)])
    counts = (image + pads[:2] + pads[2:] - (kernel - 1) * dilations - 1) // strides + 1
    attributes = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    return Node([tensor([2, 3 * kernel.prod(), counts.prod()]), ints(image), ints(kernel)], attributes)


@makes("Upsample Resize")
def resize(op: str, version: int) -> Node:
    x = tensor([between(1, 2), between(1, 2), between(3, 10), between(3, 10)])
    factors = [1.0, 1.4, 1.5, 2.0, 2.7, 3.0, *[0.4, 0.5, 0.7] * (op == "Resize")]
    scales = np.array([1, 1, pick(factors), pick(factors)], np.float32)
    mode = pick(["nearest", "linear", *["cubic"] * (version >= 11)])
    if version < 11:
        return Node(
            [x, *[scales] * (version >= 9)],
            {"mode": mode, "scales": scales.tolist(), "height_scale": 2.0, "width_scale": 3.0},
        )
    grids = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    grid = pick(grids + ["tf_half_pixel_for_nn"] * (version < 13) + ["half_pixel_symmetric"] * (version >= 19))
    antialias = int(version >= 18 and mode != "nearest" and between(0, 1))
    attributes = {"mode": mode, "coordinate_transformation_mode": grid, "antialias": antialias}
    attributes |= maybe(
        nearest_mode=pick(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        cubic_coeff_a=-0.5,
        exclude_outside=int(mode == "cubic" or antialias),
        extrapolation_value=9.0,
    )
    roi = np.array([0, 0, 0.21, -0.13, 1, 1, 1.23, 0.77] if grid == "tf_crop_and_resize" else [], np.float32)
    # From opset 19 a scale puts the corners where ONNX's test suite has them, and no runtime does.
    if between(0, 1) and not (grid == "align_corners" and version >= 19):
        return Node([x, roi, scales], attributes)
    sizes = [*x.shape[:2], between(1, 14), between(1, 14)]
    if version >= 18 and not roi.size and between(0, 1):
        attributes |= {"axes": [3, 2], "keep_aspect_ratio_policy": pick(["stretch", "not_larger", "not_smaller"])}
        sizes = sizes[2:]
    return Node([x, roi, scales[:0], ints(sizes)], attributes)


@makes("BatchNormalization InstanceNormalization GroupNormalization")
def channel_norm(op: str, version: int) -> Node:
    groups = between(1, 3)
    x = tensor([between(2, 3), groups * between(1, 3), *shape(1, 2, empty=False)])
    spatial = int(op != "BatchNormalization" or version != 7 or between(0, 1))
    dims = [groups] if op == "GroupNormalization" and version < 21 else x.shape[1:2] if spatial else x.shape[1:]
    statistics = [tensor(dims), abs(tensor(dims))] if op == "BatchNormalization" else []
    trains = int(op == "BatchNormalization" and version >= 14 and between(0, 1))
    attributes = {"num_groups": groups, "is_test": 1, "spatial": spatial, "training_mode": trains, "epsilon": 0.01}
    return Node([x, tensor(dims), tensor(dims), *statistics], attributes | maybe(momentum=0.7), 1 + 2 * trains)


@makes("LayerNormalization RMSNormalization")
def layer_norm(op: str, version: int) -> Node:
    dims, dtype = shape(1, empty=False), pick(["f4", "f2"])
    axis, is_layer = axis_of(len(dims), version), op == "LayerNormalization"
    parameters = [tensor(pick([dims[axis:], narrower(dims)]), dtype) for _ in range(between(1, 1 + is_layer))]
    return Node([tensor(dims, dtype), *parameters], {"axis": axis, "epsilon": 0.01}, between(1, 1 + 2 * is_layer))


@makes("LRN MeanVarianceNormalization")
def image_norm(_op: str, _version: int) -> Node:
    attributes = maybe(alpha=0.5, beta=0.6, bias=2.0, axes=sorted(axes_of(4, 1)))
    return Node([tensor([2, between(2, 6), 3, 4])], attributes | {"size": pick([1, 3, 5, 9])})
