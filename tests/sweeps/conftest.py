import subprocess
import sys

import pytest

from tests.sweeps.probe import Probe

CLUSTER = """
import asyncio, os
from distributed import Scheduler, Worker

async def main():
    async with Scheduler(host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0") as scheduler:
        async with Worker(scheduler.address, host="127.0.0.1", nthreads=1):
            print(scheduler.address, flush=True)
            await asyncio.to_thread(os.read, 0, 1)
            os._exit(0)

asyncio.run(main())
"""


@pytest.fixture(scope="session")
def start_cluster(tmp_path_factory):
    """Start a scheduler and a worker in a folder of their own, as a user would; gives the process and its address."""
    started = []

    def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        started.append(subprocess.Popen([sys.executable, "-c", CLUSTER], cwd=tmp_path_factory.mktemp("far"), **pipes))
        return started[-1], started[-1].stdout.readline().strip()

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def scheduler(start_cluster):
    return start_cluster()[1]


@pytest.fixture
def probe(tmp_path):
    probe = Probe(tmp_path)
    yield probe
    probe.close()
