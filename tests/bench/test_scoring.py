"""The judge of dithers, and what the `dither` task reports and saves."""

import json

import numpy as np
import pandas as pd
import pytest

import bench
import solvers
from bench.cli import printing
from bench.scoring import score
from solvers import Dither, Plan, Plant, Verdicts
from tests.reference import GENERAL, plant_file


def claimed(values, first_harmonic):
    """A plan that calls itself ok."""
    return Plan(Dither(values["omega"], np.array([[[0, first_harmonic]]])), np.zeros(1), Verdicts.passing(1))


def test_ground_truth_that_fails_confirms_nothing():
    plant = Plant("u_t = u_xx - 1e6/cosh((x - 0.37)/1e-6)**2*u", left="u_x = 0", right="u = theta")
    values = {**plant.values({"omega": 10, "a": 0.2}), "tolerance": np.array([1e-2])}
    found = claimed(values, -0.2j * np.cosh(np.sqrt(10j)))
    assert np.isnan(score(plant, values, found, "marching")[0][0])
    assert found.verdicts.status[0] == "inaccurate" and "ground truth fails" in found.verdicts.reason[0]


def test_a_zero_dither_is_wrong_however_small_the_unit_of_the_input():
    plant = Plant("u_t = k*u_xx", left="u_x = 0", right="k*u_x = theta", parameters={"D": 5e-6, "k": 1e-14})
    values = {**plant.values({"omega": 0.005, "a": 100}), "tolerance": np.array([1e-2])}
    found = claimed(values, 0j)
    assert score(plant, values, found, "adam")[0][0] == pytest.approx(1)
    assert found.verdicts.status[0] == "inaccurate"


def test_a_complex_input_from_the_rows_to_the_files(tmp_path, capsys):
    case = GENERAL["schrodinger"]
    result = bench.dither(plant_file("schrodinger"), method="numerical", at=case["t"], r=case["r"], out=tmp_path)
    printing.print_json(result.rows)
    assert json.loads(capsys.readouterr().out)[0]["S"] == pytest.approx(np.array(case["S"]))
    printing.show(result.rows, False, ())
    assert "[5.72210304867, -1.28331221437]," in capsys.readouterr().out

    expected = np.array(case["S"]) @ [1, 1j]
    assert solvers.load_dither(result.folder / "dither.npz")(case["t"])[0] == pytest.approx(expected)
    assert pd.read_csv(result.folder / "dither.csv")[["S_re", "S_im"]][::32].to_numpy() @ [1, 1j] == pytest.approx(
        expected
    )
