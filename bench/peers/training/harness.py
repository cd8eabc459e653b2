"""What the peer PINN libraries share: the problems, their set-ups, and how a run reports back.

A problem is to plan a built-in plant at its defaults: its equation, with u = r + a sin ωt and u_x = 0 at x = 0. A peer
runs in a process of its own, which imports none of our numerical code and never sees the truth. At each look it prints
a JSON row with its dithers, and is told whether to go on.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

AMPLITUDE = 0.2
OMEGA = 10.0
PERIOD = 2 * np.pi / OMEGA
PROBE = np.linspace(0, PERIOD, 255, endpoint=False)
"""The times at which a peer's dither is scored, as ours is."""
ROW = "ROW "
"""Starts the lines of a peer's output that are meant for the judge."""
GO_ON = "go on\n"


class PeerProblem(NamedTuple):
    """u_t = u_xx + `rest`(u, u_x) on 0 < x < 1, about the operating point `r`. `rest` takes any library's arrays."""

    rest: Callable[[Any, Any], Any] | None
    r: float = 0.0


PROBLEMS = {
    "diffusion": PeerProblem(None),
    "rad": PeerProblem(lambda u, u_x: u_x + 0.2 * u),
    "burgers": PeerProblem(lambda u, u_x: -u * u_x, r=2.0),
}


@dataclass(frozen=True)
class Setup:
    """One run of a peer.

    Attributes:
        tuned: periodic inputs, the data at x = 0 built in, and a grid of `points`; else the paper's recipe, with
            boundary losses on `edge_points` and random points.
        gain, time_gain: on the first layer's initial weights in x, and in cos ωt and sin ωt.
        growth: the output is multiplied by exp(growth·x), and the residual divided by it.
        ridge: what the natural gradient adds to the diagonal of its Gram matrix.
        rows: of the grid, in x.
        stride: iterations between looks at the error.
        vmapped: whether the `seeds` train as one batch, or one after the other.
        goal, limit: it is stopped at this raw error (of the median member), or after this many seconds of training.
    """

    library: str
    optimiser: str
    width: int
    depth: int
    points: int
    stride: int
    plant: str = "diffusion"
    tuned: bool = True
    sine: bool = True
    gain: float = 1.0
    time_gain: float = 1.0
    growth: float = 0.0
    ridge: float = 0.0
    rows: int = 11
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


def collocation(setup: Setup) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """x and t of the points: staggered rows on Gauss nodes in x when tuned, else random."""
    if not setup.tuned:
        places, fractions = np.random.default_rng(0).random((2, setup.points))
        return places, fractions * PERIOD
    rows = setup.rows
    phases = round(setup.points / rows)
    places = (np.polynomial.legendre.leggauss(rows)[0] + 1) / 2
    stagger = np.arange(rows)[:, None] % 2 / 2
    times = (np.arange(phases) + stagger) * (PERIOD / phases)
    return places.repeat(phases), times.ravel()


class Trace:
    """A peer's clock, which runs only while it trains, and its line to the judge."""

    def __init__(self, setup: Setup, seed: int, device: str, compile_seconds: float) -> None:
        self.setup = setup
        self.going = True
        self.row: dict[str, Any] = {"seed": seed, "members": len(setup.seeds) if setup.vmapped else 1}
        self.row |= {"device": device, "compile_seconds": compile_seconds, "steps": 0, "seconds": 0.0}

    @contextmanager
    def training(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.row["seconds"] += time.perf_counter() - start
        self.row["steps"] += self.setup.stride

    def record(self, dithers: ArrayLike) -> None:
        """Hand in each member's S at the times `PROBE`, and wait for the answer."""
        print(ROW + json.dumps({**self.row, "S": np.atleast_2d(dithers).tolist()}), flush=True)
        self.going = sys.stdin.readline() == GO_ON
