"""Laws of any shape under real conditions. The two engines share no time stepping, so each checks the other."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import es
from es.linear.batch import run
from es.linear.xla import jax_engine
from es.seeking import checked
from solvers import EXACT, PAPER_SETTINGS, Options, Plant, load_plant

KEEP = Options(keep=True)
ALMOST_A_ROD = Plant("u_t = u_xx - 1e-11*u^3", left="u_x = 0", right="u = theta", settings=PAPER_SETTINGS)
"""`diffusion` for the engine of the nonlinear plants."""

WASHED = "w = y - eta; eta' = omega/4*w from y\n"
FIRST_ORDER = es.Law(
    f"param gain=0.1\n{WASHED}X' = gain*2/a*sin(omega*t)*w from Theta_0\ntheta = X/g0 + plan(a, omega)"
)
AWKWARD = es.Law(
    """
    use default
    param h=0.05
    lead = Z - delay(Z, tau); slope = tanh(G)
    theta = (Z + where(slope > 0, h, 2*h)*slope^3)/g0 + (1 + sin(t)/9)*plan(a, omega) + plan(a/9, 3*omega)
    """
)


def test_a_law_on_a_first_order_plant_follows_scipy():
    lag = Plant(
        "u_t = u_xx", left="u_x = 0", right="u = 0", odes="z_t = 20*(theta - z)", output="z", settings=PAPER_SETTINGS
    )
    law = es.Law(f"{WASHED}X' = sin(omega*t)*w from Theta_0; theta = X + a*sin(omega*t) + cos(7*t)*w/50")
    kept = es.seek(lag, {"horizon": 10, "primed": 0, "steps_per_period": 512}, law=law, options=KEEP).trajectory

    def rates(t, state):
        Theta, eta, X = state
        w = 5 - (Theta - 2) ** 2 - eta
        return [20 * (X + 0.2 * np.sin(10 * t) + np.cos(7 * t) * w / 50 - Theta), 2.5 * w, np.sin(10 * t) * w]

    times = kept.t[0]
    expected = solve_ivp(rates, times[[0, -1]], [0, 1, 0], "DOP853", times, rtol=1e-11, atol=1e-12).y[0]
    assert kept.Theta[0] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("law", "given"),
    [
        (FIRST_ORDER, {"theta_max": 1.5}),
        (AWKWARD, {}),
        ("unbiased", {"lam": 0.2, "floor": 0.3, "drift": 0.05, "D_error": 0.05}),
        ("stochastic", {"sensor_delay": 0.07, "y_delay": 0.03, "noise": 0.01, "sensor_noise": 0.01}),
        ("predictor", {"samples_per_period": 16, "theta_max": 2.0, "sensor_noise": 0.01, "y_delay": 0.04}),
    ],
    ids=["first-order", "awkward", "unbiased", "stochastic", "sampled"],
)
def test_the_engines_agree(law, given):
    given = {"horizon": 4, "primed": 0, **given}
    linear = es.seek("diffusion", {**given, "steps_per_period": 1024, "plant_modes": 12}, law=law, options=KEEP)
    field = es.seek(ALMOST_A_ROD, given, law=law, options=KEEP)
    for loops in (linear, field):
        assert loops.verdicts.status[0] == "not-converged", loops.verdicts.reason
    ours, theirs = (loops.trajectory.Theta[0] for loops in (linear, field))
    assert ours[:: len(ours) // 112] == pytest.approx(theirs[::8], abs=2e-5)


@pytest.mark.parametrize(
    ("law", "given"),
    [
        (AWKWARD, {"delay_swing": [0.2, 0.3], "sensor_noise": 0.01, "noise": 0.01, "drift": 0.01}),
        ("predictor", {"samples_per_period": 16, "D": [1, 2], "theta_max": 1.5}),
    ],
    ids=["awkward", "sampled"],
)
@pytest.mark.usefixtures("unoptimised")
def test_numba_and_jax_agree(law, given):
    plant, law, objective = load_plant("transport"), es.load_law(law), es.load_objective(None)
    values, _ = checked(plant, {"horizon": 8, "steps_per_period": 64, **given}, EXACT, law, objective)
    ours, theirs = (run(plant, values, law, objective, EXACT, KEEP, engine) for engine in (None, jax_engine("cpu")))
    for name, signal in vars(ours.trajectory).items():
        np.testing.assert_allclose(getattr(theirs.trajectory, name), signal, rtol=0, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("law", ["newton", "predictor", FIRST_ORDER], ids=["newton", "predictor", "first-order"])
def test_the_estimate_covers_the_error(law):
    random = np.random.default_rng(3)
    given = {"omega": random.uniform(6, 20, 8), "Theta_0": random.uniform(-1, 5, 8), "D": random.uniform(0.5, 2, 8)}
    usual = es.seek("transport", given, law=law)
    fine = es.seek("transport", given | {"steps_per_period": 1024}, law=law)
    assert usual.verdicts.ok.all(), usual.verdicts.reason
    errors = np.abs(usual.figures["mean_Theta"] - fine.figures["mean_Theta"])
    assert (errors <= usual.figures["loop_error"] + 1e-9).all()


@pytest.mark.parametrize(
    ("law", "given"),
    [
        ("newton", {"k": 0.05}),
        ("track", {}),
        ("phase", {"K": 0.03, "sensor_delay": 0.03, "D_error": 0.2}),
        ("predictor", {"K": 0.03}),
        ("unbiased", {"K": 0.03, "floor": 0.5, "lam": 1}),
        (es.Law(f"{FIRST_ORDER.text} + mean(sin(omega*t)*w)"), {"gain": 0.03}),
    ],
    ids=["newton", "track", "phase", "predictor", "unbiased", "no-state"],
)
def test_a_run_ends_on_the_orbit_and_nears_it_at_the_floquet_rate(law, given):
    given = {"D": 0.7, "Theta_0": 1.9, **given}
    orbit = es.orbits("transport", given, law=law)
    assert orbit.verdicts.ok.all(), orbit.verdicts.reason
    rate = orbit.figures["decay_rate"][0]
    ends = np.ceil(np.array([7, 9, 30]) / rate / (np.pi / 5)) * np.pi / 5
    runs = es.seek("transport", given | {"horizon": ends, "steps_per_period": 256}, law=law).figures
    assert runs["sup_Theta"][2] == pytest.approx(orbit.figures["sup_Theta"][0], abs=1e-7)
    gaps = np.abs(runs["mean_Theta"][:2] - runs["mean_Theta"][2])
    assert np.log(gaps[0] / gaps[1]) / (ends[1] - ends[0]) == pytest.approx(rate, rel=0.03)


@pytest.mark.parametrize(
    ("law", "given", "words"),
    [
        ("unbiased", {}, "does not last"),
        ("default", {"drift": 0.1}, "drift=0"),
        ("default", {"samples_per_period": 16}, "samples_per_period=0"),
        ("multi", {"f": 1.5}, "no multiple of omega"),
        (es.Law("use default; u = sense*K*G/(1 + t)"), {}, "keeps changing"),
    ],
)
def test_a_loop_that_is_not_periodic_has_no_orbit(law, given, words):
    verdicts = es.orbits("transport", given, law=law).verdicts
    assert verdicts.status[0] == "invalid" and words in verdicts.reason[0], verdicts.reason


@pytest.mark.parametrize(
    ("law", "given", "status", "words"),
    [
        ("newton", {"k": 1e-4}, "not-converged", "raise k"),
        ("newton", {"k": 1e-6, "Theta_0": 2}, "not-converged", "raise k"),
        (FIRST_ORDER, {"gain": 3}, "diverged", "lower gain"),
        (FIRST_ORDER, {"gain": 0, "Theta_0": 2}, "not-converged", "raise gain"),
        ("unbiased", {"lam": 1}, "not-converged", "lower lam"),
        ("default", {"theta_max": 1.5}, "not-converged", "theta_max"),
        ("default", {"theta_min": 1}, "invalid", "start above 1.2"),
        ("default", {"theta_min": -0.1, "theta_max": 0.1}, "invalid", "does not fit"),
        ("default", {"drift": 0.1}, "not-converged", "track"),
        ("default", {"y_delay": 0.2}, "not-converged", "y_delay"),
        ("default", {"delay_swing": 1, "delay_frequency": 2}, "invalid", "below 1"),
        (es.Law("use default; Z' = U"), {"Theta_0": 1}, "invalid", "from Theta_0"),
    ],
)
def test_a_failure_names_a_setting_that_the_loop_has(law, given, status, words):
    verdicts = es.seek("transport", given, law=law).verdicts
    assert verdicts.status[0] == status and words in verdicts.reason[0], verdicts.reason


@pytest.mark.parametrize("plant", ["diffusion", "burgers"])
def test_the_input_stays_within_its_limits_without_windup(plant):
    def objective(Theta, t):
        return -((Theta - (5 if t < 30 else 0.5)) ** 2)

    loops = es.seek(plant, {"theta_max": 2.5, "horizon": 80}, objective=objective, options=KEEP)
    assert 2.4 < np.nanmax(loops.trajectory.theta) <= 2.5 + 1e-6
    assert loops.verdicts.ok.all(), loops.verdicts.reason
    assert loops.figures["settling_time"][0] < 40


def test_a_map_that_takes_t_is_judged_like_a_drift():
    drifting = es.seek("diffusion", {"drift": 0.01})
    timed = es.seek("diffusion", objective=lambda Theta, t: 5 - (Theta - 2 - 0.01 * t) ** 2)
    assert timed.verdicts.ok.all() and drifting.verdicts.ok.all()
    for name in es.FIGURES:
        assert timed.figures[name] == pytest.approx(drifting.figures[name], abs=1e-6), name


def test_the_stochastic_law_converges_on_every_seed_by_its_own_way():
    loops = es.seek("diffusion", {"seed": np.arange(8)}, law="stochastic")
    assert loops.verdicts.ok.all(), loops.verdicts.reason
    assert len(set(loops.figures["mean_Theta"])) == 8
