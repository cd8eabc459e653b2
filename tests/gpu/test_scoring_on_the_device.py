"""The judge reduces a GPU's results where they are. Its rows must be those of the CPU."""

import numpy as np
import pytest

import es
from es.judging.course import course_of
from es.metrics import supremum
from es.resident import Resident
from solvers import Options
from solvers.runtime import accelerator
from tests.gpu.rows import assert_same_rows


def resident(table):
    return Resident.whole(accelerator.jax.device_put(table))


@pytest.mark.parametrize("place", [np.asarray, resident])
def test_a_course_is_that_of_each_members_own_periods(place):
    random = np.random.default_rng(1)
    periods = random.integers(1, 300, 19)
    means = random.normal(size=(19, 300)) * 0.98 ** np.arange(300)
    zeros = np.zeros(19)
    course = course_of(place(means), periods.astype(float), zeros, zeros + 0.1, zeros + np.inf)
    for member, count in enumerate(periods):
        own = means[member, :count]
        strides = np.abs(np.diff(own))
        outside = np.flatnonzero(np.abs(own) > 0.1)
        expected = {
            "final": own[-1],
            "span": np.ptp(own),
            "late_span": np.ptp(own[(count - 1) // 2 :]),
            "third_span": np.ptp(own[(count - 1) // 2 : (count - 1) * 3 // 4 + 1]),
            "last_span": np.ptp(own[(count - 1) * 7 // 8 :]),
            "path": strides.sum(),
            "stride": strides.max(initial=0),
            "settled": outside.max(initial=-1) + 1,
            "escaped": 0,
        }
        assert {name: getattr(course, name)[member] for name in expected} == pytest.approx(expected)


def test_a_supremum_on_the_device_is_found_between_the_samples():
    shifts = np.linspace(0, 1, 5)[:, None]
    samples = 2 * np.cos(np.linspace(0, 2 * np.pi, 33) - 0.4 - shifts)
    samples[-1, 3] = np.nan
    found = supremum(resident(samples)[np.array([4, 0, 2])], np.zeros(3))
    np.testing.assert_allclose(found, [np.nan, 2, 2], rtol=1e-8)


@pytest.mark.parametrize(
    ("given", "is_fetched"),
    [
        ({"K": np.linspace(0.02, 0.05, 16)}, False),
        ({"K": np.linspace(0.02, 0.05, 16), "noise": 1e-3, "theta_max": np.linspace(1.9, 9, 16)}, False),
        ({"K": np.linspace(0.02, 0.05, 16), "drift": 1e-3}, True),
    ],
    ids=["plain", "noisy and limited", "drifting"],
)
def test_loops_have_the_rows_of_the_cpu_and_only_a_moving_optimum_fetches_tables(
    given, is_fetched, gpu_or_stand_in, monkeypatch
):
    fetched, fetch = [], Resident.__array__
    monkeypatch.setattr(Resident, "__array__", lambda table, *_, **__: fetched.append(table) or fetch(table))
    given = {"horizon": 40, "Theta_0": 1.8, "loop_tolerance": 1e-3, **given}
    by_numba = es.seek("diffusion", given, law="washout", options=Options("cpu"))
    by_xla = es.seek("diffusion", given, law="washout", options=Options("gpu"))

    assert by_numba.verdicts.ok.any()
    assert by_xla.device == "gpu"
    assert bool(fetched) == is_fetched
    assert_same_rows(by_xla, by_numba)
