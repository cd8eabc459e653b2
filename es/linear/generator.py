"""What the steps of a continuous and of a sampled law share: the state, the start and the observation.

By linearity Θ is the periodic response to the dither, which is tabulated, plus the response to the command Z, which
is all that is simulated.

    X = direct·z + lead·z′ + modes,  z = Z − Z(0)
    Q = X + ramp + reflection·Q(t − 2D)      on the wave; else Q = X
    Θ − a sin ωt = ripple(t) + taps on Q     with a delay line; else ripple(t) + X

The buffers stay outside: the step is given the taps on samples at least one step old, the law's delayed signals, and
the integrands that the same stages had one period ago.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from es.laws.conditions import DRAWS
from es.laws.equations import Theta, y
from es.laws.structure import SINE, oscillation
from es.linear.clock import Clock, Reading
from es.linear.shape import OBSERVED, Line, Shape
from es.linear.writer import Writer
from solvers.plant.notation import a, symbol, t
from solvers.runtime.symbolic import sp

OUTPUT = symbol("state.output")
"""Θ − a sin ωt, which is what the state holds of Θ."""

h = symbol("h")
origin = symbol("Z_0")
"""The command at t = 0."""

START, MIDDLE, END = range(3)
"""The instants of a step, in half-steps."""

_TAPS = {Line.NONE: 0, Line.DELAY: 2, Line.ECHO: 4, Line.KERNEL: 2}

Slots = dict[Hashable, sp.Expr]
"""The state: by the symbol or function that an entry stands for in the law, or else by a name."""


class Given(NamedTuple):
    """The arguments of `advance`.

    Attributes:
        known: at the start, middle and end of the step, what the law reads besides its states, y and Θ.
        ripples: the part of Θ − a sin ωt that the dither causes, at the middle and the end.
        taps: what the delay line gives at the middle and the end, and on a string its echo at the same two.
        past: the integrands of the means a period ago, stage by stage.
    """

    state: Slots
    known: list[Reading]
    ripples: list[sp.Expr]
    taps: list[sp.Symbol]
    past: list[sp.Symbol]

    def ripple(self, half: int) -> sp.Expr:
        return self.ripples[half - MIDDLE]

    def tap(self, half: int) -> sp.Expr:
        return self.taps[half - MIDDLE]

    def echo(self, half: int) -> sp.Expr:
        return self.taps[2 + half - MIDDLE]


def dot(name: str, terms: Iterable[sp.Expr]) -> sp.Expr:
    """The terms, weighted by the constants NAME_0, NAME_1 and so on."""
    return sum(symbol(f"{name}_{i}") * term for i, term in enumerate(terms))


class AbstractGenerator(ABC):
    """Writes `start`, `advance` and `observe` for a shape.

    Attributes:
        law: its equations, with Θ written in terms of `OUTPUT`.
        tones_arriving, tones_applied: the parts of Θ and θ that are due to plans besides the steady one at ω.
        draws: the random numbers that the law reads.
        slots: the entries of the state, in order.
    """

    stages: int
    """How often a step evaluates the law."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.writer = Writer(shape.objective)
        self.law = shape.structure.equations.mapped(lambda e: e.xreplace({Theta: OUTPUT + a * SINE}))
        self.command = self.law.theta[0]
        tones = list(enumerate(shape.structure.tones))
        self.tones_arriving = sp.Add(*(oscillation(f"arrival{i}", tone) for i, tone in tones))
        self.tones_applied = sp.Add(*(oscillation(f"applied{i}", tone) for i, tone in tones))
        expressions = [*self.law.definitions.values(), self.command, *self.law.reported.values(), self.tones_arriving]
        if shape.conditions.drift or shape.timed:
            expressions.append(t)
        self.clock = Clock(self.law, expressions)
        self.draws = [draw for draw in DRAWS if any(expression.has(draw) for expression in expressions)]
        self.silence = dict.fromkeys(DRAWS, sp.S.Zero)
        self.slots: list[Hashable] = []

    @abstractmethod
    def own_slots(self, known: Slots) -> Slots:
        """The further entries of the state at t = 0, where all that the law reads is `known`."""

    @abstractmethod
    def advance(self) -> str:
        """The source of one step."""

    def start(self) -> str:
        """This also lays out the state, so it is written first."""
        output = self.writer.assign(symbol("first") + self.tones_arriving.xreplace({t: 0}))
        state: Slots = {OUTPUT: output, y: self.writer.objective(output, sp.S.Zero if self.shape.timed else None)}
        measured = {Theta: output, y: state[y]}
        memories = self.law.states | self.law.means | self.law.delays
        state |= {name: memory.start.xreplace(measured) for name, memory in memories.items()}
        state |= self.own_slots({**state, **self.silence, t: sp.S.Zero})
        state |= self.clock.starts
        self.slots = list(state)
        past = [state[name] for name in self.law.means] * self.stages
        sources = [state[name] for name in self.law.delays]
        return self.writer.function("start(p, address)", state.values(), past, sources)

    def _state(self) -> Slots:
        return dict(zip(self.slots, self.writer.unpack("state", len(self.slots)), strict=True))

    def observe(self) -> str:
        """The source that gives `OBSERVED` from the state, the tabulated waves and the periodic part of θ."""
        state = self._state()
        *phases, feed = self.writer.unpack("given", len(self.clock.tabulated) + 1)
        known = {name: value for name, value in state.items() if isinstance(name, sp.Expr)}
        known |= dict(zip(self.clock.tabulated, phases, strict=True)) | self.silence
        command = state["z0"] + origin if "z0" in state else self.command.xreplace(known)
        # On a string θ is half of what leaves and what returns. Elsewhere it is the command less the inner loop.
        parts = (state["line"] + state["echo"],) if self.shape.line == Line.ECHO else (command - origin, state[OUTPUT])
        reported = {"Hhat": symbol("missing"), "U": symbol("missing"), "b": sp.S.Zero, **self.law.reported}
        signals = {
            "Theta": state[OUTPUT] + a * known[SINE],
            "y": state[y],
            "theta": feed + dot("input", parts) + self.tones_applied.xreplace(known),
            "H_hat": reported["Hhat"].xreplace(known),
            "defect": state.get("defect", sp.S.Zero) * self.defect_scale(),
            "Z": command,
            "b": reported["b"].xreplace(known),
            "U": reported["U"].xreplace(known),
        }
        return self.writer.function("observe(state, p, given)", [signals[name] for name in OBSERVED])

    def defect_scale(self) -> sp.Expr:
        """The constant factor that the summed defect lacks."""
        return sp.S.One

    def given(self) -> Given:
        """Open `advance`, by naming its arguments."""
        writer = self.writer
        columns = len(self.clock.tabulated)
        state = self._state()
        phases = writer.unpack("phases", 3 * columns)
        draws = dict(zip(self.draws, writer.unpack("draws", len(self.draws)), strict=True))
        recalled = writer.unpack("recalled", 2 * len(self.law.delays))
        known: list[Reading] = [{name: state[name] for name in (*self.clock.starts, *self.law.delays)}]
        for half in (MIDDLE, END):
            delayed = dict(zip(self.law.delays, recalled[half - MIDDLE :: 2], strict=True))
            known.append(self.clock.later(writer, known[START], sp.Rational(half, 2)) | delayed)
        for half, reading in enumerate(known):
            reading |= dict(zip(self.clock.tabulated, phases[half * columns :], strict=False)) | draws
        tables = writer.unpack("ripples", 2)
        ripples = [table + self.tones_arriving.xreplace(at) for table, at in zip(tables, known[MIDDLE:], strict=True)]
        taps = writer.unpack("taps", _TAPS[self.shape.line])
        past = writer.unpack("past", self.stages * len(self.law.means))
        return Given(state, known, ripples, taps, past)

    def measured(self, output: sp.Expr, known: Reading, late: sp.Symbol | None = None) -> Slots:
        """Θ − a sin ωt and y, where the former is `output`. The variable `late` in it is the last to be ready."""
        writer = self.writer
        # Θ* joins the early terms, and cancels again in a map that is a function of Θ − Θ*.
        centre = 0 if self.shape.objective is None else symbol("Theta_star")
        moved = symbol("drift") * known[t] if self.shape.conditions.drift else 0
        output = writer.early(output, late)
        error = writer.assign(writer.early(output + a * known[SINE] - moved - centre, late))
        time = known[t] if self.shape.timed else None
        return {OUTPUT: writer.assign(output), y: writer.objective(error + centre, time)}

    def finish(
        self,
        given: Given,
        changed: Slots,
        stored: Iterable[sp.Expr],
        samples: Iterable[sp.Expr],
        sources: Iterable[sp.Expr],
    ) -> str:
        """Close `advance`. It returns the state, the integrands, the samples of Q and the sources of the delays."""
        state = given.state | given.known[END] | changed
        header = "advance(state, p, phases, ripples, taps, past, draws, recalled, address)"
        return self.writer.function(header, [state[name] for name in self.slots], stored, samples, sources)
