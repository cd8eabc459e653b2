"""The GPU's program for nonlinear loops against the Numba engine. Without a GPU, XLA runs it on the CPU."""

from dataclasses import replace

import numpy as np
import pytest

import es
from es.batched import refining, xla
from es.batched.choice import FEWEST
from es.batched.simulation import simulate
from es.devices import Offload
from es.settings import period_count
from solvers import Options
from solvers.runtime.accelerator import devices
from tests.es.batched.test_batched_loops import OWN, PENDULUMS, ROUNDABOUT, scattered
from tests.gpu.rows import assert_same_rows


class FirstRunError(Exception):
    """Raised in place of a batch's first run, with what that was given."""


def test_rows_agree_with_those_of_numba(gpu_or_stand_in, monkeypatch):
    monkeypatch.setitem(xla._UNROLLS_STAGES, "cpu", True)
    given = scattered(horizon=(25, 30))
    by_numba = es.seek("burgers", given, options=Options("cpu"))
    by_xla = es.seek("burgers", given, options=Options("gpu"))

    assert (by_numba.device, by_xla.device) == ("cpu", "gpu")
    assert by_xla.verdicts.ok.all()
    assert_same_rows(by_xla, by_numba)


@pytest.mark.parametrize(
    ("plant", "given"),
    [
        (OWN, scattered(omega=9, Theta_star=1)),
        (ROUNDABOUT, scattered(omega=9, Theta_star=1)),
        (PENDULUMS, scattered(omega=(3, 4), K=0.1, Theta_star=1)),
        ("stefan-free", scattered(primed=np.arange(FEWEST) % 2)),
        ("ginzburg-landau", scattered(omega=9, Theta_star=1)),
        ("burgers", scattered(noise=(0.005, 0.02), sensor_noise=0.002, seed=np.arange(FEWEST) % 5)),
    ],
    ids=["flux and state", "integrals", "velocities", "free front", "turning modes", "noise"],
)
@pytest.mark.usefixtures("unoptimised")
def test_a_run_agrees_with_that_of_numba(plant, given, monkeypatch):
    def stop(*arguments):
        raise FirstRunError(*arguments)

    monkeypatch.setattr(refining, "simulate", stop)
    with pytest.raises(FirstRunError) as first:
        es.seek(plant, given)
    group, span, level = first.value.args
    offload = Offload(devices()[0], fewest=1)

    by_numba = simulate(group, span, level)
    by_xla = simulate(replace(group, offload=offload), span, level)

    assert offload.is_used
    assert np.isfinite(by_numba.last).all()
    for name in ("last", "extremes"):
        np.testing.assert_allclose(getattr(by_xla, name), getattr(by_numba, name), rtol=0, atol=1e-10, err_msg=name)
    # Past its own horizon a member has no means.
    shortest = int(period_count(group.values).min())
    np.testing.assert_allclose(by_xla.means[:, :shortest], by_numba.means[:, :shortest], rtol=0, atol=1e-10)
