"""`espinn run`"""

from bench.cli import common


def command(
    plant: common.PlantArgument,
    method: common.MethodOption = "marching",
    law: common.LawOption = "default",
    objective: common.ObjectiveOption = None,
    assignments: common.SetOption = None,
    device: common.DeviceOption = None,
    out: common.OutOption = common.RUNS,
    as_json: common.JsonOption = False,
) -> None:
    """Train the dither, score it, close the loop and plot."""
    from bench.tasks import make_task

    task = make_task("run", plant, method=method, law=law, objective=objective)
    common.perform(task, assignments, out, as_json, device=device)
