#!/usr/bin/env python3
"""Transcribe speech with Whisper: transcribe.py SOUND [NAME | FOLDER].

A name is fetched from Hugging Face, and exported the first time, by Optimum.
Needs transformers, soundfile and soxr, and for that export optimum-onnx and torch.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import tessera
from transformers import TextStreamer, WhisperProcessor

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tessera")
RATE, WINDOW_SECONDS = 16000, 30


def exported(name: str) -> Path:
    folder = Path(name) if Path(name).is_dir() else CACHE / name.replace("/", "--")
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            exporter = [sys.executable, "-m", "optimum.exporters.onnx", "--model", name, f"{scratch}/model"]
            if subprocess.run(exporter, stdout=sys.stderr, check=False).returncode:
                sys.exit(f"{name} could not be exported")
            Path(scratch, "model").rename(folder)
    return folder


def words(decoder: tessera.Decoder, config: dict[str, Any]) -> Iterator[int]:
    """The likeliest tokens for the sound that was last encoded, in the language that the model hears."""
    logits = decoder.feed([config["decoder_start_token_id"]])
    prompt = [config["no_timestamps_token_id"]]
    if config.get("is_multilingual"):
        prompt[:0] = (
            max(config["lang_to_id"].values(), key=lambda token: logits[token]),
            config["task_to_id"]["transcribe"],
        )
    logits = decoder.feed(prompt)
    while decoder.length != decoder.context:
        logits[config["suppress_tokens"]] = -np.inf
        token = int(logits.argmax())
        if token == config["eos_token_id"]:
            return
        yield token
        logits = decoder.feed([token])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sound", type=Path, help="WAV, FLAC, Ogg or MP3, at any rate")
    parser.add_argument("model", nargs="?", default="openai/whisper-tiny")
    args = parser.parse_args()
    with args.sound.open("rb") as file:
        channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
    sound = soxr.resample(channels.mean(axis=1), rate, RATE)
    folder = exported(args.model)
    processor, decoder = WhisperProcessor.from_pretrained(folder), tessera.Decoder(folder)
    config = json.loads((folder / "generation_config.json").read_text())
    streamer = TextStreamer(processor.tokenizer, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    for start in range(0, len(sound), RATE * WINDOW_SECONDS):
        window = sound[start : start + RATE * WINDOW_SECONDS]
        decoder.encode(processor(window, sampling_rate=RATE, return_tensors="np").input_features)
        for token in words(decoder, config):
            streamer.put(np.array([token]))
    streamer.end()


if __name__ == "__main__":
    try:
        main()
    except (OSError, soundfile.LibsndfileError, tessera.Error) as error:
        sys.exit(str(error))
