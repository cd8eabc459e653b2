"""A user's own file that has the name of one of our packages."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def run_beside(own, program, folder):
    (folder / own).parent.mkdir(exist_ok=True)
    (folder / own).touch()
    (folder / "script.py").write_text(program)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    return subprocess.run([sys.executable, str(folder / "script.py")], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("own", "package"),
    [
        ("solvers.py", "bench"),
        ("solvers.py", "es"),
        ("solvers/__init__.py", "pinn"),
        ("pinn.py", "bench"),
        ("es.py", "bench"),
    ],
)
def test_the_file_that_hides_a_needed_package_is_named(own, package, tmp_path):
    last_line = run_beside(own, f"import {package}", tmp_path).stderr.splitlines()[-1]
    assert last_line.startswith(f"ImportError: {tmp_path / own} hides espinn's package")


@pytest.mark.parametrize(
    ("own", "program"), [("bench/timings.py", "import bench.cli"), ("bench/__init__.py", "import solvers, pinn, es")]
)
def test_what_hides_nothing_needed_does_no_harm(own, program, tmp_path):
    done = run_beside(own, program, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
