#!/usr/bin/env python3
"""Download a pretrained ImageNet classifier, and write it as resnet18.onnx with its classes in labels.txt.

The weights are timm/resnet18.a1_in1k on Hugging Face (47 MB). The graph is built here, so PyTorch is not needed:
pip install onnx safetensors huggingface_hub
"""

import json
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
nodes: list[onnx.NodeProto] = []


def op(kind: str, name: str, *inputs: str, **attributes: Any) -> str:
    nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
    return name


def conv_norm(x: str, conv: str, norm: str, stride: int) -> str:
    pad = weights[f"{conv}.weight"].shape[-1] // 2
    x = op("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
    statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
    return op("BatchNormalization", norm, x, *statistics)


def block(x: str, name: str, stride: int) -> str:
    y = op("Relu", f"{name}.act1", conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
    y = conv_norm(y, f"{name}.conv2", f"{name}.bn2", 1)
    shortcut = x if stride == 1 else conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return op("Relu", f"{name}.act2", op("Add", f"{name}.sum", y, shortcut))


x = op("Relu", "act1", conv_norm("image", "conv1", "bn1", 2))
x = op("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
for layer in range(1, 5):
    x = block(block(x, f"layer{layer}.0", 1 if layer == 1 else 2), f"layer{layer}.1", 1)
features = op("Flatten", "features", op("GlobalAveragePool", "pooled", x))
op("Gemm", "scores", features, "fc.weight", "fc.bias", transB=1)

graph = helper.make_graph(
    nodes,
    "resnet18",
    [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224])],
    [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [1, 1000])],
    [numpy_helper.from_array(value, name) for name, value in weights.items() if value.ndim],
)
onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), "resnet18.onnx")

# timm's own configuration does not name the classes; this model has the same thousand.
classes = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())["id2label"]
Path("labels.txt").write_text("".join(f"{classes[str(index)]}\n" for index in range(len(classes))))
