"""The stiff spectral stepper against closed forms: its orders, its conservation and its error estimate."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import sympy as sp
from scipy.special import erf

from solvers import Plant, PrescribedBoundary, collocation, load_plant
from solvers.forward.curve import Curve
from solvers.forward.driver import solve
from solvers.forward.interval import problem_of
from solvers.forward.mol import stiff
from solvers.forward.problem import Probe
from solvers.forward.request import Request
from solvers.spectral import tableau, tables

x, t = sp.symbols("x t", real=True)


def error(found, exact):
    return np.abs(found.Theta[0] - exact(found.t[0])).max()


def travelling_wave(speed=0.7, start=0.5):
    def front(time):
        return start + speed * time

    return {
        "plant": "stefan-free",
        "given": {"front": start, "horizon": 2},
        "input": lambda time: speed * np.exp(speed * front(time)),
        "initial": lambda at: np.expm1(speed * (start - at)),
    }, front


def similarity(rate=1.1, age=0.2):
    scale = rate * np.exp(rate**2)
    return {
        "plant": "stefan-free",
        "given": {"front": 2 * rate * np.sqrt(age), "horizon": 2},
        "input": lambda time: scale / np.sqrt(time + age),
        "initial": lambda at: np.sqrt(np.pi) * scale * (erf(rate) - erf(at / (2 * np.sqrt(age)))),
    }, lambda time: 2 * rate * np.sqrt(time + age)


def cole_hopf():
    """u = −2φ_x/φ for a solution φ of the heat equation. Here u is odd in x, so u = 0 on the left."""
    phi = 2 + sp.exp(-4 * t) * sp.cos(2 * x) + sp.exp(t) * sp.cosh(x)
    solution = -2 * phi.diff(x) / phi
    return _case(Plant("u_t + u*u_x = u_xx", left="u = 0", right="u = theta"), solution, solution, solution.diff(x))


def _case(plant, solution, right, output=None):
    def function(expression, variable):
        return sp.lambdify(variable, expression, "numpy")

    return {
        "plant": plant,
        "given": {"horizon": 2},
        "input": function(right.subs(x, 1), t),
        "initial": function(solution.subs(t, 0), x),
    }, function((solution if output is None else output).subs(x, 0), t)


def manufactured(rate, solution, left, right, output=None):
    """A plant whose source makes `solution` exact. `rate` and the ends are functions of u, u_x and u_xx."""
    names = sp.symbols("u u_x u_xx")
    exact = (solution, solution.diff(x), solution.diff(x, 2))
    plant = Plant(
        f"u_t = {rate(*names)} + ({solution.diff(t) - rate(*exact)})",
        left=left,
        right=f"{right(*names[:2])} = theta",
    )
    return _case(plant, solution, right(*exact[:2]), output)


WAVE = sp.sin(7 * t) / 2
CASES = {
    "travelling wave": travelling_wave,
    "similarity": similarity,
    "Cole-Hopf": cole_hopf,
    "diffusivity, Robin input": lambda: manufactured(
        lambda u, u_x, u_xx: (1 + u**2) * u_xx + 2 * u * u_x**2,
        1 + sp.cos(3 * x) * WAVE,
        "u_x = 0",
        lambda u, u_x: u + u_x / 2,
    ),
    "Dirichlet left, flux input": lambda: manufactured(
        lambda u, u_x, u_xx: (1 + x) * u_xx - u**3,
        1 + sp.sin(3 * x) * WAVE,
        "u = 1",
        lambda u, u_x: u_x,
        output=3 * WAVE,
    ),
    "Robin left": lambda: manufactured(
        lambda u, u_x, u_xx: u_xx - u * u_x, sp.exp(2 * x) * WAVE / 4 - 1, "u_x = 2*u + 2", lambda u, u_x: u
    ),
    "first order": lambda: manufactured(
        lambda u, u_x, u_xx: (2 + u) * u_x, sp.sin(3 * x + 7 * t) / 2, None, lambda u, u_x: u
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("tolerance", [1e-4, 1e-7, 1e-10])
def test_exact_solutions_are_met_and_the_estimate_is_honest(name, tolerance):
    case, exact = CASES[name]()
    found = solve(**case | {"given": case["given"] | {"tolerance": tolerance}})
    assert found.verdicts.ok[0], found.verdicts.reason
    assert error(found, exact) <= min(tolerance, 3 * found.error_estimate[0])


def posed(case):
    plant = load_plant(case["plant"])
    return problem_of(Request.of(plant, "mol", case["input"], case["initial"]), case["given"] | {"tolerance": 1e-12})


@pytest.mark.parametrize("name", CASES)
def test_convergence_in_space_outruns_any_power(name):
    case, exact = CASES[name]()
    problem, counts = posed(case), (2, 4, 8)
    errors = [np.abs(stiff.solve(problem, n, 1e-12)[:, 0] - exact(problem.times))[1:].max() for n in counts]
    early, late = (np.log2(coarse / fine) for coarse, fine in pairwise(errors))
    assert late > max(1.5 * early, 8), errors


@pytest.mark.parametrize("plant", ["burgers", "stefan-prescribed"])
def test_a_driven_boundary_does_not_lower_the_order_in_time(plant, monkeypatch):
    """With no unknown under error control, the stepper takes exactly one step in each piece of the input."""
    usual = tables.accuracy
    monkeypatch.setattr(tables, "accuracy", lambda *given: usual(*given)._replace(emphasis=0 * usual(*given).unit))
    stated = load_plant(plant)
    problem = problem_of(
        Request.of(stated), {"horizon": 2, "tolerance": 1e-13, "a": 0.2 if stated.system.linear else 1e-5, "r": 0}
    )
    exact = (0.2 if stated.system.linear else 1e-5) * np.sin(10 * problem.times)
    errors, counts = [], (10, 20)
    for count in counts:
        breaks = np.linspace(0, 2, count + 1)
        nodes = breaks[:-1, None] + np.diff(breaks)[:, None] * (1 + np.polynomial.chebyshev.chebpts1(20)) / 2
        table = np.polynomial.chebyshev.chebfit(np.polynomial.chebyshev.chebpts1(20), problem.signal.at(nodes).T, 19)
        pieces = Curve(0.0, breaks, np.ascontiguousarray(table.T[:, None], complex))
        errors.append(np.abs(stiff.solve(replace(problem, inputs=(pieces,)), 16, 1e-14)[:, 0] - exact)[1:].max())
    assert np.log2(errors[0] / errors[1]) == pytest.approx(tableau.ORDER, abs=0.25)


def test_the_front_conserves_energy_even_on_a_coarse_grid():
    """Whatever the error of the field, s + ∫u must grow by the heat let in, to the accuracy of the steps."""
    case = {"plant": "stefan-free", "given": {"front": 0.6, "horizon": 20}, "initial": 0.0}
    problem = posed(case | {"input": lambda time: 0.1 + np.sin(5 * time)})
    mesh = collocation.gauss(4)
    front, *heat = stiff.solve(replace(problem, probes=(Probe(0, mesh.points),)), 4, 1e-10)[-1]
    supplied = 0.1 * problem.times + (1 - np.cos(5 * problem.times)) / 5
    assert front * (1 + heat @ mesh.weights) == pytest.approx(0.6 + supplied[-1], abs=2e-9)


def test_a_boundary_may_recede_by_forty_orders_of_magnitude():
    plant = Plant("u_t = u_xx", left="u_x = 0", right="u = theta", part=PrescribedBoundary("exp(-10*t)"))
    found = solve(plant, {"tolerance": 1e-8}, input="1 + 2*t + exp(-20*t)", initial="1 + x**2")
    assert error(found, lambda time: 1 + 2 * time) < 1e-8


def test_the_field_is_returned_too():
    case, front = travelling_wave()
    found = solve(**case, keep_field=True)
    positions = front(found.t[0])[:, None]
    exact = np.expm1(0.7 * positions * (1 - np.linspace(0, 1, found.field.shape[2])))
    assert np.abs(found.field[0] - exact).max() < 3 * found.field_estimate[0] < 1e-4


def test_a_jump_of_the_input_is_followed():
    """A steady state, switched at t = 1, repeats the response to the same switch at t = 0."""
    given, times = {"tolerance": 1e-7}, np.linspace(0, 1, 11)
    late = solve("burgers", given, input=lambda time: np.where(time < 1, 0.0, 1.0), times=np.linspace(0, 2, 21))
    at_once = solve("burgers", given, input=1.0, times=times)
    assert late.Theta[0, 11:] == pytest.approx(at_once.Theta[0, 1:], abs=3e-7)


def test_a_blow_up_is_found_at_its_time():
    """With no flux through either end, u′ = u² from u = 1 blows up at t = 1."""
    found = solve(Plant("u_t = u_xx + u**2", left="u_x = 0", right="u_x = theta"), {"horizon": 2}, input=0, initial=1)
    reached = np.isfinite(found.Theta[0])
    assert found.verdicts.status[0] == "diverged"
    assert found.t[0, reached].max() == pytest.approx(1, abs=0.003)


@pytest.mark.parametrize("plant", ["burgers", "cubic-reaction", "stefan-prescribed", "stefan-free"])
def test_the_estimate_is_honest_at_random_parameters(plant):
    random, count = np.random.default_rng(7), 8
    omega, r = random.uniform(2, 16, count), random.uniform(0.3, 0.9, count)
    a, tolerance = random.uniform(0.005, 0.03, count), 10 ** random.uniform(-10, -3, count)
    found = solve(plant, {"omega": omega, "r": r, "a": a, "tolerance": tolerance, "horizon": 3})
    errors = np.abs(found.Theta - r[:, None] - a[:, None] * np.sin(omega[:, None] * found.t)).max(axis=1)
    assert found.verdicts.ok.all(), found.verdicts.reason
    assert (errors <= np.minimum(tolerance, 3 * found.error_estimate)).all(), errors / found.error_estimate


def test_a_bump_narrower_than_the_grid_is_not_missed():
    """Between insulated ends, the diffusivity plant spreads the bump out to its mean."""
    plant = Plant("u_t = dx((1 + u**2/8)*u_x)", left="u_x = 0", right="u_x = theta")
    bump = ([0, 0.41, 0.415, 0.42, 1], [0, 0, 1, 0, 0])
    found = solve(plant, {"tolerance": 1e-5, "horizon": 3}, input=0, initial=bump)
    assert found.Theta[0, -1] == pytest.approx(0.005, abs=1e-5)
