"""Stability, the inner loop, model reduction and delay weights, against closed forms."""

import numpy as np
import pytest

from solvers import Plant, load_plant
from solvers.linear.delays import kernel_weights, lagrange
from solvers.linear.pencil import linearised
from solvers.linear.reduction import Balanced
from solvers.linear.stability import Spectrum, best_feedback, stability_limit
from solvers.linear.survey import survey
from solvers.planning.truth import inverse_response


def test_the_limit_names_the_parameter_to_blame():
    heated = Plant("u_t = u_xx + g*u", left="u_x = 0", right="u = theta", parameters={"g": 4})
    assert stability_limit(heated, heated.values({}), 20) == f"g < {np.pi**2 / 4:.7g}"
    fixed = Plant("u_t = u_xx + 4*u", left="u_x = 0", right="u = theta")
    assert stability_limit(fixed, fixed.values({}), 20) == f"D < {np.pi / 4:.7g}"


def test_a_nonlinear_plant_is_judged_at_its_operating_point():
    plant = load_plant("cubic-reaction")
    verdicts, _ = survey(plant, plant.values({"gamma": [-0.5, -0.5]}), way=np.array([[0.5], [2]]))
    assert list(verdicts.refused) == [False, True]


def test_the_best_gain_makes_the_two_slowest_poles_meet():
    # 1/P + k = cosh √(s − λ) + k has a double root at s = λ − π² for k = 1.
    plant = load_plant("rad")
    system = linearised(plant.system, plant.values({"b": 0, "lam": [0, 5, 12]}), 20)
    gain = best_feedback(system)
    assert gain == pytest.approx(1, abs=1e-3)
    assert list(Spectrum.of(system).stable) == [True, False, False]
    assert list(Spectrum.of(system.closed(gain)).stable) == [True, True, False]


@pytest.mark.parametrize("count", [4, 6, 8])
def test_a_reduced_plant_keeps_its_error_bound(count):
    plant, random = load_plant("rad"), np.random.default_rng(count)
    values = plant.values({"b": random.uniform(0, 12, 20), "lam": random.uniform(-5, 2, 20)})
    balanced, omega = Balanced.of(linearised(plant.system, values, 30)), random.uniform(1, 60, 20)
    modes, s = balanced.truncated(np.arange(20), count), 1j * omega
    reduced = modes.direct + modes.lead * s + (modes.residues / (s[:, None] - modes.poles)).sum(axis=1)
    error = np.abs(reduced - 1 / inverse_response(plant, values, omega)) / omega**2 / balanced.gain
    assert (error < 1.5 * balanced.errors[:, count] + 1e-12).all()
    assert balanced.errors[:, count].max() < 10.0 ** (-2 - count * 0.75)


def test_taps_delay_a_cubic_exactly():
    delay = np.array([0, 0.3, 1.5, 7.25])
    newest, weights = lagrange(delay, 4)
    assert (weights * (2.0 - newest - np.arange(4)[:, None]) ** 3).sum(axis=0) == pytest.approx((2 - delay) ** 3)


def test_kernel_weights_have_the_kernels_transfer_function():
    plant = load_plant("exponential-delay")
    values = plant.values({"mu": [1, -2, 40], "D": [3, 0.004, 1]})
    weights = kernel_weights(plant, values, np.full(3, 0.01))
    transfer = np.exp(-0.1j * np.arange(len(weights))) @ weights
    assert transfer == pytest.approx(1 / inverse_response(plant, values, values["omega"]), abs=5e-8)


def test_a_batch_that_is_spread_over_threads_keeps_its_order(monkeypatch):
    monkeypatch.setenv("ESPINN_THREADS", "3")
    plant = load_plant("diffusion")
    lengths = np.linspace(0.5, 2, 40)
    pencil = linearised(plant.system, plant.values({"D": lengths}), 68)
    assert len(pencil.in_pieces(lambda own: own)) > 1
    np.testing.assert_allclose(pencil.growth(), -((np.pi / 2 / lengths) ** 2), rtol=1e-8)
    np.testing.assert_allclose(pencil.states(np.ones(40))[:, pencil.outputs.start, 0], 1 / np.cosh(lengths), rtol=1e-8)
    np.testing.assert_allclose(Balanced.of(pencil).slope, -(lengths**2) / 2, rtol=1e-8)
