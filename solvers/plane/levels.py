"""A member's ever finer grids. Two in a row differ in their windows or in the functions of each, or in both.

The corners of a rectangle are singular, and so are those of a jump. An equation of second order gets windows that
shrink geometrically towards them, under which the error falls exponentially (Guo and Babuška, Computational
Mechanics 1, 1986). The corners of one of fourth order are mild, and one window serves it better.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.plane.axis import Axis, make_axis
from solvers.plane.grid import Galerkin
from solvers.plane.rectangle import COORDINATES, Rectangle, formulas
from solvers.plane.weak_form import Test, weak_form
from solvers.runtime.symbolic import sp
from solvers.status import InputError

MOST_UNKNOWNS = 150_000

_SCAN = 4099
"""A jump is looked for between so many points of a side, and then located by bisection."""
_BISECTIONS = 45
_SAME_PLACE = 1e-9


class Level(NamedTuple):
    """How the stretch between two jumps or walls is cut, and how many functions each window has.

    Attributes:
        layers, ratio: so many windows at each end, each `ratio` times as far from it as the next.
        middle: the equal windows between those.
    """

    functions: int
    layers: int = 0
    ratio: float = 0.2
    middle: int = 1

    @property
    def windows(self) -> int:
        return 2 * self.layers + self.middle

    def fractions(self) -> Array:
        """Where the windows start."""
        graded = self.ratio ** np.arange(self.layers, 0, -1)
        edge = graded.max(initial=0.0)
        return np.unique([0.0, *graded, *np.linspace(edge, 1 - edge, self.middle + 1)[1:-1], *(1 - graded)])


LEVELS = {
    2: (
        Level(12),
        Level(10, 1, 0.25),
        Level(14, 1, 0.18),
        Level(15, 2, 0.22),
        Level(16, 3, 0.19, 2),
        Level(17, 4, 0.21, 3),
        Level(18, 5, 0.18, 4),
        Level(19, 6, 0.2, 6),
    ),
    4: tuple(map(Level, (20, 26, 33, 41, 51, 64, 80, 100))),
}
"""By the order of the equation."""

Family = Callable[[int, int], Array]
"""Given how many functions a window is to have and a direction, their Legendre coefficients as columns."""


def polynomials(count: int, direction: int) -> Array:
    """The `Family` of ground truth."""
    return np.eye(count)


def jumps(plant: Rectangle, numbers: Mapping[sp.Symbol, float], direction: int) -> Array:
    """0, the fractions of a side at which something jumps or kinks, and 1."""
    switches = weak_form(plant).switches[direction]
    if not switches:
        return np.array([0.0, 1.0])
    found = [0.0]
    scan = np.linspace(0, 1, _SCAN)
    for switch in switches:

        def is_positive(fractions: Array, switch: sp.Expr = switch) -> Array:
            position = {COORDINATES[direction]: fractions * numbers[plant.sides[direction]]}
            with np.errstate(all="ignore"):
                return np.asarray(formulas(switch)({**numbers, **position})[0] > 0)

        signs = is_positive(scan)
        changes = np.flatnonzero(signs[1:] != signs[:-1])
        low = scan[changes]
        high = scan[changes + 1]
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_before = is_positive(middle) == signs[changes]
            low = np.where(is_before, middle, low)
            high = np.where(is_before, high, middle)
        found.extend(low[low < 1 - _SAME_PLACE])
    places = np.sort(found)
    return np.append(places[np.diff(places, prepend=-1) > _SAME_PLACE], 1.0)


def grids(
    plant: Rectangle, numbers: Mapping[sp.Symbol, float], family: Family = polynomials, first: int = 0
) -> Iterator[Galerkin]:
    """The member's grids from the level `first` on, up to `MOST_UNKNOWNS`."""
    stretches = [len(jumps(plant, numbers, direction)) - 1 for direction in (0, 1)]
    for number, level in enumerate(LEVELS[plant.order][first:]):
        per_stretch = level.windows * level.functions
        if np.prod(stretches) * per_stretch**2 <= MOST_UNKNOWNS:
            yield grid_at(plant, numbers, level, family)
        elif number < 2:
            raise InputError(
                f"{stretches[0] - 1} jumps in x and {stretches[1] - 1} in y are past the limit of "
                f"{MOST_UNKNOWNS:,} unknowns; smooth them, or give the plant as a linear model"
            )


def grids_for(plant: Rectangle, numbers: Mapping[sp.Symbol, float], tolerance: float) -> Iterator[Galerkin]:
    """The grids for a long run, where each costs much. At fourth order the first is likely to meet the `tolerance`."""
    if plant.order == 2:
        return grids(plant, numbers)
    first = np.clip(6 - 4 * np.log10(tolerance), 14, 50)  # Four more functions gain about a digit.
    return (grid_at(plant, numbers, Level(round(first * 1.2**number))) for number in range(5))


def grid_at(
    plant: Rectangle, numbers: Mapping[sp.Symbol, float], level: Level, family: Family = polynomials
) -> Galerkin:
    """The member's grid of one level."""
    return _grid(plant, tuple(numbers.items()), level, family)


@lru_cache(maxsize=8)
def _grid(plant: Rectangle, parameters: tuple[tuple[sp.Symbol, float], ...], level: Level, family: Family) -> Galerkin:
    """A member's dither and its solve share their grids, and so do members that differ only in their inputs."""
    numbers = dict(parameters)
    form = weak_form(plant)
    axes = []
    for i in (0, 1):
        ends = jumps(plant, numbers, i)
        cuts = np.append(ends[:-1, None] + np.outer(np.diff(ends), level.fractions()), 1.0)
        axes.append(_axis(tuple(cuts), family, level.functions, i, plant.order, form.essential[i], form.singular[i]))
    return Galerkin(plant, numbers, axes)


@lru_cache(maxsize=32)
def _axis(
    cuts: tuple[float, ...],
    family: Family,
    count: int,
    direction: int,
    order: int,
    essential: tuple[Test, ...],
    singular: bool,
) -> Axis:
    """Members differ in their parameters far more often than in their axes."""
    return make_axis(np.array(cuts), family(count, direction), order, essential, singular or order == 4)
