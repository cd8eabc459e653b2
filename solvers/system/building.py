"""From a statement to the normal form: every layer is mapped to [0, 1], and every point value becomes a term."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from solvers.plant.notation import symbol, t, x
from solvers.plant.statement import AT, INTEGRAL, Line, Quantity, Statement
from solvers.runtime.symbolic import rewritten, sp
from solvers.status import InputError
from solvers.system.layers import continuous, layering
from solvers.system.normal_form import Field, Layer, Requirement, System, Term, xi

LEFT = sp.S.Zero
RIGHT = sp.S.One
"""The ξ of a layer's two ends."""


class Paired(NamedTuple):
    """A field, its order in x, and the equation that holds that derivative."""

    name: str
    order: int
    equation: Line


def pair_fields(statement: Statement) -> list[Paired]:
    """Give each field an equation of its own, and refuse equations that no solver could take."""
    expanded = [statement.expanded(line.expression) for line in statement.equations]
    held = [[statement.quantities[s] for s in statement.of_fields(equation)] for equation in expanded]
    everything = [quantity for quantities in held for quantity in quantities]
    if not any(q.in_x for q in everything) or not any(q.in_t for q in everything):
        raise InputError(f"{statement.equations[0].role} needs a derivative of its field in t and one in x")
    orders = {name: max((q.in_x for q in everything if q.name == name), default=0) for name in statement.fields}

    # A maximum matching by augmenting paths. A field tries first the equations that hold its rate of change.
    owner: dict[int, str] = {}

    def holds_highest(equation: int, name: str) -> bool:
        return any(q.name == name and q.in_x == orders[name] for q in held[equation])

    def lacks_rate(equation: int, name: str) -> bool:
        return not any(q.name == name and q.in_t for q in held[equation])

    def assign(name: str, tried: set[int]) -> bool:
        fitting = [i for i in range(len(held)) if holds_highest(i, name)]
        for i in sorted(fitting, key=lambda i: lacks_rate(i, name)):
            if i not in tried:
                tried.add(i)
                if i not in owner or assign(owner[i], tried):
                    owner[i] = name
                    return True
        return False

    for name in statement.fields:
        if not assign(name, set()):
            raise InputError(
                f"no equation is left to determine {Quantity(name, orders[name]).symbol}: each field needs an "
                "equation of its own that holds its highest derivative in x"
            )
    for i, name in owner.items():
        own = [q for q in held[i] if q.name == name]
        in_t = max(q.in_t for q in own)
        highest = [q.symbol for q in own if (q.in_x and q.in_x == orders[name]) or (in_t and q.in_t == in_t)]
        for quantity in highest:
            if expanded[i].diff(quantity).has(*highest):
                raise InputError(f"{statement.equations[i].role} must be linear in {quantity}")
    equation_of = {name: statement.equations[i] for i, name in owner.items()}
    return [Paired(name, orders[name], equation_of[name]) for name in statement.fields]


def check_count(statement: Statement, paired: Sequence[Paired]) -> None:
    """Refuse too few or too many boundary conditions. A complex one counts once."""
    needed = sum(field.order for field in paired) // statement.parts
    given = (len(statement.left) + len(statement.right)) // statement.parts
    if given != needed:
        orders = " and ".join(dict.fromkeys(str(field.order) for field in paired))
        raise InputError(
            f"too {'few' if given < needed else 'many'} boundary conditions: with derivatives of order {orders} "
            f"in x the plant needs {needed} in left (at x = 0) and right (at the far end) together, but it has {given}"
        )


def normal_form(
    statement: Statement, length: sp.Expr, symbols: tuple[sp.Symbol, ...], defaults: Mapping[sp.Symbol, float]
) -> System:
    """The system of a statement that has an output. `length` may hold t, or be one of the statement's states."""
    return _Builder(statement, length, defaults).system(symbols)


class _Key(NamedTuple):
    """A term before the unknowns are numbered: `owner` is the index of a field, or the name of a lumped unknown."""

    owner: int | str
    in_x: int
    in_t: int
    place: sp.Expr | None


def _rank(term: Term) -> tuple[int, int, int, str]:
    return term.unknown, term.in_x, term.in_t, str(term.place)


class _Builder:
    """Rewrites a statement line by line. An integral adds a field, an equation and a condition on the way."""

    def __init__(self, statement: Statement, length: sp.Expr, defaults: Mapping[sp.Symbol, float]) -> None:
        self.statement = statement
        self.defaults = defaults
        self.paired = pair_fields(statement)
        lines = (*statement.equations, *statement.left, *statement.right, *statement.odes, *statement.outputs)
        self.cut = layering(statement, lines, length, defaults)
        self.length = length
        self.fields = [Field(name, layer, order) for layer in self._layers() for name, order, _ in self.paired]
        self.equations: list[sp.Expr] = []
        self.conditions: list[sp.Expr] = []
        self.requirements = list(self.cut.requirements)
        self.names: dict[_Key, sp.Symbol] = {}
        self.integrals: dict[sp.Expr, sp.Expr] = {}

    def _layers(self) -> range:
        return range(len(self.cut.layers))

    def system(self, symbols: tuple[sp.Symbol, ...]) -> System:
        statement = self.statement
        for layer, field in itertools.product(self._layers(), self.paired):
            self.equations.append(self._in_layer(field.equation, layer, None))
        stated = [
            *(self._scalar(line, LEFT) for line in statement.left),
            *(self._scalar(line, RIGHT) for line in statement.right),
            *(self._scalar(line, None) for line in statement.odes),
        ]
        outputs = tuple(self._scalar(line, LEFT) for line in statement.outputs)
        conditions = (*stated, *self._joints(), *self.conditions)

        used = sp.Tuple(*self.equations, *conditions, *outputs).free_symbols
        terms = {name: self._term(key) for key, name in self.names.items() if name in used}
        return System(
            fields=tuple(self.fields),
            states=statement.states,
            inputs=tuple(self._name(_Key(name.name, 0, 0, None)) for name in statement.inputs),
            layers=tuple(Layer(layer.start, self._lumped(layer.width)) for layer in self.cut.layers),
            terms={name: terms[name] for name in sorted(terms, key=lambda name: _rank(terms[name]))},
            equations=tuple(self.equations),
            conditions=conditions,
            outputs=outputs,
            symbols=symbols,
            stated_at_ends=(len(statement.left), len(statement.right)),
            requirements=tuple(requirement for requirement in self.requirements if requirement.holds != sp.true),
            parts=statement.parts,
        )

    def _term(self, key: _Key) -> Term:
        """The term, now that all fields are known and the lumped unknowns can be numbered after them."""
        lumped = [*self.statement.states, *(name.name for name in self.statement.inputs)]
        unknown = len(self.fields) + lumped.index(key.owner) if isinstance(key.owner, str) else key.owner
        return Term(unknown, key.in_x, key.in_t, key.place)

    def _name(self, key: _Key) -> sp.Symbol:
        """The symbol of a term. Its name can be no parameter's key and no variable."""
        if key not in self.names:
            owner = key.owner if isinstance(key.owner, str) else f"{self.fields[key.owner].name}[{key.owner}]"
            place = "" if key.place is None else key.place
            self.names[key] = symbol(f"{Quantity(owner, key.in_x, key.in_t).symbol}@{place}")
        return self.names[key]

    def _lumped(self, expression: sp.Expr) -> sp.Expr:
        """Put terms in for the states and the inputs."""
        quantities = {**self.statement.quantities, **{name: Quantity(name.name) for name in self.statement.inputs}}
        held = {name: quantities[name] for name in sorted(expression.free_symbols & quantities.keys(), key=str)}
        return expression.xreplace({name: self._name(_Key(q.name, 0, q.in_t, None)) for name, q in held.items()})

    def _in_layer(self, line: Line, layer: int, place: sp.Expr | None) -> sp.Expr:
        """An expression in x and the fields of one layer: all along it, or at the ξ of `place`."""
        statement = self.statement
        start, width = self.cut.layers[layer]
        position = xi if place is None else place
        expression = statement.expanded(self.cut.inside(line.expression, layer))
        mapped = {x: start + width * position}
        for name in statement.of_fields(expression):
            quantity = statement.quantities[name]
            field = layer * len(self.paired) + statement.fields.index(quantity.name)
            if place is not None and quantity.in_x >= max(self.fields[field].order, 1):
                raise InputError(
                    f"{line.role} holds {name}, but an equation of order {self.fields[field].order} in x takes only "
                    "lower derivatives in its conditions and output"
                )
            mapped[name] = self._name(_Key(field, quantity.in_x, quantity.in_t, place)) / width**quantity.in_x
            if quantity.in_t and (speed := self._speed()) != 0:
                # A point of fixed ξ moves with the boundary.
                mapped[name] -= position * speed / width * self._name(_Key(field, 1, 0, place))
        placed = self._lumped(expression.xreplace(mapped))
        if placed.has(sp.zoo, sp.nan, sp.oo, -sp.oo):
            raise InputError(f"{line.role} is not finite where it applies; look for a division by zero or log(0)")
        return placed

    def _speed(self) -> sp.Expr:
        """The speed of the far end of the domain."""
        front = self.statement.quantities.get(self.length)
        return front._replace(in_t=1).symbol if front else self.length.diff(t)

    def _scalar(self, line: Line, end: sp.Expr | None) -> sp.Expr:
        """A condition, an ODE or an output. A bare field is its value at `end`, and is refused without one."""
        expression = rewritten(line.expression, INTEGRAL, lambda part: self._integral(Line(part.args[0], line.role)))
        expression = rewritten(expression, AT, lambda part: self._point(Line(part.args[0], line.role), part.args[1]))
        if end is None and (bare := self.statement.of_fields(expression)):
            raise InputError(f"{line.role}: give {bare[0]} a position, as in {bare[0]}(0), or put it in integral(...)")
        layer = self._layers()[-1] if end == RIGHT else 0
        return self._in_layer(Line(expression, line.role), layer, LEFT if end is None else end)

    def _point(self, line: Line, position: sp.Expr) -> sp.Expr:
        """A field at a position. Which layer holds it may depend on the parameters."""
        if position.free_symbols - self.defaults.keys() - self.length.free_symbols:
            raise InputError(f"{line.role}: a position may hold only numbers and parameters")
        if position == 0:
            return self._in_layer(line, 0, LEFT)
        if position == self.length:
            return self._in_layer(line, self._layers()[-1], RIGHT)
        inside = sp.And(position >= 0, position <= self.length * (1 + 1e-14))
        reason = f"{line.role} reads a field outside the domain; move that position, or change the length"
        if inside.subs(self.defaults) == sp.false:
            raise InputError(reason)
        self.requirements.append(Requirement(inside, reason))
        if len(self.cut.layers) == 1:
            return self._in_layer(line, 0, position / self.length)
        pieces = []
        for layer, (start, width) in enumerate(self.cut.layers):
            fraction = sp.Max(0, sp.Min(1, sp.cancel((position - start) / width)))
            pieces.append((self._in_layer(line, layer, fraction), position <= start + width))
        return sp.Piecewise(*pieces[:-1], (pieces[-1][0], True))

    def _integral(self, line: Line) -> sp.Expr:
        """The end values of one more field in each layer, whose slope is the integrand."""
        if line.expression.has(AT):
            raise InputError(f"{line.role}: a field inside integral(...) takes no position")
        if line.expression not in self.integrals:
            self.integrals[line.expression] = sum(self._layer_integral(line, layer) for layer in self._layers())
        return self.integrals[line.expression]

    def _layer_integral(self, line: Line, layer: int) -> sp.Expr:
        integrand = self._in_layer(line, layer, None) * self._lumped(self.cut.layers[layer].width)
        if not integrand.has(*self.names.values()) and integrand.is_polynomial(xi):
            # Without an unknown in it, the integral needs no field.
            primitive = sp.Poly(integrand, xi).integrate()
            return primitive.eval(1)
        field = len(self.fields)
        self.fields.append(Field("", layer, 1))
        self.equations.append(self._name(_Key(field, 1, 0, None)) - integrand)
        self.conditions.append(self._name(_Key(field, 0, 0, LEFT)))
        return self._name(_Key(field, 0, 0, RIGHT))

    def _joints(self) -> list[sp.Expr]:
        """The conditions that join each layer to the next."""
        joints = []
        for layer, (name, order, equation) in itertools.product(self._layers()[:-1], self.paired):
            for kept in continuous(self.statement, self.cut, equation.expression, name, order, layer):
                line = Line(kept, equation.role)
                joints.append(self._in_layer(line, layer, RIGHT) - self._in_layer(line, layer + 1, LEFT))
        return joints
