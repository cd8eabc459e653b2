"""What a command imports once its code is on disk."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import json, sys
from bench.cli import main

assert main(sys.argv[1:]) == 0
print(json.dumps(list(sys.modules)), file=sys.stderr)
"""


def launched(folder, *arguments):
    """The command's row, and the modules that it has loaded."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", PROGRAM, *arguments, "--json"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)
    (row,) = json.loads(done.stdout)
    return row, set(json.loads(done.stderr.splitlines()[-1]))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems load their kernels through Numba")
@pytest.mark.parametrize(("command", "unused"), [("seek", {"numba", "jax", "matplotlib"}), ("run", {"numba"})])
def test_a_warm_command_loads_no_compiler(tmp_path, command, unused):
    row, modules = launched(tmp_path, command, "diffusion")
    if unused & modules:  # The cache was cold.
        row, modules = launched(tmp_path, command, "diffusion")
    assert not unused & modules
    assert row["mean_Theta"] == pytest.approx(2, abs=1e-9)
    assert row["H_hat"] == pytest.approx(-2, abs=1e-5)
