"""Each scheme converges at its declared order, against closed forms and manufactured solutions."""

import math

import numpy as np
import pytest
import sympy
from scipy.special import erf

from solvers import BoundaryDamper, PrescribedBoundary, load_plant, solve
from solvers.forward.families import scheme_for
from solvers.forward.fd import assembly, implicit
from solvers.forward.fd.grid import Sparse
from solvers.forward.fd.stencils import Mesh
from solvers.forward.interval import problem_of
from solvers.forward.request import Request
from solvers.forward.scheme import Level
from solvers.plant.notation import parse, t, theta, u, u_x, u_xx, x
from solvers.runtime.symbolic import sp
from tests.reference import SCALAR, paper_plant, plant_file

TIMES = np.linspace(0, 1.5, 31)


def function_of(variables, expression):
    """By SymPy's own printer, and not by ours."""
    return sympy.lambdify(sympy.sympify(variables), sympy.sympify(expression))


def assert_orders(plant, exact, given=None, cells=24, tolerance=1e-9, **inputs):
    """fd at two resolutions, with the step in proportion; and mol, whose error falls faster than any power."""
    request = Request.of(plant, times=TIMES, **inputs)
    problem = problem_of(request, {"tolerance": tolerance, **(given or {})})

    def error(scheme, resolution, step):
        return np.abs(scheme.run(problem, Level(0, resolution, step))[:, 0] - exact)[1:].max()

    for order in (2, 4):
        scheme = scheme_for(plant, "fd", order)
        # Explicit steps are half a cell long, and divide the time between outputs.
        step = problem.length / cells / 2 if scheme.largest_step else 0.1 / cells
        errors = [error(scheme, k * cells, step / k) for k in (1, 2)]
        assert math.log2(errors[0] / errors[1]) == pytest.approx(scheme.order, abs=0.25), errors
    found = solve(plant, {"tolerance": tolerance, **(given or {})}, times=TIMES, **inputs)
    assert found.verdicts.ok[0], found.verdicts.reason
    assert np.abs(found.Theta[0] - exact).max() <= min(tolerance, 3 * found.error_estimate[0])
    assert not found.resolution[0] > 40


@pytest.mark.parametrize("name", SCALAR)
def test_orders_on_the_scalar_plants(name):
    plant = load_plant(name)
    values = plant.values({"omega": 7})
    exact = values["r"] + values["a"] * np.sin(7 * TIMES)
    assert_orders(plant, exact, {"omega": 7}, cells=240 if plant.system.line else 32)


def test_stefan_travelling_wave():
    speed, start = 0.7, 0.5
    assert_orders(
        load_plant("stefan-free"),
        start + speed * TIMES,
        {"front": start},
        cells=12,
        input=lambda t: speed * np.exp(speed * (start + speed * t)),
        initial=lambda x: np.expm1(speed * (start - x)),
    )


def test_stefan_similarity_solution():
    lam, age = 0.9, 0.25
    flux = lam * math.exp(lam**2)
    assert_orders(
        load_plant("stefan-free"),
        2 * lam * np.sqrt(TIMES + age),
        {"front": 2 * lam * math.sqrt(age)},
        input=lambda t: flux / np.sqrt(t + age),
        initial=lambda x: math.sqrt(math.pi) * flux * (erf(lam) - erf(x / (2 * math.sqrt(age)))),
    )


def test_cole_hopf_solution_of_burgers():
    """u = −2φ_x/φ for an even solution φ of the heat equation, so that u(0) = 0 and the output is the slope."""
    waves = [(1.0, 0.6), (0.5, 1.1), (0.3, 1.9)]
    phi = sp.exp(-4 * t) * sp.cos(2 * x) * 0.4 + 1 + sum(c * sp.exp(k * k * t) * sp.cosh(k * x) for c, k in waves)
    flow = -2 * phi.diff(x) / phi
    plant = paper_plant("u_t + u*u_x = u_xx", left="u = 0", right="u = theta")
    field, slope = function_of((x, t), flow), function_of((x, t), flow.diff(x))
    assert_orders(plant, slope(0, TIMES), input=lambda t: field(1, t), initial=lambda x: field(x, 0))


@pytest.mark.parametrize(
    ("rate", "left", "right"),
    [
        ("dx((1 + x/2 + u**2/4)*u_x) - u**3", "u_x = u/2 - 1/2", "u + u_x/4 = theta"),
        ("(1 + t)*u_xx/2 + x*u_x", "u_x = u/2 - 1/2", "u_x = theta"),
        ("(1 + x + u/4)*u_x - u", None, "u = theta"),
    ],
)
def test_manufactured_solutions_of_users_plants(rate, left, right):
    exact = 1 + sp.exp(x / 2) * sp.sin(3 * t) / 2 + x**2 * sp.cos(2 * x + t)
    known = {u: exact, u_x: exact.diff(x), u_xx: exact.diff(x, 2)}
    source = exact.diff(t) - paper_plant(f"u_t = {rate}", left=left, right=right).system.scalar.rate.xreplace(known)
    plant = paper_plant(f"u_t = {rate} + {source}", left=left, right=right)
    signal = (parse("end", right, (u, u_x, theta), equation=True) + theta).xreplace(known).subs(x, 1)
    inputs = {"input": function_of(t, signal), "initial": function_of(x, exact.subs(t, 0))}
    assert_orders(plant, 1 + np.sin(3 * TIMES) / 2, **inputs)


@pytest.mark.parametrize(
    ("left", "right", "output"),
    [("u = 0", "u_x = theta", "u_x"), ("u_x = 2*u", "2*u + u_x = theta", "u + u_x"), ("u = 0", "3*u = theta", "u_x")],
)
def test_linear_plants_with_any_ends(left, right, output):
    plant = paper_plant("u_t = dx((1 + x)*u_x) - u", left=left, right=right, output=output, parameters={"D": 1.3})
    assert_orders(plant, 0.5 + 0.2 * np.sin(10 * TIMES), {"r": 0.5})


def test_linear_plant_of_first_order():
    plant = paper_plant("u_t = (1 + x)*u_x - u/2", right="u = theta")
    assert_orders(plant, 0.2 * np.sin(10 * TIMES))


def test_robin_end_on_a_moving_boundary():
    plant = paper_plant(
        "u_t = u_xx", left="u_x = u", right="u + u_x = theta", part=PrescribedBoundary("1 - sin(t)**2/3")
    )
    assert_orders(plant, 0.2 * np.sin(10 * TIMES))


@pytest.mark.parametrize("name", ["heat_exchanger", "damped_wave", "beam", "kdv", "schrodinger"])
def test_orders_on_systems_and_high_orders(name):
    given = {"omega": 7, "a": 0.2, "r": 0.5}
    exact = 0.5 + 0.2 * np.sin(7 * TIMES)
    assert_orders(load_plant(plant_file(name)), exact, given, cells=10 if name == "beam" else 24, tolerance=1e-8)


def test_orders_through_layers():
    """cosh and sinh in each layer, joined so that the temperature and the flux are continuous."""
    plant = paper_plant("u_t = dx(where(x < 0.4, 1, 3)*u_x)", left="u_x = 0", right="u = theta", output="u(0.7)")
    inner, outer = np.sqrt(7j), np.sqrt(7j / 3)

    def shape(x):
        beyond = outer * (x - 0.4)
        joined = np.cosh(0.4 * inner) * np.cosh(beyond) + inner / (3 * outer) * np.sinh(0.4 * inner) * np.sinh(beyond)
        return np.where(x < 0.4, np.cosh(inner * x), joined)

    inputs = {"input": lambda t: (shape(1.0) * np.exp(7j * t)).real, "initial": lambda x: shape(x).real}
    assert_orders(plant, (shape(0.7) * np.exp(7j * TIMES)).real, {"omega": 7, "a": 1}, **inputs)


def on_points(problem, mesh, step, *terms):
    """The history of some (unknown, derivative in ξ) on the points of the mesh."""
    differences = assembly.differences(problem, mesh)
    readout = Sparse.of([differences.stencils(*term) for term in terms])
    return implicit.history(problem, differences, Level(0, mesh.cells, step), readout)


@pytest.mark.parametrize("per_cell", [1, 2])
def test_an_undamped_string_keeps_its_energy(per_cell):
    """Long, coarse steps leave a standing wave's phase wrong, but not its amplitude."""
    plant = paper_plant("u_tt = u_xx", left="u_x = 0", right="u = theta", part=BoundaryDamper())
    request = Request.of(plant, input=0, initial="cos(5*pi*x/2)", times=np.linspace(0, 500, 50_001))
    Theta = on_points(problem_of(request, {"c0": 0, "omega": 1, "a": 1}), Mesh(40, per_cell), 0.1, (0, 0))[:, 0]
    assert np.abs(Theta[-5000:]).max() == pytest.approx(np.abs(Theta[:5000]).max(), rel=2e-4)


@pytest.mark.parametrize("per_cell", [1, 2])
def test_the_front_and_the_heat_add_up_to_the_input(per_cell):
    request = Request.of(load_plant("stefan-free"), input="0.3 + t/10", initial="0.8 - x")
    problem = problem_of(request, {"horizon": 20, "tolerance": 1e-10})
    mesh = Mesh(12, per_cell)
    y = on_points(problem, mesh, 0.1, (0, 0), (1, 0))
    energy = y[:, -1] + y[:, :-1].mean(axis=1)
    np.testing.assert_allclose(energy - energy[0], 0.3 * problem.times + problem.times**2 / 20, atol=1e-11)
