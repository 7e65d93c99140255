"""Compile the hot modules with mypyc. Without a C compiler the same source installs as plain Python."""

import os
from pathlib import Path

from setuptools import find_packages, setup

SOURCE = Path("sim/rabbitsim")
PROTOCOL = ["methods", "codec", "outbox", "channel", "session"]
COMPILED = ["core/**/*.py", "workload/*.py", *(f"amqp/{name}.py" for name in PROTOCOL)]
# Subclasses of built-in types, which mypyc cannot make native.
INTERPRETED = {"__init__.py", "fields.py"}


def extensions():
    if os.environ.get("RABBITSIM_INTERPRETED"):
        return []
    from mypyc.build import mypycify

    paths = [str(p) for pattern in COMPILED for p in sorted(SOURCE.glob(pattern)) if p.name not in INTERPRETED]
    flags = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", "--no-warn-unused-ignores"]
    return mypycify([*flags, *paths], opt_level="3", debug_level="0", group_name="rabbitsim.compiled")


setup(
    packages=[*find_packages("sim"), "rabbitsim.scenarios"],
    package_dir={"": "sim", "rabbitsim.scenarios": "scenarios"},
    ext_modules=extensions(),
)
