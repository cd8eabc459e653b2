"""`pytest --benchmark` and `espinn report`: what they write, and what they never replace."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bench
from solvers import InputError

ROOT = Path(__file__).parents[2]
EXPERIMENTS = """
import os
import pandas as pd
import pytest
from bench.experiment import Scale
from bench.report import results

@pytest.mark.parametrize("name", ["commands", "paper_dithers"])
def test_measure(name, staged, pytestconfig):
    if os.environ.get("STOP") and name == "paper_dithers":
        raise {"fail": RuntimeError, "interrupt": KeyboardInterrupt}[os.environ["STOP"]]()
    rows = pd.read_csv(next(pytestconfig.rootpath.glob(f"stored/*/rows/{name}.csv")))
    results.store(rows.drop(columns=["scale", "created"]), name, Scale(pytestconfig.option.scale), staged)
"""


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path):
    """A project with our plugin, whose experiments only hand in the committed rows again."""
    shutil.copy(ROOT / "conftest.py", tmp_path)
    shutil.copytree(ROOT / "results", tmp_path / "stored")
    (tmp_path / "pytest.ini").touch()
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks" / "test_all.py").write_text(EXPERIMENTS)
    return tmp_path


def run_pytest(project, *arguments):
    return subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=project, capture_output=True).returncode


def test_only_a_whole_passing_run_replaces_rows(project, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(project))
    results = project / "results"
    gpu = results / "gpu-some-card" / "rows" / "commands.csv"
    gpu.parent.mkdir(parents=True)
    shutil.copy(next(project.glob("stored/*/rows/commands.csv")), gpu)
    before = contents(results)
    assert run_pytest(project) == pytest.ExitCode.NO_TESTS_COLLECTED
    assert run_pytest(project, "--benchmark", "-n", "2") == pytest.ExitCode.USAGE_ERROR
    assert run_pytest(project, "--benchmark", "--scale", "smoke", "-k", "commands") == pytest.ExitCode.OK
    for stop, status in (("fail", pytest.ExitCode.TESTS_FAILED), ("interrupt", pytest.ExitCode.INTERRUPTED)):
        monkeypatch.setenv("STOP", stop)
        assert run_pytest(project, "--benchmark") == status
    assert contents(results) == before

    assert run_pytest(project, "--benchmark", "-k", "commands") == pytest.ExitCode.OK
    assert before.items() <= contents(results).items()
    (table,) = results.glob("cpu-*/tables/commands.tex")
    assert "Reduced run, at standard scale" in table.read_text()
    assert "gpu-some-card" in (results / "README.md").read_text(encoding="utf-8")


def test_the_committed_pages_and_tables_follow_from_the_committed_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("bench.cases._EXAMPLES", tmp_path / "an installed package has none")
    shutil.copytree(
        ROOT / "results", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.md", "*.tex", "*.png", "*.pdf")
    )
    bench.write_report(tmp_path)
    for figure in tmp_path.glob("*/figures/*.png"):
        assert figure.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    committed, rebuilt = (
        {path: content for path, content in contents(folder).items() if path.suffix not in (".pdf", ".html")}
        for folder in (ROOT / "results", tmp_path)
    )
    assert rebuilt.keys() == committed.keys()
    assert [path for path in committed if path.suffix != ".png" and rebuilt[path] != committed[path]] == []
    assert sum(map(len, committed.values())) < 10e6


def test_rows_of_a_later_format_are_refused(tmp_path):
    path = tmp_path / "cpu" / "rows" / "commands.csv"
    path.parent.mkdir(parents=True)
    path.write_text("seconds,format\n1,2\n")
    with pytest.raises(InputError, match="row format 2"):
        bench.write_report(tmp_path)


def table_lines(text):
    """The cells of each line in the bodies of a page's tables."""
    bodies = re.findall(r"^\| ?---.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in "".join(bodies).splitlines()]


def test_the_figures_and_verdicts_in_the_readme_are_those_of_the_results():
    measured = table_lines((ROOT / "results" / "README.md").read_text(encoding="utf-8"))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    headlines, claims = re.search(r"## Headlines\n(.*?)## The paper's claims\n(.*?)## ", readme, re.DOTALL).groups()
    shown = {tuple(line[:2]) for line in table_lines(headlines)}
    assert shown
    assert shown - {tuple(line[:2]) for line in measured} == set()
    judged = {tuple(line) for line in table_lines(claims)}
    assert judged
    assert judged - {(line[0], line[1], line[3]) for line in measured if len(line) == 5} == set()
