"""How finely each member is resolved, in time and in the plant's modes, and the limits on the work that follows."""

from __future__ import annotations

import numpy as np

from es.law import Law
from es.linear.step import Line
from es.linear.wiring import Wiring
from es.objective import Objective
from es.settings import NOISE_HOLDS, period_count
from solvers.linear.delays import kernel_decay
from solvers.linear.reduction import Balanced, Modes
from solvers.linear.statespace import state_space
from solvers.linear.survey import has_poles, rescaled
from solvers.parameters import Array, Values, distinct, groups, size, take
from solvers.plant.description import Plant
from solvers.plant.parts import BoundaryDamper, DelayLine

BASE_STEPS = 64
MOST_STEPS = 2**17
MOST_WORK = 1e9
"""Steps of one loop, where 50 taps of a kernel count as one."""
MOST_SAMPLES = 2**21
"""Periods of one loop, and samples in its delay line."""

_MODE_COUNTS = (4, 6, 8, 12, 16, 20)
"""Each count is a kernel to compile."""


def choose_steps(plant: Plant, wiring: Wiring, law: Law, objective: Objective) -> None:
    """Fill in `steps_per_period` and `line`, and refuse the members that would be unstable or take too long.

    The dither needs `BASE_STEPS`. A faster part of the controller needs more, though less than in proportion,
    because the faster it is, the less of it is left in Z.
    """
    values, verdicts = wiring.values, wiring.verdicts
    omega, a, asked = values["omega"], values["a"], values["steps_per_period"]
    period = 2 * np.pi / omega
    optimum = objective.optimum(values, values["Theta_0"])
    hessian = np.abs(np.nan_to_num(optimum["H"]))
    if not law.means and not law.washout:
        hessian = hessian + 8 * np.abs(np.nan_to_num(optimum["y_star"])) / a**2
    fastest = np.maximum(values["c"], np.sqrt(values["c"] * values["K"] * hessian))
    for corner in {"omega_h", "omega_l"} & values.keys():
        fastest = np.maximum(fastest, values[corner])
    fewest = period * fastest / 2
    if isinstance(plant.part, BoundaryDamper):
        fewest = np.maximum(fewest, period / values["plant.D"])
    carried = np.abs(wiring.arrival) > 1e-4 * a[:, None]
    harmonic = (carried * np.arange(carried.shape[1])).max(axis=1)
    if law.clip:
        # A high gain sharpens the corners that the clip puts into the command.
        fastest = np.maximum(fastest, np.minimum(10 * values["K"] * hessian, 200 * omega))
    needed = np.maximum(BASE_STEPS * np.maximum(fastest / omega, 1) ** 0.5, np.maximum(2 * fewest, 8 * harmonic))
    # Half-octaves, so that scattered members still share batches.
    octave = 2 ** np.floor(np.log2(needed))
    steps = np.where(np.isnan(asked), octave * np.ceil(2 * needed / octave - 0.2) / 2, asked)
    values["refinement"] = np.nan_to_num(asked / BASE_STEPS, nan=1)
    steps = np.where(values["noise"] > 0, NOISE_HOLDS * np.ceil(steps / NOISE_HOLDS), steps)
    values["steps_per_period"] = steps
    verdicts.refuse(
        asked < fewest,
        lambda i: f"steps_per_period={asked[i]:g} cannot follow this loop; set at least {np.ceil(fewest[i]):g}",
    )
    delay = (
        0 if has_poles(plant) else values["plant.D"] if isinstance(plant.part, DelayLine) else values["lag"]
    ) / period
    values["line"] = line = _lines(plant, values, delay * steps)
    periods = period_count(values)
    work = periods * steps * np.where(line == Line.KERNEL, 1 + delay * steps / 50, 1)
    for excess, limit, what, remedy in (
        (steps, MOST_STEPS, "steps in a period", "raise omega or D, or lower c or K"),
        (periods, MOST_SAMPLES, "periods", "shorten horizon or lower omega"),
        (4 * delay * steps, MOST_SAMPLES, "samples of its delay", "lower D, omega or c"),
        (work, MOST_WORK, "steps", "shorten horizon, or lower omega or c"),
    ):
        reason = f"this loop needs {{:.3g}} {what}, past the limit of {limit:.3g}; {remedy}"
        verdicts.refuse(~(excess <= limit), lambda i, excess=excess, reason=reason: reason.format(excess[i]))  # type: ignore[misc]


def _lines(plant: Plant, values: Values, spans: Array) -> Array:
    """Each member's `Line`, given its delay in steps."""
    part, count = plant.part, size(values)
    if has_poles(plant):
        return np.broadcast_to(Line.NONE, count)
    if not plant.system.line or plant.system.line.density is None:
        return np.broadcast_to(Line.ECHO if isinstance(part, BoundaryDamper) else Line.DELAY, count)
    if (decay := kernel_decay(plant)) is None:
        return np.broadcast_to(Line.KERNEL, count)
    # One state carries an exponential kernel, unless that state would grow or the kernel is shorter than a step.
    return np.where((plant.evaluate(decay, values) >= 0) & (spans > 2), Line.DELAY, Line.KERNEL)


def reduced(plant: Plant, values: Values, law: Law) -> list[tuple[Array, Modes]]:
    """What stands between Z and the delay line, if any, as (members, modes) pieces of equally many modes."""
    everyone = np.arange(size(values))
    if has_poles(plant):
        pieces = []
        for members in groups(values, ["degree"]):
            pieces += [(members[part], modes) for part, modes in _truncated(plant, take(values, members), law)]
        return pieces
    if (decay := kernel_decay(plant)) is None:
        return [(everyone, Modes.static(values["gain"]))]
    carried, pieces = values["line"] == Line.DELAY, []
    for members in groups(values, ["line"]):
        modes = Modes.static(np.ones(len(members)))
        if carried[members[0]]:
            mu, length = plant.evaluate(decay, values)[members].astype(float), values["plant.D"][members]
            weight = np.divide(mu, -np.expm1(-mu * length), 1 / length, where=mu != 0)
            modes = Modes(np.outer(mu, [-1 + 0j, -1]), np.outer(weight, [1 + 0j, 0]), modes.lead, modes.lead)
        pieces.append((members, modes))
    return pieces


def _truncated(plant: Plant, values: Values, law: Law) -> list[tuple[Array, Modes]]:
    """Keep the fewest modes whose error in Θ, which is that of W times U′, lies below the error of the steps."""
    values, slowness = rescaled(plant, values)
    first, kinds = distinct(values, (*plant.keys, "feedback"))
    plants = take(values, first)
    balanced = Balanced.of(state_space(plant, plants, int(values["degree"][0])).closed(plants["feedback"]))
    a, omega = values["a"], values["omega"]
    swing = a * omega * np.minimum(values["c"], 10 * omega) * (values["rate_limit"] if law.clip else 5)
    allowed = 3e-7 * np.maximum(values["refinement"] ** -4, 1e-3) / (swing * slowness**2)
    # Past the floor of round-off, further modes add nothing.
    allowed = np.maximum(allowed, 1e-13 * balanced.errors[kinds, 0])
    enough = (balanced.errors[:, _MODE_COUNTS[:-1]][kinds] > allowed[:, None]).sum(axis=1)
    counts = np.where(np.isnan(values["plant_modes"]), np.take(_MODE_COUNTS, enough), values["plant_modes"])
    pieces = []
    for members in groups({"modes": counts}, ["modes"]):
        wanted, which = np.unique(kinds[members], return_inverse=True)
        pieces.append((members, balanced.truncated(wanted, int(counts[members[0]]))[which].slowed(slowness[members])))
    return pieces
