"""The IR and the report."""

import pytest
import tessera
from models import serialised

MODEL = serialised("g (float[N,2] x) => (float[N,2] y) { a = Neg(x) dead = Exp(x) b = Mul(a, a) y = Relu(b) }")


def test_the_ir_after_a_pass():
    assert "f32[3,2]" in tessera.dump(MODEL, dim={"N": 3})
    assert "x_grad" not in tessera.dump(MODEL, "import", dim={"N": 3}, grad="x")
    assert "x_grad" in tessera.dump(MODEL, "autodiff", dim={"N": 3}, grad="x")
    with pytest.raises(tessera.UsageError, match=r"^--after: there is no pass 'fodl'.*fold'\??\)?$"):
        tessera.dump(MODEL, "fodl")
    with pytest.raises(tessera.Error, match="cannot read"):
        tessera.dump("-none.onnx")


def test_a_report_as_data_as_text_and_in_a_notebook(tmp_path):
    tessera.InferenceSession(MODEL, device="mk2", tiles=4, dim={"N": 8}).save(tmp_path / "m.tsx")
    for report in tessera.report(MODEL, device="mk2", tiles=4, dim={"N": 8}), tessera.report(tmp_path / "m.tsx"):
        assert report.data["device"]["tiles"] == 4 and f"{report.data['cycles']['total']} modelled" in str(report)
        assert report._repr_html_().count("<") == 2 and "&lt;title&gt;Tessera report" in report._repr_html_()
    assert "on the host" in tessera.report(MODEL, dim={"N": 8})._repr_html_()


def test_a_model_in_memory_is_called_that():
    assert str(tessera.report(MODEL, dim={"N": 8})).startswith("<memory> on the host")
    with pytest.raises(tessera.Error, match=r"^<memory>: it has no IR"):
        tessera.dump(MODEL)
    with pytest.raises(TypeError, match="a path or bytes"):
        tessera.dump(3)
