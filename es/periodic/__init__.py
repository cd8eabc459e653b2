"""Periodic orbits of the closed loop and their Floquet multipliers, for the time-invariant linear plants.

analysis.py       the entry, and the figures of an orbit
periodicity.py    which loops have an orbit at all
balance.py        the orbit, by harmonic balance
cascade.py        the law on periodic signals, and its Jacobian along the orbit
responses.py      the plant: at each harmonic for the orbit, and by `sampled.py` step by step for the period map
monodromy.py      the period map of the loop linearised about its orbit
multipliers.py    that map's largest eigenvalue, refined until it is accurate
"""

from es.periodic.analysis import FIGURES, Orbits, orbits

__all__ = ["FIGURES", "Orbits", "orbits"]
