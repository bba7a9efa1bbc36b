#!/usr/bin/env python3
"""Train a small CNN on Fashion-MNIST with `tessera train`, then score the file that it writes in ONNX Runtime.

It needs: apt install dataset-fashion-mnist; pip install numpy onnx onnxruntime
"""

import argparse
import gzip
import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

DATASET = Path("/usr/share/datasets/fashion-mnist")
NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
fashion (uint8[batch, 1, 28, 28] image) => (float[batch, 10] scores) {
    pixels = Cast <to = 1> (image)
    white = Constant <value_float = 255.0> ()
    x = Div (pixels, white)
    conv1 = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
    pool1 = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (conv1)
    relu1 = Relu (pool1)
    conv2 = Conv <pads = [1, 1, 1, 1]> (relu1, w2, b2)
    pool2 = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (conv2)
    relu2 = Relu (pool2)
    flat = Flatten (relu2)
    hidden = Gemm <transB = 1> (flat, w3, b3)
    relu3 = Relu (hidden)
    scores = Gemm <transB = 1> (relu3, w4, b4)
}
"""
WEIGHTS = [(16, 1, 3, 3), (32, 16, 3, 3), (128, 32 * 7 * 7), (10, 128)]


def write_model(path: Path) -> None:
    model = parser.parse_model(NETWORK)
    random = np.random.default_rng(0)
    for layer, shape in enumerate(WEIGHTS, 1):
        weight = random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, f"w{layer}"))
        model.graph.initializer.append(numpy_helper.from_array(np.zeros(shape[0], np.float32), f"b{layer}"))
    onnx.save(model, path)


def write_data(part: str, path: Path) -> None:
    images = gzip.decompress((DATASET / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((DATASET / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    np.savez(
        path,
        image=np.frombuffer(images, np.uint8, offset=16).reshape(-1, 1, 28, 28),
        target=np.frombuffer(labels, np.uint8, offset=8).astype(np.int64),
    )


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--tessera", default="tessera")
    arguments.add_argument("--folder", type=Path, default=Path("fashion"), help="where the files go")
    args = arguments.parse_args()
    folder = args.folder
    folder.mkdir(exist_ok=True)
    write_model(folder / "cnn.onnx")
    write_data("train", folder / "train.npz")
    write_data("t10k", folder / "test.npz")

    command = [args.tessera, "train", folder / "cnn.onnx", "-o", folder / "trained.onnx", "--device", "host"]
    command += ["--data", folder / "train.npz", "--validate", folder / "test.npz", "--log", folder / "log.jsonl"]
    command += ["--loss", "cross-entropy", "--batch", "100", "--epochs", "4", "--lr", "3e-3", "--schedule", "cosine"]
    subprocess.run(command, check=True)

    onnx.checker.check_model(folder / "trained.onnx", full_check=True)
    test = np.load(folder / "test.npz")
    session = onnxruntime.InferenceSession(folder / "trained.onnx")
    scores = np.concatenate([session.run(None, {"image": images})[0] for images in np.split(test["image"], 100)])
    ours = json.loads((folder / "log.jsonl").read_text().splitlines()[-1])["validation_accuracy"]
    print(f"test accuracy: {ours:.2%} in Tessera, {np.mean(scores.argmax(1) == test['target']):.2%} in ONNX Runtime")


if __name__ == "__main__":
    main()
