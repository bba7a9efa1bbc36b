#!/usr/bin/env python3
"""Check published ONNX files against ONNX Runtime. Each is compiled once, with its shapes left open, and that one
executable is run at several lengths. The models are left as cases in the given folder.

Needs numpy, onnx, onnxruntime, tokenizers and huggingface_hub. Flags after the folder go to the compiler.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from cases import write_runtime_case
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from tokenizers import Tokenizer

LENGTHS = (7, 14, 20, 32, 48, 64, 80, 101)
PROSE = """The ferry left before dawn, and by the time the fog lifted we could no longer see the harbour. My aunt, who had
made the crossing every spring for forty years, unpacked bread and cheese and asked whether I had remembered to pay the
electricity bill. I had not. Prices had doubled since the winter, she said, and the council still refused to mend the
road to the school. Two students beside us argued about a chemistry exam, while a dog slept under the bench. Around noon
the engine stopped, and the captain announced that we would wait for the tide."""


def sentence(rng, length):
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    first, *words, last = tokenizer.encode(PROSE).ids
    start = rng.integers(len(words) - length + 3)
    ids = np.array([[first, *words[start : start + length - 2], last]])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def phonemes(rng, length):
    noise, duration, duration_noise = 0, 1, 0
    scales = np.array([noise, duration, duration_noise], np.float32)
    return {"input": rng.integers(1, 120, (1, length)), "input_lengths": np.array([length]), "scales": scales}


# Each has its repository, its file, its inputs, and the largest difference allowed, as a share of the largest output.
# In the quantised file one activation that rounds the other way moves everything after it.
MODELS = {
    "published-minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", sentence, 1e-4),
    "published-minilm-quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", sentence, 0.05),
    "published-piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", phonemes, 1e-3),
}


def first_output(folder):
    return numpy_helper.to_array(onnx.load_tensor(folder / "output_0.pb"))


def check(args, name, scratch):
    repository, file, make_inputs, allowed = MODELS[name]
    folder, rng = args.folder / name, np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(repository, file), folder / "model.onnx")
    write_runtime_case(folder, [make_inputs(rng, length) for length in LENGTHS], share=allowed)
    subprocess.run([args.tessera, "compile", folder / "model.onnx", *args.flags, "-o", scratch / "m.tsx"], check=True)
    agrees = True
    for number, length in enumerate(LENGTHS):
        data = folder / f"test_data_set_{number}"
        subprocess.run([args.tessera, "run", scratch / "m.tsx", "-i", data, "-o", f"{scratch}/"], check=True)
        got, want = first_output(scratch), first_output(data)
        share = np.abs(got - want).max() / np.abs(want).max() if got.shape == want.shape else np.inf
        print(f"{name}, length {length}: {list(got.shape)}, differs by {share:.1e} of the largest value")
        agrees &= bool(share <= allowed)
    return agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tessera", default="tessera", help="the program to test")
    parser.add_argument("folder", type=Path)
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        verdicts = [check(args, name, Path(scratch)) for name in MODELS]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
