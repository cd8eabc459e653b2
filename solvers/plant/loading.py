"""Plants by name or by file. Built-in plants are files like any user's, found by listing their folder."""

from __future__ import annotations

import copy
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from solvers.parameters import unknown_name
from solvers.plant.description import Plant
from solvers.runtime.clock import compiling
from solvers.several.settings import check_input_count
from solvers.status import InputError

_FOLDER = Path(__file__).parents[1] / "plants"
_Loaded = TypeVar("_Loaded")
_cache_clearers: list[Callable[[], None]] = []


@cache
def plant_names() -> tuple[str, ...]:
    """The names of the built-in plants."""
    return tuple(sorted(path.stem.replace("_", "-") for path in _FOLDER.glob("[!_]*.py")))


def load_plant(plant: str | Path | Plant) -> Plant:
    """The built-in plant of this name, or the one that a `.py` file defines. A `Plant` is returned as it is.

    Names and files that are joined by + stand side by side, each with an input of its own.
    """
    if isinstance(plant, Plant):
        return plant
    name = str(plant)
    if "+" in name and not os.path.isfile(os.path.expanduser(name)):  # noqa: PTH111, PTH113 (a long name is no error)
        check_input_count(name.count("+") + 1)
        return _side_by_side(tuple(map(load_plant, name.split("+"))))
    if is_python_file(name):
        return plant_from_source(name, read_source(Path(name)))
    if name not in plant_names():
        raise unknown_name("plant", name, (*plant_names(), "path/to/file.py"))
    return _built_in(name)


@cache
def _side_by_side(plants: tuple[Plant, ...]) -> Plant:
    from solvers.several.side_by_side import SideBySide

    return SideBySide(*plants)


@cache
def _built_in(name: str) -> Plant:
    return plant_from_source(name, read_source(_FOLDER / f"{name.replace('-', '_')}.py"))


def named_apart(plants: Iterable[object]) -> dict[Plant, Plant]:
    """Numbered copies of those `Plant`s that share a name, as all do that were made in Python and not in a file."""
    made = list(dict.fromkeys(plant for plant in plants if isinstance(plant, Plant) and not plant.source))
    copies = {}
    for plant in made:
        namesakes = [other for other in made if other.name == plant.name]
        if len(namesakes) > 1:
            copies[plant] = copy.copy(plant)
            copies[plant].name = f"{plant.name} {namesakes.index(plant) + 1}"
    return copies


def is_python_file(name: object) -> bool:
    """Whether a name or a path is that of a Python file. Some systems write the suffix in capitals."""
    return str(name).lower().endswith(".py")


def read_source(path: Path) -> str:
    """The text of a user's Python file."""
    try:
        return path.expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"cannot read {path}: it is not UTF-8 text; save it as UTF-8") from None


def run_source(name: str, source: str) -> dict[str, Any]:
    """Run a user's Python file and return what it defines. Prints go to standard error; a failure names its line."""
    # A dataclass, and so an Equinox module, looks up its own module while it is being defined.
    module = sys.modules[f"<{name}>"] = ModuleType(f"<{name}>")
    module.__file__ = name
    namespace = vars(module)
    try:
        with compiling(), redirect_stdout(sys.stderr):
            exec(compile(source, name, "exec"), namespace)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except SyntaxError as error:
        place = f"{error.filename or name}, line {error.lineno}" if error.lineno else name
        raise InputError(f"{place}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name]
        place = f"{name}, line {lines[-1]}" if lines else name
        raise InputError(f"{place}: {type(error).__name__}: {error}") from None
    finally:
        sys.modules.pop(module.__name__, None)
    return namespace


def cached_by_source(load: Callable[[str, str], _Loaded]) -> Callable[[str, str], _Loaded]:
    """Cache what `load(name, source)` makes of a user's file, until `forget_user_files`."""
    cached = cache(load)
    _cache_clearers.append(cached.cache_clear)
    return cached


def forget_user_files() -> None:
    """Have each user's file run anew when it is next loaded, since the data or modules that it reads may differ."""
    for clear in _cache_clearers:
        clear()


@cached_by_source
def plant_from_source(name: str, source: str) -> Plant:
    """The one `Plant` that `source` defines. The pair (name, source) is how a plant travels to other processes."""
    defined = {value for value in run_source(name, source).values() if isinstance(value, Plant)}
    found = defined - {piece for plant in defined for piece in _pieces_of(plant)}
    if len(found) != 1:
        raise InputError(f"{name} defines {len(found)} plants, but it needs exactly one: plant = Plant(...)")
    plant = found.pop()
    plant.name = name
    plant.source = source
    return plant


def _pieces_of(plant: Plant) -> Iterator[Plant]:
    """The plants that stand in series or side by side in this one, which its file may well define too."""
    for piece in (*plant.made_of, *plant.channels):
        yield piece
        yield from _pieces_of(piece)
