"""`ok` means that a loop is drawn to the optimum and stays near it, and a remedy helps when it is followed."""

import re

import numpy as np
import pandas as pd
import pytest

import es
from bench.experiments import loop_verdicts
from solvers import Options, Plant

LONG_ROD = Plant("u_t = alpha*u_xx", left="u_x = 0", right="u = theta", parameters={"D": 0.3, "alpha": 1.2e-5})
ON_THE_ROD = {"omega": 10, "a": 0.2, "Theta_0": 599, "Theta_star": 600, "K": 1e-3, "horizon": 1e5}
REVERSED = {"Theta_0": 2, "phase_error": 3.14, "horizon": 10}
LUCKY = {  # It is thrown about and comes to rest, but from a start 0.003a away it diverges.
    "law": "uncompensated",
    "omega": 5.329942272122196,
    "a": 59.2462135065284,
    "H": -3.023358905551693e-07,
    "K": 3616077.701575191,
    "Theta_star": 296.5395748495293,
    "Theta_0": 6.4825938299285895,
    "y_star": -0.0004093136778806658,
    "horizon": 38.07,
    "phase_error": -1.3092621245482274,
    "gain_error": 0.025149331838590756,
    "D_error": 0.01,
}
WASHOUT, DEFAULT = {"law": "washout"}, {"law": "default"}

FAULTS = {
    "wide dither": ("diffusion", {"amplitude_error": 5}, "swings 6 times a.*amplitude_error", {"amplitude_error": 0.5}),
    "wide ripple": (
        "diffusion",
        {"law": "uncompensated", "y_star": 50, "Theta_0": 1.5},
        "swings 7.* times a.*default law",
        DEFAULT,
    ),
    "unstable orbit": ("diffusion", REVERSED, "unstable.*phase_error", {"phase_error": 0.3}),
    "no motion": ("diffusion", {"Theta_star": 0.05, "K": 1e-9}, "not drawn.*raise K", {"K": 0.1}),
    "no motion at the optimum": ("diffusion", {"Theta_0": 2, "K": 1e-9}, "not drawn.*raise K", {"K": 0.1}),
    "no motion far off": ("diffusion", {"K": 1e-9}, "hardly moves; raise K", {"K": 0.1}),
    "carried there by an offset": (
        "diffusion",
        {"Theta_0": 1.7, "input_offset": 0.3, "K": 1e-9, "primed": 0},
        "not drawn.*raise K",
        {"K": 0.1},
    ),
    "no dither": ("diffusion", {"Theta_0": 2, "amplitude_error": -1}, "amplitude_error", {"amplitude_error": -0.2}),
    "short run": ("diffusion", {"horizon": 6}, "raise horizon", {"horizon": 24}),
    "rate limit": ("diffusion", {"a": 0.002}, "rate limit.*raise horizon or a", {"a": 0.02}),
    "high gain": ("transport", {"K": 2, "tau": 0}, "oscillating; lower K", {"K": 0.2}),
    "runaway": ("diffusion", {"law": "paper"}, "diverged.*default law", DEFAULT),
    "lucky escape": ("diffusion", LUCKY, "nudge.*phase_error", {"phase_error": -0.3, "K": 1e6}),
    "static error": ("diffusion", {**WASHOUT, "Theta_0": 1.9, "input_offset": 0.2}, "rests.*default law", DEFAULT),
    "lopsided map": ("diffusion", {"Q3": 12, "Theta_0": 1.9, "band": 0.01}, "lower a", {"a": 0.05}),
    "wrong length": ("transport", {"D_error": 0.05}, "out of phase.*D_error", {"D_error": 0.01}),
    "plain sine": ("diffusion", {"law": "classical"}, "default law, which plans it", DEFAULT),
    "noise, less of it": ("transport", {"noise": 1}, "the noise.*lower noise", {"noise": 0.2}),
    "noise, lower gain": ("transport", {"noise": 0.5}, "the noise.* or K", {"K": 0.05}),
    "noise, wider dither": ("transport", {"noise": 1}, "the noise.*raise a", {"a": 0.5}),
    "huge input": (LONG_ROD, ON_THE_ROD, "round-off.*lower omega", {"omega": 2e-3, "K": 1e-4, "horizon": 4e5}),
    "few steps": (
        "diffusion",
        {"steps_per_period": 8, "horizon": 12},
        "not resolved.*leave steps_per_period open",
        {"steps_per_period": np.nan},
    ),
    "field, wide dither": (
        "burgers",
        {"amplitude_error": 1.6, "Theta_0": 1.95, "K": 0.03, "horizon": 15},
        "arrives at 2.6 times its amplitude.*amplitude_error",
        {"amplitude_error": 0.2},
    ),
    "field, unstable orbit": ("burgers", REVERSED, "unstable.*phase_error", {"phase_error": 0.3}),
    "field, no motion": ("burgers", {"Theta_0": 1.95, "K": 1e-9, "horizon": 10}, "not drawn.*raise K", {"K": 0.2}),
}


def seek(plant, given):
    given = dict(given)
    law = given.pop("law", "default")
    return es.seek(plant, given, law=law)


@pytest.mark.parametrize(("plant", "given", "reason", "remedy"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_and_its_remedy_helps(plant, given, reason, remedy):
    verdicts = seek(plant, given).verdicts
    assert not verdicts.ok[0]
    assert re.search(reason, verdicts.reason[0]), verdicts.reason[0]
    followed = seek(plant, given | remedy).verdicts
    assert followed.ok[0], followed.reason[0]


def test_a_loop_that_starts_at_the_optimum_is_ok_where_its_multiplier_is_under_one():
    given = {"Theta_0": 2, "horizon": 3, "phase_error": np.linspace(0, np.pi, 12)}
    multiplier = es.orbits("diffusion", given).figures["floquet"]
    assert 0 < (multiplier < 1).sum() < 12
    assert list(es.seek("diffusion", given).verdicts.ok) == list(multiplier < 1)


@pytest.mark.parametrize("unit", [1e-20, 0.01, 1e3, 1e20])
def test_the_unit_of_the_output_changes_no_verdict(unit):
    given = {"K": np.array([0.2, 1e-9, 0.2, 0.2]), "noise": [0, 0, 0.01, 1], "Theta_0": np.array([0, 2, 0, 0])}
    usual = es.seek("transport", given)
    scaled = {"Theta_star": 2 * unit, "a": 0.2 * unit, "H": -2 / unit**2, "K": given["K"] * unit**2}
    loops = es.seek("transport", given | scaled | {"Theta_0": given["Theta_0"] * unit})
    assert list(loops.verdicts.status) == list(usual.verdicts.status)
    assert list(usual.verdicts.ok) == [True, False, True, False]
    assert loops.figures["settling_time"][[0, 2]] == pytest.approx(11.3, abs=0.05)
    assert loops.figures["transient_error"][0] / unit == pytest.approx(usual.figures["transient_error"][0], rel=1e-3)


@pytest.mark.parametrize(("noise", "ok"), [(0.17, True), (0.6, False)])
def test_under_noise_a_longer_run_does_not_worsen_the_verdict(noise, ok):
    given = {"noise": noise, "horizon": np.repeat([120, 1200, 12000], 6), "seed": np.tile(np.arange(6), 3)}
    loops = es.seek("transport", given)
    assert (loops.verdicts.ok == ok).all()
    assert ok or all("the noise" in reason for reason in loops.verdicts.reason)
    scatter = np.sqrt(np.mean((loops.figures["mean_Theta"] - 2) ** 2))
    assert np.median(loops.figures["noise_spread"]) == pytest.approx(scatter, rel=0.4)


def test_a_fast_dither_can_start_from_rest_and_the_start_is_reported():
    loops = es.seek("diffusion", {"omega": 200, "primed": [np.nan, 0], "horizon": 30}, options=Options(keep=True))
    assert list(loops.figures["primed"]) == [1, 0]
    assert np.nanmax(np.abs(loops.trajectory.Theta), axis=1) == pytest.approx([2.2, 17.24], abs=0.03)


@pytest.mark.parametrize(("plant", "law"), [("diffusion", "default"), ("wave", "default"), ("diffusion", "washout")])
def test_the_error_of_a_linear_loop_is_estimated(plant, law):
    u = np.random.default_rng(3).random((4, 48))
    given = {"omega": 6 * 3 ** u[0], "K": 0.1 * 4 ** u[1], "Theta_0": 1.9 - 0.2 * u[2], "horizon": 15 + 20 * u[3]}
    loops = es.seek(plant, given, law=law)
    fine = es.seek(plant, given | {"steps_per_period": 1024}, law=law)
    error = np.abs(loops.figures["mean_Theta"] - fine.figures["mean_Theta"])
    assert loops.verdicts.ok.mean() > 0.9
    assert (error <= 10 * loops.figures["loop_error"]).all()
    assert np.mean(error <= loops.figures["loop_error"]) > 0.8
    assert (error[loops.verdicts.ok] <= 1e-6).all()


def test_a_linear_loop_is_refined_to_its_tolerance():
    given = {"horizon": 12, "loop_tolerance": [1e-4, 1e-9]}
    loops = es.seek("diffusion", given, options=Options(keep=True))
    fine = es.seek("diffusion", {"horizon": 12, "steps_per_period": 8192, "loop_tolerance": 1e-2})
    error = np.abs(loops.figures["mean_Theta"] - fine.figures["mean_Theta"])
    steps = loops.figures["steps_per_period"]
    assert loops.verdicts.ok.all()
    assert steps[0] == 64 < steps[1]
    assert error[1] < 2e-9 < error[0]
    assert list(np.isfinite(loops.trajectory.t).sum(axis=1)) == list(20 * steps + 1)


def test_no_ok_is_contradicted_by_a_longer_and_finer_run():
    draws = loop_verdicts.draws(300, seed=5, groups=loop_verdicts.GROUPS[:2])
    loops = pd.concat(map(loop_verdicts.judged_twice, draws), ignore_index=True)
    ok = loops["status"] == "ok"
    assert 100 < ok.sum() < 280
    assert loops["good"][ok].all()
    assert ok[loops["good"]].mean() > 0.97


@pytest.mark.parametrize("fault", [{"drift": 1e-3}, {"noise": 0.03}], ids=["drift", "noise"])
def test_a_fading_dither_is_judged_by_where_it_leaves_the_loop(fault):
    given = {"lam": 0.01, "floor": [0, 0.9], **fault}
    short, long = (es.seek("transport", given | {"horizon": horizon}, law="unbiased") for horizon in (40, 2000))
    optimum = 2 + fault.get("drift", 0) * np.array([40, 2000])
    assert np.abs(short.figures["mean_Theta"] - optimum[0]).max() < 0.1
    assert list(np.abs(long.figures["mean_Theta"] - optimum[1]) < 0.1) == list(short.verdicts.ok) == [False, True]
    assert "as its dither fades" in short.verdicts.reason[0]


def test_noise_in_the_hessian_fails_a_calm_loop_that_it_will_throw_off():
    given = {"omega": 6.25, "K": 0.8, "amplitude_error": -0.7, "noise": [0.007, 0.011], "Theta_0": 2}
    short = es.seek("transport", given | {"horizon": 80}, law="phase")
    long = es.seek(
        "transport", given | {"horizon": 3000, "steps_per_period": 64}, law="phase", options=Options(keep=True)
    )
    assert short.figures["noise_spread"].max() < 0.03
    assert list(np.abs(long.trajectory.Theta - 2).max(axis=1) < 0.5) == list(short.verdicts.ok) == [True, False]
    assert "noise in the Hessian" in short.verdicts.reason[1]


def test_a_transient_that_amplifies_the_errors_of_its_steps_is_not_ok():
    """At these 128 steps a period it settles in time, and at 256 it does not."""
    given = {"K": 1.0663787115751177e-07, "omega": 9.055270081933898, "a": 0.00019673404021493056, "horizon": 58.7}
    given |= {"H": -24831564.37855096, "Theta_star": 0.0012520777508509828, "Theta_0": -0.0021082470248531588}
    given |= {"amplitude_error": -0.786131088108768, "steps_per_period": [128, 256]}
    assert not es.seek("transport", given, law="phase").verdicts.ok.any()


def test_a_reversed_dither_is_not_ok_although_the_start_carries_it_inwards():
    """The wrong gain moves Θ towards the optimum at first. The dither, 1.8 rad late, then slowly drives it away."""
    given = {"omega": 12.2267, "K": 0.0343, "Theta_star": 5.2844, "Theta_0": 5.2669, "horizon": 35}
    given |= {"gain_error": -0.01867, "D_error": -0.05, "samples_per_period": 16}
    short, long = (es.seek("transport", given | {"horizon": horizon}) for horizon in (35, 840))
    assert abs(long.figures["mean_Theta"][0] - 5.2844) > 1
    assert short.verdicts.status[0] == "not-converged" and "out of phase" in short.verdicts.reason[0]


def test_a_loop_that_its_fading_dither_strands_is_not_ok():
    given = {"omega": 7.0058, "K": 0.7006, "Theta_0": -0.0704, "lam": 0.14554, "horizon": 76}
    loops = es.seek("transport", given, law="unbiased")
    assert 1e-3 < abs(loops.figures["mean_Theta"][0] - 2) < 0.1
    assert loops.verdicts.status[0] == "not-converged"


def test_a_loop_that_rushes_in_by_luck_is_not_ok():
    """Its period means fall steadily, but a start that is 0.03a nearer diverges."""
    given = {"omega": 13.387619265123636, "a": 0.07788510552110191, "H": 0.08381850245431433, "K": 6.557031730535546}
    given |= {"Theta_star": 1.7827646987923849, "amplitude_error": 0.23144659345016416, "horizon": 110}
    given |= {"phase_error": -0.09269032338344203, "Theta_0": 2.7181038187722617 - np.array([0, 0.03 * given["a"]])}
    loops = es.seek("diffusion", given, law="washout")
    assert loops.verdicts.status[1] == "diverged"
    assert not loops.verdicts.ok[0]


def test_noise_that_comes_in_bursts_is_given_a_wider_margin():
    given = {"omega": 19.48, "a": 0.018978, "H": 0.003248, "K": 989.8, "Theta_star": 0.13964, "Theta_0": 0.15947}
    given |= {"Q3": -0.00976, "noise": 1.808e-6, "seed": 4, "horizon": 76}
    assert "the noise spreads it" in es.seek("transport", given).verdicts.reason[0]


def test_a_limit_beside_the_optimum_does_not_make_a_repelled_loop_ok():
    given = {"omega": 5.654, "K": 0.068, "Theta_0": 1.9975, "D_error": 0.1, "horizon": 56}
    held, free = (es.seek("transport", given | {"theta_max": limit}) for limit in (2.2277, 1e3))
    assert abs(held.figures["mean_Theta"][0] - 2) < 0.03 and not free.verdicts.ok[0]
    assert held.verdicts.status[0] == "not-converged"


def test_a_random_dither_does_not_excuse_the_error_of_a_late_journey():
    given = {"omega": 6.3754, "K": 0.5559, "Theta_0": 5.4335, "horizon": 14.5, "seed": 14, "wander": 0.1512}
    usual, fine = (es.seek("diffusion", given | more, law="stochastic") for more in ({}, {"steps_per_period": 2048}))
    assert usual.verdicts.ok.all(), usual.verdicts.reason
    assert usual.figures["mean_Theta"] == pytest.approx(fine.figures["mean_Theta"], abs=0.2 / 2000)
