"""Derivatives carried forward, against nested automatic differentiation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy as sp
from jax.flatten_util import ravel_pytree

from pinn.deep.jets import MLP, Jet
from solvers.plant.notation import FIELD, symbol, t, u, u_t, u_tt, u_x, u_xx, x
from solvers.runtime import accelerator  # noqa: F401
from solvers.runtime.printing import array_function

k = symbol("k")
INPUTS = (x**2 - 1, sp.cos(k * t), x * sp.sin(k * t))
MIXED = sp.sin(u_t) * u_xx + k * x * u_tt - u**3 + t * u_x


@pytest.mark.parametrize(
    ("expression", "channels"),
    [
        (u - x, 1),
        (u_t - u_x, 2),
        (u_t - u_xx, 3),
        (u_t - k * u_xx - x * u_x + u**3, 3),
        (u_t + u * u_x - u_xx, 3),
        (u_tt - u_xx, 4),
        (u_t - (1 + u**2) * u_xx - u * u_x**2, 4),
        (MIXED, 5),
    ],
    ids=str,
)
def test_only_the_needed_channels_are_carried(expression, channels):
    assert Jet([expression], INPUTS, [k]).channels == channels


@pytest.mark.parametrize(("expression", "sine"), [(u_tt - k * x * u_xx + t * u_t - u_x, True), (MIXED, False)], ids=str)
def test_values_and_jacobian_match_autodiff(expression, sine):
    random = np.random.default_rng(1)
    mlp = jax.tree.map(lambda w: w + 0.3 * random.normal(size=w.shape), MLP.glorot(random, 3, 4, 2, sine))
    points, numbers = random.random((3, 5)), np.array([1.7])
    weights, rebuild = ravel_pytree(mlp)
    features, finish = array_function((x, t, k), INPUTS, jnp), array_function((*FIELD, x, t, k), expression, jnp)

    def nested(weights, *point):
        net = rebuild(weights)

        def field(place, time):
            layer = jnp.stack(features(place, time, *numbers))
            for weight, bias in zip(net.weights[:-1], net.biases, strict=False):
                layer = (jnp.sin if sine else jnp.tanh)(layer @ weight + bias)
            return (layer @ net.weights[-1] + net.biases[-1])[0]

        by_x, by_t = jax.jacfwd(field, 0), jax.jacfwd(field, 1)
        derivatives = (field, by_x, jax.jacfwd(by_x, 0), by_t, jax.jacfwd(by_t, 1))
        return finish(*(f(*point) for f in derivatives), *point, *numbers)

    expected = jax.jit(jax.vmap(jax.value_and_grad(nested), (None, 0, 0)))(weights, *points[:2])
    found = jax.jit(Jet([expression], INPUTS, [k]).jacobian)(mlp, points, numbers)
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-11, atol=1e-12)
