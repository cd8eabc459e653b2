"""The response from rest, against closed forms and the solvers."""

import numpy as np
import pytest

import pinn
import solvers
from pinn.deep.formulation import Aids, formulate
from pinn.deep.mlp import MLP
from pinn.deep.problems import from_rest
from pinn.deep.scaling import forward_scaling
from solvers import InputError, Plant

pytestmark = pytest.mark.usefixtures("lightly_optimised")

SMALL = {"width": 12, "depth": 2, "points": 300, "edge_points": 40, "precision": 32, "batch_size": 128}
TUNED = {**SMALL, "steps": 3000, "learning_rate": 2e-2, "rate_decay": 0.02}


def test_a_field_matches_the_solver_behind_a_moving_boundary():
    physics, times = {"k_b": 0.5}, np.linspace(0, 1, 11)
    learned = pinn.fit_response("stefan-prescribed", {**physics, **TUNED, "scaled": 1, "omega": 3, "horizon": 1})
    true = solvers.solve("stefan-prescribed", physics, input="sin(3*t)", times=times, keep_field=True)
    assert np.abs(learned.networks[0](true.x[0], times[:, None]) - true.field[0]).mean() < 0.02


def test_a_heater_inside_and_a_lagging_sensor_match_their_closed_form_in_si_units(tmp_path):
    """The heater excites one mode, so the field and the sensor are first-order lags in series."""
    plant = Plant(
        "C*T_t = k*T_xx + sin(pi*x/L)*theta",
        left="T = 0",
        right="T = 0",
        odes="lag*z_t = T(L/2) - z",
        output="z",
        length="L",
        parameters={"C": 4e6, "k": 50, "L": 0.2, "lag": 200},
    )
    omega, a, horizon = 4e-3, 1e5, 1000
    pinn.fit_response(plant, {**TUNED, "omega": omega, "a": a, "horizon": horizon}).networks[0].save(tmp_path / "n.npz")
    network = pinn.load_network(tmp_path / "n.npz")

    times = np.linspace(0, horizon, 11)
    decay = 50 / 4e6 * (np.pi / 0.2) ** 2

    def response(gain, *poles):
        poles = np.array([*poles, 1j * omega, -1j * omega])
        residues = gain * a * omega / (poles[:, None] - poles + np.eye(len(poles))).prod(axis=1)
        return (np.exp(np.outer(times, poles)) @ residues).real

    assert network.names == ("T", "z")
    middle, sensor = response(1 / 4e6, -decay), response(1 / 4e6 / 200, -decay, -1 / 200)
    np.testing.assert_allclose(network(0.05, times), middle * np.sin(np.pi / 4), atol=0.03 * middle.max())
    np.testing.assert_allclose(network(0.0, times, "z"), sensor, atol=0.03 * sensor.max())


def test_a_melting_front_keeps_the_heat_that_it_is_given():
    """s + ∫u dx grows by ∫θ dt."""
    times, places = np.linspace(0, 1, 6), np.linspace(0, 1, 41)
    given = {**TUNED, "scaled": 1, "a": 0.5, "omega": 3, "horizon": 1, "front": 0.6}
    network = pinn.fit_response("stefan-free", given).networks[0]
    energy = network(0.0, times, "front") * (1 + network(places, times[:, None]).mean(axis=1))
    np.testing.assert_allclose(energy, 0.6 + 0.5 * (1 - np.cos(3 * times)) / 3, atol=0.015)


def test_a_damped_end_lets_in_part_of_the_wave():
    """One sine neuron holds the exact wave a sin ω(t + x − D)/(1 + c₀)."""
    plant = solvers.load_plant("wave")
    values = {**plant.values({"c0": 0.6, "omega": 5, "a": 2}), "horizon": np.ones(1)}
    stated = formulate(from_rest(plant, damped=True), Aids(scaled=False))
    numbers = stated.numbers(values, forward_scaling(plant.system, values))[0]
    wave = MLP((np.full((2, 1), 5.0), np.full((1, 1), 2 / 1.6)), (np.full(1, -5.0), np.zeros(1)), sine=True)
    points = np.array([[0.3, 1.0], [0.2, 0.7], [0.0, 0.0]])
    pde, (free_end, driven_end) = (term(wave, points, numbers) for term in stated.terms[:2])
    np.testing.assert_allclose([pde[0], driven_end], 0, atol=1e-13)
    np.testing.assert_allclose(free_end, 10 / 1.6 * np.cos(5 * (points[1] - 1)))


@pytest.mark.parametrize(
    ("plant", "given", "words"),
    [
        ("stefan-free", {"front": 0}, "front must be positive"),
        ("wave", {"precision": 16}, "32 or 64"),
        ("wave", {"steps": 1e7}, "lower steps"),
    ],
)
def test_bad_input_is_refused(plant, given, words):
    with pytest.raises(InputError, match=words):
        pinn.fit_response(plant, given)
