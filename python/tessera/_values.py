"""ONNX's element types as NumPy's, and the normal form in which the extension takes an input."""

import contextlib
import importlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

TENSOR, SEQUENCE, NOTHING, MAP, MAP_SEQUENCE = range(5)  # TesseraKind
STRING = 8

# By ONNX's number: the name in ONNX's notation for types, and the name in NumPy or else in the ml_dtypes package.
ELEMENT_TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    8: ("string", "object"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    14: ("complex64", "complex64"),
    15: ("complex128", "complex128"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8e4m3fn", "float8_e4m3fn"),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ("float8e5m2", "float8_e5m2"),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz"),
    21: ("uint4", "uint4"),
    22: ("int4", "int4"),
    23: ("float4e2m1", "float4_e2m1fn"),
    24: ("float8e8m0", "float8_e8m0fnu"),
    25: ("uint2", "uint2"),
    26: ("int2", "int2"),
}
LAST_IN_NUMPY = 15
NUMBERS = {name: number for number, (_, name) in ELEMENT_TYPES.items()}


class _DTypes(dict[int, np.dtype[Any]]):
    """Imports ml_dtypes only for a model that needs it."""

    def __missing__(self, number: int) -> np.dtype[Any]:
        name = ELEMENT_TYPES[number][1]
        self[number] = np.dtype(getattr(importlib.import_module("ml_dtypes"), name) if number > LAST_IN_NUMPY else name)
        return self[number]


DTYPES = _DTypes()
PLAIN_NUMBERS = {DTYPES[number]: number for number in range(1, LAST_IN_NUMPY + 1) if number != STRING}


def tensor_type(number: int) -> str:
    return f"tensor({ELEMENT_TYPES[number][0] if number else 'undefined'})"


def element_type(array: Array) -> int:
    """ONNX's number for an array's elements."""
    if array.dtype.kind in "OSUT":
        return STRING
    if array.dtype.name not in NUMBERS:
        raise TypeError(f"ONNX has no type for an array of {array.dtype}")
    return NUMBERS[array.dtype.name]


def array_of_strings(texts: list[str], shape: tuple[int, ...]) -> Array:
    return np.fromiter(texts, object, len(texts)).reshape(shape)


def _encode(text: object) -> bytes:
    encoded = text if isinstance(text, bytes) else str(text).encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise ValueError("a string cannot hold a NUL character")
    return encoded


def _encode_all(array: Array) -> list[str] | list[bytes]:
    """Plain str, the usual kind, is checked in one piece, and the extension then reads it as it is."""
    texts: list[str] = array.ravel().tolist()
    if set(map(type, texts)) == {str}:
        with contextlib.suppress(UnicodeError):  # a surrogate may be an escaped byte
            if b"\0" not in "".join(texts).encode():
                return texts
    return [_encode(text) for text in texts]


def _unwrapped(value: Any) -> Any:
    """What an OrtValue holds, be it ours or ONNX Runtime's."""
    return value.numpy() if hasattr(value, "is_sparse_tensor") else value


def _tensor_form(value: Any, declared_type: int) -> tuple[Any, ...]:
    # An array keeps its type, for the library to check. Python's own numbers have none, and take the model's.
    if not isinstance(value, np.generic) and isinstance(value, list | tuple | range | int | float | str | bytes):
        array = np.array(value, dtype=DTYPES[declared_type] if declared_type else None)
    else:
        array = np.asarray(_unwrapped(value))
    number = element_type(array)
    if number == STRING:
        if array.ndim == 0 and array.item() is value and not isinstance(value, str | bytes):
            raise TypeError(f"expected an array or a list, and got {type(value).__name__}")
        return number, np.empty(array.shape, np.uint8), _encode_all(array)
    # The library has a signed integer of less than a byte extended to a whole one.
    dtype = np.int8 if array.dtype.name in ("int4", "int2") else DTYPES[number]
    return number, np.require(array, dtype, ["C", "A"])


def _maps_form(value: Any, kind: int, declared_type: int, key_type: int) -> dict[str, Any]:
    maps = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, Mapping) for each in maps) or (kind == MAP and len(maps) != 1):
        raise TypeError(f"expected {'a dict' if kind == MAP else 'a list of dicts'}")
    keys = list(maps[0]) if maps else []
    if any(each.keys() != maps[0].keys() for each in maps):
        raise ValueError("the dicts must all have the same keys")
    if not all(isinstance(key, str | bytes if key_type == STRING else int | np.integer) for key in keys):
        raise TypeError(f"the keys must be of type {ELEMENT_TYPES[key_type][0]}")
    values = np.array([[each[key] for key in keys] for each in maps], DTYPES[declared_type or 1])
    values = values.reshape(len(keys) if kind == MAP else (len(maps), len(keys)))
    return {"keys": _tensor_form(keys, key_type), "values": _tensor_form(values, declared_type)}


def normal_form(value: Any, name: str, kind: int, declared_type: int, key_type: int) -> Any:
    """None for nothing, a list for a sequence, and a dict of two tensors for maps. A tensor is its element type and a
    dense, aligned array; one of strings has an array of its shape, and then a flat list of str or bytes."""
    from tessera._core import UsageError

    try:
        if value is None:
            return None
        if kind in (MAP, MAP_SEQUENCE):
            return _maps_form(value, kind, declared_type, key_type)
        if kind == SEQUENCE and isinstance(value, list | tuple):
            return [_tensor_form(item, declared_type) for item in value]
        return _tensor_form(value, declared_type)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f'the input "{repr(name)[1:-1]}": {error}') from None
