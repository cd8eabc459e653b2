"""`espinn plants`"""

from typing import Annotated

import typer

from bench.cli import common


def command(
    plant: Annotated[str | None, typer.Argument(metavar="[PLANT]", help="List all that --set takes for it.")] = None,
    as_json: common.JsonOption = False,
) -> None:
    """List the plants, their equations, parameters and defaults."""
    from bench import catalogue
    from bench.cli import printing

    rows = catalogue.plants() if plant is None else catalogue.parameters(plant)
    if as_json:
        printing.print_json(rows)
    elif plant is None:
        lines = [
            (
                f"{row.plant}\n  {row.summary}",
                "\n".join(filter(None, (row.equation, "; ".join(filter(None, (row.left, row.right))), row.structure))),
                "\n".join(f"{name} = {value:g}" for name, value in (row.parameters | row.settings).items()),
            )
            for row in rows.itertuples()
        ]
        printing.print_table(("plant", "equation; left and right ends", "defaults"), lines, spaced=True)
        print("Unless listed, omega = 10 and a = 0.2. `espinn plants PLANT` gives every setting.")
    else:
        printing.print_table(rows.columns, rows.itertuples(index=False))
