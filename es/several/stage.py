"""One stage of the classical Runge–Kutta method for a law, generated from its equations.

The stage works in place on rows of lanes. It evaluates each rate k at the `trial` state, and then sets

    trial = start + αh·k,    total = total + βh·k,

so the same code serves all four stages, and with β = 1 the Euler step of a sampled controller.

A period mean is a state with the rate (f − f one period ago)/Π. Where f is a periodic wave times a signal, only that
signal is remembered: one for all the entries of the gradient and the Hessian.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from es.laws import equations as known
from es.laws.conditions import Conditions
from es.linear.writer import Writer
from es.several.law import SplitLaw
from es.several.limits import within_limits
from es.several.records import Rows
from solvers.parameters import Array, Values
from solvers.plant.notation import omega, symbol, t
from solvers.runtime import stack, tracing, vectors
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import load_source, source_digest
from solvers.runtime.printing import array_function, function_source
from solvers.runtime.storage import remembered
from solvers.runtime.symbolic import sp
from solvers.several.settings import indexed


class _Method(NamedTuple):
    """For each stage: its time in half-steps, α and β."""

    nodes: tuple[int, ...]
    ahead: tuple[float, ...]
    weights: tuple[float, ...]


_RUNGE_KUTTA = _Method(nodes=(0, 1, 1, 2), ahead=(1 / 2, 1 / 2, 1, 0), weights=(1 / 6, 1 / 3, 1 / 3, 1 / 6))
_EULER = _Method(nodes=(0,), ahead=(0,), weights=(1,))

_ROUTINE = """
from solvers.runtime import tracing as numpy
from solvers.runtime.stack import align_stack
from solvers.runtime.tracing import choose, pointwise

{stage}
apply = pointwise(lambda *rows: stage(rows, rows[{first_constant}:], rows[{count}:]), {count}, 0, {numbers})

@callback("void(CPointer(float64), CPointer(float64), CPointer(float64), intp)")
def routine(inputs, outputs, numbers, count):
    align_stack()
    apply(inputs, outputs, numbers, 1)
"""


class _Factors(NamedTuple):
    """A mean's source, as a part that has the period Π and the signal that must be remembered."""

    periodic: sp.Expr
    signal: sp.Expr


class _Generated(NamedTuple):
    """The source of the stage, with the number of its constants; and that of `before`, with its arguments' names."""

    stage: str
    constants: int
    before: str
    inputs: list[str]


class BeforeRun(NamedTuple):
    """What a run starts from, each of shape (rows, members). `integrands` and `delayed` are the values for t < 0."""

    constants: Array
    states: Array
    integrands: Array
    delayed: Array


@dataclass(frozen=True, eq=False)
class Stage:
    """The stage of a law, with the map's expression or else None."""

    law: SplitLaw
    objective: sp.Expr | None

    @cached_property
    def waves(self) -> dict[sp.Expr, sp.Expr]:
        """The sines and cosines of whole multiples of ωt, each with its multiple, in the inputs' fᵢ."""
        law = self.law.equations
        whole = {symbol(f"law.{name}"): sp.Symbol(name, integer=True) for name in self._multiples}
        expressions = (*law.definitions.values(), *law.theta, *law.reported.values())
        found = set().union(*(expression.atoms(sp.sin, sp.cos) for expression in expressions))
        multiples = {wave: sp.expand(wave.args[0] / (omega * t)).xreplace(whole) for wave in sorted(found, key=str)}
        return {wave: multiple for wave, multiple in multiples.items() if multiple.is_integer}

    @property
    def _multiples(self) -> list[str]:
        return [indexed("f", i) for i in range(self.law.count)]

    @cached_property
    def _factors(self) -> dict[sp.Symbol, _Factors]:
        law = self.law.equations
        found = {}
        for name, mean in law.means.items():
            parts = sp.Mul.make_args(mean.source) if mean.start == 0 else ()
            periodic = [part for part in parts if part in self.waves or law.is_constant(part)]
            signal = sp.Mul(*(part for part in parts if part not in periodic)) if parts else mean.source
            found[name] = _Factors(sp.Mul(*periodic), signal)
        return found

    @cached_property
    def _integrands(self) -> list[known.Mean]:
        means = self.law.equations.means
        return list(dict.fromkeys(known.Mean(self._factors[name].signal, means[name].start) for name in means))

    @cached_property
    def _states(self) -> list[sp.Symbol]:
        return [*self.law.equations.states, *self.law.equations.means]

    @cached_property
    def _reported_signals(self) -> list[sp.Expr]:
        return list(dict.fromkeys(e for e in self.law.equations.reported.values() if e not in self._states))

    @cached_property
    def rows(self) -> Rows:
        states = len(self._states)
        integrands = len(self._integrands)
        carried = self.law.count + len(self.law.equations.delays)
        # The number of rows in each block, in the order of `Rows`. Each block starts where the one before ends.
        written = (states, states, integrands, carried, 1, len(self._reported_signals))
        only_read = (states, integrands, carried, 1, len(self.draws))
        return Rows(*np.cumsum([*written, *only_read]).tolist())

    @cached_property
    def draws(self) -> dict[sp.Symbol, int]:
        """The noise that the law reads, each with the number of its stream."""
        law = self.law.equations
        read = law.sources_of(*law.theta, *law.reported.values())
        return {draw: stream for stream, draw in enumerate(law.draws) if draw in read}

    @property
    def method(self) -> _Method:
        return _EULER if self.law.is_sampled else _RUNGE_KUTTA

    def row_of(self, name: str) -> int:
        """Where a reported signal, such as "Hhat[1,2]", stands after a step's first stage."""
        signal = self.law.equations.reported[name]
        if signal in self._states:
            return self.rows.start + self._states.index(signal)
        return self.rows.reported + self._reported_signals.index(signal)

    def _generate(self) -> _Generated:
        law = self.law.equations
        rows = self.rows
        writer = Writer(None)
        given = writer.unpack("rows", rows.constants)
        ahead, weight, *waves = writer.unpack("numbers", 2 + len(self.waves))
        # What stands for each of the law's symbols in the generated code.
        values: dict[sp.Expr, sp.Expr] = {t: given[rows.time], **dict(zip(self.waves, waves, strict=True))}
        values |= dict(zip(self._states, given, strict=False))
        values |= dict(zip((*law.measured, *law.delays), given[rows.targets :], strict=False))
        values |= dict(zip(self.draws, given[rows.draws :], strict=True))

        def let(*expressions: sp.Expr) -> list[sp.Symbol]:
            return writer.let(*(expression.xreplace(values) for expression in expressions))

        drifts = enumerate(law.measured if self.law.drifts else ())
        places = {output: output - symbol(indexed("drift", i)) * t for i, output in drifts}
        height = given[rows.height] if self.objective is None else let(self.objective.xreplace(places))[0]
        values[known.y] = height
        for name, signal in law.signals.items():
            (values[name],) = let(signal)
        integrands = let(*(mean.source for mean in self._integrands))
        changes = let(*(new - old for new, old in zip(integrands, given[rows.past :], strict=False)))
        rates = [state.rate for state in law.states.values()]
        for name, mean in law.means.items():
            periodic, signal = self._factors[name]
            rates.append(periodic * changes[self._integrands.index(known.Mean(signal, mean.start))] / known.PERIOD)
        moves = let(*(symbol("h") * rate for rate in rates))

        trial = [start + ahead * move for start, move in zip(given[rows.start :], moves, strict=False)]
        total = [so_far + weight * move for so_far, move in zip(given[rows.total :], moves, strict=False)]
        sources = let(*law.theta, *(delay.source for delay in law.delays.values()))
        results = (*trial, *total, *integrands, *sources, height, *let(*self._reported_signals))
        source = writer.function("stage(rows, p, numbers)", results)

        memories: list[known.State | known.Mean | known.Delay]
        memories = [*law.states.values(), *law.means.values(), *self._integrands, *law.delays.values()]
        before = [*writer.hoisted, *(memory.start for memory in memories)]
        inputs = sorted({name.name for expression in before for name in expression.free_symbols})
        before_source = function_source("before", [symbol(name) for name in inputs], before)
        return _Generated(source, len(writer.hoisted), before_source, inputs)

    @cached_property
    @compiling()
    def _generated(self) -> _Generated:
        """Generating takes SymPy a while, so the result is kept on disk until any code that makes it changes."""
        makers = (Stage, Writer, SplitLaw, known.Equations, Conditions, within_limits)
        statement = self.law.key + str(self.objective) + known.EDITION
        digest = source_digest(statement, (sys.modules[maker.__module__] for maker in makers))
        return _Generated(*remembered(f"steps/{digest}.json", lambda: list(self._generate())))

    @cached_property
    def address(self) -> int:
        """Of the compiled stage, for `vectors.call`."""
        routine = _ROUTINE.format(
            stage=self._generated.stage.removeprefix("@traced"),
            first_constant=self.rows.constants,
            count=self.rows.constants + self._generated.constants,
            numbers=2 + len(self.waves),
        )
        return int(load_source(routine, (stack, tracing, vectors)).routine.address)

    @cached_property
    def _before(self) -> Callable[..., tuple[Array, ...]]:
        namespace: dict[str, Any] = {"numpy": np, "choose": np.where}
        exec(self._generated.before, namespace)
        return namespace["before"]  # type: ignore[no-any-return]

    def before_run(self, columns: Values) -> BeforeRun:
        """`columns` holds the symbols by name, with y and Θ at t = 0."""
        entries = self._before(*(columns[name] for name in self._generated.inputs))
        table = np.empty((len(entries), len(columns["omega"])))
        for row, entry in zip(table, entries, strict=True):
            row[:] = entry
        ends = np.cumsum([self._generated.constants, len(self._states), len(self._integrands)])
        return BeforeRun(*np.split(table, ends))

    @cached_property
    @compiling()
    def _orders(self) -> Callable[..., tuple[float, ...]]:
        whole = [sp.Symbol(name, integer=True) for name in self._multiples]
        return array_function(whole, [sp.S.Zero, *self.waves.values()], np)

    @lru_cache(maxsize=16)  # noqa: B019
    def numbers(self, multiples: tuple[float, ...], steps: int) -> Array:
        """For each stage of one period: α, β and the waves, when the inputs have these multiples of ω."""
        orders = np.array(self._orders(*multiples)[1:], np.int64)
        nodes, ahead, weights = self.method
        half_steps = (2 * np.arange(steps)[:, None] + nodes).ravel()
        angles = np.outer(half_steps, orders) % (2 * steps) * (np.pi / steps)
        is_sine = np.array([isinstance(wave, sp.sin) for wave in self.waves], bool)
        waves = np.where(is_sine, np.sin(angles), np.cos(angles))
        return np.column_stack([np.tile(ahead, steps), np.tile(weights, steps), waves])


stage_of = lru_cache(maxsize=64)(Stage)
