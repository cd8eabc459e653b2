"""Closed forms and numerical motion planning, against reference values and each other."""

import mpmath
import numpy as np
import pytest

import solvers
from solvers import NUMERICAL, DelayLine, load_plant, plan
from solvers.linear.survey import survey
from solvers.planning import stefan
from solvers.planning.dither import analyse
from solvers.tuning import with_dither_chosen
from tests.reference import LINEAR, NONLINEAR, paper_plant

METHODS = [solvers.EXACT, NUMERICAL]
WITH_CLOSED_FORM = [p.name for p in map(load_plant, solvers.plant_names()) if p.exact and p.input_count == 1]


def named(item):
    return getattr(item, "name", None)


def two_sided(reference):
    """A reference's coefficients in the convention of `Dither`."""
    return (np.array(reference["re"]) + 1j * np.array(reference["im"])) * np.where(reference["k"], 2, 1)


@pytest.mark.parametrize("method", METHODS, ids=named)
@pytest.mark.parametrize("case", LINEAR["dither"], ids=lambda case: case["plant"])
def test_linear_reference_dithers(case, method):
    plant = load_plant(case["plant"].replace("_", "-"))
    given = {**case["params"], "omega": case["omega"], "a": case["a"]}
    found = plan(plant, given, method)
    expected = float(case["cos_coef"]) - 1j * float(case["sin_coef"])
    assert found.verdicts.ok.all()
    assert found.dither.harmonics[0, 0] == pytest.approx([0, expected], abs=2e-12 * abs(expected))
    assert survey(plant, plant.values(given))[1].gain == pytest.approx(float(case["g0"]), rel=1e-9)


@pytest.mark.parametrize("method", METHODS, ids=named)
@pytest.mark.parametrize("length", [1, 10])
def test_wave_reference_dithers(length, method):
    reference = NONLINEAR["wave"]["dither"][f"D={length}"]
    dither = plan("wave", {"D": length}, method).dither
    assert dither(np.pi / 20)[0, 0] == pytest.approx(reference["S_sin_coefficient"], abs=1e-12)
    assert dither(np.pi / 20, slope=True)[0, 0] == pytest.approx(reference["Sx_sin_coefficient"], abs=1e-11)


def test_the_wave_at_resonance_needs_only_the_slope():
    found = plan("wave", {"D": 0.35 * np.pi}, NUMERICAL)
    assert found.verdicts.ok.all()
    assert found.dither.peak()[0] < 1e-13
    assert abs(found.dither.slope[0, 0, 1]) == pytest.approx(2, rel=1e-12)


@pytest.mark.parametrize("method", METHODS, ids=named)
def test_prescribed_boundary_reference_dither(method):
    reference = NONLINEAR["stefan_prescribed"]["dither"]
    t = np.array(reference["t"])
    dither = plan("stefan-prescribed", {}, method).dither
    assert dither(t, np.exp(-0.05 * t))[0] == pytest.approx(reference["S"], abs=1e-12)


@pytest.mark.parametrize("terms", [3, 5, 8])
def test_prescribed_boundary_series(terms):
    values = load_plant("stefan-prescribed").values({})
    t = np.linspace(0, 40, 40001)
    series, exact = stefan.boundary_series(values["plant.k_t"], values, terms), plan("stefan-prescribed").dither
    error = np.abs(series(t, np.exp(-0.05 * t)) - exact(t, np.exp(-0.05 * t))).max()
    assert error == pytest.approx(
        NONLINEAR["stefan_prescribed"]["dither"]["series_abs_error_by_terms"][str(terms)], 0.01
    )


@pytest.mark.parametrize("case", NONLINEAR["stefan_free"]["dither"].values(), ids=lambda case: f"r={case['s0']}")
def test_free_boundary_reference_dithers(case):
    given = {"r": case["s0"], "a": case["a"], "omega": case["omega"]}
    system = load_plant("stefan-free").system
    values, expected = load_plant("stefan-free").values(given), two_sided(case)
    for method in METHODS:
        found = plan("stefan-free", given, method)
        assert found.dither.harmonics[0, 0, : len(expected)] == pytest.approx(expected, abs=1e-10 * case["max_abs_S"])
        assert found.verdicts.ok[0] == (case["min_beta_at_x0"] > -1)
    assert stefan.coldest(system, values)[0] <= case["min_beta_at_x0"] * (1 - 1e-3)
    assert stefan.coldest(system, values)[0] >= case["min_beta_at_x0"] * 1.05
    for terms in (2, 6):
        error, _ = stefan.front_series(values, terms).distance(stefan.front_flux(system, values), 0)
        assert error[0] == pytest.approx(case["series_rel_error_by_terms"][str(terms)], rel=0.01)


@pytest.mark.parametrize(
    ("name", "tolerance"), [("burgers", 1e-11), ("cubic-reaction", 1e-11), ("nonlinear-diffusivity", 1e-9)]
)
def test_nonlinear_reference_dithers(name, tolerance):
    found = plan(name, {"r": [0, 1, 2]})
    assert found.verdicts.ok.all()
    for r in range(3):
        expected = two_sided(NONLINEAR[name.replace("-", "_")]["dither"][f"r={r}"])
        assert found.dither.harmonics[r, 0, : len(expected)] == pytest.approx(expected, abs=tolerance)


def test_burgers_against_cole_hopf():
    """u = −2φ_x/φ, where φ solves the heat equation, at parameters that no reference has."""
    r, a, omega, length, count = 1.3, 0.27, 7.0, 0.9, 64
    phase = 2 * np.pi * np.arange(count) / count
    growth = (r**2 + a**2 / 2) / 4
    phi = np.exp((-2 * r * a * np.cos(phase) - a**2 / 4 * np.sin(2 * phase)) / (4 * omega))
    value, slope = np.fft.rfft(phi), np.fft.rfft(-(r + a * np.sin(phase)) * phi / 2)
    value[10:] = slope[10:] = 0
    root = np.sqrt(growth + 1j * omega * np.arange(len(value)))
    cosh, sinh = np.cosh(root * length), np.sinh(root * length)
    expected = -2 * np.fft.irfft(value * root * sinh + slope * cosh) / np.fft.irfft(value * cosh + slope * sinh / root)
    dither = plan("burgers", {"r": r, "a": a, "omega": omega, "D": length}).dither
    assert dither.harmonics[0, 0, :16] == pytest.approx(analyse(expected, 16), abs=1e-12)


@pytest.mark.parametrize("name", WITH_CLOSED_FORM)
def test_numerical_planning_agrees_with_closed_forms_at_random_parameters(name):
    plant, random = load_plant(name), np.random.default_rng(7)
    defaults = with_dither_chosen(plant, (), plant.values({}))
    given = {key: defaults[key] * random.uniform(0.6, 1.3, 12) for key in (*plant.keys, "omega", "a")}
    given["r"] = random.uniform(0.3, 0.7, 12)
    found = plan(plant, given, NUMERICAL)
    error, _ = found.dither.distance(plan(plant, given).dither, given["a"])
    assert found.verdicts.ok.all()
    assert error.max() < 3e-12


def test_robin_ends_and_an_output_of_flux():
    plant = paper_plant("u_t = k*u_xx", left="u = 0", right="2*u + u_x = 3*theta", parameters={"k": 0.7})
    root = np.sqrt(10j / 0.7)
    expected = -0.2j * (2 * np.sinh(root) / root + np.cosh(root)) / 3
    assert plan(plant, {"r": 1}).dither.harmonics[0, 0] == pytest.approx([1, expected], rel=1e-12)


def test_a_variable_coefficient_against_bessel_functions():
    plant = paper_plant("u_t = dx((1 + x)*u_x)", left="u_x = 0", right="u = theta")
    z, i, k = 2 * mpmath.sqrt(10j), mpmath.besseli, mpmath.besselk
    inverse = z * (k(1, z) * i(0, z * mpmath.sqrt(2)) + i(1, z) * k(0, z * mpmath.sqrt(2)))
    assert plan(plant).dither.harmonics[0, 0, 1] == pytest.approx(-0.2j * complex(inverse), rel=1e-12)


def test_irrational_coefficients():
    plant = paper_plant("u_t = u_xx/pi", left="u_x = 0", right="sqrt(2)*u = theta")
    expected = -0.2j * np.sqrt(2) * np.cosh(np.sqrt(10j * np.pi))
    assert plan(plant).dither.harmonics[0, 0, 1] == pytest.approx(expected, rel=1e-12)


def test_a_narrow_feature_is_not_stepped_over():
    """A thin absorbing layer at x = c acts as a jump of u_x by its integral times u."""
    plant = paper_plant("u_t = u_xx - exp(-((x - 0.4137)/0.001)**2)*u", left="u_x = 0", right="u = theta")
    root, c = np.sqrt(10j), 0.4137
    added = 0.001 * np.sqrt(np.pi) * np.cosh(root * c) * np.sinh(root * (1 - c)) / root
    found = plan(plant)
    assert found.dither.harmonics[0, 0, 1] / -0.2j - np.cosh(root) == pytest.approx(added, rel=1e-4)


def test_any_kernel():
    plant = paper_plant("u_t = u_x", right="u = theta", part=DelayLine("sigma*exp(-sigma)"), parameters={"D": 4})

    def mass(z):
        return (1 - (1 + 4 * z) * np.exp(-4 * z)) / z**2

    assert plan(plant).dither.harmonics[0, 0, 1] == pytest.approx(-0.2j * mass(1) / mass(1 + 10j), rel=1e-11)


@pytest.mark.parametrize(
    ("name", "lag"),
    [("diffusion", 0.5), ("rad", 0.3844), ("transport", 3), ("uniform-delay", 0.5), ("exponential-delay", 0.8428)],
)
def test_mean_lags(name, lag):
    plant = load_plant(name)
    values = plant.values({})
    assert survey(plant, values, way=values["r"][:, None])[1].lag == pytest.approx(lag, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "given", "status", "words"),
    [
        ("uniform-delay", {"omega": [4 * np.pi, 10]}, "invalid", "no dither exists"),
        ("stefan-free", {"r": [0.05, 0.8]}, "invalid", "raise r or lower a"),
        ("stefan-free", {"a": [0.2, 0.05]}, "invalid", "supercools"),
        ("cubic-reaction", {"gamma": [1, 0.25]}, "invalid", "blows up"),
        ("burgers", {"a": [2, 0.2]}, "inaccurate", "lower a or omega"),
        ("diffusion", {"omega": [1e7, 10]}, "invalid", "lower omega"),
        ("diffusion", {"D": [-1, 1]}, "invalid", "D must be positive"),
        ("stefan-prescribed", {"omega": [1e4, 10]}, "inaccurate", "lower omega"),
    ],
)
def test_a_failing_member_says_why_and_spares_the_other(name, given, status, words):
    found = plan(name, given)
    assert list(found.verdicts.status) == [status, "ok"]
    assert words in found.verdicts.reason[0]
    assert found.dither[1].distance(plan(name).dither, 0.2)[0] < 1e-15
