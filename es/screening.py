"""Refuse the members whose settings do not go with each other or with the law, on any plant."""

from __future__ import annotations

import numpy as np

from es.laws.structure import Structure
from solvers.parameters import Array, Values
from solvers.planning.dither import Dither
from solvers.status import InputError, Verdicts


def screen_law(law: Structure, values: Values, verdicts: Verdicts) -> None:
    if not law.reads_start:
        verdicts.refuse(
            values["Theta_0"] != 0, "the law does not start from Theta_0; give its integrator a start: from Theta_0"
        )
    if "delay_swing" in values and values["delay_swing"].any():
        swing = values["delay_swing"]
        frequency = values["delay_frequency"]
        verdicts.refuse(
            np.abs(swing) * frequency >= 1,
            "the delay would grow faster than time passes; keep delay_swing*delay_frequency below 1",
        )
        verdicts.refuse(
            (swing != 0) & (values["samples_per_period"] > 0),
            "a sampled controller runs on a constant delay only; set delay_swing or samples_per_period to 0",
        )


def check_dither_count(dither: Dither, members: int) -> None:
    if len(dither) not in (1, members):
        raise InputError(f"{len(dither)} dithers do not fit {members} loops; give one, or one per loop")


def screen_match(key: str, planned: Array, asked: Array, verdicts: Verdicts) -> None:
    """Refuse the members whose given dither was `planned` for another value of a setting than they have."""
    verdicts.refuse(
        np.abs(planned - asked) > 1e-12 * asked,
        lambda i: f"the dither is for {key}={planned[i]:.12g}, not {asked[i]:.12g}; set {key} to match it",
    )


def is_limited(values: Values) -> Array:
    """Whether each member has a limit on its input."""
    if "theta_min" not in values:
        return np.zeros(len(values["omega"]), bool)
    return np.asarray(~(np.isnan(values["theta_min"]) & np.isnan(values["theta_max"])))


def screen_limits(values: Values, feedback: Array, verdicts: Verdicts) -> None:
    verdicts.refuse(
        is_limited(values) & (feedback != 0),
        "the inner loop moves theta past the law, so no limit on it can be kept; leave theta_min and theta_max open",
    )


def screen_delays(lags: list[Array], verdicts: Verdicts) -> None:
    for lag in lags:
        verdicts.refuse(~(lag >= 0), "a delay in the law is negative or not finite; change the settings that it reads")
