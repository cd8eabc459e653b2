"""Linear loops against independently computed transients, and the two engines against each other."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

import es
from es.linear.batch import run
from es.linear.xla import jax_engine
from es.seeking import checked
from solvers import EXACT, Options, load_plant
from tests.reference import CONTROLLER, FILTERED_LAW, LINEAR, NONLINEAR, REFERENCE_LAWS

KEEP = Options(keep=True)
CUT_SHORT = {"horizon": 5, "steps_per_period": 64, "loop_tolerance": 1e-2}
"""Such loops need no trial and no finer run, each of which JAX would compile anew."""


def seek_with_jax(plant, given, options):
    plant, law, objective = load_plant(plant), es.LAWS["default"], es.load_objective(None)
    values, _ = checked(plant, given, EXACT, law, objective)
    return run(plant, values, law, objective, EXACT, options, jax_engine("cpu"))


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


@named([case for case in CONTROLLER["closed_loop"] if case["name"] != "burgers"])
def test_the_default_law_follows_the_reference(case):
    plant, _, mismatch = case["name"].partition("_")
    errors = {"gain_error": -0.2, "input_offset": 0.3} if mismatch else {}
    steps = 16384 if plant == "wave" else 2048
    fine = es.seek(plant, {**errors, "horizon": 19, "steps_per_period": steps}, options=KEEP).trajectory
    default = es.seek(plant, errors, options=KEEP)
    default_steps = int(default.figures["steps_per_period"][0])
    periods = np.array(case["t_over_period"])
    for name, key in (("Theta", "Theta"), ("Z", "Z"), ("H_hat", "Hhat"), ("b", "b")):
        assert getattr(fine, name)[0, periods * steps] == pytest.approx(case[key], abs=case["abs_tol"][key])
        assert getattr(default.trajectory, name)[0, periods * default_steps] == pytest.approx(
            case[key], abs=max(2 * case["coarse_run_error"][key], 1e-4)
        )
    assert default.verdicts.ok.all()
    assert default.figures["tau"] == pytest.approx(case["tau"])
    assert default.figures["settling_time"] == pytest.approx(case["settling_time"], abs=1e-3)
    assert default.trajectory.b[0, -1] == pytest.approx(case["limit"]["b"], abs=1e-6)


@named(LINEAR["closed_loop"])
def test_other_laws_follow_the_reference(case):
    control, transient, own = case["controller"], case["transient"], dict(case["plant"])
    corners = {name: control[name] for name in ("omega_h", "omega_l") if control[name]}
    law = REFERENCE_LAWS[control["law"]]
    plant, periods, steps = own.pop("plant").replace("_", "-"), np.array(transient["t_over_period"]), 2048
    given = {**own, **case["map"], **corners, **{name: control[name] for name in ("omega", "a", "K", "c")}}
    given |= {"horizon": periods[-1] * 2 * np.pi / control["omega"], "steps_per_period": steps}
    if plant in ("diffusion", "rad"):
        given["plant_modes"] = 8
    loops = es.seek(plant, given, law=law, options=KEEP)
    gain = next(float(entry["g0"]) for entry in LINEAR["dither"] if entry["plant"] == case["plant"]["plant"])
    thetahat = loops.trajectory.Z[0, (periods * steps).astype(int)] / gain
    assert thetahat == pytest.approx(transient["thetahat"], abs=transient["abs_tol"])


@named([case for case in LINEAR["closed_loop"] if case["name"].startswith("washout_") and "delay" not in case["name"]])
def test_the_figures_are_those_of_the_reference_orbit(case):
    figures = es.seek(case["plant"]["plant"], law="washout").figures
    orbit = case["periodic_orbit"]
    for name in ("sup_vartheta", "sup_Theta", "sup_y", "sup_theta"):
        assert figures[name] == pytest.approx(orbit[name], abs=1e-7)
    assert figures["H_hat"] == pytest.approx(orbit["mean_Hhat"], abs=1e-6)


@named([{"name": name, **case} for name, case in NONLINEAR["wave"]["closed_loop"].items()])
def test_the_wave_follows_the_reference(case):
    given = {name: case[name] for name in ("D", "K", "c0")} | {"omega_h": 2, "omega_l": 0.5}
    given |= {"horizon": case["t"][-1] + 1, "steps_per_period": 8192}
    kept = es.seek("wave", given, law=FILTERED_LAW, options=KEEP).trajectory
    for name in ("Theta", "Z"):
        assert np.interp(case["t"], kept.t[0], getattr(kept, name)[0]) == pytest.approx(case[name], abs=1e-6)


def test_the_wave_needs_its_damper_and_the_long_wave_its_predictor():
    given = {"omega_h": 2, "omega_l": 0.5, "horizon": 200, "D": [1, 1, 10, 10], "K": [0.2, 0.1, 0.2, 0.1]}
    assert es.seek("wave", given, law=FILTERED_LAW).verdicts.ok.all()
    assert set(es.seek("wave", {**given, "c0": 0}, law=FILTERED_LAW).verdicts.status) == {"diverged"}
    blind = es.seek("wave", given, law=es.Law(f"{FILTERED_LAW.text}; u = sense*K*G"))
    assert list(blind.verdicts.ok) == [True, True, False, False]


def test_the_scheme_is_of_fourth_order():
    given = {"Theta_0": 1, "horizon": 8, "plant_modes": 8}
    runs = [
        es.seek("diffusion", {**given, "steps_per_period": n}, law="washout", options=KEEP).trajectory.Theta[
            0, :: n // 32
        ]
        for n in (32, 64, 128, 1024)
    ]
    errors = [np.abs(Theta - runs[-1]).max() for Theta in runs[:-1]]
    assert np.log2(np.divide(errors[:-1], errors[1:])).min() > 3.75


@pytest.mark.parametrize(
    ("plant", "given"),
    [
        ("diffusion", {"c": 3000}),
        ("diffusion", {"K": 20}),
        ("transport", {"omega": 0.2, "K": 0.004, "horizon": 600}),
        ("transport", {"D": 0.004}),
        ("uniform-delay", {"D": 0.004}),
        ("exponential-delay", {"mu": -1.5}),
    ],
)
def test_the_chosen_steps_resolve_awkward_loops(plant, given):
    given = {"horizon": 10, **given} | ({"plant_modes": 4} if plant == "diffusion" else {})
    loops = es.seek(plant, given, options=KEEP)
    fine = es.seek(plant, {**given, "steps_per_period": 4 * loops.figures["steps_per_period"]}, options=KEEP)
    coarse = CubicSpline(loops.trajectory.t[0], loops.trajectory.Theta[0])
    assert np.abs(coarse(fine.trajectory.t[0]) - fine.trajectory.Theta[0]).max() < 2e-5


@pytest.mark.parametrize(
    ("plant", "given", "keep"),
    [
        ("diffusion", {"noise": 0.01, "seed": [3, 4, 3], "Q3": 0.2}, False),
        ("exponential-delay", {"mu": -0.5, "D": [0.3, 0.5, 0.9], **CUT_SHORT}, True),
        ("wave", {"c0": [1, 0.6, 0.8], "D": [1, 0.4, 1.7], **CUT_SHORT}, True),
    ],
)
@pytest.mark.usefixtures("unoptimised")
def test_numba_and_jax_agree(plant, given, keep):
    given, options = {"omega": [9, 10, 12.5], "horizon": 15, **given}, Options(keep=keep)
    ours, theirs = es.seek(plant, given, options=options), seek_with_jax(plant, given, options)
    assert list(ours.verdicts.status) == list(theirs.verdicts.status)
    for name, column in ours.figures.items():
        np.testing.assert_allclose(theirs.figures[name], column, rtol=0, atol=1e-10, err_msg=name)
    for name, signal in vars(ours.trajectory).items() if keep else ():
        np.testing.assert_allclose(getattr(theirs.trajectory, name), signal, rtol=0, atol=1e-10, err_msg=name)
