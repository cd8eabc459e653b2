"""The plant as z′ = Az + Bθ, Θ = Cz + Eθ, by Chebyshev collocation; and the gain and lag that follow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from solvers import collocation
from solvers.parameters import Array, Values, distinct, size, take
from solvers.planning.kernels import kernel_rule
from solvers.planning.numerical import steady_state
from solvers.plant.description import Plant
from solvers.plant.notation import t, u, u_x, u_xx
from solvers.plant.parts import DelayLine, FreeBoundary
from solvers.system.special import EndForm


@dataclass(frozen=True)
class StateSpace:
    """A batch of systems: A is (members, n, n), B and C are (members, n), and E is (members,).

    z is the field on the nodes that carry no boundary condition; `lift` takes (z, θ) to the field on all nodes.
    """

    A: Array
    B: Array
    C: Array
    E: Array
    lift: Array

    def closed(self, feedback: Array) -> StateSpace:
        """The system from v to Θ under the inner loop θ = v − kΘ, for which 1/P grows by k."""
        share = 1 / (1 + feedback * self.E)
        theta = np.concatenate([-feedback[:, None] * self.C, np.ones((len(share), 1))], axis=1) * share[:, None]
        lift = self.lift.copy()
        lift[..., -1] = 0
        return StateSpace(
            self.A + self.B[:, :, None] * theta[:, None, :-1],
            self.B * share[:, None],
            self.C * share[:, None],
            self.E * share,
            lift + self.lift[..., -1:] * theta[:, None],
        )

    def growth(self) -> Array:
        """The largest real part of a pole: negative for a stable system, NaN for one that is not finite."""
        finite = np.all(np.isfinite(self.A), axis=(1, 2))
        poles = np.linalg.eigvals(np.where(finite[:, None, None], self.A, 0))
        return np.where(finite, poles.real.max(axis=1), np.nan)


def state_space(plant: Plant, values: Values, degree: int = 24) -> StateSpace:
    """The collocation of a plant of first order in t, on its domain at t = 0.

    A nonlinear plant is linearised about the steady state whose output is `values["r"]`.
    """
    assert plant.time_order == 1
    count, points = size(values), collocation.chebyshev_points(degree + 1)
    length = plant.evaluate(plant.system.length.subs(t, 0), values)
    first = collocation.differentiation(collocation.chebyshev_points(degree + 1)) / length[:, None, None]
    identity = np.eye(degree + 1)
    about = {"x": np.outer(length, points), "t": np.zeros((count, 1))}
    if not plant.linear:
        rest = steady_state(plant, values, points)[..., : plant.order]
        slope = rest[..., 1] if plant.order == 2 else (first @ rest)[..., 0]
        about |= {"u": rest[..., 0], "u_x": slope, "u_xx": (first @ slope[..., None])[..., 0]}
    operator = sum(
        plant.evaluate(plant.rate.diff(f), values, **about)[..., None] * matrix
        for f, matrix in ((u, identity), (u_x, first), (u_xx, first @ first))
    )

    def row(form: EndForm, node: int) -> Array:
        value, slope = (plant.evaluate(c, values)[:, None] for c in (form.value, form.slope))
        return value * identity[node] + slope * first[:, node]

    ends = [degree] if plant.left is None else [0, degree]
    inner = np.setdiff1d(np.arange(degree + 1), ends)
    conditions = np.stack([row(plant.left or plant.right, 0), row(plant.right, degree)][-len(ends) :], axis=1)
    known = np.concatenate([-conditions[..., inner], np.zeros((count, len(ends), 1))], axis=2)
    known[:, -1, -1] = 1
    lift = np.zeros((count, degree + 1, len(inner) + 1))
    lift[:, inner, :-1] = np.eye(len(inner))
    lift[:, ends] = solve_each(conditions[..., ends], known)
    rates, output = (operator @ lift)[:, inner], np.einsum("mi,mij->mj", row(plant.output, 0), lift)
    return StateSpace(rates[..., :-1], rates[..., -1], output[:, :-1], output[:, -1], lift)


def solve_each(matrices: Array, right: Array) -> Array:
    """`numpy.linalg.solve`, except that a singular or non-finite member gives NaN and spares the others."""
    with np.errstate(all="ignore"):
        good = np.isfinite(np.linalg.slogdet(matrices)[1])[:, None, None]
        return np.where(good, np.linalg.solve(np.where(good, matrices, np.eye(matrices.shape[1])), right), np.nan)


def gain_and_lag(plant: Plant, values: Values, feedback: Array | None = None) -> tuple[Array, Array]:
    """The DC gain g₀ = P(0) and the mean lag τ = −P′(0)/P(0), at the operating point r if they depend on it."""
    part, count = plant.part, size(values)
    if isinstance(part, FreeBoundary):
        return np.ones(count), values["r"] ** 2 / 2
    if plant.system.damper or (plant.system.line and plant.system.line.density is None):
        return np.ones(count), values["plant.D"]
    batch = {**values, "inner loop": np.zeros(count) if feedback is None else feedback}
    first, kinds = distinct(batch, (*plant.keys, "inner loop", *(() if plant.linear else ("r",))))
    pieces = [_moments(plant, take(batch, members)) for members in np.array_split(first, len(first) // 1024 + 1)]
    gain, lag = np.concatenate(pieces, axis=1)
    return gain[kinds], lag[kinds]


def _moments(plant: Plant, values: Values) -> Array:
    if isinstance(plant.part, DelayLine):
        delays, weights, _ = kernel_rule(plant, {**values, "omega": np.zeros(size(values))})
        return np.stack([np.ones(size(values)), values["plant.D"] * (weights @ delays)])
    system = state_space(plant, values).closed(values["inner loop"])
    once = solve_each(system.A, system.B[..., None])
    twice = solve_each(system.A, once)
    gain = system.E - np.einsum("mi,mi->m", system.C, once[..., 0])
    return np.stack([gain, np.einsum("mi,mi->m", system.C, twice[..., 0]) / gain])
