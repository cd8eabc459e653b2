"""The marching network on plants whose windows are joined, and on affine plants."""

import numpy as np
import pytest

import pinn
import solvers
from solvers import Options, Plant
from tests.reference import GENERAL, REAL, dither_error, plant_file

MARCHING = pinn.load_method("marching")


@pytest.mark.parametrize("name", [*REAL, *GENERAL])
def test_reference_dithers_with_any_seed(name):
    assert dither_error(name, MARCHING, seed=[0, 2**32 - 1]).max() < 1e-12


def test_estimates_are_above_the_errors_at_scattered_parameters():
    plant = Plant("u_t = u_xx", left="u = T", right="u = theta", output="u(p)", parameters={"T": 0, "p": 0.5})
    random = np.random.default_rng(1)
    omega, a = 10 ** random.uniform(-1, 3, (2, 60))
    T, r = random.uniform(-100, 100, (2, 60))
    p = random.uniform(0.01, 0.99, 60)
    found = solvers.plan(plant, {"omega": omega, "a": a, "r": r, "T": T, "p": p, "seed": range(60)}, MARCHING)
    root = np.sqrt(1j * omega)
    exact = np.stack([T + (r - T) / p, -1j * a * np.sinh(root) / np.sinh(root * p)], axis=-1)
    error, _ = found.dither.distance(solvers.Dither(omega, exact[:, None]), a)
    assert found.verdicts.ok.all() and (error < found.error_estimate).all()


def test_a_seed_gives_the_same_member_alone_and_in_a_batch():
    batch = solvers.plan(plant_file("kdv"), {"seed": [3, 4, 5]}, MARCHING).dither.harmonics
    assert (batch[0] != batch[1]).any()
    np.testing.assert_array_equal(solvers.plan(plant_file("kdv"), {"seed": 4}, MARCHING).dither.harmonics[0], batch[1])


def saved(plant, given, path, **expected):
    solvers.plan(plant, given, MARCHING, Options(keep=True)).networks[0].save(path)
    return pinn.load_network(path, **expected)


def test_a_saved_network_is_the_field_in_every_layer(tmp_path):
    network = saved(plant_file("layers"), {"omega": 0.02, "a": 5, "r": 450}, tmp_path / "network.npz")
    steel, ceramic = np.sqrt(0.02j * np.array([3.6e6 / 45, 2.1e6 / 1.5]))
    x, t = np.linspace(0, 0.03, 8)[:, None], np.array([0, 100.0])
    depth = 0.02 - x
    flux_ratio = 1.5 * ceramic / (45 * steel)
    inside = np.cosh(ceramic / 100) * np.cosh(steel * depth) + flux_ratio * np.sinh(ceramic / 100) * np.sinh(
        steel * depth
    )
    shape = np.where(depth > 0, inside, np.cosh(ceramic * (0.03 - x)))
    np.testing.assert_allclose(network(x, t), 450 + 5 * (shape * np.exp(0.02j * t)).imag, rtol=1e-12)
    with pytest.raises(solvers.InputError, match="unknown field 'u'"):
        network(0, 0, "u")


def test_an_affine_plant_has_tied_windows(tmp_path):
    given = {"omega": 1e-3, "a": 2, "r": 600}
    network = saved(plant_file("rod"), given, tmp_path / "network.npz", tied=True, harmonics=2)
    x = np.linspace(0, 0.3, 5)
    mean, swing = (np.cosh(x * np.sqrt((s + 5e-5) / 1.2e-5)) for s in (0, 1e-3j))
    np.testing.assert_allclose(network(x, 0), 293 + 307 * mean + 2 * swing.imag, rtol=1e-13)
