"""`solvers.runtime.tracing`, with complex numbers, and with exp, sin and cos that stay in the vector registers.

The C library's take one lane at a time, and cost as much as all the rest of a stage.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from solvers.runtime import tracing
from solvers.runtime.tracing import Operand, Traced, choose
from solvers.runtime.vectors import INDEX, VECTOR, WIDTH

_LN2_HIGH = 0.693145751953125
_LN2_LOW = 1.4286068203094173e-06
"""ln 2 in two parts. The first is so short that its multiples are exact."""

_ROUNDING = 1.5 * 2**52 + 1023
"""Adding this rounds a number to a whole n, and leaves the biased exponent of 2ⁿ in the last bits."""

_LARGEST = 708.0

_PI_HIGH = 3.141592502593994
_PI_LOW = 1.5099579909783765e-07
"""π likewise."""


@dataclass(frozen=True, eq=False)
class Complex:
    """A complex number in each lane. In a product or a sum with real lanes, it must stand first."""

    real: Operand
    imag: Operand

    def __add__(self, other: Complex | Operand) -> Complex:
        if isinstance(other, Complex):
            return Complex(self.real + other.real, self.imag + other.imag)
        return Complex(self.real + other, self.imag)

    def __sub__(self, other: Complex | Operand) -> Complex:
        return self + other * -1.0

    def __mul__(self, other: Complex | Operand) -> Complex:
        if isinstance(other, Complex):
            real = self.real * other.real - self.imag * other.imag
            return Complex(real, self.real * other.imag + self.imag * other.real)
        return Complex(self.real * other, self.imag * other)

    def __truediv__(self, other: Complex) -> Complex:
        return self * Complex(other.real, -other.imag) * (1.0 / (other.real**2 + other.imag**2))

    def __abs__(self) -> Operand:
        return tracing.sqrt(self.real**2 + self.imag**2)

    __radd__ = __add__
    __rmul__ = __mul__


def where(condition: Traced | bool, first: Any, second: Any) -> Any:
    """`numpy.where`, on two real numbers or two complex ones."""
    if isinstance(first, Complex):
        return Complex(choose(condition, first.real, second.real), choose(condition, first.imag, second.imag))
    return choose(condition, first, second)


def exp(x: Complex | Operand) -> Complex | Operand:
    if isinstance(x, Complex):
        return Complex(cos(x.imag), sin(x.imag)) * _real_exp(x.real)
    return _real_exp(x)


def _real_exp(x: Operand) -> Operand:
    """2ⁿ times the Taylor series of what is left, to round-off. Past exp(±708) it is infinite or zero."""
    if not isinstance(x, Traced):
        return tracing.exp(x)
    shifted = x * math.log2(math.e) + _ROUNDING
    n = shifted - _ROUNDING
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    series: Operand = 1 / math.factorial(13)
    for k in range(12, -1, -1):
        series = series * rest + 1 / math.factorial(k)
    builder = x.builder
    integers = ir.VectorType(INDEX, WIDTH)
    bits = builder.shl(builder.bitcast(shifted.value, integers), integers([52] * WIDTH))
    power = Traced(builder, builder.bitcast(bits, VECTOR))
    return choose(x > _LARGEST, math.inf, choose(x < -_LARGEST, 0.0, series * power))


def sin(x: Operand) -> Operand:
    return _sine(x, 0.0) if isinstance(x, Traced) else tracing.sin(x)


def cos(x: Operand) -> Operand:
    return _sine(x, 0.5) if isinstance(x, Traced) else tracing.cos(x)


def _sine(x: Traced, lead: float) -> Operand:
    """sin(x + lead·π): ± the Taylor series of what is left past the nearest multiple of π, to the round-off of x."""
    n = _nearest_whole(x * (1 / math.pi) + lead)
    rest = x - (n - lead) * _PI_HIGH - (n - lead) * _PI_LOW
    series: Operand = 1 / math.factorial(21)
    for k in range(19, 0, -2):
        series = 1 / math.factorial(k) - series * (rest * rest)
    is_odd = (n - 2 * _nearest_whole(n * 0.5)) ** 2
    return (1 - 2 * is_odd) * rest * series


def _nearest_whole(x: Operand) -> Operand:
    shift = 1.5 * 2**52
    return (x + shift) - shift


def chebyshev_basis(x: Any, speed: Any, terms: int) -> tuple[list[Any], list[Any]]:
    """The Chebyshev polynomials at x, and their rates while x moves at `speed`. Tₖ′ is k times Uₖ₋₁."""
    first_kind = [1.0, x]
    second_kind = [0.0, speed]
    for _ in range(2, terms):
        first_kind.append((x + x) * first_kind[-1] - first_kind[-2])
        second_kind.append((x + x) * second_kind[-1] - second_kind[-2])
    return first_kind, [float(k) * value for k, value in enumerate(second_kind)]


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(tracing, name)
