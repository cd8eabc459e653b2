"""The error estimates of linear loops, against runs with eight times the steps."""

import numpy as np
import pytest

import es
from bench.cases import sobol
from es.settings import allowed_errors
from solvers import Options
from solvers.parameters import take

KEEP = Options(keep=True)


def true_errors(plant, law, given, loops):
    """Of Θ in the last period and of any period's mean, for loops that all took the same steps and periods."""
    steps = int(loops.figures["steps_per_period"][0])
    coarse = es.seek(plant, given, law=law, options=KEEP).trajectory.Theta
    finely = {"steps_per_period": 8 * steps} | ({"plant_modes": 8} if plant == "diffusion" else {})
    fine = es.seek(plant, given | finely, law=law, options=KEEP).trajectory.Theta
    difference = (coarse - fine[:, ::8])[:, 1:].reshape(len(coarse), -1, steps)
    return np.abs(difference[:, -1]).max(axis=1), np.abs(difference.mean(axis=2)).max(axis=1)


@pytest.mark.parametrize("plant", ["diffusion", "transport"])
@pytest.mark.parametrize("law", ["default", "washout"])
def test_smooth_loops_take_few_steps_and_are_within_their_tolerance(plant, law):
    u = sobol(64, 4)
    omega = 5 * 4 ** u[0]
    box = {"omega": omega, "a": 0.1 * 4 ** u[1], "K": 0.025 * 4 ** u[2], "Theta_0": 1.5 + u[3], "horizon": 600 / omega}
    loops = es.seek(plant, box, law=law)
    is_lean = loops.verdicts.ok & (loops.figures["steps_per_period"] == 32)
    assert is_lean.sum() > 0.9 * loops.verdicts.ok.sum() > 20

    given = take(box, is_lean)
    lean = es.seek(plant, given, law=law)
    last, transient = true_errors(plant, law, given, lean)
    allowed_last, _ = allowed_errors(lean.values, np.abs(lean.figures["mean_Theta"] - given["Theta_0"]))
    assert (last <= allowed_last).all()
    assert transient.max() < 1e-4
    assert np.mean(transient <= lean.figures["transient_error"]) > 0.9


def test_the_estimate_covers_a_rush_without_a_rate_limit():
    given = {"omega": 4.946, "a": 0.05, "K": 0.09, "Theta_0": 2.694, "horizon": 81, "c": 13.968}
    loop = es.seek("diffusion", given, law="washout")
    _, transient = true_errors("diffusion", "washout", given, loop)
    assert loop.verdicts.ok.all()
    assert transient <= loop.values["band"] / 100


def test_the_estimate_covers_the_ripple_that_a_bare_delay_does_not_damp():
    given = {"omega": 31.656, "a": 0.46, "K": 0.158, "Theta_0": 2.074, "horizon": 94, "c": 98}
    loop = es.seek("transport", given, law="washout")
    last, _ = true_errors("transport", "washout", given, loop)
    assert loop.figures["loop_error"] == pytest.approx(last, rel=0.5)
