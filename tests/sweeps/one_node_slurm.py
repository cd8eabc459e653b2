"""A sweep on a private one-node Slurm, with one job cancelled midway. It must run in namespaces of its own.

The node claims two GPUs, which are ordinary device files, so that Slurm hands them out.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from tests.sweeps.admission import who_is_admitted
from tests.sweeps.probe import SPEC, Probe, summary_of, wait_for

NOTE = 'it\'s $(touch expanded) `touch expanded`; "100%"'

HABITS = {"SBATCH_JOB_NAME": "mine", "SQUEUE_PARTITION": "other", "SCANCEL_NAME": "other"}
"""A user's own defaults for Slurm's commands."""

CONFIGURATION = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
KillWait=1
GresTypes=gpu
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP MaxTime=10
"""

TABLE = f"""[slurm]
jobs = 2
gpu = true
memory = "1GB"
walltime = "00:05:00"
interface = "lo"
environment.NOTE = {json.dumps(NOTE)}
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def start_slurm(folder):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=socket.gethostname().split(".")[0], folder=folder))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    (folder / "key").touch(0o600)
    (folder / "key").write_bytes(os.urandom(64))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
    with (folder / "daemons.log").open("w") as log:
        options = (f"--{option}={folder / name}" for option, name in files.items())
        subprocess.Popen(["munged", "--foreground", "--force", *options], stdout=log, stderr=log)
        wait_for((folder / "munge").exists)
        for daemon in ("slurmctld", "slurmd"):
            subprocess.Popen([daemon, "-D"], stdout=log, stderr=log)
    wait_for(lambda: output("sinfo", "--noheader", "--format=%T") == "idle", 30)


def main(folder):
    start_slurm(folder)
    probe = Probe(folder, "my rows 100%j; $HOME")
    probe.spec.write_text(f'device = "cpu"\n{SPEC}{TABLE}partition = "absent"')
    refusal = probe.start().communicate()[1]
    probe.spec.write_text(f'device = "cpu"\n{SPEC}{TABLE}'.replace("00:05:00", "02:00:00"))
    too_long = probe.start().communicate()[1]
    probe.spec.write_text(f'device = "cpu"\n{SPEC}{TABLE}')
    client = probe.start_held(workers=2, env=os.environ | HABITS)
    first = probe.held()

    (private,) = probe.out.glob(".espinn-private-*")
    pythons = [process for process in psutil.process_iter() if process.name().startswith("python")]
    ports = who_is_admitted(pythons, private)
    key = (private / "key.pem").read_text().splitlines()[5]
    texts = {"script": output("scontrol", "write", "batch_script", first[0]["SLURM_JOB_ID"], "-")}
    assert "--tls-key" in texts["script"]

    output("scancel", first[0]["SLURM_JOB_ID"])
    wait_for(lambda: len(output("squeue", "--noheader", "--states=running").splitlines()) == 2)
    probe.forget("hold")
    summary = summary_of(client)
    wait_for(lambda: not output("squeue", "--noheader"), 30)
    logs = {path.name: path.read_text() for path in probe.out.glob("logs/*")}
    found = {
        "refusal": refusal,
        "too_long": too_long,
        "first": first,
        "ports": ports,
        "logs": sorted(logs),
        "key_seen_in": [name for name, text in (texts | logs).items() if key in text],
        "left": [path.name for path in probe.out.glob(".espinn-private-*")],
        "complete": probe.complete(),
    }
    print(json.dumps(found | summary))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
