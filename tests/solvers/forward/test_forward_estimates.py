"""Every dither arrives, the families agree, and the error estimate holds on rough data too."""

import numpy as np
import pytest

from solvers import DelayLine, InputError, Plant, load_plant, plan, solve
from solvers.forward.interval import problem_of
from solvers.forward.refinement import refine
from solvers.forward.request import Request
from solvers.forward.scheme import Level, Scheme
from tests.reference import SCALAR

SHORT = {"horizon": 2, "outputs": 201}
T = np.linspace(0, 2, 201)
KNOTS = np.array([0, 0.133, 0.41, 0.777, 0.8, 1.31, 1.9, 2])
HEIGHTS = np.array([0, 0.5, -0.2, 0.3, -0.4, 0.1, 0.6, 0.2])
MODES = np.pi * (np.arange(3000) + 0.5)


def assert_honest(found, exact, tolerance):
    errors = np.abs(found.Theta - exact).max(axis=1)
    assert found.verdicts.ok.all(), found.verdicts.reason
    assert (found.error_estimate <= tolerance).all()
    assert (errors <= 3 * found.error_estimate).all(), errors / found.error_estimate


@pytest.mark.parametrize("name", SCALAR)
def test_the_dither_arrives_and_the_families_agree(name):
    plant, random = load_plant(name), np.random.default_rng(6)
    given = {key: value * random.uniform(0.7, 1.1, 2) for key, value in plant.values({}).items()}
    given["r"] = given["r"] + 0.1 * plant.system.homogeneous
    times = np.linspace(0, 4.5 if plant.system.line else 1.5, 46)
    exact = given["r"][:, None] + given["a"][:, None] * np.sin(np.outer(given["omega"], times))
    mol, fd = (solve(plant, {**given, "tolerance": 1e-8}, method=m, times=times) for m in ("mol", "fd"))
    assert_honest(mol, exact, 1e-8)
    assert_honest(fd, exact, 1e-8)
    assert np.abs(mol.Theta - fd.Theta).max() < 1e-8


@pytest.mark.parametrize("name", ["diffusion", "transport", "exponential-delay", "wave", "burgers"])
def test_a_wrong_dither_does_not_arrive(name):
    values = load_plant(name).values({})
    found = solve(name, input=plan(name, {"a": 1.05 * values["a"]}).dither)
    miss = np.abs(found.Theta - values["r"] - values["a"] * np.sin(10 * found.t))[0, -100:].max()
    assert miss == pytest.approx(0.05 * values["a"][0], rel=0.01)


def test_a_fast_dither_arrives_through_its_great_amplitude():
    found = solve("diffusion", {"omega": 400, "horizon": 1})
    assert_honest(found, 0.2 * np.sin(400 * found.t), 1e-6)


def test_two_levels_that_agree_by_chance_at_round_off_are_not_trusted():
    """These errors are those of a sink 6e-7 of the domain wide. The last two differ by less than the tolerance."""
    errors = [1.35e-2, 9.0e-5, -5.0e-10, -1.78e-7, -1.34e-7]
    levels = [Level(number, 15 + number, 0.1) for number in range(len(errors))]
    scheme = Scheme("stalling", np.inf, lambda _: levels, lambda _, level: np.full((201, 1), errors[level.number]))
    problem = problem_of(Request.of(load_plant("diffusion")), {**SHORT, "tolerance": 9e-8})
    assert refine(scheme, problem, 0.0).estimate > abs(errors[-1])


def heat_from(amplitudes):
    """Θ of the heat equation under θ = 0, from the initial state Σ amplitude·cos(mode·x)."""
    return np.exp(-np.outer(T, MODES**2)) @ amplitudes


def heat_ramp(t):
    """Θ of the heat equation from rest under θ = t."""
    decay = np.exp(-np.outer(np.maximum(t, 0), MODES**2)) @ (2 * np.sin(MODES) / MODES**3)
    return np.where(t > 0, t - 0.5 + decay, 0)


def heat_step(t):
    return np.where(t > 1e-4, 1 - np.exp(-np.outer(np.abs(t), MODES**2)) @ (2 * np.sin(MODES) / MODES), 0)


def rough_heat_cases():
    bends = np.diff(np.diff(HEIGHTS) / np.diff(KNOTS), prepend=0)
    kinked = sum(bend * heat_ramp(T - knot) for knot, bend in zip(KNOTS, bends, strict=False))
    block = np.append(1.0, heat_from(2 * np.sin(0.37 * MODES) / MODES)[1:])
    bump = heat_from(0.02 * np.sqrt(np.pi) * np.cos(0.41 * MODES) * np.exp(-((0.005 * MODES) ** 2)))
    return {
        "from rest": ({"input": 1}, heat_step(T)),
        "kinks": ({"input": (KNOTS, HEIGHTS)}, kinked),
        "pulse": (
            {"input": lambda t: 5.0 if 0.513 < t < 0.517 else 0},
            5 * (heat_step(T - 0.513) - heat_step(T - 0.517)),
        ),
        "block": ({"input": 0, "initial": lambda x: x < 0.37}, block),
        "bump": ({"input": 0, "initial": "exp(-((x - 0.41)/0.01)**2)"}, bump),
    }


@pytest.mark.parametrize("case", ["from rest", "kinks", "pulse", "block", "bump"])
@pytest.mark.parametrize("method", ["mol", "fd"])
def test_the_estimate_holds_on_rough_heat(case, method):
    inputs, exact = rough_heat_cases()[case]
    tolerance = np.geomspace(1e-2, 1e-7, 11)
    assert_honest(solve("diffusion", {**SHORT, "tolerance": tolerance}, method=method, **inputs), exact, tolerance)


@pytest.mark.parametrize(
    "pulse",
    [
        "exp(-((t - 0.5012)/1e-5)^2)/(1e-5*sqrt(pi))",
        "where(abs(t - 0.5012) < 1e-6, 5e5, 0)",
        "max(0, 1e5 - 1e10*abs(t - 0.5012))",
    ],
)
def test_a_narrow_pulse_in_an_expression_is_found(pulse):
    age = np.maximum(T - 0.5012, 0)
    impulse_response = np.where(age > 0, np.exp(-np.outer(age, MODES**2)) @ (2 * MODES * np.sin(MODES)), 0)
    found = solve("diffusion", SHORT, input=pulse)
    assert found.verdicts.ok[0] and np.abs(found.Theta - impulse_response).max() < 1e-6


@pytest.mark.parametrize("name", ["burgers", "stefan-free"])
@pytest.mark.parametrize(
    "inputs",
    [
        {"input": (KNOTS, HEIGHTS / 2)},
        {"input": 0.3, "initial": lambda x: 0.5 * (x < 0.37)},
        {"input": 0, "initial": "exp(-((x - 0.41)/0.01)**2)/2"},
    ],
)
def test_the_estimates_of_two_families_cover_their_difference(name, inputs):
    given = {**SHORT, "tolerance": [1e-3, 1e-4, 1e-5]}
    fine = solve(name, {**SHORT, "tolerance": 1e-6}, method="fd", **inputs)
    for method in ("mol", "fd"):
        found = solve(name, given, method=method, **inputs)
        assert fine.verdicts.ok.all() and found.verdicts.ok[0]
        assert (np.abs(found.Theta - fine.Theta).max(axis=1) <= 3 * found.error_estimate + fine.error_estimate).all()


@pytest.mark.parametrize(("method", "tolerance"), [("mol", 1e-10), ("fd", 1e-2)])
def test_kinks_travel_down_a_delay_and_a_string(method, tolerance):
    inputs = {"input": (KNOTS, HEIGHTS), "method": method}
    given = {**SHORT, "D": 0.3, "tolerance": tolerance}
    delayed = [np.interp(T - 0.3 * k, KNOTS, HEIGHTS) for k in (1, 3, 5)]
    assert_honest(solve("transport", given, **inputs), delayed[0], tolerance)
    echoes = 4 / 3 * (delayed[0] - delayed[1] / 3 + delayed[2] / 9)
    assert_honest(solve("wave", {**given, "c0": 0.5}, **inputs), echoes, tolerance)


@pytest.mark.parametrize(("method", "tolerance"), [("mol", 1e-10), ("fd", 1e-7)])
def test_a_kernel_with_a_kink(method, tolerance):
    plant = Plant("u_t = u_x", right="u = theta", part=DelayLine("min(sigma/0.3, (1 - sigma)/0.7)"))
    found = solve(plant, {**SHORT, "tolerance": tolerance}, method=method, input="exp(t)", initial="exp(x - 1)")
    gain = 2 * (1 / 0.3 - np.exp(-0.3) / 0.21 + np.exp(-1) / 0.7)
    assert_honest(found, gain * np.exp(T), tolerance)


@pytest.mark.parametrize(("method", "tolerance"), [("mol", 1e-10), ("fd", 1e-7)])
def test_a_string_starts_with_a_velocity(method, tolerance):
    inputs = {"input": 0, "initial": "cos(pi*x/2)", "velocity": "cos(3*pi*x/2)"}
    found = solve("wave", {**SHORT, "c0": 0, "tolerance": tolerance}, method=method, **inputs)
    assert_honest(found, np.cos(np.pi * T / 2) + np.sin(1.5 * np.pi * T) / (1.5 * np.pi), tolerance)


def test_differences_do_not_certify_a_travelling_jump():
    for tolerance in (1e-1, 1e-2):
        found = solve("transport", {"D": 0.5, "horizon": 1, "outputs": 3, "tolerance": tolerance}, input=1, method="fd")
        assert found.verdicts.status[0] == "inaccurate"


@pytest.mark.parametrize("method", ["mol", "fd"])
@pytest.mark.parametrize("name", ["diffusion", "stefan-prescribed", "transport", "wave"])
def test_the_field_is_the_periodic_one(name, method):
    found = solve(name, {"horizon": 1, "outputs": 11}, method=method, keep_field=True)
    shape = {"transport": np.exp(10j * found.x), "wave": np.cos(10 * found.x)}.get(name, np.cosh(10j**0.5 * found.x))
    error = np.abs(found.field - 0.2 * (shape * np.exp(10j * found.t[..., None])).imag).max()
    assert error <= min(3 * found.field_estimate[0], 1e-4)


def test_a_forced_grid_is_used_and_judged():
    found = solve("diffusion", {"resolution": [16, 128], "step": [0.05, 0.005]}, method="fd")
    assert found.resolution.tolist() == [16, 128] and found.step.tolist() == [0.05, 0.005]
    assert found.verdicts.status.tolist() == ["inaccurate", "ok"]
    assert (np.abs(found.Theta - 0.2 * np.sin(10 * found.t)).max(axis=1) <= found.error_estimate).all()


@pytest.mark.parametrize("order", [2, 4])
def test_a_step_past_the_stability_limit_is_refused_with_the_safe_one(order):
    given = {"resolution": 300, "step": [0.0101, 0.01, 0.009], "order": order, "outputs": 12, "horizon": 99}
    found = solve("transport", given | {"tolerance": 0.1}, method="fd")
    assert found.verdicts.refused.tolist() == [True, False, False]
    assert found.verdicts.reason[0].endswith("the largest safe step is 0.01")
    assert np.abs(found.Theta[1:]).max() < 0.21


@pytest.mark.parametrize("method", ["mol", "fd"])
def test_a_blow_up_gets_a_status_and_spares_the_others(method):
    batch = solve("rad", {"lam": [0.2, 30, np.nan]}, input=1, method=method)
    assert batch.verdicts.status.tolist() == ["ok", "diverged", "invalid"]
    assert np.array_equal(batch.Theta[0], solve("rad", input=1, method=method).Theta[0])
    assert np.isfinite(batch.Theta[1, :100]).all() and not np.isinf(batch.Theta).any()
    # u′ = u³ from u = 10 ends at t = 0.005, too soon for the ends to be felt.
    quick = solve("cubic-reaction", {"gamma": -1, "horizon": 0.012}, input=10, initial=10, method=method)
    assert quick.verdicts.status[0] == "diverged"
    assert quick.t[0, np.isfinite(quick.Theta[0])][-1] == pytest.approx(0.005, abs=3e-5)


@pytest.mark.parametrize("method", ["mol", "fd"])
def test_a_front_that_freezes_away_is_invalid(method):
    found = solve("stefan-free", {"horizon": 3}, input=-0.5, method=method)
    assert found.verdicts.status[0] == "invalid" and "front reaches zero" in found.verdicts.reason[0]


def test_threads_change_nothing(monkeypatch):
    solutions = []
    for threads in ("1", "3"):
        monkeypatch.setenv("ESPINN_THREADS", threads)
        solutions.append(solve("rad", {"b": np.linspace(-1, 30, 9), "horizon": np.linspace(1, 12, 9)}, input="sin(t)"))
    assert solutions[0].verdicts.ok.all()
    assert np.array_equal(solutions[0].Theta, solutions[1].Theta, equal_nan=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "fem"}, "choose from mol, fd"),
        ({"velocity": 1}, "no initial velocity"),
        ({"times": [1, 0.5]}, "increase"),
        ({"input": {"t": 1}}, "must be a number"),
        ({"input": ([0, 2, 1], [0, 0, 0])}, "unsorted"),
        ({"input": "sin(x)"}, "unknown symbol 'x'"),
        ({"given": {"outputs": 1e7, "D": np.ones(100)}}, "past the limit"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        solve("diffusion", **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input": lambda t: np.log(t - 1)}, "not finite"),
        ({"input": lambda t: 1j * t}, "one real number"),
        ({"input": lambda t: np.random.default_rng(0).normal(size=len(t))}, "give it as samples"),
        ({"initial": ([0, 0.5], [1, 1])}, "shorter than the domain"),
        ({"input": "sin(t)", "given": {"horizon": 1e12}}, "not smooth|limit on work"),
        ({"given": {"horizon": 1e12}}, "limit on work"),
    ],
)
def test_a_member_that_cannot_be_posed_is_refused(arguments, message):
    verdicts = solve("diffusion", **arguments).verdicts
    assert verdicts.refused[0] and any(part in verdicts.reason[0] for part in message.split("|"))
