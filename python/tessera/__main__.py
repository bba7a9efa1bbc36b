"""Runs a program that was written for ONNX Runtime, on Tessera."""

import os
import pkgutil
import runpy
import sys
import types

from tessera import patch_onnxruntime

USAGE = """\
Usage: python -m tessera SCRIPT.py [ARGUMENT]...
       python -m tessera -m MODULE [ARGUMENT]...

Runs a Python program, with Tessera behind every onnxruntime.InferenceSession that it makes."""


def _run_as_main(target: str, is_module: bool) -> None:
    """The program stays `__main__` after its last line, for its threads and exit handlers. runpy's public calls undo
    that, so a module, a folder or an archive goes through the one that `python` itself uses."""
    program = sys.modules["__main__"] = types.ModuleType("__main__")
    if is_module:
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        return
    path = os.path.abspath(target)
    is_script = pkgutil.get_importer(path) is None
    # As `python SCRIPT.py` does, this puts the script's folder where -m has put the current one.
    if not sys.flags.safe_path:
        del sys.path[0]
    if not is_script:
        sys.path.insert(0, path)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    program.__file__ = path
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec")
    exec(code, vars(program))


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        print(USAGE, file=sys.stderr)
        return 2
    if not is_module and not os.path.exists(sys.argv[0]):
        print(f"python -m tessera: there is no script {sys.argv[0]!r}\n\n{USAGE}", file=sys.stderr)
        return 2
    patch_onnxruntime()
    _run_as_main(sys.argv[0], is_module)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
