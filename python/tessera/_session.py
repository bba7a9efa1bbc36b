"""InferenceSession, in the shape of ONNX Runtime's."""

import contextlib
import copy
import dataclasses
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tessera import _core
from tessera._iobinding import IOBinding, OrtValue
from tessera._options import PROVIDER, Model, Path, SessionOptions, model_source, option_pairs
from tessera._values import ELEMENT_TYPES, MAP_SEQUENCE, SEQUENCE, tensor_type

ONNXRUNTIME_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")


@dataclasses.dataclass
class NodeArg:
    """An input or an output. An open dimension is its name, or None."""

    name: str
    type: str  # "tensor(float)", "seq(tensor(int64))", "seq(map(int64,tensor(float)))"
    shape: list[int | str | None]

    def __hash__(self) -> int:
        return hash(self.name)


@dataclasses.dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_arg(declaration: "_core._Declaration") -> NodeArg:
    name, kind, optional, _, element_type, shape, key_type = declaration
    text = tensor_type(element_type)
    text = f"map({ELEMENT_TYPES[key_type][0]},{text})" if key_type else text
    text = f"seq({text})" if kind in (SEQUENCE, MAP_SEQUENCE) else text
    return NodeArg(name, f"optional({text})" if optional else text, [] if kind == SEQUENCE else shape or [])


def _metadata(compiled: _core.Session) -> ModelMetadata:
    return ModelMetadata(
        producer_name=compiled.property("producer_name"),
        graph_name=compiled.property("graph_name"),
        graph_description=compiled.property("graph_doc_string"),
        domain=compiled.property("domain"),
        description=compiled.property("doc_string"),
        version=int(compiled.property("model_version") or 0),
        custom_metadata_map=compiled.metadata(),
    )


class InferenceSession:
    """A model, compiled: an .onnx or a .tsx file, by its path or its contents.

    Keyword arguments are the command line's flags, as in `threads=4`, `dim={"batch": 8}`, `grad=["x"]` or
    `static=True`. The device is "host" unless one is given. Providers are accepted and ignored.

    `state={"past.*": "present.*"}` keeps those outputs in the session, as the next run's inputs.

    An .onnx file is copied into memory, so it may change afterwards. `map_file=True` saves that memory and time.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        map_file: bool = False,
        **options: Any,
    ) -> None:
        # Libraries read these private names of ONNX Runtime's.
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._model_bytes = None if is_path else path_or_bytes
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}

        options = {name: value for name, value in options.items() if name not in ONNXRUNTIME_KEYWORDS}
        if self._sess_options.intra_op_num_threads > 0:
            options.setdefault("threads", self._sess_options.intra_op_num_threads)
        with contextlib.ExitStack() as files:
            self._compiled = _core.Session(*model_source(path_or_bytes, files, map_file), option_pairs(options, files))
        inputs = self._compiled.inputs()
        self._inputs_meta = [_node_arg(declaration) for declaration in inputs if not declaration[3]]
        self._overridable_initializers = [_node_arg(declaration) for declaration in inputs if declaration[3]]
        self._outputs_meta = [_node_arg(declaration) for declaration in self._compiled.outputs()]
        self._model_meta = _metadata(self._compiled)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named outputs, or all of them: an array for a tensor, a list for a sequence, a dict for a map, and None
        for an empty optional.

        Any number of threads may call this at once. With state, they take turns.
        """
        return self._compiled.run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> list[OrtValue]:
        feed = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return [OrtValue(result) for result in self.run(output_names, feed, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Calls `callback(results, user_data, message)` on another thread. The message is empty if all went well."""
        feed = dict(input_feed)

        def serve() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=serve).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding._run(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that need not be given: those with initializers, and the seeds of gradients."""
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Does nothing: the device is chosen when the session is made."""

    def disable_fallback(self) -> None:
        """Does nothing: this is about ONNX Runtime's providers."""

    def enable_fallback(self) -> None:
        """Does nothing, likewise."""

    def end_profiling(self) -> str:
        """No file: `tessera bench --profile` times a model's steps."""
        return ""

    # What follows is Tessera's own.

    def save(self, path: Path) -> None:
        """Writes a .tsx file, which opens without compiling."""
        self._compiled.save(os.fsencode(path))

    def notes(self) -> list[str]:
        """The compiler's remarks since the last call."""
        return self._compiled.notes().splitlines()

    def clone(self) -> "InferenceSession":
        """Another session over the same weights, with its own state, which starts afresh."""
        clone = copy.copy(self)
        clone._compiled = self._compiled.clone()
        return clone

    def get_state(self, name: str | None = None) -> Any:
        """A copy of one state, by the name of its input or its output; or a dict of all, by their inputs' names."""
        if name is None:
            return {each: self._compiled.get_state(each) for each in self._compiled.state_names()}
        return self._compiled.get_state(name)

    def set_state(self, name: str | Mapping[str, Any], value: Any = None) -> None:
        """Copies an array into a state, or each of a dict such as `get_state()` gives."""
        for each, array in ({name: value} if isinstance(name, str) else name).items():
            self._compiled.set_state(each, array)

    def reset_state(self, pattern: str | None = None) -> None:
        """Starts all state afresh, or that whose name matches."""
        self._compiled.reset_state(pattern)

    def rewind_state(self, count: int, pattern: str | None = None) -> None:
        """Forgets the last positions of each state that grows, or of those whose names match. It copies nothing."""
        self._compiled.rewind_state(pattern, count)
