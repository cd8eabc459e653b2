"""The waves that a system's equations carry, with their coefficients frozen."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from solvers.algebra import solve_each
from solvers.parameters import Array, Values, size
from solvers.system.normal_form import System
from solvers.system.scales import coefficients

if TYPE_CHECKING:
    from jaxtyping import Complex, Float, Inexact


def spatial_roots(
    system: System, values: Values, rates: Inexact[Array, "#members rates"], places: Float[Array, " places"]
) -> Complex[Array, "members places rates roots"]:
    """The κ for which e^{st + κξ} solves the equations frozen at each place. `rates` are the s.

    They are the eigenvalues of the equations written as a system of first order in ξ. Each integral adds a root
    of 0, and where the equations degenerate all roots are 0.
    """
    orders = [field.order for field in system.fields]
    fields = len(orders)
    # The first-order system has each field and its derivatives below the highest. `first` is where each field starts.
    data = sum(orders)
    first = np.cumsum([0, *orders])
    # The equations, as top·(highest derivatives) + lower·(the others) = 0.
    top = np.zeros((size(values), len(places), rates.shape[1], fields, fields), complex)
    lower = np.zeros((*top.shape[:-1], data), complex)
    for (row, term, _), coefficient in zip(system.partials, coefficients(system, values, places), strict=True):
        if row >= fields or term.unknown >= fields:
            continue
        entry = coefficient[..., None] * rates[:, None] ** term.in_t
        if term.in_x == orders[term.unknown]:
            top[..., row, term.unknown] += entry
        else:
            lower[..., row, first[term.unknown] + term.in_x] += entry
    highest = -solve_each(top.reshape(-1, fields, fields), lower.reshape(-1, fields, data))
    companion = np.tile(np.eye(data, k=1, dtype=complex), (len(highest), 1, 1))
    for field in np.flatnonzero(orders):
        companion[:, first[field + 1] - 1] = highest[:, field]
    roots = np.linalg.eigvals(np.where(np.isfinite(companion), companion, 0))
    return roots.reshape(*top.shape[:3], data)
