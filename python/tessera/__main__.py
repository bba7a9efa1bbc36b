"""Runs a program that was written for ONNX Runtime, on Tessera."""

import os
import runpy
import sys

from tessera import patch_onnxruntime

USAGE = """\
Usage: python -m tessera SCRIPT.py [ARGUMENT]...
       python -m tessera -m MODULE [ARGUMENT]...

Runs a Python program, with Tessera behind every onnxruntime.InferenceSession that it makes."""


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
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        # As `python SCRIPT.py` does, this puts the script's folder where -m has put the current one.
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
