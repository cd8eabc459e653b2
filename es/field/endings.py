"""How a simulation can end, and what the user is told."""

from __future__ import annotations

from solvers.status import Status
from solvers.system.special import COLDEST

# These are plain integers, because the compiled loop returns them.
FINISHED = 0  # It has reached the horizon.
TOO_LOW = 1  # Z, or the domain's length, has left the dither's range at its lower end.
TOO_HIGH = 2  # The same at its upper end.
ESCAPED = 3  # It has blown up.
STALLED = 4  # No time step is small enough.
MELTED = 5  # A free front has reached zero.
COLD = 6  # The liquid behind a free front is supercooled too far.
VANISHED = 7  # A prescribed boundary has reached zero.
SHOCKED = 8  # It is not resolved, on a plant that forms shocks.
OUTSIDE = 9  # It starts outside the limits on the input.

FAILURES = {
    STALLED: (
        Status.INACCURATE,
        "the field is not resolved at t={t:.3g}: no time step is small enough; check that the equation stays "
        "well posed and the objective is finite and continuous, or lower a, omega or {gain}",
    ),
    SHOCKED: (
        Status.INACCURATE,
        "the field steepens into a shock, which no grid resolves: the plant's waves move at speeds that depend on "
        "their height; use a planned dither with primed=1, lower a, omega or {gain}, or add diffusion to the "
        "equation",
    ),
    MELTED: (
        Status.INVALID,
        "the front reaches zero at t={t:.3g}; raise Theta_0 or Theta_star, or lower a, {gain} or the size of "
        "input_offset",
    ),
    OUTSIDE: (
        Status.INVALID,
        "at Theta_0 the input and its dither pass theta_min or theta_max; widen those, move Theta_0, or lower a",
    ),
    VANISHED: (Status.INVALID, "the boundary reaches zero at t={t:.3g}; shorten the horizon, or change {names}"),
    COLD: (
        Status.INVALID,
        f"the loop supercools the liquid past the bound {COLDEST:g} at t={{t:.3g}}; lower a, omega or {{gain}}",
    ),
}
"""The endings that neither the range of the dither nor the figures of the loop explain."""
