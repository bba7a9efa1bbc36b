#!/usr/bin/env python3
"""Race recurrent layers and loops against ONNX Runtime: recurrent.py warm|lengths|first [NAME ...].

warm times runs of one shape. lengths times requests of which no two are equally long. first times a whole process's
way from the .onnx file to its first answer, and gives its peak memory. Both contestants are driven by the same lines,
each in a process of its own, and their answers are compared.
"""

import argparse
import importlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4, "DynamicQuantizeLSTM": 4}


def make_model(nodes, inputs, outputs, weights):
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def uniform(*shape):
    return (np.random.default_rng(shape).uniform(-1, 1, shape) / np.sqrt(shape[-1])).astype(np.float32)


def layer(op, features, units, directions=1, **attributes):
    from onnx import helper

    columns = GATES[op] * units
    weights = {"w": uniform(directions, columns, features), "r": uniform(directions, columns, units)}
    inputs = ["x", "w", "r", "b"]
    if op == "DynamicQuantizeLSTM":
        inputs += [""] * 4 + ["w_scale", "zero", "r_scale", "zero"]
        attributes["domain"] = "com.microsoft"
        for name, values in list(weights.items()):
            scale = np.abs(values).max() / 127
            weights[name] = np.round(values / scale).astype(np.int8).transpose(0, 2, 1).copy()
            weights[f"{name}_scale"] = np.full(directions, scale, np.float32)
        weights["zero"] = np.zeros(directions, np.int8)
    weights["b"] = uniform(directions, 2 * columns)
    direction = "bidirectional" if directions == 2 else "forward"
    node = helper.make_node(op, inputs, ["y"], hidden_size=units, direction=direction, **attributes)
    return make_model([node], {"x": ["steps", "batch", features]}, ["y"], weights)


def control_flow(text, features):
    from onnx import parser

    nodes = parser.parse_graph(f"model () => () {{ {text} }}").node
    weights = {"r": uniform(features, features), "zero": np.array(0), "yes": np.array(True)}
    return make_model(nodes, {"x": ["steps", "batch", features]}, ["y"], weights)


START = "first = Gather(x, zero) shape = Shape(x) steps = Gather(shape, zero)"
STEP = "recalled = MatMul(state, r) sum = Add(recalled, row) next = Tanh(sum)"
SCAN = f"""{START} last, y = Scan <num_scan_inputs = 1, body = body (float[b, f] state, float[b, f] row)
    => (float[b, f] next, float[b, f] given) {{ {STEP} given = Identity(next) }}> (first, x)"""
LOOP = f"""{START} last, y = Loop <body = body (int64 i, bool go, float[b, f] state)
    => (bool on, float[b, f] next, float[b, f] given) {{ on = Identity(go) row = Gather(x, i) {STEP}
    given = Identity(next) }}> (steps, yes, first)"""
APPEND = f"""{START} empty = SequenceEmpty() last, all = Loop <body = body (int64 i, bool go, float[b, f] state,
    seq(float) items) => (bool on, float[b, f] next, seq(float) more) {{ on = CONDITION row = Gather(x, i) {STEP}
    more = SequenceInsert(items, next) }}> (steps, yes, first, empty)
    y = ConcatFromSequence <axis = 0, new_axis = 1> (all)"""

# Each has its model, and the steps, batch and features of its input.
JOBS = {
    "lstm-16": (lambda: layer("LSTM", 8, 16), 500, 1, 8),
    "voice-step": (lambda: layer("LSTM", 128, 128), 1, 1, 128),
    "voice": (lambda: layer("LSTM", 64, 64), 500, 1, 64),
    "lstm-128": (lambda: layer("LSTM", 128, 128), 500, 1, 128),
    "ocr-48": (lambda: layer("LSTM", 288, 48, 2), 80, 6, 288),
    "ocr-256": (lambda: layer("LSTM", 512, 256, 2), 64, 1, 512),
    "lstm-512": (lambda: layer("LSTM", 512, 512), 100, 1, 512),
    "lstm-1024": (lambda: layer("LSTM", 512, 1024), 50, 1, 512),
    "lstm-512-batch": (lambda: layer("LSTM", 512, 512), 50, 32, 512),
    "gru-16": (lambda: layer("GRU", 8, 16, 2), 500, 1, 8),
    "gru-256": (lambda: layer("GRU", 256, 256, linear_before_reset=1), 200, 1, 256),
    "rnn-128": (lambda: layer("RNN", 64, 128), 200, 4, 64),
    "int8-128": (lambda: layer("DynamicQuantizeLSTM", 128, 128), 500, 1, 128),
    "int8-512": (lambda: layer("DynamicQuantizeLSTM", 512, 512, 2), 100, 1, 512),
    "int8-256-batch": (lambda: layer("DynamicQuantizeLSTM", 256, 256), 50, 16, 256),
    "softsign-64": (lambda: layer("LSTM", 64, 64, activations=["Sigmoid", "Softsign", "Softsign"]), 500, 1, 64),
    "hard-gates-64": (lambda: layer("LSTM", 64, 64, activations=["HardSigmoid", "Tanh", "Tanh"]), 500, 1, 64),
    "scan": (lambda: control_flow(SCAN, 32), 500, 1, 32),
    "loop": (lambda: control_flow(LOOP, 32), 500, 1, 32),
}
LONG_JOBS = {
    "lstm-128": (JOBS["lstm-128"][0], 100_000, 1, 128),
    "voice": (JOBS["voice"][0], 100_000, 1, 64),
    "gru-16": (JOBS["gru-16"][0], 100_000, 1, 8),
    "gru-128": (lambda: layer("GRU", 64, 128, 2), 100_000, 1, 64),
    "gru-128-short": (lambda: layer("GRU", 64, 128, 2), 16_000, 1, 64),
    "int8-128": (JOBS["int8-128"][0], 100_000, 1, 128),
    "scan": (JOBS["scan"][0], 100_000, 1, 32),
    "loop": (JOBS["loop"][0], 100_000, 1, 32),
    "append": (lambda: control_flow(APPEND.replace("CONDITION", "Identity(go)"), 32), 3000, 1, 32),
    "append-while": (lambda: control_flow(APPEND.replace("CONDITION", "Less(i, steps)"), 32), 3000, 1, 32),
}


def serve(args, name, module, folder):
    _, steps, *rest = (LONG_JOBS if args.mode == "first" else JOBS)[name]
    runtime = importlib.import_module(module)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = args.threads
    options.log_severity_level = 3
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2 * steps if args.mode == "lengths" else steps, *rest), np.float32)
    start = time.perf_counter()
    session = runtime.InferenceSession(str(folder / "model.onnx"), options)
    answer = session.run(None, {"x": x})[0]
    times = [time.perf_counter() - start]
    if args.mode == "lengths":
        lengths = rng.permutation(range(steps // 5, 2 * steps))[:40]
        start = time.perf_counter()
        for length in lengths:
            session.run(None, {"x": x[:length]})
        times = [(time.perf_counter() - start) / len(lengths)]
    end = time.perf_counter() + args.seconds
    while args.mode == "warm" and (start := time.perf_counter()) < end:
        session.run(None, {"x": x})
        times.append(time.perf_counter() - start)
    print(json.dumps([median(times) * 1e3, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3]))
    np.save(folder / module, answer[-200:])


def race(args, name, job, folder):
    def measure(module):
        flags = ["--threads", str(args.threads), "--seconds", str(args.seconds), "--serve", module, str(folder)]
        return json.loads(subprocess.check_output([sys.executable, __file__, args.mode, name, *flags]))

    (folder / "model.onnx").write_bytes(job[0]().SerializeToString())
    rounds = np.array([[measure("tessera"), measure("onnxruntime")] for _ in range(args.rounds)])
    got, want = np.load(folder / "tessera.npy"), np.load(folder / "onnxruntime.npy")
    if got.shape != want.shape or not np.abs(got - want).max() <= (2e-2 if "int8" in name else 1e-4):
        sys.exit(f"{name}: the answers differ")
    (ours, our_memory), (theirs, their_memory) = np.median(rounds, axis=0)
    speedup = median(rounds[:, 1, 0] / rounds[:, 0, 0])
    memory = f" {our_memory:.0f} | {their_memory:.0f} |" if args.mode == "first" else ""
    print(f"| {name} | {ours:.3g} | {theirs:.3g} | {speedup:.2f} |{memory}", flush=True)
    return speedup


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["warm", "lengths", "first"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="of warm runs, in each round")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if args.serve:
        serve(args, args.names[0], args.serve[0], Path(args.serve[1]))
        return
    jobs = LONG_JOBS if args.mode == "first" else JOBS
    names = args.names or [name for name in jobs if args.mode != "lengths" or jobs[name][1] > 1]
    memory = " Tessera, MB | ONNX Runtime, MB |" if args.mode == "first" else ""
    print(f"| job | Tessera, ms | ONNX Runtime, ms | speed-up |{memory}")
    with tempfile.TemporaryDirectory() as scratch:
        speedups = [race(args, name, jobs[name], Path(scratch)) for name in names]
    print(f"speed-up: geometric mean {geometric_mean(speedups):.2f}, lowest {min(speedups):.2f}")


if __name__ == "__main__":
    main()
