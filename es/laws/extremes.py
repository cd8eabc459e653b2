"""A law's minimum and maximum. They are classes of SymPy's own: reach them through `es.laws.equations`."""

from __future__ import annotations

import sympy as sp


class _AsWritten:
    """SymPy tries to compare the arguments of a minimum each time that it is rebuilt, which is slow."""

    def __new__(cls, *arguments: sp.Expr, **_: object) -> sp.Expr:  # type: ignore[misc]
        parts = tuple(map(sp.sympify, arguments))
        if len(parts) == 1 or all(part.is_Number for part in parts):
            return min(parts) if issubclass(cls, sp.Min) else max(parts)
        made = sp.Expr.__new__(cls, *parts)
        made._argset = frozenset(parts)
        return made


class Min(_AsWritten, sp.Min):
    """The least of its arguments, which keep their order."""


class Max(_AsWritten, sp.Max):
    """The greatest of its arguments, which keep their order."""
