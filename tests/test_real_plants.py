"""The main job on problems as their owners state them, with nothing set."""

import numpy as np
import pytest

import bench
from solvers import Plant
from tests.reference import REAL, plant_file


@pytest.mark.parametrize("name", [*REAL, "porous"])
def test_the_main_job_is_ok(name, espinn):
    status, (row,), _ = espinn(f"run {plant_file(name)} --json")
    assert (status, row["status"]) == (0, "ok"), row["reason"]
    assert row["dither_error"] < 1e-10
    assert row["sup_vartheta"] < 1e-4 * row["a"]
    assert row["H_hat"] == pytest.approx(-2, rel=1e-3)
    assert row["settling_time"] < row["horizon"] / 4


def test_abs_changes_nothing_where_the_field_is_positive():
    without = Plant(
        "u_t = dx((1 + u)*u_x)", left="u_x = 0", right="u = theta", settings={"Theta_0": 1.5, "Theta_star": 2.5}
    )
    columns = ["omega", "settling_time", "sup_theta", "H_hat"]
    first, second = (bench.seek(plant).rows[columns].to_numpy() for plant in (plant_file("porous"), without))
    np.testing.assert_allclose(first, second, rtol=1e-6)


@pytest.mark.parametrize("name", ["slab", "pipe", "particle"])
def test_the_bounds_follow_the_plants_own_scales(name):
    rows = bench.bounds(plant_file(name)).rows
    assert len(rows) >= 13
    assert (rows["status"] == "ok").all(), rows["reason"].tolist()


@pytest.mark.parametrize(
    ("equation", "left", "right", "search"),
    [
        ("T_t = 1e-5*T_xx - 1e-4*(T - 293) + 1e-3*theta**2", "T_x = 0", "T = 293", (320, 350)),
        ("T_t + theta*T_x = 1e-3*T_xx + 0.01*(400 - T)", "T = 300", "T_x = 0", (350, 370)),
    ],
    ids=["a heater's current", "a flow rate"],
)
def test_an_input_that_has_no_effect_on_a_uniform_state(equation, left, right, search):
    output = "T(1)" if "theta*T_x" in equation else "T(0)"
    rows = bench.seek(
        Plant(equation, left=left, right=right, output=output), Theta_0=search[0], Theta_star=search[1]
    ).rows
    assert rows["status"][0] == "ok", rows["reason"][0]
    assert rows["mean_Theta"][0] == pytest.approx(search[1], abs=1e-3)


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("u_tt = 4*u_xx", "u = theta", "u_t = -5*u_x"),
        ("u_tt + u_t/5 = u_xx", "u_x = 0", "u = theta"),
        ("u_tt = u_xx + 0.3*u_xxt", "u_x = 0", "u = theta"),
        ("w_tt + 2*w_t + dx(dx(where(x < 0.5, 2, 1)*w_xx)) = 0", ["w = theta", "w_x = 0"], ["w_xx = 0", "w_xxx = 0"]),
    ],
    ids=["a mismatched line", "weak drag", "no mean lag", "a stepped beam"],
)
def test_plants_that_ring_are_tuned_to_their_modes(equation, left, right):
    row = bench.seek(Plant(equation, left=left, right=right)).rows.iloc[0]
    assert row["status"] == "ok", row["reason"]
    assert row["sup_vartheta"] < 1e-4 * row["a"]
