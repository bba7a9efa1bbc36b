"""Maps are dicts in Python, and have a form in each kind of file."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import tessera
from models import serialised
from onnx import numpy_helper

OPSETS = '"": 21, "ai.onnx.ml": 3'

COUNTS = """counts (map(string, float) x) => (float[1,3] y, seq(map(int64, float)) z) {
    y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b", "é"]> (x)
    z = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 3, 5]> (y)
}"""


@pytest.mark.parametrize("device", ["host", "mk2"])
def test_dicts_go_in_and_come_out(device):
    session = tessera.InferenceSession(serialised(COUNTS, OPSETS), device=device)
    assert session.get_inputs()[0].type == "map(string,tensor(float))"
    assert session.get_outputs()[1].type == "seq(map(int64,tensor(float)))"
    for given, row in ({"é": 2, "unknown": 9, "a": 0.5}, [0.5, 0, 2]), ({"b": 1}, [0, 1, 0]), ({}, [0, 0, 0]):
        y, z = session.run(None, {"x": given})
        assert y.tolist() == [row] and z == [dict(zip([7, 3, 5], row, strict=True))]


@pytest.mark.parametrize("given", [{1: 2.0}, {"a": "b"}, [{"a": 1}, {"a": 2}], np.zeros(3, np.float32)])
def test_anything_else_is_refused(given):
    with pytest.raises(tessera.Error, match='"x"'):
        tessera.InferenceSession(serialised(COUNTS, OPSETS)).run(None, {"x": given})


@pytest.mark.parametrize(
    ("attributes", "result", "expected"),
    [
        ('cast_to = "TO_INT64"', "int64", [1, 2, 9]),
        ('map_form = "SPARSE", max_map = 4', "float", [1.5, 0, 2, 0]),
        ('cast_to = "TO_STRING"', "string", ["1.5", "2", "9"]),
    ],
)
def test_cast_map_orders_by_key(attributes, result, expected):
    text = f"g (map(int64, float) x) => ({result}[1,N] y) {{ y = ai.onnx.ml.CastMap <{attributes}> (x) }}"
    [y] = tessera.InferenceSession(serialised(text, OPSETS)).run(None, {"x": {2: 2, 8: 9, 0: 1.5}})
    assert y.tolist() == [expected]


def test_the_command_line_reads_prints_and_writes_maps(tmp_path):
    def command(*words):
        return subprocess.check_output([Path(tessera.__file__).with_name("tessera"), *words], text=True)

    model, data = tmp_path / "model.onnx", tmp_path / "test_data_set_0"
    model.write_bytes(serialised(COUNTS, OPSETS))
    np.savez(tmp_path / "x.npz", keys=["b", "a"], values=[0.25, 4])
    assert "z: 1 map of 3 keys\n  7     3  5\n  4  0.25  0\n" in command("run", model, "-i", f"x={tmp_path}/x.npz")

    data.mkdir()
    (data / "input_0.pb").write_bytes(numpy_helper.from_dict({"b": np.float32(2)}, "x").SerializeToString())
    command("run", model, "-i", data, "-o", tmp_path / "y.npz")
    arrays = np.load(tmp_path / "y.npz")
    assert arrays["z.keys"].tolist() == [7, 3, 5] and arrays["z.values"].tolist() == [[0, 2, 0]]

    command("run", model, "-i", data, "-o", f"{data}/")
    written = onnx.SequenceProto.FromString((data / "output_1.pb").read_bytes())
    assert numpy_helper.to_list(written) == [{7: 0, 3: 2, 5: 0}]
    command("check", tmp_path)
