#!/usr/bin/env python3
"""Serve requests of random shapes, and fail if resident memory ends over 10% above where it stood after a tenth of them.

The models are small, so that what a session holds for each shape is not lost among weights. Needs the tessera package.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import onnx.numpy_helper
import onnx.parser
import tessera

ALLOWED_GROWTH = 1.1
WINDOW = 100  # requests, over which memory is a median: it rises and falls with their sizes

LAYER = """
    q{i} = MatMul(x{i}, square)
    a{i} = Attention<is_causal = 1, q_num_heads = 2, kv_num_heads = 2>(q{i}, x{i}, x{i})
    s{i} = Add(x{i}, a{i})
    n{i} = LayerNormalization(s{i}, gain)
    h{i} = MatMul(n{i}, square)
    g{i} = Gelu(h{i})
    x{next} = Add(n{i}, g{i})
"""
TRANSFORMER = f"""transformer (float[B,N,32] x) => (float[B,N,32] x2) {{
    zero = Constant<value_ints = [0]>()
    length = Shape<start = 1, end = 2>(x)
    rows = Slice(positions, zero, length)
    x0 = Add(x, rows)
    {"".join(LAYER.format(i=i, next=i + 1) for i in range(2))}
}}"""
ATTENTION = "attention (float[1,1,N,16] x) => (float[1,1,N,16] y) { y = Attention<is_causal = 1>(x, x, x) }"
RECURRENT = "recurrent (float[N,B,32] x) => (float[N,1,B,32] y) { y = LSTM<hidden_size = 32>(x, gates, gates) }"
CNN = """cnn (float[1,3,H,W] x) => (float[1,16,1,1] y) {
    a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, first)
    b = Relu(a)
    c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    d = Conv<pads = [1, 1, 1, 1]>(c, second)
    e = Relu(d)
    y = GlobalAveragePool(e)
}"""
WEIGHTS = {
    "positions": (1024, 32),
    "square": (32, 32),
    "gain": (32,),
    "gates": (1, 128, 32),
    "first": (16, 3, 3, 3),
    "second": (16, 16, 3, 3),
}

Shapes = Callable[[np.random.Generator], tuple[int, ...]]
JOBS: dict[str, tuple[str, Shapes]] = {
    "transformer": (TRANSFORMER, lambda rng: (int(rng.integers(1, 5)), int(rng.integers(1, 400)), 32)),
    "attention": (ATTENTION, lambda rng: (1, 1, int(rng.integers(1, 2049)), 16)),
    "recurrent": (RECURRENT, lambda rng: (int(rng.integers(1, 1000)), int(rng.integers(1, 5)), 32)),
    "cnn": (CNN, lambda rng: (1, 3, int(rng.integers(16, 300)), int(rng.integers(16, 300)))),
}


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def soak(name: str, requests: int) -> bool:
    text, random_shape = JOBS[name]
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 23]> {text}')
    for weight, shape in WEIGHTS.items():
        if weight in text:
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 8, weight)
            )
    session, numbers = tessera.InferenceSession(model.SerializeToString()), rng.standard_normal(1 << 19, np.float32)
    resident, start = [], time.perf_counter()
    for _ in range(requests):
        shape = random_shape(rng)
        session.run(None, {"x": numbers[: np.prod(shape)].reshape(shape)})
        resident.append(resident_megabytes())
    early, late = median(resident[: requests // 10][-WINDOW:]), median(resident[-WINDOW:])
    print(f"{name:12}{early:10.1f}{late:10.1f}{late / early - 1:+9.1%}{time.perf_counter() - start:9.1f}")
    return late <= ALLOWED_GROWTH * early


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=list(JOBS), help="one model; by default each, in its own process")
    parser.add_argument("--requests", type=int, default=10_000)
    args = parser.parse_args()
    if args.name:
        return 0 if soak(args.name, args.requests) else 1
    print(f"{'':12}{'early MB':>10}{'last MB':>10}{'growth':>9}{'seconds':>9}", flush=True)
    return max(subprocess.call([sys.executable, __file__, name, "--requests", str(args.requests)]) for name in JOBS)


if __name__ == "__main__":
    sys.exit(main())
