"""Diffrax runs the same loops as we do, so that the race between us is of one quantity."""

import numpy as np
import pytest

import es
from solvers import Options

pytest.importorskip("diffrax")
from bench.peers.diffrax_steps import stepped_loops


def test_diffrax_follows_the_default_law_behind_a_delay():
    omega = np.array([6.0, 11.0])
    given = {"omega": omega, "K": 0.1, "Theta_0": [1.6, 2.3], "horizon": 20 * 2 * np.pi / omega}
    ours = es.seek("transport", given | {"steps_per_period": 256}, options=Options(keep=True))
    values = {**ours.values, "tau": ours.figures["tau"]}
    theirs = stepped_loops(values, "default", None, modes=0, stride=8, periods=20, samples=4, chunk=2)
    assert np.ptp(theirs[:, ::4], axis=1).min() > 0.2
    assert theirs == pytest.approx(ours.trajectory.Theta[:, ::64], abs=1e-6)
