"""A model's IR and its report. Both come from the `tessera` command, so they take all of its flags."""

import contextlib
import functools
import html
import json
import os
import pathlib
import subprocess
import tempfile
from collections.abc import Mapping
from typing import Any

from tessera._core import Error, UsageError
from tessera._options import Model, Path, model_source, option_pairs

COMMAND = os.path.join(os.path.dirname(__file__), "tessera")
EXECUTABLE_MAGIC = b"\x89TSX"
USAGE_STATUS = 2


def _is_compiled(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(len(EXECUTABLE_MAGIC)) == EXECUTABLE_MAGIC
    return False


def _run_command(name: str, model: Model, options: Mapping[str, Any]) -> str:
    with contextlib.ExitStack() as files:
        given_path, contents = model_source(model, files, map_file=True)
        if given_path is not None:
            path = shown = os.fsdecode(given_path)
        else:
            path, shown = os.path.join(files.enter_context(tempfile.TemporaryDirectory()), "model"), "<memory>"
            pathlib.Path(path).write_bytes(contents or b"")
        defaults = {} if _is_compiled(path) else {"device": "host"}
        pairs = option_pairs({**defaults, **options}, files)
        flags = [f"--{flag}" if value is None else f"--{flag}={value}" for flag, value in pairs]
        done = subprocess.run([COMMAND, name, *flags, "--", path], capture_output=True, text=True, errors="replace")
    if done.returncode == 0:
        return done.stdout.replace(path, shown)
    message = done.stderr.rpartition("tessera: error: ")[2].partition("\nTry 'tessera")[0].strip().replace(path, shown)
    raise (UsageError if done.returncode == USAGE_STATUS else Error)(message or f"status {done.returncode}")


def dump(path_or_bytes: Model, after: str | None = None, **options: Any) -> str:
    """The IR after a pass, or after the last. Keyword arguments are the flags of `tessera dump`."""
    return _run_command("dump", path_or_bytes, {"after": after, **options})


class Report:
    """What `tessera report` says: print it, read `data`, or let a notebook show it. Each form compiles the model."""

    def __init__(self, path_or_bytes: Model, options: Mapping[str, Any]) -> None:
        self._model, self._options = path_or_bytes, options
        self.data: Any = json.loads(self._run(json=True))

    def _run(self, **form: Any) -> str:
        return _run_command("report", self._model, {**self._options, **form})

    @functools.cached_property
    def text(self) -> str:
        return self._run()

    @functools.cached_property
    def html(self) -> str:
        """A self-contained page. Only a simulated device has one."""
        with tempfile.TemporaryDirectory() as folder:
            self.save(page := pathlib.Path(folder, "report.html"))
            return page.read_text()

    def save(self, path: Path) -> None:
        self._run(out=path)

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        if not self.data["modelled"]:
            return f"<pre>{html.escape(self.text)}</pre>"
        # A frame keeps the page's style and script apart from the notebook's.
        return f'<iframe sandbox="allow-scripts" width="100%" height="800" srcdoc="{html.escape(self.html)}"></iframe>'


def report(path_or_bytes: Model, **options: Any) -> Report:
    """A model's memory and modelled cycles. Keyword arguments are the flags of `tessera report`."""
    return Report(path_or_bytes, options)
