"""The network of any plant: every field has an output layer in each window, and the windows are joined exactly.

The algebra is that of the ground truth, in `solvers.planning.windows`. What is the network's own runs in JAX: the
hidden layers, vmapped over the seeds, and the least-squares fits of the output layers, vmapped over the members,
their windows and their harmonics. Compiled code depends only on the orders of the fields.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from pinn import files
from pinn.ensemble import Ensemble, device_kind
from pinn.marching.network import NEURONS, SineLayer, at_phase, at_times, in_windows
from pinn.marching.window import whitening
from pinn.trained import Origin, TrainedNetwork, is_traced
from solvers import collocation
from solvers.parameters import Array, Values, size, take, unknown_name
from solvers.planning.method import Options, Plan
from solvers.planning.problem import PeriodicProblem
from solvers.planning.windows.basis import Expansion, columns
from solvers.planning.windows.scheme import Windowed
from solvers.status import InputError
from solvers.system.normal_form import System

if TYPE_CHECKING:
    from jaxtyping import Complex, Float

_RULE = collocation.gauss(20)
_FITS_ON_A_GPU = 2048


@dataclass(frozen=True)
class SineBasis:
    """The hidden layers of a batch as a `Basis`.

    Attributes:
        mixing: by the order of a field, the matrix that takes weights in this basis to the neurons' own.
    """

    frequencies: Float[Array, "members neurons"]
    phases: Float[Array, "members neurons"]
    mixing: Mapping[int, Array]
    device: str | None = None
    size = NEURONS
    rule = _RULE

    def functions(self, order: int, in_x: int, places: Array) -> Array:
        layer = SineLayer(self.frequencies, self.phases, order)
        return np.asarray(layer(places, in_x)[in_x] @ self.mixing[order])

    def invert(self, blocks: Array) -> Array:
        rows, weights = blocks.shape[-2:]
        lanes = 32 if weights <= NEURONS else 8
        fits = _ensemble(_FITS_ON_A_GPU, 64 * rows * weights, self.device, lanes)
        fit = _least_squares_in_turn if fits.kind == "cpu" else _least_squares
        return fits.map(fit, blocks.reshape(-1, rows, weights)).reshape(*blocks.shape[:-2], weights, rows)

    def __getitem__(self, member: int) -> SineBasis:
        own = slice(member, member + 1)
        mixing = {order: matrix[own] for order, matrix in self.mixing.items()}
        return replace(self, frequencies=self.frequencies[own], phases=self.phases[own], mixing=mixing)


_ensemble = cache(Ensemble)

_Drawn = tuple[jax.Array, jax.Array, dict[int, jax.Array]]
"""The frequencies, phases and mixing of a `SineBasis`."""


@cache
def _drawing(orders: tuple[int, ...]) -> Callable[[jax.Array, jax.Array], _Drawn]:
    """A function that draws one member's hidden layer. Fields of all orders share it, each with its own mixing."""

    def draw(seed: jax.Array, level: jax.Array) -> _Drawn:
        layers = {order: SineLayer.draw(seed, level, order) for order in orders}
        root_weights = np.sqrt(_RULE.weights)[:, None]
        mixing = {m: whitening(root_weights * layer(_RULE.points, m, jnp)[m]) for m, layer in layers.items()}
        return layers[orders[0]].frequencies, layers[orders[0]].phases, mixing

    return draw


def _least_squares(block: jax.Array) -> jax.Array:
    """The Gauss–Newton step of one window and harmonic, as a matrix. A neuron that was lost in round-off stays zero.

    The basis is orthonormal and the window narrow, so the normal equations are well conditioned.
    """
    adjoint = block.conj().T
    gram = adjoint @ block + jnp.diag(~block.any(axis=0))
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(gram), adjoint)


_least_squares_in_turn = jax.custom_batching.sequential_vmap(_least_squares)
"""On the CPU, a batched factorisation waits for helpers from JAX's threads while it holds one of them. With a chunk on
every thread, none would be left, and all would wait for ever."""


class Joined(Windowed):
    """The `Scheme` of `marching` on any plant."""

    radians_per_window = 1.7

    def __init__(self, problem: PeriodicProblem, values: Values, options: Options) -> None:
        super().__init__(problem, values, options.keep)
        self.device = device_kind(options.device)
        self._draws = _ensemble(size(values), 2**16, self.device, 4)

    def basis(self, values: Values, level: int) -> SineBasis:
        orders = tuple(sorted({field.order for field in self.problem.system.fields}))
        seeds = values["seed"].astype(np.uint32)
        frequencies, phases, mixing = self._draws.map(_drawing(orders), seeds, np.full(len(seeds), level, np.int32))
        return SineBasis(frequencies, phases, mixing, self.device)

    def attempt(self, level: int, members: Array) -> Plan:
        plan = super().attempt(level, members)
        if plan.networks is not None:
            system = self.problem.system
            values = take(self.values, members)
            starts = [layer.start for layer in system.layers]
            edges = np.stack(system.evaluate_all([*starts, system.length], values, {}))
            trained = zip(plan.networks, values["omega"], edges.T, strict=True)
            plan.networks = np.fromiter((JoinedNetwork.of(system, *member) for member in trained), object)
        return plan


class JoinedNetwork(TrainedNetwork):
    """One member's trained network. Each layer of the domain has its own fields, on as many windows as any other.

    Attributes:
        edges: of the layers, in x.
        stack: in each window, the C and V of every field.
        lumped: the harmonics of the states and then the inputs.
        fields: the name, layer and order in x of each. An integral has no name.
    """

    frequencies: Array
    phases: Array
    omega: Array
    edges: Float[Array, " edges"]
    stack: Complex[Array, "windows weights harmonics"]
    lumped: Complex[Array, "lumped harmonics"]
    fields: tuple[tuple[str, int, int], ...] = eqx.field(static=True)

    @classmethod
    def of(cls, system: System, solution: Expansion, omega: Array, edges: Array) -> JoinedNetwork:
        """The network of a solution in a `SineBasis`, with the weights of the neurons themselves."""
        basis = solution.basis
        assert isinstance(basis, SineBasis)
        stack = solution.weights.copy()
        for order, own in zip(solution.orders, columns(solution.orders, NEURONS), strict=True):
            stack[:, own][:, order:] = basis.mixing[order] @ stack[:, own][:, order:]
        return cls(basis.frequencies[0], basis.phases[0], omega, edges, stack, solution.lumped, system.fields)

    @property
    def _orders(self) -> tuple[int, ...]:
        return tuple(order for _, _, order in self.fields)

    def unknown(self, number: int, x: jax.Array, t: jax.Array) -> jax.Array:
        if number >= len(self.fields):
            return at_phase(self.lumped[number - len(self.fields)], self.omega * t)
        _, layer, order = self.fields[number]
        own = jnp.asarray(self.stack)[:, columns(self._orders, NEURONS)[number]]
        fraction = (x - self.edges[layer]) / (self.edges[layer + 1] - self.edges[layer])
        hidden = SineLayer(self.frequencies, self.phases, order)
        return in_windows(hidden, own.__getitem__, len(own), fraction, self.omega * t)

    def _across_layers(self, name: str, x: jax.Array, t: jax.Array) -> jax.Array:
        values = [self.unknown(number, x, t) for number, (own, _, _) in enumerate(self.fields) if own == name]
        return jnp.stack(values)[jnp.searchsorted(self.edges[1:-1], x)]

    def __call__(self, x: ArrayLike, t: ArrayLike, field: str | None = None) -> Array:
        """A field, by default the first, at points that broadcast together. A complex psi is re(psi) and im(psi)."""
        names = [name for name, layer, _ in self.fields if name and layer == 0]
        name = names[0] if field is None else field
        if name not in names:
            raise unknown_name("field", name, names)
        if is_traced(self, x, t):
            return jnp.vectorize(partial(self._across_layers, name))(jnp.asarray(x, float), jnp.asarray(t, float))  # type: ignore[no-any-return]
        basis = SineBasis(self.frequencies[None], self.phases[None], dict.fromkeys(self._orders, np.eye(NEURONS)))
        solution = Expansion(basis, self._orders, self.stack, self.lumped)

        def harmonics(places: Array) -> Array:
            layers = np.searchsorted(self.edges[1:-1], places)
            within = (places - self.edges[layers]) / np.diff(self.edges)[layers]
            found = np.empty((len(places), self.stack.shape[-1]), complex)
            for number, (own_name, layer, _) in enumerate(self.fields):
                if own_name == name:
                    found[layers == layer] = solution.field(number, within[layers == layer])
            return found

        return at_times(harmonics, self.omega, self.edges[-1], x, t)

    def save(self, path: Path | str) -> None:
        """Write the network; `pinn.load_network` reads it."""
        arrays = {name: array for name, array in vars(self).items() if name not in ("fields", "origin")}
        windows, _, harmonics = self.stack.shape
        architecture = {"fields": self.fields, "lumped": len(self.lumped), "neurons": NEURONS}
        architecture |= self.origin.header() if self.origin else {}
        files.write(path, "marching", {**architecture, "windows": windows, "harmonics": harmonics}, arrays)


def restore(architecture: Mapping[str, Any], arrays: Mapping[str, Array]) -> JoinedNetwork:
    """The network that `JoinedNetwork.save` took apart."""
    fields = tuple((str(name), int(layer), int(order)) for name, layer, order in architecture["fields"])
    if architecture["neurons"] != NEURONS:
        raise InputError(f"it has {architecture['neurons']} neurons in place of {NEURONS}")
    harmonics = architecture["harmonics"]
    shapes: files.Shapes = {
        "frequencies": (NEURONS,),
        "phases": (NEURONS,),
        "omega": (),
        "edges": (max(layer for _, layer, _ in fields) + 2,),
        "stack": (architecture["windows"], sum(order + NEURONS for _, _, order in fields), harmonics),
        "lumped": (architecture["lumped"], harmonics),
    }
    files.check_shapes(arrays, shapes)
    return JoinedNetwork(**arrays, fields=fields, origin=Origin.read(architecture))
