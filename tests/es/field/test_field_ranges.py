"""Scheduled dithers, the growth of their range, and loops that must not end as ok."""

from dataclasses import replace

import numpy as np
import pytest

import es
from solvers import NUMERICAL, InputError, Method, Options, Plant, PrescribedBoundary, load_plant, plan
from solvers.planning.schedule import Scheduler, as_planned, interpolation_error, padded, tabulate


def counting():
    """Numerical planning, and the list of the operating points that it was asked for."""
    points = []

    def solve(plant, values, options):
        points.extend(values["r"])
        return NUMERICAL.solve(plant, values, options)

    return Method("counting", solve, NUMERICAL.parameters), points


def burgers_table(low, high, nodes=17):
    plant = load_plant("burgers")
    return tabulate(plant, plant.values({}), np.array([[low, high]]), nodes, NUMERICAL).dither


@pytest.mark.parametrize("tolerance", [1e-4, 1e-9])
def test_a_schedule_interpolates_to_its_tolerance(tolerance):
    plant, times = load_plant("cubic-reaction"), np.linspace(0, 0.6, 50)
    table = Scheduler(plant, plant.values({}), NUMERICAL, Options()).over(-0.5, 2.0, tolerance).dither
    points = np.random.default_rng(0).uniform(-0.5, 2, 5)
    true = plan(plant, {"r": points}).dither(times)
    errors = [np.abs(table(times, r) - signal).max() for r, signal in zip(points, true, strict=True)]
    assert interpolation_error(table)[0] <= tolerance
    assert max(errors) <= tolerance * table.peak()[0]


def test_a_padded_range_has_room_and_is_shared_by_its_neighbours():
    for low, width, least in np.random.default_rng(1).uniform((-9, 0, 0.01), (9, 9, 1), (100, 3)):
        below, above = padded(low, low + width, least)
        assert below <= low - least and above >= low + width + least
        assert above - below < 1.7 * width + 5 * least
    assert padded(0, 1.9, 0.2) == padded(0.02, 1.95, 0.2)


def test_members_that_share_a_dither_plan_each_point_once():
    method, points = counting()
    loops = es.seek("burgers", {"K": [0.1, 0.2, 0.3], "Theta_star": [1, 1.01, 1.02]}, dither=method)
    assert loops.verdicts.ok.all()
    assert len(points) == len(set(points)) == loops.plan.dither.harmonics.shape[1]


def test_schedules_of_one_batch_are_scored_on_their_own_nodes():
    found, counts = es.seek("burgers", {"Theta_star": [0.5, 2], "horizon": 1}).plan, []
    for _, dither in as_planned(found):
        counts.append(dither.harmonics.shape[1])
        assert dither.distance(burgers_table(*dither.span[0], counts[-1]), np.array([0.2]))[0] < 1e-13
    assert counts == [9, 17]


def test_the_range_grows_with_the_loop_and_changes_nothing_else():
    given = {"Theta_star": 1, "input_offset": -0.6}
    grown, wide = es.seek("burgers", given), es.seek("burgers", given, dither=burgers_table(-0.5, 2.5))
    assert grown.verdicts.ok[0] and grown.plan.dither.span[0, 1] > 1.6 > padded(0, 1, 0.2)[1]
    for name in es.FIGURES:
        assert grown.figures[name] == pytest.approx(wide.figures[name], abs=1e-5), name


def test_a_given_dither_is_really_used_and_never_extrapolated():
    table = burgers_table(-0.25, 1.25)
    loops = es.seek("burgers", {"Theta_star": [1, 2]}, dither=table)
    assert list(loops.verdicts.status) == ["ok", "invalid"]
    assert "leaves the dither's range, -0.25 to 1.25" in loops.verdicts.reason[1]
    cut = es.seek("burgers", {"Theta_star": 1}, dither=replace(table, harmonics=table.harmonics[..., :2]))
    assert cut.figures["sup_vartheta"][0] > 1e-3 > 1e-6 > loops.figures["sup_vartheta"][0]


def test_a_dither_for_one_operating_point_is_refused():
    with pytest.raises(InputError, match="range of operating points"):
        es.seek("burgers", dither=plan("burgers").dither)


@pytest.mark.parametrize("optimum", [0.08, 1.1])
def test_an_invalid_point_that_is_never_visited_does_no_harm(optimum):
    """The usual margin would reach r ≤ a below the first optimum, and supercooling above the second."""
    loops = es.seek("stefan-free", {"Theta_star": optimum})
    assert not plan("stefan-free", {"r": padded(*sorted((0.4, optimum)), 0.05)}).verdicts.ok.all()
    assert loops.verdicts.ok[0] and loops.figures["sup_vartheta"][0] < 1e-4


@pytest.mark.parametrize(
    ("plant", "given", "status", "words"),
    [
        ("stefan-free", {"Theta_0": 0.04}, "invalid", ("Theta_0", "not above a")),
        ("stefan-free", {"Theta_star": 0.05}, "invalid", ("Theta_star", "not above a")),
        ("stefan-free", {"Theta_star": 2}, "invalid", ("Theta_star", "supercools", "lower a")),
        ("stefan-free", {"input_offset": -0.3}, "invalid", ("front reaches zero", "input_offset")),
        ("stefan-free", {"amplitude_error": 6}, "invalid", ("supercools", "lower a")),
        ("stefan-prescribed", {"k_b": 5}, "invalid", ("boundary reaches zero", "k_b")),
        ("stefan-prescribed", {"phase_error": 2}, "not-converged", ("dither",)),
        ("stefan-prescribed", {"horizon": 1e9}, "invalid", ("limit", "horizon")),
        ("cubic-reaction", {"gamma": 1}, "invalid", ("Theta_star", "blows up", "gamma")),
        ("cubic-reaction", {"gamma": -1}, "invalid", ("unstable", "gamma")),
        ("burgers", {"a": 1}, "inaccurate", ("harmonics do not converge", "lower a", "was found at a=")),
    ],
)
def test_what_is_not_physical_gets_a_status_and_a_remedy(plant, given, status, words):
    verdicts = es.seek(plant, given).verdicts
    assert verdicts.status[0] == status, verdicts.reason
    assert all(word in verdicts.reason[0] for word in words), verdicts.reason


def test_a_boundary_that_outgrows_its_dither_is_not_followed():
    plant = Plant("u_t = u_xx", left="u_x = 0", right="u = theta", part=PrescribedBoundary("1 - sin(t)/9"))
    verdicts = es.seek(plant).verdicts
    assert verdicts.status[0] == "invalid" and "leaves the dither's range" in verdicts.reason[0]


def test_a_field_that_the_finest_grid_cannot_resolve_is_not_ok(monkeypatch):
    monkeypatch.setattr("es.field.member._MOST_POINTS", 7)
    loops = es.seek("burgers")
    assert loops.verdicts.status[0] == "inaccurate" and "not resolved" in loops.verdicts.reason[0]
    assert loops.figures["mean_Theta"][0] == pytest.approx(2, abs=0.01)


def test_the_papers_law_diverges_and_the_plain_sine_misses():
    assert es.seek("stefan-prescribed", law="paper").verdicts.status[0] == "diverged"
    assert es.seek("stefan-prescribed", {"k_b": 0}, law="classical").verdicts.status[0] != "ok"
