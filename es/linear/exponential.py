"""Advance a plant's modes exactly over one step, under a command that is a cubic in time.

A mode x′ = λx + rz has, with σ the share of the step that has passed,

    x(h) = e^{λh} x(0) + rh ∫₀¹ e^{λh(1 − σ)} z(σ) dσ,    z = z₀ + Uhσ + U′h²σ²/2 + qσ³.

So the step is stable however fast the mode is. This is exponential quadrature: Hochbruck and Ostermann, "Exponential
integrators", Acta Numerica 19 (2010). The functions take their arrays from a `library`, NumPy or `jax.numpy`.
"""

from __future__ import annotations

from math import factorial
from types import ModuleType

import numpy as np

from solvers.linear.reduction import Modes
from solvers.parameters import Array


def exponential_moments(x: Array, library: ModuleType = np) -> list[Array]:
    """eˣ, and ∫₀¹ e^{x(1 − σ)} σʲ dσ = j! φⱼ₊₁(x) for j = 0 to 3, where φ₀ = eˣ and φⱼ = 1/j! + x φⱼ₊₁."""
    # Near zero the recurrence cancels if it runs upwards, so it runs downwards, from the Taylor series of φ₄.
    near = abs(x) < 1
    small = library.where(near, x, 0)
    series = library.full_like(small, 1 / factorial(19))
    for term in range(18, 3, -1):
        series *= small
        series += 1 / factorial(term)
    phi = [series]
    for order in (3, 2, 1, 0):
        phi.insert(0, 1 / factorial(order) + small * phi[0])

    # Elsewhere it runs upwards, from the exponential.
    large = library.where(near, 1, x)
    reciprocal = 1 / large
    upwards = library.exp(large)
    for order in range(5):
        if order:
            upwards = (upwards - 1 / factorial(order - 1)) * reciprocal
        phi[order] = library.where(near, phi[order], upwards)
    return [phi[0], *(factorial(j) * phi[j + 1] for j in range(4))]


def step_weights(modes: Modes, scale: Array, h: Array, library: ModuleType) -> dict[str, Array]:
    """The constants NAME_0, NAME_1, ... with which the step computes X = `scale`·P z. The names are:

        middle   X at the middle of the step, from z₀, U, U′, the last step's U′ and the modes
        amend    what that lacks, from the change in z over the step, U, U′ and the last step's U′
        end      X at the end less the modes, from z and z′ there
        modeK    mode K at the end, from z₀, U, U′ and its pair
        jump     the modes at rest, per unit of a z that has just jumped

    Each mode is stored less its share of the newest z, so that advancing it does not wait for q. A pair of modes is
    stored as its sum and its difference, the latter over i if they are conjugate, so that all numbers are real.
    """
    poles = modes.poles.T.copy()
    residues = modes.residues.T.copy() * (scale * h)
    direct = modes.direct * scale
    lead = modes.lead * scale
    decay, *whole = exponential_moments(poles * h, library)
    half_decay, *half = exponential_moments(poles * (h / 2), library)
    share = residues * whole[3]

    # X at the middle of the step, for z = σʲ.
    middle = []
    for j in range(4):
        through_modes = (residues * half[j]).real.sum(axis=0) / 2 ** (j + 1)
        middle.append(through_modes + (direct + 2 * j * lead / h) / 2**j)
    # The predicted q is (U′ − the last U′) h²/6, and the true one is the change in z less hU + U′h²/2.
    jerk = middle[3] * h * h / 6
    rows = {
        "middle": [
            middle[0] + (share * half_decay).real.sum(axis=0),
            middle[1] * h,
            middle[2] * h * h / 2 + jerk,
            -jerk,
        ],
        "amend": [middle[3], -middle[3] * h, -4 * jerk, jerk],
        "end": [direct + share.real.sum(axis=0), lead],
        "jump": [],
    }

    # What z₀, U and U′ add to each mode over the step.
    drives = (
        residues * whole[0] + share * (decay - 1),
        (residues * whole[1] - share) * h,
        (residues * whole[2] - share) * (h * h / 2),
    )
    for first in range(0, len(poles), 2):
        second = first + 1
        unit = library.where(poles[first].imag == 0, 1, 1j)
        mean = (decay[first] + decay[second]).real / 2
        gap = (decay[first] - decay[second]) / 2
        of_the_sum = [(drive[first] + drive[second]).real for drive in drives]
        of_the_difference = [((drive[first] - drive[second]) / unit).real for drive in drives]
        rows[f"mode{first}"] = [*of_the_sum, mean, (gap * unit).real]
        rows[f"mode{second}"] = [*of_the_difference, (gap / unit).real, mean]
        rows["jump"].append(-(share[first] + share[second]).real)
        rows["jump"].append(-((share[first] - share[second]) / unit).real)
        rows["middle"].append((half_decay[first] + half_decay[second]).real / 2)
        rows["middle"].append(((half_decay[first] - half_decay[second]) * unit).real / 2)
    return {f"{name}_{i}": entry for name, row in rows.items() for i, entry in enumerate(row)}
