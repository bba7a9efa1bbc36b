#!/usr/bin/env python3
"""Profile many models together, to find the largest general loss: profile_models.py CASE...

The first table gives each model's time beside the machine's limit, which is its FLOPs at the measured peak, and where the
time goes. In the second, each model counts alike: a codelet's share is the mean of its shares.
"""

import argparse
import json
import subprocess
from collections import Counter
from pathlib import Path

from race import print_row

KINDS = {
    "products": ("gemm", "direct_conv", "winograd", "attention", "dots", "recurrence", "gemv"),
    "depthwise": ("depthwise",),
    "elementwise": ("chain", "map"),
    "copies": ("copy", "gather", "pack"),
}


def kind_of(step):
    return next((kind for kind, words in KINDS.items() if any(word in step["codelet"] for word in words)), "other")


def profile(tessera, case, threads):
    command = [tessera, "bench", case / "model.onnx", "-i", case / "test_data_set_0", "--threads", str(threads)]
    return json.loads(subprocess.check_output([*command, "--device", "host", "--profile", "--json"]))


def total(steps, key):
    return sum(step[key] for step in steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--tessera", default="build/cmd/tessera")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    kinds, shares = [*KINDS, "other"], Counter()
    print_row("model", "ms", "limit, ms", "products' share of the peak", *kinds)
    print_row(*["---"] * (4 + len(kinds)))
    for case in args.cases:
        result = profile(args.tessera, case, args.threads)
        steps, flops_a_ms = result["steps"], result["peak_gflops"] * 1e6
        ms, limit = total(steps, "ms"), total(steps, "flops") / flops_a_ms
        by_kind = {kind: [step for step in steps if kind_of(step) == kind] for kind in kinds}
        rate = total(by_kind["products"], "flops") / (total(by_kind["products"], "ms") or 1) / flops_a_ms
        cells = [f"{total(own, 'ms') / ms:.0%}" for own in by_kind.values()]
        print_row(case.name, f"{ms:.3g}", f"{limit:.3g}", f"{rate:.0%}", *cells)
        for step in steps:
            shares[step["codelet"]] += step["ms"] / ms / len(args.cases)
    print()
    print_row("codelet", "share of the time")
    print_row("---", "---")
    for codelet, share in shares.most_common():
        if share >= 0.001:
            print_row(codelet, f"{share:.1%}")


if __name__ == "__main__":
    main()
