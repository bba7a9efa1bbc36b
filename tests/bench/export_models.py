#!/usr/bin/env python3
"""Export models of kinds that the zoo lacks, as cases: export_models.py OUT_DIR [NAME ...].

Each case has several data sets, of different shapes where the model has open axes. The expected outputs are ONNX
Runtime's. Needs torch, torchvision, transformers, timm and onnxruntime, and downloads three pretrained models.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import timm
import torch
import torchvision.models as vision
import transformers
from cases import run_in_onnxruntime, write_case
from torch import nn
from zoo import FirstOutput, export_model, fit_batch_norms

Inputs = dict[str, torch.Tensor]


@dataclass
class Example:
    model: nn.Module
    data_sets: list[Inputs]  # the first one is traced
    outputs: list[str]
    open_axes: dict[str, dict[int, str]] = field(default_factory=dict)


def pretrained_resnet18() -> Example:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return Example(model, [{"image": torch.randn(1, 3, 224, 224)}], ["logits"])


class Detections(nn.Module):
    """Runs a detector on one image, and gives the named entries of its result."""

    def __init__(self, detector: nn.Module, entries: list[str]) -> None:
        super().__init__()
        self.detector, self.entries = detector, entries

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        found = self.detector([image])[0]
        return tuple(found[entry] for entry in self.entries)


def ssdlite() -> Example:
    model = vision.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=5, detections_per_img=10)
    fit_batch_norms(model, list(torch.rand(8, 3, 320, 320)))
    outputs = ["boxes", "scores", "labels"]
    return Example(Detections(model, outputs), [{"image": torch.rand(3, 320, 320)} for _ in range(2)], outputs)


def mask_rcnn() -> Example:
    backbone = vision.detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d
    )
    fit_batch_norms(backbone, torch.randn(4, 3, 160, 160))
    model = vision.detection.MaskRCNN(
        backbone, num_classes=4, min_size=160, max_size=224, rpn_post_nms_top_n_test=20, box_detections_per_img=5
    )
    images = [{"image": torch.rand(3, *size)} for size in ((160, 200), (130, 120))]
    outputs = ["boxes", "scores", "labels", "masks"]
    return Example(Detections(model, outputs), images, outputs, {"image": {1: "height", 2: "width"}})


def whisper() -> Example:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        "openai/whisper-tiny", attn_implementation="eager"
    )
    model.config.use_cache = False
    data_sets = [
        {
            "input_features": torch.randn(1, 80, 3000) / 2,
            "decoder_input_ids": torch.randint(0, 50000, (1, length)),
            "decoder_attention_mask": torch.ones(1, length, dtype=torch.int64),
        }
        for length in (4, 9)
    ]
    return Example(
        FirstOutput(model, *data_sets[0]),
        data_sets,
        ["logits"],
        {name: {1: "tokens"} for name in ("decoder_input_ids", "decoder_attention_mask")},
    )


def wav2vec2() -> Example:
    config = transformers.Wav2Vec2Config(num_hidden_layers=2, attn_implementation="eager")
    data_sets = [{"input_values": torch.randn(*shape)} for shape in ((1, 16000), (2, 9001))]
    model = FirstOutput(transformers.Wav2Vec2ForCTC(config), "input_values")
    return Example(model, data_sets, ["logits"], {"input_values": {0: "batch", 1: "samples"}})


class CachedDecoder(nn.Module):
    """A language model whose key-value cache is flattened into plain inputs and outputs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2])):
            cache.update(key, value, layer)
        positions = (mask.cumsum(1) - 1)[:, -ids.shape[1] :]
        result = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True)
        return result.logits, *(half for layer in cache.layers for half in (layer.keys, layer.values))


def cached_distilgpt2() -> Example:
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")
    halves = [f"{layer}.{half}" for layer in range(model.config.n_layer) for half in ("key", "value")]

    def step(tokens: int, past: int) -> Inputs:
        inputs = {
            "input_ids": torch.randint(0, 50000, (1, tokens)),
            "attention_mask": torch.ones(1, past + tokens, dtype=torch.int64),
        }
        return inputs | {f"past.{half}": torch.randn(1, 12, past, 64) for half in halves}

    open_axes = {"input_ids": {1: "tokens"}, "attention_mask": {1: "total"}}
    open_axes |= {f"past.{half}": {2: "past"} for half in halves}
    outputs = ["logits", *(f"present.{half}" for half in halves)]
    return Example(CachedDecoder(model), [step(3, 2), step(7, 0), step(1, 17)], outputs, open_axes)


class Tagger(nn.Module):
    """A two-way LSTM over packed sequences of different lengths, then a GRU."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(5000, 128)
        self.lstm = nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(512, 128, batch_first=True)
        self.head = nn.Linear(128, 17)

    def forward(self, words: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        packed = nn.utils.rnn.pack_padded_sequence(self.embedding(words), lengths, batch_first=True)
        features = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]
        features, state = self.gru(features)
        return self.head(features).log_softmax(-1), state


def lstm_tagger() -> Example:
    data_sets = [
        {"words": torch.randint(0, 5000, (len(lengths), lengths[0])), "lengths": torch.tensor(lengths)}
        for lengths in ([12, 7], [40, 33, 2], [1])
    ]
    return Example(
        Tagger(), data_sets, ["tags", "state"], {"words": {0: "batch", 1: "length"}, "lengths": {0: "batch"}}
    )


def deeplab() -> Example:
    model = vision.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    fit_batch_norms(model, torch.randn(8, 3, 160, 160))
    data_sets = [{"x": torch.randn(*shape)} for shape in ((1, 3, 224, 224), (2, 3, 129, 193))]
    return Example(FirstOutput(model, "x"), data_sets, ["classes"], {"x": {0: "batch", 2: "height", 3: "width"}})


MODELS: dict[str, Callable[[], Example]] = {
    "resnet18-pretrained": pretrained_resnet18,
    "ssdlite": ssdlite,
    "mask-rcnn": mask_rcnn,
    "whisper-tiny": whisper,
    "wav2vec2": wav2vec2,
    "distilgpt2-cache": cached_distilgpt2,
    "lstm-tagger": lstm_tagger,
    "deeplab": deeplab,
}


def export(folder: Path, example: Example) -> None:
    model, traced = example.model.eval(), example.data_sets[0]
    export_model(folder, model, traced, output_names=example.outputs, dynamic_axes=example.open_axes)
    feeds = [{name: tensor.numpy() for name, tensor in tensors.items()} for tensors in example.data_sets]
    data_sets = run_in_onnxruntime(folder, feeds)
    # One tolerance serves all the outputs, so the smallest of them sets it.
    scale = min(float(abs(y).max()) for _, outputs in data_sets for y in outputs.values() if y.dtype.kind == "f")
    write_case(folder, data_sets, why="A whole model agrees with ONNX Runtime.", atol=5e-4 * scale)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(MODELS)}")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.names or MODELS:
        torch.manual_seed(0)
        export(arguments.folder / name, MODELS[name]())
        print(name)


if __name__ == "__main__":
    main()
