"""Theorem 1 put to the test: sweeps over ω, a and K, and the slopes that they show."""

from bench.theorem.running import Bounds, bounds

__all__ = ["Bounds", "bounds"]
