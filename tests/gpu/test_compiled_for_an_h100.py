"""What XLA makes of our programs for an H100. These need the extra `cuda` but no GPU, and are skipped without it."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(find_spec("jax_cuda12_plugin") is None, reason="needs the extra cuda")


def compiled(*arguments):
    command = [sys.executable, Path(__file__).with_name("compiling.py"), *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("plant", ["diffusion", "transport"])
def test_eight_steps_are_few_kernels_and_copy_no_delay_line(plant):
    found = compiled("loop", plant)
    assert len(found["kernels"]) == 2
    assert max(found["kernels"]) <= 16
    assert set(found["copied"]) <= {"1024"}
    assert len(found["set-up"]) == 3
    assert max(found["set-up"]) <= 4


def test_a_nonlinear_step_is_few_kernels_and_copies_only_its_states():
    """The coarsest run on Burgers has 5 modes and the default law's 10 states."""
    found = compiled("nonlinear", "burgers")
    assert len(found["kernels"]) == 2
    assert max(found["kernels"]) <= 40
    assert set(found["copied"]) <= {"15,32768"}
    assert sum(found["copied"].values()) <= 2
    assert found["share"] < 0.01


def test_scoring_is_few_kernels_and_copies_no_table():
    found = compiled("scoring", "4096")
    assert max(found["kernels"]) <= 4
    assert set(found["copied"]) <= {"4096"}
    assert found["suprema"] <= 6


def test_a_large_ensemble_fits_the_card():
    assert 0.1 < compiled("adam", "512")["share"] <= 0.8
