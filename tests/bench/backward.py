#!/usr/bin/env python3
"""Time the outputs and the gradients of all of a model's weights, against ONNX Runtime's forward run alone."""

import argparse
from pathlib import Path
from statistics import median

import onnx
from peers import peer_ms, tessera_ms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("--tessera", default="build/cmd/tessera")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    model, data = args.case / "model.onnx", args.case / "test_data_set_0"
    weights = [
        tensor.name for tensor in onnx.load(model).graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT
    ]
    flags = ["--device", "host", "--grad", ",".join(weights)]
    rounds = [
        (tessera_ms(args.tessera, model, data, args.threads, *flags), peer_ms("onnxruntime", data, args.threads))
        for _ in range(args.rounds)
    ]
    ours, theirs = (median(column) for column in zip(*rounds, strict=True))
    print(f"{len(weights)} weights: {ours:.1f} ms forward and backward, {theirs:.1f} ms for ONNX Runtime forward")
    print(f"ratio {median(own / peer for own, peer in rounds):.2f}")


if __name__ == "__main__":
    main()
