"""What the peer PINN libraries share: the problem, their set-ups, and how a run is started and reports back.

The problem is to plan diffusion at its defaults: u_t = u_xx, with u = a sin ωt and u_x = 0 at x = 0. A peer runs in
a process of its own, which imports none of our numerical code, and prints one JSON row at each look at its error.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

AMPLITUDE, OMEGA = 0.2, 10.0
PERIOD = 2 * np.pi / OMEGA
PROBE = np.linspace(0, PERIOD, 256, endpoint=False)
"""The times at which a peer's dither is scored."""
ROW = "ROW "


@dataclass(frozen=True)
class Setup:
    """One run of a peer.

    Attributes:
        tuned: periodic inputs, the data at x = 0 built in, and a grid of `points`; else the paper's recipe, with
            boundary losses on `edge_points` and random points.
        gain: on the first layer's initial weights in x.
        stride: iterations between looks at the error.
        vmapped: whether the `seeds` train as one batch, or one after the other.
        goal, limit: it stops at this error (of the median member), or after this many seconds of training.
    """

    library: str
    optimiser: str
    width: int
    depth: int
    points: int
    stride: int
    tuned: bool = True
    sine: bool = True
    gain: float = 1.0
    ridge: float = 0.0
    edge_points: int = 200
    precision: int = 64
    seeds: tuple[int, ...] = (0,)
    vmapped: bool = False
    goal: float = 1e-6
    limit: float = 30.0

    def text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def parse(cls, text: str) -> Setup:
        return cls(**json.loads(text))


def collocation(setup: Setup) -> tuple[Any, Any]:
    """x and t of the points: staggered rows on Gauss nodes in x when tuned, else random."""
    if not setup.tuned:
        return tuple(np.random.default_rng(0).random((2, setup.points)) * [[1], [PERIOD]])
    rows = round(np.sqrt(0.7 * setup.points))
    phases = round(setup.points / rows)
    places = (np.polynomial.legendre.leggauss(rows)[0] + 1) / 2
    times = (np.arange(phases) + np.arange(rows)[:, None] % 2 / 2) * (PERIOD / phases)
    return places.repeat(phases), times.ravel()


class Trace:
    """A peer's clock, which runs only while it trains, and its error as `Dither.distance` measures ours."""

    def __init__(self, setup: Setup, seed: int, device: str, compile_seconds: float) -> None:
        self.setup, self.error = setup, np.inf
        self.row: dict[str, Any] = {"seed": seed, "members": len(setup.seeds) if setup.vmapped else 1}
        self.row |= {"device": device, "compile_seconds": compile_seconds, "steps": 0, "seconds": 0.0}

    def going(self) -> bool:
        return bool(self.error > self.setup.goal and self.row["seconds"] < self.setup.limit)

    @contextmanager
    def training(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.row["seconds"] += time.perf_counter() - start
        self.row["steps"] += self.setup.stride

    def record(self, dithers: Any) -> None:
        """Score each member's S at the times `PROBE`, and print the row."""
        exact = AMPLITUDE * np.cosh(np.sqrt(1j * OMEGA))
        errors = np.abs(dithers - (exact * np.exp(1j * OMEGA * PROBE)).imag).max(axis=-1) / abs(exact)
        self.error = float(np.median(np.nan_to_num(errors, nan=np.inf)))
        print(ROW + json.dumps({**self.row, "error": self.error}), flush=True)
