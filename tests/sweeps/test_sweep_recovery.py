"""Whatever stops a sweep, a rerun ends with one valid row for each cell and repeats only the missing work."""

import errno
import fcntl
import os
import resource
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import bench
from solvers import InputError
from tests.sweeps.probe import BATCH, CELLS, inherited, running, summary_of, wait_for


def finishes(probe, scheduler, stored):
    probe.forget("log")
    summary = bench.sweep(probe.spec, probe.out, scheduler=scheduler)
    assert (summary.reused, summary.computed, summary.failed) == (len(stored), CELLS - len(stored), 0)
    assert probe.computed() == sorted(set(range(1, CELLS + 1)) - set(stored))
    assert probe.complete()


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)], ids=["ctrl-c", "killed"])
def test_a_stopped_client_leaves_no_worker_and_loses_no_row(probe, scheduler, stop, status):
    with inherited(signal.SIGINT, signal.default_int_handler):
        client = probe.start_held("--workers", "1", workers=1)
    workers = psutil.Process(client.pid).children(recursive=True)
    client.send_signal(stop)
    _, errors = client.communicate(timeout=30)
    assert client.returncode == status and "Traceback" not in errors
    assert workers and wait_for(lambda: not running(workers), 10)
    stored = probe.stored()
    assert 0 < len(stored) < CELLS
    (probe.out / "rows" / ".draft.parquet").write_bytes(b"PAR1 and no more")
    assert probe.stored() == stored
    probe.forget("hold")
    finishes(probe, scheduler, stored)


def test_local_workers_keep_to_their_share_and_a_killed_one_is_replaced(probe):
    variables = {"ESPINN_THREADS": "2", "XLA_PYTHON_CLIENT_PREALLOCATE": "true"}
    client = probe.start_held("--workers", "2", workers=2, env=os.environ | variables)
    processes = [psutil.Process(client.pid), *psutil.Process(client.pid).children(recursive=True)]
    shares = {(e["threads"], e["PJRT_NPROC"], e["JAX_PLATFORMS"], e["CUDA_VISIBLE_DEVICES"]) for e in probe.log()}
    assert shares == {(1, "1", "cpu", "")}
    assert {entry["XLA_PYTHON_CLIENT_PREALLOCATE"] for entry in probe.log()} == {"true"}

    os.kill(probe.held()[0]["pid"], signal.SIGKILL)
    processes += wait_for(lambda: [child for child in processes[0].children() if child not in processes])
    probe.forget("hold")
    assert summary_of(client)["computed"] == CELLS
    assert probe.complete() and not running(processes)


def test_a_batch_that_raises_or_kills_its_workers_is_reported_and_left_for_the_rerun(probe, scheduler):
    probe.tell("raise-2")
    probe.tell("die-6")
    summary = bench.sweep(probe.spec, probe.out, workers=1)
    assert (summary.computed, summary.failed, summary.missing) == (CELLS - 2 * BATCH, 2 * BATCH, 2 * BATCH)
    killed, raised = sorted(summary.failures["reason"], key=lambda reason: "told to fail" in reason)
    assert raised.endswith("exact fails with RuntimeError: told to fail") and "killed each worker" in killed
    probe.forget("raise-2", "die-6")
    finishes(probe, scheduler, range(9, CELLS + 1))


@pytest.mark.parametrize("damage", ["truncated", "emptied", "overwritten", "columns"])
def test_a_damaged_file_is_set_aside_and_made_again(probe, scheduler, damage):
    bench.sweep(probe.spec, probe.out, scheduler=scheduler)
    path = probe.parts()[0]
    content = path.read_bytes()
    path.unlink()
    stored = probe.stored()
    harmed = {"truncated": content[:-100], "emptied": b"", "overwritten": content[:400] + bytes(200) + content[600:]}
    if damage == "columns":
        (probe.out / "rows" / "columns.parquet").write_bytes(b"PAR1")
    else:
        path.write_bytes(harmed[damage])
        assert bench.sweep(probe.spec, probe.out, dry_run=True).missing == BATCH and path.exists()
    finishes(probe, scheduler, stored)
    assert (probe.out / "damaged" / path.name).exists() == (damage != "columns")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="the limit on file sizes is set through Linux's prlimit")
def test_a_failed_write_stops_the_sweep_and_leaves_the_store_readable(probe, scheduler):
    client = probe.start_held("--scheduler", scheduler, workers=1)
    resource.prlimit(client.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    probe.forget("hold")
    _, errors = client.communicate(timeout=60)
    assert client.returncode == 2 and "cannot write to" in errors and "Traceback" not in errors
    assert not list(probe.out.glob("rows/.*"))
    finishes(probe, scheduler, probe.stored())


def test_a_second_sweep_into_a_folder_waits_for_the_first(probe, scheduler, caplog):
    first = probe.start_held("--scheduler", scheduler, workers=1)
    with ThreadPoolExecutor(1) as thread:
        second = thread.submit(bench.sweep, probe.spec, probe.out, scheduler=scheduler)
        try:
            wait_for(lambda: "waiting for it to end" in caplog.text)
        finally:
            probe.forget("hold")
    assert (summary_of(first)["computed"], second.result().computed) == (CELLS, 0)
    assert probe.complete()


def without_flock(monkeypatch, number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_a_file_system_without_flock_is_locked_by_a_file(probe, monkeypatch):
    without_flock(monkeypatch, errno.ENOSYS)
    assert bench.sweep(probe.spec, probe.out, workers=1).computed == CELLS
    assert bench.sweep(probe.spec, probe.out, workers=1).reused == CELLS


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_whose_locks_fail_is_named(probe, monkeypatch, number):
    without_flock(monkeypatch, number)
    with pytest.raises(InputError, match=f"cannot lock .*{os.strerror(number)}.* a file system with locks"):
        bench.sweep(probe.spec, probe.out, workers=1)


def test_a_scheduler_that_goes_away_ends_the_sweep(probe, start_cluster, scheduler):
    cluster, address = start_cluster()
    client = probe.start_held("--scheduler", address, workers=1)
    cluster.kill()
    _, errors = client.communicate(timeout=60)
    assert client.returncode == 2 and "the scheduler is gone" in errors and "Traceback" not in errors
    probe.forget("hold")
    finishes(probe, scheduler, probe.stored())


def test_a_scheduler_that_does_not_answer_is_given_up(probe, monkeypatch):
    monkeypatch.setattr("bench.sweeps.cluster.dispatch.CONNECT_SECONDS", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        for prepare in (lambda: None, silent.listen):
            prepare()
            with pytest.raises(InputError, match=f"no Dask scheduler answers at {address}"):
                bench.sweep(probe.spec, probe.out, scheduler=address)
