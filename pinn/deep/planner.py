"""Deep networks as a planning `Method`: train, read the dither, and grade it by its error estimate."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pinn.deep import estimate
from pinn.deep.formulation import GROWTH, Formulation, planning
from pinn.deep.jets import MLP
from pinn.deep.network import networks
from pinn.deep.optimiser import Known, Optimiser, Settings
from pinn.deep.training import Log, Trained, pick, train
from pinn.ensemble import Ensemble, device_kind
from solvers.parameters import Array, Values, size, take
from solvers.planning.dither import Dither
from solvers.planning.method import Options, Plan, Snapshots
from solvers.planning.problem import sideways
from solvers.plant.description import Plant
from solvers.status import Status, Verdicts

_MOST_GROWTH = 40.0


def solve(optimiser: Optimiser, known: Mapping[str, Known], plant: Plant, values: Values, options: Options) -> Plan:
    """Plan with this optimiser. `known` gives the solution for the terms "initial" and "data", if any."""
    problem, count = sideways(plant), size(values)
    length = plant.evaluate(problem.length, values)
    first = estimate.wavenumbers(problem, values, 1)
    values = {
        **values,
        GROWTH.name: np.clip(first.real.max(axis=1), 0, _MOST_GROWTH / length),
        "#radians": np.abs(first).min(axis=1) * length,
        "#panels": estimate.panels(problem, values),
    }
    chosen = optimiser.choose(values, problem.linear, device_kind(options.device))
    values |= chosen
    verdicts = optimiser.excess(values)
    members = np.flatnonzero(verdicts.ok)

    def formulate(settings: Settings) -> Formulation:
        switches = (bool(settings[name]) for name in ("periodic", "hard_boundary", "scaled"))
        return planning(problem, *switches, tuple(sorted(known)))

    if not len(members):
        return Plan(Dither(values["omega"], np.full((count, 1, 2), np.nan, complex)), np.full(count, np.nan), verdicts)
    waves = train(optimiser, formulate, take(values, members), options, _examine, known)
    whole = Plan.gather(count, [(members[wave.members], _plan(optimiser, wave, options.keep)) for wave in waves])
    whole.verdicts.absorb(verdicts)
    whole.figures |= {p.name: chosen[p.name] for p in optimiser.parameters if p.name in chosen}
    return whole


_TABLES = ("omega", "harmonics", "slope", "span")


def _examine(stated: Formulation, ensemble: Ensemble, values: Values, mlps: MLP) -> Log:
    dither, error = estimate.read(stated, ensemble, values, mlps)
    return {"estimate": error, **{name: table for name in _TABLES if (table := getattr(dither, name)) is not None}}


def _plan(optimiser: Optimiser, trained: Trained, keep: bool) -> Plan:
    def dither(log: Log) -> Dither:
        return Dither(**{name: log[name] for name in _TABLES if name in log}, schedule="s" * plant.system.moving)

    plant, values, error = trained.stated.plant, trained.values, trained.last["estimate"]
    verdicts = Verdicts.passing(len(error))
    verdicts.fail(
        (trained.stop == "not finite") | ~np.isfinite(trained.last["harmonics"]).all(axis=(1, 2)),
        Status.DIVERGED,
        lambda i: f"training overflowed by step {trained.last['step'][i]}; {optimiser.against_overflow}",
    )
    verdicts.fail(
        ~(error <= values["tolerance"]),
        Status.INACCURATE,
        lambda i: (
            f"the error estimate is {error[i]:.1e}, above tolerance={values['tolerance'][i]:g}, at a loss of "
            f"{trained.last['loss'][i]:.1e}; {optimiser.against_error}"
        ),
    )
    dtype = str(trained.mlps.weights[0].dtype)
    plan = Plan(dither(trained.last), error, verdicts, trained.figures, dtype=dtype, device=trained.device)
    if keep:
        history: Array = np.empty(len(error), object)
        for i in range(len(error)):
            log = pick(trained.log, trained.log["member"] == i)
            history[i] = Snapshots(log["step"], log["loss"], dither(log))
        plan.history, plan.networks = history, networks(optimiser.name, trained)
    return plan
