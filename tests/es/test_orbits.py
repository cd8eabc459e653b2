"""Periodic orbits and Floquet multipliers against reference values, closed forms and runs."""

from dataclasses import replace

import numpy as np
import pytest

import es
from es.law import LAWS
from es.periodic import orbits
from tests.reference import LINEAR

REFERENCE_LAWS = {
    "printed": LAWS["paper"],
    "washout": LAWS["washout"],
    "hessian_lowpass": replace(LAWS["paper"], lowpass=True),
    "uncompensated": LAWS["uncompensated"],
    "default": replace(LAWS["default"], offset=False),
}
SUPREMA = ("sup_vartheta", "sup_thetahat", "sup_U", "sup_Theta", "sup_y", "sup_theta")


@pytest.mark.parametrize("case", LINEAR["closed_loop"], ids=lambda case: case["name"])
def test_reference_orbit_and_multiplier(case):
    given = case["plant"] | case["map"]
    given |= {name: v for name in ("omega", "a", "K", "c", "omega_h", "omega_l") if (v := case["controller"][name])}
    found = orbits(given.pop("plant").replace("_", "-"), given, law=REFERENCE_LAWS[case["controller"]["law"]])
    assert found.verdicts.ok.all(), found.verdicts.reason
    orbit = case["periodic_orbit"]
    expected = {name: orbit[name] for name in SUPREMA}
    expected |= {"H_hat": orbit["mean_Hhat"], "mean_Theta": 2 + orbit["mean_vartheta"]}
    measured = {name: found.figures[name][0] for name in expected}
    assert measured == pytest.approx(expected, abs=orbit["abs_tol"], rel=orbit["rel_tol"])
    assert found.figures["floquet"][0] == pytest.approx(case["floquet"]["largest_modulus"], rel=3e-6)
