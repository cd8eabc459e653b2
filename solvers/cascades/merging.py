"""The systems of stages in series, as one system."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from solvers.cascades.stages import MergedSystem, Stage
from solvers.plant.notation import symbol
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import Field, Layer, Requirement, System, Term


def kept_apart(names_by_stage: Sequence[Sequence[str]]) -> list[dict[str, str]]:
    """Each stage's names in the cascade. One that two stages share gets the stage's number, as in D_1 and D_2."""
    uses = Counter(name for names in names_by_stage for name in set(names))
    renamed = []
    for number, names in enumerate(names_by_stage, 1):
        own = {}
        for name in names:
            own[name] = name if uses[name] == 1 else f"{name}_{number}"
            while own[name] != name and own[name] in uses:
                own[name] += f"_{number}"
        renamed.append(own)
    return renamed


class _Layout:
    """Where the stages' unknowns stand in the cascade, and how each stage gets its input.

    The output of a stage takes the place of the next one's input. Point values cannot stand in a field's equation,
    so an input that acts inside the domain becomes an algebraic state, which a condition holds equal to the output.

    Attributes:
        numbers: by the index of a stage and the number of one of its unknowns, that unknown's number in the cascade.
        substituted: the inputs that an output replaces.
        links: the conditions of the inputs that became states.
    """

    def __init__(self, parts: Sequence[System]) -> None:
        self.fields: list[Field] = []
        self.layers: list[Layer] = []
        self.states: list[str] = []
        self.numbers: dict[tuple[int, int], int] = {}
        self.substituted: dict[sp.Symbol, sp.Expr] = {}
        self.links: list[sp.Expr] = []
        # Fields follow the layers, from the last stage to the first.
        for i in reversed(range(len(parts))):
            self._add_fields(i, parts[i])
        for i, part in enumerate(parts):
            for own, name in enumerate(part.states, len(part.fields)):
                self._add_state(i, own, name)
            if i > 0:
                self._connect(i, parts[i - 1], part)
        for j in range(len(parts[0].inputs)):
            self.numbers[0, parts[0].first_input + j] = len(self.fields) + len(self.states) + j

    def _add_fields(self, i: int, part: System) -> None:
        for own, field in enumerate(part.fields):
            self.numbers[i, own] = len(self.fields)
            self.fields.append(field._replace(layer=len(self.layers) + field.layer))
        start = self.layers[-1].start + self.layers[-1].width if self.layers else sp.S.Zero
        self.layers += [Layer(start + layer.start, layer.width) for layer in part.layers]

    def _add_state(self, i: int, own: int, name: str) -> None:
        self.numbers[i, own] = len(self.fields) + len(self.states)
        self.states.append(name)

    def _connect(self, i: int, before: System, part: System) -> None:
        for j, theta in enumerate(part.inputs):
            # A complex stage gets a real input from the stage before it.
            arriving = before.outputs[j].xreplace(self.substituted) if j < part.input_count else sp.S.Zero
            if arriving != 0 and any(equation.has(theta) for equation in part.equations):
                self._add_state(i, part.first_input + j, f"input {j + 1} of stage {i + 1}")
                self.links.append(theta - arriving)
            else:
                self.substituted[theta] = arriving


def merged(stages: Sequence[Stage], symbols: tuple[sp.Symbol, ...]) -> MergedSystem:
    """The system of a cascade whose parameters are `symbols`."""
    names = kept_apart([_stated_names(stage.system) for stage in stages])
    parts = [_apart(stage, own, number) for number, (stage, own) in enumerate(zip(stages, names, strict=True), 1)]
    layout = _Layout(parts)
    first = parts[0]

    def rows(of: Callable[[System], Sequence[sp.Expr]]) -> list[sp.Expr]:
        return [row.xreplace(layout.substituted) for part in reversed(parts) for row in of(part)]

    # As in any system, the conditions at the ends come first, then those of the states, and then the joints.
    equations = rows(lambda part: part.equations)
    at_ends = rows(lambda part: part.conditions[: sum(part.stated_at_ends)])
    of_states = rows(lambda part: part.conditions[sum(part.stated_at_ends) :][: len(part.states)])
    joints = rows(lambda part: part.conditions[sum(part.stated_at_ends) + len(part.states) :])
    conditions = (*at_ends, *of_states, *layout.links, *joints)
    of_last_stage = [row.xreplace(layout.substituted) for row in parts[-1].outputs[: first.input_count]]
    # The second part of a complex input is spent on the output that its own stage holds at zero.
    outputs = (*of_last_stage, *first.outputs[first.input_count :])

    used = sp.Tuple(*equations, *conditions, *outputs).free_symbols
    terms = {
        name: term._replace(unknown=layout.numbers[i, term.unknown])
        for i, part in enumerate(parts)
        for name, term in part.terms.items()
        if name in used
    }

    def rank(name: sp.Symbol) -> tuple[int, int, int, str]:
        term = terms[name]
        return term.unknown, term.in_x, term.in_t, str(term.place)

    return MergedSystem(
        fields=tuple(layout.fields),
        states=tuple(layout.states),
        inputs=first.inputs,
        layers=tuple(layout.layers),
        terms={name: terms[name] for name in sorted(terms, key=rank)},
        equations=tuple(equations),
        conditions=conditions,
        outputs=outputs,
        symbols=symbols,
        stated_at_ends=_total([stage.system.stated_at_ends for stage in stages]),
        requirements=tuple(requirement for part in parts for requirement in part.requirements),
        parts=first.parts,
        stages=tuple(stages),
        merged_ends=_total([stage.system.available_at_ends for stage in stages]),
    )


def _total(counts: Sequence[tuple[int, int]]) -> tuple[int, int]:
    return sum(left for left, _ in counts), sum(right for _, right in counts)


def _stated(name: str) -> str:
    """The user's name of a field or state: "psi" for "re(psi)"."""
    return name[3:-1] if name.endswith(")") else name


def _stated_names(system: System) -> list[str]:
    return [_stated(name) for name in (*(field.name for field in system.fields), *system.states) if name]


def _apart(stage: Stage, names: dict[str, str], number: int) -> System:
    """A stage's system in the cascade's parameters and names, with symbols that no other stage has."""
    system = stage.system
    renamed = {symbol(key): symbol(shared) for key, shared in stage.keys.items()}
    renamed |= {name: symbol(f"{name}#{number}") for name in (*system.terms, *system.inputs)}

    def each(rows: Sequence[sp.Expr]) -> tuple[sp.Expr, ...]:
        return tuple(row.xreplace(renamed) for row in rows)

    def placed(term: Term) -> Term:
        return term if term.place is None else term._replace(place=term.place.xreplace(renamed))

    def named(name: str) -> str:
        own = names.get(_stated(name), name)
        return f"{name[:3]}{own})" if name.endswith(")") else own

    return replace(
        system,
        fields=tuple(field._replace(name=named(field.name)) for field in system.fields),
        states=tuple(map(named, system.states)),
        inputs=each(system.inputs),
        layers=tuple(Layer(*each(layer)) for layer in system.layers),
        terms={renamed[name]: placed(term) for name, term in system.terms.items()},
        equations=each(system.equations),
        conditions=each(system.conditions),
        outputs=each(system.outputs),
        requirements=tuple(
            Requirement(holds.xreplace(renamed), f"in stage {number}, {reason}")
            for holds, reason in system.requirements
        ),
    )
