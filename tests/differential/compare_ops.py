#!/usr/bin/env python3
"""Run random nodes of every version of the core ops, and compare with ONNX Runtime and ONNX's reference evaluator.

The two differ from each other here and there, so a result passes if it agrees with either. With --hostile each node
is damaged first, and passes if it runs or is refused in good time. Needs numpy, onnx and onnxruntime.
"""

from __future__ import annotations

import argparse
import contextlib
import random
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from random_nodes import MAKERS, Node, pick, shape, tensor

LAST_OPSET = 27
EXTREMES = [0, -1, -2, 1, 7, 2**31, -(2**31) - 1, 2**40, 2**63 - 1, -(2**63)]


def versions_of(op: str) -> list[int]:
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if s.name == op and not s.domain]
    return sorted(s.since_version for s in schemas if s.since_version <= LAST_OPSET)


def damaged(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype == np.int64 and value.size and random.random() < 0.7:
            value = value.copy()
            value.flat[random.randrange(value.size)] = pick(EXTREMES)
            return value
        return pick([tensor(shape(0, 5), value.dtype), tensor([*value.shape[:-1], 0], value.dtype), value.astype("i4")])
    if isinstance(value, list):
        return pick([value[1:] or value, value * 6, *[[*value[:-1], damaged(value[-1])]] * 3])
    if isinstance(value, float):
        return pick([0.0, -1.0, 1e30, 1e-30, float("inf"), float("nan")])
    return pick(EXTREMES) if isinstance(value, int) else pick(["", "i->,...", 3])


def damage(node: Node) -> None:
    for _ in range(pick([1, 1, 2])):
        if node.attributes and random.random() < 0.5:
            name = pick(sorted(node.attributes))
            node.attributes[name] = damaged(node.attributes[name])
        else:
            index = random.randrange(len(node.inputs))
            node.inputs[index] = None if node.inputs[index] is None else damaged(node.inputs[index])


def as_model(op: str, version: int, node: Node) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """Inputs after the first are weights half of the time, since those take other paths through the compiler."""
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(node.inputs) if x is not None}
    feeds = {name: x for name, x in arrays.items() if name == "x0" or random.random() < 0.5}
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(node.inputs)]
    while names and not names[-1]:
        names.pop()
    outputs = [f"y{i}" for i in range(node.outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, **node.attributes)],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in feeds],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", version)], ir_version=10), feeds


def peer_results(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> dict[str, list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    results: dict[str, Any] = {}
    with contextlib.suppress(Exception):
        results["ONNX Runtime"] = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    with contextlib.suppress(Exception):
        results["reference"] = ReferenceEvaluator(model).run(None, feeds)
    return {peer: [np.asarray(y) for y in outputs] for peer, outputs in results.items()}


def agree(got: np.ndarray, want: np.ndarray) -> bool:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if got.dtype.kind != "f":
        return bool((got == want).all())
    tolerance = 1e-2 if got.dtype == np.float16 else 1e-4
    return np.allclose(got, want, tolerance, tolerance, equal_nan=True)


def judge(
    args: argparse.Namespace, folder: Path, model: onnx.ModelProto, feeds: dict[str, np.ndarray]
) -> tuple[str, str]:
    onnx.save(model, folder / "model.onnx")
    for index, (name, x) in enumerate(feeds.items()):
        onnx.save_tensor(numpy_helper.from_array(x, name), folder / f"input_{index}.pb")
    command = [
        args.tessera,
        "run",
        folder / "model.onnx",
        "-i",
        folder,
        "-o",
        folder / "y.npz",
        "--device",
        args.device,
    ]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20, check=False)
    except subprocess.TimeoutExpired:
        return "crashed", "no answer in time"
    if done.returncode not in (0, 1) or "Sanitizer" in done.stderr or "runtime error" in done.stderr:
        return "crashed", f"status {done.returncode}: {done.stderr}"
    if args.hostile:
        return "passed", ""
    peers = peer_results(model, feeds)
    if not peers:
        return "unjudged", done.stderr
    if done.returncode:
        return "refused", done.stderr
    with np.load(folder / "y.npz") as archive:
        got = [archive[output.name] for output in model.graph.output]
    differing = [peer for peer, want in peers.items() if not all(map(agree, got, want))]
    if len(differing) == len(peers):
        return "wrong", "differs from " + " and ".join(differing)
    return ("disputed", f"differs from {differing[0]}") if differing else ("passed", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=sorted(MAKERS))
    parser.add_argument("--tessera", default="tessera")
    parser.add_argument("--device", default="host")
    parser.add_argument("--count", type=int, default=5, help="nodes for each version of each op")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hostile", action="store_true")
    parser.add_argument("--show", nargs="*", default=["wrong", "refused", "crashed"], help="the verdicts to print")
    parser.add_argument("--keep", type=Path, help="a folder for the models that are printed")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)

    counts: Counter[str] = Counter()
    trials = [(op, v, n) for op in args.ops for v in versions_of(op) for n in range(args.count)]
    for op, version, number in trials:
        name = f"{op}-{version}-{number}"
        random.seed(f"{name} {args.seed}")
        node, known = MAKERS[op](op, version), onnx.defs.get_schema(op, version).attributes
        node.attributes = {key: value for key, value in node.attributes.items() if key in known}
        if args.hostile:
            damage(node)
        with tempfile.TemporaryDirectory() as folder:
            verdict, detail = judge(args, Path(folder), *as_model(op, version, node))
            counts[verdict] += 1
            if verdict in args.show:
                operands = [x if x is None else f"{x.dtype}{list(x.shape)}" for x in node.inputs]
                print(verdict, name, *operands, node.attributes, " ".join(detail.replace(folder, "").split())[:200])
                if args.keep:
                    shutil.copytree(folder, args.keep / name, dirs_exist_ok=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return 1 if counts.keys() & {"wrong", "refused", "crashed"} else 0


if __name__ == "__main__":
    sys.exit(main())
