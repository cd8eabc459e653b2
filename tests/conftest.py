import gc
import json
import os

import pytest

from bench.cli import main
from tests.shapes import check_the_source


def pytest_configure(config):
    if config.option.benchmark:  # They time what users get.
        return
    check_the_source()
    # Every core has a worker already, and idle threads of linear algebra spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(1_000_000)


@pytest.fixture(autouse=True)
def _garbage_of_one_test(pytestconfig):
    """Compilers leave millions of objects. Those that outlive their test are not searched for garbage again."""
    yield
    if not pytestconfig.option.benchmark:
        gc.collect()
        gc.freeze()


@pytest.fixture
def unoptimised(monkeypatch):
    """For XLA's programs that run briefly, such as networks that take a few steps."""
    from tests import compiler

    compiler.compile_at(compiler.UNOPTIMISED, monkeypatch)


@pytest.fixture
def lightly_optimised(monkeypatch):
    """For networks that train until they are accurate."""
    from tests import compiler

    compiler.compile_at(compiler.LIGHTLY_OPTIMISED, monkeypatch)


@pytest.fixture
def espinn(tmp_path, monkeypatch, capsys):
    """Run a command line in a scratch folder; gives the exit status, the output (parsed, if JSON) and the errors."""
    monkeypatch.chdir(tmp_path)

    def call(line):
        status = main(line.split())
        out, err = capsys.readouterr()
        return status, json.loads(out, parse_constant=pytest.fail) if "--json" in line and out else out, err

    return call
