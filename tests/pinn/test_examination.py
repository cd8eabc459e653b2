"""Trained networks as JAX functions, and their residuals, losses and true fields, against closed forms."""

import equinox as eqx
import jax
import numpy as np
import pytest

import bench
import pinn
from solvers import InputError, Options, Plant, SideBySide, plan
from tests.reference import plant_file

X, T = np.linspace(0, 1, 4)[:, None], np.linspace(0, 0.6, 5)


def diffusion(x, t):
    return 0.2 * (np.cosh(np.sqrt(10j) * x) * np.exp(10j * t)).imag


@pytest.fixture(scope="module")
def rough():
    """A result whose network is far from the truth, and neither periodic nor right at the boundary."""
    return bench.dither(
        "diffusion", method="adam", width=12, depth=2, points=300, edge_points=40, steps=30, precision=32
    )


def test_the_raw_error_is_that_of_the_networks_own_signal(rough):
    times = np.arange(255) / 255 * 2 * np.pi / 10
    largest = np.abs(rough.networks[0](1.0, times) - diffusion(1.0, times)).max()
    row = rough.rows.iloc[0]
    assert row["raw_abs_error"] == pytest.approx(largest, rel=1e-9)
    assert row["raw_error"] == pytest.approx(largest / 0.2 / abs(np.cosh(np.sqrt(10j))), rel=1e-5)
    assert row["raw_error"] != row["error"] and rough.history["raw_error"].iloc[-1] == row["raw_error"]


def test_the_residual_and_the_losses_match_finite_differences(rough):
    u, h = rough.networks[0], 1e-4

    def residual(x, t):
        return (u(x, t + h) - u(x, t - h)) / (2 * h) - (u(x + h, t) - 2 * u(x, t) + u(x - h, t)) / h**2

    np.testing.assert_allclose(u.residual(X, T), residual(X, T), atol=1e-6)
    middles = (np.arange(400) + 0.5) / 400
    times = middles * 2 * np.pi / 10
    at_sensor = (u(0, times) - 0.2 * np.sin(10 * times)) ** 2 + ((u(h, times) - u(-h, times)) / (2 * h)) ** 2
    envelope = 0.2 * 10 * np.exp(np.sqrt(5) * middles[:, None])
    expected = {
        "pde": np.mean((residual(middles[:, None], times) / envelope) ** 2),
        "boundary": np.mean(at_sensor) / 0.2**2,
        "initial": np.mean((u(middles, 2 * np.pi / 10) - u(middles, 0)) ** 2) / 0.2**2,
    }
    assert u.losses() == pytest.approx(expected, rel=1e-4)


def test_jax_differentiates_by_the_point_and_by_the_weights(rough):
    u = rough.networks[0]
    by_x, by_weights = jax.jit(jax.grad(lambda x, u: u(x, 0.2), (0, 1)))(0.3, u)
    assert by_x == pytest.approx((u(0.3001, 0.2) - u(0.2999, 0.2)) / 2e-4, rel=1e-6)
    assert by_weights.module.biases[-1][0] == 1

    marched = plan("diffusion", {}, "marching", Options(keep=True)).networks[0]
    by_t = eqx.filter_jit(lambda u: jax.grad(u, 1)(0.3, 0.2))(marched)
    assert by_t == pytest.approx(10 * diffusion(0.3, 0.2 + np.pi / 20), rel=1e-11)


def test_the_true_field_and_the_figure(rough, tmp_path):
    np.testing.assert_allclose(bench.true_field(rough.networks[0], X, T), diffusion(X, T), atol=1e-13)
    figure = bench.draw_network(rough.networks[0], path=tmp_path / "network.png")
    assert figure.axes[0].get_title() == "true u" and (tmp_path / "network.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("plant", "length"), [("exponential-delay", 1), ("stefan-free", 1), (plant_file("layers"), 0.03)]
)
def test_an_accurate_network_is_its_true_field(plant, length):
    network = plan(plant, {}, "marching", Options(keep=True)).networks[0]
    true = bench.true_field(network, length * X, T)
    np.testing.assert_allclose(network(length * X, T), true, atol=1e-11 * np.abs(true).max())


def test_a_file_names_a_users_plant_but_never_loads_it(tmp_path):
    plant = plant_file("layers")
    plan(plant, {}, "marching", Options(keep=True)).networks[0].save(tmp_path / "n.npz")
    with pytest.raises(InputError, match=r"load_network\(path, plant="):
        pinn.load_network(tmp_path / "n.npz").losses()
    with pytest.raises(InputError, match="this needs plant='wave'"):
        pinn.load_network(tmp_path / "n.npz", plant="wave")
    assert max(pinn.load_network(tmp_path / "n.npz", plant=plant).losses().values()) < 1e-20


@pytest.mark.parametrize("coupled", [False, True])
@pytest.mark.usefixtures("unoptimised")
def test_several_inputs_have_a_raw_error_too(coupled):
    rod = Plant("u_t = u_xx", left="u = theta1", right="u = theta2", output=["u(0.3)", "u(0.8)"])
    plant = rod if coupled else SideBySide("diffusion", "diffusion")
    small = {"width": 12, "depth": 2, "points": 300, "edge_points": 40, "steps": 30, "precision": 32}
    row = bench.dither(plant, method="adam", omega=2, f_1=2, f_2=3, a=0.1, **small).rows.iloc[0]
    assert row["error"] / 2 < row["raw_error"] < 3 * row["error"] and row["raw_error"] != row["error"]
