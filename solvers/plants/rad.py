"""Reaction, advection and diffusion: 1/P(s) = e^{−qD} (cosh κD + q sinh(κD)/κ).

Here q = b/(2ε) and κ² = q² + (s − λ)/ε.
"""

import numpy as np

from solvers import PAPER_SETTINGS, POSITIVE, Array, Dither, Parameter, Plant, Values


def exact(p: Values) -> Dither:
    # Here q and κ are taken times D.
    q = p["D"] * p["b"] / (2 * p["eps"])

    def inverse_transfer(s: Array) -> Array:
        z = p["D"] ** 2 * (s - p["lam"]) / p["eps"]
        kappa = np.sqrt(q**2 + z)
        # With e^κ taken out and κ − q formed without cancellation, strong advection loses no digits.
        excess = np.where(q > 0, z / (kappa + q), kappa - q)
        sinh_ratio = np.where(kappa == 0, 1, -np.expm1(-2 * kappa) / (2 * kappa))
        return np.exp(excess) * (1 - excess * sinh_ratio)

    return Dither.through(inverse_transfer, p)


plant = Plant(
    "u_t = eps*u_xx + b*u_x + lam*u",
    left="u_x = 0",
    right="u = theta",
    parameters=[
        Parameter("eps", 1.0, "diffusivity", POSITIVE),
        Parameter("b", 1.0, "advection speed, towards the output"),
        Parameter("lam", 0.2, "reaction rate"),
    ],
    exact=exact,
    settings=PAPER_SETTINGS,
    summary="reaction, advection and diffusion",
)
