"""SymPy, with its answers remembered, so that a process which asks nothing new never imports it.

Write `from solvers.runtime.symbolic import sp`, and use `sp` as you would SymPy. Its expressions and functions are then
`StandIn`s, and whatever you do to them is a question, such as "call `diff` with u". SymPy's values are immutable, so a
question always has the same answer, and `solvers.runtime.answers` keeps that on disk. Two things differ:

- SymPy cannot call you back. For `expression.replace(kind, function)`, write `rewritten(expression, kind, function)`.
- A `Dummy` is new each time, so asking for one imports SymPy. Take a symbol whose name no user could type.

A subclass of one of SymPy's classes stands in a module that imports SymPy itself, and is reached by `stand_in_module`.
"""

from __future__ import annotations

import builtins
import hashlib
import importlib
import importlib.util
import operator
import sys
import threading
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from solvers.runtime.answers import ANSWERS
from solvers.runtime.clock import compiling

Name = bytes
"""What identifies a value in every process. That of an expression is a hash of its tree, and so equal ones share it."""

_FLEETING = b"fleeting "
"""The start of the name of an expression that holds a `Dummy`."""

_PLAIN = (type(None), bool, int, float, complex, str, slice)


class StandIn:
    """One of SymPy's values, known by its name. There is only one for each name."""

    __array_ufunc__ = None  # NumPy's scalars then leave arithmetic to us.

    def __init__(self, name: Name) -> None:
        self._name = name
        self._sets: dict[str, set[object]] = {}
        # An integer is named by its digits, and as a key it is the same as Python's.
        self._hash = hash(int(name) if name.lstrip(b"-").isdigit() else int.from_bytes(name))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float | complex):
            return bool(_ask("eq", self, other))
        return self is other

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # Other libraries probe for such names.
            raise AttributeError(attribute)
        answer = self._sets[attribute] if attribute in self._sets else _ask("getattr", self, attribute)
        # The caller may change a collection, so each gets its own.
        if isinstance(answer, set):
            return self._sets.setdefault(attribute, answer).copy()
        if not isinstance(answer, list | dict):
            setattr(self, attribute, answer)
        return answer

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        return _ask("call", self, arguments, keywords)

    def __iter__(self) -> Iterator[Any]:
        return iter(_ask("tuple", self))

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, StandIn) and _ask("isinstance", instance, self)

    def _sympy_(self) -> Any:
        """The value itself, which is what `sympy.sympify` makes of a stand-in."""
        with _lock:
            _catch_up()
            return _values[self._name]

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object]]:
        return _unpickled, (self._sympy_(),)


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or")
_OTHER_OPERATORS = ("neg", "pos", "abs", "invert", "lt", "le", "gt", "ge", "getitem")
_CONVERSIONS = ("bool", "int", "float", "complex", "str", "repr", "format", "len")
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, f"__{name}__") for name in (*_ARITHMETIC, *_OTHER_OPERATORS, "eq")},
    **{name: getattr(builtins, name) for name in (*_CONVERSIONS, "tuple", "getattr", "isinstance")},
    "call": lambda function, arguments, keywords: function(*arguments, **keywords),
    "import": lambda module, _edition: importlib.import_module(module),
}


def _define_operators() -> None:
    def method(operation: str) -> Callable[..., Any]:
        return lambda self, *others: _ask(operation, self, *others)

    def reflected(operation: str) -> Callable[..., Any]:
        return lambda self, other: _ask(operation, other, self)

    for name in (*_ARITHMETIC, *_OTHER_OPERATORS, *_CONVERSIONS):
        setattr(StandIn, f"__{name}__", method(name))
    for name in _ARITHMETIC:
        setattr(StandIn, f"__r{name}__", reflected(name))


_define_operators()


class _Question(NamedTuple):
    """One of the `_OPERATIONS` and its operands, with names in place of values."""

    operation: str
    operands: tuple[object, ...]

    @property
    def key(self) -> bytes:
        return _digest(repr(tuple(self)).encode())


_lock = threading.RLock()
_stand_ins: dict[Name, StandIn] = {}
_values: dict[Name, object] = {}
"""What SymPy has made in this process."""
_owed: list[_Question] = []
"""The questions whose remembered answers brought new stand-ins, in order. SymPy has yet to make those values."""


def _ask(operation: str, *operands: object) -> Any:
    question = _Question(operation, _mapped(_name_of_operand, operands))
    key = question.key
    with _lock:
        if key not in ANSWERS:
            return _mapped(_stand_in, _new_answer(question))
        count = len(_stand_ins)
        answer = _mapped(_stand_in, ANSWERS[key])
        if len(_stand_ins) > count:
            _owed.append(question)
        return answer


@compiling()
def _new_answer(question: _Question) -> object:
    _catch_up()
    answer = _worked_out(question)
    if _FLEETING.decode() not in repr((question, answer)):
        ANSWERS[question.key] = answer
    return answer


def _catch_up() -> None:
    """Have SymPy make the value of every stand-in.

    It need not give them in the same order as before: it walks through a `Max` as Python hashes in this process.
    """
    for question in _owed:
        _worked_out(question)
        _mapped(_require_value, ANSWERS[question.key])
    _owed.clear()


def _require_value(leaf: object) -> object:
    if isinstance(leaf, Name) and leaf not in _values:
        ANSWERS.forget()
        raise RuntimeError("SymPy contradicts an answer in the cache, which is now cleared; run the command again")
    return leaf


def _worked_out(question: _Question) -> object:
    """SymPy's answer, with names in place of values."""
    operands = _mapped(lambda leaf: _values[leaf] if isinstance(leaf, Name) else leaf, question.operands)
    return _mapped(partial(_registered, origin=question.key), _OPERATIONS[question.operation](*operands))


def _mapped(change: Callable[[Any], object], value: Any) -> Any:
    """A copy of nested collections, with `change` applied to each leaf. An iterator becomes a tuple."""
    if type(value) in (StandIn, Name, *_PLAIN):
        return change(value)
    if isinstance(value, tuple | Iterator | KeysView | ValuesView | ItemsView):
        return tuple([_mapped(change, item) for item in value])
    if isinstance(value, list):
        return [_mapped(change, item) for item in value]
    if isinstance(value, set | frozenset):
        # Filled in one order, a set of stand-ins is walked in one order, and so leads to the same questions.
        return set(sorted(map(change, value), key=hash))  # noqa: C414
    if isinstance(value, Mapping):
        return {_mapped(change, key): _mapped(change, item) for key, item in value.items()}
    return change(value)


def _name_of_operand(leaf: object) -> object:
    if isinstance(leaf, StandIn):
        return leaf._name
    if isinstance(leaf, np.generic):
        return leaf.item()
    if type(leaf) in _PLAIN:
        return leaf
    raise TypeError(f"a {type(leaf).__name__} cannot be handed to SymPy's stand-ins")


def _stand_in(leaf: object) -> object:
    if not isinstance(leaf, Name):
        return leaf
    if leaf not in _stand_ins:
        _stand_ins[leaf] = StandIn(leaf)
    return _stand_ins[leaf]


def _registered(value: Any, origin: Name) -> object:
    """The name of a value, which is kept under it. A function or a matrix is named by the question that led to it."""
    if type(value) in _PLAIN:
        return value
    is_tree = isinstance(value, type | sys.modules["sympy"].Basic)
    name = _name_of_tree(value) if is_tree else origin
    _values.setdefault(name, value)
    return name


@lru_cache(maxsize=2**16, typed=True)
def _name_of_tree(tree: Any) -> Name:
    """The name of an expression, or of its class."""
    sympy = sys.modules["sympy"]
    if isinstance(tree, type):
        assumptions = sorted(getattr(tree, "default_assumptions", {}).items())
        return _digest(repr((tree.__module__, edition(tree.__module__), tree.__name__, assumptions)).encode())
    if isinstance(tree, sympy.Integer) and abs(tree.p) < 2**63:
        return b"%d" % tree.p
    parts = [_name_of_tree(part) for part in tree.args] or [sympy.srepr(tree).encode()]
    name = _digest(repr((_name_of_tree(tree.__class__), parts)).encode())
    is_fleeting = isinstance(tree, sympy.Dummy) or any(part.startswith(_FLEETING) for part in parts)
    return _FLEETING + name if is_fleeting else name


def _digest(content: bytes) -> Name:
    return hashlib.blake2b(content, digest_size=16).digest()


@cache
def edition(module: str | None) -> str:
    """What changes when a module's answers may: SymPy's version, and the text of a module of ours."""
    release = _file_of("sympy").with_name("release.py").read_bytes()
    is_ours = module and module.partition(".")[0] != "sympy"
    return _digest(release + (_file_of(str(module)).read_bytes() if is_ours else b"")).hex()


def _file_of(module: str) -> Path:
    spec = importlib.util.find_spec(module)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin)


def stand_in_module(module: str) -> Any:
    """A module of SymPy's, or one of ours that imports nothing but SymPy, without importing it."""
    return _ask("import", module, edition(module))


def _unpickled(value: object) -> Any:
    """The stand-in for a value of SymPy's own."""
    with _lock:
        return _stand_in(_registered(value, origin=_FLEETING + b"%d" % id(value)))


def rewritten(expression: sp.Expr, kind: type | tuple[type, ...], change: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """The expression with `change` applied to each part of this kind, from the inside."""
    if not expression.has(*(kind if isinstance(kind, tuple) else [kind])):
        return expression
    parts = tuple(rewritten(part, kind, change) for part in expression.args)
    rebuilt = expression if parts == expression.args else expression.func(*parts)
    return change(rebuilt) if isinstance(rebuilt, kind) else rebuilt


if TYPE_CHECKING:
    import sympy as sp
else:
    sp = stand_in_module("sympy")
