"""Cheaper settings of XLA for tests that compile much and run little. They change results only by round-off.

The main tests of `gauss-newton`, `adam` and `parametric` on diffusion keep the settings that users have.
"""

from functools import cache

import jax

LIGHTLY_OPTIMISED = 1
UNOPTIMISED = 0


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
