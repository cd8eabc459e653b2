"""The harness of the peer PINN libraries scores as we score ourselves, and skips what is absent."""

import json
from dataclasses import replace

import numpy as np
import pytest

import solvers
from bench.peers.training import harness, runs


def test_peers_are_scored_against_our_ground_truth(capsys):
    truth = solvers.plan("diffusion").dither
    wrong = replace(truth, harmonics=truth.harmonics * (1 + 1e-4j))
    trace = harness.Trace(runs.NATURAL_GRADIENT, 0, "cpu", 0.0)
    trace.record(wrong(harness.PROBE))
    error = json.loads(capsys.readouterr().out.removeprefix(harness.ROW))["error"]
    assert error == pytest.approx(wrong.distance(truth, np.array([0.2]))[0][0], rel=1e-3)
    assert trace.going()
    trace.record(truth(harness.PROBE))
    assert not trace.going()


def test_an_absent_peer_is_skipped_with_its_reason(monkeypatch):
    monkeypatch.setitem(runs._NEEDS, "jinns", ("no-such-library",))
    row = runs.run_peer(runs.NATURAL_GRADIENT).iloc[0]
    assert row["status"] == "skipped" and "no-such-library is not installed" in row["reason"]
