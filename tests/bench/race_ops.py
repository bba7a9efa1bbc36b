"""Races every op from Python against ONNX Runtime, and names those that lose, differ or reach the reference evaluation.

    race_ops.py TESSERA CASES... [--ops OP...] [--sizes 100000 1000000] [--types float32 ...] [--threads 1] [--all]

The ops are those that `TESSERA ops` lists. CASES are the folder `node` of ONNX's backend tests, and the one that
make_op_cases.py writes. Each op's cases there, one for each mode, are enlarged to each size, as far as ONNX Runtime still
runs them. At the first size they are also retyped, transposed, and given a network's channels. So a new op joins by
itself. An op that only moves data also races a plain copy of its bytes. A time is the least of a few runs, in turns.
It needs the Python package on the path, onnx and onnxruntime.
"""

import argparse
import json
import multiprocessing
import resource
import subprocess
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnxruntime
import tessera
from large_cases import Case, as_feature_map, cases_by_mode, enlargements, find_cases, real_layers, retyped
from onnx import helper

LOSS = 1.25  # times ONNX Runtime's time
COPY_LOSS = 2  # times a copy's
MODES_PER_OP = 4
LONGEST_SECONDS = 0.1  # of ONNX Runtime's first run: an enlargement can make any amount of work
MOST_BYTES = 4 << 30  # or any size of result
MOVES = """CenterCropPad Compress Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Pad Reshape
ReverseSequence Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze""".split()  # noqa: SIM905


@dataclass
class Result:
    op: str
    dtype: str
    ratio: float
    copies: float  # how many plain copies of its bytes a move takes; 0 for other ops
    falls_back: bool
    differs: bool


def session(module, model, threads):
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return module.InferenceSession(model, options)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def runner(module, case, threads):
    made, feed = session(module, case.model(), threads), case.feed()
    return lambda: made.run(None, feed)


def peer_for(case, threads):
    """None if ONNX Runtime refuses the case, whose exceptions have no common class."""
    try:
        peer = runner(onnxruntime, case, threads)
        start = time.process_time()
        peer()
        return peer if time.process_time() - start < LONGEST_SECONDS else None
    except Exception:
        return None


def reaches_reference(program, case):
    if any(x.dtype == object for x in case.inputs.values()):
        return False
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(case.model())
        np.savez(path.with_suffix(".npz"), **case.feed())
        flags = ["--device", "host", "--threads", "1", "--profile", "--json", "--seconds", "0"]
        report = subprocess.check_output([program, "bench", path, "-i", path.with_suffix(".npz"), *flags])
    return any(step["reference"] for step in json.loads(report)["steps"])


def agree(ours, theirs):
    """Floats within a share of the largest, and bytes within one step, which a rounding may decide."""
    if not isinstance(theirs, np.ndarray):
        return len(ours) == len(theirs) and (isinstance(theirs, dict) or all(map(agree, ours, theirs)))
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return False
    if theirs.dtype.kind != "f":
        is_byte = theirs.dtype.kind in "iu" and theirs.itemsize == 1
        return (np.abs(ours.astype(np.int16) - theirs) <= 1 if is_byte else ours == theirs).all()
    share = 1e-2 if theirs.itemsize == 2 else 1e-3
    ours, theirs = (x.ravel()[:: 1 + x.size // 50_001].astype(np.float64) for x in (ours, theirs))
    largest = np.abs(theirs, where=np.isfinite(theirs), out=np.zeros_like(theirs)).max(initial=0)
    return np.allclose(ours, theirs, rtol=0, atol=share * largest, equal_nan=True)


def plain_copy(case, results):
    """Reads and writes as many bytes as the op must: its results, the data that they come from, and its indices.
    It also makes the call that the op is timed through, with a model that moves one byte."""
    indices = sum(x.nbytes for name, x in case.inputs.items() if x.dtype.kind == "i" and "ind" in name)
    source = np.ones(sum(y.nbytes for y in results) + indices // 2, np.uint8)
    identity = Case("call", helper.make_node("Identity", ["x"], ["y"]), {"": 19}, {"x": source[:1]}, {})
    call = runner(tessera, identity, 1)
    return lambda: (call(), source.copy())


def least_times(works):
    times = []
    while len(times) < 3 or (len(times) < 12 and sum(map(sum, times)) < 0.02):
        times.append([seconds(work) for work in works])
    return list(map(min, zip(*times, strict=True)))


def entrants(op, found, a):
    """Yields a case, whether it has the first size, and what runs it in ONNX Runtime."""

    def first_to_run(tries):
        return next(((case, peer) for case in tries if (peer := peer_for(case, a.threads))), None)

    def variants(case, peer):
        types = a.types if case.x.dtype in (np.float32, np.int32) else []
        others = [retyped(case, dtype) for dtype in types if dtype != case.x.dtype]
        others += [replace(case, transposed=True)] if sum(n > 1 for n in case.x.shape[case.x.ndim > 2 :]) > 1 else []
        yield case, True, peer
        yield from ((each, True, peer) for each in others if (peer := peer_for(each, a.threads)))

    for cases in cases_by_mode(op, found)[:MODES_PER_OP]:
        for size in a.sizes:
            if entrant := first_to_run(large for case in cases for large in enlargements(case, size)):
                yield from variants(*entrant) if size == a.sizes[0] else [(entrant[0], False, entrant[1])]
        if entrant := first_to_run(as_feature_map(case, a.sizes[0]) for case in cases if case.x.ndim == 4):
            yield from variants(*entrant)
    for case in real_layers(op):
        if entrant := first_to_run([case]):
            yield from variants(*entrant)


def race(op, found, a):
    results = []
    for case, is_small, peer in entrants(op, found, a):
        x = case.x
        if a.only_types and x.dtype.name not in a.types:
            continue
        shape = "x".join(map(str, x.shape)) + " transposed" * case.transposed
        label = f"{op.split('::')[-1]:22} {case.name[:32]:32} {x.dtype.name:8} {shape:26}"
        try:
            ours, expected = runner(tessera, case, a.threads), peer()
            differs = not agree(ours(), expected) and agree(peer(), expected)  # or else the op is random
        except tessera.Error as error:
            print(label, "refused:", error, flush=True)
            continue
        taken, theirs, *copy = least_times([ours, peer, *([plain_copy(case, expected)] if op in MOVES else [])])
        falls_back = is_small and x.size <= 10 * a.sizes[0] and reaches_reference(a.tessera, case)
        result = Result(op, x.dtype.name, taken / theirs, taken / copy[0] if copy else 0, falls_back, differs)
        results.append(result)
        remarks = [f"{result.copies:.1f} copies"] * bool(copy) + ["reference"] * falls_back + ["differs"] * differs
        if a.all or falls_back or differs or result.ratio > LOSS or result.copies > COPY_LOSS:
            print(label, f"{taken * 1e6:7.0f} us {result.ratio:6.2f}x", *remarks, flush=True)
        if a.keep:
            path = a.keep / f"{case.node.op_type}-{case.name}-{x.dtype.name}-{shape.replace(' ', '-')}.onnx"
            path.write_bytes(case.model())
            np.savez(path.with_suffix(".npz"), **case.feed())
    return results


def summarise(dtype, results):
    def worst(measure, limit):
        over = {r.op: measure(r) for r in sorted(results, key=measure) if measure(r) > limit}
        return [f"{op} {over[op]:.1f}" for op in sorted(over, key=over.get, reverse=True)]

    mean = geometric_mean(r.ratio for r in results)
    print(f"\n{dtype}: {len(results)} races of {len({r.op for r in results})} ops, {mean:.2f} of ONNX Runtime's time")
    for what, ops in {
        "lose": worst(lambda r: r.ratio, LOSS),
        f"take over {COPY_LOSS} copies": worst(lambda r: r.copies, COPY_LOSS),
        "reach the reference evaluation": sorted({r.op for r in results if r.falls_back}),
        "differ": sorted({r.op for r in results if r.differs}),
    }.items():
        print(f"  {len(ops)} {what}:", ", ".join(ops))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tessera")
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--ops", nargs="+")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--types", nargs="+")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--all", action="store_true", help="print the races that are won too")
    parser.add_argument("--keep", type=Path, help="write each model and its inputs to this folder, for profiling")
    a = parser.parse_args()
    a.only_types, a.types = bool(a.types), a.types or ["float32", "float64", "float16", "int32", "int64", "uint8"]
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    onnxruntime.set_default_logger_severity(4)
    table = [line.split()[0] for line in subprocess.check_output([a.tessera, "ops"], text=True).splitlines()[1:]]
    found, by_type, missing = find_cases(a.cases), defaultdict(list), []
    for op in a.ops or table:
        # A process for each op, since ONNX Runtime does not check all the shapes that an enlargement may get wrong.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            try:
                results = pool.submit(race, op, found[op], a).result()
            except BrokenProcessPool:
                print(op, "ended its process", flush=True)
                results = []
        missing += [] if results else [op]
        for result in results:
            by_type[result.dtype].append(result)
    for dtype, results in by_type.items():
        summarise(dtype, results)
    print(f"\n{len(missing)} ops have no case that could be enlarged and that ONNX Runtime runs:", ", ".join(missing))


if __name__ == "__main__":
    main()
