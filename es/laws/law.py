"""`Law`: a control law as its text, found by name or in a file."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from es.laws.equations import Equations
from es.laws.flattening import flatten
from es.laws.library import TEXTS
from es.laws.statements import LawError, Statement, statements_of
from solvers.parameters import unknown_name
from solvers.plant.loading import cached_by_source, is_python_file, read_source, run_source
from solvers.runtime.clock import compiling
from solvers.several.settings import MOST_INPUTS
from solvers.status import InputError


@dataclass(frozen=True, init=False)
class Law:
    """A control law in the language of docs/laws.md. A mistake raises an `InputError` that names its line.

        Law("use default; lead = Z - m2", name="mine")

    Attributes:
        text: the statements, which may also be given as a list of lines.
        name: its label in the rows.
    """

    text: str
    name: str

    def __init__(self, text: str | Sequence[str], name: str = "own") -> None:
        is_lines = isinstance(text, list | tuple) and all(isinstance(line, str) for line in text)
        if not (isinstance(text, str) or is_lines) or not isinstance(name, str):
            raise InputError('a law is its text and a name, as in Law("use default; lead = Z - m2", name="mine")')
        object.__setattr__(self, "text", text if isinstance(text, str) else "\n".join(text))
        object.__setattr__(self, "name", name)
        if not self.is_built_in:
            self.equations(self.fewest_inputs)

    def __reduce__(self) -> tuple[type[Law], tuple[str, str]]:
        return Law, (self.text, self.name)

    @property
    def is_built_in(self) -> bool:
        """Whether both its name and its text are those of a built-in law."""
        return TEXTS.get(self.name) == self.text

    @property
    def statements(self) -> dict[str, Statement]:
        """Its parsed lines, by the name that each defines."""
        return statements_of(self.text)

    @property
    def indexed(self) -> bool:
        """Whether it is written for several inputs, with `theta[i]`."""
        return bool(self.statements["theta"].indices)

    @cached_property
    def fewest_inputs(self) -> int:
        """The largest number that the text has as an index."""
        nodes = (node for statement in self.statements.values() for node in ast.walk(statement.value))
        indices = (part for node in nodes if isinstance(node, ast.Subscript) for part in ast.walk(node.slice))
        numbers = [part.value for part in indices if isinstance(part, ast.Constant) and isinstance(part.value, int)]
        return min(max([1, *numbers]), MOST_INPUTS)

    def equations(self, inputs: int = 1) -> Equations:
        """The flat equations for so many inputs."""
        return _equations(self.text, inputs)


@lru_cache(maxsize=256)
@compiling()
def _equations(text: str, inputs: int) -> Equations:
    return flatten(statements_of(text), inputs)


LAWS = {name: Law(text, name) for name, text in TEXTS.items()}
"""The built-in laws by name. `LAWS["newton"].text` gives the equations of one."""

LawLike = Law | str | Path


def load_law(law: LawLike) -> Law:
    """The built-in law of this name, or the one that a `.py` file defines as `law`. A `Law` is returned as it is."""
    if isinstance(law, Law):
        return law
    name = str(law)
    if is_python_file(name):
        return _from_source(name, read_source(Path(name)))
    if name not in LAWS:
        raise unknown_name("law", name, (*LAWS, "path/to/file.py"))
    return LAWS[name]


@cached_by_source
def _from_source(name: str, source: str) -> Law:
    """The file's law, under the file's name. Its `law` may also be the bare text."""
    try:
        law = run_source(name, source).get("law")
        if not isinstance(law, Law | str):
            raise InputError(f'{name} must define the law: law = es.Law("""use default ...""")')
        return Law(law if isinstance(law, str) else law.text, name)
    except InputError as error:
        mistake = error if isinstance(error, LawError) else error.__context__
        if not isinstance(mistake, LawError):
            raise
        number = _line_in_file(mistake, source)
        where = f"{name}, line {number}" if number else name
        raise InputError(f"{where}: {mistake}") from None


def _line_in_file(mistake: LawError, source: str) -> int | None:
    """The number of the file's last line that holds the faulty statement, unless that comes from a built-in law."""
    place = mistake.place
    if place is None or place.law or not place.line:
        return None
    return max((number for number, line in enumerate(source.splitlines(), 1) if place.line in line), default=None)
