"""Tessera's options as keyword arguments, and ONNX Runtime's, most of which mean nothing here."""

import contextlib
import enum
import mmap
import os
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

Path: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = Path | bytes
Options: TypeAlias = list[tuple[str, str | None]]

PROVIDER = "CPUExecutionProvider"


def _option_text(value: object, files: contextlib.ExitStack) -> str:
    if isinstance(value, np.ndarray):
        # The library maps the file as it opens the model, and then no longer needs its name.
        file = files.enter_context(tempfile.NamedTemporaryFile(suffix=".npy"))  # noqa: SIM115
        np.save(file, value)
        file.flush()
        return file.name
    if isinstance(value, list | tuple):
        return ",".join(_option_text(item, files) for item in value)
    return str(value)


def option_pairs(keywords: Mapping[str, object], files: contextlib.ExitStack) -> Options:
    """Spells keyword arguments as flags. Which of them exist is for the library to say."""
    pairs: Options = []
    for keyword, value in keywords.items():
        name = keyword.replace("_", "-")
        if isinstance(value, Mapping):
            pairs += [(name, f"{key}={_option_text(item, files)}") for key, item in value.items()]
        elif isinstance(value, bool | np.bool_):
            pairs += [(name, None)] if value else []
        elif isinstance(value, Iterable) and not isinstance(value, str | bytes):
            pairs += [(name, _option_text(item, files)) for item in value]
        elif value is not None:
            pairs.append((name, _option_text(value, files)))
    return pairs


def model_source(
    model: Model, files: contextlib.ExitStack, map_file: bool = False
) -> tuple[bytes | None, bytes | mmap.mmap | None]:
    """A path, contents, or both, as the extension takes them."""
    if isinstance(model, bytes | bytearray | memoryview):
        return None, model
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"a model is a path or bytes, and not {type(model).__name__}")
    path = os.fsencode(model)
    if b"\0" in path:
        raise ValueError("the model's path holds a NUL")
    # Programs write over an .onnx file that they have opened, which ONNX Runtime allows, so the library gets a copy.
    # Whatever cannot be mapped is left for the library to read, or to refuse in its own words.
    if not map_file and not path.endswith(b".tsx") and os.path.isfile(path):
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            return path, files.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return path, None


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class SessionOptions:
    """Only `intra_op_num_threads` has an effect. It is the default for `threads`."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = self.enable_mem_pattern = self.enable_mem_reuse = True
        self.enable_profiling = self.use_deterministic_compute = False
        self.use_per_session_threads = True
        self.log_severity_level, self.log_verbosity_level = -1, 0
        self.logid = self.optimized_model_filepath = self.profile_file_prefix = ""
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Does nothing, since a model is compiled for the shapes that it is given anyway."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Does nothing, likewise."""

    def has_providers(self) -> bool:
        return False


class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that were given these options."""

    def __init__(self) -> None:
        self.terminate = self.only_execute_path_to_fetches = False
        self.log_severity_level, self.log_verbosity_level = -1, 0
        self.logid = ""
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def _ignore(*arguments: Any, **keywords: Any) -> None:
    """Does nothing: Tessera prints nothing, sends nothing, and loads no GPU libraries."""


get_all_providers = get_available_providers
set_default_logger_severity = set_default_logger_verbosity = _ignore
disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignore
