#!/usr/bin/env python3
"""Race the generation of consecutive tokens with a key-value cache, in which every step has a new shape.

The model is distilgpt2-cache from export_models.py. Each contestant runs in a fresh process. Loading the model is
timed apart from all that follows, which includes the first pass. Tessera is driven through its C library.
"""

import argparse
import ctypes
import json
import math
import subprocess
import sys
import time
from statistics import median

import numpy as np
import peers

PROMPT = [464, 3290, 318]
HALVES = [f"past.{layer}.{half}" for layer in range(6) for half in ("key", "value")]


class Array(ctypes.Structure):
    _fields_ = [
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("dims", ctypes.c_int64 * 10),
        ("data", ctypes.c_void_p),
    ]


def load_tessera(path, model, threads):
    library = ctypes.CDLL(path)
    library.tessera_options_new.restype = library.tessera_open.restype = ctypes.c_void_p
    library.tessera_run.restype, library.tessera_result.restype = ctypes.c_bool, Array
    library.tessera_error.restype = ctypes.c_char_p
    options = ctypes.c_void_p(library.tessera_options_new())
    library.tessera_options_set(options, b"device", b"host")
    library.tessera_options_set(options, b"threads", str(threads).encode())
    session = ctypes.c_void_p(library.tessera_open(model.encode(), options))

    def result(index):
        array = library.tessera_result(session, index)
        shape = array.dims[: array.rank]
        # A view of the result, which may be an input of the next run.
        return np.frombuffer((ctypes.c_float * math.prod(shape)).from_address(array.data), np.float32).reshape(shape)

    def run(inputs):
        for name, value in inputs.items():
            array = Array(7 if value.dtype == np.int64 else 1, value.ndim, value.shape, value.ctypes.data)
            library.tessera_bind_input(session, name.encode(), ctypes.byref(array))
        if not library.tessera_run(session):
            sys.exit(library.tessera_error().decode())
        return [result(index) for index in range(library.tessera_output_count(session))]

    return run


def generate(run, count):
    tokens, new = list(PROMPT), PROMPT
    past = [np.zeros((1, 12, 0, 64), np.float32)] * len(HALVES)
    for _ in range(count):
        inputs = {"input_ids": np.array([new]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
        logits, *past = run(inputs | dict(zip(HALVES, past, strict=True)))
        new = [int(logits[0, -1].argmax())]
        tokens += new
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--library", default="build/packaging/libtessera.so")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--contestant", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.contestant:
        ours = args.contestant == "tessera"
        opened = time.perf_counter()
        run = (
            load_tessera(args.library, args.model, args.threads)
            if ours
            else peers.load(args.contestant, args.model, args.threads)
        )
        start = time.perf_counter()
        tokens = generate(run, args.tokens)
        print(json.dumps([time.perf_counter() - start, time.perf_counter() - opened, tokens]))
        return

    names = ("tessera", *peers.PEERS)
    rounds = []
    for _ in range(args.rounds):
        results = [
            json.loads(subprocess.check_output([sys.executable, *sys.argv, "--contestant", name])) for name in names
        ]
        if results[0][2] != results[1][2]:
            sys.exit("Tessera and ONNX Runtime chose different tokens")
        rounds.append(results)
    for figure, title in enumerate(("generating", "loading and generating")):
        seconds = [[result[figure] for result in results] for results in rounds]
        columns = zip(names, zip(*seconds, strict=True), strict=True)
        times = ", ".join(f"{name} {median(column):.2f} s" for name, column in columns)
        print(f"{title}: {times}; speed-up {median(min(theirs) / ours for ours, *theirs in seconds):.2f}")


if __name__ == "__main__":
    main()
