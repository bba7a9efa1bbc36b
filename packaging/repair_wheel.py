"""`auditwheel repair`, which copies into a wheel the libraries that it needs, but with GLib among them.

The manylinux policy takes GLib to be on every system. Slim images have none, and many others one that is too old.
"""

import json
import sys
import tempfile
from pathlib import Path

from auditwheel import main, policy
from auditwheel.libc import Libc

policies = json.loads(policy._POLICY_JSON_MAP[Libc.GLIBC].read_text())
for entry in policies:
    entry["lib_whitelist"] = [name for name in entry["lib_whitelist"] if not name.startswith("libglib-")]

with tempfile.TemporaryDirectory() as folder:
    policy._POLICY_JSON_MAP[Libc.GLIBC] = Path(folder, "policy.json")
    policy._POLICY_JSON_MAP[Libc.GLIBC].write_text(json.dumps(policies))
    sys.argv.insert(1, "repair")
    sys.exit(main.main())
