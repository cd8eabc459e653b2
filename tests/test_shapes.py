"""The check of shape annotations is in force, and notices what it should."""

import numpy as np
import pytest

from bench.repeats import Quartiles, quartiles


def test_a_record_whose_axes_disagree_is_noticed():
    with pytest.raises(AssertionError, match=r"upper is annotated .* of shape \(3,\)"):
        Quartiles(np.zeros(2), np.zeros(2), np.zeros(3))


def test_an_argument_of_another_dtype_is_noticed():
    with pytest.raises(AssertionError, match=r"figure is annotated Float.* but is int64"):
        quartiles(np.zeros(2, int), np.zeros(2, int), 1)
