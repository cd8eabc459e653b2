"""A `Program` as one file of C99."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import TYPE_CHECKING

from jinja2 import Environment

from es.export.program import Program
from solvers.runtime.symbolic import sp, stand_in_module

if TYPE_CHECKING:
    from es.export import c_printer
else:
    c_printer = stand_in_module("es.export.c_printer")


def _identifiers(names: Iterable[object]) -> dict[str, str]:
    """Distinct C names. Whatever a user's name holds besides ASCII letters and digits becomes an underscore."""
    found: dict[str, str] = {}
    for name in map(str, names):
        plain = re.sub(r"[^A-Za-z0-9]+", "_", name.removeprefix("law.")).rstrip("_") + "_"
        while plain in found.values():
            plain += "_"
        found[name] = plain
    return found


def c_source(program: Program, description: Sequence[str]) -> str:
    """The file, under a comment with the lines of `description`."""
    own = (*program.constants, *program.readings, *program.states, *program.buffers)
    names = _identifiers(own)
    places = {name: f"espinn_{names[name.name]}" for name in program.constants}
    places |= {name: f"self->{names[name.name]}" for name in (*program.readings, *program.states)}
    places |= {name: f"self->{names[name.name]}[self->{names[name.name]}at]" for name in program.buffers}
    symbols = {name: sp.Symbol(place) for name, place in places.items()}
    start_parts, starts = c_printer.c_code(program.starts, symbols)
    step_parts, results = c_printer.c_code(program.results, symbols, program.signals.items())

    inputs = len(program.theta)
    outputs = len(program.readings) - 1
    arguments = ["y", "Theta"] if outputs == 1 else ["y", *(f"Theta[{i}]" for i in range(outputs))]
    template = (resources.files(__package__) / "controller.c.jinja").read_text(encoding="utf-8")
    return (
        Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
        .from_string(template)
        .render(
            description=[_commented(line) for line in description],
            interval=repr(program.interval),
            constants={places[name]: repr(value) for name, value in program.constants.items()},
            readings=[
                (names[name.name], argument, repr(float(first)), name in program.needed)
                for (name, first), argument in zip(program.readings.items(), arguments, strict=True)
            ],
            states=[names[name.name] for name in program.states],
            buffers={names[name.name]: int(buffer.lag) for name, buffer in program.buffers.items()},
            estimates=[name.rstrip("_") for name in _identifiers(program.reported).values()],
            inputs=inputs,
            start_parts=start_parts,
            starts=starts,
            step_parts=step_parts,
            results=results,
        )
    )


def _commented(text: str) -> str:
    """One line that cannot end its comment, open another, or run on into the next line."""
    escaped = text.encode("ascii", "backslashreplace").decode()
    # A space replaces each control character. It also goes into */, /* and ?? (a trigraph), and after a last backslash.
    return re.sub(r"[\x00-\x1f]|(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)|(?<=\\)$", " ", escaped)
