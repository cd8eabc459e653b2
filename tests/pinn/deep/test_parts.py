"""Each of our parts against its paper's formulas, on losses that are simple enough to work out by hand."""

from collections import OrderedDict

import jax
import numpy as np
import pytest

import pinn
from pinn.deep.loss import Collocated, Loss, Minibatch
from pinn.deep.parts import Architecture, Blueprint, Optimiser, Sampler, Weighting, find_part
from pinn.deep.template import key_of
from solvers import InputError
from tests.compiler import jit

KINDS = {"network": Architecture, "optimiser": Optimiser, "weighting": Weighting, "sampler": Sampler}
WEIGHTS = OrderedDict(w=np.array(2.0))
PLACES = (np.arange(40) + 0.5) / 40


def part(role, name, **changes):
    """One of our parts, and its settings."""
    found = find_part(role, KINDS[role], name)
    return found, {parameter.name: parameter.default for parameter in found.parameters} | changes


class Power:
    """A loss term with the residual `gain`·w·ξ^`power`."""

    def __init__(self, gain, power):
        self.gain, self.power = gain, power

    def __call__(self, weights, points, numbers):
        return weights["w"] * self.gain * points[:1] ** self.power

    def jacobian(self, weights, points, numbers):
        return self(weights, points, numbers), (self.gain * points[:1] ** self.power)[..., None]


def loss_of(*terms, fixed_weight=1.0):
    points = jax.numpy.asarray([PLACES, PLACES, PLACES])
    shares = jax.numpy.full(len(PLACES), fixed_weight / len(PLACES))
    collocated = tuple(Collocated(term, points, shares) for term in terms)
    return Loss(collocated, lambda weights: weights, np.zeros(1), np.ones(()), Minibatch(np.inf, 0, 16))


def updated(name, loss, last=1.0, **changes):
    weighting, settings = part("weighting", name, **changes)
    multipliers = tuple(np.full((1, len(PLACES)), last) for _ in loss.terms)
    return jit(lambda: weighting.update(multipliers, loss, WEIGHTS, settings))()


def test_the_blocks_of_a_loss_sum_to_its_value_and_gradient():
    loss = loss_of(Power(3, 1), Power(1, 0))
    value, gradient = jit(jax.value_and_grad(loss))(WEIGHTS)
    squares = 9 * np.mean(PLACES**2) + 1
    assert (value, gradient["w"]) == pytest.approx((4 * squares, 4 * squares))


@pytest.mark.parametrize("name", ["grad-norm", "ntk"])
def test_balancing_gives_each_term_the_total_over_its_own_size(name):
    """Both the gradient of the mean square and the kernel's trace go as the square of the gain."""
    loss = loss_of(Power(3, 1), Power(1, 0), Power(0, 0), fixed_weight=7.0)
    sizes = np.array([9 * np.mean(PLACES**2), 1])
    found = [each[0, 0] for each in updated(name, loss, last=5.0, balance_decay=0.25)]
    assert found == pytest.approx([*(0.25 * 5 + 0.75 * sizes.sum() / sizes), 5])


def test_attention_grows_with_the_residual():
    pde, other = updated("rba", loss_of(Power(-3, 2), Power(1, 0)), last=4.0, rba_decay=0.5, rba_rate=0.1)
    np.testing.assert_allclose(pde[0], (0.5 * 2 + 0.1 * (PLACES / PLACES[-1]) ** 2) ** 2)
    assert (other == 4).all()


def test_a_slab_waits_for_those_nearer_to_the_data():
    (pde,) = updated("causal", loss_of(Power(1, 1)), slabs=4, causality=0.5)
    means = ((2 * PLACES) ** 2).reshape(4, 10).mean(axis=1)
    np.testing.assert_allclose(pde, np.exp(-0.5 * np.cumsum([0, *means[:3]])).repeat(10))


def test_points_are_redrawn_with_the_density_of_the_residual():
    """With r = ξ the density is (2ξ + 1)/2, whose mean is 7/12. A draw without replacement falls a little short."""
    sampler, settings = part("sampler", "adaptive", points=20_000)
    places, times = jit(lambda: sampler.redraw(key_of(1), loss_of(Power(1, 1)), WEIGHTS, settings))()
    assert len(np.unique(places)) == 20_000
    assert (np.mean(np.asarray(places)), np.mean(np.asarray(times))) == pytest.approx((7 / 12, 1 / 2), abs=0.012)


def test_soap_takes_the_same_steps_in_any_basis():
    """Adam depends on the axes. SOAP finds its own, so turning the problem only turns its path."""
    random = np.random.default_rng(0)
    A, B, solution = random.normal(size=(3, 3, 3))
    target = A @ solution @ B
    U, V = np.linalg.qr(random.normal(size=(2, 3, 3))).Q
    soap, settings = part("optimiser", "soap", steps=300, soap_period=3, learning_rate=0.1, beta1=0.9)

    @jit
    def path(A, B):
        def term(weights, points, numbers):
            return (A @ weights["W"] @ B - target).reshape(9, 1) + 0 * points[:1]

        def step(state, number):
            state = soap.step(loss_of(term), *state, number, settings)
            return state, state[0]["W"]

        start = OrderedDict(W=jax.numpy.zeros((3, 3)))
        return jax.lax.scan(step, (start, soap.start(start, settings)), np.arange(300))[1]

    plain = np.asarray(path(A, B))
    np.testing.assert_allclose(U @ np.asarray(path(A @ U, V @ B))[:20] @ V, plain[:20], atol=5e-3)
    np.testing.assert_allclose(plain[-1], solution, atol=0.02)


def built(name, **changes):
    architecture, settings = part("network", name, width=4, **changes)
    return architecture.build(Blueprint(3, 2, np.random.default_rng(0), key_of(0)), settings)


def test_a_pirate_net_starts_as_a_sum_of_fourier_features_whose_frequencies_stay():
    net = built("pirate", blocks=2, fourier_scale=3.0)
    z = np.array([0.3, -0.2, 0.5])
    angles = z @ net.features.frequencies
    value, slopes = jit(jax.value_and_grad(lambda net: net(z)[0]))(net)
    assert value == pytest.approx(np.append(np.cos(angles), np.sin(angles)) @ net.last.weight[:, 0])
    assert not np.any(slopes.features.frequencies) and all(block.alpha != 0 for block in slopes.blocks)


def test_the_modified_mlp_mixes_its_two_encodings():
    net = built("modified-mlp", depth=2)
    z = np.array([0.3, -0.2, 0.5])
    U, V, H = (np.tanh(z @ layer.weight) for layer in (*net.encoders, net.first))
    Z = np.tanh(H @ net.gates[0].weight)
    np.testing.assert_allclose(jit(lambda: net(z))(), ((1 - Z) * U + Z * V) @ net.last.weight)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("pirate+sope", "did you mean 'soap'"),
        ("soap+muon", "more than one optimiser"),
        ("ntk+ntk", "ntk twice"),
        ("marching+ntk", "unknown part of a method 'marching'"),
        ("soap+", "unknown part of a method ''"),
        ("pirat", "did you mean 'pirate'"),
    ],
)
def test_a_wrong_name_is_refused(name, words):
    with pytest.raises(InputError, match=words):
        pinn.load_method(name)


def test_all_our_parts_fit_together():
    weightings = "+".join(pinn.part_names("weighting"))
    for network in pinn.part_names("network"):
        for optimiser in pinn.part_names("optimiser"):
            for sampler in pinn.part_names("sampler"):
                method = pinn.load_method(f"{sampler}+{optimiser}+{weightings}+{network}")
                assert {"seed", "steps", "tolerance", "points", "width"} <= {p.name for p in method.parameters}
