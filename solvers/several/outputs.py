"""A coupled plant taken one output at a time, for code that knows of only one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from solvers.models.model import LinearModel
from solvers.models.system import ModelSystem, Supplier
from solvers.parameters import Array, Values, size
from solvers.planning.dither import Dither
from solvers.planning.method import Options, Plan
from solvers.plant.description import Plant
from solvers.runtime.symbolic import sp
from solvers.several.planning import of_input
from solvers.several.settings import indexed, per_input
from solvers.status import InputError, Verdicts
from solvers.system.normal_form import System


def _with_system(plant: Plant, system: System) -> Plant:
    changed = object.__new__(type(plant))  # `copy` would load a plant's file again, and get the same object.
    vars(changed).update(vars(plant), system=system, input_count=system.input_count)
    return changed


@cache
def with_output_first(plant: Plant, i: int) -> Plant:
    """The same plant with its outputs rotated, so that the one at index i comes first."""
    system = plant.system
    if isinstance(system, ModelSystem):
        rotated = replace(system, supply=partial(_rotated_model, system.supply, i)) if i else system
        return _with_system(plant, rotated)
    return _with_system(plant, replace(system, outputs=(*system.outputs[i:], *system.outputs[:i])))


def _rotated_model(supply: Supplier, i: int, parameters: Mapping[str, float]) -> LinearModel:
    model = supply(parameters)
    C, D, offset = (np.roll(table, -i, axis=0) for table in (model.C, model.D, model.offset))
    return LinearModel(model.A, model.B, C, D, E=model.E, source=model.source, offset=offset, delay=model.delay)


@cache
def _for_one_output(plant: Plant, i: int) -> Plant:
    """The plant with its inputs as the parts of one, whose dither moves output i and holds the others at zero.

    Only the first keeps the plant's sources and constants, so that a sum of their dithers makes up for those once.
    """
    system = with_output_first(plant, i).system
    zeros = dict.fromkeys(system.terms, sp.S.Zero)

    def unforced(rows: tuple[sp.Expr, ...]) -> tuple[sp.Expr, ...]:
        return tuple(row - row.xreplace(zeros) for row in rows) if i else rows

    as_parts = replace(
        system,
        parts=len(system.inputs),
        equations=unforced(system.equations),
        conditions=unforced(system.conditions),
        outputs=unforced(system.outputs),
    )
    return _with_system(plant, as_parts)


def superposed(solve: Callable[[Plant, Values, Options], Plan], plant: Plant, values: Values, options: Options) -> Plan:
    """The dither of a linear plant as the sum of one for each output. Their networks are not kept."""
    if not plant.system.linear:
        raise InputError(f"{plant.name} is nonlinear and has several inputs, so use the method marching or numerical")
    count = plant.input_count
    multiples = per_input(values, "f", count).astype(int)
    dithers = []
    raws = []
    verdicts = Verdicts.passing(size(values))
    estimate = np.zeros(size(values))
    figures: dict[str, Array] = {}
    for i in range(count):
        own = {"omega": values["omega"] * multiples[:, i], "a": values[indexed("a", i)], "r": values[indexed("r", i)]}
        found = solve(_for_one_output(plant, i), {**values, **own}, replace(options, keep=False))
        dithers.append(found.dither)
        raws.append(found.dither if found.raw is None else found.raw)
        verdicts.absorb(of_input(found.verdicts, i))
        estimate += found.error_estimate
        figures |= {name if name in values else indexed(name, i): column for name, column in found.figures.items()}
    dither, raw = (_summed(values["omega"], multiples, parts) for parts in (dithers, raws))
    return Plan(dither, estimate, verdicts, figures, dtype=found.dtype, device=found.device, raw=raw)


def _summed(omega: Array, multiples: Array, parts: Sequence[Dither]) -> Dither:
    """Harmonic k of the part for output i is harmonic k·fᵢ of the sum."""
    highest = max(part.harmonics.shape[2] - 1 for part in parts) * multiples.max()
    harmonics = np.zeros((len(omega), len(parts), highest + 1), complex)
    for i, part in enumerate(parts):
        tables = np.concatenate(part.inputs, axis=1)
        for k in range(tables.shape[2]):
            harmonics[np.arange(len(omega)), :, k * multiples[:, i]] += tables[..., k]
    return Dither.of_inputs(omega, harmonics)
