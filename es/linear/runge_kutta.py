"""The step of a continuous law.

The law takes a classical Runge–Kutta step (Hairer, Nørsett and Wanner, Solving Ordinary Differential Equations I,
section II.1), and the plant's modes are advanced exactly under a cubic in the command, as `es.linear.exponential`
describes. The scheme is of fourth order, and evaluates the plant and the map twice a step.

Where the command is twice integrated, as in Z′ = U, U′ = ..., the cubic is known before the last stage, and the middle
of the step is read from a predicted one. Any other command is extrapolated from its last four steps, and corrected
once the step is done.

Each stage waits for the one before, so a step takes as long as its longest chain of operations. That is why sums are
arranged with `Writer.early`, so that the term which is ready last is added last.
"""

from __future__ import annotations

from typing import NamedTuple

from es.laws.algebra import constant_factor
from es.laws.equations import PERIOD, y
from es.linear.generator import END, MIDDLE, OUTPUT, START, AbstractGenerator, Given, Slots, dot, h, origin
from es.linear.shape import Line, Shape
from solvers.plant.notation import symbol
from solvers.runtime.symbolic import sp

_HISTORY = ("z0", "z1", "z2", "z3")
"""The command less its start, now and one to three steps ago."""


class _Cubic(NamedTuple):
    """z, z′ and z″ at the start of the step, and z″ a step earlier."""

    z: sp.Expr
    slope: sp.Expr
    bend: sp.Expr
    last_bend: sp.Expr

    def end_slope(self, change: sp.Expr) -> sp.Expr:
        """z′ at the end of the step, on the cubic that changes by so much."""
        return 3 * change / h - 2 * self.slope - h / 2 * self.bend


class _Plant(NamedTuple):
    """What is known of the plant before the last stage: its input, its modes at the end, and Q at the middle."""

    cubic: _Cubic
    modes: Slots
    predicted: sp.Expr


class RungeKutta(AbstractGenerator):
    """Each rate is kept without its constant factor, which joins the step's length.

    A period mean is a state too. Its rate is its integrand less that of a period ago, over the period.

    Attributes:
        chain: (Z, U), if the command is twice integrated.
        factors: the constant factor of each mean's and each state's rate.
        rates: the rest of each state's rate.
        modes: the names of the plant's modes in the state.
        integrands: those of the means at each stage so far, which the step stores for the next period.
    """

    stages = 4

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        law = self.law
        self.chain = shape.structure.chain
        self.factors = dict.fromkeys(law.means, 1 / PERIOD)
        self.rates: dict[sp.Symbol, sp.Expr] = {}
        for name, state in law.states.items():
            self.factors[name], self.rates[name] = constant_factor(law, state.rate)
        if self.chain and not law.means:
            # The terms of the command share the factor y − η, which saves multiplications once it is taken out.
            _, U = self.chain
            self.rates[U] = sp.factor_terms(self.rates[U] + U) - U
        self.modes = [f"mode{i}" for i in range(2 * shape.pairs)]
        self.integrands: list[sp.Symbol] = []

    def own_slots(self, known: Slots) -> Slots:
        slots: Slots = dict.fromkeys(self.modes, sp.S.Zero)
        if self.shape.line == Line.ECHO:
            slots |= {"line": symbol("Q_0"), "echo": symbol("echo_0"), "ramp": sp.S.Zero}
        elif self.shape.line:
            slots["line"] = sp.S.Zero
        if self.chain:
            _, U = self.chain
            return slots | {"last_rate": self.rates[U].xreplace(known), "defect": sp.S.Zero}
        # Any other command may jump at t = 0.
        z = self.writer.assign(self.command.xreplace(known) - origin)
        jumped = {mode: symbol(f"jump_{i}") * z for i, mode in enumerate(self.modes)}
        return slots | jumped | dict.fromkeys(_HISTORY, z)

    def defect_scale(self) -> sp.Expr:
        return sp.Abs(self.factors[self.chain[1]]) if self.chain else sp.S.One

    def advance(self) -> str:
        writer = self.writer
        given = self.given()
        state = given.state
        states = {name: state[name] for name in self.factors}

        # The first three stages. The second and the third share one reading of the plant and the map.
        k1 = self._stage(given, START, states, {OUTPUT: state[OUTPUT], y: state[y]})
        cubic = self._cubic(state, k1)
        ready_last = k1[self.chain[1]] if self.chain else None
        predicted = self._predicted(given, cubic, ready_last)
        middle = self._arriving(given, MIDDLE, predicted, state.get("line"), ready_last)
        k2 = self._stage(given, MIDDLE, self._moved(states, k1, sp.S.Half), middle)
        k3 = self._stage(given, MIDDLE, self._moved(states, k2, sp.S.Half), middle)
        fourth = self._moved(states, k3, sp.S.One)
        inner = writer.assign_each({name: k2[name] + k3[name] for name in states})
        plant = _Plant(cubic, self._advanced_modes(state, cubic), predicted)

        # The command at the end of the step gives the plant's output there, and so the last stage.
        if self.chain:
            Z, U = self.chain
            slope = ready_last = fourth[U]
            change = h / 6 * (writer.assign(k1[Z] + 2 * inner[Z]) + slope)
        else:
            change = h * cubic.slope + h**2 / 6 * (4 * cubic.bend - cubic.last_bend)
            slope = cubic.end_slope(change)
        samples = self._samples(given, plant, change, slope, ready_last)
        end = self._arriving(given, END, samples[-1], samples[0], ready_last)
        k4 = self._stage(given, END, fourth, end)
        totals = writer.assign_each({name: k1[name] + 2 * inner[name] + k4[name] for name in states})
        changed = self._moved(states, totals, sp.Rational(1, 6)) | end
        at_the_end = given.known[END] | changed

        # What the next step needs besides the law's states.
        if self.chain:
            second_difference = writer.assign(k1[U] - inner[U] + k4[U])
            changed |= {"last_rate": k1[U], "defect": state["defect"] + sp.Abs(second_difference)}
        else:
            z = writer.assign(self.command.xreplace(at_the_end) - origin)
            older = [state[name] for name in _HISTORY[:-1]]
            changed |= dict(zip(_HISTORY, (z, *older), strict=True))
            change = z - cubic.z
            samples = self._samples(given, plant, change, cubic.end_slope(change), None)
        changed |= {**plant.modes, "line": samples[-1]}
        if self.shape.line == Line.ECHO:
            changed |= {"echo": given.echo(END), "ramp": state["ramp"] + h * symbol("ramp_rate")}
        sources = [delay.source.xreplace(at_the_end) for delay in self.law.delays.values()]
        return self.finish(given, changed, self.integrands, samples if self.shape.line else (), sources)

    def _stage(self, given: Given, half: int, states: Slots, measured: Slots) -> Slots:
        """The rates at these states and measurements, `half` half-steps into the step."""
        known = {**given.known[half], **states, **measured}
        integrands = self.writer.let(*(mean.source.xreplace(known) for mean in self.law.means.values()))
        a_period_ago = given.past[len(self.integrands) :]
        growths = [new - old for new, old in zip(integrands, a_period_ago, strict=False)]
        self.integrands += integrands
        rates = [rate.xreplace(known) for rate in self.rates.values()]
        return dict(zip(self.factors, self.writer.let(*growths, *rates), strict=True))

    def _moved(self, states: Slots, rates: Slots, share: sp.Expr) -> Slots:
        """The states after a `share` of the step at these rates."""
        moved = {}
        for name, factor in self.factors.items():
            # Left unevaluated, or SymPy would not keep the constants together.
            moved[name] = states[name] + sp.Mul(share * h * factor, rates[name], evaluate=False)
        return self.writer.assign_each(moved)

    def _cubic(self, state: Slots, k1: Slots) -> _Cubic:
        let = self.writer.let
        if self.chain:
            Z, U = self.chain
            corner = self.factors[U]
            z = self.writer.assign(state[Z] - origin)
            return _Cubic(z, state[U], corner * k1[U], corner * state["last_rate"])
        # Newton's backward differences give the cubic through the last four steps.
        z0, z1, z2, z3 = (state[name] for name in _HISTORY)
        newest, older, oldest = let(z0 - z1, z1 - z2, z2 - z3)
        bend, last_bend = let(newest - older, older - oldest)
        slope, curve = let(newest + sp.Rational(5, 6) * bend - last_bend / 3, 2 * bend - last_bend)
        return _Cubic(z0, slope / h, curve / h**2, bend / h**2)

    def _predicted(self, given: Given, cubic: _Cubic, rate_of_U: sp.Symbol | None) -> sp.Expr:
        """Q at the middle of the step, if z‴ stays as it was in the step before."""
        modes = [given.state[mode] for mode in self.modes]
        predicted = self._sent(given, MIDDLE, dot("middle", (*cubic, *modes)))
        if self.shape.line:
            return self.writer.early(predicted, rate_of_U)
        if rate_of_U is None:
            return predicted
        # U is the last result of the step before, so the sum over the modes must not wait for it either.
        without_rate = self.writer.early(predicted.xreplace({rate_of_U: 0}), cubic.slope)
        return without_rate + predicted.diff(rate_of_U) * rate_of_U

    def _advanced_modes(self, state: Slots, cubic: _Cubic) -> Slots:
        """Each mode at the end of the step, from the command and the two modes of its pair."""
        advanced: Slots = {}
        for pair in zip(self.modes[::2], self.modes[1::2], strict=True):
            terms = (cubic.z, cubic.slope, cubic.bend, *(state[mode] for mode in pair))
            advanced |= {mode: dot(mode, terms) for mode in pair}
        return self.writer.assign_each(advanced)

    def _sent(self, given: Given, half: int, response: sp.Expr) -> sp.Expr:
        """Q from X, `half` half-steps into the step."""
        if self.shape.line != Line.ECHO:
            return response
        ramp = given.state["ramp"] + half * h / 2 * symbol("ramp_rate")
        return response + ramp + symbol("reflection") * given.echo(half)

    def _samples(
        self, given: Given, plant: _Plant, change: sp.Expr, slope: sp.Expr, ready_last: sp.Symbol | None
    ) -> list[sp.Expr]:
        """Q at the end, given z's `change` over the step and its `slope` there; for a line, Q at the middle first."""
        cubic = plant.cubic
        z = cubic.z + change
        sums_of_pairs = list(plant.modes.values())[::2]
        response = dot("end", (z, slope) if plant.modes else (z,)) + sum(sums_of_pairs)
        end = self._sent(given, END, response)
        if not self.shape.line:
            return [end]
        amended = plant.predicted + dot("amend", (change, cubic.slope, cubic.bend, cubic.last_bend))
        return [self.writer.early(sample, ready_last) for sample in (amended, end)]

    def _arriving(
        self, given: Given, half: int, newest: sp.Expr, older: sp.Expr, ready_last: sp.Symbol | None
    ) -> Slots:
        """The measurements `half` half-steps into the step, where Q is `newest`, and was `older` a half-step ago."""
        response = dot("recent", (newest, older)) + given.tap(half) if self.shape.line else newest
        return self.measured(response + given.ripple(half), given.known[half], ready_last)
