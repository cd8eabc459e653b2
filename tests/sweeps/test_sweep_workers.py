"""Workers on a real Slurm and on GPUs, and who may talk to them."""

import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import bench
from bench.sweeps.cluster import placement
from bench.sweeps.cluster.local import LocalPool
from bench.sweeps.cluster.private import PrivateFolder
from bench.sweeps.cluster.slurm import job_script
from bench.sweeps.cluster.slurm_table import SlurmTable
from solvers import InputError
from tests.sweeps.admission import who_is_admitted
from tests.sweeps.one_node_slurm import NOTE
from tests.sweeps.probe import CELLS, SPEC, summary_of

# When the first process of a PID namespace ends, so do all the others: no daemon or job can stay behind.
UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def test_a_sweep_on_slurm_completes_although_a_job_is_cancelled():
    path = f"{os.environ['PATH']}:/usr/sbin"
    for program in ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "ip"):
        if not shutil.which(program, path=path):
            pytest.skip(f"{program} is absent; .ci/programs installs Slurm")
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("a private Slurm needs root, and the right to make namespaces")
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        command = [*UNSHARE, sys.executable, "-m", "tests.sweeps.one_node_slurm", folder]
        options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"PATH": path}, "timeout": 240}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr + Path(folder, "daemons.log").read_text()
    found = json.loads(done.stdout)
    assert found["complete"] and (found["computed"], found["failed"]) == (CELLS, 0)
    assert len(found["logs"]) == 3
    assert sorted(worker["CUDA_VISIBLE_DEVICES"] for worker in found["first"]) == ["0", "1"]
    assert {(worker["NOTE"], worker["threads"]) for worker in found["first"]} == {(NOTE, 1)}
    assert "Slurm refused a job" in found["refusal"] and "absent" in found["refusal"]
    assert re.search("will not start the jobs, for the reason Partition(Config|TimeLimit)", found["too_long"])
    assert len(found["ports"]) >= 3 and all(admitted == ["the run's key"] for admitted in found["ports"].values())
    assert found["key_seen_in"] == [] and found["left"] == []


def test_a_local_cluster_admits_only_the_key_of_its_run(probe):
    temporary = probe.folder / "temporary"
    temporary.mkdir()
    client = probe.start_held("--workers", "1", workers=1, env=os.environ | {"TMPDIR": str(temporary)}, umask=0)
    (private,) = temporary.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (private, private / "key.pem")] == [0o700, 0o600]

    parent = psutil.Process(client.pid)
    ports = who_is_admitted([parent, *parent.children(recursive=True)], private)
    assert list(ports.values()) == [["the run's key"]] * 2  # The scheduler's and the worker's, and none for HTTP.
    assert all(address.startswith("127.0.0.1:") for address in ports)

    probe.forget("hold")
    assert summary_of(client)["computed"] == CELLS
    assert list(temporary.iterdir()) == []


def test_a_folder_that_cannot_be_made_private_gets_no_key(tmp_path):
    private = PrivateFolder(tmp_path)
    private.path.chmod(0o755)
    with pytest.raises(InputError, match="cannot keep the cluster's key from other users"):
        private.make_credentials()
    assert list(private.path.iterdir()) == []
    private.close()


def test_the_job_script_asks_for_one_gpu_and_quotes_the_users_text(tmp_path):
    given = {"gpu": "h100", "cores": 4, "memory": "32GB", "modules": ["a; b"], "python": "/my python", "qos": "long"}
    lines = job_script(SlurmTable(**given), "tls://127.0.0.1:1", tmp_path, tmp_path).splitlines()
    directives = {line.removeprefix("#SBATCH ") for line in lines}
    assert {"--gres=gpu:h100:1", "--cpus-per-task=4", "--mem=32G", "--qos=long"} <= directives
    commands = [words for line in lines if (words := shlex.split(line, comments=True))]
    assert ["module", "load", "a; b"] in commands and ["export", "ESPINN_THREADS=4"] in commands
    assert commands[-1][0] == "/my python" and "--nworkers" not in commands[-1]


def test_without_slurm_the_remedy_is_named(probe, monkeypatch):
    monkeypatch.setenv("PATH", str(probe.folder))
    probe.spec.write_text(SPEC + '[slurm]\ninterface = "lo"')
    with pytest.raises(InputError, match="add --workers N"):
        bench.sweep(probe.spec, probe.out)


def test_each_local_worker_gets_one_of_the_visible_gpus(monkeypatch):
    monkeypatch.setattr(placement, "_COUNT_GPUS", "print(2)")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setenv("ESPINN_THREADS", "9")
    gpus = placement.ClusterPlacement(None, None, None, None, deep=True).local_gpus
    pool = LocalPool("unused", None, gpus, Path("unused"), batches=10)
    environments = [pool.environment(slot) for slot in range(pool.size)]
    assert [(env["CUDA_VISIBLE_DEVICES"], env["OMP_NUM_THREADS"]) for env in environments] == [("3", "4"), ("5", "4")]
    with pytest.raises(InputError, match="use --workers 2"):
        assert placement.ClusterPlacement(None, None, 3, "gpu", deep=False).local_gpus


def test_workers_that_never_start_end_the_sweep(probe, monkeypatch):
    monkeypatch.setattr("bench.sweeps.cluster.local.PYTHON", (sys.executable, "-c", "raise SystemExit(1)"))
    with pytest.raises(InputError, match="workers ended without finishing a batch"):
        bench.sweep(probe.spec, probe.out, workers=1)
