"""`espinn bounds`: the slopes that it finds, and what must make it fail."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import linregress

import solvers
from bench.theorem import bounds
from bench.theorem.check import Check, fit, judge
from bench.theorem.fields import field_norms
from solvers import InputError, Plant


def by_check(found):
    return found.rows.set_index(found.rows["check"].astype(str))


def test_the_command_on_diffusion(espinn, tmp_path):
    status, printed, _ = espinn("bounds diffusion --json")
    assert status == 0
    rows = {row["check"]: row for row in printed}
    slopes = {"Theta-vs-a": 1, "y-vs-a": 2, "theta-vs-omega": 1, "cubic-bias-vs-a": 2.001, "decay-vs-K": 1.002}
    slopes |= {"U-vs-omega": -0.989, "u_x-vs-omega": -0.737, "Theta-vs-omega": 0}
    assert {name: rows[name]["slope"] for name in slopes} == pytest.approx(slopes, abs=2e-3)
    assert [name for name, row in rows.items() if row["verdict"] == "violated"] == ["u_x-vs-omega"]
    assert rows["vartheta-vanishes"]["slope"] is None
    assert rows["vartheta-vanishes"]["value"] < 1e-10
    assert {path.name for path in tmp_path.glob("runs/*/*")} >= {"rows.csv", "points.csv", "bounds-diffusion.png"}
    assert next(tmp_path.glob("runs/*/bounds-diffusion.pdf")).read_bytes().startswith(b"%PDF")


def test_the_ripple_behind_a_delay():
    found = bounds("transport")
    slopes = by_check(found)["slope"]
    assert found.passed
    assert slopes["vartheta-vs-omega"] == pytest.approx(-1.982, abs=2e-3)
    assert slopes["vartheta-vs-omega-with-c"] == pytest.approx(-0.984, abs=0.01)
    assert slopes["vartheta-vs-a"] == pytest.approx(-1.074, abs=5e-3)


@pytest.mark.parametrize(
    ("fault", "ripple", "hessian", "bias_slope"),
    [({"amplitude_error": 0.05}, 0.010, -2.205, 1.18), ({"phase_error": 0.1}, 0.020, -1.910, 1.09)],
)
def test_a_wrong_dither_fails(fault, ripple, hessian, bias_slope):
    found = bounds("diffusion", **fault)
    rows = by_check(found)
    assert not found.passed
    assert list(rows["value"][:2]) == pytest.approx([ripple, hessian], abs=5e-4)
    assert rows.loc["cubic-bias-vs-a", "slope"] == pytest.approx(bias_slope, abs=0.01)
    assert rows.loc["Theta-vs-a", "status"] == "ok"


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (1.05, 1), (np.exp(0.1j), 1)])
def test_a_dither_from_a_file(factor, status, espinn):
    true = solvers.plan("diffusion").dither
    solvers.save_dither("dither.npz", replace(true, harmonics=true.harmonics * factor))
    code, out, err = espinn("bounds diffusion --dither dither.npz")
    assert code == status
    assert "cubic-bias-vs-a" in out
    assert "U-vs-omega" in err


def test_a_plant_with_a_flux_input_meets_the_bound_on_its_slope():
    plant = Plant("u_t = (1 + x)*u_xx - u", left="u_x = 0", right="u_x = theta")
    found = bounds(plant, H=1.5, Theta_star=-1, y_star=-3)
    assert found.passed, found
    assert by_check(found).loc["u_x-vs-omega", "verdict"] == "holds with room"
    assert by_check(found).loc["theta-vs-omega", "claimed"] == pytest.approx(2 * np.sqrt(2) - 2)


def test_no_slope_is_fitted_to_what_has_not_settled():
    rows = by_check(bounds("diffusion", horizon=3))
    assert rows.loc["vartheta-vanishes", "status"] == "not-converged"
    rows = by_check(bounds("diffusion", phase_error=3))
    assert rows["slope"].isna().all()
    assert rows["reason"].str.contains("unstable").all()


def test_a_list_replaces_the_sweep():
    points = bounds("diffusion", a="0.02:0.32:5:log").points
    assert list(points.loc[points["check"] == "y-vs-a", "y"]) == pytest.approx(np.geomspace(0.02, 0.32, 5) ** 2)


def test_no_slope_is_fitted_to_round_off():
    x, check = np.array([1.0, 2, 4]), Check("c", "", "sup_vartheta", "a", 1, 0.1, 1)
    assert judge(check, x, 1e-6 * x, 1e-13, None).status == "ok"
    row = judge(check, x, 1e-15 * x, 1e-13, None)
    assert (row.status, row.verdict, np.isnan(row.slope)) == ("inaccurate", "undecided", True)


def test_the_interval_is_that_of_a_regression():
    x = np.geomspace(1, 30, 6)
    y = x**-0.7 * np.exp(np.random.default_rng(0).normal(0, 0.05, 6))
    line = linregress(np.log(x), np.log(y))
    assert fit("omega", x, y) == pytest.approx((line.slope, 2.7764451 * line.stderr))


def test_field_norms_against_the_closed_form():
    plant, omega = solvers.load_plant("diffusion"), 300.0
    found = field_norms(plant, plant.values({"omega": omega, "D": 1.5}), np.array([[0, 0, 2j]]))
    x, root = np.linspace(0, 1.5, 20001)[:, None], np.sqrt(2j * omega)
    turn = 2j * np.exp(1j * np.linspace(0, np.pi, 400)) / np.cosh(1.5 * root)
    for name, shape in (("norm_u", np.cosh(root * x)), ("norm_u_x", root * np.sinh(root * x))):
        exact = np.sqrt(np.trapezoid((shape * turn).real ** 2, x[:, 0], axis=0).max())
        assert found[name][0] == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize(
    ("plant", "settings", "message"),
    [
        ("diffusion", {"omga": 3}, "did you mean 'omega'"),
        ("diffusion", {"D": "1,2,3"}, "only omega, a and K"),
        ("diffusion", {"a": "0.1,0.2"}, "3 to 64"),
        ("diffusion", {"a": "-1,1,2"}, "positive"),
        ("diffusion", {"noise": 0.1}, "no periodic orbit"),
        ("rad", {"lam": 5}, "unstable in open loop"),
        ("uniform-delay", {"omega": 2 * np.pi}, "no dither exists"),
    ],
)
def test_bad_input_is_refused(plant, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        bounds(plant, out=tmp_path, **settings)
    assert not list(tmp_path.iterdir())
