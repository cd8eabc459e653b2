"""The periodic orbit of each member of a batch, its figures and its largest Floquet multiplier."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from es.laws import load_law
from es.laws.algebra import evaluate
from es.laws.conditions import Conditions
from es.laws.law import LawLike
from es.laws.structure import Structure, structure_of
from es.linear.wiring import Wiring, usable, wire
from es.loops import share_of
from es.metrics import supremum
from es.objective import MapLike, Objective, load_objective
from es.periodic.balance import padded, resolve
from es.periodic.cascade import Signals, cascade, harmonic_count, spectrum
from es.periodic.multipliers import Linearised, largest_exponent
from es.periodic.periodicity import LATE_TIME, check_periodic, late_time, screen_periodic, with_lasting_tones
from es.periodic.responses import Responses
from es.seeking import checked, without_level
from solvers.parameters import Array, chunks, groups, size, take
from solvers.planning.dither import synthesise
from solvers.planning.method import Options
from solvers.planning.sources import DitherLike, find_dither
from solvers.plant.description import Plant
from solvers.plant.loading import load_plant
from solvers.runtime import progress
from solvers.runtime.hardware import across_threads, one_blas_thread
from solvers.status import InputError, Status, Verdicts

FIGURES = (
    "floquet",
    "decay_rate",
    "mean_Theta",
    "H_hat",
    "sup_vartheta",
    "sup_Theta",
    "sup_y",
    "sup_theta",
    "sup_thetahat",
    "sup_U",
)
MOST_ORBITS = 200_000
"""An orbit takes milliseconds, against microseconds for a run."""
KEPT_HARMONICS = 32

_CHUNK = 256
_UNSETTLED = "the multiplier does not settle as the time step shrinks; {}, or omega"
_DRIFTING = "the dither's slope has a mean, so Z drifts and there is no periodic orbit; use a better dither"


@dataclass
class Orbits:
    """Periodic orbits, with one entry per member. An unstable orbit is `ok`, and has `floquet` above 1.

    Attributes:
        figures: `FIGURES`. `floquet` is the largest modulus of a multiplier per dither period, and `decay_rate`
            is −ln(floquet) per second. The rest are suprema and means over the orbit, as `seek` gives them for
            the last period; θ̂ is Z over the model's DC gain.
        command: the first `KEPT_HARMONICS` Fourier coefficients of U, if `Options.keep` asked for them.
    """

    verdicts: Verdicts
    figures: dict[str, Array]
    command: Array | None = None


@one_blas_thread()
def orbits(
    plant: Plant | str,
    given: Mapping[str, ArrayLike] | None = None,
    *,
    dither: DitherLike = None,
    law: LawLike = "default",
    objective: MapLike = None,
    options: Options | None = None,
) -> Orbits:
    """The orbit at the optimum for each of the loops that `seek` runs with these arguments, less noise and limits."""
    plant = load_plant(plant)
    law = load_law(law)
    objective = load_objective(objective)
    if not plant.system.time_invariant:
        raise InputError(
            f"periodic orbits and Floquet multipliers need a linear plant on a fixed domain, which {plant.name} "
            "is not; judge it by the figures of a run of `espinn seek`"
        )
    check_periodic(law, objective)
    options = options or Options()
    dither = find_dither(dither, plant)
    values, verdicts = checked(plant, given, dither, law, objective)
    count = size(values)
    valid = np.flatnonzero(verdicts.ok)
    if count > MOST_ORBITS:
        raise InputError(f"{count:,} orbits are past the limit of {MOST_ORBITS:,}; use fewer, or `espinn sweep`")
    command = np.full((count, KEPT_HARMONICS), np.nan, complex) if options.keep else None
    found = Orbits(verdicts, {name: np.full(count, np.nan) for name in FIGURES}, command)
    if not len(valid):
        return found
    centred = without_level(take(values, valid), law).values
    wired = wire(plant, centred, law, share_of(dither, valid), Options(options.device, False, options.checkpoints))
    verdicts.absorb(wired.verdicts, valid)
    going = np.flatnonzero(usable(wired.verdicts))
    # A late sensor is written into the law as a delay, so members with and without one have different laws.
    is_late = {name: centred[name][going] > 0 for name in ("y_delay", "sensor_delay")}
    done = 0
    for group in groups(is_late, is_late):
        conditions = Conditions(**{name: bool(column[group[0]]) for name, column in is_late.items()})
        structure = structure_of(law, conditions)
        for chunk in chunks(len(group), _CHUNK):
            progress.report("orbits", done, len(going))
            members = going[group[chunk]]
            own = _analyse(structure, objective, wired.wiring[members], found, valid[members])
            verdicts.absorb(own, valid[members])
            done += len(members)
    progress.report("orbits", len(going), len(going))
    return found


@np.errstate(all="ignore")
def _analyse(law: Structure, objective: Objective, wiring: Wiring, found: Orbits, places: Array) -> Verdicts:
    """Enter the figures of wired members at their `places` in `found`."""
    values = wiring.values
    constants = wiring.constants(law, sense=objective.sense(values), missing=np.full(len(places), np.nan))
    constants |= {LATE_TIME.name: late_time(values), **objective.optimum(values, values["Theta_0"])}
    verdicts = Verdicts.passing(len(places))
    screen_periodic(law, wiring, constants, verdicts)
    wiring = with_lasting_tones(wiring)
    responses = Responses(wiring)
    verdicts.refuse(np.isnan(constants["Theta_star"]), "the objective has no extremum of this kind; change maximise")
    verdicts.fail(np.abs(wiring.ramp_rate) > 1e-7 * values["a"] * values["omega"], Status.INVALID, _DRIFTING)
    for members, signals in resolve(law, objective, constants, responses, verdicts):
        exponent = _exponents(law, signals, responses, members)
        signals["U"] = cascade(law).speed(signals)
        to_input = responses.input(members, harmonic_count(signals["Z"]))
        figures = _figures(law, signals, exponent, to_input, wiring[members])
        for name, column in figures.items():
            found.figures[name][places[members]] = column
        if found.command is not None:
            found.command[places[members]] = padded(spectrum(signals["U"]), KEPT_HARMONICS)
    verdicts.fail(np.isnan(found.figures["floquet"][places]), Status.INACCURATE, _UNSETTLED.format(law.slowing))
    return verdicts


def _exponents(law: Structure, signals: Signals, responses: Responses, members: Array) -> Array:
    """ln |μ| of each member's largest multiplier; NaN where it is not accurate."""
    steady = cascade(law)
    jacobian = steady.jacobian(signals)
    harmonics = spectrum(jacobian.entries)
    periods = 2 * np.pi / signals["omega"][:, 0]
    response_time = 10 / np.abs(evaluate(law.corner, signals)[:, 0])
    lags = np.reshape([evaluate(lag, signals) for lag in steady.lags.values()], (-1, len(periods))).T
    exponent = np.empty(len(periods))

    @np.errstate(all="ignore")
    def work(start: int, stop: int) -> None:
        for i in range(start, stop):
            linearised = Linearised(
                states=steady.states,
                means=len(steady.means),
                rows=jacobian.rows,
                columns=jacobian.columns,
                harmonics=harmonics[i],
                period=periods[i],
                response_time=response_time[i],
                lags=lags[i],
            )
            exponent[i] = largest_exponent(linearised, responses.on_grids(members[i]))

    across_threads(work, len(periods), grain=8)
    return exponent


def _figures(law: Structure, signals: Signals, exponent: Array, to_input: Array, wiring: Wiring) -> dict[str, Array]:
    """`FIGURES` of orbits. `to_input` is θ/Z at each harmonic, of shape (members, harmonics)."""
    known = {name: signal[:, 0] for name, signal in signals.items() if signal.ndim == 2}
    response = wiring.response
    model_gain = wiring.model_gain[:, None]
    count = max(harmonic_count(signals["Z"]), wiring.applied.shape[1])

    def finely_sampled(harmonics: Array) -> Array:
        """One period with both its ends, as `supremum` takes it."""
        samples = synthesise(padded(harmonics, count), 16 * count)
        return np.hstack([samples, samples[:, :1]])

    Z, U, Theta, y = (finely_sampled(spectrum(signals[name])) for name in ("Z", "U", "Theta", "y"))
    theta = finely_sampled(spectrum(signals["Z"]) * to_input) + finely_sampled(wiring.applied)
    target = known["Theta_star"]
    return {
        "floquet": np.exp(exponent),
        "decay_rate": -exponent * known["omega"] / (2 * np.pi),
        "mean_Theta": signals["Theta"].mean(axis=1),
        "H_hat": cascade(law).hessian(signals).mean(axis=1),
        "sup_vartheta": supremum(Theta, target, known["a"]),
        "sup_Theta": supremum(Theta, target),
        "sup_y": supremum(y, known["y_star"]),
        "sup_theta": supremum(theta, response.steady_input(target)),
        "sup_thetahat": supremum(Z / model_gain, target / response.gain),
        "sup_U": supremum(U / model_gain, np.zeros(len(target))),
    }
