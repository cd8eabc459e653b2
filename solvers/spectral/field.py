"""The kernels that evaluate and linearise a plant's rows of F, from its `Tables`."""

from __future__ import annotations

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import inner
from solvers.runtime.vectors import Lanes, call, read, spread, write
from solvers.spectral import radau
from solvers.spectral.tables import TIME, Rows, Tables


@inner
def prepare(plant: Tables, times: Lanes) -> None:
    write(plant.terms, TIME, times)


@inner
def _read_terms(plant: Tables, stages: Array, rates: Array) -> None:
    terms = plant.terms
    differences = plant.differences
    for reading in plant.readings:
        source = rates if reading.of_rate else stages
        if reading.columns == 0:
            for i in range(reading.rows):
                write(terms, reading.target + i, read(source, reading.column + i))
            continue
        # Differences keep the round-off of a large mean out of the derivatives.
        level = read(source, reading.column)
        for j in range(reading.levels):
            write(differences, j, read(source, reading.column + j) - level)
        for j in range(reading.levels, reading.columns):
            write(differences, j, read(source, reading.column + j))
        # Two rows at a time share their loads, and neither sum waits for the other.
        for i in range(0, reading.rows, 2):
            other = min(i + 1, reading.rows - 1)
            upper = np.uintp(reading.matrix + i * reading.columns)
            lower = np.uintp(reading.matrix + other * reading.columns)
            first = spread(0.0)
            second = spread(0.0)
            for j in range(reading.columns):
                first += plant.weights[upper + np.uintp(j)] * read(differences, j)
                second += plant.weights[lower + np.uintp(j)] * read(differences, j)
            write(terms, reading.target + i, first)
            write(terms, reading.target + other, second)


@inner
def _evaluate_rows(rows: Rows, terms: Array, numbers: Array, residual: Array) -> None:
    call(rows.address, terms, rows.results, numbers, rows.count)
    for i in range(len(rows.targets)):
        write(residual, rows.targets[i], read(rows.results, i))


@inner
def evaluate(plant: Tables, stages: Array, rates: Array, residual: Array) -> None:
    """Fill the rows of F before `plant.input`."""
    _read_terms(plant, stages, rates)
    _evaluate_rows(plant.equations, plant.terms, plant.numbers, residual)
    _evaluate_rows(plant.scalars, plant.terms, plant.numbers, residual)
    for i in range(len(plant.velocities)):
        velocity = plant.velocities[i, 0]
        write(residual, velocity, read(rates, plant.velocities[i, 1]) - read(stages, velocity))
    for output in range(plant.output, plant.input):
        write(residual, output, read(residual, output) - read(stages, output))


@inner
def _linearise_rows(rows: Rows, readings: Array, weights: Array, entries: Array, size: int, h: float) -> None:
    for partial in rows.partials:
        reading = readings[partial.reading]
        factor = radau.factor(reading.of_rate != 0, h)
        for i in range(partial.rows):
            slope = rows.results[partial.source + i, radau.MIDDLE]
            if not np.isfinite(slope):
                continue  # At a cusp, such as that of a square root, Newton's method does without.
            coefficient = slope * factor
            point = min(i, reading.rows - 1)
            if reading.columns == 0:
                radau.add(entries, size, partial.row + i, reading.column + point, coefficient)
            start = np.uintp(reading.matrix + point * reading.columns)
            for j in range(reading.columns):
                radau.add(
                    entries, size, partial.row + i, reading.column + j, weights[start + np.uintp(j)] * coefficient
                )


@inner
def linearise(plant: Tables, entries: Array, size: int, h: float) -> None:
    """Add the derivatives of those rows to the `entries` of Newton's matrices, and those of θ − … in the inputs'."""
    _linearise_rows(plant.equations, plant.readings, plant.weights, entries, size, h)
    _linearise_rows(plant.scalars, plant.readings, plant.weights, entries, size, h)
    one = radau.factor(False, h)
    for i in range(len(plant.velocities)):
        velocity = plant.velocities[i, 0]
        radau.add(entries, size, velocity, plant.velocities[i, 1], radau.factor(True, h))
        radau.add(entries, size, velocity, velocity, -1.0 * one)
    for output in range(plant.output, plant.input):
        radau.add(entries, size, output, output, -1.0 * one)
    for given in range(plant.input, plant.size):
        radau.add(entries, size, given, given, one)
