#!/usr/bin/env python3
"""Chat with a small language model: chat.py [NAME | FOLDER].

A name is fetched from Hugging Face, and exported in four bits the first time, by ONNX Runtime GenAI's builder.
Needs transformers and jinja2, and for that export onnxruntime-genai, onnx-ir and torch.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tessera
from transformers import AutoTokenizer, TextStreamer

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tessera")


def exported(name: str) -> Path:
    folder = Path(name) if Path(name).is_dir() else CACHE / name.replace("/", "--")
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", name, "-p", "int4", "-e", "cpu"]
            builder += ["-o", f"{scratch}/model", "-c", scratch, "--extra_options", "hf_token=false"]
            if subprocess.run(builder, stdout=sys.stderr, check=False).returncode:
                sys.exit(f"{name} could not be exported")
            Path(scratch, "model").rename(folder)
    return folder


def sample(logits: np.ndarray, temperature: float, random: np.random.Generator) -> int:
    """Adding Gumbel noise and taking the largest draws from the softmax."""
    return int((logits + temperature * random.gumbel(size=len(logits))).argmax())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--temperature", type=float, default=0.3)
    parser.add_argument("--longest", type=int, default=512, help="the most tokens in an answer")
    args = parser.parse_args()
    folder = exported(args.model)
    tokenizer, decoder = AutoTokenizer.from_pretrained(folder), tessera.Decoder(folder)
    random = np.random.default_rng()
    messages: list[dict[str, str]] = []
    fed: list[int] = []
    while True:
        messages.append({"role": "user", "content": input("> ")})
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        prompt = tokenizer.encode(text, add_special_tokens=False)
        # The cache keeps what the conversation so far has in common with the new prompt.
        kept = next((i for i, (old, new) in enumerate(zip(fed, prompt[:-1], strict=False)) if old != new), None)
        kept = min(len(fed), len(prompt) - 1) if kept is None else kept
        decoder.rewind(len(fed) - kept)
        logits = decoder.feed(prompt[kept:])
        streamer, answer = TextStreamer(tokenizer), list[int]()
        while (
            len(answer) < args.longest and (token := sample(logits, args.temperature, random)) != tokenizer.eos_token_id
        ):
            streamer.put(np.array([token]))
            answer.append(token)
            logits = decoder.feed([token])
        streamer.end()
        fed = prompt + answer
        messages.append({"role": "assistant", "content": tokenizer.decode(answer)})


if __name__ == "__main__":
    try:
        main()
    except (EOFError, KeyboardInterrupt):
        print()
    except tessera.Error as error:
        sys.exit(str(error))
