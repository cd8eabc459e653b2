"""Whether a batch of loops goes to a GPU. JAX is imported only if it may."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from solvers.runtime.hardware import gpu_plugin_installed, thread_count

if TYPE_CHECKING:
    import jax

_SECONDS_TO_COMPILE = 15.0
"""What XLA takes to compile a loop for a GPU, which it does anew for each size of a batch."""

_FEWEST = 2048
"""A GPU takes as long for a few members as for thousands, so it beats one thread only on about so many."""

MOST_MEMBERS = 2**16
"""Of one run of linear loops. So many fill a GPU."""


def repays_a_gpu(members: int, seconds: float, programs: int = 1, worth: float = 8) -> bool:
    """Whether loops that take one thread so many `seconds` fill a GPU, and end sooner there.

    The GPU first compiles its `programs`, and then runs as fast as `worth` threads would.
    """
    threads = thread_count()
    on_the_gpu = programs * _SECONDS_TO_COMPILE + seconds / worth
    return members >= _FEWEST * threads and on_the_gpu < seconds / threads


def gpu_for(device: str | None, is_repaid: bool) -> jax.Device | None:
    """The GPU under the user's choice of `device`, or None. Unasked, it gets only a batch that repays it."""
    if device == "cpu" or (device is None and not (is_repaid and gpu_plugin_installed())):
        return None
    from solvers.runtime.accelerator import devices

    first = devices(device)[0]
    return first if first.platform == "gpu" else None


def power_of_two(count: int) -> int:
    """The size to which arrays are filled up for a GPU, so that few programs are compiled."""
    return 1 << (count - 1).bit_length()


@dataclass
class Offload:
    """A GPU that takes the runs of at least `fewest` members. Smaller ones would not repay a program of their own."""

    gpu: jax.Device
    fewest: int
    is_used: bool = False

    @classmethod
    def of(cls, gpu: jax.Device, members: int, threads: int | None = None) -> Offload:
        """For a batch of so many members, each of whose runs would otherwise get some `threads`, or all.

        A batch that is small has asked for the GPU, and its main runs get it.
        """
        return cls(gpu, min(_FEWEST * min(threads or thread_count(), 4), members // 8))

    def take(self, members: int) -> jax.Device | None:
        """The GPU, if a run of so many members goes there."""
        if members < self.fewest:
            return None
        self.is_used = True
        return self.gpu
