"""The compiled functions of the fast path, each written for one member.

Neither the number of windows nor the size of the batch enters them: a call marches one *leg* of a few windows, and
the host calls again for the members that have further to go.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from pinn.marching.equation import Equation
from pinn.marching.network import SineLayer
from pinn.marching.phases import ComplexPhases, Phases, RealPhases, join, split
from pinn.marching.window import Basis, Window
from solvers.parameters import Array
from solvers.runtime.programs import described

LEG = 4
"""Windows to a call at real times. At complex times the line moves after each window, so a leg has only one."""

Entry = TypeVar("Entry", Array, jax.Array)
"""A record holds NumPy arrays with the members first on the host, and one member's JAX arrays in compiled code."""


class Setup(NamedTuple, Generic[Entry]):
    """What stays the same along a march. The seed and the level draw the hidden layer; `width` is a window's."""

    seed: Entry
    level: Entry
    parameters: Entry
    width: Entry


class Position(NamedTuple, Generic[Entry]):
    """Where a march stands.

    Attributes:
        window: the number of the next one.
        inherited: its C, of shape (m, harmonics).
        live: the harmonics that have passed their gates.
    """

    window: Entry
    inherited: Entry
    live: Entry


class Leg(NamedTuple, Generic[Entry]):
    """The hidden layer, the weights of shape (windows, m + neurons, harmonics), and the position after them."""

    layer: SineLayer
    weights: Entry
    end: Position[Entry]


class TiedFit(NamedTuple, Generic[Entry]):
    """The hidden layer, and the `response` and `gain` of a `TiedNetwork`."""

    layer: SineLayer
    response: Entry
    gain: Entry


@cache
def tied_fit(equation: Equation) -> Callable[[Setup[jax.Array]], TiedFit[jax.Array]]:
    """The one fit that serves all windows of a uniform equation."""
    order = equation.order
    sources = int(equation.form.has_source)

    def fit(setup: Setup[jax.Array]) -> TiedFit[jax.Array]:
        basis = Basis.draw(setup.seed, setup.level, order)
        phases = RealPhases(2, True, setup.parameters[equation.form.omega_column])
        window = Window(equation, phases, basis, setup.parameters, 0.0, setup.width)
        # A unit of each C in harmonics 0 and 1, and then the source alone.
        causes = np.eye(order + sources, order + 1)
        weights = window.fit_linear(causes[:, :-1, None] * [1.0, 1.0, 0.0, 0.0], causes[:, -1])
        response = basis.whitening @ weights[:, order:]
        gain = jnp.pad(window.gain(weights), ((0, 0), (0, sources), (0, 0)))
        return TiedFit(basis.layer, join(response), join(gain))

    return described(fit, equation.description)


@cache
def leg(equation: Equation, at_complex_times: bool) -> Callable[..., Leg[jax.Array]]:
    """A function that trains the next windows. It takes each harmonic's gate, and the shift of complex times."""

    def train(
        setup: Setup[jax.Array], start: Position[jax.Array], gates: jax.Array, shift: jax.Array
    ) -> Leg[jax.Array]:
        basis = Basis.draw(setup.seed, setup.level, equation.order)
        omega = setup.parameters[equation.form.omega_column]
        room = len(gates)
        phases: Phases
        phases = ComplexPhases(room, shift, omega) if at_complex_times else RealPhases(room, equation.linear, omega)

        def advance(here: Position[jax.Array], _: None) -> tuple[Position[jax.Array], jax.Array]:
            window = Window(equation, phases, basis, setup.parameters, here.window * setup.width, setup.width)
            live = here.live
            if equation.linear:
                weights = window.fit_linear(here.inherited[None], np.ones(1))[0]
            else:
                weights, live = window.fit(here.inherited, live, gates)
            following = Position(here.window + 1, here.inherited + window.gain(weights), live)
            return following, window.of_the_neurons(weights)

        start = start._replace(inherited=split(start.inherited))
        end, weights = jax.lax.scan(advance, start, length=1 if at_complex_times else LEG)
        return Leg(basis.layer, join(weights), end._replace(inherited=join(end.inherited)))

    return described(train, equation.description, at_complex_times)
