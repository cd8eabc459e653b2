"""A kernel that has run once runs again without Numba, and never as stale or damaged code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems load their kernels through Numba")

KERNELS = """
import numpy as np
from factor import FACTOR
from solvers.runtime.codegen import kernel

@kernel
def total(values):
    if len(values) == 0:
        raise ValueError("no values")
    scaled = np.empty(len(values))
    for i in range(len(values)):
        scaled[i] = FACTOR * np.exp2(values[i])
    return scaled
"""

PROGRAM = """
import json, sys
import numpy as np
from kernels import total

def outcome(text):
    try:
        found = total(eval(text))[[0, -1]].sum()
    except ValueError as error:
        found = str(error)
    return found, "numba" in sys.modules

print(json.dumps([outcome(text) for text in sys.argv[1:]]))
"""
FLOATS = "np.arange(4.0)"


def started(folder, *arrays):
    environment = {**os.environ, "ESPINN_CACHE": str(folder / "cache"), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-B", "-W", "error", "-c", PROGRAM, *arrays]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def finished(process):
    """For each array, the result and whether Numba had been imported by then."""
    output, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(output)


def test_stored_code_is_used_only_while_it_is_right(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "factor.py").write_text("FACTOR = 1")
    for process in [started(tmp_path, FLOATS) for _ in range(2)]:
        assert finished(process)[0][0] == 9

    # An array with gaps needs other code, and Numba still starts after stored code has run.
    assert finished(started(tmp_path, FLOATS, FLOATS + "[::2]")) == [[9, False], [5, True]]
    again = finished(started(tmp_path, FLOATS + "[::2]", FLOATS, "np.empty(0)"))
    assert again == [[5, False], [9, False], ["no values", False]]

    for path in (tmp_path / "cache" / "kernels").iterdir():
        content = path.read_bytes()
        path.write_bytes(content[:1000] + bytes(1000) + content[2000:])
    assert finished(started(tmp_path, FLOATS)) == [[9, True]]
    assert finished(started(tmp_path, FLOATS)) == [[9, False]]

    (tmp_path / "factor.py").write_text("FACTOR = 2")
    assert finished(started(tmp_path, FLOATS)) == [[18, True]]
