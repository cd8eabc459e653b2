"""The folder of benchmark results: rows per machine, and the pages, tables and figures rebuilt from them."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

import pandas as pd

from bench import rows as schema
from bench.experiment import Claim, Headline, Scale, experiment_names, load_experiment
from bench.report.tables import markdown, markdown_text
from bench.report.writing import remove_stale, slug, write_exhibits, write_text
from solvers.runtime.storage import replacing

_INTRODUCTION = """# Results

`pytest --benchmark` measures everything here, and `espinn report` rebuilds this page, the tables and the figures
from the stored rows. The paper is Guo, Guo, Guo and Oliveira, arXiv:2505.15972.
"""


def store(rows: pd.DataFrame, experiment: str, scale: Scale, root: Path) -> Path:
    """Write an experiment's rows, with scale and provenance, into the folder of the machine that they measure."""
    device = "gpu" if "device" in rows and (rows["device"] == "gpu").any() else "cpu"
    origin = schema.provenance(device)
    rows = rows.assign(scale=str(scale), **{name: value for name, value in origin.items() if name not in rows})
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
    """Rewrite the page, tables and figures of every machine from the rows. Returns the page."""
    page = root / "README.md"
    write_text(page, "\n".join([_INTRODUCTION, *(_machine(folder, page) for folder in machines(root))]))
    return page


def _machine(folder: Path, page: Path) -> str:
    paths = {name: path for name in experiment_names() if (path := folder / "rows" / f"{name}.csv").exists()}
    headlines: list[Headline] = []
    claims: list[Claim] = []
    sections, written, origins = [], [], []
    for name in sorted(paths, key=lambda name: (load_experiment(name).order, name)):
        experiment, rows = load_experiment(name), schema.read_csv(paths[name])
        origin, exhibits = rows.iloc[0], list(experiment.present(rows))
        note = "" if origin["scale"] == Scale.PAPER else f"Reduced run, at {origin['scale']} scale."
        text, files = write_exhibits(exhibits, folder, page, note)
        sections.append(f"### {markdown_text(experiment.title)}\n\n{text}")
        written += files
        headlines += [exhibit for exhibit in exhibits if isinstance(exhibit, Headline)]
        claims += [exhibit for exhibit in exhibits if isinstance(exhibit, Claim)]
        link = paths[name].relative_to(page.parent).as_posix()
        facts = (markdown_text(str(origin[key])) for key in ("scale", "created", "commit", "versions"))
        origins.append(f"| [{name}]({link}) | {' | '.join(facts)} |\n")
    remove_stale(folder, written)
    return "\n".join(
        [
            f"## {markdown_text(folder.name)}\n",
            *_headlines(headlines),
            *_scorecard(claims),
            *sections,
            "### Rows and provenance\n\n| Rows | Scale | Measured | Commit | Versions |\n|---|---|---|---|---|\n"
            + "".join(origins),
        ]
    )


def _headlines(headlines: list[Headline]) -> list[str]:
    outcomes = {True: "met", False: "MISSED", None: "not tested here"}
    lines = [(h.what, h.measured, h.target, outcomes[h.met], h.method) for h in headlines]
    table = pd.DataFrame(lines, columns=["What", "Measured", "Target", "Outcome", "Method"])
    return ["### Headlines\n", markdown(table)] if lines else []


def _scorecard(claims: list[Claim]) -> list[str]:
    def natural(claim: Claim) -> list[str]:
        return [piece.zfill(3) for piece in re.split(r"(\d+)", claim.where)]

    lines = [(c.where, c.claimed, c.measured, c.verdict) for c in sorted(claims, key=natural)]
    table = pd.DataFrame(lines, columns=["Where", "Claimed", "Measured", "Verdict"])
    return ["### The paper, claim by claim\n", markdown(table)] if lines else []
