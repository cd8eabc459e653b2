"""Periodic orbits and Floquet multipliers against reference values, closed forms and runs."""

import numpy as np
import pytest

import es
from es.periodic import multipliers, orbits
from es.periodic.monodromy import advance
from solvers import DelayLine, Dither, InputError, Plant
from tests.reference import LINEAR, REFERENCE_LAWS

SUPREMA = ("sup_vartheta", "sup_thetahat", "sup_U", "sup_Theta", "sup_y", "sup_theta")


@pytest.mark.parametrize("case", LINEAR["closed_loop"], ids=lambda case: case["name"])
def test_reference_orbit_and_multiplier(case):
    given = case["plant"] | case["map"]
    given |= {name: v for name in ("omega", "a", "K", "c", "omega_h", "omega_l") if (v := case["controller"][name])}
    found = orbits(given.pop("plant").replace("_", "-"), given, law=REFERENCE_LAWS[case["controller"]["law"]])
    assert found.verdicts.ok.all(), found.verdicts.reason
    orbit = case["periodic_orbit"]
    expected = {name: orbit[name] for name in SUPREMA}
    expected |= {"H_hat": orbit["mean_Hhat"], "mean_Theta": 2 + orbit["mean_vartheta"]}
    measured = {name: found.figures[name][0] for name in expected}
    assert measured == pytest.approx(expected, abs=orbit["abs_tol"], rel=orbit["rel_tol"])
    assert found.figures["floquet"][0] == pytest.approx(case["floquet"]["largest_modulus"], rel=3e-6)


UNTUNED = [
    ("diffusion", {"D": 1.4, "omega": 7.3, "K": 0.04, "gain_error": -0.15, "input_offset": 0.2, "phase_error": 0.3}),
    ("rad", {"lam": 5, "stabilise": 1, "feedback": 2, "omega": 13, "K": 0.08, "amplitude_error": 0.1, "Q3": 0.7}),
    ("transport", {"D": 1.7, "omega": 17, "K": 0.07, "a": 0.4, "H": 3, "D_error": 0.01}),
    ("wave", {"D": 0.9, "c0": 0.6, "omega": 8, "K": 0.06, "phase_error": -0.2, "gain_error": 0.1}),
]


@pytest.mark.parametrize(("plant", "given"), UNTUNED, ids=[case[0] for case in UNTUNED])
def test_runs_end_on_the_orbit_and_approach_it_at_its_decay_rate(plant, given):
    orbit = {name: column[0] for name, column in orbits(plant, given).figures.items()}
    period = 2 * np.pi / given["omega"]
    periods = np.round(np.array([8, 13, 30]) / orbit["decay_rate"] / period)
    runs = es.seek(plant, given | {"horizon": periods * period, "Theta_0": 1.8}).figures
    for name in ("mean_Theta", "sup_vartheta", "sup_Theta", "sup_y", "sup_theta", "H_hat"):
        assert runs[name][-1] == pytest.approx(orbit[name], abs=1e-5 if name == "H_hat" else 2e-6), name
    early, late = runs["mean_Theta"][:2] - runs["mean_Theta"][2]
    assert np.log(early / late) / (period * (periods[1] - periods[0])) == pytest.approx(orbit["decay_rate"], rel=0.02)


def test_the_multiplier_is_the_largest_eigenvalue_of_the_whole_period_map(monkeypatch):
    """Behind a delay many multipliers are nearly equal in size, so one that is merely large would pass unnoticed."""
    calls, search = [], multipliers._outermost

    def recording(law, plant, *rest):
        calls.append((law, plant, found := search(law, plant, *rest)))
        return found

    monkeypatch.setattr(multipliers, "_outermost", recording)
    random = np.random.default_rng(4)
    for law in ("washout", "uncompensated", "classical") * 2:
        calls.clear()
        given = {"omega": random.uniform(8, 25), "D": random.uniform(0.5, 2), "K": random.uniform(0.1, 1.5), "a": 0.8}
        assert orbits("transport", given, law=law).verdicts.ok.all()
        grid, plant, (estimate, _) = [call for call in calls if len(call[0].table) == len(calls[0][0].table)][-1]
        matrix = np.eye(grid.states + plant.depth)
        for vector in matrix:
            advance(vector, 1, grid, plant, np.zeros(plant.depth + 2**12))
        assert estimate.exponent == pytest.approx(np.log(np.abs(np.linalg.eigvals(matrix)).max()), abs=1e-7)


def test_a_small_gain_decays_like_the_averaged_loop():
    K = np.array([1e-4, 1e-3])
    assert orbits("uniform-delay", {"K": K, "omega": 33}).figures["decay_rate"] == pytest.approx(2 * K, rel=3e-3)


def test_a_slow_plant_sets_the_rate():
    """The law does not move the plant's poles; the first one of a rod of length 6 is at −(π/12)²."""
    found = orbits("diffusion", {"D": 6, "omega": 60, "K": 0.5}, law=REFERENCE_LAWS["default"])
    assert found.figures["decay_rate"][0] == pytest.approx((np.pi / 12) ** 2, rel=1e-3)


@pytest.mark.parametrize(
    ("own", "built_in", "given"),
    [
        (Plant("u_t = 2*u_x", right="u = 3*theta", parameters={"D": 6}), "transport", {}),
        (Plant("u_t = u_x", right="u = theta", part=DelayLine("1 + 1e-7*sigma**2")), "uniform-delay", {}),
        (Plant("u_t = 4*u_xx", left="u_x = 0", right="u = theta", parameters={"D": 2}), "diffusion", {"y_star": 0.4}),
    ],
    ids=["fast transport", "general kernel", "scaled rod"],
)
def test_own_plants_agree_with_their_built_in_twins(own, built_in, given):
    paper = {"omega": 10, "a": 0.2, "K": 0.2, "c": 10}
    mine, theirs = (orbits(plant, {**paper, **given}, law="washout").figures for plant in (own, built_in))
    for name in ("floquet", "sup_vartheta", "H_hat"):
        assert mine[name] == pytest.approx(theirs[name], rel=2e-6)


def test_own_objective_agrees_with_the_built_in_cubic():
    own = orbits("diffusion", objective=lambda Theta: 5 - (Theta - 2) ** 2 + (Theta - 2) ** 3 / 6).figures
    built_in = orbits("diffusion", {"Q3": 1}).figures
    for name in ("floquet", "sup_vartheta", "H_hat"):
        assert own[name] == pytest.approx(built_in[name], rel=1e-7)


def test_a_dither_of_the_wrong_sign_makes_the_orbit_unstable():
    flipped = Dither.through(lambda s: -np.cosh(np.sqrt(s)), {"omega": np.array([10.0]), "a": 0.2, "r": np.zeros(1)})
    found = orbits("diffusion", dither=flipped)
    assert found.verdicts.ok[0]
    assert found.figures["floquet"][0] > 1


def test_a_bad_member_changes_no_other():
    found = orbits("uniform-delay", {"omega": [10, 2 * np.pi, -1, 11], "K": [0.2, 0.2, 0.2, 1e30]})
    assert list(found.verdicts.ok) == [True, False, False, False]
    assert np.isnan(found.figures["floquet"][1:]).all()
    assert found.figures["floquet"][0] == pytest.approx(orbits("uniform-delay").figures["floquet"][0], rel=1e-12)


@pytest.mark.parametrize("plant", ["burgers", "stefan-prescribed"])
def test_plants_without_a_transfer_function_are_refused(plant):
    with pytest.raises(InputError, match="linear plant on a fixed domain"):
        orbits(plant)
