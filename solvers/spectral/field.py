"""A plant of first order in t as M y′ = f, on a grid in ξ = x/length.

The unknowns are u at the grid's points, then Θ, and for a free front the energy E = s + ∫u dx. The boundary
conditions and the definition of Θ are algebraic rows. The front follows from E′ = θ, so no energy can leak.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from solvers.parameters import Array
from solvers.plant.description import Plant
from solvers.plant.notation import t, u, u_x, u_xx, x
from solvers.plant.parts import FreeBoundary
from solvers.runtime.clock import compiling
from solvers.runtime.vectors import WIDTH
from solvers.spectral.grid import Grid, grid
from solvers.spectral.lanes import Lanes, call, load, spread, store
from solvers.spectral.routines import inner, routine
from solvers.system.special import EndForm

LENGTH, _SPEED, _LEFT, _RIGHT, _OUTPUT, TIME, GIVEN = 0, 1, 2, 5, 8, 11, 12
"""The first rows of `Stepper.given`, which `prepare` fills; each `EndForm` takes three. `GIVEN` counts them."""

_FIELD_EMPHASIS = 0.002
"""An error inside a step does not outlive the step, so it matters little where nobody reads it."""


class Field(NamedTuple):
    """One member's plant on a grid, under the inner loop θ = input − `feedback`·Θ."""

    rate: int
    frame: int
    order: int
    front: bool
    numbers: Array
    feedback: float
    grid: Grid
    work: Array


@cache
def _routines(plant: Plant) -> tuple[int, int]:
    with compiling():
        length = sp.S.One if plant.system.front else plant.system.length
        ends = (plant.left or EndForm(0, 0, 0), plant.right, plant.output)
        frame = (length, length.diff(t), *(c for end in ends for c in (end.value, end.slope, end.constant)), t)
        return routine((u, u_x, u_xx, x, t), plant.symbols, [plant.rate]), routine([t], plant.symbols, frame)


def on_grid(plant: Plant, numbers: Array, count: int, feedback: float = 0.0) -> Field:
    """The plant on `count` collocation points; `numbers` are the values of its own parameters."""
    mesh = grid(plant.order, count)
    front, work = isinstance(plant.part, FreeBoundary), np.zeros((5 * len(mesh.points), WIDTH))
    return Field(*_routines(plant), plant.order, front, np.array(numbers, float), float(feedback), mesh, work)


def layout(field: Field, whole: bool = False) -> tuple[Array, Array]:
    """The `mass` and `emphasis` of the unknowns, when Θ is read between steps, or the `whole` field."""
    count = len(field.grid.points)
    mass, emphasis = np.ones(count + 1 + field.front), np.full(count + 1 + field.front, _FIELD_EMPHASIS)
    mass[0], mass[count - 1 : count + 1] = field.order == 1, 0
    emphasis[0 if whole else count : count + 1] = 1.0
    return mass, emphasis


@inner
def prepare(field: Field, times: Lanes, given: Array) -> None:
    """Fill the first `GIVEN` rows: the time, the domain and the boundary conditions."""
    store(field.work, 0, times)
    call(field.frame, field.work, given, field.numbers, WIDTH)


@inner
def start(field: Field, t: float, given: Array, y: Array) -> None:
    """Complete the unknowns from u, and from the position Θ of a free front."""
    count, total = len(field.grid.points), 0.0
    prepare(field, spread(t), given)
    for j in range(count):
        total += y[j] * (field.grid.weights[j] if field.front else field.grid.first[0, j] / given[LENGTH, 0])
    if field.front:
        y[count + 1] = y[count] * (1 + total)
    else:
        y[count] = given[_OUTPUT, 0] * y[0] + given[_OUTPUT + 1, 0] * total + given[_OUTPUT + 2, 0]


@inner
def _form(given: Array, row: int, work: Array, node: int, count: int) -> Lanes:
    return load(given, row) * load(work, node) + load(given, row + 1) * load(work, count + node) + load(given, row + 2)


@inner
def rates(field: Field, given: Array, drive: Lanes, y: Array, out: Array) -> None:
    """Fill the plant's rows of f, for the input `drive`."""
    points, first, second, weights = field.grid
    count, work = len(points), field.work
    output = load(y, count)
    theta = drive - field.feedback * output
    length = output if field.front else load(given, LENGTH)
    stretch = 1.0 / length
    for i in range(count):
        value, slope, curvature = load(y, i), spread(0.0), spread(0.0)
        for j in range(count):
            # Differences keep the round-off of a large mean out of the derivatives.
            difference = load(y, j) - value
            slope += first[i, j] * difference
            curvature += second[i, j] * difference
        store(work, i, value)
        store(work, count + i, slope * stretch)
        store(work, 2 * count + i, curvature * (stretch * stretch))
        store(work, 3 * count + i, points[i] * length)
        store(work, 4 * count + i, load(given, TIME))
    call(field.rate, work, out, field.numbers, count * WIDTH)
    speed = 0.0 - load(work, 2 * count - 1) if field.front else load(given, _SPEED)
    for i in range(count):
        store(out, i, load(out, i) + points[i] * speed * load(work, count + i))
    left, right = _form(given, _LEFT, work, 0, count), _form(given, _RIGHT, work, count - 1, count)
    if field.front:
        heat = spread(1.0)
        for i in range(count):
            heat += weights[i] * load(y, i)
        left -= theta
        store(out, count, load(y, count + 1) - output * heat)
        store(out, count + 1, theta)
    else:
        right -= theta
        store(out, count, _form(given, _OUTPUT, work, 0, count) - output)
    store(out, count - 1, right)
    if field.order == 2:
        store(out, 0, left)
