"""One sample of a digital controller. The simulated loops and the exported controller are generated from this.

With N samples a period and h = Π/N, at each t = jh the controller

1. reads y and Θ, and takes each of `buffers` as its source was `lag` samples ago;
2. computes the `signals` in order, then `theta`, which it holds until the next sample;
3. stores each buffer's source, and replaces each state by its `next`, all from the values of step 2.

States take Euler steps. A mean is that of the N samples before this one. A delay is rounded to whole samples, and is at
least one. At j = 0, before step 2, the states and the whole of each buffer are set to their `start`.

Holding θ delays and weakens a dither, so each plan is sent with its complex amplitude times `hold_correction`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from es.laws.equations import PERIOD, Equations, Max, Tone
from solvers.parameters import Array
from solvers.plant.notation import symbol
from solvers.runtime.symbolic import sp

SAMPLES = symbol("samples_per_period")
INTERVAL = PERIOD / SAMPLES


class Register(NamedTuple):
    """A number that is kept from one sample to the next."""

    next: sp.Expr
    start: sp.Expr


class Buffer(NamedTuple):
    """The last `lag` samples of `source`. Its symbol stands for the oldest."""

    source: sp.Expr
    start: sp.Expr
    lag: sp.Expr


@dataclass(frozen=True, eq=False)
class SampledLaw:
    """The update, in the symbols of `Equations` and `SAMPLES`. The other attributes are those of `Equations`."""

    signals: dict[sp.Symbol, sp.Expr]
    states: dict[sp.Symbol, Register]
    buffers: dict[sp.Symbol, Buffer]
    plans: dict[sp.Symbol, Tone]
    theta: tuple[sp.Expr, ...]
    reported: dict[str, sp.Expr]


def sampled(law: Equations) -> SampledLaw:
    """The law as a sampled controller. Its buffers are those of the means, and then those of the delays."""
    states = {name: Register(name + INTERVAL * state.rate, state.start) for name, state in law.states.items()}
    buffers = {}
    for name, mean in law.means.items():
        oldest = symbol(f"oldest.{name}")
        buffers[oldest] = Buffer(mean.source, mean.start, SAMPLES)
        states[name] = Register(name + (mean.source - oldest) / SAMPLES, mean.start)
    for name, delay in law.delays.items():
        whole_samples = sp.floor(delay.lag / INTERVAL + sp.S.Half)
        buffers[name] = Buffer(delay.source, delay.start, Max(1, whole_samples))
    return SampledLaw(law.signals, states, buffers, law.plans, law.theta, law.reported)


def hold_correction(s: Array, interval: Array | float) -> Array:
    """The factor sh/(1 − exp(−sh)) on a dither exp(st), which undoes the hold.

    For s = iω it advances the dither by h/2, and divides it by sin(ωh/2)/(ωh/2).
    """
    sh = np.asarray(s * interval, complex)
    limit_at_zero = np.ones_like(sh)
    return np.asarray(np.divide(sh, -np.expm1(-sh), out=limit_at_zero, where=sh != 0))
