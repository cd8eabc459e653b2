"""The notation in which plants are stated, and its translation to SymPy."""

from __future__ import annotations

import ast
import keyword
import operator
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, pairwise

from solvers.parameters import unknown_name
from solvers.runtime.symbolic import rewritten, sp
from solvers.status import InputError


@cache
def symbol(name: str) -> sp.Symbol:
    """The symbol for a variable, or for the parameter with this key."""
    return sp.Symbol(name, real=True)


u, u_x, u_xx, u_t, u_tt = FIELD = tuple(map(symbol, ("u", "u_x", "u_xx", "u_t", "u_tt")))
"""A single field and its derivatives, in the order in which generated functions take them."""

x, t, theta, sigma = map(symbol, ("x", "t", "theta", "sigma"))
omega, a, r = map(symbol, ("omega", "a", "r"))

LONGEST = 10_000
"""Characters in one equation."""

_LARGEST_EXPONENT = 1000
_LARGEST_COMPLEX_EXPONENT = 16
_DEEPEST = 40
_MOST_BITS = 10_000
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "·": "*", "⋅": "*", "×": "*", "≤": "<=", "≥": ">="})
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_SPELLED_OUT = {"θ": "theta", "π": "pi"}
_MARK = "ǃ"
"""A letter that is appended to Python's keywords while they are parsed, so that `lambda` can name a parameter."""


def _where(condition: sp.Basic, first: sp.Expr, second: sp.Expr) -> sp.Expr:
    return sp.Piecewise((first, condition), (second, True))


def _is_complex(expression: sp.Expr) -> bool:
    return bool(expression.has(sp.I) and rewritten(expression, sp.Abs, lambda _: symbol("a modulus")).has(sp.I))


def _ordered(expression: sp.Expr) -> sp.Expr:
    """An expression that is about to be compared."""
    if _is_complex(expression):
        raise InputError("complex numbers cannot be compared; compare their re, im or abs")
    return expression


def _power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """SymPy's powers of fractions are exact, so one with many digits would take for ever. That one is rounded."""
    if exponent.is_number and abs(exponent) > _LARGEST_EXPONENT:
        raise InputError(f"an exponent is past the limit of {_LARGEST_EXPONENT}")
    if exponent.is_Integer and abs(exponent) > _LARGEST_COMPLEX_EXPONENT and _is_complex(base):
        raise InputError(f"an exponent of a complex number is past the limit of {_LARGEST_COMPLEX_EXPONENT}")
    factor, rest = base.as_independent(*base.free_symbols, as_Add=False) if base.free_symbols else (base, sp.S.One)
    if not (exponent.is_Rational and factor.is_real and factor != 0):
        return base**exponent
    bits = sum(number.p.bit_length() + number.q.bit_length() for number in factor.atoms(sp.Rational))
    if bits * max(abs(exponent.p), exponent.q) <= _MOST_BITS or abs(factor) == 1:
        return base**exponent
    rounded = _number(float(abs(factor).evalf(30) ** exponent.evalf(30)))
    return rounded * (sp.sign(factor) * rest) ** exponent


def _exp(argument: sp.Expr) -> sp.Expr:
    """SymPy turns exp(c log z) into a power, which needs the same care as any other."""
    powers = []
    rest = []
    for term in sp.Add.make_args(argument):
        factor, other = term.as_coeff_Mul()
        if isinstance(other, sp.log):
            powers.append(_power(other.args[0], factor))
        else:
            rest.append(term)
    return sp.Mul(*powers) * sp.exp(sp.Add(*rest))


FUNCTIONS: dict[str, Callable[..., sp.Expr]] = {
    "exp": _exp,
    **{name: getattr(sp, name) for name in ("log", "sqrt", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh")},
    "abs": sp.Abs,
    "min": lambda *parts: sp.Min(*map(_ordered, parts)),
    "max": lambda *parts: sp.Max(*map(_ordered, parts)),
    "where": _where,
    "heaviside": lambda z: _where(_ordered(z) >= 0, sp.S.One, sp.S.Zero),
}

OPERATORS: dict[type, Callable[..., sp.Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
COMPARISONS = {ast.Lt: sp.Lt, ast.LtE: sp.Le, ast.Gt: sp.Gt, ast.GtE: sp.Ge}
_CONNECTIVES = {ast.And: sp.And, ast.Or: sp.Or, ast.BitAnd: sp.And, ast.BitOr: sp.Or}


@dataclass(frozen=True)
class Vocabulary:
    """What the names in a text stand for, alone and when called. Only a `complex` one takes `1j`.

    The functions in `pairs` take a position on a rectangle.
    """

    names: Mapping[str, sp.Expr]
    functions: Mapping[str, Callable[..., sp.Expr]] = field(default_factory=lambda: FUNCTIONS)
    complex: bool = False
    pairs: frozenset[str] = frozenset()

    @classmethod
    def of(cls, symbols: Iterable[sp.Symbol]) -> Vocabulary:
        """These symbols under their bare names, π and the elementary functions."""
        return cls({"pi": sp.pi, **{spelling(s.name.removeprefix("plant.")): s for s in symbols}})


def spelling(name: str) -> str:
    """One spelling for letters that look alike, such as the micro sign and Greek mu."""
    normal = unicodedata.normalize("NFKC", name)
    return _SPELLED_OUT.get(normal, normal)


def cleaned(text: str) -> str:
    """The text on one line, without comments, and with typeset signs as a keyboard has them."""
    joined = " ".join(line.partition("#")[0] for line in text.splitlines())
    raised = re.sub(f"[{_SUPERSCRIPTS}]+", r"**(\g<0>)", joined)
    plain = unicodedata.normalize("NFKC", raised).translate(_TYPOGRAPHY).replace("^", "**")
    return " ".join(re.sub(r"\w+", lambda word: spelling(word[0]), plain).split())


def parse(role: str, text: object, vocabulary: Vocabulary | Iterable[sp.Symbol], *, equation: bool = False) -> sp.Expr:
    """Read an expression or, as its left side minus its right, an equation. `role` names it in errors."""
    known = vocabulary if isinstance(vocabulary, Vocabulary) else Vocabulary.of(vocabulary)
    try:
        if not isinstance(text, str):
            raise InputError("it must be text in quotes")
        if len(text) > LONGEST:
            raise InputError(f"it is past the limit of {LONGEST:,} characters")
        sides = re.split("(?<![<>!])==?", cleaned(text))
        if len(sides) != (2 if equation else 1):
            raise InputError("it needs exactly one '='; give several in a list" if equation else "it takes no '='")
        first, *rest = (_translate(_tree(side), known) for side in sides)
        expression = first - sum(rest)
        if expression.has(sp.I) and not known.complex:
            raise InputError("it is not a finite real number")
    except (SyntaxError, RecursionError, MemoryError):
        raise InputError(
            f"{role} {text!r:.200} cannot be read: check the brackets, and write products with *"
        ) from None
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{role} {text!r:.200}: {error}") from None
    return expression


def bracket_depths(text: str) -> list[int]:
    """How many brackets are open at the start of a text, and after each of its letters."""
    changes = ((letter == "(") - (letter == ")") for letter in text)
    return list(accumulate(changes, initial=0))


def _tree(text: str) -> ast.expr:
    def marked(word: re.Match[str]) -> str:
        is_reserved = keyword.iskeyword(word[0]) and word[0] not in ("and", "or")
        return word[0] + _MARK if is_reserved else word[0]

    if max(bracket_depths(text)) > _DEEPEST:
        raise InputError(f"its brackets are nested past the limit of {_DEEPEST}")
    with warnings.catch_warnings(action="ignore"):  # Python warns of `1or 2`, which is refused below.
        return ast.parse(re.sub(r"\w+", marked, text.strip()), mode="eval").body


def _translate(node: ast.expr, known: Vocabulary) -> sp.Expr:
    """A number or a formula. Each constant part is checked as it is made, before SymPy spends time on it."""
    expression = _arithmetic(node, known)
    if expression.has(sp.zoo, sp.nan, sp.oo, -sp.oo, sp.AccumBounds):
        raise InputError("it is not a finite real number")
    if expression.is_number:
        value = complex(expression)
        if value.imag and not known.complex:
            raise InputError("it is not a finite real number")
        _check_range(abs(value))
        if expression.has(sp.Function):  # To compare tanh(1e20) with 1 exactly, SymPy would need endless digits.
            return _number(value.real) + sp.I * _number(value.imag)
    return expression


def _arithmetic(node: ast.expr, known: Vocabulary) -> sp.Expr:
    match node:
        case ast.Constant(value=int() | float() as number):
            return _number(number)
        case ast.Constant(value=complex() as number):
            return sp.I * _number(number.imag)
        case ast.Name(id=marked):
            name = marked.removesuffix(_MARK)
            if name not in known.names:
                raise InputError(f"{unknown_name('symbol', name, known.names)}, or add it to parameters")
            return known.names[name]
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            return OPERATORS[type(op)](_translate(left, known), _translate(right, known))
        case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
            return OPERATORS[type(op)](_translate(operand, known))
        case ast.Call(func=ast.Name(id=marked), args=arguments, keywords=[]):
            return _call(marked.removesuffix(_MARK), arguments, known)
        case ast.Tuple():
            raise InputError("a comma cannot stand here; write decimals with a point, and thousands without a mark")
        case ast.Compare() | ast.BoolOp():
            raise InputError(f"{_shown(node)} is true or false; for a number, write where(condition, 1, 0)")
    raise InputError(f"{_shown(node)} is not arithmetic: use numbers, symbols, + - * / ** and functions")


def _call(name: str, arguments: list[ast.expr], known: Vocabulary) -> sp.Expr:
    if name not in known.functions:
        if name in known.names:
            raise InputError(f"{name} takes no arguments here: write {name} alone, and * for a product")
        raise unknown_name("function", name, known.functions)
    if name in known.pairs:
        if len(arguments) != 2:
            raise InputError(f"a position on a rectangle is a pair, as in {name}(0, 0.5)")
        return known.functions[name](*(_translate(each, known) for each in arguments))
    if name == "log" and len(arguments) == 2 and not isinstance(arguments[0], ast.Constant):
        return sp.log(*(_translate(each, known) for each in arguments))  # To a base.
    # SymPy would take a second argument, such as the 5 of sqrt(2,5), for an option.
    at_least_two = max(len(arguments), 2)
    wanted = {"where": 3, "min": at_least_two, "max": at_least_two}.get(name, 1)
    if len(arguments) != wanted:
        hint = "; write decimals with a point" * (len(arguments) > wanted)
        raise InputError(f"{name} takes {wanted} argument{'s' * (wanted > 1)}, not {len(arguments)}{hint}")
    if name == "where":
        condition, first, second = arguments
        return known.functions[name](_condition(condition, known), _translate(first, known), _translate(second, known))
    return known.functions[name](*(_translate(each, known) for each in arguments))


def _condition(node: ast.expr, known: Vocabulary) -> sp.Basic:
    match node:
        case ast.BoolOp(op=op, values=operands):
            return _CONNECTIVES[type(op)](*(_condition(operand, known) for operand in operands))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _CONNECTIVES:
            return _CONNECTIVES[type(op)](_condition(left, known), _condition(right, known))
        case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in COMPARISONS for op in ops):
            sides = [_translate(side, known) for side in (left, *others)]
            pairs = pairwise(map(_ordered, sides))
            return sp.And(*(COMPARISONS[type(op)](*pair) for op, pair in zip(ops, pairs, strict=True)))
    raise InputError("where needs a comparison first, as in where(x < 0.5, k1, k2)")


def _shown(node: ast.expr) -> str:
    return f"{ast.unparse(node).replace(_MARK, '')!r:.200}"


def _check_range(number: float) -> None:
    if not abs(number) < 1e308:
        raise InputError("a number is past the range of floating point")


def _number(number: float) -> sp.Rational:
    """The decimal that was typed, exactly, so that like terms cancel."""
    _check_range(number)
    return sp.Rational(repr(float(number)))
