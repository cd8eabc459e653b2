"""The plant's input as an expression in the law's command and t, from the numbers that the simulated loop uses."""

from __future__ import annotations

import numpy as np

from es.field.actuation import Actuation
from es.field.controller import drift_of, speed_of
from es.laws.equations import clip
from es.laws.structure import Structure
from solvers.parameters import Array
from solvers.plant.notation import omega, t
from solvers.runtime.symbolic import sp


def sum_of_waves(amplitudes: Array, rates: Array) -> sp.Expr:
    """Re Σ c·exp(st)."""
    terms = (
        sp.exp(s.real * t) * (c.real * sp.cos(s.imag * t) - c.imag * sp.sin(s.imag * t))
        for c, s in zip(amplitudes.tolist(), rates.tolist(), strict=True)
        if c
    )
    return sp.Add(*terms)


def scheduled_input(rule: Actuation, law: Structure, frequency: float, length: sp.Expr) -> sp.Expr:
    """The formula of `es.field.actuation`. `length` is the domain's, as a function of t."""
    variable = length if rule.on_length else law.command
    # The j-th Chebyshev polynomial is the cosine of j times this angle.
    angle = sp.S.Zero
    if rule.table.shape[1] > 1:
        angle = sp.acos(clip(2 * (variable - rule.low) / (rule.high - rule.low) - 1, -1, 1))

    size = sp.Float(rule.share)
    phase = omega * t
    if len(rule.tones):
        amplitudes, rates = np.vstack([[rule.share, 1j * frequency], rule.tones]).T
        real = sum_of_waves(amplitudes, rates)
        imaginary = sum_of_waves(-1j * amplitudes, rates)
        size = sp.sqrt(real**2 + imaginary**2)
        phase = sp.atan2(imaginary, real)

    def periodic(harmonics: list[complex]) -> sp.Expr:
        return sp.Add(
            *(size**k * (c.real * sp.cos(k * phase) - c.imag * sp.sin(k * phase)) for k, c in enumerate(harmonics))
        )

    def series(table: Array) -> sp.Expr:
        return sp.Add(*(sp.cos(j * angle) * periodic(harmonics) for j, harmonics in enumerate(table.tolist())))

    theta = float(rule.direct[0]) * law.command + series(rule.table[0])
    if rule.latent:
        theta += speed_of(law) * series(rule.table[1]) + rule.latent * drift_of(law)
    return theta
