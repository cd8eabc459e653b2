"""Users' own plants on a rectangle. One that varies along a single side must equal its plant on an interval."""

import numpy as np
import pytest
import skfem
from scipy.special import iv
from skfem.helpers import dot, grad

import solvers
from solvers import Dither, Plant
from solvers.plane.levels import grids
from solvers.plane.periodic import Motion
from solvers.planning.truth import transfer_matrix

K = "where(x < 0.4*L, k1, k2)"
LINES = {
    "layered wall in SI units": (
        {
            "equation": f"rho_c*u_t = dx({K}*u_x) + q*exp(-x/L)",
            "left": "k1*u_x = h*(u - 293)",
            "right": "k2*u_x = theta",
            "length": "L",
            "parameters": {"L": 0.02, "k1": 15, "k2": 200, "rho_c": 3e6, "h": 400, "q": 1e6},
        },
        f"dy({K}*u_y)",
        {"omega": 0.3, "a": 0.5, "r": 350},
    ),
    "radiating slab": (
        {
            "equation": "2e6*u_t = dx((10 + 0.02*u)*u_x)",
            "left": "(10 + 0.02*u)*u_x = 5.67e-8*(u**4 - 300**4)",
            "right": "(10 + 0.02*u)*u_x = 5.67e-8*(theta**4 - u**4)",
            "parameters": {"D": 0.01},
        },
        "dy((10 + 0.02*u)*u_y)",
        {"omega": 0.02, "a": 3, "r": 900},
    ),
    "insulated, so it integrates": (
        {"equation": "u_t = u_xx + where(x > 0.7, theta, 0)", "left": "u_x = 0", "right": "u_x = 0"},
        "u_yy",
        {"omega": 4, "a": 0.1, "r": 1},
    ),
    "burgers": (
        {"equation": "u_t = u_xx - u*u_x", "left": "u_x = 0", "right": "u = theta"},
        "u_yy",
        {"omega": 10, "a": 0.2, "r": 2},
    ),
    "damped membrane": (
        {"equation": "u_tt + 2*u_t = u_xx", "left": "u_x = u", "right": "u = theta"},
        "u_yy",
        {"omega": 5, "a": 0.2, "r": 1},
    ),
    "plate with a free edge": (
        {
            "equation": "u_tt + 4*u_t = -u_xxxx",
            "left": ["u_xx = 0", "u_xxx = 0"],
            "right": ["u = theta", "u_x = 0"],
        },
        "-2*u_xxyy - u_yyyy",
        {"omega": 5, "a": 0.2, "r": 1},
    ),
    "hinged, under a patch": (
        {
            "equation": "u_t = -u_xxxx - u**3 + where(x < 0.6, 30*theta, 0)",
            "left": ["u_x = 0", "u_xxx = 0"],
            "right": ["u = 0", "u_xx = 0"],
        },
        "-2*u_xxyy - u_yyyy",
        {"omega": 5, "a": 0.1, "r": 1},
    ),
}


def on_interval_and_rectangle(name):
    stated, across, given = LINES[name]
    sides = ["u_y = 0", "u_yyy = 0"] if "yyyy" in across else "u_y = 0"
    widened = stated | {"equation": f"{stated['equation']} + {across}", "bottom": sides, "top": sides}
    widened["parameters"] = {"W": 0.03 if given["r"] > 100 else 0.7, **stated.get("parameters", {})}
    return Plant(**stated, output="u(0)"), Plant(**widened, output="integral(u(0, y))/W"), given


@pytest.mark.parametrize("name", LINES)
def test_dithers_equal_those_on_the_interval(name):
    interval, rectangle, given = on_interval_and_rectangle(name)
    true = solvers.plan(interval, given).dither
    found = solvers.plan(rectangle, given, "marching")
    assert found.verdicts.ok[0], found.verdicts.reason[0]
    assert found.dither.distance(true, 0.0)[0][0] <= max(found.error_estimate[0], 1e-11)


@pytest.mark.parametrize("name", ["layered wall in SI units", "damped membrane", "plate with a free edge"])
def test_linear_models_equal_those_on_the_interval(name):
    interval, rectangle, given = on_interval_and_rectangle(name)
    omega = np.array([given["omega"]])
    true, found = (transfer_matrix(plant, plant.values(given), omega) for plant in (interval, rectangle))
    assert found == pytest.approx(true, rel=1e-7)


def test_a_cylinder_matches_its_bessel_function():
    plant = Plant(
        "T_t = T_xx + T_x/x + T_yy",
        left="T_x = 0",
        right="T = theta*sin(pi*y)",
        bottom="T = 0",
        top="T = 0",
        output="T(0, 0.5)",
    )
    given = {"omega": np.array([10.0]), "a": np.array([0.2]), "r": np.array([2.0])}
    found = solvers.plan(plant, given, "marching")
    assert found.verdicts.ok[0]
    true = Dither.through(lambda s: iv(0, np.sqrt(s + np.pi**2)), given)
    assert found.dither.distance(true, 0.0)[0][0] <= found.error_estimate[0]


CHIP = Plant(
    "u_t = dx(where(y < 0.25, 4, 1)*u_x) + dy(where(y < 0.25, 4, 1)*u_y) + u_xy/2 - 3*u_y"
    "+ where(x > 0.5 and y > 0.75, theta, 0)",
    left="u_x = 2*u",
    right="u = 0",
    bottom="u = 0",
    top="u = 0",
    output="integral(x*u)",
)


def test_a_patch_on_layers_matches_finite_elements():
    basis = skfem.Basis(skfem.MeshQuad().refined(5), skfem.ElementQuad2())

    def conductivity(w):
        return np.where(w.x[1] < 0.25, 4, 1)

    def operator(u, v, w):
        return conductivity(w) * dot(grad(u), grad(v)) + grad(u)[0] * grad(v)[1] / 2 + (3 * grad(u)[1] + 5j * u) * v

    left = basis.boundary(lambda x: x[0] == 0)
    matrix = skfem.BilinearForm(operator, dtype=complex).assemble(basis)
    matrix += skfem.BilinearForm(lambda u, v, w: 2 * conductivity(w) * u * v).assemble(left)
    load = skfem.LinearForm(lambda v, w: (w.x[0] > 0.5) * (w.x[1] > 0.75) * v).assemble(basis) + 0j
    held = basis.get_dofs(lambda x: (x[0] == 1) | (x[1] == 0) | (x[1] == 1))
    field = skfem.solve(*skfem.condense(matrix, load, D=held))
    gain = skfem.LinearForm(lambda v, w: w.x[0] * v).assemble(basis) @ field

    found = solvers.plan(CHIP, {"omega": 5, "a": 1}, "marching")
    assert found.verdicts.ok[0]
    assert found.dither.harmonics[0, 0, 1] == pytest.approx(-1j / gain, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, "mol") for name in ("radiating slab", "plate with a free edge")),
        *((name, "fd") for name in ("layered wall in SI units", "damped membrane", "hinged, under a patch")),
    ],
)
def test_forward_solves_return_the_sine(name, method):
    _, plant, given = on_interval_and_rectangle(name)
    cheaply = {"order": 4} if method == "fd" else {}
    found = solvers.solve(plant, {**given, **cheaply, "horizon": 4 / given["omega"]}, method=method)
    assert found.verdicts.ok[0], found.verdicts.reason[0]
    wanted = given["r"] + given["a"] * np.sin(given["omega"] * found.t[0])
    assert np.abs(found.Theta[0] - wanted).max() <= found.error_estimate[0]


@pytest.mark.parametrize("conductivity", ["(1 + x)*(2 - y)", "(1 + x*y)"])
def test_the_jacobian_is_applied_as_its_matrix_whether_or_not_its_terms_separate(conductivity):
    plant = Plant(
        f"u_tt + u_t = dx({conductivity}*u_x) + dy({conductivity}*u_y) - u_y",
        left="u_x = 2*u",
        right="u = theta*y*(1 - y)",
        bottom="u = 0",
        top="u_y = 0",
        output="u(0, 0.5)",
    )
    rectangle = plant.system.rectangle
    grid = next(grids(rectangle, rectangle.numbers(plant.values({}), 0)))
    jacobian = Motion.uniform(grid).linearised()
    real, imaginary = np.random.default_rng(0).standard_normal((2, 1, *grid.shape))
    field, s = real + 1j * imaginary, 0.3 + 2j
    matrix = np.tensordot(s ** np.arange(3), jacobian.block(max(grid.shape)).matrices, 1)
    expected = matrix @ field.ravel()
    found = jacobian.apply(field, np.array([s])).ravel()
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-13 * np.abs(expected).max())
