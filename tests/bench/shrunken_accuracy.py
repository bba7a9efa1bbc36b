#!/usr/bin/env python3
"""How far shrinking moves the answers of two pretrained models: shrunken_accuracy.py TESSERA FOLDER.

Each is shrunk by ONNX Runtime's tools, and both runtimes run that file; then by --weights. Every answer is compared
with ONNX Runtime's for the float32 model. The pictures are random crops of scikit-image's sample photographs, and the
sentences are from Python's own manual. Needs torch, torchvision, transformers, scikit-image and onnxruntime.
"""

from __future__ import annotations

import argparse
import logging
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

Inputs = dict[str, np.ndarray]
Shrinker = Callable[[Path, Path], None]
Score = Callable[[np.ndarray, np.ndarray], str]

EMBEDDER = "Xenova/all-MiniLM-L6-v2"
PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
CALIBRATION_PICTURES = 16
FLAGS = ("fp16", "bf16", "int8", "int4")


def to_float16(source: Path, target: Path) -> None:
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def to_four_bits(accuracy_level: int) -> Shrinker:
    def shrink(source: Path, target: Path) -> None:
        model = onnx.load(source)
        quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=accuracy_level)
        quantizer.process()
        onnx.save(quantizer.model.model, target)

    return shrink


def to_dynamic_bytes(source: Path, target: Path) -> None:
    quantization.quantize_dynamic(source, target, per_channel=True)


def to_static_bytes(source: Path, target: Path) -> None:
    class Calibration(quantization.CalibrationDataReader):
        batches = iter([pictures(CALIBRATION_PICTURES, seed=1)])

        def get_next(self) -> Inputs | None:
            return next(self.batches, None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(source, target, Calibration(), per_channel=True, activation_type=unsigned)


def pictures(count: int, seed: int) -> Inputs:
    import skimage.data
    from PIL import Image

    random, crops = np.random.default_rng(seed), []
    photographs = [Image.fromarray(getattr(skimage.data, name)()) for name in PHOTOGRAPHS]
    for number in range(count):
        photograph = photographs[number % len(photographs)]
        side = int(min(photograph.size) * random.uniform(0.4, 1))
        left, top = (int(random.integers(size - side + 1)) for size in photograph.size)
        crops.append(np.asarray(photograph.resize((224, 224), box=(left, top, left + side, top + side))))
    normalised = (np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"image": normalised.transpose(0, 3, 1, 2).astype(np.float32, order="C")}


def sentences(count: int) -> Inputs:
    from tokenizers import Tokenizer

    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"[A-Z][a-z ,]{50,140}\.", text)))
    tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDER, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(found[:: len(found) // count][:count])
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(one, field) for one in encoded]) for name, field in fields.items()}


def export_classifier(path: Path) -> None:
    import torch
    import torchvision
    from safetensors.torch import load_file

    model = torchvision.models.resnet18().eval()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    example, axes = (torch.zeros(1, 3, 224, 224),), {"image": {0: "batch"}}
    torch.onnx.export(model, example, path, input_names=["image"], dynamic_axes=axes, dynamo=False)


def top_1_agreement(got: np.ndarray, want: np.ndarray) -> str:
    return f"{np.mean(got.argmax(-1) == want.argmax(-1)):.1%}"


def cosine_similarity(mask: np.ndarray) -> Score:
    """Of embeddings, which are the means of the tokens' states: the mean over the sentences, and the least."""

    def score(got: np.ndarray, want: np.ndarray) -> str:
        a, b = ((states.astype(np.float64) * mask[..., None]).sum(1) for states in (got, want))
        cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        return f"{cosines.mean():.5f} ({cosines.min():.5f})"

    return score


def compare(
    args: argparse.Namespace, model: Path, name: str, inputs: Inputs, score: Score, files: dict[str, Shrinker]
) -> None:
    given, answers = args.folder / "inputs.npz", args.folder / "outputs.npz"
    np.savez(given, **inputs)

    def theirs(path: Path) -> np.ndarray:
        return np.asarray(onnxruntime.InferenceSession(path).run(None, inputs)[0])

    def ours(path: Path, *flags: str) -> np.ndarray:
        subprocess.run([args.tessera, "run", path, "-i", given, "--device", "host", "-o", answers, *flags], check=True)
        return np.asarray(next(iter(np.load(answers).values())))

    want = theirs(model)
    print(f"{name:44}{'Tessera':>20}{'ONNX Runtime':>20}")
    for label, shrink in files.items():
        path = args.folder / f"{name}-{label}.onnx"
        if not path.exists():
            shrink(model, path)
        print(f"  {label:42}{score(ours(path), want):>20}{score(theirs(path), want):>20}", flush=True)
    for flags in args.flags:
        print(f"  {flags:42}{score(ours(model, *flags.split()), want):>20}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tessera")
    parser.add_argument("folder", type=Path, help="where the models are written, once")
    parser.add_argument("--count", type=int, default=100, help="of pictures, and of sentences")
    parser.add_argument("--flags", nargs="*", default=[f"--weights {width}" for width in FLAGS])
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)

    embedder, tokens = Path(hf_hub_download(EMBEDDER, "onnx/model.onnx")), sentences(args.count)
    files = {"fp16": to_float16, "int8": to_dynamic_bytes, "int4": to_four_bits(0), "int4-level-4": to_four_bits(4)}
    compare(args, embedder, "minilm", tokens, cosine_similarity(tokens["attention_mask"]), files)

    classifier = args.folder / "resnet18.onnx"
    if not classifier.exists():
        export_classifier(classifier)
    files = {"fp16": to_float16, "int8": to_static_bytes}
    compare(args, classifier, "resnet18", pictures(args.count, seed=0), top_1_agreement, files)


if __name__ == "__main__":
    main()
