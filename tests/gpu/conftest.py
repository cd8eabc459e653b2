import pytest

from es import devices
from solvers.runtime import accelerator


@pytest.fixture
def gpu_or_stand_in(monkeypatch, unoptimised):
    """Whoever asks for the GPU gets JAX's first device, which is the CPU on a machine without one."""
    first = accelerator.devices()[0]
    monkeypatch.setattr(devices, "gpu_for", lambda device, _: first if device == "gpu" else None)
