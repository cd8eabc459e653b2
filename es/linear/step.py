"""One time step of the loop, as straight-line source that Numba compiles for vector lanes and JAX traces."""

from __future__ import annotations

import sys
from dataclasses import astuple
from functools import cache

from es.laws.algebra import harmonic_of
from es.laws.conditions import DRAWS
from es.laws.equations import EDITION
from es.linear.runge_kutta import RungeKutta
from es.linear.sampled_step import SampledStep
from es.linear.shape import Shape, Step
from solvers.plant.notation import symbol
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import source_digest
from solvers.runtime.printing import function_source
from solvers.runtime.storage import remembered
from solvers.runtime.symbolic import sp

_MAKERS = (
    *(f"es.linear.{name}" for name in ("step", "runge_kutta", "sampled_step", "generator", "clock", "writer")),
    *(f"es.laws.{name}" for name in ("library", "statements", "expressions", "flattening", "equations")),
    *(f"es.laws.{name}" for name in ("algebra", "structure", "conditions", "sampling")),
)
"""The modules whose source decides that of a step. A change to one of them makes the stored steps stale."""


@cache
@compiling()
def step_of(shape: Shape) -> Step:
    """The step for a shape, generated once and kept on disk."""
    digest = source_digest(repr(shape) + EDITION, [sys.modules[name] for name in _MAKERS])
    return Step(*remembered(f"steps/{digest}.json", lambda: list(astuple(_generated(shape)))))


def _generated(shape: Shape) -> Step:
    generator = SampledStep(shape) if shape.sampled else RungeKutta(shape)
    source = "\n".join((generator.start(), generator.advance(), generator.observe()))
    hoisted = list(generator.writer.hoisted)
    inputs = sorted({name.name for expression in hoisted for name in expression.free_symbols})
    return Step(
        source=source,
        setup=function_source("constants", list(map(symbol, inputs)), hoisted),
        inputs=inputs,
        length=len(hoisted),
        remembered=generator.stages * len(generator.law.means),
        delays=len(generator.law.delays),
        harmonics=[_signed_harmonic(wave) for wave in generator.clock.tabulated],
        draws=[DRAWS.index(draw) for draw in generator.draws],
    )


def _signed_harmonic(wave: sp.Expr) -> int:
    """k for sin kωt, and −k for cos kωt."""
    harmonic = harmonic_of(wave) or 0
    return harmonic if isinstance(wave, sp.sin) else -harmonic
