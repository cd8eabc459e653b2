"""Seeded Sobol samples, of which any point can be had without holding the others."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bench.sweeps import checks
from solvers import Array, InputError

_BITS = 30
_STRIDE = 2**14


@dataclass(frozen=True)
class Range:
    """The interval of one parameter, sampled evenly in its value or in its logarithm."""

    low: float
    high: float
    log: bool

    @classmethod
    def read(cls, key: str, given: Any) -> Range:
        """From "LOW:HIGH", "LOW:HIGH:log" or [LOW, HIGH]."""
        parts = [part.strip() for part in given.split(":")] if isinstance(given, str) else checks.listed(key, given)
        malformed = checks.wrong(key, given, '"LOW:HIGH" or "LOW:HIGH:log", with LOW below HIGH, and above 0 for log')
        if len(parts) < 2 or parts[2:] not in ([], ["log"]):
            raise malformed
        try:
            low, high = checks.number_list(key, ",".join(map(str, parts[:2]))).tolist()
        except ValueError:
            raise malformed from None
        if not (0 < high - low < math.inf and (low > 0 or not parts[2:])):
            raise malformed
        return cls(low, high, bool(parts[2:]))

    def spread(self, unit: Array, whole: bool) -> Array:
        """Map [0, 1) onto the range; for a whole parameter, onto its whole numbers, both ends included."""
        low, high = (math.ceil(self.low), math.floor(self.high) + 1) if whole else (self.low, self.high)
        points = low * (high / low) ** unit if self.log else low + (high - low) * unit
        return np.floor(points) if whole else points


@dataclass(frozen=True)
class Sobol:
    """The first `points` points of SciPy's scrambled sequence. Dimensions go to the names in alphabetical order."""

    points: int
    seed: int
    ranges: dict[str, Range]

    @classmethod
    def read(cls, given: Any) -> Sobol:
        """From a spec's [sobol] table."""
        table = checks.table("sobol", given, ("points", "seed", "ranges"))
        ranges = checks.table("sobol.ranges", table.get("ranges", {}))
        if not ranges or "points" not in table:
            raise InputError('[sobol] needs points, as in points = 256, and ranges, as in ranges.omega = "5:50:log"')
        return cls(
            checks.count("sobol.points", table["points"], 1, checks.MOST_CELLS),
            checks.count("sobol.seed", table.get("seed", 0), 0, 2**32 - 1),
            {name: Range.read(f"sobol.ranges.{name}", ranges[name]) for name in sorted(ranges)},
        )

    def column(self, name: str, points: Array, whole: bool) -> Array:
        """One parameter at these positions in the sequence."""
        fine, coarse = (part[list(self.ranges).index(name)] for part in self._tables)
        digits = coarse[points // _STRIDE] ^ fine[points % _STRIDE] ^ fine[0]
        return self.ranges[name].spread(digits / 2**_BITS, whole)

    @cached_property
    def _tables(self) -> tuple[Array, Array]:
        """The first points, and every `_STRIDE`th. The binary digits of a point are affine in those of its position."""
        from scipy.stats import qmc

        engine = qmc.Sobol(len(self.ranges), bits=_BITS, rng=self.seed)
        fine = engine.random(_STRIDE)
        coarse = [fine[0], *(engine.random(_STRIDE)[0].copy() for _ in range(_STRIDE, self.points, _STRIDE))]
        return (fine.T * 2**_BITS).astype(np.uint32), (np.transpose(coarse) * 2**_BITS).astype(np.uint32)
