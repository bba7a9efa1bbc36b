"""The runtimes that Tessera is raced against, each set up for its lowest latency in float32."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from cases import read_inputs

PEERS = ("onnxruntime", "openvino")


def load(peer, model, threads):
    """Returns a function from named inputs to a list of outputs."""
    if peer == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options)
        return lambda inputs: session.run(None, inputs)
    import openvino

    config = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(str(model), "CPU", config).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def median_ms(peer, data, threads):
    """Times warm runs for a second, as `tessera bench` does."""
    inputs = read_inputs(data)
    run = load(peer, data.parent / "model.onnx", threads)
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


if __name__ == "__main__":
    print(json.dumps({"median_ms": median_ms(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))}))
