"""The data and modules that users' files read reach the workers, and rows are reused only while those stay the same."""

import importlib
import json
import shutil
import sys

import pandas as pd
import pytest

import bench
from bench.cli import main
from bench.sweeps import running

SPEC = 'task = "seek"\nplant = "diffusion"\nobjective = "map.py"\n[grid]\nK = [0.2, 0.3]\n'
MAP = "{top}\n\ndef objective(Theta):\n    return 6 - (Theta - {peak})**2\n"
BESIDE = 'from pathlib import Path\nPEAK = float((Path(__file__).parent / "peak.txt").read_text())'
WHEN_CALLED = """import functools
@functools.cache
def peak(name="peak"):
    with open(name + ".txt") as file:
        return float(file.read())"""


@pytest.fixture
def study(tmp_path, monkeypatch):
    """The folder of a spec, which is neither the current one nor the workers'."""
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "project" / "study"
    (folder / "tools").mkdir(parents=True)
    (folder / "spec.toml").write_text(SPEC)
    return folder


def write_map(study, top, peak="PEAK"):
    (study / "map.py").write_text(MAP.format(top=top, peak=peak))


def set_peak(study, peak):
    (study / "peak.txt").write_text(str(peak))
    (study.parent / "peak.txt").write_text(str(peak))
    (study / "constants.py").write_text(f"PEAK = {peak}")
    (study / "tools" / "reader.py").write_text("import numpy as np\nPEAK = float(np.loadtxt('peak.txt'))")
    pd.DataFrame({"peak": [peak]}).to_parquet(study / "peak.parquet")


def sweep(study, scheduler):
    """The numbers of cells computed and reused, and the optimum at which the loops settled."""
    summary = bench.sweep(study / "spec.toml", "out", scheduler=scheduler)
    assert summary.missing == 0, summary.missing_batches["reason"].tolist()
    (optimum,) = set(summary.rows()["mean_Theta"].round(2))
    return summary.computed, summary.reused, optimum


def after_loading(monkeypatch, action):
    """Do something once the client has read the files, and before a worker has."""
    expand = running.expand

    def expand_and_act(spec):
        families = expand(spec)
        action()
        return families

    monkeypatch.setattr(running, "expand", expand_and_act)


def test_a_map_finds_its_data_file_wherever_the_command_starts(study, scheduler):
    write_map(study, 'import json\nwith open(__file__.replace("map.py", "peak.json")) as file: PEAK = json.load(file)')
    (study / "peak.json").write_text("1.5")
    spec = SPEC.replace('"map.py"', '["quadratic", "map.py"]').replace("[0.2, 0.3]", '"0.1:0.3:5"')
    (study / "spec.toml").write_text(spec)
    assert main(["sweep", "project/study/spec.toml", "--scheduler", scheduler]) == 0
    assert sorted(pd.read_parquet("runs/rows")["Theta_star"]) == pytest.approx([1.5] * 5 + [2] * 5)


READERS = {
    "data beside it": BESIDE,
    "data above it": "with open('../peak.txt') as file: PEAK = float(file.read())",
    "a module": "from constants import PEAK",
    "a module's data": "from tools import reader\nPEAK = reader.PEAK",
    "a compiled reader": "import pyarrow.parquet as pq\nPEAK = pq.read_table('peak.parquet')['peak'][0].as_py()",
}


@pytest.mark.parametrize("top", READERS.values(), ids=READERS)
def test_what_a_map_reads_is_in_the_key_and_travels(study, scheduler, monkeypatch, top):
    write_map(study, top)
    set_peak(study, 1.0)
    assert sweep(study, scheduler) == (2, 0, 1.0)
    moved = shutil.copytree(study.parent, "moved") + "/study"
    assert bench.sweep(f"{moved}/spec.toml", "out", dry_run=True).reused == 2

    set_peak(study, 3.0)
    after_loading(monkeypatch, lambda: shutil.rmtree(study.parent))
    assert sweep(study, scheduler) == (2, 0, 3.0)
    assert pd.read_parquet("out/rows").groupby("source", observed=True).size().tolist() == [2, 2]


def test_an_edit_during_a_sweep_does_not_reach_its_rows(study, scheduler, monkeypatch):
    write_map(study, BESIDE)
    set_peak(study, 1.0)
    after_loading(monkeypatch, lambda: set_peak(study, 3.0))
    assert sweep(study, scheduler) == (2, 0, 1.0)
    assert sweep(study, scheduler) == (2, 0, 3.0)


def test_no_row_is_stored_from_an_edited_file_that_no_copy_can_replace(study, scheduler, monkeypatch):
    write_map(study, f"with open({str(study / 'peak.txt')!r}) as file: PEAK = float(file.read())")
    set_peak(study, 1.0)
    after_loading(monkeypatch, lambda: set_peak(study, 3.0))
    summary = bench.sweep(study / "spec.toml", "out", scheduler=scheduler)
    assert summary.missing == 2 and "peak.txt has changed" in summary.missing_batches["reason"][0]
    assert sweep(study, scheduler) == (2, 0, 3.0)


LATE_READERS = {"data": WHEN_CALLED, "a module": "def peak():\n    import constants\n    return constants.PEAK"}


@pytest.mark.parametrize("top", LATE_READERS.values(), ids=LATE_READERS)
def test_rows_are_outdated_by_a_file_that_is_read_only_in_a_call(study, scheduler, top):
    (study / "spec.toml").write_text("batch = 1\n" + SPEC)
    write_map(study, top, "peak()")
    set_peak(study, 1.0)
    assert sweep(study, scheduler) == (2, 0, 1.0)
    assert sweep(study, scheduler) == (0, 2, 1.0)
    set_peak(study, 3.0)
    assert bench.sweep(study / "spec.toml", "out", dry_run=True).missing == 2
    assert sweep(study, scheduler) == (2, 0, 3.0)
    assert pd.read_parquet("out/rows")["Theta_star"].tolist() == pytest.approx([3, 3])
    assert pd.read_parquet("out/outdated")["Theta_star"].tolist() == pytest.approx([1, 1])


EDITED_AFTER_THE_READ = """
import os
def read_and_edit():
    value = peak()
    if os.path.exists("new"):
        os.system("cat new > peak.txt; rm new")
    return value
"""


def test_rows_are_outdated_by_an_edit_between_a_read_and_the_end_of_the_batch(study, scheduler):
    write_map(study, WHEN_CALLED + EDITED_AFTER_THE_READ, "read_and_edit()")
    set_peak(study, 1.0)
    (study / "new").write_text("3.0")
    assert sweep(study, scheduler) == (2, 0, 1.0)
    assert sweep(study, scheduler) == (2, 0, 3.0)


def test_missing_cells_are_named_and_fail_the_command(study, scheduler, monkeypatch, capsys):
    (study / "spec.toml").write_text(SPEC.replace('"map.py"', '["quadratic", "map.py"]'))
    write_map(study, WHEN_CALLED, "peak()")
    set_peak(study, 1.0)
    after_loading(monkeypatch, lambda: shutil.rmtree(study))
    assert main(["sweep", str(study / "spec.toml"), "--scheduler", scheduler, "--json"]) == 1
    out, errors = capsys.readouterr()
    (summary,) = json.loads(out)
    (batch,) = summary["missing_batches"]
    assert (summary["computed"], summary["missing"], batch["cells"]) == (2, 2, 2)
    assert batch["which"].endswith("objective map.py; K = 0.2, 0.3") and batch["which"] in errors
    assert batch["reason"].startswith("peak.txt is opened only during the computation")


def test_a_module_that_the_caller_imported_before_an_edit_is_read_anew(study, scheduler, monkeypatch, request):
    library = study.parent / "library"
    library.mkdir()
    (library / "rod_data.py").write_text("LENGTH = 1.0")
    monkeypatch.syspath_prepend(library)
    callers = importlib.import_module("rod_data")
    request.addfinalizer(lambda: sys.modules.pop("rod_data"))
    (study / "rod.py").write_text(
        "from rod_data import LENGTH\nfrom solvers import Plant\n"
        'plant = Plant("u_t = u_xx", left="u_x = 0", right="u = theta", parameters={"D": LENGTH})'
    )
    spec = {"task": "dither", "plant": study / "rod.py", "method": "numerical"}
    assert bench.sweep(spec, scheduler=scheduler).rows()["D"].tolist() == [1]
    (library / "rod_data.py").write_text("LENGTH = 0.25")
    assert bench.sweep(spec, scheduler=scheduler).rows()["D"].tolist() == [0.25]
    assert sys.modules["rod_data"] is callers


def test_two_maps_have_modules_of_the_same_name(study, scheduler):
    for name, peak in (("first", 1.0), ("second", 3.0)):
        (study / name).mkdir()
        write_map(study / name, "from constants import PEAK")
        (study / name / "constants.py").write_text(f"PEAK = {peak}")
    (study / "spec.toml").write_text(SPEC.replace('"map.py"', '["first/map.py", "second/map.py"]'))
    rows = bench.sweep(study / "spec.toml", scheduler=scheduler).rows()
    optima = dict(zip(rows["objective"], rows["Theta_star"], strict=True))
    assert optima == pytest.approx({"first/map.py": 1, "second/map.py": 3})
