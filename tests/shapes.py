"""Checks the source's shape annotations, such as `Float[Array, "members times"]`, in every call that a test makes.

The source imports jaxtyping only for type checkers, which saves each command the import. So its annotations are text,
and are read here. An axis of one name must have one length within a call, or within a record.
"""

import ast
import dataclasses
import functools
import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

import jaxtyping

ROOT = Path(__file__).parents[1]
PACKAGES = ("solvers", "pinn", "es", "bench")
DTYPES = ("Float", "Complex", "Inexact", "Int", "Integer", "Bool", "Num", "Shaped")


def expected(node):
    """The array type that an annotation states, a list of them for a tuple, or None if it states none."""
    match node:
        case ast.Subscript(ast.Name(dtype), ast.Tuple([_, ast.Constant(str(axes))])) if dtype in DTYPES:
            return getattr(jaxtyping, dtype)[Any, axes]
        case ast.Subscript(ast.Name("tuple"), ast.Tuple(items)):
            kinds = [expected(item) for item in items]
            return kinds if any(kinds) else None
        case ast.BinOp(left, ast.BitOr(), _):
            return expected(left)
    return None


def check(value, kind, where):
    """What is no array passes: the None of an optional one, or a placeholder that JAX puts in a record."""
    if isinstance(kind, list):
        for item, item_kind in zip(value or (), kind, strict=False):
            check(item, item_kind, where)
    elif kind and hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, kind):
        raise AssertionError(f"{where} is annotated {kind.__name__}, but is {value.dtype} of shape {value.shape}")


def checked(function, annotations):
    """The function with a check of each call, or the function itself if its annotations state no shape."""
    texts = {name: getattr(text, "__forward_arg__", text) for name, text in annotations.items()}
    kinds = {name: expected(ast.parse(text, mode="eval").body) for name, text in texts.items() if isinstance(text, str)}
    if not any(kinds.values()):
        return function
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args, **kwargs):
        result = function(*args, **kwargs)
        values = {**signature.bind(*args, **kwargs).arguments, "return": result}
        with jaxtyping.jaxtyped("context"):
            for name, value in values.items():
                check(value, kinds.get(name), f"{function.__qualname__}: {name}")
        return result

    return call


def check_class(cls):
    for name, member in list(vars(cls).items()):
        function = member.__func__ if isinstance(member, classmethod | staticmethod) else member
        if not inspect.isfunction(function):
            continue
        is_record = name == "__new__" or (name == "__init__" and dataclasses.is_dataclass(cls))
        wrapped = checked(function, inspect.get_annotations(cls if is_record else function))
        if wrapped is not function:
            type.__setattr__(cls, name, wrapped if member is function else type(member)(wrapped))


def check_the_source():
    """Import each module that states shapes, and put checked functions in place of its own wherever they are known."""
    replacements = {}
    for path in sorted(path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        source = path.read_text(encoding="utf-8")
        if "from jaxtyping import" not in source or not any(f"{dtype}[" in source for dtype in DTYPES):
            continue
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for member in list(vars(module).values()):
            if inspect.isclass(member) and member.__module__ == module.__name__:
                check_class(member)
            elif inspect.isfunction(member) and member.__module__ == module.__name__:
                replacements[member] = checked(member, member.__annotations__)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in PACKAGES:
            for key, member in list(vars(module).items()):
                if inspect.isfunction(member) and member in replacements:
                    setattr(module, key, replacements[member])
