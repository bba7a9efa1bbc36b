#!/usr/bin/env python3
"""Hold the modelled cycles of whole models against hardware: whole_models.py TESSERA FOLDER [NAME ...].

The readings are Graphcore's (graphcore/PopRT, benchmarks/), for inference in float16 with float16 partial sums. They name
no card; a C600 is assumed, which is a mk2 at 1.5 GHz. Host transfers are left out of the modelled side. Fails if a ratio
of cycles is outside 0.6 to 1.33.

A batch that has no reading is held against a line: a fixed time for each run, plus a time for each example. ResNet-50's two
readings fix its line. The others have one reading each, so they are only scaled, and to batches no smaller than half of it.

Models that FOLDER lacks are exported into it, which needs torch, torchvision, transformers and onnx.
"""

from __future__ import annotations

import json
import subprocess
import sys
import warnings
from pathlib import Path

HZ = 1.5e9
LOWEST, HIGHEST = 0.6, 1.33

# Examples a second at each batch size, and the further batch sizes to try.
READINGS: dict[str, tuple[dict[int, int], list[int]]] = {
    "resnet50": ({1: 3119, 80: 15541}, [8, 32]),
    "bert-base": ({128: 5672}, [64]),
    "bert-large": ({18: 1473}, [9]),
    "vit-b16": ({32: 3109}, [16]),
}


def export(name: str, folder: Path) -> None:
    import zoo

    warnings.simplefilter("ignore")
    large = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
    build = (lambda: zoo.text("bert", 128, **large)) if name == "bert-large" else zoo.MODELS[name]
    zoo.export_model(folder, *zoo.lifelike(build))


def hardware_cycles(rates: dict[int, int], batch: int) -> float:
    points = [(size, HZ * size / rate) for size, rate in rates.items()]
    (first, first_cycles), (last, last_cycles) = points if len(points) == 2 else [(0, 0.0), *points]
    return first_cycles + (last_cycles - first_cycles) * (batch - first) / (last - first)


def modelled_cycles(tessera: str, model: Path, batch: int) -> int:
    flags = ["--precision", "fp16", "--partials", "fp16", "--batch", str(batch)]
    cycles = json.loads(subprocess.check_output([tessera, "report", str(model), "--json", *flags]))["cycles"]
    return int(cycles["total"] - cycles["host"])


def main() -> int:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    tessera, folder, *names = sys.argv[1:]
    ratios = []
    print(f"{'':12}{'batch':>6}{'hardware':>12}{'modelled':>12}{'ratio':>7}")
    for name in names or READINGS:
        rates, others = READINGS[name]
        model = Path(folder, name, "model.onnx")
        if not model.exists():
            export(name, model.parent)
        for batch in sorted([*rates, *others]):
            hardware, modelled = hardware_cycles(rates, batch), modelled_cycles(tessera, model, batch)
            ratios.append(modelled / hardware)
            note = "" if batch in rates else "  (no reading: from the line)"
            print(f"{name:12}{batch:6}{hardware:12.0f}{modelled:12}{ratios[-1]:7.2f}{note}", flush=True)
    return 0 if all(LOWEST <= ratio <= HIGHEST for ratio in ratios) else 1


if __name__ == "__main__":
    sys.exit(main())
