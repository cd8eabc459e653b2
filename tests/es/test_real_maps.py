"""Maps as users have them: narrow, tabulated, noisy, with several peaks and far from zero."""

import math
import pickle
from functools import cache, partial

import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar

import bench
import es
from solvers import InputError, Plant


def laser(Theta):
    return 1 / (1 + ((Theta - 1550) / 0.2) ** 2) + 0.2 / (1 + ((Theta - 1560) / 30) ** 2)


def two_peaks(Theta):
    return math.exp(-((Theta - 0.5) ** 2) / 0.3) + 5 * math.exp(-((Theta - 4) ** 2))


def pressure(Theta):
    return 5 - ((Theta - 2e6) / 1e6) ** 2


def panel(count, noise=0.0):
    """A solar panel's power against its voltage, with the maximum at 32.4."""
    volts = np.linspace(0, 40, count)
    return volts, 8.2 * volts * (1 - np.exp((volts - 40) / 3.1)) + np.random.default_rng(0).normal(0, noise, count)


def row_of(plant, objective, **settings):
    return bench.seek(plant, objective=objective, **settings).rows.iloc[0]


def test_a_narrow_peak_far_from_zero():
    row = row_of("diffusion", laser, a=0.02, Theta_0=1549.9, K=0.01)
    top = 1550 + minimize_scalar(lambda e: -laser(1550 + e), (-0.01, 0.01), tol=1e-12).x
    assert (row["status"], row["reason"]) == ("ok", "")
    assert row["Theta_star"] == pytest.approx(top, abs=1e-7) and row["Theta_best"] == row["Theta_star"]
    assert row["H"] == pytest.approx(-2 / 0.2**2, rel=1e-4)


def test_a_wide_peak_far_from_zero():
    row = row_of("diffusion", pressure, a=1e5, Theta_0=1e6, K=2e11)
    assert row["status"] == "ok"
    assert row[["Theta_star", "y_star", "H"]].tolist() == pytest.approx([2e6, 5, -2e-12], rel=1e-10, abs=0)


def test_a_table_is_judged_as_the_dither_averages_it():
    volts, power = panel(41)
    sine = np.sin(np.linspace(0, 2 * np.pi, 100_000, endpoint=False))
    rest = brentq(lambda Theta: np.interp(Theta + sine, volts, power) @ sine, 30, 34)
    for objective in ((volts, power), lambda Theta: np.interp(Theta, volts, power)):
        row = row_of("transport", objective, Theta_0=20, a=1, K=0.05)
        assert (row["status"], row["reason"]) == ("ok", "")
        assert row[["Theta_star", "mean_Theta"]].tolist() == pytest.approx([rest, rest], abs=2e-3)
        assert row["H"] == pytest.approx(row["H_hat"], rel=1e-2)


def test_the_error_on_a_rough_table_is_not_underestimated():
    """The loop lingers on its bumps, so a small error there shifts all that follows."""
    places = np.linspace(-1, 4, 60)
    table = (places, -((places - 2) ** 2) + 0.05 * np.sin(40 * places))
    rows = bench.seek("transport", objective=table, a="auto", steps_per_period=[64, 1024]).rows
    assert np.ptp(rows["settling_time"]) > 2
    assert rows["status"][0] == "inaccurate"
    assert rows["transient_error"][0] > 0.01


def test_a_local_peak_is_named_with_the_higher_one(espinn, tmp_path):
    rows = bench.seek("diffusion", objective=two_peaks, a=0.1, Theta_0=[0, 3.5], K=0.05).rows
    assert rows["status"].tolist() == ["ok", "ok"]
    assert rows["Theta_star"].tolist() == pytest.approx([0.5, 4], abs=1e-3)
    assert rows[["Theta_best", "y_best"]].to_numpy() == pytest.approx(np.array([[4, 5], [4, 5]]))
    assert "local: the map is higher at Theta=4 " in rows["reason"][0] and rows["reason"][1] == ""

    np.savetxt(tmp_path / "panel.csv", np.transpose(panel(401, 0.7)), delimiter=",", header="U (mV),P", comments="")
    command = f"seek transport --objective {tmp_path / 'panel.csv'} --set Theta_0=10 --set K=0.01"
    _, (row,), _ = espinn(f"{command} --set a=0.05 --json")
    assert row["Theta_star"] < 20 and row["Theta_best"] == pytest.approx(32.4, abs=0.7)
    assert "peak is local" in espinn(f"{command} --set a=0.05")[1]
    assert "peak is local" in espinn(f"{command} --set a=0.05,0.04")[1]


def test_noise_that_the_dither_averages_out_is_no_higher_peak():
    rows = bench.seek("transport", objective=panel(401, 0.7), Theta_0=20, a=[1.5, 2, 3], K=0.05).rows
    assert set(rows["status"]) == {"ok"} and set(rows["reason"]) == {""}


def test_equal_peaks_are_not_local_but_a_table_may_rise_to_its_end():
    assert row_of("transport", math.sin, Theta_0=1)["reason"] == ""
    places = np.linspace(-2, 3, 101)
    row = row_of("transport", (places, places**3 / 3 - places), Theta_0=-0.5, maximise=1)
    assert row["Theta_star"] == pytest.approx(-1, abs=0.01) and row["Theta_best"] == 3


def test_a_noisy_valley_is_descended():
    places = np.linspace(-5, 5, 301)
    dip = np.random.default_rng(1).normal(1, 0.01, 301) - np.exp(-(places**2))
    row = row_of("transport", (places, dip), Theta_0=0.8, a=0.4)
    assert (row["status"], row["maximise"]) == ("ok", 0) and abs(row["mean_Theta"]) < 0.05


def test_each_member_is_judged_as_if_alone():
    amplitudes, table = np.geomspace(0.3, 3, 7), panel(401, 0.7)
    given = {"Theta_0": 30, "K": 0.05, "horizon": 20}
    together = es.seek("transport", {**given, "a": amplitudes}, objective=table).figures
    alone = es.seek("transport", {**given, "a": amplitudes[3]}, objective=table).figures
    for name in ("Theta_star", "H", "Theta_best"):
        assert together[name][3] == pytest.approx(alone[name][0], rel=1e-9)


def test_a_table_may_come_in_any_order_and_with_other_columns(tmp_path):
    (tmp_path / "map.csv").write_text("t;y;Theta\n0;1;3\n1;4,5;2\n2;5,5;2\n3;2;0\n")
    objective = pickle.loads(pickle.dumps(es.load_objective(tmp_path / "map.csv")))
    assert objective.at({}, np.array([-9, 0, 1, 2, 2.5, 9])).tolist() == [2, 2, 3.5, 5, 3, 1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (([0, 1, 2], [1, 2, 3]), "no maximum or minimum between its ends"),
        (([0, 1, 2], [1, 2]), "a value for each"),
        (([0, 1, 2], [1, np.nan, 0]), "entry 1: there is a gap"),
        (np.ones((5, 2)), "pair of arrays"),
        (([1, 2, 3], [1, 2, 1]), "Theta_0=0 is outside the objective's table; start between 1 and 3"),
    ],
)
def test_a_mistake_in_a_table_is_named(table, message):
    with pytest.raises(InputError, match=message):
        bench.seek("transport", objective=table)


def test_a_sweep_reads_a_table_and_notices_a_change(tmp_path):
    spec = 'task = "seek"\nplant = "transport"\nobjective = "map.csv"\n[grid]\nK = [0.2, 0.3]\n'
    (tmp_path / "s.toml").write_text(spec)
    places = np.linspace(-1, 4, 51)
    for peak in (1.0, 2.0):
        np.savetxt(tmp_path / "map.csv", np.column_stack([places, -((places - peak) ** 2)]), delimiter=",")
        rows = bench.sweep(tmp_path / "s.toml", out=tmp_path / "out", workers=1).rows()
        assert rows["mean_Theta"].tolist() == pytest.approx([peak, peak], abs=1e-3)


PIPE = Plant("u_t + u_x = 0", left="u = theta", output="u(D)")
SEARCHES = {
    "laser": (laser, 1549.9, 1550),
    "laser from its top": (lambda Theta: 1 / (1 + ((Theta - 1550) / 0.2) ** 2), 1550, 1550),
    "two peaks": (two_peaks, 0, 0.5),
    "pressure": (pressure, 0, 2e6),
    "corner": (lambda Theta: -abs(Theta - 620), 550, 620),
    "table": (panel(41), 20, 32.4),
    "noisy table": (panel(401, 0.7), 10, 32.4),
    "noisy table from near its top": (panel(401, 0.7), 31, 32.4),
}


@cache
def tuned_in(name, of_Theta, of_y):
    """The figures of a loop whose settings are all open, in other units and converted back."""
    given, start, _ = SEARCHES[name]
    if callable(given):
        # An object that Numba leaves to Python, which saves compiling the map for each unit.
        objective = partial(lambda Theta: of_y * given(Theta / of_Theta))
    else:
        objective = (of_Theta * given[0], of_y * given[1])
    row = row_of(PIPE, objective, Theta_0=of_Theta * start)
    assert row["status"] == "ok", row["reason"]
    units = dict.fromkeys(("a", "mean_Theta", "Theta_star", "Theta_best"), of_Theta)
    units |= {"y_star": of_y, "H": of_y / of_Theta**2, "K": of_Theta**2 / of_y, "horizon": 1}
    return {figure: row[figure] / unit for figure, unit in units.items()}


@pytest.mark.parametrize("name", SEARCHES)
def test_open_settings_suit_the_map_in_any_units(name):
    natural = tuned_in(name, 1.0, 1.0)
    assert natural["mean_Theta"] == pytest.approx(SEARCHES[name][2], abs=0.5 if "table" in name else 1e-3)
    for units in 10 ** np.random.default_rng(list(SEARCHES).index(name)).uniform(-20, 20, (2, 2)):
        found = tuned_in(name, *units)
        assert found.pop("y_star") == pytest.approx(natural["y_star"], abs=1e-6 * abs(natural["H"]) * natural["a"] ** 2)
        # The width of a peak is known only to the spacing of the survey.
        close = 2e-2 if name == "laser from its top" else 1e-5
        assert found == pytest.approx({figure: natural[figure] for figure in found}, rel=close, abs=0)
