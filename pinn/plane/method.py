"""Training on a rectangle. The loss is the residual of the weak form, tested against the network's own features.

That makes it a variational PINN (Kharazmi, Zhang and Karniadakis, CMAME 374, 2021) with as many equations as
weights, so training drives the loss to zero. Each level draws a new hidden layer, and is the next one's twin.
"""

from __future__ import annotations

from pinn.plane.network import Features, PlaneNetwork
from solvers.parameters import Values
from solvers.plane.planning import Attempt, Ladder, plan_members
from solvers.plane.rectangle import Rectangle
from solvers.planning.method import Options, Plan


def solve(plant: Rectangle, values: Values, options: Options) -> Plan:
    """Train each member."""
    return plan_members(plant, values, _train, PlaneNetwork.of if options.keep else None)


def _train(plant: Rectangle, member: Values) -> Attempt:
    ladder = Ladder(plant, member, float(member["tolerance"][0]))
    return ladder.climb(Features(int(member["seed"][0])))
