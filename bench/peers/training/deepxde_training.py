"""DeepXDE on the planning problem of diffusion, as a process: run the module with a `Setup.text()`.

It runs on PyTorch, with the same inputs, boundary data, activations and points as jinns.
"""

from __future__ import annotations

import os
import sys

import numpy as np

from bench.peers.training.harness import AMPLITUDE, OMEGA, PERIOD, PROBE, Setup, Trace, collocation

os.environ["DDE_BACKEND"] = "pytorch"

import deepxde as dde
import torch

_LOSS_SCALE = 1e12
"""PyTorch's L-BFGS skips updates whose curvature is below a fixed 1e-10, so a small loss would stall it."""


def _model(setup: Setup) -> dde.Model:
    """The problem and the network, of (x, t)."""

    def residual(z: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
        return dde.grad.jacobian(u, z, j=1) - dde.grad.hessian(u, z)

    domain = dde.geometry.GeometryXTime(dde.geometry.Interval(0, 1), dde.geometry.TimeDomain(0, PERIOD))
    points = np.stack(collocation(setup), axis=1)
    sizes = [3 if setup.tuned else 2, *[setup.width] * setup.depth, 1]
    network = dde.nn.FNN(sizes, "sin" if setup.sine else "tanh", "Glorot normal")
    if setup.tuned:
        network.apply_feature_transform(
            lambda z: torch.stack([2 * z[:, 0] - 1, torch.cos(OMEGA * z[:, 1]), torch.sin(OMEGA * z[:, 1])], 1)
        )
        network.apply_output_transform(lambda z, y: AMPLITUDE * torch.sin(OMEGA * z[:, 1:]) + z[:, :1] ** 2 * y)
        network.linears[0].weight.data[:, 0] *= setup.gain
        for layer in network.linears[:-1]:
            torch.nn.init.normal_(layer.bias, std=0.5)
        return dde.Model(dde.data.PDE(domain, residual, [], anchors=points), network)
    edge = np.c_[np.zeros(setup.edge_points), np.linspace(0, PERIOD, setup.edge_points)]
    conditions = [
        dde.icbc.PointSetBC(edge, AMPLITUDE * np.sin(OMEGA * edge[:, 1:])),
        dde.icbc.PointSetOperatorBC(edge, 0 * edge[:, 1:], lambda z, u, _: dde.grad.jacobian(u, z, j=0)),
    ]
    return dde.Model(dde.data.PDE(domain, residual, conditions, anchors=points), network)


def main(setup: Setup) -> None:
    """Train, and print the trace. DeepXDE's own step is called directly, which spares it the cost of its logging."""
    assert setup.plant == "diffusion"
    dde.config.set_default_float(f"float{setup.precision}")
    for seed in setup.seeds:
        dde.config.set_random_seed(seed)
        model = _model(setup)
        if setup.optimiser == "adam":
            model.compile("adam", lr=1e-3, verbose=0)
            calls = setup.stride
        else:
            dde.optimizers.set_LBFGS_options(gtol=0, ftol=0)
            dde.optimizers.LBFGS_options.update(iter_per_step=setup.stride, fun_per_step=3 * setup.stride)
            model.compile("L-BFGS", loss_weights=[_LOSS_SCALE], verbose=0)
            calls = 1
        batch = model.data.train_next_batch()
        trace = Trace(setup, seed, "gpu" if torch.cuda.is_available() else "cpu", compile_seconds=0.0)
        while trace.going:
            with trace.training():
                for _ in range(calls):
                    model.train_step(*batch)
                next(model.net.parameters()).sum().item()  # Waits for the device.
            trace.record(model.predict(np.c_[np.ones_like(PROBE), PROBE])[:, 0])


if __name__ == "__main__":
    main(Setup.parse(sys.argv[1]))
