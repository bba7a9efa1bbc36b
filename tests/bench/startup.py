#!/usr/bin/env python3
"""Time the way from a file to the first answer, beside ONNX Runtime, and measure the peak memory.

Tessera's time is a whole `tessera run MODEL.tsx` process, or with --from-onnx one that compiles the .onnx file too. ONNX
Runtime's is only its session's creation and first run, inside a fresh process that has already imported it and read the
inputs. Both files are in the page cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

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


def race(args: argparse.Namespace, case: Path, scratch: str) -> None:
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
    ratio = median(peer / own for peer, own in zip(theirs, ours, strict=True))
    print(
        f"{case.name:16}{median(ours) * 1e3:12.1f}{median(theirs) * 1e3:16.1f}{ratio:8.1f}"
        f"{max(peaks) / MIB:10.0f}{model.stat().st_size / MIB:11.0f}{Path(executable).stat().st_size / MIB:10.0f}"
    )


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
        f"{'':16}{'tessera ms':>12}{'onnxruntime ms':>16}{'ratio':>8}{'peak MiB':>10}{'.onnx MiB':>11}{'.tsx MiB':>10}"
    )
    for case in args.cases:
        with tempfile.TemporaryDirectory() as scratch:
            race(args, case, scratch)


if __name__ == "__main__":
    main()
