"""Batched loops against the stiff solver, which shares neither their grid, their steps nor their dithers."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest

import es
from es.batched.choice import FEWEST
from es.batched.form import explicit_form
from es.batched.functions import Complex, cos, exp, sin
from es.batched.lattice import lattices
from es.batched.scheme import Sums, next_stage, step_weights
from es.field import running
from solvers import PAPER_SETTINGS, Plant
from solvers.runtime.codegen import kernel
from solvers.runtime.tracing import traced
from solvers.runtime.vectors import WIDTH, read, write

OWN = Plant(
    "u_t = dx((1 + u**2/10)*u_x) - k*u**3 + z/10",
    left="u_x = 0.3*(u - z)",
    right="u_x = 2*(theta - u)",
    odes="z_t = 2*(u(0.5) - z)",
    output="u(0) + z**2/20",
    parameters={"k": 0.05},
    settings=PAPER_SETTINGS,
)

ROUNDABOUT = Plant(
    ["u_t = u_xx - v/4", "v_t = 2*(u - v)"],
    left="u_x = u**3/20",
    right="u_x = theta - u - integral(u**2)/20",
    output="integral(u + x*u**2/20)",
    settings=PAPER_SETTINGS,
)
"""It has integrals, a nonlinear condition, and a field without derivatives in x."""

PENDULUMS = Plant(
    "u_tt + 2*u_t + sin(u)/4 = u_xx",
    left="u_x = 0",
    right="u = theta",
    odes="z_tt + 8*z_t = 25*(u(0) - z)",
    output="z",
    settings=PAPER_SETTINGS,
)
"""A chain of them, whose free end is read by a sensor of second order."""


@pytest.fixture
def stiff_runs(monkeypatch):
    """The number of members in each call of the stiff solver."""
    counts, close = [], running._close
    monkeypatch.setattr(running, "_close", lambda members, *rest: counts.append(len(members)) or close(members, *rest))
    return counts


def scattered(**ranges):
    """A pair is a range, and anything else is taken as it is."""
    rng = np.random.default_rng(7)
    ranges = {"omega": (8, 11), "K": (0.15, 0.25), "horizon": 30} | ranges
    return {name: rng.uniform(*own, FEWEST) if isinstance(own, tuple) else own for name, own in ranges.items()}


def some(given, members):
    return {name: np.asarray(column)[members] if np.ndim(column) else column for name, column in given.items()}


@pytest.mark.parametrize(
    ("plant", "given", "choices"),
    [
        ("burgers", scattered(primed=np.arange(FEWEST) % 2), {}),
        ("burgers", scattered(input_offset=(-0.05, 0.05), gain_error=(-0.03, 0.03)), {}),
        ("burgers", scattered(horizon=(14, 17)), {}),
        ("burgers", scattered(), {"objective": lambda Theta: 3 * math.exp(-((Theta - 1.5) ** 2) / 3)}),
        ("stefan-free", scattered(input_offset=(-0.01, 0.01), latent=1.2, T_m=3, primed=np.arange(FEWEST) % 2), {}),
        ("stefan-prescribed", scattered(k_t=(0.8, 1.2), gain_error=(-0.05, 0.05)), {}),
        (OWN, scattered(omega=9, Theta_star=1), {}),
        (ROUNDABOUT, scattered(omega=9, Theta_star=1), {}),
        (PENDULUMS, scattered(omega=(3, 4), K=0.1, horizon=80, Theta_star=1, primed=np.arange(FEWEST) % 2), {}),
        ("kdv", scattered(eps=(0.9, 1.1)), {}),
        ("traffic", scattered(omega=(0.8, 1.2), K=(0.04, 0.06), horizon=100), {}),
        ("ginzburg-landau", scattered(omega=9, Theta_star=1), {}),
        ("burgers", scattered(noise=(0.005, 0.02), sensor_noise=0.002, seed=np.arange(FEWEST) % 5), {}),
        ("burgers", scattered(theta_max=(2.5, 3), input_offset=(-0.01, 0.01), gain_error=0.01), {}),
    ],
    ids=[
        "burgers",
        "static errors",
        "short",
        "own map",
        "free front",
        "prescribed boundary",
        "own plant",
        "integrals",
        "second order in t",
        "third order",
        "first order",
        "complex",
        "noise",
        "limits",
    ],
)
def test_rows_agree_with_the_stiff_solver(plant, given, choices, stiff_runs):
    batch = es.seek(plant, given, **choices)
    assert sum(stiff_runs) == 0
    compared = [0, 1]
    alone = es.seek(plant, some(given, compared) | {"loop_tolerance": 3e-8}, **choices)

    assert list(batch.figures) == list(alone.figures)
    assert list(batch.verdicts.status[compared]) == list(alone.verdicts.status)
    allowed = 1e-6 * 5 * batch.values["a"][0]
    limits = dict.fromkeys(("mean_Theta", "sup_vartheta", "sup_Theta"), allowed)
    for name, limit in (limits | {"sup_y": 2e-6, "sup_theta": 2e-5, "H_hat": 3e-6, "settling_time": 1e-12}).items():
        np.testing.assert_allclose(batch.figures[name][compared], alone.figures[name], rtol=0, atol=limit, err_msg=name)
    error = np.abs(batch.figures["mean_Theta"][compared] - alone.figures["mean_Theta"])
    assert (error <= batch.figures["loop_error"][compared] + alone.figures["loop_error"]).all()


def test_a_given_dither_drives_the_loops_with_its_errors(stiff_runs):
    """It has lost its higher harmonics and is 0.1 % too strong. The last member's optimum lies past its range."""
    true = es.seek("burgers", {"omega": 9, "horizon": 30}).plan.dither
    factors = np.pad([1, 1.001, 1.001, 1, 1, 1], (0, true.harmonics.shape[2] - 6))
    rough = replace(true, harmonics=true.harmonics * factors)
    stiff_runs.clear()
    given = scattered(omega=9, gain_error=0.02, input_offset=0.01, Theta_star=np.append(np.full(FEWEST - 1, 2.0), 3))
    batch = es.seek("burgers", given, dither=rough)
    assert stiff_runs == [1]
    alone = es.seek("burgers", some(given, [0, -1]) | {"loop_tolerance": 3e-8}, dither=rough)

    assert list(batch.verdicts.status[[0, -1]]) == list(alone.verdicts.status) == ["ok", "invalid"]
    assert alone.figures["sup_vartheta"][0] > 1e-4
    for name in ("sup_vartheta", "sup_theta", "H_hat", "schedule_error"):
        assert batch.figures[name][0] == pytest.approx(alone.figures[name][0], abs=3e-6), name
    np.testing.assert_array_equal(batch.plan.dither[batch.dither_of[0]].harmonics, rough.harmonics)


def test_what_the_batch_cannot_take_goes_to_the_stiff_solver(stiff_runs):
    """One member has a dither that is out of phase, one is refused, and four are driven out of the planned range."""
    count = FEWEST + 3
    given = {"K": np.linspace(0.15, 0.25, count), "horizon": 30, "Theta_star": 1}
    given |= {
        "phase_error": np.eye(count)[0] * 0.1,
        "a": 0.2 - np.eye(count)[1],
        "input_offset": -0.6 * np.eye(count)[2:6].sum(axis=0),
    }
    batch = es.seek("burgers", given)
    assert stiff_runs == [1]
    alone = es.seek("burgers", some(given, [0, 1, 2, 3]))
    assert list(batch.verdicts.reason[:4]) == list(alone.verdicts.reason)
    np.testing.assert_allclose(batch.figures["sup_Theta"][:4], alone.figures["sup_Theta"], atol=2e-6)

    # Each loop still has a dither to show, over all the range that its Z covers.
    assert list(batch.dither_of[:4] >= 0) == [True, False, True, True]
    plan = pickle.loads(pickle.dumps(batch.plan))
    own = plan.dither[batch.dither_of[2]]
    assert own.span[0, 1] > 1.6
    times = np.linspace(0, 1, 5)
    np.testing.assert_allclose(own(times, 1.6), alone.plan.dither[alone.dither_of[2]](times, 1.6), atol=1e-6)


def test_members_without_a_dither_fail_as_they_do_alone(stiff_runs):
    """At the highest frequencies the dither supercools the liquid on the way."""
    given = {"omega": np.append(np.linspace(8, 10, 2 * FEWEST), [30, 31]), "horizon": 30}
    batch = es.seek("stefan-free", given)
    alone = es.seek("stefan-free", some(given, [-2, -1]))
    assert list(batch.verdicts.status) == ["ok"] * 2 * FEWEST + ["invalid"] * 2
    assert list(batch.verdicts.reason[-2:]) == list(alone.verdicts.reason)
    assert stiff_runs == [2, 2]


def test_loops_that_reach_a_limit_of_the_plant_fail_as_they_do_alone():
    """High gains overshoot, to where the liquid is too cold or the front too thin."""
    given = {"K": np.geomspace(0.2, 8, FEWEST), "rate_limit": 8, "Theta_0": 0.85, "Theta_star": 0.3, "horizon": 12}
    batch = es.seek("stefan-free", given)
    alone = [es.seek("stefan-free", some(given, half)) for half in np.split(np.arange(FEWEST), 2)]
    assert set(batch.verdicts.status) == {"ok", "invalid"}
    assert list(batch.verdicts.reason) == [reason for half in alone for reason in half.verdicts.reason]


def test_a_tolerance_that_no_level_meets_is_not_passed(stiff_runs):
    tolerance = np.where(np.arange(FEWEST) == 0, 1e-10, 1e-6)
    batch = es.seek(
        "stefan-prescribed", {"K": np.linspace(0.15, 0.2, FEWEST), "horizon": 20, "loop_tolerance": tolerance}
    )
    assert stiff_runs == [1]
    assert (batch.figures["loop_error"][1:] <= 2e-6).all()


@pytest.mark.parametrize(
    ("equation", "left"),
    [("u_tt = u_xx + u_xxt - u**3", "u_x = 0"), ("u_t = u_xx", "u_x + u_x**3 = u")],
    ids=["the slope of a velocity", "nonlinear in the highest derivative"],
)
def test_plants_that_cannot_be_solved_for_their_rates_and_data_have_no_explicit_form(equation, left):
    assert explicit_form(Plant(equation, left=left, right="u = theta").system) is None


def test_a_loop_that_starts_past_its_limit_is_refused_as_it_is_alone(stiff_runs):
    given = scattered(theta_max=np.append(0.1, np.full(FEWEST - 1, 3.0)))
    batch = es.seek("burgers", given)
    assert stiff_runs == [1]
    assert "pass theta_min or theta_max" in batch.verdicts.reason[0]


def test_a_step_is_of_order_four_on_a_mode_that_turns():
    """x′ = λx + cos t with a complex λ, of which only a part is taken exactly."""
    pole = -1 + 5j

    def error(steps):
        h = 1 / steps
        weights = step_weights(Complex(0.8, -4.5), h)
        x = Complex(1.0, 0.0)
        for step in range(steps):
            sums = Sums(x, x, x)
            for stage, share in enumerate([0, 0.5, 0.5, 1]):
                forcing = (weights.decay + Complex(pole.real, pole.imag)) * x + math.cos((step + share) * h)
                x, sums = next_stage(stage, weights, x, forcing, sums)
        forced = (math.sin(1) - pole * math.cos(1) + pole * np.exp(pole)) / (1 + pole**2)
        return abs(complex(x.real, x.imag) - np.exp(pole) - forced)

    # The shorter steps take the weights from their series, and the longer ones from the exponential.
    assert math.log2(error(16) / error(32)) == pytest.approx(4, abs=0.25)


@pytest.mark.parametrize("count", [3, 200])
def test_a_lattice_reproduces_polynomials_and_has_no_more_nodes_than_members(count):
    rng = np.random.default_rng(count)
    values = {"x": rng.uniform(1, 2, count), "y": rng.choice([0.0, 0.3, 5.0], count), "z": np.full(count, 4.0)}

    def function(at):
        return at["x"] ** 4 * np.exp(at["y"]) + at["z"]

    ((members, nodes, weights),) = lattices(values, list(values), 5)
    assert len(nodes["x"]) == min(count, 15)
    np.testing.assert_allclose(weights @ function(nodes), function(values)[members], rtol=1e-12)


def on_lanes(function, x):
    in_kernels = traced(function)

    @kernel(cache=False)
    def apply(rows):
        for row in range(len(rows)):
            write(rows, row, in_kernels(read(rows, row)))

    found = x.reshape(-1, WIDTH).copy()
    apply(found)
    return found.ravel()


@pytest.mark.parametrize(("ours", "true"), [(sin, np.sin), (cos, np.cos)], ids=["sin", "cos"])
def test_waves_on_lanes(ours, true):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=100 * WIDTH) * 10 ** rng.uniform(-1, 6, 100 * WIDTH), np.arange(WIDTH) * np.pi / 2)
    np.testing.assert_allclose(on_lanes(ours, x), true(x), rtol=0, atol=1e-15)
    small = 10.0 ** np.arange(-10 * WIDTH, 0)
    np.testing.assert_allclose(on_lanes(ours, small), true(small), rtol=1e-15)
    assert np.isnan(on_lanes(ours, np.resize([np.nan, np.inf], WIDTH))).all()


def test_the_exponential_on_lanes():
    x = np.append(
        np.random.default_rng(0).uniform(-700, 700, 100 * WIDTH), [0, 1, 1e-9, -1e9, 1e9, -np.inf, np.inf, np.nan]
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(on_lanes(exp, x), np.exp(x), rtol=1e-15)
