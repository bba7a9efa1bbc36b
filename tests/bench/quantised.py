#!/usr/bin/env python3
"""Quantised models of other architectures, and the accuracy of pretrained ones.

    quantised.py cases FOLDER [NAME ...]     writes cases for race.py and `tessera check`
    quantised.py accuracy FOLDER TESSERA     compares Tessera and ONNX Runtime with the float model

Needs torch, torchvision, onnx and onnxruntime; `accuracy` also huggingface_hub, safetensors, tokenizers and
scikit-image, for its photographs.
"""

import argparse
import logging
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torchvision
from cases import Arrays, write_runtime_case
from make_tool_cases import Calibration
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.shape_inference import quant_pre_process

U8, I8 = QuantType.QUInt8, QuantType.QInt8
# The format, the types of activations and weights, and whether each channel has its own scale. None is dynamic.
RECIPES = {
    "u8": (QuantFormat.QDQ, U8, I8, True),
    "i8": (QuantFormat.QDQ, I8, I8, False),
    "operators": (QuantFormat.QOperator, U8, U8, False),
    "dynamic": None,
}
CASES = [
    "resnet18-i8",
    "resnet18-dynamic",
    "squeezenet1_1-operators",
    "googlenet-u8",
    "mobilenet_v3_large-u8",
    "efficientnet_b0-i8",
    "shufflenet_v2_x1_0-u8",
    "regnet_x_400mf-operators",
]


def export(model: torch.nn.Module, path: Path, axes: dict | None = None) -> None:
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(
        model.eval(), example, path, input_names=["x"], output_names=["y"], dynamic_axes=axes, dynamo=False
    )
    quant_pre_process(path, path, skip_symbolic_shape=True)


def quantise(source: Path, target: Path, recipe: str, feed: Arrays) -> None:
    if not (settings := RECIPES[recipe]):
        quantize_dynamic(source, target, weight_type=U8)
        return
    form, activations, weights, per_channel = settings
    types = {"activation_type": activations, "weight_type": weights}
    quantize_static(source, target, Calibration(feed), form, per_channel=per_channel, **types)


def write_cases(root: Path, names: list[str]) -> None:
    for name in names:
        architecture, recipe = name.split("-")
        folder = root / name
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        options = {"aux_logits": False, "init_weights": False} if architecture == "googlenet" else {}
        model, image = torchvision.models.get_model(architecture, **options), torch.randn(2, 3, 224, 224)
        for layer in model.modules():  # so that activations keep their size through an untrained network
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
                torch.nn.init.uniform_(layer.bias, 0.5, 1.5)
        with torch.no_grad():
            model.train()(image)
        export(model, folder / "float.onnx")
        feed = {"x": image[:1].numpy()}
        quantise(folder / "float.onnx", folder / "model.onnx", recipe, feed)
        (folder / "float.onnx").unlink()
        write_runtime_case(folder, [feed], share=0.25)


def answers(tessera: str, model: Path, feed: Arrays, folder: Path) -> dict[str, np.ndarray]:
    np.savez(folder / "in.npz", **feed)
    command = [tessera, "run", model, "--device", "host", "-i", folder / "in.npz", "-o", folder / "out.npz"]
    subprocess.run([str(word) for word in command], check=True, capture_output=True)
    (ours,) = np.load(folder / "out.npz").values()
    return {"Tessera": ours, "ONNX Runtime": onnxruntime.InferenceSession(model).run(None, feed)[0]}


def cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def photographs(crops: int) -> np.ndarray:
    from skimage import data
    from torchvision.transforms import v2

    normalise = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    prepare = v2.Compose(
        [v2.ToImage(), v2.RandomResizedCrop(224, (0.3, 1)), v2.ToDtype(torch.float32, True), normalise]
    )
    sources = [data.chelsea(), data.coffee(), data.astronaut(), data.rocket(), np.dstack([data.camera()] * 3)]
    return torch.stack([prepare(source) for source in sources * crops]).numpy()


def judge_classifier(tessera: str, folder: Path) -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = torchvision.models.resnet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    export(model, folder / "float.onnx", {"x": {0: "batch"}})
    torch.manual_seed(0)
    calibration, feed = {"x": photographs(2)}, {"x": photographs(20)}
    (truth,) = onnxruntime.InferenceSession(folder / "float.onnx").run(None, feed)
    for recipe in RECIPES:
        quantise(folder / "float.onnx", folder / "model.onnx", recipe, calibration)
        for runtime, logits in answers(tessera, folder / "model.onnx", feed, folder).items():
            agreement = np.mean(logits.argmax(1) == truth.argmax(1))
            print(
                f"resnet18-{recipe:10} {runtime:13} top-1 {agreement:.2f}  cosine {cosines(logits, truth).mean():.5f}"
            )


def judge_embeddings(tessera: str, folder: Path) -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    files = ("tokenizer.json", "onnx/model.onnx", "onnx/model_quantized.onnx")
    vocabulary, source, quantised = (Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", name)) for name in files)
    tokenizer = Tokenizer.from_file(str(vocabulary))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokens = np.array(tokenizer.encode((Path(__file__).parents[2] / "README.md").read_text()).ids[: 16 * 32]).reshape(
        16, 32
    )
    feed = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    truth = onnxruntime.InferenceSession(source).run(None, feed)[0].mean(1)
    quantize_dynamic(source, folder / "model.onnx", per_channel=True)
    for name, model in (("published", quantised), ("full range", folder / "model.onnx")):
        for runtime, states in answers(tessera, model, feed, folder).items():
            print(f"MiniLM, {name:11} {runtime:13} cosine {cosines(states.mean(1), truth).mean():.5f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=("cases", "accuracy"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("rest", nargs="*")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.job == "cases":
        write_cases(args.folder, args.rest or CASES)
    else:
        judge_classifier(args.rest[0], args.folder)
        judge_embeddings(args.rest[0], args.folder)


if __name__ == "__main__":
    main()
