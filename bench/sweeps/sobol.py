"""Seeded Sobol samples, of which any point can be had without holding the others."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, StrictStr, TypeAdapter, model_validator

from bench.settings import parse_values
from bench.sweeps.validation import MOST_CELLS, OneOrMore, TomlTable, Whole, between, dotted, must_be
from solvers import Array, InputError

if TYPE_CHECKING:
    from jaxtyping import Integer

_BITS = 30
_STRIDE = 2**14
_LIST = TypeAdapter[list[Any]](OneOrMore[Any])


@dataclass(frozen=True)
class SampledRange:
    """The interval of one parameter, sampled evenly in its value or in its logarithm."""

    low: float
    high: float
    log: bool

    @classmethod
    def read(cls, given: Any) -> SampledRange:
        """From "LOW:HIGH", "LOW:HIGH:log" or [LOW, HIGH]."""
        parts = [part.strip() for part in given.split(":")] if isinstance(given, str) else _LIST.validate_python(given)
        log = parts[-1] == "log"
        ends = parts[:-1] if log else parts
        low, high = parse_values("a range", ",".join(map(str, ends))).tolist()
        if not 0 < high - low < math.inf or (log and low <= 0):
            raise ValueError("the ends make no range")
        return cls(low, high, log)

    def spread(self, unit: Array, whole: bool) -> Array:
        """Map [0, 1) onto the range; for a whole parameter, onto its whole numbers, both ends included."""
        low, high = (math.ceil(self.low), math.floor(self.high) + 1) if whole else (self.low, self.high)
        points = low * (high / low) ** unit if self.log else low + (high - low) * unit
        return np.floor(points) if whole else points


_SampledRange = Annotated[
    SampledRange,
    PlainValidator(SampledRange.read),
    must_be('"LOW:HIGH" or "LOW:HIGH:log", with LOW below HIGH, and above 0 for log'),
]


class Sobol(TomlTable, title="sobol"):
    """The first `points` points of SciPy's scrambled sequence. Dimensions go to the names in alphabetical order."""

    points: Annotated[Whole, between(1, MOST_CELLS)] = 0
    seed: Annotated[Whole, between(0, 2**32 - 1)] = 0
    ranges: Annotated[dict[StrictStr, _SampledRange], BeforeValidator(dotted)] = Field({})

    @model_validator(mode="after")
    def _require_points_and_ranges(self) -> Sobol:
        if not (self.points and self.ranges):
            raise InputError('[sobol] needs points, as in points = 256, and ranges, as in ranges.omega = "5:50:log"')
        return self

    def column(self, name: str, points: Array, whole: bool) -> Array:
        """One parameter at these positions in the sequence."""
        dimension = sorted(self.ranges).index(name)
        fine, coarse = (table[dimension] for table in self._tables)
        # Both tables hold the scrambling's shift, which is point 0, so it would cancel without the third term.
        digits = coarse[points // _STRIDE] ^ fine[points % _STRIDE] ^ fine[0]
        return self.ranges[name].spread(digits / 2**_BITS, whole)

    @cached_property
    def _tables(self) -> tuple[Integer[Array, "dimensions fine"], Integer[Array, "dimensions coarse"]]:
        """The first points, and every `_STRIDE`th. The binary digits of a point are affine in those of its position."""
        from scipy.stats import qmc

        engine = qmc.Sobol(len(self.ranges), bits=_BITS, rng=self.seed)
        fine = engine.random(_STRIDE)
        coarse = [fine[0], *(engine.random(_STRIDE)[0].copy() for _ in range(_STRIDE, self.points, _STRIDE))]
        return (fine.T * 2**_BITS).astype(np.uint32), (np.transpose(coarse) * 2**_BITS).astype(np.uint32)
