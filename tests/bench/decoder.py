#!/usr/bin/env python3
"""Race tessera.Decoder against ONNX Runtime on one export: decoder.py FOLDER [--text FILE].

FOLDER comes from Optimum or from make_decoder.py. Each contestant runs in a process of its own, reads a prompt (for an
encoder-decoder, its source) and generates greedily; ONNX Runtime is handed its cache back, as Optimum does it. With
--text, it gives each one's perplexity on that text instead, which needs the tokenizers package.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

CONTESTANTS = ("tessera", "onnxruntime")
FIGURES = ("first token s", "prompt s", "tokens/s", "whole s", "peak MB")
WINDOW = 256  # tokens that are scored from one empty cache


class OnnxRuntimeDecoder:
    """As much of Decoder as is used here."""

    def __init__(self, folder, threads):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        has_encoder = (folder / "encoder_model.onnx").exists()
        self.encoder = onnxruntime.InferenceSession(folder / "encoder_model.onnx", options) if has_encoder else None
        path = folder / ("decoder_model_merged.onnx" if has_encoder else "model.onnx")
        self.session = onnxruntime.InferenceSession(path, options)
        self.inputs = {each.name: each.shape for each in self.session.get_inputs()}
        self.outputs = [each.name for each in self.session.get_outputs()]
        genai = folder / "genai_config.json"
        self.head_size = json.loads(genai.read_text())["model"]["decoder"]["head_size"] if genai.exists() else None
        self.reset()

    def reset(self):
        self.length = 0
        self.known = {
            name: np.zeros((1, shape[1], 0, self.head_size or shape[3]), np.float32)
            for name, shape in self.inputs.items()
            if name.startswith("past")
        }

    def encode(self, source):
        self.reset()
        mask = np.ones((1, len(source)), np.int64)
        feed = dict(zip((each.name for each in self.encoder.get_inputs()), (source[None], mask), strict=False))
        self.known |= {"encoder_hidden_states": self.encoder.run(None, feed)[0], "encoder_attention_mask": mask}

    def feed(self, ids):
        positions = np.arange(self.length, self.length + len(ids))
        given = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, positions[-1] + 1), np.int64)}
        given |= {"position_ids": positions[None], "cache_position": positions, **self.known}
        given["use_cache_branch"] = np.array([self.length > 0])
        logits, *caches = self.session.run(None, {name: given[name] for name in self.inputs})
        for name, cache in zip(self.outputs[1:], caches, strict=True):
            if self.length == 0 or "encoder" not in name:
                self.known[name.replace("present", "past_key_values")] = cache
        self.length += len(ids)
        return logits[0, -1]


def opener(args):
    if args.contestant == "onnxruntime":
        import onnxruntime  # noqa: F401, so that the import is not timed

        return lambda: OnnxRuntimeDecoder(args.folder, args.threads)
    import tessera

    return lambda: tessera.Decoder(args.executable or args.folder, threads=args.threads, state_precision=args.cache)


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def time_generating(args):
    prompt, source = np.array([100 + 37 * index % 9000 for index in range(args.prompt)]), None
    if (args.folder / "encoder_model.onnx").exists():
        config = json.loads((args.folder / "config.json").read_text())
        bins = config.get("num_mel_bins")
        source = np.random.default_rng(0).normal(0, 0.5, (bins, 3000)).astype(np.float32) if bins else prompt
        prompt = [config["decoder_start_token_id"]]
    open_decoder = opener(args)
    interpreter, start = peak_megabytes(), time.perf_counter()
    decoder, first_token = open_decoder(), None
    for _ in range(2):  # the first pass warms up
        decoder.reset()
        began = time.perf_counter()
        if source is not None:
            decoder.encode(source)
        tokens = [int(decoder.feed(prompt).argmax())]
        read = time.perf_counter()
        first_token = first_token or read - start
        for _ in range(args.tokens):
            tokens.append(int(decoder.feed(tokens[-1:]).argmax()))
        end = time.perf_counter()
    return [first_token, read - began, args.tokens / (end - read), end - began, peak_megabytes() - interpreter], tokens


def perplexity(args):
    from tokenizers import Tokenizer

    text = " ".join(args.text.read_text().split())
    ids = Tokenizer.from_file(str(args.folder / "tokenizer.json")).encode(text).ids[: args.tokens]
    decoder, losses = opener(args)(), []
    for position, token in enumerate(ids[:-1]):
        if position % WINDOW == 0:
            decoder.reset()
        logits = decoder.feed([token]).astype(np.float64)
        losses.append(np.log(np.exp(logits - logits.max()).sum()) + logits.max() - logits[ids[position + 1]])
    return float(np.exp(np.mean(losses)))


def in_process(contestant):
    return json.loads(subprocess.check_output([sys.executable, *sys.argv, "--contestant", contestant]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text", type=Path)
    parser.add_argument("--executable", type=Path, help="a .tsx file for Tessera to open instead")
    parser.add_argument("--cache", choices=("fp32", "fp16"), help="of Tessera")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prompt", type=int, default=256)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--contestant", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.contestant:
        print(json.dumps((perplexity if args.text else time_generating)(args)))
    elif args.text:
        ours, theirs = map(in_process, CONTESTANTS)
        print(f"perplexity: tessera {ours:.3f}, onnxruntime {theirs:.3f}; ratio {ours / theirs:.4f}")
    else:
        rounds = [[in_process(name) for name in CONTESTANTS] for _ in range(args.rounds)]
        print(f"{'':14}{'tessera':>12}{'onnxruntime':>12}{'ratio':>8}")
        for index, figure in enumerate(FIGURES):
            pairs = [[figures[index] for figures, _ in results] for results in rounds]
            columns = "".join(f"{median(column):12.3f}" for column in zip(*pairs, strict=True))
            print(f"{figure:14}{columns}{median(ours / theirs for ours, theirs in pairs):8.2f}")
        (_, ours), (_, theirs) = rounds[0]
        print("the same tokens" if ours == theirs else "different tokens")


if __name__ == "__main__":
    main()
