"""Dask's scheduler and worker without their HTTP servers.

Dask opens one even when there is no dashboard. It asks for no credentials, and 127.0.0.1 is open to every account
on the machine.
"""

from __future__ import annotations

from typing import Any

from distributed import Scheduler, Worker

HOST = "127.0.0.1"


class _WithoutHttp:
    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        """Open no port."""


class PrivateScheduler(_WithoutHttp, Scheduler):
    """A scheduler whose only port is that of Dask's own protocol."""


class PrivateWorker(_WithoutHttp, Worker):
    """A worker whose only port is that of Dask's own protocol."""
