"""Cheaper settings of XLA for tests that compile much and run little. They change results only by round-off.

The main tests of `gauss-newton`, `adam` and `parametric` on diffusion keep the settings that users have.
"""

from collections import defaultdict
from functools import cache, partialmethod

import jax

from solvers.runtime import accelerator, programs

LIGHTLY_OPTIMISED = 1
UNOPTIMISED = 0

_EXECUTABLES = defaultdict(dict)
"""By level. They are kept apart from those of other tests, some of which compare bits with another process."""


@cache
def options(level):
    """The compiler's options at this level of optimisation, or None if this release of XLA does not know them."""
    chosen = {"xla_backend_optimization_level": level, "xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(abs, compiler_options=chosen)(1)
    except jax.errors.JaxRuntimeError:
        return None
    return chosen


def jit(function):
    """`jax.jit` for a function that runs once."""
    return jax.jit(function, compiler_options=options(UNOPTIMISED))


def compile_at(level, monkeypatch):
    """Until the test ends. A GPU keeps the settings that users have."""
    if jax.default_backend() != "cpu":
        return
    monkeypatch.setattr(jax.stages.Lowered, "compile", partialmethod(jax.stages.Lowered.compile, options(level)))
    monkeypatch.setattr(accelerator, "_executables", _EXECUTABLES[level])
    # On disk too, or a benchmark would find the slow programs and time them.
    folder = programs._folder() / f"tests-{level}"
    monkeypatch.setattr(programs, "_folder", lambda: folder)
