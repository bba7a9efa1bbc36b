#!/usr/bin/env python3
"""Race Tessera against ONNX Runtime and OpenVINO, and print the table of docs/performance.md.

A model is a name from zoo.py, exported on first use, or the folder of a data set in a case. Its answers are checked
before it is timed. The contestants take turns for several rounds, and a speed-up is the median over the rounds of the
faster peer's median latency over Tessera's.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, median

from peers import PEERS, peer_ms, tessera_ms

ZOO = "small-cnn resnet18 resnet50 mobilenet-v2 unet minilm bert-base distilgpt2 vit-b16"
OTHERS = "densenet121 efficientnet-b0 googlenet albert llama vgg11 inception-v3 r2plus1d-18 maxvit-t mobilebert"
UNTUNED = "alexnet mnasnet fcn-resnet50 mc3-18 electra"
PRETRAINED = "resnet50-pretrained minilm-pretrained"
GROUPS = {"zoo": ZOO.split(), "others": OTHERS.split(), "untuned": UNTUNED.split(), "pretrained": PRETRAINED.split()}


def data_set_for(model, folder):
    if Path(model).is_dir():
        return Path(model)
    if not (folder / model / "case.json").exists():
        subprocess.run(
            [sys.executable, Path(__file__).with_name("zoo.py"), folder, model], check=True, stdout=sys.stderr
        )
    return folder / model / "test_data_set_0"


def race(args, data, threads):
    model = data.parent / "model.onnx"
    rounds = [
        [
            tessera_ms(args.tessera, model, data, threads, "--device", "host"),
            *(peer_ms(peer, data, threads) for peer in PEERS),
        ]
        for _ in range(args.rounds)
    ]
    speedup = median(min(theirs) / ours for ours, *theirs in rounds)
    times = " | ".join(f"{median(column):.3g}" for column in zip(*rounds, strict=True))
    print(f"| {data.parent.name} | {threads} | {times} | {speedup:.2f} |", flush=True)
    return speedup


def plot(path, names, speedups):
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 0.8 + 0.36 * len(names)), layout="constrained")
    height = 0.8 / len(speedups)
    for index, (threads, values) in enumerate(speedups.items()):
        rows = [row - 0.4 + (index + 0.5) * height for row in range(len(names))]
        bars = axes.barh(rows, values, height, label=f"{threads} thread{'s' * (threads > 1)}")
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel("speed-up over the faster of ONNX Runtime and OpenVINO")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["zoo"], help=f"models, or the groups {', '.join(GROUPS)}")
    parser.add_argument("--tessera", default="build/cmd/tessera")
    parser.add_argument("--folder", type=Path, default=Path(".cache/zoo"), help="where exported models are kept")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path, help="write a chart of the speed-ups")
    args = parser.parse_args()
    sets = [data_set_for(model, args.folder) for name in args.models for model in GROUPS.get(name, [name])]
    subprocess.run(
        [args.tessera, "check", *(data.parent for data in sets), "--device", "host"], check=True, stdout=sys.stderr
    )

    print("| model | threads | Tessera, ms | ONNX Runtime, ms | OpenVINO, ms | speed-up |\n" + "| --- " * 6 + "|")
    speedups = {threads: [] for threads in args.threads}
    for data in sets:
        for threads in args.threads:
            speedups[threads].append(race(args, data, threads))
    for threads, values in speedups.items():
        print(f"| geometric mean | {threads} | | | | {geometric_mean(values):.2f} |")
    if args.plot:
        plot(args.plot, [data.parent.name for data in sets], speedups)


if __name__ == "__main__":
    main()
