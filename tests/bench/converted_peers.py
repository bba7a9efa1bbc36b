"""MNN and ncnn, which run a model only after their own tools have converted it. Both are optional.

    pip install --no-deps MNN ncnn pnnx

Each function takes a data set's folder, and a folder for the converted files.
"""

import re
import subprocess
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from cases import read_inputs


def narrowed(array):
    """Neither runtime has 64-bit integers or booleans."""
    return np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int32)


def graph_of(data):
    return onnx.load(data.parent / "model.onnx", load_external_data=False).graph


def convert_for_mnn(data, folder):
    # The converter itself. Importing its wrapper in MNN.tools would run pip, and report each use to its makers.
    import _tools

    model, converted = str(data.parent / "model.onnx"), str(folder / "model.mnn")
    _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", model, "--MNNModel", converted, "--keepInputFormat=1"])
    return Path(converted).exists()


def load_in_mnn(data, folder, threads):
    from MNN import expr, nn

    names, outputs = list(read_inputs(data)), [output.name for output in graph_of(data).output]
    runtime = nn.create_runtime_manager(({"backend": 0, "numThread": threads, "precision": "high"},))
    module = nn.load_module_from_file(str(folder / "model.mnn"), names, outputs, runtime_manager=runtime)

    def variable(array):
        return expr.const(array, list(array.shape), expr.NCHW, expr.float if array.dtype.kind == "f" else expr.int)

    def run(inputs):
        results = module.forward([variable(narrowed(inputs[name])) for name in names])
        plain = [expr.convert(result, expr.NCHW) if result.data_format == expr.NC4HW4 else result for result in results]
        return [result.read().copy() for result in plain]

    return run


def ordered_inputs(data):
    inputs = read_inputs(data)
    return {info.name: inputs[info.name] for info in graph_of(data).input if info.name in inputs}


def pnnx_type(array):
    element = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
    return f"[{','.join(map(str, array.shape))}]{element}"


def convert_for_ncnn(data, folder):
    program = Path(find_spec("pnnx").origin).with_name("pnnx")  # importing the package would take PyTorch
    for file in data.parent.glob("model.onnx*"):  # pnnx writes beside the model
        (folder / file.name).symlink_to(file.resolve())
    shapes = ",".join(map(pnnx_type, ordered_inputs(data).values()))
    subprocess.run([program, "model.onnx", f"inputshape={shapes}", "fp16=0"], cwd=folder, check=True)
    return (folder / "model.ncnn.param").exists()


def load_in_ncnn(data, folder, threads):
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if net.load_param(str(folder / "model.ncnn.param")) or net.load_model(str(folder / "model.ncnn.bin")):
        raise RuntimeError("ncnn cannot load the converted model")
    # Only the example that pnnx writes says which axis it took for each tensor's batch.
    found = re.findall(r"((?:in|out)\d+)\.numpy\((?:\), )?batch_index=(\d+)", (folder / "model_ncnn.py").read_text())
    batches = {blob: {"batch_index": int(axis)} for blob, axis in found}
    names, outputs = list(ordered_inputs(data)), [f"out{index}" for index in range(len(graph_of(data).output))]

    def run(inputs):
        with net.create_extractor() as extractor:
            arrays = {f"in{index}": narrowed(inputs[name]) for index, name in enumerate(names)}
            for blob, array in arrays.items():
                extractor.input(blob, ncnn.Mat(array, **batches.get(blob, {})).clone())
            return [extractor.extract(blob)[1].numpy(**batches.get(blob, {})).copy() for blob in outputs]

    return run


class ConvertedPeer(NamedTuple):
    modules: list[str]
    convert: Callable
    load: Callable


CONVERTED_PEERS = {
    "MNN": ConvertedPeer(["MNN"], convert_for_mnn, load_in_mnn),
    "ncnn": ConvertedPeer(["ncnn", "pnnx"], convert_for_ncnn, load_in_ncnn),
}
