"""The GPU's program, which takes several steps between visits to its delay lines, against Numba on the CPU."""

import numpy as np
import pytest

import es
from es.linear import xla
from es.linear.batch import run
from es.seeking import checked
from solvers import EXACT, Options, load_plant

STEP = 2 * np.pi / 10 / 64


@pytest.mark.parametrize(
    ("plant", "law", "given", "block"),
    [
        ("transport", "washout", {"D": [2.6 * STEP, 1.0]}, 2),
        ("transport", "washout", {"D": [0.5 * STEP, 1.0]}, 1),
        ("transport", "predictor", {"D": [0.3, 1.0], "delay_swing": 0.1}, 2),
    ],
)
@pytest.mark.usefixtures("unoptimised")
def test_blocks_read_no_sample_before_it_is_written(plant, law, given, block, monkeypatch):
    monkeypatch.setitem(xla._LONGEST_BLOCK, "cpu", 2 if law == "predictor" else 4)
    layouts, program_for = [], xla.program_for
    monkeypatch.setattr(xla, "program_for", lambda shape, layout: layouts.append(layout) or program_for(shape, layout))
    plant, law, objective = load_plant(plant), es.load_law(law), es.load_objective(None)
    given = {"horizon": 5, "steps_per_period": 64, "Theta_0": 1.5, "loop_tolerance": 1, **given}
    values, _ = checked(plant, given, EXACT, law, objective)
    by_numba, by_jax = (
        run(plant, values, law, objective, EXACT, Options(keep=True), engine).trajectory
        for engine in (None, xla.jax_engine("cpu"))
    )
    assert layouts[0].block == block
    np.testing.assert_allclose(by_jax.Theta, by_numba.Theta, rtol=0, atol=1e-10)
