"""The folder of benchmark results: rows per machine, and the pages, tables and figures rebuilt from them."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

import pandas as pd

from bench import rows as schema
from bench.experiment import Claim, Counterpart, Exhibit, Headline, Scale, Table, experiment_names, load_experiment
from bench.report.page import Section, write_page
from bench.report.tables import markdown, markdown_text
from bench.report.writing import remove_stale, slug, write_exhibits, write_text
from solvers.runtime.storage import replacing

_INTRODUCTION = """# Results

`pytest --benchmark` measures everything here but the paper's own network, which needs `--scale paper`.
`espinn report` rebuilds this page, the tables and the figures from the stored rows.
It also writes each figure as PDF, and `index.html`, which you can filter.
The paper is Guo, Guo, Guo and Oliveira, arXiv:2505.15972.
"""


def store(rows: pd.DataFrame, experiment: str, scale: Scale, root: Path) -> Path:
    """Write an experiment's rows, with scale and provenance, into the folder of the machine that they measure."""
    device = "gpu" if "device" in rows and (rows["device"] == "gpu").any() else "cpu"
    origin = schema.provenance(device)
    rows = rows.assign(scale=str(scale), edition=load_experiment(experiment).edition)
    rows = rows.assign(**{name: value for name, value in origin.items() if name not in rows})
    threads = f" {origin['threads']} threads" if device == "cpu" else ""
    path = root / slug(f"{device} {origin['hardware']}{threads}").lower() / "rows" / f"{experiment}.csv"
    schema.write_csv(rows, path)
    return path


def machines(root: Path) -> list[Path]:
    """The folders under `root` that hold benchmark rows."""
    return sorted({path.parents[1] for path in root.glob("*/rows/[!.]*.csv")})


def publish(staged: Path, root: Path) -> Path:
    """Let the rows in `staged` replace those of the same machine and experiment under `root`, and rebuild."""
    for path in staged.glob("*/rows/*.csv"):
        with replacing(root / path.relative_to(staged)) as draft:
            shutil.copyfile(path, draft)
    return rebuild(root)


def rebuild(root: Path) -> Path:
    """Rewrite the pages, tables and figures of every machine from the rows. Returns the Markdown page."""
    page = root / "README.md"
    texts = [_INTRODUCTION]
    sections: list[Section] = []
    for folder in machines(root):
        measured = _measured(folder)
        parts = [_section(folder, name, rows) for name, rows in measured.items()]
        summaries = _summaries([exhibit for part in parts for exhibit in part.exhibits])
        texts.append(f"## {markdown_text(folder.name)}\n")
        texts += [f"### {table.caption}\n\n{markdown(table.frame)}" for table in summaries]
        written_texts, files = _write_sections(parts, folder, page)
        texts += [*written_texts, _provenance(measured, folder, page)]
        # What an earlier edition drew cannot be drawn again, so it stays.
        if all(_is_current(name, rows) for name, rows in measured.items()):
            remove_stale(folder, files)
        sections += [Section(folder.name, list(summaries), folder), *parts]
    write_text(page, "\n".join(texts))
    write_page(root / "index.html", "espinn: results", sections)
    return page


def _measured(folder: Path) -> dict[str, pd.DataFrame]:
    """A machine's rows by experiment, in the order of the report."""
    paths = {name: path for name in experiment_names() if (path := folder / "rows" / f"{name}.csv").exists()}
    names = sorted(paths, key=lambda name: (load_experiment(name).order, name))
    return {name: schema.read_csv(paths[name]) for name in names}


def _is_current(name: str, rows: pd.DataFrame) -> bool:
    """Whether the rows are of the experiment's present edition. The first had no column for that."""
    edition = rows["edition"].iloc[0] if "edition" in rows else 1
    return bool(edition == load_experiment(name).edition)


def _section(folder: Path, name: str, rows: pd.DataFrame) -> Section:
    experiment = load_experiment(name)
    scale = rows["scale"].iloc[0]
    note = "" if scale == Scale.PAPER else f"Reduced run, at {scale} scale."
    if not _is_current(name, rows):
        caption = f"Rows of another edition of this experiment. `pytest --benchmark -k {name}` replaces them."
        table = Table(f"{name}_rows", caption, rows.drop(columns=[*schema.PROVENANCE, "scale"], errors="ignore"))
        return Section(experiment.title, [table], folder, note)
    rows = rows.assign(**{column: float("nan") for column in experiment.later_columns if column not in rows})
    return Section(experiment.title, list(experiment.present(rows)), folder, note)


def _write_sections(sections: list[Section], folder: Path, page: Path) -> tuple[list[str], list[Path]]:
    """Write a machine's tables and figures. Returns their Markdown, and the files."""
    texts = []
    written: list[Path] = []
    for section in sections:
        text, files = write_exhibits(section.exhibits, folder, page, section.note)
        texts.append(f"### {markdown_text(section.title)}\n\n{text}")
        written += files
    return texts, written


def _provenance(measured: dict[str, pd.DataFrame], folder: Path, page: Path) -> str:
    lines = ["### Rows and provenance\n\n| Rows | Scale | Measured | Commit | Versions |\n|---|---|---|---|---|\n"]
    for name, rows in measured.items():
        link = (folder / "rows" / f"{name}.csv").relative_to(page.parent).as_posix()
        facts = (markdown_text(str(rows[key].iloc[0])) for key in ("scale", "created", "commit", "versions"))
        lines.append(f"| [{name}]({link}) | {' | '.join(facts)} |\n")
    return "".join(lines)


def _summaries(exhibits: list[Exhibit]) -> list[Table]:
    """The headlines and the paper's scorecard, where there are any."""
    headlines = _headlines([exhibit for exhibit in exhibits if isinstance(exhibit, Headline)])
    scorecard = _scorecard(
        [exhibit for exhibit in exhibits if isinstance(exhibit, Claim)],
        {exhibit.where: exhibit.measured for exhibit in exhibits if isinstance(exhibit, Counterpart)},
    )
    return [table for table in (headlines, scorecard) if len(table.frame)]


def _headlines(headlines: list[Headline]) -> Table:
    outcomes = {True: "met", False: "MISSED", None: "not tested here"}
    lines = [(h.what, h.measured, h.target, outcomes[h.met], h.method) for h in headlines]
    frame = pd.DataFrame(lines, columns=["What", "Measured", "Target", "Outcome", "Method"])
    return Table("headlines", "Headlines", frame)


def _scorecard(claims: list[Claim], ours: dict[str, str]) -> Table:
    def natural(claim: Claim) -> list[str]:
        return [piece.zfill(3) for piece in re.split(r"(\d+)", claim.where)]

    lines = [(c.where, c.claimed, c.measured, c.verdict, ours.get(c.where, "")) for c in sorted(claims, key=natural)]
    frame = pd.DataFrame(lines, columns=["Where", "Claimed", "By the paper's methods", "Verdict", "By espinn's"])
    return Table("scorecard", "The paper, claim by claim", frame)
