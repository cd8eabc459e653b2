"""Theorem 1 put to the test: sweeps over ω, a and K, and the slopes that they show.

`catalogue.py` lists a plant's checks, `sweep.py` finds the loops of one, `check.py` fits and judges their slope, and
`running.py` makes the rows.
"""

from bench.theorem.running import Bounds, bounds

__all__ = ["Bounds", "bounds"]
