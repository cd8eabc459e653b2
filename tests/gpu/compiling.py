"""Compile for an H100 that is not there, and print what came of it as JSON. Needs the extra `cuda`.

It is a program of its own because JAX must be told, before it starts, not to look for a driver.
"""

import json
import os
import re
import sys
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1", "JAX_ENABLE_COMPILATION_CACHE": "false"}

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc

import es
import pinn
from es import devices, resident
from es.batched import xla as batched_xla
from es.judging.course import _scan_in_jax
from es.linear import xla
from es.linear.batch import run
from es.linear.job import in_numpy
from es.metrics import _suprema_in_jax
from es.seeking import checked
from pinn import ensemble
from pinn.deep.recipe import TrainingState
from solvers import EXACT, Options, load_plant, plan
from solvers.runtime.accelerator import bytes_needed, compiled

MEMORY = 84_978_434_048
CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": MEMORY,
    "cuda_compute_capability": "{ major: 9 }",
}
"""An H100 with 80 GB, under the names of XLA's device description."""


class LaunchError(Exception):
    """Raised in place of a run, with the compiled program."""


def h100():
    jax.devices()
    card = " ".join(f"{name}: {value}" for name, value in CARD.items())
    target = f'gpu_device_info {{ {card} }} platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 7 }}'
    target += ' device_description_str: "NVIDIA H100 80GB HBM3"'
    return get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1").devices[0]


def for_the_h100(function, *arguments):
    on_host = jax.tree.map(np.asarray, arguments)
    return compiled(function, *on_host, placement=jax.sharding.SingleDeviceSharding(h100()))


def program_of(call):
    try:
        call()
    except LaunchError as launch:
        return launch.args[0]


def loop(name):
    """A batch on a linear plant, whose innermost loops are over blocks of steps."""
    plant, law, objective = load_plant(name), es.LAWS["default"], es.load_objective(None)
    values, _ = checked(plant, {"K": np.linspace(0.1, 0.2, 1024)}, EXACT, law, objective)

    def launch(shape, job, *_):
        program = xla.program_for(shape, xla.Layout.of(shape, job, False, "gpu"))
        raise LaunchError(for_the_h100(program, job))

    def apply(function, *arguments):
        set_up.append(kernels_in(for_the_h100(xla._in_jax(function), *arguments).as_text().partition("ENTRY")[2]))
        return in_numpy(function, *arguments)

    set_up = []
    engine = replace(xla.jax_engine("cpu"), simulate=launch, apply=apply, threads=1)
    found = innermost_loops(program_of(lambda: run(plant, values, law, objective, EXACT, Options(), engine)))
    return found | {"set-up": set_up}


def nonlinear(name):
    """The coarsest run of a full part of a nonlinear batch, whose innermost loops are over steps."""
    devices.gpu_for = lambda *_: jax.devices()[0]

    def launch(program, *arguments):
        raise LaunchError(for_the_h100(program, *arguments))

    batched_xla.call_compiled = launch
    batched_xla._UNROLLS_STAGES["cpu"] = batched_xla._UNROLLS_STAGES["gpu"]
    return innermost_loops(program_of(lambda: es.seek(name, {"omega": np.linspace(9, 10, 2**15)})))


def scoring(members):
    """The two reductions that do most of a judge's work."""
    table, column = np.zeros((int(members), 256)), np.zeros(int(members))
    rows = np.arange(int(members), dtype=np.int32)
    course = for_the_h100(resident._program(_scan_in_jax), (table, rows), *4 * [column])
    suprema = for_the_h100(resident._program(_suprema_in_jax), (table[:, :33], rows), column, column)
    return innermost_loops(course) | {"suprema": kernels_in(suprema.as_text().partition("ENTRY")[2])}


def kernels_in(text):
    return text.count(" fusion(") + text.count(" custom-call(")


def innermost_loops(program):
    """The kernels in each, the arrays that they copy by shape, and the program's share of the card's memory."""
    text = program.as_text()
    bodies = [
        re.search(rf"^{re.escape(name)} .*?^}}", text, re.S | re.M)[0] for name in re.findall(r"body=(%[\w.]+)", text)
    ]
    innermost = [body for body in bodies if " while(" not in body]
    copied = Counter(shape for body in innermost for shape in re.findall(r"copy[\w.]* = f64\[([\d,]+)\]", body))
    return {"kernels": [*map(kernels_in, innermost)], "copied": copied, "share": bytes_needed(program) / MEMORY}


def adam(members):
    """The share of the card's memory that the steps of a large ensemble take."""
    card = h100()
    present = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": MEMORY})
    ensemble.devices = lambda _: [present]
    ensemble.Mesh = lambda _, names: jax.sharding.Mesh(np.array([card]), names)

    def launch(function, chunk, shared, placement):
        program = compiled(function, chunk, shared, placement=placement)
        if shared and isinstance(chunk[0], TrainingState):
            raise LaunchError(program)
        return jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), program.out_info)

    ensemble.call_compiled = launch
    given = {"seed": np.arange(int(members)), "batch_size": 10_000}
    program = program_of(lambda: plan(load_plant("diffusion"), given, pinn.load_method("adam")))
    return {"share": bytes_needed(program) / MEMORY}


if __name__ == "__main__":
    checks = {check.__name__: check for check in (loop, nonlinear, scoring, adam)}
    print(json.dumps(checks[sys.argv[1]](sys.argv[2])))
