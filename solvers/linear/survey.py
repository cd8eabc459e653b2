"""What a loop must know of a linear plant before it closes: stability, the inner loop's gain, DC gain and lag."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from solvers import collocation
from solvers.linear.stability import best_feedback, natural_rate, refuse_unstable, response, stability
from solvers.linear.statespace import StateSpace, gain_and_lag, solve_each, state_space
from solvers.parameters import Array, Values, distinct, groups, size, take
from solvers.plant.description import Plant
from solvers.plant.notation import FIELD, symbol, u, u_x, u_xx, x
from solvers.plant.parts import Part
from solvers.runtime.progress import report
from solvers.status import Status, Verdicts

_DEGREES = (24, 36, 54, 80, 120)
_AIM, _ACCEPTED, _HOPELESS = 1e-9, 1e-6, 0.1
_PIECE = 256


def has_poles(plant: Plant) -> bool:
    """Whether the plant is linear and parabolic on a fixed domain, so that an inner loop can move its poles.

    A linear plant of first order in x has none: whatever its coefficients, it is a gain and a pure delay.
    """
    return plant.linear and plant.order == 2 and type(plant.part) is Part


def rescaled(plant: Plant, values: Values) -> tuple[dict[str, Array], Array]:
    """A batch whose plants are these sped up by a factor, and that factor.

    Under plain diffusion between plain ends, D only scales time, so all lengths share one plant with D = 1.
    """
    ends = [form.expression for form in (plant.left, plant.right, plant.output) if form]
    length, one = symbol("plant.D"), np.broadcast_to(1.0, size(values))
    plain = not (plant.rate / u_xx).has(*FIELD, x, length) and not any(end.has(length) for end in ends)
    if plain and not (ends[0].has(u) and ends[0].has(u_x)) and not any(end.has(u_x) for end in ends[1:]):
        return {**values, "plant.D": one}, values["plant.D"] ** 2
    return dict(values), one


def survey(plant: Plant, values: Values) -> tuple[Verdicts, dict[str, Array]]:
    """Each member's verdict, and its `feedback` k, its `gain` and `lag` under that loop, and the `degree` needed.

    A plant with poles takes `stabilise` and `feedback` (NaN for the best) from `values`. A marginal plant, such as
    an integrator, gets the inner loop unasked.
    """
    count, names = size(values), " or ".join(plant.names)
    if not has_poles(plant):
        verdicts, zero = Verdicts.passing(count), np.broadcast_to(0.0, count)
        if type(plant.part) is Part:
            speed = plant.evaluate(
                plant.rate.diff(u_x), values, x=np.outer(values["plant.D"], collocation.chebyshev_points(25))
            )
            verdicts.refuse(
                ~(speed > 0).all(axis=1),
                "the input never reaches the output: the factor of u_x in u_t = ... must be positive for 0 <= x <= D",
            )
        gain, lag = gain_and_lag(plant, values)
        verdicts.refuse(~np.isfinite(gain + lag), f"the plant's gain or lag is not finite; change {names}")
        return verdicts, {"feedback": zero, "gain": gain, "lag": lag, "degree": zero}
    values, slowness = rescaled(plant, values)
    asked = {**values, "feedback": np.nan_to_num(values["feedback"], nan=np.inf)}
    first, kinds = distinct(asked, (*plant.keys, "stabilise", "feedback"))
    plants = take(values, first)
    degree, error, open_loop, closed_loop, feedback, gain, lag = found = np.empty((7, len(first)))
    with np.errstate(all="ignore"):
        for start in range(0, len(first), _PIECE):
            found[:, start : start + _PIECE] = _examine(plant, take(plants, slice(start, start + _PIECE)))
            if len(first) > _PIECE:
                report("examining plants", min(start + _PIECE, len(first)), len(first))
    verdicts = Verdicts.passing(len(first))
    spreading = plant.evaluate(plant.rate.diff(u_xx), plants, x=np.outer(plants["plant.D"], collocation.gauss(24)[0]))
    verdicts.refuse(
        ~((spreading > 1e-30) & (spreading < 1e30)).all(axis=1),
        f"the factor of u_xx in u_t = ... must lie between 1e-30 and 1e30 for 0 < x < D; change it, or {names}",
    )
    verdicts.refuse(np.isnan(open_loop), f"the plant's coefficients or ends are singular; change {names}")

    def unresolved(i: int) -> str:
        return f"{_DEGREES[-1]} points resolve the plant only to {error[i]:.1e}; smooth it, or change {names}"

    # The poles of a grid that does not resolve the plant say nothing of its stability.
    verdicts.refuse(~(error < _HOPELESS), unresolved)
    unaided = (open_loop < 0) & (plants["stabilise"] == 0) & np.isnan(plants["feedback"]) & verdicts.ok
    for members in groups({"degree": degree}, ["degree"]) if unaided.any() else ():
        refused = refuse_unstable(plant, take(plants, members), unaided[members], int(degree[members[0]]), True)
        verdicts.absorb(refused, members)
    verdicts.refuse(
        ~(closed_loop > 0),
        lambda i: (
            f"the plant is not stable, and no gain of the inner loop will stabilise it; change {names}"
            if np.isnan(plants["feedback"][i])
            else f"the plant is not stable with feedback={feedback[i]:g}; set stabilise=1 instead, for the best gain"
        ),
    )
    verdicts.fail(~(error < _ACCEPTED), Status.INACCURATE, unresolved)
    columns = {"feedback": feedback, "gain": gain, "degree": degree}
    spread = {name: c[kinds] if len(first) > 1 else np.broadcast_to(c, count) for name, c in columns.items()}
    return verdicts[kinds], {**spread, "lag": lag[kinds] * slowness}


def _resolution(plant: Plant, values: Values) -> tuple[Array, Array]:
    """The lowest degree whose response agrees with the next one's, and how far apart they are."""
    system = state_space(plant, values, _DEGREES[0])
    points = 1j * np.outer(natural_rate(system), (0.5, 10, 200))
    degree, error = np.full(size(values), _DEGREES[0]), np.full(size(values), np.inf)
    active, coarse = np.arange(size(values)), response(system, points)
    for lower, higher in pairwise(_DEGREES):
        fine = response(state_space(plant, take(values, active), higher), points[active])
        change = np.abs(fine - coarse).max(axis=1) / np.abs(fine).max(axis=1)
        better = change < error[active]
        degree[active[better]], error[active[better]] = lower, change[better]
        active, coarse = active[change > _AIM], fine[change > _AIM]
        if not len(active):
            break
    return degree, error


def _examine(plant: Plant, values: Values) -> Array:
    degree, error = _resolution(plant, values)
    found = np.empty((5, size(values)))
    for members in groups({"degree": degree}, ["degree"]):
        batch = take(values, members)
        system = state_space(plant, batch, int(degree[members[0]]))
        open_loop, feedback = stability(system), np.nan_to_num(batch["feedback"])
        search = np.isnan(batch["feedback"]) & ((batch["stabilise"] == 1) | (open_loop == 0))
        if search.any():
            feedback[search] = best_feedback(StateSpace(*(part[search] for part in vars(system).values())))
        closed = system.closed(feedback)
        once = solve_each(closed.A, closed.B[..., None])
        gain = closed.E - (closed.C[:, None] @ once)[:, 0, 0]
        lag = (closed.C[:, None] @ solve_each(closed.A, once))[:, 0, 0] / gain
        found[:, members] = open_loop, stability(closed) if feedback.any() else open_loop, feedback, gain, lag
    return np.vstack([degree, error, found])
