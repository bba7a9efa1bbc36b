"""Training on arrays that the caller supplies."""

import contextlib
import math
import os
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from tessera import _core
from tessera._options import Model, Path, model_source, option_pairs


class Metrics(NamedTuple):
    loss: float
    accuracy: float | None  # where the target holds labels


class Trainer:
    """Trains an .onnx model's weights. Keyword arguments are the flags of `tessera train`, as in
    `Trainer("model.onnx", loss="cross-entropy", optimizer="adamw", lr=1e-3, freeze="encoder.*")`.

    `inputs` is a dictionary of arrays by the inputs' names or, for a model with one input, the array itself. The first
    axis counts examples. A step is compiled for each shape of batch.
    """

    def __init__(self, path_or_bytes: Model, **options: Any) -> None:
        self._lock = threading.Lock()
        names = _core.Trainer.option_names()
        with contextlib.ExitStack() as files:
            pairs = option_pairs(options, files)
            self._trainer = _core.Trainer(
                *model_source(path_or_bytes, files),
                [pair for pair in pairs if pair[0] not in names],
                [pair for pair in pairs if pair[0] in names],
            )
        self._input_names = [name for name, _, _, has_default, *_ in self._trainer.inputs() if not has_default]

    def _batch(self, inputs: Any, target: Any) -> list[tuple[str, Any]]:
        if not isinstance(inputs, Mapping):
            if len(self._input_names) != 1:
                raise _core.UsageError(f"the model has the inputs {self._input_names}, so give a dictionary of them")
            inputs = {self._input_names[0]: inputs}
        arrays = {**inputs} if target is None else {**inputs, "target": target}
        return [(name, arrays[name]) for name in sorted(arrays, key=lambda name: (name not in self._input_names, name))]

    def step(self, inputs: Any, target: Any = None) -> float:
        """Updates the weights once, and returns the loss from before that."""
        with self._lock:
            return self._trainer.step(self._batch(inputs, target))[0]

    def evaluate(self, inputs: Any, target: Any = None) -> Metrics:
        """Scores any number of examples, with dropout off and BatchNorm's running statistics."""
        with self._lock:
            loss, accuracy = self._trainer.evaluate(self._batch(inputs, target))
        return Metrics(loss, None if math.isnan(accuracy) else accuracy)

    @property
    def steps(self) -> int:
        """How many have been taken, a checkpoint's included."""
        with self._lock:
            return self._trainer.steps()

    def set_lr(self, lr: float) -> None:
        """Replaces the learning rate, which `warmup` and `schedule` still multiply."""
        with self._lock:
            self._trainer.set_rate(lr)

    def save_checkpoint(self, path: Path) -> None:
        with self._lock:
            self._trainer.save_checkpoint(os.fsencode(path))

    def load_checkpoint(self, path: Path) -> None:
        """Goes on from a checkpoint of the same model and optimiser, be it this class's or `tessera train`'s."""
        with self._lock:
            self._trainer.load_checkpoint(os.fsencode(path))

    def save(self, path: Path) -> None:
        """Writes the .onnx file, with the weights as they are now."""
        with self._lock:
            self._trainer.save_model(os.fsencode(path))

    def notes(self) -> list[str]:
        """The compiler's remarks since the last call."""
        with self._lock:
            return self._trainer.notes().splitlines()
