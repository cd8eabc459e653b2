"""Periodic orbits of the closed loop and their Floquet multipliers, for the time-invariant linear plants."""

from es.periodic.analysis import FIGURES, Orbits, orbits

__all__ = ["FIGURES", "Orbits", "orbits"]
