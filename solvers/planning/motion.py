"""The whole periodic solution behind a dither, in the coordinates of the plant's `System`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from solvers.parameters import Array, Values, size
from solvers.planning.ladder import converge, gate
from solvers.planning.numerical import TOLERANCE
from solvers.planning.problem import periodic_problem
from solvers.planning.windows.basis import Expansion, stack_harmonics
from solvers.planning.windows.grid import Sampler
from solvers.planning.windows.newton import MOST_STEPS, newton
from solvers.planning.windows.scheme import Windowed
from solvers.plant.description import Plant

if TYPE_CHECKING:
    from jaxtyping import Complex, Float


@dataclass(frozen=True)
class Motion:
    """Each member's unknowns as Re Σₖ cₖ e^{ikωt}, in the user's units, while the output is r + a sin ωt.

    At t = 0, the n-th derivative in t is the real part of Σₖ (ikω)ⁿ cₖ. Behind a prescribed boundary, ξ is x/s(0)
    and the derivatives in t are at fixed x.

    Attributes:
        error_estimate: the relative error of the inputs. It is infinite where no solution was found.
    """

    members: list[Expansion]
    error_estimate: Float[Array, " members"]

    def field(self, field: int, places: ArrayLike, in_x: int = 0) -> Complex[Array, "members places harmonics"]:
        """The harmonics of a field's derivative in ξ.

        `places` has the shape (places,) or (members, places).
        """
        places = np.atleast_1d(places)
        each = np.broadcast_to(places, (len(self.members), places.shape[-1]))
        return stack_harmonics([member.field(field, own, in_x) for member, own in zip(self.members, each, strict=True)])

    @property
    def lumped(self) -> Complex[Array, "members lumped harmonics"]:
        """The harmonics of the states and then the inputs."""
        return stack_harmonics([member.lumped for member in self.members])


def periodic_motion(plant: Plant, values: Values) -> Motion:
    """Ground truth, for a batch that holds `plant.dither_parameters`."""
    problem = periodic_problem(plant)
    values = {**values, "tolerance": np.full(size(values), TOLERANCE)}
    plan, _ = converge(problem, values, Windowed(problem, values, keep=True))
    assert plan.networks is not None
    return Motion(plan.networks.tolist(), plan.error_estimate)


def corrected_motion(
    plant: Plant, values: Values, sample: Sampler, lumped: Array, steps: int = MOST_STEPS, level: int = 1
) -> Motion:
    """Improve an approximate periodic solution by Newton's method, on one grid of the ground truth's ladder.

    One step is exact on a linear plant. On a nonlinear one it leaves the square of the error, so the change that
    it makes estimates that error. `periodic_problem(plant).dither(values, motion.lumped)` gives the `Dither`.

    Args:
        sample: `(field, places)` gives the harmonics of a field of the `System` at places in ξ, of shape
            (members, places, harmonics), for the whole batch.
        lumped: those of the states and inputs, as in `Motion.lumped`. Any number of harmonics will do.
        steps: the most Newton steps. Fewer are taken once they come down to round-off.
        level: the grid. Level 0 just resolves the first harmonic and has 12 harmonics. Each further one has about
            1.6 times the windows and 1.45 times the harmonics; compare two to see the grid's own error.

    Returns:
        The motion. Its `error_estimate` is what Newton's method left undone, or the last step if `steps` cut it
        short, with round-off. It does not count the grid's error.
    """
    scheme = Windowed(periodic_problem(plant), values)
    solutions = np.empty(size(values), object)
    left_undone = np.empty(size(values))

    def sample_of(members: Array) -> Sampler:
        return lambda field, places: sample(field, places)[members]

    with np.errstate(all="ignore"):
        for members, grid in scheme.grids(level, np.arange(size(values))):
            start = grid.fit(sample_of(members), lumped[members])
            root = newton(grid, start, gate(level), steps)
            solutions[members] = np.fromiter(grid.expansions(root.unknowns), object)
            left_undone[members] = scheme.read(grid, root).error_estimate
    return Motion(solutions.tolist(), np.where(scheme.too_fast | np.isnan(left_undone), np.inf, left_undone))
