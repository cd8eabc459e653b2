"""What users see of linear loops: convergence, verdicts, wrong dithers and models, their own plants, and limits."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import interpolate
from scipy.interpolate import CubicSpline
from scipy.stats import qmc

import es
from es.metrics import supremum
from solvers import NUMERICAL, DelayLine, Dither, InputError, Options, Plant, collocation, plan, solve

KEEP = Options(keep=True)
LINEAR_PLANTS = ("diffusion", "rad", "transport", "uniform-delay", "exponential-delay")


@pytest.mark.parametrize("plant", [*LINEAR_PLANTS, "wave"])
def test_the_default_law_ends_at_the_optimum_whatever_the_static_errors(plant):
    given = {"input_offset": [0, 0.3, -0.3, 0], "gain_error": [0, 0, 0.2, 0], "H": [-2, -2, -2, 3]}
    loops = es.seek(plant, given)
    assert loops.verdicts.ok.all()
    assert loops.figures["sup_vartheta"].max() < 3e-5
    assert loops.figures["sup_vartheta"][0] < 1e-6
    assert loops.figures["H_hat"] == pytest.approx(given["H"], abs=1e-4)
    assert loops.figures["sup_y"] == pytest.approx(np.abs(given["H"]) * 0.2**2 / 2, abs=3e-5)
    assert loops.figures["sup_theta"] == pytest.approx(plan(plant).dither.peak()[0], abs=3e-5)


@pytest.mark.parametrize("plant", LINEAR_PLANTS)
def test_the_default_law_converges_on_all_of_box_a(plant):
    u = qmc.Sobol(6, rng=7).random(128).T
    given = {"omega": 5 * 8 ** u[0], "a": 0.05 * 10 ** u[1], "K": 0.05 * 20 ** u[2], "y_star": 40 * u[3] - 20}
    loops = es.seek(plant, {**given, "Theta_0": 2 + np.sign(u[4] - 0.5) * (0.5 + 3.5 * u[5]), "horizon": 160})
    assert loops.verdicts.ok.all()


def test_the_wave_converges_when_long_and_at_resonance():
    loops = es.seek("wave", {"D": [10, 0.35 * np.pi]}, options=KEEP)
    assert loops.verdicts.ok.all()
    kept = loops.trajectory
    t, Theta = kept.t[0, 2000:9000], CubicSpline(kept.t[0], kept.Theta[0])
    assert np.median(np.abs(kept.theta[0, 2000:9000] - (Theta(t + 10) + Theta(t - 10)) / 2)) < 1e-6


def test_the_papers_law_diverges_and_spares_its_neighbours():
    given = {"omega": [10, 100, 10], "y_star": [5, 5, np.nan], "Theta_0": 1.95}
    batch = es.seek("diffusion", given, law="paper")
    assert list(batch.verdicts.status) == ["diverged", "ok", "invalid"]
    alone = es.seek("diffusion", {**given, "omega": 100, "y_star": 5}, law="paper")
    assert all(batch.figures[name][1] == alone.figures[name][0] for name in es.FIGURES)


@pytest.mark.parametrize("plant", ["diffusion", "rad", "exponential-delay", "wave"])
def test_scattered_members_end_as_they_would_alone(plant, monkeypatch):
    monkeypatch.setenv("ESPINN_THREADS", "3")
    random = np.random.default_rng(1)
    given = {"omega": random.uniform(6, 20, 21), "D": random.uniform(0.8, 1.1, 21), "horizon": random.uniform(3, 9, 21)}
    batch = es.seek(plant, given)
    for member in (0, 11, 20):
        alone = es.seek(plant, {name: column[member] for name, column in given.items()})
        for name in es.FIGURES:
            np.testing.assert_allclose(batch.figures[name][member], alone.figures[name], rtol=0, atol=1e-11)


def test_ok_means_settled_at_the_optimum():
    given = {"phase_error": [3, 0, 0, 0], "horizon": [120, 4, 120, 120], "K": [0.2, 0.2, 1e-9, 0.2]}
    loops = es.seek("diffusion", {**given, "Theta_0": [0, 0, 1.95, 1.95], "a": [0.2, 0.2, 0.01, 0.01]})
    assert list(loops.verdicts.status) == ["not-converged"] * 3 + ["ok"]
    assert np.isnan(loops.figures["settling_time"][:2]).all()
    assert "horizon" in loops.verdicts.reason[1]


def test_a_wrong_dither_shows():
    loops = es.seek("diffusion", {"amplitude_error": [0.05, 0], "phase_error": [0, 0.1]})
    assert loops.figures["sup_vartheta"] == pytest.approx([0.01, 0.4 * np.sin(0.05)], abs=1e-9)
    assert loops.figures["H_hat"] == pytest.approx([-2 * 1.05**2, -2 * (np.cos(0.2) - np.sin(0.2) / 8)], rel=5e-6)
    assert (
        es.seek("diffusion", dither=Dither(np.array([10.0]), np.array([[[0, -0.2j]]]))).verdicts.status
        == "not-converged"
    )
    wrong_length = es.seek("transport", {"D_error": [0.05, 0.01], "omega": [10, 10]})
    assert list(wrong_length.verdicts.status) == ["not-converged", "ok"]
    assert wrong_length.figures["sup_vartheta"][1] == pytest.approx(0.4 * np.sin(0.15), abs=1e-5)
    assert wrong_length.figures["tau"] == pytest.approx([3.15, 3.03])


def test_an_inaccurate_dither_still_runs_and_is_planned_once():
    loops = es.seek("diffusion", {"tolerance": 1e-30, "K": [0.2, 0.3, -1]}, dither=NUMERICAL)
    assert list(loops.verdicts.status) == ["inaccurate", "inaccurate", "invalid"]
    assert loops.figures["sup_vartheta"][:2].max() < 1e-9
    assert (len(loops.plan.dither), list(loops.dither_of)) == (1, [0, 0, -1])


def spoiled(plant, given):
    """The true dither with a mean and two higher harmonics."""
    dither = plan(plant, given).dither.resized(1, 4)
    return replace(dither, harmonics=dither.harmonics + np.array([0.1, 0, 0.05j, -0.03]))


@pytest.mark.parametrize(
    "plant",
    [
        Plant("u_t = dx((1 + x)*u_x) - u", left="u_x = u/2", right="u + u_x/5 = theta"),
        Plant("u_t = u_xx", left="u_x = 0", right="u_x = theta"),
    ],
    ids=["robin", "integrator"],
)
def test_the_recorded_input_gives_the_recorded_output_on_a_users_plant(plant):
    given = {"horizon": 40, "steps_per_period": 512, "plant_modes": 8, "input_offset": 0.2}
    loops = es.seek(plant, given, dither=spoiled(plant, {}), options=KEEP)
    assert loops.verdicts.ok.all()
    kept, k = loops.trajectory, loops.figures["feedback"]
    assert (k[0] > 0) == (plant.system.scalar.right.value == 0)
    # Finite differences under the loop's own input forget their start within a few seconds, up to a constant level.
    t = kept.t[0, kept.t[0] < 9]
    theta = interpolate.CubicSpline(t, kept.theta[0, : len(t)])
    Theta = solve(plant, {"tolerance": 1e-5}, input=theta, method="fd", times=t).Theta[0]
    miss = (Theta - kept.Theta[0, : len(t)])[t > 6]
    assert (np.ptp(miss) if k[0] else np.abs(miss).max()) < 2e-5


@pytest.mark.parametrize("kernel", ["sigma*(D - sigma)", "exp(-sigma**2)", "1 - abs(2*sigma/D - 1)", "3*exp(-sigma)"])
def test_a_delay_takes_any_kernel(kernel):
    plant = Plant("u_t = u_x", right="u = theta", part=DelayLine(kernel), parameters={"D": 0.7})
    loops = es.seek(plant, {"horizon": 40, "steps_per_period": 128}, dither=spoiled(plant, {}), options=KEEP)
    assert loops.verdicts.ok.all()
    kept, (points, weights) = loops.trajectory, collocation.gauss(12, 8)
    weights = weights * plant.system.evaluate(plant.system.line.density, plant.values({}), sigma=0.7 * points[None])[0]
    theta = CubicSpline(kept.t[0], kept.theta[0])(kept.t[0, 200:2000, None] - 0.7 * points)
    assert np.abs(theta @ weights / weights.sum() - kept.Theta[0, 200:2000]).max() < 1e-6


def test_a_length_that_only_scales_time_gives_the_same_loop():
    given = {"D": [0.5, 1.7], "horizon": 10, "plant_modes": 8}
    scaled, direct = es.seek("diffusion", given), es.seek("rad", {**given, "b": 0, "lam": 0})
    for name in (*es.FIGURES, "tau"):
        np.testing.assert_allclose(scaled.figures[name], direct.figures[name], atol=1e-8)


def test_a_first_order_plant_is_a_gain_and_a_delay():
    plant = Plant("u_t = (s + x)*u_x - u", right="u = theta", parameters={"s": 1})
    loops = es.seek(plant, {"s": [1, -0.5]}, options=KEEP)
    assert list(loops.verdicts.status) == ["ok", "invalid"]
    t, theta, Theta = loops.trajectory.t[0], loops.trajectory.theta[0], loops.trajectory.Theta[0]
    assert np.abs(CubicSpline(t, theta)(t[100:] - np.log(2)) / 2 - Theta[100:]).max() < 1e-5


def test_an_unstable_plant_is_refused_or_stabilised():
    given = {"lam": [3.7, 5, 5, 5, 50], "stabilise": [0, 1, 0, 0, 0], "feedback": [np.nan, np.nan, 2, 0.1, np.nan]}
    loops = es.seek("rad", given)
    assert list(loops.verdicts.refused) == [True, False, False, True, True]
    assert loops.figures["sup_vartheta"][1:3].max() < 1e-6
    assert "lam < 3.623089" in loops.verdicts.reason[0]
    assert "stabilise=1" in loops.verdicts.reason[0]
    assert "no gain" in loops.verdicts.reason[4]


def test_noise_is_seeded_per_member():
    given = {"noise": 0.01, "seed": [*range(30), 0], "horizon": [60] * 30 + [40]}
    kept = es.seek("diffusion", given, options=KEEP).trajectory
    assert np.array_equal(kept.Theta[0, :4000], kept.Theta[30, :4000])
    assert not np.array_equal(kept.Theta[0], kept.Theta[1])
    error = (kept.Theta - 0.2 * np.sin(10 * kept.t) - 2)[:30, 3500:]
    assert 1.0e-3 < np.sqrt(np.mean(error**2)) < 1.7e-3


def test_a_supremum_is_found_between_the_samples():
    random = np.random.default_rng(2)
    harmonics = random.normal(size=(50, 4, 2)) @ [1, 1j] / [1, 1, 3, 9]

    def sampled(count):
        return (harmonics @ np.exp(1j * np.outer(range(4), np.linspace(0, 2 * np.pi, count + 1)))).real

    assert supremum(sampled(64), np.zeros(50)) == pytest.approx(np.abs(sampled(2**15)).max(axis=1), abs=1e-7)


@pytest.mark.parametrize(
    ("plant", "given", "named"),
    [
        ("diffusion", {"horizon": 1e12}, "horizon"),
        ("diffusion", {"c": 1e9}, "lower c"),
        ("diffusion", {"c": 1000, "steps_per_period": 16}, "at least 315"),
        ("diffusion", {"omega": 1e7, "horizon": 0.01}, "omega"),
        ("transport", {"D": 1e7}, "lower the delay"),
        ("uniform-delay", {"omega": 2 * np.pi}, "no dither exists"),
    ],
)
def test_a_loop_that_cannot_run_is_invalid_and_says_why(plant, given, named):
    verdicts = es.seek(plant, given).verdicts
    assert verdicts.status[0] == "invalid"
    assert named in verdicts.reason[0]


def test_bad_input_is_refused():
    dither = plan("diffusion", {"omega": [10, 20]}).dither
    assert "omega=20" in es.seek("diffusion", {"K": [0.1, 0.2]}, dither=dither).verdicts.reason[1]
    for message, call in {
        "unknown law": lambda: es.seek("diffusion", law="best"),
        "unknown parameter 'omega_h'": lambda: es.seek("diffusion", {"omega_h": 1}, law="paper"),
        "2 dithers do not fit 1": lambda: es.seek("diffusion", dither=dither),
        "has no slope": lambda: es.seek("wave", dither=dither[0]),
        "takes no dither": lambda: es.seek("diffusion", dither=dither[0], law="classical"),
        "keeping 5,000 trajectories": lambda: es.seek("diffusion", {"K": np.full(5000, 0.2)}, options=KEEP),
        "espinn sweep": lambda: es.seek("transport", {"K": np.full(50000, 0.2), "horizon": 1e6}),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
