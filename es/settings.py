"""The settings of a closed loop, and what follows from them alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from es.field.settings import PARAMETERS as FIELD_PARAMETERS
from es.law import Law, load_law
from es.objective import Objective, load_objective
from solvers.linear.survey import has_poles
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
    whole,
)
from solvers.plant.description import Plant
from solvers.plant.loading import load_plant
from solvers.plant.parts import Part

MapLike = Objective | Callable[[float], float] | str | Path | None

NOISE_HOLDS = 64
"""The sensor noise takes this many independent values in a dither period."""

_OF_THE_LAW = ("K", "c", "omega_h", "omega_l", "rate_limit", "tau")
_FRACTION = Domain("above -1", lambda v: v > -1)
_STEPS = Parameter("steps_per_period", np.nan, "time steps in a dither period", whole(8, 2**17))
_EVEN = Domain("an even number from 2 to 20", lambda v: (v >= 2) & (v <= 20) & (v % 2 == 0), whole=True)


def is_time_invariant(plant: Plant) -> bool:
    """Whether the plant is linear on a fixed domain, so that it has a transfer function."""
    return plant.linear and not plant.system.moving


def parameters(plant: Plant | str, law: str | Law = "default", objective: MapLike = None) -> tuple[Parameter, ...]:
    """All that can be set in a loop of this plant, law and map, apart from the settings of a dither's method."""
    plant, law = load_plant(plant), load_law(law)
    inner_loop = plant.order == 2 and (type(plant.part) is Part or bool(plant.system.moving))
    stepping = (_STEPS,) if is_time_invariant(plant) else FIELD_PARAMETERS
    optional = (
        (
            law.washout,
            Parameter("omega_h", lambda v: law.washout_corner * v["omega"], "corner of the washout", POSITIVE),
        ),
        (
            law.lowpass,
            Parameter(
                "omega_l", lambda v: law.lowpass_corner * v["omega"], "corner of the Hessian's low-pass", POSITIVE
            ),
        ),
        (law.clip, Parameter("rate_limit", 0.5, "largest command, as a fraction of a*omega", POSITIVE)),
        (law.predictor and law.offset, Parameter("tau", np.nan, "the model's mean lag", NON_NEGATIVE)),
        (True, Parameter("gain_error", 0.0, "relative error of the model's DC gain", _FRACTION)),
        ("D" in plant.names, Parameter("D_error", 0.0, "relative error of the model's D", _FRACTION)),
        (True, Parameter("amplitude_error", 0.0, "relative error put on the dither's amplitude")),
        (True, Parameter("phase_error", 0.0, "error put on the dither's phase, in rad")),
        (inner_loop, Parameter("stabilise", 0, "add the inner loop theta = v - feedback*Theta", SWITCH)),
        (inner_loop, Parameter("feedback", np.nan, "gain of the inner loop")),
        (has_poles(plant), Parameter("plant_modes", np.nan, "modes to which the plant is reduced", _EVEN)),
    )
    listed = (
        *plant.parameters,
        OMEGA,
        AMPLITUDE,
        Parameter("K", 0.2, "adaptation gain", POSITIVE),
        Parameter("c", 10.0, "corner of the command's low-pass", POSITIVE),
        *load_objective(objective).parameters,
        Parameter("Theta_0", 0.0, "where the search starts"),
        Parameter("horizon", 120.0, "length of the run in seconds, rounded up to whole periods", POSITIVE),
        Parameter("band", 0.1, "distance from the optimum that counts as settled", POSITIVE),
        Parameter("input_offset", 0.0, "constant added to the plant's input"),
        Parameter("noise", 0.0, "standard deviation of the noise on y", NON_NEGATIVE),
        SEED,
        *(parameter for applies, parameter in optional if applies),
        *stepping,
    )
    return tuple(replace(p, scope="law") if p.scope == "loop" and p.name in _OF_THE_LAW else p for p in listed)


def period_count(values: Values) -> Array:
    """The number of dither periods that each member runs, as floats."""
    return np.maximum(np.ceil(values["horizon"] * values["omega"] / (2 * np.pi) * (1 - 1e-12)), 1.0)


def model_values(values: Values) -> dict[str, Array]:
    """The plant as the controller believes it to be. The dither, the DC gain and the lag come from this."""
    wrong = "D_error" in values and values["D_error"].any()
    return {**values, "plant.D": values["plant.D"] * (1 + values["D_error"])} if wrong else dict(values)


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
