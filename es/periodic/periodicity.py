"""Which loops repeat with the dither's period once their start is long past, and what they are then."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from es.laws import Law
from es.laws.algebra import evaluate, linear_form, waves_of
from es.laws.structure import Structure, structure_of
from es.linear.wiring import Wiring
from es.objective import Objective
from solvers.parameters import Array, Values
from solvers.plant.notation import symbol, t
from solvers.runtime.symbolic import sp
from solvers.status import InputError, Verdicts

PHASE_TIME = symbol("time.phase")
LATE_TIME = symbol("time.late")
"""t within one period, which is what a sine reads; and a t so late that all else has its final value."""

_LATE = 1e15
"""In radians of the dither."""

NOT_PERIODIC = {
    "drift": "a drifting optimum leaves no periodic orbit",
    "delay_swing": "a varying delay leaves no periodic orbit",
    "samples_per_period": "orbits are for continuous controllers",
}


def in_the_long_run(expression: sp.Expr) -> sp.Expr:
    """The expression with `PHASE_TIME` and `LATE_TIME` in place of t."""
    return expression.xreplace(
        {t: LATE_TIME, **{wave: wave.xreplace({t: PHASE_TIME}) for wave in waves_of(expression)}}
    )


def late_time(values: Values) -> Array:
    return _LATE / values["omega"]


def check_periodic(law: Law, objective: Objective) -> None:
    """Refuse a law or a map that is periodic under no settings."""
    structure = structure_of(law)
    if structure.is_random or None in _frequencies(structure):
        raise InputError(f"the law {law.name} is not periodic, so it has no orbit; judge it by runs of `espinn seek`")
    if objective.timed:
        raise InputError(
            f"the objective {objective.name} takes t, so it has no orbit; judge it by runs of `espinn seek`"
        )


def screen_periodic(law: Structure, wiring: Wiring, known: Values, verdicts: Verdicts) -> None:
    """Refuse the members whose settings leave no periodic orbit."""
    values = wiring.values
    omega = wiring.values["omega"]
    for name, fault in NOT_PERIODIC.items():
        if name in values:
            verdicts.refuse(values[name] != 0, f"{fault}; set {name}=0, or judge the loop by a run")
    rates = wiring.tones.rates
    frequencies = [evaluate(frequency, known) for frequency in _frequencies(law)]
    for frequency in (*frequencies, *np.where(rates.real == 0, rates.imag, 0).T):
        is_whole = np.abs(frequency / omega - np.round(frequency / omega)) < 1e-12
        verdicts.refuse(~is_whole, "a frequency in the law is no multiple of omega, so there is no periodic orbit")
    if law.tones:
        lasts = (evaluate(law.share, known) != 0) | ((rates.real == 0) & (wiring.tones.arrival != 0)).any(axis=1)
        remedy = f"set {law.fading or 'its decay'} to 0, or judge the loop by a run"
        verdicts.refuse(
            ~lasts | (rates.real > 0).any(axis=1), f"the dither does not last, so there is no periodic orbit; {remedy}"
        )
    for schedule in _all_schedules(law):
        late, later = (evaluate(schedule, {**known, LATE_TIME.name: share * late_time(values)}) for share in (1, 2))
        verdicts.refuse(
            late != later, "the law keeps changing with t, so there is no periodic orbit; judge it by a run"
        )


@cache
def _frequencies(law: Structure) -> set[sp.Expr | None]:
    """Those of the law's sines and cosines; None for one whose phase is not linear in t."""
    forms = [linear_form(law.equations, wave.args[0]) for wave in law.waves]
    return {None if any(part != t and part.has(t) for part in form) else form[t] for form in forms}


@cache
def _all_schedules(law: Structure) -> set[sp.Expr]:
    expressions = (*law.equations.definitions.values(), law.command)
    return {part for expression in expressions for part in _schedules(law, in_the_long_run(expression))}


def _schedules(law: Structure, expression: sp.Basic) -> Iterator[sp.Expr]:
    """The largest parts that change only through `LATE_TIME`."""
    if not expression.has(LATE_TIME):
        return
    if law.equations.is_constant(expression) and not expression.has(PHASE_TIME):
        yield expression if isinstance(expression, sp.Expr) else sp.Piecewise((1, expression), (0, True))
        return
    for part in expression.args:
        if isinstance(expression, sp.Piecewise):
            yield from (schedule for half in part.args for schedule in _schedules(law, half))
        else:
            yield from _schedules(law, part)


def with_lasting_tones(wiring: Wiring) -> Wiring:
    """The tones that do not fade, as further harmonics."""
    tones = wiring.tones
    if not tones.rates.size:
        return wiring
    # The harmonic of each tone, of shape (members, tones); 0 for one that fades.
    multiples = np.round(tones.rates.imag / wiring.values["omega"][:, None]).astype(int)
    numbers = np.where(tones.rates.real == 0, multiples, 0)

    def joined(harmonics: Array, amplitudes: Array) -> Array:
        whole = np.pad(harmonics, ((0, 0), (0, max(np.abs(numbers).max() + 1 - harmonics.shape[1], 0))))
        # Only the real part counts, so a negative frequency is the positive one with the conjugate amplitude.
        lasting = np.where(numbers < 0, amplitudes.conj(), amplitudes) * (numbers != 0)
        np.add.at(whole, (np.arange(len(whole))[:, None], np.abs(numbers)), lasting)
        return whole

    return replace(wiring, arrival=joined(wiring.arrival, tones.arrival), applied=joined(wiring.applied, tones.applied))
