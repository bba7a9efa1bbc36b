"""Pipelines, replicas and several batches in a run, as keywords."""

import numpy as np
import tessera
from models import SCALER, serialised
from numpy.testing import assert_allclose

CHIPS = {"device": "mk2", "tiles": 4, "chips": 2, "pipeline": True, "replicas": 2, "batches_per_step": 2}
X, Y = np.random.default_rng(0).normal(size=(2, 24, 2)).astype(np.float32)


def test_a_session_shares_out_any_number_of_rows():
    host, chips = tessera.InferenceSession(serialised(SCALER)), tessera.InferenceSession(serialised(SCALER), **CHIPS)
    name = host.get_inputs()[0].name
    for rows in 4, 24, 4:
        assert_allclose(chips.run(None, {name: X[:rows]})[0], host.run(None, {name: X[:rows]})[0], rtol=1e-6)


def test_one_call_takes_the_steps_of_a_run():
    host = tessera.Trainer(serialised(SCALER), loss="mse", lr=0.1)
    chips = tessera.Trainer(serialised(SCALER), loss="mse", lr=0.1, accumulate=2, **CHIPS)
    for _ in range(2):
        assert_allclose(chips.step(X[:16], Y[:16]), (host.step(X[:8], Y[:8]) + host.step(X[8:16], Y[8:16])) / 2, 1e-5)
    assert chips.steps == 4
    assert_allclose(chips.evaluate(X, Y).loss, host.evaluate(X, Y).loss, 1e-5)
