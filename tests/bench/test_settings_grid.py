"""What users type after --set."""

import numpy as np
import pandas as pd
import pytest

from bench.settings import grid, parse_assignments, parse_values
from solvers import InputError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10", [10]),
        (" 5, 10 ,2e1", [5, 10, 20]),
        ("−2", [-2]),
        ("0.1:0.5:5", [0.1, 0.2, 0.3, 0.4, 0.5]),
        ("-0.3:0.3:3", [-0.3, 0, 0.3]),
        ("16:256:5:log", [16, 32, 64, 128, 256]),
        ("1e-5:1e-2:4:log", [1e-5, 1e-4, 1e-3, 1e-2]),
        ("0:0:1", [0]),
        ("0,0.3", [0, 0.3]),
        ("10,100,400", [10, 100, 400]),
        (range(3), [0, 1, 2]),
    ],
)
def test_values(text, expected):
    assert parse_values("p", text).tolist() == expected


def test_ranges_keep_their_ends_and_spacing():
    for low, high in np.random.default_rng(2).lognormal(0, 5, (50, 2)).tolist():
        assert parse_values("p", f"{low}:{high}:7") == pytest.approx(np.linspace(low, high, 7), rel=1e-14)
        assert parse_values("p", f"{low}:{high}:7:log") == pytest.approx(np.geomspace(low, high, 7), rel=1e-14)


@pytest.mark.parametrize(
    "text",
    ["", "ten", "1,,2", "nan", "1,inf", "1:2", "1:2:0", "1:2:1", "1:2:2.5", "1:2:3:lin", "0:1:3:log", "1:nan:3", []],
)
def test_malformed_values_are_refused(text):
    with pytest.raises(InputError, match="omega"):
        parse_values("omega", text)


@pytest.mark.parametrize("assignment", ["K=0,5", "omega=1,000", "noise=0,05", "H=-0,5", "a=0,1:0,5:3"])
def test_a_comma_inside_a_number_is_named(assignment, espinn):
    status, _, error = espinn(f"seek diffusion --set {assignment}")
    assert status == 2 and "comma" in error


def test_a_list_may_start_with_zero(espinn):
    _, rows, _ = espinn("seek diffusion --set seed=0,1 --set input_offset=0,1 --json")
    assert [(row["seed"], row["input_offset"]) for row in rows] == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_a_log_range_of_tiny_numbers():
    assert parse_values("p", "1e-200:1e-180:3:log") == pytest.approx([1e-200, 1e-190, 1e-180], rel=1e-12, abs=0)


@pytest.mark.parametrize("assignments", [["omega"], ["=1"], ["a=1", "a=2"]])
def test_malformed_assignments_are_refused(assignments):
    with pytest.raises(InputError):
        parse_assignments(assignments)


def test_lists_are_crossed_and_cases_stay_paired():
    found = grid({"K": "1,2", "c": 5}, pd.DataFrame({"omega": [5, 6], "a": [0.1, 0.2]}))
    assert {name: column.tolist() for name, column in found.items()} == {
        "omega": [5, 5, 6, 6],
        "a": [0.1, 0.1, 0.2, 0.2],
        "K": [1, 2, 1, 2],
        "c": [5],
    }


@pytest.mark.parametrize("settings", [{"a": "0:1:1e12"}, dict.fromkeys("pqrs", "0:1:1000")])
def test_a_grid_too_large_points_to_sweeps(settings):
    with pytest.raises(InputError, match="espinn sweep"):
        grid(settings)
