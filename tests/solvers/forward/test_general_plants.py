"""Systems, layers, lumped states, complex fields and high orders, in their own units, by both families."""

import numpy as np
import pytest
from scipy.special import erf

from solvers import FreeBoundary, InputError, Plant, load_plant, solve
from tests.reference import GENERAL, REAL, plant_file

BOTH = pytest.mark.parametrize("method", ["mol", "fd"])
CASES = {**REAL, **GENERAL}
SETTINGS = {"omega": 3, "a": 0.2, "horizon": 2, "outputs": 41, "tolerance": 1e-7}
T = np.linspace(0, 2, 41)
X = np.linspace(0, 1, 101)


def assert_honest(found, exact, tolerance=1e-7):
    assert found.verdicts.ok.all(), found.verdicts.reason
    assert np.abs(found.Theta - exact).max() <= min(tolerance, 3 * found.error_estimate.max())


def two_periods(name):
    given = {key: CASES[name][key] for key in ("omega", "a", "r")}
    return given | {"horizon": 12 / given["omega"], "outputs": 121, "tolerance": 5e-6 * given["a"]}


@BOTH
@pytest.mark.parametrize("name", CASES)
def test_the_true_dither_arrives(name, method):
    given = two_periods(name)
    found = solve(plant_file(name), given, method=method)
    assert_honest(found, given["r"] + given["a"] * np.sin(given["omega"] * found.t), given["tolerance"])


@pytest.mark.parametrize("name", CASES)
def test_the_families_agree_from_rest(name):
    given = two_periods(name)
    given["tolerance"] *= 100
    plant = load_plant(plant_file(name))
    height = {"slab": 1e3, "particle": 1e-8}.get(name, 1) * given["a"]
    mol, fd = (solve(plant, given, input=f"{height}*sin({given['omega'] / 4}*t)**6", method=m) for m in ("mol", "fd"))
    assert mol.verdicts.ok[0] and fd.verdicts.ok[0], (mol.verdicts.reason, fd.verdicts.reason)
    assert np.abs(mol.Theta - fd.Theta).max() <= mol.error_estimate[0] + fd.error_estimate[0]


@BOTH
def test_fields_and_states_by_name(method):
    """u = e^{−t} cos x, w = e^{−t} (1 + x²) and z = 2e^{−t}, with the input inside the domain."""
    plant = Plant(
        ["u_t = u_xx", "w_t = w_xx + u - (3 + x**2 + cos(x))*theta"],
        left=["u_x = 0", "w_x = 0"],
        right=["u_x = -tan(1)*u", "w_x = z"],
        odes="z_t = -w(1)",
        output="integral(w) + z",
    )
    initial = {"u": "cos(x)", "w": lambda x: 1 + x**2, "z": 2}
    found = solve(plant, SETTINGS, input="exp(-t)", initial=initial, method=method, keep_field=True)
    decay = np.exp(-T)
    assert_honest(found, 10 / 3 * decay)
    exact = {"u": np.outer(decay, np.cos(X)), "w": np.outer(decay, 1 + X**2), "z": 2 * decay}
    assert (list(found.fields), list(found.states)) == (["u", "w"], ["z"])
    for name, kept in (found.fields | found.states).items():
        assert np.abs(kept[0] - exact[name]).max() <= min(3 * found.estimates[name][0], 1e-6)


@BOTH
def test_a_layered_field_is_shown_along_the_whole_domain(method):
    plant = Plant("u_t = dx(where(x < 0.37, 1, 4)*u_x)", left="u = 0", right="u = theta", output="u(0.5)")
    steady = np.interp(X, [0, 0.37, 1], [0, 0.37, 0.37 + 0.63 / 4])
    found = solve(plant, SETTINGS | {"horizon": 9}, input=steady[-1], initial=(X, X), method=method, keep_field=True)
    assert found.verdicts.ok[0] and found.field.shape == (1, 41, 101)
    np.testing.assert_allclose(found.field[0, [0, -1]], [X, steady], atol=1e-7)


@BOTH
def test_a_complex_wave(method):
    """ψ = cos(2x) e^{−4it} meets the absorbing condition under θ = ψ(1) + iψ_x(1)."""
    inputs = {"input": "(cos(2) - 2j*sin(2))*exp(-4j*t)*(1 + 1j)", "initial": lambda x: (1 + 1j) * np.cos(2 * x)}
    found = solve(plant_file("schrodinger"), SETTINGS, method=method, keep_field=True, **inputs)
    exact = (1 + 1j) * np.outer(np.exp(-4j * T), np.cos(2 * X))
    assert_honest(found, exact[:, 0].real)
    assert np.abs(found.fields["psi"][0] - exact).max() < 1e-6


@BOTH
@pytest.mark.parametrize(("extra", "frequency"), [("", 2.0), (" + u_xxtt/4", 2**0.5)])
def test_a_wave_with_a_velocity_and_a_driven_end(extra, frequency, method):
    """u = cos 2x sin ωt. The output u_t at the driven end needs θ′, and the inertia of the cross-section θ″."""
    plant = Plant(f"u_tt = u_xx{extra}", left="u_x = 0", right="u = theta", output="u(0) + u_t(1)")
    inputs = {"input": f"cos(2)*sin({frequency}*t)", "velocity": f"{frequency}*cos(2*x)"}
    found = solve(plant, SETTINGS | {"tolerance": 1e-6}, method=method, **inputs)
    assert_honest(found, np.sin(frequency * T) + frequency * np.cos(2) * np.cos(frequency * T), 1e-6)


@BOTH
def test_a_field_of_order_zero_and_a_dynamic_condition(method):
    """u = e^{t} cosh 2x and w = u/2."""
    plant = Plant(
        ["u_t = u_xx - 6*w", "w_t = u - w"], left="u_x = 0", right="u_t + u_x = theta", output="u(0) + w(0.3)"
    )
    initial = {"u": "cosh(2*x)", "w": "cosh(2*x)/2"}
    found = solve(plant, SETTINGS, input="(cosh(2) + 2*sinh(2))*exp(t)", initial=initial, method=method)
    assert_honest(found, np.exp(T) * (1 + np.cosh(0.6) / 2))


@BOTH
def test_a_front_in_ice_follows_the_similarity_solution(method):
    plant = Plant(
        "rho*c*T_t = k*T_xx",
        left="-k*T_x = theta",
        right="T = 273",
        part=FreeBoundary("rho*L*s_t = -k*T_x"),
        parameters={"rho": 1e3, "c": 4200, "k": 0.6, "L": 3.3e5},
    )
    alpha, lam, age = 0.6 / 4.2e6, 0.3, 600.0
    rise = np.sqrt(np.pi) * lam * np.exp(lam**2) * 3.3e5 / 4200
    found = solve(
        plant,
        {"omega": 1e-3, "a": 1e-4, "front": 2 * lam * np.sqrt(alpha * age), "tolerance": 1e-9},
        input=lambda t: 0.6 * rise / np.sqrt(np.pi * alpha * (t + age)),
        initial=lambda x: 273 + rise * (erf(lam) - erf(x / (2 * np.sqrt(alpha * age)))),
        times=1800 * T,
        method=method,
    )
    assert_honest(found, 2 * lam * np.sqrt(alpha * (1800 * T + age)), 1e-9)


@BOTH
@pytest.mark.parametrize("sink", ["u", "u**2/field"])
def test_units_change_nothing(sink, method):
    plant = Plant(
        f"time*u_t = L**2*u_xx - {sink} + field",
        left="u_x = 0",
        right="L*u_x/field = theta/drive",
        output="output*u(L/3)/field",
        length="L",
        parameters={"time": 1, "L": 1, "field": 1, "drive": 1, "output": 1},
    )
    units = dict(zip(plant.names, 10.0 ** np.random.default_rng(3).uniform(-20, 20, (5, 4)), strict=True))
    for unit in units.values():
        unit[0] = 1
    time, output = units["time"], units["output"]
    given = {**units, "omega": 3 / time, "a": 0.2 * output, "r": output}
    for inputs in ({}, {"input": "drive*abs(t/time - 1)", "initial": "field*x/L"}):
        found = solve(plant, given, method=method, **inputs)
        assert found.verdicts.ok.all(), found.verdicts.reason
        assert (found.resolution == found.resolution[0]).all()
        np.testing.assert_allclose(found.t / time[:, None], found.t[[0] * 4], rtol=1e-13)
        np.testing.assert_allclose(found.Theta / output[:, None], found.Theta[[0] * 4], atol=1e-7)
        np.testing.assert_allclose(found.error_estimate / output, found.error_estimate[0], rtol=0.3)


@BOTH
def test_a_jump_through_a_pipe_is_not_certified(method):
    given = two_periods("pipe") | {"tolerance": 0.2, "outputs": 3}
    found = solve(plant_file("pipe"), given, input=1, method=method)
    assert found.verdicts.status[0] == "inaccurate" and "jump travels" in found.verdicts.reason[0]


def test_a_jump_that_only_heats_the_other_stream_is_followed():
    """The exchanger's step response ends at its gain."""
    given = {"omega": 1, "a": 1, "horizon": 12, "outputs": 121, "tolerance": 3e-3}
    mol, fd = (solve(plant_file("heat_exchanger"), given, input=1, method=method) for method in ("mol", "fd"))
    gain = 2.5 * np.expm1(0.5) / (2.5 * np.exp(0.5) - 2)
    assert mol.verdicts.ok[0] and fd.verdicts.ok[0]
    assert np.abs(mol.Theta - fd.Theta).max() <= mol.error_estimate[0] + fd.error_estimate[0]
    assert mol.Theta[0, -1] == pytest.approx(gain, abs=3e-3)


@BOTH
def test_a_nonlinear_plant_with_its_conditions_at_the_wrong_end_is_told_so(method):
    found = solve(plant_file("kdv"), SETTINGS | {"eps": -1}, input="sin(t)**4/10", method=method)
    assert found.verdicts.status[0] == "invalid" and "wrong end" in found.verdicts.reason[0]


def test_round_off_on_a_beam_ends_at_the_best_grid():
    given = two_periods("beam") | {"tolerance": 1e-10}
    found = solve(plant_file("beam"), given, method="fd")
    error = np.abs(found.Theta - given["r"] - given["a"] * np.sin(given["omega"] * found.t)).max()
    assert "round-off" in found.verdicts.reason[0] and error <= 3 * found.error_estimate[0] < 1e-6


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("heat_exchanger", {"initial": 1}, "has the fields u and w; give the initial state of each by its name"),
        ("heat_exchanger", {"initial": {"v": 1}}, "unknown field or state 'v'.*choose from u, w"),
        ("rod", {"input": 1j}, "this plant is real"),
        ("rod", {"input": "1j*t"}, "not a finite real number"),
    ],
)
def test_a_start_or_an_input_that_does_not_fit_the_plant_is_refused(name, arguments, message):
    with pytest.raises(InputError, match=message):
        solve(plant_file(name), two_periods(name), **arguments)
