"""One network over ranges of parameters: right where it never trained, in the loop, and after it is saved."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import bench
import pinn
import solvers
from pinn.deep import checkpoints
from pinn.parametric import training
from pinn.parametric.family import MeanLoss
from pinn.parametric.ranges import box_of
from solvers import InputError
from solvers.runtime import progress
from tests.compiler import jit

RANGES = {"omega_min": 8, "omega_max": 12, "D_min": 0.8, "D_max": 1.2}
SMALL = {**RANGES, "width": 10, "points": 480, "margin": 0.5}
UNSEEN = {"omega": [8.3, 9.9, 11.7], "D": [1.17, 0.83, 1.04], "a": [0.2, 0.01, 3.0]}
TIMES = np.linspace(0, 1, 9)


@pytest.fixture(scope="module")
def trained():
    return bench.dither("diffusion", method="parametric", cases=UNSEEN, **SMALL)


@pytest.fixture
def saved(trained, tmp_path):
    trained.networks[0].save(tmp_path / "network.npz")
    return tmp_path / "network.npz"


def test_one_network_gives_the_closed_form_at_unseen_values(trained):
    assert list(trained.rows["status"]) == ["ok"] * 3
    assert len({id(network.family) for network in trained.networks}) == 1
    assert trained.networks[0].ranges == {"D": (0.8, 1.2), "omega": (8, 12)}
    for network, omega, D, a in zip(trained.networks, *UNSEEN.values(), strict=True):
        phasor = a * np.cosh(np.sqrt(1j * omega) * D)
        true = (phasor * np.exp(1j * omega * TIMES)).imag
        assert network(D, TIMES) == pytest.approx(true, abs=1e-3 * abs(phasor))
    assert (trained.rows["error"] <= trained.rows["error_estimate"]).all()


def test_a_saved_network_serves_other_values_without_training(trained, saved, monkeypatch):
    monkeypatch.setattr("pinn.parametric.planner.train", None)
    again = bench.dither("diffusion", method=saved, cases=UNSEEN)
    np.testing.assert_array_equal(again.dither.harmonics, trained.dither.harmonics)
    assert pinn.load_network(saved)(0.5, TIMES) == pytest.approx(trained.networks[0](0.5, TIMES), rel=1e-13)


def test_it_drives_the_loop_from_the_command_line(espinn, saved):
    status, rows, _ = espinn(f"seek diffusion --dither {saved} --set omega=8.5,11 --set D=0.9 --json")
    assert status == 0
    assert all(row["status"] == "ok" and row["sup_vartheta"] < 1e-3 * row["a"] for row in rows)


def test_a_sweep_sees_a_new_network_under_the_old_name(saved):
    def sources():
        return bench.tasks.make_task("dither", solvers.load_plant("diffusion"), method=str(saved)).sources()

    before = sources()
    assert sources() == before
    bench.dither("diffusion", method="parametric", **SMALL, steps=10).networks[0].save(saved)
    assert sources() != before


def test_a_network_refuses_what_it_was_not_trained_for(saved):
    rows = bench.dither("diffusion", method=saved, omega=[10, 13]).rows
    assert list(rows["status"]) == ["ok", "invalid"]
    assert "omega=13 is outside the network's range, 8 to 12" in rows["reason"][1]
    with pytest.raises(InputError, match="trained on diffusion, and does not fit wave"):
        bench.dither("wave", method=saved)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"omega_min": 5}, "needs both omega_min and omega_max"),
        ({"D_min": 2, "D_max": 1}, "the first no larger"),
        ({"omega_min": 1, "omega_max": 2}, "omega=10 is outside"),
        ({"width": 500}, "lower width or points"),
    ],
)
def test_wrong_settings_are_refused_before_training(given, words):
    with pytest.raises(InputError, match=words):
        bench.dither("diffusion", method="parametric", **given)


@pytest.mark.parametrize("plant", ["diffusion", "burgers"])
def test_default_ranges_hold_any_member(plant):
    plant = solvers.load_plant(plant)
    random = np.random.default_rng(0)
    given = {"omega": 10 ** random.uniform(-1, 3, 50), "D": random.uniform(0.1, 5, 50), "r": random.uniform(-9, 9, 50)}
    values = plant.values(given)
    for member in range(50):
        box = box_of(plant, {name: column[member] for name, column in values.items()})
        assert box.check(plant, values).ok[member]


def job(**changes):
    plant = solvers.load_plant("diffusion")
    values = plant.values(SMALL | changes, pinn.load_method("parametric").for_plant(plant).parameters)
    member = {name: float(column[0]) for name, column in values.items()}
    return training.job_of(plant, box_of(plant, member), member)


def test_the_jacobian_is_that_of_automatic_differentiation():
    tiny = job(width=3, points=18)
    recipe = tiny.shape.recipe(tiny.plant)
    weights, fixed, inputs = training._draw(tiny, recipe)
    loss = MeanLoss(recipe, fixed, inputs)
    flat, rebuild = ravel_pytree(weights)
    expected = jit(jax.jacfwd(lambda flat: loss.vector(rebuild(flat))))(flat)
    np.testing.assert_allclose(jit(loss.linearise)(weights)[1], expected, rtol=1e-9, atol=1e-12)


def test_an_interrupted_training_resumes_to_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0.0)

    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), progress.listening(interrupt):
        training.train(job(steps=15), None, tmp_path)
    reports = []
    with progress.listening(lambda stage, done, total: reports.append(done)):
        resumed = training.train(job(steps=15), None, tmp_path).stages[-1]
    assert reports == [10, 15]
    np.testing.assert_equal(dict(resumed.weights), dict(training.train(job(steps=15), None, None).stages[-1].weights))
