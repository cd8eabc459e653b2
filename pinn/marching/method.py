"""The method: choose the scheme, and refine each network until it agrees with its twin.

Each level has a new hidden layer, more windows and another gate than the one before, which is its twin.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pinn.ensemble import device_kind
from pinn.marching.equation import equation_of
from pinn.marching.sideways import Marched
from pinn.marching.training import Trainer
from pinn.trained import Origin
from solvers.parameters import Values, chunks, size, take
from solvers.planning.ladder import Scheme, converge
from solvers.planning.method import Options, Plan
from solvers.planning.problem import PeriodicProblem, periodic_problem
from solvers.plant.description import Plant
from solvers.runtime import progress
from solvers.runtime.clock import compiling
from solvers.runtime.hardware import thread_count


def solve(plant: Plant, values: Values, options: Options) -> Plan:
    """Train each member, in chunks that bound the memory and the time between reports of progress."""
    problem = periodic_problem(plant)
    count = size(values)
    most = _chunk_size(problem, options.device)
    trainer = None
    if problem.sideways:  # The first two levels are trained together, so it needs room for twice a chunk.
        trainer = Trainer(equation_of(problem.sideways), 2 * min(most, count), options.device)
    pieces = []
    for chunk in chunks(count, most):
        progress.report("marching", chunk.start, count)
        batch = values if count <= most else take(values, chunk)
        scheme = Marched(trainer, batch, options.keep) if trainer else _joined(problem, batch, options)
        plan, level = converge(problem, batch, scheme)
        plan.figures["refinements"] = level - 1
        if plan.networks is not None:
            pairs = zip(plan.networks, Origin.of_each(plant, batch), strict=True)
            plan.networks = np.fromiter((network and replace(network, origin=own) for network, own in pairs), object)
        pieces.append((np.arange(count)[chunk], plan))
    progress.report("marching", count, count)
    return Plan.gather(count, pieces) if len(pieces) > 1 else pieces[0][1]


def _joined(problem: PeriodicProblem, values: Values, options: Options) -> Scheme:
    """The scheme of any other plant. The fast path does without the windowed solver that it imports."""
    with compiling():
        from pinn.marching.joined import Joined

    return Joined(problem, values, options)


def _chunk_size(problem: PeriodicProblem, device: str | None) -> int:
    """Members to a chunk: the dearer a member, the fewer."""
    if problem.uniform and problem.sideways and not problem.has_kernel:
        return 4096
    if problem.linear or device_kind(device) == "gpu":
        return 256
    return min(16 * thread_count(), 256)
