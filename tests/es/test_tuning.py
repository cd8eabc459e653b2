"""Settings that are chosen from the plant."""

import numpy as np
import pytest

import bench
import es
from solvers import Plant, plan
from tests.reference import plant_file


def test_the_rules_on_a_rod_and_on_a_delay():
    rod = Plant("u_t = k*u_xx", left="u_x = 0", right="u = theta", parameters={"k": 1e-4})
    chosen = es.seek(rod, {"Theta_0": 300, "Theta_star": 340, "H": -0.01}).values
    omega, lag = chosen["omega"][0], 1 / 2e-4
    T = lag + np.pi / omega
    assert abs(np.cosh(np.sqrt(1j * omega / 1e-4))) == pytest.approx(3, rel=1e-3)
    expected = {"a": 2, "band": 1, "c": omega, "K": 100 / T, "horizon": 60 * T + 160 / omega, "omega_h": omega / 4}
    assert {name: chosen[name][0] for name in expected} == pytest.approx(expected)
    assert es.seek(plant_file("pipe")).values["omega"] == pytest.approx(4 / 1500)


def test_a_built_in_plant_keeps_the_papers_settings_unless_asked():
    rows = bench.seek("transport", D=300, omega="auto", K="auto", c="auto", horizon="auto").rows
    assert rows.loc[0, ["status", "omega", "a"]].tolist() == ["ok", pytest.approx(4 / 300), 0.2]
    assert bench.seek("transport").rows.loc[0, ["omega", "a", "K", "c", "horizon"]].tolist() == [10, 0.2, 0.2, 10, 120]


def test_each_member_gets_its_own_choice_and_a_bad_one_spares_the_others():
    rows = bench.seek(plant_file("pipe"), L=[12, -1, 1200], v=[0.8, -0.8]).rows
    assert rows["status"].tolist() == ["ok", "invalid", "invalid", "invalid", "ok", "invalid"]
    assert rows["omega"][[0, 4]].tolist() == pytest.approx([4 / 15, 4 / 1500])
    assert "wrong end" in rows["reason"][1]


def test_a_loop_at_its_defaults_can_use_the_dither_at_its_defaults():
    assert es.seek(plant_file("tissue"), dither=plan(plant_file("tissue")).dither).figures["sup_vartheta"] < 1e-9


def test_a_stored_dither_sets_omega_and_a(tmp_path):
    saved = bench.dither(plant_file("rod"), method="numerical", omega=5e-4, a=4, out=tmp_path).folder
    rows = bench.seek(plant_file("rod"), dither=saved / "dither.npz").rows
    assert rows.loc[0, ["status", "omega", "a"]].tolist() == ["ok", 5e-4, 4]
    assert rows["sup_vartheta"][0] < 1e-8


@pytest.mark.parametrize(
    "objective", [lambda Theta: 1e6 * np.exp(-(((Theta - 620) / 90) ** 2)), lambda x: -abs(x - 620)]
)
def test_the_gain_follows_a_users_map(objective):
    rows = bench.seek(plant_file("rod"), objective=objective).rows
    assert rows.loc[0, ["status", "a"]].tolist() == ["ok", pytest.approx(70 / 20, rel=1e-3)]


def test_the_catalogue_shows_the_response_and_the_choices(espinn):
    _, rows, _ = espinn(f"plants {plant_file('midpoint')} --json")
    shown = {row["name"]: row for row in rows if row["for"] != "solve"}
    found = [shown[name]["default"] for name in ("gain", "lag", "pole", "a", "band")]
    assert found == pytest.approx([1 / 2, 1 / 8, -(np.pi**2), 1, 0.5])
    assert shown["omega"]["chosen"] and not shown["Theta_0"]["chosen"]
