"""jinns on the planning problem of a plant, as a process: run the module with a `Setup.text()`.

It gets what our own deep networks get: periodic inputs, the data at x = 0 built in, the field's growth, sine
activations and well-placed points. `jinns.solve` is compiled once for a few iterations and resumed, so that the error
can be read in between.
"""

from __future__ import annotations

import sys
import time
import typing
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from bench.peers.training.harness import AMPLITUDE, OMEGA, PERIOD, PROBE, PROBLEMS, Setup, Trace, collocation


def _import_jinns() -> ModuleType:
    """jinns calls `TypeVar(name=...)`, which crashes CPython 3.12.1 to 3.12.3: pass the name by position."""
    original = typing.TypeVar

    class Positional(type):
        def __call__(cls, name: str, *bounds: Any, **options: Any) -> Any:
            return original(name, *bounds, **options)

        def __instancecheck__(cls, candidate: Any) -> bool:
            return isinstance(candidate, original)

    import scipy.stats  # noqa: F401  Loaded first, so that it sees the real TypeVar.

    typing.TypeVar = Positional("TypeVar", (), {})  # type: ignore[misc, assignment]
    try:
        import jinns
    finally:
        typing.TypeVar = original  # type: ignore[misc]
    return typing.cast(ModuleType, jinns)


def _derivative(function: Callable[[jax.Array], jax.Array], axis: int) -> Callable[[jax.Array], jax.Array]:
    return lambda z: jax.jvp(function, (z,), (jnp.zeros_like(z).at[axis].set(1),))[1]


def _wanted(setup: Setup, t: jax.Array) -> jax.Array:
    return PROBLEMS[setup.plant].r + AMPLITUDE * jnp.sin(OMEGA * t)


def _envelope(setup: Setup, x: jax.Array) -> jax.Array | float:
    return jnp.exp(setup.growth * x) if setup.growth else 1.0


def _network(jinns: ModuleType, setup: Setup, seed: int) -> tuple[Any, Any]:
    """The network, of (t, x), and its parameters."""
    sizes = [3 if setup.tuned else 2, *[setup.width] * setup.depth]
    activation = (jnp.sin if setup.sine else jnp.tanh,)
    hidden = [layer for pair in pairwise(sizes) for layer in ((eqx.nn.Linear, *pair), activation)]
    transforms = {
        "input_transform": lambda z, _: jnp.array([2 * z[1] - 1, jnp.cos(OMEGA * z[0]), jnp.sin(OMEGA * z[0])]),
        "output_transform": lambda z, y, _: _wanted(setup, z[0]) + z[1] ** 2 * _envelope(setup, z[1]) * y,
    }
    u, weights = jinns.nn.PINN_MLP.create(
        key=jax.random.key(seed),
        eqx_list=(*hidden, (eqx.nn.Linear, setup.width, 1)),
        eq_type="PDENonStatio",
        **(transforms if setup.tuned else {}),
    )
    if setup.tuned:
        first = weights.layers[0].weight * jnp.array([setup.gain, setup.time_gain, setup.time_gain])
        weights = eqx.tree_at(lambda w: w.layers[0].weight, weights, first)
    return u, jinns.parameters.Params(nn_params=weights, eq_params={})


def _problem(jinns: Any, setup: Setup, u: Any, params: Any) -> tuple[Any, Any]:
    """The points and the loss."""

    rest = PROBLEMS[setup.plant].rest

    class Equation(jinns.loss.PDENonStatio):
        def equation(self, z: jax.Array, u: Any, params: Any) -> Any:
            field = partial(u, params=params)
            along_x = jnp.zeros_like(z).at[1].set(1)
            # One nested pass gives u, u_x and u_xx together.
            (value, slope), (_, curvature) = jax.jvp(lambda z: jax.jvp(field, (z,), (along_x,)), (z,), (along_x,))
            residual = _derivative(field, 0)(z) - curvature
            return (residual - rest(value, slope) if rest else residual) / _envelope(setup, z[1])

    class BothAtZero(jinns.loss.BoundaryConditionAbstract):
        def equation_u(self, z: jax.Array, u: Any, params: Any) -> Any:
            field = partial(u, params=params)
            return field(z[..., 0]), _derivative(field, 1)(z[..., 0])

        def equation_f(self, z: jax.Array, params: Any, gridify: bool = False) -> Any:
            return _wanted(setup, z[:1, 0]), jnp.zeros(1)

    places, times = collocation(setup)
    data = jinns.data.CubicMeshPDENonStatio(
        key=jax.random.key(0), n=len(places), nb=None if setup.tuned else 2 * setup.edge_points, ni=1, dim=1,
        min_pts=(0.0,), max_pts=(1.0,), tmin=0.0, tmax=PERIOD,
    )  # fmt: skip
    data = eqx.tree_at(lambda d: d.domain, data, jnp.asarray(np.c_[times, places], data.domain.dtype))
    weights = jinns.loss.LossWeightsPDENonStatio(dyn_loss=1.0, boundary_loss=None if setup.tuned else 1.0)
    with warnings.catch_warnings(action="ignore"):  # It warns that there is no initial condition.
        return data, jinns.loss.LossPDENonStatio(
            u=u,
            dynamic_loss=Equation(Tmax=1),
            params=params,
            boundary_condition=None if setup.tuned else BothAtZero(),
            loss_weights=weights,
        )


def callback_value(params: Any, batch: Any, loss: Any) -> Any:
    """The loss, for a line search. jinns needs the prefix `callback_`, and no closure."""
    return loss.evaluate(params, batch)[0]


def callback_gradient(params: Any, batch: Any, loss: Any) -> Any:
    return jax.grad(callback_value)(params, batch, loss)


def _optimiser(jinns: ModuleType, setup: Setup) -> tuple[Any, dict[str, Any] | None]:
    """The optimiser, and what `jinns.solve` must pass to it."""
    if setup.optimiser == "adam":
        return optax.adam(1e-3), None
    if setup.optimiser == "natural gradient":
        search = optax.scale_by_backtracking_linesearch(max_backtracking_steps=15)
        return jinns.optimizers.vanilla_ngd(gram_reg=setup.ridge, linesearch=search), None
    names = {"value": "train_loss_value", "grad_pt": "grads", "batch": "batch", "loss": "loss"}
    passed = {key: jinns.solver.GetJinnsVariableName(name) for key, name in names.items()}
    return jinns.optimizers.scale_by_SSBroyden_family(), {
        **passed,
        "value_fn": callback_value,
        "grad_fn": callback_gradient,
    }


def main(setup: Setup) -> None:
    """Train, and print the trace."""
    jax.config.update("jax_enable_x64", setup.precision == 64)
    jax.config.update("jax_default_matmul_precision", "highest")
    jinns = _import_jinns()
    drawn = {seed: _network(jinns, setup, seed) for seed in {0, *setup.seeds}}
    # The problem is stated with seed 0's network in every run, so that all runs find the same code in JAX's cache.
    u, first_params = drawn[0]
    data, loss = _problem(jinns, setup, u, first_params)
    members = [drawn[seed][1] for seed in setup.seeds]
    optimiser, passed = _optimiser(jinns, setup)

    def advance(params: Any, state: Any) -> tuple[Any, Any]:
        found = jinns.solve(
            n_iter=setup.stride, init_params=params, opt_state=state, data=data, loss=loss, optimizer=optimiser,
            verbose=False, ahead_of_time=False, extra_optax_args_and_kwargs=passed,
        )  # fmt: skip
        return found[0], found[5]  # The parameters, and the state of the optimiser.

    def dither(params: Any) -> Any:
        return jax.vmap(lambda t: u(jnp.array([t, 1.0]), params)[0])(PROBE)

    starts = [(params, optimiser.init(params)) for params in members]
    if setup.vmapped:
        starts = [jax.tree.map(lambda *leaves: jnp.stack(leaves), *starts)]
        advance = jax.vmap(advance)
        dither = jax.vmap(dither)
    starts = jax.tree.map(lambda leaf: jnp.array(np.asarray(leaf)), starts)  # No weak types, which resuming changes.
    before = time.perf_counter()
    compiled = jax.jit(advance).lower(*starts[0]).compile()
    read = jax.jit(dither).lower(starts[0][0]).compile()
    compile_seconds = time.perf_counter() - before
    device = jax.devices()[0].platform
    for seed, state in zip(setup.seeds, starts, strict=False):
        trace = Trace(setup, seed, device, compile_seconds)
        while trace.going:
            with trace.training():
                state = jax.block_until_ready(compiled(*state))
            trace.record(np.asarray(read(state[0])))


if __name__ == "__main__":
    main(Setup.parse(sys.argv[1]))
