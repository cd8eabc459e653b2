"""Users' own maps."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.special import dawsn, lambertw

import es
from solvers import InputError

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_objective.py"


def found(function, start=0.0, maximise=np.nan):
    values = {"Theta_0": np.array([start], float), "a": np.array([0.2]), "maximise": np.array([maximise])}
    return [column[0] for column in es.load_objective(function).chosen(values, values["Theta_0"]).values()]


def test_the_optimum_is_found_for_scoring():
    assert found(lambda x: 3 * math.exp(-((x - 1.3) ** 2))) == pytest.approx([1, 1.3, 3, -6], abs=1e-8)
    assert found(lambda x: x - math.log(x / 700), 500) == pytest.approx([0, 1, 1 + math.log(700), 1], abs=1e-7)
    assert found(lambda x: np.cosh(x + 250)) == pytest.approx([0, -250, 1, 1], abs=1e-8)
    assert found(lambda x: x**3 / 3 - x, 2) == pytest.approx([0, 1, -2 / 3, 2], abs=1e-8)
    assert found(math.sin, 7, maximise=0)[:2] == pytest.approx([0, 1.5 * math.pi], abs=1e-10)
    assert found(lambda x: -abs(x - 0.7))[1] == pytest.approx(0.7, abs=1e-9)


def test_a_function_runs_like_the_built_in_map():
    given = {"horizon": 9, "K": [0.1, 0.3]}
    own = es.seek("transport", given, objective=lambda x: 1 + 1.5 * (x + 1) ** 2)
    built_in = es.seek("transport", {**given, "H": 3, "Theta_star": -1, "y_star": 1})
    for name in es.FIGURES:
        np.testing.assert_allclose(own.figures[name], built_in.figures[name], atol=1e-10)


def test_the_example_converges_to_its_maximum():
    loops = es.seek("transport", {"a": 0.1, "K": 0.1}, objective=EXAMPLE)
    best = 0.4 * (lambertw(math.e * 3.002 / 0.002).real - 1)
    assert loops.verdicts.ok.all()
    assert loops.figures["Theta_star"] == pytest.approx(best, abs=1e-10)
    assert loops.figures["mean_Theta"] == pytest.approx(best, abs=0.01)


def test_a_function_that_numba_cannot_compile_runs_too():
    loops = es.seek("transport", {"D": 0.1, "horizon": 15, "Theta_0": 0.7, "a": 0.1, "K": 0.4}, objective=dawsn)
    assert loops.verdicts.ok.all()
    assert loops.figures["Theta_star"] == pytest.approx(0.9241388730, abs=1e-9)


def test_a_loop_that_leaves_the_maps_domain_is_not_ok():
    def objective(x):
        if x < 0:
            raise ValueError
        return math.sqrt(x) - x / 2

    loops = es.seek("transport", {"Theta_0": [0.9, 0.1]}, objective=objective)
    assert list(loops.verdicts.status) == ["ok", "diverged"]


def test_a_changed_map_is_never_stale(tmp_path):
    path, sources = tmp_path / "map.py", set()
    for peak in (1.0, 1.5):
        path.write_text(f"def gap(x):\n    return x - {peak}\ndef objective(x):\n    return -gap(x)**2\n")
        for given in (path, lambda x, peak=peak: -((x - peak) ** 2)):
            objective = pickle.loads(pickle.dumps(es.load_objective(given)))
            assert es.seek("transport", objective=objective).figures["mean_Theta"] == pytest.approx(peak, abs=1e-6)
            sources.add(objective.source)
    assert len(sources) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = 3", "def objective"),
        ("def objective(x): return 2*x", "no maximum or minimum"),
        ("def objective(x): return -z**2", "NameError"),
        ("def objective(x): x**2", "returns None"),
    ],
)
def test_a_mistake_in_the_map_is_named(tmp_path, text, message):
    (tmp_path / "map.py").write_text(text)
    with pytest.raises(InputError, match=message):
        es.seek("transport", objective=tmp_path / "map.py")
