"""A sweep on a private one-node Slurm, with one job cancelled midway. It must run in namespaces of its own.

The node claims two GPUs, which are ordinary device files, so that Slurm hands them out.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.sweeps.probe import SPEC, Probe, summary_of, wait_for

NOTE = 'it\'s $(touch expanded) `touch expanded`; "100%"'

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
PartitionName=all Nodes=ALL Default=YES State=UP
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
    probe.spec.write_text(f'device = "cpu"\n{SPEC}{TABLE}')
    client = probe.start_held(workers=2)
    first = probe.held()
    output("scancel", first[0]["SLURM_JOB_ID"])
    wait_for(lambda: len(output("squeue", "--noheader", "--states=running").splitlines()) == 2)
    probe.forget("hold")
    summary = summary_of(client)
    wait_for(lambda: not output("squeue", "--noheader"), 30)
    logs = sorted(path.name for path in probe.out.glob("logs/*"))
    print(json.dumps({"refusal": refusal, "first": first, "logs": logs, "complete": probe.complete(), **summary}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
