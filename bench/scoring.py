"""The judge: finds methods by name, and compares their dithers with ground truth."""

from __future__ import annotations

import numpy as np

import pinn
from solvers import EXACT, NUMERICAL, Array, Dither, Method, Plan, Plant, Status, Values, plan
from solvers.parameters import take, unknown_name
from solvers.planning.schedule import as_planned, tabulate
from solvers.planning.truth import closed_form, truth


def method_names() -> tuple[str, ...]:
    """The names of all ways to find a dither."""
    return (*pinn.method_names(), NUMERICAL.name, EXACT.name)


def find_method(name: str, plant: Plant) -> Method:
    """The method of this name, if it can serve the plant."""
    if name not in method_names():
        raise unknown_name("method", name, method_names())
    if name == EXACT.name:
        closed_form(plant)
    return {EXACT.name: EXACT, NUMERICAL.name: NUMERICAL}.get(name) or pinn.load_method(name)


def true_plan(plant: Plant, values: Values, like: Dither) -> Plan:
    """Ground truth for these members, on the same operating points as `like`."""
    given = {p.key: values[p.key] for p in plant.dither_parameters if p.key in values}
    if like.schedule == "r" and like.span is not None:
        return tabulate(plant, given, like.span, like.harmonics.shape[1], truth(plant))
    return plan(plant, {"r": 0.0, **given})


def score(plant: Plant, values: Values, found: Plan, method: str) -> tuple[Array, Array]:
    """Each member's relative and absolute error. A member whose estimate hid an error above `tolerance` is failed.

    The method that is itself the ground truth is given its own estimate. Where the truth is too rough to judge
    a member, the error is NaN.
    """
    if method == truth(plant).name:
        return found.error_estimate, found.error_estimate * np.maximum(found.dither.peak(), values["a"])
    errors = np.full((2, len(found.dither)), np.nan)
    for members, dither in as_planned(found):
        true = true_plan(plant, take(values, members), dither)
        measured = np.array(dither.distance(true.dither, values["a"][members]))
        errors[:, members] = np.where(true.error_estimate <= np.maximum(1e-11, measured[0] / 10), measured, np.nan)
    relative, absolute = errors
    found.verdicts.fail(
        relative > values.get("tolerance", np.inf) + 1e-13,
        Status.INACCURATE,
        lambda i: (
            f"the error against ground truth, {relative[i]:.1e}, is above tolerance although the method's "
            "own estimate is not; raise tolerance or try another seed"
        ),
    )
    return relative, absolute
