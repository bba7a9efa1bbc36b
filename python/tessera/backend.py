"""Tessera as an `onnx.backend`, which is how ONNX's own test suite drives a runtime."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from tessera._core import UsageError
from tessera._session import InferenceSession
from tessera._values import element_type


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dictionary, a list in the model's order, or the only input's array."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [arg.name for arg in self.session.get_inputs() + self.session.get_overridable_initializers()]
            if len(values) > len(names):
                raise UsageError(f"{len(values)} inputs are given, and the model has {names}")
            inputs = dict(zip(names, values))
        outputs = base.namedtupledict("Outputs", [arg.name for arg in self.session.get_outputs()])
        return tuple.__new__(outputs, self.session.run(None, inputs))


def _declaration(name: str, value: Any) -> onnx.ValueInfoProto:
    """A list of arrays is a sequence, as in ONNX's own tests."""
    if isinstance(value, list) and value and all(isinstance(item, np.ndarray) for item in value):
        return onnx.helper.make_tensor_sequence_value_info(name, element_type(value[0]), None)
    array = np.asarray(value)
    return onnx.helper.make_tensor_value_info(name, element_type(array), array.shape)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """`model` is a ModelProto, a path or bytes. Keyword arguments are InferenceSession's."""
        if not cls.supports_device(device):
            raise UsageError(f"Tessera runs on 'CPU', and not on {device!r}")
        # ONNX's runner passes a test's tolerances on.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return BackendRep(InferenceSession(source, **options))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        names: Sequence[str] = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs))
        declared = [_declaration(name, value) for name, value in given.items()]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        opsets = [onnx.helper.make_opsetid(node.domain, version)]
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", declared, outputs), opset_imports=opsets)
        return cls.prepare(model, device, **kwargs).run(given)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
