"""The commands and snippets of the manual run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from bench.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_commands_and_snippets_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, text in blocks(page):
        if language == "python":
            exec(text, namespace)
            continue
        for line in text.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True) or [""]
            if program == "espinn":
                assert main(arguments) == (1 if "exits with 1" in line else 0), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_guide_shows_the_example_plant_as_it_is():
    example = (ROOT / "examples" / "custom_plant.py").read_text(encoding="utf-8")
    assert len(example.splitlines()) <= 15
    assert blocks(ROOT / "docs" / "own-plant.md")[0][1] in example
