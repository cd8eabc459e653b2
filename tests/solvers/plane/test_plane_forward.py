"""Forward solves on a rectangle, against closed forms and each other."""

import numpy as np
import pytest

import bench
import solvers
from solvers import InputError, Plant

WALLS = {"left": "u_x = 0", "right": "u_x = 0", "bottom": "u = 0", "top": "u = 0"}
MANUFACTURED = Plant(
    "u_t = u_xx + u_yy - u**2 + theta*cos(pi*x)*sin(pi*y/W) + (cos(3*t)*cos(pi*x)*sin(pi*y/W))**2",
    **WALLS,
    output="u(0.2, 0.9)",
    parameters={"W": 2},
    settings={"omega": 3, "a": 1},
)
"""Under `FORCE` its field is cos 3t cos πx sin(πy/2)."""
FORCE = "-3*sin(3*t) + 1.25*pi**2*cos(3*t)"


def manufactured(**choices):
    given = {"horizon": 1, "outputs": 11, **choices.pop("given", {})}
    found = solvers.solve(MANUFACTURED, given, input=FORCE, initial="cos(pi*x)*sin(pi*y/W)", **choices)
    return found, np.abs(found.Theta - np.cos(3 * found.t) * np.cos(0.2 * np.pi) * np.sin(0.45 * np.pi)).max()


@pytest.mark.parametrize("method", ["mol", "fd"])
def test_a_manufactured_solution_and_its_field(method):
    found, error = manufactured(method=method, keep_field=True)
    assert found.verdicts.ok[0]
    assert error <= found.error_estimate[0]
    x, y = found.x[0, -1], found.y[0, -1]
    assert found.field[0, -1] == pytest.approx(np.cos(3) * np.outer(np.cos(np.pi * x), np.sin(np.pi * y / 2)), abs=1e-5)


@pytest.mark.parametrize("order", [2, 4])
def test_differences_have_their_order(order):
    given = {"order": order, "tolerance": 0.1}
    coarse, fine = (manufactured(method="fd", given=given | {"resolution": n, "step": 0.1})[1] for n in (20, 40))
    assert np.log2(coarse / fine) > order - 0.25


@pytest.mark.parametrize("method", ["mol", "fd"])
def test_a_step_on_the_plate_matches_its_series(method):
    cheaply = {"order": 4, "tolerance": 1e-3} if method == "fd" else {}
    found = solvers.solve("plate", cheaply, input="where(t > 0.1, 1, 0)", times=[0.05, 0.15, 0.3, 1], method=method)
    n, m = np.pi * np.arange(1, 40, 2)[:, None], np.pi * (np.arange(40) + 0.5)
    weights = 32 * np.sin(n / 2) / n**3 * 2 * m * np.sin(m) / (n**2 + m**2)
    steady = (32 * np.sin(n / 2) / n**3 / np.cosh(n)).sum()
    expected = [0, *(steady - (weights * np.exp(-(n**2 + m**2) * (t - 0.1))).sum() for t in found.t[0, 1:])]
    assert found.verdicts.ok[0]
    assert np.abs(found.Theta[0] - expected).max() <= found.error_estimate[0]


def test_the_answer_without_steps_is_the_one_that_stepping_gives():
    plant = Plant("u_t = u_xx + u_yy + x*y", **WALLS | {"right": "u_x = theta*y"}, output="u(0.3, 0.5)")
    given = {"omega": 4, "a": 0.1, "r": 0.5, "horizon": 4, "tolerance": 1e-6}
    unstepped = solvers.solve(plant, given)
    mean, sine = solvers.plan(plant, {"omega": 4, "a": 0.1, "r": 0.5}).dither.harmonics[0, 0, :2]
    stepped = solvers.solve(plant, given, input=lambda t: (mean + sine * np.exp(4j * t)).real)
    assert unstepped.verdicts.ok[0]
    assert stepped.verdicts.ok[0]
    late = stepped.t[0] > 2.5  # The start from rest has decayed as exp(−π²t).
    assert unstepped.Theta[0, late] == pytest.approx(stepped.Theta[0, late], abs=2e-6)
    assert np.abs(unstepped.Theta - 0.5 - 0.1 * np.sin(4 * unstepped.t)).max() <= unstepped.error_estimate[0]


def test_a_plant_that_integrates_keeps_its_mean_on_its_periodic_solution():
    insulated = {"left": "u_x = 0", "right": "u_x = theta*(1 + y)", "bottom": "u_y = 0", "top": "u_y = 0"}
    plant = Plant("u_t = u_xx + u_yy + cos(3*x*y)", **insulated, output="u(0.2, 0.3)")
    found = solvers.solve(plant, {"omega": 2, "a": 0.1, "r": 3}, keep_field=True)
    assert found.verdicts.ok[0]
    assert np.abs(found.Theta - 3 - 0.1 * np.sin(2 * found.t)).max() <= found.error_estimate[0]
    assert np.isfinite(found.field).all()


def test_a_wrong_dither_on_the_periodic_solution_shows_in_the_output():
    too_strong = solvers.plan("plate", {"a": 0.3}).dither
    found = solvers.solve("plate", {"a": 0.2, "horizon": 3}, input=too_strong)
    late = found.t[0] > 2
    assert found.Theta[0, 0] == pytest.approx(0, abs=1e-6)
    assert found.Theta[0, late] == pytest.approx(0.3 * np.sin(10 * found.t[0, late]), abs=1e-6)


@pytest.mark.parametrize(("method", "tolerance"), [("mol", 1e-7), ("fd", 3e-3)])
def test_the_cavity_returns_the_sine_under_its_dither(method, tolerance):
    row = bench.solve("cavity", method=method, horizon=0.5, tolerance=tolerance).rows.iloc[0]
    assert row["status"] == "ok"
    assert row["error"] <= row["error_estimate"]


@pytest.mark.parametrize("tolerance", [1e-4, 1e-7])
def test_steps_that_repeat_over_many_periods_stay_within_the_estimate(tolerance):
    insulated = {"left": "u_x = 0", "right": "u_x = theta*(1 + y)", "bottom": "u_y = 0", "top": "u_y = 0"}
    plant = Plant("u_t = dx((1 + 0.3*u)*u_x) + u_yy", **insulated, output="integral(u)")  # It forgets no error.
    found = solvers.solve(plant, {"omega": 3, "a": 0.05, "r": 0.2, "tolerance": tolerance})
    assert found.verdicts.ok[0]
    assert np.abs(found.Theta - 0.2 - 0.05 * np.sin(3 * found.t)).max() <= found.error_estimate[0]


def test_several_inputs_have_an_output_each():
    plant = Plant(
        "u_t = u_xx + u_yy",
        **WALLS | {"left": "u_x = -theta1", "right": "u_x = theta2"},
        output=["u(0, 0.5)", "u(0.8, 0.5)"],
        settings={"omega": 2, "f": [2, 3], "a": [0.1, 0.2], "r": 1},
    )
    row = bench.solve(plant, horizon=1).rows.iloc[0]
    assert row["status"] == "ok"
    assert row["error_1"] <= row["error_estimate_1"]
    assert row["error_2"] <= row["error_estimate_2"]


def test_a_blow_up_is_named():
    plant = Plant(
        "u_t = u_xx + u_yy + u**2 + theta", **WALLS | {"bottom": "u_y = 0", "top": "u_y = 0"}, output="u(0, 0)"
    )
    found = solvers.solve(plant, {"horizon": 2, "outputs": 21, "omega": 1, "tolerance": 1e-2}, input=1)
    assert found.verdicts.status[0] == "diverged"
    assert "between t=1.5 and t=1.6" in found.verdicts.reason[0]  # u = tan t


@pytest.mark.parametrize(
    ("start", "words"),
    [
        ({"initial": "z"}, "unknown symbol"),
        ({"initial": ([0, 1], [0, 1])}, "x and y"),
        ({"velocity": 1}, "first order"),
    ],
)
def test_bad_starts_are_refused(start, words):
    with pytest.raises(InputError, match=words):
        solvers.solve("plate", input=0, **start)
