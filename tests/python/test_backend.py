"""tessera.backend."""

import numpy as np
import onnx
import pytest
import tessera.backend
from models import SCALER, parse

X = np.float32([[1, 2]])


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}])
def test_a_model(inputs):
    outputs = tessera.backend.run_model(parse(SCALER), inputs)
    assert outputs[0].tolist() == outputs["y"].tolist() == [[2, 6]]


def test_a_node():
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert tessera.backend.run_node(node, [X, np.float32(1.5)])[0].tolist() == [[1, 1.5]]


def test_a_node_that_takes_a_sequence():
    node = onnx.helper.make_node("ConcatFromSequence", ["items"], ["y"], axis=1)
    assert tessera.backend.run_node(node, [[X, X[:, :1]]])[0].tolist() == [[1, 2, 1]]
    assert tessera.backend.run_node(node, [[X, X]])[0].tolist() == [[1, 2, 1, 2]]


def test_refusals():
    assert not tessera.backend.supports_device("CUDA")
    with pytest.raises(tessera.UsageError, match="CUDA"):
        tessera.backend.prepare(parse(SCALER), "CUDA")
    with pytest.raises(tessera.UsageError, match="2 inputs"):
        tessera.backend.run_model(parse(SCALER), [X, X])
