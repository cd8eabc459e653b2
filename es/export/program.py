"""`Program`: one sample of a controller with all its numbers, from which the Python and the C step are printed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from es.laws.equations import Equations, random, y
from es.laws.sampling import INTERVAL, SAMPLES, Buffer, Register, sampled
from es.settings import NOISE_HOLDS
from solvers.plant.notation import symbol, t
from solvers.runtime.symbolic import sp
from solvers.status import InputError

MOST_BUFFERED = 10_000_000

_COUNT = symbol("count")

_MODULUS = 2**31 - 1
_MULTIPLIERS = (48271, 69621)
"""Two of Park and Miller's minimal standard generators. Their products are exact in double precision."""


@dataclass(frozen=True, eq=False)
class Program:
    """The update of `es.laws.sampling`. Its expressions hold the readings, the constants, the states and the buffers.

    Attributes:
        interval: the seconds between samples.
        readings: y, then each Θ; with the value that stands in for each until a finite one has been read.
        signals: values that are computed first, in this order, and that the `results` may hold too.
        buffers: with whole numbers as their lags.
        theta: what each real input receives.
        reported: what a user may want to log, such as the estimates Z and Ĥ.
    """

    interval: float
    readings: dict[sp.Symbol, float]
    constants: dict[sp.Symbol, float]
    signals: dict[sp.Symbol, sp.Expr]
    states: dict[sp.Symbol, Register]
    buffers: dict[sp.Symbol, Buffer]
    theta: tuple[sp.Expr, ...]
    reported: dict[str, sp.Expr]

    @property
    def starts(self) -> list[sp.Expr]:
        """The first value of each state, then of each buffer."""
        return [*(state.start for state in self.states.values()), *(buffer.start for buffer in self.buffers.values())]

    @property
    def results(self) -> list[sp.Expr]:
        """θ, what is reported, each state's next value, and each buffer's source."""
        nexts = (state.next for state in self.states.values())
        sources = (buffer.source for buffer in self.buffers.values())
        return [*self.theta, *self.reported.values(), *nexts, *sources]

    @property
    def used(self) -> set[sp.Symbol]:
        return set(sp.Tuple(*self.starts, *self.signals.values(), *self.results).free_symbols)

    @property
    def needed(self) -> list[sp.Symbol]:
        """The readings that the law uses."""
        used = self.used
        return [reading for reading in self.readings if reading in used]


def program_of(
    law: Equations, theta: Sequence[sp.Expr], numbers: Mapping[str, float], rest: Sequence[float]
) -> Program:
    """The program of a law without plans, whose inputs are `theta`. `rest` is where each Θ starts."""
    update = sampled(law)

    def number(expression: sp.Expr) -> float:
        return float(expression.xreplace({name: numbers[name.name] for name in expression.free_symbols}))

    interval = number(INTERVAL)
    drawing, gaussian = _gaussian(int(numbers["seed"])) if random in law.sources_of(*theta) else ({}, sp.S.Zero)
    known = {t: _COUNT * INTERVAL, random: gaussian}

    def timed(expression: sp.Expr) -> sp.Expr:
        return sp.sympify(expression).xreplace(known)

    def at_start(expression: sp.Expr) -> sp.Expr:
        return sp.sympify(expression).xreplace({t: 0, random: 0})

    states = {_COUNT: Register(_COUNT + 1, sp.S.Zero), **drawing}
    states |= {name: Register(timed(state.next), at_start(state.start)) for name, state in update.states.items()}
    buffers = {
        name: Buffer(timed(buffer.source), at_start(buffer.start), sp.Integer(number(buffer.lag)))
        for name, buffer in update.buffers.items()
    }
    buffered = sum(buffer.lag for buffer in buffers.values())
    if buffered > MOST_BUFFERED:
        raise InputError(
            f"the law would keep {int(buffered):,} samples, past the limit of {MOST_BUFFERED:,}; "
            "lower samples_per_period, or shorten its delays"
        )
    readings = dict(zip((y, *law.measured), (0.0, *rest), strict=True))
    reported = {name: timed(signal) for name, signal in update.reported.items()}
    read = law.sources_of(*theta, *law.reported.values(), *(law.states | law.means | law.delays))
    signals = {name: timed(signal) for name, signal in update.signals.items() if name in read}
    program = Program(
        interval=interval,
        readings=readings,
        constants={},
        signals=signals,
        states=states,
        buffers=buffers,
        theta=tuple(map(timed, theta)),
        reported=reported,
    )
    # Every symbol that the program uses and does not define is a constant.
    constants = sorted(program.used - {*readings, *signals, *states, *buffers}, key=str)
    return replace(program, constants={name: float(numbers[name.name]) for name in constants})


def _gaussian(seed: int) -> tuple[dict[sp.Symbol, Register], sp.Expr]:
    """The law's `random`, by Box and Muller's transform of two uniform numbers, with the states that hold those."""
    is_due = sp.floor((_COUNT + 1) * NOISE_HOLDS / SAMPLES) > sp.floor(_COUNT * NOISE_HOLDS / SAMPLES)
    states = {}
    for number, multiplier in enumerate(_MULTIPLIERS):
        state = symbol(f"uniform.{number}")
        drawn = multiplier * state - _MODULUS * sp.floor(multiplier * state / _MODULUS)
        # Each seed starts a million draws further along the generator's cycle.
        first = pow(multiplier, 1000 + 1_000_003 * seed, _MODULUS)
        states[state] = Register(sp.Piecewise((drawn, is_due), (state, True)), sp.Integer(first))
    radius, turn = (state / _MODULUS for state in states)
    return states, sp.sqrt(-2 * sp.log(radius)) * sp.cos(2 * sp.pi * turn)
