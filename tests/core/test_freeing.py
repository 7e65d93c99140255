"""Deep structures are freed without harm, though the cycle collector does not see all of their parts."""

import os
import subprocess
import sys

import pytest

NESTED = """
from rabbitsim.core import Message, address
for depth in range(40, 120):
    nest = [Message(address("", ("",), {}, None, b"", False), 0, 0, 0, 0) for _ in range(3)]
    for _ in range(depth):
        nest = [nest]
    del nest
"""
LONG_LOOP = """
from rabbitsim.core import address
first = envelope = address("", ("",), {}, None, b"", True)
for lap in range(300_000):
    successor = envelope.released(1)
    envelope.remember(lap, successor)
    envelope = successor
del successor, envelope, first
"""


@pytest.mark.parametrize("program", [NESTED, LONG_LOOP], ids=["nested", "long-loop"])
def test_no_memory_is_damaged(program):
    checked = os.environ | {"PYTHONMALLOC": "debug"}
    ended = subprocess.run([sys.executable, "-c", program], env=checked, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
