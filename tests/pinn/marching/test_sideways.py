"""The marching network against ground truth. Whatever it calls ok must be right."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import pinn
import solvers
from pinn.ensemble import Ensemble
from pinn.marching import training
from solvers import Options
from solvers.planning.motion import periodic_motion
from solvers.planning.problem import error_floor
from solvers.runtime import progress
from tests.reference import paper_plant

MARCHING = pinn.load_method("marching")
ROD = paper_plant(
    "u_t = dx((1 + k*abs(x - m))*u_x) - x*u", left="u_x = u/2", right="u + u_x = theta", parameters={"k": 1, "m": -1}
)


def learn(plant, keep=False, **given):
    """The plan, and each member's error against ground truth."""
    plant = solvers.load_plant(plant)
    found = solvers.plan(plant, given, MARCHING, Options(keep=keep))
    physical = {name: value for name, value in given.items() if name not in ("seed", "tolerance")}
    truth = solvers.plan(plant, physical)
    return found, found.dither.distance(truth.dither, *error_floor(plant, plant.values(physical)))[0]


def scattered(count, **ranges):
    """Seeds, and parameters spread evenly over signed ranges and logarithmically over positive ones."""
    random = np.random.default_rng(count)
    given = {"seed": random.integers(0, 2**32, count)}
    for name, (low, high) in ranges.items():
        share = random.random(count)
        given[name] = low * (high / low) ** share if low > 0 else low + (high - low) * share
    return given


LINEAR = {
    "diffusion": {"omega": (0.01, 4000), "D": (0.1, 3)},
    "rad": {"omega": (0.1, 100), "eps": (0.01, 3), "b": (-1, 3), "lam": (-5, 5)},
    "transport": {"omega": (1, 100), "D": (0.1, 10)},
    "uniform-delay": {"omega": (0.1, 6), "D": (0.1, 1)},
    "exponential-delay": {"omega": (0.1, 40), "mu": (0.3, 100)},
    "wave": {"omega": (1, 40), "D": (0.1, 10)},
    "stefan-prescribed": {"omega": (0.1, 400), "k_t": (0.1, 1.5)},
}
NONLINEAR = {
    "burgers": {"omega": (2, 20), "a": (0.02, 0.25), "r": (-0.5, 2.7)},
    "nonlinear-diffusivity": {"omega": (5, 10), "a": (0.1, 0.2), "r": (-0.5, 2.7)},
    "stefan-free": {"omega": (1, 10), "a": (0.01, 0.05), "r": (0.3, 0.8)},
}


@pytest.mark.parametrize("name", LINEAR)
def test_linear_plants_at_scattered_parameters(name):
    found, error = learn(name, **scattered(100, a=(1e-3, 1), r=(-0.1, 0.1), **LINEAR[name]))
    assert found.verdicts.ok.all(), set(found.verdicts.reason)
    assert error.max() < 1e-11
    assert found.dither.harmonics.shape[2] == 2


@pytest.mark.parametrize("name", NONLINEAR)
def test_nonlinear_plants_at_scattered_parameters(name):
    found, error = learn(name, **scattered(6, **NONLINEAR[name]))
    assert found.verdicts.ok.all(), set(found.verdicts.reason)
    assert error.max() < 1e-11


def test_no_seed_is_unlucky():
    found, error = learn("diffusion", omega=400, seed=np.arange(1000))
    assert found.verdicts.ok.all() and error.max() < 1e-13


def test_the_dither_is_as_right_late_as_early():
    times = np.array([0.0, 1000.0])
    exact = 0.2 * (np.cosh(np.sqrt(10j)) * np.exp(10j * times)).imag
    np.testing.assert_allclose(learn("diffusion")[0].dither(times)[0], exact, atol=1e-13)


def test_a_large_mean_costs_a_small_sine_no_digits():
    found, error = learn("diffusion", omega=2000, a=1e-8, r=2)
    assert found.verdicts.ok.all() and error.max() < 1e-13


@pytest.mark.parametrize(
    ("plant", "ranges"),
    [
        (ROD, {"omega": (1, 400), "k": (-0.4, 3)}),
        (paper_plant("u_t = u_xx + 1", left="u = 1", right="u_x = theta"), {"omega": (1, 400), "a": (1e-3, 1)}),
        (paper_plant("u_t = (3 + u)*u_x", right="u = theta"), {"omega": (1, 4), "a": (0.01, 0.05)}),
    ],
    ids=["variable coefficients, Robin ends", "a source, flux output", "nonlinear, first order"],
)
def test_users_plants(plant, ranges):
    found, error = learn(plant, **scattered(6, r=(-1, 1), **ranges))
    assert found.verdicts.ok.all(), set(found.verdicts.reason)
    assert error.max() < 1e-11


@pytest.mark.parametrize("name", ["uniform-delay", "wave"])
def test_round_off_near_a_zero_of_the_gain_is_never_ok_and_wrong(name):
    given = scattered(300, omega=(1, 300), gap=(1e-6, 1) if name == "uniform-delay" else (1e-12, 1e-3))
    turns = 1 + (np.arange(300) % 4 if name == "uniform-delay" else 2 * np.arange(300))
    found, error = learn(name, D=(2 * np.pi * turns + given.pop("gap")) / given["omega"], **given)
    inaccurate = found.verdicts.status == "inaccurate"
    assert found.verdicts.ok.sum() > 50 and inaccurate.sum() > 10
    assert error[found.verdicts.ok].max() < 1e-11
    assert all("round-off" in reason and "omega" in reason for reason in found.verdicts.reason[inaccurate])


def test_a_kink_beside_the_edge_of_a_window_is_not_missed():
    found = solvers.plan(ROD, {"m": 0.5002}, MARCHING)
    assert found.verdicts.status[0] == "inaccurate" and "abs" in found.verdicts.reason[0]


def test_a_narrow_feature_is_not_stepped_over():
    """As w → 0 the sink becomes a jump of u_x by u at x = m, with an error of order w."""
    plant = paper_plant(
        "u_t = u_xx - exp(-((x - m)/w)**2)/(w*sqrt(pi))*u",
        left="u_x = 0",
        right="u = theta",
        parameters={"w": 2e-4, "m": 0},
    )
    m, k = np.array([0.21, 0.555]), np.sqrt(10j)
    found = solvers.plan(plant, {"m": m, "tolerance": 1e-6}, MARCHING)
    limit = -0.2j * (np.cosh(k) + np.cosh(k * m) * np.sinh(k * (1 - m)) / k)
    assert found.verdicts.ok.all()
    np.testing.assert_allclose(found.dither.harmonics[:, 0, 1], limit, rtol=1e-3)


def test_a_small_dither_of_a_nonlinear_plant_is_that_of_its_linearisation():
    found = solvers.plan("burgers", {"a": 1e-13, "omega": 400, "r": 2}, MARCHING).dither
    linear = solvers.plan("rad", {"a": 1e-13, "omega": 400, "b": -2, "lam": 0}).dither
    np.testing.assert_allclose(found.harmonics[0, 0, 1], linear.harmonics[0, 0, 1], rtol=1e-10)


def test_it_refines_only_the_members_that_need_it():
    found, error = learn("cubic-reaction", r=[2, 3.5], a=0.01, omega=1)
    assert found.verdicts.ok.all() and error.max() < 1e-11
    assert found.figures["refinements"][0] == 0 < found.figures["refinements"][1]


def test_a_tolerance_out_of_reach_fails_and_keeps_the_best_dither():
    found, error = learn("diffusion", tolerance=[1e-11, 1e-18])
    assert list(found.verdicts.status) == ["ok", "inaccurate"]
    assert "raise tolerance" in found.verdicts.reason[1] and error[1] < 1e-14


def test_fields_out_of_reach_fail_with_their_cause():
    assert "too fast" in solvers.plan(ROD, {"omega": 1e12}, MARCHING).verdicts.reason[0]
    assert solvers.plan("diffusion", {"omega": 1e8}, MARCHING).verdicts.status[0] == "invalid"
    assert not solvers.plan("transport", {"omega": [1e9, 1e300]}, MARCHING).verdicts.ok.any()


def test_a_member_that_does_not_converge_leaves_the_others_their_bits():
    found = solvers.plan("burgers", {"a": [0.2, 2], "seed": 3}, MARCHING)
    alone = solvers.plan("burgers", {"seed": 3}, MARCHING).dither.harmonics[0, 0]
    assert list(found.verdicts.status) == ["ok", "inaccurate"]
    assert "harmonics do not converge" in found.verdicts.reason[1]
    np.testing.assert_array_equal(found.dither.harmonics[0, 0, : len(alone)], alone)


def test_a_seed_gives_the_same_member_alone_in_a_batch_and_on_sharded_devices_in_a_new_process():
    batch = solvers.plan("diffusion", {"seed": np.arange(37)}, MARCHING).dither.harmonics[:, 0, 1]
    assert len(set(batch)) > 10
    assert solvers.plan("diffusion", {"seed": 21}, MARCHING).dither.harmonics[0, 0, 1] == batch[21]
    script = (
        "import pinn, solvers; found = solvers.plan('diffusion', {'seed': range(37)}, pinn.load_method('marching'));"
        "print(found.dither.harmonics[:, 0, 1].real.tolist())"
    )
    environment = {**os.environ, "XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == batch.real.tolist()


def test_nonlinear_members_side_by_side_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(training, "Ensemble", lambda count, size, device, _: Ensemble(count, size, device, 3))
    found, error = learn("burgers", a=[0.001, 0.05], omega=[20, 5], r=[2, -0.5])
    assert found.verdicts.ok.all() and error.max() < 1e-11


def test_large_batches_report_progress():
    reports = []
    with progress.listening(lambda *report: reports.append(report)):
        found, error = learn("uniform-delay", omega=np.linspace(1, 5, 300))
    assert [done for stage, done, _ in reports if stage == "marching"] == [0, 256, 300]
    assert found.verdicts.ok.all() and error.max() < 1e-11


@pytest.mark.parametrize("name", ["diffusion", "burgers"])
def test_a_saved_network_is_the_field_everywhere(name, tmp_path):
    plant, places, times = solvers.load_plant(name), np.linspace(0, 1, 8), np.array([0.0, 0.3, 50.0])
    learn(plant, keep=True, seed=[4, 5])[0].networks[1].save(tmp_path / "network.npz")
    network = pinn.load_network(tmp_path / "network.npz", order=2)
    harmonics = periodic_motion(plant, plant.values({})).field(0, places)[0]
    truth = (harmonics @ np.exp(10j * np.outer(np.arange(harmonics.shape[1]), times))).real
    np.testing.assert_allclose(network(places[:, None], times), truth, atol=1e-11)
    with pytest.raises(solvers.InputError, match="domain"):
        network(1.1, 0)
