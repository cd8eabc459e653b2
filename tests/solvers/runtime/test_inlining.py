"""Kernels that only kernels call."""

import numpy as np
import pytest

from solvers.runtime.codegen import inner, kernel


@inner
def _square(x):
    return x * x


@inner
def _sum_of_squares(values):
    total = 0
    for value in values:
        total += _square(value)
    return total


def test_nested_inner_kernels_serve_each_type():
    outer = kernel(lambda values: _sum_of_squares(values), cache=False)
    assert outer(np.arange(4)) == 14
    assert outer(np.array([0.5, 1.5])) == 2.5


def test_python_cannot_call_an_inner_kernel():
    with pytest.raises(TypeError, match="only a kernel can call _square"):
        _square(2.0)
