"""The field of the fast path, against closed forms and the windowed solver."""

import numpy as np
import pytest

from solvers import collocation, load_plant
from solvers.planning.marched_motion import MarchedMotion
from solvers.planning.motion import periodic_motion
from solvers.planning.problem import sideways

PLACES = collocation.chebyshev_points(33)


@pytest.mark.parametrize("name", ["diffusion", "stefan-prescribed"])
def test_members_of_different_levels_have_the_field_of_diffusion(name):
    plant = load_plant(name)
    omega = np.array([1.0, 10.0, 100.0, 400.0, 1000.0])
    motion = MarchedMotion(sideways(plant), plant.values({"omega": omega}))
    true = -0.2j * np.cosh(np.outer(np.sqrt(1j * omega), PLACES))
    error = np.abs(motion.field(0, PLACES)[..., 1] - true).max(axis=1) / np.abs(true).max(axis=1)
    assert error.max() < 1e-12


@pytest.mark.parametrize("name", ["burgers", "stefan-free"])
def test_a_nonlinear_field_starts_where_that_of_the_windows_does(name):
    plant = load_plant(name)
    values = plant.values({})
    marched = MarchedMotion(sideways(plant), values).field(0, PLACES).sum(axis=2).real
    windowed = periodic_motion(plant, values).field(0, PLACES).sum(axis=2).real
    assert np.abs(marched - windowed).max() < 1e-12 * np.abs(windowed).max()
