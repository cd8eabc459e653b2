"""CERN's `cernml-extremum-seeking` in a loop with one of our linear plants.

Its law is θ′ = αω cos(ωt + k·cost), sampled. It knows nothing of a plant, so it is handed what our laws take from
the model: the input amplitude α that swings the output by a, and the sign that the plant's phase asks for.
"""

from __future__ import annotations

import numpy as np
from cernml.extremum_seeking import ExtremumSeeker, Step

import solvers
from es.judging.course import SETTLED_BY
from solvers import Array, Plant, Values
from solvers.linear.survey import survey
from solvers.parameters import size, take

SAMPLES = 14
"""In a period. The package counts them at 1.75 times the frequency that it gives a single input."""

_LOST = 25
"""In amplitudes a, how much farther than its start a loop may stray before it is given up."""

_RESPONSE_LENGTHS = 16
"""In mean lags, the time after which a step response counts as complete."""


def settling_times(plant: Plant, given: Values, rate: Array) -> Array:
    """Of loops from rest with the settings of `es.seek`, which close in at `rate` where |H| = 1. NaN if one fails.

    A loop must settle and swing as one of ours must. It is spared the trial of attraction.
    """
    omega = given["omega"]
    a = given["a"]
    length = given["D"]
    model = survey(plant, plant.values({"D": length * (1 + given["D_error"])}))[1]
    passed = model.transfer(omega)[:, 0]
    gain = model.gain * (1 + given["gain_error"])
    amplitude = a / np.abs(passed)
    # Averaging gives Θ′ = g₀αω·k·(a/2)·cos(arg P)·Q′(Θ), and the package descends for k > 0.
    phase_gain = -2 * rate / (gain * amplitude * omega * a) * np.sign(passed.real)

    times = np.linspace(0, _RESPONSE_LENGTHS * model.lag.max(), 4097)
    lengths, kinds = np.unique(length, return_inverse=True)
    steps = solvers.solve(plant, {"D": lengths, "tolerance": 1e-4}, input=1.0, initial="rest", times=times).Theta
    found = np.empty(size(given))
    for i in range(len(found)):
        member = {name: float(column[0]) for name, column in take(given, [i]).items()}
        seeker = ExtremumSeeker(gain=phase_gain[i], oscillation_size=amplitude[i], oscillation_sampling=8)
        interval = seeker.get_time_step() / omega[i]
        # The output at the end of each later interval, after a unit input that is held for one.
        pulse = np.diff(np.interp(np.arange(0, times[-1] + interval, interval), times, steps[kinds[i]]))
        found[i] = _settling_time(member, _outputs(seeker, member, pulse, member["Theta_0"] / gain[i]))
    return found


def _outputs(seeker: ExtremumSeeker, member: dict[str, float], pulse: Array, first_input: float) -> Array:
    """Θ − Θ* at each sample, in the shape (periods, `SAMPLES`); infinite once the loop is lost."""
    periods = int(np.ceil(member["horizon"] * member["omega"] / (2 * np.pi)))
    errors = np.full(periods * SAMPLES, np.inf)
    optimum = member["Theta_star"]
    memory = len(pulse)
    bound = abs(member["Theta_0"] - optimum) + _LOST * member["a"]
    inputs = np.full(memory + len(errors), member["Theta_0"] / pulse.sum())
    weights = pulse[::-1].copy()
    step = Step(np.array([first_input]))
    for n in range(len(errors)):
        errors[n] = error = inputs[n : n + memory] @ weights - optimum
        if abs(error) > bound:
            break
        step = seeker.calc_next_step(step, cost=member["y_star"] + member["H"] * error**2 / 2)
        inputs[n + memory] = step.params[0] + member["input_offset"]
    return errors.reshape(periods, SAMPLES)


def _settling_time(member: dict[str, float], errors: Array) -> float:
    outside = np.flatnonzero(~(np.abs(errors.mean(axis=1)) <= member["a"] / 2))
    periods = outside[-1] + 1 if len(outside) else 0
    has_settled = periods <= SETTLED_BY * len(errors) and np.abs(errors[-1]).max() <= 2.5 * member["a"]
    return periods * 2 * np.pi / member["omega"] if has_settled else np.nan
