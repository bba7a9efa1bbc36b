#!/usr/bin/env python3
"""Train the same models on the same batches in Tessera and in PyTorch: loss curves, step times and memory.

Each side runs in a process of its own, and they take turns for --rounds rounds. Memory is the process's peak resident
size. "Working" is the step's arena: activations, gradients and packed weights, but not weights or optimiser state.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import torch
import torchvision.models as vision
from torch.nn import functional
from zoo import MODELS, export_model, image, lifelike

STEPS = 12
LOSSES = {"cross-entropy": functional.cross_entropy, "mse": functional.mse_loss}
OPTIMIZERS = {
    "adam": (["--lr", "1e-3"], partial(torch.optim.Adam, lr=1e-3)),
    "sgd": (["--lr", "1e-4", "--momentum", "0.9"], partial(torch.optim.SGD, lr=1e-4, momentum=0.9)),
}
JOBS = {
    "small-cnn": (MODELS["small-cnn"], "cross-entropy", "adam"),
    "resnet18": (lambda: image(vision.resnet18(num_classes=10), side=128, batch=8), "cross-entropy", "sgd"),
    "minilm": (MODELS["minilm"], "mse", "sgd"),
}


def make_job(name):
    model, inputs = lifelike(JOBS[name][0])
    with torch.no_grad():
        output = model(*inputs.values())
    target = torch.randn_like(output) if JOBS[name][1] == "mse" else torch.randint(0, 10, output.shape[:1])
    return model, inputs, target


def train_in_torch(name, log):
    model, inputs, target = make_job(name)
    _, loss_name, optimizer_name = JOBS[name]
    optimizer = OPTIMIZERS[optimizer_name][1](model.parameters())
    with open(log, "w") as file:
        for _ in range(STEPS):
            start = time.perf_counter()
            optimizer.zero_grad()
            loss = LOSSES[loss_name](model(*inputs.values()), target)
            loss.backward()
            optimizer.step()
            print(json.dumps({"loss": loss.item(), "ms": (time.perf_counter() - start) * 1e3}), file=file)


def measure(command, log):
    """The losses, the median step time and the peak MiB. GNU time is small, so its child inherits no large peak."""
    done = subprocess.run(["time", "-f", "peak %M", *command, "--log", log], check=True, capture_output=True, text=True)
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    peak = int(re.findall(r"peak (\d+)", done.stderr)[-1]) / 1024
    return [row["loss"] for row in rows], median(row["ms"] for row in rows), peak


def race(args, name, scratch):
    model, inputs, target = make_job(name)
    _, loss_name, optimizer_name = JOBS[name]
    export_model(scratch, model, inputs, do_constant_folding=False)
    np.savez(scratch / "data.npz", target=target.numpy(), **{key: value.numpy() for key, value in inputs.items()})
    step = [scratch / "model.onnx", "--data", scratch / "data.npz", "--device", "host", "--threads", str(args.threads)]
    step += ["--loss", loss_name, "--optimizer", optimizer_name, *OPTIMIZERS[optimizer_name][0]]
    train = [args.tessera, "train", *step, "--steps", str(STEPS), "-o", scratch / "trained.onnx"]
    commands = {
        "PyTorch": [sys.executable, __file__, "--torch", name, "--threads", str(args.threads)],
        "Tessera": train,
        "--recompute": [*train, "--recompute"],
    }
    rounds = [{side: measure(run, scratch / "log") for side, run in commands.items()} for _ in range(args.rounds)]
    want, times, agreed = rounds[0]["PyTorch"][0], {}, True
    for side, flags in zip(commands, [None, [], ["--recompute"]], strict=True):
        losses, times[side], peak = min((results[side] for results in rounds), key=lambda result: result[1])
        agreed &= np.allclose(losses, want, rtol=0, atol=0.03 * abs(want[0] - want[-1]))
        line = f"{name:10} {side:12} {times[side]:7.1f} ms  loss {losses[0]:.4f} to {losses[-1]:.4f}  {peak:5.0f} MiB"
        if flags is not None:
            report = json.loads(subprocess.check_output([args.tessera, "report", *step, *flags, "--json"]))
            line += f", {report['tile_bytes'][0] / 2**20:.1f} working"
        print(line, flush=True)
    return times["PyTorch"] / times["Tessera"], agreed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tessera", default="tessera")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--torch", help=argparse.SUPPRESS)
    parser.add_argument("--log", help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(args.threads)
    if args.torch:
        train_in_torch(args.torch, args.log)
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        speedups, agreed = zip(*(race(args, name, Path(scratch)) for name in JOBS), strict=True)
    print(f"{sum(agreed)} of {len(JOBS)} curves agree; geometric mean speed-up {geometric_mean(speedups):.2f}")
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
