"""Signal files as spreadsheets save them, and the fit of functions."""

import math

import numpy as np
import pytest

from solvers import InputError
from solvers.forward.fitting import fit, on_arrays
from solvers.forward.samples import read_samples


def read(tmp_path, content):
    path = tmp_path / "signal.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_samples(path)


@pytest.mark.parametrize(
    "content",
    [
        "t,theta\n0,1\n0.5,-2.25\n10,0.003\n",
        "0,1\n0.5,-2.25\n10,3e-3",
        "\ufefft,theta\r\n0,1\r\n\r\n0.5,-2.25\r\n10,0.003\r\n,\r\n",
        "\ufeff0;1\r\n0,5;-2,25\r\n10;3,0E-03\r\n",
        "t\ttheta\r0\t1\r0,5\t−2,25\r10\t0,003\r",
        '"t","theta"\n"0","1"\n"0,5","-2,25"\n"10","0,003"\n',
        "sep=;\nHeater test;;\n;;\nZeit (s);Wert;\n0;1;\n0,5;-2,25;\n10;0,003;\n",
        "# by hand\n 0   1\n 0.5  -2.25\n# halfway\n 10  .003\n",
        "Heater test,2024\nt,theta\n0,1\n0.5,-2.25\n10,0.003\n",
        "volts,Time (s)\n1,0\n-2.25,0.5\n0.003,10\n",
        ",theta,note,t\n0,1,,0\n1,-2.25,dip,0.5\n2,0.003,,10\n",
        ",t,theta\n,0,1\n,0.5,-2.25\n,10,0.003\n",
        "t;T (°C)\n0;1\n0.5;-2.25\n10;0.003\n".encode("cp1252"),
    ],
)
def test_spreadsheet_dialects_read_alike(tmp_path, content):
    samples = read(tmp_path, content)
    assert samples.points.tolist() == [0, 0.5, 10] and samples.values.tolist() == [1, -2.25, 0.003]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,v\n0,1\n2,1\n1,1\n", "line 4: 1 follows 2.*unsorted"),
        ("t,v\n0,1\n1,1\n1,2\n", "line 4.*repeated"),
        ("t,v\n0,1\n1,\n2,1\n", "line 3.*gap"),
        ("t,v\n0,\n1,1\n2,1\n", "line 2.*gap"),
        ("t,v\n0,1\n1,\n2,\n3,\n4,\n5,1\n", "line 3.*gap"),
        ("t;v\n0;1\n1;#N/A\n2;1\n", "line 3: '#N/A'.*gap"),
        ("t;v\n0;1\n#N/A;1\n2;1\n", "line 3: '#N/A'.*gap"),
        ("t,v\n0,1\n1,nan\n2,1\n", "line 3: 'nan'"),
        ("t,v\n0,1\n1,1e999\n2,1\n", "line 3.*gap"),
        ("t,v\n0,1\n0,5,1,5\n", "more cells than the header.*semicolons"),
        ("0,1,2\n1,2,3\n", "more than two columns"),
        ("t;v\n0;1,5\n1;2.5\n", "mixes decimal points"),
        ("t;v\n0;1,500\n1;2,250\n", "decimals or thousands"),
        ("t;v\n0;1.234,5\n1;2\n", "thousands separator"),
        ("v\n1\n2\n", "no row of two numbers"),
        ("", "no row of two numbers"),
        ("t,v\n0,1\n", "at least two points"),
        ("t,v\n0,1\n1,1\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_faulty_and_ambiguous_files_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "function",
    [
        lambda t: np.sin(90 * t) * np.exp(-t),
        lambda t: math.sqrt(t),
        lambda t: abs(t - math.e) + (t > 7),
        lambda t: 3,
        lambda t: 1 if 4.01 < t < 4.014 else 0,
    ],
)
def test_a_fit_follows_its_function(function):
    points = np.append(np.random.default_rng(1).uniform(0, 10, 500), 4.012)
    curve = fit("f", on_arrays("f", function), 10.0, 1e-12)
    np.testing.assert_allclose(curve.at(points), list(map(function, points)), atol=1e-10)


@pytest.mark.parametrize("heading", ["time (ms)", "t [min]", "time_us", "x/mm", "Zeit (h)"])
def test_a_column_in_a_scaled_unit_is_refused(tmp_path, heading):
    with pytest.raises(InputError, match=r"line 1: the column .* is in (ms|min|us|mm|h), "):
        read(tmp_path, f"{heading},theta\n0,0\n5000,1\n")
