"""The second-order method against ground truth, and the honesty of its error estimate."""

import numpy as np
import pytest

import pinn
from solvers import Options, Plant, load_plant, plan

METHOD = pinn.load_method("gauss-newton")
ROBIN = Plant("u_t = dx((1 + x)*u_x) - k*u", left="u_x = u/2", right="u + u_x/4 = theta", parameters={"k": 0.5})


def trained(plant, physics=None, keep=False, **settings):
    """The plan, and its true errors."""
    plant, physics = load_plant(plant), physics or {}
    found = plan(plant, {**physics, **settings}, METHOD, Options(keep=keep))
    physics = {**physics, "omega": found.dither.omega}
    return found, found.dither.distance(plan(plant, physics).dither, plant.values(physics)["a"])[0]


def test_diffusion_reaches_1e_7_and_keeps_its_history():
    found, error = trained("diffusion", keep=True, seed=[11, 12, 13])
    assert found.verdicts.ok.all() and np.median(error) < 1e-7
    assert set(found.figures["stop"]) == {"tolerance met"}
    assert found.dither.harmonics.shape[2] == 2
    history = found.history[1]
    assert (np.diff(history.loss) < 0).all() and history.steps[-1] == found.figures["steps_taken"][1]
    np.testing.assert_array_equal(history.dithers.harmonics[-1], found.dither.harmonics[1])


def test_at_its_defaults_the_networks_own_output_is_within_1e_7():
    found, _ = trained("diffusion", keep=True, seed=range(5))
    times = np.linspace(0, 2 * np.pi / 10, 301)
    true = 0.2 * np.cosh(np.sqrt(10j))
    errors = [np.abs(network(1.0, times) - (true * np.exp(10j * times)).imag).max() for network in found.networks]
    assert np.median(errors) < 1e-7 * abs(true)
    unkept, _ = trained("diffusion", seed=range(5))
    np.testing.assert_array_equal(unkept.dither.harmonics, found.dither.harmonics)


def test_a_member_is_the_same_alone_and_in_a_batch():
    batch, _ = trained("diffusion", {"omega": [10, 7]}, seed=[1, 2], steps=[15, 12])
    alone, _ = trained("diffusion", {"omega": 7}, seed=2, steps=12)
    np.testing.assert_array_equal(alone.dither.harmonics[0], batch.dither.harmonics[1])


@pytest.mark.usefixtures("lightly_optimised")
@pytest.mark.parametrize(
    ("plant", "physics", "settings"),
    [
        (ROBIN, {"r": 1.5, "omega": 6, "a": 0.2}, {}),
        ("wave", {"D": 0.35}, {}),
        ("exponential-delay", {"D": 0.3, "r": 1}, {}),
        ("burgers", {"omega": 6, "a": 0.3}, {"width": 12, "points": 300, "tolerance": 1e-3}),
    ],
    ids=["users-plant", "wave", "kernel", "burgers"],
)
def test_the_estimate_follows_the_error_from_rough_to_converged(plant, physics, settings):
    found, error = trained(plant, physics, steps=[2, 8, 300], **settings)
    assert list(found.verdicts.status[[0, 2]]) == ["inaccurate", "ok"]
    assert (error <= found.error_estimate).all() and (found.error_estimate < 3 * error).all()


@pytest.mark.usefixtures("unoptimised")
def test_a_tiny_loss_with_a_wrong_dither_is_not_ok():
    """Twelve points are fitted exactly, by a field that is wrong between them."""
    found, error = trained("diffusion", {"a": [1e-3, 0.2], "omega": [10, 100]}, points=12, steps=100)
    assert (found.figures["loss"] < 1e-20).all() and (error > 1e-4).all()
    assert (found.verdicts.status == "inaccurate").all() and "tolerance" in found.verdicts.reason[0]


@pytest.mark.usefixtures("unoptimised")
def test_a_large_mean_does_not_hide_a_wrong_oscillation():
    found, error = trained("diffusion", {"r": 2, "a": 1e-6}, steps=1, tolerance=1e-4)
    assert error[0] < 1e-4 and found.verdicts.status[0] == "inaccurate"


def test_a_network_too_large_is_refused_alone():
    found, _ = trained("diffusion", width=[1024, 14], depth=[16, 2])
    assert list(found.verdicts.status) == ["invalid", "ok"] and "lower width" in found.verdicts.reason[0]
