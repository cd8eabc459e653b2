"""The law and the objective as routines for the stepper, and the size of each of the law's states."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from es.laws.algebra import harmonic_of
from es.laws.conditions import DRAWS
from es.laws.dimensions import Dimension
from es.laws.equations import PERIOD, Theta, tau, y
from es.laws.sampling import sampled
from es.laws.structure import Structure
from es.objective import Objective
from es.settings import MOTION
from solvers.parameters import Array
from solvers.plant.notation import omega, symbol, t
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.spectral.routines import routine

SINE = symbol("phase.sine")
COSINE = symbol("phase.cosine")

SIGNALS = (y, Theta, t, SINE, COSINE, *DRAWS)
"""The first rows of the law's inputs. Its states follow, then its integrals a period ago, then its buffers' ends."""

# The rows of the law's results.
H_HAT = 0
OFFSET = 1  # b, the estimate of static errors
DRIFT = 2  # as `drift_of` gives it
COMMAND = 3  # Z
SPEED = 4  # Z′
RATES = 5
"""From here on come the rate of each state, or under sampling its next value; each state at t = 0; each signal that
the law delays; and each of those before t = 0."""

_PATIENCE = 10.0
"""In radians of the dither, the time over which the law typically moves Θ by `MOTION`·a."""


class Controller(NamedTuple):
    """One member's law and map: the address of each routine, and the numbers that it takes.

    Attributes:
        own_map: the address of the user's function, in place of `map`, or 0. If `timed`, it takes t too.
        drift: the speed at which the map moves along Θ.
        integrals: how many of the law's last `states` are running integrals.
        buffers: how many signals the law reads from its `History`.
    """

    law: int
    law_numbers: Array
    map: int
    map_numbers: Array
    own_map: int
    timed: bool
    drift: float
    states: int
    integrals: int
    buffers: int


@dataclass(frozen=True)
class CompiledLaw:
    """A law's routine, the names of its numbers, and the dimension of each state.

    Attributes:
        lags: of each buffer, in seconds or, under sampling, in samples.
        draws: the streams of random numbers that it takes, by their place in `DRAWS`.
        jumps: whether its command jumps with those.
    """

    address: int
    constants: tuple[str, ...]
    dimensions: tuple[Dimension, ...]
    integrals: int
    lags: tuple[sp.Expr, ...]
    draws: tuple[int, ...]
    jumps: bool

    def units(self, a: float, omega: float, map_scale: float) -> Array:
        """The size of each state, where y changes by `map_scale` as Θ moves by `MOTION`·a."""
        bases = np.array([MOTION * a, map_scale, _PATIENCE / omega])
        units = np.prod(bases ** np.reshape(self.dimensions, (-1, 3)), axis=1)
        units[len(units) - self.integrals :] /= MOTION  # They sum up signals of the size of the dither.
        return np.asarray(units)

    def controller(self, objective: Objective, constants: Mapping[str, float]) -> Controller:
        """For one member, with its settings and derived constants by name."""
        names = tuple(parameter.name for parameter in objective.parameters)
        return Controller(
            law=self.address,
            law_numbers=np.array([constants[name] for name in self.constants]),
            map=0 if objective.expression is None else _compiled_map(objective.expression, names),
            map_numbers=np.array([constants[name] for name in names]),
            own_map=objective.address,
            timed=objective.timed,
            drift=constants["drift"],
            states=len(self.dimensions),
            integrals=self.integrals,
            buffers=len(self.lags),
        )


def speed_of(structure: Structure) -> sp.Expr | None:
    """The command's rate, unless the command reads a measurement, a mean or a delay directly."""
    law = structure.equations
    command = structure.command
    if not command.free_symbols & law.changing <= {t, *law.states}:
        return None
    by_states = sum(command.diff(name) * state.rate for name, state in law.states.items() if command.has(name))
    return command.diff(t) + by_states


def drift_of(structure: Structure) -> sp.Expr:
    """A plant that integrates its input turns an offset into a drift, which this term on the input takes out."""
    return structure.equations.reported.get("b", sp.S.Zero) / (8 * (tau + PERIOD / 2))


class LawFormulas(NamedTuple):
    """A law's `results`, in the rows that start with `H_HAT`, and what they read besides `SIGNALS` and constants."""

    results: list[sp.Expr]
    states: list[sp.Symbol]
    pasts: list[sp.Symbol]
    lags: dict[sp.Symbol, sp.Expr]


@cache
@compiling()
def law_formulas(structure: Structure, is_sampled: bool) -> LawFormulas:
    """A period mean becomes the growth of a running integral over a period, in which errors cannot build up."""
    law = structure.equations
    memories = law.states | law.means
    states = list(dict.fromkeys((*(structure.chain or ()), *memories)))
    pasts: dict[sp.Symbol, sp.Symbol] = {}
    if is_sampled:
        update = sampled(law)
        rates = [update.states[name].next for name in states]
        buffers = update.buffers
    else:
        pasts = {name: symbol(f"past.{name}") for name in law.means}
        rates = [law.means[name].source / PERIOD if name in pasts else law.states[name].rate for name in states]
        buffers = law.delays  # type: ignore[assignment]

    missing = symbol("missing")  # Its value is NaN.
    speed = speed_of(structure)
    named = (
        law.reported.get("Hhat", missing),
        law.reported.get("b", sp.S.Zero),
        drift_of(structure),
        structure.command,
        missing if speed is None else speed,
    )
    renamed = {name: name - past for name, past in pasts.items()} | _harmonics(structure)
    results = [
        *(expression.xreplace(renamed) for expression in (*named, *rates)),
        *(memories[name].start for name in states),
        *(buffer.source.xreplace(renamed) for buffer in buffers.values()),
        *(buffer.start for buffer in buffers.values()),
    ]
    return LawFormulas(results, states, [*pasts.values()], {name: buffer.lag for name, buffer in buffers.items()})


@cache
@compiling()
def compiled_law(structure: Structure, is_sampled: bool) -> CompiledLaw:
    results, states, pasts, lags = law_formulas(structure, is_sampled)
    variables = (*SIGNALS, *states, *pasts, *lags)
    used = set().union(*(result.free_symbols for result in results))
    constants = sorted(used - {*variables} | {omega}, key=str)
    return CompiledLaw(
        address=routine(variables, constants, results),
        constants=tuple(map(str, constants)),
        dimensions=tuple(structure.dimensions[name] for name in states),
        integrals=len(pasts),
        lags=tuple(lags.values()),
        draws=tuple(number for number, draw in enumerate(DRAWS) if draw in used),
        jumps=is_sampled or structure.command.has(*DRAWS),
    )


def _harmonics(structure: Structure) -> dict[sp.Expr, sp.Expr]:
    """The low harmonics as polynomials in sin ωt and cos ωt, which spares a call of the C library for each."""
    sines = [sp.S.Zero, SINE, 2 * SINE * COSINE]
    cosines = [sp.S.One, COSINE, 1 - 2 * SINE**2]
    for _ in range(6):  # Chebyshev's recurrence, up to the eighth harmonic.
        sines.append(2 * COSINE * sines[-1] - sines[-2])
        cosines.append(2 * COSINE * cosines[-1] - cosines[-2])
    numbers = {wave: harmonic_of(wave) for wave in structure.waves}
    return {
        wave: (sines if isinstance(wave, sp.sin) else cosines)[k]
        for wave, k in numbers.items()
        if k and 0 < k < len(sines)
    }


@cache
def _compiled_map(expression: sp.Expr, names: tuple[str, ...]) -> int:
    return routine([Theta], [symbol(name) for name in names], [expression])
