#!/usr/bin/env python3
"""Write one-node models as cases, with ONNX Runtime's outputs, for what the ONNX suite leaves out: the com.microsoft
ops, and most attributes of the recurrent, quantised, sampling and signal ops.

Needs numpy, onnx and onnxruntime. Judge the cases with `tessera check`.
"""

import argparse
import itertools
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from cases import run_in_onnxruntime, write_case
from onnx import helper, numpy_helper

rng = np.random.default_rng(0)
MS = "com.microsoft::"
ML = "ai.onnx.ml::"
# Two correct roundings of a value near a half differ by one step. Such outputs are compared as floats, within that.
ONE_STEP = {"atol": 1, "as_float": True}


def floats(*shape, scale=1.0):
    return np.asarray(rng.standard_normal(shape) * scale, np.float32)


def scales(*shape):
    return np.asarray(rng.uniform(0.01, 0.03, shape), np.float32)


def ints(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min if low is None else low, high or limits.max + 1, shape), dtype)


def weights(dtype, *shape):
    """Signed ones have 7 bits: without VNNI, ONNX Runtime's u8 x i8 products saturate at 16 bits."""
    return ints(dtype, *shape, low=-64, high=64) if dtype == np.int8 else ints(dtype, *shape)


def i32(value):
    return np.array(value, np.int32)


def i64(value):
    return np.array(value, np.int64)


def f32(value):
    return np.array(value, np.float32)


def grid(**choices):
    """Every combination of the choices, as keyword arguments."""
    return [dict(zip(choices, values, strict=False)) for values in itertools.product(*choices.values())]


class Writer:
    def __init__(self, folder):
        self.folder, self.counts = folder, Counter()

    def __call__(self, op, inputs, outputs=1, *, version=22, fixed=(), atol=1e-5, as_float=False, **attributes):
        """`inputs` has None where one is omitted, and `fixed` lists those that are initializers."""
        domain, _, name = op.rpartition("::")
        self.counts[name] += 1
        names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
        feed = {names[i]: value for i, value in enumerate(inputs) if value is not None and i not in fixed}
        results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
        nodes = [helper.make_node(name, names, results, domain=domain, **attributes)]
        if as_float:
            nodes.append(helper.make_node("Cast", results, ["real"], to=onnx.TensorProto.FLOAT))
        declared = [
            helper.make_tensor_value_info(n, numpy_helper.from_array(v).data_type, v.shape) for n, v in feed.items()
        ]
        constants = [numpy_helper.from_array(inputs[i], names[i]) for i in fixed if inputs[i] is not None]
        wanted = [helper.make_empty_tensor_value_info(result) for result in nodes[-1].output if result]
        opsets = [helper.make_opsetid(*pair) for pair in (("", version), (MS[:-2], 1), (ML[:-2], 5))]
        folder = self.folder / f"{name}_{self.counts[name]}"
        folder.mkdir(parents=True, exist_ok=True)
        graph = helper.make_graph(nodes, name, declared, wanted, constants)
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
        try:
            write_case(folder, run_in_onnxruntime(folder, [feed]), atol=atol)
        except Exception as error:
            print(f"ONNX Runtime refuses {folder.name} {attributes}: {str(error)[-160:]}")
            shutil.rmtree(folder)


def standard_attention(case):
    def operands(queries, keys):
        return [floats(2, 4, queries, 8), floats(2, 2, keys, 8), floats(2, 2, keys, 6)]

    blind = rng.random((2, 1, 3, 5)) < 0.6
    blind[0, 0, 1] = False
    for causal in (0, 1):
        case("Attention", [*operands(3, 5), blind], version=23, is_causal=causal)
        case(
            "Attention",
            [*operands(3, 3), None, floats(2, 2, 4, 8), floats(2, 2, 4, 6)],
            3,
            version=23,
            is_causal=causal,
        )
        case("Attention", [*operands(3, 7), None, None, None, i64([4, 7])], version=24, is_causal=causal)


def packed_attention(case):
    flags = i32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    masks = [None, flags, i32([3, 5]), i32([4, 5, 0, 0]), np.repeat(flags[:, None], 5, 1)]
    for mask, causal in itertools.product(masks, (0, 1)):
        projection = [floats(2, 5, 12), floats(12, 48, scale=0.3), floats(48)]
        case(MS + "Attention", [*projection, mask], num_heads=2, unidirectional=causal, fixed=(1, 2))
        if mask is None or mask.shape != (4,):
            parts = [floats(2, 5, 16), floats(2, 5, 16), floats(2, 5, 16), floats(48), mask]
            case(MS + "MultiHeadAttention", parts, num_heads=2, unidirectional=causal)
    case(MS + "Attention", [*projection, i32([4, 5, 1, 2])], num_heads=2)
    case(MS + "Attention", [*projection, None, floats(2, 2, 2, 3, 8)], 2, num_heads=2, unidirectional=1)
    case(MS + "Attention", [*projection, None, None, floats(1, 2, 5, 5)], num_heads=2, qkv_hidden_sizes=[20, 20, 8])
    quantized = [ints(np.uint8, 2, 5, 12), weights(np.int8, 12, 48), floats(48), scales(), scales(48) / 8, flags]
    case(MS + "QAttention", [*quantized, ints(np.uint8), np.zeros(48, np.int8)], num_heads=2, atol=1e-4)
    query, past = floats(2, 3, 16), [floats(2, 2, 4, 8), floats(2, 2, 4, 8)]
    case(
        MS + "MultiHeadAttention",
        [query, floats(2, 5, 16), floats(2, 5, 6), None, None, floats(2, 1, 3, 5)],
        num_heads=2,
    )
    case(MS + "MultiHeadAttention", [query, *past, floats(48)], num_heads=2, scale=0.7)
    for causal in (0, 1):
        inputs = [query, floats(2, 3, 16), floats(2, 3, 16), floats(48), None, None, *past]
        case(MS + "MultiHeadAttention", inputs, 3, num_heads=2, unidirectional=causal)


def grouped_attention(case):
    features = [{}, {"local_window_size": 3}, {"softcap": 2.0}, {"smooth_softmax": 1}, {"do_rotary": 1}]
    features += [{"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.4}]
    # New tokens, room in the past, and each example's length afterwards: a prompt, a step, a ragged step, a chunk.
    shapes = [(5, 0, [5, 5]), (5, 9, [5, 5]), (1, 4, [5, 5]), (1, 9, [3, 6]), (3, 4, [7])]
    for feature, (fresh, room, lengths) in itertools.product(features, shapes):
        batch, total = len(lengths), max(lengths)
        parts = [floats(batch, fresh, 16 * heads) for heads in (4, 2, 2)]
        if "rotary_interleaved" in feature:
            parts = [np.concatenate(parts, 2), None, None]
        inputs = [*parts, floats(batch, 2, room, 16), floats(batch, 2, room, 16), i32(lengths) - 1, i32(total)]
        inputs += [floats(12, 8), floats(12, 8)] if "do_rotary" in feature else [None, None]
        if not feature:
            inputs += [None, floats(batch, 1, fresh, total), floats(4)]
        case(MS + "GroupQueryAttention", inputs, 3, num_heads=4, kv_num_heads=2, atol=1e-4, **feature)
    for interleaved, positions in itertools.product((0, 1), (i64([3]), ints(np.int64, 2, 5, low=0, high=12))):
        tables = [floats(12, 4), floats(12, 4)]
        case(MS + "RotaryEmbedding", [floats(2, 5, 24), positions, *tables], interleaved=interleaved)
        partial = {"interleaved": interleaved, "num_heads": 3, "rotary_embedding_dim": 8}
        case(MS + "RotaryEmbedding", [floats(2, 3, 5, 12), positions, *tables], **partial)


def fusions(case):
    x, row = floats(2, 3, 8), floats(8)
    for name, inputs in (
        ("Gelu", [x]),
        ("BiasGelu", [x, row]),
        ("FastGelu", [x]),
        ("FastGelu", [x, row]),
        ("QuickGelu", [x]),
    ):
        case(MS + name, inputs)
    for axis in (-1, 1):
        case("SimplifiedLayerNormalization", [x, floats(*x.shape[axis:])], 2, axis=axis)
    for skip in (floats(2, 3, 8), floats(1, 3, 8), floats(3, 8)):
        case(MS + "SkipLayerNormalization", [x, skip, row, floats(8), floats(8)], ["y", "", "", "sum"], epsilon=1e-3)
        case(MS + "SkipSimplifiedLayerNormalization", [x, skip, row, floats(8)], ["y", "", "", "sum"])
    ids = [ints(np.int32, 2, 4, low=0, high=high) for high in (9, 2, 6)]
    tables = [floats(9, 8), floats(6, 8), floats(2, 8), row, floats(8)]
    case(MS + "EmbedLayerNormalization", [*ids[:2], *tables, i32([[1, 1, 0, 0], [1, 1, 1, 1]])], 3)
    case(MS + "EmbedLayerNormalization", [ids[0], None, *tables[:2], None, *tables[3:], None, ids[2]], 2)
    for flags in grid(transA=(0, 1), transB=(0, 1), transBatchA=(0, 1), transBatchB=(0, 1)):
        case(MS + "FusedMatMul", [floats(3, 3, 3, 3), floats(3, 3, 3, 3)], alpha=0.5, **flags)
    case(MS + "TransposeMatMul", [floats(2, 4, 3), floats(2, 4, 5)], transA=1)
    experts = [floats(6, 8), floats(6, 4), floats(4, 16, 8, scale=0.3), None, floats(4, 8, 16, scale=0.3)]
    case(MS + "MoE", experts, k=2, activation_type="relu", normalize_routing_weights=1, fixed=(2, 4))
    for name, parameters in (
        ("Relu", []),
        ("Tanh", []),
        ("LeakyRelu", [0.2]),
        ("HardSigmoid", [0.3, 0.4]),
        ("Clip", [-1.0, 2.0]),
    ):
        given = {"activation_params": parameters} if parameters else {}
        inputs = [floats(1, 4, 5, 5), floats(6, 2, 3, 3), floats(6), floats(1, 6, 5, 5)]
        case(MS + "FusedConv", inputs, activation=name, group=2, pads=[1] * 4, **given)
        if name != "Clip":
            given = dict(zip(("activation_alpha", "activation_beta"), parameters, strict=False))
            case(
                MS + "FusedGemm", [floats(3, 4), floats(5, 4), floats(5)], activation=name, transB=1, beta=0.5, **given
            )


def quantized_products(case):
    for dtype, columns in itertools.product((np.uint8, np.int8), ((), (7,))):
        a, b = ints(np.uint8, 2, 5, 33), weights(dtype, 33, 7)
        a_zero, b_zero, b_scale = ints(np.uint8), ints(dtype, *columns), scales(*columns)
        output = [f32(0.5), ints(np.uint8, low=100, high=150)]
        case("MatMulInteger", [a, b, a_zero, b_zero], fixed=(1, 3))
        case("QLinearMatMul", [a, scales(), a_zero, b, b_scale, b_zero, *output], **ONE_STEP)
        case(MS + "DynamicQuantizeMatMul", [floats(2, 5, 33), b, b_scale, b_zero, floats(7)], fixed=(1, 2, 3))
        case(MS + "MatMulIntegerToFloat", [a, b, scales(), b_scale, a_zero, b_zero, floats(7)])
        gemm = [a[0], scales(), a_zero, b.T.copy(), b_scale, b_zero, ints(np.int32, 7, low=-9999, high=9999)]
        case(MS + "QGemm", gemm, transB=1, alpha=0.5)
        case(MS + "QGemm", gemm + output, transB=1, **ONE_STEP)
        x, w, window = ints(np.uint8, 2, 4, 6, 5), weights(dtype, 7, 4, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1]}
        case("ConvInteger", [x, w, a_zero, ints(dtype)], **window)
        for groups in (2, 4):
            case(
                "ConvInteger",
                [x, weights(dtype, 8, 4 // groups, 2, 3), a_zero],
                group=groups,
                dilations=[3, 2],
                auto_pad="VALID",
            )
        convolution = [x, scales(), a_zero, w, b_scale, np.full(columns, 3, dtype), *output, gemm[-1]]
        case("QLinearConv", convolution, fixed=(3, 4, 5, 8), **window, **ONE_STEP)
    for bits, depth, zero in itertools.product((2, 4, 8), (64, 40), (None, "packed", "float")):
        blocks = -(-depth // 16)
        zeros = {None: None, "packed": ints(np.uint8, 6, -(-blocks * bits // 8)), "float": floats(6, blocks)}[zero]
        inputs = [floats(2, 3, depth), ints(np.uint8, 6, blocks, 2 * bits), scales(6, blocks), zeros, None, floats(6)]
        if zero != "float" or bits == 4:
            case(MS + "MatMulNBits", inputs, K=depth, N=6, bits=bits, block_size=16, fixed=(1, 2, 3), atol=1e-4)
    # Beside g_idx, ONNX Runtime ignores packed zero points.
    inputs = [floats(3, 64), ints(np.uint8, 6, 4, 8), scales(6, 4), None, ints(np.int32, 64, low=0, high=4)]
    case(MS + "MatMulNBits", inputs, K=64, N=6, bits=4, block_size=16, fixed=(1, 2, 3, 4))
    for kind, (rows, depth) in itertools.product((0, 1), ((6, 64), (3, 21))):
        inputs = [floats(2, 3, depth), ints(np.uint8, -(-rows * depth // 2)), scales(-(-rows * depth // 16))]
        case(MS + "MatMulBnb4", inputs, K=depth, N=rows, block_size=16, quant_type=kind, fixed=(1, 2), atol=1e-5)
    for bits, given in itertools.product((4, 8), (False, True)):
        inputs = [
            ints(np.uint8, 9, 8 * bits),
            i64([[1, 8], [-1, 0]]),
            scales(9, 4),
            ints(np.uint8, 9, bits // 2) if given else None,
        ]
        case(MS + "GatherBlockQuantized", inputs, bits=bits, block_size=16, fixed=(0, 2, 3))


def quantized_maps(case):
    for dtype in (np.uint8, np.int8):

        def operand(*shape, dtype=dtype):
            return [ints(dtype, *shape), scales(), ints(dtype)]

        output = [f32(0.04), ints(dtype, low=0, high=100)]
        for name in ("QLinearAdd", "QLinearMul"):
            case(MS + name, [*operand(2, 3, 4), *operand(3, 1), *output], **ONE_STEP)
        case(MS + "QLinearWhere", [floats(3, 4) > 0, *operand(3, 4), *operand(4), *output], **ONE_STEP)
        case(MS + "QLinearConcat", [*output, *operand(2, 3), *operand(2, 5)], axis=-1, **ONE_STEP)
        unary = [("QLinearSigmoid", {}), ("QLinearLeakyRelu", {"alpha": 0.2})]
        for layout in grid(channels_last=(0, 1)):
            unary += [("QLinearGlobalAveragePool", layout)]
            unary += [("QLinearAveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], **layout})]
        for name, attributes in unary:
            case(MS + name, [*operand(2, 4, 5, 6), *output], **attributes, **ONE_STEP)
        case(MS + "NhwcMaxPool", [ints(dtype, 2, 5, 6, 4)], kernel_shape=[3, 2])
        chances = [f32(1 / 256), np.array(np.iinfo(dtype).min, dtype)]
        case(MS + "QLinearSoftmax", [*operand(2, 4, 5), *chances], fixed=(1, 2, 3, 4), opset=13, axis=1, **ONE_STEP)
        case("QuantizeLinear", [floats(3, 7), scales(3, 3), ints(dtype, 3, 3)], block_size=3)
        case("DequantizeLinear", [ints(dtype, 3, 7), scales(3), ints(dtype, 3)], axis=0)
    for x in (floats(50), np.abs(floats(9)), np.zeros(4, np.float32)):
        case("DynamicQuantizeLinear", [x], 3)


def recurrent(case):
    extras = {"RNN": [], "GRU": [{"linear_before_reset": 1}], "LSTM": [{"input_forget": 1}]}
    functions = {"RNN": ["LeakyRelu"], "GRU": ["HardSigmoid", "Softsign"], "LSTM": ["HardSigmoid", "Elu", "Softsign"]}
    for (name, gates), direction in itertools.product(
        (("RNN", 1), ("GRU", 3), ("LSTM", 4)), ("forward", "reverse", "bidirectional")
    ):
        count, width, outputs = 1 + (direction == "bidirectional"), gates * 5, 2 + (name == "LSTM")
        inputs = [
            floats(6, 3, 4),
            floats(count, width, 4),
            floats(count, width, 5, scale=0.4),
            floats(count, 2 * width),
        ]
        inputs += [i32([6, 2, 4]), floats(count, 3, 5)] + (
            [floats(count, 3, 5), floats(count, 15)] if name == "LSTM" else []
        )
        alphas = [0.3, 0.6, 0.2, 0.7][: count * (1 + (name == "LSTM"))]
        named = {"activations": functions[name] * count, "activation_alpha": alphas, "activation_beta": [0.4] * count}
        for attributes in [{}, {"clip": 0.8}, named, *extras[name]]:
            case(name, inputs, outputs, hidden_size=5, direction=direction, fixed=(1, 2, 3), **attributes)
        case(name, inputs[:3], outputs, hidden_size=5, direction=direction)
    for columns in ((), (20,)):
        inputs = [
            floats(6, 3, 4),
            weights(np.int8, 1, 4, 20),
            weights(np.int8, 1, 5, 20),
            floats(1, 40),
            None,
            None,
            None,
            None,
        ]
        inputs += [scales(1, *columns) / 4, np.zeros((1, *columns), np.int8)] * 2
        case(MS + "DynamicQuantizeLSTM", inputs, 3, hidden_size=5)


def sampling(case):
    for attributes in grid(
        mode=("linear", "nearest", "cubic"), padding_mode=("zeros", "border", "reflection"), align_corners=(0, 1)
    ):
        case("GridSample", [floats(2, 3, 5, 4), floats(2, 6, 7, 2, scale=1.5)], atol=1e-4, **attributes)
        if attributes["mode"] != "cubic":
            case("GridSample", [floats(1, 2, 3, 1, 4), floats(1, 2, 3, 4, 3, scale=1.5)], **attributes)
    case("GlobalLpPool", [floats(2, 3, 4, 5)], version=21)
    for corners in (0, 1):
        case("AffineGrid", [floats(2, 2, 3), i64([2, 1, 4, 5])], align_corners=corners)
    boxes, image = f32([[1, 2, 17, 9], [-6, -3, 5, 30], [4.3, 4.4, 4.9, 5], [20, 1, 40, 12]]), floats(2, 3, 9, 11)
    transforms = ("half_pixel", "output_half_pixel")
    for attributes in grid(mode=("avg", "max"), sampling_ratio=(0, 2), coordinate_transformation_mode=transforms):
        case(
            "RoiAlign",
            [image, boxes, i64([1, 0, 1, 0])],
            version=16,
            output_height=2,
            output_width=3,
            spatial_scale=0.5,
            **attributes,
        )
    for scale in (0.5, 1.0):
        regions = np.concatenate([f32([[1], [0], [1], [0]]), boxes], 1)
        case("MaxRoiPool", [image, regions], version=21, pooled_shape=[2, 3], spatial_scale=scale)
    inputs = [floats(2, 4, 6, 7), floats(6, 2, 2, 3), floats(2, 24, 4, 5), floats(6), floats(2, 12, 4, 5)]
    case("DeformConv", inputs, group=2, offset_group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 1, 1, 1])


def signals(case):
    # A table, two rounds, a prime, and two rounds of which one is a prime. In float32, ONNX Runtime keeps few digits.
    for length, parts, inverse in itertools.product((12, 1000, 521, 1042), (1, 2), (0, 1)):
        case("DFT", [floats(2, length, parts).astype(np.float64)], inverse=inverse)
    for length in (5, 16):
        case("DFT", [floats(9, 2, 1), i64(length), i64(0)], onesided=1, atol=1e-4)
        case("DFT", [floats(2, length // 2 + 1, 2), i64(length)], onesided=1, inverse=1)
    for length in (20, 1024):
        case("STFT", [floats(2, 2000, 1), i64(300), floats(length)], atol=1e-3)
    case("MelWeightMatrix", [i64(40), i64(400), i64(16000), f32(20), f32(7600)])
    case("Det", [floats(3, 2, 7, 7)], version=21)
    case("Det", [f32([[0, 1, 2], [0, 3, 4], [0, 5, 6]])], version=21)


def selections(case):
    for centred in (0, 1):
        boxes = np.abs(floats(2, 60, 4, scale=3))
        case(
            "NonMaxSuppression", [boxes, floats(2, 3, 60), i64([20]), f32([0.3]), f32([-0.5])], center_point_box=centred
        )
    for attributes in grid(sorted=(0, 1), axis=(None, 0, -1)):
        case("Unique", [ints(np.int64, 12, 3, low=-1, high=1)], 4, **attributes)
    case("NonZero", [floats(3, 4, 2) > 0])
    keys = np.unique(ints(np.int64, 40, low=-50, high=50))
    mapping = {"keys_int64s": rng.permutation(keys), "values_floats": floats(len(keys))}
    case(ML + "LabelEncoder", [ints(np.int64, 9, 9, low=-60, high=60)], default_float=7.0, **mapping)
    texts = np.array(["ab 12", "é٣", "a_b", "", " a\tb  c ", "]"], object)
    for pattern in (r"\w+", r"[\w ]*\d", r"\D\D", r"[^\W]+\b.*", r"[]a]|", r"[[:alpha:]\s]+"):
        case("RegexFullMatch", [texts], pattern=pattern)
    for attributes in grid(delimiter=("", " "), maxsplit=(1, 5)):
        case("StringSplit", [texts[:3]], 2, **attributes)
    for mode in ("TF", "IDF", "TFIDF"):
        pool = {"pool_int64s": [0, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2], "ngram_counts": [0, 2, 8], "ngram_indexes": range(6)}
        limits = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
        case("TfIdfVectorizer", [ints(np.int64, 2, 15, low=0, high=3)], mode=mode, weights=floats(6), **pool, **limits)


def features(case):
    """The ops that prepare a table's columns, and the linear models and support vector machines that read them."""
    x = floats(12, 20)
    case(ML + "Binarizer", [x], threshold=0.3)
    case(ML + "Scaler", [x], offset=floats(20), scale=floats(20))
    case(ML + "Imputer", [np.where(x > 1, np.nan, x)], imputed_value_floats=floats(1), replaced_value_float=np.nan)
    case(ML + "Normalizer", [x], norm="L2")
    case(ML + "FeatureVectorizer", [x, x[:, :3].copy()], inputdimensions=[20, 3])
    case(ML + "OneHotEncoder", [ints(np.int64, 12, 2, low=0, high=9)], cats_int64s=range(8))
    case(
        ML + "CategoryMapper", [ints(np.int64, 12, low=0, high=4)], cats_int64s=[0, 1, 2], cats_strings=["a", "b", "c"]
    )
    case(ML + "LinearRegressor", [x], coefficients=floats(20), intercepts=floats(1))
    classes = {"classlabels_ints": range(3), "post_transform": "SOFTMAX"}
    case(ML + "LinearClassifier", [x], 2, coefficients=floats(60), intercepts=floats(3), **classes)
    machine = {"kernel_type": "RBF", "kernel_params": [0.05, 0.0, 3.0], "support_vectors": floats(600)}
    case(ML + "SVMRegressor", [x], n_supports=30, coefficients=floats(30), rho=floats(1), **machine)
    classes = {"classlabels_ints": range(3), "vectors_per_class": [10] * 3}
    case(ML + "SVMClassifier", [x], 2, coefficients=floats(60), rho=floats(3), **classes, **machine)


def trees(case):
    # Three full trees of seven nodes, each stored as a heap.
    children = [(7 * t + 2 * n + 1, 0) if n < 3 else (8 * t + 2 * (n - 3), 1) for t in range(3) for n in range(7)]
    first, is_leaf = (list(column) for column in zip(*children, strict=False))
    forest = {
        "n_targets": 2,
        "tree_roots": [0, 7, 14],
        "nodes_featureids": ints(np.int64, 21, low=0, high=4),
        "nodes_modes": numpy_helper.from_array(ints(np.uint8, 21, high=6)),
        "nodes_splits": numpy_helper.from_array(floats(21).round()),
        "nodes_missing_value_tracks_true": ints(np.int64, 21, low=0, high=2),
        "nodes_truenodeids": first,
        "nodes_falsenodeids": [child + 1 for child in first],
        "nodes_trueleafs": is_leaf,
        "nodes_falseleafs": is_leaf,
        "leaf_targetids": ints(np.int64, 24, low=0, high=2),
        "leaf_weights": numpy_helper.from_array(scales(24) * 10),
    }
    rows = np.where(rng.random((30, 4)) < 0.1, np.nan, floats(30, 4).round())
    # ONNX Runtime swaps the transforms 1 and 2, which the specification calls SOFTMAX and LOGISTIC.
    for attributes in grid(aggregate_function=range(4)) + grid(post_transform=(3, 4)):
        # ONNX Runtime's probit is an approximation, good to about three digits.
        case(
            ML + "TreeEnsemble",
            [rows],
            atol=5e-3 if attributes.get("post_transform") == 4 else 1e-5,
            **forest,
            **attributes,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    case = Writer(parser.parse_args().folder)
    attention = (standard_attention, packed_attention, grouped_attention)
    for family in (
        *attention,
        fusions,
        quantized_products,
        quantized_maps,
        recurrent,
        sampling,
        signals,
        selections,
        features,
        trees,
    ):
        family(case)


if __name__ == "__main__":
    main()
