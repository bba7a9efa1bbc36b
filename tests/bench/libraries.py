#!/usr/bin/env python3
"""Unmodified libraries on ONNX Runtime and under `python -m tessera`: libraries.py [JOB ...].

A job's time runs from opening its models to its last answer, in a new process, and leaves out only the imports.
The answers must agree, and falling back is an error.
Needs the tessera package, onnxruntime, onnx, rapidocr, piper-tts, silero-vad and huggingface_hub.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from pathlib import Path
from statistics import median

import numpy as np

ROOT = Path(__file__).parents[2]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TEXT = (
    "A compiler reads a model once, and plans every step of it. Then it runs. "
    "No two of these sentences have the same length, so each of them is a new shape. "
    "Does the voice sound the same on both? It should, to within the rounding of a few thousand sums."
)


def speaker():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    model, config = (hf_hub_download("rhasspy/piper-voices", VOICE + suffix) for suffix in ("", ".json"))
    no_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [chunk.audio_float_array for chunk in PiperVoice.load(model, config).synthesize(TEXT, no_noise)]


def piper(folder):
    speak = speaker()
    return lambda: (None, np.concatenate(speak()))


def rapidocr(folder):
    from rapidocr import RapidOCR

    def read():
        result = RapidOCR(params={"Global.log_level": "error"})(ROOT / "docs/report.png")
        return result.txts, np.array(result.scores)

    return read


def silero_vad(folder):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    sound = torch.from_numpy(np.load(folder / "speech.npy"))

    def listen():
        model = load_silero_vad(onnx=True)
        return get_speech_timestamps(sound, model), model.audio_forward(sound, 16000).numpy()

    return listen


def write_speech(folder):
    """About a minute at 16 kHz, with a second's silence after each sentence."""
    sound = np.concatenate([np.pad(sentence, (0, 22050)) for sentence in speaker()()] * 3)
    times = np.arange(0, len(sound), 22050 / 16000)
    np.save(folder / "speech.npy", np.interp(times, np.arange(len(sound)), sound).astype(np.float32))


JOBS = {"rapidocr": rapidocr, "piper-tts": piper, "silero-vad": silero_vad}


def serve(name, folder):
    if "tessera" in sys.modules:
        warnings.simplefilter("error", sys.modules["tessera"].FallbackWarning)
    job = JOBS[name](folder)
    start = time.perf_counter()
    exact, numbers = job()
    (folder / "result").write_bytes(pickle.dumps((time.perf_counter() - start, exact, numbers)))


def race(name, rounds, folder):
    def run(*launcher):
        subprocess.run([sys.executable, *launcher, __file__, name, "--serve", folder], check=True)
        return pickle.loads((folder / "result").read_bytes())

    if name == "silero-vad":
        write_speech(folder)
    results = [(run("-m", "tessera"), run()) for _ in range(rounds)]
    (_, exact, numbers), (_, their_exact, their_numbers) = results[0]
    if exact != their_exact or numbers.shape != their_numbers.shape or not numbers.size:
        sys.exit(f"{name}: the answers differ")
    # The norm decides, since a vocoder turns rounding into spikes: ONNX Runtime's own optimisation levels differ by 1e-3.
    error, worst = (
        np.linalg.norm((numbers - their_numbers).ravel(), p) / np.linalg.norm(their_numbers.ravel(), p)
        for p in (2, np.inf)
    )
    ours, theirs = (median(result[0] for result in column) for column in zip(*results))
    print(
        f"{name:12} {ours:8.3f} s {theirs:8.3f} s {theirs / ours:6.2f}x   differs by {error:.0e} in norm, {worst:.0e} at worst"
    )
    if not error < 1e-3:
        sys.exit(f"{name}: the answers differ")


def race_one_call(model):
    import onnxruntime
    import tessera

    def timer(package):
        session = package.InferenceSession(model)
        feed = {arg.name: np.ones(arg.shape, np.float32) for arg in session.get_inputs()}
        return timeit.Timer(lambda: session.run(None, feed))

    timers = timer(tessera), timer(onnxruntime)
    rounds = [[timer.timeit(1000) * 1e3 for timer in timers] for _ in range(101)]
    ours, theirs = map(median, zip(*rounds))
    print(f"{'one call':12} {ours:7.2f} us {theirs:7.2f} us {theirs / ours:6.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(JOBS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--call", metavar="MODEL", help="time one call on this model, and nothing else")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args.names[0], args.serve)
    print(f"{'':12} {'tessera':>10} {'ORT':>10} speed-up")
    if args.call:
        return race_one_call(args.call)
    with tempfile.TemporaryDirectory() as folder:
        for name in args.names:
            race(name, args.rounds, Path(folder))


if __name__ == "__main__":
    main()
