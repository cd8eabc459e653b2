"""Plants given as matrices, against closed forms and against the same plants given as equations."""

import numpy as np
import pytest
from scipy import sparse

import es
import solvers
from solvers import PAPER_SETTINGS, InputError, LinearModel, ModelPlant
from solvers.linear.survey import slowest_pole, survey
from solvers.models import instance
from solvers.models.screening import is_dissipative


def rod(cells, speed=0.0, fixed_end=True):
    """u_t = u_xx + speed·u_x by linear elements, read at x = 0. The last row says u = θ, or else θ is the flux."""
    h = 1 / cells
    ends = np.r_[0.5, np.ones(cells - 1), 0.5]
    E = sparse.diags_array([h / 6, 2 * h / 3 * ends, h / 6], offsets=[-1, 0, 1], shape=(cells + 1,) * 2).tolil()
    middle = -2 / h * ends + speed / 2 * np.r_[-1, np.zeros(cells - 1), 1]
    A = sparse.diags_array([1 / h - speed / 2, middle, 1 / h + speed / 2], offsets=[-1, 0, 1], shape=E.shape).tolil()
    if fixed_end:
        E[-1], A[-1] = 0, 0
        A[-1, -1] = -1
    return LinearModel(A, np.eye(1, cells + 1, cells)[0], np.eye(1, cells + 1)[0], E=E)


def lag(time=1.0, gain=1.0, **more):
    return LinearModel(-1 / time, gain / time, 1, **more)


def test_a_fine_mesh_has_the_dither_and_the_loop_of_the_equation():
    plant = ModelPlant(rod(2000), settings=PAPER_SETTINGS)
    found, exact = solvers.plan(plant, {"r": 2}), solvers.plan("diffusion", {"r": 2})
    assert found.verdicts.ok.all()
    assert found.dither.distance(exact.dither, 0.2)[0] < 1e-6
    for primed in (1, 0):
        given = {"primed": primed, "horizon": 30}
        ours, theirs = (es.seek(p, given, options=solvers.Options(keep=True)) for p in (plant, "diffusion"))
        assert ours.verdicts.ok.all(), ours.verdicts.reason
        assert np.abs(ours.trajectory.Theta - theirs.trajectory.Theta).max() < 1e-5


@pytest.mark.parametrize("primed", [1, 0])
def test_a_bare_gain_with_a_delay_is_the_transport_plant(primed):
    plant = ModelPlant(LinearModel(-1, 1, 1, E=0), delay=3, settings=PAPER_SETTINGS)
    given = {"primed": primed, "steps_per_period": 64}
    ours, theirs = (es.seek(p, given, options=solvers.Options(keep=True)) for p in (plant, "transport"))
    assert np.abs(ours.trajectory.Theta - theirs.trajectory.Theta).max() < 1e-9


def test_the_dither_of_a_lag_with_a_delay_and_a_source():
    plant = ModelPlant(lambda p: lag(p["T"], 3.0, source=5 / p["T"], offset=1), delay=0.7, parameters={"T": 2})
    T, delay = np.array([2, 0.5]), np.array([0.7, 0])
    found = solvers.plan(plant, {"T": T, "delay": delay, "omega": 2, "a": 0.1, "r": 12})
    expected = np.stack([np.full(2, 2), -0.1j * (1 + 2j * T) * np.exp(2j * delay) / 3], axis=1)
    assert np.abs(found.dither.harmonics[:, 0] - expected).max() < 1e-14


@pytest.mark.parametrize(("time", "gain"), [(1, 1), (1e-9, 1e12), (1e7, -1e-10)])
def test_loops_do_not_depend_on_the_units(time, gain):
    control = pytest.importorskip("control")

    def loop(time, gain):
        s = control.tf("s") * time
        return es.seek(ModelPlant(gain * (1 + s / 5) / (1 + s) ** 2 / (1 + s / 3 + s**2 / 9), delay=0.5 * time))

    ours, plain = loop(time, gain), loop(1, 1)
    assert ours.verdicts.ok.all(), ours.verdicts.reason
    assert ours.figures["settling_time"] / time == pytest.approx(plain.figures["settling_time"], rel=1e-6)


def test_a_large_model_has_its_gain_lag_and_slowest_pole():
    verdicts, response = survey(ModelPlant(rod(1000)), {"r": np.zeros(1)})
    assert verdicts.ok.all()
    assert (response.gain[0], response.lag[0]) == pytest.approx((1, 0.5), rel=1e-6)
    assert slowest_pole(response)[0] == pytest.approx(-(np.pi**2) / 4, rel=1e-6)


@pytest.mark.parametrize("model", [rod(300, fixed_end=False), rod(20, fixed_end=False), rod(300, speed=60)])
def test_integrators_and_strong_advection_converge(model):
    loops = es.seek(ModelPlant(model))
    assert loops.verdicts.ok.all(), loops.verdicts.reason


def test_two_inputs_give_each_output_its_own_sine():
    gains = np.array([[1, 0.5], [-0.2, 2]])
    plant = ModelPlant(LinearModel(-np.diag([1, 3]), gains, np.eye(2), offset=[1, 0]))
    given = {"omega": 2, "f_1": 2, "f_2": 3, "a_1": 0.1, "a_2": 0.3, "r_1": 5, "r_2": -1}
    found = solvers.plan(plant, given)
    assert found.verdicts.ok.all()
    harmonics = np.concatenate(found.dither.inputs, axis=1)[0]
    outputs = gains @ harmonics / (np.array([[1], [3]]) + 2j * np.arange(4))
    assert np.abs(outputs - [[4, 0, -0.1j, 0], [-1, 0, 0, -0.3j]]).max() < 1e-14


def test_many_frequencies_have_the_dithers_that_each_has_alone():
    plant, omega = ModelPlant(rod(150)), np.geomspace(0.5, 80, 200)
    batch = solvers.plan(plant, {"omega": omega, "a": 1})
    alone = solvers.plan(plant, {"omega": omega[::19], "a": 1})
    assert batch.verdicts.ok.all()
    assert (batch.dither[::19].distance(alone.dither, 1)[0] <= batch.error_estimate[::19] + alone.error_estimate).all()


def test_members_that_differ_in_their_delay_have_their_own_lags():
    delay = np.array([0, 0.5, 3])
    for plant in (ModelPlant(lag(0.5), delay=1), "delay-diffusion"):
        assert es.seek(plant, {"delay": delay + 0.1, "horizon": 1}).figures["tau"] == pytest.approx(0.6 + delay)


def string(speed, masses=80):
    """A damped string in positions and velocities, whose sizes differ by the factor `speed`."""
    diagonal = np.r_[1.0, np.full(masses - 1, 2.0)]
    K = sparse.diags_array([-1.0, diagonal, -1.0], offsets=[-1, 0, 1], shape=(masses,) * 2) * (masses * speed) ** 2
    one = sparse.eye_array(masses)
    A = sparse.block_array([[None, one], [-K, -speed * one - 0.02 / speed * K]])
    return LinearModel(A, np.eye(2 * masses)[-1] * (masses * speed) ** 2, np.eye(2 * masses)[0])


def test_the_reduction_does_not_depend_on_the_units_of_the_states():
    plain, fast = (es.seek(ModelPlant(string(speed)), options=solvers.Options(keep=True)) for speed in (1, 5e3))
    assert fast.verdicts.ok.all(), fast.verdicts.reason
    assert np.abs(fast.trajectory.Theta - plain.trajectory.Theta).max() < 1e-5


def test_an_output_that_follows_the_inputs_acceleration_is_not_ok():
    verdicts = es.seek(ModelPlant(LinearModel(np.eye(3), [0, 0, -1], [1, 1, 1], E=np.eye(3, k=1)))).verdicts
    assert verdicts.status[0] == "inaccurate"
    assert "second derivative" in verdicts.reason[0]


def beside(model, A):
    """The model with further states that the input and the sensor hardly touch."""
    faint = np.full(len(A), 1e-3)
    E = sparse.block_diag([model.E, np.eye(len(A))])
    return LinearModel(sparse.block_diag([model.A, A]), np.append(model.B, faint), np.append(model.C, faint), E=E)


def with_reaction(model, rate):
    return LinearModel(model.A + rate * model.E, model.B, model.C, E=model.E)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (LinearModel(1, 1, 1), "unstable"),
        (with_reaction(rod(300), 5), "unstable"),
        (beside(rod(300), np.array([[5, 2000], [-2000, 5]])), "pole at 5+2000j"),
        (beside(rod(20), np.array([[3e7]])), "pole at 3e+07"),
        (LinearModel([[0, 1], [-4, 0]], [0, 1], [1, 0]), "rings for ever at 2 rad/s"),
        (LinearModel(-1, 1, -1, 1), "DC gain is zero"),
        (LinearModel(-np.eye(2), [1, 0], [0, 1]), "never reaches the output"),
        (LinearModel([[0, 1], [0, -1]], [0, 1], [0, 1]), "pole at 0 that"),
        (LinearModel(0, 1, 1, delay=1), "drifts"),
        (LinearModel([[-1, 0], [0, 0]], [1, 0], [1, 0], E=[[1, 0], [0, 0]]), "singular at every s"),
    ],
)
def test_a_plant_that_no_loop_can_steer_is_refused(model, cause):
    verdicts = es.seek(ModelPlant(model)).verdicts
    assert verdicts.refused[0]
    assert cause in verdicts.reason[0]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (rod(200), True),
        (rod(200, fixed_end=False), True),
        (rod(200, speed=-3), False),  # Stable, but the flow carries energy in at the free end.
        (rod(200, speed=3), True),
        (with_reaction(rod(200), 0.99 * np.pi**2 / 4), True),
        (with_reaction(rod(200), 1.01 * np.pi**2 / 4), False),
        (LinearModel(-np.eye(2), [1, 0], [1, 0], E=[[1, 2], [2, 1]]), False),  # A pole at 1.
        (LinearModel([[-0.1, 1], [-1, -0.1]], [1, 0], [1, 0], E=[[1, -1], [1, 1]]), False),  # Poles at 0.45 ± 0.55i.
    ],
)
def test_only_a_model_that_loses_energy_is_spared_the_search_for_poles(model, expected):
    assert is_dissipative(model, time=1.0) is expected


def test_models_that_have_left_the_store_give_the_same_dithers(monkeypatch):
    speeds = {"speed": [0.0, 1.0, 2.0]}
    held = es.seek(ModelPlant(lambda p: rod(150, p["speed"]), parameters={"speed": 0}), speeds)
    monkeypatch.setattr(instance, "_MOST_HELD", 1)
    dropped = es.seek(ModelPlant(lambda p: rod(150, p["speed"]), parameters={"speed": 0}), speeds)
    assert dropped.verdicts.ok.all()
    np.testing.assert_array_equal(dropped.plan.dither.harmonics, held.plan.dither.harmonics)


def test_the_inner_loop_holds_an_unstable_model():
    loops = es.seek(ModelPlant(with_reaction(rod(300), 4)), {"stabilise": 1})
    assert loops.verdicts.ok.all(), loops.verdicts.reason


def test_a_member_without_a_model_fails_alone():
    plant = ModelPlant(lambda p: lag(p["T"]), parameters={"T": 1})
    for verdicts in (es.seek(plant, {"T": [1, 0]}).verdicts, solvers.plan(plant, {"T": [1, 0]}).verdicts):
        assert verdicts.ok.tolist() == [True, False]
        assert "ZeroDivisionError" in verdicts.reason[1]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: LinearModel(np.ones((2, 3)), [1, 1], [1, 1]), "must be square"),
        (lambda: LinearModel(-np.eye(2), [1, 1, 1], [1, 1]), r"needs the shape \(2, inputs\)"),
        (lambda: LinearModel(-np.eye(2), [1, 1], [1, 1], E=np.eye(3)), "must be alike"),
        (lambda: LinearModel(sparse.csr_array([[np.nan]]), 1, 1), "A holds NaN"),
        (lambda: LinearModel(-1j, 1, 1), "A is complex"),
        (lambda: ModelPlant(lag(), delay=-1), "zero or positive"),
        (lambda: ModelPlant(LinearModel(-np.eye(2), np.eye(2), [1, 1])), "as many of each"),
        (lambda: ModelPlant("A"), "no linear model"),
        (lambda: ModelPlant(pytest.importorskip("control").tf([1], [1, -0.5], 0.1)), "discrete time"),
        (lambda: ModelPlant(pytest.importorskip("control").tf([1, 0, 1], [1, 1])), "more zeros than poles"),
        (lambda: solvers.plan(ModelPlant(lag()), method="adam"), "no equation for a network"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


@pytest.mark.parametrize("model", [rod(300), rod(300, fixed_end=False), lag(source=2)])
def test_the_dither_arrives_in_a_forward_solve(model):
    times = np.linspace(0, 2, 41)
    found = solvers.solve(ModelPlant(model, delay=0.3), {"omega": 5, "a": 0.2, "r": 1}, times=times)
    assert found.verdicts.ok.all(), found.verdicts.reason
    assert np.abs(found.Theta[0] - 1 - 0.2 * np.sin(5 * times)).max() < 1e-6


def test_a_step_from_rest_arrives_after_the_delay():
    times = np.linspace(0, 3, 31)
    found = solvers.solve(ModelPlant(lag(0.5, 3, source=4), delay=0.75), input=1, times=times)
    assert found.verdicts.ok.all(), found.verdicts.reason
    assert found.Theta[0] == pytest.approx(2 - 3 * np.expm1(-np.maximum(times - 0.75, 0) / 0.5), abs=1e-7)
    with pytest.raises(InputError, match="no equations to difference"):
        solvers.solve(ModelPlant(lag()), method="fd")
