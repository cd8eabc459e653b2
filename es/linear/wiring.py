"""How controller, dither and plant are joined: the model's gain and lag, and the dither's periodic response.

    Θ = P Z/model_gain + arrival(t),    θ = Z/model_gain − k (Θ − arrival(t)) + applied(t)

Here P is the plant under its inner loop of gain k, taken from ground truth whatever method made the dither. So each
harmonic of the dither that is given, and its mean, arrives as the real plant would carry it. The mean also makes up
for the plant's own sources, such as an ambient temperature. Of a complex θ, `applied` is the real part.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from es import tones
from es.laws import Law
from es.laws.algebra import evaluate
from es.laws.structure import Structure, structure_of
from es.linear.holding import Hold, hold_of
from es.model import Model, model_of
from es.screening import is_limited, screen_limits
from es.settings import distorted, model_values
from solvers.linear.response import Response
from solvers.linear.routes import Route
from solvers.parameters import Array, Values, distinct, size, take
from solvers.planning.batch import plan, planning_values
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options, Plan
from solvers.plant.description import Plant
from solvers.several.settings import for_each_input
from solvers.status import InputError, Status, Verdicts

if TYPE_CHECKING:
    from jaxtyping import Bool, Complex, Float, Shaped


@dataclass(frozen=True)
class Waves:
    """Signals Re Σ c·exp(rate·t), where the other fields are the c of one signal each, as in `Wiring`."""

    rates: Complex[Array, "members waves"]
    sent: Complex[Array, "members inputs waves"]
    arrival: Complex[Array, "members waves"]
    applied: Complex[Array, "members waves"]

    def __getitem__(self, members: Array) -> Waves:
        return Waves(self.rates[members], self.sent[members], self.arrival[members], self.applied[members])

    def split(self, count: int) -> tuple[Waves, Waves]:
        """The first so many waves, and the others."""
        tables = (self.rates, self.sent, self.arrival, self.applied)
        return Waves(*(table[..., :count] for table in tables)), Waves(*(table[..., count:] for table in tables))


@dataclass(frozen=True)
class Wiring:
    """A batch of loops that are ready to run.

    Attributes:
        values: the settings.
        derived: the law's constants that follow from the dither: its plans as signals, and the bounds on Z.
        model_gain: the DC gain by which the law divides Z.
        primed: whether the plant starts on its periodic motion, and not at rest.
        start: Z at t = 0.
        ramp_rate: on a string, the steady rate of Θ that a mean in the dither's slope causes.
        sent: the harmonics of each real input besides the law's.
        arrival, applied: the harmonics of Θ and of θ. The mean of `arrival` is the static error of Θ.
        tones: the law's plans besides the steady one at ω.
        holds: the `Hold` of each member whose controller is sampled. Its `arrival` is right at the samples only.
    """

    values: Values
    derived: Values
    model: Model
    model_gain: Float[Array, " members"]
    primed: Bool[Array, " members"]
    start: Float[Array, " members"]
    ramp_rate: Float[Array, " members"]
    sent: Complex[Array, "members inputs sent_harmonics"]
    arrival: Complex[Array, "members harmonics"]
    applied: Complex[Array, "members harmonics"]
    tones: Waves
    holds: Shaped[Array, " members"]

    def __getitem__(self, members: Array) -> Wiring:
        return Wiring(
            values=take(self.values, members),
            derived=take(self.derived, members) if self.derived else {},
            model=self.model[members],
            model_gain=self.model_gain[members],
            primed=self.primed[members],
            start=self.start[members],
            ramp_rate=self.ramp_rate[members],
            sent=self.sent[members],
            arrival=self.arrival[members],
            applied=self.applied[members],
            tones=self.tones[members],
            holds=self.holds[members],
        )

    @property
    def response(self) -> Response:
        return self.model.true

    @property
    def waves(self) -> Waves:
        """The harmonics, and then the tones."""
        rates = 1j * np.outer(self.values["omega"], np.arange(self.arrival.shape[1]))
        return Waves(
            rates=np.concatenate([rates, self.tones.rates], axis=-1),
            sent=np.concatenate([self.sent, self.tones.sent], axis=-1),
            arrival=np.concatenate([self.arrival, self.tones.arrival], axis=-1),
            applied=np.concatenate([self.applied, self.tones.applied], axis=-1),
        )

    def constants(self, law: Structure, **others: Array) -> dict[str, Array]:
        """The numbers that the law and the map read, by the names of their symbols, but for `sense`."""
        return law.constants(
            self.values, tau=self.model.tau, g0=self.model_gain, Theta_0=self.start, **self.derived, **others
        )


AnyWiring = TypeVar("AnyWiring")


@dataclass(frozen=True)
class Wired(Generic[AnyWiring]):
    """A wiring with the verdicts on it, and its `plan` and `dither_of` as in `Loops`."""

    wiring: AnyWiring
    verdicts: Verdicts
    plan: Plan | None
    dither_of: Array


def usable(verdicts: Verdicts) -> Array:
    """The members that go on. An inaccurate one does, so that its loop shows what the error costs."""
    return np.asarray(verdicts.status != Status.INVALID.value)


def enter_planned(verdicts: Verdicts, planned: Verdicts, members: Array) -> None:
    """Add the verdicts on the dithers of some members. One that cannot be planned outweighs an inaccurate plant."""
    verdicts[members[~usable(planned)]] = planned[~usable(planned)]
    verdicts.absorb(planned, members)


def stop_unless_finite(verdicts: Verdicts, *arrivals: Array) -> None:
    """Stop the members whose dither does not arrive as finite numbers. Each table has the members first."""
    is_finite = np.all([np.isfinite(table).all(axis=tuple(range(1, table.ndim))) for table in arrivals], axis=0)
    broken = usable(verdicts) & ~is_finite
    verdicts.status[broken] = Status.INVALID.value
    verdicts.reason[broken] = "the dither or the plant's response to it is not finite; change the dither or omega"


def planned_at_zero(plant: Plant, model: Values, method: Method, options: Options) -> tuple[Plan, Array]:
    """The distinct dithers about the output 0, and each member's index into them."""
    at_zero = dict.fromkeys(for_each_input(["r"], plant.input_count), np.broadcast_to(0.0, size(model)))
    asked = planning_values(plant, model, method) | at_zero
    first, index = distinct(asked, asked)
    return plan(plant, take(asked, first), method, options), index


def wire(plant: Plant, values: Values, stated: Law, dither: Dither | Method, options: Options) -> Wired[Wiring]:
    """Join the loops of members whose values are inside their domains."""
    count = size(values)
    inputs = len(plant.system.inputs)
    law = structure_of(stated)
    verdicts, model = model_of(plant, values)
    screen_limits(values, model.true.feedback, verdicts)
    is_string = model.true.route is Route.STRING
    # The signals are filled in below, and stay unknown if no member can run.
    unknown = np.broadcast_to(np.nan + 0j, (count, inputs, 2))
    wiring = Wiring(
        values,
        {},
        model,
        model_gain=model.believed.gain * (1 + values["gain_error"]),
        primed=np.where(np.isnan(values["primed"]), not is_string, values["primed"] == 1),
        start=values["Theta_0"],
        ramp_rate=np.broadcast_to(0.0, count),
        sent=unknown,
        arrival=unknown[:, 0],
        applied=unknown[:, 0],
        tones=Waves(unknown[:, 0, :0], unknown[..., :0], unknown[:, 0, :0], unknown[:, 0, :0]),
        holds=np.broadcast_to(np.array(None), count),
    )
    members = np.flatnonzero(usable(verdicts))
    dither_of = np.full(count, -1)
    if not len(members):
        return Wired(wiring, verdicts, None, dither_of)

    every = members if len(members) < count else slice(None)
    found, index = _dithers(plant, take(model_values(plant, values), every), law, dither, members, options)
    dither_of[every] = index
    enter_planned(verdicts, found.verdicts[index], members)

    used = found.dither.resized(1, max(found.dither.harmonics.shape[2], 2))
    with np.errstate(all="ignore"):
        sent = distorted(np.concatenate(used.inputs, axis=1)[dither_of], values)
        if used.slope is not None and is_string:
            wiring = _through_string(wiring, sent[:, 0], distorted(used.slope[dither_of, 0], values))
        else:
            wiring = _through_plant(wiring, law, sent, usable(verdicts))
        wiring = _with_holds(_with_tones(wiring, law), law, usable(verdicts))
        wiring = _with_bounds(_kicked(wiring) if is_string else wiring, verdicts)
    stop_unless_finite(verdicts, wiring.arrival, wiring.tones.arrival)
    return Wired(wiring, verdicts, found, dither_of)


def _dithers(
    plant: Plant, model: Values, law: Structure, source: Dither | Method, members: Array, options: Options
) -> tuple[Plan, Array]:
    """The distinct dithers for the controller's model of the plant, and each member's index into them."""
    system = plant.system
    sloped = system.damper is not None
    is_complex = len(system.inputs) > 1
    if isinstance(source, Dither):
        given = _at_zero(source) if source.schedule == "r" and not system.homogeneous else source
        fault = _misfit(given, sloped, is_complex)
        if fault:
            raise InputError(f"this dither {fault}, so it was not planned for {plant.name}; plan one for it")
        index = members if len(source) > 1 else np.zeros_like(members)
    elif law.planned:
        return planned_at_zero(plant, model, source, options)
    else:
        # The law adds a plain sine to the input.
        first, index = distinct(model, ("omega", "a"))
        sine = np.outer(model["a"][first], [0, -1j])[:, None]
        given = Dither(
            model["omega"][first], sine, 0 * sine if sloped else None, imaginary=0 * sine if is_complex else None
        )
    return Plan(given, np.full(len(given), np.nan), Verdicts.passing(len(given))), index


def _misfit(dither: Dither, needs_slope: bool, is_complex: bool) -> str | None:
    """What shows that a dither is for another plant."""
    if dither.schedule:
        return f"depends on {dither.schedule}"
    if needs_slope and dither.slope is None:
        return "has no slope"
    if (dither.imaginary is not None) != is_complex:
        return "is real" if is_complex else "is complex"
    return None


def _at_zero(dither: Dither) -> Dither:
    """A table over operating points, read at r = 0. On a plant with sources it is a straight line in r."""
    assert dither.span is not None
    low, high = dither.span.T[:, :, None, None]
    first = dither.harmonics[:, :1]
    last = dither.harmonics[:, -1:]
    return Dither(dither.omega, first - low * (last - first) / (high - low))


def _through_plant(wiring: Wiring, law: Structure, sent: Array, going: Array) -> Wiring:
    """The inner loop's dither is S + k a sin ωt, since 1/P grows by k."""
    values = wiring.values
    response = wiring.response
    feedback = response.feedback
    sent[..., 0] = sent[..., 0].real
    sent[:, 0, 0] += values["input_offset"]
    if law.planned:
        sent[:, 0, 1] -= 1j * feedback * values["a"]
    else:
        sent[..., 0] += wiring.model.believed.bias
    arrival = np.zeros_like(sent[:, 0])
    arrival[:, 0] = (sent[..., 0] * response.gains).sum(axis=1) + response.offset
    for k in range(1, sent.shape[2]):
        members = np.flatnonzero(going & sent[..., k].any(axis=1))
        if len(members):
            transfer = response[members].transfer(k * values["omega"][members])
            arrival[members, k] = (sent[members, :, k] * transfer).sum(axis=1)
    return replace(wiring, sent=sent, arrival=arrival, applied=sent[:, 0] - feedback[:, None] * arrival)


def _through_string(wiring: Wiring, signal: Array, slope: Array) -> Wiring:
    """The damped string obeys (1 + c₀) Θ(t + D) + (1 − c₀) Θ(t − D) = 2 (Z + F), with F = S + c₀ ∫S_x dt.

    Only S′ reaches the string, and the mean of S does not.
    """
    values = wiring.values
    response = wiring.response
    damper = (1 - response.reflection) / (1 + response.reflection)
    rates = np.outer(values["omega"], np.arange(1, signal.shape[1]))
    forcing = signal[:, 1:] + damper[:, None] * slope[:, 1:] / (1j * rates)
    phase = rates * response.lag[:, None]
    periodic = forcing / (np.cos(phase) + 1j * damper[:, None] * np.sin(phase))
    mean = values["input_offset"][:, None]
    return replace(
        wiring,
        ramp_rate=damper * slope[:, 0].real,
        sent=np.hstack([mean, forcing])[:, None],
        arrival=np.hstack([mean, periodic]),
        applied=np.hstack([mean, periodic * np.cos(phase)]),
    )


def _kicked(wiring: Wiring) -> Wiring:
    """On a string that starts from rest, Z starts at Θ₀ − F(0), since the input cannot jump. A held input does."""
    is_kicked = ~wiring.primed & (wiring.values["samples_per_period"] == 0)
    kick = is_kicked * wiring.waves.sent[:, 0, 1:].real.sum(axis=1)
    for harmonics in (wiring.sent[:, 0], wiring.arrival, wiring.applied):
        harmonics[:, 0] += kick * (1 / wiring.model_gain - 1)
    return replace(wiring, start=wiring.start - kick)


def _with_tones(wiring: Wiring, law: Structure) -> Wiring:
    """Give the dither the law's amplitude, and add the other plans. They share the errors of its first harmonic."""
    known = wiring.constants(law)
    true = wiring.response
    believed = wiring.model.believed
    wiring = replace(wiring, derived=tones.inner_constants(law, believed, known))
    if law.tones:
        rates = np.stack([tones.exponent(tone, known) for tone in law.tones], axis=1)
        output = np.stack([evaluate(tone.amplitude, known) / known["a"] for tone in law.tones], axis=1)
        relative = np.stack([tones.relative_input(tone, believed, known) for tone in law.tones], axis=1)
        if believed is not true:
            passed = np.stack([tones.passed(true, s) for s in rates.T], axis=1)
            output = relative * passed / tones.passed(true, 1j * known["omega"])[:, None]
        sent = wiring.sent[..., 1:2] * relative[:, None]
        arrival = wiring.arrival[:, 1:2] * output
        applied = sent[:, 0] - true.feedback[:, None] * arrival
        if true.route is Route.STRING:
            applied = arrival * np.cosh(rates * true.delay[:, None])
        wiring = replace(wiring, tones=Waves(rates, sent, arrival, applied))
    if law.share != 1:
        share = evaluate(law.share, known)[:, None]
        for harmonics in (*wiring.sent.transpose(1, 0, 2), wiring.arrival, wiring.applied):
            harmonics[:, 1:] *= share
    return wiring


def _with_holds(wiring: Wiring, law: Structure, going: Array) -> Wiring:
    """The members whose controllers are sampled send their dithers through a hold."""
    values = wiring.values
    response = wiring.response
    if "samples_per_period" not in values or not values["samples_per_period"].any():
        return wiring
    samples = values["samples_per_period"]
    omega = values["omega"]
    deciding = {**response.values, "k": response.feedback, "samples": samples, "omega": omega}
    first, kinds = distinct(deciding, deciding)
    found: dict[int, Hold] = {}
    holds = np.full(len(samples), None)
    waves = wiring.waves
    if law.planned:
        # A harmonic past half the sampling rate cannot be sent.
        is_sent = (np.abs(waves.rates.imag) < (omega * samples)[:, None] / 2) | (samples == 0)[:, None]
        waves.sent[:, 0] *= np.where(is_sent, tones.held(waves.rates, values), 0)
    for i in np.flatnonzero(going & (samples > 0)):
        if kinds[i] not in found:
            found[kinds[i]] = hold_of(response[first[[kinds[i]]]], float(omega[i]), int(samples[i]))
        holds[i] = found[kinds[i]]
        turns = waves.rates[i, 1:] * 2 * np.pi / (omega[i] * samples[i])
        waves.arrival[i, 1:] = waves.sent[i, 0, 1:] * holds[i].transfer(turns)
        waves.applied[i] = waves.sent[i, 0] - response.feedback[i] * waves.arrival[i]
    harmonics, others = waves.split(wiring.arrival.shape[1])
    return replace(
        wiring, sent=harmonics.sent, arrival=harmonics.arrival, applied=harmonics.applied, tones=others, holds=holds
    )


def _with_bounds(wiring: Wiring, verdicts: Verdicts) -> Wiring:
    """Turn the limits on θ into bounds on Z, and refuse the members that do not start within them."""
    values = wiring.values
    limited = is_limited(wiring.values)
    if not limited.any():
        return wiring
    swing = np.abs(wiring.waves.applied[:, 1:]).sum(axis=1)
    slope = wiring.response.direction[:, 0] / wiring.model_gain
    bounds = tones.command_bounds(values, slope, wiring.applied[:, 0].real, swing)
    low = bounds["Z_low"]
    high = bounds["Z_high"]
    verdicts.refuse(
        limited & ~((low <= wiring.start) & (wiring.start <= high)), partial(tones.misfit, values, low, high)
    )
    return replace(wiring, derived={**wiring.derived, **bounds})
