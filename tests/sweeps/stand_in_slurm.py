"""Stand-ins for `sbatch`, `squeue` and `scancel`, with the habits of real sites. Run as a script, it is one of them.

The site's rules are in site.json, each job is a file in queue/, and each call is a line of `calls`.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

BANNER = "*** Maintenance on 14 March, 08:00 to 17:00 ***\nYour project has used\n75\npercent of its hours."


class Site:
    """A Slurm in a folder. Its rules:

    reason: why jobs stay pending; None runs them.
    limit, refusal: `sbatch` fails with the refusal's text when this many jobs are queued.
    cluster: the name that commands must give.
    down: the programs that cannot reach the controller.
    slow: `sbatch` waits, after it has queued a job, until this rule is lifted.
    """

    def __init__(self, folder):
        self.folder = folder
        self.queue = folder / "queue"

    def install(self):
        """Write the programs; gives the environment in which they are found."""
        self.queue.mkdir(parents=True)
        (self.folder / "calls").touch()
        self.rule(reason="Priority")
        for name in ("sbatch", "squeue", "scancel"):
            command = shlex.join([sys.executable, "-IS", __file__, str(self.folder), name])
            (self.folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.folder / name).chmod(0o755)
        return os.environ | {"PATH": f"{self.folder}{os.pathsep}{os.environ['PATH']}"}

    def rule(self, **rules):
        (self.folder / "draft").write_text(json.dumps(rules))
        (self.folder / "draft").replace(self.folder / "site.json")

    def rules(self):
        return json.loads((self.folder / "site.json").read_text())

    def calls(self, name):
        return (self.folder / "calls").read_text().split().count(name)

    def jobs(self):
        return sorted(path.name for path in self.queue.iterdir())

    def end(self, job):
        with suppress(FileNotFoundError, ProcessLookupError):
            group = (self.queue / job).read_text()
            (self.queue / job).unlink()
            if group:
                os.killpg(int(group), signal.SIGKILL)

    def sbatch(self, parser):
        parser.add_argument("--parsable", action="store_true")
        parser.add_argument("script", type=Path)
        given, rules = parser.parse_args(sys.argv[3:]), self.rules()
        if len(self.jobs()) >= rules.get("limit", 1000):
            sys.exit(f"sbatch: error: Batch job submission failed: {rules['refusal']}")
        job = str(4200 + self.calls("sbatch"))
        group = ""
        if rules["reason"] is None:
            with (self.folder / f"{job}.log").open("w") as log:
                command = ["bash", "-c", given.script.read_text()]
                group = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True).pid
        (self.queue / job).write_text(str(group))
        while self.rules().get("slow"):
            time.sleep(0.05)
        print(BANNER)
        answer = ";".join(filter(None, [job, rules.get("cluster")]))
        print(answer if given.parsable else f"Submitted batch job {job}")

    def squeue(self, parser):
        parser.add_argument("--noheader", action="store_true")
        for option in ("--clusters", "--states", "--format", "--jobs"):
            parser.add_argument(option)
        given, rules = parser.parse_args(sys.argv[3:]), self.rules()
        jobs = [job for job in given.jobs.split(",") if job in self.jobs() and given.clusters == rules.get("cluster")]
        if not jobs:
            sys.exit("slurm_load_jobs error: Invalid job id specified")
        state = "PENDING" if rules["reason"] else "RUNNING"
        for job in jobs:
            print(given.format.replace("%i", job).replace("%T", state).replace("%r", str(rules["reason"])))

    def scancel(self, parser):
        parser.add_argument("--quiet", action="store_true")
        parser.add_argument("--clusters")
        parser.add_argument("jobs", nargs="+")
        given = parser.parse_args(sys.argv[3:])
        if given.clusters == self.rules().get("cluster"):
            for job in given.jobs:
                self.end(job)


if __name__ == "__main__":
    site, program = Site(Path(sys.argv[1])), sys.argv[2]
    with (site.folder / "calls").open("a") as calls:
        print(program, file=calls)
    if program in site.rules().get("down", ()):
        sys.exit(f"{program}: error: Unable to contact slurm controller (connect failure)")
    getattr(site, program)(argparse.ArgumentParser())
