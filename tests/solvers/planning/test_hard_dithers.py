"""Nonlinear plants that are driven hard: steep dithers are reached, and members without one learn a lower amplitude."""

import re

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import iv

import solvers
from solvers import plan
from solvers.planning import contour
from solvers.planning.dither import analyse, synthesise

METHODS = ["numerical", "marching"]


def cole_hopf(D, omega, a, r, places):
    """Burgers' u = −2φ_x/φ and the φ that solves the heat equation, each of shape (places, phases).

    At x = 0, φ = exp ∫Θ²/4 dt. Bessel functions give its harmonics with the relative accuracy that a march needs.
    """
    k = np.arange(-40, 41)
    of_twice = np.where(k % 2, 0, iv(k // 2, -(a**2) / (16 * omega)) * (-1j) ** (k // 2))
    value = np.convolve(iv(k, -r * a / (2 * omega)), of_twice, "same")
    slope = -(r * value + a * (np.roll(value, 1) - np.roll(value, -1)) / 2j) / 2
    root = np.sqrt((r**2 + a**2 / 2) / 4 + 1j * omega * k)
    cosh, sinh = np.cosh(np.outer(places, root) * D), np.sinh(np.outer(places, root) * D)
    phi = np.fft.irfft((value * cosh + slope * sinh / root)[:, k >= 0], 4096)
    phi_x = np.fft.irfft((value * root * sinh + slope * cosh)[:, k >= 0], 4096)
    return -2 * phi_x / phi, phi


def lower_amplitude(reason):
    return float(re.search(r"A dither was found at a=(\S+)$", reason)[1])


def test_samples_at_complex_times_keep_the_digits_of_tiny_harmonics():
    """exp(cos t) has the harmonics 2Iₖ(1). At real times, those below 1e-16 would be lost."""
    cosine = np.eye(1, 40, 1)[0] + 0j
    found = contour.analyse(np.exp(contour.synthesise(cosine, 3.0)), 3.0)
    np.testing.assert_allclose(found[5:20], 2 * iv(np.arange(5, 20), 1), rtol=1e-11)


@pytest.mark.parametrize("method", METHODS)
def test_burgers_is_ok_where_cole_hopf_has_no_pole_and_names_an_amplitude_where_it_has(method):
    given = {"D": 1.8, "omega": 6, "r": 1.2}
    amplitudes = [0.02, 0.17, 0.3]
    found = plan("burgers", {**given, "a": amplitudes}, method)
    truths = [cole_hopf(**given, a=a, places=np.linspace(0, 1, 50)) for a in amplitudes]
    assert list(found.verdicts.ok) == [phi.min() > 0 for _, phi in truths] == [True, True, False]
    for member in (0, 1):
        true = truths[member][0][-1]
        error = np.abs(synthesise(found.dither.harmonics[member, 0], 4096) - true).max() / np.abs(true).max()
        assert error < 1e-12
    assert found.verdicts.reason[2].startswith("no dither was found")
    assert not found.dither.finite()[2]
    assert lower_amplitude(found.verdicts.reason[2]) == 0.15


def test_a_steep_dither_drives_the_plant_from_rest_to_the_sine():
    """The forward solver shares nothing with the planner, and starts from a constant."""
    given = {"D": 1.3, "omega": 14, "a": 0.35, "r": 3.6}
    found = plan("nonlinear-diffusivity", given)
    assert found.verdicts.ok.all()
    assert np.abs(found.dither.harmonics[0, 0, 160:]).max() > 1e-11
    solution = solvers.solve(
        "nonlinear-diffusivity", {"D": 1.3, "horizon": 6, "tolerance": 1e-6}, input=found.dither, initial=3.6
    )
    late = solution.t[0] > 5.5
    assert np.abs(solution.Theta[0] - 3.6 - 0.35 * np.sin(14 * solution.t[0]))[late].max() < 1e-6


def test_traffic_close_to_a_shock_against_its_characteristics():
    """What arrives at t was sent at t − D/c(Θ(t)). That time runs backwards, and no dither exists, from a = 0.07."""
    found = plan("traffic", {"a": [0.06, 0.08], "omega": 1.6})

    def output(t):
        return 0.25 + 0.06 * np.sin(1.6 * t)

    sent = np.arange(2048) * (2 * np.pi / 1.6 / 2048)
    arrivals = [brentq(lambda t, s=s: t - 1 / (1 - 2 * output(t)) - s, s, s + 3, xtol=1e-15) for s in sent]
    harmonics = found.dither.harmonics[0, 0]
    assert list(found.verdicts.status) == ["ok", "invalid"]
    assert np.abs(harmonics[160:]).max() > 1e-11
    np.testing.assert_allclose(harmonics, analyse(output(np.array(arrivals)), len(harmonics)), atol=1e-13)
    assert lower_amplitude(found.verdicts.reason[1]) == 0.04


@pytest.mark.parametrize(
    ("name", "given"),
    [("stefan-free", {"a": 0.2}), ("kuramoto-sivashinsky", {"D": 2.2, "lam": 0.54, "omega": 7, "a": 0.27, "r": 2})],
)
def test_the_amplitude_that_a_reason_names_is_ok(name, given):
    (reason,) = plan(name, given).verdicts.reason
    assert plan(name, {**given, "a": lower_amplitude(reason)}).verdicts.ok.all()
