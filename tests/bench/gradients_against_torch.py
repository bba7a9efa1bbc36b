"""Compares the gradient of every weight of some zoo models with PyTorch's.

Each model is exported without folding, so that its initializers are PyTorch's parameters. The reference is PyTorch in
float64. An error is the norm of the difference, as a share of the norm of that weight's gradient.

Among millions of ReLUs and maxima, rounding tips a few the other way, and that alone moves a gradient by a percent:
PyTorch's own float32 shows as much. So the verdict comes from a reference that is pinned to take the branches that
Tessera took.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
import zoo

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


def pinned_gradients(model, inputs, seed, activations):
    """`activations` holds the result of each ReLU and ReLU6, in the order in which they run."""
    pending = iter(activations)

    def pin(layer, arguments, result):
        given = torch.from_numpy(next(pending)).double()
        torch.testing.assert_close(given, result.detach(), rtol=0, atol=1e-3 * float(given.max()))
        is_open = (given > 0) & (given < getattr(layer, "max_val", np.inf))
        return given + is_open * (arguments[0] - arguments[0].detach())

    layers = [layer for layer in model.modules() if isinstance(layer, (torch.nn.ReLU, torch.nn.ReLU6))]
    for layer in layers:
        layer.inplace = False
    hooks = [layer.register_forward_hook(pin) for layer in layers]
    gradients = torch_gradients(model, inputs, seed, torch.float64)
    for hook in hooks:
        hook.remove()
    return gradients


def run_tessera(command, folder, *flags):
    path = folder / "outputs.npz"
    arguments = [folder / "model.onnx", "-i", folder / "inputs.npz", "-o", path, *flags]
    subprocess.run([command[0], "run", *arguments, *command[1:]], check=True)
    with np.load(path) as outputs:
        return dict(outputs)


def tessera_results(command, folder, names):
    """The gradients, and from a second run the activations."""
    graph = onnx.load(folder / "model.onnx").graph
    kinked = [node.output[0] for node in graph.node if node.op_type in ("Relu", "Clip")]
    outputs = run_tessera(command, folder, "--grad", ",".join(names))
    inner = run_tessera(command, folder, "--grad", ",".join(names), "--output", ",".join(["output", *kinked]))
    return {name: outputs[name + "_grad"] for name in names}, [inner[name] for name in kinked]


def worst_error(found, expected):
    floor = SMALLEST_SHARE * max(np.linalg.norm(gradient) for gradient in expected.values())
    return np.max([np.linalg.norm(found[k] - want) / max(np.linalg.norm(want), floor) for k, want in expected.items()])


def export(name, folder):
    model, inputs = zoo.lifelike(zoo.MODELS[name])
    seed = torch.randn_like(model(*inputs.values()))
    zoo.export_model(folder, model, inputs, do_constant_folding=False)
    np.savez(folder / "inputs.npz", output_grad=seed.numpy(), **{key: x.numpy() for key, x in inputs.items()})
    return model, inputs, seed


def compare(name, options, folder):
    """Prints a row for each device, and yields its error against the pinned reference."""
    example = export(name, folder)
    single, double = (torch_gradients(*example, dtype) for dtype in (torch.float32, torch.float64))
    for device in options.devices.split(","):
        found, activations = tessera_results([options.tessera, "--device", device], folder, list(double))
        pinned = worst_error(found, pinned_gradients(*example, activations))
        errors = (pinned, worst_error(found, double), worst_error(single, double))
        print(f"{name:14}{device:8}{len(double):8}" + "".join(f"{error:11.1e}" for error in errors), flush=True)
        yield pinned


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--tessera", default=ROOT / "build/cmd/tessera")
    parser.add_argument("--devices", default="host,mk2")
    parser.add_argument("--tolerance", type=float, default=1e-4)
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    print(f"{'model':14}{'device':8}{'weights':>8}{'pinned':>11}{'free':>11}{'torch f32':>11}")
    with tempfile.TemporaryDirectory() as folder:
        errors = [error for name in options.models for error in compare(name, options, Path(folder))]
    return 0 if all(error <= options.tolerance for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
