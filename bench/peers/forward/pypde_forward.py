"""py-pde on a forward problem. Its own solvers restart at every output time, so its compiled right-hand side goes
straight to banded LSODA, which is many times faster."""

from __future__ import annotations

import numpy as np
import pde
from scipy.integrate import odeint

from bench.peers.forward.lines import scalar_form
from bench.peers.tuning import Run
from solvers import Array
from solvers.forward.problem import Problem
from solvers.plant.notation import t, u_x, u_xx
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp


def banded_pypde(problem: Problem, cells: int) -> Run:
    """Second-order differences on `cells` cells, for a plant that `is_heat_like`."""
    plant = problem.plant
    signal = problem.signal
    derivatives = {u_x: sp.Symbol("d_dx(u)"), u_xx: sp.Symbol("laplace(u)")}
    numbers = dict(zip(plant.system.symbols, map(sp.Float, problem.p), strict=True))
    equation = scalar_form(plant).rate.xreplace(derivatives | numbers)
    waves = enumerate(signal.table[0, :, 0].tolist())
    theta = sum(abs(c) * sp.cos(k * signal.omega * t + float(np.angle(c))) for k, c in waves)
    grid = pde.CartesianGrid([(0, problem.length)], cells)
    state = pde.ScalarField(grid, problem.start.values[0].at(grid.axes_coords[0] / problem.length))
    with compiling():
        conditions = {"x-": {"derivative": 0}, "x+": {"value_expression": str(theta)}}
        rate = pde.PDE({"u": str(equation)}, bc=conditions).make_pde_rhs(state, backend="numba")

    def run(tolerance: float) -> Array:
        y = odeint(rate, state.data, problem.times, ml=1, mu=1, rtol=tolerance, atol=tolerance, mxstep=5000)
        return (9 * y[:, 0] - y[:, 1]) / 8  # type: ignore[no-any-return]

    return run
