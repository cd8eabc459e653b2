"""The settings of a closed loop, and what follows from them alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from es.laws import Law, load_law
from es.laws.algebra import evaluate
from es.laws.equations import Setting, condition, curvature, largest_tau, tau
from es.laws.law import LawLike
from es.laws.structure import structure_of
from es.loops import FIGURES
from es.objective import MapLike, load_objective
from solvers.linear.response import route_of
from solvers.linear.routes import Route
from solvers.linear.survey import takes_inner_loop
from solvers.parameters import (
    AMPLITUDE,
    NON_NEGATIVE,
    OMEGA,
    POSITIVE,
    SEED,
    SWITCH,
    Array,
    Domain,
    Parameter,
    Values,
    between,
    in_scope,
    whole,
)
from solvers.plant.description import Plant
from solvers.plant.loading import load_plant
from solvers.settings import PAPER_SETTINGS
from solvers.several.settings import indexed
from solvers.status import InputError
from solvers.system.normal_form import System
from solvers.tuning import USUAL_START

NOISE_HOLDS = 64
"""The sensor noise takes this many independent values in a dither period."""

NOISES = ("noise", "sensor_noise")

MOTION = 5.0
"""In amplitudes a, the motion of Θ against which errors are measured."""

_FRACTION = Domain("above -1", lambda v: v > -1)
_EVEN = Domain("an even number from 2 to 48", lambda v: (v >= 2) & (v <= 48) & (v % 2 == 0), whole=True)

_TAU = Parameter("tau", np.nan, "the model's mean lag", NON_NEGATIVE)
_RUN = (
    Parameter("Theta_0", USUAL_START, "where the search starts"),
    Parameter("horizon", np.nan, "length of the run, rounded up to whole periods", POSITIVE),
    Parameter("band", lambda v: v["a"] / 2, "distance from the optimum that counts as settled", POSITIVE),
    Parameter("input_offset", 0.0, "constant added to the plant's input"),
    Parameter("noise", 0.0, "standard deviation of the noise on y", NON_NEGATIVE),
    SEED,
)
_GAIN_ERROR = Parameter("gain_error", 0.0, "relative error of the model's DC gain", _FRACTION)
_LENGTH_ERROR = Parameter("D_error", 0.0, "relative error of the model's length", _FRACTION)
_DITHER_ERRORS = (
    Parameter("amplitude_error", 0.0, "relative error put on the dither's amplitude"),
    Parameter("phase_error", 0.0, "error put on the dither's phase, in rad"),
)
_INNER_LOOP = (
    Parameter("stabilise", 0, "add the inner loop theta = v - feedback*Theta", SWITCH),
    Parameter("feedback", np.nan, "gain of the inner loop"),
)
_MODES = Parameter("plant_modes", np.nan, "modes to which the plant is reduced", _EVEN)
_STEPS = Parameter("steps_per_period", np.nan, "time steps in a dither period", whole(8, 2**17))
_LOOP_TOLERANCE = Parameter(
    "loop_tolerance",
    1e-6,
    "largest change of Theta between two resolutions that counts as ok, relative to its motion",
    between(1e-10, 1e-2),
)
_PRIMED = Parameter("primed", np.nan, "1 starts the plant on its periodic motion, and 0 at rest", SWITCH)


_DRIFT = Parameter("drift", 0.0, "speed of the map's optimum along Theta, per second")
_LIMITS = (
    Parameter("theta_min", np.nan, "lowest input that the plant may receive; none if left open"),
    Parameter("theta_max", np.nan, "highest input that the plant may receive; none if left open"),
)
_SAMPLES = Parameter(
    "samples_per_period",
    0,
    "samples that a digital controller takes in a dither period; 0 for a continuous one",
    Domain(
        "0, or a whole number from 8 to 1024", lambda v: ((v == 0) | (v >= 8)) & (v <= 1024) & (v % 1 == 0), whole=True
    ),
)
_SENSORS = (
    Parameter("sensor_delay", 0.0, "time by which the law reads Theta late", NON_NEGATIVE),
    Parameter("sensor_noise", 0.0, "standard deviation of the noise on the law's reading of Theta", NON_NEGATIVE),
    Parameter("y_delay", 0.0, "time by which the law reads y late", NON_NEGATIVE),
)
_VARYING_DELAY = (
    Parameter("delay_swing", 0.0, "amplitude by which the delay varies, as the dither's plan knows"),
    Parameter("delay_frequency", 1.0, "frequency at which the delay varies, in rad/s", POSITIVE),
)

_OF_THE_MODEL = (_TAU, _GAIN_ERROR, _LENGTH_ERROR, *_DITHER_ERRORS, *_INNER_LOOP)
COMMON = {p.key: p for p in (*_RUN, *_OF_THE_MODEL, _LOOP_TOLERANCE, _DRIFT, *_LIMITS, _SAMPLES, *_SENSORS)}
"""The settings that loops with several inputs have too."""


def parameters(plant: Plant | str, law: LawLike = "default", objective: MapLike = None) -> tuple[Parameter, ...]:
    """All that can be set in a loop of this plant, law and map, apart from the settings of a dither's method."""
    plant = load_plant(plant)
    law = load_law(law)
    objective = load_objective(objective)
    if plant.input_count > 1:
        from es.several import settings as several

        return several.parameters(plant, law, objective)
    return _parameters(plant, law, objective.parameters)


@lru_cache(maxsize=256)
def _parameters(plant: Plant, law: Law, of_the_map: tuple[Parameter, ...]) -> tuple[Parameter, ...]:
    system = plant.system
    equations = structure_of(law).equations
    automatic = [law_parameter(setting) for setting in equations.settings if is_chosen(setting)]
    others = [law_parameter(setting) for setting in equations.settings if not is_chosen(setting)]
    reads_lag = tau in law.equations().constants
    has_modes = system.time_invariant and route_of(system) is Route.MODES
    listed = (
        *plant.parameters,
        OMEGA,
        AMPLITUDE,
        *automatic,
        *of_the_map,
        *_RUN,
        *others,
        *in_scope("law", (_TAU,) if reads_lag else ()),
        _GAIN_ERROR,
        *((_LENGTH_ERROR,) if plant.length_key else ()),
        *_DITHER_ERRORS,
        *(_INNER_LOOP if takes_inner_loop(system) else ()),
        *((_MODES,) if has_modes else ()),
        *((_STEPS,) if system.time_invariant else ()),
        _LOOP_TOLERANCE,
        _PRIMED,
        *_real_conditions(system),
    )
    _check_names(law, listed)
    return listed


def _real_conditions(system: System) -> tuple[Parameter, ...]:
    """Limits and a hold are for one real input that sets the output's level."""
    is_real = len(system.inputs) == 1
    return (
        _DRIFT,
        *(_LIMITS if is_real and not system.front else ()),
        *((_SAMPLES,) if is_real else ()),
        *_SENSORS,
        *(_VARYING_DELAY if system.time_invariant and route_of(system) is Route.DELAY else ()),
    )


def is_chosen(setting: Setting) -> bool:
    """Whether a law's setting is left open until the plant and the map have been surveyed."""
    return setting.automatic or bool(setting.default.has(tau, largest_tau, curvature, condition))


def law_parameter(setting: Setting) -> Parameter:
    """A `param` of a law. A number that the law states stands, whatever the paper's setting of that name."""
    default: float | Callable[[Values], Array]
    if is_chosen(setting):
        default = np.nan
    elif setting.default.is_number:
        default = float(setting.default)
    else:
        default = partial(_default, setting)
    firm = not setting.automatic and not {setting.name, f"law.{setting.name}"}.isdisjoint(PAPER_SETTINGS)
    return Parameter(
        setting.name, default, setting.meaning or "a setting of the law", setting.domain, scope="law", firm=firm
    )


def _default(setting: Setting, values: Values) -> Array:
    earlier = {s.name: values[s.name.removeprefix("law.")] for s in setting.default.free_symbols}
    return evaluate(setting.default, {"omega": values["omega"], **earlier})


def _check_names(law: Law, listed: Sequence[Parameter]) -> None:
    """Refuse a law that names a setting like one of the loop's or the map's, or like a figure."""
    taken = {parameter.key for parameter in listed if parameter.scope != "law"} | {*FIGURES, "r"}
    for setting in law.equations().settings:
        if setting.name in taken:
            place = law.statements[setting.name].place
            raise InputError(f"{place}, {place.line!r}: the loop has a {setting.name} already; choose another name")


def period_count(values: Values) -> Array:
    """The number of dither periods that each member runs, as floats."""
    periods = values["horizon"] * values["omega"] / (2 * np.pi)
    # A horizon of whole periods must not gain one by round-off.
    return np.maximum(np.ceil(periods * (1 - 1e-12)), 1.0)


def allowed_errors(values: Values, travelled: Array) -> tuple[Array, Array]:
    """The errors that count as ok in a loop that has `travelled` so far: of Θ in the last period, and of any mean.

    The figures are read from the last period. Only the settling time depends on the way there.
    """
    last = values["loop_tolerance"] * np.maximum(MOTION * values["a"], travelled)
    return last, np.maximum(10 * last, values["band"] / 100)


def model_values(plant: Plant, values: Values) -> dict[str, Array]:
    """The plant as the controller believes it to be. The dither, the DC gain and the lag come from this."""
    errors = {plant.length_key: "D_error"} if plant.length_key else {}
    errors |= {indexed(p.length_key, i): indexed("D_error", i) for i, p in enumerate(plant.channels) if p.length_key}
    wrong = {key: values[key] * (1 + values[error]) for key, error in errors.items() if values[error].any()}
    return {**values, **wrong}


def distorted(harmonics: Array, values: Values) -> Array:
    """Fourier coefficients, members first and harmonics last, with `amplitude_error` and `phase_error` put on."""
    if not (values["amplitude_error"].any() or values["phase_error"].any()):
        return harmonics
    k = np.arange(harmonics.shape[-1])
    factor = (1 + np.outer(values["amplitude_error"], k > 0)) * np.exp(1j * np.outer(values["phase_error"], k))
    return harmonics * np.expand_dims(factor, tuple(range(1, harmonics.ndim - 1)))


def unit_noise(seed: float, periods: int, stream: int = 0) -> Array:
    """One of a member's `DRAWS`: `NOISE_HOLDS` values a period. A longer run starts with the same values."""
    generator = np.random.default_rng([int(seed), stream] if stream else int(seed))
    return generator.standard_normal(periods * NOISE_HOLDS)


def is_noisy(values: Values) -> Array:
    """Whether a sensor of each member has noise."""
    return np.asarray((values["noise"] > 0) | (values["sensor_noise"] > 0))
