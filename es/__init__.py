"""Extremum seeking: objective maps, control laws, batched closed loops and their periodic orbits."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
