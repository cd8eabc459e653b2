"""What holds for every method and every part, ours or a user's: a member's result does not depend on its batch."""

from itertools import zip_longest
from pathlib import Path

import numpy as np
import pytest

import pinn
from pinn.methods import ROLES
from solvers import Options, plan

pytestmark = pytest.mark.usefixtures("unoptimised")

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_method.py"
PARTS = [pinn.part_names(role) for role in ROLES]
COMBINATIONS = ["+".join(filter(None, parts)) for parts in zip_longest(*PARTS)]
"""The fewest that hold every part, each once."""

SMALL = {"width": 4, "depth": 1, "points": 24, "edge_points": 8, "hard_boundary": 0, "memory": 3}
SMALL |= {"resample_period": 4, "balance_period": 3, "soap_period": 2}
VARIED = {"seed": [3, 4, 5], "steps": [14, 9, 12], "learning_rate": [1e-3, 1e-2, 3e-3], "batch_size": [24, 24, 7]}
VARIED |= {"fourier_scale": [1, 2, 3], "frequency": [1, 2, 3], "causality": [1, 2, 3], "rba_rate": [0.1, 0.2, 0.3]}


@pytest.mark.parametrize("name", [*pinn.method_names(), *COMBINATIONS, EXAMPLE], ids=lambda name: Path(name).name)
def test_a_member_is_the_same_alone_and_in_a_batch(name, tmp_path):
    method = pinn.load_method(name)
    known = {parameter.name for parameter in method.parameters}
    shared = {setting: value for setting, value in SMALL.items() if setting in known}
    varied = {"omega": [3, 2, 2.5], **{setting: column for setting, column in VARIED.items() if setting in known}}
    batch = plan("transport", shared | varied, method, Options(keep=True))
    assert batch.dither.finite().all()
    for i in (1, 2):
        alone = plan("transport", shared | {setting: column[i] for setting, column in varied.items()}, method)
        np.testing.assert_array_equal(alone.dither.harmonics[0], batch.dither.harmonics[i])
        assert alone.error_estimate[0] == pytest.approx(batch.error_estimate[i], rel=1e-6, abs=1e-14)

    network = batch.networks[2]
    network.save(tmp_path / "network.npz")
    loaded = pinn.load_network(tmp_path / "network.npz", method=name if name == EXAMPLE else None)
    np.testing.assert_allclose(loaded(0.7, [0.1, 0.9]), network(0.7, [0.1, 0.9]), rtol=1e-12)
