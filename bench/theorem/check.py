"""What a check is, and how its points become a slope and a verdict."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from es import Law
from solvers import Array, Status

if TYPE_CHECKING:
    from jaxtyping import Float, Num

GROWTH = "sqrt(omega/2)"
"""The abscissa of (4.2). It is the only one that is not taken in logarithms."""
FEWEST_POINTS = 3


class Finding(NamedTuple):
    """What a check found, beside what it expected. Its entries are the columns of docs/bounds.md."""

    status: str
    reason: str
    slope: float = np.nan
    slope_low: float = np.nan
    slope_high: float = np.nan
    value: float = np.nan
    expected: float = np.nan
    within: float = np.nan
    claimed: float = np.nan
    verdict: str = "undecided"


FIELDS = tuple(name for name in Finding._fields if name not in ("status", "reason"))


class Fault(NamedTuple):
    """Why the points of a check cannot be trusted."""

    status: str
    reason: str


class Slope(NamedTuple):
    """A fitted slope, and half the width of its 95 % interval, which shows scatter and bending."""

    value: float
    half_width: float


@dataclass(frozen=True)
class Check:
    """One figure of the loop, measured along a sweep or, without `against`, at one point.

    Attributes:
        where: the paper's equation.
        against: "omega", "a", "K" or `GROWTH`.
        settings: what differs from the nominal loop: the sweep's grid, and numbers.
        expected, within: the check passes when its slope, or its value, is this close to `expected`. Where that is
            NaN, any slope that can be fitted passes.
        claimed: what the paper's bound allows; infinite for an exponential.
        by_run: whether the figure comes from a run in time rather than from the periodic orbit.
    """

    name: str
    where: str
    quantity: str
    against: str
    expected: float
    within: float
    claimed: float
    settings: Mapping[str, ArrayLike] = field(default_factory=dict)
    law: Law | str = "default"
    by_run: bool = False

    def abscissa(self, values: Mapping[str, Array]) -> Array:
        """Where the members of the sweep lie; a check at one point lies at its ω."""
        return np.sqrt(values["omega"] / 2) if self.against == GROWTH else values[self.against or "omega"]

    def verdict(self, found: float) -> str:
        """How a slope or a value stands to the paper's bound, which is for large ω and small a."""
        excess = found - self.claimed  # It is positive on the side that the bound forbids.
        if not self.against and self.claimed == self.expected:
            excess = abs(excess)
        elif self.against in ("a", "K"):
            excess = -excess
        if excess > self.within:
            return "violated"
        return "holds with room" if excess < -self.within else "tight"


def fit(against: str, x: Num[Array, " points"], y: Float[Array, " points"]) -> Slope:
    """The least-squares slope of ln y against ln x, or against x itself for `GROWTH`. The interval is Student's."""
    abscissa = x if against == GROWTH else np.log(x)
    ordinate = np.log(y)
    dx = abscissa - abscissa.mean()
    dy = ordinate - ordinate.mean()
    slope = dx @ dy / (dx @ dx)
    freedom = len(x) - 2
    variance = ((dy - slope * dx) ** 2).sum() / freedom
    standard_error = np.sqrt(variance / (dx @ dx))
    return Slope(float(slope), float(stdtrit(freedom, 0.975) * standard_error))


def judge(check: Check, x: Array, y: Array, floor: Array, fault: Fault | None) -> Finding:
    """What the points of a check show. Nothing is fitted past a `fault` or below the round-off `floor`."""
    finding = Finding(Status.OK.value, "", expected=check.expected, within=check.within, claimed=check.claimed)
    lost = ~(y > floor)
    if not fault and check.against and lost.any():
        reason = f"{check.quantity} is {y[lost][0]:.2g}, which is round-off, at {check.against}={x[lost][0]:.4g}"
        fault = Fault(Status.INACCURATE.value, f"{reason}; change the sweep")
    if fault:
        return finding._replace(status=fault.status, reason=fault.reason)

    if check.against:
        found, half_width = fit(check.against, x, y)
        finding = finding._replace(slope=found, slope_low=found - half_width, slope_high=found + half_width)
    else:
        found = float(y[0])
        finding = finding._replace(value=found)
    finding = finding._replace(verdict=check.verdict(found))
    if np.isnan(check.expected) or abs(found - check.expected) <= check.within:
        return finding
    what = f"the slope of {check.quantity} against {check.against}" if check.against else check.quantity
    reason = f"{what} is {found:.4g}, not {check.expected:.4g} ± {check.within:.2g}; check the dither, model and sweep"
    return finding._replace(status=Status.INACCURATE.value, reason=reason)
