#!/usr/bin/env python3
"""Pass exported models through ONNX Runtime's optimisers and quantisers, and write what they give as cases.

Needs numpy, onnx, onnx-ir and onnxruntime, and the zoo that zoo.py exports. Judge the cases with `tessera check`.
"""

import argparse
import logging
from pathlib import Path

import onnx
import onnxruntime
from cases import read_inputs, write_runtime_case
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


def graph_optimized(source, target, _feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def transformer_optimized(source, target, _feed):
    optimizer.optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(target))


def four_bit(source, target, _feed):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, op_types_to_quantize=("MatMul", "Gather"))
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def dynamic(source, target, _feed):
    quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)


def qdq(source, target, feed):
    # Weights get 7 bits: without VNNI, ONNX Runtime's u8 x i8 products saturate at 16 bits.
    quantization.quantize_static(source, target, Calibration(feed), per_channel=True, reduce_range=True)


def operators(source, target, feed):
    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(source, target, Calibration(feed), quantization.QuantFormat.QOperator, **types)


# One activation that rounds the other way moves everything after it, so these get a share of the largest output.
# The untrained mobilenet-v2 amplifies such a step beyond that share.
ROUNDING = (dynamic, qdq, operators)
RECIPES = {
    "small-cnn": [[graph_optimized], [dynamic], [qdq], [operators]],
    "resnet18": [[graph_optimized], [qdq], [operators], [qdq, graph_optimized]],
    "mobilenet-v2": [[graph_optimized], [qdq], [operators]],
    "minilm": [[graph_optimized], [transformer_optimized], [four_bit], [dynamic], [dynamic, graph_optimized]],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for name, recipes in RECIPES.items():
        feed = read_inputs(args.zoo / name / "test_data_set_0")
        for tools in recipes:
            folder = args.folder / "-".join([name, *(tool.__name__ for tool in tools)])
            folder.mkdir(parents=True, exist_ok=True)
            model = args.zoo / name / "model.onnx"
            for tool in tools:
                tool(model, folder / "next.onnx", feed)
                model = (folder / "next.onnx").replace(folder / "model.onnx")
            write_runtime_case(folder, [feed], share=0.02 if set(tools) & set(ROUNDING) else 1e-4)
            print(folder.name, *sorted({node.op_type for node in onnx.load(model).graph.node if node.domain}))


if __name__ == "__main__":
    main()
