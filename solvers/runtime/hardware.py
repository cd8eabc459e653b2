"""What can be known of the hardware without starting JAX."""

from importlib.util import find_spec


def gpu_plugin_installed() -> bool:
    """Whether JAX could find a GPU at all. Its GPU back ends are plugins; asking JAX itself takes a second."""
    return find_spec("jax_plugins") is not None
