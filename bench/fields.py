"""The true field beside a trained network, and the figure that compares the two."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from solvers import Array, InputError
from solvers.planning.dither import rotation
from solvers.planning.motion import periodic_motion

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pinn.trained import Origin, TrainedNetwork

_ROUGHEST = 1e-9
"""The largest error estimate at which a solution still counts as the truth."""

_PLACES = 97
_TIMES = 129


def _origin(network: TrainedNetwork) -> Origin:
    from pinn.plane.network import PlaneNetwork

    if isinstance(network, PlaneNetwork):
        raise InputError(
            "this network is on a rectangle; solvers.solve(..., keep_field=True) gives its true field, and "
            "`espinn run` draws it"
        )
    return network.known_origin()


def true_field(network: TrainedNetwork, x: ArrayLike, t: ArrayLike, name: str | None = None) -> Array:
    """What `network(x, t, name)` should give, by ground truth. The arguments broadcast."""
    from pinn.examination import pose

    origin = _origin(network)
    if origin.from_rest:
        raise InputError("this network is a response from rest; solvers.solve(..., keep_field=True) gives its truth")
    plant, values = origin.problem()
    system = plant.system
    posed = pose(origin)
    unknowns = posed.layers_of(name)
    motion = periodic_motion(plant, {parameter.key: values[parameter.key] for parameter in plant.dither_parameters})
    if not motion.error_estimate[0] <= _ROUGHEST:
        raise InputError(f"ground truth fails for these settings of {plant.name}; lower omega or a")

    x, t = np.broadcast_arrays(np.asarray(x, float), np.asarray(t, float))
    places, index = np.unique(x.ravel(), return_inverse=True)
    harmonics = np.full((len(places), motion.lumped.shape[2]), np.nan, complex)
    for unknown in unknowns:
        if posed.formulation.is_lumped(unknown):
            harmonics[:] = motion.lumped[0, unknown - len(system.fields)]
            continue
        start, width = posed.extent(unknown, 0.0)
        fractions = (places - start) / width
        inside = np.abs(fractions - 0.5) <= 0.5 + 1e-12
        # A front's network counts from the front, and its system from the wall.
        within = np.clip(1 - fractions[inside] if system.front else fractions[inside], 0, 1)
        harmonics[inside] = motion.field(unknown, within)[0]
    if system.line and system.line.density is not None:
        # The network holds the plain delay line, which delivers the sine at x = 0 and not through the kernel.
        harmonics[:, 1] *= -1j * values["a"][0] / motion.field(0, 0.0)[0, 0, 1]
    turn = rotation(values["omega"][0], t.ravel())
    return np.polynomial.polynomial.polyval(turn, harmonics[index].T, tensor=False).real.reshape(x.shape)  # type: ignore[no-any-return]


def draw_network(network: TrainedNetwork, name: str | None = None, path: str | Path | None = None) -> Figure:
    """A field over one period: the truth, the network's error and residual, and the terms of its loss.

    With `path`, the figure is also saved there.
    """
    from matplotlib.colors import CenteredNorm

    from bench.report.style import COLOUR_MAP, COLOURS, new_figure, save_figure
    from pinn.examination import pose

    origin = _origin(network)
    posed = pose(origin)
    problem = posed.formulation.problem
    label = name or problem.names[0]
    last = problem.layers[-1]
    x = np.linspace(0, posed.evaluate(last.start + last.width), _PLACES)[:, None]
    t = np.linspace(0, posed.evaluate(problem.duration), _TIMES)
    true = true_field(network, x, t, name)
    residual = network.residual(x, t, name)
    error = network(x, t, name) - true  # type: ignore[operator]

    figure, axes = new_figure(2, 2, height=2.6)
    *maps, bars = axes.flat
    titles = (f"true {label}", f"network − truth, at most {np.abs(error).max():.1e}", "residual of the equation")
    for panel, title, field in zip(maps, titles, (true, error, residual), strict=True):
        colours = {"cmap": COLOUR_MAP} if field is true else {"cmap": "RdBu_r", "norm": CenteredNorm()}
        mesh = panel.pcolormesh(t, x[:, 0], field, rasterized=True, **colours)
        bar = figure.colorbar(mesh, ax=panel)
        bar.formatter.set_powerlimits((-2, 3))  # type: ignore[attr-defined]
        bar.ax.tick_params(labelsize=8)
        bar.ax.yaxis.get_offset_text().set_fontsize(8)
        panel.set(title=title, xlabel="t", ylabel="x")

    losses = network.losses()
    # A term that is built into the network is zero, which a logarithmic axis cannot show.
    least = max(min((loss for loss in losses.values() if loss > 0), default=1.0) / 100, 1e-300)
    drawn = bars.bar(
        list(losses), np.maximum(list(losses.values()), least) - least, bottom=least, color=COLOURS[0], log=True
    )
    bars.bar_label(drawn, [f"{loss:.1e}" if loss else "0" for loss in losses.values()], fontsize=8)
    bars.set(title="terms of the loss", ylabel="scaled mean square")
    bars.set_ymargin(0.15)
    figure.suptitle(origin.plant_name, fontsize=10, parse_math=False)
    if path is not None:
        save_figure(figure, Path(path))
    return figure
