"""The dither as a value and as a file."""

import mpmath
import numpy as np
import pytest

from solvers import Dither, InputError, export_dither, load_dither, plan, save_dither
from solvers.planning.dither import analyse, synthesise


def test_the_signal_is_as_right_late_as_early():
    dither = plan("diffusion", {"omega": 399.9}).dither
    times = [0.001, 1000.001, 123456.789]
    with mpmath.workdps(40):
        omega = mpmath.mpf(399.9)
        exact = [float(0.2 * (mpmath.cosh(mpmath.sqrt(1j * omega)) * mpmath.expj(omega * t)).imag) for t in times]
    assert dither(times)[0] == pytest.approx(exact, abs=1e-14 * dither.peak()[0])


def test_synthesis_analysis_and_evaluation_agree():
    random = np.random.default_rng(0)
    harmonics = random.normal(size=(3, 1, 9)) + 1j * random.normal(size=(3, 1, 9)) * (np.arange(9) > 0)
    omega = random.uniform(1, 20, 3)
    samples = synthesise(harmonics, 32)
    assert analyse(samples, 9) == pytest.approx(harmonics)
    assert Dither(omega, harmonics)(np.outer(2 * np.pi / omega, np.arange(32) / 32)) == pytest.approx(samples[:, 0])


def test_distance_takes_the_worse_of_signal_and_slope():
    true = Dither(np.ones(1), np.array([[[0, 2j]]]), np.array([[[0, 0.01]]]))
    off = Dither(np.ones(1), np.array([[[0, 2j, 0.1]]]), np.array([[[0, 0.04, 0]]]))
    assert np.ravel(off.distance(true, 0.2)) == pytest.approx([0.03 / 0.2, 0.1])


def test_a_complex_dither_is_measured_by_its_modulus():
    real = np.array([[[0, 3j]]])
    line, circle = (Dither(np.ones(1), real, imaginary=np.array([[[0, second]]])) for second in (4j, 3))
    assert (line.peak()[0], circle.peak()[0]) == pytest.approx((5, 3))
    assert np.ravel(circle.distance(line, 0.2)) == pytest.approx([1, 5], rel=1e-4)
    with pytest.raises(InputError, match="complex"):
        Dither(np.ones(1), real).distance(line, 0.2)


def test_a_schedule_is_never_extrapolated():
    with pytest.raises(InputError, match="leaves the dither's range"):
        plan("stefan-prescribed").dither(0.0, at=1.01)


@pytest.mark.parametrize("name", ["diffusion", "wave", "stefan-prescribed", "stefan-free"])
def test_files_hold_the_whole_dither(name, tmp_path):
    dither = plan(name, {"omega": [7, 9]}).dither
    save_dither(tmp_path / "d.npz", dither)
    for field, value in vars(load_dither(tmp_path / "d.npz")).items():
        np.testing.assert_equal(value, getattr(dither, field))
    export_dither(tmp_path / "d.csv", dither)
    table = np.genfromtxt(tmp_path / "d.csv", delimiter=",", names=True)
    second = table[table["member"] == 1]
    assert second["S"] == pytest.approx(dither[1](second["t"], second["s"] if dither.schedule else None)[0])
    assert ("S_x" in table.dtype.names) == (name == "wave")


def test_bad_files_are_named(tmp_path):
    path = tmp_path / "d.npz"
    with pytest.raises(InputError, match="cannot read"):
        load_dither(path)
    save_dither(path, plan("diffusion").dither)
    with np.load(path) as archive:
        arrays = dict(archive)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated"):
        load_dither(path)
    np.savez(path, **{**arrays, "format": 99})
    with pytest.raises(InputError, match="format 99"):
        load_dither(path)
    np.savez(path, x=1)
    with pytest.raises(InputError, match="holds no dither"):
        load_dither(path)
