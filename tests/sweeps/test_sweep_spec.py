"""Specs, cells, keys and batches. Nothing here starts a cluster."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import qmc

import bench
from bench.cli import main
from bench.sweeps.cells import expand
from bench.sweeps.keys import cell_keys, source_version
from bench.sweeps.ledger import split
from bench.sweeps.sobol import Sobol
from bench.sweeps.spec import read_spec
from bench.tasks import make_task
from solvers import InputError, Plant

ROOT = Path(__file__).parents[2]
HEAD = 'task = "seek"\nplant = "diffusion"\n'
SOBOL = HEAD + "[sobol]\npoints = 8\n"


def cells_of(spec):
    return [pd.DataFrame(family.values(np.arange(family.size))) for family in expand(read_spec(spec))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('tsak = "seek"\nplant = "diffusion"', "'tsak' (did you mean 'task'?)"),
        ('task = "sek"\nplant = "diffusion"', "did you mean 'seek'"),
        ('task = "seek"\nplant = "difusion"', "did you mean 'diffusion'"),
        ('task = "seek"\nplant = "absent.py"', "cannot read absent.py"),
        ('task = "seek"', "plant is missing"),
        ("", "task is missing"),
        ('task = "seek"\nplant = []', "plant is an empty list"),
        ('task = "seek"\nplant = 3', "plant is 3, but it must be text"),
        ('task = "seek"\nplant = "my\\plant.py"', "write paths with /"),
        (HEAD + 'law = "papr"', "did you mean 'paper'"),
        (HEAD + 'floquet = "yes"', "must be true or false"),
        (HEAD + "omega = 3", "numbers go under [grid]"),
        (HEAD + "batch = 0", "batch is 0"),
        (HEAD + "format = 2", "upgrade espinn"),
        (HEAD + "grid = 3", "grid is 3, but it must be a table"),
        (HEAD + "[gird]\na = 1", "did you mean 'grid'"),
        (HEAD + "[grid]\nomgea = 1", "'omgea' (did you mean 'omega'?)"),
        (HEAD + "[grid]\nlaw = 'paper'", "move it to the top"),
        (HEAD + "[grid]\na = []", "grid.a is an empty list"),
        (HEAD + "[grid]\na = [0.1, true]", "grid.a is [0.1, True]"),
        (HEAD + "[grid]\na = [[0.1]]", "grid.a is [[0.1]]"),
        (HEAD + "[grid]\nK = '0,5'", "decimals with a point"),
        (HEAD + "[grid]\na = nan", "not finite"),
        (HEAD + "[grid]\na = 12:30:00", "grid.a is"),
        (HEAD + "[grid]\na = '1:2'", "malformed range"),
        (HEAD + "[grid]\na = '1:2:1e12'", "past the limit"),
        (HEAD + "[grid]\na = '1:2:1e4'\nK = '1:2:1e4'\nc = '1:2:1e4'", "1,000,000,000,000 cells are past the limit"),
        (HEAD + "[grid]\nD = 1\nplant.D = 2", "plant.D is set twice"),
        (HEAD + "[grid]\n'plant.D' = 1\nplant.D = 2", "plant.D is set twice"),
        (HEAD + "[grid]\nlaw.D = 1", "unknown parameter 'law.D'"),
        (HEAD + "[grid]\nD = [1, 'auto']", "plant.D cannot be 'auto'"),
        (HEAD + "cases = []", "cases is an empty list"),
        (HEAD + "[cases]\na = 1", "[[cases]]"),
        (HEAD + "[[cases]]\na = 1\n[[cases]]\na = [1, 2]", "a in case 2"),
        (HEAD + "[[cases]]\nk = 1", "did you mean 'K'"),
        (HEAD + "[[cases]]\nlwa = 'paper'", "did you mean 'law'"),
        (SOBOL + "sede = 1", "did you mean 'seed'"),
        (SOBOL, "needs points"),
        (SOBOL + "ranges.a = '0:1:log'", "sobol.ranges.a"),
        (SOBOL + "ranges.a = '1:2:8'", "sobol.ranges.a"),
        (SOBOL + "ranges.seed = '0.2:0.8'", "no whole number"),
        (SOBOL + "ranges.a = '1:2'\n[grid]\na = 1", "keep one"),
        (HEAD + "[slurm]\npartiton = 'a'", "did you mean 'partition'"),
        (HEAD + "[slurm]\nwalltime = 08:00:00", "a time in quotes"),
        (HEAD + '[slurm]\naccount = "a\\necho b"', "slurm.account"),
        (HEAD + "[slurm]\npartition = 'a --exclusive'", "slurm.partition"),
        (HEAD + "[slurm.environment]\n'A;B' = 'c'", "a variable's name"),
        (HEAD + "device = 'gpu'\n[slurm]\njobs = 1", "add gpu = true"),
    ],
)
def test_a_bad_spec_is_refused_in_one_line_before_any_work(tmp_path, capsys, text, expected):
    (tmp_path / "spec.toml").write_text(text)
    assert main(["sweep", str(tmp_path / "spec.toml"), "--out", str(tmp_path / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line
    assert not (tmp_path / "out").exists()


def test_a_spec_saved_on_windows_gives_the_same_cells(tmp_path):
    example = ROOT / "examples" / "control_sweep.toml"
    (tmp_path / "spec.toml").write_text(example.read_text(encoding="utf-8"), encoding="utf-8-sig", newline="\r\n")
    pd.testing.assert_frame_equal(pd.concat(cells_of(tmp_path / "spec.toml")), pd.concat(cells_of(example)))


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.toml")), ids=lambda path: path.name)
def test_the_examples_plan_whole_batches(example, tmp_path):
    summary = bench.sweep(example, tmp_path, device="cpu", dry_run=True)
    assert summary.missing == summary.cells >= 4 * summary.batches > 0


def test_cases_are_crossed_with_the_grid_and_override_it():
    cases = [{"omega": 3, "a": 0.5}, {"D": 2}, {"omega": 4, "a": 0.6}, {"plant": "rad"}]
    grid = {"a": [0.1, 0.2], "K": [1, 2], "b": [7, 8]}
    heat, rad = cells_of({"task": "seek", "plant": "diffusion", "cases": cases, "grid": grid})
    expected = [(1, 3, 0.5), (1, 4, 0.6), (2, 10, 0.1), (2, 10, 0.2)]
    found = heat[["plant.D", "omega", "a", "K"]].itertuples(index=False)
    assert sorted(found) == [(*case, K) for case in expected for K in (1, 2)]
    assert sorted(rad[["a", "K", "plant.b"]].itertuples(index=False)) == list(itertools.product(*grid.values()))


def test_scoped_names_tell_settings_apart(tmp_path):
    plant = 'Plant("u_t = c*u_xx", left="u_x = 0", right="u = theta", parameters={"c": 1})'
    (tmp_path / "rod.py").write_text(f"from solvers import Plant\nplant = {plant}")
    spec, head = tmp_path / "spec.toml", 'task = "seek"\nplant = "rod.py"\n'
    spec.write_text(head + "[grid]\nplant.c = [2, 3]\nD = 9\n[[cases]]\nlaw.c = 5\nplant.D = 4\ntau = 'auto'")
    (cells,) = cells_of(spec)
    assert cells[["plant.c", "c", "plant.D"]].to_numpy().tolist() == [[2, 5, 4], [3, 5, 4]]
    assert cells["tau"].isna().all()
    spec.write_text(head + "[sobol]\npoints = 4\nranges.plant.c = '2:3'")
    assert cells_of(spec)[0]["plant.c"].between(2, 3).tolist() == [True] * 4
    spec.write_text(head + "[grid]\nc = 2")
    with pytest.raises(InputError, match=r"write plant\.c .* or law\.c"):
        cells_of(spec)


def test_a_dictionary_may_hold_numpys_numbers():
    grid = {"seed": np.arange(2), "K": np.float32(0.5), "omega": range(5, 6), "a": (0.25,)}
    (cells,) = cells_of({"task": "seek", "plant": "diffusion", "batch": np.int64(8), "grid": grid})
    assert cells[list(grid)].to_numpy().tolist() == [[0, 0.5, 5, 0.25], [1, 0.5, 5, 0.25]]


def test_sobol_points_are_scipys_at_any_position():
    sobol = Sobol(points=2**16, seed=3, ranges={"z": "1:100:log", "b": "-1:1", "n": "2:5"})
    unit, points = qmc.Sobol(3, rng=3).random(2**16), np.arange(2**16)
    np.testing.assert_array_equal(sobol.column("b", points, False), 2 * unit[:, 0] - 1)
    np.testing.assert_allclose(sobol.column("z", points[::-7], False), 100 ** unit[::-7, 2], rtol=1e-14)
    assert np.bincount(sobol.column("n", points, True).astype(int)).tolist() == [0, 0, *[2**14] * 4]


def test_keys_are_distinct_and_independent_of_the_batch():
    task = make_task("seek", "diffusion")
    omega, a, K = (axis.ravel() for axis in np.meshgrid(*[np.arange(1.0, 61)] * 3))
    keys = cell_keys(task, "", task.values({"omega": omega, "a": a, "K": K}))
    halves = keys.view(np.uint64)
    assert len(np.unique(halves)) == 2 * 60**3
    assert abs(np.unpackbits(keys.view(np.uint8)).reshape(-1, 128).mean(axis=0) - 0.5).max() < 0.01
    for i in np.random.default_rng(0).integers(len(keys), size=5):
        assert cell_keys(task, "", task.values({"K": K[i], "a": a[i], "omega": omega[i]}))[0] == keys[i]
    others = [task, *(make_task("seek", "diffusion", **c) for c in ({"law": "washout"}, {"floquet": True}))]
    assert len({cell_keys(other, source_version(other, None), other.values({}))[0] for other in others}) == 3
    assert len(set(cell_keys(task, "", task.values({"seed": [2**32 - 1, 2**32 - 2]})))) == 2


def test_a_batch_shares_its_compiled_code_and_its_dithers():
    grid = {"K": [1, 2, 3], "seed": [0, 1, 2, 3], "width": [8, 16]}
    (family,) = expand(read_spec({"task": "run", "plant": "diffusion", "method": "adam", "grid": grid}))
    batches = list(split(family, np.ones(family.size, bool), 7))
    assert sorted(np.concatenate([batch.cells for batch in batches])) == list(range(24))
    for batch in batches:
        values = family.values(batch.cells)
        assert [len(set(values[name])) for name in ("width", "seed", "K")] == [1, 2, 3]


def test_plants_that_were_made_in_python_are_told_apart():
    slow, fast = (Plant(f"u_t = {k}*u_xx", left="u_x = 0", right="u = theta") for k in (1, 2))
    cases = [{"plant": slow, "omega": 5}, {"plant": fast}, {"plant": slow, "a": 0.1}]
    families = expand(read_spec({"task": "dither", "method": "numerical", "cases": cases}))
    found = [(family.labels["plant"], family.task.plant.system, family.size) for family in families]
    assert found == [("plant 1", slow.system, 2), ("plant 2", fast.system, 1)]
    assert slow.name == fast.name == "plant"
