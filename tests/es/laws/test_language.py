"""Reading a law: its mistakes, its settings, what is derived from it, and its way through the product."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import bench
import es
from es.laws.structure import structure_of
from solvers import InputError
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import sp


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("use default\n\nlead = Z - outt", "line 3 .* unknown name 'outt' .*'out'"),
        ("use default\nunused = foo", "line 2 .* unknown name 'foo'"),
        ("use default\nlead = u", "line 2 .* algebraic loop: lead needs u needs lead"),
        ("x = 1\nZ' = y", "line 2 .* without defining theta"),
        ("use defalt", "line 1 .*did you mean 'default'"),
        ("theta = 1\ntheta = 2", "line 2 .* line 1 defines theta already"),
        ("theta = 2 y", "line 1 .* cannot be read"),
        ("theta = y from 0", "only a state has a start"),
        ("x' = y from x\ntheta = x", "line 1 .* depends on itself"),
        ("theta = plan(t, omega)", "must be constant"),
        ("theta = delay(y, y)", "must be constant"),
        ("theta = mean()", r"mean\(f\)"),
        ("theta = y/0", "divides by zero"),
        ("theta = 9^9^9", "past the limit"),
        ("theta = __import__('os')", "unknown function"),
        ("theta = y.real", "not arithmetic"),
        ("y = 1; theta = y", "a name of the language"),
        ("x[i] = y; theta = x", "as many indices"),
        ("param k = y; theta = k", "must be constant"),
    ],
)
def test_a_mistake_names_its_line(text, words):
    with pytest.raises(InputError, match=words):
        es.Law(text)


def test_damaged_texts_are_read_or_refused():
    random = np.random.default_rng(0)
    for _ in range(150):
        letters = list(random.choice([law.text for law in es.LAWS.values()]))
        for place in random.integers(len(letters), size=2):
            letters[place] = random.choice([*"()[],;='*/^ 0ity<", "", "\n"])
        try:
            assert structure_of(es.Law("".join(letters))).equations.inputs == 1
        except InputError as error:
            assert "\n" not in str(error)


def test_a_stated_default_stands_and_unused_settings_drop_out():
    law = es.Law("use newton; param k=0.3, c=2*omega, spare=1")
    values = es.seek("transport", {"horizon": 1}, law=law).values
    assert (values["k"], values["c"]) == (0.3, 20) and not {"K", "spare"} & values.keys()
    with pytest.raises(InputError, match=r"line 2 .* has a noise already"):
        es.seek("transport", law=es.Law("use default\nparam noise=1; A = a*noise"))


def test_solve_gives_newtons_step():
    law = es.Law("param g[i]=1\nW[i,j] = y*(i == j) + 1/(i + j); G[i] = g[i]*y\ntheta[i] = solve(W, G)")
    equations = law.equations(3).inlined
    names = [sp.Symbol(name, real=True) for name in ("y", "law.g_1", "law.g_2", "law.g_3")]
    found = array_function(names, equations.theta, np)(0.5, 1, 2, 4)
    matrix = 0.5 * np.eye(3) + 1 / np.add.outer([1, 2, 3], [1, 2, 3])
    assert found == pytest.approx(np.linalg.solve(matrix, [0.5, 1, 2]))


@pytest.mark.parametrize(
    ("name", "reads", "gain", "limits_rate", "ignores_level", "measures_dither"),
    [
        ("default", ("y", "Theta"), "K", True, True, False),
        ("paper", ("y", "Theta"), "K", False, False, False),
        ("classical", ("y",), "K", False, True, False),
        ("phase-newton", ("y", "Theta"), "k", True, True, True),
        ("y-only", ("y",), "K", True, True, False),
        ("predictor", ("y",), "K", True, True, False),
    ],
)
def test_what_is_derived_from_a_law(name, reads, gain, limits_rate, ignores_level, measures_dither):
    law = structure_of(es.LAWS[name])
    found = (law.reads, law.gain, law.limits_rate, law.ignores_level, law.measures_dither)
    assert found == (reads, gain, limits_rate, ignores_level, measures_dither)
    values = {"K": np.array([0.2]), "k": np.array([0.6]), "a": np.array([0.1]), "omega": np.array([7.0])}
    assert law.closing_rate(values, np.array([3.0])) == pytest.approx(0.6)


def test_a_law_in_a_file_runs_travels_and_names_the_files_line(tmp_path):
    path = tmp_path / "mine.PY"  # The suffix may be in capitals.
    path.write_text('import es\n\nlaw = es.Law("""\nuse default\nlead = Z - m2\n""")\n')
    rows = bench.seek("transport", law=path).rows
    assert rows["law"][0] == str(path)
    assert rows["mean_Theta"][0] == bench.seek("transport", law="y-only").rows["mean_Theta"][0]
    assert pickle.loads(pickle.dumps(es.load_law(path))) == es.load_law(path)
    path.write_text(path.read_text().replace("m2", "m3"))
    with pytest.raises(InputError, match=r"mine\.PY, line 5: line 2 of the law"):
        es.load_law(path)


def test_the_example_law_serves_in_run_bounds_and_a_sweep(tmp_path):
    path = shutil.copy(Path(__file__).parents[3] / "examples" / "custom_law.py", tmp_path / "mine.py")
    alone = bench.seek("transport", law=path, speed=0.3).rows
    learned = bench.run("transport", law=[path, "default"], speed=0.3)
    assert learned.rows["settling_time"][0] == alone["settling_time"][0] and learned.by_law["default"].dither

    orders = bench.bounds("transport", law=path).rows.set_index("check")
    assert (orders["status"] == "ok").all()
    assert list(orders["slope"][["Theta-vs-a", "y-vs-a", "Theta-vs-omega"]]) == pytest.approx([1, 2, 0], abs=0.01)

    spec = {"task": "seek", "plant": "transport", "law": str(path), "grid": {"speed": [0.3]}}
    assert bench.sweep(spec, tmp_path / "out").rows()["mean_Theta"][0] == alone["mean_Theta"][0]
    path.write_text(path.read_text().replace("delay(Z, T)", "m2"))
    assert bench.sweep(spec, tmp_path / "out").reused == 0
