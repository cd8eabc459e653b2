"""Sphinx's settings for `make docs`.

The site is laid out like the repository, so the same Markdown and the same links serve in both.
"""

import ast
import importlib
import inspect
import re
import shutil
from enum import Enum
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer

ROOT = Path(__file__).parents[1]

# The sidebar. A page of docs/ that is not named here is listed last.
CONTENTS = {
    "Start here": ["tutorials/plant", "tutorials/law", "tutorials/network", "glossary"],
    "Running": ["api", "gpu", "sweeps", "formats"],
    "Plants": ["plants", "own-plant", "models", "plane", "solvers"],
    "Dithers": ["methods", "deep-networks", "parametric", "own-method"],
    "Loops": ["control", "laws", "nonlinear", "several-inputs", "bounds", "rig"],
    "Measurements": ["benchmarks", "../results/README"],
    "Reference": ["reference", "architecture", "../CHANGELOG"],
}
LISTED = {name for names in CONTENTS.values() for name in names}
CONTENTS["Reference"] += sorted({page.stem for page in ROOT.glob("docs/*.md")} - LISTED)

project = "espinn"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "results/**.md"]
exclude_patterns = [".*", "runs", "site"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 4
myst_title_to_header = True
smartquotes_action = "D"  # dashes only: quotes may be code

default_role = "literal"
autodoc_member_order = "bysource"
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"
# An entry such as `t, Theta: ...` describes several attributes at once, as one under Args may.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False

html_theme = "furo"
html_title = project
html_show_copyright = False
html_copy_source = False


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_directives)
    app.connect("autodoc-process-docstring", escape_markup, priority=400)
    app.connect("autodoc-process-signature", signature_as_written)
    app.connect("build-finished", add_index)


def add_directives(app: Sphinx, page: str, source: list[str]) -> None:
    """Add what only Sphinx can read: the sidebar, titles for the results' tables, and the API reference."""
    if page == root_doc:
        for caption, pages in CONTENTS.items():
            paths = "\n".join(f"docs/{name}" for name in pages)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{paths}\n```\n"
    elif page.startswith("results/") and page != "results/README":
        source[0] = f"---\norphan: true\ntitle: {Path(page).name}\n---\n{source[0]}"
    source[0] = re.sub(r"<!-- The names of (\w+) -->", lambda match: entries(match[1]), source[0])


def entries(package: str) -> str:
    """A directive for each name in the package's stub."""
    stub = ast.parse((ROOT / package / "__init__.pyi").read_text(encoding="utf-8"))
    homes = {alias.name: line.module for line in stub.body if isinstance(line, ast.ImportFrom) for alias in line.names}
    directives = [entry(package, f"{package}.{homes[name]}", name) for name in sorted(homes, key=str.lower)]
    return "```{eval-rst}\n" + "\n\n".join(directives) + "\n```"


def entry(package: str, home: str, name: str) -> str:
    value = getattr(importlib.import_module(package), name)
    if inspect.isfunction(inspect.unwrap(value)):
        return f".. autofunction:: {package}.{name}"
    if inspect.isclass(value):
        return f".. autoclass:: {package}.{name}\n   :members:"
    return f".. py:data:: {package}.{name}\n\n   {docstring_of_constant(home, name)}"


def docstring_of_constant(home: str, name: str) -> str:
    """The text under its assignment, in the module `home` or, if that is a package, in one of its modules."""
    path = ROOT / home.replace(".", "/")
    modules = [f"{home}.{file.stem}" for file in path.glob("*.py")] if path.is_dir() else [home]
    for module in modules:
        if lines := ModuleAnalyzer.for_module(module).find_attr_docs().get(("", name)):
            return " ".join(lines)
    raise ValueError(f"{name} of {home} is public, and has no docstring")


def escape_markup(app: Sphinx, kind: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Docstrings write |H| and `Plant`s, which reStructuredText would misread."""
    for number, line in enumerate(lines):
        pieces = re.split(r"(`[^`]*`)", line)
        prose = [re.sub(r"^(?=\w)", r"\\ ", piece) if index else piece for index, piece in enumerate(pieces[::2])]
        pieces[::2] = [piece.replace("|", r"\|") for piece in prose]
        lines[number] = "".join(pieces)
    if kind in ("attribute", "property") and lines:
        # Napoleon would take what precedes a colon in the first line for a type, so an empty comment goes first.
        lines[:0] = ["..", ""]


class Unquoted(str):
    def __repr__(self) -> str:
        return str(self)


def unquoted(annotation: Any) -> Any:
    text = getattr(annotation, "__forward_arg__", annotation)
    return Unquoted(text) if isinstance(text, str) else annotation


def signature_as_written(app: Sphinx, kind: str, name: str, value: Any, *_: Any) -> tuple[str, str] | None:
    """Keep names such as `ArrayLike`, which Sphinx expands over several lines, and leave out private fields."""
    if kind not in ("function", "class", "method") or (kind == "class" and issubclass(value, Exception | Enum)):
        return None
    signature = inspect.signature(value)
    parameters = [
        each.replace(annotation=unquoted(each.annotation))
        for each in signature.parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    returns = signature.return_annotation if kind != "class" and isinstance(signature.return_annotation, str) else ""
    return str(inspect.Signature(parameters)), returns


def add_index(app: Sphinx, error: Exception | None) -> None:
    """A web server opens index.html."""
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")
