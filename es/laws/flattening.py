"""From statements to `Equations`: expand the indices, order the signals, work out the starts, and drop the unused."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

from es.laws import equations as known
from es.laws.equations import PERIOD, TINY, Delay, Equations, Mean, Setting, State, Tone, indexed, symbols_of
from es.laws.expressions import CALLS, AbstractReader, Indices
from es.laws.statements import Kind, LawError, Place, Statement
from solvers.parameters import NON_NEGATIVE, POSITIVE, REAL, unknown_name
from solvers.plant.notation import a, omega, symbol, t
from solvers.runtime.symbolic import sp
from solvers.several.settings import indexed as setting_name
from solvers.status import InputError

# The names of the language: those that all inputs share, those of each input, and those that only a default may read.
_SHARED = {s.name: s for s in (t, known.y, known.random, omega, a, known.sense)}
_SHARED |= {"Pi": PERIOD, "pi": sp.pi, "tiny": TINY}
_PER_INPUT = ("Theta", "tau", "g0", "Theta_0", "a")
_FOR_DEFAULTS = {s.name: s for s in (known.curvature, known.largest_tau, known.condition)}
_DOMAINS = {ast.Gt: POSITIVE, ast.GtE: NON_NEGATIVE}


def flatten(statements: dict[str, Statement], inputs: int) -> Equations:
    """The equations for so many inputs. A mistake raises `LawError`, also on an unused line of the text's own."""
    if "theta" not in statements:
        last = [statement.place for statement in statements.values() if not statement.place.law]
        message = "the law ends without defining theta, the plant's input; add theta = Z/g0 + plan(a, omega)"
        raise LawError(message, max(last, default=None))
    theta = statements["theta"]
    allowed_indices = (1,) if inputs > 1 else (0, 1)
    if len(theta.indices) not in allowed_indices:
        counted = f"{inputs} inputs" if inputs > 1 else "1 input"
        message = f"the plant has {counted}, so the law must define theta[i], as multi does"
        raise LawError(message, theta.place)
    try:
        return _Flattener(statements, inputs).equations()
    except RecursionError:
        raise InputError("the law's signals or brackets are nested too deeply") from None


class _Entry(NamedTuple):
    """One entry of a statement, such as `Hhat[1,2]`."""

    name: str
    subscript: tuple[int, ...]


class _Flattener(AbstractReader):
    """Reads each statement when it is first named. What has memory is read later, which is how it breaks a loop.

    Attributes:
        values: what each entry that has been read stands for.
        reading: the entries that are being read, each named by the one before. One that comes twice closes a loop.
        deferred: calls that read the states, means and delays which have been named.
        place, places: the line that is being read, and that of each symbol, for messages.
        solutions: the result of each `solve`, by the names of its matrix and vector.
        changing: the symbols so far that are not constant.
    """

    def __init__(self, statements: dict[str, Statement], inputs: int) -> None:
        self.statements = statements
        self.inputs = inputs
        self.values: dict[_Entry, sp.Expr] = {}
        self.reading: list[_Entry] = []
        self.deferred: list[Callable[[], None]] = []
        self.place = statements["theta"].place
        self.places: dict[sp.Symbol, Place] = {}
        self.settings: list[Setting] = []
        self.signals: dict[sp.Symbol, sp.Expr] = {}
        self.memories: dict[sp.Symbol, State | Mean | Delay] = {}
        self.plans: dict[Tone, sp.Symbol] = {}
        self.solutions: dict[tuple[str, str], list[sp.Expr]] = {}
        self.changing = {t, known.y, known.random, *(indexed("Theta", [i + 1], inputs) for i in range(inputs))}

    @contextmanager
    def _at(self, place: Place) -> Iterator[None]:
        """Blame this line for any mistake inside the block."""
        outer = self.place
        self.place = place
        try:
            yield
        except LawError:
            raise
        except (InputError, TypeError, OverflowError) as error:
            raise LawError(str(error), place) from None
        finally:
            self.place = outer

    def _entries(self, name: str) -> dict[str, sp.Expr]:
        """Every entry of a statement, by the name of its symbol."""
        statement = self.statements[name]
        every = product(range(1, self.inputs + 1), repeat=len(statement.indices))
        with self._at(statement.place):
            if name in (*_SHARED, *_PER_INPUT, *_FOR_DEFAULTS, *CALLS):
                raise InputError(f"{name} is a name of the language; choose another")
            return {indexed(name, index, self.inputs).name: self.named(name, index) for index in every}

    def equations(self) -> Equations:
        # The text's own lines are all read, so that a mistake in an unused one shows too.
        for name, statement in self.statements.items():
            if not statement.place.law or statement.kind is Kind.SETTING:
                self._entries(name)
        theta = tuple(self._entries("theta").values())
        hessian = self._entries("Hhat") if "Hhat" in self.statements else {}
        while self.deferred:
            read_memory = self.deferred.pop(0)
            read_memory()
        starts: dict[sp.Symbol, sp.Expr] = {t: sp.S.Zero, known.random: sp.S.Zero}
        memories = {
            name: memory._replace(start=self._start(name, starts, ())) for name, memory in self.memories.items()
        }
        whole = Equations(
            settings=(),
            signals=self.signals,
            states={name: memory for name, memory in memories.items() if isinstance(memory, State)},
            means={name: memory for name, memory in memories.items() if isinstance(memory, Mean)},
            delays={name: memory for name, memory in memories.items() if isinstance(memory, Delay)},
            plans={name: tone for tone, name in self.plans.items()},
            theta=theta,
            reported=hessian,
        )
        return self._pruned(_merged(whole))

    def _pruned(self, whole: Equations) -> Equations:
        """Without what neither θ nor a reported signal depends on, and with the settings that are left."""
        needed = whole.sources_of(*whole.theta)
        others = {name.name: name for name in sorted(needed, key=str) if _bare_name(name) in ("Z", "U", "b")}
        needed |= whole.sources_of(*whole.reported.values())
        needed |= symbols_of(memory.start for memory in whole.memories.values())
        parts = {
            field: {name: entry for name, entry in getattr(whole, field).items() if name in needed}
            for field in ("signals", "states", "means", "delays", "plans")
        }
        pruned = replace(whole, reported=whole.reported | others, **parts)  # type: ignore[arg-type]
        used = set(pruned.constants)
        # A default reads only earlier settings, so one pass from the last finds all that are needed.
        for setting in reversed(self.settings):
            if setting.symbol in used:
                used |= setting.default.free_symbols
        return replace(pruned, settings=tuple(setting for setting in self.settings if setting.symbol in used))

    def _start(self, name: sp.Symbol, starts: dict[sp.Symbol, sp.Expr], waiting: tuple[sp.Symbol, ...]) -> sp.Expr:
        """The value of a symbol at t = 0."""
        if name in waiting:
            raise LawError(f"the start of {name} depends on itself; give it a number", self.places[name])
        if name not in starts:
            stated = self.memories[name].start if name in self.memories else self.signals.get(name)
            if stated is None:
                return name
            at_start = {part: self._start(part, starts, (*waiting, name)) for part in stated.free_symbols}
            starts[name] = stated.xreplace(at_start)
            if starts[name].has(sp.nan, sp.zoo):
                raise LawError(f"{name} is not finite at t = 0, where a start needs it", self.places[name])
        return starts[name]

    def named(self, name: str, index: tuple[int, ...]) -> sp.Expr:
        if name not in self.statements:
            return self._given(name, index)
        statement = self.statements[name]
        if len(index) != len(statement.indices):
            subscript = f"[{','.join(statement.indices)}]" if statement.indices else ""
            raise InputError(f"{statement.place} defines {name}{subscript}; write it with as many indices")
        entry = _Entry(name, index)
        if entry in self.reading:
            raise self._algebraic_loop(entry)
        if entry not in self.values:
            self.reading.append(entry)
            with self._at(statement.place):
                self.values[entry] = self._define(statement, index)
            self.reading.pop()
        return self.values[entry]

    def _algebraic_loop(self, entry: _Entry) -> LawError:
        """The error for an entry that needs itself. It points at a line of the text's own, if the loop has one."""
        loop = [*self.reading[self.reading.index(entry) :], entry]
        places = (self.statements[link.name].place for link in loop)
        place = next((place for place in places if not place.law), self.place)
        chain = " needs ".join(link.name for link in loop)
        return LawError(f"algebraic loop: {chain}; make one of them a state, as in x' = c*(f - x)", place)

    def _given(self, name: str, index: tuple[int, ...]) -> sp.Expr:
        """A name of the language, which no statement defines."""
        if name in _PER_INPUT and len(index) == 1:
            return indexed(name, index, self.inputs)
        in_default = bool(self.reading) and self.statements[self.reading[-1].name].kind is Kind.SETTING
        if in_default and name == known.curvature.name and len(index) == 1:
            return indexed(name, index, self.inputs)
        names = _SHARED | {each: symbol(each) for each in _PER_INPUT} | (_FOR_DEFAULTS if in_default else {})
        if name not in names:
            raise unknown_name("name", name, (*self.statements, *names))
        if index:
            raise InputError(f"{name} takes {'one' if name in _PER_INPUT else 'no'} index")
        if name not in _SHARED | _FOR_DEFAULTS and self.inputs > 1:
            raise InputError(f"there are {self.inputs} inputs, so write {name}[i]")
        return names[name]

    def _define(self, statement: Statement, index: tuple[int, ...]) -> sp.Expr:
        indices = dict(zip(statement.indices, index, strict=True))
        name = indexed(statement.name, index, self.inputs)
        if statement.kind is Kind.SETTING:
            return self._setting(statement, indices)
        if statement.kind is Kind.SIGNAL:
            return self._signal(name, self.read(statement.value, indices))
        return self._remember(name, State, statement.value, statement.start or ast.Constant(0), indices)

    def _signal(self, name: sp.Symbol, value: sp.Expr) -> sp.Expr:
        """A symbol for a value that changes. A constant stands for itself."""
        if self.changing.isdisjoint(value.free_symbols):
            return value
        self.signals[name] = value
        return self._changing(name)

    def _changing(self, name: sp.Symbol) -> sp.Symbol:
        self.changing.add(name)
        self.places[name] = self.place
        return name

    def _remember(
        self,
        name: sp.Symbol,
        kind: Callable[..., State | Mean | Delay],
        source: ast.expr,
        start: ast.expr,
        indices: Indices,
    ) -> sp.Symbol:
        """The symbol of a state, mean or delay. Its source may name that symbol, and so is read later."""

        def read() -> None:
            with self._at(self.places[name]):
                self.memories[name] = kind(self.read(source, indices), self.read(start, indices))

        self.deferred.append(read)
        return self._changing(name)

    def _constant(self, node: ast.expr, indices: Indices, role: str) -> sp.Expr:
        value = self.read(node, indices)
        if not self.changing.isdisjoint(value.free_symbols):
            raise InputError(f"{role} must be constant, and {ast.unparse(node)!r:.80} changes with time")
        return value

    def _setting(self, statement: Statement, indices: Indices) -> sp.Symbol:
        """Read `param k = auto(default) > 0`, where `auto` and the bound may be left out."""
        node = statement.value
        domain = REAL
        automatic = False
        match node:
            case ast.Compare(left=left, ops=[ast.Gt() | ast.GtE() as op], comparators=[ast.Constant(value=0)]):
                node = left
                domain = _DOMAINS[type(op)]
        match node:
            case ast.Call(func=ast.Name(id="auto"), args=[rule], keywords=[]):
                node = rule
                automatic = True
        default = self._constant(node, indices, "a default")
        if any(_bare_name(part) in ("g0", "sense", "Theta_0") for part in default.free_symbols):
            raise InputError("a default can read only omega, a, Pi, tau, curvature and other settings")
        name = statement.name
        if indices and self.inputs > 1:
            name = setting_name(name, *(number - 1 for number in indices.values()))
        self.settings.append(Setting(name, default, automatic, domain, statement.meaning))
        return self.settings[-1].symbol

    def primitive(self, name: str, arguments: list[ast.expr], indices: Indices) -> sp.Expr:
        label = symbol(f"{name}.{len(self.changing)}")
        if name == "mean":
            start = arguments[1] if len(arguments) > 1 else ast.Constant(0)
            return self._remember(label, Mean, arguments[0], start, indices)
        if name == "delay":
            lag = self._constant(arguments[1], indices, "a delay")
            start = arguments[2] if len(arguments) > 2 else arguments[0]
            return self._remember(label, partial(Delay, lag=lag), arguments[0], start, indices)
        if self.inputs > 1 and not indices:
            raise InputError("a plan belongs to one input, so its line needs an index, as in theta[i] = ...")
        amplitude, frequency, *rest = (self._constant(part, indices, "each argument of plan") for part in arguments)
        decay = rest[0] if rest else sp.S.Zero
        own_input = next(iter(indices.values()), 1)
        tone = Tone(amplitude, frequency, decay, input=own_input - 1)
        return self._changing(self.plans.setdefault(tone, label))

    def solved(self, matrix: str, vector: str, row: int) -> sp.Expr:
        if (matrix, vector) not in self.solutions:
            every = range(1, self.inputs + 1)
            lower = [[self.named(matrix, (i, j)) for j in every[:i]] for i in every]
            self.solutions[matrix, vector] = self._by_factors(lower, [self.named(vector, (i,)) for i in every])
        return self.solutions[matrix, vector][row - 1]

    def _by_factors(self, matrix: list[list[sp.Expr]], vector: list[sp.Expr]) -> list[sp.Expr]:
        """Solve L |D| Lᵀ x = vector, where matrix = L D Lᵀ without pivoting. |D| keeps x a direction of ascent."""

        def let(value: sp.Expr) -> sp.Expr:
            return self._signal(symbol(f"solve.{len(self.changing)}"), value)

        count = len(vector)
        lower: dict[tuple[int, int], sp.Expr] = {}
        diagonal: list[sp.Expr] = []
        for j in range(count):
            scaled = [let(lower[j, k] * diagonal[k]) for k in range(j)]
            column = [matrix[i][j] - sum(lower[i, k] * scaled[k] for k in range(j)) for i in range(j, count)]
            diagonal.append(let(column[0] + TINY))
            lower |= {(i, j): let(column[i - j] / diagonal[j]) for i in range(j + 1, count)}
        # Substitute forwards through L, and then backwards through |D| Lᵀ.
        x = list(vector)
        for i in range(count):
            x[i] = let(x[i] - sum(lower[i, k] * x[k] for k in range(i)))
        for i in reversed(range(count)):
            x[i] = let(x[i] / sp.Abs(diagonal[i]) - sum(lower[k, i] * x[k] for k in range(i + 1, count)))
        return x


def _bare_name(name: sp.Symbol) -> str:
    """A symbol's name without its indices."""
    return str(name.name).partition("[")[0]


def _merged(whole: Equations) -> Equations:
    """Means and delays that are written alike become one, as those of a symmetric matrix do."""
    first: dict[Mean | Delay, sp.Symbol] = {}
    alike = {name: first.setdefault(memory, name) for name, memory in (whole.means | whole.delays).items()}
    return whole if len(first) == len(alike) else whole.substituted(alike)
