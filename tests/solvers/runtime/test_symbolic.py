"""SymPy's stand-ins against SymPy itself, in this process and from the cache in later ones."""

import marshal
import operator
import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import sympy

from solvers.runtime.storage import read_checked, write_checked
from solvers.runtime.symbolic import rewritten, sp

ROOT = Path(__file__).parents[3]


def random_expressions(library, seed):
    """The same steps for any library: each new expression is made of earlier ones."""
    draw = random.Random(seed)
    x, y = library.symbols("x y", real=True)
    made = [x, y, library.Symbol("x"), library.Integer(1), library.Float(1), library.Rational(1, 3)]
    steps = [
        operator.add,
        operator.mul,
        lambda first, second: draw.choice([1, 1.0, np.float64(0.5), 2]) * first - second,
        lambda first, second: library.sin(first).diff(x) + abs(second),
        lambda first, second: first.xreplace({y: second}),
        lambda first, second: library.Add(first, second, evaluate=False),
    ]
    for _ in range(12):
        made.append(draw.choice(steps)(draw.choice(made), draw.choice(made)))
    return made


@pytest.mark.parametrize("seed", range(10))
def test_stand_ins_give_sympys_expressions_and_are_equal_when_those_are(seed):
    ours = random_expressions(sp, seed)
    true = random_expressions(sympy, seed)
    assert [sympy.sympify(expression) for expression in ours] == true
    assert [[first == second for first in ours] for second in ours] == [[a == b for a in true] for b in true]
    assert [expression == 1 for expression in ours] == [expression == 1 for expression in true]
    assert [isinstance(e, sp.Add | sp.Mul) for e in ours] == [isinstance(e, sympy.Add | sympy.Mul) for e in true]


def test_an_integer_is_the_same_key_as_pythons():
    assert {-1: "minus one", 1: "one"}[sp.Integer(2) - 3] == "minus one"


def test_changing_an_answer_does_not_change_the_next():
    x = sp.Symbol("x")
    (x + 1).free_symbols.clear()
    assert (x + 1).free_symbols == {x}


def test_each_dummy_is_new():
    assert sp.Dummy() - sp.Dummy() != 0


def test_rewriting_works_from_the_inside():
    x = sp.Symbol("x", positive=True)
    assert rewritten(1 + sp.sin(x * sp.sin(x)), sp.sin, lambda sine: sine.args[0] ** 2) == 1 + x**6


def test_a_stand_in_survives_pickling():
    expression = sp.exp(sp.Symbol("x", real=True)) + 2
    assert pickle.loads(pickle.dumps(expression)) is expression


def test_threads_get_the_same_stand_ins():
    with ThreadPoolExecutor(4) as threads:
        first, *others = threads.map(lambda _: random_expressions(sp, seed=99), range(4))
    assert all(other == first for other in others)


PROGRAM = """
import sys
from solvers.runtime.symbolic import sp

x = sp.Symbol("x")
print((x * sp.exp(x)).diff(x, int(sys.argv[1])), "sympy" in sys.modules)
"""


def last_line_of(program, cache, argument, **settings):
    environment = {**os.environ, "ESPINN_CACHE": str(cache), "PYTHONPATH": str(ROOT), **settings}
    command = [sys.executable, "-c", program, str(argument)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return (done.stdout or done.stderr).splitlines()[-1]


def derivative(cache, order):
    """What a new process prints: that derivative of x·exp(x), and whether it has imported SymPy."""
    return last_line_of(PROGRAM, cache, order)


def test_a_later_process_imports_sympy_only_for_a_new_question(tmp_path):
    assert derivative(tmp_path, 2) == "(x + 2)*exp(x) True"
    assert derivative(tmp_path, 2) == "(x + 2)*exp(x) False"
    assert derivative(tmp_path, 3) == "(x + 3)*exp(x) True"
    assert derivative(tmp_path, 2) == "(x + 2)*exp(x) False"

    for file in (tmp_path / "sympy").iterdir():
        file.write_bytes(file.read_bytes().replace(b"(x + 2)", b"(x + 7)"))
    assert derivative(tmp_path, 2) == "(x + 2)*exp(x) True"
    assert derivative(tmp_path, 2) == "(x + 2)*exp(x) False"


def test_answers_that_sympy_contradicts_are_not_built_upon(tmp_path):
    derivative(tmp_path, 2)
    (file,) = (tmp_path / "sympy").iterdir()
    answers = marshal.loads(read_checked(file))
    first_key = next(iter(answers))
    write_checked(file, marshal.dumps({**answers, first_key: marshal.dumps(b"another name")}))
    assert "SymPy contradicts an answer in the cache" in derivative(tmp_path, 2)
    assert derivative(tmp_path, 2) == "(x + 2)*exp(x) True"


WALK = """
import sys
from solvers.runtime.symbolic import sp

parts = sp.preorder_traversal(sp.sympify("Max(a, b, c, d, e, f)"))
print(sum(parts[1:]) * int(sys.argv[1]))
"""


def test_an_answer_whose_order_varies_between_processes_is_built_upon(tmp_path):
    for n in (2, 3, 4):
        assert last_line_of(WALK, tmp_path, n, PYTHONHASHSEED=str(n)) == " + ".join(f"{n}*{name}" for name in "abcdef")
