"""Handing batches to a Dask cluster, a few at a time, and collecting what becomes of them."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
from distributed import Client, KilledWorker, Security, SpecCluster, comm
from distributed.utils import silence_logging_cmgr

from bench.sweeps.cluster import worker
from bench.sweeps.cluster.environment import dask_settings
from bench.sweeps.cluster.local import LocalPool
from bench.sweeps.cluster.nodes import HOST, PrivateScheduler
from bench.sweeps.cluster.placement import ClusterPlacement
from bench.sweeps.cluster.pool import WorkerPool
from bench.sweeps.cluster.private import PrivateFolder, remove_leftovers
from bench.sweeps.cluster.workspace import FilesNeededError
from bench.sweeps.keys import code_version
from bench.sweeps.ledger import CellBatch
from solvers import InputError, Options

CONNECT_SECONDS = 4
_QUIET_SECONDS = 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lost:
    """Why a batch gave no rows."""

    reason: str
    killed: bool = False


@dataclass
class Cluster:
    """A connected client, with the pool of workers if the sweep started them."""

    client: Client
    pool: WorkerPool[Any] | None
    options: Options

    def compute(self, batches: list[CellBatch]) -> Iterator[tuple[CellBatch, worker.ComputedBatch | Lost]]:
        """Each batch with its result, as they finish.

        Dask blames a worker's death on all the batches that it held, so each of those gets a last try on its own.
        """
        suspects = []
        for batch, result in self._round(batches, alone=False):
            if isinstance(result, Lost) and result.killed:
                suspects.append(batch)
            else:
                yield batch, result
        yield from self._round(suspects, alone=True)

    def _round(self, batches: list[CellBatch], alone: bool) -> Iterator[tuple[CellBatch, worker.ComputedBatch | Lost]]:
        executor = self.client.get_executor(pure=False)
        waiting = deque(batches)
        silent_until = time.monotonic() + _QUIET_SECONDS
        running: dict[futures.Future[worker.ComputedBatch], CellBatch] = {}

        def submit(batch: CellBatch, with_contents: bool) -> None:
            packed = worker.pack(batch, self.options, with_contents)
            running[executor.submit(worker.compute, code_version(), packed)] = batch

        while waiting or running:
            workers = self._workers()
            if self.pool:
                self.pool.replenish(1 if alone else len(waiting) + len(running), workers)
            if not workers and time.monotonic() > silent_until:
                _log.warning("The cluster has no workers yet; waiting for one.")
                silent_until = float("inf")
            # A second batch for each worker hides the round trip. Near the end it would leave others idle.
            each = 2 if len(waiting) > 2 * workers else 1
            room = 1 if alone else max(1, workers * each)
            while waiting and len(running) < room:
                submit(waiting.popleft(), with_contents=False)
            for future in futures.wait(running, timeout=0.25, return_when=futures.FIRST_COMPLETED).done:
                batch = running.pop(future)
                if not future.cancelled() and isinstance(future.exception(), FilesNeededError):
                    submit(batch, with_contents=True)
                    continue
                if self.pool:
                    self.pool.made_progress()
                yield batch, _result(future)

    def _workers(self) -> int:
        if self.client.status != "running":
            raise _disconnected()
        try:
            return len(self.client.nthreads())
        except OSError:
            raise _disconnected() from None


def _disconnected() -> InputError:
    return InputError("the scheduler is gone; run the sweep again, which keeps what is stored")


def _result(future: futures.Future[worker.ComputedBatch]) -> worker.ComputedBatch | Lost:
    error = futures.CancelledError() if future.cancelled() else future.exception()
    if error is None:
        return future.result()
    if isinstance(error, futures.CancelledError):
        raise _disconnected()
    if isinstance(error, worker.OtherCodeError):
        raise InputError(str(error))
    if isinstance(error, KilledWorker):
        reason = "its batch killed each worker that took it; lower batch, or give workers more memory or time"
        return Lost(reason, killed=True)
    message = f"{type(error).__name__}: {error}".removeprefix("InputError: ")
    return Lost(" ".join(message.split()))


@contextmanager
def connect(place: ClusterPlacement, folder: Path, batches: int) -> Iterator[Cluster]:
    """Join or start a cluster for this many batches. Whatever was started ends with the block."""
    with ExitStack() as stack:
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        if place.scheduler:
            yield Cluster(stack.enter_context(_join(place.scheduler)), None, Options(place.device))
            return
        remove_leftovers(folder)
        private = PrivateFolder(folder if place.slurm else None)  # Jobs read the key from the folder that they share.
        stack.callback(private.close)
        security = private.make_credentials()
        stack.enter_context(dask.config.set(dask_settings(private.path)))
        address = stack.enter_context(_start_scheduler(place, security)).scheduler_address
        client = stack.enter_context(Client(address, security=security, set_as_default=False))
        pool: WorkerPool[Any]
        if place.slurm:
            from bench.sweeps.cluster.slurm import SlurmPool

            pool = SlurmPool(address, place.slurm, folder / "logs", private, batches)
        else:
            pool = LocalPool(address, place.workers, place.local_gpus, private.path, batches)
        stack.callback(pool.close)
        device = place.device if place.on_gpu else "cpu"
        yield Cluster(client, pool, Options(device, checkpoints=folder / "checkpoints"))


def _start_scheduler(place: ClusterPlacement, security: Security) -> SpecCluster:
    """A scheduler in this process, which speaks only to those who hold the run's key."""
    options = {"interface": place.slurm.interface} if place.slurm else {"host": HOST, "allowed_failures": 1}
    options |= {"protocol": "tls", "security": security, "port": 0, "dashboard": False}
    try:
        return SpecCluster(scheduler={"cls": PrivateScheduler, "options": options}, security=security)
    except RuntimeError as error:
        raise InputError(f"cannot start the scheduler: {error.__cause__ or error}") from None


def _join(address: str) -> Client:
    """A client's own time limit does not cover the greeting, so a port that is open but silent is tried first."""

    async def greet() -> None:
        opening = comm.connect(address, **Security().get_connection_args("client"))
        await (await asyncio.wait_for(opening, CONNECT_SECONDS)).close()

    try:
        with futures.ThreadPoolExecutor(1) as thread:  # In a notebook, this thread already runs an event loop.
            thread.submit(asyncio.run, greet()).result()
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise InputError(
            f"no Dask scheduler answers at {address} ({type(error).__name__}); check the address, or use --workers N"
        ) from error
