"""The settings of a closed loop, and what follows from them alone."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from es.law import Law, load_law
from es.objective import MapLike, load_objective
from solvers.linear.response import Route, route_of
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
from solvers.tuning import USUAL_START

NOISE_HOLDS = 64
"""The sensor noise takes this many independent values in a dither period."""

MOTION = 5.0
"""In amplitudes a, the motion of Θ against which errors are measured."""

_FRACTION = Domain("above -1", lambda v: v > -1)
_EVEN = Domain("an even number from 2 to 48", lambda v: (v >= 2) & (v <= 48) & (v % 2 == 0), whole=True)

_GAINS = (
    Parameter("K", np.nan, "adaptation gain", POSITIVE),
    Parameter("c", np.nan, "corner of the command's low-pass", POSITIVE),
)
_RATE_LIMIT = Parameter("rate_limit", 0.5, "largest command, as a fraction of a*omega", POSITIVE)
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


def parameters(plant: Plant | str, law: str | Law = "default", objective: MapLike = None) -> tuple[Parameter, ...]:
    """All that can be set in a loop of this plant, law and map, apart from the settings of a dither's method."""
    return _parameters(load_plant(plant), load_law(law), load_objective(objective).parameters)


@lru_cache(maxsize=256)
def _parameters(plant: Plant, law: Law, of_the_map: tuple[Parameter, ...]) -> tuple[Parameter, ...]:
    system = plant.system
    washout = Parameter("omega_h", lambda v: law.washout_corner * v["omega"], "corner of the washout", POSITIVE)
    lowpass = Parameter(
        "omega_l", lambda v: law.lowpass_corner * v["omega"], "corner of the Hessian's low-pass", POSITIVE
    )
    of_the_law = (
        *((washout,) if law.washout else ()),
        *((lowpass,) if law.lowpass else ()),
        *((_RATE_LIMIT,) if law.clip else ()),
        *((_TAU,) if law.predictor and law.offset else ()),
    )
    has_modes = system.time_invariant and route_of(system) is Route.MODES
    return (
        *plant.parameters,
        OMEGA,
        AMPLITUDE,
        *in_scope("law", _GAINS),
        *of_the_map,
        *_RUN,
        *in_scope("law", of_the_law),
        _GAIN_ERROR,
        *((_LENGTH_ERROR,) if plant.length_key else ()),
        *_DITHER_ERRORS,
        *(_INNER_LOOP if takes_inner_loop(system) else ()),
        *((_MODES,) if has_modes else ()),
        *((_STEPS,) if system.time_invariant else ()),
        _LOOP_TOLERANCE,
        _PRIMED,
    )


def period_count(values: Values) -> Array:
    """The number of dither periods that each member runs, as floats."""
    return np.maximum(np.ceil(values["horizon"] * values["omega"] / (2 * np.pi) * (1 - 1e-12)), 1.0)


def allowed_errors(values: Values, travelled: Array) -> tuple[Array, Array]:
    """The errors that count as ok in a loop that has `travelled` so far: of Θ in the last period, and of any mean.

    The figures are read from the last period. Only the settling time depends on the way there.
    """
    last = values["loop_tolerance"] * np.maximum(MOTION * values["a"], travelled)
    return last, np.maximum(10 * last, values["band"] / 100)


def model_values(plant: Plant, values: Values) -> dict[str, Array]:
    """The plant as the controller believes it to be. The dither, the DC gain and the lag come from this."""
    if plant.length_key is None or not values["D_error"].any():
        return dict(values)
    return {**values, plant.length_key: values[plant.length_key] * (1 + values["D_error"])}


def distorted(harmonics: Array, values: Values) -> Array:
    """Fourier coefficients, members first and harmonics last, with `amplitude_error` and `phase_error` put on."""
    if not (values["amplitude_error"].any() or values["phase_error"].any()):
        return harmonics
    k = np.arange(harmonics.shape[-1])
    factor = (1 + np.outer(values["amplitude_error"], k > 0)) * np.exp(1j * np.outer(values["phase_error"], k))
    return harmonics * np.expand_dims(factor, tuple(range(1, harmonics.ndim - 1)))


def unit_noise(seed: float, periods: int) -> Array:
    """A member's noise before scaling: `NOISE_HOLDS` values a period. A longer run starts with the same values."""
    return np.random.default_rng(int(seed)).standard_normal(periods * NOISE_HOLDS)
