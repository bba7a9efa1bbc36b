"""Tessera compiles and runs ONNX models, behind ONNX Runtime's interface.

session = tessera.InferenceSession("model.onnx")
(scores,) = session.run(None, {"image": image})
"""

from tessera._core import Error, UsageError
from tessera._core import version as __version__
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
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from tessera._patch import FallbackWarning, patch_onnxruntime
from tessera._session import InferenceSession, ModelMetadata, NodeArg

__all__ = [
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FallbackWarning",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "UsageError",
    "__version__",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "patch_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
