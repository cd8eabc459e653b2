"""`espinn solve`"""

from typing import Annotated

import typer

from bench.cli import common

_STATE = "NUMBER|EXPRESSION|FILE"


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
            "By default, the true dither.",
        ),
    ] = None,
    initial: Annotated[
        str | None,
        typer.Option(
            metavar=_STATE,
            help="u at t = 0: rest, a constant, an expression in x, or a CSV file of positions and values. "
            "By default, the periodic solution under a dither, and otherwise rest.",
        ),
    ] = None,
    velocity: Annotated[str | None, typer.Option(metavar=_STATE, help="u_t at t = 0, for a string.")] = None,
    field: Annotated[bool, typer.Option("--field", help="Also save and plot the field u(x, t).")] = False,
    assignments: common.SetOption = None,
    out: common.OutOption = common.RUNS,
    as_json: common.JsonOption = False,
) -> None:
    """Drive a plant with an input, and give its output with an estimate of the error."""
    from bench.tasks import make_task

    task = make_task("solve", plant, method=method, input=input, initial=initial, velocity=velocity, field=field)
    common.perform(task, assignments, out, as_json)
