"""`espinn solve`"""

import re
from typing import Annotated

import typer

from bench.cli import common

_STATE = "NUMBER|EXPRESSION|FILE"
_NAMED = re.compile(r"\s*(\w+)\s*=(?!=)(.*)", re.DOTALL)


def _by_name(option: str, texts: list[str] | None) -> str | dict[str, str] | None:
    """One state as it stands, or those that are given as NAME=STATE."""
    from solvers import InputError

    if not texts:
        return None
    named = [match for text in texts if (match := _NAMED.fullmatch(text))]
    if not named:
        return texts[-1]
    states = {match[1]: match[2].strip() for match in named}
    if len(states) < len(texts):
        raise InputError(f"each {option} must name another field or state, as in {option} T=293 {option} z=0")
    return states


def command(
    plant: common.PlantArgument,
    method: Annotated[
        str, typer.Option(metavar="mol|fd", help="The method of lines, or finite differences (--set order=2 or 4).")
    ] = "mol",
    input: Annotated[
        str | None,
        typer.Option(
            metavar=_STATE,
            help="The input: a constant, an expression in t, a CSV file of times and values, or a dither.npz. "
            "Put semicolons between several inputs. By default, the true dither.",
        ),
    ] = None,
    initial: Annotated[
        list[str] | None,
        typer.Option(
            metavar=f"[NAME=]{_STATE}",
            help="The state at t = 0: rest, a constant, an expression in x, or a CSV file of positions and values. "
            "Repeat it with NAME= for several fields and lumped states. "
            "By default, the periodic solution under a dither, and otherwise rest.",
        ),
    ] = None,
    velocity: Annotated[
        list[str] | None,
        typer.Option(metavar=f"[NAME=]{_STATE}", help="Likewise its rate, for a plant of second order in t."),
    ] = None,
    field: Annotated[bool, typer.Option("--field", help="Also save and plot the fields and lumped states.")] = False,
    assignments: common.SetOption = None,
    out: common.OutOption = common.RUNS,
    as_json: common.JsonOption = False,
) -> None:
    """Drive a plant with an input, and give its output with an estimate of the error."""
    from bench.tasks import make_task

    states = _by_name("--initial", initial)
    rates = _by_name("--velocity", velocity)
    task = make_task("solve", plant, method=method, input=input, field=field, initial=states, velocity=rates)
    common.perform(task, assignments, out, as_json)
