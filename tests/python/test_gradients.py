"""Gradients, from a session and through PyTorch."""

import numpy as np
import pytest
import tessera
from models import SCALER, serialised
from numpy.testing import assert_array_equal

X = np.float32([[1, 2], [3, 4], [5, 6]])


def test_a_session_gives_gradients():
    session = tessera.InferenceSession(serialised(SCALER), grad=["x", "w"])
    _, x_grad, w_grad = session.run(None, {"x": X})
    assert x_grad.tolist() == [[2, 3]] * 3 and w_grad.tolist() == [[9, 9], [12, 12]]
    assert_array_equal(session.run(["w_grad"], {"x": X, "y_grad": X})[0], X.T @ X)


def test_a_model_is_a_pytorch_function():
    torch = pytest.importorskip("torch")
    text = """g (double[N,2] x, int64[1] row) => (double[N,2] y, double[1,2] z, int64[1] same)
        <double[2,2] w = {2, 0, 0, 3}> { p = MatMul(x, w) y = Tanh(p) z = Gather(y, row) same = Identity(row) }"""
    x, w, row = torch.tensor(X / 9.0, dtype=torch.double), torch.eye(2, dtype=torch.double), torch.tensor([1])
    function = tessera.torch.Function(serialised(text), weights=["w"])
    torch.testing.assert_close(function(x, row, w)[0], x.tanh())
    assert torch.autograd.gradcheck(lambda w: function(x, row, w)[:2], w.requires_grad_())
    assert torch.autograd.gradcheck(lambda x, w: function(x, row, w)[:2], (x.requires_grad_(), w))

    x = torch.tensor(X, requires_grad=True)
    tessera.torch.Function(serialised(SCALER))(x).sum().backward()
    assert x.grad.tolist() == [[2, 3]] * 3


def test_a_random_model_has_no_backward_pass():
    torch = pytest.importorskip("torch")
    function = tessera.torch.Function(
        serialised("g (float[9] x) => (float[9] y) { r = RandomNormalLike(x) y = Mul(x, r) }")
    )
    with pytest.raises(tessera.Error, match="random numbers"):
        function(torch.ones(9, requires_grad=True)).sum().backward()
