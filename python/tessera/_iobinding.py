"""IOBinding and OrtValue, for programs that keep their inputs and outputs in memory of their own."""

import ctypes
import math
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from tessera._core import Error, UsageError
from tessera._values import DTYPES, Array, element_type, tensor_type


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise UsageError(f"Tessera's values are in the memory of 'cpu', and not of {device_type!r}")


def _dtype(number_or_type: Any) -> np.dtype[Any]:
    return DTYPES[number_or_type] if isinstance(number_or_type, int) else np.dtype(number_or_type)


def _array_at(address: int, number_or_type: Any, shape: Sequence[int]) -> Array:
    dtype = _dtype(number_or_type)
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if not address or dtype.hasobject:
        raise UsageError("binding by address needs an address, and elements that are numbers")
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)


class OrtValue:
    """A result or an input, in the wrapper that IOBinding uses. It shares the array's memory."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        _require_cpu(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> "OrtValue":
        """Reads the array's bytes as a type that NumPy may lack, such as bfloat16."""
        return cls(data.view(DTYPES[onnx_element_type]))

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        return cls(np.from_dlpack(data))

    def numpy(self) -> Any:
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._value, dtype) if copy else np.asarray(self._value, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._value.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._value.__dlpack_device__()

    def update_inplace(self, data: Any) -> None:
        _copy(np.asarray(data), self._value, "the new value")

    def data_ptr(self) -> int:
        return int(self._value.ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self._value.shape)

    def element_type(self) -> int:
        return element_type(self._value)

    def data_type(self) -> str:
        return tensor_type(self.element_type())

    def tensor_size_in_bytes(self) -> int:
        return int(self._value.nbytes)

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False


def _copy(source: Any, target: Array, what: str) -> None:
    if not isinstance(source, np.ndarray):
        raise Error(f"{what} is not a tensor, so it cannot be bound to memory")
    if (source.dtype, source.shape) != (target.dtype, target.shape):
        raise Error(
            f"{what} is {source.dtype}{list(source.shape)}, and the memory for it {target.dtype}{list(target.shape)}"
        )
    target[...] = source


class IOBinding:
    """Inputs are read where they are at each run. An output that is bound to memory is copied there."""

    def __init__(self, session: Any) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Array | None] = {}
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _require_cpu(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise UsageError("an output that is bound to memory needs its element_type and its shape")
        else:
            self._outputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        _require_cpu(ortvalue.device_name())
        self._outputs[name] = ortvalue.numpy()

    def _run(self, session: Any, run_options: Any) -> None:
        if not self._outputs:
            raise UsageError("no output is bound")
        feed = {name: value.numpy() if isinstance(value, OrtValue) else value for name, value in self._inputs.items()}
        self._results = dict(zip(self._outputs, session.run(list(self._outputs), feed, run_options)))
        for name, target in self._outputs.items():
            if target is not None:
                _copy(self._results.pop(name), target, f'the output "{name}"')

    def get_outputs(self) -> list[OrtValue]:
        """Those that are bound to memory are there before a run too."""
        return [OrtValue(self._results.get(name) if bound is None else bound) for name, bound in self._outputs.items()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [deepcopy(value.numpy()) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = {}

    def synchronize_inputs(self) -> None:
        """Does nothing: a run is over when it returns."""

    def synchronize_outputs(self) -> None:
        """Does nothing, likewise."""
