"""The paper is judged by its own methods, at its own size."""

from pathlib import Path

import numpy as np
import pytest

from bench.experiment import Claim, Scale, UnavailableError, load_experiment
from bench.recipe import true_diffusion_field
from bench.rows import read_csv
from solvers import plan

ROOT = Path(__file__).parents[2]


@pytest.fixture
def signals():
    (path,) = (ROOT / "results").glob("cpu-*/rows/paper_signals.csv")
    return read_csv(path)


def verdicts(rows):
    exhibits = load_experiment("paper_signals").present(rows)
    return {exhibit.where: exhibit.verdict for exhibit in exhibits if isinstance(exhibit, Claim)}


@pytest.mark.parametrize("name", ["paper_fields", "paper_signals", "paper_training"])
def test_a_standard_run_leaves_the_rows_of_the_papers_network_alone(name):
    with pytest.raises(UnavailableError, match="--scale paper"):
        load_experiment(name).measure(Scale.STANDARD)


def test_verdicts_follow_the_raw_error_and_the_printed_law(signals):
    only_projected = verdicts(signals.assign(raw_error=0.1, abs_error=1e-9, loop_status="diverged"))
    assert set(only_projected.values()) == {"does not hold"}
    as_claimed = verdicts(signals.assign(raw_error=2e-4, loop_status="ok"))
    assert set(as_claimed.values()) == {"holds"}
    on_one_plant = verdicts(signals.assign(raw_error=np.where(signals["plant"] == "rad", 2e-4, 0.1)))
    assert on_one_plant["Fig. 5–8"] == "holds in part"


def test_a_small_network_decides_nothing(signals):
    assert set(verdicts(signals.assign(scale="smoke")).values()) == {"not tested at this scale"}


def test_the_field_that_some_readings_are_given_runs_from_the_sine_to_the_dither():
    values = {"omega": np.array([7.0]), "a": np.array([0.3])}
    t = np.linspace(0, 1, 9)[None]
    np.testing.assert_allclose(true_diffusion_field(values, 0 * t, t), 0.3 * np.sin(7 * t), atol=1e-14)
    np.testing.assert_allclose(true_diffusion_field(values, 1 + 0 * t, t), plan("diffusion", values).dither(t[0]))
