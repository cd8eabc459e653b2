"""The default method: the marching network, checked by a twin and refined until the two agree."""

from pinn.marching.network import restore
from pinn.marching.refinement import solve
from solvers.parameters import SEED
from solvers.planning.method import Method, tolerance

__all__ = ["METHOD", "restore"]

METHOD = Method("marching", solve, (SEED, tolerance(1e-11)))
