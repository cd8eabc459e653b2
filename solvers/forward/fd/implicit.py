"""Differences of order 2 or 4 in space, with implicit steps: Radau IIA, which damps, or Gauss for a string.

Both conserve whatever the differences conserve linearly, such as the energy of a Stefan front; Gauss also
conserves the quadratic energy of a string. Neither has a stability limit. Between steps they are of order 4.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp

from solvers.forward import curve
from solvers.forward.fd import collocation, grid, systems
from solvers.forward.fd.grid import Entries
from solvers.forward.scheme import BLOW_UP, Level, Problem, Scheme, time_invariant
from solvers.parameters import Array
from solvers.plant.description import Plant
from solvers.plant.notation import t, x
from solvers.plant.parts import BoundaryDamper
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import load_source, specialise
from solvers.runtime.printing import function_source

RADAU = ((4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0)
GAUSS = (0.5 - 0.15**0.5, 0.5, 0.5 + 0.15**0.5)

_MOST_WORK = 1.5e8
"""Unknowns times steps in one level of a linear plant: a few seconds."""


@cache
@compiling()
def _tableau(stages: tuple[float, ...]) -> tuple[Array, Array]:
    """The nodes, and what `collocation.march` needs of the Butcher matrix, with its real eigenvalue first."""
    nodes, powers = np.array(stages), np.arange(1, 4)
    inverse = (powers * nodes[:, None] ** (powers - 1)) @ np.linalg.inv(nodes[:, None] ** powers)
    poles, vectors = np.linalg.eig(inverse)
    order = np.abs(poles.imag).argsort()
    return nodes, np.stack([inverse, vectors[:, order], np.linalg.inv(vectors[:, order]), [poles[order]] * 3])


@cache
@compiling()
def _loops() -> Any:
    return specialise(collocation, "", uses=(curve,))


@cache
@compiling()
def _equation(plant: Plant) -> Any:
    """The C function that gives F, and its derivatives in the four maps, on all nodes."""
    rate = systems.pointwise(plant)
    results = [rate, *(rate.diff(q).replace(sp.DiracDelta, lambda *_: 0) for q in systems.MAPPED)]
    symbols = plant.symbols if rate.free_symbols else ()
    source = f"""
@kernel(inline="always")
{function_source("node", (*systems.MAPPED, x, t, *symbols), results)}
@callback({collocation.SIGNATURE!r})
def equation(n, q, x, t, p, out):
    for i in range(n):
        out[i], out[n + i], out[2 * n + i], out[3 * n + i], out[4 * n + i] = node(
            q[n + i], q[2 * n + i], q[3 * n + i], q[4 * n + i], x[i], t,
            {", ".join(f"p[{i}]" for i in range(len(symbols)))}
        )
"""
    return load_source(source).equation


@lru_cache(maxsize=32)
def _pattern(keys: bytes, n: int) -> tuple[Any, Array]:
    """The pattern of the entries at `keys` (row·n + column) and of their factorisation, and each one's place."""
    entries = np.frombuffer(keys, np.int64)
    rows, columns = np.divmod(np.sort(entries), n)
    pattern = _loops().fill(np.searchsorted(rows, np.arange(n + 1)), columns)
    return pattern, np.searchsorted(np.repeat(np.arange(n) * n, np.diff(pattern[0])) + pattern[1], entries)


def _aligned(maps: list[Entries], n: int) -> tuple[Any, Array]:
    """One sparse pattern that holds all the maps, and each map's weights on it."""
    rows, columns, weights = Entries.join(*maps)
    pattern, places = _pattern((rows.astype(np.int64) * n + columns).tobytes(), n)
    count, owners = len(pattern[1]), np.repeat(np.arange(len(maps)), [len(entries.rows) for entries in maps])
    return pattern, np.bincount(owners * count + places, weights, len(maps) * count).reshape(-1, count)


def history(problem: Problem, system: systems.System, level: Level, watched: Array) -> Array:
    """The unknowns `watched` at the problem's times. Each piece of the input gets more steps at each level."""
    signal, string = problem.signal, isinstance(problem.plant.part, BoundaryDamper)
    counts = np.maximum(np.ceil(np.diff(signal.breaks) / level.step - 1e-9), 1 if signal.smooth else level.number + 1)
    rows = np.stack([system.mass, system.x, system.acts, system.forcing, system.constant])
    return _loops().march(  # type: ignore[no-any-return]
        *(_equation(problem.plant), problem.p, *_aligned(system.maps, len(system.start)), rows, system.start.copy()),
        *(
            *_tableau(GAUSS if string else RADAU),
            *signal,
            counts,
            0.5 / 1.3**level.number,
            problem.times,
            watched,
            BLOW_UP,
        ),
    )


def _run(order: int, problem: Problem, level: Level) -> tuple[Array, Array]:
    system = systems.build(problem, level.resolution, order)
    if not len(problem.stations):
        y = history(problem, system, level, np.array(system.outputs))
        return system.read(y), y[:, :0]
    y = history(problem, system, level, np.arange(len(system.start)))
    return system.read(y[:, system.outputs]), grid.interpolate(system.field(y), problem.stations)


def _levels(order: int, problem: Problem) -> Iterator[Level]:
    """Travelling waves start from a grid that carries them, because coarser ones would lose them alike."""
    plant, signal = problem.plant, problem.signal
    pace = signal.pace if signal.table.shape[2] != 2 else 0.0  # Straight pieces get their own steps.
    step = min(0.3 / max(pace, 1e-300), problem.times[-1] / min(max(len(problem.times) / 3, 32), 333))
    most = _MOST_WORK if time_invariant(plant) else _MOST_WORK / 4
    if plant.order == 2 and plant.time_order == 1:
        return grid.levels(problem, 24, step, order / 4, most)
    cells = max(16.0, 1.5 * grid.wavenumber(problem))
    return grid.levels(problem, cells, min(step, problem.length / cells), order / 4, most / plant.time_order)


def scheme(order: int) -> Scheme:
    """The scheme of order 2 or 4."""
    name = f"implicit differences of order {order}"
    return Scheme(name, order, partial(_levels, order), partial(_run, order), resolutions=grid.RESOLUTIONS)
