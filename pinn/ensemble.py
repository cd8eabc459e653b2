"""Write one member, then map it: in chunks that fit in memory, vmapped, and sharded over the devices."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from solvers.parameters import chunks
from solvers.runtime import progress
from solvers.runtime.accelerator import bytes_needed, call_compiled, compiled, devices
from solvers.runtime.hardware import thread_count
from solvers.runtime.programs import described_like

_MEMORY_SHARE = 0.5
_MOST_MEMORY = 0.8
"""The shares of a GPU's memory that a call aims at, and that its compiled code may take."""

_HOST_BYTES = 2**31


def device_kind(device: str | None) -> str:
    """Where an ensemble that is given this choice runs: "cpu" or "gpu"."""
    return "cpu" if devices(device)[0].platform == "cpu" else "gpu"


class Ensemble:
    """A way to spread up to `count` members over devices. Every chunk has one shape, so it compiles once.

    Args:
        member_bytes: a guess at the working memory of one member.
        device: "cpu" or "gpu"; by default the GPUs, when there are any.
        cpu_lanes: members to a vmapped call on the CPU, where chunks run in threads. It does not depend on
            `count`, so there a member gets the same bits alone as in any batch.

    Attributes:
        kind: "cpu" or "gpu".
        lanes: members to a call on each device. A GPU takes as many as fit, rounded to a few sizes. They become
            fewer if the compiled code needs more memory than was guessed.
    """

    def __init__(self, count: int, member_bytes: float, device: str | None = None, cpu_lanes: int = 1) -> None:
        found = devices(device)[:count]
        self.kind = device_kind(device)
        self._count = count
        self._mesh = Mesh(np.array(found), ("members",))
        if self.kind == "cpu":
            self.lanes = int(np.clip(_HOST_BYTES // member_bytes, 1, cpu_lanes))
        else:
            self._memory = found[0].memory_stats()["bytes_limit"]
            self.lanes = self._fitting(member_bytes)

    def _fitting(self, member_bytes: float) -> int:
        """The lanes that fill a GPU's share of memory, evened out over the calls that all members then take."""
        room = max(_MEMORY_SHARE * self._memory // member_bytes, 1)
        share = -(-self._count // self._mesh.size)
        calls = np.ceil(share / room)
        return _rounded_up(int(np.ceil(share / calls)))

    @property
    def _threads(self) -> int:
        return thread_count() if self.kind == "cpu" and self._mesh.size == 1 else 1

    @property
    def at_once(self) -> int:
        """How many members run at the same time."""
        return self.lanes * self._mesh.size * self._threads

    def map(self, function: Callable[..., Any], *members: Any, shared: tuple = (), stage: str = "") -> Any:
        """`function(*member, *shared)` for each member, as a pytree of NumPy arrays with the members first.

        `members` are pytrees of arrays with the members on their first axis. `function` is the key to its
        compiled code, so make it once. Progress is reported under `stage`, if there is one.
        """
        members = jax.tree.map(np.asarray, members)
        common = jax.tree.map(np.asarray, shared)
        count = len(jax.tree.leaves(members)[0])
        mapped = _mapped(function, self._mesh)
        placement = NamedSharding(self._mesh, PartitionSpec("members")), NamedSharding(self._mesh, PartitionSpec())

        def chunk_from(first: int) -> Any:
            padded = np.minimum(first + np.arange(self.lanes * self._mesh.size), count - 1)
            return jax.tree.map(lambda array: array[padded], members)

        def run(own: slice) -> Any:
            found = call_compiled(mapped, chunk_from(own.start), common, placement=placement)
            return jax.tree.map(lambda array: np.asarray(array)[: own.stop - own.start], found)

        while self.kind == "gpu" and self.lanes > 1:
            needed = bytes_needed(compiled(mapped, chunk_from(0), common, placement=placement))
            if needed <= _MOST_MEMORY * self._memory:
                break
            self.lanes = self._fitting(needed / self.lanes)

        width = self.lanes * self._mesh.size
        pieces = list(chunks(count, width))
        results = []
        pool = ThreadPoolExecutor(self._threads)
        try:
            for result in (pool.map if len(pieces) > 1 else map)(run, pieces):
                results.append(result)
                if stage:
                    progress.report(stage, min(len(results) * width, count), count)
        finally:
            pool.shutdown(cancel_futures=True)
        return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def _rounded_up(lanes: int) -> int:
    """The next number with three significant bits: batches of about one size share their compiled code."""
    unit = 1 << max(lanes.bit_length() - 3, 0)
    return -(-lanes // unit) * unit


@cache
def _mapped(function: Callable[..., Any], mesh: Mesh) -> Callable[[Any, Any], Any]:
    def lanes(chunk: Any, shared: Any) -> Any:
        if len(jax.tree.leaves(chunk)[0]) == 1:  # Without vmap, a branch not taken costs nothing.
            alone = function(*jax.tree.map(lambda array: array[0], chunk), *shared)
            return jax.tree.map(lambda array: array[None], alone)
        return jax.vmap(lambda member: function(*member, *shared))(chunk)

    if mesh.size == 1:
        return described_like(lanes, function)
    split = PartitionSpec("members")
    return jax.shard_map(lanes, mesh=mesh, in_specs=(split, PartitionSpec()), out_specs=split, check_vma=False)
