"""A linear model as the ODEs of a `System`, for a cascade that has no transfer function.

The coefficients of those ODEs are numbers, so they are those of the model at its default parameters.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from solvers.linear.reduction import Balanced
from solvers.linear.survey import survey
from solvers.parameters import Array
from solvers.plant.description import Plant
from solvers.plant.notation import symbol
from solvers.runtime.symbolic import sp
from solvers.status import InputError
from solvers.system.normal_form import System, Term

_ERROR = 1e-11
"""What the modes that are left out may add to the response at the model's natural rate, as a share of its gain."""

_NEGLIGIBLE = 1e-12
"""A coefficient below this share of the gain is round-off, which would mislead the choice of scales."""

_MOST_MODES = 24

_WORST_CONDITION = 1e5
"""Of the eigenvectors. Beyond it the states stay coupled, as those of a repeated pole must."""


class _StateSpace(NamedTuple):
    """z′ = A z + B θ, and Θ = C z + direct·θ."""

    A: Array
    B: Array
    C: Array
    direct: float


def lumped(plant: Plant) -> tuple[System, float]:
    """The model without its delay as a system of states alone, and that delay."""
    defaults = {key: column for key, column in plant.values({}).items() if key in plant.keys}
    verdicts, response = survey(plant, {**defaults, "r": np.zeros(1)})
    if not verdicts.ok[0]:
        raise InputError(verdicts.reason[0])
    if response.feedback[0]:
        raise InputError("the model drifts under a constant input; state it as `odes` of the stage beside it")
    pencil = response.pencil()
    with np.errstate(all="ignore"):
        balanced = Balanced.of(pencil)
    A, B, C, direct = _decoupled(_reduced(balanced, float(pencil.time[0])))

    names = tuple(f"mode {i + 1}" for i in range(len(B)))
    theta = symbol("theta@")
    states = [symbol(f"mode{i}@") for i in range(len(B))]
    rates = [symbol(f"mode{i}_t@") for i in range(len(B))]
    terms = {name: Term(i) for i, name in enumerate((*states, theta))}
    terms |= {name: Term(i, in_t=1) for i, name in enumerate(rates)}
    odes = tuple(rate - _combined([*A[i], B[i]], [*states, theta]) for i, rate in enumerate(rates))
    output = _combined([*C, direct, response.offset[0]], [*states, theta, sp.S.One])
    system = System(
        fields=(),
        states=names,
        inputs=(theta,),
        layers=(),
        terms=terms,
        equations=(),
        conditions=odes,
        outputs=(output,),
        symbols=(),
        stated_at_ends=(0, 0),
    )
    return system, float(response.delay[0])


def _combined(factors: Iterable[float], terms: Iterable[sp.Expr]) -> sp.Expr:
    return sp.Add(*(sp.Float(factor, 17) * term for factor, term in zip(factors, terms, strict=True) if factor))


def _reduced(balanced: Balanced, time: float) -> _StateSpace:
    """P(0) + P′(0)s + s²W(s) with W truncated. What that leaves of a term in s gets a lag of its own."""
    count = min(int(np.count_nonzero(balanced.errors[0] > _ERROR * time**2)), _MOST_MODES)
    A = balanced.A[0, :count, :count]
    B = balanced.B[0, :count]
    C = balanced.C[0, :count]
    gain = float(balanced.gain[0])
    # With W = C(s − A)⁻¹B, s²W = CB·s + CAB + CA²(s − A)⁻¹B.
    lead = balanced.slope[0] + C @ B
    direct = gain + C @ A @ B
    C = C @ A @ A
    if abs(lead) > _NEGLIGIBLE * abs(gain) * time:
        # lead·s is taken as lead·s/(1 + s/rate).
        rate = 10 * np.abs(np.linalg.eigvals(A)).max(initial=1e3 / time)
        A = np.block([[A, np.zeros((count, 1))], [np.zeros((1, count)), -rate]])
        B = np.append(B, rate)
        C = np.append(C, -lead * rate)
        direct = direct + lead * rate
    return _StateSpace(A, B, C, direct if abs(direct) > _NEGLIGIBLE * abs(gain) else 0.0)


def _decoupled(model: _StateSpace) -> _StateSpace:
    """The same model with one state for each real pole and two for each pair, if its poles are distinct."""
    from scipy.linalg import cdf2rdf

    poles, vectors = np.linalg.eig(model.A)
    if not len(poles) or np.linalg.cond(vectors) > _WORST_CONDITION:
        return model
    A, basis = cdf2rdf(poles, vectors)
    return _StateSpace(A, np.linalg.solve(basis, model.B), model.C @ basis, model.direct)
