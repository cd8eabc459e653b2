"""One member's model, with all that has been worked out from it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from threading import Lock
from typing import NamedTuple

import numpy as np

from solvers import collocation
from solvers.models.model import LinearModel
from solvers.models.projection import Centre, Dense, Projection, as_dense, centre_of, equilibrated
from solvers.models.screening import fast_unstable_pole
from solvers.models.transfer import MOST_DENSE, Inverse, Transfer, inverse_model, inverted, joined, transfer
from solvers.parameters import Array
from solvers.status import InputError

_FIRST_ORDER = 45
"""A first projection has this order for each input, which serves the three coarsest of a survey's resolutions."""

_MOST_REMEMBERED = 1024
"""So many frequencies of a large model's response are kept."""

_NODES = 21
"""More than twice as many frequencies are interpolated from this number."""

_MOST_HELD = 4_000_000
"""Entries of A in all the large models whose matrices and factors are held. Any other is made again when needed."""


class Rest(NamedTuple):
    """The constant inputs P(0)⁻¹Θ + bias hold the outputs at Θ."""

    inverse: Inverse
    bias: Array


class Matrices:
    """A model as it was `given`, and with its states and rows scaled for a natural `time`, if there is one."""

    def __init__(self, given: LinearModel, time: float | None = None) -> None:
        self.given = given
        self.model = given if time is None else equilibrated(given, time)

    @cached_property
    def centre(self) -> Centre:
        return centre_of(self.model)


_held: OrderedDict[Instance, Matrices] = OrderedDict()
_holding = Lock()


class Instance:
    """A model that `make` returns. With `is_foreign` its states are scaled first.

    Attributes:
        fault: why there is no model, if so.
        shift, time: as in its `Centre`.
    """

    def __init__(self, make: Callable[[], LinearModel], is_foreign: bool) -> None:
        self._make = make
        self._is_foreign = is_foreign
        self._small: Matrices | None = None
        self._scaled_for: float | None = None
        self._projection: Projection | None = None
        self._responses: dict[float, Transfer] = {}
        self.fault = ""
        self.delay = 0.0
        self.shift = 0.0
        self.time = 1.0
        try:
            matrices = self._matrices()
            centre = matrices.centre
        except InputError as error:
            self.fault = str(error)
            return
        self.delay = matrices.model.delay
        self.shift = centre.shift
        self.time = centre.time
        self.inputs = matrices.model.inputs
        if is_foreign and self.shift and self.inputs == 1 and not self._integrates():
            self.fault = (
                "the model has a pole at 0 that theta does not move or the output does not see; remove that state"
            )

    def _matrices(self) -> Matrices:
        """A small model is kept here. Large ones share a store, which drops those that were used longest ago."""
        if self._small:
            return self._small
        with _holding:
            if self not in _held:
                given = self._make()
                if given.states <= MOST_DENSE:
                    self._small = Matrices(given)
                    return self._small
                if self._is_foreign and self._scaled_for is None:
                    self._scaled_for = centre_of(given).time
                _held[self] = Matrices(given, self._scaled_for)
                while len(_held) > 1 and sum(each.model.A.nnz for each in _held.values()) > _MOST_HELD:
                    _held.popitem(last=False)
            _held.move_to_end(self)
            return _held[self]

    def _integrates(self) -> bool:
        """Whether the response grows without bound towards s = 0."""
        slower, slow = np.abs(self.transfer(np.array([1e-7, 1e-5]) / self.time).matrix[:, 0, 0])
        return not slower <= 10 * slow

    @property
    def model(self) -> LinearModel:
        return self._matrices().model

    @cached_property
    def fast_unstable_pole(self) -> complex:
        matrices = self._matrices()
        return fast_unstable_pole(matrices.model, matrices.given, self.time)

    def prepare(self) -> None:
        """Work out now what any survey asks of a large model, whose matrices may have left the store by then."""
        if self.fault or self._small:
            return
        self._projected(_FIRST_ORDER)
        if self._is_foreign:
            _ = self.fast_unstable_pole
            _ = self.rest

    @cached_property
    def rest(self) -> Rest:
        if self.shift:
            # P(0) is infinite. What is left of its inverse is round-off, unless another input has a finite gain.
            found = transfer(inverse_model(self.model), np.zeros(1))
            matrix = found.matrix * (self.inputs > 1 or np.isnan(found.matrix).any())
            return Rest(Inverse(matrix, np.zeros(1)), found.unforced[0].real)
        found = self.transfer(np.zeros(1))
        inverse = inverted(found)
        with np.errstate(invalid="ignore"):
            return Rest(inverse, -(inverse.matrix[0] @ found.unforced[0]).real)

    def transfer(self, omega: Array) -> Transfer:
        """The response at increasing frequencies, without the delay."""
        if self._small:
            return transfer(self.model, 1j * omega)
        if len(omega) <= 2 * _NODES:
            return joined(map(self._response, omega.tolist()))
        # Each frequency of a large model costs a factorisation, but the response is smooth between a few.
        width = omega[-1] - omega[0]
        known = self.transfer(omega[0] + width * collocation.chebyshev_points(_NODES))
        tail = np.abs(np.tensordot(collocation.to_series(_NODES)[-3:], known.matrix, 1)).sum(axis=0)
        negligible = 1e-13 * np.abs(known.matrix).min(axis=0) + 3 * known.error.min(axis=0)
        if not (tail <= negligible).all():
            return joined(map(self.transfer, np.array_split(omega, 2)))
        weights = collocation.chebyshev_interpolation((omega - omega[0]) / width, _NODES)
        error = np.tensordot(np.abs(weights), known.error, 1) + tail
        return Transfer(np.tensordot(weights, known.matrix, 1), weights @ known.unforced, error)

    def _response(self, omega: float) -> Transfer:
        if (found := self._responses.get(omega)) is None:
            if len(self._responses) >= _MOST_REMEMBERED:
                self._responses.clear()
            matrices = self._matrices()
            known = matrices.centre.solve if omega == self.shift == 0 else None
            found = self._responses[omega] = transfer(matrices.model, np.array([1j * omega]), known)
        return found

    def dense(self, order: int) -> Dense:
        """A small model as it is, and a large one reduced to about `order` states for each input."""
        if self._small:
            return as_dense(self.model)
        return self._projected(order).dense(order * self.inputs)

    def _projected(self, order: int) -> Projection:
        if self._projection is None or self._projection.most < order * self.inputs:
            most = _FIRST_ORDER if order <= _FIRST_ORDER else 3 * order // 2
            matrices = self._matrices()
            self._projection = Projection.of(matrices.model, matrices.centre, most * self.inputs)
        return self._projection
