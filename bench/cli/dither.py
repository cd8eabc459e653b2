"""`espinn dither`"""

from typing import Annotated

import typer

from bench.cli import common


def command(
    plant: common.PlantArgument,
    method: common.MethodOption = "marching",
    at: Annotated[str | None, typer.Option(metavar="T,T,...", help="Also give S at these times.")] = None,
    assignments: common.SetOption = None,
    device: common.DeviceOption = None,
    out: common.OutOption = common.RUNS,
    as_json: common.JsonOption = False,
) -> None:
    """Find the dither and score it against ground truth."""
    from bench.tasks import make_task

    common.perform(make_task("dither", plant, method=method, at=at), assignments, out, as_json, device=device)
