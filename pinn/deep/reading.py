"""From networks to the harmonics in t of their unknowns, and to their dithers."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pinn.deep.formulation import Formulation
from pinn.deep.loss import Weights
from pinn.deep.mlp import Tensor
from pinn.deep.template import ModuleTraits, Template
from pinn.deep.training import NetworkBatch
from pinn.ensemble import Ensemble
from solvers.parameters import Array, chunks
from solvers.planning.dither import Dither, analyse
from solvers.planning.method import RAW_PHASES
from solvers.planning.problem import periodic_problem, sideways
from solvers.plant.notation import omega, symbol
from solvers.runtime.clock import compiling
from solvers.system.normal_form import System, Term

if TYPE_CHECKING:
    from jaxtyping import Complex, Float

_BLOCK = 32
"""Places at which a network is evaluated at once. Any number of them above 1 then runs through the same code."""


class _Spectra(NamedTuple):
    """The harmonics that can occur, and all those of the samples at `RAW_PHASES`."""

    projected: Complex[Array, "*leading harmonics"]
    raw: Complex[Array, "*leading raw_harmonics"]


def read_dither(networks: NetworkBatch, ensemble: Ensemble) -> tuple[Dither, Dither]:
    """The networks' inputs to the plant: cut to the harmonics that can occur, and raw, as in `Plan.raw`."""
    if networks.formulation.problem.data:
        return _read_from_field(networks, ensemble)
    problem = periodic_problem(networks.formulation.problem.plant)
    lumped = _lumped_spectra(networks, ensemble)
    return problem.dither(networks.values, lumped.projected), problem.dither(networks.values, lumped.raw)


def _read_from_field(networks: NetworkBatch, ensemble: Ensemble) -> tuple[Dither, Dither]:
    """`read_dither` where the field is the only unknown, and the input is found from it at the far end."""
    values = networks.values
    problem = networks.formulation.problem
    plant = problem.plant
    length = plant.system.evaluate(problem.layers[0].width, values)
    # The value stays, and the slope in ξ is divided by the length to give that in x.
    divisors = np.stack([np.ones_like(length), length], axis=1)[:, None, :, None]
    raw_fields = []

    def field(stations: Array) -> Array:
        """The plant chooses the stations. The raw field there is kept, so that the networks run only once."""
        spectra = _spectra(networks, ensemble, stations, raw=True)
        raw_fields.append(spectra.raw / divisors)
        return np.asarray(spectra.projected / divisors)

    dither = sideways(plant).read(values, field)
    if not periodic_problem(plant).has_kernel:
        return dither, sideways(plant).read(values, lambda _: raw_fields[0])
    # Behind a kernel the dither is the line's end, scaled by a gain. The harmonics that were cut get that gain too.
    end = raw_fields[0][:, -1:, 0]
    gain = np.abs(dither.harmonics[..., 1:] / end[..., 1:2])
    cut = end[..., 2:] * gain
    return dither, Dither(dither.omega, np.concatenate([dither.harmonics, cut], axis=2))


def lumped_harmonics(networks: NetworkBatch, ensemble: Ensemble) -> Complex[Array, "members lumped harmonics"]:
    """The states and then the inputs."""
    return _lumped_spectra(networks, ensemble).projected


def _lumped_spectra(networks: NetworkBatch, ensemble: Ensemble) -> _Spectra:
    """Those of the unknowns after the fields, which are read at ξ = 1."""
    fields = len(networks.formulation.system.fields)
    spectra = _spectra(networks, ensemble, np.ones(1), raw=True)
    return _Spectra(spectra.projected[:, 0, fields:], spectra.raw[:, 0, fields:])


def harmonics(
    networks: NetworkBatch, ensemble: Ensemble, places: Float[Array, " places"]
) -> Complex[Array, "members places unknowns harmonics"]:
    """Each unknown at `places` in ξ.

    Where the field is the only unknown, its slope in ξ follows it, since the input may depend on that.
    """
    return _spectra(networks, ensemble, places, raw=False).projected


def _spectra(networks: NetworkBatch, ensemble: Ensemble, places: Array, raw: bool) -> _Spectra:
    """As `harmonics`. Without `raw`, there are no raw harmonics."""
    system = networks.formulation.system
    count = kept_harmonics(system)
    phases = _phases(system)
    sampler = _sampler(networks.formulation, networks.recipe.template, raw)
    blocks = []
    for block in chunks(len(places), _BLOCK):
        padded = np.resize(places[block], _BLOCK) if len(places) > 1 else places
        samples = ensemble.map(sampler, networks.weights, networks.traits, networks.numbers, shared=(padded,))
        blocks.append(samples[:, : len(places[block])])
    samples = np.concatenate(blocks, axis=1)
    # The samples lie in the middle of each step in phase, so each harmonic is turned back by half a step.
    half_step = np.exp(-1j * np.pi * np.arange(count) / phases)
    projected = analyse(samples[..., :phases], count) * half_step
    return _Spectra(projected, analyse(samples[..., phases:], RAW_PHASES) if raw else projected[..., :0])


def _phases(system: System) -> int:
    """The samples of a period from which the kept harmonics are found."""
    return 20 if system.linear else 96


def kept_harmonics(system: System) -> int:
    """Those that a network's dither is cut to. A linear plant can have only the mean and the first harmonic."""
    return 2 if system.linear else 32


@cache
@compiling()
def _sampler(
    formulation: Formulation, template: Template, raw: bool
) -> Callable[[Weights, ModuleTraits, Tensor, Tensor], Tensor]:
    """Gives samples of shape (places, unknowns, phases), at the middle of each step in phase, and then the raw."""
    terms = [Term(0), Term(0, 1)] if formulation.problem.data else map(Term, range(formulation.problem.count))
    named = {symbol(f"read {term.unknown} {term.in_x}"): term for term in terms}
    jet = formulation.jet(list(named), named)
    phases = _phases(formulation.system)
    angles = 2 * np.pi * (np.arange(phases) + 0.5) / phases
    if raw:
        angles = np.append(angles, 2 * np.pi * np.arange(RAW_PHASES) / RAW_PHASES)

    def sample(weights: Weights, traits: ModuleTraits, numbers: Tensor, places: Tensor) -> Tensor:
        network = template.assembler(traits)(jax.tree.map(lambda weight: weight.astype(float), weights))
        times = angles / numbers[formulation.symbols.index(omega)]

        def at_place(place: Tensor) -> Tensor:
            points = jnp.stack(jnp.broadcast_arrays(place, times, 0.0))
            return jet(network, points, numbers)

        return jax.vmap(at_place)(places)

    return sample
