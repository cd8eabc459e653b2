"""A feature that a grid could step over gives the right result, or one that is not ok."""

import numpy as np
import pytest
from scipy.special import erf

import bench
import solvers
from solvers import Plant

ENDS = {"left": "u_x = 0", "right": "u = theta"}
GAUSSIAN = "exp(-((x - m)/w)**2)/(w*sqrt(pi))"
DITHER = {"omega": 10, "a": 0.2}


def thin_sink(m):
    """S(0) as w → 0, where the sink is a jump of u_x by u. It is 0.875 at m = 0.5, and 0.728 without the sink."""
    k = np.sqrt(10j)
    return 0.2 * (np.cosh(k) + np.cosh(k * m) * np.sinh(k * (1 - m)) / k).imag


def with_sink(shape, w):
    return Plant(f"u_t = u_xx - {shape}*u", **ENDS, parameters={"m": 0.5, "w": w})


@pytest.mark.parametrize("method", ["numerical", "marching"])
def test_a_gaussian_that_is_narrow_by_default_is_resolved(method):
    rows = bench.dither(with_sink(GAUSSIAN, 1e-5), method=method, at=[0], m=[0.5, 0.31], w=[1e-5, 1e-6], **DITHER).rows
    assert set(rows["status"]) == {"ok"}
    assert [S for (S,) in rows["S"]] == pytest.approx(thin_sink(rows["m"].to_numpy()), abs=1e-5)


@pytest.mark.parametrize("shape", [GAUSSIAN, "1/(2*w*cosh((x - m)/w)**2)", "max(1 - abs(x - m)/w, 0)/w"])
def test_any_other_narrow_sink_is_noticed(shape):
    plant, narrow = with_sink(shape, 0.1), {"m": 0.4137, "w": 1e-7, **DITHER}
    for found in (solvers.plan(plant, narrow), solvers.solve(plant, narrow, input=1)):
        assert found.verdicts.status[0] == "inaccurate" and "of the domain wide" in found.verdicts.reason[0]


def test_the_remedy_for_a_narrow_sink_helps():
    plant = with_sink("where(abs(x - m) < 8*w, 1/(2*w*cosh((x - m)/w)**2), 0)", 1e-7)
    found = solvers.plan(plant, DITHER)
    assert found.verdicts.ok[0] and found.dither(np.zeros(1))[0, 0] == pytest.approx(thin_sink(0.5), abs=1e-6)


BELL, BOX = "exp(-((t - t0)/s)**2)/(s*sqrt(pi))", "where(abs(t - t0) < s, 0.5/s, 0)"


@pytest.mark.parametrize(("pulse", "method"), [(BELL, "mol"), (BELL, "fd"), (BOX, "mol")])
def test_a_short_pulse_in_the_equation_is_not_stepped_over(pulse, method):
    """The rod is insulated, so it keeps the heat of the pulse."""
    plant = Plant(f"u_t = u_xx + {pulse}", left="u_x = 0", right="u_x = theta", parameters={"t0": 0.5012, "s": 1e-6})
    found = solvers.solve(plant, {"horizon": 1, "tolerance": 1e-6, **DITHER}, input=0, method=method)
    assert found.verdicts.ok[0], found.verdicts.reason[0]
    assert found.Theta[0] == pytest.approx((1 + erf((found.t[0] - 0.5012) / 1e-6)) / 2, abs=1e-6)
