"""Writes BERT-large's encoder, for 128 tokens, to be planned and not run: its weights are a sparse file of zeros.

python3 make_bert_large.py FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS, WIDTH, HEADS, TOKENS, VOCABULARY = 24, 1024, 16, 128, 30522


class Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.size = 0
        self.scope = "/embeddings"

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.scope}/{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, value: np.ndarray) -> str:
        return self.op("Constant", value=numpy_helper.from_array(value))

    def weight(self, *dims: int) -> str:
        length = 4 * int(np.prod(dims))
        tensor = TensorProto(name=f"w{len(self.initializers)}", data_type=TensorProto.FLOAT, dims=dims)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in ("location", "weights"), ("offset", self.size), ("length", length):
            tensor.external_data.add(key=key, value=str(value))
        self.size += length
        self.initializers.append(tensor)
        return tensor.name

    def dense(self, x: str, rows: int, columns: int) -> str:
        return self.op("Add", self.op("MatMul", x, self.weight(rows, columns)), self.weight(columns))

    def norm(self, x: str) -> str:
        return self.op("LayerNormalization", x, self.weight(WIDTH), self.weight(WIDTH), epsilon=1e-12)

    def heads(self, x: str, order: list[int]) -> str:
        shape = self.constant(np.array([1, TOKENS, HEADS, WIDTH // HEADS]))
        return self.op("Transpose", self.op("Reshape", self.dense(x, WIDTH, WIDTH), shape), perm=order)

    def layer(self, x: str) -> str:
        scores = self.op("MatMul", self.heads(x, [0, 2, 1, 3]), self.heads(x, [0, 2, 3, 1]))
        scores = self.op("Mul", scores, self.constant(np.array((WIDTH // HEADS) ** -0.5, np.float32)))
        mixed = self.op("MatMul", self.op("Softmax", scores), self.heads(x, [0, 2, 1, 3]))
        mixed = self.op("Transpose", mixed, perm=[0, 2, 1, 3])
        mixed = self.op("Reshape", mixed, self.constant(np.array([1, TOKENS, WIDTH])))
        x = self.norm(self.op("Add", x, self.dense(mixed, WIDTH, WIDTH)))
        hidden = self.op("Gelu", self.dense(x, WIDTH, 4 * WIDTH))
        return self.norm(self.op("Add", x, self.dense(hidden, 4 * WIDTH, WIDTH)))


def main() -> None:
    w, folder = Writer(), Path(sys.argv[1])
    x = w.norm(w.op("Add", w.op("Gather", w.weight(VOCABULARY, WIDTH), "tokens"), w.weight(TOKENS, WIDTH)))
    for layer in range(LAYERS):
        w.scope = f"/layer.{layer}"
        x = w.layer(x)
    tokens = helper.make_tensor_value_info("tokens", TensorProto.INT64, [1, TOKENS])
    states = helper.make_tensor_value_info(x, TensorProto.FLOAT, [1, TOKENS, WIDTH])
    graph = helper.make_graph(w.nodes, "bert-large", [tokens], [states], w.initializers)
    folder.mkdir(parents=True, exist_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with open(folder / "weights", "wb") as file:
        file.truncate(w.size)


if __name__ == "__main__":
    main()
