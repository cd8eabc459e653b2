"""The GPU's program for nonlinear loops, run by XLA on the CPU, against the Numba engine."""

import numpy as np
import pytest

import es
from es.batched.choice import FEWEST
from solvers import Options


@pytest.mark.parametrize("plant", ["burgers", "nonlinear-diffusivity", "stefan-free"])
def test_rows_agree_with_those_of_numba(plant, gpu_or_stand_in):
    rng = np.random.default_rng(7)
    ranges = {"omega": (8, 11), "K": (0.15, 0.25), "horizon": (25, 30)}
    given = {name: rng.uniform(*ends, FEWEST) for name, ends in ranges.items()}
    by_numba = es.seek(plant, given, options=Options(device="cpu"))
    by_xla = es.seek(plant, given, options=Options(device="gpu"))

    assert (by_numba.device, by_xla.device) == ("cpu", "gpu")
    assert list(by_xla.verdicts.status) == list(by_numba.verdicts.status)
    for name, column in by_numba.figures.items():
        np.testing.assert_allclose(by_xla.figures[name], column, rtol=0, atol=1e-10, err_msg=name)
