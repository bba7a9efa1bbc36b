#!/usr/bin/env python3
"""Run RegexFullMatch with random patterns, valid or not, and compare with ONNX Runtime, which has RE2 itself."""

from __future__ import annotations

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

PIECES = r"""a a b k K - _ 1 . . é λ ^ $ | | * + ? *? {2} {0} {1,} {0,2} {,2} {2,1} { ] \d \W \s \S \w \b \B \A \z \v \n
\. \x61 \x{3bb} \141 \1 \Z \h \pL \PL \p{Lu} \p{^Greek} \Qa.\E (?i) (?m) (?s) (?-i) (?=a) ) ["""
MEMBERS = r"""a k - - . ^ ] é a-k \w \W \d \s \v \n \b \pN \P{Ll} [:alpha:] [:^upper:] [:space:] [:punct:] [:word:]
[:odd:] [ \]"""
ALPHABET = "abkK\u212a-_1. éÉλΛ\n\r\v\u2028\u0663]{"
TEXTS = [
    "".join(text)
    for letters, length in [(ALPHABET, 0), (ALPHABET, 1), (ALPHABET, 2), ("ab\n", 3), ("ab", 4)]
    for text in itertools.product(letters, repeat=length)
]


def random_pattern(depth: int = 0) -> str:
    pieces = []
    for draw in (random.random() for _ in range(random.randint(1, 3))):
        if draw < 0.25:
            pieces.append(
                random.choice(["[", "[", "[^"]) + "".join(random.choices(MEMBERS.split(), k=random.randint(1, 3))) + "]"
            )
        elif draw < 0.5 and depth < 2:
            opening = random.choice(["(", "(?:", "(?i:", "(?ms:", f"(?P<g{random.getrandbits(30)}>"])
            pieces.append(opening + random_pattern(depth + 1) + ")")
        else:
            pieces.append(random.choice(PIECES.split()))
        pieces.append(random.choice(["", "", "", "*", "?", "{0,2}", "|"]))
    return "".join(pieces)


def judge(tessera: str, folder: Path, pattern: str) -> str:
    texts = numpy_helper.from_array(np.array(TEXTS, object), "x")
    result = helper.make_tensor_value_info("y", onnx.TensorProto.BOOL, [len(TEXTS)])
    graph = helper.make_graph(
        [helper.make_node("RegexFullMatch", ["x"], ["y"], pattern=pattern)], "g", [], [result], [texts]
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), folder / "m.onnx")
    command = [tessera, "run", f"{folder}/m.onnx", "-o", f"{folder}/y.npy", "--device", "host"]
    status = subprocess.run(command, capture_output=True, timeout=20, check=False).returncode
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        want = onnxruntime.InferenceSession(folder / "m.onnx", options).run(None, {})[0]
    except Exception:
        return "refused by both" if status == 1 else "wrong"
    return "passed" if status == 0 and np.array_equal(np.load(folder / "y.npy"), want) else "wrong"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tessera", default="tessera")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    random.seed(args.seed)
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for pattern in (random_pattern() for _ in range(args.count)):
            verdict = judge(args.tessera, Path(folder), pattern)
            counts[verdict] += 1
            if verdict == "wrong":
                print(verdict, pattern)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
