"""The stepper on systems, complex fields, high orders and lumped states, against solutions in closed form."""

import numpy as np
import pytest
import sympy as sp

from solvers import Plant
from solvers.forward.curve import Curve
from solvers.forward.mol.stiff import integrate
from solvers.spectral import tables
from solvers.system.discretisation import discretise
from solvers.system.scales import scales

x, t = sp.symbols("x t", real=True)
TIMES = np.linspace(0, 2, 41)
OMEGA = 3.0


def output(plant, inputs, fields=(), states=(), points=16, times=TIMES, tolerance=1e-10):
    """Θ under inputs given by their harmonics, from `fields` in x and t and `states` in t; what is left out is 0."""
    system = plant.system
    grid = discretise(system, points)
    start = np.zeros(grid.size)
    for unknown, exact in [*enumerate(fields), *enumerate(states, len(system.fields))]:
        data = grid.data(unknown) if unknown < len(system.fields) else [(0.0, 0)]
        for in_t, blocks in enumerate((dict(enumerate(grid.blocks)), grid.rates)):
            if unknown in blocks:
                at_start = exact.diff(t, in_t).subs(t, 0)
                start[blocks[unknown]] = [at_start.diff(x, in_x).subs(x, place) for place, in_x in data]
    values = plant.values({"omega": OMEGA, "a": 1.0, "r": 1.0})
    accuracy = tables.accuracy(grid, scales(system, values), 1.0, 1 / OMEGA, tolerance)
    curves = [Curve.periodic(OMEGA, harmonics, times[-1]) for harmonics in inputs]
    return integrate(grid, values, start, curves, times, accuracy, np.array([grid.outputs.start]))[:, 0]


def sampled(expression):
    return sp.lambdify(t, expression)(TIMES)


SINE = sp.sin(3 * t)


def test_a_nonlinear_beam_with_internal_damping():
    u = 1 + SINE * (1 + sp.cos(sp.pi * x) + x**2 * (1 - x) ** 2)
    source = u.diff(t, 2) + u.diff(x, 4) + u.diff(x, 4, t) / 100 + u**3
    plant = Plant(
        f"u_tt + u_xxxx + u_xxxxt/100 + u**3 = {source}",
        left=["u_x = 0", f"u_xxx = {u.diff(x, 3).subs(x, 0)}"],
        right=["u = theta", "u_x = 0"],
    )
    assert output(plant, [[1.0]], [u])[1:] == pytest.approx(sampled(u.subs(x, 0))[1:], abs=1e-8)


def test_a_complex_plane_wave():
    """ψ = e^{i(x + 3t)} solves the cubic Schrödinger equation with this coefficient."""
    plant = Plant("1j*p_t = -p_xx - 4*abs(p)**2*p", left="p_x = 1j*p", right="p = theta")
    turn = np.exp(1j)
    found = output(plant, [[0, turn], [0, -1j * turn]], [sp.cos(x + 3 * t), sp.sin(x + 3 * t)])
    assert found[1:] == pytest.approx(np.cos(3 * TIMES[1:]), abs=1e-8)


def test_a_lumped_state_a_dynamic_condition_and_an_integral():
    u = 2 + SINE * sp.cos(x)
    z = sp.cos(3 * t)
    plant = Plant(
        f"u_t = u_xx + z*u + {u.diff(t) - u.diff(x, 2) - z * u}",
        left=f"u_t = u_x + u**2 + {(u.diff(t) - u**2).subs(x, 0)}",
        right="u = theta",
        odes=f"z_tt = -z*u(p) + {z.diff(t, 2) + z * u.subs(x, sp.Rational(3, 10))}",
        output="integral(u) + z",
        parameters={"p": 0.3},
    )
    found = output(plant, [[2, -1j * np.cos(1)]], [u], [z])
    assert found[1:] == pytest.approx(sampled(2 + SINE * sp.sin(1) + z)[1:], abs=1e-8)


def test_a_jump_into_a_damped_string_passes_the_row_of_index_two():
    """The velocity at the driven end is then an impulse. Each mode gets its share of it through the damping."""
    plant = Plant("u_tt = u_xx + u_xxt/2", left="u_x = 0", right="u = theta")
    k = np.pi * (np.arange(4000) + 0.5)
    fast = -(k**2) / 4 - np.sqrt(k**4 / 16 - k**2 + 0j)
    slow = k**2 / fast
    free = (fast * np.exp(np.outer(TIMES, fast)) - slow * np.exp(np.outer(TIMES, slow))) / (fast - slow)
    exact = 1 - free.real @ (2 * np.sin(k) / k)
    assert output(plant, [[1.0]], points=24)[1:] == pytest.approx(exact[1:], abs=1e-7)


def test_a_jump_into_a_nonlinear_condition():
    """The rod comes to rest where u + u⁵ is the input."""
    plant = Plant("u_t = u_xx", left="u_x = 0", right="u + u**5 = theta")
    assert output(plant, [[34.0]], times=np.array([0.0, 15.0]))[-1] == pytest.approx(2, abs=1e-9)
