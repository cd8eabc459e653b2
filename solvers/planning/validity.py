"""Whether a dither exists and is physical. These are facts about the plant, whatever the method."""

from __future__ import annotations

from functools import cache, partial

import numpy as np

from solvers.parameters import Array, Values, chunks, distinct, size, take
from solvers.plane.system import PlaneSystem
from solvers.planning import stefan, windows
from solvers.planning.extrapolation import steady_field
from solvers.planning.kernels import kernel_rule
from solvers.planning.problem import PeriodicProblem, Sideways, periodic_problem
from solvers.planning.responsive import NO_DC_GAIN, UNREACHED
from solvers.plant.description import Plant
from solvers.plant.notation import FIELD, u, u_x, x
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.settings import by_bare_name
from solvers.status import Status, Verdicts
from solvers.system.normal_form import System
from solvers.system.special import COLDEST

SHOCK = "its wave would break into a shock on the way"
SUPERCOOLS = "the dither supercools the liquid"
"""Parts of the reasons that a lower amplitude removes."""

_SMALLEST_GAIN = 1e-7
_BLOWN_UP = 1e12
"""A steady input this many times that for an output of r counts as infinite."""
_CHUNK = 256


def obstacles(plant: Plant, values: Values) -> Verdicts:
    """Fail the members for which no dither exists."""
    if isinstance(plant.system, PlaneSystem):
        return plant.system.look(values)[0]
    problem = periodic_problem(plant)
    verdicts = Verdicts.passing(size(values))
    a = values["a"]
    r = values["r"]
    if problem.sideways and (links := _links(problem.sideways)):
        strengths = np.abs(problem.system.evaluate_all(links, values, {}))
        verdicts.refuse(~((strengths > 0) & (strengths < np.inf)).all(axis=0), UNREACHED)
    if problem.has_kernel:
        _check_kernel(plant, values, verdicts)
    elif problem.system.front:
        verdicts.fail(
            r <= a,
            Status.INVALID,
            lambda i: f"the front reaches zero, because r={r[i]:g} is not above a={a[i]:g}; raise r or lower a",
        )
    elif not problem.linear:
        _check_rest(problem, values, verdicts)
        _check_shock(problem, values, verdicts)
    elif not problem.sideways and problem.system.fields:
        _check_gain(problem, values, verdicts)
    return verdicts


def unphysical(plant: Plant, values: Values) -> Verdicts:
    """Fail the members whose dither exists on paper but drives the plant out of its physics."""
    verdicts = Verdicts.passing(size(values))
    system = plant.system
    if system.front:
        with np.errstate(all="ignore"):
            lowest = np.concatenate([stefan.coldest(system, take(values, own)) for own in chunks(size(values), _CHUNK)])
        degree, melting = system.evaluate_all((system.front.degree, system.front.melting), values, {})
        verdicts.fail(
            ~(lowest > COLDEST),
            Status.INVALID,
            lambda i: (
                f"{SUPERCOOLS} to {melting[i] + degree[i] * lowest[i]:.3g} at "
                f"r={values['r'][i]:g}, past the bound {melting[i] + degree[i] * COLDEST:g}; lower a, omega or r"
            ),
        )
    return verdicts


@cache
@compiling()
def _links(problem: Sideways) -> tuple[sp.Expr, ...]:
    """Expressions in the parameters, none of which may be zero or infinite if the input is to reach the output."""
    system = problem.plant.system
    assert system.scalar is not None
    left = system.scalar.left
    right = system.scalar.right
    output = system.scalar.output
    if system.front:
        links = [system.front.diffusivity, system.front.conductivity, system.front.mobility]
    else:
        determinant = output.value * left.slope - output.slope * left.value if left else output.value
        top = problem.residual.diff(FIELD[problem.order])
        links = [sp.Abs(right.value) + sp.Abs(right.slope), determinant, top]
    return tuple(link for link in links if link.free_symbols and link.free_symbols <= set(system.symbols))


def _check_gain(problem: PeriodicProblem, values: Values, verdicts: Verdicts) -> None:
    """A linear plant needs a gain at ω = 0. One that has none at the dither's frequency either has none at all."""
    first, kinds = distinct(values, problem.system.keys)
    _, has_dc_gain = windows.inverse_matrix(problem, take(values, first), np.zeros(1))
    no_gain = ~has_dc_gain[kinds]
    if no_gain.any():
        unreached = np.zeros_like(no_gain)
        _, has_gain = windows.inverse_matrix(problem, take(values, no_gain), values["omega"][no_gain])
        unreached[no_gain] = ~has_gain
        verdicts.refuse(unreached, UNREACHED)
        verdicts.refuse(no_gain, NO_DC_GAIN)


def _check_rest(problem: PeriodicProblem, values: Values, verdicts: Verdicts) -> None:
    """A nonlinear plant needs a state of rest with the output at r."""
    r = values["r"]
    change = f"change {' or '.join(problem.plant.names)}"
    with np.errstate(all="ignore"):
        if problem.sideways:
            first, kinds = distinct(values, (*problem.system.keys, "r"))
            own = take(values, first)
            steady = problem.sideways.read(own, partial(steady_field, problem.sideways, own))
            usual_input = problem.floor(values).signal * (1 + np.abs(r) / values["a"])
            found = steady.peak()[kinds] < _BLOWN_UP * usual_input
            cause = f"blows up inside the domain; bring r closer to 0, or {change}"
        else:
            found = windows.Windowed(problem, values).has_rest()
            cause = f"was not found: theta may not reach the output there, or the DC gain is zero; move r, or {change}"
    verdicts.fail(~found, Status.INVALID, lambda i: f"the steady state with the output at r={r[i]:g} {cause}")


@cache
@compiling()
def _crossing_time(system: System) -> sp.Expr | None:
    """For u_t = c(u)u_x, the time in which a value crosses the domain, with u standing for the output that it gives."""
    scalar = system.scalar
    if not (scalar and scalar.order == scalar.time_order == 1):
        return None
    speed = scalar.rate.diff(u_x)
    if speed.has(u_x, x) or scalar.rate.subs(u_x, 0) != 0:
        return None
    return system.length / speed.subs(u, (u - scalar.output.constant) / scalar.output.value)


def _check_shock(problem: PeriodicProblem, values: Values, verdicts: Verdicts) -> None:
    """What arrives at t was sent at t − T(Θ(t)). Where that time runs backwards, characteristics have crossed."""
    if (crossing := _crossing_time(problem.system)) is None:
        return
    phases = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    a = values["a"][:, None]
    omega = values["omega"][:, None]
    output = values["r"][:, None] + a * np.sin(phases)
    time, slope = problem.system.evaluate_all((crossing, crossing.diff(u)), values, {u.name: output})
    with np.errstate(all="ignore"):
        steepest = np.where(time > 0, slope * a * omega * np.cos(phases), np.inf).max(axis=1)
    verdicts.fail(
        steepest >= 1,
        Status.INVALID,
        lambda i: (
            f"no dither exists with the output at {values['r'][i]:g}: {SHOCK}, "
            "since later values overtake earlier ones; lower a or omega"
        ),
    )


def _check_kernel(plant: Plant, values: Values, verdicts: Verdicts) -> None:
    """A distributed delay must pass the dither's frequency."""
    omega = values["omega"]
    length = plant.system.evaluate(plant.system.length, values)
    name = plant.names[0]
    gain = _kernel_gain(plant, values, omega * length)
    verdicts.refuse(np.isnan(gain), f"the kernel's weight on 0 < sigma < {name} is zero or not finite; change it")
    verdicts.refuse(
        gain < _SMALLEST_GAIN,
        lambda i: (
            f"no dither exists at omega={omega[i]:g}, {name}={length[i]:g}: the kernel averages this frequency "
            f"away (omega*{name} = {omega[i] * length[i] / np.pi:.6g} pi); change omega or {name}"
        ),
    )


def _kernel_gain(plant: Plant, values: Values, phase: Array) -> Array:
    """|P(iω)| of a distributed delay."""
    with np.errstate(all="ignore"):
        if plant.exact:
            return values["a"] / np.abs(plant.exact(by_bare_name(values)).harmonics[:, 0, 1])
        pieces = (kernel_rule(plant, take(values, own)).gain(phase[own]) for own in chunks(size(values), _CHUNK))
        return np.abs(np.concatenate(list(pieces)))
