"""Loops on systems, complex fields and high orders, and starts from rest."""

import numpy as np
import pytest

import es
from solvers import Options, load_plant, plan, solve
from solvers.planning.numerical import NUMERICAL
from solvers.planning.schedule import tabulate
from tests.reference import GENERAL, plant_file

KEEP = Options(keep=True)
LINEAR = [name for name in GENERAL if load_plant(plant_file(name)).system.linear]


def period_means(loop):
    return loop.trajectory.Theta[0, :-1].reshape(-1, int(loop.figures["steps_per_period"][0])).mean(axis=1)


@pytest.mark.parametrize("name", LINEAR)
def test_reference_transients(name):
    given = {"primed": [1, 0, 1, 1], "gain_error": [0, 0, -0.2, 0.2], "input_offset": [0, 0, 0.3, -0.3]}
    loops, expected = es.seek(plant_file(name), given, options=KEEP), GENERAL[name]["loop"]
    assert loops.verdicts.ok.all(), loops.verdicts.reason
    settling = [expected[case]["settling_time"] for case in ("primed", "from_rest", "wrong_low", "wrong_high")]
    assert loops.figures["settling_time"][:2] == pytest.approx(settling[:2], abs=1e-3)
    assert loops.figures["mean_Theta"] == pytest.approx(2, abs=1e-6)
    ticks = np.array(expected["primed"]["periods"]) * int(loops.figures["steps_per_period"][0])
    assert loops.trajectory.Theta[0, ticks] == pytest.approx(expected["primed"]["Theta"], abs=1e-4)
    assert loops.trajectory.Z[0, ticks] == pytest.approx(expected["primed"]["Z"], abs=1e-4)


def test_a_large_dither_kicks_a_rod_at_rest():
    loops = es.seek("diffusion", {"omega": 200, "primed": [0, 1], "horizon": 60}, options=KEEP)
    assert np.nanmax(np.abs(loops.trajectory.Theta), axis=1) == pytest.approx([17.24, 2.2], abs=0.01)
    assert loops.figures["primed"].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["rad", "transport", "uniform-delay", "exponential-delay"])
def test_from_rest_the_output_is_that_of_a_forward_solve(name):
    """With next to no gain the input is the dither and the offset alone."""
    loops = es.seek(name, {"primed": 0, "K": 1e-14, "input_offset": 0.1, "horizon": 5}, options=KEEP)
    dither, t = plan(name).dither, loops.trajectory.t[0]
    forward = solve(name, input=lambda at: dither(np.ravel(at))[0].reshape(np.shape(at)) + 0.1, times=t)
    assert loops.trajectory.Theta[0] == pytest.approx(forward.Theta[0], abs=2e-6)


def test_a_primed_string_starts_on_its_periodic_motion():
    loops = es.seek("wave", {"primed": 1, "Theta_0": 2, "c0": 0.5}, options=KEEP)
    t, Theta = loops.trajectory.t[0, :32], loops.trajectory.Theta[0, :32]
    assert Theta == pytest.approx(2 + 0.2 * np.sin(10 * t), abs=1e-9)
    assert loops.verdicts.ok.all()


def test_an_affine_plant_has_orbits_and_takes_a_dither_tabulated_over_r():
    plant = load_plant(plant_file("rod"))
    direct = es.seek(plant)
    table = tabulate(plant, direct.values, np.array([[500.0, 700.0]]), 5, NUMERICAL).dither
    assert es.seek(plant, dither=table).figures["sup_vartheta"] < 1e-8
    orbit = es.orbits(plant).figures
    assert orbit["floquet"] < 1
    assert orbit["sup_theta"] == pytest.approx(direct.figures["sup_theta"], rel=1e-7)
    assert period_means(es.seek(plant, law="classical", options=KEEP))[0] == pytest.approx(550, abs=3)


@pytest.mark.parametrize("name", ["beam", "schrodinger"])
def test_runs_approach_their_orbit_at_its_decay_rate(name):
    given = {"K": 0.02, "Theta_0": 1.99}
    means = period_means(es.seek(plant_file(name), given, options=KEEP))
    per_period = ((means[-1] - 2) / (means[-21] - 2)) ** (1 / 20)
    assert es.orbits(plant_file(name), given).figures["floquet"] == pytest.approx(per_period, abs=2e-5)
