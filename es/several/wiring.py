"""How controller, dither and plant are joined, for several inputs.

    θ = mixing·Z + sent(t) − feedback·Θ,    Θ = steady·Z + arrival(t) + the response to changes of Z

`mixing` is the inverse of the model's DC gain. The dither arrives as ground truth says, whatever method has made it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from es.laws.algebra import evaluate
from es.linear.wiring import Wired, enter_planned, planned_at_zero, stop_unless_finite, usable
from es.model import model_of
from es.settings import model_values
from es.several.law import SplitLaw
from es.several.settings import of_channel
from es.several.tuning import named_for_law
from es.tones import exponent, passed
from solvers.algebra import applied, solve_each
from solvers.linear.response import Response
from solvers.parameters import Array, Values, size, take
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options, Plan
from solvers.plant.description import Plant
from solvers.several.planning import of_input
from solvers.several.response import Coupling, survey_coupled
from solvers.several.settings import indexed, per_input
from solvers.status import InputError, Verdicts


@dataclass(frozen=True)
class Wiring:
    """A batch of loops that are ready to run. Arrays have the members first, and the inputs next.

    Attributes:
        responses: that of each plant side by side, or the one `Coupling`.
        g0, tau: the DC gain and the lag that the law is told. A coupled plant's g0 is 1, since `mixing` undoes it.
        lag: the real plant's.
        mixing, steady: of shape (members, inputs, inputs).
        sent, arrival: of shape (members, inputs, harmonics of ω). Of a complex θ, `sent` gives the real part, as does
            `mixing`.
        exponents, fading_sent, fading_arrival: for each plan that fades, its s and the factors on exp(st) in θ and Θ.
        holds: for each sampled member, its `Hold` by (output, command). Its `arrival` is right at the samples only.
    """

    values: Values
    responses: tuple[Response, ...]
    g0: Array
    tau: Array
    lag: Array
    feedback: Array
    mixing: Array
    steady: Array
    sent: Array
    arrival: Array
    exponents: Array
    fading_sent: Array
    fading_arrival: Array
    holds: Array

    @classmethod
    def without_dither(cls, values: Values, responses: tuple[Response, ...], **tables: Array) -> Wiring:
        nothing = np.zeros((*tables["g0"].shape, 0), complex)
        dither = dict.fromkeys(("sent", "arrival", "fading_sent", "fading_arrival"), nothing)
        return cls(values, responses, exponents=nothing[:, 0], holds=np.full(len(nothing), None), **tables, **dither)

    def __getitem__(self, members: Array) -> Wiring:
        arrays = {name: value[members] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return Wiring(take(self.values, members), tuple(own[members] for own in self.responses), **arrays)

    @property
    def count(self) -> int:
        return int(self.g0.shape[1])

    @property
    def rates(self) -> Array:
        """The s of each exp(st) in `sent` and then in `fading_sent`."""
        return np.hstack([1j * np.outer(self.values["omega"], np.arange(self.sent.shape[2])), self.exponents])

    def response_of(self, i: int) -> Response:
        """That of the plant which has the output at index i."""
        return self.responses[i if len(self.responses) > 1 else 0]

    @property
    def gains(self) -> Array:
        """The real plant's DC gain, of shape (members, outputs, inputs)."""
        if isinstance(self.responses[0], Coupling):
            return self.responses[0].gains
        return _diagonal(np.stack([own.gain for own in self.responses], axis=1))

    def steady_input(self, output: Array) -> Array:
        """The constant inputs that hold the outputs at these values."""
        if isinstance(self.responses[0], Coupling):
            return self.responses[0].steady_input(output)
        return np.stack([own.steady_input(column) for own, column in zip(self.responses, output.T, strict=True)], 1)


def wire(plant: Plant, values: Values, law: SplitLaw, source: Dither | Method, options: Options) -> Wired[Wiring]:
    """Join the loops of members whose values are inside their domains."""
    verdicts, wiring, believed = surveyed(plant, values)
    shares = _shares(law, wiring, verdicts)
    dither_of = np.full(size(values), -1)
    members = np.flatnonzero(usable(verdicts))
    if not len(members):
        return Wired(wiring, verdicts, None, dither_of)

    found, dither_of[members] = _dithers(plant, take(model_values(plant, values), members), source, members, options)
    enter_planned(verdicts, found.verdicts[dither_of[members]], members)

    highest = int(per_input(values, "f", law.count).max())
    dither = found.dither.resized(1, max(found.dither.harmonics.shape[2], highest + 1))
    harmonics = np.concatenate(dither.inputs, axis=1)  # (dithers, real inputs, harmonics)
    wiring = _with_dither(wiring, harmonics[dither_of], usable(verdicts))
    wiring = _as_planned(wiring, believed, law, shares)
    stop_unless_finite(verdicts, wiring.arrival, wiring.fading_arrival)
    return Wired(wiring, verdicts, found, dither_of)


class Surveyed(NamedTuple):
    """The verdicts on the plants, a wiring without its dither, and the responses of the controller's model."""

    verdicts: Verdicts
    wiring: Wiring
    believed: tuple[Response, ...]


def surveyed(plant: Plant, values: Values) -> Surveyed:
    return (_side_by_side if plant.channels else _coupled)(plant, values)


def _side_by_side(plant: Plant, values: Values) -> Surveyed:
    count = plant.input_count
    verdicts = Verdicts.passing(size(values))
    models = []
    for i, channel in enumerate(plant.channels):
        own, model = model_of(channel, of_channel(plant, values, i))
        verdicts.absorb(of_input(own, i))
        models.append(model)
    true = tuple(model.true for model in models)
    g0 = np.stack([model.believed.gain for model in models], axis=1) * (1 + per_input(values, "gain_error", count))
    tau = np.stack([model.tau for model in models], axis=1)
    gain = np.stack([own.gain for own in true], axis=1)
    direction = np.stack([own.direction[:, 0] for own in true], axis=1)
    wiring = Wiring.without_dither(
        values,
        true,
        g0=g0,
        tau=tau,
        lag=np.stack([own.lag for own in true], axis=1),
        feedback=np.stack([own.feedback for own in true], axis=1),
        mixing=_diagonal(direction / g0),
        steady=_diagonal(gain / g0),
    )
    return Surveyed(verdicts, wiring, tuple(model.believed for model in models))


def _coupled(plant: Plant, values: Values) -> Surveyed:
    count = plant.input_count
    verdicts, true = survey_coupled(plant, values)
    believed = true
    if "D_error" in values and values["D_error"].any():
        of_the_model, believed = survey_coupled(plant, model_values(plant, values))
        verdicts.absorb(of_the_model)
    mixing = believed.direction / (1 + per_input(values, "gain_error", count))[:, None]
    given_tau = per_input(values, "tau", count)
    tau = np.where(np.isnan(given_tau), believed.lag[:, None], given_tau)
    wiring = Wiring.without_dither(
        values,
        (true,),
        g0=np.ones_like(tau),
        tau=tau,
        lag=np.repeat(true.lag[:, None], count, axis=1),
        feedback=np.zeros_like(tau),
        mixing=mixing,
        steady=true.gains @ mixing,
    )
    return Surveyed(verdicts, wiring, (believed,))


def _diagonal(entries: Array) -> Array:
    """From (members, inputs) to diagonal matrices of shape (members, inputs, inputs)."""
    return entries[..., None] * np.eye(entries.shape[1])


def _shares(law: SplitLaw, wiring: Wiring, verdicts: Verdicts) -> list[Array]:
    """The amplitude of each of the law's plans, over its input's a. A plan at another frequency is refused."""
    values = wiring.values
    known = named_for_law(law, values, tau=wiring.tau, g0=wiring.g0)
    multiples = per_input(values, "f", law.count)
    shares = []
    for tone in law.tones:
        _screen_frequency(
            tone.input, evaluate(tone.frequency, known) / values["omega"], multiples[:, tone.input], verdicts
        )
        shares.append(evaluate(tone.amplitude, known) / values[indexed("a", tone.input)])
    return shares


def _screen_frequency(index: int, asked: Array, multiple: Array, verdicts: Verdicts) -> None:
    verdicts.refuse(
        ~(np.abs(asked - multiple) <= 1e-12 * multiple),
        lambda i: (
            f"the law plans input {index + 1} at {asked[i]:g} times omega, but f_{index + 1}={multiple[i]:g}; "
            "declare param f[i] = 1, and write plan(a[i], f[i]*omega)"
        ),
    )


def _dithers(
    plant: Plant, model: Values, source: Dither | Method, members: Array, options: Options
) -> tuple[Plan, Array]:
    """The distinct dithers for the controller's model of the plant, and each member's index into them."""
    if isinstance(source, Method):
        return planned_at_zero(plant, model, source, options)
    real_inputs = sum(len(own.system.inputs) for own in plant.channels or [plant])
    if len(source.further) + 1 != real_inputs:
        raise InputError(f"this dither was not planned for the {plant.input_count} inputs of {plant.name}; plan one")
    index = members if len(source) > 1 else np.zeros_like(members)
    return Plan(source, np.full(len(source), np.nan), Verdicts.passing(len(source))), index


def _with_dither(wiring: Wiring, sent: Array, going: Array) -> Wiring:
    """The wiring under a dither with these harmonics of each real input."""
    values = wiring.values
    count = wiring.count
    multiples = per_input(values, "f", count).astype(int)
    errors = (1 + per_input(values, "amplitude_error", count)) * np.exp(1j * per_input(values, "phase_error", count))
    every = np.arange(len(sent))
    for i in range(count):
        sent[every, :, multiples[:, i]] *= errors[:, i, None]
    # The first real input of each plant is its θ.
    ends = np.cumsum([len(own.system.inputs) for own in wiring.responses])
    own_inputs = [0, *ends[:-1]] if len(ends) > 1 else list(range(count))
    sent[..., 0] = sent[..., 0].real
    sent[:, own_inputs, 0] += per_input(values, "input_offset", count)
    # Under an inner loop 1/P grows by the feedback, and so does the dither.
    sent[every[:, None], own_inputs, multiples] -= 1j * wiring.feedback * per_input(values, "a", count)

    pieces = np.split(sent, ends[:-1], axis=1)
    arrival = [
        _through(own, piece, values["omega"], going) for own, piece in zip(wiring.responses, pieces, strict=True)
    ]
    return replace(wiring, sent=sent[:, own_inputs], arrival=np.concatenate(arrival, axis=1))


def _as_planned(wiring: Wiring, believed: tuple[Response, ...], law: SplitLaw, shares: list[Array]) -> Wiring:
    """The wiring with the law's own plans, each of which is made from the dither for aᵢ sin fᵢωt."""
    values = wiring.values
    every = np.arange(len(wiring.g0))
    known = named_for_law(law, values, tau=wiring.tau, g0=wiring.g0)
    multiples = per_input(values, "f", law.count).astype(int)
    # The factor on each harmonic. At an input's own frequency, it is the sum of the shares of the plans that last.
    lasting = np.ones((len(every), 1, wiring.sent.shape[2]))
    lasting[every[:, None], 0, multiples] = 0
    for tone, share in zip(law.tones, shares, strict=True):
        harmonic = multiples[:, tone.input]
        if tone.decay == 0:
            lasting[every, 0, harmonic] += share
            continue
        s = exponent(tone, known)
        steady = 1j * harmonic * values["omega"]
        # A plan that fades is the lasting one, times the model's P(s)⁻¹ P(iω).
        correction = solve_each(_passed(believed, s), _passed(believed, steady)) * share[:, None, None]
        sent = applied(correction, wiring.sent[every, :, harmonic])
        source = solve_each(_passed(wiring.responses, steady), wiring.arrival[every, :, harmonic, None])
        wiring = replace(
            wiring,
            exponents=np.column_stack([wiring.exponents, s]),
            fading_sent=np.dstack([wiring.fading_sent, sent]),
            fading_arrival=np.dstack([wiring.fading_arrival, _passed(wiring.responses, s) @ correction @ source]),
        )
    return replace(wiring, sent=wiring.sent * lasting, arrival=wiring.arrival * lasting)


def _passed(responses: tuple[Response, ...], s: Array) -> Array:
    """P(s) at one complex s for each member, of shape (members, outputs, inputs)."""
    if isinstance(responses[0], Coupling):
        return responses[0].at(s)
    return _diagonal(np.stack([passed(own, s) for own in responses], axis=1))


def tabulated(harmonics: Array, points: int) -> Array:
    """Re Σₖ cₖ e^{ikφ} at `points` + 1 phases, along the last axis."""
    used = np.flatnonzero(harmonics.any(axis=(0, 1)))
    turns = np.exp(2j * np.pi / points * (np.outer(used, np.arange(points + 1)) % points))
    parts = np.concatenate([harmonics[..., used].real, harmonics[..., used].imag], axis=-1)
    return np.asarray(np.einsum("mik,kp->mip", parts, np.concatenate([turns.real, -turns.imag])))


def _through(response: Response, sent: Array, omega: Array, going: Array) -> Array:
    """The harmonics of a plant's outputs."""
    count, inputs, harmonics = sent.shape
    gains = response.gains.reshape(count, -1, inputs)
    arrival = np.zeros((count, gains.shape[1], harmonics), complex)
    arrival[..., 0] = applied(gains, sent[..., 0]) + response.offset.reshape(count, -1)
    members, orders = np.nonzero(going[:, None] & sent[..., 1:].any(axis=1))
    if len(members):
        transfer = response[members].transfer((orders + 1) * omega[members]).reshape(len(members), -1, inputs)
        arrival[members, :, orders + 1] = applied(transfer, sent[members, :, orders + 1])
    return arrival
