#!/usr/bin/env python3
"""Measure throughput when there are more threads than cores, as a share of that with one thread a worker.

Several workers run one model at once, each with as many threads as --threads says: as sessions in this process, and as
processes. Run it with PYTHONPATH=build/python.
"""

import argparse
import multiprocessing
import os
import threading
import time
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import numpy as np
import tessera
from cases import read_inputs


def work(data: Path, args: argparse.Namespace, barrier: Barrier, results: Any) -> None:
    """Gives the runs a second, by round and by number of threads."""
    sessions = [tessera.InferenceSession(data.parent / "model.onnx", threads=n) for n in [1, *args.threads]]
    inputs = read_inputs(data)

    def rate(session: tessera.InferenceSession) -> float:
        barrier.wait(timeout=600)
        runs, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < args.seconds:
            session.run(None, inputs)
            runs += 1
        return runs / elapsed

    for session in sessions:
        session.run(None, inputs)
    results.put([[rate(session) for session in sessions] for _ in range(args.rounds)])


def shares(kind: Any, workers: int, data: Path, args: argparse.Namespace) -> Any:
    barrier = multiprocessing.Barrier(workers)
    results: Any = multiprocessing.Queue()
    started = [kind(target=work, args=(data, args, barrier, results)) for _ in range(workers)]
    for worker in started:
        worker.start()
    for worker in started:
        worker.join()
    rates = np.sum([results.get(timeout=1) for _ in started], axis=0)
    return np.median(rates[:, 1:] / rates[:, :1], axis=0)


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--workers", type=int, nargs="+", default=[cores, 2 * cores])
    parser.add_argument("--threads", type=int, nargs="+", default=[cores, 8 * cores])
    parser.add_argument("--kinds", nargs="+", choices=["sessions", "processes"], default=["sessions", "processes"])
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print("| model | workers |", *(f"{threads} threads each |" for threads in args.threads))
    print("| --- " * (2 + len(args.threads)) + "|")
    for case in args.cases:
        for name in args.kinds:
            kind = threading.Thread if name == "sessions" else multiprocessing.Process
            for workers in args.workers:
                row = shares(kind, workers, case / "test_data_set_0", args)
                print(f"| {case.name} | {workers} {name} |", *(f"{share:.2f} |" for share in row), flush=True)


if __name__ == "__main__":
    main()
