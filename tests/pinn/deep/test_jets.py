"""Derivatives carried forward, against nested automatic differentiation."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from pinn.deep.jets import Jet
from pinn.deep.mlp import MLP
from solvers.plant.notation import symbol, t
from solvers.runtime import accelerator  # noqa: F401
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import Term, xi
from tests.compiler import jit

k = symbol("k")
INPUTS = (xi**2 - 1, sp.cos(k * t), xi * sp.sin(k * t))
TERMS = {}


def term(output, in_x=0, in_t=0, place=None):
    name = symbol(f"{output} {in_x} {in_t} {place}")
    TERMS[name] = Term(output, in_x, in_t, place)
    return name


u, u_x, u_xx, u_t, u_tt = term(0), term(0, 1), term(0, 2), term(0, 0, 1), term(0, 0, 2)
MIXED = sp.sin(u_t) * u_xx + k * xi * u_tt - u**3 + t * u_x
BEAM = u_tt + u_t + term(0, 4) + k * term(0, 4, 1)
PAIR = [u_t - k * u_x + u * term(1), term(1, 0, 1) + xi * term(1, 2) - term(1, 0, 1, sp.S.One)]
ENDS = [term(0, 1, 1, sp.S.Zero) - term(1, 0, 0, 1 / k) ** 2, term(1, 1, 0, sp.S.Zero) + u]


@pytest.mark.parametrize(
    ("expressions", "channels"),
    [
        ([u - xi], 1),
        ([u_t - u_x], 2),
        ([u_t - u_xx], 3),
        ([u_t - k * u_xx - xi * u_x + u**3], 3),
        ([u_t + u * u_x - u_xx], 3),
        ([u_tt - u_xx], 4),
        ([u_t - (1 + u**2) * u_xx - u * u_x**2], 4),
        ([MIXED], 5),
        ([u_t + term(0, 4) + u_xx + u * u_x], 5),
        ([u_t - term(1, 2), term(1, 0, 1) + u_xx], 4),
        ([u_t - u_xx - term(1, 0, 0, sp.S.One)], 4),
    ],
    ids=str,
)
def test_only_the_needed_channels_are_carried(expressions, channels):
    assert Jet(expressions, TERMS, INPUTS, [k]).channels == channels


@pytest.mark.parametrize(
    ("expressions", "sine"),
    [([u_tt - k * xi * u_xx + t * u_t - u_x], True), ([MIXED], False), (PAIR, True), (ENDS, False)],
    ids=["linear", "nonlinear", "two fields", "point values"],
)
def test_values_and_jacobian_match_autodiff(expressions, sine):
    mlp, points, numbers = _sample(sine)
    weights, rebuild = ravel_pytree(mlp)
    used = {name: read for name, read in TERMS.items() if sp.Tuple(*expressions).has(name)}
    features = array_function((xi, t, k), INPUTS, jnp)
    finish = array_function((*used, xi, t, k), expressions, jnp)

    def nested(weights, place, time):
        net = rebuild(weights)

        def outputs(place, time):
            layer = jnp.stack(features(place, time, *numbers))
            for weight, bias in zip(net.weights[:-1], net.biases, strict=False):
                layer = (jnp.sin if sine else jnp.tanh)(layer @ weight + bias)
            return layer @ net.weights[-1] + net.biases[-1]

        def read(wanted):
            function = outputs
            for axis in [0] * wanted.in_x + [1] * wanted.in_t:
                function = jax.jacfwd(function, axis)
            at = place if wanted.place is None else float(wanted.place.subs(k, numbers[0]))
            return function(at, time)[wanted.unknown]

        values = jnp.stack(finish(*map(read, used.values()), place, time, *numbers))
        return values, values

    jacobian, values = jit(jax.vmap(jax.jacrev(nested, has_aux=True), (None, 0, 0), 1))(weights, *points[:2])
    found = jit(Jet(expressions, TERMS, INPUTS, [k]).jacobian)(mlp, points, numbers)
    for mine, theirs in zip(found, (values, jacobian), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("sine", [False, True])
def test_the_highest_mixed_derivatives_match_cauchys_integral(sine):
    """The network is analytic, so its values on a small torus around a point give its Taylor coefficients."""
    mlp, points, numbers = _sample(sine)
    radius = 0.12
    circle = radius * np.exp(2j * np.pi * np.arange(32) / 32)
    places, times = np.broadcast_arrays(points[0, :, None, None] + circle[:, None], points[1, :, None, None] + circle)
    outputs = mlp(np.stack(array_function((xi, t, k), INPUTS, np)(places, times, *numbers), axis=-1))[..., 0]
    taylor = np.fft.fft2(outputs).real / 32**2

    def derivative(in_x, in_t):
        return taylor[:, in_x, in_t] * float(sp.factorial(in_x) * sp.factorial(in_t)) / radius ** (in_x + in_t)

    beam = derivative(0, 2) + derivative(0, 1) + derivative(4, 0) + numbers[0] * derivative(4, 1)
    for expression, expected in ((BEAM, beam), (term(0, 4, 2), derivative(4, 2))):
        np.testing.assert_allclose(jit(Jet([expression], TERMS, INPUTS, [k]))(mlp, points, numbers)[0], expected, 1e-7)


def _sample(sine):
    random = np.random.default_rng(1)
    mlp = jax.tree.map(lambda w: w + 0.3 * random.normal(size=w.shape), MLP.glorot(random, [3, 4, 4, 2], sine))
    return mlp, random.random((3, 5)), np.array([1.7])


class Tangled(eqx.Module):
    """Products, a quotient, a branch, a nested call with its own rule and a loop."""

    weight: jax.Array

    def __call__(self, z):
        first, second = jnp.split(jax.nn.silu(z @ self.weight), 2)
        looped = jax.lax.fori_loop(0, 2, lambda _, h: jnp.sin(h * second), first)
        chosen = jnp.where(z[0] < -0.5, looped[0] ** 3, looped[1] / (2 + second[0] ** 2))
        return jnp.stack([chosen, jnp.sum(first * first)])


def test_any_module_gets_the_channels_and_the_jacobian_of_nested_autodiff():
    _, points, numbers = _sample(False)
    module = Tangled(np.random.default_rng(2).normal(size=(3, 4)))
    features = array_function((xi, t, k), INPUTS, jnp)

    def nested(module, place, time):
        def field(place, time):
            return module(jnp.stack(features(place, time, *numbers)))

        in_t = jax.jacfwd(field, 1)(place, time)
        in_xx = jax.jacfwd(jax.jacfwd(field))(place, time)
        value = in_t[0] - place * in_xx[0] + field(place, time)[1]
        return value, value

    slopes, values = jit(jax.vmap(jax.grad(nested, has_aux=True), (None, 0, 0)))(module, *points[:2])
    found = jit(Jet([u_t - xi * u_xx + term(1)], TERMS, INPUTS, [k]).jacobian)(module, points, numbers)
    np.testing.assert_allclose(found[0][0], values, rtol=1e-11)
    np.testing.assert_allclose(found[1][0], slopes.weight.reshape(len(values), -1), rtol=1e-10, atol=1e-13)
