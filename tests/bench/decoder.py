#!/usr/bin/env python3
"""Race the generation of consecutive tokens with a key-value cache, in which every step has a new shape.

The model is distilgpt2-cache from export_models.py. Each contestant runs in a fresh process. Loading the model is not
timed, and all that follows is, the first pass included. Tessera is driven through its C library.
"""

import argparse
import ctypes
import json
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
        copy = np.empty(array.dims[: array.rank], np.float32)
        ctypes.memmove(copy.ctypes.data, array.data, copy.nbytes)
        return copy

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
        run = (
            load_tessera(args.library, args.model, args.threads)
            if ours
            else peers.load(args.contestant, args.model, args.threads)
        )
        start = time.perf_counter()
        tokens = generate(run, args.tokens)
        print(json.dumps([time.perf_counter() - start, tokens]))
        return

    names = ("tessera", *peers.PEERS)
    rounds = []
    for _ in range(args.rounds):
        results = [
            json.loads(subprocess.check_output([sys.executable, *sys.argv, "--contestant", name])) for name in names
        ]
        if results[0][1] != results[1][1]:
            sys.exit("Tessera and ONNX Runtime chose different tokens")
        rounds.append([seconds for seconds, _ in results])
    times = ", ".join(
        f"{name} {median(column):.2f} s" for name, column in zip(names, zip(*rounds, strict=True), strict=True)
    )
    print(f"{times}; speed-up {median(min(theirs) / ours for ours, *theirs in rounds):.2f}")


if __name__ == "__main__":
    main()
