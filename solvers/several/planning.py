"""The dither of plants side by side: each plant's own at its own frequency, joined as harmonics of the common ω."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from solvers.parameters import Array, Values, size
from solvers.planning.batch import plan
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Network, Options, Plan
from solvers.planning.truth import truth
from solvers.plant.description import Plant
from solvers.several.settings import for_each_input, indexed, per_input
from solvers.several.side_by_side import channel_values
from solvers.status import Verdicts


@dataclass(frozen=True)
class Networks:
    """One member's network for each input, or None for a plant without one."""

    each: tuple[Network | None, ...]

    def save(self, path: Path) -> None:
        """Write each under the name of `path`, with its input's number added."""
        for i, network in enumerate(self.each):
            if network is not None:
                network.save(path.with_stem(indexed(path.stem, i)))


def plan_each(plant: Plant, values: Values, method: Method, options: Options, verdicts: Verdicts) -> Plan:
    """The plan of each plant by `method`, or by its ground truth if it has no equation for that.

    Members that `verdicts` has refused get an ω that each plant refuses too, and multiples that can be joined.
    """
    stand_ins = {"omega": -1, **dict.fromkeys(for_each_input(["f"], plant.input_count), 1)}
    values = {**values, **{key: np.where(verdicts.ok, values[key], other) for key, other in stand_ins.items()}}
    plans = []
    for i, channel in enumerate(plant.channels):
        own_method = method if channel.has_network else truth(channel)
        settings = {p.key: values[p.key] for p in own_method.parameters if p.key in values}
        plans.append(plan(channel, channel_values(plant, values, i) | settings, own_method, options))

    for i, own in enumerate(plans):
        verdicts.absorb(of_input(own.verdicts, i))
    networks = None
    if any(own.networks is not None for own in plans):
        each = ([None] * size(values) if own.networks is None else own.networks for own in plans)
        networks = np.fromiter(map(Networks, zip(*each, strict=True)), object)
    raw = None
    if any(own.raw is not None for own in plans):
        raw = joined(plant, values, [own.dither if own.raw is None else own.raw for own in plans])
    return Plan(
        joined(plant, values, [own.dither for own in plans]),
        np.max([own.error_estimate for own in plans], axis=0),
        verdicts,
        {indexed(name, i): column for i, own in enumerate(plans) for name, column in own.figures.items()},
        networks=networks,
        dtype=plans[0].dtype,
        device=plans[0].device,
        raw=raw,
    )


def of_input(verdicts: Verdicts, i: int) -> Verdicts:
    """The same verdicts, with each reason saying that it is about the input at index i."""
    has_reason = verdicts.reason != ""
    reason = verdicts.reason.copy()
    reason[has_reason] = f"input {i + 1}: " + reason[has_reason]
    return Verdicts(verdicts.status, reason, verdicts.refused)


def joined(plant: Plant, values: Values, dithers: Sequence[Dither]) -> Dither:
    """One dither of all the plants' real inputs. Harmonic k of input i becomes harmonic k·fᵢ."""
    multiples = per_input(values, "f", plant.input_count).astype(int)
    tables = []
    orders = []
    for i, (channel, dither) in enumerate(zip(plant.channels, dithers, strict=True)):
        for table in _received(channel, channel_values(plant, values, i), dither):
            tables.append(table)
            orders.append(np.outer(multiples[:, i], np.arange(table.shape[1])))
    harmonics = np.zeros((size(values), len(tables), max(order.max() for order in orders) + 1), complex)
    for row, (table, order) in enumerate(zip(tables, orders, strict=True)):
        np.put_along_axis(harmonics[:, row], order, table, axis=1)
    return Dither.of_inputs(values["omega"], harmonics)


def _received(channel: Plant, values: Values, dither: Dither) -> list[Array]:
    """The harmonics of each real input. Behind a damper of gain c₀, that is S + c₀ ∫S_x dt, which needs no slope."""
    tables = [table[:, 0].copy() for table in dither.inputs]
    if channel.system.damper is not None and dither.slope is not None:
        rates = 1j * np.outer(dither.omega, np.arange(1, tables[0].shape[1]))
        damper = channel.system.evaluate(channel.system.damper, values)
        tables[0][:, 1:] += damper[:, None] * dither.slope[:, 0, 1:] / rates
    return tables
