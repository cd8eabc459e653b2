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
