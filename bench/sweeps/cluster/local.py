"""Workers on this machine, on 127.0.0.1. Run as a module, this file is one of them.

They are new programs, not forks or `multiprocessing` children, so they inherit nothing from JAX and never run the
caller's script again. Each ends when its standard input closes, so none outlives a killed client.
"""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from bench.sweeps.cluster.environment import PYTHON, inherited, worker_environment
from bench.sweeps.cluster.nodes import HOST, PrivateWorker
from bench.sweeps.cluster.pool import WorkerPool
from bench.sweeps.cluster.private import credentials_in
from solvers.runtime.hardware import thread_count


class LocalPool(WorkerPool[subprocess.Popen[bytes]]):
    """One worker for each of `gpus` or, without any, `workers` that share the cores; by default one a core."""

    def __init__(self, address: str, workers: int | None, gpus: list[str], private: Path, batches: int) -> None:
        size = min(len(gpus) or workers or thread_count(), batches)
        super().__init__(size, "see their messages above, or give each more memory with fewer --workers")
        self._address = address
        self._gpus = gpus
        self._private = private

    def environment(self, slot: int) -> dict[str, str]:
        """The variables that give the worker in this slot its threads and its GPU."""
        own = worker_environment(max(1, thread_count() // self.size), bool(self._gpus), self._private)
        return own | {"CUDA_VISIBLE_DEVICES": self._gpus[slot] if self._gpus else ""}

    def start(self, slot: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*PYTHON, "-m", __name__, self._address, self._private],
            env=inherited() | self.environment(slot),
            stdin=subprocess.PIPE,
            stdout=2,
            start_new_session=True,  # Ctrl-C is for the client.
        )

    def ended(self, connected: int) -> Iterable[int]:
        for slot, process in self.processes.items():
            if process.poll() is not None:
                process.communicate()
                yield slot

    def close(self) -> None:
        for process in self.processes.values():
            process.kill()
        for process in self.processes.values():
            process.communicate()


def _end_with_the_client() -> None:
    os.read(0, 1)
    os._exit(0)


async def _serve(address: str, private: Path) -> None:
    security = credentials_in(private)
    worker = PrivateWorker(address, host=HOST, security=security, nthreads=1, memory_limit=0, death_timeout=60)
    async with worker:
        await worker.finished()
        os._exit(0)  # An orderly end would wait for the batch in hand, which nobody wants now.


if __name__ == "__main__":
    gc.set_threshold(100_000)  # The first batch imports libraries whose millions of objects are not worth scanning.
    threading.Thread(target=_end_with_the_client, daemon=True).start()
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    asyncio.run(_serve(sys.argv[1], Path(sys.argv[2])))
