"""Scoped names, and the refinement driver."""

import numpy as np
import pytest

from solvers import InputError, Parameter
from solvers.refinement import Comparison, refine
from solvers.settings import column_names, complete

LISTED = (
    Parameter("c", 900, "heat capacity", scope="plant"),
    Parameter("k", 1, scope="plant"),
    Parameter("c", np.nan, "corner", scope="law"),
    Parameter("band", lambda values: values["k"] / 2),
)


def test_a_bare_name_serves_where_only_one_scope_has_it():
    values = complete(LISTED, {"k": [2, 4], "law.c": 5}, {"loop.horizon": 1})
    assert {key: column.tolist() for key, column in values.items()} == {
        "plant.c": [900, 900],
        "plant.k": [2, 4],
        "c": [5, 5],
        "band": [1, 2],
    }
    assert complete(LISTED, values, {}).keys() == values.keys()
    assert list(column_names(LISTED, taken=["k"]).values()) == ["plant.c", "plant.k", "law.c", "band"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"c": 1}, r"plant.c \(heat capacity\) or law.c \(corner\)"),
        ({"k": 1, "plant.k": 2}, "set twice"),
        ({"law.k": 1}, "unknown parameter 'law.k'"),
        ({"k": "auto"}, "nothing chooses it"),
    ],
)
def test_a_name_that_is_unclear_is_refused(given, words):
    with pytest.raises(InputError, match=words):
        complete(LISTED, given, {})


def test_each_member_is_refined_as_far_as_it_needs():
    rates = np.array([0.1, 0.4, 1.0])

    def compare(_, members, coarse, fine):
        change = np.abs(fine - coarse) + (rates[members] == 1)
        return Comparison(change, change < 1e-3)

    refined = refine(3, range(30), lambda level, members: rates[members] ** level, compare, patience=3)
    best = np.empty(3)
    for members, results in refined.pieces:
        best[members] = results
    assert refined.level.tolist() == [4, 8, 1]
    assert best == pytest.approx([1e-4, 0.4**8, 1])
    assert refined.error == pytest.approx([9e-4, 0.6 * 0.4**7, 1])
