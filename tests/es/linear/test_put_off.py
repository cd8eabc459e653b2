"""The few doubtful members of many chunks are checked together, which must not change what any of them gives."""

from dataclasses import replace

import numpy as np

import es
from es.linear.batch import run
from es.linear.cpu import numba_engine
from es.seeking import checked
from solvers import EXACT, Options, load_plant


def test_a_loop_gives_the_same_in_many_chunks_as_in_one():
    plant, law, objective = load_plant("diffusion"), es.LAWS["washout"], es.load_objective(None)
    K = np.tile(np.append(np.linspace(0.1, 0.15, 15), 0.25), 8)
    given = {"K": K, "omega": 10.0, "a": 0.1, "Theta_0": 1.9, "steps_per_period": 20}
    values = checked(plant, given, EXACT, law, objective)[0]
    engines = (replace(numba_engine(), most_members=most, threads=1) for most in (128, 16))
    whole, pieces = (run(plant, values, law, objective, EXACT, Options(), engine) for engine in engines)

    assert pieces.verdicts.status.tolist() == whole.verdicts.status.tolist()
    for name in ("mean_Theta", "loop_error", "transient_error"):
        np.testing.assert_allclose(pieces.figures[name], whole.figures[name], rtol=1e-6, atol=1e-14)
