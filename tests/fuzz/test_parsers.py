"""Whatever users type gives a result or one clear line. The examples are the same on every run."""

import os
from contextlib import contextmanager

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bench.settings import parse_values
from bench.sweeps.cells import expand
from bench.sweeps.spec import read_spec
from solvers import InputError, Plant, read_samples
from solvers.plant.notation import parse, t
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import sp

EFFORT = int(os.environ.get("FUZZ_EFFORT", "1"))
"""How many times the usual number of examples to try."""


def fuzz(examples):
    checks = list(HealthCheck)
    return settings(
        max_examples=examples * EFFORT, derandomize=True, deadline=None, database=None, suppress_health_check=checks
    )


@contextmanager
def result_or_one_line():
    try:
        yield
    except InputError as error:
        assert len(str(error).splitlines()) == 1


NUMBERS = ["0", "1", "2", "-1", "0.5", "12", "0.333333333", "1.0000001", "1000", "1e20", "1e-20", "1e300", "pi"]
UNARY = ["exp", "log", "sqrt", "sin", "tan", "atan", "cosh", "tanh", "abs", "heaviside", "-"]


def formulas(names, functions=(), leaves=5):
    def grown(inner):
        return st.one_of(
            st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "*", "/", "**"]), inner),
            st.builds("{}({})".format, st.sampled_from([*UNARY, *functions]), inner),
            st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner),
            st.builds("where({} {} {}, {}, {})".format, inner, st.sampled_from(["<", ">="]), inner, inner, inner),
        )

    return st.recursive(st.sampled_from(names) | st.sampled_from(NUMBERS), grown, max_leaves=leaves)


@st.composite
def mistyped(draw, texts, slips):
    """A text with a few characters dropped, and a slip in their place."""
    text = draw(texts)
    start = draw(st.integers(0, len(text)))
    return text[:start] + draw(st.sampled_from(slips) | st.text(max_size=2)) + text[start + draw(st.integers(0, 2)) :]


SLIPS = [*"(),=<#\n'\"[].j_x²−\\\0", " and ", " if ", "**", "u_", "1j"]
SIGNALS = formulas(["t"], leaves=8)


@fuzz(300)
@given(SIGNALS | mistyped(SIGNALS, SLIPS))
def test_expressions(text):
    with result_or_one_line():
        assert isinstance(parse("the input", text, [t]), sp.Expr)


POINTWISE = formulas(["u", "u_x", "x", "k", "D", "theta", "u_t", "u_xx"], ["dx", "dx", "re", "conj"])
LUMPED = formulas(["u", "u_x", "u(0.5)", "u_x(D)", "k", "theta", "u_t", "x", "t"], ["integral", "u", "dx", "im"], 3)
ENDS = {"left": "u_x = 0", "right": "u = theta"}
STATEMENTS = [
    {"equation": "u_t = u_xx + {p}", **ENDS},
    {"equation": "u_t = dx({p}*u_x)", **ENDS},
    {"equation": "u_tt + u_t = {p}*u_xx", **ENDS},
    {"equation": "u_t = 1j*u_xx + {p}", **ENDS, "output": "re(u(0))"},
    {"equation": "u_t + {p}*u_x = 0", "left": "u = theta"},
    {"equation": "u_t = u_xx", "left": "u_x = {l}", "right": "u = theta"},
    {"equation": "u_t = u_xx", "left": "u_x = 0", "right": "{l} = theta"},
    {"equation": "u_t = u_xx", **ENDS, "output": "{l}"},
    {"equation": "u_t = u_xx - z", **ENDS, "odes": "z_t = {l} - z", "output": "z"},
    {"equation": ["u_t = u_xx - w", "w_t = w_x + {p}"], "left": "u_x = 0", "right": ["u = theta", "w = {l}"]},
]


@st.composite
def statements(draw):
    parts = {"p": draw(POINTWISE), "l": draw(LUMPED)}
    statement = {
        role: [text.format(**parts) for text in texts] if isinstance(texts, list) else texts.format(**parts)
        for role, texts in draw(st.sampled_from(STATEMENTS)).items()
    }
    role = draw(st.sampled_from([None] * 8 + list(statement)))
    if isinstance(statement.get(role), str):
        statement[role] = draw(mistyped(st.just(statement[role]), SLIPS))
    return statement


@fuzz(150)
@given(statements())
def test_statements(statement):
    with result_or_one_line():
        system = Plant(**statement, parameters={"k": 2}).system
        rows = [*system.rows, *system.outputs]
        slopes = [row.diff(term) for row in rows for term in system.terms]
        names = sorted(sp.Tuple(*rows).free_symbols, key=str)
        with np.errstate(all="ignore"):
            assert len(array_function(names, rows + slopes, np)(*np.full(len(names), 0.5))) == len(rows + slopes)


ANYTHING = st.recursive(
    st.sampled_from([None, True, 0, -1, 2.5, 1j, 10**400, np.nan, "", "auto", "k", "1:2:3", "u = 0", b"1", "a\nb"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["k", "D", "omega", 1]), inner),
    max_leaves=3,
)
ARGUMENTS = ["equation", "left", "right", "odes", "output", "length", "parameters", "settings", "part", "exact"]


@fuzz(100)
@given(st.sampled_from(ARGUMENTS), ANYTHING)
def test_arguments_of_the_wrong_kind(name, value):
    with result_or_one_line():
        assert Plant(**{"equation": "u_t = u_xx", **ENDS, name: value}).system.fields


NUMERALS = st.sampled_from([*NUMBERS, "-0", "1e308", "-1e308", "5e-324", "nan", "inf", "auto", "", "log", "007", "３"])
VALUES = st.builds(str.join, st.sampled_from([",", ":", ", ", ";"]), st.lists(NUMERALS, min_size=1, max_size=4))
RANGES = st.builds("{}:{}:{}{}".format, NUMERALS, NUMERALS, st.integers(0, 5), st.sampled_from(["", ":log"]))


@fuzz(400)
@given(VALUES | RANGES | mistyped(RANGES, SLIPS) | ANYTHING)
def test_values(text):
    with result_or_one_line():
        found = parse_values("omega", text)
        assert found.ndim == 1 and len(found)
        assert np.isfinite(found).all() or "auto" in str(text)


CELLS = st.sampled_from([*NUMBERS, "0,5", "1,000", "1.2.3", "1e999", "1e308", "", "t", "theta", "#N/A", '"3"', "٣"])
ROWS = st.lists(st.lists(CELLS, min_size=1, max_size=3), max_size=5)
TABLES = st.builds(lambda mark, rows: "\n".join(map(mark.join, rows)), st.sampled_from(",;\t "), ROWS)


@fuzz(300)
@given(text=TABLES | mistyped(st.just("t,theta\n0,1\n0.5,2\n1,3\n"), [*SLIPS, "\r", ";"]))
def test_signal_files(text, tmp_path):
    (tmp_path / "signal.csv").write_bytes(text.encode())
    with result_or_one_line():
        samples = read_samples(tmp_path / "signal.csv")
        assert np.isfinite(samples.values).all() and (samples.points[1:] > samples.points[:-1]).all()


SPEC = """task = "seek"
plant = ["diffusion", "transport"]
law = "paper"
batch = 64
[grid]
omega = "5:20:4:log"
plant.D = [0.5, 1]
[[cases]]
K = 0.1
[sobol]
points = 8
ranges.a = "0.1:0.3"
"""
KEYS = ["task", "plant", "law", "dither", "objective", "floquet", "grid", "cases", "sobol", "slurm", "batch", "format"]


def cells_of(spec):
    families = expand(read_spec(spec))
    return [family.values(np.arange(1)) for family in families]


@fuzz(200)
@given(text=mistyped(st.just(SPEC), [*SLIPS, "-", "0", "e99", ":"]))
def test_spec_files(text, tmp_path):
    (tmp_path / "spec.toml").write_bytes(text.encode())
    with result_or_one_line():
        assert cells_of(tmp_path / "spec.toml")


@fuzz(200)
@given(st.sampled_from(KEYS), ANYTHING)
def test_spec_dictionaries(key, value):
    with result_or_one_line():
        assert cells_of({"task": "seek", "plant": "diffusion", key: value})
