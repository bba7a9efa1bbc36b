"""Tessera compiles and runs ONNX models, behind ONNX Runtime's interface.

session = tessera.InferenceSession("model.onnx")
(scores,) = session.run(None, {"image": image})
"""

import importlib
from types import ModuleType

from tessera._core import Error, UsageError
from tessera._core import version as __version__
from tessera._decoder import Decoder
from tessera._inspect import Report, dump, report
from tessera._iobinding import IOBinding, OrtValue
from tessera._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from tessera._patch import FallbackWarning, patch_onnxruntime
from tessera._session import InferenceSession, ModelMetadata, NodeArg
from tessera._trainer import Metrics, Trainer

__all__ = [
    "Decoder",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FallbackWarning",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Metrics",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "Report",
    "RunOptions",
    "SessionOptions",
    "Trainer",
    "UsageError",
    "__version__",
    "disable_telemetry_events",
    "dump",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "patch_onnxruntime",
    "preload_dlls",
    "report",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def __getattr__(name: str) -> ModuleType:
    """These two need packages that Tessera does not, so they are imported when they are first used."""
    if name not in ("backend", "torch"):
        raise AttributeError(f"module 'tessera' has no attribute {name!r}")
    return importlib.import_module(f"tessera.{name}")
