"""The runtimes that Tessera is raced against, each set up for its lowest latency in float32."""

import contextlib
import json
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
from cases import read_inputs, read_outputs
from converted_peers import CONVERTED_PEERS

PEERS = ("onnxruntime", "openvino")
MOST_SECONDS = 300  # for a peer that converts, to do so or to be timed


def load(peer, model, threads):
    """Returns a function from named inputs to a list of outputs."""
    if peer == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3  # some models draw a warning in each run
        session = onnxruntime.InferenceSession(model, options)
        return lambda inputs: session.run(None, inputs)
    import openvino

    config = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(str(model), "CPU", config).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def median_ms(run, inputs):
    """Times warm runs for a second, as `tessera bench` does."""
    for _ in range(2):
        run(inputs)
    times = []
    end = time.perf_counter() + 1
    while (start := time.perf_counter()) < end or len(times) < 5:
        run(inputs)
        times.append(time.perf_counter() - start)
    return median(times) * 1e3


def reported_ms(command):
    """Each contestant runs in a process of its own, so that its idle threads slow nobody else."""
    return json.loads(subprocess.check_output([str(word) for word in command]))["median_ms"]


def peer_ms(peer, data, threads):
    return reported_ms([sys.executable, __file__, peer, data, threads])


def tessera_ms(tessera, model, data, threads, *flags):
    return reported_ms([tessera, "bench", model, "-i", data, "--threads", threads, "--json", *flags])


def installed_peers():
    """Those of the peers that convert."""
    return [name for name, peer in CONVERTED_PEERS.items() if all(map(find_spec, peer.modules))]


def apart(folder, action, *words):
    """Calls `action` in another process, since it may crash or hang. Gives its result, or None."""
    result = folder / "result.json"
    result.unlink(missing_ok=True)
    command = [str(word) for word in (sys.executable, Path(__file__).resolve(), action, folder, *words)]
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(command, cwd=folder, capture_output=True, timeout=MOST_SECONDS, check=False)
    return json.loads(result.read_text()) if result.exists() else None


def converted_timer(peer, data, folder):
    """Converts a model into a new folder. Returns a function from threads to milliseconds, or to why there are none."""
    folder.mkdir()
    if not apart(folder, "convert", peer, data.resolve()):
        return lambda _: "cannot convert"
    return lambda threads: apart(folder, "time", peer, data.resolve(), threads) or "cannot run"


def agrees(got, expected):
    """Within 1% of the largest value: far looser than Tessera is held to, so that no approximation counts as wrong."""
    got, expected = np.ravel(got).astype(float), np.ravel(expected).astype(float)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return got.size == expected.size and np.allclose(got, expected, rtol=0, atol=0.01 * largest, equal_nan=True)


def time_converted(peer, data, folder, threads):
    run, inputs, expected = CONVERTED_PEERS[peer].load(data, folder, threads), read_inputs(data), read_outputs(data)
    outputs = run(inputs)
    if len(outputs) != len(expected):
        return None
    return median_ms(run, inputs) if all(map(agrees, outputs, expected)) else "wrong answer"


def main(words):
    if words[0] in PEERS:
        peer, data, threads = words[0], Path(words[1]), int(words[2])
        print(json.dumps({"median_ms": median_ms(load(peer, data.parent / "model.onnx", threads), read_inputs(data))}))
        return
    action, folder, peer, data = words[0], Path(words[1]), words[2], Path(words[3])
    if action == "convert":
        result = CONVERTED_PEERS[peer].convert(data, folder)
    else:
        result = time_converted(peer, data, folder, int(words[4]))
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1:])
