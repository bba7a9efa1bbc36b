"""Decoder: a language model with its key-value cache, as a thin layer over a session's state."""

import contextlib
import dataclasses
import functools
import json
import operator
import os
import pathlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tessera._core import Error, UsageError
from tessera._options import Path
from tessera._session import InferenceSession, NodeArg

# The most tokens in one run. Longer runs are no faster, and take more memory.
CHUNK = 256
DECODER_FILES = ("decoder_model_merged.onnx", "model.onnx", "decoder_with_past_model.onnx", "model.tsx")
TOKEN_INPUTS = ("input_ids", "decoder_input_ids")
CROSS_ATTENTION = re.compile(r"encoder|cross")
RECURRENT = re.compile(r"conv|recurrent|ssm")
# genai_config.json does not say where these types of model switch their rotary frequencies.
GENAI_ROPE_SWITCHES = {"phi3": 4096, "phimoe": 4096, "phi3small": 8192}

Array = NDArray[Any]


@functools.cache
def _dtype(declared: str) -> np.dtype[Any]:
    name = declared.removeprefix("tensor(").removesuffix(")")
    return np.dtype({"float": "float32", "double": "float64"}.get(name, name))


def _present_name(past: str, outputs: list[str]) -> str | None:
    names = (past.replace("past_key_values", "present"), past.replace("past", "present"))
    return next((name for name in names if name != past and name in outputs), None)


def _read_json(path: pathlib.Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise Error(f"{path}: {error}") from None


def _rope_switch(config: Mapping[str, Any], genai: Mapping[str, Any]) -> int | None:
    """The length past which LongRoPE gives every position other frequencies, if the model has one."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if "long_factor" not in rope:
        return GENAI_ROPE_SWITCHES.get(genai.get("type", ""))
    key = "original_max_position_embeddings"
    return config.get(key) or rope.get(key) or None


@dataclasses.dataclass
class _Files:
    """An export, with what its configuration says."""

    decoder: pathlib.Path
    opener: pathlib.Path | None  # takes the first tokens, if the decoder cannot compute the cross-attention cache
    encoder: pathlib.Path | None
    context: int | None
    head_size: int | None
    rope_switch: int | None

    @staticmethod
    def find(path: pathlib.Path) -> "_Files":
        folder = path if path.is_dir() else path.parent
        root = folder.parent if folder.name == "onnx" else folder
        genai = _read_json(root / "genai_config.json").get("model", {})
        config = _read_json(root / "config.json")
        if path.is_dir():
            names = [genai["decoder"]["filename"]] if "filename" in genai.get("decoder", {}) else DECODER_FILES
            found = [place / name for place in (path, path / "onnx") for name in names if (place / name).exists()]
            found = found or sorted(path.glob("*.onnx")) + sorted(path.glob("*.tsx"))
            if not found or (found[0].name not in names and len(found) > 1):
                raise UsageError(f"{path} holds none of {', '.join(names)}; give the decoder's own file")
            path = found[0]

        def beside(name: str) -> pathlib.Path | None:
            other = path.with_name(re.sub(r"decoder_(model_merged|with_past_model)", name, path.name))
            return other if other != path and other.exists() else None

        limits = [config.get(key) for key in ("max_target_positions", "max_position_embeddings", "n_positions")]
        has_limit = "relative_attention_num_buckets" not in config
        context = genai.get("context_length") or next((limit for limit in limits if limit and has_limit), None)
        opener = beside("decoder_model") if "with_past" in path.name else None
        head_size = genai.get("decoder", {}).get("head_size")
        return _Files(path, opener, beside("encoder_model"), context, head_size, _rope_switch(config, genai))


def _open(path: pathlib.Path, head_size: int | None, options: Mapping[str, Any]) -> InferenceSession:
    """Opens a decoder to give its last position's logits alone, and to keep its cache."""

    def with_state(state: Mapping[str, str], logits: str, fixes_heads: bool) -> InferenceSession:
        # GenAI's builder leaves the size of a head open.
        dims = {"kv_cache_dim": head_size} if head_size and fixes_heads and path.suffix != ".tsx" else {}
        chosen = {"last_position": logits, "state": state, **options, "dim": dims | options.get("dim", {})}
        return InferenceSession(path, map_file=True, **chosen)

    # Most files have the usual names, and are then opened only once.
    with contextlib.suppress(Error):
        session = with_state({"past_key_values.*": "present.*"}, "logits", True)
        keeps_all = not any("past" in each.name for each in session.get_inputs())
        if keeps_all and not any(map(CROSS_ATTENTION.search, session._compiled.state_names())):
            return session
    plain = InferenceSession(path, map_file=True, threads=1, plugin=options.get("plugin"))
    outputs = [output.name for output in plain.get_outputs()]
    pasts = [each for each in plain.get_inputs() if not CROSS_ATTENTION.search(each.name)]
    state = {each.name: present for each in pasts if (present := _present_name(each.name, outputs))}
    logits = "logits" if "logits" in outputs else outputs[0]
    return with_state(state, logits, any("kv_cache_dim" in each.shape for each in pasts))


class Decoder:
    """A language model that remembers the tokens that it has been fed.

    `path` is an .onnx or a .tsx file, or a folder from ONNX Runtime GenAI's builder or from Optimum. The files must not
    change while they are open. Other keywords are InferenceSession's: `threads=4`, or `state_precision="fp16"` for a
    cache of half the size. It is for one thread at a time.
    """

    def __init__(self, path: Path, **options: Any) -> None:
        files = _Files.find(pathlib.Path(os.fspath(path)))
        self._session = _open(files.decoder, files.head_size, options)
        self._inputs = {each.name: each for each in self._session.get_inputs()}
        states = self._session._compiled.state_names()
        if not states:
            raise UsageError(
                f"{files.decoder} has no key-value cache: no input such as past_key_values.0.key or past.0.key has an "
                "output such as present.0.key. Export the model with its past"
            )
        self._tokens = next((name for name in TOKEN_INPUTS if name in self._inputs), "")
        if not self._tokens:
            raise UsageError(f"{files.decoder} has no input {' or '.join(TOKEN_INPUTS)}")
        outputs = self._session.get_outputs()
        self._logits = next((each for each in outputs if each.name == "logits"), outputs[0])
        self._caches = [name for name in states if not RECURRENT.search(name)]
        self._is_recurrent = len(self._caches) < len(states)
        # A cache of a fixed size is a shared buffer, and the mask says how much of it is in use.
        shapes = [self._session.get_state(name).shape for name in self._caches]
        self._buffer_size = min((shape[-2] if all(shape[1:-1]) else 0 for shape in shapes), default=0)
        self._rope_switch = files.rope_switch
        self._cross_names = [name for name in self._inputs if name.startswith("past") and CROSS_ATTENTION.search(name)]
        self._opener = _open(files.opener, None, options | {"state_precision": None}) if files.opener else None
        shared = {key: value for key, value in options.items() if not key.startswith("state")}
        self._encoder = InferenceSession(files.encoder, map_file=True, **shared) if files.encoder else None
        self._encoded: dict[str, Array] = {}
        self._cross_cache: dict[str, Array] = {}
        self._ids: list[int] = []
        self._length = 0  # of the ids, how many the cache holds; the next feed reads any others again

        #: The most tokens that the model can hold, and how many ids it knows; None where its files do not say.
        self.context = min((size for size in (files.context, self._buffer_size) if size), default=None)
        size = self._logits.shape[-1] if self._logits.shape else None
        self.vocabulary = size if isinstance(size, int) else None

    @property
    def length(self) -> int:
        """The number of tokens in the cache."""
        return len(self._ids)

    def encode(self, inputs: ArrayLike | None = None, **named: ArrayLike) -> None:
        """Runs an encoder-decoder's encoder, on features or token ids, and forgets the decoder's tokens.

        The batch axis may be left out, and so may an attention mask of all ones.
        """
        if self._encoder is None:
            raise UsageError("the decoder has no encoder_model.onnx beside it")
        declared = {each.name: each for each in self._encoder.get_inputs()}
        feed = {}
        for name, given in (named if inputs is None else {next(iter(declared)): inputs, **named}).items():
            if name not in declared:
                raise UsageError(f"the encoder has no input {name!r}; it takes {', '.join(declared)}")
            array = np.asarray(given).astype(_dtype(declared[name].type), casting="same_kind", copy=False)
            feed[name] = array[None] if array.ndim < len(declared[name].shape) else array
        if "input_ids" in feed:
            self._checked_ids(feed["input_ids"])
            if "attention_mask" in declared:
                feed.setdefault(
                    "attention_mask", np.ones(feed["input_ids"].shape, _dtype(declared["attention_mask"].type))
                )
        hidden = self._encoder.run(None, feed)[0]
        if len(hidden) != 1:
            raise UsageError(f"a decoder follows one sequence, and the encoder was given {len(hidden)}")
        self.reset()
        mask = feed["attention_mask"].copy() if "attention_mask" in feed else np.ones(hidden.shape[:2], np.int64)
        self._encoded = {"encoder_hidden_states": hidden, "encoder_attention_mask": mask}
        self._cross_cache = {}

    def feed(self, ids: ArrayLike) -> Array:
        """Appends tokens, and returns the logits for the next one. If it fails, the cache is as it was."""
        tokens = self._checked_ids(ids)
        if self.context is not None and self.length + len(tokens) > self.context:
            raise UsageError(
                f"{len(tokens)} tokens after {self.length} would pass the model's context of {self.context}"
            )
        if self._cross_names and not self._encoded:
            raise UsageError("this is an encoder-decoder: call encode() first")
        before, count = self.length, 0
        try:
            self._ids += tokens.tolist()
            if self._switches_between(self._length, self.length):
                self._go_back(0)
            while self._length < self.length:
                count = self._chunk(self.length - self._length)
                logits = self._run(np.array(self._ids[self._length : self._length + count]))
                self._length += count
        except BaseException:
            del self._ids[before:]
            self._go_back(min(before, self._length), uncounted=count)
            raise
        return logits.reshape(-1)

    def rewind(self, count: int) -> None:
        """Forgets the last tokens. If the model's state cannot go back, the next feed reads the others again."""
        count = operator.index(count)
        if not 0 <= count <= self.length:
            raise UsageError(f"the cache holds {self.length} tokens, and cannot go back by {count}")
        del self._ids[self.length - count :]
        if self.length < self._length:
            self._go_back(self.length)

    def reset(self) -> None:
        """Forgets all tokens. What the encoder gave stays."""
        self.rewind(self.length)

    def save(self, path: Path) -> None:
        """Writes the decoder as a .tsx file, which opens sooner. An encoder is not part of it."""
        self._session.save(path)

    def notes(self) -> list[str]:
        """The compiler's remarks since the last call, such as why each length has to be compiled."""
        return self._session.notes()

    def _checked_ids(self, ids: ArrayLike) -> Array:
        tokens = np.atleast_1d(np.asarray(ids))
        if tokens.size == 0 or tokens.size != tokens.shape[-1] or tokens.dtype.kind not in "iu":
            raise UsageError(f"expected a list of one or more token ids, and got {tokens.dtype}{list(tokens.shape)}")
        tokens = tokens.reshape(-1)
        limit = self.vocabulary or 2**31
        for token in (tokens.min(), tokens.max()) if len(tokens) > 1 else tokens:
            if not 0 <= token < limit:
                raise UsageError(f"the id {token} is outside the vocabulary, 0 to {limit - 1}")
        return tokens

    def _switches_between(self, shorter: int, longer: int) -> bool:
        return self._rope_switch is not None and shorter <= self._rope_switch < longer

    def _go_back(self, length: int, uncounted: int = 0) -> None:
        """Cuts the cache to so many tokens, or empties it if that would not leave what those tokens alone give."""
        counted, self._length = self._length, 0
        # The session is asked, since an interrupt may come between a run and its counting, and since some layers drop
        # the keys that have left their window.
        lengths = {counted} if self._buffer_size else set(map(self._session._compiled.state_length, self._caches))
        held = max(lengths, default=0)
        is_whole = len(lengths) == 1 and held > 0 and held in (counted, counted + uncounted)
        if self._is_recurrent or not is_whole or self._switches_between(length, held):
            self._session.reset_state()
            return
        if not self._buffer_size:
            self._session.rewind_state(held - length)
        self._length = length

    def _is_opening(self) -> bool:
        """Whether the graph without a past takes the next tokens, in an export that has one."""
        has_two_graphs = self._opener is not None or "use_cache_branch" in self._inputs
        return has_two_graphs and self._length == 0 and not self._cross_cache

    def _chunk(self, remaining: int) -> int:
        if self._is_opening():
            return remaining
        # Where there are two graphs, the second was traced with one token, and may lack the causal mask.
        if self._opener or "use_cache_branch" in self._inputs or self._inputs[self._tokens].shape[1:] == [1]:
            return 1
        if self._rope_switch and self._switches_between(self._length, self.length):
            return self._rope_switch + 1  # or the first keys would get the frequencies of a short text
        return min(remaining, CHUNK)

    def _input(self, declared: NodeArg, tokens: Array, is_opening: bool) -> ArrayLike:
        name, total = declared.name, self._length + len(tokens)
        if name in TOKEN_INPUTS:
            return tokens[None]
        if name in ("attention_mask", "decoder_attention_mask"):
            mask = np.zeros((1, self._buffer_size or total), np.int64)
            mask[0, :total] = 1
            return mask
        if name in ("position_ids", "cache_position"):
            positions = np.arange(self._length, total)
            return positions if len(declared.shape) == 1 else positions[None]
        if name == "use_cache_branch":
            return [not is_opening]
        if name in ("num_logits_to_keep", "logits_to_keep"):
            return np.ones([1] * len(declared.shape))
        if name in self._cross_names and is_opening:
            return np.zeros([1, *(size if isinstance(size, int) else 0 for size in declared.shape[1:])])
        if (known := self._cross_cache.get(name, self._encoded.get(name))) is None:
            raise UsageError(
                f"a Decoder does not know what to give the input {name!r}; use InferenceSession(state=...)"
            )
        return known

    def _run(self, tokens: Array) -> Array:
        is_opening = self._is_opening()
        session = self._opener if is_opening and self._opener else self._session
        feed = {
            each.name: np.asarray(self._input(each, tokens, is_opening), _dtype(each.type))
            for each in session.get_inputs()
        }
        if not is_opening:
            return np.asarray(session.run([self._logits.name], feed)[0])
        names = [each.name for each in session.get_outputs()]
        results = dict(zip(names, session.run(None, feed), strict=True))
        if session is not self._session:
            for name in self._session._compiled.state_names():
                stored = self._session.get_state(name).dtype
                self._session.set_state(name, results[_present_name(name, names) or name].astype(stored, copy=False))
        self._cross_cache = {name: results[_present_name(name, names) or name] for name in self._cross_names}
        return np.asarray(results[self._logits.name])
