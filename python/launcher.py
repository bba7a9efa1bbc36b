#!python
"""The wheel's `tessera` command. It starts the program inside the package, without the cost of importing that."""

import importlib.util
import os
import sys

spec = importlib.util.find_spec("tessera")
assert spec and spec.origin
os.execv(os.path.join(os.path.dirname(spec.origin), "tessera"), sys.argv)
