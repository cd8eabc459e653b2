"""`espinn plants`"""

from typing import Annotated, Any

import typer

from bench.cli import common

_PLANT = "Show its gain, lag and slowest pole, and all that --set takes for it."


def command(
    plant: Annotated[str | None, typer.Argument(metavar="[PLANT]", help=_PLANT)] = None,
    as_json: common.JsonOption = False,
) -> None:
    """List the plants, their equations, parameters and defaults."""
    from bench import catalogue
    from bench.cli import printing

    if as_json:
        printing.print_json(catalogue.plants() if plant is None else catalogue.parameters(plant))
    elif plant is None:
        lines = map(_cells, catalogue.descriptions())
        printing.print_table(("plant", "equation; left and right ends", "defaults"), lines, spaced=True)
        print("Unless listed, omega = 10 and a = 0.2. `espinn plants PLANT` gives every setting.")
    else:
        rows = catalogue.parameters(plant)
        derived = rows["for"] == "the plant"
        if derived.any():
            facts = rows.loc[derived, ["name", "default", "meaning"]]
            printing.print_frame(facts, header=("the plant", "value", "meaning"))
        settings = rows[~derived].assign(chosen=rows["chosen"].map({True: "chosen", False: ""}))
        printing.print_frame(settings[["name", "default", "chosen", "scope", "for", "meaning"]])


def _cells(row: dict[str, Any]) -> tuple[str, str, str]:
    """A plant's name, its statement and its defaults."""
    ends = "; ".join(filter(None, (row["left"], row["right"])))
    if row.get("bottom"):  # A plant on a rectangle has four walls.
        ends = "\n".join(f"{wall}: {row[wall]}" for wall in ("left", "right", "bottom", "top", "output"))
    statement = "\n".join(filter(None, (row["equation"], ends, row["odes"], row["structure"])))
    defaults = "\n".join(f"{name} = {value:g}" for name, value in (row["parameters"] | row["settings"]).items())
    return f"{row['plant']}\n  {row['summary']}", statement, defaults
