"""A damaged or full cache only costs time. Each run is a new process, in which warnings are errors."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

PROGRAM = """
import ctypes
import sys

if sys.argv[1:]:
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)

import jax
import numpy as np
from numba.core import event

from solvers.runtime.accelerator import call_compiled
from solvers.runtime.codegen import load_source
from solvers.runtime.storage import remembered

jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
made = []
jax.monitoring.register_event_listener(lambda event, **_: event.endswith("cache_misses") and made.append("jax"))

module = load_source('''
@kernel
def twice(x):
    return 2 * x

@callback("float64(float64)")
def thrice(x):
    return 3 * x
''')
thrice = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
with event.install_recorder("numba:run_pass") as passes:
    assert module.twice(2.0) == 4 and thrice(module.thrice.address)(2.0) == 6
made += {passed.data["qualname"] for _, passed in passes.buffer}
assert remembered("steps/one.json", lambda: made.append("steps") or ["text", 5]) == ["text", 5]
assert call_compiled(jax.numpy.square, np.array(3.0)) == 9
print(*sorted(set(made)))
"""
EVERYTHING = ["jax", "steps", "thrice", "twice"]


def remade(cache, *largest_file):
    """What the program had to make anew."""
    environment = {**os.environ, "ESPINN_CACHE": str(cache), "PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    # Python itself would leave truncated bytecode of the libraries behind under a limit on the size of files.
    flags = ["-W", "error", *(["-B"] if largest_file else [])]
    command = [sys.executable, *flags, "-c", PROGRAM, *largest_file]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def cut(cache, pattern, share):
    paths = list(cache.rglob(pattern))
    assert paths
    for path in paths:
        os.truncate(path, int(share * path.stat().st_size))


def test_damaged_entries_are_made_again_and_heal(tmp_path):
    assert remade(tmp_path) == EVERYTHING
    for pattern, share in {"*twice*.nbi": 0, "*thrice*.nbc": 0.5, "*.json": 0.5, "*-cache": 0.5, "*.py": 0.7}.items():
        cut(tmp_path, pattern, share)
    for path in tmp_path.glob("kernels/*"):
        os.truncate(path, 100)
    assert remade(tmp_path) == EVERYTHING
    assert remade(tmp_path) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_leaves_nothing_broken(tmp_path):
    assert remade(tmp_path, "0") == EVERYTHING
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    # Now the source and Numba's indices fit, but its compiled code does not.
    assert remade(tmp_path, "2500") == EVERYTHING
    assert list(tmp_path.rglob("*.py")) and not list(tmp_path.rglob("*.nbi"))


def test_damaged_bytecode_is_dropped(tmp_path, monkeypatch):
    from solvers.runtime.codegen import code_in_file

    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    for _ in range(2):
        code_in_file(tmp_path / "made.py", "answer = 6 * 7\n")
    cut(tmp_path, "*.pyc", 0.5)
    defined = {}
    exec(code_in_file(tmp_path / "made.py", "answer = 6 * 7\n"), defined)
    assert defined["answer"] == 42 and not list(tmp_path.rglob("*.pyc"))
