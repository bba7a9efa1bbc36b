#!/usr/bin/env python3
"""Race Tessera against ONNX Runtime and OpenVINO, and print the table of docs/performance.md.

A model is a name from zoo.py or published.py, exported on first use, or the folder of a data set in a case. Its answers are checked
before it is timed. The contestants take turns for several rounds, and a speed-up is the median over the rounds of the
faster peer's median latency over Tessera's.

With --further, MNN and ncnn take turns too, and each gets a column with Tessera's speed-up over it in brackets. They do
not count in the last column. Where one has no right answer, its column says why, and its mean leaves that model out.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import published
from peers import PEERS, converted_timer, installed_peers, peer_ms, tessera_ms

ZOO = "small-cnn resnet18 resnet50 mobilenet-v2 unet minilm bert-base distilgpt2 vit-b16"
OTHERS = "densenet121 efficientnet-b0 googlenet albert llama vgg11 inception-v3 r2plus1d-18 maxvit-t mobilebert"
UNTUNED = "alexnet mnasnet fcn-resnet50 mc3-18 electra"
PRETRAINED = "resnet50-pretrained minilm-pretrained"
JOBS = """ocr4-detector ocr4-recogniser ocr-direction page-layout yolox piper silero-vad basic-pitch wakeword-spectrum
wakeword-embedding magika llama-short wav2vec2 whisper-encoder lraspp efficientnet-b0 espcn convnext-t shufflenet-v2
segformer"""
ASIDE = """ocr6-detector ocr6-recogniser page-orientation yolov8n crnn dinov2 distilbert-short fsrcnn glpn-depth regnet-y
conformer"""
GROUPS = {"zoo": ZOO, "others": OTHERS, "untuned": UNTUNED, "pretrained": PRETRAINED, "jobs": JOBS, "aside": ASIDE}


def data_set_for(model, folder):
    if Path(model).is_dir():
        return Path(model)
    if not (folder / model / "case.json").exists():
        script = Path(__file__).with_name("published.py" if model in published.MODELS else "zoo.py")
        subprocess.run([sys.executable, script, folder, model], check=True, stdout=sys.stderr)
    return folder / model / "test_data_set_0"


def further_cell(ours, theirs):
    """The text, and the speed-up if there is one."""
    if failures := [result for result in theirs if isinstance(result, str)]:
        return failures[0], None
    speedup = median(peer / own for peer, own in zip(theirs, ours, strict=True))
    return f"{median(theirs):.3g} ({speedup:.2f})", speedup


def print_row(*cells):
    print("|" + "".join(f" {cell} |" if cell else " |" for cell in cells), flush=True)


def race(args, data, threads, timers):
    """Returns the speed-up, and a list of those over the further peers."""
    model = data.parent / "model.onnx"
    rounds, further = [], [[] for _ in timers]
    for _ in range(args.rounds):
        ours = tessera_ms(args.tessera, model, data, threads, "--device", "host")
        rounds.append([ours, *(peer_ms(peer, data, threads) for peer in PEERS)])
        for results, timer in zip(further, timers, strict=True):
            results.append(timer(threads))
    speedup = median(min(theirs) / ours for ours, *theirs in rounds)
    columns = list(zip(*rounds, strict=True))
    cells = [further_cell(columns[0], results) for results in further]
    times = [f"{median(column):.3g}" for column in columns] + [text for text, _ in cells]
    print_row(data.parent.name, threads, *times, f"{speedup:.2f}")
    return speedup, [over for _, over in cells]


def further_mean(speedups):
    known = [speedup for speedup in speedups if speedup]
    return f"({geometric_mean(known):.2f}, on {len(known)} of {len(speedups)})" if known else ""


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
    parser.add_argument("--further", action="store_true", help="also race MNN and ncnn")
    args = parser.parse_args()
    further = installed_peers() if args.further else []
    if args.further and not further:
        parser.error("--further needs `pip install --no-deps MNN ncnn pnnx`")
    models = [model for name in args.models for model in (GROUPS[name].split() if name in GROUPS else [name])]
    sets = [data_set_for(model, args.folder) for model in models]
    subprocess.run(
        [args.tessera, "check", *(data.parent for data in sets), "--device", "host"], check=True, stdout=sys.stderr
    )

    names = ["Tessera", "ONNX Runtime", "OpenVINO", *further]
    print_row("model", "threads", *(f"{name}, ms" for name in names), "speed-up")
    print_row(*["---"] * (len(names) + 3))
    results = {threads: [] for threads in args.threads}
    for data in sets:
        with tempfile.TemporaryDirectory() as scratch:
            timers = [converted_timer(peer, data, Path(scratch) / peer) for peer in further]
            for threads in args.threads:
                results[threads].append(race(args, data, threads, timers))
    speedups = {threads: [speedup for speedup, _ in rows] for threads, rows in results.items()}
    for threads, rows in results.items():
        means = map(further_mean, zip(*(others for _, others in rows), strict=True))
        print_row("geometric mean", threads, "", "", "", *means, f"{geometric_mean(speedups[threads]):.2f}")
    if args.plot:
        plot(args.plot, [data.parent.name for data in sets], speedups)


if __name__ == "__main__":
    main()
