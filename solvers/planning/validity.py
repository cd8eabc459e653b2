"""Whether a dither exists and is physical. These are facts about the plant, whatever the method."""

from __future__ import annotations

import numpy as np

from solvers.parameters import Array, Values, size, take
from solvers.planning import stefan
from solvers.planning.kernels import kernel_rule
from solvers.planning.numerical import steady_state
from solvers.plant.description import Plant
from solvers.plant.parts import FreeBoundary
from solvers.settings import by_bare_name
from solvers.status import Status, Verdicts
from solvers.system.special import COLDEST

_SMALLEST_GAIN = 1e-7


def obstacles(plant: Plant, values: Values) -> Verdicts:
    """Fail the members for which no dither exists."""
    verdicts, part = Verdicts.passing(size(values)), plant.part
    omega, a, r = values["omega"], values["a"], values["r"]
    if plant.system.line and plant.system.line.density is not None:
        gain = _kernel_gain(plant, values)
        verdicts.refuse(np.isnan(gain), "the kernel's weight on 0 < sigma < D is zero or not finite; change it")
        verdicts.refuse(
            gain < _SMALLEST_GAIN,
            lambda i: (
                f"no dither exists at omega={omega[i]:g}, D={values['plant.D'][i]:g}: the kernel averages this "
                f"frequency away (omega*D = {omega[i] * values['plant.D'][i] / np.pi:.6g} pi); change omega or D"
            ),
        )
    elif isinstance(part, FreeBoundary):
        verdicts.fail(
            r <= a,
            Status.INVALID,
            lambda i: f"the front reaches zero, because r={r[i]:g} is not above a={a[i]:g}; raise r or lower a",
        )
    elif not plant.linear:
        verdicts.fail(
            ~(np.abs(steady_state(plant, values, np.ones(1))).max(axis=(1, 2)) < 1e12),
            Status.INVALID,
            lambda i: (
                f"the steady state with the output at r={r[i]:g} blows up inside the domain; "
                f"bring r closer to 0, or change {' or '.join(plant.names)}"
            ),
        )
    return verdicts


def unphysical(plant: Plant, values: Values) -> Verdicts:
    """Fail the members whose dither exists on paper but drives the plant out of its physics."""
    verdicts = Verdicts.passing(size(values))
    if isinstance(plant.part, FreeBoundary):
        with np.errstate(all="ignore"):
            lowest = np.concatenate([stefan.coldest(batch) for batch in _pieces(values)])
        verdicts.fail(
            ~(lowest > COLDEST),
            Status.INVALID,
            lambda i: (
                f"the dither supercools the liquid to {lowest[i]:.3g} at r={values['r'][i]:g}, past the "
                f"bound {COLDEST:g}; lower a, omega or r"
            ),
        )
    return verdicts


def _kernel_gain(plant: Plant, values: Values) -> Array:
    """|P(iω)| of a distributed delay."""
    if plant.exact:
        with np.errstate(all="ignore"):
            return values["a"] / np.abs(plant.exact(by_bare_name(values)).harmonics[:, 0, 1])
    gains = []
    for batch in _pieces(values):
        delays, weights, _ = kernel_rule(plant, batch)
        gains.append(np.abs((weights * np.exp(-1j * np.outer(batch["omega"] * batch["plant.D"], delays))).sum(axis=1)))
    return np.concatenate(gains)


def _pieces(values: Values, length: int = 256) -> list[Values]:
    return [take(values, slice(start, start + length)) for start in range(0, size(values), length)]
