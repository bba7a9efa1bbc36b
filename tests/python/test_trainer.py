"""Trainer, against gradient descent worked out in NumPy and against `tessera train`."""

import subprocess

import numpy as np
import onnx
import pytest
import tessera
from models import SCALER, serialised
from numpy.testing import assert_allclose, assert_array_equal
from tessera._inspect import COMMAND

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 12, 2)).astype(np.float32)
W = np.float32([[2, 0], [0, 3]])


def weights(trainer, folder):
    trainer.save(folder / "trained.onnx")
    return onnx.numpy_helper.to_array(onnx.load(folder / "trained.onnx").graph.initializer[0])


@pytest.mark.parametrize("options", [{}, {"device": "mk2", "tiles": 8}, {"accumulate": 2}])
def test_steps_on_batches_of_changing_sizes_follow_the_formula(tmp_path, options):
    trainer = tessera.Trainer(serialised(SCALER), loss="mse", optimizer="sgd", lr=0.1, momentum=0.5, **options)
    assert_array_equal(weights(trainer, tmp_path), W)
    w, velocity, rate = W.astype(float), 0, 0.1
    for step, rows in enumerate([4, 4, 2, 4, 6, 8, 12, 4]):
        if step == 3:
            trainer.set_lr(rate := 0.05)
        error = X[:rows] @ w - Y[:rows]
        assert trainer.step(X[:rows], Y[:rows]) == pytest.approx(np.mean(error**2), rel=1e-5)
        velocity = 0.5 * velocity + 2 * X[:rows].T @ error / error.size
        w -= rate * velocity
    assert trainer.steps == 8
    assert_allclose(weights(trainer, tmp_path), w, rtol=1e-5)
    assert trainer.evaluate({"x": X[:7]}, Y[:7]) == (pytest.approx(np.mean((X[:7] @ w - Y[:7]) ** 2), rel=1e-5), None)


def test_evaluation_may_come_first_and_counts_right_answers():
    trainer = tessera.Trainer(serialised(SCALER), loss="cross-entropy", batch=4)
    assert trainer.evaluate([[1, 0], [0, 1], [1, 0]], [0, 1, 1]).accuracy == pytest.approx(2 / 3)
    assert trainer.steps == 0


def test_it_agrees_with_the_command_and_shares_its_checkpoints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(serialised(SCALER))
    np.savez("data.npz", x=X, target=Y)

    def command(flags):
        words = (
            f"train m.onnx --data data.npz --device host --loss mse --lr 0.1 --warmup 2 --batch 4 --no-shuffle {flags}"
        )
        subprocess.run([COMMAND, *words.split()], check=True, capture_output=True)

    def trainer_from(checkpoint):
        trainer = tessera.Trainer("m.onnx", loss="mse", lr=0.1, warmup=2)
        if checkpoint:
            trainer.load_checkpoint(checkpoint)
        return trainer

    def train(trainer, until):
        for step in range(trainer.steps, until):
            rows = slice(step % 3 * 4, step % 3 * 4 + 4)
            trainer.step(X[rows], Y[rows])
        return weights(trainer, tmp_path)

    command("--steps 6 -o six.onnx")
    command("--steps 3 -o three.onnx --checkpoint theirs")
    three, six = (onnx.numpy_helper.to_array(onnx.load(f"{n}.onnx").graph.initializer[0]) for n in ("three", "six"))
    trainer = trainer_from(None)
    assert_array_equal(train(trainer, 3), three)
    trainer.save_checkpoint("ours")
    assert_array_equal(train(trainer, 6), six)
    trainer.load_checkpoint("ours")
    assert trainer.steps == 3
    assert_array_equal(train(trainer, 6), six)
    assert_array_equal(weights(trainer_from("theirs"), tmp_path), three)
    assert_array_equal(train(trainer_from("theirs"), 6), six)
    command("--steps 6 -o resumed.onnx --checkpoint ours --resume")
    assert (tmp_path / "resumed.onnx").read_bytes() == (tmp_path / "six.onnx").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "what to minimise"),
        ({"loss": "mse", "optimizer": "adamm"}, "no optimizer 'adamm'"),
        ({"loss": "mse", "momentum": 0.9}, "does not apply"),
        ({"loss": "mse", "lr": "fast"}, "not a number"),
        ({"loss": "mse", "schedule": "cosine"}, "needs --steps"),
        ({"loss": "mse", "grad": "x"}, "does not go with training"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(tessera.UsageError, match=message):
        tessera.Trainer(serialised(SCALER), **options)


def test_what_is_refused_changes_nothing(tmp_path):
    (tmp_path / "m.onnx").write_bytes(serialised(SCALER))
    tessera.Trainer(tmp_path / "m.onnx", loss="mse", optimizer="sgd").save_checkpoint(tmp_path / "other")
    trainer = tessera.Trainer(tmp_path / "m.onnx", loss="mse", accumulate=2, schedule="linear", steps=2)
    trainer.step(X, Y)
    before = weights(trainer, tmp_path)
    for call, message in [
        (lambda: trainer.step(X), "no array 'target'"),
        (lambda: trainer.step(X, Y[:4]), "has 4 rows"),
        (lambda: trainer.step(X[:5], Y[:5]), "takes 4 examples, and the batch has 5"),
        (lambda: trainer.step(X[:0], Y[:0]), "one example or more"),
        (lambda: trainer.step(X.reshape(6, 4), Y[:6]), "do not fit"),
        (lambda: trainer.step(X * np.nan, Y), "NaN.*row 0"),
        (lambda: trainer.load_checkpoint(tmp_path / "m.onnx"), "not a checkpoint"),
        (lambda: trainer.load_checkpoint(tmp_path / "other"), "from another run"),
        (lambda: trainer.save(tmp_path / "m.onnx"), "replace"),
        (lambda: trainer.set_lr(-1), "at least 0"),
    ]:
        with pytest.raises(tessera.Error, match=message):
            call()
        assert trainer.steps == 1
        assert_array_equal(weights(trainer, tmp_path), before)
    trainer.step(X, Y)
    with pytest.raises(tessera.Error, match="schedule has ended"):
        trainer.step(X, Y)


def test_lora_and_label_weights_are_keywords(tmp_path):
    options = {"loss": "cross-entropy", "ignore_label": -1, "class_weights": [1, 3]}
    labels = np.arange(12) % 3 - 1
    trainer = tessera.Trainer(serialised(SCALER), lora=1, lr=0.1, **options)
    for _ in range(3):
        trainer.step(X, labels)
    merged = weights(trainer, tmp_path)
    assert np.linalg.matrix_rank(merged - W, tol=1e-5) == 1
    scores, kept = (X @ merged)[labels >= 0], labels[labels >= 0]
    terms = np.log(np.exp(scores).sum(1)) - scores[np.arange(len(kept)), kept]
    assert trainer.evaluate(X, labels)[0] == pytest.approx(np.average(terms, weights=1 + 2 * kept), rel=1e-5)
