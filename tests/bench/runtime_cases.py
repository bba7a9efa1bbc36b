"""Write a model as a case in ONNX's test layout, with ONNX Runtime's outputs as the expected values."""

import json
from pathlib import Path

import onnx
import onnxruntime
from onnx import numpy_helper


def open_session(path):
    """A session that runs the graph as written, so that its outputs are those of the ops in the file."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options)


def write_case(folder: Path, feeds: list[dict], atol=0.0, share=0.0):
    """Add a data set for each of `feeds` beside folder/model.onnx. `share` of the largest output is added to `atol`."""
    session = open_session(folder / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    largest = 0.0
    for number, feed in enumerate(feeds):
        outputs = dict(zip(names, session.run(None, feed), strict=False))
        if share:
            largest = max(largest, float(abs(outputs[names[0]]).max()))
        data = folder / f"test_data_set_{number}"
        data.mkdir(exist_ok=True)
        for kind, tensors in (("input", feed), ("output", outputs)):
            for index, (name, value) in enumerate(tensors.items()):
                onnx.save_tensor(numpy_helper.from_array(value, name), data / f"{kind}_{index}.pb")
    (folder / "case.json").write_text(json.dumps({"atol": atol + share * largest}) + "\n")
