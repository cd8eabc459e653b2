"""Formulas on lanes against SymPy's own values."""

import numpy as np
import pytest
import sympy

from solvers.plant.notation import FUNCTIONS, symbol
from solvers.runtime.codegen import kernel
from solvers.runtime.symbolic import sp
from solvers.runtime.vectors import WIDTH, call, zero_rows
from solvers.spectral.routines import routine

u, v, p = map(symbol, "uvp")
FORMULAS = [
    *(FUNCTIONS[name](u * v) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh")),
    sp.Abs(u - v) + sp.sign(u - v) + sp.Heaviside(v - u),
    sp.Max(u, v, 0.5) - sp.Min(u, 0.7),
    sp.Piecewise((u, (u < v) & (v > 0.5)), (2, (u >= 0.9) | (v <= 0.2)), (p, True)),
    p / u**3 + u**v + 2**u + v ** sp.Rational(2, 3) + sp.atan2(u, v),
    sp.sqrt(2) * sp.pi * u + sp.E * sp.sin(1) * v,
    sp.Integer(3),
]


@kernel(cache=False)
def run(address, inputs, outputs, numbers, count):
    call(address, inputs, outputs, numbers, count)


def test_every_function_of_the_notation_runs_on_lanes():
    points = 3
    inputs = zero_rows(1 + points)
    inputs[:] = np.random.default_rng(0).uniform(0.1, 1, inputs.shape)
    outputs = zero_rows(len(FORMULAS) * points)
    run(routine([u], [p], FORMULAS, [v]), inputs, outputs, np.array([1.7]), points)
    for formula, found in zip(FORMULAS, outputs.reshape(-1, points, WIDTH), strict=True):
        exact = np.vectorize(sympy.lambdify(sympy.Tuple(u, v, p), sympy.sympify(formula), "mpmath"), "d")(
            inputs[0], inputs[1:], 1.7
        )
        assert found == pytest.approx(exact, rel=1e-14), formula
