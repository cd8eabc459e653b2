"""`Response`: how a plant carries its input to its output, as a gain, a lag, and modes or taps on a delay line."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import TYPE_CHECKING, Self

import numpy as np

from solvers.linear import lines
from solvers.linear.delays import kernel_lag, kernel_weights, reflection
from solvers.linear.pencil import Pencil
from solvers.linear.realisation import realised, unknowns_per_point
from solvers.linear.routes import Route, route_of
from solvers.parameters import Array, Values, chunks, distinct, groups, size, take
from solvers.planning.kernels import kernel_rule
from solvers.planning.truth import transfer_matrix
from solvers.plant.description import Plant
from solvers.plant.notation import FIELD, symbol, u, u_x, u_xx, x
from solvers.runtime.clock import compiling
from solvers.system.normal_form import System

if TYPE_CHECKING:
    from jaxtyping import Complex, Float, Num

POINTS = (20, 30, 45, 68, 100, 150)
"""The collocation points on which a plant is tried."""

MATRIX_ENTRIES = 2**20
"""Members are discretised together up to this many entries of their matrices."""


@dataclass(frozen=True)
class Response:
    """A batch of plants under the inner loop θ = v − `feedback`·Θ. At rest, Θ = `gains`·v + `offset`.

    That of a nonlinear plant is its linearisation's, at the operating point r. A free front integrates its input,
    and its response is from the energy that it has been given, in lengths of melt.

    Attributes:
        values: the plant's parameters, and r.
        points: how many collocation points resolve each member; 0 where none are needed.
        gains, direction, gain, lag, offset, bias: as in `Moments`.
    """

    plant: Plant
    values: Values
    feedback: Float[Array, " members"]
    points: Num[Array, " members"]
    gains: Float[Array, "members inputs"]
    direction: Float[Array, "members inputs"]
    gain: Float[Array, " members"]
    lag: Float[Array, " members"]
    offset: Float[Array, " members"]
    bias: Float[Array, "members inputs"]

    @classmethod
    def of(cls, plant: Plant, values: Values, feedback: Array, points: Array) -> Response:
        """The response of each member. `survey` finds the `feedback` and the `points`."""
        values = {key: values[key] for key in deciding(plant.system)}
        asked = {**values, "k": feedback, "points": points}
        first, kinds = distinct(asked, asked)
        found = _of_distinct(plant, take(values, first), feedback[first], points[first])
        return replace(found[kinds], values=values)

    def __getitem__(self, members: Array | slice) -> Self:
        if len(self.gain) == 1 and isinstance(members, np.ndarray) and members.shape == (1,) and members.dtype != bool:
            return self  # A single loop takes its one member again and again.
        names = (field.name for field in fields(self) if field.name not in ("plant", "values"))
        arrays = {name: _taken(getattr(self, name), members) for name in names}
        return type(self)(self.plant, take(self.values, members), **arrays)

    @property
    def system(self) -> System:
        return self.plant.system

    @property
    def route(self) -> Route:
        return route_of(self.system)

    @property
    def delay(self) -> Array:
        """How long the input takes to cross the delay line, if there is one. Modes may stand behind one too."""
        if self.route is Route.KERNEL:
            return self.system.evaluate(self.system.length, self.values)
        return lines.delays(self.system, self.values).span if self.route is Route.MODES else self.lag

    @property
    def reflection(self) -> Array:
        """The factor by which a round trip multiplies a string's free waves; zero without a damper."""
        return reflection(self.system, self.values)

    @property
    def is_spread(self) -> bool:
        """Whether modes stand behind more than a single delay. `taps` then gives that line."""
        return lines.is_spread(self.system)

    def taps(self, step: Float[Array, "#members"]) -> Float[Array, "lags members"]:
        """A kernel or a spread line, as weights on past samples `step` apart."""
        if self.route is Route.KERNEL:
            return kernel_weights(self.plant, self.values, step)
        return lines.line_weights(self.system, self.values, step)

    def steady_input(self, output: Array) -> Array:
        """The constant θ, or its real part, that holds Θ at `output`."""
        return np.asarray(self.bias[:, 0] + output * (self.direction[:, 0] / self.gain - self.feedback))

    def pencil(self, points: int | None = None) -> Pencil:
        """The plants without their `delay`, under their inner loops, by default on the first member's `points`."""
        return realised(self.system, self.values, points or int(self.points[0])).closed(self.feedback)

    def transfer(self, omega: Float[Array, "#members"]) -> Complex[Array, "members inputs"]:
        """Θ for a unit e^{iωt} of each input. It is ground truth's, not a grid's."""
        if self.route is Route.STRING:
            trip = np.exp(-1j * omega * self.lag)
            rho = self.reflection
            return np.asarray((1 + rho) * trip / (1 + rho * trip**2))[:, None]
        batch = {**self.values, "omega": omega}
        first, kinds = distinct(batch, batch)
        open_loop = transfer_matrix(self.plant, take(self.values, first), omega[first])[kinds, 0]
        return np.asarray(open_loop / (1 + self.feedback[:, None] * open_loop))

    def roll_off(self) -> Callable[[Array], Array]:
        """|P(iω)/P(0)| as a function of one frequency for each member. It is quick, and needs no ground truth."""
        pencil = self.pencil() if self.route is Route.MODES else None

        def passed(omega: Array) -> Array:
            if pencil is not None:
                per_input = pencil.states(1j * omega)[:, pencil.outputs.start]
                return (per_input * self.direction).sum(axis=1) / self.gain
            if self.route is Route.KERNEL:
                return kernel_rule(self.plant, {**self.values, "omega": omega}).gain(omega * self.delay)
            if self.route is Route.FRONT:
                return 1 / np.cosh(np.sqrt(2j * omega * self.lag))
            return self.transfer(omega)[:, 0] if self.route is Route.STRING else np.ones(len(omega))

        return lambda omega: np.abs(passed(omega)) * lines.passed(self.system, self.values, omega)


def deciding(system: System) -> tuple[str, ...]:
    """The keys on which a plant's response depends. A batch needs at least one."""
    return system.keys if system.linear and system.keys else (*system.keys, "r")


def alike(system: System, points: Array) -> list[Array]:
    """The members in groups that can be discretised together: on equally many points, and few enough."""
    pieces: list[Array] = []
    for members in groups({"points": points}, ["points"]):
        unknowns = (int(points[members].max()) + 4) * unknowns_per_point(system)
        most = max(int(MATRIX_ENTRIES // unknowns**2), 1)
        pieces += [members[chunk] for chunk in chunks(len(members), most)]
    return pieces


def _taken(array: Array, members: Array | slice) -> Array:
    """Rows of an array. One that repeats a single row still takes no memory."""
    if isinstance(members, slice) or (array.strides[0] and len(array) > 1):
        return array[members]
    count = int(np.count_nonzero(members)) if members.dtype == bool else len(members)
    return np.broadcast_to(array[:1], (count, *array.shape[1:]))


def _of_distinct(plant: Plant, values: Values, feedback: Array, points: Array) -> Response:
    """The response of plants that all differ. Delay lines, strings and fronts have a gain of 1, and a known lag."""
    system = plant.system
    count = len(feedback)
    inputs = len(system.inputs)
    gains, direction = np.ones((2, count, inputs))
    gain, lag = np.ones((2, count))
    offset = np.zeros(count)
    bias = np.zeros((count, inputs))
    if system.front:
        lag = values["r"] ** 2 / (2 * system.evaluate(system.front.diffusivity, values))
    elif route_of(system) is Route.KERNEL:
        lag = kernel_lag(plant, values)
    elif system.line or system.damper is not None:
        lag = system.evaluate(system.length, values)
    else:
        for group in alike(system, points):
            open_loop = realised(system, take(values, group), int(points[group[0]]))
            moments = open_loop.closed(feedback[group]).moments()
            gains[group] = moments.gains
            direction[group] = moments.direction
            gain[group] = moments.gain
            lag[group] = moments.lag
            offset[group] = moments.offset
            bias[group] = moments.bias
        lag = lag + lines.delays(system, values).lag
    return Response(plant, values, feedback, points, gains, direction, gain, lag, offset, bias)


def of_unit_length(system: System, values: Values) -> tuple[dict[str, Array], Array]:
    """A batch whose plants are these sped up by a factor, and that factor.

    Under plain diffusion between plain ends the length only scales time, so all lengths share one plant.
    """
    one = np.broadcast_to(1.0, size(values))
    if not _only_scales_time(system):
        return dict(values), one
    return {**values, system.length.name: one}, values[system.length.name] ** 2


@cache
@compiling()
def _only_scales_time(system: System) -> bool:
    """Whether the plant is u_t = c·u_xx with no other length in it, such as that of a Robin condition."""
    scalar = system.scalar
    if not (scalar and scalar.left and scalar.time_order == 1 and system.homogeneous and system.autonomous):
        return False
    left, right, output = (form.expression for form in (scalar.left, scalar.right, scalar.output))
    length = symbol(system.length.name)
    if (scalar.rate / u_xx).has(*FIELD, x, length) or any(end.has(length) for end in (left, right, output)):
        return False
    is_robin = left.has(u) and left.has(u_x)
    return not is_robin and not right.has(u_x) and not output.has(u_x)
