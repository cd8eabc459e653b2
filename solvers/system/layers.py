"""Jumps and spikes in x: where they cut the domain into layers, and what is continuous across them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from solvers.plant.notation import t, x
from solvers.plant.statement import DX, Line, Quantity, Statement
from solvers.runtime.symbolic import sp
from solvers.status import InputError
from solvers.system.normal_form import Layer, Requirement

MOST_LAYERS = 32

_NARROW = 0.01
"""A Gaussian whose width is below this share of the domain gets a layer of its own."""

_WIDTHS = 7
"""That layer reaches out to so many widths, where the Gaussian is below round-off."""

_REORDERED = (
    "these values move a jump in x past another jump or an end of the domain; "
    "keep the layers in order, or make the values the defaults of a plant of their own"
)

_SPIKE_OUTSIDE = (
    "these values move the plant's narrow Gaussian out of the domain; "
    "keep it inside, or make the values the defaults of a plant of their own"
)


@dataclass(frozen=True)
class Layering:
    """The layers in the order that the defaults give them.

    Attributes:
        truths: for each layer, what every comparison in x comes to there.
    """

    layers: tuple[Layer, ...]
    truths: tuple[Mapping[sp.Basic, sp.Basic], ...]
    requirements: tuple[Requirement, ...]

    def inside(self, expression: sp.Expr, layer: int) -> sp.Expr:
        """The branch of an expression that holds in a layer."""
        return expression.xreplace(self.truths[layer])

    def jumps(self, expression: sp.Expr, layer: int) -> bool:
        """Whether the expression changes its form between this layer and the next."""
        return bool(self.inside(expression, layer) != self.inside(expression, layer + 1))


def layering(
    statement: Statement, lines: Iterable[Line], length: sp.Expr, defaults: Mapping[sp.Symbol, float]
) -> Layering:
    """Cut the domain wherever a comparison in x and the parameters alone changes."""
    varying = (t, *statement.quantities, *statement.inputs)
    roles = {jump: line.role for line in lines for jump in line.expression.atoms(sp.Rel)}
    comparisons = sorted((jump for jump in roles if jump.has(x) and not jump.has(*varying)), key=str)
    if not comparisons:
        spike = _around_a_spike(statement.equations, length, varying, defaults)
        return spike or Layering((Layer(sp.S.Zero, length),), ({},), ())
    if not _is_fixed(length, varying, defaults):
        raise InputError(f"{roles[comparisons[0]]} jumps in x, which needs a domain of fixed length")

    end = float(length.subs(defaults))
    # The defaults put the cuts in order. `holds` gathers what other values must satisfy to keep that order.
    cuts: dict[float, sp.Expr] = {}
    holds: list[sp.Basic] = []
    for comparison in comparisons:
        for root in _roots(comparison, roles[comparison], defaults):
            place = float(root.subs(defaults))
            if not 0 < place < end:
                holds.append(root <= 0 if place <= 0 else root >= length)
                continue
            # Jumps that coincide at the defaults share a cut, and so must go on coinciding.
            cut = cuts.setdefault(round(place / end, 12), root)
            if root != cut:
                holds.append(sp.Abs(root - cut) < 1e-12 * length)
    if len(cuts) >= MOST_LAYERS:
        raise InputError(f"the jumps in x make {len(cuts) + 1} layers, past the limit of {MOST_LAYERS}")

    layers = _between([sp.S.Zero, *(cuts[place] for place in sorted(cuts)), length])
    truths = []
    for layer in layers:
        at_middle = {jump: jump.subs(x, layer.start + layer.width / 2) for jump in comparisons}
        truth = {jump: middle.subs(defaults) for jump, middle in at_middle.items()}
        holds += [layer.width > 0, *(middle if truth[jump] else ~middle for jump, middle in at_middle.items())]
        truths.append(truth)
    requirements = tuple(Requirement(condition, _REORDERED) for condition in dict.fromkeys(holds))
    return Layering(layers, tuple(truths), requirements)


def _is_fixed(length: sp.Expr, varying: Sequence[sp.Expr], defaults: Mapping[sp.Symbol, float]) -> bool:
    """Whether the domain's length holds nothing but numbers and parameters."""
    return not length.has(*varying) and not length.free_symbols - defaults.keys()


def _between(edges: Sequence[sp.Expr]) -> tuple[Layer, ...]:
    return tuple(Layer(start, stop - start) for start, stop in itertools.pairwise(edges))


def _around_a_spike(
    lines: Sequence[Line], length: sp.Expr, varying: Sequence[sp.Expr], defaults: Mapping[sp.Symbol, float]
) -> Layering | None:
    """Three layers, if the plant holds one Gaussian in x that is narrow at the defaults and lies inside the domain."""
    if not _is_fixed(length, varying, defaults):
        return None
    end = float(length.subs(defaults))
    spikes = set()
    for exponent in {part.args[0] for line in lines for part in line.expression.atoms(sp.exp)}:
        # The exponent −(x − centre)²/width² has the second derivative −2/width².
        bend = exponent.diff(x, 2) if exponent.has(x) and exponent.is_polynomial(x) else sp.S.Zero
        slope = exponent.diff(x).subs(x, 0) if bend else sp.S.Zero
        if not bend or (bend.free_symbols | slope.free_symbols) - defaults.keys() or exponent.has(sp.I):
            continue
        centre = sp.cancel(-slope / bend)
        is_narrow = bend.subs(defaults) < -2 / (_NARROW * end) ** 2
        if is_narrow and 0 < centre.subs(defaults) < end:
            spikes.add((centre, sp.sqrt(-2 / bend)))
    if len(spikes) != 1:
        return None
    centre, width = spikes.pop()
    # Other values may widen the spike, or move it towards an end.
    reach = sp.Min(_WIDTHS * width, centre / 2, (length - centre) / 2)
    layers = _between([sp.S.Zero, centre - reach, centre + reach, length])
    return Layering(layers, ({},) * 3, (Requirement(reach > 0, _SPIKE_OUTSIDE),))


def _roots(comparison: sp.Rel, role: str, defaults: Mapping[sp.Symbol, float]) -> list[sp.Expr]:
    """The x at which both sides are equal. Each abs is tried with either sign."""
    gap = comparison.lhs - comparison.rhs
    moduli = [modulus for modulus in gap.atoms(sp.Abs) if modulus.has(x)]
    roots = []
    for signs in itertools.product((1, -1), repeat=len(moduli)):
        signed = {modulus: sign * modulus.args[0] for modulus, sign in zip(moduli, signs, strict=True)}
        branch = gap.xreplace(signed)
        if not branch.is_polynomial(x) or sp.degree(branch, x) > 2:
            raise InputError(f"{role}: the place of the jump {comparison} cannot be found; compare x with positions")
        for root in sp.roots(branch, x):
            on_branch = (argument.subs(x, root).subs(defaults) >= 0 for argument in signed.values())
            if root.subs(defaults).is_real and all(on_branch):
                roots.append(root)
    return roots


def continuous(
    statement: Statement, cut: Layering, equation: sp.Expr, name: str, order: int, layer: int
) -> list[sp.Expr]:
    """The `order` expressions that are continuous from a layer to the next, for the field of this equation.

    They are the field and its derivatives, except that a flux which jumps in form inside `dx(...)` stands in for
    the derivative that it holds.
    """
    kept = [Quantity(name, in_x).symbol for in_x in range(order)]
    expression = equation
    for in_x in reversed(range(order)):
        fluxes = _outermost_fluxes(expression)
        placeholders = {flux: sp.Symbol(f"flux {i}", real=True) for i, flux in enumerate(fluxes)}
        flat = expression.xreplace(placeholders)
        highest = Quantity(name, in_x + 1).symbol
        weights = {flux.args[0]: flat.diff(placeholder) for flux, placeholder in placeholders.items()}
        leading = [flux for flux in weights if statement.expanded(flux).has(kept[in_x])]
        if not leading:
            break
        # Integrating the equation across the joint leaves only what stands under a derivative.
        weights[kept[in_x]] = weights.get(kept[in_x], 0) + flat.diff(highest)
        shown = {placeholder: flux for flux, placeholder in placeholders.items()}
        total = sp.Add(*(weight / weights[leading[0]] * flux for flux, weight in weights.items())).xreplace(shown)
        if cut.jumps(total, layer):
            kept[in_x] = total
        expression = total
    return kept


def _outermost_fluxes(expression: sp.Basic) -> list[sp.Expr]:
    if isinstance(expression, DX):
        return [expression]
    return list(dict.fromkeys(flux for part in expression.args for flux in _outermost_fluxes(part)))
