"""A law for several inputs, split as θᵢ = Zᵢ/g₀ᵢ + dither. Zᵢ is the command, and the dither is known beforehand."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from es.laws import LAWS, Equations, Law
from es.laws import equations as known
from es.laws.conditions import Conditions, with_sensors
from es.several.limits import within_limits
from solvers.plant.notation import a, omega, t
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.status import InputError

_INDEXED = [name for name in LAWS if name.startswith("multi")]
_COUNTERPARTS = {LAWS[name.removeprefix("multi").lstrip("-") or "default"]: LAWS[name] for name in _INDEXED}
"""`default` stands for `multi`, `newton` for `multi-newton`, and so on."""


def for_several(law: Law) -> Law:
    """The law that runs when this one is asked for on several inputs."""
    law = _COUNTERPARTS.get(law, law)
    if not law.indexed:
        raise InputError(
            f"the law {law.name!r} is for one input; use {', '.join(_INDEXED)}, or a law that defines theta[i]"
        )
    return law


@dataclass(frozen=True, eq=False)
class SplitLaw:
    """A law for a number of inputs.

    Attributes:
        equations: without plans, and with the commands as their `theta`.
        tones: all that each θ adds up of plans. The amplitude of each is that which θ gives it.
        conditions, is_coupled: each input's, and whether the inputs share a plant, once `under` has written them in.
    """

    law: Law
    equations: Equations
    tones: tuple[known.Tone, ...]
    conditions: tuple[Conditions, ...] = ()
    is_coupled: bool = False

    @property
    def count(self) -> int:
        return self.equations.inputs

    @cached_property
    def key(self) -> str:
        """Text that changes whenever the equations do."""
        return repr((self.count, self.conditions, self.is_coupled, self.law.text, *(law.text for law in LAWS.values())))

    @property
    def drifts(self) -> bool:
        return any(own.drift for own in self.conditions)

    @property
    def is_limited(self) -> bool:
        return any(own.limited for own in self.conditions)

    @property
    def is_sampled(self) -> bool:
        return any(own.samples_per_period for own in self.conditions)

    is_random = False
    """These and the next few are the `Traits` that the judge reads."""

    @property
    def measures_dither(self) -> bool:
        return split(self.law, self.count).equations.measures_dither

    @property
    def planned(self) -> bool:
        return bool(self.tones)

    @cached_property
    def limits_rate(self) -> bool:
        return any(setting.name == "rate_limit" for setting in self.equations.settings)

    @property
    def removes_offsets(self) -> bool:
        return self.ignores_level

    @cached_property
    def fading(self) -> str:
        names = {name.name for tone in self.tones for name in tone.decay.free_symbols}
        return " or ".join(sorted(name.removeprefix("law.") for name in names if name.startswith("law.")))

    @cached_property
    def gain_name(self) -> str:
        stems = {setting.name.partition("_")[0] for setting in self.equations.settings}
        return next((name for name in ("K", "k") if name in stems), "the law's gain")

    @property
    def lower_gain(self) -> str:
        return f"lower {self.gain_name}"

    def own(self, name: str, i: int) -> sp.Symbol:
        """The symbol of `name[i]` for the input at index i."""
        return known.indexed(name, [i + 1], self.count)

    @cached_property
    def shares_amplitude(self) -> bool:
        """Whether the law reads the bare `a`, so that all inputs must have the same."""
        law = self.equations
        expressions = (*law.definitions.values(), *law.theta, *(tone.amplitude for tone in self.tones))
        return any(expression.has(a) for expression in (*expressions, *(setting.default for setting in law.settings)))

    @cached_property
    def multiples(self) -> tuple[int, ...] | None:
        """The multiples of ω that the law's text gives its inputs, if those are whole numbers that differ."""
        defaults = {setting.symbol: setting.default for setting in self.equations.settings}
        found = {tone.input: (tone.frequency / omega).xreplace(defaults) for tone in self.tones}
        numbers = [found.get(i, sp.nan) for i in range(self.count)]
        are_usable = all(number.is_Integer and number > 0 for number in numbers) and len(set(numbers)) == self.count
        return tuple(map(int, numbers)) if are_usable else None

    @cached_property
    def first_commands(self) -> list[sp.Expr]:
        """The commands at t = 0."""
        law = self.equations
        first = {name: memory.start for name, memory in (law.states | law.means | law.delays).items()} | {t: sp.S.Zero}
        if not all(command in law.states for command in law.theta):
            needed = law.sources_of(*law.theta)
            for name, signal in law.signals.items():
                if name in needed:
                    first[name] = signal.xreplace(first)
        return [command.xreplace(first) for command in law.theta]

    @cached_property
    def corners(self) -> set[sp.Expr]:
        """The constant rates at which the law's filters forget."""
        law = self.equations
        signals = {name: signal for name, signal in law.signals.items() if signal.is_Add}
        slopes = (state.rate.xreplace(signals).diff(name) for name, state in law.states.items())
        return {-slope for slope in slopes if slope != 0 and law.is_constant(slope)}

    @property
    def ignores_level(self) -> bool:
        return self.equations.ignores_level


@lru_cache(maxsize=64)
@compiling()
def split(law: Law, count: int) -> SplitLaw:
    """The law for so many inputs. What these loops cannot run is an `InputError`."""
    law = for_several(law)
    stated = law.equations(count)
    # Signals that hold a plan are written out, so that θ shows how it depends on each.
    planned: dict[sp.Symbol, sp.Expr] = {name: name for name in stated.plans}
    for name, signal in stated.signals.items():
        if not signal.free_symbols.isdisjoint(planned):
            planned[name] = signal.xreplace(planned)
    others = {name: signal for name, signal in stated.signals.items() if name not in planned}
    plain = replace(stated, signals=others, plans={})
    starts = (memory.start for memory in (stated.states | stated.means | stated.delays).values())
    readers = (*plain.definitions.values(), *plain.reported.values(), *starts)
    if any(not expression.free_symbols.isdisjoint(planned) for expression in readers):
        raise InputError(
            f"the law {law.name!r} reads a plan, but with several inputs a plan can only be added to theta"
        )
    if known.random in stated.sources_of(*stated.theta):
        raise InputError(f"the law {law.name!r} reads random, which loops with several inputs do not supply")

    tones = []
    commands = []
    for i, theta in enumerate(stated.theta):
        written = theta.xreplace(planned)
        for name in sorted(written.free_symbols & stated.plans.keys(), key=str):
            tone = stated.plans[name]
            weight = written.diff(name)
            if tone.input != i or not stated.is_constant(weight):
                raise InputError(
                    f"the law {law.name!r} scales or mixes its plans, but with several inputs theta[i] can only add "
                    "its own, as in theta[i] = Z[i]/g0[i] + plan(a[i], f[i]*omega)"
                )
            tones.append(tone._replace(amplitude=weight * tone.amplitude))
        commands.append(known.indexed("g0", [i + 1], count) * written.xreplace(dict.fromkeys(stated.plans, 0)))
    found = SplitLaw(law, _without_twins(replace(plain, theta=tuple(commands))), tuple(tones))
    if not all(map(stated.is_constant, found.first_commands)):
        raise InputError(f"in the law {law.name!r}, theta starts from a measurement; start it from Theta_0[i]")
    return found


@lru_cache(maxsize=64)
@compiling()
def under(law: SplitLaw, conditions: tuple[Conditions, ...], is_coupled: bool) -> SplitLaw:
    """The law with each input's sensor and limits written into its equations."""
    if not any(map(any, conditions)):
        return law
    equations = with_sensors(law.equations, *conditions)
    limited = [own.limited for own in conditions]
    if any(limited):
        equations = within_limits(equations, limited, is_coupled)
    return replace(law, equations=equations, conditions=conditions, is_coupled=is_coupled and any(limited))


def _without_twins(law: Equations) -> Equations:
    """Signals and states that are written alike become one, as the two halves of a symmetric matrix do."""
    first: dict[object, sp.Symbol] = {}
    alike: dict[sp.Symbol, sp.Symbol] = {}
    for name, signal in law.signals.items():
        alike[name] = first.setdefault(signal.xreplace(alike), name)
    itself = sp.Symbol("the state itself")
    for name, state in law.states.items():
        alike[name] = first.setdefault((state.rate.xreplace({**alike, name: itself}), state.start), name)
    twins = {name: kept for name, kept in alike.items() if name != kept}
    signals = {name: signal for name, signal in law.signals.items() if name not in twins}
    states = {name: state for name, state in law.states.items() if name not in twins}
    return replace(law, signals=signals, states=states).mapped(lambda expression: expression.xreplace(twins))
