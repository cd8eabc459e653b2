"""The modes to which each member's plant is reduced: as few as its time steps make worthwhile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from es.laws import Law
from es.laws.algebra import evaluate
from es.laws.structure import Structure, structure_of
from es.linear.resolution import BASE_STEPS, is_held
from es.linear.shape import Line
from es.linear.wiring import Wiring
from solvers.linear.delays import kernel_decay
from solvers.linear.lines import with_plain_delays
from solvers.linear.reduction import Balanced, Modes
from solvers.linear.response import Response, alike, of_unit_length
from solvers.linear.routes import Route
from solvers.parameters import Array, distinct, groups

if TYPE_CHECKING:
    from jaxtyping import Float, Int

_MODE_COUNTS = (4, 6, 8, 12, 16, 20, 32, 48)
"""Each count is a kernel to compile."""

_MODE_ERROR = 1.5e-6
"""What the modes that are left out may add to Θ, as a share of a, beside `BASE_STEPS`. That lies below their error."""


@dataclass(frozen=True)
class SharedModes:
    """The modes of a few distinct plants, with each member's index into them and how much slower it is.

    They are spread over the members only chunk by chunk, and so in threads.
    """

    plants: Modes
    kinds: Int[Array, " members"]
    slowness: Float[Array, " members"]

    @classmethod
    def unshared(cls, modes: Modes) -> SharedModes:
        count = len(modes.direct)
        return cls(modes, np.arange(count), np.ones(count))

    def __getitem__(self, members: Array) -> SharedModes:
        return SharedModes(self.plants, self.kinds[members], self.slowness[members])

    @property
    def pairs(self) -> int:
        return int(self.plants.poles.shape[1] // 2)

    def of_each(self) -> Modes:
        return self.plants[self.kinds].slowed(self.slowness)


class Reduced(NamedTuple):
    """Some members, and what stands between Z and their delay line. `error` is its effect on Θ, as a share of a."""

    members: Int[Array, " members"]
    modes: SharedModes
    error: Float[Array, " members"]


def reduced(wiring: Wiring, line: Array, law: Law, steps: Array) -> list[Reduced]:
    """The batch in pieces of equally many modes, which are as accurate as so many `steps` in a period."""
    response = wiring.response
    if response.route is not Route.MODES:
        return _of_a_delay(response, line)
    is_sampled = is_held(wiring.values)
    if not is_sampled.any():
        return _truncated(wiring, law, steps)
    # Under a sampled controller all of the plant is in the weights of its hold.
    held = np.flatnonzero(is_sampled)
    others = np.flatnonzero(~is_sampled)
    among_others = _truncated(wiring[others], law, steps[others]) if len(others) else []
    pieces = [piece._replace(members=others[piece.members]) for piece in among_others]
    errors = np.array([hold.error for hold in wiring.holds[held]])
    return [*pieces, Reduced(held, SharedModes.unshared(Modes.static(response.gain[held])), errors)]


def _of_a_delay(response: Response, line: Array) -> list[Reduced]:
    """A delay or a string needs no modes, and an exponential kernel one, which is exact."""
    decay = kernel_decay(response.system)
    if decay is None:
        return [Reduced(np.arange(len(line)), SharedModes.unshared(Modes.static(response.gain)), np.zeros(len(line)))]
    pieces = []
    for members in groups({"line": line}, ["line"]):
        count = len(members)
        modes = Modes.static(np.ones(count))
        if line[members[0]] == Line.DELAY:
            mu = response.system.evaluate(decay, response.values)[members]
            length = response.delay[members]
            weight = np.divide(mu, -np.expm1(-mu * length), 1 / length, where=mu != 0)
            # Modes come in pairs, so the second is idle.
            poles = np.outer(mu, [-1 + 0j, -1])
            residues = np.outer(weight, [1 + 0j, 0])
            modes = Modes(poles, residues, direct=np.zeros(count), lead=np.zeros(count))
        pieces.append(Reduced(members, SharedModes.unshared(modes), np.zeros(count)))
    return pieces


def distinct_plants(response: Response) -> tuple[Response, Array, Array]:
    """The plants that differ by more than their pace; each member's index into them; and how much slower it is."""
    values, slowness = of_unit_length(response.system, with_plain_delays(response.system, response.values))
    first, kinds = distinct({**values, "k": response.feedback, "points": response.points}, (*values, "k", "points"))
    return replace(response, values=values)[first], kinds, slowness


def _truncated(wiring: Wiring, law: Law, steps: Array) -> list[Reduced]:
    """Keep the fewest modes whose error in Θ, which is that of W in `solvers.linear.reduction` times U′, is small."""
    values = wiring.values
    plants, kinds, slowness = distinct_plants(wiring.response)
    largest_input = _largest_acceleration(wiring, structure_of(law)) * slowness**2
    # Steps that were added to follow a fast controller make a run no more accurate, so they need no more modes.
    refinement = np.where(np.isnan(values["steps_per_period"]), np.minimum(steps, BASE_STEPS), steps) / BASE_STEPS
    allowed = _MODE_ERROR * np.maximum(refinement**-4, 1e-3) / largest_input

    pieces = []
    for group in alike(plants.system, plants.points):
        balanced = Balanced.of(plants[group].pencil())
        members = np.flatnonzero(np.isin(kinds, group))
        own_plant = np.searchsorted(group, kinds[members])
        counts = _mode_counts(balanced, own_plant, allowed[members], values["plant_modes"][members])
        for same in groups({"modes": counts}, ["modes"]):
            count = counts[same[0]]
            chosen = members[same]
            wanted, which = np.unique(own_plant[same], return_inverse=True)
            modes = SharedModes(balanced.truncated(wanted, count), which, slowness[chosen])
            error = 2 * balanced.hankel[own_plant[same], count] * largest_input[chosen]
            pieces.append(Reduced(chosen, modes, error))
    return pieces


def _largest_acceleration(wiring: Wiring, law: Structure) -> Array:
    """About the largest U′ that the law gives, over a: its top speed, reached at the rate of its low-pass."""
    omega = wiring.values["omega"]
    known = wiring.constants(law, sense=np.ones(len(omega)))
    speed = 5 * omega if law.top_speed is None else evaluate(law.top_speed, known) / wiring.values["a"]
    corner = np.minimum(evaluate(law.corner, known), 10 * omega)
    return np.asarray(np.abs(corner * speed))


def _mode_counts(balanced: Balanced, own_plant: Array, allowed: Array, asked: Array) -> Array:
    """For each member, the modes that it `asked` for, or else the fewest whose error is `allowed`."""
    available = balanced.hankel.shape[1] - 2
    options = [count for count in _MODE_COUNTS if count <= available]
    # Past the floor of round-off, further modes add nothing.
    floor = 1e-13 * balanced.errors[own_plant, 0]
    too_few = balanced.errors[:, options[:-1]][own_plant] > np.maximum(allowed, floor)[:, None]
    fewest = np.take(options, too_few.sum(axis=1))
    return np.where(np.isnan(asked), fewest, np.minimum(asked, available - available % 2)).astype(int)
