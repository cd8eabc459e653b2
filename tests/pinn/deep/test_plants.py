"""The deep methods on plants beyond one scalar equation, in their own units."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import pinn
from solvers import InputError, Options, Plant, plan
from solvers.planning.problem import error_floor
from tests.reference import GENERAL, REAL, heated_reactor, plant_file

GAUSS_NEWTON, ADAM = pinn.load_method("gauss-newton"), pinn.load_method("adam")
SMALL = {"width": 8, "depth": 2, "points": 100, "edge_points": 30, "steps": 20}
HEATED = heated_reactor(d=0.5, k=0.5)


def on_reference(name, method, keep=False, **settings):
    """The plan at the reference's ω, a and r, and its errors at the reference's times, relative to the peak there."""
    case = (REAL | GENERAL)[name]
    given = {key: case[key] for key in ("omega", "a", "r")} | settings
    found = plan(plant_file(name), given, method, Options(keep=keep))
    true = np.array(case["S"])
    true = true @ [1, 1j] if true.ndim == 2 else true
    return found, np.abs(found.dither(case["t"]) - true).max(axis=1) / np.abs(true).max()


@pytest.mark.parametrize("name", ["rod", "reactor", "radiating", "beam", "schrodinger"])
@pytest.mark.usefixtures("lightly_optimised")
def test_gauss_newton_meets_the_references_and_says_when_it_does_not(name):
    found, error = on_reference(name, GAUSS_NEWTON, steps=[2, 300])
    assert list(found.verdicts.status) == ["inaccurate", "ok"]
    assert error[1] <= 1e-6 and (error <= 1.1 * found.error_estimate).all()


@pytest.mark.usefixtures("lightly_optimised")
def test_layers_join_into_one_field_that_saves_and_loads(tmp_path):
    found, error = on_reference("layers", GAUSS_NEWTON, keep=True)
    assert found.verdicts.ok[0] and error[0] <= 1e-6
    found.networks[0].save(tmp_path / "net.npz")
    network = pinn.load_network(tmp_path / "net.npz")
    case = REAL["layers"]
    times = np.array(case["t"])
    assert network.names == ("T", "theta")
    np.testing.assert_allclose(network(0.03, times), case["r"] + case["a"] * np.sin(case["omega"] * times), atol=1e-2)
    np.testing.assert_allclose(network(0.0, times), case["S"], atol=1e-2)
    np.testing.assert_allclose(network(0.01, times, "theta"), case["S"], atol=1e-2)
    np.testing.assert_allclose(network(0.02 - 1e-9, times), network(0.02 + 1e-9, times), atol=1e-2)
    np.testing.assert_allclose(network(0.025, times), found.networks[0](0.025, times), rtol=1e-13)
    with pytest.raises(InputError, match="choose from T, theta"):
        network(0.0, times, "u")


@pytest.mark.usefixtures("lightly_optimised")
def test_a_network_with_a_very_thin_boundary_layer_survives_a_file_and_a_pickle(tmp_path):
    found, _ = on_reference("reactor", GAUSS_NEWTON, keep=True, Dax=1e-5)
    found.networks[0].save(tmp_path / "net.npz")
    times = np.array(REAL["reactor"]["t"])
    for network in (pinn.load_network(tmp_path / "net.npz"), pickle.loads(pickle.dumps(found.networks[0]))):
        np.testing.assert_allclose(network(2.0, times), 4 + 0.15 * np.sin(0.04 * times), atol=1e-4)
        assert network.settings["Dax"] == 1e-5


@pytest.mark.usefixtures("lightly_optimised")
def test_a_nonlinear_system_with_a_state_an_input_inside_and_an_integral_output():
    physics = {"omega": 5, "a": 0.05, "r": 0.3}
    found = plan(HEATED, {**physics, "width": 14, "points": 240, "tolerance": 1e-4, "margin": 1}, GAUSS_NEWTON)
    # The second equation is linear and alone decides the output.
    linear = Plant(
        "w_t = w_xx + sin(pi*x)*theta", left="w = 0", right="w_x = 2*(z - w)", odes="z_t = -4*(z - w(D))",
        output="integral(w)",
    )  # fmt: skip
    error = found.dither.distance(plan(linear, physics).dither, 0.05)[0]
    assert found.verdicts.ok[0] and error[0] <= found.error_estimate[0]


@pytest.mark.parametrize(("method", "settings"), [(GAUSS_NEWTON, {"steps": 3}), (ADAM, SMALL)], ids=["gn", "adam"])
@pytest.mark.parametrize("left", ["T_x = 0", "k*T_x = h*(T - Ta)"], ids=["scalar", "general"])
@pytest.mark.usefixtures("unoptimised")
def test_units_change_no_figure(method, settings, left):
    output = "T(0)" if left == "T_x = 0" else "T(L/4)"
    parameters = {"C": 1, "k": 1, "h": 1, "Ta": 1, "L": 1, "gain": 1}
    plant = Plant(
        "C*T_t = k*T_xx - h*(T - Ta)/L", left=left, right="k*T_x = gain*theta", output=output, length="L",
        parameters=parameters,
    )  # fmt: skip
    second, metre, kelvin, watt, row = np.array(
        [[1, 1, 1, 1, 1], [1e-6, 1e-9, 1e20, 1e-20, 1e7], [1e5, 1e4, 1e-20, 1e9, 1e-13]]
    ).T
    flux = row * metre
    given = {"omega": 4 / second, "a": 0.5 * kelvin, "r": 3 * kelvin, "Ta": kelvin, "L": metre}
    given |= {"C": row * second, "k": flux * metre, "h": 0.7 * flux, "gain": flux * kelvin / watt}
    found = plan(plant, given | settings, method)
    assert np.isfinite(found.error_estimate).all()
    for figure in (found.error_estimate, found.figures["loss"], found.dither.harmonics[:, 0, 1] / watt):
        np.testing.assert_allclose(figure, figure[0], rtol=1e-4)


@pytest.mark.parametrize("name", ["drill_string", "ginzburg_landau"])
@pytest.mark.usefixtures("unoptimised")
def test_adams_estimate_is_no_less_than_its_error(name):
    found, error = on_reference(name, ADAM, **SMALL)
    assert found.verdicts.status[0] == "inaccurate" and error[0] <= 1.1 * found.error_estimate[0] < np.inf


@pytest.mark.usefixtures("lightly_optimised")
def test_a_parameter_may_be_named_like_a_setting():
    plant = Plant("u_t = scaled*u_xx", left="u_x = 0", right="u = theta", parameters={"scaled": 2})
    found = plan(plant, {"omega": 10, "a": 0.2}, GAUSS_NEWTON)
    assert found.verdicts.ok[0]
    assert found.dither.harmonics[0, 0, 1] == pytest.approx(-0.2j * np.cosh(np.sqrt(5j)), abs=1e-6)


@pytest.mark.usefixtures("unoptimised")
def test_an_input_far_smaller_than_the_output_is_judged_in_its_own_units():
    film = Plant("u_t = Ds*u_xx", left="u_x = 0", right="Ds*u_x = theta", parameters={"D": 5e-6, "Ds": 1e-14})
    physics = {"omega": 0.005, "a": 100}
    found = plan(film, {**physics, **SMALL, "scaled": [0, 1]}, ADAM)
    error = found.dither.distance(plan(film, physics).dither, *error_floor(film, film.values(physics)))[0]
    assert (found.verdicts.status == "inaccurate").all() and (error > 0.1).all()
    assert (error <= found.error_estimate).all()


def test_a_stored_network_of_several_outputs_opens():
    network = pinn.load_network(Path(__file__).parents[2] / "data" / "format-2" / "gauss-newton-layers.npz")
    np.testing.assert_allclose(network(0.0, REAL["layers"]["t"], "theta"), REAL["layers"]["S"], atol=1e-2)
