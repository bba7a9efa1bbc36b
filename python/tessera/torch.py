"""An ONNX model as a differentiable PyTorch function.

model = tessera.torch.Function("model.onnx")
model(x).sum().backward()
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tessera._core import Error, UsageError
from tessera._options import Model
from tessera._session import InferenceSession


class Function:
    """Takes the model's inputs in order, and then a tensor for each initializer that `weights` names. It gives the
    model's output, or a tuple of them. Other keyword arguments are as for InferenceSession.

    Only the inputs are kept for the backward pass, which computes the rest again.
    """

    def __init__(self, path_or_bytes: Model, weights: Sequence[str] = (), **options: Any) -> None:
        self._model, self._weights, self._options = path_or_bytes, list(weights), options
        # An initializer becomes an input when its gradient is asked for.
        self._forward = InferenceSession(path_or_bytes, grad=self._weights, **options)
        self._backward: dict[tuple[str, ...], InferenceSession] = {}
        outputs = self._forward.get_outputs()
        self._outputs = [output.name for output in outputs[: len(outputs) - len(weights)]]
        self._inputs = [arg.name for arg in self._forward.get_inputs()] + self._weights

    def __call__(self, *tensors: torch.Tensor) -> Any:
        if len(tensors) != len(self._inputs):
            raise UsageError(f"the function takes {self._inputs}, and {len(tensors)} tensors are given")
        results = _Call.apply(self, *tensors)  # type: ignore[no-untyped-call,unused-ignore]
        return results[0] if len(results) == 1 else results

    def _feed(self, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        return {name: tensor.numpy(force=True) for name, tensor in zip(self._inputs, tensors)}

    def _gradients(self, names: tuple[str, ...], feed: dict[str, Any]) -> dict[str, torch.Tensor]:
        if names not in self._backward:
            session = InferenceSession(self._model, grad=names, **self._options)
            first, second = (session.run(self._outputs, feed) for _ in range(2))
            if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second)):
                raise Error("the model draws random numbers, so a backward pass would not follow its forward one")
            self._backward[names] = session
        results = self._backward[names].run([f"{name}_grad" for name in names], feed)
        return dict(zip(names, map(torch.from_numpy, results)))


class _Call(torch.autograd.Function):  # type: ignore[misc,unused-ignore]
    @staticmethod
    def forward(ctx: Any, function: Function, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.function = function
        ctx.save_for_backward(*tensors)
        return tuple(map(torch.from_numpy, function._forward.run(function._outputs, function._feed(tensors))))

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator,unused-ignore]
    def backward(ctx: Any, *seeds: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        function: Function = ctx.function
        feed = function._feed(ctx.saved_tensors)
        for name, seed in zip(function._outputs, seeds):
            if seed.is_floating_point():
                feed[f"{name}_grad"] = seed.numpy(force=True)
        needed = dict(zip(function._inputs, ctx.needs_input_grad[1:]))
        gradients = function._gradients(tuple(n for n in needed if needed[n] or n in function._weights), feed)
        return None, *(gradients[name] if needed[name] else None for name in needed)
