"""Times a decoder's matmuls in each weight format: weights.py TESSERA FOLDER [FORMAT...].

The matrices have the shapes of a Llama of 135 million weights, and nothing else is in the graph. For one row the time
goes into reading them, so the table gives GB/s beside the rate at which this machine sums a large array.
"""

import argparse
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, HIDDEN, VOCABULARY, LAYERS, BLOCK = 576, 1536, 49152, 30, 32
LAYER = [(WIDTH, 960), (960, WIDTH), (WIDTH, HIDDEN), (HIDDEN, WIDTH), (WIDTH, 448), (448, WIDTH), (WIDTH, WIDTH)]
# Bits, and MatMulNBits' accuracy_level, of which 4 rounds the rows to bytes.
FORMATS = {"q4-bytes": (4, 4), "q8-bytes": (8, 4), "q2-bytes": (2, 4), "q4": (4, 0), "q8": (8, 0), "f16": (16, 0)}


def matmul(name: str, x: str, shape: tuple[int, int], bits: int, level: int) -> tuple[list, dict[str, np.ndarray]]:
    depth, columns = shape
    random = np.random.default_rng(list(name.encode()))
    if bits == 16:
        weights = ((random.random(shape, np.float32) - 0.5) * (12 / depth) ** 0.5).astype(np.float16)
        cast = helper.make_node("Cast", [f"{name}.w"], [f"{name}.f"], to=TensorProto.FLOAT)
        return [cast, helper.make_node("MatMul", [x, f"{name}.f"], [name])], {f"{name}.w": weights}
    codes = random.integers(0, 256, (columns, depth // BLOCK, BLOCK * bits // 8), np.uint8)
    scales = random.choice([-1, 1], (columns, depth // BLOCK)) * (12 / depth) ** 0.5 / 2**bits
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": BLOCK, "accuracy_level": level}
    inputs = [x, f"{name}.w", f"{name}.s"]
    node = helper.make_node("MatMulNBits", inputs, [name], domain="com.microsoft", **attributes)
    return [node], {f"{name}.w": codes, f"{name}.s": scales.astype(np.float16).astype(np.float32)}


def write_model(path: Path, bits: int, level: int) -> None:
    nodes, tensors, x = [], [], "x"
    for number, shape in enumerate([*LAYER * LAYERS, (WIDTH, VOCABULARY)]):
        made, weights = matmul(f"y{number}", x, shape, bits, level)
        nodes += made
        tensors += [numpy_helper.from_array(array, name) for name, array in weights.items()]
        x = f"y{number}"
    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", size])
        for name, size in (("x", WIDTH), (x, VOCABULARY))
    ]
    graph = helper.make_graph(nodes, "matmuls", ends[:1], ends[1:], tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def read_bandwidth(threads: int) -> float:
    """In GB/s, over an array too large for the caches."""
    parts = np.split(np.ones(threads << 25, np.int64), threads)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(7):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - start)
    return threads * parts[0].nbytes / min(seconds) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tessera")
    parser.add_argument("folder", type=Path, help="where the models are written, once")
    parser.add_argument("formats", nargs="*", default=list(FORMATS))
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    count = LAYERS * sum(depth * columns for depth, columns in LAYER) + WIDTH * VOCABULARY
    print(f"memory is read at {read_bandwidth(args.threads):.1f} GB/s")
    print(f"{'format':10}{'1 row, ms':>12}{'GB/s':>8}{'128 rows, ms':>15}{'GFLOP/s':>10}")
    for name in args.formats:
        bits, level = FORMATS[name]
        model = args.folder / f"{name}.onnx"
        if not model.exists():
            write_model(model, bits, level)
        command = [args.tessera, "bench", str(model), "--device", "host", "--threads", str(args.threads), "--json"]
        one, many = (
            json.loads(subprocess.check_output([*command, "--dim", f"rows={rows}"]))["median_ms"] for rows in (1, 128)
        )
        size = count * (bits / 8 + (2 / BLOCK if bits < 16 else 0))
        print(f"{name:10}{one:12.2f}{size / one / 1e6:8.1f}{many:15.1f}{2 * 128 * count / many / 1e6:10.0f}")


if __name__ == "__main__":
    main()
