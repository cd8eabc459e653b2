"""The paper's recipe as an ensemble: independence of members, files, checkpoints and devices."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import pinn
from pinn import files
from pinn.deep import checkpoints, training
from pinn.methods.adam import informed
from solvers import InputError, Options, load_plant, plan
from solvers.runtime import progress
from tests.reference import plant_file

METHOD = pinn.load_method("adam")
PLAIN = {"width": 12, "depth": 2, "points": 300, "edge_points": 40, "steps": 30, "precision": 32}
TUNED = {**PLAIN, "periodic": 1, "hard_boundary": 1, "scaled": 1, "precision": 64, "learning_rate": 1e-2}


def train(given, method=METHOD, **options):
    return plan("diffusion", given, method, Options(**options))


def error(found, **physics):
    return found.dither.distance(plan("diffusion", physics).dither, physics.get("a", 0.2))[0]


def test_the_defaults_are_the_papers():
    defaults = {name: column[0] for name, column in load_plant("diffusion").values({}, METHOD.parameters).items()}
    stated = {"depth": 5, "width": 100, "learning_rate": 1e-3, "steps": 40_000, "points": 10_000, "sine": 0}
    assert stated.items() <= defaults.items() and defaults["scaled"] == 0
    assert load_plant(plant_file("rod")).values({}, METHOD.parameters)["scaled"][0] == 1


def test_the_tuned_recipe_converges_and_a_wild_rate_fails_alone():
    found = train({**TUNED, "steps": 8000, "rate_decay": 0.01, "learning_rate": [2e-2, 1e300]})
    assert list(found.verdicts.status) == ["ok", "diverged"] and "learning_rate" in found.verdicts.reason[1]
    assert list(found.figures["stop"]) == ["steps used", "not finite"]
    assert error(found)[0] <= found.error_estimate[0] < 1.2 * error(found)[0] < 1e-2


def test_a_small_loss_with_a_wrong_dither_is_not_ok():
    physics = {"a": 1e-3, "omega": np.array([10, 100])}
    found = train({**PLAIN, **physics, "steps": 1000})
    assert (found.figures["loss"] < 1e-4).all() and (error(found, **physics) > 0.3).all()
    assert (found.verdicts.status == "inaccurate").all()
    np.testing.assert_allclose(found.error_estimate, 1.05 * error(found, **physics), rtol=1e-3)
    assert found.dtype == "float32"


def test_members_are_the_same_alone_and_in_a_batch():
    varied = {
        "seed": [1, 2, 3],
        "learning_rate": [1e-3, 1e-2, 3e-3],
        "batch_size": [7, 300, 130],
        "boundary_weight": [1, 10, 0.1],
        "steps": [25, 14, 31],
        "omega": [10, 5, 8],
    }
    batch = train({**PLAIN, **varied})
    np.testing.assert_array_equal(batch.figures["steps_taken"], varied["steps"])
    for i in range(3):
        alone = train({**PLAIN, **{name: column[i] for name, column in varied.items()}})
        np.testing.assert_array_equal(alone.dither.harmonics[0], batch.dither.harmonics[i])


def test_weights_scale_their_terms_and_batches_are_masked_exactly():
    frozen = {**PLAIN, "steps": 1, "learning_rate": 1e-30}
    weights = {"pde_weight": [1, 0, 0, 2], "boundary_weight": [0, 1, 0, 3], "initial_weight": [0, 0, 1, 5]}
    loss = train({**frozen, **weights}).figures["loss"]
    assert loss[:3].min() > 0 and loss[3] == pytest.approx(loss[:3] @ [2, 3, 5], rel=1e-5)
    sizes = train({**PLAIN, "batch_size": [129, 130, 300, 5000]}).figures["loss"]
    assert sizes[0] != sizes[1] != sizes[2] == sizes[3]


@pytest.mark.usefixtures("lightly_optimised")
def test_the_data_loss_pulls_the_network_to_the_data():
    method = informed(data=lambda values, x, t: x - t)
    given = {**PLAIN, "steps": 600, "learning_rate": 1e-2, "pde_weight": 0, "boundary_weight": 0, "initial_weight": 0}
    network = train(given, method, keep=True).networks[0]
    np.testing.assert_allclose(network([0.2, 0.7], [0.4, 0.1]), [-0.2, 0.6], atol=0.02)


def test_a_network_saves_and_loads(tmp_path):
    found = train({**TUNED, "r": 0.3}, keep=True)
    path, times = tmp_path / "net.npz", (np.arange(20) + 0.5) / 20 * 2 * np.pi / 10
    found.networks[0].save(path)
    loaded = pinn.load_network(path, width=12)
    np.testing.assert_allclose(loaded(1.0, times), found.networks[0](1.0, times), atol=1e-14)
    np.testing.assert_allclose(loaded(0.0, times), 0.3 + 0.2 * np.sin(10 * times), atol=1e-14)
    assert loaded(1.0, times).mean() == pytest.approx(found.dither.harmonics[0, 0, 0].real, abs=1e-9)
    architecture, arrays = files.read(path, "adam")
    files.write(path, "adam", {**architecture, "width": 13}, arrays)
    with pytest.raises(InputError, match="weight0"):
        pinn.load_network(path)


def test_an_interrupted_job_resumes_to_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0.0)
    monkeypatch.setattr(training, "_BATCH_BYTES", 1)
    given, reports = {**TUNED, "seed": [1, 2], "steps": 50}, []

    def interrupt(stage, done, total):
        if done >= 70:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), progress.listening(interrupt):
        train(given, keep=True, checkpoints=tmp_path)
    saved = sorted(tmp_path.iterdir())
    train({**given, "learning_rate": 0.02}, keep=True, checkpoints=tmp_path)
    assert len(saved) == 2 and sorted(tmp_path.iterdir()) == saved

    contents = saved[0].read_bytes()
    saved[0].write_bytes(contents[:200])
    with pytest.raises(InputError, match="truncated"):
        train(given, keep=True, checkpoints=tmp_path)
    saved[0].write_bytes(contents)

    with progress.listening(lambda stage, done, total: reports.append(done)):
        resumed = train(given, keep=True, checkpoints=tmp_path)
    whole = train(given, keep=True)
    assert reports[0] > 70 and reports[-1] == 100 and not list(tmp_path.iterdir())
    for mine, theirs in zip(resumed.history, whole.history, strict=True):
        np.testing.assert_array_equal(mine.dithers.harmonics, theirs.dithers.harmonics)


_ON_THREE_DEVICES = """
import json, sys, numpy, pinn, solvers
from pinn.ensemble import Ensemble
from solvers.runtime.accelerator import devices
assert len(devices("cpu")) == 3
doubled = Ensemble(7, 1e3, "cpu", cpu_lanes=2).map(lambda v, k: k * v, numpy.arange(7), shared=(2,))
found = solvers.plan("diffusion", json.loads(sys.argv[1]), pinn.load_method("adam"), solvers.Options("cpu"))
print(json.dumps([doubled.tolist(), found.figures["loss"].tolist()]))
"""


def test_a_new_process_with_several_devices_finds_the_same_members():
    given = {**TUNED, "seed": [1, 2, 3, 4], "batch_size": [20, 300, 150, 128], "steps": [30, 30, 12, 30]}
    environment = {**os.environ, "XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    command = [sys.executable, "-c", _ON_THREE_DEVICES, json.dumps(given)]
    doubled, loss = json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)
    assert doubled == list(range(0, 14, 2))
    np.testing.assert_allclose(loss, train(given, device="cpu").figures["loss"], rtol=1e-12)


def test_the_gpu_layout_gives_the_same_members(monkeypatch):
    """One vmapped call, with all batch sizes masked in one block."""
    given = {**TUNED, "seed": [1, 2, 3], "batch_size": [20, 200, 150], "learning_rate": [1e-2, 1e300, 1e-3]}
    expected = train(given).figures["loss"]
    monkeypatch.setattr("pinn.deep.planner.device_kind", lambda device: "gpu")
    monkeypatch.setattr(training, "Ensemble", lambda *given, plain=training.Ensemble: plain(*given, cpu_lanes=3))
    np.testing.assert_allclose(train(given).figures["loss"], expected, rtol=1e-9)
