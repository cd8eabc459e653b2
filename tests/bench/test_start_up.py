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


EXAMPLES = Path(__file__).parents[2] / "examples"
AT_THE_OPTIMUM = {"mean_Theta": pytest.approx(2, abs=1e-9), "H_hat": pytest.approx(-2, abs=1e-5)}
PANEL = ["--objective", str(EXAMPLES / "custom_objective.py"), "--set", "a=0.1", "--set", "K=0.1"]
OK = {"status": "ok"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems load their kernels through Numba")
@pytest.mark.parametrize(
    ("arguments", "unused", "expected"),
    [
        (["seek", "diffusion"], {"jax", "matplotlib"}, AT_THE_OPTIMUM),
        (["run", "diffusion"], set(), AT_THE_OPTIMUM),
        (["seek", "burgers"], {"jax"}, {"mean_Theta": pytest.approx(2, abs=1e-3)}),
        (["solve", "burgers", "--method", "fd"], {"jax"}, OK),
        (["seek", "transport", *PANEL], {"jax"}, OK),
        (["seek", str(EXAMPLES / "two_inputs.py")], {"jax"}, OK),
    ],
    ids=["seek", "run", "nonlinear", "solve", "own map", "two inputs"],
)
def test_a_warm_command_loads_no_compiler(tmp_path, arguments, unused, expected):
    unused = unused | {"numba", "sympy"}
    row, modules = launched(tmp_path, *arguments)
    if unused & modules:  # The cache was cold.
        row, modules = launched(tmp_path, *arguments)
    assert not unused & modules
    assert {name: row[name] for name in expected} == expected
