"""A user's function is compiled once, and again whenever anything that it reads has changed."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

from solvers.runtime.own_functions import own_address

WRAPPER = "def routine(x):\n    return function(x)\n"

SOURCE = """
def helper(x):
    return TABLE[1] * x

def make(enclosed):
    def function(x, default=DEFAULT):
        return helper(x) + enclosed + default + settings.OFFSET + {literal}
    return function
"""

PROGRAM = f"""
import ctypes, json, math, sys
from fractions import Fraction
from solvers.runtime.own_functions import own_address

root, refused = (own_address(f, {WRAPPER!r}, "f8(f8)") for f in (lambda x: math.sqrt(x), lambda x: Fraction(x)))
print(json.dumps([ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(root)(9), refused, "numba" in sys.modules]))
"""


def at_one(table=0.0, enclosed=0.0, default=0.0, literal=0.0, offset=None):
    settings = ModuleType("settings")
    settings.OFFSET = offset
    scope = {"TABLE": np.array([0, table]), "DEFAULT": default, "settings": settings}
    source = SOURCE if offset else SOURCE.replace("+ settings.OFFSET", "")
    exec(source.format(literal=literal), scope)
    address = own_address(scope["make"](enclosed), WRAPPER, "f8(f8)")
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address)(1)


def test_stored_code_follows_all_that_the_function_reads():
    assert at_one() == 0
    for name in ("table", "enclosed", "default", "literal", "offset"):
        assert at_one(**{name: 3.0}) == 3
    assert at_one(offset=4.0) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="other systems compile the function in each process")
def test_neither_code_nor_a_refusal_needs_numba_twice(tmp_path):
    environment = {**os.environ, "ESPINN_CACHE": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[3])}
    for is_first in (True, False):
        done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, check=True)
        assert json.loads(done.stdout) == [3, None, is_first]
