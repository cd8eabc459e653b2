"""Every experiment of bench/experiments, under `pytest --benchmark`. Each times its own calls, so it runs once."""

import gc

import pytest

from bench import rows
from bench.experiment import Headline, Scale, UnavailableError, experiment_names, load_experiment
from bench.report import results


@pytest.mark.parametrize("name", experiment_names())
def test_measure(name, benchmark, staged, pytestconfig):
    experiment = load_experiment(name)
    scale = Scale(pytestconfig.option.scale)
    arguments = (scale, pytestconfig.option.method) if experiment.takes_methods else (scale,)
    # What earlier experiments have left would lengthen each collection of garbage in this one.
    gc.collect()
    gc.freeze()
    try:
        measured = benchmark.pedantic(experiment.measure, arguments, rounds=1)
    except UnavailableError as reason:
        pytest.skip(str(reason))
    stored = rows.read_csv(results.store(measured, name, scale, staged))
    exhibits = list(experiment.present(stored))
    assert len(stored) == len(measured) > 0
    assert exhibits
    benchmark.extra_info.update(scale=scale, **{h.what: h.measured for h in exhibits if isinstance(h, Headline)})
