"""Kernels that only kernels call."""

from typing import NamedTuple

import numpy as np
import pytest

from solvers.runtime.codegen import by_reference, inner, kernel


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


class _Part(NamedTuple):
    is_on: bool
    values: np.ndarray
    shift: complex


class _Whole(NamedTuple):
    count: np.int32
    part: _Part
    out: np.ndarray


@inner
def _shifted(part, i):
    return part.values[i, 1] + part.shift.imag if part.is_on else 0.0


def test_a_record_by_reference_has_its_fields():
    @kernel(cache=False, on_lanes=True)
    def fill(whole):
        whole = by_reference(whole)
        for i in range(whole.count):
            whole.out[i] = _shifted(whole.part, i)

    whole = _Whole(np.int32(2), _Part(True, np.arange(6.0).reshape(3, 2), 7 + 0.5j), np.zeros(3))
    fill(whole)
    assert whole.out.tolist() == [1.5, 3.5, 0]


def test_python_cannot_call_an_inner_kernel():
    with pytest.raises(TypeError, match="only a kernel can call _square"):
        _square(2.0)
