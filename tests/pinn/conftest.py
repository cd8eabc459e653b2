from collections import defaultdict
from functools import partialmethod

import jax
import pytest

from solvers.runtime import accelerator
from tests.pinn import compiler

_EXECUTABLES = defaultdict(dict)
"""By level. They are kept apart from those of other tests, some of which compare bits with another process."""


def _compile_at(level, monkeypatch):
    cheaply = partialmethod(jax.stages.Lowered.compile, compiler.options(level))
    monkeypatch.setattr(jax.stages.Lowered, "compile", cheaply)
    monkeypatch.setattr(accelerator, "_executables", _EXECUTABLES[level])


@pytest.fixture
def unoptimised(monkeypatch):
    """For networks that take a few steps."""
    _compile_at(compiler.UNOPTIMISED, monkeypatch)


@pytest.fixture
def lightly_optimised(monkeypatch):
    """For networks that train until they are accurate."""
    _compile_at(compiler.LIGHTLY_OPTIMISED, monkeypatch)
