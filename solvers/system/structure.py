"""The one place that knows the parts: each is rewritten into the normal form, and the fast paths are chosen."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from solvers.plant.notation import FIELD, Vocabulary, parse, sigma, symbol, t, u, u_t, u_tt, u_x, u_xx, x
from solvers.plant.parts import BoundaryDamper, DelayLine, FreeBoundary, Part, PrescribedBoundary
from solvers.plant.statement import AT, INTEGRAL, Line, Quantity, Statement
from solvers.runtime.symbolic import rewritten, sp
from solvers.status import InputError
from solvers.system.building import check_count, normal_form, pair_fields
from solvers.system.normal_form import System
from solvers.system.special import DelayKernel, EndForm, Front, ScalarForm

Defaults = Mapping[sp.Symbol, float]


def build_system(statement: Statement, part: Part, length: sp.Symbol | None, defaults: Defaults) -> System:
    """The system of a plant. `defaults` holds all its parameters, and `length` is None where the part sets it."""
    check_count(statement, pair_fields(statement))
    is_several = len(statement.inputs) > statement.parts
    _check_inputs_act(statement, is_several)
    if is_several and type(part) is not Part:
        raise InputError(f"{type(part).__name__} is for a plant with one input; join such plants with SideBySide")
    if isinstance(part, FreeBoundary):
        return _with_front(statement, part, defaults)
    if isinstance(part, PrescribedBoundary):
        length = parse("the boundary position", part.position, (t, *defaults))
    if not statement.outputs:
        statement = _with_default_output(statement, length)
    scalar = _scalar_form(statement, length)
    _check_output_is_free(statement, scalar)

    line = damper = None
    if isinstance(part, DelayLine):
        _require(part, scalar and _is_transport(scalar), "u_t = u_x with u = theta on the right")
        line = DelayKernel(None if part.kernel is None else parse("the kernel", part.kernel, (*defaults, sigma)))
        if line.density is not None:
            statement = _with_kernel(statement, line.density.subs(sigma, length - x))
    elif isinstance(part, BoundaryDamper):
        wanted = "u_tt = u_xx with u_x = 0 on the left and u = theta on the right"
        _require(part, scalar and _is_string(scalar), wanted)
        damper = symbol("plant.c0")
        statement = _with_damper(statement, damper)

    system = normal_form(statement, length, tuple(defaults), defaults)
    if isinstance(part, PrescribedBoundary):
        plain = scalar and scalar.order == 2 and scalar.time_order == 1 and system.homogeneous
        _require(part, plain, "with a linear equation of second order in x, theta on the right and Theta at x = 0")
        system = replace(system, frozen=normal_form(statement, system.length.subs(t, 0), tuple(defaults), defaults))
    return replace(system, scalar=scalar if len(system.layers) == 1 else None, line=line, damper=damper)


def _check_inputs_act(statement: Statement, is_several: bool) -> None:
    """Each input must enter the plant. Of a complex one, either part will do."""
    stated = (*statement.equations, *statement.left, *statement.right, *statement.odes)
    inputs = {theta.name: (theta,) for theta in statement.inputs} if is_several else {"theta": statement.inputs}
    for name, parts in inputs.items():
        if not any(line.expression.has(*parts) for line in stated):
            raise InputError(f"an equation or a condition must hold the input {name}, as in right='u = {name}'")


def _require(part: Part, fits: object, statement: str) -> None:
    if not fits:
        raise InputError(f"{type(part).__name__} is for the plant {statement}")


def _is_transport(scalar: ScalarForm) -> bool:
    return scalar.time_order == 1 and scalar.rate == u_x and _sets_and_reads_values(scalar)


def _is_string(scalar: ScalarForm) -> bool:
    is_free_at_left = scalar.left is not None and not (scalar.left.expression / u_x).has(u, u_x)
    return scalar.time_order == 2 and scalar.rate == u_xx and is_free_at_left and _sets_and_reads_values(scalar)


def _sets_and_reads_values(scalar: ScalarForm) -> bool:
    """Whether θ and Θ are u itself, at the two ends."""
    return bool(scalar.right.expression == u and scalar.output.expression == u)


def _with_default_output(statement: Statement, length: sp.Expr) -> Statement:
    """The first field at the end away from the input, or its slope where a condition there fixes its value."""
    driven_left = any(line.expression.has(*statement.inputs) for line in statement.left)
    driven_right = any(line.expression.has(*statement.inputs) for line in statement.right)
    at_right = driven_left and not driven_right
    names = statement.fields[: len(statement.inputs)]
    value = Quantity(names[0]).symbol
    conditions = statement.right if at_right else statement.left
    fixed = any(line.expression.free_symbols & statement.quantities.keys() == {value} for line in conditions)
    read = [Quantity(name, int(fixed)).symbol for name in names]
    outputs = tuple(Line(AT(name, length) if at_right else name, f"the output {name.name!r}") for name in read)
    return replace(statement, outputs=outputs)


def _scalar_form(statement: Statement, length: sp.Expr | None, input_left: bool = False) -> ScalarForm | None:
    """The statement as a `ScalarForm`, if it is one."""
    if len(statement.fields) > 1 or statement.states or len(statement.right) != 1 or len(statement.inputs) > 1:
        return None
    name = statement.fields[0]
    theta = statement.inputs[0]
    orders = ((0, 0), (1, 0), (2, 0), (0, 1), (0, 2))
    renamed = {Quantity(name, *order).symbol: field for order, field in zip(orders, FIELD, strict=True)}
    equation = statement.equations[0].expression
    expanded = statement.expanded(equation)
    if equation.has(theta, sp.Piecewise) or not renamed.keys() >= set(statement.of_fields(expanded)):
        return None
    residual = expanded.xreplace(renamed)
    value_and_slope = {Quantity(name).symbol, Quantity(name, 1).symbol}

    def end_form(line: Line, position: sp.Expr | None, driven: bool) -> EndForm | None:
        """The line as an `EndForm`, if it is linear in u and u_x at `position`. A `driven` one is solved for θ."""
        here = rewritten(line.expression, AT, lambda point: point.args[0] if point.args[1] == position else point)
        if here.has(AT, INTEGRAL, x, t) or here.has(theta) != driven:
            return None
        here = statement.expanded(here)
        if not set(statement.of_fields(here)) <= value_and_slope:
            return None
        here = here.xreplace(renamed)
        if any(here.diff(unknown).has(u, u_x, theta) for unknown in (u, u_x, theta)) or here.has(sp.Piecewise):
            return None
        if driven:
            here = sp.expand(-here.subs(theta, 0) / here.diff(theta), multinomial=False)
        return EndForm(here.diff(u), here.diff(u_x), here.subs({u: 0, u_x: 0})) if here.has(u, u_x) else None

    left = [end_form(line, sp.S.Zero, input_left) for line in statement.left]
    right = end_form(statement.right[0], length, not input_left)
    output = end_form(statement.outputs[0], sp.S.Zero, False)
    if right is None or output is None or None in left:
        return None
    highest = u_tt if residual.has(u_tt) else u_t
    rate = -residual.subs(highest, 0) / residual.diff(highest)
    return ScalarForm(
        residual,
        rate,
        order=1 + len(left),
        time_order=2 if highest == u_tt else 1,
        left=left[0] if left else None,
        right=right,
        output=output,
    )


def _check_output_is_free(statement: Statement, scalar: ScalarForm | None) -> None:
    if scalar and scalar.left:
        determinant = scalar.left.value * scalar.output.slope - scalar.left.slope * scalar.output.value
        if sp.expand(determinant, multinomial=False) == 0:
            raise InputError(
                f"{statement.outputs[0].role} is fixed by {statement.left[0].role}; measure something else"
            )


def _with_state(statement: Statement, name: str) -> Statement:
    quantities = {quantity.symbol: quantity for quantity in (Quantity(name), Quantity(name, 0, 1))}
    return replace(statement, states=(*statement.states, name), quantities={**statement.quantities, **quantities})


def _with_kernel(statement: Statement, weight: sp.Expr) -> Statement:
    """Θ is the lumped unknown about which the weighted field has no mean. Written so, the plant stays linear."""
    mean = Quantity("kernel mean")
    balance = Line(INTEGRAL(weight * (Quantity(statement.fields[0]).symbol - mean.symbol)), "the kernel")
    return replace(_with_state(statement, mean.name), odes=(balance,), outputs=(Line(mean.symbol, "the output"),))


def _with_damper(statement: Statement, gain: sp.Expr) -> Statement:
    """Integrating the damper's equation once in t gives u(D) + c₀ ∫u_t dx = θ."""
    name = statement.fields[0]
    condition = Quantity(name).symbol + gain * INTEGRAL(Quantity(name, 0, 1).symbol) - statement.inputs[0]
    return replace(statement, right=(Line(condition, statement.right[0].role),))


def _with_front(statement: Statement, part: FreeBoundary, defaults: Defaults) -> System:
    """The front is a lumped state, which is the domain's length and the output."""
    wanted = "u_t = alpha*u_xx with -k*u_x = theta on the left and u = T_m on the right, in any coefficients"
    value = Quantity(statement.fields[0])
    scalar = _scalar_form(replace(statement, outputs=(Line(value.symbol, "the output"),)), None, input_left=True)
    _require(part, scalar and scalar.left and scalar.time_order == 1, wanted)
    assert scalar is not None and scalar.left is not None
    diffusivity = scalar.rate / u_xx
    is_flux = scalar.left.value == 0 and scalar.left.constant == 0
    _require(part, is_flux and scalar.right.slope == 0 and not diffusivity.has(*FIELD, x, t), wanted)

    position = Quantity("front")
    speed = position._replace(in_t=1).symbol
    slope = value._replace(in_x=1).symbol
    known = Vocabulary({**Vocabulary.of((*defaults, slope)).names, "s_t": speed})
    stefan = parse("the Stefan condition", part.condition or f"s_t = -{slope}", known, equation=True)
    mobility = stefan.diff(slope) / stefan.diff(speed)
    if mobility.has(slope, speed, sp.zoo, sp.nan) or mobility == 0 or stefan.subs({slope: 0, speed: 0}) != 0:
        raise InputError(f"the Stefan condition {part.condition!r} must make s_t a multiple of {slope}")

    motion = Line(speed + mobility * AT(slope, position.symbol), "the Stefan condition")
    statement = replace(
        _with_state(statement, position.name), odes=(motion,), outputs=(Line(position.symbol, "the output"),)
    )
    front = Front(
        diffusivity=diffusivity,
        conductivity=-scalar.left.slope,
        melting=-scalar.right.constant / scalar.right.value,
        mobility=mobility,
    )
    return replace(normal_form(statement, position.symbol, tuple(defaults), defaults), scalar=scalar, front=front)
