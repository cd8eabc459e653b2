"""Closed loops on plants that are nonlinear or have a moving boundary, where the whole field is simulated."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
