"""One sweep of a check: its loops, from their periodic orbits or from runs, and whether they can be trusted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

import es
from bench.tasks.seek import SeekTask
from bench.tasks.stored import StoredDither
from bench.theorem.check import Check, Fault
from bench.theorem.fields import NORMS, field_norms
from es.laws.structure import structure_of
from es.tuning import chosen_keys
from solvers import Array, Dither, Options, Plant, Status, Values, Verdicts
from solvers.parameters import size, take
from solvers.settings import by_scoped_name

if TYPE_CHECKING:
    from jaxtyping import Inexact

SWEPT = ("omega", "a", "K")

_DECAYED = 20
"""A run lasts at least this many time constants of its orbit."""
_MOST_PERIODS = 200_000


@dataclass(frozen=True)
class SweptLoops:
    """The loops of a check.

    Attributes:
        earlier: for runs in time, the figures of the same runs stopped a quarter sooner.
        command: for periodic orbits, the harmonics of U.
    """

    values: Values
    figures: dict[str, Array]
    verdicts: Verdicts
    earlier: dict[str, Array] | None = None
    command: Inexact[Array, "members harmonics"] | None = None

    def figure(self, plant: Plant, quantity: str) -> Array:
        """One figure of each loop."""
        if quantity in NORMS and quantity not in self.figures:
            assert self.command is not None
            self.figures.update(field_norms(plant, self.values, self.command))
        return self.figures[quantity]

    def fault(self, check: Check) -> Fault | None:
        """The status and reason of the first loop whose figure is not that of a settled loop."""
        verdicts = self.verdicts[np.arange(size(self.values))]  # A copy.
        if self.earlier is not None:
            last = self.figures[check.quantity]
            change = last - self.earlier[check.quantity]
            allowed = check.within * np.abs(last) / 10 if check.against else check.within
            passing = not check.against and abs(last[0] - check.expected) <= check.within
            reason = f"the run has not settled: {check.quantity} still changes; raise horizon"
            verdicts.fail(~(np.abs(change) <= allowed) & (not passing), Status.NOT_CONVERGED, reason)
        if verdicts.ok.all():
            return None
        first = np.flatnonzero(~verdicts.ok)[0]
        swept = (name for name in SWEPT if name in self.values)
        place = ", ".join(f"{name}={self.values[name][first]:.4g}" for name in swept)
        return Fault(verdicts.status[first], f"at {place}: {verdicts.reason[first]}")

    def floor(self, check: Check) -> Array:
        """A hundred times the round-off in a check's figure. A law with a washout is run without y*."""
        absolute = {name: np.abs(column) for name, column in self.values.items()}
        level = absolute["y_star"] * (not structure_of(es.load_law(check.law)).ignores_level)
        # Round-off in y shifts the estimate of the optimum by that over the slope aH.
        position = absolute["Theta_star"] + absolute["a"] + level / (absolute["a"] * absolute["H"])
        sizes = {
            "sup_y": level + position * absolute["a"] * absolute["H"],
            "decay_rate": 1e5 * absolute["omega"],
            # These have the input's unit, and follow from a signal that another check holds above its round-off.
            **dict.fromkeys(("sup_theta", "sup_U", *NORMS), 0 * position),
        }
        return 1e-14 * sizes.get(check.quantity, position)


def covers(task: SeekTask, settings: Mapping[str, ArrayLike], nominal: Values) -> bool:
    """Whether the task has a dither for each loop of a check's `settings`. A file serves only its own frequencies."""
    if task.stored is None:
        return True
    omega = np.atleast_1d(settings.get("omega", nominal["omega"]))
    held = np.isclose(omega[:, None], task.stored.dither.omega, rtol=1e-12, atol=0).any(axis=1).all()
    return bool(held) and (task.plant.system.linear or "a" not in settings)


def measure(task: SeekTask, check: Check, settings: Mapping[str, ArrayLike], nominal: Values) -> SweptLoops:
    """The loops of a check, with the user's `settings` under the check's own."""
    task = replace(task, law=es.load_law(check.law))
    names = {parameter.key for parameter in task.parameters()}
    chosen = {key: nominal[key] for key in chosen_keys(task.law) if key != "horizon" and key in nominal}
    given = {name: value for name, value in {**chosen, **settings, **check.settings}.items() if name in names}
    if task.stored:
        task = replace(task, stored=_scaled(task, given, nominal))
        given.pop(task.stored.parameter().key, None)  # type: ignore[union-attr]
    given = by_scoped_name(task.parameters(), given)
    values = task.values({"loop.horizon": nominal["horizon"], **given})
    if not task.plant.system.time_invariant:
        return _run(task, given, values)
    orbits = task.call(es.orbits, values, Options(keep=True))
    largest = orbits.figures["floquet"]
    remedy = f"check the dither, or {structure_of(task.law).lower_gain}"
    orbits.verdicts.fail(
        largest >= 1, Status.NOT_CONVERGED, lambda i: f"the orbit is unstable (multiplier {largest[i]:.4g}); {remedy}"
    )
    if check.by_run and orbits.verdicts.ok.all():
        longest = _MOST_PERIODS * 2 * np.pi / values["omega"]
        needed = np.minimum(_DECAYED / orbits.figures["decay_rate"], longest)
        return _run(task, {"loop.horizon": np.maximum(values["horizon"], needed), **given}, values)
    return SweptLoops(values, orbits.figures, orbits.verdicts, command=orbits.command)


def _run(task: SeekTask, given: Mapping[str, ArrayLike], values: Values) -> SweptLoops:
    """Runs that start half a dither's amplitude below the optimum: the theorem is local."""
    start = values["Theta_star"] - values["a"] / 2
    values = task.values({"loop.Theta_0": start, "loop.horizon": values["horizon"], **given})
    count = size(values)
    both = take(values, np.tile(np.arange(count), 2))
    both["horizon"] = both["horizon"] * np.repeat([1, 0.75], count)
    loops = task.call(es.seek, both, Options(device="cpu"))
    last = {name: figure[:count] for name, figure in loops.figures.items()}
    earlier = {name: figure[count:] for name, figure in loops.figures.items()}
    return SweptLoops(values, last, loops.verdicts[:count], earlier)


def _scaled(task: SeekTask, given: Mapping[str, ArrayLike], nominal: Values) -> StoredDither:
    """For each loop, the stored dither that `seek` would take at the nominal a, scaled to the loop's own a."""
    a = task.values(by_scoped_name(task.parameters(), given))["a"]
    at_nominal = {**given, "a": nominal["a"].repeat(len(a))}
    stored = task.source(task.values(by_scoped_name(task.parameters(), at_nominal)))
    assert isinstance(stored, Dither)
    each = stored[np.arange(len(a)) % len(stored)]
    scale = (a / nominal["a"])[:, None, None]
    slope = None if each.slope is None else each.slope * scale
    scaled = replace(each, harmonics=each.harmonics * scale, slope=slope)
    return StoredDither(scaled, {"omega": each.omega, "a": a})
