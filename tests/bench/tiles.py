#!/usr/bin/env python3
"""Measure the tile backend: tiles.py TESSERA [CASE ...] [-- FLAG ...].

For each case (a folder with model.onnx), prints the median of three times to compile it, and its memory and modelled cycles.
With no cases, prints the modelled cycles of the matmuls that there are hardware readings for. That needs onnx.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

# Batch, rows, depth and columns of an fp16 matmul with fp16 partials on bow, and the longest tile's compute cycles.
READINGS = [((1, 729, 1152, 3456), 37277), ((1, 729, 1152, 1152), 14153), ((16, 729, 72, 729), 8488)]


def report(tessera: str, model: Path, *flags: str) -> Any:
    return json.loads(subprocess.check_output([tessera, "report", str(model), "--json", *flags]))


def write_matmul(path: Path, batch: int, rows: int, depth: int, columns: int) -> Path:
    import onnx

    a, b, y = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT16, [batch, *shape])
        for name, shape in {"a": (rows, depth), "b": (depth, columns), "y": (rows, columns)}.items()
    )
    graph = onnx.helper.make_graph([onnx.helper.make_node("MatMul", ["a", "b"], ["y"])], "matmul", [a, b], [y])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), path)
    return path


def print_matmuls(tessera: str, folder: Path) -> None:
    on_bow = ["--device", "bow", "--partials", "fp16"]
    for shape, reading in READINGS:
        cycles = report(tessera, write_matmul(folder / "matmul.onnx", *shape), *on_bow)["cycles"]["compute"]
        print(f"{shape}: {cycles} modelled, {reading} on hardware ({cycles / reading - 1:+.1%})")
    share = report(tessera, write_matmul(folder / "matmul.onnx", 1, 2048, 2048, 2048), "--partials", "fp16")[
        "share_of_peak"
    ]
    print(f"2048 cubed on mk2: {share:.1%} of the peak")


def compile_seconds(tessera: str, model: Path, executable: Path, flags: list[str]) -> float:
    executable.unlink(missing_ok=True)  # replacing a file waits for the disk
    start = time.perf_counter()
    subprocess.check_call([tessera, "compile", str(model), "-o", str(executable), *flags])
    return time.perf_counter() - start


def print_cases(tessera: str, folder: Path, cases: list[str], flags: list[str]) -> None:
    print(f"{'':14}{'compile s':>10}{'fullest KiB':>13}{'over mean':>11}{'cycles':>10}{'of peak':>9}{'host steps':>12}")
    executable = folder / "model.tsx"
    for case in map(Path, cases):
        seconds = median(compile_seconds(tessera, case / "model.onnx", executable, flags) for _ in range(3))
        figures = report(tessera, executable)
        fullest, mean = figures["memory"]["fullest"], figures["memory"]["mean"]
        print(
            f"{case.name:14}{seconds:10.2f}{fullest / 1024:13.0f}{fullest / mean:11.2f}"
            f"{figures['cycles']['total']:10}{figures['share_of_peak']:9.1%}{figures['host_steps']:12}"
        )


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    tessera, *words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    with tempfile.TemporaryDirectory() as folder:
        if split:
            print_cases(tessera, Path(folder), words[:split], words[split + 1 :])
        else:
            print_matmuls(tessera, Path(folder))


if __name__ == "__main__":
    main()
