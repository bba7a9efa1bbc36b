"""Compares the gradient of every weight of some zoo models with PyTorch's.

Each model is exported without folding, so that its initializers are PyTorch's parameters. The reference is PyTorch in
float64. An error is the norm of the difference, as a share of the norm of that weight's gradient. PyTorch's own
float32 error is printed beside it, since a ReLU or a maximum that rounding tips the other way moves both.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch

ROOT = Path(__file__).resolve().parents[2]
MODELS = ["small-cnn", "resnet18", "mobilenet-v2", "unet", "minilm"]
# Some gradients are exactly zero, such as that of an attention key's bias. Their errors are measured against this share
# of the model's largest gradient.
SMALLEST_SHARE = 1e-4


def torch_gradients(model, inputs, seed, dtype):
    model = model.to(dtype)
    model.zero_grad()
    output = model(*(x.to(dtype) if x.is_floating_point() else x for x in inputs.values()))
    output.backward(seed.to(dtype))
    return {name: p.grad.double().numpy().copy() for name, p in model.named_parameters() if p.grad is not None}


def tessera_gradients(command, folder, names):
    path = folder / "gradients.npz"
    arguments = [folder / "model.onnx", "-i", folder / "inputs.npz", "--grad", ",".join(names), "-o", path]
    subprocess.run([command[0], "run", *arguments, *command[1:]], check=True)
    with np.load(path) as outputs:
        return {name: outputs[name + "_grad"] for name in names}


def worst_error(found, expected):
    floor = SMALLEST_SHARE * max(np.linalg.norm(gradient) for gradient in expected.values())
    errors = {name: np.linalg.norm(found[name] - want) / max(np.linalg.norm(want), floor) for name, want in expected.items()}
    worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    return errors[worst], worst


def prepare(zoo, name, folder):
    """Writes the model and its inputs. Returns PyTorch's gradients in float32 and in float64."""
    torch.manual_seed(0)
    model, inputs = zoo.MODELS[name]()
    with torch.no_grad():
        zoo.make_lifelike(model, inputs)
        seed = torch.randn_like(model(*inputs.values()))
    path = str(folder / "model.onnx")
    torch.onnx.export(
        model, tuple(inputs.values()), path, input_names=list(inputs), output_names=["output"],
        opset_version=17, dynamo=False, do_constant_folding=False,
    )  # fmt: skip
    np.savez(folder / "inputs.npz", output_grad=seed.numpy(), **{key: x.numpy() for key, x in inputs.items()})
    single, double = (torch_gradients(model, inputs, seed, dtype) for dtype in (torch.float32, torch.float64))
    missing = set(double) - {tensor.name for tensor in onnx.load(path).graph.initializer}
    if missing:
        sys.exit(f"{name}: the export lost {sorted(missing)}")
    return single, double


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--tessera", default=ROOT / "build/cmd/tessera")
    parser.add_argument("--tools", default=ROOT.parent / "shared/tools", help="the folder that holds make_zoo.py")
    parser.add_argument("--devices", default="host,mk2")
    parser.add_argument("--tolerance", type=float, default=1e-2)
    options = parser.parse_args()
    sys.path.insert(0, str(options.tools))
    zoo = importlib.import_module("make_zoo")
    warnings.simplefilter("ignore")

    agree = True
    print(f"{'model':14}{'device':8}{'weights':>8}{'worst':>10}{'torch f32':>11}  at")
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            single, double = prepare(zoo, name, Path(scratch))
            own_error, _ = worst_error(single, double)
            for device in options.devices.split(","):
                found = tessera_gradients([options.tessera, "--device", device], Path(scratch), list(double))
                error, where = worst_error(found, double)
                print(f"{name:14}{device:8}{len(double):8}{error:10.1e}{own_error:11.1e}  {where}", flush=True)
                agree = agree and error <= options.tolerance
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
