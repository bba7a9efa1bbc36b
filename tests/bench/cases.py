"""Cases in ONNX's test layout, which `tessera check` takes: a folder with model.onnx, case.json and data sets."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

Arrays = dict[str, np.ndarray]
DataSet = tuple[Arrays, Arrays]  # the inputs, and the expected outputs


def write_case(folder: Path, data_sets: list[DataSet], **settings: object) -> None:
    """Add the data sets and the settings, such as `atol`, beside folder/model.onnx."""
    for number, data_set in enumerate(data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir(exist_ok=True)
        for kind, arrays in zip(("input", "output"), data_set):
            for index, (name, value) in enumerate(arrays.items()):
                onnx.save_tensor(numpy_helper.from_array(value, name), data / f"{kind}_{index}.pb")
    (folder / "case.json").write_text(json.dumps(settings, indent=1) + "\n")


def read_inputs(data: Path) -> Arrays:
    tensors = map(onnx.load_tensor, sorted(data.glob("input_*.pb")))
    return {tensor.name: numpy_helper.to_array(tensor).copy() for tensor in tensors}


def read_outputs(data: Path) -> list[np.ndarray]:
    count = len(list(data.glob("output_*.pb")))
    return [numpy_helper.to_array(onnx.load_tensor(data / f"output_{index}.pb")) for index in range(count)]


def run_in_onnxruntime(folder: Path, feeds: list[Arrays]) -> list[DataSet]:
    """The graph runs as it is written, so that the outputs are those of the ops in the file."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    names = [output.name for output in session.get_outputs()]
    return [(feed, dict(zip(names, session.run(None, feed)))) for feed in feeds]


def write_runtime_case(folder: Path, feeds: list[Arrays], share: float) -> None:
    """Expect ONNX Runtime's outputs, within a share of the largest value in the first of them."""
    data_sets = run_in_onnxruntime(folder, feeds)
    largest = max(float(np.abs(next(iter(outputs.values()))).max()) for _, outputs in data_sets)
    write_case(folder, data_sets, atol=share * largest)
