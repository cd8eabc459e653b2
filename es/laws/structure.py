"""What the engines and the judge need to know of a law of one input, derived once from its equations.

The input is split as θ = Z/g₀ + dither. The dither is what θ adds up of plans, or else of sin ωt, and it is known
before the run. The command Z is all the rest, in the unit of Θ.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from es.laws.algebra import LowPass, as_low_pass, constant_factor, harmonic_of, linear_form, unclipped, waves_of
from es.laws.conditions import Conditions, with_sensors, within_limits
from es.laws.dimensions import Dimension, dimensions_of
from es.laws.equations import Equations, Mean, State, Theta, Theta_0, Tone, g0, random, symbols_of, y
from es.laws.law import Law
from solvers.parameters import Array, Values
from solvers.plant.notation import a, omega, symbol, t
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp

if TYPE_CHECKING:
    from jaxtyping import Float

SINE = sp.sin(omega * t)


def oscillation(name: str, tone: Tone) -> sp.Expr:
    """Re[c·exp(st)] at the tone's s, where the constants NAME.re and NAME.im make up c."""
    real = symbol(f"{name}.re")
    imaginary = symbol(f"{name}.im")
    phase = tone.frequency * t
    return sp.exp(-tone.decay * t) * (real * sp.cos(phase) - imaginary * sp.sin(phase))


@dataclass(frozen=True, eq=False)
class Structure:
    """A law under some `Conditions`.

    Attributes:
        equations: without signals or plans, and with the command as their `theta`.
        planned: whether the law has a plan. If not, its dither is a plain sine on the input.
        share: the amplitude of the steady dither at ω, over a.
        tones: the other plans that θ adds up.
        inner_tones: by the name of its `oscillation`, each plan that is read elsewhere.
        reads_start: whether the command starts from `Theta_0` by itself. If not, that has been added to it.
    """

    equations: Equations
    planned: bool
    share: sp.Expr
    tones: tuple[Tone, ...]
    inner_tones: dict[str, Tone]
    reads_start: bool

    @property
    def command(self) -> sp.Expr:
        return self.equations.theta[0]

    @cached_property
    def chain(self) -> tuple[sp.Symbol, sp.Symbol] | None:
        """(Z, U), if the command is a state Z with Z′ = U for a state U, and these start at `Theta_0` and 0."""
        states = self.equations.states
        position = states.get(self.command)
        if position is None or position.rate not in states:
            return None
        velocity = states[position.rate]
        if position.start == Theta_0 and velocity.start == 0:
            return self.command, position.rate
        return None

    @cached_property
    def corners(self) -> dict[sp.Symbol, sp.Expr]:
        """The constant rate at which each state that is a filter forgets."""
        filters = {name: as_low_pass(self.equations, name) for name in self.equations.states}
        return {name: low_pass.corner for name, low_pass in filters.items() if low_pass}

    @cached_property
    def _speed(self) -> LowPass:
        """The filter that gives the command's rate. If there is none, the rate itself with the corner ω."""
        law = self.equations
        integrator = next((part for part in linear_form(law, self.command) if part in law.states), None)
        rate = law.states[integrator].rate if integrator else y
        return as_low_pass(law, rate) or LowPass(rate, omega)

    @property
    def corner(self) -> sp.Expr:
        """That of the command's low-pass."""
        return self._speed.corner

    @cached_property
    def top_speed(self) -> sp.Expr | None:
        """The bound on the command's rate at t = 0, if the law clips that to one that no measurement moves."""
        clipped = unclipped(self._speed.source)
        if clipped is None:
            return None
        low = clipped.low.xreplace({t: 0})
        high = clipped.high.xreplace({t: 0})
        return high if self.equations.is_constant(low) and self.equations.is_constant(high) else None

    @property
    def limits_rate(self) -> bool:
        return self.top_speed is not None

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The measurements that θ depends on."""
        return tuple(signal.name for signal in (y, Theta) if signal in self.equations.sources_of(self.command))

    @cached_property
    def is_random(self) -> bool:
        return random in self.equations.sources_of(self.command)

    @cached_property
    def waves(self) -> list[sp.Expr]:
        law = self.equations
        return waves_of(*law.definitions.values(), *law.theta, *law.reported.values())

    @cached_property
    def highest_harmonic(self) -> int:
        return max((harmonic_of(wave) or 1 for wave in self.waves), default=1)

    @cached_property
    def has_corners(self) -> bool:
        """Whether some right side has a kink. These are not the `corners` of the filters."""
        return self._uses(sp.Min, sp.Max, sp.Abs)

    @cached_property
    def has_jumps(self) -> bool:
        return self._uses(sp.Piecewise)

    def _uses(self, *functions: type) -> bool:
        return any(part.has(*functions) for part in (*self.equations.definitions.values(), self.command))

    @property
    def ignores_level(self) -> bool:
        return self.equations.ignores_level

    @cached_property
    def dimensions(self) -> dict[sp.Symbol, Dimension]:
        return dimensions_of(self.equations)

    @cached_property
    def gain(self) -> str | None:
        """The setting that scales what y does to the command, if there is one: K, k, or the first other."""
        law = self.equations
        for usual in ("K", "k"):
            if any(setting.name == usual for setting in law.settings):
                return usual
        # A gain of zero cuts y off from θ. So would a filter's corner or a limit on the rate, which are no gains.
        no_gains = symbols_of((*self.corners.values(), self.top_speed or sp.S.Zero))
        for setting in law.settings:
            silenced = law.substituted({setting.symbol: sp.S.Zero})
            if setting.symbol not in no_gains and y not in silenced.sources_of(*silenced.theta):
                return setting.name
        return None

    @property
    def lower_gain(self) -> str:
        """A remedy in words, which names the setting if there is one."""
        return f"lower {self.gain_name}"

    @property
    def removes_offsets(self) -> bool:
        """Static errors get in through the level of y, or through Θ where no offset is estimated."""
        return self.ignores_level and ("b" in self.equations.reported or "Theta" not in self.reads)

    @property
    def gain_name(self) -> str:
        return self.gain or "the law's gain"

    @property
    def slowing(self) -> str:
        """The remedy for a law that is too fast to resolve."""
        if not self.corner.is_Symbol or self.corner == omega:
            return self.lower_gain
        corner = self.corner.name.removeprefix("law.")
        return f"lower {corner} or {self.gain_name}"

    def constants(self, values: Values, **derived: Array) -> dict[str, Array]:
        """A batch with the `derived` columns, and with the law's settings under the names of their symbols."""
        settings = {setting.symbol.name: values[setting.name] for setting in self.equations.settings}
        return {**values, **settings, **derived}

    def closing_rate(self, values: Values, curvature: Float[Array, " members"]) -> Float[Array, " members"]:
        """About how fast the averaged loop closes in: the gain in its natural unit, such as K|H| or k. Else NaN."""
        unit = self.dimensions.get(symbol(f"law.{self.gain}"))
        if self.gain is None or unit is None:
            return np.full(len(curvature), np.nan)
        # Divide out the gain's unit, all but 1/time: y goes with |H|a², Θ with a, and time with 1/ω.
        rate = np.abs(values[self.gain]) * curvature**-unit.y
        rate = rate * values["a"] ** -(unit.Theta + 2 * unit.y)
        rate = rate * values["omega"] ** (1 + unit.time)
        return np.asarray(rate)

    @property
    def fading(self) -> str:
        """The settings that make the dither fade, in words; empty if there are none."""
        held = {name.name for tone in self.tones for name in tone.decay.free_symbols}
        names = [name.removeprefix("law.") for name in held if name.startswith("law.")]
        return " or ".join(sorted(names))

    @property
    def measures_dither(self) -> bool:
        return self.equations.measures_dither


@lru_cache(maxsize=256)
@compiling()
def structure_of(law: Law, conditions: Conditions = Conditions()) -> Structure:  # noqa: B008
    """The structure of a law for one input."""
    if any(conditions):
        plain = structure_of(law)
        sensed = with_sensors(plain.equations, conditions)
        return replace(plain, equations=within_limits(sensed) if conditions.limited else sensed)

    # Take the dither out of θ. What is left, times g₀, is the command.
    stated = _with_plain_means(law.equations().inlined)
    parts = linear_form(stated, stated.theta[0])
    share = sp.S.Zero
    tones = []
    for name, tone in stated.plans.items():
        amplitude = parts.pop(name, sp.S.Zero) * tone.amplitude
        if (tone.frequency, tone.decay) == (omega, 0):
            share += amplitude / a
        elif amplitude != 0:
            tones.append(tone._replace(amplitude=amplitude))
    if not stated.plans:
        share = parts.pop(SINE, sp.S.Zero) / a
    command = sp.Add(*(g0 * weight * part for part, weight in parts.items()))
    commanded = replace(stated, theta=(command,))

    # A plan that the law reads elsewhere becomes an explicit function of t.
    read = commanded.sources_of(*commanded.theta, *commanded.reported.values())
    inner = {name: tone for name, tone in stated.plans.items() if name in read}
    signals = {name: oscillation(name.name, tone) for name, tone in inner.items()}
    at_start = {name: signals[name].xreplace({t: 0}) if name in inner else sp.S.Zero for name in stated.plans}
    written = _with_starts(commanded.substituted(signals), at_start)
    written = _normalised(replace(written, plans={}))
    starts = {name: memory.start for name, memory in written.memories.items()}
    reads_start = written.theta[0].xreplace(starts).has(Theta_0, Theta)
    return Structure(
        equations=written if reads_start else _shifted(written),
        planned=bool(stated.plans),
        share=share,
        tones=tuple(tones),
        inner_tones={name.name: tone for name, tone in inner.items()},
        reads_start=reads_start,
    )


def _with_plain_means(law: Equations) -> Equations:
    """Constant factors move out of the means, where they join other constants and cost nothing."""
    means = {}
    scaled = {}
    for name, mean in law.means.items():
        factor, source = constant_factor(law, mean.source) if mean.start == 0 else (sp.S.One, mean.source)
        means[name] = Mean(source, mean.start)
        scaled[name] = factor * name
    return replace(law, means=means).substituted(scaled)


def _with_starts(law: Equations, known: dict[sp.Symbol, sp.Expr]) -> Equations:
    """The law with some symbols replaced by their `known` values in every start."""
    parts = {
        field: {
            name: memory._replace(start=memory.start.xreplace(known)) for name, memory in getattr(law, field).items()
        }
        for field in ("states", "means", "delays")
    }
    return replace(law, **parts)  # type: ignore[arg-type]


def _normalised(law: Equations) -> Equations:
    """Rescale the states, so that a command which is a multiple of one state is that state, and likewise its rate."""
    target = law.theta[0]
    for _ in range(2):
        factor, name = constant_factor(law, target)
        # A factor with a setting in it could be zero.
        if name not in law.states or factor.free_symbols - {g0}:
            break
        if factor != 1:
            law = law.substituted({name: name / factor})
            state = law.states[name]
            rescaled = State(factor * state.rate, factor * state.start)
            law = replace(law, states=law.states | {name: rescaled})
        target = law.states[name].rate
    return law


def _shifted(law: Equations) -> Equations:
    """The command moved by `Theta_0`, so that the judge can nudge the start of a law that knows none."""
    (command,) = law.theta
    if command not in law.states:
        return replace(law, theta=(command + Theta_0,))
    state = law.states[command]
    return replace(law, states=law.states | {command: state._replace(start=state.start + Theta_0)})
