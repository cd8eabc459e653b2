"""Run a planning method on a batch: members are checked, and each distinct dither is computed once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from solvers import collocation
from solvers.linear.realisation import faults
from solvers.parameters import Array, Values, check_domains, distinct, size, take
from solvers.plane.system import PlaneSystem
from solvers.planning.amplitude import name_lower_amplitudes
from solvers.planning.kernels import kernel_rule
from solvers.planning.method import Method, Options, Plan
from solvers.planning.problem import BOUNDARY_NODES, periodic_problem
from solvers.planning.sources import find_method
from solvers.planning.truth import EXACT, truth
from solvers.planning.validity import obstacles, unphysical
from solvers.plant.description import Plant
from solvers.plant.loading import load_plant
from solvers.settings import column_names
from solvers.status import Status, Verdicts
from solvers.tuning import with_dither_chosen


def plan(
    plant: Plant | str,
    given: Mapping[str, ArrayLike] | None = None,
    method: Method | str | None = None,
    options: Options | None = None,
) -> Plan:
    """The dither of each member by `method` or its name, ground truth by default.

    `given` holds numbers or equally long lists for the plant's parameters, `omega`, `a`, `r` and the method's
    settings. A member without a dither has a failed verdict and NaN coefficients.
    """
    return _plan(load_plant(plant), given or {}, method, options or Options(), advise=True)


def plan_without_advice(plant: Plant, given: Mapping[str, ArrayLike], method: Method, options: Options | None) -> Plan:
    """`plan` for a search over many points: those that are driven too hard do not look for a lower amplitude."""
    return _plan(plant, given, method, options or Options(), advise=False)


def _plan(
    plant: Plant, given: Mapping[str, ArrayLike], method: Method | str | None, options: Options, advise: bool
) -> Plan:
    method = find_method(method, plant)
    periodic_problem(plant)
    values = with_dither_chosen(plant, method.parameters, plant.values(given, method.parameters))
    first, kinds = distinct(values, values)
    has_repeats = len(first) < len(kinds)
    batch = take(values, first) if has_repeats else values
    found = _plan_distinct(plant, batch, method, options)
    if advise:
        add_advice(plant, batch, found.verdicts)
    if has_repeats:
        found = found[kinds]
    found.dither = found.dither.labelled(named_parameters(plant, values))
    return found


def add_advice(plant: Plant, values: Values, verdicts: Verdicts) -> None:
    """Tell the members that are driven too hard at what amplitude ground truth finds a dither."""
    if not plant.channels and not verdicts.ok.all():
        true_plan = partial(plan_without_advice, plant, method=truth(plant), options=None)
        name_lower_amplitudes(periodic_problem(plant), values, verdicts, true_plan)


def named_parameters(plant: Plant, values: Values) -> dict[str, Array]:
    """Those columns of a batch that decide the true dither, named as in the rows."""
    return {name: values[key] for key, name in column_names(plant.dither_parameters).items() if key in values}


def planning_values(plant: Plant, values: Values, method: Method) -> dict[str, Array]:
    """Those columns of a wider batch that `plan` takes."""
    return {p.key: values[p.key] for p in (*plant.dither_parameters, *method.parameters) if p.key in values}


def _plan_distinct(plant: Plant, values: Values, method: Method, options: Options) -> Plan:
    count = size(values)
    verdicts = check_domains((*plant.dither_parameters, *method.parameters), values)
    if plant.channels:
        from solvers.several.planning import plan_each

        return plan_each(plant, values, method, options, verdicts)
    members = np.arange(count)
    batch = values
    checks = [partial(faults, plant.system), partial(obstacles, plant), partial(unphysical, plant)]
    if isinstance(plant.system, PlaneSystem):
        del checks[0]  # Its dither needs no linear model, and `obstacles` finds its faults.
    # Each check, and then the method, meets only the members that passed the checks before.
    for check in checks:
        if not (ok := verdicts.ok).all():
            members = np.flatnonzero(ok)
            batch = take(values, members)
        if not len(members):
            return blank_plan(plant, values, verdicts)
        if not (checked := check(batch)).ok.all():
            verdicts.absorb(checked, members)
    # An unphysical dither exists on paper, so it is still planned.
    found = method.solve(plant, batch, options)
    found.verdicts.fail(
        ~found.dither.finite(),
        Status.INVALID,
        "the dither is too large for floating point; lower omega or shorten the domain",
    )
    _count_reading_error(plant, batch, method, found)
    whole = found if len(members) == count else Plan.gather(count, [(members, found)])
    verdicts.absorb(whole.verdicts)
    whole.verdicts = verdicts
    return whole


def blank_plan(plant: Plant, values: Values, verdicts: Verdicts) -> Plan:
    """The plan of members of which none has a dither."""
    system = plant.system
    lumped = np.full((size(values), len(system.states) + len(system.inputs), 2), np.nan, complex)
    return Plan(periodic_problem(plant).dither(values, lumped), np.full(size(values), np.nan), verdicts)


def _count_reading_error(plant: Plant, values: Values, method: Method, found: Plan) -> None:
    """Add what no method sees: the error of the quadrature or interpolation by which its field is read."""
    if found.dither.schedule:
        series = np.abs(collocation.to_series(BOUNDARY_NODES) @ found.dither.harmonics)
        with np.errstate(all="ignore"):
            error = series[:, -2:].max(axis=(1, 2)) / series.max(axis=(1, 2))
        remedy = "the boundary's range is too long for this frequency; lower omega or the initial length"
    elif periodic_problem(plant).has_kernel and method is not EXACT:
        error = kernel_rule(plant, values).error
        remedy = "the integral over the kernel does not converge; smooth the kernel, or lower omega or D"
    else:
        return
    found.error_estimate = np.maximum(found.error_estimate, error)
    found.verdicts.fail(error > values.get("tolerance", 1e-11), Status.INACCURATE, remedy)
