"""The control law, written once. Every loop and the Floquet analysis generate their code from `equations`.

With Π = 2π/ω, ⟨f⟩ the mean of f over [t − Π, t], Θ̂ = Θ − a sin ωt and T = τ + Π/2:

    η′ = ω_h (y − η)
    G  = (1 + ω_h²/ω²) ⟨(2/a) sin ωt (y − η)⟩
    Ĥ′ = ω_l [(1 + ω_h²/4ω²) ⟨−(8/a²) cos 2ωt (y − η)⟩ − Ĥ]
    m₁′ = (2/T)(Z − m₁),  m₂′ = (2/T)(m₁ − m₂),  b′ = (m₂ − ⟨Θ̂⟩ − b)/2T
    v  = ±K [G + Ĥ (Z − ⟨Θ̂⟩ − b)], clipped to |v| ≤ ρaω
    U′ = c (v − U),  Z′ = U

Z is where Θ̂ would come to rest if U stopped now. With only the Ĥ term left on, this is the paper's (3.20).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import sympy as sp

from solvers.parameters import unknown_name
from solvers.plant.notation import a, omega, symbol
from solvers.runtime.clock import compiling


@dataclass(frozen=True)
class Law:
    """Which parts of the law are on. Make a variant with `dataclasses.replace`.

    Attributes:
        washout, lowpass, clip: the filter η, the filter on Ĥ and the rate limit.
        means: the period means, with the factors that undo the washout's gain.
        predictor: the Ĥ term, which compensates the plant's lag.
        offset: the estimate b, which keeps static errors out of the Ĥ term.
        planned: whether the dither is planned for the plant; if not, it is a sin ωt.
        washout_corner, lowpass_corner: the defaults of ω_h and ω_l, as fractions of ω.
    """

    name: str = "default"
    washout: bool = True
    means: bool = True
    lowpass: bool = True
    predictor: bool = True
    offset: bool = True
    clip: bool = True
    planned: bool = True
    washout_corner: float = 0.25
    lowpass_corner: float = 0.1


_PAPER = Law("paper", washout=False, means=False, lowpass=False, offset=False, clip=False)
LAWS = {
    law.name: law
    for law in (
        Law(),
        _PAPER,
        replace(_PAPER, name="washout", washout=True),
        replace(_PAPER, name="uncompensated", predictor=False),
        replace(_PAPER, name="classical", washout=True, predictor=False, planned=False),
    )
}


def load_law(law: str | Law) -> Law:
    """The law of this name. A `Law` is returned as it is."""
    if isinstance(law, Law):
        return law
    if not isinstance(law, str) or law not in LAWS:
        raise unknown_name("law", str(law), LAWS)
    return LAWS[law]


Z, U = symbol("Z"), symbol("U")
SIGNALS = y, Theta_hat, sine, cosine2 = tuple(map(symbol, ("y", "Theta_hat", "sine", "cosine2")))
"""What the law reads at each instant: y, Θ − a sin ωt, sin ωt and cos 2ωt."""


class Dimension(NamedTuple):
    """The powers of the units of Θ, y and time that make up the unit of a state."""

    Theta: int = 0
    y: int = 0
    time: int = 0


@dataclass(frozen=True)
class Equations:
    """A law as ODEs. The expressions hold the states, `SIGNALS`, `constants` and the keys of `integrands`.

    Attributes:
        rates: each state's derivative. Z and U come first; a period mean is a state with the rate (f − past)/Π.
        integrands: for each symbol `past`, the expression f whose value one period ago it stands for.
        initial: at t = 0 each state, and for t < 0 each integrand, in Z, y and Theta_hat at t = 0.
        outputs: "H_hat" and "b", which exist under every law.
        constants: named like the settings, except `sense`: +1 to seek a maximum and −1 a minimum.
        dimensions: of each state.
    """

    rates: dict[sp.Symbol, sp.Expr]
    integrands: dict[sp.Symbol, sp.Expr]
    initial: dict[sp.Symbol, sp.Expr]
    outputs: dict[str, sp.Expr]
    constants: tuple[sp.Symbol, ...]
    dimensions: dict[sp.Symbol, Dimension]


@cache
@compiling()
def equations(law: Law) -> Equations:
    """The equations of a law."""
    K, sense, c, omega_h, omega_l, rho, tau = map(
        symbol, ("K", "sense", "c", "omega_h", "omega_l", "rate_limit", "tau")
    )
    period, zero = 2 * sp.pi / omega, sp.S.Zero
    rates, initial, integrands = {Z: U, U: zero}, {Z: Z, U: zero}, {}
    of_Theta, of_y = Dimension(Theta=1), Dimension(y=1)
    dimensions = {Z: of_Theta, U: Dimension(Theta=1, time=-1)}

    def follow(name: str, target: sp.Expr, corner: sp.Expr, start: sp.Expr, dimension: Dimension) -> sp.Symbol:
        state = symbol(name)
        dimensions[state] = dimension
        rates[state], initial[state] = corner * (target - state), start
        return state

    def mean(name: str, integrand: sp.Expr, start: sp.Expr, dimension: Dimension) -> sp.Expr:
        if not law.means:
            return integrand
        state, past = symbol(f"mean_{name}"), symbol(f"past_{name}")
        rates[state], integrands[past] = (integrand - past) / period, integrand
        initial[state] = initial[past] = start
        dimensions[state] = dimension
        return state

    washed = y - follow("eta", y, omega_h, y, of_y) if law.washout else y
    loss = (omega_h / omega) ** 2 if law.washout and law.means else zero
    gradient = (1 + loss) * (2 / a) * mean("G", sine * washed, zero, of_y)
    hessian = (1 + loss / 4) * (-8 / a**2) * mean("H", cosine2 * washed, zero, of_y)
    if law.lowpass:
        hessian = follow("H_hat", hessian, omega_l, zero, Dimension(Theta=-2, y=1))
    offset = zero
    if law.predictor:
        output = mean("Theta", Theta_hat, Theta_hat, of_Theta)
        if law.offset:
            lag = tau + period / 2
            expected = follow("m2", follow("m1", Z, 2 / lag, Z, of_Theta), 2 / lag, Z, of_Theta)
            offset = follow("b", expected - output, 1 / (2 * lag), zero, of_Theta)
        gradient += hessian * (Z - output - offset)
    command = sense * K * gradient
    if law.clip:
        limit = rho * a * omega
        command = sp.Max(-limit, sp.Min(limit, command, evaluate=False), evaluate=False)
    rates[U] = c * (command - U)
    used = set().union(*(e.free_symbols for e in (*rates.values(), hessian)))
    constants = tuple(s for s in (omega, a, K, sense, c, omega_h, omega_l, rho, tau) if s in used)
    return Equations(rates, integrands, initial, {"H_hat": hessian, "b": offset}, constants, dimensions)
