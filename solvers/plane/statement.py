"""The texts of a plant on a rectangle, read into a `Rectangle`. What that cannot hold is refused here."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from solvers.plane.rectangle import (
    COORDINATES,
    DY,
    JETS,
    ORDERS,
    Jet,
    Reading,
    Rectangle,
    Wall,
    expanded,
    jets_in,
    y,
)
from solvers.plant.notation import FUNCTIONS, Vocabulary, cleaned, parse, symbol, t, theta, x
from solvers.plant.statement import DX, INTEGRAL, Texts, as_list, input_names
from solvers.runtime.symbolic import rewritten, sp
from solvers.status import InputError

WALLS = {"left": (0, 0), "right": (0, 1), "bottom": (1, 0), "top": (1, 1)}
"""The direction across each wall, and the end at which it stands."""

_DERIVATIVE = re.compile(r"(?<![\w.])([^\W\d]\w*)_([xyt]+)\b")
_AT = sp.Function("at_point", real=True)
"""`_AT(jet, x, y)`: a derivative of the field at a position."""

_WELL_POSED = {2: ({0}, {1}), 4: ({0, 1}, {0, 2}, {1, 3}, {2, 3})}
"""For each order of the equation, the orders across a wall that its conditions may have."""


def mentions_y(equation: Texts, parameters: Collection[str]) -> bool:
    """Whether the equation has a derivative in y."""
    text = cleaned("\n".join(as_list("the equation", equation)))
    derivatives = (f"{name}_{suffix}" for name, suffix in _DERIVATIVE.findall(text) if "y" in suffix)
    return bool(re.search(r"\bdy ?\(", text)) or any(name not in parameters for name in derivatives)


def read_rectangle(
    equation: Texts,
    conditions: Mapping[str, Texts],
    output: Texts,
    sides: tuple[sp.Symbol, sp.Symbol],
    parameters: Sequence[sp.Symbol],
) -> Rectangle:
    """Read the texts of a `Plant`. `conditions` has those of each of `WALLS`."""
    equations = as_list("the equation", equation)
    outputs = as_list("the output", output)
    of_walls = {name: as_list(f"the {name} condition", conditions[name]) for name in WALLS}
    everything = cleaned("\n".join([*equations, *outputs, *(text for texts in of_walls.values() for text in texts)]))
    constants = Vocabulary.of((x, y, t, *parameters)).names

    field = _field(equations, constants)
    if not outputs:
        raise InputError(
            f"a plant on a rectangle needs an output: a point or an integral, as in output='{field}(0, 0.5)' or "
            f"'integral({field})'"
        )
    inputs = tuple(map(symbol, input_names(everything, constants, len(outputs))))
    jets = _jets(everything, constants, field)
    names = {**constants, **{name.name: name for name in inputs}, **jets}
    pointwise = Vocabulary(names, {**FUNCTIONS, "dx": DX, "dy": DY})

    stated = parse("the equation", equations[0], pointwise, equation=True)
    order = _order(expanded(stated), equations[0], field)
    walls = tuple(_wall(name, texts, pointwise, order, field) for name, texts in of_walls.items())
    readings: list[Reading] = []
    positioned = {name: partial(_AT, jet) for name, jet in jets.items()}
    lumped = replace(pointwise, functions={**FUNCTIONS, "integral": INTEGRAL, **positioned}, pairs=frozenset(jets))
    results = tuple(_output(text, lumped, readings, field) for text in outputs)

    rectangle = Rectangle(field, stated, order, walls, inputs, tuple(readings), results, sides, tuple(parameters))
    driven = sp.Tuple(stated, *(condition for wall in walls for condition in wall.conditions.values()))
    for name in inputs:
        if not driven.has(name):
            raise InputError(f"the input {name} appears in neither the equation nor a condition")
    if len(inputs) > 1 and not rectangle.linear:
        raise InputError("on a rectangle only a linear plant takes several inputs; hold all but one constant")
    return rectangle


def _field(equations: list[str], constants: Mapping[str, sp.Expr]) -> str:
    """The name of the one field."""
    found = _DERIVATIVE.findall(cleaned("\n".join(equations)))
    fields = list(dict.fromkeys(name for name, suffix in found if f"{name}_{suffix}" not in constants))
    fields = [name for name in fields if name != theta.name]
    if len(fields) != 1 or len(equations) != 1:
        raise InputError(
            f"a plant on a rectangle has one field and one equation, but this has the fields "
            f"{', '.join(fields) or '(none)'} and {len(equations)} of those; a field is any name with a derivative, "
            "so list a constant such as k_y in parameters, and give coupled fields as a linear model"
        )
    if fields[0] in constants:
        raise InputError(f"{fields[0]} is both the field and a parameter or a coordinate; rename one of the two")
    return fields[0]


def _jets(text: str, constants: Mapping[str, sp.Expr], field: str) -> dict[str, sp.Symbol]:
    """The field and its derivatives, by the names that the text has for them."""
    names = {field: Jet().symbol}
    for name, suffix in _DERIVATIVE.findall(text):
        if name == field and f"{name}_{suffix}" not in constants:
            jet = Jet(*map(suffix.count, "xyt"))
            if jet.symbol not in JETS:
                raise InputError(f"{name}_{suffix} has an unsupported order: {ORDERS}")
            names[f"{name}_{suffix}"] = jet.symbol
    return names


def _order(residual: sp.Expr, text: str, field: str) -> int:
    """The order of the equation in space."""
    jets = jets_in(residual)
    order = max((jet.in_space for jet in jets), default=0)
    highest = [Jet.along(direction, order) for direction in (0, 1)]
    if order not in _WELL_POSED or not set(highest) <= set(jets):
        raise InputError(
            f"the equation {text!r:.200}: on a rectangle it needs both {field}_xx and {field}_yy, or else both "
            f"{field}_xxxx and {field}_yyyy, as its highest derivatives; add diffusion in each direction"
        )
    if not any(jet.in_t for jet in jets):
        raise InputError(f"the equation {text!r:.200} needs a derivative in t, such as {field}_t")
    tops = [jet.symbol for jet in jets if jet.in_space == order]
    if any(residual.diff(top).has(*tops) for top in tops):
        raise InputError(f"the equation {text!r:.200} must be linear in its derivatives of order {order}")
    return order


def _wall(name: str, texts: list[str], known: Vocabulary, order: int, field: str) -> Wall:
    direction, end = WALLS[name]
    across = f"{field}_{'xy'[direction]}"
    if len(texts) != order // 2:
        example = f"'{across} = 0'" if order == 2 else f"['{field} = 0', '{across} = 0']"
        raise InputError(
            f"an equation of order {order} on a rectangle needs {order // 2} condition{'s' * (order > 2)} on each of "
            f"left, right, bottom and top, but {name} has {len(texts)}; for example {name}={example}"
        )
    conditions = {}
    for text in texts:
        condition = expanded(parse(f"the {name} condition", text, known, equation=True))
        jets = jets_in(condition)
        highest = max((jet[direction] for jet in jets), default=0)
        if Jet.along(direction, highest) not in jets:
            raise InputError(f"the {name} condition {text!r:.200} must hold {field} or a derivative across that wall")
        conditions[highest] = condition
    if set(conditions) not in _WELL_POSED[order]:
        allowed = ", or ".join(" and ".join(map(str, sorted(orders))) for orders in _WELL_POSED[order])
        raise InputError(
            f"the {name} wall has {'; '.join(texts)!r:.200}, but for an equation of order {order} the highest "
            f"derivatives in {'xy'[direction]} there must be of order {allowed}"
        )
    return Wall(name, direction, end, dict(sorted(conditions.items())))


def _output(text: str, known: Vocabulary, readings: list[Reading], field: str) -> sp.Expr:
    """An output in the names of its readings, which are appended to `readings`."""

    def refuse(cause: str) -> InputError:
        return InputError(f"the output {text!r:.200}: {cause}")

    def read(integrand: sp.Expr, is_integral: bool) -> sp.Symbol:
        place, expression = _placed(integrand, refuse)
        if (None in place) != is_integral:
            raise refuse("x and y stand only inside integral(...), which needs the field over the area or on a line")
        readings.append(Reading(symbol(f"reading {len(readings)}"), place, expression))
        return readings[-1].name

    output = parse("the output", text, known)
    if any(integral.args[0].has(INTEGRAL) for integral in output.atoms(INTEGRAL)):
        raise refuse("write one integral(...), which runs over the area or along a line")
    if any(jet.in_t for jet in jets_in(output)):
        raise refuse("it cannot hold a derivative in t")
    output = rewritten(output, INTEGRAL, lambda integral: read(integral.args[0], True))
    output = output.xreplace({point: read(point, False) for point in sorted(output.atoms(_AT), key=str)})
    if jets_in(output) or output.has(x, y) or not output.has(*(reading.name for reading in readings)):
        raise refuse(f"the field needs a position, as in {field}(0, 0.5), or must stand in integral(...)")
    return output


def _placed(
    integrand: sp.Expr, refuse: Callable[[str], InputError]
) -> tuple[tuple[sp.Expr | None, sp.Expr | None], sp.Expr]:
    """Where an expression reads the field, as in `Reading.place`, and the expression without those positions."""
    points = integrand.atoms(_AT)
    places = {point.args[1:] for point in points}
    if jets_in(integrand.xreplace({point: sp.Symbol(f"point {i}") for i, point in enumerate(points)})) or not points:
        places.add(COORDINATES)
    if len(places) > 1:
        raise refuse("one integral(...) must read the field in one place: over the area, or along one line")
    first, second = (None if at == running else at for at, running in zip(places.pop(), COORDINATES, strict=True))
    for at in (first, second):
        if at is not None and not all(name.name.startswith("plant.") for name in at.free_symbols):
            raise refuse("a position is a pair of numbers or parameters, and a line is (number, y) or (x, number)")
    return (first, second), integrand.xreplace({point: point.args[0] for point in points})
