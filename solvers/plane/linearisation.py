"""The Jacobian of a `Grid` about one state, J(s) = ∂F/∂c + s ∂F/∂c′ + s² ∂F/∂c″."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.plane.grid import Block, Galerkin, Grid, Piece, State
from solvers.plane.rectangle import JETS, Formulas, Jet, formulas
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp

_ROUND_OFF = 2e-15
"""A coefficient that is this near to a product f(x)·g(y), relative to its size at each point, is one."""


class Term(NamedTuple):
    """The derivative of one integral by one jet: its `values` on the `points`, and the `slots` of its tests."""

    jet: Jet
    values: Array
    points: Block
    slots: Block


class Product(NamedTuple):
    """A term that takes c to `in_x`·c·`in_y`ᵀ, in a block of `rows`, and stands beside this `power` of s."""

    in_x: Array
    in_y: Array
    rows: Block
    power: int

    def applied(self, fields: Array) -> Array:
        if len(self.in_x) < len(self.in_y):  # The term of a wall has one row, which is best taken first.
            return np.asarray(self.in_x @ fields @ self.in_y.T)
        return np.asarray(self.in_x @ (fields @ self.in_y.T))


class SmoothBlock(NamedTuple):
    """Some `places` in a flattened field, and J among them, of shape (powers of s, places, places)."""

    places: Array
    matrices: Array


@cache
@compiling()
def _slopes(expression: sp.Expr, others: tuple[sp.Symbol, ...]) -> tuple[list[sp.Symbol], Formulas]:
    """The jets and those of the `others` that an expression holds, and the derivatives by them."""
    names = sorted((name for name in expression.free_symbols if name in JETS or name in others), key=str)
    return names, formulas(*(expression.diff(name) for name in names), sp.S.Zero)


def _rows_in_use(matrix: Array) -> slice:
    """From the first row that is not zero to the last."""
    used = np.flatnonzero(matrix.any(axis=1))
    return slice(used[0], used[-1] + 1) if len(used) else slice(0)


class Linearisation:
    """The derivatives of F and Θ at one case of a state.

    Attributes:
        drive: ∂F/∂θ, of shape (inputs, *grid.shape).
        sensor, direct: ∂Θ/∂c, of shape (outputs, *grid.shape), and ∂Θ/∂θ.
    """

    def __init__(self, grid: Grid, state: State, inputs: Array, time: float = 0.0) -> None:
        self.grid = grid
        self._blocks: dict[int, SmoothBlock] = {}
        jets = grid.jets(state)
        signals = grid.signals(inputs, time)

        def slopes(piece: Piece) -> dict[sp.Symbol, Array]:
            """The derivatives of a piece by each jet and input that it holds, on its points."""
            names, formula = _slopes(piece.expression, grid.plant.inputs)
            shape = [len(along.points[own]) for along, own in zip(grid.directions, piece.points, strict=True)]
            found = (np.broadcast_to(values, (1, *shape))[0] for values in piece.at(formula, jets, signals))
            return dict(zip(names, found, strict=False))

        self.terms: list[Term] = []
        driven: dict[sp.Symbol, list[tuple[Block, Array]]] = {name: [] for name in grid.plant.inputs}
        for piece, slots in grid.integrals:
            for name, values in slopes(piece).items():
                if name in JETS:
                    self.terms.append(Term(JETS[name], values, piece.points, slots))
                else:
                    driven[name].append((slots, values))
        self.drive = np.concatenate([grid.tested(1, parts) for parts in driven.values()])
        self.sensor, self.direct = self._of_outputs(slopes, grid.read(jets, signals))

    def _of_outputs(
        self, slopes: Callable[[Piece], dict[sp.Symbol, Array]], known: Mapping[sp.Symbol, Array | float]
    ) -> tuple[Array, Array]:
        """∂Θ/∂c and ∂Θ/∂θ, by the chain rule through each reading. An input counts as a reading of itself."""
        grid = self.grid
        plant = grid.plant
        count = len(plant.inputs)
        by_field = {name: np.zeros(grid.shape) for name in (*plant.inputs, *(r.name for r in plant.readings))}
        by_input = dict(zip(by_field, np.eye(len(by_field), count), strict=True))
        for reading, (piece, weights_x, weights_y) in zip(plant.readings, grid.readings, strict=True):
            for name, values in slopes(piece).items():
                weighted = values * np.outer(weights_x, weights_y)
                if name in JETS:
                    along_x, along_y = self.trials(JETS[name], piece.points)
                    by_field[reading.name] += along_x.T @ weighted @ along_y
                else:
                    by_input[reading.name] += weighted.sum() * by_input[name]
        sensor = np.zeros((count, *grid.shape))
        direct = np.zeros((count, count))
        for i, output in enumerate(plant.outputs):
            names, formula = _slopes(output, tuple(by_field))
            for name, slope in zip(names, formula(known), strict=False):
                sensor[i] += slope * by_field[name]
                direct[i] += slope * by_input[name]
        return sensor, direct

    def trials(self, jet: Jet, points: Block) -> list[Array]:
        """For each direction, the table that takes coefficients to that derivative on the points."""
        return [along.tables[jet[i]][points[i]] for i, along in enumerate(self.grid.directions)]

    def tests(self, term: Term) -> list[Array]:
        """For each direction, the table that takes values on the term's points to rows."""
        return [along.tests[:, term.slots[i]] for i, along in enumerate(self.grid.directions)]

    def apply(self, fields: Array, shifts: Array) -> Array:
        """J(s)·c for complex fields of shape (cases, *grid.shape), each with its own s."""
        if self._products is not None:
            return self._apply_products(self._products, fields, shifts)
        rates = (fields * shifts[:, None, None] ** order for order in range(self.grid.plant.time_order + 1))
        jets = self.grid.jets([np.concatenate([rate.real, rate.imag]) for rate in rates])
        parts = ((term.slots, term.values * jets[term.jet][:, *term.points]) for term in self.terms)
        real, imaginary = np.split(self.grid.tested(2 * len(fields), parts), 2)
        return np.asarray(real + 1j * imaginary)

    def _apply_products(self, products: list[Product], fields: Array, shifts: Array) -> Array:
        cases = len(fields)
        parts = np.concatenate([fields.real, fields.imag])
        by_power = np.zeros((self.grid.plant.time_order + 1, *parts.shape))
        for product in products:
            by_power[product.power, :, *product.rows] += product.applied(parts)
        rows = np.zeros(fields.shape, complex)
        for factor in by_power[::-1]:  # Horner's rule in s.
            rows *= shifts[:, None, None]
            rows.real += factor[:cases]
            rows.imag += factor[cases:]
        return rows

    @cached_property
    def _products(self) -> list[Product] | None:
        """The terms as Kronecker products, if every coefficient is f(x)·g(y). That spares `apply` the points."""
        products = []
        for term in self.terms:
            row, column = np.unravel_index(np.abs(term.values).argmax(), term.values.shape)
            f = term.values[:, column]
            g = term.values[row] / (term.values[row, column] or 1.0)
            if not (np.abs(np.outer(f, g) - term.values) <= _ROUND_OFF * np.abs(term.values)).all():
                return None
            test_x, test_y = self.tests(term)
            trial_x, trial_y = self.trials(term.jet, term.points)
            rows_x = _rows_in_use(test_x)
            rows_y = _rows_in_use(test_y)
            in_x = (test_x[rows_x] * f) @ trial_x
            in_y = (test_y[rows_y] * g) @ trial_y
            products.append(Product(in_x, in_y, (rows_x, rows_y), term.jet.in_t))
        return products

    def sensed(self, fields: Array) -> Array:
        """The change of the outputs, along a last axis, under changes of the field."""
        return np.tensordot(fields, self.sensor, ([-2, -1], [1, 2]))

    @cached_property
    def diagonals(self) -> Array:
        """The diagonal of the factor of each power of s, of shape (powers, *grid.shape)."""
        found = np.zeros((self.grid.plant.time_order + 1, *self.grid.shape))
        for term in self.terms:
            (test_x, test_y) = self.tests(term)
            (trial_x, trial_y) = self.trials(term.jet, term.points)
            found[term.jet.in_t] += (test_x * trial_x.T) @ term.values @ (test_y * trial_y.T).T
        return found

    @cached_property
    def natural_rate(self) -> float:
        """About how fast a smooth field moves: the rate of a mode with one wave in each direction."""
        own = np.abs(self.diagonals[:, 1, 1])
        with np.errstate(all="ignore"):
            return float(np.fmin.reduce((own[0] / own[1:]) ** (1 / np.arange(1, len(own)))))

    def block(self, modes: int) -> SmoothBlock:
        """J among so many of the smoothest functions of each axis, and its lifts."""
        if modes not in self._blocks:
            self._blocks[modes] = self._assemble(modes)
        return self._blocks[modes]

    def _assemble(self, modes: int) -> SmoothBlock:
        assert isinstance(self.grid, Galerkin)
        kept_x, kept_y = (np.r_[: min(modes, axis.free), axis.free : axis.size] for axis in self.grid.axes)
        nx = len(kept_x)
        ny = len(kept_y)
        # Summed one direction at a time, the entries come in the order (test x, trial x, test y, trial y).
        pairs = np.zeros((self.grid.plant.time_order + 1, nx**2, ny**2))
        for term in self.terms:
            test_x, test_y = self.tests(term)
            trial_x, trial_y = self.trials(term.jet, term.points)
            along_x = (test_x[kept_x, None] * trial_x.T[kept_x]).reshape(nx**2, -1)
            along_y = (test_y[kept_y, None] * trial_y.T[kept_y]).reshape(ny**2, -1)
            pairs[term.jet.in_t] += np.linalg.multi_dot([along_x, term.values, along_y.T])
        matrices = pairs.reshape(-1, nx, nx, ny, ny).transpose(0, 1, 3, 2, 4)
        places = (kept_x[:, None] * self.grid.shape[1] + kept_y).ravel()
        return SmoothBlock(places, matrices.reshape(-1, nx * ny, nx * ny))
