"""`Equations`: a law for a given number of inputs, flat and in SymPy. Every code generator reads this record.

An expression holds the symbols of the states, means, delays, plans, settings and earlier signals, and these:

    that change     `t`, `y`, `Theta`, `random`
    that do not     `omega`, `a`, `tau`, `g0`, `sense`, `Theta_0`

With several inputs, `Theta`, `tau`, `g0` and `Theta_0` come once for each, as `indexed` names them, and so does `a`
where the law writes `a[i]`. The functions are `Min`, `Max`, `Abs`, `Piecewise` and the elementary ones. Names are not
identifiers, so generated code renames them, as `solvers.runtime.printing.function_source` does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from solvers.parameters import Domain
from solvers.plant.notation import a, omega, symbol, t
from solvers.runtime.symbolic import edition, sp, stand_in_module
from solvers.status import InputError

if TYPE_CHECKING:
    from es.laws import extremes
else:
    extremes = stand_in_module("es.laws.extremes")

Min = extremes.Min
Max = extremes.Max

EDITION = edition("es.laws.extremes")
"""Changes with those two and with SymPy, which shape the code that is generated from a law."""

y, Theta, random = map(symbol, ("y", "Theta", "random"))
"""What is measured; and Gaussian numbers of unit variance, each held for a 64th of a period."""

tau, g0, sense, Theta_0 = map(symbol, ("tau", "g0", "sense", "Theta_0"))
"""The model's mean lag and DC gain; +1 to seek a maximum and −1 a minimum; and where the search starts."""

curvature, largest_tau, condition = map(symbol, ("curvature", "largest_tau", "condition"))
"""For the defaults of settings only: the largest |H| that is expected, and the longest lag of any input.

`curvature[i]` is |Hᵢᵢ| times the largest eigenvalue that H has when its diagonal is scaled to 1, and `condition` is
that eigenvalue over the least."""

PERIOD = 2 * sp.pi / omega
TINY = sp.Float(1e-150)

_MOST_TERMS = 20_000


def indexed(name: str, index: Iterable[int], inputs: int) -> sp.Symbol:
    """The symbol of `name[index]`, counted from 1. With one input, that is the bare name."""
    subscript = ",".join(map(str, index))
    return symbol(f"{name}[{subscript}]" if subscript and inputs > 1 else name)


def symbols_of(expressions: Iterable[sp.Expr]) -> set[sp.Symbol]:
    """The symbols that occur in any of the expressions."""
    return {name for expression in expressions for name in expression.free_symbols}


def clip(value: sp.Expr, low: sp.Expr, high: sp.Expr) -> sp.Expr:
    """`value` comes last, so that a NaN in it passes through compiled code."""
    return Max(low, Min(high, value))


class Setting(NamedTuple):
    """A `param`. Its symbol is `law.NAME`, and that of `f[2]` is `law.f_2`.

    Attributes:
        default: in ω, a, `tau`, `curvature`, `largest_tau` and the settings before this one.
        automatic: whether a plant's own setting of this name comes before the default.
    """

    name: str
    default: sp.Expr
    automatic: bool
    domain: Domain
    meaning: str

    @property
    def symbol(self) -> sp.Symbol:
        return symbol(f"law.{self.name}")


class State(NamedTuple):
    """x′ = `rate`. Every `start` holds only constants and the values of y, Θ and the plans at t = 0."""

    rate: sp.Expr
    start: sp.Expr


class Mean(NamedTuple):
    """The mean of `source` over the last period. Before t = 0 the source is `start`, and so the mean starts there."""

    source: sp.Expr
    start: sp.Expr


class Delay(NamedTuple):
    """`source` a constant `lag` ago. Before t = 0 the source is `start`."""

    source: sp.Expr
    start: sp.Expr
    lag: sp.Expr


class Tone(NamedTuple):
    """A `plan`: the signal on an `input`, counted from 0, that makes the model put out a·exp(−decay·t)·sin(wt).

    That is `amplitude`·Im[exp(st)/P(s)] with s = −`decay` + i·`frequency`. All three are constants.
    """

    amplitude: sp.Expr
    frequency: sp.Expr
    decay: sp.Expr
    input: int = 0


@dataclass(frozen=True, eq=False)
class Equations:
    """A law's equations, less all that neither θ nor `Hhat` depends on.

    Attributes:
        signals: in an order in which they can be computed. Those that are constant have been substituted.
        theta: what each input receives.
        reported: the law's `Hhat`, and its `Z`, `U` and `b` if θ needs them, under their symbols' names.
        draws: the streams of random numbers that they may hold.
    """

    settings: tuple[Setting, ...]
    signals: dict[sp.Symbol, sp.Expr]
    states: dict[sp.Symbol, State]
    means: dict[sp.Symbol, Mean]
    delays: dict[sp.Symbol, Delay]
    plans: dict[sp.Symbol, Tone]
    theta: tuple[sp.Expr, ...]
    reported: dict[str, sp.Expr]
    draws: tuple[sp.Symbol, ...] = (random,)

    @property
    def inputs(self) -> int:
        return len(self.theta)

    @cached_property
    def measured(self) -> tuple[sp.Symbol, ...]:
        """The Θ of each input."""
        return tuple(indexed("Theta", [i + 1], self.inputs) for i in range(self.inputs))

    @cached_property
    def changing(self) -> frozenset[sp.Symbol]:
        """Every symbol that is no constant."""
        own = (*self.signals, *self.states, *self.means, *self.delays, *self.plans)
        return frozenset((t, y, *self.draws, *self.measured, *own))

    @cached_property
    def constants(self) -> tuple[sp.Symbol, ...]:
        """The other symbols that occur, by name. ω and a are always among them."""
        records = (*self.states.values(), *self.means.values(), *self.delays.values(), *self.plans.values())
        parts = [part for record in records for part in record if isinstance(part, sp.Expr)]
        expressions = (*parts, *self.signals.values(), *self.theta, *self.reported.values())
        occurring = {omega, a} | symbols_of(expressions)
        return tuple(sorted(occurring - self.changing, key=str))

    def is_constant(self, expression: sp.Expr) -> bool:
        return self.changing.isdisjoint(expression.free_symbols)

    @property
    def memories(self) -> dict[sp.Symbol, State | Mean | Delay]:
        """All that has a `start`."""
        return {**self.states, **self.means, **self.delays}

    @cached_property
    def definitions(self) -> dict[sp.Symbol, sp.Expr]:
        """What drives each signal, state, mean and delay."""
        rates = {name: state.rate for name, state in self.states.items()}
        sources = {name: memory.source for name, memory in (self.means | self.delays).items()}
        return self.signals | rates | sources

    def sources_of(self, *expressions: sp.Expr) -> set[sp.Symbol]:
        """The symbols on which the course of some expressions depends, directly or through others."""
        sources: set[sp.Symbol] = set()
        waiting = symbols_of(expressions)
        while waiting:
            name = waiting.pop()
            sources.add(name)
            if name in self.definitions:
                waiting |= self.definitions[name].free_symbols - sources
        return sources

    @cached_property
    def ignores_level(self) -> bool:
        """Whether a constant added to y changes nothing but the states that start from y, as behind a washout."""
        level = sp.Symbol("added level")
        memories = self.memories
        if any(memory.start != y and memory.start.has(y) for memory in memories.values()):
            return False
        # Raise y and all that starts from it. The level must then cancel everywhere.
        following = [y, *(name for name, memory in memories.items() if memory.start == y)]
        raised = {name: name + level for name in following}
        # A mean or a delay that is raised must have its source raised by as much.
        sources = [
            source - name if name not in self.states and name in raised else source
            for name, source in self.definitions.items()
        ]
        expressions = (*sources, *self.theta, *self.reported.values())
        return not any(expression.xreplace(raised).has(level) for expression in expressions)

    @cached_property
    def measures_dither(self) -> bool:
        """Whether the law demodulates Θ, and so knows the phase in which the dither arrives."""
        # Look for a product of Θ and a wave, away from y. Θ may be inside a named sum, such as Θ less its mean.
        sums = {name: signal for name, signal in self.signals.items() if signal.is_Add}
        sources = (source.xreplace(sums) for source in self.definitions.values())
        products = (product for source in sources if not source.has(y) for product in source.atoms(sp.Mul))
        return any(
            isinstance(factor, sp.sin | sp.cos) and factor.has(t)
            for product in products
            if product.has(*self.measured)
            for factor in product.args
        )

    def mapped(self, change: Callable[[sp.Expr], sp.Expr]) -> Equations:
        """The equations with `change` applied to every signal, rate, source and result, but not to the starts."""
        return replace(
            self,
            signals={name: change(signal) for name, signal in self.signals.items()},
            states={name: state._replace(rate=change(state.rate)) for name, state in self.states.items()},
            means={name: mean._replace(source=change(mean.source)) for name, mean in self.means.items()},
            delays={name: delay._replace(source=change(delay.source)) for name, delay in self.delays.items()},
            theta=tuple(map(change, self.theta)),
            reported={name: change(signal) for name, signal in self.reported.items()},
        )

    def substituted(self, replacements: Mapping[sp.Expr, sp.Expr]) -> Equations:
        """`mapped`, where the change is to replace these parts."""
        return self.mapped(lambda expression: expression.xreplace(replacements))

    def with_rate(self, name: sp.Symbol, rate: sp.Expr) -> Equations:
        """The equations with another rate for one state."""
        return replace(self, states=self.states | {name: self.states[name]._replace(rate=rate)})

    @cached_property
    def inlined(self) -> Equations:
        """The same without signals, each of which is written out where it is used."""
        written: dict[sp.Symbol, sp.Expr] = {}
        sizes: dict[sp.Basic, int] = {}
        for name, signal in self.signals.items():
            sizes[name] = sum(sizes.get(node, 1) for node in sp.preorder_traversal(signal))
            if sizes[name] > _MOST_TERMS:
                raise InputError(f"written out, the law's {name} is past the limit of {_MOST_TERMS:,} terms")
            written[name] = signal.xreplace(written)
        return replace(self, signals={}).substituted(written)
