"""One time step of the loop, as straight-line source that Numba compiles for vector lanes and JAX traces.

By linearity Θ is the periodic response to the dither, which is tabulated, plus the response to Z, which is all that
is simulated. The law takes a classical Runge–Kutta step. Z is twice integrated, so on each step it is known as a
cubic before the last stage, and the plant's modes are advanced exactly under that cubic. The middle of the step is
read from a predicted cubic. The scheme is of fourth order, and evaluates the plant and the map twice a step.

    X = direct·z + lead·z′ + modes,  z = Z − Z(0)
    Q = X + ramp + reflection·Q(t − 2D)      on the wave; else Q = X
    Θ − a sin ωt = ripple(t) + taps on Q     with a delay line; else ripple(t) + X

The buffers stay outside: the step is given the taps on samples at least one step old, and the integrands that the
same stages had one period ago.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from types import ModuleType
from typing import Any

import numpy as np
import sympy as sp

from es.law import SIGNALS, Law, Theta_hat, U, Z, equations, y
from es.linear.writer import Writer
from solvers.plant.notation import a, symbol
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import source_digest
from solvers.runtime.printing import function_source
from solvers.runtime.storage import remembered

OBSERVED = ("Theta", "y", "theta", "H_hat", "defect", "Z", "b", "U")
"""What `observe` returns. The defect is the sum, over the steps so far, of |k₁ − k₂ − k₃ + k₄| for the rate of U: a
second difference that the stages give for free, and from which `es.linear.accuracy` estimates the error."""

LAST_KEPT = 5
"""So many of `OBSERVED` are kept of every loop's last period."""


class Line(IntEnum):
    """How past samples of Q reach the output."""

    NONE = 0
    DELAY = 1
    ECHO = 2
    KERNEL = 3


@dataclass(frozen=True)
class Shape:
    """All that decides the generated code. `objective` is the map's expression, or None if it is called."""

    law: Law
    objective: sp.Expr | None
    pairs: int
    line: Line
    noisy: bool


@dataclass(frozen=True)
class Step:
    """Generated code.

    Attributes:
        source: `start`, `advance` and `observe`. It expects `numpy`, the decorator `traced` and `call_each`.
        setup, inputs: the source of `constants`, which gives their argument `p`, and the columns that it takes.
        length: of `p`.
        remembered: the number of integrands that a step stores for the period means.
    """

    source: str
    setup: str
    inputs: list[str]
    length: int
    remembered: int

    def functions(self, library: ModuleType) -> dict[str, Any]:
        """All four functions by name, for arrays of `library`."""
        namespace: dict[str, Any] = {"numpy": library, "traced": lambda function: function}
        exec(self.source + self.setup, namespace)
        return namespace

    @cached_property
    def constants(self) -> Callable[..., Any]:
        return self.functions(np)["constants"]  # type: ignore[no-any-return]


def _dot(name: str, terms: Iterable[sp.Expr]) -> sp.Expr:
    return sum(symbol(f"{name}_{i}") * term for i, term in enumerate(terms))


class _Generator:
    """The state is Θ − a sin ωt, y, the last U′/c, Q, its echo, the ramp and the defect; the law's; and the modes."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.law, self.w = shape, equations(shape.law), Writer(shape.objective)
        self.h, self.origin = symbol("h"), symbol("Z_0")
        moving = (*self.law.rates, *self.law.integrands, *SIGNALS)
        self.factors = {s: rate.as_independent(*moving, as_Add=False) for s, rate in self.law.rates.items()}
        if not shape.law.means:
            self.factors[U] = self.factors[U][0], sp.factor_terms(self.factors[U][1] + U) - U

    def _unpack_state(self) -> tuple[list[sp.Symbol], dict[sp.Symbol, sp.Expr], list[sp.Symbol]]:
        count = len(self.law.rates)
        state = self.w.unpack("state", (f"s{i}" for i in range(7 + count + 2 * self.shape.pairs)))
        return state[:7], dict(zip(self.law.rates, state[7 : 7 + count], strict=True)), state[7 + count :]

    def start(self) -> str:
        first = self.w.let(symbol("first"))[0]
        known = {Z: self.origin, Theta_hat: first, y: self.w.objective(first)}
        initial = {name: value.xreplace(known) for name, value in self.law.initial.items()}
        rate = self.factors[U][1].xreplace({**initial, **dict(zip(SIGNALS, (known[y], first, 0, 1), strict=True))})
        line = (symbol("Q_0"), symbol("echo_0"), 0) if self.shape.line == Line.ECHO else (0, 0, 0)
        state = [first, known[y], rate, *line, 0, *map(initial.get, self.law.rates), *[0] * (2 * self.shape.pairs)]
        return self.w.function("start(p, address)", state, [initial[past] for past in self.law.integrands] * 4)

    def observe(self) -> str:
        (output, height, _, line, echo, _, defect), states, _ = self._unpack_state()
        sine, cosine2, feed = self.w.unpack("given", ("sine", "cosine2", "feed"))
        known = {**states, **dict(zip(SIGNALS, (height, output, sine, cosine2), strict=True))}
        parts = (line + echo,) if self.shape.line == Line.ECHO else (states[Z] - self.origin, output)
        signals = {"Theta": output + a * sine, "y": height, "theta": feed + _dot("input", parts), "defect": defect}
        signals |= {name: e.xreplace(known) for name, e in {**self.law.outputs, "Z": Z, "U": U}.items()}
        return self.w.function("observe(state, p, given)", [signals[name] for name in OBSERVED])

    def advance(self) -> str:
        w, shape, h, factors = self.w, self.shape, self.h, self.factors
        (output, height, last_rate, line, echo, ramp, defect), states, modes = self._unpack_state()
        phases = w.unpack("phases", (f"phase{i}" for i in range(6)))
        ripples = w.unpack("ripples", ("ripple0", "ripple1"))
        taps = w.unpack("taps", (f"tap{i}" for i in range((0, 2, 4, 2)[shape.line])))
        past = w.unpack("past", (f"past{i}" for i in range(4 * len(self.law.integrands))))
        noise = symbol("noise") * w.unpack("noise", ["noise"])[0] if shape.noisy else 0
        stored: list[sp.Symbol] = []

        def stage(at: dict[sp.Symbol, sp.Expr], half: int, output: sp.Expr, height: sp.Expr) -> dict[Any, sp.Symbol]:
            """Each rate without its constant factor, `half` half-steps into the step."""
            signals = (height + noise, output, *phases[2 * half : 2 * half + 2])
            known = {**at, **dict(zip(SIGNALS, signals, strict=True))}
            known |= dict(zip(self.law.integrands, past[len(stored) :], strict=False))
            wanted = (*(rest for _, rest in factors.values()), *self.law.integrands.values())
            found = w.let(*(e.xreplace(known) for e in wanted))
            stored.extend(found[len(states) :])
            return dict(zip(states, found, strict=False))

        def moved(slopes: dict[Any, sp.Expr], share: sp.Expr) -> dict[sp.Symbol, sp.Expr]:
            found = w.let(*(states[s] + sp.Mul(share * h * factors[s][0], slopes[s], evaluate=False) for s in states))
            return dict(zip(states, found, strict=True))

        def arriving(half: int, newest: sp.Expr, older: sp.Expr, late: sp.Symbol) -> tuple[sp.Symbol, sp.Symbol]:
            through = _dot("recent", (newest, older)) + taps[half - 1] if shape.line else newest
            found = w.early(through + ripples[half - 1], late)
            centre = 0 if shape.objective is None else symbol("Theta_star")
            (error,) = w.let(w.early(found + a * phases[2 * half] - centre, late))
            return w.let(found)[0], w.objective(error + centre)

        def sent(half: int, response: sp.Expr) -> sp.Expr:
            if shape.line != Line.ECHO:
                return response
            return response + ramp + half * h / 2 * symbol("drift") + symbol("reflection") * taps[1 + half]

        k1 = stage(states, 0, output, height)
        z, corner = w.let(states[Z] - self.origin)[0], factors[U][0]
        drive = (z, states[U], corner * k1[U])
        predicted = sent(1, _dot("middle", (*drive, corner * last_rate, *modes)))
        predicted = w.early(predicted, k1[U]) if shape.line else predicted
        middle = arriving(1, predicted, line, k1[U])
        second = moved(k1, sp.S.Half)
        k2 = stage(second, 1, *middle)
        k3 = stage(moved(k2, sp.S.Half), 1, *middle)
        fourth = moved(k3, sp.S.One)
        inner = dict(zip(states, w.let(*(k2[s] + k3[s] for s in states)), strict=True))
        late = fourth[U]
        travelled = w.let(k1[Z] + 2 * inner[Z])[0]
        change = h / 6 * (travelled + late)
        new_modes = w.let(*(_dot(f"mode{i}", (*drive, *modes[i - i % 2 :][:2])) for i in range(len(modes))))
        samples = [sent(2, _dot("end", (z + change, late)[: 1 + bool(modes)]) + sum(new_modes[::2]))]
        if shape.line:
            amended = predicted + _dot("amend", (change, *drive[1:], corner * last_rate))
            samples = [w.early(sample, late) for sample in (amended, *samples)]
        end = arriving(2, samples[-1], samples[0], late)
        k4 = stage(fourth, 2, *end)
        totals = w.let(*(k1[s] + 2 * inner[s] + k4[s] for s in states))
        new = moved(dict(zip(states, totals, strict=True)), sp.Rational(1, 6))
        rest = (taps[3], ramp + h * symbol("drift")) if shape.line == Line.ECHO else (echo, ramp)
        defects = defect + sp.Abs(w.let(k1[U] - inner[U] + k4[U])[0])
        state = (*end, k1[U], samples[-1] if shape.line else line, *rest, defects, *new.values(), *new_modes)
        header = "advance(state, p, phases, ripples, taps, past, noise, address)"
        return w.function(header, state, stored, samples if shape.line else ())


@cache
@compiling()
def step_of(shape: Shape) -> Step:
    """The step for a shape, generated once and kept on disk."""
    makers = (sys.modules[maker.__module__] for maker in (Step, Writer, equations))

    def generate() -> list[Any]:
        generator = _Generator(shape)
        source = "\n".join((generator.start(), generator.advance(), generator.observe()))
        hoisted = list(generator.w.hoisted)
        inputs = sorted({s.name for expression in hoisted for s in expression.free_symbols})
        setup = function_source("constants", list(map(symbol, inputs)), hoisted)
        return [source, setup, inputs, len(hoisted), 4 * len(generator.law.integrands)]

    return Step(*remembered(f"steps/{source_digest(repr(shape), makers)}.json", generate))
