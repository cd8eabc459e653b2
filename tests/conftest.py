import json

import pytest

from bench.cli import main
from tests.shapes import check_the_source


def pytest_configure(config):
    # The checks cost time, which the benchmarks would count.
    if not config.option.benchmark:
        check_the_source()


@pytest.fixture
def espinn(tmp_path, monkeypatch, capsys):
    """Run a command line in a scratch folder; gives the exit status, the output (parsed, if JSON) and the errors."""
    monkeypatch.chdir(tmp_path)

    def call(line):
        status = main(line.split())
        out, err = capsys.readouterr()
        return status, json.loads(out, parse_constant=pytest.fail) if "--json" in line and out else out, err

    return call
