"""What the experiments on the paper's training recipe share: its settings at each scale, and the scores of a grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bench.experiment import Scale, UnavailableError, Verdict
from bench.scoring import score
from bench.settings import grid
from bench.tasks.dither import signal
from solvers import Array, Dither, Method, Values, load_plant, plan
from solvers.parameters import take
from solvers.planning.method import RAW_PHASES

if TYPE_CHECKING:
    from jaxtyping import Float

_SIZE = ("depth", "width", "steps", "batch_size", "points")

PHASES = np.arange(RAW_PHASES) / RAW_PHASES
"""The fractions of a period at which a network's own S is scored."""

OF_ORDER_1E_3 = 1e-2
"""An error below this counts as the paper's "of the order of 1e-3"."""


def recipe_size(scale: Scale) -> dict[str, float]:
    """Settings for `adam`. Only the `paper` scale has the paper's size; all train in float32, as TensorFlow does.

    Table 2 gives no batch size, and 128 is the one that the paper recommends.
    """
    sizes = scale.pick((2, 8, 20, 128, 1000), (3, 32, 4000, 128, 10_000), (5, 100, 40_000, 128, 10_000))
    return {**dict(zip(_SIZE, sizes, strict=True)), "precision": 32}


def paper_recipe(scale: Scale) -> dict[str, float]:
    """The paper's recipe at its best reading: Table 2 gives an *initial* rate, so the rate decays.

    A smaller network says nothing about the paper, so there is no standard scale, and the stored rows are kept.
    """
    if scale == Scale.STANDARD:
        raise UnavailableError("each of the paper's networks trains for minutes; use --scale paper")
    return {**recipe_size(scale), "rate_decay": 0.01}


def describe_size(row: pd.Series, batch: bool = True) -> str:
    """The size of a row's training, in words."""
    depth, width, steps, batch_size, points = (int(row[name]) for name in _SIZE)
    taken = f"batches of {batch_size:,} from " if batch and batch_size < points else ""
    return f"{depth} × {width} network, {steps:,} steps, {taken}{points:,} points"


def describe_recipe(row: pd.Series, batch: bool = True) -> str:
    """The size of a row's training and the decay of its rate, in words."""
    return f"{describe_size(row, batch)}, a rate that decays to {row['rate_decay']:.0%} of the first"


def verdict_on(rows: pd.DataFrame, parts_hold: Sequence[bool]) -> Verdict:
    """The verdict on a claim of several parts, which only the paper's own size can decide."""
    if rows["scale"].iloc[0] != Scale.PAPER:
        return "not tested at this scale"
    if all(parts_hold):
        return "holds"
    return "holds in part" if any(parts_hold) else "does not hold"


def true_diffusion_field(
    values: Values, x: Float[Array, "#members points"], t: Float[Array, "#members points"]
) -> Float[Array, "members points"]:
    """The field behind the dither on diffusion, for recipes that are given the solution."""
    s = 1j * values["omega"][:, None]
    return np.asarray(values["a"][:, None] * (np.cosh(np.sqrt(s) * x) * np.exp(s * t)).imag)


class Training(NamedTuple):
    """A grid of networks after training.

    Attributes:
        rows: `mse` and `raw_error` score a network's own S, as the paper does. `projected_mse` and `abs_error` score
            its dither, which is that S projected onto the harmonics that can occur.
        learned: each network's own S at `PHASES`.
        true: the closed form there.
    """

    rows: pd.DataFrame
    learned: Float[Array, "members phases"]
    true: Float[Array, " phases"]
    dither: Dither


def train_grid(name: str, method: Method, settings: Mapping[str, ArrayLike]) -> Training:
    """Train a grid of the method's settings as one batch, on one case of a plant."""
    plant = load_plant(name)
    values = plant.values(grid(settings, None), method.parameters)
    found = plan(plant, values, method)
    assert found.raw is not None

    case = take({p.key: values[p.key] for p in plant.dither_parameters if p.key in values}, [0])
    times = PHASES * 2 * np.pi / case["omega"][0]
    true = signal(plant, case, plan(plant, case).dither, times)[0]
    learned = signal(plant, values, found.raw, times)
    projected = signal(plant, values, found.dither, times)
    errors = score(plant, values, found, method.name)
    scores = {
        "abs_error": errors.abs_error,
        "raw_error": errors.raw_abs_error,
        "mse": ((learned - true) ** 2).mean(axis=1),
        "projected_mse": ((projected - true) ** 2).mean(axis=1),
    }
    recorded = (*_SIZE, "seed", "learning_rate", "rate_decay", "loss")
    chosen = {name: found.figures.get(name, values.get(name)) for name in recorded}
    rows = pd.DataFrame({**chosen, **scores, "status": found.verdicts.status, "device": found.device})
    return Training(rows, learned, true, found.dither)
