"""Deep networks as a planning `Method`: train, read the dither, and grade it by its error estimate."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from pinn.deep.estimate import Estimator
from pinn.deep.formulation import Aids, Formulation, formulate
from pinn.deep.history import Log, Stop
from pinn.deep.network import separate
from pinn.deep.parts import TrainingBatch
from pinn.deep.problems import periodic
from pinn.deep.reading import read_dither
from pinn.deep.recipe import Known, Parts, choose_recipes, settings_of
from pinn.deep.scaling import periodic_scaling
from pinn.deep.training import NetworkBatch, TrainedBatch, pick, train
from pinn.ensemble import Ensemble, device_kind
from solvers.parameters import Array, Values, size, take
from solvers.planning.batch import blank_plan
from solvers.planning.dither import Dither
from solvers.planning.method import Options, Plan, Snapshots
from solvers.planning.problem import periodic_problem
from solvers.plant.description import Plant
from solvers.several.outputs import superposed
from solvers.status import InputError, Status, Verdicts

_TABLES = ("omega", "harmonics", "slope", "span", "imaginary")
_SWITCHES = ("scaled", "periodic", "hard_boundary")


@dataclass(frozen=True)
class Planner:
    """The `solve` of a deep method. `known` gives the solution for the terms "initial" and "data", if any."""

    name: str
    parts: Parts
    known: Mapping[str, Known]

    def __call__(self, plant: Plant, values: Values, options: Options) -> Plan:
        if not plant.system.fields:
            raise InputError(f"{self.name} needs equations on an interval, and {plant.name} has none; use marching")
        if plant.input_count > 1:
            return superposed(self, plant, values, options)
        return self._plan(plant, values, options)

    def _plan(self, plant: Plant, values: Values, options: Options) -> Plan:
        problem = periodic(plant)
        scaling = periodic_scaling(periodic_problem(plant).system, values)
        scaling = self.parts.architecture.rescale(TrainingBatch(problem, values, scaling))
        batch = TrainingBatch(problem, values, scaling)
        formulation_of = partial(self._formulation, batch)
        chosen, recipes = choose_recipes(self.parts, batch, formulation_of, device_kind(options.device))
        values = {**values, **chosen}

        excess = [recipe.excess(settings_of(values, member)) for member, recipe in enumerate(recipes)]
        verdicts = Verdicts.passing(size(values))
        verdicts.refuse(np.array(excess) != "", excess.__getitem__)
        members = np.flatnonzero(verdicts.ok)
        if not len(members):
            return blank_plan(plant, values, verdicts)

        recipes = [recipes[member] for member in members]
        examiner = partial(examine, Estimator())
        batches = train(recipes, take(values, members), scaling.subset(members), options, examiner, self.known)
        pieces = [(members[trained.networks.members], plan_of(self.name, trained, options.keep)) for trained in batches]
        whole = Plan.gather(size(values), pieces)
        whole.verdicts.absorb(verdicts)
        whole.figures |= chosen
        return whole

    def _formulation(self, batch: TrainingBatch, member: int) -> Formulation:
        # An aid that the method offers no switch for is always on.
        switches = {aid: aid not in batch.values or bool(batch.values[aid][member]) for aid in _SWITCHES}
        left, right = (switches["scaled"] and bool(rate) for rate in batch.scaling.boundary_layers[member])
        aids = Aids(**switches, left_layer=left, right_layer=right)
        return formulate(batch.problem, aids, tuple(sorted(self.known)))


def examine(estimate: Estimator, networks: NetworkBatch, ensemble: Ensemble) -> Log:
    """The networks' dithers and error estimates, as columns of the log."""
    with np.errstate(all="ignore"):
        dither, raw = read_dither(networks, ensemble)
        error, raw_error = estimate(networks, ensemble, dither, raw)
    return {"estimate": error, "raw estimate": raw_error, **_columns("dither", dither), **_columns("raw", raw)}


def _columns(label: str, dither: Dither) -> Log:
    """A dither's arrays as columns of the log."""
    tables = {name: getattr(dither, name) for name in _TABLES}
    tables["further"] = np.stack(dither.further, axis=1) if dither.further else None
    return {f"{label} {name}": table for name, table in tables.items() if table is not None}


def _dither_in(log: Log, label: str, schedule: str) -> Dither:
    """The reverse of `_columns`."""
    tables = {name: log[f"{label} {name}"] for name in _TABLES if f"{label} {name}" in log}
    further = log.get(f"{label} further")
    return Dither(**tables, schedule=schedule, further=() if further is None else tuple(further.swapaxes(0, 1)))


def plan_of(method: str, trained: TrainedBatch, keep: bool) -> Plan:
    """The dithers of trained networks, with their verdicts."""
    schedule = "s" if trained.networks.formulation.system.moving else ""

    def dither(log: Log, label: str = "dither") -> Dither:
        return _dither_in(log, label, schedule)

    optimiser = trained.networks.recipe.parts.optimiser
    tolerance = trained.networks.values["tolerance"]
    error = trained.last["estimate"]
    verdicts = Verdicts.passing(len(error))
    verdicts.fail(
        (trained.stop == Stop.NOT_FINITE.text) | ~dither(trained.last).finite(),
        Status.DIVERGED,
        lambda i: f"training overflowed by step {trained.last['step'][i]}; {optimiser.against_overflow}",
    )
    verdicts.fail(
        ~(error <= tolerance),
        Status.INACCURATE,
        lambda i: (
            f"the error estimate is {error[i]:.1e}, above tolerance={tolerance[i]:g}, at a loss of "
            f"{trained.last['loss'][i]:.1e}; {optimiser.against_error}"
        ),
    )
    dtype = trained.networks.recipe.dtype
    plan = Plan(dither(trained.last), error, verdicts, trained.figures, dtype=dtype, device=trained.device)
    plan.raw = dither(trained.last, "raw")
    if keep:
        history: Array = np.empty(len(error), object)
        for i in range(len(error)):
            log = pick(trained.log, trained.log["member"] == i)
            history[i] = Snapshots(log["step"], log["loss"], dither(log), dither(log, "raw"), log["seconds"])
        plan.history = history
        plan.networks = separate(method, trained.networks)
    return plan
