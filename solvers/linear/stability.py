"""Open-loop stability, the parameter that is to blame for its loss, and the inner loop θ = v − kΘ that restores it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from solvers.linear.pencil import Pencil
from solvers.linear.realisation import realised
from solvers.parameters import Array, Parameter, Values, take
from solvers.plant.description import Plant
from solvers.plant.notation import symbol

if TYPE_CHECKING:
    from jaxtyping import Float, Inexact

_MARGIN = 1e-8
"""A pole this close to the imaginary axis, relative to its size or to the natural rate, counts as on it."""

_AGREEMENT = 1e-5
"""A pole is the plant's, and not the grid's, if a finer grid has it too within this."""

_WIDEST = 9.0
"""The search for a gain covers sinh(±9)/20, about 200, times 1/|P| at the natural rate."""
_ZOOMS = 9


@dataclass(frozen=True)
class Spectrum:
    """The rightmost pole of each member, and its natural time.

    The pole is −∞ where there is none, and NaN where the plant is singular.
    """

    pole: Inexact[Array, " members"]
    time: Float[Array, " members"]

    @classmethod
    def of(cls, pencil: Pencil, finer: Pencil | None = None, within: Array | None = None) -> Spectrum:
        """Only those poles count that a `finer` discretisation has too, and that are `within` a distance of 0."""
        poles = pencil.poles()
        if within is not None:
            poles = np.where(np.abs(poles) > within[:, None], -np.inf, poles)
        if finer is not None:
            with np.errstate(invalid="ignore"):
                distances = np.abs(poles[:, :, None] - finer.poles()[:, None])
            gaps = np.nan_to_num(distances, nan=np.inf).min(axis=2)
            spurious = gaps > _AGREEMENT * (np.abs(poles) + 1 / pencil.time[:, None])
            poles = np.where(spurious, -np.inf, poles)
        # Among poles on the axis, the slowest oscillation is the one to name. Their rank is 0, or a hair above.
        margin = _margin(poles, pencil.time[:, None])
        with np.errstate(invalid="ignore", divide="ignore"):
            rank_on_axis = (poles.imag > margin) * 1e-300 / np.abs(poles)
        rank = np.where(np.abs(poles.real) < margin, rank_on_axis, poles.real)
        rightmost = np.nan_to_num(rank, nan=0.0).argmax(axis=1)
        return cls(poles[np.arange(len(poles)), rightmost], pencil.time)

    @property
    def stable(self) -> Array:
        return np.asarray(self.pole.real < -_margin(self.pole, self.time))

    @property
    def unstable(self) -> Array:
        return np.asarray(self.pole.real > _margin(self.pole, self.time))

    @property
    def undamped(self) -> Array:
        """Whether a mode oscillates for ever."""
        return np.asarray(~self.stable & ~self.unstable & (np.abs(self.pole.imag) * self.time > _MARGIN**0.5))

    @property
    def integrating(self) -> Array:
        """Whether there is a pole at 0, and none beyond it."""
        return np.asarray(~self.stable & ~self.unstable & ~self.undamped & np.isfinite(self.pole))


def _margin(poles: Array, time: Array) -> Array:
    return np.asarray(_MARGIN * np.maximum(np.nan_to_num(np.abs(poles), posinf=0.0), 1 / time))


def best_feedback(pencil: Pencil) -> Float[Array, " members"]:
    """The gain k whose slowest closed-loop pole decays fastest. That pole may still be unstable.

    Where the sensor sits at the input, more gain is always a little faster. The k that gives half of the fastest
    decay is then taken, since the law needs a plant whose lag is that of the field and not of the gain.
    """
    count = len(pencil.time)
    # A trial stands for k = unit·sinh(trial), which spans both signs and several decades.
    unit = 0.05 / np.abs(pencil.transfer(3j / pencil.time))

    def growth(trial: Array) -> Array:
        feedback = unit * np.sinh(trial)
        rate = np.nan_to_num(pencil.closed(feedback).growth(), nan=np.inf)
        return np.where(pencil.is_overdriven(feedback), np.inf, rate)

    # The decay rate has corners where poles meet, so the search scans a grid and then zooms in on its best point.
    members = np.arange(count)
    scan = np.linspace(-_WIDEST, _WIDEST, 37)
    rates = np.array([growth(np.full(count, trial)) for trial in scan])
    best = scan[rates.argmin(axis=0)]
    fastest = rates.min(axis=0)
    spacing = scan[1] - scan[0]
    for _ in range(_ZOOMS):
        spacing /= 3
        # The neighbours on the last grid, three steps away, are no better. Only past the scan's ends are they new.
        at_an_end = (np.abs(best) >= _WIDEST).any()
        steps = np.arange(-3, 4) if at_an_end else np.arange(-2, 3)
        trials = best + spacing * steps[:, None]
        rates = np.array([growth(trial) if step else fastest for step, trial in zip(steps, trials, strict=True)])
        best = trials[rates.argmin(axis=0), members]
        fastest = rates.min(axis=0)

    unbounded = (np.abs(best) > _WIDEST) & (fastest < 0)
    if not unbounded.any():
        return np.asarray(unit * np.sinh(best))
    weak = np.zeros(count)
    strong = best
    for _ in range(24):
        middle = (weak + strong) / 2
        enough = growth(middle) < fastest / 2
        weak = np.where(enough, weak, middle)
        strong = np.where(enough, middle, strong)
    return np.asarray(unit * np.sinh(np.where(unbounded, strong, best)))


def stability_limit(plant: Plant, member: Values, points: int) -> str:
    """For one unstable member, the change of a single parameter that makes it stable, such as "lam < 3.623089"."""
    system = plant.system

    def stable(key: str, trials: Array) -> Array:
        batch = {**take(member, np.zeros(len(trials), int)), key: trials}
        with np.errstate(all="ignore"):
            return np.asarray(realised(system, batch, points).growth() < 0)

    in_equations = (partial for partial in system.partials if partial.row < len(system.fields))
    reactions = [partial.expression for partial in in_equations if partial.term.in_x == partial.term.in_t == 0]

    def innocence(parameter: Parameter) -> tuple[bool, bool]:
        """The likeliest cause is a reaction rate, and then whatever the user has changed."""
        is_rate = any(reaction.has(symbol(parameter.key)) for reaction in reactions)
        return not is_rate, member[parameter.key][0] == parameter.default

    for parameter in sorted(plant.parameters, key=innocence):
        bad = float(member[parameter.key][0])
        # Look for a stable value on both sides and towards zero, and bisect from the nearest one.
        steps = np.outer(2.0 ** np.arange(-2, 7) * (abs(bad) or 1), [-1, 1]).ravel()
        trials = np.concatenate([bad + steps, bad / 4.0 ** np.arange(1, 5)])
        trials = trials[parameter.domain.holds(trials)]
        trials = trials[stable(parameter.key, trials)] if len(trials) else trials
        if not len(trials):
            continue
        good = trials[np.abs(trials - bad).argmin()]
        side = "<" if good < bad else ">"
        negligible = 1e-9 * max(abs(good), abs(bad))
        for _ in range(34):
            middle = (good + bad) / 2
            if stable(parameter.key, np.array([middle]))[0]:
                good = middle
            else:
                bad = middle
        return f"{parameter.name} {side} {good if abs(good) > negligible else 0.0:.7g}"
    return ""
