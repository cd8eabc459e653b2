"""Which loops go to a GPU."""

import numpy as np
import pytest

import es
from es import devices
from es.linear import xla
from es.linear.cpu import repays_a_gpu
from solvers import Options
from tests.gpu.rows import assert_same_rows


@pytest.mark.parametrize(
    ("threads", "members", "steps", "is_repaid"),
    [
        (2, 10**6, 6400, True),
        (2, 10**4, 6400, False),
        (2, 100, 10**9, False),
        (16, 10**6, 6400, False),
        (16, 10**8, 6400, True),
        (64, 10**8, 6400, False),
    ],
    ids=["long and wide", "over before compiling", "narrow", "many cores", "longer still", "cores outrun it"],
)
def test_a_batch_goes_to_a_gpu_only_if_it_ends_sooner(threads, members, steps, is_repaid, monkeypatch):
    monkeypatch.setattr(devices, "thread_count", lambda: threads)
    assert repays_a_gpu(np.broadcast_to(steps, members)) == is_repaid


def test_large_runs_of_a_batch_go_to_the_gpu_and_small_ones_to_numba(gpu_or_stand_in, monkeypatch):
    """One member has steps of its own. The others are too slow to show that they settle, so the judge tries them."""
    sizes, simulate = [], xla._simulate

    def counted(device, room, shape, job, *rest):
        sizes.append(len(job.periods))
        return simulate(device, room, shape, job, *rest)

    monkeypatch.setattr(xla, "_simulate", counted)
    given = {"K": np.linspace(0.001, 0.002, 33), "steps_per_period": [64] + 32 * [32], "Theta_0": 1.99, "horizon": 10}
    given["loop_tolerance"] = 0.01
    by_numba = es.seek("diffusion", given, law="washout", options=Options("cpu"))
    by_both = es.seek("diffusion", given, law="washout", options=Options("gpu"))

    assert (by_numba.device, by_both.device) == ("cpu", "gpu")
    assert sizes[:2] == [32, 64]
    assert min(sizes) > 2
    assert_same_rows(by_both, by_numba)


def test_a_batch_in_parts_has_the_rows_and_dithers_of_the_whole(gpu_or_stand_in, monkeypatch):
    """The second of three parts is refused whole, since its plants are unstable. The last has one such member."""
    monkeypatch.setattr(devices, "MOST_MEMBERS", 32)
    monkeypatch.setattr(xla, "MOST_MEMBERS", 32)
    omega = np.linspace(9, 10, 96)
    is_stable = (np.arange(96) < 32) | (np.arange(96) > 64)
    given = {"omega": omega, "lam": np.where(is_stable, 0.2, 30), "stabilise": 0, "Theta_0": 1.9, "horizon": 10}
    whole = es.seek("rad", given, law="washout", options=Options("cpu"))
    in_parts = es.seek("rad", given, law="washout", options=Options("gpu"))

    assert in_parts.device == "gpu"
    assert_same_rows(in_parts, whole)
    assert list(in_parts.dither_of >= 0) == list(is_stable)
    ours, theirs = (loops.plan.dither[loops.dither_of[is_stable]] for loops in (in_parts, whole))
    np.testing.assert_array_equal(ours.omega, omega[is_stable])
    np.testing.assert_allclose(ours.harmonics, theirs.harmonics, rtol=1e-13)
