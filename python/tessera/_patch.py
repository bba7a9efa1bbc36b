"""Makes the onnxruntime package hand out Tessera's sessions."""

import functools
import importlib
import importlib.util
import os
import site
import sys
import threading
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tessera._core import Error
from tessera._iobinding import IOBinding, OrtValue
from tessera._options import Model
from tessera._session import InferenceSession

# These change a model's weights, in a way that only ONNX Runtime can read back.
OPAQUE_METHODS = ("add_initializer", "add_external_initializers", "add_external_initializers_from_files_in_memory")

_originals: dict[str, Any] = {}
_options: dict[str, Any] = {}


class FallbackWarning(UserWarning):
    """Tessera refused a model, which now runs on ONNX Runtime."""


def _beyond_tessera(sess_options: Any) -> str | None:
    if getattr(sess_options, "optimized_model_filepath", None):
        return "the options ask for ONNX Runtime's optimised model as a file"
    if getattr(sess_options, "enable_profiling", False):
        return "the options ask for ONNX Runtime's profile"
    method = getattr(sess_options, "_opaque_method", None)
    return method and f"the options give weights through {method}"


class PatchedSession(InferenceSession):
    """What onnxruntime.InferenceSession becomes: Tessera's session, until Tessera refuses something."""

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._fallback = None
        self._fallback_lock = threading.Lock()
        native_options = sess_options if isinstance(sess_options, _originals["SessionOptions"]) else None
        self._open_fallback: Callable[[], Any] = lambda: _originals["InferenceSession"](
            path_or_bytes, native_options, providers, provider_options, **kwargs
        )
        reason = _beyond_tessera(sess_options)
        try:
            if not reason:
                options = _originals["SessionOptions"]() if sess_options is None else sess_options
                super().__init__(path_or_bytes, options, **_options)
                return
        except Error as error:
            reason = str(error)
        self._fall_back(self._open_fallback(), reason)

    @functools.cached_property
    def _fallback(self) -> Any:
        """ONNX Runtime's session, or None. This default is for a subclass's instance that is older than the patch."""
        session = object.__new__(_originals["InferenceSession"])
        vars(session).update(vars(self))
        return session

    def end_profiling(self) -> str:
        return "" if self._fallback is None else str(self._fallback.end_profiling())

    def _leave_to_onnxruntime(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Stands for each method of ONNX Runtime's that Tessera lacks."""
        if self._fallback is None:
            with self._fallback_lock:
                self._fall_back(self._open_fallback(), f"the program calls {method}")
        return getattr(self._fallback, method)(*arguments, **keywords)

    def _fall_back(self, session: Any, reason: str) -> None:
        warnings.warn(f"Tessera leaves a model to ONNX Runtime: {reason}", FallbackWarning, stacklevel=3)
        vars(self).update(vars(session))
        self._fallback = session

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        if self._fallback is not None:
            return _run_natively(self._fallback, output_names, input_feed, run_options)
        try:
            return self._compiled.run(output_names, input_feed, run_options)
        except Error as error:
            # A model with dynamic shapes may be refused only now. If ONNX Runtime refuses too, the input was at fault.
            with self._fallback_lock:
                try:
                    session = self._fallback or self._open_fallback()
                except Exception:
                    raise error from None
                results = _run_natively(session, output_names, input_feed, run_options)
                if self._fallback is None:
                    self._fall_back(session, str(error))
                return results


def _run_natively(session: Any, names: Sequence[str] | None, feed: Mapping[str, Any], run_options: Any) -> list[Any]:
    arrays = {name: value.numpy() if isinstance(value, OrtValue) else value for name, value in feed.items()}
    return list(session.run(names, arrays, run_options))


def _watchful_options(original: Any) -> type:
    """A SessionOptions that remembers a call to one of the opaque methods."""

    def watched(name: str) -> Callable[..., Any]:
        def method(self: Any, *arguments: Any) -> Any:
            self._opaque_method = name
            return getattr(original, name)(self, *arguments)

        return method

    return type("SessionOptions", (original,), {name: watched(name) for name in OPAQUE_METHODS})


def _replace(original: type, replacement: type) -> None:
    """Renames a class wherever it has been imported, or subclassed, already."""
    for module_name, module in list(sys.modules.items()):
        if isinstance(module, types.ModuleType) and not module_name.startswith("onnxruntime.capi"):
            names = object.__getattribute__(module, "__dict__")  # which does not wake a lazy module
            names.update({name: replacement for name, value in list(names.items()) if value is original})
    subclass: type
    for subclass in original.__subclasses__():
        if subclass is not replacement:
            subclass.__bases__ = tuple(replacement if base is original else base for base in subclass.__bases__)


class _CallOnArrival:
    """Calls a function in the process that unpickles this."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self.call


def _patch_with(options: dict[str, Any]) -> None:
    patch_onnxruntime(**options)


def _patch_spawned_processes() -> None:
    """A process that multiprocessing starts afresh first unpickles a dictionary from its parent."""
    spawn: Any = importlib.import_module("multiprocessing.spawn")
    get_preparation_data = spawn.get_preparation_data
    package_root = os.path.dirname(os.path.dirname(__file__))

    def with_patch(name: str) -> dict[str, Any]:
        calls = _CallOnArrival(site.addsitedir, package_root), _CallOnArrival(_patch_with, _options)
        return {**get_preparation_data(name), "tessera": calls}

    spawn.get_preparation_data = with_patch


def patch_onnxruntime(**options: Any) -> None:
    """From now on, onnxruntime.InferenceSession is Tessera's, with `options` as its keyword arguments.

    A model that Tessera refuses runs on ONNX Runtime, with a FallbackWarning that says why. Where ONNX Runtime is not
    installed, `import onnxruntime` gives this package, and there is no falling back.
    """
    _options.clear()
    _options.update(options)
    package = sys.modules["tessera"]
    if _originals or sys.modules.get("onnxruntime") is package:
        return
    _patch_spawned_processes()
    if importlib.util.find_spec("onnxruntime") is None:
        sys.modules["onnxruntime"] = package
        return
    onnxruntime = importlib.import_module("onnxruntime")
    for name in set(dir(onnxruntime.InferenceSession)) - set(dir(PatchedSession)):
        if not name.startswith("_") and callable(getattr(onnxruntime.InferenceSession, name)):
            setattr(PatchedSession, name, functools.partialmethod(PatchedSession._leave_to_onnxruntime, name))
    replacements = {
        "InferenceSession": PatchedSession,
        "IOBinding": IOBinding,
        "SessionOptions": _watchful_options(onnxruntime.SessionOptions),
    }
    for name, replacement in replacements.items():
        _originals[name] = getattr(onnxruntime, name)
        _replace(_originals[name], replacement)
