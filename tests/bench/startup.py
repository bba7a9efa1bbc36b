#!/usr/bin/env python3
"""Time the way from a file to the first answer, beside ONNX Runtime, and measure the peak memory.

Tessera's time is a whole `tessera run MODEL.tsx` process, or with --from-onnx one that compiles the .onnx file too. ONNX
Runtime's is only its session's creation and first run, inside a fresh process that has already imported it and read the
inputs. Both files are in the page cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

MIB = 1 << 20


def time_peer(case: Path, threads: int) -> float:
    import onnx
    import onnxruntime

    tensors = map(onnx.load_tensor, sorted((case / "test_data_set_0").glob("input_*.pb")))
    inputs = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(case / "model.onnx", options)
    session.run(None, inputs)
    return time.perf_counter() - start


def time_process(command: list[str]) -> tuple[float, int]:
    """Seconds, and the peak resident bytes."""
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def race(args: argparse.Namespace, case: Path, scratch: str) -> float:
    model, data, threads = case / "model.onnx", str(case / "test_data_set_0"), ["--threads", str(args.threads)]
    executable = f"{scratch}/model.tsx"
    subprocess.run([args.tessera, "compile", model, "-i", data, "--device", "host", "-o", executable], check=True)
    source = [str(model), "--device", "host"] if args.from_onnx else [executable]
    ours, peaks, theirs = [], [], []
    for index in range(args.rounds):
        seconds, peak = time_process([args.tessera, "run", *source, "-i", data, *threads, "-o", f"{scratch}/{index}/"])
        ours.append(seconds)
        peaks.append(peak)
        theirs.append(float(subprocess.check_output([sys.executable, __file__, case, *threads, "--peer"])))
    share = median(own / peer for peer, own in zip(theirs, ours, strict=True))
    bench = [args.tessera, "bench", executable, "-i", data, *threads, "--json", "--seconds", "0.3"]
    warm = json.loads(subprocess.check_output(bench))["median_ms"]
    print(
        f"{case.name:16.16}{median(ours) * 1e3:12.1f}{warm:10.1f}{median(theirs) * 1e3:16.1f}{share:8.2f}"
        f"{max(peaks) / MIB:10.0f}{model.stat().st_size / MIB:11.0f}{Path(executable).stat().st_size / MIB:10.0f}"
    )
    return share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--tessera", default="build/cmd/tessera")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--from-onnx", action="store_true")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        print(time_peer(args.cases[0], args.threads))
        return
    print(
        f"{'':16}{'tessera ms':>12}{'warm ms':>10}{'onnxruntime ms':>16}{'share':>8}"
        f"{'peak MiB':>10}{'.onnx MiB':>11}{'.tsx MiB':>10}"
    )
    shares = []
    for case in args.cases:
        with tempfile.TemporaryDirectory() as scratch:
            shares.append(race(args, case, scratch))
    print(f"{'geometric mean':54}{geometric_mean(shares):8.2f}")


if __name__ == "__main__":
    main()
