"""A user's own parts get what ours get."""

import pickle
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import bench
import pinn
from pinn.deep import checkpoints, training
from solvers import InputError, Options, Parameter, plan
from solvers.runtime import progress

pytestmark = pytest.mark.usefixtures("unoptimised")

EXAMPLE = Path(__file__).parents[3] / "examples" / "custom_method.py"
SMALL = {"points": 16, "steps": 20}


def tiny(key, inputs, outputs, gain=1.0):
    """Keeps a setting in a closure, where no array shows it."""
    return eqx.nn.MLP(inputs, outputs, 2, 1, jnp.tanh, final_activation=lambda y: gain * y, key=key)


class Ramp(pinn.Weighting):
    parameters = (Parameter("slope", 0.0, "how fast the weight grows along x"),)

    def update(self, multipliers, loss, weights, settings):
        return (1 + settings["slope"] * loss.terms[0].points[0], *multipliers[1:])


class Diagonal(pinn.Sampler):
    def draw(self, random, region, scaling, settings):
        places = np.linspace(0, 1, self.count(region, settings))
        return pinn.Sample(places, 7 * places % 1, np.full(len(places), 1 / len(places)))


OWN = pinn.deep_method(network=tiny, optimiser=optax.sgd, weighting=Ramp, sampler=Diagonal, **SMALL)


def test_the_example_is_short_and_its_own_setting_is_vmapped():
    assert len(EXAMPLE.read_text(encoding="utf-8").splitlines()) <= 30
    method = pinn.load_method(EXAMPLE)
    static = {parameter.name: parameter.static for parameter in method.parameters}
    assert static["width"] and not static["frequency"] and not static["b1"]
    assert pickle.loads(pickle.dumps(method)) is method


def test_each_member_gets_its_own_settings_even_under_one_vmap(monkeypatch):
    given = {"gain": [1, 0, 1, 1], "slope": [0, 0, 5, 0], "learning_rate": [1e-2, 1e-2, 1e-2, 1e-3]}
    result = bench.dither("transport", method=OWN, cases=given)
    assert result.rows["loss"].nunique() == 4 and list(result.rows["method"]) == ["own"] * 4
    np.testing.assert_allclose(result.networks[1](0.8, 0.3), 0.2 * np.sin(3), rtol=1e-12)
    assert result.history.groupby("member")["raw_error"].last().tolist() == pytest.approx(
        result.rows["raw_error"].tolist()
    )

    monkeypatch.setattr("pinn.deep.planner.device_kind", lambda device: "gpu")
    monkeypatch.setattr(training, "Ensemble", lambda *given, plain=training.Ensemble: plain(*given, cpu_lanes=4))
    np.testing.assert_allclose(plan("transport", given, OWN).figures["loss"], result.rows["loss"], rtol=1e-10)


def test_a_setting_that_cannot_be_traced_is_compiled_apart():
    def branching(key, inputs, outputs, gain=1.0, shift=0.0):
        return tiny(key, inputs, outputs, gain=(gain if gain > 0 else 1.0) + shift)

    static = {parameter.name: parameter.static for parameter in pinn.deep_method(network=branching).parameters}
    assert static["gain"] and not static["shift"]


def test_a_checkpoint_resumes_only_the_code_that_saved_it(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0.0)
    options = Options(checkpoints=tmp_path)

    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    def reports_of(method):
        reports = []
        with progress.listening(lambda stage, done, total: reports.append(done)):
            return reports, plan("transport", {}, method, options).figures["loss"]

    class Steeper(Ramp):
        def update(self, multipliers, loss, weights, settings):
            return super().update(multipliers, loss, weights, {"slope": 1.0})

    with pytest.raises(KeyboardInterrupt), progress.listening(interrupt):
        plan("transport", {}, OWN, options)
    edited = pinn.deep_method(network=tiny, optimiser=optax.sgd, weighting=Steeper, sampler=Diagonal, **SMALL)
    assert reports_of(edited)[0] == [10, 20]
    assert reports_of(OWN) == ([20], plan("transport", {}, OWN).figures["loss"])


def test_a_saved_module_needs_its_method_and_runs_nothing_by_itself(tmp_path):
    network = plan("transport", {"gain": 3}, OWN, Options(keep=True)).networks[0]
    network.save(tmp_path / "n.npz")
    assert pinn.load_network(tmp_path / "n.npz", method=OWN)(0.5, 0.2) == pytest.approx(network(0.5, 0.2), rel=1e-13)
    with pytest.raises(InputError, match=r"load_network\(path, method="):
        pinn.load_network(tmp_path / "n.npz")
    with pytest.raises(InputError, match="does not fit"):
        pinn.load_network(tmp_path / "n.npz", method=EXAMPLE)


def with_omega(key, inputs, outputs, omega=30.0):
    return tiny(key, inputs, outputs)


def with_eps(key, inputs, outputs, eps=0.1):
    return tiny(key, inputs, outputs)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"network": eqx.nn.Identity()}, "takes key, inputs and outputs"),
        ({"network": lambda key, inputs, outputs, width: None}, "width needs a default"),
        ({"network": lambda key, inputs, outputs: 3}, "returns int"),
        ({"network": lambda key, inputs, outputs: tiny(key, inputs, 5)}, "gives 5 outputs"),
        ({"network": lambda key, inputs, outputs: jnp.sum}, "no weights"),
        ({"network": with_omega}, "omega is a setting of the dither"),
        ({"network": with_eps, "optimiser": optax.adam}, "each have a setting eps"),
        ({"optimiser": "sgd"}, "unknown optimiser 'sgd'"),
        ({"optimiser": lambda: 3}, "not an Optax optimiser"),
        ({"weighting": jax.numpy.ones}, "give a pinn.Weighting"),
        ({"step": 10}, "did you mean 'steps'"),
    ],
)
def test_a_wrong_part_is_refused(parts, words):
    with pytest.raises(InputError, match=words):
        plan("transport", SMALL, pinn.deep_method(**parts))


def test_a_file_without_a_method_is_refused(tmp_path):
    (tmp_path / "empty.py").write_text("network = 1")
    with pytest.raises(InputError, match="defines no method"):
        bench.dither("transport", method=tmp_path / "empty.py")


@pytest.mark.parametrize("method", ["soap", OWN])
def test_a_plant_that_is_not_on_an_interval_is_refused(method):
    with pytest.raises(InputError, match="interval"):
        bench.dither("plate", method=method)


def test_a_setting_named_like_the_loops_is_refused():
    def with_c(key, inputs, outputs, c=0.1):
        return tiny(key, inputs, outputs)

    with pytest.raises(InputError, match="c is a setting of the"):
        bench.run("transport", method=pinn.deep_method(network=with_c))


def test_the_guide_shows_the_example_as_it_is():
    guide = (EXAMPLE.parents[1] / "docs" / "own-method.md").read_text(encoding="utf-8")
    assert EXAMPLE.read_text(encoding="utf-8").split("\n\n", 1)[1] in guide
