"""Tables over time that stay on the GPU which made them, and their reduction to a few numbers for each member.

The judge's formulas over time take their arrays from a `library`, and `per_member` runs each where its tables are.
JAX is imported only if one is on a device.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from es.devices import power_of_two
from solvers.parameters import Array

if TYPE_CHECKING:
    import jax
    from jaxtyping import Float, Int

_MOST_WASTE = 8
"""A reduction takes at least one in so many of its table's rows, wanted or not, so that few programs are compiled."""


@dataclass(frozen=True)
class Resident:
    """Some `rows` of an array on a device. Choosing members moves nothing, and `numpy.asarray` fetches them."""

    array: Float[jax.Array, "rows columns"]
    rows: Int[Array, " members"]

    @classmethod
    def whole(cls, array: jax.Array) -> Resident:
        return cls(array, np.arange(len(array)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, members: Array | slice) -> Resident:
        return Resident(self.array, self.rows[members])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(_on_the_device(_columns, (self,), power_of_two(len(self))).T, dtype, order="C")


Table = Array | Resident
"""Of shape (members, times), on the host or on a device."""

Reduction = Callable[..., Any]
"""Takes tables, and columns of shape (members,), and last a library. It gives one such column, or a tuple of them."""


def per_member(reduction: Reduction, *arguments: Table) -> Array:
    """What a reduction gives, on the host and with the members last.

    It runs on a device if all of its tables are there. Otherwise the members were too few for a run on the GPU, and
    are fetched. `reduction` is the key to its compiled code, so define it once.
    """
    tables = [table for table in arguments if isinstance(table, Resident)]
    if not tables or any(isinstance(table, np.ndarray) and table.ndim > 1 for table in arguments):
        return np.asarray(reduction(*map(np.asarray, arguments), np))
    fewest = min(len(table.array) for table in tables) // _MOST_WASTE
    return _on_the_device(reduction, arguments, power_of_two(max(len(tables[0]), fewest)))


def _columns(table: Array, library: Any) -> Array:
    return table.T


def _on_the_device(reduction: Reduction, arguments: tuple[Table, ...], size: int) -> Array:
    """Run a reduction for `size` members, of which those past the arguments' own repeat the last."""
    from solvers.runtime.accelerator import call_compiled

    count = len(arguments[0])

    def filled(column: Array) -> Array:
        return column if size == count else np.pad(column, (0, size - count), "edge")

    # JAX sends the columns to the device that holds the tables.
    sent = [(x.array, filled(x.rows.astype(np.int32))) if isinstance(x, Resident) else filled(x) for x in arguments]
    return np.array(call_compiled(_program(reduction), *sent))[..., :count]


@cache
def _program(reduction: Reduction) -> Callable[..., jax.Array]:
    """The reduction in JAX. It takes each table as a pair of an array and its rows."""
    import jax.numpy as jnp

    def program(*sent: Any) -> jax.Array:
        arguments = (x[0][x[1]] if isinstance(x, tuple) else x for x in sent)
        return jnp.asarray(reduction(*arguments, jnp))

    return program
