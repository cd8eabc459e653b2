"""`espinn solve` and `bench.solve`: rows, files, refusals and the cache of compiled code."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from bench.api import execute
from bench.tasks import make_task
from solvers import InputError
from solvers.runtime.storage import cache_folder

ROOT = Path(__file__).parents[2]
SIGNAL = ROOT / "examples" / "signal.csv"
PLANT = """from solvers import Plant
plant = Plant("u_t = u_xx - {}*u**2", left="u_x = 0", right="u = theta")
"""
TANK = """from solvers import Plant
plant = Plant("T_t = T_xx", left="T = theta", right="T_x = z - T", odes="z_t = T(1) - z", output="z")
"""


def arrays_in(path):
    with np.load(path) as archive:
        return dict(archive)


def test_rows_and_files(tmp_path):
    result = bench.solve("stefan-free", omega=[8, 10], a=[0.05, -1], horizon=1, field=True, out=tmp_path)
    rows = result.rows
    assert rows["status"].tolist() == ["ok", "invalid"] * 2
    assert (rows["error"][::2] <= 3 * rows["error_estimate"][::2]).all()
    table, archive = pd.read_csv(result.folder / "solution.csv"), arrays_in(result.folder / "solution.npz")
    last = table[table["member"] == 2]
    np.testing.assert_allclose(last["Theta"], 0.8 + 0.05 * np.sin(10 * last["t"]), atol=1e-6)
    assert archive["u"].shape == (2, 1001, 101) and np.array_equal(archive["length"], archive["Theta"])
    assert (result.folder / "solution.png").stat().st_size > 10_000


def test_the_horizon_of_a_plants_loop_is_not_that_of_a_solve():
    assert bench.solve("stefan-prescribed").rows["horizon"][0] == 10


def test_a_batch_that_is_not_kept_gives_the_same_rows(monkeypatch):
    monkeypatch.setattr("bench.tasks.solve._UNKEPT_NUMBERS", 2000)
    kept, dropped = (bench.solve("rad", lam=[0, 1, 40, 2, 3], keep=keep).rows for keep in (True, False))
    columns = ["status", "reason", "error", "error_estimate", "Theta_end", "resolution"]
    pd.testing.assert_frame_equal(kept[columns], dropped[columns])


def test_a_saved_dither_drives_the_plant(tmp_path):
    saved = bench.dither("wave", method="numerical", omega=7, out=tmp_path).folder / "dither.npz"
    assert bench.solve("wave", input=saved, omega=7).rows["error"][0] < 1e-10
    with pytest.raises(InputError, match="the dither is for omega=7"):
        bench.solve("wave", input=saved)


def test_a_task_travels_with_its_signal(tmp_path):
    path = Path(shutil.copy(SIGNAL, tmp_path))
    task = make_task("solve", "transport", input=str(path))
    packed = pickle.dumps(task)
    path.write_text("0,0\n10,1\n")
    assert make_task("solve", "transport", input=str(path)).sources() != task.sources()
    path.unlink()
    assert execute(pickle.loads(packed), {}).rows["Theta_end"][0] == pytest.approx(1.5)


def test_a_signal_shorter_than_the_horizon_is_refused():
    with pytest.raises(InputError, match=r"shorter than the horizon.*set horizon=10"):
        bench.solve("diffusion", input=SIGNAL, horizon=11)
    assert bench.solve("diffusion", input=SIGNAL, horizon=[5, 11]).rows["status"].tolist() == ["ok", "invalid"]


def command(*arguments, cwd, prelude="", **environment):
    """The rows of `espinn solve` in a new process, and Numba's log of its cache."""
    program = f"{prelude}import sys; from bench.cli import main; sys.argv[0] = 'espinn'; main()"
    settings = {**os.environ, "NUMBA_DEBUG_CACHE": "1", "ESPINN_CACHE": str(cache_folder()), **environment}
    run = [sys.executable, "-c", program, "solve", *arguments, "--json"]
    done = subprocess.run(run, cwd=cwd, env=settings, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_a_start_by_name_and_the_files_of_several_fields(tmp_path):
    (tmp_path / "tank.py").write_text(TANK)
    start = ["--initial", "T=where(x <= 2, 3, 0)", "--initial", "z = 3"]
    settings = [part for setting in ("omega=1", "a=1", "horizon=1") for part in ("--set", setting)]
    rows, _ = command("tank.py", "--input", "3", *start, *settings, "--field", cwd=tmp_path)
    assert rows[0]["Theta_end"] == pytest.approx(3) and rows[0]["initial"] == "T=where(x <= 2, 3, 0); z=3"
    (path,) = tmp_path.rglob("solution.npz")
    archive = arrays_in(path)
    assert archive["field_T"].shape == (1, 1001, 101) and np.array_equal(archive["u"], archive["field_T"])
    np.testing.assert_allclose(archive["state_z"], 3)
    assert path.with_suffix(".png").exists()


def test_compiled_code_is_reused_but_never_stale(tmp_path):
    """At rest u″ = ku², so a larger sink leaves less at the output."""
    plant, ends = tmp_path / "sink.py", []
    for sink in (1, 2):
        plant.write_text(PLANT.format(sink))
        os.utime(plant, (1e9, 1e9))
        ends.append(bench.solve(plant, method="fd", input=1).rows["Theta_end"][0])
    # A process without Numba would link the stored machine code by itself, and log nothing.
    rows, log = command("sink.py", "--method", "fd", "--input", "1", cwd=tmp_path, prelude="import numba; ")
    assert "data loaded" in log and "data saved" not in log
    assert rows[0]["Theta_end"] == pytest.approx(ends[1], abs=1e-12) and ends[1] < ends[0] - 0.05


def test_an_installation_and_a_home_that_cannot_be_written(tmp_path):
    """Permissions do not bind root, so files stand where the caches' folders would go."""
    site, home = tmp_path / "site", tmp_path / "home"
    for package in ("solvers", "pinn", "es", "bench"):
        shutil.copytree(ROOT / package, site / package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [path for path in site.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    home.touch()
    before = set(site.rglob("*"))
    blocked = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "ESPINN_CACHE": "", "PYTHONPATH": str(site)}
    rows, log = command("transport", cwd=tmp_path, **blocked)
    assert rows[0]["error"] < 1e-12 and "data saved" in log and set(site.rglob("*")) == before
