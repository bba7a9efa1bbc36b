"""Programs written for ONNX Runtime. Each runs in a process of its own, since a patch lasts."""

import os
import subprocess
import sys
import textwrap

import pytest
import tessera
from models import SCALER, serialised

PRELUDE = """
import sys, warnings
import numpy as np, onnxruntime as ort
feed = {"x": np.float32([[1, 2]])}
def on_tessera(session):
    return hasattr(session, "_compiled") and getattr(session, "_fallback", None) is None
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(tessera.__path__[0]))
    (tmp_path / "m.onnx").write_bytes(serialised(SCALER))

    def run(text, *arguments, launcher=("-m", "tessera")):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(text))
        words = [sys.executable, *launcher, "script.py", *arguments]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


def test_a_script_gets_tesseras_sessions_its_arguments_and_its_status(run):
    done = run(
        """
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        session = ort.InferenceSession("m.onnx", sess_options=options, providers=ort.get_available_providers())
        binding = ort.IOBinding(session)
        binding.bind_cpu_input("x", feed["x"])
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        print(on_tessera(session), isinstance(session, ort.InferenceSession), binding.copy_outputs_to_cpu()[0], sys.argv[1:])
        sys.exit(3)
        """,
        "--flag",
    )
    assert (done.returncode, done.stdout, done.stderr) == (3, "True True [[2. 6.]] ['--flag']\n", "")


def test_names_and_subclasses_from_before_the_patch(run):
    done = run(
        """
        from onnxruntime import InferenceSession
        class Early(InferenceSession):
            def __init__(self, path):
                super().__init__(path, providers=["CPUExecutionProvider"])
        old = InferenceSession("m.onnx"), Early("m.onnx")
        import tessera
        tessera.patch_onnxruntime(threads=1)
        tessera.patch_onnxruntime()
        for session in *old, InferenceSession("m.onnx"), Early("m.onnx"):
            print(on_tessera(session), session.run(None, feed)[0])
        """,
        launcher=(),
    )
    assert done.stdout == "False [[2. 6.]]\n" * 2 + "True [[2. 6.]]\n" * 2, done.stderr


def test_a_refused_model_falls_back_and_says_why(run, tmp_path):
    text = "g (float[N,2] x) => (float[N,2] y) { y = Neg(x) }"
    (tmp_path / "open.onnx").write_bytes(serialised(text))
    done = run(
        """
        import tessera
        tessera.patch_onnxruntime(static=True)
        session = ort.InferenceSession("open.onnx")
        print(on_tessera(session), session.run(["y"], feed)[0], session.get_inputs()[0].shape)
        """
    )
    assert done.stdout == "False [[-1. -2.]] ['N', 2]\n"
    assert "FallbackWarning" in done.stderr and "--static refuses" in done.stderr


def test_bad_input_raises_onnxruntimes_error_and_is_no_reason_to_fall_back(run):
    done = run(
        """
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        session = ort.InferenceSession("m.onnx")
        try:
            session.run(None, {"x": np.zeros(5, np.float32)})
        except InvalidArgument:
            print(on_tessera(session), session.run(None, feed)[0])
        """
    )
    assert done.stdout == "True [[2. 6.]]\n" and "FallbackWarning" not in done.stderr


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_worker_processes_are_patched_too(run, method):
    done = run(
        """
        import multiprocessing
        def work(path):
            return on_tessera(ort.InferenceSession(path))
        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                print(pool.map(work, ["m.onnx"]))
        """,
        method,
    )
    assert done.stdout == "[True]\n", done.stderr


@pytest.mark.parametrize("words", [["script.py"], ["-m", "script"], ["."]])
def test_a_program_is_still_main_after_its_last_line(run, tmp_path, words):
    text = """
        import atexit, os, pickle
        class Job:
            pass
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Job()))).__name__, os.path.isabs(__file__)))
        print(on_tessera(ort.InferenceSession("m.onnx")), sys.argv[1:])
        """
    (tmp_path / "__main__.py").write_text(PRELUDE + textwrap.dedent(text))
    done = run(text, launcher=("-m", "tessera", *words))
    assert done.stdout == "True ['script.py']\nJob True\n", done.stderr


def test_what_only_onnxruntime_has_is_left_to_it(run):
    done = run(
        """
        import json
        options = ort.SessionOptions()
        options.enable_profiling = True
        session = ort.InferenceSession("m.onnx", options)
        session.run(None, feed)
        print(len(json.load(open(session.end_profiling()))) > 0)
        session = ort.InferenceSession("m.onnx")
        print(hasattr(session, "get_tuning_results"), on_tessera(session))
        print(session.get_tuning_results(), session.run(None, feed)[0])
        """
    )
    assert done.stdout == "True\nTrue True\n[] [[2. 6.]]\n", done.stderr
    assert "ONNX Runtime's profile" in done.stderr and "calls get_tuning_results" in done.stderr
