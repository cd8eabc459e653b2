"""The folder that only the user can open, and that lasts for one run of a cluster.

It holds the run's TLS key, the ids of its Slurm jobs, and Dask's scratch space. Dask imports from its scratch space,
and by default shares that folder with the machine's other accounts.
"""

from __future__ import annotations

import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

from distributed import Security

from bench.sweeps.cluster import cleanup
from bench.sweeps.cluster.environment import PYTHON, inherited
from solvers import InputError

_PREFIX = ".espinn-private-"
_CERTIFICATE = "certificate.pem"
_KEY = "key.pem"


class PrivateFolder:
    """A new folder with new credentials, under `parent` or among the system's temporary files.

    Attributes:
        lifeline: a pipe to the `cleanup` program, which acts once no process holds this end any more.
    """

    def __init__(self, parent: Path | None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        self._cleanup = subprocess.Popen(
            [*PYTHON, "-m", cleanup.__name__, self.path],
            env=inherited(),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._cleanup.stdin is not None
        self.lifeline = self._cleanup.stdin

    def make_credentials(self) -> Security:
        """Make the one key and certificate by which the client, the scheduler and the workers know each other."""
        if os.name == "posix" and self.path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise InputError(
                f"the file system of {self.path.parent} cannot keep the cluster's key from other users; "
                "choose another folder"
            )
        made = Security.temporary()
        for name, text in ((_CERTIFICATE, made.tls_worker_cert), (_KEY, made.tls_worker_key)):
            (self.path / name).touch(0o600)
            (self.path / name).write_text(text, encoding="ascii")
        return credentials_in(self.path)

    def close(self) -> None:
        """Cancel the run's jobs and remove the folder."""
        self.lifeline.close()
        self._cleanup.wait()


def credentials_in(folder: Path) -> Security:
    """Mutual TLS with the files in a private folder: each side shows the certificate, and accepts no other."""
    files = {"tls_ca_file": str(folder / _CERTIFICATE)}
    for role in ("client", "scheduler", "worker"):
        files[f"tls_{role}_cert"] = str(folder / _CERTIFICATE)
        files[f"tls_{role}_key"] = str(folder / _KEY)
    return Security(require_encryption=True, **files)


def remove_leftovers(parent: Path) -> None:
    """Remove the private folders of runs that had no time to, as in a power cut. The caller holds `parent`'s lock."""
    for folder in parent.glob(f"{_PREFIX}*"):
        shutil.rmtree(folder, ignore_errors=True)
